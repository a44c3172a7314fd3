//! How the instances of a block stand to each other, whatever loops run them. The block is put under one loop for each
//! axis, and the questions are asked of that nest.

use super::accesses::{Access, Accesses, Evidence};
use super::context::Frame;
use super::dependence::{Conflict, Nest};
use super::flow::{self, Gap};
use super::footprint::{is_in_bounds, points};
use super::memory::Memory;
use super::{Verdict, effects};
use crate::ir::tir::{Axis, AxisKind, Block, Loop, Stmt};
use crate::ir::walk::any_prim;
use crate::ir::{Origin, PrimExpr};

pub struct Instances<'a> {
    memory: &'a Memory,
    accesses: Accesses,
    /// Outermost first, with the spatial axes before the others.
    loops: Vec<Stmt>,
    spatial: usize,
    block: Stmt,
}

impl<'a> Instances<'a> {
    /// `around` are the frames outside the block's loops.
    pub fn of(memory: &'a Memory, around: Vec<Frame>, block: &Block, origin: Origin) -> Instances<'a> {
        let mut axes = block.axes.clone();
        for axis in &mut axes {
            axis.value = PrimExpr::Var(axis.var.retyped(axis.var.ty.clone()));
        }
        let block = Block { axes: axes.clone(), predicate: None, ..block.clone() }.at(origin);
        axes.sort_by_key(|axis| axis.kind != AxisKind::Spatial);
        let mut loops: Vec<Stmt> = Vec::new();
        for Axis { domain, value, .. } in axes.iter().rev() {
            let Some(var) = value.as_var() else { continue };
            let body = vec![loops.first().unwrap_or(&block).clone()];
            loops.insert(0, Loop { range: domain.clone(), ..Loop::serial(var.clone(), 0.into(), body) }.at(origin));
        }
        let accesses = Accesses::of(memory, around, std::slice::from_ref(loops.first().unwrap_or(&block)));
        let spatial = axes.iter().filter(|axis| axis.kind == AxisKind::Spatial).count();
        Instances { memory, accesses, loops, spatial, block }
    }

    fn in_any_order(&self, loops: &[Stmt]) -> Verdict<Conflict> {
        if loops.is_empty() {
            return Verdict::Proved;
        }
        Nest::in_part(self.memory, &self.accesses, &loops.iter().collect::<Vec<_>>()).may_run_in_any_order()
    }

    /// Whether instances that differ in a spatial axis may run in any order.
    pub fn are_independent(&self) -> Verdict<Conflict> {
        self.in_any_order(&self.loops[..self.spatial])
    }

    /// Whether the steps along the other axes may. It does not hold for a block with a `T.init`, which must come first.
    pub fn steps_commute(&self) -> Verdict<Conflict> {
        self.in_any_order(&self.loops[self.spatial..])
    }

    /// Whether all the steps for one value of the spatial axes read, of the block's outputs, only what they have
    /// written themselves. Running them again then gives the same result.
    pub fn start_afresh(&self) -> Verdict<Gap> {
        let depth = match self.spatial.checked_sub(1) {
            Some(last) => self.accesses.inside(&self.loops[last]).depth(),
            None => 0,
        };
        let is_output = |read: &&Access| self.accesses.to(&read.storage).any(|access| access.is_write);
        let own_reads = self.accesses.all().iter().filter(|access| !access.is_write).filter(is_output);
        Verdict::all(own_reads.map(|read| flow::coverage(&self.accesses, read, depth)))
    }

    /// Whether every instance in the axes' domains stays inside its buffers, and divides by nothing that may be zero.
    pub fn are_all_safe(&self) -> bool {
        let is_inside = |access: &Access| match (&access.buffer, access.evidence) {
            (Some(buffer), Evidence::Seen | Evidence::Declared) if self.memory.is_told_by_indices(&access.storage) => {
                is_in_bounds(&mut access.context.analyzer(), buffer, &points(&access.element))
            }
            (buffer, evidence) => buffer.is_none() && evidence == Evidence::Declared,
        };
        let may_divide_by_zero = |part: &PrimExpr| {
            let Some((_, _, divisor)) = part.as_binary().filter(|_| effects::may_fault(part)) else { return false };
            let mut analyzer = self.accesses.inside(&self.block).analyzer();
            !analyzer.entails(&PrimExpr::literal(0).less(self.accesses.values.apply(divisor)))
        };
        self.accesses.all().iter().all(is_inside) && !any_prim(&self.block, may_divide_by_zero)
    }
}
