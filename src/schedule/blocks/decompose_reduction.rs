//! Takes a reduction's `T.init` out into a block of its own, before a loop.
//!
//! ```text
//! for i, k in T.grid(4, 8):          =>     for i_init in range(4):
//!     with T.init(): C[i] = 0                   C[i_init] = 0
//!     C[i] = C[i] + A[i, k]                 for i, k in T.grid(4, 8):
//! sch.decompose_reduction(C, i)                 C[i] = C[i] + A[i, k]
//! ```

use crate::arith;
use crate::ir::substitute::Substitution;
use crate::ir::tir::{AxisKind, Block, Loop, Region};
use crate::ir::walk::{for_each_use, used_vars, uses_var};
use crate::ir::{Origin, PrimExpr, Symbol, Var, equal};
use crate::kernel::accesses::loads;
use crate::kernel::bindings::{not_empty, of_kind, values};
use crate::kernel::footprint::Sweep;
use crate::schedule::args::Args;
use crate::schedule::build::{self, substituted};
use crate::schedule::legality::Obligation::{InitMayRunAhead, InitMayRunAlone, ReducesInOrder, RunsOnce};
use crate::schedule::loops::drives;
use crate::schedule::menu::{Cursor, Offer, place};
use crate::schedule::patch::Patch;
use crate::schedule::path::{Role, describe};
use crate::schedule::scope::Scope;
use crate::schedule::{Outcome, Path, Primitive, Schedule, tvm_rules};
use crate::validate::Code;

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
    tvm_rules::reduction_block(&scope, &path)?;
    let spatial = of_kind(path.axes(), AxisKind::Spatial);
    let reduced = of_kind(path.axes(), AxisKind::Reduce);
    let steps = used_vars(&values(&reduced));
    if let Some(outer) = target.loops_from(scope.depth()).find(|outer| steps.contains(&outer.var)) {
        return Err(target
            .refuse(format!("is inside loop `{}` of the reduction, so the `T.init` would run again", outer.var.name)));
    }

    require_hoistable(schedule, &path, target.depth())?;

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
    let dropped = Sweep::of(dropped);
    let mut guards = at_first_step(&path, target.depth(), &dropped);
    let mut own_guards = path.sweep(target.depth()).conditions;
    own_guards.retain(|guard| !uses_var(guard, |var| dropped.varies(var)));
    if guards.len() > own_guards.len() && InitMayRunAlone(&path).holds() {
        guards = own_guards;
    }
    init.predicate = build::predicate(None, guards);
    let reads: Vec<Region> = init
        .reads
        .iter()
        .flat_map(|reads| &reads.value)
        .filter(|read| !path.uses(Role::Write, &read.buffer))
        .cloned()
        .collect();
    let init = substituted(&path, &build::with_regions(init, reads, path.regions(Role::Write).to_vec()), &mut renamed)?
        .at(Origin::none());

    let running = path.regions(Role::Write).iter().filter(|write| !path.uses(Role::Read, &write.buffer));
    let reads = running.chain(path.regions(Role::Read)).cloned().collect();
    let update = Block { name: format!("{}_update", block.name).into(), init: None, ..block.clone() };
    let update = build::with_regions(update, reads, path.regions(Role::Write).to_vec()).at(path.stmt.origin);
    let mut patch = Patch::default();
    patch.before(&target.stmt, build::nested(loops, init.clone())).replace(&path.stmt, [update]);
    schedule.commit(&path, patch.apply(&path.model.function))?;
    let handle = schedule.handle_on(&path, &init);
    let init = schedule.find(&handle)?;
    let update = schedule.refind(&path)?;
    super::rfactor::drop_needless_guards(schedule, &init, &update)?;
    Ok(handle)
}

/// The conditions under which a block runs, from this depth down, when the `dropped` loops are at their start.
pub fn at_first_step(path: &Path, depth: usize, dropped: &Sweep) -> Vec<PrimExpr> {
    let mut known = path.context(depth);
    let sweep = path.sweep(depth);
    let is_dropped = |var: &Var| dropped.varies(var);
    sweep.loops.iter().filter(|(var, _)| !is_dropped(var)).for_each(|(var, range)| known.bind(var, range));
    let extents = dropped.loops.iter().map(|(_, range)| &range.extent);

    let are_not_empty = extents.filter_map(not_empty);
    let mut conditions = Vec::new();
    for condition in sweep.conditions.iter().cloned().chain(are_not_empty) {
        let first = dropped.at_start(&condition);
        let is_the_authors =
            !uses_var(&condition, is_dropped) && sweep.conditions.iter().any(|own| equal::same(own, &first));
        if is_the_authors || !known.entails(&first) {
            known.assume(&first);
            conditions.push(if is_the_authors { first } else { arith::simplify(&first) });
        }
    }
    conditions
}

/// Refuses unless a block's `T.init` can run for all its elements before the loop at this depth.
pub fn require_hoistable(schedule: &mut Schedule, path: &Path, depth: usize) -> Outcome<()> {
    let block = path.the_block()?;
    let mut own = block.allocs.iter().chain(block.matches.iter().map(|matched| &matched.buffer));
    let mut used = Vec::new();
    for_each_use(&block.init, |symbol| used.push(symbol));
    if own.any(|buffer| used.contains(&Symbol::Buffer(buffer.clone()))) {
        return Err(path.refuse("uses a buffer of its own in its `T.init`, which could not take it along"));
    }
    if let Some(branch) = (depth..path.depth()).find(|depth| path.at(*depth).as_loop().is_none()) {
        return Err(path.up_to(branch).refuse(format!("stands between {} and its loops", describe(&path.stmt))));
    }
    // Under a loop that runs both kinds of axis, the new block runs once for each step.
    let places = used_vars(&values(&of_kind(path.axes(), AxisKind::Spatial)));
    let repeats = uses_var(&values(&of_kind(path.axes(), AxisKind::Reduce)), |var| places.contains(var));
    if repeats && path.regions(Role::Write).iter().any(|output| loads(&block.init, &output.buffer)) {
        return Err(
            path.refuse_as(Code::ChangesResults, "reads its output in its `T.init`, which would run several times")
        );
    }
    schedule.require(&[RunsOnce(path, depth), ReducesInOrder(path), InitMayRunAhead(path, depth)])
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
