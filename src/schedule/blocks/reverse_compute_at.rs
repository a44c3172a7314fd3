//! Moves a consumer under a loop of its producers, to use in each iteration what they have just written.
//!
//! ```text
//! for i in range(8): B[i] = A[i]     =>     for i in range(8):
//! for j in range(8): C[j] = B[j]                B[i] = A[i]
//! sch.reverse_compute_at(C, i)                  C[i] = B[i]
//! ```

use super::moving::{move_block, to_location};
use crate::ir::tir::{AxisKind, Region};
use crate::ir::walk::{used_vars, uses_var};
use crate::kernel::accesses::Access;
use crate::kernel::bindings::{domains, of_kind, values};
use crate::kernel::footprint::is_in_bounds;
use crate::schedule::args::Args;
use crate::schedule::legality::Obligation::{
    FollowsProducers, OverwritesAlike, ReadsFinalValues, ReducesInOrder, RunsAllOrNothing, RunsOnce,
};
use crate::schedule::loops::drives;
use crate::schedule::menu::{Cursor, Offer, place};
use crate::schedule::path::{Role, describe};
use crate::schedule::scope::Scope;
use crate::schedule::{Outcome, Path, Primitive, Schedule};
use crate::validate::Code;

pub const PRIMITIVE: Primitive = Primitive {
    name: "reverse_compute_at",
    doc: "Moves a consumer under a loop of its producers.",
    params: &["block", "loop", "preserve_unit_loops", "index"],
    apply: |schedule, args| to_location(schedule, args, super::reverse_compute_inline::apply, to_loop),
    offers,
};

fn to_loop(schedule: &mut Schedule, args: &Args, scope: &Scope, [block, target]: [&Path; 2]) -> Outcome<()> {
    let moved = move_block(schedule, args, scope, [block, target], Role::Read)?;
    let new_scope = Scope::around(&moved)?;
    schedule.require(&[RunsAllOrNothing(block), FollowsProducers(&new_scope, &moved)])?;
    if !RunsAllOrNothing(&moved).holds() && !runs_with_producers(scope, block, target) {
        let problem = format!("might not run all of its instances under {}", describe(&target.stmt));
        return Err(block.refuse_as(Code::Unproved, problem));
    }
    // An instance that runs again whenever its inputs change ends with the right value. A reduction that is spread
    // over the iterations must meet each of its steps once.
    let is_in_step = has_inputs_in_step(scope, block);
    if !(is_in_step && OverwritesAlike(&moved).holds() || ReadsFinalValues(&new_scope, &moved).holds()) {
        schedule.require(&[OverwritesAlike(&moved)])?;
        return Err(block.refuse_as(Code::Unproved, "might not run again after one of its inputs has changed"));
    }
    let is_outer = |var: &_| target.loops_from(0).chain(target.stmt.as_loop()).any(|own| own.var == *var);
    if uses_var(&values(&of_kind(moved.axes(), AxisKind::Reduce)), is_outer) {
        schedule.require(&[
            RunsOnce(&moved, scope.depth()),
            ReducesInOrder(&moved),
            ReadsFinalValues(&new_scope, &moved),
        ])?;
    }
    Ok(())
}

/// The regions that a block reads of what its producers write.
fn produced_inputs<'a>(scope: &Scope, block: &'a Path) -> Vec<&'a Region> {
    let producers = scope.producers(block);
    let is_produced = |read: &&Region| producers.iter().any(|producer| producer.uses(Role::Write, &read.buffer));
    block.regions(Role::Read).iter().filter(is_produced).collect()
}

/// Whether the same axes index all that the block takes from its producers. Other inputs become ready at different
/// times, and the instances that need both would be missed.
fn has_inputs_in_step(scope: &Scope, block: &Path) -> bool {
    let mut inputs = produced_inputs(scope, block).into_iter().map(|read| used_vars(&read.ranges));
    inputs.next().is_some_and(|first| inputs.all(|other| other == first))
}

/// Whether every instance of the block reads an element that its producers write, and so runs when they do.
fn runs_with_producers(scope: &Scope, block: &Path, target: &Path) -> bool {
    let (producers, mut analyzer) = (scope.producers(block), domains(block.axes()).analyzer(&block.analyzer()));

    let is_inside = |read: &Region| is_in_bounds(&mut analyzer, &read.buffer, &read.ranges);
    let depth = block.model.accesses().inside(&block.stmt).depth();
    let is_unconditional = |access: &Access| {
        let is_produced = producers.iter().any(|own| access.buffer.iter().any(|read| own.uses(Role::Write, read)));
        !is_produced || access.context.depth() == depth
    };
    has_inputs_in_step(scope, block)
        && target.sweep(scope.depth()).conditions.is_empty()
        && produced_inputs(scope, block).into_iter().all(is_inside)
        && FollowsProducers(scope, block).holds()
        && block.model.accesses().under(&block.stmt).iter().all(is_unconditional)
}

/// On a loop, the blocks that it feeds. On a block, the loops of its last producer, down to a reduction's.
fn offers(cursor: &Cursor) -> Vec<Offer> {
    let Some(scope) = cursor.scope.as_ref().filter(|_| cursor.buffer.is_none()) else { return Vec::new() };
    let is_spatial = |outer: &Path| drives(outer).iter().all(|(_, axis)| axis.kind == AxisKind::Spatial);
    let offer = |block: &Path, target: &Path| {
        let producers = scope.producers(block);
        let fits = !producers.is_empty() && producers.iter().all(|producer| producer.is_in(&target.stmt));
        (fits && !block.is_in(&target.stmt) && target.scope_loops().iter().chain([target]).all(is_spatial)).then(|| {
            Offer::new(format!("compute {} under {}", block.name(), target.name()), [place(block), place(target)])
        })
    };
    match cursor.as_loop() {
        Some(_) => scope.stages.iter().filter_map(|block| offer(block, &cursor.path)).take(2).collect(),
        None => {
            let loops = scope.producers(&cursor.path).last().map(|last| last.scope_loops()).unwrap_or_default();
            loops.iter().filter_map(|target| offer(&cursor.path, target)).take(4).collect()
        }
    }
}
