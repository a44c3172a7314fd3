//! Compiles loops, and plans which of them run in lock step and on several cores.

use rustc_hash::FxHashSet;

use super::index::{Atom, SlotInfo};
use super::{Compiled, Compiler, Contents};
use crate::interp::kernel::code::{Expr, Kind, Loop, Plan, Slot, Stmt, StorageId, THREAD_AXES, Tiling, Watch};
use crate::interp::kernel::operation::Operation;
use crate::interp::lanes::AXES;
use crate::interp::{Concurrency, Fault, LockStep};
use crate::ir::gpu::{StorageScope, ThreadAxis};
use crate::ir::tir::{self, LoopKind, StmtKind};
use crate::ir::walk::{Node, Walker};
use crate::ir::{Buffer, DType, PrimExpr, PrimKind, Var};
use crate::kernel::effects::Jumps;

/// The lanes of a tile. Its arrays fit in the caches of a core, and the cost of a step is spread thin.
const TILE_LANES: u64 = 8192;
/// The most iterations of a loop whose count is no constant.
pub const MOST_ITERATIONS: i64 = i32::MAX as i64;
/// Stands in for such a count in estimates.
const USUAL_COUNT: u64 = 64;

/// A loop's range, evaluated.
pub struct Header {
    min: Atom,
    step: Atom,
    pub count: Atom,
}

/// A compiled loop that has no plan yet.
pub struct Unplanned {
    pub code: Loop,
    contents: Contents,
    /// Where the accesses in it start.
    first_touch: usize,
}

