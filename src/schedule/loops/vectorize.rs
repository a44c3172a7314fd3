//! Runs a loop's iterations as the lanes of a vector.
//!
//! ```text
//! for i in range(8):     =>     for i in T.vectorized(8):
//! sch.vectorize(i)
//! ```

use super::make_concurrent;
use crate::arith::present_value;
use crate::ir::tir::LoopKind;
use crate::schedule::args::Args;
use crate::schedule::menu::{Cursor, Offer, place};
use crate::schedule::{Outcome, Primitive, Schedule};

pub const PRIMITIVE: Primitive = Primitive {
    name: "vectorize",
    doc: "Runs a loop's iterations as the lanes of a vector.",
    params: &["loop"],
    apply,
    offers,
};

fn apply(schedule: &mut Schedule, args: &Args) -> Outcome {
    let path = schedule.loop_at(args, "loop")?;
    make_concurrent(schedule, &path, LoopKind::Vectorized)
}

/// An innermost loop of a known extent.
fn offers(cursor: &Cursor) -> Vec<Offer> {
    let Some(old) = cursor.as_loop().filter(|old| old.kind == LoopKind::Serial) else { return Vec::new() };
    let is_innermost = !old.body.iter().any(|stmt| stmt.any(&mut |inner| inner.as_loop().is_some()));
    let is_wanted = is_innermost && present_value(&old.range.extent).is_some_and(|extent| extent > 1);
    is_wanted
        .then(|| Offer::new(format!("run {} as vector lanes", cursor.path.name()), [place(&cursor.path)]).explained())
        .into_iter()
        .collect()
}
