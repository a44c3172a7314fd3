//! Lists the loads and stores under a statement, in terms of loop variables alone.

use rustc_hash::FxHashSet;

use super::regions::through;
use crate::ir::substitute::Substitution;
use crate::ir::tir::{AxisKind, Loop, Match, Range, Region, ScopeKind, Stmt, StmtKind};
use crate::ir::walk::{Node, Walker, any_prim, used_vars};
use crate::ir::{BinOp, Buffer, DType, PrimExpr, PrimKind, Var, equal};
use crate::ops::intrinsics;

#[derive(Clone)]
pub struct Access {
    pub buffer: Buffer,
    pub indices: Vec<PrimExpr>,
    pub is_write: bool,
    /// The statement that makes it.
    pub stmt: Stmt,
    pub context: Context,
}

impl Access {
    /// Whether the two are one access written twice in a statement.
    pub fn repeats(&self, other: &Access) -> bool {
        self.stmt.is(&other.stmt)
            && self.is_write == other.is_write
            && equal::same(&self.indices, &other.indices)
            && equal::same(&self.context.conditions, &other.context.conditions)
    }
}

/// What stands around an access, below the statement that the listing started from.
#[derive(Clone, Default)]
pub struct Context {
    pub loops: Vec<(Var, Range)>,
    /// The predicates of blocks.
    pub predicates: Vec<PrimExpr>,
    /// The conditions of `if` and `T.if_then_else`, and those that steps impose.
    pub conditions: Vec<PrimExpr>,
    /// The innermost block.
    pub block: Option<Stmt>,
    /// The loop variables that the blocks' reduction axes are bound to.
    pub reduced: Vec<Var>,
    pub in_init: bool,
}

#[derive(Default)]
pub struct Accesses {
    /// In the order in which one iteration makes them.
    pub list: Vec<Access>,
    /// A statement outside any block that touches memory in a way that cannot be listed.
    pub opaque: Option<Stmt>,
}

/// The conditions under which a loop's variable takes a value.
pub fn iterates(var: &Var, range: &Range) -> [PrimExpr; 2] {
    [PrimExpr::binary(BinOp::Le, &range.min, var), PrimExpr::from(var).less(range.end())]
}

pub fn step_condition(inner: &Loop) -> Option<PrimExpr> {
    let offset = PrimExpr::from(&inner.var) - &inner.range.min;
    inner.step.as_ref().map(|step| PrimExpr::binary(BinOp::Eq, offset.floor_mod(step), 0))
}

/// Gives each variable a twin, to stand for it in another iteration.
pub fn renaming<'v>(vars: impl Iterator<Item = &'v Var>) -> Substitution {
    Substitution::of(vars.map(|var| (var.clone(), PrimExpr::from(&var.retyped(var.ty.clone())))))
}

pub fn same_element<'a>(one: &'a [PrimExpr], other: &'a [PrimExpr]) -> impl Iterator<Item = PrimExpr> + 'a {
    one.iter().zip(other).map(|(one, other)| PrimExpr::binary(BinOp::Eq, one, other))
}

/// Whether a node reads an element of the buffer.
pub fn loads(node: &impl Node, buffer: &Buffer) -> bool {
    any_prim(node, |part| matches!(part.kind(), Some(PrimKind::Load(source, _)) if source == buffer))
}

/// Whether a body writes an element of a buffer around it, directly or through a match.
pub fn stores(body: &[Stmt], buffer: &Buffer) -> bool {
    to(body, &|own| own == buffer).list.iter().any(|access| access.is_write)
}

pub fn is_load_of(expr: &PrimExpr, buffer: &Buffer, indices: &[PrimExpr]) -> bool {
    matches!(expr.kind(), Some(PrimKind::Load(source, at)) if source == buffer && equal::same(&at[..], indices))
}

/// Whether a node takes the buffer's address, so that its accesses cannot all be listed.
pub fn exposes(node: &impl Node, buffer: &Buffer) -> bool {
    any_prim(node, |part| match part.kind() {
        Some(PrimKind::Data(source)) => source == buffer,
        Some(PrimKind::Intrinsic(name, args)) => name == "address_of" && loads(args, buffer),
        _ => false,
    })
}

/// The accesses of a body to the buffers around it.
pub fn of(body: &[Stmt]) -> Accesses {
    to(body, &|_| true)
}

/// The same, for some of the buffers.
pub fn to(body: &[Stmt], matters: &dyn Fn(&Buffer) -> bool) -> Accesses {
    let mut lister = Lister { matters: Some(matters), ..Lister::default() };
    lister.body(body);
    lister.found
}

/// Also those to the buffers that it allocates.
pub fn with_inner(body: &[Stmt]) -> Accesses {
    let mut lister = Lister { lists_own: true, ..Lister::default() };
    lister.body(body);
    lister.found
}

#[derive(Default)]
struct Lister<'a> {
    matters: Option<&'a dyn Fn(&Buffer) -> bool>,
    found: Accesses,
    context: Context,
    values: Substitution,
    matches: Vec<Match>,
    own: FxHashSet<Buffer>,
    lists_own: bool,
    stmt: Option<Stmt>,
}

