//! Puts a loop of one iteration around a block or loop, which gives a lone block something to bind.
//!
//! ```text
//! with T.sblock("B"):     =>     for u in range(1):
//!                                    with T.sblock("B"):
//! sch.add_unit_loop(B)
//! ```

use crate::ir::tir::Range;
use crate::kernel::effects::Jumps;
use crate::schedule::args::Args;
use crate::schedule::build;
use crate::schedule::menu::{Cursor, Offer, place};
use crate::schedule::{Outcome, Primitive, Schedule};
use crate::validate::Code;

pub const PRIMITIVE: Primitive = Primitive {
    name: "add_unit_loop",
    doc: "Puts a loop of one iteration around a block or loop.",
    params: &["block_or_loop"],
    apply,
    offers,
};

fn apply(schedule: &mut Schedule, args: &Args) -> Outcome {
    let path = schedule.block_or_loop_at(args)?;
    if path.around.is_empty() {
        return Err(path.refuse("is the outermost statement, so no loop can go around it"));
    }
    if let Some(jump) = Jumps::out_of(std::slice::from_ref(&path.stmt)).steering_loop() {
        return Err(path.child(&jump).refuse_as(Code::ChangesResults, "would act on the new loop, and not on its own"));
    }
    let unit = build::nested(vec![build::serial("u", Range::up_to(1.into()))], path.stmt.clone());
    schedule.commit(&path, path.replaced(unit.clone()))?;
    Ok(schedule.handle_on(&path, &unit))
}

fn offers(cursor: &Cursor) -> Vec<Offer> {
    let bare = cursor.stage().filter(|(block, _)| block.scope_loops().is_empty());
    bare.map(|(block, _)| Offer::new(format!("put a loop around {}", block.name()), [place(block)]))
        .into_iter()
        .collect()
}
