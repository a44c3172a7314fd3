//! The part of each allocated buffer that is used while it lives.

use indexmap::IndexMap;

use crate::arith::Analyzer;
use crate::ir::gpu::ThreadAxis;
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Range, Region, Stmt, StmtKind};
use crate::ir::walk::{any_prim, uses_var};
use crate::ir::{Attr, BinOp, Buffer, PrimExpr, PrimKind, Var, equal};
use crate::kernel::Model;
use crate::kernel::context::{self, Frame};
use crate::kernel::effects::{is_pure, may_fault};
use crate::kernel::footprint::{Sweep, encloses, union};
use crate::kernel::memory::{Memory, is_shared_along};
use crate::kernel::visit::{Touch, Visitor, visit};
use crate::passes::kernel::expression::{is_index, negated};

/// A buffer whose address is taken is left out, since it may be used anywhere. Unless `is_strict`, a part may reach
/// beyond its buffer.
pub fn used_parts(model: &Model, is_strict: bool) -> Vec<Region> {
    let mut finder = Finder::default();
    for frame in context::of_function(&model.function) {
        if let Frame::Fact(holds) = frame {
            finder.sizes.assume(&holds);
        }
    }
    finder.open.push(model.function.body.clone());
    visit(&model.function.body, &mut finder);
    let memory = model.memory();
    let is_plain = |buffer: &Buffer| {
        !buffer.is_scalar
            && !memory.is_aliased(buffer)
            && buffer.extras.iter().all(|(_, value)| matches!(value, Attr::None))
    };
    let live = finder.live.into_iter().filter(|(buffer, _)| is_plain(buffer));
    live.filter_map(|(buffer, life)| life.part(memory, buffer, is_strict)).collect()
}

struct Life {
    /// The loops around the allocation.
    around: Vec<Level>,
    /// What is known there.
    analyzer: Analyzer,
    /// Statements that hold all its uses.
    body: Vec<Stmt>,
    /// How many of the variables with unknown values are the same for all its uses.
    known: usize,
    /// Absent until the first access. A dimension is absent if all of it may be used.
    used: Option<Vec<Option<Range>>>,
}

#[derive(Clone)]
struct Level {
    var: Var,
    range: Range,
    thread: Option<ThreadAxis>,
}

impl Level {
    fn shares(&self, buffer: &Buffer) -> bool {
        self.thread.is_some_and(|axis| is_shared_along(buffer, axis))
    }
}

impl Life {
    fn part(mut self, memory: &Memory, buffer: Buffer, is_strict: bool) -> Option<Region> {
        let used = self.used.take().filter(|used| used.len() == buffer.dims().len())?;
        let range = |(used, size): (Option<Range>, &PrimExpr)| {
            used.and_then(|used| self.fitted(memory, used, size, is_strict))
                .unwrap_or_else(|| Range::up_to(size.clone()))
        };
        Some(Region { ranges: used.into_iter().zip(buffer.dims()).map(range).collect(), buffer })
    }

    /// The range with an extent that is the same for every allocation.
    fn fitted(
        &mut self,
        memory: &Memory,
        Range { mut min, mut extent }: Range,
        size: &PrimExpr,
        is_strict: bool,
    ) -> Option<Range> {
        if is_strict {
            let zero = PrimExpr::constant(0, min.dtype().settled());
            min = if self.analyzer.entails(&PrimExpr::binary(BinOp::Le, &zero, &min)) { min } else { zero.max(min) };
            extent =
                if self.analyzer.at_most(&extent, size) || extent.is_one() { extent } else { size.clone().min(extent) };
        }
        let min = self.analyzer.tidy(&min);
        let mut extent = self.analyzer.tidy(&extent);
        if uses_var(&extent, |var| self.around.iter().any(|level| level.var == *var)) {
            let most = self.analyzer.bounds(&extent).max;
            extent = (most < i64::MAX).then(|| PrimExpr::Int(most, extent.dtype().settled()))?;
        }
        let is_empty = extent.as_int().is_some_and(|extent| extent < 1);
        // The extent is evaluated at the allocation, even if no access runs.
        let mut may_divide_by_zero = |part: &PrimExpr| {
            may_fault(part)
                && part
                    .as_binary()
                    .is_none_or(|(.., divisor)| !self.analyzer.entails(&PrimExpr::literal(0).less(divisor)))
        };
        let is_size = !any_prim(&extent, &mut may_divide_by_zero)
            && (extent.has_unknown_part() || self.analyzer.entails(&PrimExpr::binary(BinOp::Le, 0, &extent)));
        (!is_empty && is_size && memory.is_invariant(&min, &self.body)).then_some(Range { min, extent })
    }
}

#[derive(Default)]
struct Finder {
    sizes: Analyzer,
    levels: Vec<Level>,
    conditions: Vec<PrimExpr>,
    values: Substitution,
    /// The variables whose values are not known.
    loaded: Vec<Var>,
    live: IndexMap<Buffer, Life>,
    /// The kernel's body, and then each statement that has started and not ended.
    open: Vec<Vec<Stmt>>,
}

