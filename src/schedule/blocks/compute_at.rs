//! Moves a producer under a loop of its consumers, to compute in each iteration just what they read in it.
//!
//! ```text
//! for i in range(8): B[i] = A[i]     =>     for j in range(8):
//! for j in range(8): C[j] = B[j]                B[j] = A[j]
//! sch.compute_at(B, j)                          C[j] = B[j]
//! ```

use super::moving::{move_block, to_location};
use crate::schedule::args::Args;
use crate::schedule::legality::Obligation::{
    FollowsProducers, MayRunWholeDomain, ReadsFinalValues, ReadsNothingUnset, RunsWholeDomain, RunsWholeReduction,
    StaysInDomain,
};
use crate::schedule::menu::{Cursor, Offer, place};
use crate::schedule::path::Role;
use crate::schedule::scope::Scope;
use crate::schedule::{Outcome, Path, Primitive, Schedule, tvm_rules};

pub const PRIMITIVE: Primitive = Primitive {
    name: "compute_at",
    doc: "Moves a producer under a loop of its consumers.",
    params: &["block", "loop", "preserve_unit_loops", "index"],
    apply: |schedule, args| to_location(schedule, args, super::compute_inline::apply, to_loop),
    offers,
};

fn to_loop(schedule: &mut Schedule, args: &Args, scope: &Scope, [block, target]: [&Path; 2]) -> Outcome<()> {
    tvm_rules::not_an_output(scope, block)?;
    let moved = move_block(schedule, args, scope, [block, target], Role::Write)?;
    if !RunsWholeDomain(block).holds() {
        // It may now run other instances than before. Those only fill elements that nothing relied on.
        schedule.require(&[
            StaysInDomain(block),
            RunsWholeReduction(block),
            MayRunWholeDomain(block),
            ReadsNothingUnset(&moved),
        ])?;
    }
    let new_scope = Scope::around(&moved)?;
    if scope.producers(block).iter().any(|producer| producer.is_in(target.at(scope.depth()))) {
        schedule.require(&[FollowsProducers(&new_scope, &moved), ReadsFinalValues(&new_scope, &moved)])?;
    }
    // The instances to run are worked out from the regions, which is exact only where each is one element.
    if block.regions(Role::Write).iter().flat_map(|region| &region.ranges).any(|range| !range.extent.is_one()) {
        for consumer in new_scope.consumers(&moved) {
            schedule.require(&[FollowsProducers(&new_scope, consumer)])?;
        }
    }
    Ok(())
}

/// On a loop, the blocks that feed it from outside. On a block, the loops of its first consumer.
fn offers(cursor: &Cursor) -> Vec<Offer> {
    let Some(scope) = cursor.scope.as_ref().filter(|_| cursor.buffer.is_none()) else { return Vec::new() };
    let offer = |block: &Path, target: &Path| {
        let consumers = scope.consumers(block);
        let fits = !consumers.is_empty() && consumers.iter().all(|consumer| consumer.is_in(&target.stmt));
        (fits && !block.is_in(&target.stmt) && scope.output(block).is_none()).then(|| {
            Offer::new(format!("compute {} under {}", block.name(), target.name()), [place(block), place(target)])
        })
    };
    match cursor.as_loop() {
        Some(_) => scope.stages.iter().rev().filter_map(|block| offer(block, &cursor.path)).take(3).collect(),
        None => {
            let loops = scope.consumers(&cursor.path).first().map(|first| first.scope_loops()).unwrap_or_default();
            loops.iter().filter_map(|target| offer(&cursor.path, target)).take(4).collect()
        }
    }
}
