//! Goes through a kernel in the order in which it runs, and tells a visitor of each frame and each access.

use super::context::{self, Frame};
use super::effects::{self, Effect};
use crate::ir::tir::{Block, Body, ScopeKind, Stmt, StmtKind};
use crate::ir::walk::{Node, Walker};
use crate::ir::{BinOp, Buffer, Opaque, Origin, PrimExpr, PrimKind};

/// A load or a store, as it is written.
pub struct Touch<'a> {
    pub buffer: &'a Buffer,
    pub indices: &'a [PrimExpr],
    pub is_write: bool,
    pub origin: Origin,
}

/// Code whose effects cannot be seen.
pub enum Unseen<'a> {
    Call(&'a PrimExpr),
    Expression(&'a Opaque),
    Statement(&'a Opaque),
}

pub trait Visitor {
    /// What [`leave`](Self::leave) needs to drop the frames that are entered from now on.
    type Mark;

    fn mark(&self) -> Self::Mark;
    fn enter(&mut self, frame: Frame);
    fn leave(&mut self, mark: Self::Mark);

    /// A statement is reached. What its own line evaluates comes next.
    fn start(&mut self, stmt: &Stmt);
    /// The frames of its header are entered. Its suites come next.
    fn open(&mut self, _stmt: &Stmt) {}
    fn end(&mut self, _stmt: &Stmt) {}

    fn allocate(&mut self, buffer: &Buffer);
    fn touch(&mut self, touch: Touch);
    fn unseen(&mut self, _code: Unseen) {}

    /// Whether the loads among the arguments of a call with an effect are of interest.
    const ENTERS_CALLS: bool;
}

pub fn visit(body: &[Stmt], visitor: &mut impl Visitor) {
    Walk(visitor).body(body);
}

struct Walk<'a, V>(&'a mut V);

impl<V: Visitor> Walk<'_, V> {
    fn within(&mut self, frames: impl IntoIterator<Item = Frame>, visit: impl FnOnce(&mut Self)) {
        let mark = self.0.mark();
        frames.into_iter().for_each(|frame| self.0.enter(frame));
        visit(self);
        self.0.leave(mark);
    }

    fn expr_within(&mut self, frame: Frame, expr: &PrimExpr) {
        self.within([frame], |walk| _ = walk.prim(expr));
    }

    /// What a statement evaluates before the frames of its header are entered.
    fn line(&mut self, stmt: &Stmt) {
        match &stmt.kind {
            StmtKind::For(inner) => {
                inner.range.walk(self);
                inner.step.walk(self);
            }
            StmtKind::If(branch) => _ = self.prim(&branch.condition),
            StmtKind::Block(block) => self.block_line(block),
            StmtKind::Scope(scope) => {
                let (ScopeKind::Attr { value, .. } | ScopeKind::Launch { extent: value, .. }) = &scope.kind;
                self.prim(value);
            }
            StmtKind::While { .. } => {}
            StmtKind::Opaque { code, .. } => self.0.unseen(Unseen::Statement(code)),
            StmtKind::Alloc { buffer, .. } => {
                buffer.descend(self);
                self.0.allocate(buffer);
            }
            StmtKind::Store { buffer, indices, .. } => {
                stmt.descend(self);
                self.0.touch(Touch { buffer, indices, is_write: true, origin: stmt.origin });
            }
            _ => _ = stmt.descend(self),
        }
    }

    /// The axes get their values only where the predicate holds.
    fn block_line(&mut self, block: &Block) {
        let predicate = context::predicate(block);
        predicate.walk(self);
        if block.axes.iter().any(|axis| !effects::is_pure(&axis.value)) {
            self.within(predicate.map(Frame::Guard), |walk| {
                block.axes.iter().for_each(|axis| _ = walk.prim(&axis.value))
            });
        }
    }

    /// What a statement evaluates inside the frames of its header, before its suites.
    fn prologue(&mut self, stmt: &Stmt) {
        match &stmt.kind {
            StmtKind::While { condition, .. } => _ = self.prim(condition),
            StmtKind::Block(block) => {
                for buffer in &block.allocs {
                    buffer.descend(self);
                    self.0.allocate(buffer);
                }
                block.matches.iter().for_each(|matched| _ = matched.source.ranges.walk(self));
            }
            _ => {}
        }
    }

    fn intrinsic(&mut self, call: &PrimExpr, name: &str, args: &[PrimExpr]) {
        match (name, args) {
            ("if_then_else" | "Select", [condition, then, otherwise]) => {
                let frame = if name == "Select" { Frame::Selected } else { Frame::Guard };
                self.prim(condition);
                self.expr_within(frame(condition.clone()), then);
                self.expr_within(frame(!condition.clone()), otherwise);
            }
            ("Let", [body, PrimExpr::Var(var), value]) => {
                self.prim(value);
                self.expr_within(Frame::Value(var.clone(), value.clone()), body);
            }
            // The element is not read, but its indices are evaluated.
            ("address_of", [element]) => _ = element.descend(self),
            _ => self.call(call),
        }
    }

    fn call(&mut self, call: &PrimExpr) {
        let effect = effects::of(call);
        if effect == Effect::None || V::ENTERS_CALLS {
            call.descend(self);
        }
        if effect == Effect::Unseen {
            self.0.unseen(Unseen::Call(call));
        }
    }
}

impl<V: Visitor> Walker for Walk<'_, V> {
    fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
        match expr.kind()? {
            PrimKind::Load(buffer, indices) => {
                indices.walk(self);
                self.0.touch(Touch { buffer, indices, is_write: false, origin: expr.origin() });
            }
            // Some targets evaluate both sides, and some stop early.
            PrimKind::Binary(op @ (BinOp::And | BinOp::Or), left, right) if !effects::is_pure(right) => {
                let undecided = if *op == BinOp::And { left.clone() } else { !left.clone() };
                self.prim(left);
                self.expr_within(Frame::Selected(undecided), right);
            }
            PrimKind::Intrinsic(name, args) => self.intrinsic(expr, name, args),
            PrimKind::Call(..) => self.call(expr),
            _ => _ = expr.descend(self),
        }
        None
    }

    fn opaque(&mut self, code: &Opaque) {
        self.0.unseen(Unseen::Expression(code));
    }

    fn body(&mut self, body: &[Stmt]) -> Option<Body> {
        self.within([], |walk| {
            for (position, stmt) in body.iter().enumerate() {
                walk.stmt(stmt);
                if position + 1 < body.len() {
                    context::after(stmt).into_iter().for_each(|frame| walk.0.enter(frame));
                }
            }
        });
        None
    }

    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        self.0.start(stmt);
        self.line(stmt);
        let suites = context::suites(stmt);
        if !suites.is_empty() {
            self.within(context::header(stmt), |walk| {
                walk.prologue(stmt);
                walk.0.open(stmt);
                for (frames, body) in suites {
                    walk.within(frames, |walk| _ = walk.body(body));
                }
            });
        }
        self.0.end(stmt);
        None
    }
}
