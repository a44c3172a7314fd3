//! Moves a producer under a loop of its consumers, to compute in each iteration just what they read in it.
//!
//! ```text
//! for i in range(8): B[i] = A[i]     =>     for j in range(8):
//! for j in range(8): C[j] = B[j]                B[j] = A[j]
//! sch.compute_at(B, j)                          C[j] = B[j]
//! ```

use super::moving::{move_block, to_location};
use crate::ir::tir::AxisKind;
use crate::ir::walk::uses_var;
use crate::schedule::args::Args;
use crate::schedule::cover;
use crate::schedule::menu::{Cursor, Offer, place};
use crate::schedule::path::Role;
use crate::schedule::scope::Scope;
use crate::schedule::stage::{check_domain_is_safe, check_whole_domain, of_kind, overwriting_axes, runs_in_axis_order};
use crate::schedule::{Outcome, Path, Primitive, Schedule};

pub const PRIMITIVE: Primitive = Primitive {
    name: "compute_at",
    doc: "Moves a producer under a loop of its consumers.",
    params: &["block", "loop", "preserve_unit_loops", "index"],
    apply: |schedule, args| to_location(schedule, args, super::compute_inline::apply, to_loop),
    offers,
};

fn to_loop(schedule: &mut Schedule, args: &Args, scope: &Scope, [block, target]: [&Path; 2]) -> Outcome<()> {
    scope.check_not_output(block)?;
    let moved = move_block(schedule, args, scope, [block, target], Role::Write)?;
    // Extra instances along a spatial axis only fill elements that nothing relied on.
    let reduced = of_kind(block, AxisKind::Reduce);
    if !reduced.is_empty() {
        check_whole_domain(block, &reduced)?;
    }
    check_domain_is_safe(block)?;
    // Of the instances that write one element, the same one must come last.
    let overwriting = overwriting_axes(block);
    let own = block.the_block()?;
    if (uses_var(&own.body, |var| overwriting.contains(var)) || uses_var(&own.init, |var| overwriting.contains(var)))
        && !runs_in_axis_order(block, scope.depth())
    {
        return Err(block.refuse("writes one element from several instances, so their order matters"));
    }
    if scope.producers(block).iter().any(|producer| producer.is_in(target.at(scope.depth()))) {
        cover::check(&Scope::around(&moved)?, &moved)?;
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
