//! Whether, in each iteration of the loops that they share, a block reads only what its producers have written.

use super::build::today;
use super::path::{Role, describe, is_block};
use super::scope::Scope;
use super::{Outcome, Path, Schedule};
use crate::arith::Analyzer;
use crate::ir::tir::{BlockId, LoopKind, Range, Region};
use crate::ir::{BinOp, Buffer, PrimExpr};
use crate::kernel::footprint::{Sweep, encloses};

/// The sweep from this depth down to a block, and around it the threads that share the buffer.
pub fn sweep_for(buffer: &Buffer, stage: &Path, depth: usize) -> Sweep {
    let shares = |tag: &str| match buffer.scope.split('.').next() {
        Some("shared") => tag.starts_with("threadIdx") || tag.starts_with("vthread"),
        Some("warp") => tag == "threadIdx.x",
        _ => false,
    };
    let outer = stage.around.iter().take(depth).filter_map(|outer| outer.as_loop());
    let threads = Sweep::of(outer.filter(|outer| matches!(&outer.kind, LoopKind::Thread(tag) if shares(tag))));
    let mut sweep = stage.sweep(depth);
    sweep.loops.splice(0..0, threads.loops);
    sweep
}

pub fn check(scope: &Scope, reader: &Path) -> Outcome<()> {
    for read in reader.regions(Role::Read) {
        let writers: Vec<&Path> = scope.earlier(Role::Write, &read.buffer, reader).collect();
        for writer in &writers {
            let depth = writer.shared_depth(reader);
            let peers: Vec<&Path> = writers.iter().copied().filter(|peer| peer.shared_depth(reader) == depth).collect();
            if peers[0].stmt.is(&writer.stmt) && !is_covered(reader, read, &peers, depth) {
                let (buffer, writer) = (&read.buffer.name, describe(&writer.stmt));
                return Err(
                    reader.refuse(format!("may read elements of `{buffer}` that {writer} has not written by then"))
                );
            }
        }
    }
    Ok(())
}

/// Like [`check`], but a block that was covered before the first step, or that a step made, is taken to be so:
/// steps keep that true, even where it can no longer be proved.
pub fn check_as_at_first(schedule: &Schedule, scope: &Scope, reader: &Path) -> Outcome<()> {
    let uncovered = schedule.kernels.get(&reader.position).map(|kernel| {
        kernel.uncovered.get_or_init(|| {
            let scopes = Path::all(&kernel.initial, reader.position, is_block).into_iter().map(Scope::of);
            let uncovered = |scope: Scope| -> Vec<BlockId> {
                let failing = scope.stages.iter().filter(|stage| check(&scope, stage).is_err());
                failing.filter_map(|stage| Some(stage.stmt.as_block()?.id.clone())).collect()
            };
            scopes.flat_map(uncovered).collect()
        })
    });
    if uncovered.is_some_and(|ids| reader.stmt.as_block().is_some_and(|block| ids.contains(&block.id))) {
        return check(scope, reader);
    }
    Ok(())
}

fn is_covered(reader: &Path, read: &Region, writers: &[&Path], depth: usize) -> bool {
    let (buffer, context) = (&read.buffer, reader.context(depth));
    let reading = sweep_for(buffer, reader, depth);
    let mut analyzer = reading.analyzer(&context);
    let mut boxes: Vec<Vec<Range>> = Vec::new();
    for writer in writers {
        // TVM takes a region whose size is not a number to cover nothing.
        let is_sized = |region: &&Region| region.ranges.iter().all(|range| today(&range.extent).as_int().is_some());
        for region in writer.regions_of(Role::Write, buffer).filter(is_sized) {
            let filled = sweep_for(buffer, writer, depth).filled(&context, &writer.bound(region).ranges);
            let filled = filled.filter(|filled| filled.conditions.iter().all(|condition| analyzer.entails(condition)));
            boxes.extend(filled.map(|filled| filled.ranges));
        }
    }
    // What lies outside the buffer is not really read.
    let clipped = |(range, size): (Range, &PrimExpr)| {
        let (min, end) = (range.min.clone().max(0), range.end().min(size));
        Range { extent: end - &min, min }
    };
    let hull = reading.region(&context, &reader.bound(read));
    let wanted: Vec<Range> = hull.ranges.into_iter().zip(buffer.dims()).map(clipped).collect();
    boxes
        .iter()
        .any(|filled| filled.iter().zip(&wanted).all(|(filled, wanted)| encloses(&mut analyzer, filled, wanted)))
        || boxes.len() > 1 && (0..wanted.len()).any(|dim| tile(&mut analyzer, &boxes, &wanted, dim))
}

/// Whether boxes that lie side by side in one dimension hold the wanted one together.
fn tile(analyzer: &mut Analyzer, boxes: &[Vec<Range>], wanted: &[Range], dim: usize) -> bool {
    let spans_others = |filled: &&Vec<Range>| {
        (0..wanted.len()).all(|other| other == dim || encloses(analyzer, &filled[other], &wanted[other]))
    };
    let mut pieces: Vec<&Range> = boxes.iter().filter(spans_others).map(|filled| &filled[dim]).collect();
    let mut reached = wanted[dim].min.clone();
    while let Some(next) =
        pieces.iter().position(|piece| analyzer.entails(&PrimExpr::binary(BinOp::Le, &piece.min, &reached)))
    {
        reached = reached.max(pieces.swap_remove(next).end());
    }
    analyzer.entails(&PrimExpr::binary(BinOp::Le, wanted[dim].end(), reached))
}
