//! Moves a consumer under a loop of its producers, to use in each iteration what they have just written.
//!
//! ```text
//! for i in range(8): B[i] = A[i]     =>     for i in range(8):
//! for j in range(8): C[j] = B[j]                B[i] = A[i]
//! sch.reverse_compute_at(C, i)                  C[i] = B[i]
//! ```

use super::moving::{move_block, to_location};
use crate::ir::tir::{AxisKind, Region};
use crate::ir::walk::uses_var;
use crate::kernel::footprint::is_in_bounds;
use crate::schedule::args::Args;
use crate::schedule::cover;
use crate::schedule::loops::drives;
use crate::schedule::menu::{Cursor, Offer, place};
use crate::schedule::path::{Role, describe};
use crate::schedule::scope::Scope;
use crate::schedule::stage::{
    check_runs_once, check_whole_domain, domains, of_kind, runs_in_axis_order, stores_each_instance_apart, values,
};
use crate::schedule::{Outcome, Path, Primitive, Schedule};

pub const PRIMITIVE: Primitive = Primitive {
    name: "reverse_compute_at",
    doc: "Moves a consumer under a loop of its producers.",
    params: &["block", "loop", "preserve_unit_loops", "index"],
    apply: |schedule, args| to_location(schedule, args, super::reverse_compute_inline::apply, to_loop),
    offers,
};

fn to_loop(schedule: &mut Schedule, args: &Args, scope: &Scope, [block, target]: [&Path; 2]) -> Outcome<()> {
    let moved = move_block(schedule, args, scope, [block, target], Role::Read)?;
    check_whole_domain(block, block.axes())?;
    let keeps_order = || runs_in_axis_order(block, scope.depth()) && runs_in_axis_order(&moved, target.depth() + 1);
    if !stores_each_instance_apart(block) && !keeps_order() {
        return Err(block.refuse("writes one element from several instances, so their order matters"));
    }
    cover::check(&Scope::around(&moved)?, &moved)?;
    if check_whole_domain(&moved, moved.axes()).is_err() && !follows_producers(scope, block, target) {
        return Err(block.refuse(format!("might not run all of its instances under {}", describe(&target.stmt))));
    }
    // A reduction that is spread over the iterations must meet each of its steps once.
    if uses_var(&values(&of_kind(&moved, AxisKind::Reduce)), |var| {
        target.loops_from(0).chain(target.stmt.as_loop()).any(|own| own.var == *var)
    }) {
        check_runs_once(&moved, scope.depth())?;
    }
    Ok(())
}

/// Whether every instance of the block reads an element that its producers write, and so runs when they do.
fn follows_producers(scope: &Scope, block: &Path, target: &Path) -> bool {
    let (producers, mut analyzer) = (scope.producers(block), domains(block.axes()).analyzer(&block.analyzer()));
    let is_inside = |read: &Region| {
        let is_produced = producers.iter().any(|producer| producer.uses(Role::Write, &read.buffer));
        !is_produced || is_in_bounds(&mut analyzer, &read.buffer, &read.ranges)
    };
    !producers.is_empty()
        && target.sweep(scope.depth()).conditions.is_empty()
        && block.regions(Role::Read).iter().all(is_inside)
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
