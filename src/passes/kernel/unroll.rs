//! Writes out the iterations of `T.unroll` loops, and of those that `pragma_auto_unroll_max_step` covers.
//!
//! ```text
//! for i in T.unroll(2):    =>    B[0] = A[0]
//!     B[i] = A[i]                B[1] = A[1]
//! ```
//!
//! Inner loops come first: whether an unmarked loop is unrolled depends on what its body has become.

use super::edit::{iterations, splice, unfollowed};
use super::{Rewritten, has, offer, plain};
use crate::ir::names::copied;
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Body, Loop, LoopKind, ScopeKind, Stmt, StmtKind};
use crate::ir::walk::Walker;
use crate::ir::{Origin, PrimExpr};
use crate::kernel::Model;
use crate::kernel::effects::Jumps;
use crate::kernel::memory::Memory;
use crate::passes::Pass;
use crate::validate::Refusal;
use crate::validate::gate::Results;

pub const PASS: Pass = Pass {
    namespace: "tirx",
    name: "UnrollLoop",
    doc: "Writes out the iterations of the loops that are marked for unrolling.",
    transform: |module, call| plain(module, call, unrolled),
    results: Results::Kept,
    offer: |_, function| {
        let is_marked = |stmt: &Stmt| match &stmt.kind {
            StmtKind::For(inner) => inner.kind == LoopKind::Unrolled,
            _ => Settings::DEFAULT.under(stmt).is_some(),
        };
        let is_open_ended = |stmt: &Stmt| {
            stmt.as_loop().is_some_and(|inner| inner.kind == LoopKind::Unrolled && iterations(inner).is_none())
        };
        offer(function, "write out the unrolled loops", |kernel| {
            has(&kernel.function.body, is_marked) && !has(&kernel.function.body, is_open_ended)
        })
    },
};

const MAX_STEP: &str = "pragma_auto_unroll_max_step";
const EXPLICIT: &str = "pragma_unroll_explicit";
/// How many unrolled loops may lie inside one that is unrolled without being marked.
const MAX_DEPTH: usize = 8;
const MAX_STATEMENTS: i64 = 100_000;

fn unrolled(model: &Model) -> Rewritten {
    Ok(unroll_body(model.memory(), &model.function.body, Settings::DEFAULT)?.changed)
}

/// What the pragmas around a statement ask for.
#[derive(Clone, Copy)]
struct Settings {
    /// The most operations that an unmarked loop may unroll to.
    budget: i64,
    /// Otherwise loops are only marked, for the code generator to unroll.
    writes_out: bool,
}

impl Settings {
    const DEFAULT: Settings = Settings { budget: 0, writes_out: true };

    /// If the statement is a pragma on unrolling, its body and the settings there.
    fn under(self, stmt: &Stmt) -> Option<(&[Stmt], Settings)> {
        let StmtKind::Scope(scope) = &stmt.kind else { return None };
        let ScopeKind::Attr { key, value, .. } = &scope.kind else { return None };
        let settings = match key.as_str() {
            MAX_STEP => Settings { budget: value.as_int()?, ..self },
            EXPLICIT => Settings { writes_out: value.as_int()? != 0, ..self },
            _ => return None,
        };
        Some((&scope.body, settings))
    }
}

/// What some statements amount to once they are unrolled.
#[derive(Clone, Copy)]
enum Measure {
    /// So many stores and evaluations, out of unrolled loops that were nested so deep.
    StraightLine { operations: i64, depth: usize },
    /// A loop remains.
    Looping,
}

impl Measure {
    const NOTHING: Measure = Measure::StraightLine { operations: 0, depth: 0 };
    const ONE_OPERATION: Measure = Measure::StraightLine { operations: 1, depth: 0 };

    fn beside(self, other: Measure) -> Measure {
        let Measure::StraightLine { operations, depth } = self else { return Measure::Looping };
        let Measure::StraightLine { operations: more, depth: other_depth } = other else { return Measure::Looping };
        Measure::StraightLine { operations: operations.saturating_add(more), depth: depth.max(other_depth) }
    }

    fn repeated(self, count: i64) -> Measure {
        let Measure::StraightLine { operations, depth } = self else { return Measure::Looping };
        Measure::StraightLine { operations: operations.saturating_mul(count), depth: depth + 1 }
    }

    /// Whether a loop that unrolls to this needs no mark.
    fn fits(self, budget: i64) -> bool {
        let Measure::StraightLine { operations, depth } = self else { return false };
        // The depth counts the loop itself.
        operations <= budget && depth <= MAX_DEPTH + 1
    }
}

/// A statement or a body after unrolling.
struct Unrolled<T> {
    changed: Option<T>,
    measure: Measure,
}

fn unroll_body(memory: &Memory, body: &[Stmt], settings: Settings) -> Result<Unrolled<Body>, Refusal> {
    let parts = body.iter().map(|stmt| unroll_stmt(memory, stmt, settings)).collect::<Result<Vec<_>, _>>()?;
    let measure = parts.iter().map(|part| part.measure).fold(Measure::NOTHING, Measure::beside);
    let mut parts = parts.into_iter();
    Ok(Unrolled { changed: splice(body, |_| parts.next()?.changed), measure })
}

