//! Runs a loop's iterations on GPU threads. A reduction may be bound to `threadIdx`.
//!
//! ```text
//! for i in range(64):     =>     for i in T.thread_binding(64, thread="threadIdx.x"):
//! sch.bind(i, "threadIdx.x")
//! ```

use super::make_concurrent;
use crate::arith::present_value;
use crate::ir::gpu::ThreadAxis;
use crate::ir::tir::LoopKind;
use crate::kernel::launch::MOST_THREADS;
use crate::schedule::args::Args;
use crate::schedule::legality::Obligation::KeepsThreadsInStep;
use crate::schedule::menu::{Cursor, Offer, asked, place, value};
use crate::schedule::{Outcome, Primitive, Schedule};

pub const PRIMITIVE: Primitive = Primitive {
    name: "bind",
    doc: "Runs a loop's iterations on GPU threads.",
    params: &["loop", "thread_axis"],
    apply,
    offers,
};

fn apply(schedule: &mut Schedule, args: &Args) -> Outcome {
    let (path, tag) = (schedule.loop_at(args, "loop")?, args.text("thread_axis")?);
    if ThreadAxis::named(tag).is_none() {
        return Err(path.refuse(format!("cannot be bound to `{tag}`, which is no thread axis such as `threadIdx.x`")));
    }
    if path.the_loop()?.step.is_some() {
        return Err(path.refuse("has a step, which a thread binding cannot have"));
    }
    let result = make_concurrent(schedule, &path, LoopKind::Thread(tag.clone()))?;
    let bound = schedule.refind(&path)?;
    schedule.require(&[KeepsThreadsInStep(&bound, &path.model)])?;
    Ok(result)
}

/// The first free axis of each family.
fn offers(cursor: &Cursor) -> Vec<Offer> {
    let Some(old) = cursor.as_loop().filter(|old| old.kind == LoopKind::Serial) else { return Vec::new() };
    let taken = |tag: &String| {
        let kind = LoopKind::Thread(tag.into());
        cursor.path.loops_from(0).any(|outer| outer.kind == kind)
            || cursor.path.stmt.any(&mut |stmt| stmt.as_loop().is_some_and(|inner| inner.kind == kind))
    };
    let free =
        |family: &str| ["x", "y", "z"].into_iter().map(|axis| format!("{family}.{axis}")).find(|tag| !taken(tag));
    let offer =
        |tag: String| Offer::new(format!("bind {} to {tag}", old.var.name), [place(&cursor.path), value(tag.as_str())]);
    let is_in_thread =
        cursor.path.loops_from(0).any(|outer| outer.kind.thread_axis().is_some_and(ThreadAxis::is_thread_idx));
    let fits = present_value(&old.range.extent).is_some_and(|extent| extent <= MOST_THREADS);
    let other = Offer::new(format!("bind {} to…", old.var.name), [place(&cursor.path), asked("\"<thread axis>\"")]);
    let mut offers: Vec<Offer> = free("blockIdx").filter(|_| !is_in_thread).map(offer).into_iter().collect();
    offers.extend(Offer::alike(free("threadIdx").filter(|_| fits).map(offer).into_iter().chain([other])));
    offers
}
