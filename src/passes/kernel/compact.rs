//! Shrinks each buffer to the part that is used while it lives.
//!
//! ```text
//! for i in range(8):                             for i in range(8):
//!     with T.sblock():                               with T.sblock():
//!         X = T.sblock_alloc_buffer((8, 4))    =>        X = T.sblock_alloc_buffer((1, 4))
//!         for j in range(4):                             for j in range(4):
//!             X[i, j] = A[i, j]                              X[i - i, j] = A[i, j]
//! ```

mod usage;

use rustc_hash::FxHashMap;

use super::edit::reshaped;
use super::lanes::combined;
use super::{Rewritten, each_kernel, has, lowering, offer, require_no_axes, would_change};
use crate::ir::tir::{Range, Region, Stmt, StmtKind};
use crate::ir::walk::Walker;
use crate::ir::{Attr, BinOp, Buffer, PrimExpr, PrimKind, equal};
use crate::kernel::Model;
use crate::kernel::launch;
use crate::passes::{Pass, flag};
use crate::validate::Dissolves;
use crate::validate::Refusal;
use crate::validate::gate::Results;

pub const PASS: Pass = Pass {
    namespace: "s_tir",
    name: "CompactBufferAllocation",
    doc: "Shrinks each buffer to the part that is used while it lives.",
    transform: |module, call| {
        let [strict] = call.bind(["is_strict"]).map_err(Refusal::misuse)?;
        let is_strict = strict.is_none() || flag(strict, "is_strict")?;
        lowering(module, |module| each_kernel(module, Dissolves::Nothing, |kernel| compacted(kernel, is_strict)))
    },
    results: Results::Kept,
    offer: |_, function| {
        let allocates = |stmt: &Stmt| {
            matches!(stmt.kind, StmtKind::Alloc { .. }) || stmt.as_block().is_some_and(|block| !block.allocs.is_empty())
        };
        offer(function, "shrink the buffers to what is used", |kernel| {
            require_no_axes(kernel).is_ok()
                && !launch::has_tirx(&kernel.function)
                && has(&kernel.function.body, allocates)
                && would_change(kernel, |kernel| compacted(kernel, true))
        })
    },
};

/// The annotation that `storage_align` leaves.
pub const ALIGNMENT: &str = "buffer_dim_align";

/// For each buffer, the dimensions whose strides must leave a remainder: `[dimension, factor, remainder]`.
pub type Alignments = FxHashMap<Buffer, Vec<[i64; 3]>>;

pub fn alignments(body: &[Stmt]) -> Alignments {
    let entry = |entry: &Attr| -> Option<[i64; 4]> {
        let Attr::List(numbers) = entry else { return None };
        numbers.iter().map(Attr::as_int).collect::<Option<Vec<_>>>()?.try_into().ok()
    };
    let mut found = Alignments::default();
    has(body, |stmt| {
        let (annotations, buffers): (_, Vec<&Buffer>) = match &stmt.kind {
            StmtKind::Alloc { buffer, annotations } => (annotations, vec![buffer]),
            StmtKind::Block(block) => (
                &block.annotations.value,
                block.writes.iter().flat_map(|writes| &writes.value).map(|region| &region.buffer).collect(),
            ),
            _ => return false,
        };
        if let Some(Attr::List(entries)) = annotations.get(ALIGNMENT) {
            for [index, rest @ ..] in entries.iter().filter_map(entry) {
                let buffer = buffers.get(usize::try_from(index).unwrap_or(0));
                buffer.into_iter().for_each(|buffer| found.entry((*buffer).clone()).or_default().push(rest));
            }
        }
        false
    });
    found
}

