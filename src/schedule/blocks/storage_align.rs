//! Asks that the stride of one dimension of an allocated buffer be `offset` more than a multiple of `factor`, which
//! avoids bank conflicts.
//!
//! ```text
//! sch.storage_align(B, 0, axis=0, factor=32, offset=1)     =>     T.sblock_attr({"buffer_dim_align": [[0, 0, 32, 1]]})
//! ```

use super::set_scope::allocation;
use crate::ir::Attr;
use crate::ir::gpu::StorageScope;
use crate::schedule::args::Args;
use crate::schedule::loops::annotate::{annotations, set_annotations};
use crate::schedule::menu::{Cursor, Offer, asked, place, value};
use crate::schedule::path::Role;
use crate::schedule::{Outcome, Primitive, Schedule};
use crate::validate::Code;

pub const PRIMITIVE: Primitive = Primitive {
    name: "storage_align",
    doc: "Pads the stride of one dimension of an allocated buffer.",
    params: &["block", "buffer_index", "axis", "factor", "offset"],
    apply,
    offers,
};

const KEY: &str = "buffer_dim_align";

fn apply(schedule: &mut Schedule, args: &Args) -> Outcome {
    let (path, index) = (schedule.block_at(args, "block")?, args.int("buffer_index")?);
    let (buffer, axis, factor) = (&path.region(Role::Write, index)?.buffer, args.int("axis")?, args.int("factor")?);
    let rank = buffer.dims().len() as i64;
    if factor <= 0 || !(-rank..rank).contains(&axis) {
        return Err(
            path.refuse(format!("needs a positive factor, and a dimension of `{}`, which has {rank}", buffer.name))
        );
    }
    allocation(&path, buffer)?;
    if !path.model.memory().is_told_by_indices(&path.model.memory().storage(buffer)) {
        return Err(path.refuse_as(
            Code::ChangesResults,
            format!("shares `{}` with a view, which counts on its strides", buffer.name),
        ));
    }
    let mut all = annotations(&path);
    let numbers = |entry: &Attr| match entry {
        Attr::List(numbers) if numbers.len() == 4 => numbers.iter().map(Attr::as_int).collect::<Option<Vec<i64>>>(),
        _ => None,
    };
    let entries = match all.get(KEY) {
        Some(Attr::List(entries)) => entries.iter().map(numbers).collect(),
        other => other.is_none().then(Vec::new),
    };
    let mut entries =
        entries.ok_or_else(|| path.refuse(format!("has a `{KEY}` that is not a list of four integers each")))?;
    let new = vec![index, axis.rem_euclid(rank), factor, args.int("offset")?];
    match entries.iter_mut().find(|entry| entry[..2] == new[..2]) {
        Some(entry) => *entry = new,
        None => entries.push(new),
    }
    all.set(KEY, Attr::List(entries.into_iter().map(Attr::ints).collect()));
    set_annotations(schedule, &path, all)
}

/// The rows of shared memory.
fn offers(cursor: &Cursor) -> Vec<Offer> {
    let Some((Role::Write, index, buffer)) = cursor.pointed() else { return Vec::new() };
    let Some(axis) =
        buffer.dims().len().checked_sub(2).filter(|_| buffer.storage_scope() == Some(StorageScope::Shared))
    else {
        return Vec::new();
    };
    let offer = |how: &str, factor, offset| {
        Offer::new(
            format!("pad the rows of {} to{how}", buffer.name),
            [place(&cursor.path), value(index as i64), value(axis as i64), factor, offset],
        )
    };
    Offer::alike([
        offer(" a multiple of 32, plus 1", value(32), value(1)),
        offer("…", asked("<factor>"), asked("<offset>")),
    ])
}
