//! The part of each allocated buffer that is used while it lives.

use std::cell::LazyCell;
use std::rc::Rc;

use indexmap::IndexMap;

use crate::arith::Analyzer;
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Body, LoopKind, PrimFunc, Range, Region, ScopeKind, Stmt, StmtKind};
use crate::ir::walk::{Node, Walker, uses_var};
use crate::ir::{Attr, BinOp, Buffer, PrimExpr, PrimKind, Var, equal};
use crate::kernel::footprint::{Sweep, encloses, union};
use crate::kernel::scratch::is_shared_along;
use crate::passes::kernel::edit::{is_steady, is_steady_in};
use crate::passes::kernel::expression::{is_index, negated};

/// A buffer whose address is taken is left out, since it may be used anywhere. Unless `is_strict`, a part may reach
/// beyond its buffer.
pub fn used_parts(kernel: &PrimFunc, is_strict: bool) -> Vec<Region> {
    let mut finder = Finder::default();
    for size in kernel.buffers().flat_map(|buffer| buffer.dims()) {
        finder.sizes.assume(&PrimExpr::binary(BinOp::Le, 0, size));
    }
    finder.body(&kernel.body);
    finder.live.into_iter().filter_map(|(buffer, life)| life.part(buffer, is_strict)).collect()
}

struct Life {
    /// The loops around the allocation.
    around: Vec<Level>,
    /// What is known there.
    analyzer: Analyzer,
    /// The statements that can use it.
    /// The statements that it lives through: those of a suite, from a position on.
    body: (Rc<[Stmt]>, usize),
    /// How many of the variables with unknown values are the same for all its uses.
    known: usize,
    /// Absent until the first access. A dimension is absent if all of it may be used.
    used: Option<Vec<Option<Range>>>,
    is_exposed: bool,
}

#[derive(Clone)]
struct Level {
    var: Var,
    range: Range,
    thread: Option<smol_str::SmolStr>,
}

impl Life {
    fn part(mut self, buffer: Buffer, is_strict: bool) -> Option<Region> {
        let used = self.used.take().filter(|used| !self.is_exposed && used.len() == buffer.dims().len())?;
        let range = |(used, size): (Option<Range>, &PrimExpr)| {
            used.and_then(|used| self.fitted(used, size, is_strict)).unwrap_or_else(|| Range::up_to(size.clone()))
        };
        Some(Region { ranges: used.into_iter().zip(buffer.dims()).map(range).collect(), buffer })
    }

    /// The range with an extent that is the same for every allocation.
    fn fitted(&mut self, Range { mut min, mut extent }: Range, size: &PrimExpr, is_strict: bool) -> Option<Range> {
        if is_strict {
            let zero = PrimExpr::constant(0, min.dtype().settled());
            min = if self.analyzer.entails(&PrimExpr::binary(BinOp::Le, &zero, &min)) { min } else { zero.max(min) };
            extent =
                if self.analyzer.at_most(&extent, size) || extent.is_one() { extent } else { size.clone().min(extent) };
        }
        let (min, mut extent) = (self.analyzer.tidy(&min), self.analyzer.tidy(&extent));
        if uses_var(&extent, |var| self.around.iter().any(|level| level.var == *var)) {
            let most = self.analyzer.bounds(&extent).max;
            extent = (most < i64::MAX).then(|| PrimExpr::Int(most, extent.dtype().settled()))?;
        }
        let is_empty = extent.as_int().is_some_and(|extent| extent < 1);
        (!is_empty && is_steady(&extent) && is_steady_in(&min, &self.body.0[self.body.1..]))
            .then_some(Range { min, extent })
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
}

impl Finder {
    fn allocate(&mut self, buffer: &Buffer, body: (Rc<[Stmt]>, usize)) {
        let mut analyzer = self.sizes.clone();
        self.levels
            .iter()
            .filter(|level| is_steady(&level.range))
            .for_each(|level| analyzer.bind(&level.var, &level.range));
        let is_exposed = buffer.is_scalar
            || buffer.data.is_some()
            || !buffer.extras.iter().all(|(_, value)| matches!(value, Attr::None));
        let is_shared =
            self.levels.iter().any(|level| level.thread.as_ref().is_some_and(|tag| is_shared_along(buffer, tag)));
        let life = Life {
            around: self.levels.clone(),
            analyzer,
            body,
            known: if is_shared { 0 } else { self.loaded.len() },
            used: None,
            is_exposed,
        };
        self.live.insert(buffer.clone(), life);
    }

