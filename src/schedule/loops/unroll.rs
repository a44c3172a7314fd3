//! Marks a loop to be unrolled when it is compiled.
//!
//! ```text
//! for i in range(4):     =>     for i in T.unroll(4):
//! sch.unroll(i)
//! ```

use super::set_kind;
use crate::arith::present_value;
use crate::ir::tir::LoopKind;
use crate::schedule::args::Args;
use crate::schedule::menu::{Cursor, Offer, place};
use crate::schedule::{Outcome, Primitive, Schedule};

pub const PRIMITIVE: Primitive =
    Primitive { name: "unroll", doc: "Marks a loop to be unrolled.", params: &["loop"], apply, offers };

fn apply(schedule: &mut Schedule, args: &Args) -> Outcome {
    let path = schedule.loop_at(args, "loop")?;
    set_kind(schedule, &path, LoopKind::Unrolled)
}

/// A short loop.
fn offers(cursor: &Cursor) -> Vec<Offer> {
    let Some(old) = cursor.as_loop().filter(|old| old.kind == LoopKind::Serial) else { return Vec::new() };
    let is_wanted = present_value(&old.range.extent).is_some_and(|extent| (2..=64).contains(&extent));
    is_wanted.then(|| Offer::new(format!("unroll {}", cursor.path.name()), [place(&cursor.path)])).into_iter().collect()
}