pub fn compacted(model: &Model, is_strict: bool) -> Rewritten {
    let kernel = &*model.function;
    require_no_axes(model)?;
    let aligned = alignments(&kernel.body);
    let shrunk = |Region { buffer, ranges }: Region| {
        let (starts, shape): (Vec<_>, Vec<_>) = ranges.into_iter().map(|Range { min, extent }| (min, extent)).unzip();
        let strides = aligned.get(&buffer).map_or(Vec::new(), |dims| strides(&shape, dims));
        let is_same = starts.iter().all(PrimExpr::is_zero)
            && equal::same(&shape[..], buffer.dims())
            && equal::same(&strides, &buffer.strides);
        let new = reshaped(&buffer, shape, strides);
        (!is_same).then(|| (buffer, (new.into(), starts)))
    };
    Ok(Shifter(usage::used_parts(model, is_strict).into_iter().filter_map(shrunk).collect()).body(&kernel.body))
}

fn strides(shape: &[PrimExpr], aligned: &[[i64; 3]]) -> Vec<PrimExpr> {
    let mut strides = shape.to_vec();
    let Some(first) = shape.first() else { return strides };
    let mut stride = PrimExpr::constant(1, first.dtype().settled());
    for (dim, size) in shape.iter().enumerate().rev() {
        if let Some(&[_, factor, remainder]) =
            aligned.iter().rfind(|entry| entry[0] == dim as i64).filter(|entry| entry[1] > 0)
        {
            let short = PrimExpr::literal(factor.saturating_add(remainder)) - stride.clone().floor_mod(factor);
            stride = stride + short.floor_mod(factor);
        }
        strides[dim] = stride.clone();
        stride = stride * size;
    }
    strides
}

/// Each buffer's replacement, with the old indices of its first element.
struct Shifter(FxHashMap<Buffer, (Buffer, Vec<PrimExpr>)>);

impl Shifter {
    fn shifted<'a>(&self, buffer: &Buffer, indices: impl IntoIterator<Item = &'a PrimExpr>) -> Option<Vec<PrimExpr>> {
        let shift = |(index, start): (&PrimExpr, &PrimExpr)| match start.is_zero() {
            true => index.clone(),
            false => combined(BinOp::Sub, index.clone(), start.clone()),
        };
        Some(indices.into_iter().zip(&self.0.get(buffer)?.1).map(shift).collect())
    }

    fn shift_region(&self, old: &Region, new: &mut Region) {
        let starts = self.shifted(&old.buffer, new.ranges.iter().map(|range| &range.min));
        new.ranges.iter_mut().zip(starts.into_iter().flatten()).for_each(|(range, min)| range.min = min);
    }
}

impl Walker for Shifter {
    fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
        let new = expr.descend(self)?;
        match (expr.kind(), new.kind()) {
            (Some(PrimKind::Load(old, _)), Some(PrimKind::Load(buffer, indices)))
                if let Some(indices) = self.shifted(old, indices) =>
            {
                Some(PrimExpr::load(buffer, indices).at(expr.origin()))
            }
            _ => Some(new),
        }
    }

    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        let mut kind = stmt.descend(self)?.kind.clone();
        match (&stmt.kind, &mut kind) {
            (StmtKind::Store { buffer, .. }, StmtKind::Store { indices, .. })
                if let Some(new) = self.shifted(buffer, &*indices) =>
            {
                *indices = new.into();
            }
            (StmtKind::Block(old), StmtKind::Block(new)) => {
                let stated = [&old.reads, &old.writes].into_iter().flatten().flat_map(|regions| &regions.value);
                let moved =
                    [&mut new.reads, &mut new.writes].into_iter().flatten().flat_map(|regions| &mut regions.value);
                stated.zip(moved).for_each(|(old, new)| self.shift_region(old, new));
                old.matches
                    .iter()
                    .zip(&mut new.matches)
                    .for_each(|(old, new)| self.shift_region(&old.source, &mut new.source));
            }
            _ => {}
        }
        Some(Stmt::new(kind, stmt.origin))
    }

    fn buffer(&mut self, buffer: &Buffer) -> Option<Buffer> {
        Some(self.0.get(buffer)?.0.clone())
    }

    fn define_buffer(&mut self, buffer: &Buffer) -> Option<Buffer> {
        self.buffer(buffer)
    }
}