fn unroll_stmt(memory: &Memory, stmt: &Stmt, settings: Settings) -> Result<Unrolled<Body>, Refusal> {
    if let Some((body, settings)) = settings.under(stmt) {
        // The pragma has served its purpose, so its body takes its place.
        let Unrolled { changed, measure } = unroll_body(memory, body, settings)?;
        return Ok(Unrolled { changed: Some(changed.unwrap_or_else(|| body.to_vec())), measure });
    }
    if matches!(stmt.kind, StmtKind::Store { .. } | StmtKind::Eval(_)) {
        return Ok(Unrolled { changed: None, measure: Measure::ONE_OPERATION });
    }
    let Unrolled { changed, measure } = unroll_inside(memory, stmt, settings)?;
    let Some(inner) = changed.as_ref().unwrap_or(stmt).as_loop() else {
        return Ok(Unrolled { changed: changed.map(|new| vec![new]), measure });
    };
    match decide(memory, inner, measure, settings) {
        Decision::Keep => Ok(Unrolled { changed: changed.map(|new| vec![new]), measure: Measure::Looping }),
        Decision::Mark { count } => {
            let marked = Loop { kind: LoopKind::Unrolled, ..inner.clone() }.at(stmt.origin);
            Ok(Unrolled { changed: Some(vec![marked]), measure: measure.repeated(count) })
        }
        Decision::WriteOut { count, step } => {
            let copies = written_out(inner, count, step, stmt.origin)?;
            Ok(Unrolled { changed: Some(copies), measure: measure.repeated(count) })
        }
        Decision::Refuse(problem) => {
            Err(Refusal::not_applicable(stmt.origin, format!("loop `{}` {problem}", inner.var.name)))
        }
    }
}

/// Unrolls each body that the statement has, such as the two arms of an `if`.
fn unroll_inside(memory: &Memory, stmt: &Stmt, settings: Settings) -> Result<Unrolled<Stmt>, Refusal> {
    struct EachBody<F>(F);

    impl<F: FnMut(&[Stmt]) -> Option<Body>> Walker for EachBody<F> {
        fn prim(&mut self, _: &PrimExpr) -> Option<PrimExpr> {
            None
        }

        fn body(&mut self, body: &[Stmt]) -> Option<Body> {
            self.0(body)
        }
    }

    let mut measures = Vec::new();
    let changed = stmt.descend(&mut EachBody(|body: &[Stmt]| match unroll_body(memory, body, settings) {
        Ok(Unrolled { changed, measure }) => {
            measures.push(Ok(measure));
            changed
        }
        Err(refusal) => {
            measures.push(Err(refusal));
            None
        }
    }));
    let measures: Vec<Measure> = measures.into_iter().collect::<Result<_, _>>()?;
    Ok(Unrolled { changed, measure: measures.into_iter().fold(Measure::NOTHING, Measure::beside) })
}

enum Decision {
    Keep,
    Mark { count: i64 },
    WriteOut { count: i64, step: i64 },
    Refuse(String),
}

/// What becomes of a loop whose body is unrolled already and has this measure.
fn decide(memory: &Memory, inner: &Loop, body: Measure, settings: Settings) -> Decision {
    let is_marked = inner.kind == LoopKind::Unrolled;
    // Only an explicit request is worth a refusal.
    let impossible = |reason: &str| {
        if is_marked { Decision::Refuse(format!("cannot be unrolled, since {reason}")) } else { Decision::Keep }
    };
    let Some((count, step)) = iterations(inner) else { return impossible("its extent is not a constant") };
    let is_covered =
        inner.kind == LoopKind::Serial && inner.annotations.is_empty() && body.repeated(count).fits(settings.budget);
    if !is_marked && !is_covered {
        return Decision::Keep;
    }
    // A copy has no loop to leave, and evaluates the start again.
    if Jumps::out_of(&inner.body).steering_loop().is_some() || !memory.is_invariant(&inner.range.min, &inner.body) {
        return impossible("its body steers it");
    }
    if !settings.writes_out {
        return Decision::Mark { count };
    }
    if statement_count(&inner.body).saturating_mul(count) > MAX_STATEMENTS {
        return Decision::Refuse(format!("would unroll to more than {MAX_STATEMENTS} statements"));
    }
    Decision::WriteOut { count, step }
}

fn statement_count<'a>(body: impl IntoIterator<Item = &'a Stmt>) -> i64 {
    body.into_iter().map(|stmt| 1 + statement_count(stmt.children())).sum()
}

fn written_out(inner: &Loop, count: i64, step: i64, origin: Origin) -> Result<Body, Refusal> {
    let mut copies = Body::new();
    for iteration in 0..count {
        let value = inner.range.min.clone() + PrimExpr::constant(iteration * step, inner.var.dtype());
        let copy = copied(&inner.body, Substitution::of([(inner.var.clone(), value)]));
        copies.extend(copy.map_err(|code| unfollowed(&code, origin))?);
    }
    Ok(copies)
}
