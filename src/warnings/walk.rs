//! Visits the accesses, blocks and loops of a kernel, each with all that stands around it.

use rustc_hash::FxHashSet;

use super::axes::guard;
use super::interval::Intervals;
use super::proof::{Facts, Frame};
use super::{Fault, uninitialised};
use crate::ir::tir::{AxisKind, Block, Loop, LoopKind, Param, PrimFunc, Range, ScopeKind, Stmt, StmtKind};
use crate::ir::walk::{Node, Walker, used_vars};
use crate::ir::{BinOp, Buffer, DType, Origin, PrimExpr, PrimKind, Var};
use crate::kernel::accesses::step_condition;

pub struct Access<'a> {
    pub buffer: &'a Buffer,
    /// As written, but with a variable for the lane of a vector.
    pub indices: &'a [PrimExpr],
    pub is_write: bool,
    pub origin: Origin,
}

impl Access<'_> {
    pub fn verb(&self) -> &'static str {
        if self.is_write { "written" } else { "read" }
    }
}

pub struct Checker<'a> {
    pub function: &'a PrimFunc,
    /// The scalars and sizes that the caller chooses.
    parameters: &'a FxHashSet<Var>,
    pub frames: Vec<Frame>,
    pub intervals: Intervals,
    /// The blocks around, outermost first, each with whether its axes keep to their domains.
    pub blocks: Vec<(Stmt, bool)>,
    pub scratch: uninitialised::Scratch,
    pub found: Vec<Fault>,
    stmt: Origin,
    /// An access may be skipped, since what runs around it has ended.
    has_returned: bool,
}

pub fn check(function: &PrimFunc) -> Vec<Fault> {
    let of_parameter = |param: &Param| match param {
        Param::Scalar(var) => vec![var.clone()],
        Param::Buffer { buffer, .. } => used_vars(&buffer.dims().to_vec()).into_iter().collect(),
    };
    let parameters = function.params.iter().flat_map(of_parameter).collect();
    let mut checker = Checker {
        function,
        parameters: &parameters,
        frames: Vec::new(),
        intervals: Intervals::default(),
        blocks: Vec::new(),
        scratch: Default::default(),
        found: Vec::new(),
        stmt: function.origin,
        has_returned: false,
    };
    // What is in bounds for one choice of the sizes is not reported. No tile divides this one.
    const SIZE: i64 = 2039;
    parameters.iter().for_each(|size| checker.intervals.set(size, Some((SIZE, SIZE))));
    checker.body(&function.body);
    checker.found.extend(checker.scratch.check(&parameters));
    checker.found
}

