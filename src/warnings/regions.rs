//! Accesses that a block's `T.reads` or `T.writes` leave out.

use super::Fault;
use super::Witness;
use super::proof::{Facts, about};
use super::walk::{Checker, verb};
use crate::diagnostic::Rule;
use crate::ir::tir::{Block, Range, Region, StmtKind};
use crate::ir::{BinOp, PrimExpr, equal};
use crate::kernel::accesses::loads;
use crate::kernel::memory::through;
use crate::kernel::visit::Touch;

/// Of the ways to lie outside several regions at once.
const MOST_CHOICES: usize = 64;

impl Checker<'_> {
    pub fn check_regions(&mut self, access: &Touch) {
        let mut region = None::<Region>;
        // TVM ignores the regions of the outermost block.
        for (depth, (stmt, is_sound)) in self.blocks.iter().enumerate().skip(1).rev() {
            let Some(block) = stmt.as_block().filter(|_| *is_sound) else { return };
            let buffer = region.as_ref().map_or(access.buffer, |region| &region.buffer);
            if let Some(matched) = block.matches.iter().find(|matched| matched.buffer == *buffer) {
                region = Some(through(
                    matched,
                    &region.unwrap_or_else(|| Region::of_element(access.buffer, access.indices)),
                ));
            }
            let buffer = region.as_ref().map_or(access.buffer, |region| &region.buffer);
            let mut declares = |inner: &crate::ir::tir::Stmt| matches!(&inner.kind, StmtKind::Alloc { buffer: own, .. } | StmtKind::Decl(own) if own == buffer);
            if is_left_unstated(block, buffer)
                || block.allocs.contains(buffer)
                || buffer.data.is_some()
                || buffer.is_scalar
            {
                return;
            }
            let Some(stated) = if access.is_write { &block.writes } else { &block.reads }
                .as_ref()
                .filter(|stated| stated.origin.is_written())
            else {
                continue;
            };
            // What a block writes, it may read back.
            let also = block.writes.iter().flat_map(|writes| &writes.value).filter(|_| !access.is_write);
            let listed: Vec<&Region> =
                stated.value.iter().chain(also).filter(|listed| listed.buffer == *buffer).collect();
            let indices = region.as_ref().map_or_else(
                || access.indices.to_vec(),
                |region| region.ranges.iter().map(|range| range.min.clone()).collect(),
            );
            let holds = |(range, index): (&Range, &PrimExpr)| {
                equal::same(&range.min, index)
                    || range.min.as_int().is_some_and(|min| self.intervals.is_within(index, min, &range.extent))
            };
            if listed
                .iter()
                .any(|listed| listed.ranges.len() != indices.len() || listed.ranges.iter().zip(&indices).all(holds))
                || !access.is_write && reads_own_output(block, buffer)
                || self.blocks[depth].0.any(&mut declares)
            {
                continue;
            }
            let Some(mut facts) = self.facts() else { return };
            let indices = facts.resolve(&indices);
            let listed: Vec<Region> = listed.into_iter().map(|listed| facts.resolve(listed)).collect();
            // Without a region it is missed in every iteration, and no element need be named.
            let (element, witness) = match listed[..] {
                [] if facts.is_unreachable(&Witness::default()) => continue,
                [] => (buffer.name.to_string(), Witness::default()),
                _ => match outside(&facts, &indices, &listed) {
                    Some(witness) => {
                        (format!("{}[{}]", buffer.name, witness.spelt(&indices)), about(&witness, &indices))
                    }
                    None => continue,
                },
            };
            let clause = if access.is_write { "writes" } else { "reads" };
            let message = format!("`{element}` is {}, but `T.{clause}` leaves it out", verb(access));
            return self.report(Fault::witnessed(Rule::MissingRegion, stated.origin, witness, message));
        }
    }
}

/// Empty `T.reads()` and `T.writes()` hide a block from schedules on purpose, and TVM's own primitives leave out a
/// buffer that the regions index with.
fn is_left_unstated(block: &Block, buffer: &crate::ir::Buffer) -> bool {
    let regions = [&block.reads, &block.writes];
    regions.iter().all(|stated| stated.as_ref().is_some_and(|stated| stated.value.is_empty()))
        || regions.iter().any(|stated| loads(*stated, buffer))
}

/// Where `T.writes` is left to be inferred, it is not there to look in.
fn reads_own_output(block: &Block, buffer: &crate::ir::Buffer) -> bool {
    let mut stores =
        |stmt: &crate::ir::tir::Stmt| matches!(&stmt.kind, StmtKind::Store { buffer: own, .. } if own == buffer);
    block.writes.is_none() && block.body.iter().any(|stmt| stmt.any(&mut stores))
}

fn outside(facts: &Facts, indices: &[PrimExpr], regions: &[Region]) -> Option<Witness> {
    if let [only] = regions {
        return only.ranges.iter().zip(indices).find_map(|(range, index)| facts.leaves(index, range));
    }
    let sides = |region: &Region| -> Vec<PrimExpr> {
        let each = region.ranges.iter().zip(indices);
        each.flat_map(|(range, index)| {
            [PrimExpr::binary(BinOp::Ge, index, range.end()), index.clone().less(&range.min)]
        })
        .collect()
    };
    // A choice that cannot hold is dropped before it is extended.
    let mut choices = vec![Vec::new()];
    for region in regions {
        let extended = choices
            .iter()
            .flat_map(|choice: &Vec<PrimExpr>| sides(region).into_iter().map(|side| [&choice[..], &[side]].concat()));
        choices =
            extended.filter(|choice| facts.find(choice, &Witness::default()).is_some()).take(MOST_CHOICES).collect();
    }
    choices.iter().find_map(|choice| facts.always(choice))
}
