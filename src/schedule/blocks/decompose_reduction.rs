//! Takes a reduction's `T.init` out into a block of its own, before a loop.
//!
//! ```text
//! for i, k in T.grid(4, 8):          =>     for i_init in range(4):
//!     with T.init(): C[i] = 0                   C[i_init] = 0
//!     C[i] = C[i] + A[i, k]                 for i, k in T.grid(4, 8):
//! sch.decompose_reduction(C, i)                 C[i] = C[i] + A[i, k]
//! ```

use crate::ir::substitute::Substitution;
use crate::ir::tir::{AxisKind, Block, Loop, Region};
use crate::ir::walk::{any_prim, used_vars, uses_var};
use crate::ir::{Origin, PrimExpr, PrimKind, Var};
use crate::kernel::footprint::Sweep;
use crate::schedule::args::Args;
use crate::schedule::build::{self, substituted};
use crate::schedule::loops::drives;
use crate::schedule::menu::{Cursor, Offer, place};
use crate::schedule::patch::Patch;
use crate::schedule::path::{Role, describe};
use crate::schedule::scope::Scope;
use crate::schedule::stage::{
    check_reduces_in_order, check_runs_once, check_self_contained, init_uses_own_buffer, of_kind, overwriting_axes,
    values,
};
use crate::schedule::{Outcome, Path, Primitive, Schedule};

pub const PRIMITIVE: Primitive = Primitive {
    name: "decompose_reduction",
    doc: "Takes a reduction's `T.init` out before a loop.",
    params: &["block", "loop"],
    apply,
    offers,
};

fn apply(schedule: &mut Schedule, args: &Args) -> Outcome {
    let (path, target) = (schedule.block_at(args, "block")?, schedule.loop_at(args, "loop")?);
    let (scope, block) = (Scope::around(&path)?, path.the_block()?);
    if !path.scope_loops().iter().any(|outer| outer.stmt.is(&target.stmt)) {
        return Err(target.refuse(format!("is not one of the loops around {}", describe(&path.stmt))));
    }
    scope.check_reduction(&path)?;
    let (spatial, reduced) = (of_kind(&path, AxisKind::Spatial), of_kind(&path, AxisKind::Reduce));
    let steps = used_vars(&values(&reduced));
    if let Some(outer) = target.loops_from(scope.depth()).find(|outer| steps.contains(&outer.var)) {
        return Err(target
            .refuse(format!("is inside loop `{}` of the reduction, so the `T.init` would run again", outer.var.name)));
    }

    let (places, mut renamed) = (used_vars(&values(&spatial)), Substitution::default());
    let (kept, dropped): (Vec<&Loop>, Vec<&Loop>) =
        path.loops_from(target.depth()).partition(|outer| places.contains(&outer.var));
    let copy =
        |old: &Loop| Loop { var: Var::generated(format!("{}_init", old.var.name), old.var.dtype()), ..old.clone() };
    let loops: Vec<Loop> = kept.iter().map(|old| copy(old)).collect();
    kept.iter().zip(&loops).for_each(|(old, new)| renamed.set(&old.var, (&new.var).into()));
    let axes = spatial.iter().map(|axis| build::twin_axis(axis, &mut renamed)).collect();
    reduced.iter().for_each(|axis| renamed.set(&axis.var, axis.domain.min.clone()));
    let body = block.init.as_ref().map_or(Vec::new(), |init| init.value.clone());
    let mut init = build::block(format!("{}_init", block.name), axes, body);
    init.annotations.value = block.annotations.value.clone();
    init.predicate = build::predicate(None, conditions(&scope, &path, &Sweep::of(dropped)));
    let reads: Vec<Region> = init
        .reads
        .iter()
        .flat_map(|reads| &reads.value)
        .filter(|read| !path.uses(Role::Write, &read.buffer))
        .cloned()
        .collect();
    check_hoisting(&scope, &path, &target, &reads)?;
    let init = substituted(&path, &build::with_regions(init, reads, path.regions(Role::Write).to_vec()), &mut renamed)?
        .at(Origin::none());

    let running = path.regions(Role::Write).iter().filter(|write| !path.uses(Role::Read, &write.buffer));
    let reads = running.chain(path.regions(Role::Read)).cloned().collect();
    let update = Block { name: format!("{}_update", block.name).into(), init: None, ..block.clone() };
    let update = build::with_regions(update, reads, path.regions(Role::Write).to_vec()).at(path.stmt.origin);
    let mut patch = Patch::default();
    patch.before(&target.stmt, build::nested(loops, init.clone())).replace(&path.stmt, [update]);
    schedule.commit(&path, patch.apply(&path.function))?;
    let handle = schedule.handle_on(&path, &init);
    let placed = schedule.find(&handle)?;
    super::rfactor::release_guards(schedule, &path.the_block()?.id, &placed)?;
    Ok(handle)
}

