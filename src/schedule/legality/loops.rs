//! The obligations of steps that change loops.

use super::all_hold;
use super::explain::{self, independent};
use crate::ir::tir::{Stmt, StmtKind};
use crate::ir::walk::Node;
use crate::kernel::accesses::Access;
use crate::kernel::dependence::{self, Concurrency, Nest};
use crate::kernel::effects::{self, Jumps};
use crate::kernel::memory::Storage;
use crate::kernel::threads::{self, Hazard};
use crate::kernel::{Model, Verdict};
use crate::schedule::path::describe;
use crate::schedule::{Outcome, Path};
use crate::validate::Code;

pub fn keyword(jump: &Stmt) -> &'static str {
    match jump.kind {
        StmtKind::Break => "break",
        StmtKind::Continue => "continue",
        _ => "return",
    }
}

/// Python that is not followed may be a jump too.
fn has_no_unknown_statement(path: &Path, body: &[Stmt]) -> Outcome<()> {
    let mut unknown = None;
    let mut is_unknown = |stmt: &Stmt| {
        unknown = Some(stmt.clone()).filter(|_| matches!(stmt.kind, StmtKind::Opaque { .. }));
        unknown.is_some()
    };
    body.iter().any(|stmt| stmt.any(&mut is_unknown));
    let message = "the analyzer cannot follow this statement, so it may depend on the order of the loops";
    unknown.map_or(Ok(()), |stmt| Err(explain::at(Code::UnknownCode, path, &stmt, message)))
}

pub fn runs_to_end(path: &Path) -> Outcome<()> {
    let body = &path.the_loop()?.body;
    has_no_unknown_statement(path, body)?;
    let Some(jump) = Jumps::out_of(body).ending_loop() else { return Ok(()) };
    let message = format!(
        "this `{}` ends {} early, so the order of its iterations matters",
        keyword(&jump),
        describe(&path.stmt)
    );
    Err(explain::at(Code::ChangesResults, path, &jump, message))
}

pub fn has_no_break(path: &Path) -> Outcome<()> {
    match Jumps::out_of(&path.the_loop()?.body).breaks {
        Some(_) => {
            Err(path.refuse_as(Code::ChangesResults, "holds a `break`, which would not leave all of the new loops"))
        }
        None => Ok(()),
    }
}

pub fn has_no_jump_out(path: &Path, body: &[Stmt]) -> Outcome<()> {
    has_no_unknown_statement(path, body)?;
    let Some(jump) = Jumps::out_of(body).any() else { return Ok(()) };
    let message = format!("this `{}` would skip other statements than it does now", keyword(&jump));
    Err(explain::at(Code::ChangesResults, path, &jump, message))
}

pub fn has_fixed_range(path: &Path, body: &[Stmt]) -> Outcome<()> {
    let inner = path.the_loop()?;
    let is_fixed = |part: &Option<_>| is_invariant(path, part, body);
    if is_invariant(path, &inner.range, body) && is_fixed(&inner.step) {
        return Ok(());
    }
    Err(path.refuse_as(Code::DependsOnData, "has a range that may change while the loops run"))
}

fn is_invariant(path: &Path, node: &impl Node, body: &[Stmt]) -> bool {
    effects::is_pure(node) || path.model.memory().is_invariant(node, body)
}

fn nest(loops: &[Path]) -> Nest<'_> {
    Nest::new(&loops[0].model, &loops.iter().map(|path| &path.stmt).collect::<Vec<_>>())
}

pub fn may_reorder(loops: &[Path], order: &[usize]) -> Outcome<()> {
    independent(&loops[0], nest(loops).may_reorder(order), "the new order would reverse that")
}

fn at_once(path: &Path) -> String {
    format!("the iterations of {} would run at once", describe(&path.stmt))
}

pub fn may_run_at_once(path: &Path, how: Concurrency) -> Outcome<()> {
    independent(path, Nest::new(&path.model, &[&path.stmt]).may_run_at_once(how, &|_| true), &at_once(path))
}

pub fn has_no_new_race(path: &Path, old: &Model) -> Outcome<()> {
    let mut outcomes = Vec::new();
    for new in (0..=path.depth()).map(|depth| path.up_to(depth)) {
        let Some((inner, how)) = new.stmt.as_loop().and_then(|inner| Some((inner, Concurrency::of(&inner.kind)?)))
        else {
            continue;
        };
        let mut before = None;
        let mut is_same_loop = |stmt: &Stmt| {
            before = Some(stmt.clone()).filter(|_| stmt.as_loop().is_some_and(|own| own.var == inner.var));
            before.is_some()
        };
        old.function.body.iter().any(|stmt| stmt.any(&mut is_same_loop));
        let mut written: Vec<&Storage> = Vec::new();
        for access in path.model.accesses().of_stmt(&path.stmt) {
            if written.contains(&&access.storage) {
                continue;
            }
            written.push(&access.storage);
            let is_its = |other: &Access| other.storage == access.storage;
            let verdict = Nest::new(&new.model, &[&new.stmt]).may_run_at_once(how, &is_its);
            let was = || before.as_ref().map(|before| Nest::new(old, &[before]).may_run_at_once(how, &is_its));
            // What was doubtful or racy before is the author's word, and no doing of this step.
            let is_old = match verdict {
                Verdict::Proved => continue,
                Verdict::Refuted(_) => matches!(was(), Some(Verdict::Refuted(_))),
                Verdict::Unknown(_) => was().is_some_and(|was| !was.is_proved()),
            };
            if !is_old {
                outcomes.push(independent(&new, verdict, &at_once(&new)));
            }
        }
    }
    all_hold(outcomes)
}

pub fn keeps_threads_in_step(path: &Path, old: &Model) -> Outcome<()> {
    let (access, problem) = match threads::hazard(&path.model).filter(|_| threads::hazard(old).is_none()) {
        None => return Ok(()),
        Some(Hazard::Diagonal(write)) => (write, "written only where two nested loops on one thread axis are equal"),
        Some(Hazard::Foreign(read)) => (read, "read here by a thread that cannot see what another has written"),
    };
    Err(explain::at(Code::ChangesResults, path, &access.stmt, format!("`{}` would be {problem}", access.name())))
}

pub fn may_share_loops(loops: &[Path], parts: [&[Stmt]; 2]) -> Outcome<()> {
    let [earlier, later] = parts.map(|part| loops[0].model.accesses().of_suite(part));
    independent(&loops[0], nest(loops).may_fuse(earlier, later), "merging the loops would reverse that")
}

pub fn may_swap(path: &Path, other: &Stmt) -> Outcome<()> {
    let accesses = path.model.accesses();
    let mut both = [accesses.of_stmt(&path.stmt), accesses.of_stmt(other)];
    both.sort_by_key(|part| part.first().map(|first| first.position));
    let verdict = dependence::are_disjoint(path.model.memory(), both[0], both[1]);
    independent(path, verdict, &format!("moving {} would reverse that", describe(&path.stmt)))
}
