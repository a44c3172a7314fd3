//! Indices that are no integers, that overflow, or that leave their buffer.

use super::proof::about;
use super::walk::{Checker, verb};
use super::{Fault, Witness};
use crate::diagnostic::Rule;
use crate::ir::gpu::ThreadAxis;
use crate::ir::tir::Range;
use crate::ir::walk::uses_var;
use crate::ir::{DType, PrimExpr};
use crate::kernel::context::Frame;
use crate::kernel::visit::Touch;
use crate::kernel::{effects, pool};
use crate::print;
use crate::text::counted;

impl Checker<'_> {
    pub fn check_bounds(&mut self, access: &Touch) {
        let (buffer, name) = (access.buffer, &access.buffer.name);
        if let Some(index) = access.indices.iter().find(|index| index.dtype().is_float()) {
            let message = format!("`{}` is {}, but an index must be an integer", print::prim(index), index.dtype());
            return self.report(Fault::new(Rule::FloatIndex, access.origin, message));
        }
        // A view often states a shape of one element, whatever the memory behind it holds.
        if buffer.data.is_some() && !pool::is_part(&self.model.function, buffer)
            || access.indices.len() != buffer.dims().len()
            || self.blocks.iter().any(|(_, is_sound)| !is_sound)
        {
            return;
        }
        for (axis, (index, size)) in access.indices.iter().zip(buffer.dims()).enumerate() {
            let is_narrow = index.dtype() == DType::INT32;
            let may_overflow = is_narrow && self.intervals.of(index).is_some_and(|(_, high)| high > i32::MAX.into());
            if !may_overflow && self.intervals.is_within(index, 0, size)
                || !index.dtype().is_scalar()
                || effects::has_load(index)
            {
                continue;
            }
            let Some(mut facts) = self.facts() else { return };
            let indices = facts.resolve(&access.indices.to_vec());
            let sizes = facts.resolve(&buffer.dims().to_vec());
            if let Some(witness) = may_overflow
                .then(|| facts.exceeds(&indices[axis], &PrimExpr::Int(i32::MAX.into(), DType::INT32)))
                .flatten()
            {
                let message = format!(
                    "this index of `{name}` is {}, which overflows int32",
                    witness.spelt(&indices[axis..=axis])
                );
                return self.report(Fault::witnessed(
                    Rule::IndexOverflow,
                    access.origin,
                    about(&witness, &indices),
                    message,
                ));
            }
            let valid = Range::up_to(sizes[axis].clone());
            let witness = match facts.leaves(&indices[axis], &valid) {
                Some(witness) => witness,
                None if facts.is_never_in(&indices[axis], &valid) => Witness::default(),
                None => continue,
            };
            let extent = match sizes[..].first().and_then(|only| witness.value(only)).filter(|_| sizes.len() == 1) {
                Some(count) => counted(count.max(0) as usize, "element", "elements"),
                None => format!("the shape ({})", witness.spelt(&sizes)),
            };
            let message =
                format!("`{name}[{}]` is {}, and `{name}` has {extent}", witness.spelt(&indices), verb(access));
            let shown = about(&witness, &[&indices[..], &sizes].concat());
            // A guard for a read would also skip stores that are in bounds.
            let is_mendable = access.is_write && self.is_past_tail(&witness, &indices[axis]);
            let guard = Some(index.clone().less(size)).filter(|_| is_mendable);
            let fault = Fault::witnessed(Rule::OutOfBounds, access.origin, shown, message);
            return self.report(Fault { witness, guard, ..fault });
        }
    }

    /// Whether an index is too large for a thread in the last of several blocks.
    pub fn is_past_tail(&self, witness: &Witness, index: &PrimExpr) -> bool {
        let depends_on = |wanted: &dyn Fn(ThreadAxis) -> bool| {
            self.frames.iter().any(|frame| {
                matches!(frame, Frame::Loop(var, _, kind) if kind.thread_axis().is_some_and(wanted) && uses_var(index, |used| used == var))
            })
        };
        witness.value(index).is_some_and(|value| value > 0)
            && depends_on(&|axis| axis == ThreadAxis::Block)
            && depends_on(&ThreadAxis::is_thread_idx)
    }
}