impl<'a> Checker<'a> {
    pub fn facts(&self) -> Option<Facts<'a>> {
        Facts::of(&self.frames, self.parameters).filter(|_| !self.has_returned)
    }

    /// One fault of a rule at a place is enough.
    pub fn report(&mut self, fault: Fault) {
        if !self.found.iter().rev().take(16).any(|known| (known.rule, known.origin) == (fault.rule, fault.origin)) {
            self.found.push(fault);
        }
    }

    fn within(&mut self, frames: impl IntoIterator<Item = Frame>, visit: impl FnOnce(&mut Self)) {
        let outer = self.frames.len();
        frames.into_iter().for_each(|frame| self.enter(frame));
        visit(self);
        self.frames.truncate(outer);
    }

    fn enter(&mut self, frame: Frame) {
        match &frame {
            Frame::Loop(var, range, _) => self.intervals.set(var, self.intervals.of_range(&range.min, &range.extent)),
            Frame::Value(var, value) => self.intervals.set(var, self.intervals.of(value)),
            _ => {}
        }
        self.frames.push(frame);
    }

    fn given(&mut self, condition: PrimExpr, visit: impl FnOnce(&mut Self)) {
        let implied: Vec<_> = condition.conjuncts().into_iter().filter_map(|own| self.intervals.implied(own)).collect();
        let known: Vec<_> =
            implied.into_iter().map(|(var, bounds)| (var.clone(), self.intervals.narrow(var, bounds))).collect();
        self.within([Frame::Given(condition)], visit);
        known.into_iter().rev().for_each(|(var, bounds)| self.intervals.set(&var, bounds));
    }

    fn access(&mut self, buffer: &Buffer, indices: &[PrimExpr], is_write: bool, origin: Origin) {
        let (mut lanes, origin) = (None, if origin.is_written() { origin } else { self.stmt });
        let mut scalar = indices.to_vec();
        if let Some(last) = scalar.last_mut()
            && let Some([base, stride, count]) = last.as_ramp().cloned()
        {
            let lane = Var::generated("lane", DType::INT32);
            // A vector may run on into the next row, so among several axes only its start is judged.
            *last = if indices.len() > 1 { base } else { base + PrimExpr::from(&lane) * stride };
            lanes = Some(Frame::Loop(lane, Range::up_to(count), LoopKind::Vectorized));
        }
        let access = Access { buffer, indices: &scalar, is_write, origin };
        self.within(lanes, |checker| {
            checker.check_bounds(&access);
            checker.check_regions(&access);
            checker.scratch.note(&access, &checker.frames, &checker.intervals, checker.has_returned);
        });
    }

    fn repeat(&mut self, inner: &Loop, origin: Origin) {
        self.check_race(inner, origin);
        let leaves = |stmt: &Stmt| {
            stmt.any(&mut |own| matches!(own.kind, StmtKind::Break | StmtKind::Continue | StmtKind::Return(_)))
        };
        let frames = [Frame::Loop(inner.var.clone(), inner.range.clone(), inner.kind.clone())].into_iter();
        let is_cut_short =
            self.frames.iter().all(|frame| !matches!(frame, Frame::Loop(..))) && inner.body.iter().any(leaves);
        let frames =
            frames.chain(step_condition(inner).map(Frame::Given)).chain(is_cut_short.then_some(Frame::Unknown));
        self.within(frames, |checker| drop(checker.body(&inner.body)));
    }

    fn block(&mut self, stmt: &Stmt, block: &Block) {
        block.predicate.walk(self);
        block.axes.iter().for_each(|axis| drop(self.prim(&axis.value)));
        let values = block.axes.iter().map(|axis| Frame::Value(axis.var.clone(), axis.value.clone()));
        let frames = values.chain(block.predicate.iter().map(|predicate| Frame::Given(predicate.value.clone())));
        self.within(frames, |checker| {
            let is_sound = checker.check_axes(block);
            for axis in block.axes.iter().filter(|_| is_sound) {
                if let Some(domain) = checker.intervals.of_range(&axis.domain.min, &axis.domain.extent) {
                    checker.intervals.narrow(&axis.var, domain);
                }
                if let Some(last) = guard(block, axis, &checker.intervals) {
                    checker.intervals.narrow(&axis.var, (i64::MIN / 4, last));
                }
            }
            block.allocs.iter().for_each(|buffer| checker.scratch.allocate(buffer));
            block.matches.iter().for_each(|matched| checker.scratch.expose(&matched.source.buffer));
            checker.blocks.push((stmt.clone(), is_sound));
            let reductions = block.axes.iter().filter(|axis| axis.kind == AxisKind::Reduce);
            let is_first =
                reductions.map(|axis| Frame::Given(PrimExpr::binary(BinOp::Eq, &axis.var, &axis.domain.min)));
            if let Some(init) = &block.init {
                checker.within(is_first, |checker| drop(checker.body(&init.value)));
            }
            checker.body(&block.body);
            checker.blocks.pop();
        });
    }
}

