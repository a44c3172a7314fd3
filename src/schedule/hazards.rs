//! Puts what dependence analysis finds into refusals.

use super::path::describe;
use super::{Outcome, Path};
use crate::ir::tir::{Loop, LoopKind, Stmt, StmtKind};
use crate::kernel::dependence::{Concurrency, Hazard, Nest};
use crate::print;
use crate::validate::Refusal;

/// The loops as a nest that starts where the path ends.
pub fn nest<'a>(top: &'a Path, loops: Vec<&'a Loop>) -> Nest<'a> {
    Nest { function: &top.function, outer: top.loops_from(0).collect(), loops }
}

/// `consequence` says what the step would do to the two accesses.
pub fn refuse(top: &Path, nest: &Nest, hazard: Option<Hazard>, consequence: &str) -> Outcome<()> {
    let (stmt, message) = match hazard {
        None => return Ok(()),
        Some(Hazard::Unproved(stmt)) => {
            (stmt, "the iterations of this statement cannot be shown to be independent, and no axis declares it".into())
        }
        Some(Hazard::Swapped { buffer, element, iterations, stmt }) => {
            let [first, second] = iterations.map(|(values, writes)| {
                let values =
                    nest.loops.iter().zip(values).map(|(inner, value)| format!("{} = {value}", inner.var.name));
                format!("{} at {}", if writes { "written" } else { "read" }, values.collect::<Vec<_>>().join(", "))
            });
            let element: Vec<String> = element.iter().map(print::prim).collect();
            (stmt, format!("`{}[{}]` is {first} and then {second}, and {consequence}", buffer.name, element.join(", ")))
        }
    };
    Err(Refusal::not_applicable(top.child(&stmt).origin(), message))
}

/// Nothing under a loop may be unknown, or leave it early.
pub fn check_statements(bottom: &Stmt) -> Outcome<()> {
    fn search(stmt: &Stmt, in_own_loop: bool) -> Outcome<()> {
        let problem = match &stmt.kind {
            StmtKind::Opaque { .. } => {
                "the analyzer cannot follow this statement, so it may depend on the order of the loops"
            }
            StmtKind::Return(_) => "this `return` ends the loops early, so their order matters",
            StmtKind::Break if !in_own_loop => "this `break` ends a loop early, so their order matters",
            kind => {
                return stmt.children().try_for_each(|child| {
                    search(child, in_own_loop || matches!(kind, StmtKind::For(_) | StmtKind::While { .. }))
                });
            }
        };
        Err(Refusal::not_applicable(stmt.origin, problem))
    }

    bottom.children().try_for_each(|stmt| search(stmt, false))
}

pub fn concurrency(kind: &LoopKind) -> Option<Concurrency> {
    match kind {
        LoopKind::Serial | LoopKind::Unrolled => None,
        LoopKind::Parallel => Some(Concurrency::Parallel),
        LoopKind::Vectorized => Some(Concurrency::Lanes),
        LoopKind::Thread(tag) if tag.starts_with("blockIdx") => Some(Concurrency::Groups),
        LoopKind::Thread(_) => Some(Concurrency::Threads),
    }
}

/// Refuses if the iterations of the loop depend on each other.
pub fn check_race(path: &Path, how: Concurrency) -> Outcome<()> {
    let nest = nest(path, vec![path.the_loop()?]);
    refuse(path, &nest, nest.race(how), &format!("the iterations of {} would run at once", describe(&path.stmt)))
}

/// Refuses if a loop that ran its iterations at once without harm would no longer do so at `new`.
pub fn check_still_concurrent(old: &Path, new: &Path) -> Outcome<()> {
    let Some(how) = concurrency(&new.the_loop()?.kind) else { return Ok(()) };
    check_race(new, how).or_else(|refusal| if check_race(old, how).is_err() { Ok(()) } else { Err(refusal) })
}
