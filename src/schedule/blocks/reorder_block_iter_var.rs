//! Lists a block's axes in another order. Its loops stay as they are.
//!
//! ```text
//! vi, vj = T.axis.remap("SS", [i, j])     =>     vj, vi = T.axis.remap("SS", [j, i])
//! sch.reorder_block_iter_var(B, [1, 0])
//! ```

use crate::ir::invocation::Datum;
use crate::ir::tir::{Axis, Block};
use crate::schedule::args::Args;
use crate::schedule::menu::{Cursor, Offer, asked, place};
use crate::schedule::{Outcome, Path, Primitive, Schedule};

pub const PRIMITIVE: Primitive = Primitive {
    name: "reorder_block_iter_var",
    doc: "Lists a block's axes in another order.",
    params: &["block", "new_order"],
    apply,
    offers,
};

fn apply(schedule: &mut Schedule, args: &Args) -> Outcome {
    let (path, order) = (schedule.block_at(args, "block")?, args.ints("new_order")?);
    let block = path.the_block()?;
    let count = block.axes.len();
    if order.len() != count || !(0..count as i64).all(|index| order.contains(&index)) {
        return Err(path.refuse(format!("has {count} axes, so the order must hold each number below {count} once")));
    }
    // The lines stay in the order of the text, and the axes move between them.
    let axis = |(index, slot): (&i64, &Axis)| Axis { origin: slot.origin, ..block.axes[*index as usize].clone() };
    let axes = order.iter().zip(&block.axes).map(axis).collect();
    schedule.commit(&path, path.replaced(Block { axes, ..block.clone() }.at(path.stmt.origin)))?;
    Ok(Datum::NONE)
}

fn offers(cursor: &Cursor) -> Vec<Offer> {
    let offer = |(block, _): (&Path, _)| {
        Offer::new(format!("list the axes of {} in the order…", block.name()), [place(block), asked("[<positions>]")])
    };
    cursor.stage().filter(|(block, _)| block.axes().len() > 1).map(offer).into_iter().collect()
}