impl Walker for Checker<'_> {
    fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
        match expr.kind()? {
            // TVM evaluates both sides of a `Select`, but uses one; its authors mean it as a guard.
            PrimKind::Intrinsic(name, parts)
                if let ("if_then_else" | "Select", [condition, then, otherwise]) = (name.as_str(), &parts[..]) =>
            {
                self.prim(condition);
                self.given(condition.clone(), |checker| drop(checker.prim(then)));
                self.given(!condition.clone(), |checker| drop(checker.prim(otherwise)));
            }
            PrimKind::Binary(op @ (BinOp::And | BinOp::Or), left, right) => {
                self.prim(left);
                self.given(if *op == BinOp::And { left.clone() } else { !left.clone() }, |checker| {
                    drop(checker.prim(right))
                });
            }
            PrimKind::Load(buffer, indices) => {
                expr.descend(self);
                self.access(buffer, indices, false, expr.origin());
            }
            // An element that is handed to an intrinsic may stand for its address, or for a masked access.
            PrimKind::Intrinsic(name, _) if name == "address_of" || !crate::ops::intrinsics::is_pure(name) => {
                crate::ir::walk::for_each_use(expr, |symbol| {
                    if let crate::ir::Symbol::Buffer(buffer) = symbol {
                        self.scratch.expose(&buffer);
                    }
                });
            }
            _ => drop(expr.descend(self)),
        }
        None
    }

    fn buffer(&mut self, buffer: &Buffer) -> Option<Buffer> {
        self.scratch.mention(buffer);
        None
    }

    fn body(&mut self, body: &[Stmt]) -> Option<Vec<Stmt>> {
        self.within([], |checker| body.iter().for_each(|stmt| drop(checker.stmt(stmt))));
        None
    }

    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        self.stmt = stmt.origin;
        match &stmt.kind {
            StmtKind::Store { buffer, indices, .. } => {
                stmt.descend(self);
                self.access(buffer, indices, true, stmt.origin);
            }
            StmtKind::Bind { var, value } => {
                self.prim(value);
                self.enter(Frame::Value(var.clone(), value.clone()));
            }
            StmtKind::Assert { condition, .. } => {
                self.prim(condition);
                self.enter(Frame::Given(condition.clone()));
            }
            StmtKind::Eval(value)
                if let Some(PrimKind::Intrinsic(name, parts)) = value.kind()
                    && name == "assume" =>
            {
                // An assumption about the data says nothing of the loops.
                let is_about_data = |part: &&PrimExpr| {
                    crate::ir::walk::any_prim(*part, |inner| matches!(inner.kind(), Some(PrimKind::Load(..))))
                };
                parts
                    .iter()
                    .filter(|part| !is_about_data(part))
                    .for_each(|condition| self.enter(Frame::Given(condition.clone())));
            }
            StmtKind::For(inner) => {
                inner.range.walk(self);
                self.repeat(inner, stmt.origin);
            }
            StmtKind::Scope(scope) if let ScopeKind::Launch { var, tag, extent } = &scope.kind => {
                let threads = Loop {
                    kind: LoopKind::Thread(tag.clone()),
                    ..Loop::serial(var.clone(), extent.clone(), scope.body.clone())
                };
                self.repeat(&threads, stmt.origin);
            }
            StmtKind::If(branch) => {
                self.prim(&branch.condition);
                self.given(branch.condition.clone(), |checker| drop(checker.body(&branch.then)));
                let otherwise = branch.otherwise.as_ref().map_or(&[][..], |otherwise| &otherwise.value);
                self.given(!branch.condition.clone(), |checker| drop(checker.body(otherwise)));
            }
            StmtKind::Block(block) => self.block(stmt, block),
            StmtKind::Alloc { buffer, .. } => self.scratch.allocate(buffer),
            StmtKind::While { .. } | StmtKind::Opaque { .. } => {
                self.within([Frame::Unknown], |checker| drop(stmt.descend(checker)))
            }
            kind => {
                stmt.descend(self);
                self.has_returned |= matches!(kind, StmtKind::Return(_));
            }
        }
        None
    }
}
