//! Spreads a loop's iterations over CPU threads.
//!
//! ```text
//! for i in range(64):     =>     for i in T.parallel(64):
//! sch.parallel(i)
//! ```

use super::make_concurrent;
use crate::ir::tir::LoopKind;
use crate::schedule::args::Args;
use crate::schedule::menu::{Cursor, Offer, place};
use crate::schedule::{Outcome, Primitive, Schedule};

pub const PRIMITIVE: Primitive = Primitive {
    name: "parallel",
    doc: "Spreads a loop's iterations over CPU threads.",
    params: &["loop"],
    apply,
    offers,
};

fn apply(schedule: &mut Schedule, args: &Args) -> Outcome {
    let path = schedule.loop_at(args, "loop")?;
    make_concurrent(schedule, &path, LoopKind::Parallel)
}

/// A loop that no other loop spreads already.
fn offers(cursor: &Cursor) -> Vec<Offer> {
    let Some(old) = cursor.as_loop().filter(|old| old.kind == LoopKind::Serial) else { return Vec::new() };
    let is_wanted = !old.range.extent.is_one()
        && cursor.path.loops_from(0).all(|outer| matches!(outer.kind, LoopKind::Serial | LoopKind::Unrolled));
    is_wanted
        .then(|| Offer::new(format!("run {} on CPU threads", cursor.path.name()), [place(&cursor.path)]).explained())
        .into_iter()
        .collect()
}