impl Lister<'_> {
    fn add(&mut self, buffer: &Buffer, indices: &[PrimExpr], is_write: bool) {
        let mut source = buffer;
        while let Some(matched) = self.matches.iter().find(|matched| matched.buffer == *source) {
            source = &matched.source.buffer;
        }
        let is_listed =
            (self.lists_own || !self.own.contains(source)) && self.matters.is_none_or(|matters| matters(source));
        if source.data.is_some() {
            self.note_opaque();
        }
        let Some(stmt) = self.stmt.clone().filter(|_| is_listed) else { return };
        let mut context = self.context.clone();
        let mut scalar = |index: &PrimExpr| match index.as_ramp() {
            Some([base, stride, lanes]) => {
                let lane = Var::generated("lane", DType::INT32);
                context.loops.push((lane.clone(), Range::up_to(lanes.clone())));
                Range::point(base.clone() + PrimExpr::from(&lane) * stride)
            }
            None => Range::point(index.clone()),
        };
        let mut region = Region { buffer: buffer.clone(), ranges: indices.iter().map(&mut scalar).collect() };
        while let Some(matched) = self.matches.iter().find(|matched| matched.buffer == region.buffer) {
            region = through(matched, &region);
        }
        let indices = region.ranges.iter().map(|range| self.values.apply(&range.min)).collect();
        self.found.list.push(Access { buffer: region.buffer, indices, is_write, stmt, context });
    }

    fn note_opaque(&mut self) {
        if self.context.block.is_none() && self.found.opaque.is_none() {
            self.found.opaque = self.stmt.clone();
        }
    }

    fn within(&mut self, enter: impl FnOnce(&mut Self), list: impl FnOnce(&mut Self)) {
        let outer = self.context.clone();
        enter(self);
        list(self);
        self.context = outer;
    }

    fn given(&mut self, condition: PrimExpr, list: impl FnOnce(&mut Self)) {
        let condition = self.values.apply(&condition);
        self.within(|lister| lister.context.conditions.push(condition), list);
    }
}

impl Walker for Lister<'_> {
    fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
        match expr.kind() {
            Some(PrimKind::Intrinsic(name, parts)) if name == "if_then_else" && parts.len() == 3 => {
                self.prim(&parts[0]);
                self.given(parts[0].clone(), |lister| drop(lister.prim(&parts[1])));
                self.given(!parts[0].clone(), |lister| drop(lister.prim(&parts[2])));
                return None;
            }
            Some(PrimKind::Load(buffer, indices)) => self.add(buffer, indices, false),
            Some(PrimKind::Intrinsic(name, _)) if !intrinsics::is_pure(name) => self.note_opaque(),
            Some(PrimKind::Call(..) | PrimKind::Opaque(_)) => self.note_opaque(),
            _ => {}
        }
        expr.descend(self)
    }

    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        self.stmt = Some(stmt.clone());
        match &stmt.kind {
            StmtKind::Store { buffer, indices, .. } => {
                stmt.descend(self);
                self.add(buffer, indices, true);
            }
            StmtKind::Bind { var, value } => {
                self.prim(value);
                let value = self.values.apply(value);
                self.values.set(var, value);
            }
            StmtKind::Alloc { buffer, .. } => self.own.extend([buffer.clone()]),
            StmtKind::For(inner) => {
                inner.range.walk(self);
                let (range, step) =
                    (self.values.apply(&inner.range), step_condition(inner).map(|step| self.values.apply(&step)));
                let enter = |lister: &mut Self| {
                    lister.context.loops.push((inner.var.clone(), range));
                    lister.context.conditions.extend(step);
                };
                self.within(enter, |lister| drop(lister.body(&inner.body)));
            }
            StmtKind::Scope(scope) if let ScopeKind::Launch { var, extent, .. } = &scope.kind => {
                let range = Range::up_to(self.values.apply(extent));
                self.within(
                    |lister| lister.context.loops.push((var.clone(), range)),
                    |lister| drop(lister.body(&scope.body)),
                );
            }
            StmtKind::If(branch) => {
                self.prim(&branch.condition);
                self.given(branch.condition.clone(), |lister| drop(lister.body(&branch.then)));
                self.given(!branch.condition.clone(), |lister| {
                    drop(branch.otherwise.as_ref().and_then(|other| lister.body(&other.value)))
                });
            }
            StmtKind::While { condition, body } => {
                self.prim(condition);
                self.given(condition.clone(), |lister| drop(lister.body(body)));
            }
            StmtKind::Block(block) => {
                let outer = self.context.clone();
                self.context.block = Some(stmt.clone());
                self.context
                    .predicates
                    .extend(block.predicate.as_ref().map(|predicate| self.values.apply(&predicate.value)));
                for axis in &block.axes {
                    let value = self.values.apply(&axis.value);
                    self.context
                        .reduced
                        .extend(used_vars(&value).into_iter().filter(|_| axis.kind == AxisKind::Reduce));
                    self.values.set(&axis.var, value);
                }
                self.own.extend(block.allocs.iter().cloned());
                self.matches.extend(block.matches.iter().cloned());
                self.within(
                    |lister| lister.context.in_init = true,
                    |lister| drop(block.init.as_ref().and_then(|init| lister.body(&init.value))),
                );
                self.body(&block.body);
                self.context = outer;
            }
            _ => drop(stmt.descend(self)),
        }
        None
    }
}
