//! Indices that are no integers, that overflow, or that leave their buffer.

use super::Fault;
use super::proof::about;
use super::walk::{Access, Checker};
use crate::diagnostic::Rule;
use crate::ir::tir::Range;
use crate::ir::walk::any_prim;
use crate::ir::{DType, PrimExpr, PrimKind};
use crate::print;
use crate::text::counted;

fn is_from_data(index: &PrimExpr) -> bool {
    any_prim(index, |part| matches!(part.kind(), Some(PrimKind::Load(..))))
}

impl Checker<'_> {
    pub fn check_bounds(&mut self, access: &Access) {
        let (buffer, name) = (access.buffer, &access.buffer.name);
        if let Some(index) = access.indices.iter().find(|index| index.dtype().is_float()) {
            let message = format!("`{}` is {}, but an index must be an integer", print::prim(index), index.dtype());
            return self.report(Fault::new(Rule::FloatIndex, access.origin, message));
        }
        // A view often states a shape of one element, whatever the memory behind it holds.
        if buffer.data.is_some()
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
                || is_from_data(index)
            {
                continue;
            }
            let Some(mut facts) = self.facts() else { return };
            let (indices, sizes) =
                (facts.values.apply(&access.indices.to_vec()), facts.values.apply(&buffer.dims().to_vec()));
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
            let Some(witness) = facts.leaves(&indices[axis], &Range::up_to(sizes[axis].clone())) else { continue };
            let extent = match sizes[..].first().and_then(|only| witness.value(only)).filter(|_| sizes.len() == 1) {
                Some(count) => counted(count.max(0) as usize, "element", "elements"),
                None => format!("the shape ({})", witness.spelt(&sizes)),
            };
            let message =
                format!("`{name}[{}]` is {}, and `{name}` has {extent}", witness.spelt(&indices), access.verb());
            let shown = about(&witness, &[indices, sizes].concat());
            return self
                .report(Fault { witness, ..Fault::witnessed(Rule::OutOfBounds, access.origin, shown, message) });
        }
    }
}