    fn access(&mut self, region: &Region) {
        let Some(life) = self.live.get_mut(&region.buffer) else { return };
        let varies = |(depth, level): &(usize, &Level)| {
            *depth >= life.around.len() || level.thread.as_ref().is_some_and(|tag| is_shared_along(&region.buffer, tag))
        };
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

    fn given(&mut self, condition: &PrimExpr, inside: impl FnOnce(&mut Self)) {
        let (outer, condition) = (self.conditions.len(), self.values.apply(condition));
        let is_true =
            |part: &PrimExpr| if part.dtype().is_bool() { part.clone() } else { PrimExpr::binary(BinOp::Ne, part, 0) };
        self.conditions.extend(condition.conjuncts().into_iter().filter(|part| is_steady(*part)).map(is_true));
        inside(self);
        self.conditions.truncate(outer);
    }

    fn repeated(&mut self, var: &Var, range: &Range, thread: Option<smol_str::SmolStr>, body: &[Stmt]) {
        let range = self.values.apply(range);
        if range.extent.is_one() && is_steady(&range.min) {
            self.values.set(var, range.min.clone());
        }
        self.levels.push(Level { var: var.clone(), range, thread });
        self.body(body);
        self.levels.pop();
    }
}

fn covering(analyzer: &mut Analyzer, one: &Range, other: &Range) -> Option<Range> {
    // A load that is safe at one access need not be at another.
    if !is_steady(one) || !is_steady(other) || equal::same(one, other) {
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

impl Walker for Finder {
    fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
        match expr.kind()? {
            PrimKind::Load(buffer, indices) => {
                self.access(&Region::of_element(buffer, indices));
                indices.walk(self);
            }
            PrimKind::Intrinsic(name, args)
                if let ("if_then_else", [condition, then, otherwise]) = (name.as_str(), &args[..]) =>
            {
                self.prim(condition);
                self.given(condition, |finder| drop(finder.prim(then)));
                self.given(&negated(condition), |finder| drop(finder.prim(otherwise)));
            }
            PrimKind::Intrinsic(name, args) if name == "address_of" => {
                args.iter().for_each(|element| drop(element.descend(self)));
            }
            _ => drop(expr.descend(self)),
        }
        None
    }

    fn body(&mut self, body: &[Stmt]) -> Option<Body> {
        let shared = LazyCell::new(|| Rc::<[Stmt]>::from(body));
        for (position, stmt) in body.iter().enumerate() {
            if let StmtKind::Alloc { buffer, .. } = &stmt.kind {
                self.allocate(buffer, (Rc::clone(&shared), position + 1));
            }
            self.stmt(stmt);
        }
        None
    }

    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        match &stmt.kind {
            StmtKind::Store { buffer, indices, value } => {
                self.access(&Region::of_element(buffer, indices));
                indices.walk(self);
                self.prim(value);
            }
            StmtKind::Bind { var, value } if is_steady(value) => {
                self.prim(value);
                let value = self.values.apply(value);
                self.values.set(var, value);
            }
            StmtKind::For(inner) => {
                inner.range.walk(self);
                inner.step.walk(self);
                let thread = if let LoopKind::Thread(tag) = &inner.kind { Some(tag.clone()) } else { None };
                self.repeated(&inner.var, &inner.range, thread, &inner.body);
            }
            StmtKind::Scope(scope) if let ScopeKind::Launch { var, tag, extent } = &scope.kind => {
                self.prim(extent);
                self.repeated(var, &Range::up_to(extent.clone()), Some(tag.clone()), &scope.body);
            }
            StmtKind::If(branch) => {
                self.prim(&branch.condition);
                self.given(&branch.condition, |finder| drop(finder.body(&branch.then)));
                let otherwise = branch.otherwise.as_ref().map_or(&[][..], |other| &other.value);
                self.given(&negated(&branch.condition), |finder| drop(finder.body(otherwise)));
            }
            StmtKind::Block(block) => {
                block.predicate.walk(self);
                block.allocs.iter().for_each(|buffer| drop(self.define_buffer(buffer)));
                let predicate =
                    block.predicate.as_ref().map_or(PrimExpr::bool(true), |predicate| predicate.value.clone());
                self.given(&predicate, |finder| {
                    let body = Rc::<[Stmt]>::from(&block.body[..]);
                    block.allocs.iter().for_each(|buffer| finder.allocate(buffer, (body.clone(), 0)));
                    for matched in &block.matches {
                        finder.access(&matched.source);
                        matched.source.ranges.walk(finder);
                        finder.define_buffer(&matched.buffer);
                    }
                    finder.body(&block.body);
                });
            }
            _ => drop(stmt.descend(self)),
        }
        None
    }

    fn define(&mut self, var: &Var) -> Option<Var> {
        self.loaded.push(var.clone());
        None
    }

    /// Any use but a load, a store or a match.
    fn buffer(&mut self, buffer: &Buffer) -> Option<Buffer> {
        self.live.get_mut(buffer)?.is_exposed = true;
        None
    }
}
