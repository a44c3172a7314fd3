//! Simplifies only the index or the statement at the cursor.

use super::facts::{Facts, Informed};
use crate::ir::tir::{Body, PrimFunc, Stmt, StmtKind};
use crate::ir::walk::{Walker, any_prim, each};
use crate::ir::{Buffer, Origin, PrimExpr, PrimKind};

/// How near to the cursor something is written.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Nearness {
    Elsewhere,
    OnItsLine,
    AroundIt,
}

/// The changed kernel, and what was simplified in it.
pub fn simplify_at(kernel: &PrimFunc, nearness: &dyn Fn(Origin) -> Nearness) -> Option<(PrimFunc, &'static str)> {
    [(false, "this index"), (true, "this statement")].into_iter().find_map(|(takes_statement, what)| {
        let mut picker = Picker { facts: Facts::of(kernel), nearness, takes_statement, is_picked: false };
        Some((PrimFunc { body: picker.body(&kernel.body)?, ..kernel.clone() }, what))
    })
}

struct Picker<'a> {
    facts: Facts,
    nearness: &'a dyn Fn(Origin) -> Nearness,
    takes_statement: bool,
    /// The walk is in the header of the statement at the cursor.
    is_picked: bool,
}

impl Picker<'_> {
    fn is_pointed_load(&self, expr: &PrimExpr) -> bool {
        matches!(expr.kind(), Some(PrimKind::Load(..))) && (self.nearness)(expr.origin()) == Nearness::AroundIt
    }

    fn has_cursor_line(&self, stmt: &Stmt) -> bool {
        let header = stmt.as_block().into_iter().flat_map(|block| {
            block.axes.iter().map(|axis| axis.origin).chain(block.predicate.as_ref().map(|predicate| predicate.origin))
        });
        header.chain([stmt.origin]).any(|origin| (self.nearness)(origin) > Nearness::Elsewhere)
    }
}

impl Informed for Picker<'_> {
    fn facts(&mut self) -> &mut Facts {
        &mut self.facts
    }
}

impl Walker for Picker<'_> {
    fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
        let is_index = expr.as_binary().is_some() && expr.dtype().is_integer() && !expr.dtype().is_bool();
        match self.is_picked.then(|| (self.nearness)(expr.origin()))? {
            Nearness::OnItsLine | Nearness::AroundIt if self.takes_statement => self.facts.prim(expr),
            Nearness::AroundIt if is_index && !any_prim(expr, |part| self.is_pointed_load(part)) => {
                self.facts.prim(expr)
            }
            _ => expr.descend(self),
        }
    }

    fn define_buffer(&mut self, _: &Buffer) -> Option<Buffer> {
        None
    }

    fn body(&mut self, body: &[Stmt]) -> Option<Body> {
        each(body, |stmt| {
            stmt.any(&mut |inner| self.has_cursor_line(inner)).then_some(())?;
            self.is_picked = self.has_cursor_line(stmt);
            // The names that the author has bound stay.
            if matches!(stmt.kind, StmtKind::Bind { .. }) { stmt.descend(self) } else { self.enter(stmt) }
        })
    }
}