impl Compiler<'_> {
    pub(super) fn any_loop(&mut self, inner: &tir::Loop, out: &mut Vec<Stmt>) -> Compiled<()> {
        if let (LoopKind::Thread(tag), Some(_)) = (&inner.kind, &self.launch) {
            return self.written_as_loop(inner, tag, out);
        }
        let is_checked = matches!(self.mode.concurrency, Concurrency::Checked | Concurrency::Strict);
        let header = self.header(inner, out)?;
        self.may_idle(matches!(header.count, Atom::Slot(count) if self.slots[count].is_pinned));
        let is_vector = self.mode.concurrency == Concurrency::Checked && inner.kind == LoopKind::Vectorized;
        self.reserved_axes += usize::from(is_vector);
        let unplanned = self.counted(header.count, |compiler, counter, shown| {
            compiler.loop_body(inner, &header, Atom::Slot(counter), shown)
        })?;
        self.reserved_axes -= usize::from(is_vector);
        let first_touch = unplanned.first_touch;
        let is_vector = is_vector && !unplanned.contents.is_ordered;
        let mut code = if is_vector { self.in_lock_step(unplanned) } else { self.planned(unplanned) };

        if !inner.kind.is_sequential() && !is_vector && !code.plan.is_independent {
            // The threads of a block may reduce, which takes its first step first.
            let may_reduce = inner.kind.thread_axis().is_some_and(ThreadAxis::is_thread_idx);
            code.plan.is_reversed =
                matches!(self.mode.concurrency, Concurrency::Backwards | Concurrency::Checked) && !may_reduce;
            if is_checked {
                let first = Expr::from(header.min).as_int().unwrap_or(0);
                let storages = self.contended(inner, first_touch);
                code.watch = Some(Watch { name: inner.var.name.clone(), first, storages });
            }
            if is_checked || code.plan.is_reversed {
                code.plan.tiling = None;
            }
        }
        out.push(Kind::Loop(Box::new(code)).into());
        Ok(())
    }

    /// A `for` that is bound to threads. It has one iteration in each, which a `break` or a `continue` ends.
    fn written_as_loop(&mut self, inner: &tir::Loop, tag: &str, out: &mut Vec<Stmt>) -> Compiled<()> {
        let jumps = Jumps::out_of(&inner.body);
        if jumps.breaks.is_none() && jumps.continues.is_none() {
            return self.bound_loop(inner, tag, out);
        }
        let once = self.counted(Atom::Word(1), |compiler, _, _| {
            let mut body = Vec::new();
            compiler.bound_loop(inner, tag, &mut body)?;
            Ok(body)
        })?;
        out.push(Kind::Loop(Box::new(self.planned(once))).into());
        Ok(())
    }

    /// Notes a loop whose count depends on data. In lock step, a whole tile would wait for its longest lane.
    pub(super) fn may_idle(&mut self, depends_on_data: bool) {
        self.contents().is_ordered |= depends_on_data;
    }

    pub(super) fn header(&mut self, inner: &tir::Loop, out: &mut Vec<Stmt>) -> Compiled<Header> {
        let dtype = inner.var.dtype();
        let min = self.typed(&inner.range.min, dtype, 0)?;
        let min = self.keep(min, out);
        let mut count = self.scalar(&inner.range.extent)?;
        let step = self.typed(inner.step.as_ref().unwrap_or(&PrimExpr::literal(1)), dtype, 0)?;
        let step = self.keep(step, out);
        if step != Atom::Word(1) || count.as_int().is_some() {
            let turns = Operation::partial(DType::INT64, |extent, step, _| match step as i64 {
                1.. => Ok(((extent as i64).max(0) as u64).div_ceil(step)),
                step => Err(Fault::unsupported(format!("a loop whose step is {step}"))),
            });
            count = self.apply(turns, vec![count, step.into()]);
        }
        Ok(Header { min, step, count: self.keep(count, out) })
    }

    /// The body of a loop, in the iteration that `counter` says.
    pub(super) fn loop_body(
        &mut self,
        inner: &tir::Loop,
        header: &Header,
        counter: Atom,
        shown: &mut Vec<(Var, Expr)>,
    ) -> Compiled<Vec<Stmt>> {
        let dtype = inner.var.dtype();
        let counter = if header.count == Atom::Word(1) { Atom::Word(0) } else { counter };
        let [min, step] = [header.min, header.step].map(|atom| self.named(atom, dtype));
        let counter = self.named(counter, DType::INT64).cast(dtype);
        let mut body = Vec::new();
        self.assign(&inner.var, &(min + step * counter), &mut body)?;
        shown.push((inner.var.clone(), self.value_of(&inner.var)));
        self.body(&inner.body, &mut body)?;
        Ok(body)
    }

    /// A loop of so many iterations. Its body is given the counter, and lists the variables to name in a fault.
    pub(super) fn counted(
        &mut self,
        count: Atom,
        body: impl FnOnce(&mut Self, Slot, &mut Vec<(Var, Expr)>) -> Compiled<Vec<Stmt>>,
    ) -> Compiled<Unplanned> {
        let count = Expr::from(count);
        let most = self.bounds(&count).map_or(MOST_ITERATIONS, |(_, most)| most);
        let bounds = Some((0, most.max(1) - 1));
        let counter = self.slot(SlotInfo { depth: self.depth() + 1, bounds, ..SlotInfo::default() });
        let first_touch = self.touches.len();
        let mut shown = Vec::new();
        let (body, contents) = self.level(|compiler| {
            let depth = compiler.depth();
            compiler.levels[depth].counter = Some(counter);
            body(compiler, counter, &mut shown)
        })?;
        let plan = Plan { work: contents.work.saturating_add(1), ..Plan::default() };
        Ok(Unplanned { code: Loop { counter, count, shown, body, plan, watch: None }, contents, first_touch })
    }

    /// The axis for a loop over `inner` others, unless too few are left. The threads of a block stay innermost.
    fn free_axis(&self, inner: usize) -> Option<usize> {
        let axes = if self.launch.is_some() { AXES - THREAD_AXES.len() } else { AXES };
        axes.checked_sub(inner + 1).filter(|axis| *axis >= self.reserved_axes)
    }

    pub(super) fn planned(&mut self, Unplanned { mut code, contents, first_touch }: Unplanned) -> Loop {
        let (room, least_lanes) = match self.mode.lock_step {
            LockStep::Always => (12, 0),
            _ => (TILE_LANES / self.threads_per_block(), 16),
        };
        let count = code.count.as_int().map_or(USUAL_COUNT, |count| count as u64);
        let touches = &self.touches[first_touch..];
        let is_free = !(contents.breaks || contents.returns || self.mode.lock_step == LockStep::Never) && count > 1;
        code.plan.is_independent = is_free && !contents.has_atomic && self.is_independent(code.counter, touches);

        let axis = self.free_axis(contents.axes).filter(|_| is_free && !contents.is_ordered);
        let inner_lanes = contents.lanes.max(1);
        let mut lanes = inner_lanes;
        if let (Some(axis), true) = (axis, code.plan.is_independent) {
            let tile = (room / inner_lanes.max(contents.scratch)).min(if code.count.as_int().is_some() {
                count
            } else {
                room
            });
            let least_lanes = least_lanes / inner_lanes;
            code.plan.tiling = (tile > 1).then_some(Tiling { axis, tile, least_lanes, is_fold: false });
            lanes *= tile.clamp(1, count);
        } else if let (Some(axis), None) = (axis, &self.launch)
            && !contents.has_loop
            && contents.scratch == 0
            && Self::only_accumulates(touches)
        {
            code.plan.tiling = Some(Tiling { axis, tile: room, least_lanes, is_fold: true });
        }
        self.enclose(&code, contents, lanes);
        code
    }

    /// A loop all of whose iterations take each statement together, as virtual threads and the lanes of a vector do.
    pub(super) fn in_lock_step(&mut self, unplanned: Unplanned) -> Loop {
        let Unplanned { code, contents, .. } = &unplanned;
        let count = code.count.as_int().filter(|count| (2..=TILE_LANES as i64).contains(count));
        let axis = self.free_axis(contents.axes).filter(|_| !contents.breaks && !contents.returns);
        let (Some(tile), Some(axis)) = (count.map(|count| count as u64), axis) else { return self.planned(unplanned) };
        let Unplanned { mut code, contents, .. } = unplanned;
        code.plan.tiling = Some(Tiling { axis, tile, least_lanes: 0, is_fold: false });
        self.enclose(&code, contents, contents.lanes.max(1).saturating_mul(tile));
        code
    }

    /// Adds a loop, which opens so many lanes, to the contents of the one around it.
    fn enclose(&mut self, code: &Loop, inner: Contents, lanes: u64) {
        let count = code.count.as_int().map_or(USUAL_COUNT, |count| count as u64);
        let outer = self.contents();
        outer.is_ordered |= inner.is_ordered;
        outer.has_atomic |= inner.has_atomic;
        outer.returns |= inner.returns;
        outer.has_loop = true;
        outer.lanes = outer.lanes.max(lanes);
        outer.scratch = outer.scratch.max(inner.scratch.saturating_mul(lanes / inner.lanes.max(1)));
        outer.axes = outer.axes.max(inner.axes + usize::from(code.plan.tiling.is_some()));
        outer.work = outer.work.saturating_add(code.plan.work.saturating_mul(count));
    }

    /// The storages in which the iterations of a concurrent loop must not meet.
    fn contended(&self, inner: &tir::Loop, first_touch: usize) -> Vec<StorageId> {
        let mut storages = self.written(&self.touches[first_touch..], self.depth() + 1);
        if self.mode.concurrency == Concurrency::Strict {
            return storages;
        }
        let mut reduced = FxHashSet::default();
        if inner.kind.thread_axis().is_some_and(ThreadAxis::is_thread_idx) {
            inner.body.iter().for_each(|stmt| add_reduced(stmt, &mut reduced));
        }
        storages.retain(|storage| {
            let buffer = &self.storages[*storage].buffer;
            let is_staged = buffer.storage_scope() != Some(StorageScope::Global) && inner.kind.thread_axis().is_some();
            !is_staged && !reduced.contains(buffer) && !self.moves_into(buffer, &inner.body)
        });
        storages
    }

    /// Whether a block allocates a buffer that only this body uses. TVM then moves the allocation into the body.
    pub(super) fn moves_into(&self, buffer: &Buffer, body: &[tir::Stmt]) -> bool {
        let mut allocates = |stmt: &tir::Stmt| stmt.as_block().is_some_and(|block| block.allocs.contains(buffer));
        self.function.body.iter().any(|stmt| stmt.any(&mut allocates))
            && count_uses(buffer, body) == count_uses(buffer, &self.function.body)
    }
}

