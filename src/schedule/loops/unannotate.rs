//! Removes an annotation from a loop or block.
//!
//! ```text
//! for i in T.serial(8, annotations={"key": 1}):     =>     for i in range(8):
//! sch.unannotate(i, "key")
//! ```

use super::annotate::{annotations, set_annotations};
use crate::schedule::args::Args;
use crate::schedule::menu::{Cursor, Offer, place, value};
use crate::schedule::{Outcome, Primitive, Schedule};

pub const PRIMITIVE: Primitive = Primitive {
    name: "unannotate",
    doc: "Removes an annotation from a loop or block.",
    params: &["block_or_loop", "ann_key"],
    apply,
    offers,
};

fn apply(schedule: &mut Schedule, args: &Args) -> Outcome {
    let (path, key) = (schedule.block_or_loop_at(args)?, args.text("ann_key")?);
    let mut all = annotations(&path);
    all.get(key).ok_or_else(|| path.refuse(format!("has no annotation `{key}`")))?;
    all.0.retain(|(known, _)| known != key);
    set_annotations(schedule, &path, all)
}

fn offers(cursor: &Cursor) -> Vec<Offer> {
    let offer =
        |key: &str| Offer::new(format!("remove {key} from {}", cursor.path.name()), [place(&cursor.path), value(key)]);
    Offer::alike(annotations(&cursor.path).0.iter().filter(|_| cursor.buffer.is_none()).map(|(key, _)| offer(key)))
}
