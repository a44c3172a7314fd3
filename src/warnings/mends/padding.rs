//! Pads the rows of a shared buffer, so that a column spreads over the banks.

use std::sync::Arc;

use crate::arith::present_value;
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Block, Clause, LoopKind, PrimFunc, Stmt, StmtKind};
use crate::ir::walk::{Node, Walker};
use crate::ir::{Attr, Attrs, Buffer, BufferData, Definition, PrimExpr};
use crate::kernel::accesses::Access;
use crate::kernel::context::Frame;
use crate::kernel::memory::{Storage, element_bits};
use crate::kernel::{Model, launch, regions, warp};
use crate::passes::{ALIGNMENT, with_real_sizes};
use crate::warnings::{Fault, shared_memory};

/// One word in each bank.
const ROW_OF_BANKS: i64 = 128;

pub fn padded(kernel: &Arc<PrimFunc>, fault: &Fault) -> Option<(String, Definition)> {
    let model = Model::new(kernel.clone());
    let buffer = model.accesses().all().iter().find(|access| access.origin == fault.origin)?.buffer.clone()?;
    // Whatever has its address counts on where the elements are.
    let is_private =
        !model.memory().is_aliased(&buffer) && !model.memory().is_matched(&buffer) && !model.memory().escapes(&buffer);
    if !is_private
        || buffer.dims().len() < 2
        || !buffer.strides.is_empty()
        || model.memory().outlives_kernel(&Storage::Buffer(buffer.clone()))
    {
        return None;
    }
    let bytes = Some(element_bits(&buffer) / 8).filter(|bytes| *bytes > 0)?;
    let before = Conflicts::of(kernel, &buffer, fault)?;
    let candidate = |padding: i64| {
        let new = Arc::new(with_padding(kernel, &buffer, padding / bytes, ROW_OF_BANKS / bytes)?);
        let after = Conflicts::of(&new, &buffer, fault)?;
        Some((after.turns, padding / bytes, new)).filter(|_| after.is_better_than(&before))
    };
    let paddings = [4, 8, 16].into_iter().filter(|padding| padding % bytes == 0);
    let (_, elements, new) = paddings.filter_map(candidate).min_by_key(|(turns, ..)| *turns)?;
    Some((format!("Pad the rows of `{}` by {elements}", buffer.name), Definition::Prim(new)))
}

struct Conflicts {
    /// Of all the accesses to the buffer.
    turns: i64,
    at_fault: i64,
    /// Whether each access starts at a multiple of its width, as a vector must.
    is_aligned: bool,
    fits: bool,
}

impl Conflicts {
    fn of(kernel: &Arc<PrimFunc>, buffer: &Buffer, fault: &Fault) -> Option<Conflicts> {
        let compiled = with_real_sizes(kernel)?;
        let mut requests = warp::requests(&compiled);
        requests.retain(|(access, _)| access.buffer.as_ref().is_some_and(|own| own.origin == buffer.origin));
        let mut accesses = compiled.accesses().all().iter();
        let has_unmeasured_vector = accesses.any(|access| {
            let is_measured = requests.iter().any(|(own, _)| own.position == access.position);
            access.buffer.as_ref().is_some_and(|own| own.origin == buffer.origin) && is_vector(access) && !is_measured
        });
        let real = requests.first()?.0.buffer.as_ref()?;
        let row =
            real.strides.iter().rev().nth(1).or(real.dims().last()).and_then(present_value)? * element_bits(real) / 8;
        let (_, at_fault) = requests.iter().find(|(access, _)| access.origin == fault.origin)?;
        Some(Conflicts {
            turns: requests.iter().map(|(_, request)| request.conflict_ways()).sum(),
            at_fault: at_fault.conflict_ways(),
            is_aligned: !has_unmeasured_vector && requests.iter().all(|(_, request)| row % request.width == 0),
            fits: shared_memory::check(&compiled).is_empty(),
        })
    }

    fn is_better_than(&self, old: &Conflicts) -> bool {
        self.at_fault == 1 && self.turns < old.turns && self.is_aligned && (self.fits || !old.fits)
    }
}

fn is_vector(access: &Access) -> bool {
    access.context.frames(0).iter().any(|frame| matches!(frame, Frame::Loop(_, _, LoopKind::Vectorized)))
}

/// TVM's default pipeline would shrink a wider shape again, so there the stride is asked for by an annotation.
fn with_padding(kernel: &PrimFunc, buffer: &Buffer, padding: i64, factor: i64) -> Option<PrimFunc> {
    if launch::has_tirx(kernel) {
        let (last, rows) = buffer.dims().split_last()?;
        let shape = rows.iter().cloned().chain([last.clone() + padding]).collect();
        let mut widen = Substitution::default();
        widen.set_buffer(buffer, BufferData { shape: Some(shape), ..BufferData::clone(buffer) }.into());
        return Some(widen.apply(kernel)).filter(|_| widen.blocked_by.is_none());
    }
    let alignment = [buffer.dims().len() as i64 - 2, factor, padding];
    kernel.walk(&mut Aligner { buffer, alignment, is_done: false })
}

/// Annotates the allocation, or else the first block with axes that writes the buffer.
struct Aligner<'a> {
    buffer: &'a Buffer,
    /// The dimension, and the factor and the remainder of its stride.
    alignment: [i64; 3],
    is_done: bool,
}

impl Aligner<'_> {
    fn annotated(&mut self, annotations: &Attrs, index: i64) -> Option<Attrs> {
        if annotations.get(ALIGNMENT).is_some() {
            return None;
        }
        self.is_done = true;
        let mut annotations = annotations.clone();
        annotations.set(ALIGNMENT, Attr::List([Attr::ints([index].into_iter().chain(self.alignment))].into()));
        Some(annotations)
    }
}

impl Walker for Aligner<'_> {
    fn prim(&mut self, _: &PrimExpr) -> Option<PrimExpr> {
        None
    }

    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        match &stmt.kind {
            _ if self.is_done => None,
            StmtKind::Alloc { buffer, annotations } if buffer == self.buffer => {
                // No block writes it here, which the index says.
                let annotations = self.annotated(annotations, -1)?;
                Some(Stmt::new(StmtKind::Alloc { buffer: buffer.clone(), annotations }, stmt.origin))
            }
            StmtKind::Block(block) if !block.axes.is_empty() => {
                let writes =
                    block.writes.as_ref().map_or_else(|| regions::infer_afresh(block).1, |own| own.value.clone());
                let Some(index) = writes.iter().position(|region| region.buffer == *self.buffer) else {
                    return stmt.descend(self);
                };
                let value = self.annotated(&block.annotations.value, index as i64)?;
                let annotations = Clause { value, origin: block.annotations.origin };
                Some(Block { annotations, ..Block::clone(block) }.at(stmt.origin))
            }
            _ => stmt.descend(self),
        }
    }
}
