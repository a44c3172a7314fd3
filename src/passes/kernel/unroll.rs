//! Writes out the iterations of `T.unroll` loops, and of those that `pragma_auto_unroll_max_step` covers.
//!
//! ```text
//! for i in T.unroll(2):    =>    B[0] = A[0]
//!     B[i] = A[i]                B[1] = A[1]
//! ```

use super::edit::{is_steady_in, iterations, jumps, splice, walked};
use super::names::copied;
use super::{Rewritten, has, offer, plain};
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Body, Loop, LoopKind, PrimFunc, ScopeKind, Stmt, StmtKind};
use crate::ir::walk::Walker;
use crate::ir::{Origin, PrimExpr};
use crate::passes::Pass;
use crate::validate::Refusal;

pub const PASS: Pass = Pass {
    namespace: "tirx",
    name: "UnrollLoop",
    doc: "Writes out the iterations of the loops that are marked for unrolling.",
    transform: |module, call| plain(module, call, unrolled),
    offer: |_, function| {
        let is_marked = |stmt: &Stmt| match &stmt.kind {
            StmtKind::For(inner) => inner.kind == LoopKind::Unrolled,
            _ => pragma(stmt).is_some(),
        };
        let is_open_ended = |stmt: &Stmt| {
            stmt.as_loop().is_some_and(|inner| inner.kind == LoopKind::Unrolled && iterations(inner).is_none())
        };
        offer(function, "write out the unrolled loops", |kernel| {
            has(&kernel.body, is_marked) && !has(&kernel.body, is_open_ended)
        })
    },
};

const MAX_STEP: &str = "pragma_auto_unroll_max_step";
const EXPLICIT: &str = "pragma_unroll_explicit";
/// How many unrolled loops may lie inside one that is unrolled without being marked.
const MAX_DEPTH: usize = 8;
const MAX_STATEMENTS: i64 = 100_000;

fn unrolled(kernel: &PrimFunc) -> Rewritten {
    let mut unroller = Unroller { max_step: 0, writes_out: true, seen: Work::default(), refusal: None };
    let body = unroller.body(&kernel.body);
    unroller.refusal.map_or(Ok(body), Err)
}

fn pragma(stmt: &Stmt) -> Option<(&str, i64, &[Stmt])> {
    let StmtKind::Scope(scope) = &stmt.kind else { return None };
    let ScopeKind::Attr { key, value, .. } = &scope.kind else { return None };
    [MAX_STEP, EXPLICIT].contains(&key.as_str()).then_some((key, value.as_int()?, &scope.body))
}

/// What some statements amount to, once they are unrolled.
#[derive(Clone, Copy, Default)]
struct Work {
    steps: i64,
    depth: usize,
    keeps_loop: bool,
}

struct Unroller {
    max_step: i64,
    /// Otherwise loops are only marked.
    writes_out: bool,
    seen: Work,
    refusal: Option<Refusal>,
}

impl Walker for Unroller {
    fn prim(&mut self, _: &PrimExpr) -> Option<PrimExpr> {
        None
    }

    fn body(&mut self, body: &[Stmt]) -> Option<Body> {
        splice(body, |stmt| {
            let before = std::mem::take(&mut self.seen);
            let new = self.replacement(stmt).map_err(|refusal| self.refusal.get_or_insert(refusal)).ok().flatten();
            self.seen = Work {
                steps: before.steps.saturating_add(self.seen.steps),
                depth: before.depth.max(self.seen.depth),
                keeps_loop: before.keeps_loop || self.seen.keeps_loop,
            };
            new
        })
    }
}

impl Unroller {
    fn replacement(&mut self, stmt: &Stmt) -> Rewritten {
        if let Some((key, value, body)) = pragma(stmt) {
            let outer = (self.max_step, self.writes_out);
            (self.max_step, self.writes_out) = if key == MAX_STEP { (value, outer.1) } else { (outer.0, value != 0) };
            let body = walked(self, body);
            (self.max_step, self.writes_out) = outer;
            return Ok(Some(body));
        }
        self.seen.steps += i64::from(matches!(stmt.kind, StmtKind::Store { .. } | StmtKind::Eval(_)));
        let new = stmt.descend(self);
        let Some(inner) = new.as_ref().unwrap_or(stmt).as_loop() else { return Ok(new.map(|new| vec![new])) };
        let refuse =
            |problem: &str| Err(Refusal::not_applicable(stmt.origin, format!("loop `{}` {problem}", inner.var.name)));
        let is_marked = inner.kind == LoopKind::Unrolled;
        let is_regular = !jumps(&inner.body) && is_steady_in(&inner.range.min, &inner.body);
        let is_small = |count: i64| {
            let Work { steps, depth, keeps_loop } = self.seen;
            inner.kind == LoopKind::Serial
                && !keeps_loop
                && depth <= MAX_DEPTH
                && count.saturating_mul(steps) <= self.max_step
        };
        let (count, step) = match iterations(inner) {
            Some((count, step)) if is_regular && (is_marked || is_small(count)) => (count, step),
            None if is_marked => return refuse("cannot be unrolled, since its extent is not a constant"),
            _ if is_marked => return refuse("cannot be unrolled, since its body steers it"),
            _ => {
                self.seen.keeps_loop = true;
                return Ok(new.map(|new| vec![new]));
            }
        };
        self.seen.steps = self.seen.steps.saturating_mul(count);
        self.seen.depth += 1;
        if !self.writes_out {
            return Ok(Some(vec![Loop { kind: LoopKind::Unrolled, ..inner.clone() }.at(stmt.origin)]));
        }
        if size(&inner.body).saturating_mul(count) > MAX_STATEMENTS {
            return refuse(&format!("would unroll to more than {MAX_STATEMENTS} statements"));
        }
        let copies = (0..count).map(|turn| iteration(inner, turn * step, stmt.origin));
        Ok(Some(copies.collect::<Result<Vec<Body>, _>>()?.concat()))
    }
}

fn size(body: &[Stmt]) -> i64 {
    let mut count = 0;
    has(body, |_| {
        count += 1;
        false
    });
    count
}

fn iteration(inner: &Loop, offset: i64, origin: Origin) -> Result<Body, Refusal> {
    let value = inner.range.min.clone() + PrimExpr::constant(offset, inner.var.dtype());
    copied(&inner.body, Substitution::of([(inner.var.clone(), value)]), origin)
}