/// The parts of the predicate that decide whether the `T.init` runs, once the dropped loops are at their start.
fn conditions(scope: &Scope, path: &Path, dropped: &Sweep) -> Vec<PrimExpr> {
    let (all, mut analyzer) = (path.sweep(scope.depth()), path.analyzer());
    let needed = |condition: &PrimExpr| {
        if !uses_var(condition, |var| dropped.varies(var)) {
            return Some(condition.clone());
        }
        let first = dropped.at_start(condition);
        // It does no harm to initialise more of a scratch buffer.
        let is_about_sizes = !uses_var(&first, |var| all.varies(var))
            && !any_prim(&first, |part| matches!(part.kind(), Some(PrimKind::Load(..))));
        let is_spare = (scope.output(path).is_none() || is_about_sizes) && analyzer.prove(&first) != Some(false);
        (!is_spare && !analyzer.entails(&first)).then_some(first)
    };
    all.conditions.iter().filter_map(needed).collect()
}

/// The `T.init` must run once for each element, and nothing in the loop may come between it and its first step.
fn check_hoisting(scope: &Scope, path: &Path, target: &Path, reads: &[Region]) -> Outcome<()> {
    let (depth, block) = (target.depth(), path.the_block()?);
    if init_uses_own_buffer(block) {
        return Err(path.refuse("uses a buffer of its own in its `T.init`, which could not take it along"));
    }
    check_self_contained(path, depth)?;
    check_runs_once(path, depth)?;
    check_reduces_in_order(path)?;
    if let Some(branch) = (depth..path.depth()).find(|depth| path.at(*depth).as_loop().is_none()) {
        return Err(path.up_to(branch).refuse(format!("stands between {} and its loops", describe(&path.stmt))));
    }
    let (sweep, overwriting) = (path.sweep(depth), overwriting_axes(path));
    if let Some(axis) = path
        .axes()
        .iter()
        .find(|axis| overwriting.contains(&axis.var) && uses_var(&axis.value, |var| sweep.varies(var)))
    {
        return Err(path.refuse(format!("starts the same element afresh for each `{}`", axis.var.name)));
    }
    scope.check_declared(Role::Read, path.regions(Role::Write).iter().map(|write| &write.buffer))?;
    scope.check_declared(Role::Write, reads.iter().map(|read| &read.buffer))?;
    let feeds = |other: &Path| reads.iter().any(|read| other.uses(Role::Write, &read.buffer));
    let peeks = |other: &Path| {
        path.meets(Role::Write, other, Role::Read) && scope.before(path).any(|earlier| earlier.stmt.is(&other.stmt))
    };
    match scope.stages.iter().find(|other| other.is_in(&target.stmt) && (feeds(other) || peeks(other))) {
        Some(other) => Err(other.refuse(format!("must stay before the `T.init` of {}", describe(&path.stmt)))),
        None => Ok(()),
    }
}

/// On a loop, before it. On a block, before its outermost reduction loop.
fn offers(cursor: &Cursor) -> Vec<Offer> {
    let has_init = |block: &Path| block.stmt.as_block().is_some_and(|block| block.init.is_some());
    let offer = |block: &Path, target: &Path| {
        Offer::new(format!("initialise {} before {}", block.name(), target.name()), [place(block), place(target)])
    };
    if cursor.as_loop().is_some() {
        return cursor
            .path
            .child_blocks()
            .iter()
            .filter(|block| has_init(block))
            .take(2)
            .map(|block| offer(block, &cursor.path))
            .collect();
    }
    let Some((block, _)) = cursor.stage().filter(|(block, _)| has_init(block)) else { return Vec::new() };
    let reduces = |outer: &Path| {
        drives(outer).iter().any(|(own, axis)| own.stmt.is(&block.stmt) && axis.kind == AxisKind::Reduce)
    };
    block.scope_loops().into_iter().find(reduces).map(|target| offer(block, &target)).into_iter().collect()
}
