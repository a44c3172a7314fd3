//! Adds an annotation to a loop or block. As in TVM, a key that is there already keeps its value.
//!
//! ```text
//! for i in range(8):     =>     for i in T.serial(8, annotations={"key": 1}):
//! sch.annotate(i, "key", 1)
//! ```

use crate::ir::Attrs;
use crate::ir::invocation::Datum;
use crate::ir::tir::{Block, Clause, Loop};
use crate::schedule::args::Args;
use crate::schedule::menu::{Cursor, Offer, asked, place};
use crate::schedule::{Outcome, Path, Primitive, Schedule};
use crate::validate::Dissolves;

pub const PRIMITIVE: Primitive = Primitive {
    name: "annotate",
    doc: "Adds an annotation to a loop or block.",
    params: &["block_or_loop", "ann_key", "ann_val"],
    apply,
    offers,
};

fn apply(schedule: &mut Schedule, args: &Args) -> Outcome {
    let (path, key) = (schedule.block_or_loop_at(args)?, args.text("ann_key")?);
    let given = args.get("ann_val").and_then(Datum::to_attr);
    let given = given.ok_or_else(|| args.needs("ann_val", "a number, a string, a list or a dict"))?;
    let mut all = annotations(&path);
    if all.get(key).is_some() {
        return Ok(Datum::NONE);
    }
    all.set(key.clone(), given);
    set_annotations(schedule, &path, all)
}

pub fn annotations(path: &Path) -> Attrs {
    let of_block = path.stmt.as_block().map(|block| &block.annotations.value);
    of_block.or(path.stmt.as_loop().map(|old| &old.annotations)).cloned().unwrap_or_default()
}

pub fn set_annotations(schedule: &mut Schedule, path: &Path, annotations: Attrs) -> Outcome {
    let new = match path.stmt.as_block() {
        Some(block) => {
            Block { annotations: Clause { value: annotations, origin: block.annotations.origin }, ..block.clone() }
                .at(path.stmt.origin)
        }
        None => Loop { annotations, ..path.the_loop()?.clone() }.at(path.stmt.origin),
    };
    schedule.commit_dissolving(path, path.replaced(new), Dissolves::Anything)?;
    Ok(Datum::NONE)
}

fn offers(cursor: &Cursor) -> Vec<Offer> {
    let arguments = [place(&cursor.path), asked("\"<key>\""), asked("<value>")];
    cursor
        .buffer
        .is_none()
        .then(|| Offer::new(format!("annotate {} with…", cursor.path.name()), arguments))
        .into_iter()
        .collect()
}
