//! What holds after every step and every pass on a kernel, whichever it is.

use smol_str::SmolStr;

use super::{Code, Refusal};
use crate::ir::Origin;
use crate::ir::tir::{Block, BlockId, PRAGMA, PrimFunc, Stmt, StmtKind};
use crate::kernel::well_formed::{Checks, Violation, violations};
use crate::kernel::{implicit, threads};

/// Refuses a new kernel that uses a name where nothing defines it, unless the old one did so too.
pub fn stays_well_formed(old: &PrimFunc, new: &PrimFunc) -> Result<(), Refusal> {
    let checks = Checks { loop_vars: true, vars: true, buffers: true };
    if violations(new, checks).is_empty() {
        return Ok(());
    }
    // A region that is only inferred may mention what a written one may not.
    let [known, found] = [old, new].map(|kernel| violations(&implicit::hide_regions(kernel, false), checks));
    let is_new = |own: &&Violation| known.iter().all(|other| other.rule != own.rule || other.origin != own.origin);
    match found.iter().find(is_new) {
        Some(violation) => Err(Refusal::not_applicable(violation.origin, format!("afterwards, {}", violation.message))),
        None => Ok(()),
    }
}

/// Refuses a new kernel in which a reduction across threads has lost its `T.init`.
pub fn keeps_thread_reductions(old: &PrimFunc, new: &PrimFunc) -> Result<(), Refusal> {
    let Some(block) = threads::reduction_across_threads(&old.body) else { return Ok(()) };
    let [was_bare, is_bare] = [old, new].map(|kernel| threads::bare_reduction_across_threads(&kernel.body).is_some());
    if was_bare || !is_bare {
        return Ok(());
    }
    let message = "this block reduces across threads, which would race without its `T.init`";
    Err(Refusal::new(Code::ChangesResults, block.origin, message))
}

/// The keys of the annotations on loops, and on the blocks that pass the test.
fn annotations(kernel: &PrimFunc, counts: impl Fn(&Block) -> bool) -> Vec<(SmolStr, Origin)> {
    let mut found = Vec::new();
    let mut collect = |stmt: &Stmt| {
        let (annotations, origin) = match &stmt.kind {
            StmtKind::For(inner) => (&inner.annotations, stmt.origin),
            StmtKind::Block(block) if counts(block) => (&block.annotations.value, block.annotations.origin),
            _ => return false,
        };
        found.extend(annotations.0.iter().map(|(key, _)| (key.clone(), origin)));
        false
    };
    kernel.body.iter().any(|stmt| stmt.any(&mut collect));
    found
}

/// The annotations that a transformation is meant to do away with. Those of a block stay in the text, as a comment.
#[derive(Clone, Copy)]
pub enum Dissolves<'a> {
    Nothing,
    Block(&'a BlockId),
    /// Every block. Pragmas become attribute scopes.
    BlocksAndPragmas,
    /// The step is about annotations.
    Anything,
}

/// Refuses a new kernel that has lost any other annotation.
pub fn keeps_annotations(old: &PrimFunc, new: &PrimFunc, dissolves: Dissolves) -> Result<(), Refusal> {
    let mut before = match dissolves {
        Dissolves::Nothing => annotations(old, |_| true),
        Dissolves::Block(id) => annotations(old, |block| block.id != *id),
        Dissolves::BlocksAndPragmas => {
            annotations(old, |_| false).into_iter().filter(|(key, _)| !key.starts_with(PRAGMA)).collect()
        }
        Dissolves::Anything => Vec::new(),
    };
    if before.is_empty() {
        return Ok(());
    }
    let mut after = annotations(new, |_| true);
    // Those that have stayed on their lines are paired first, so that the refusal points at the lost one.
    before.sort_by_key(|own| !after.contains(own));
    for (key, origin) in before {
        let same = after.iter().position(|own| *own == (key.clone(), origin));
        let Some(kept) = same.or_else(|| after.iter().position(|(own, _)| *own == key)) else {
            let message = format!("the annotation `{key}` would be lost; remove it first if it is not needed");
            return Err(Refusal::new(Code::LosesText, origin, message));
        };
        after.swap_remove(kept);
    }
    Ok(())
}
