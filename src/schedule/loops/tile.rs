//! Splits two loops and puts both outer parts before both inner ones. A trace records those three steps.
//!
//! ```text
//! for i, j in T.grid(64, 64):     =>     for i_0, j_0, i_1, j_1 in T.grid(8, 8, 8, 8):
//! sch.tile(i, j, [8, 8])
//! ```

use super::split::presets;
use crate::ir::invocation::Datum;
use crate::schedule::args::Args;
use crate::schedule::menu::{Cursor, Offer, asked, place, value};
use crate::schedule::{Outcome, Path, Primitive, Schedule};

pub const PRIMITIVE: Primitive = Primitive {
    name: "tile",
    doc: "Tiles two loops: two splits and a reorder.",
    params: &["outer", "inner", "factors"],
    apply,
    offers,
};

fn apply(schedule: &mut Schedule, args: &Args) -> Outcome {
    let sizes =
        <[i64; 2]>::try_from(args.ints("factors")?).map_err(|_| args.needs("factors", "the two sizes of a tile"))?;
    let mut parts = Vec::new();
    for (name, size) in ["outer", "inner"].into_iter().zip(sizes) {
        schedule.loop_at(args, name)?;
        let target = args.get(name).cloned().unwrap_or(Datum::NONE);
        parts.extend_from_slice(schedule.step("split", [target, Datum::List(vec![Datum::NONE, size.into()])])?.items());
    }
    let order = [0, 2, 1, 3].map(|index| parts[index].clone());
    schedule.step("reorder", order.clone())?;
    Ok(Datum::List(order.into()))
}

fn offers(cursor: &Cursor) -> Vec<Offer> {
    let (outer, Some(inner)) = (&cursor.path, cursor.path.inner_loop()) else { return Vec::new() };
    let sizes = |path: &Path| {
        path.stmt
            .as_loop()
            .map_or(Vec::new(), |own| [1, 2].into_iter().filter_map(|count| presets(&own.range, count).pop()).collect())
    };
    let offer = |sizes: String, factors| {
        Offer::new(
            format!("tile {} and {} by{sizes}", outer.name(), inner.name()),
            [place(outer), place(&inner), factors],
        )
    };
    let preset = |(rows, columns): (i64, i64)| {
        offer(format!(" {rows} x {columns}"), value(Datum::List(vec![rows.into(), columns.into()])))
    };
    let mut offers: Vec<Offer> = sizes(outer).into_iter().zip(sizes(&inner)).map(preset).collect();
    if !offers.is_empty() {
        offers.push(offer("…".into(), asked("[<rows>, <columns>]")));
    }
    Offer::alike(offers)
}