impl Finder {
    fn access(&mut self, region: &Region) {
        let Some(life) = self.live.get_mut(&region.buffer) else { return };
        let varies = |(depth, level): &(usize, &Level)| *depth >= life.around.len() || level.shares(&region.buffer);
        let loops =
            self.levels.iter().enumerate().filter(varies).map(|(_, level)| (level.var.clone(), level.range.clone()));
        let sweep = narrowed(Sweep { loops: loops.collect(), conditions: self.conditions.clone() }, &life.analyzer);
        let ranges = self.values.apply(&region.ranges);
        let is_outside =
            |range: &Range| !uses_var(range, |var| sweep.varies(var) || self.loaded[life.known..].contains(var));
        let is_scalar = |range: &Range| range.min.dtype().is_scalar();
        let hull =
            sweep.hull(&life.analyzer, &ranges).into_iter().map(|range| range.filter(is_outside).filter(is_scalar));
        life.used = Some(match life.used.take() {
            None => hull.collect(),
            Some(used) => {
                used.iter().zip(hull).map(|(one, other)| covering(&mut life.analyzer, one.as_ref()?, &other?)).collect()
            }
        });
    }
}

fn covering(analyzer: &mut Analyzer, one: &Range, other: &Range) -> Option<Range> {
    // A load that is safe at one access need not be at another.
    if !is_pure(one) || !is_pure(other) || equal::same(one, other) {
        return equal::same(one, other).then(|| one.clone());
    }
    let wider = [(one, other), (other, one)].into_iter().find(|(outer, inner)| encloses(analyzer, outer, inner));
    Some(wider.map_or_else(|| union(analyzer, one, other), |(outer, _)| outer.clone()))
}

/// The sweep with each loop cut down to the iterations in which the conditions can hold.
fn narrowed(mut sweep: Sweep, context: &Analyzer) -> Sweep {
    if sweep.conditions.is_empty() {
        return sweep;
    }
    let mut inside = sweep.analyzer(context);
    for (op, left, right) in sweep.conditions.iter().filter_map(PrimExpr::as_binary) {
        // An inequation can only cut off an end.
        if op == BinOp::Ne
            && is_index(left.dtype())
            && let Some(cut) = inside.tidy_comparison(op, left, right)
        {
            inside.assume(&cut);
        }
    }
    for (var, range) in
        sweep.loops.iter_mut().filter(|(_, range)| range.min.as_int().and(range.extent.as_int()).is_some())
    {
        let some = inside.bounds(&(&*var).into());
        if some.is_finite() && some.min <= some.max {
            let [min, extent] = [some.min, some.max - some.min + 1].map(|value| PrimExpr::Int(value, var.dtype()));
            *range = Range { min, extent };
        }
    }
    sweep
}

impl Visitor for Finder {
    /// The numbers of loops and of conditions.
    type Mark = (usize, usize);

    const ENTERS_CALLS: bool = true;

    fn mark(&self) -> Self::Mark {
        (self.levels.len(), self.conditions.len())
    }

    fn enter(&mut self, frame: Frame) {
        match frame {
            Frame::Loop(var, range, kind) => {
                let range = self.values.apply(&range);
                if range.extent.is_one() && is_pure(&range.min) {
                    self.values.set(&var, range.min.clone());
                }
                self.levels.push(Level { var, range, thread: kind.thread_axis() });
            }
            Frame::Value(var, value) if is_pure(&value) => {
                let value = self.values.apply(&value);
                self.values.set(&var, value);
            }
            Frame::Value(var, _) | Frame::Unknown(var) => self.loaded.push(var),
            // Both sides of a `Select` are loaded, so only a guard narrows what is used.
            Frame::Guard(holds) => {
                let holds = match holds.kind() {
                    Some(PrimKind::Not(inner)) => negated(inner),
                    _ => holds,
                };
                let is_true = |part: &PrimExpr| match part.dtype().is_bool() {
                    true => part.clone(),
                    false => PrimExpr::binary(BinOp::Ne, part, 0),
                };
                let holds = self.values.apply(&holds);
                self.conditions.extend(holds.conjuncts().into_iter().filter(|part| is_pure(*part)).map(is_true));
            }
            _ => {}
        }
    }

    fn leave(&mut self, (levels, conditions): Self::Mark) {
        self.levels.truncate(levels);
        self.conditions.truncate(conditions);
    }

    fn start(&mut self, stmt: &Stmt) {
        self.open.push(vec![stmt.clone()]);
    }

    fn open(&mut self, stmt: &Stmt) {
        for matched in stmt.as_block().iter().flat_map(|block| &block.matches) {
            self.access(&matched.source);
        }
    }

    fn end(&mut self, _: &Stmt) {
        self.open.pop();
    }

    fn allocate(&mut self, buffer: &Buffer) {
        let mut analyzer = self.sizes.clone();
        for level in self.levels.iter().filter(|level| is_pure(&level.range)) {
            analyzer.bind(&level.var, &level.range);
        }
        // A block's buffers live through the block, and one that a statement allocates through the rest of its parent.
        let is_allocation =
            |open: &&Vec<Stmt>| matches!(&open[..], [only] if matches!(only.kind, StmtKind::Alloc { .. }));
        let body = self.open.iter().rfind(|open| !is_allocation(open)).cloned().unwrap_or_default();
        let known = if self.levels.iter().any(|level| level.shares(buffer)) { 0 } else { self.loaded.len() };
        self.live.insert(buffer.clone(), Life { around: self.levels.clone(), analyzer, body, known, used: None });
    }

    fn touch(&mut self, touch: Touch) {
        self.access(&Region::of_element(touch.buffer, touch.indices));
    }
}