/// Collects the buffers that a `T.init` writes.
fn add_reduced(stmt: &tir::Stmt, reduced: &mut FxHashSet<Buffer>) {
    for init in stmt.as_block().and_then(|block| block.init.as_ref()).map_or(&[][..], |init| &init.value) {
        if let StmtKind::Store { buffer, .. } = &init.kind {
            reduced.insert(buffer.clone());
        }
    }
    stmt.children().for_each(|child| add_reduced(child, reduced));
}

/// How many loads, stores, pointers and matches name a buffer. The regions that blocks declare do not count.
fn count_uses(buffer: &Buffer, body: &[tir::Stmt]) -> usize {
    struct Uses<'a>(&'a Buffer, usize);

    impl Walker for Uses<'_> {
        fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
            if let Some(PrimKind::Load(own, _) | PrimKind::Data(own)) = expr.kind() {
                self.1 += usize::from(own == self.0);
            }
            expr.descend(self)
        }

        fn stmt(&mut self, stmt: &tir::Stmt) -> Option<tir::Stmt> {
            self.1 += match &stmt.kind {
                StmtKind::Store { buffer, .. } => usize::from(buffer == self.0),
                StmtKind::Block(block) => block.matches.iter().filter(|own| own.source.buffer == *self.0).count(),
                _ => 0,
            };
            stmt.descend(self)
        }
    }

    let mut uses = Uses(buffer, 0);
    body.iter().for_each(|stmt| drop(stmt.walk(&mut uses)));
    uses.1
}
