//! Runs the bodies of separate loops of equal extent in one loop, where the last one named stood. The loops around each,
//! as far out as what they share, are merged too.
//!
//! ```text
//! for i in range(8): B[i] = 1     =>     for i_m in range(8):
//! for j in range(8): C[j] = 2                B[i_m] = 1
//! sch.merge(i, j)                            C[i_m] = 2
//! ```

use crate::ir::Var;
use crate::ir::invocation::Datum;
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Body, Loop, Stmt};
use crate::print;
use crate::schedule::args::Args;
use crate::schedule::build::substituted;
use crate::schedule::legality::Obligation::{HasFixedRange, HasNoJumpOut, MayShareLoops, MaySwap};
use crate::schedule::menu::{Cursor, Offer, place};
use crate::schedule::patch::Patch;
use crate::schedule::path::{describe, name};
use crate::schedule::tvm_rules::replaceable;
use crate::schedule::{Outcome, Path, Primitive, Schedule};

pub const PRIMITIVE: Primitive =
    Primitive { name: "merge", doc: "Runs the bodies of separate loops in one.", params: &["*loops"], apply, offers };

fn apply(schedule: &mut Schedule, args: &Args) -> Outcome {
    let paths = schedule.loops_at(args, "*loops")?;
    let [first, .., last] = &paths[..] else { return Err(args.needs("loops", "at least two loops")) };
    let depth = paths.iter().map(|path| path.shared_depth(first)).min().unwrap_or(0);
    let siblings = first.suite(depth);
    let fresh = |old: &Loop| {
        Loop::serial(
            Var::generated(format!("{}_m", old.var.name), old.var.dtype()),
            old.range.extent.clone(),
            Vec::new(),
        )
    };
    let merged: Vec<Loop> =
        chain(first, depth)?.into_iter().map(|link| link.the_loop().map(fresh)).collect::<Outcome<_>>()?;

    // Each body, with the position that its nest had among the siblings.
    let mut bodies: Vec<(usize, Body)> = Vec::new();
    for path in &paths {
        let links = chain(path, depth)?;
        let position = siblings.iter().position(|sibling| sibling.is(path.at(depth)));
        let is_apart =
            |position: &usize| links.len() == merged.len() && bodies.iter().all(|(other, _)| other != position);
        let position = position.filter(is_apart);
        let position = position.ok_or_else(|| {
            path.refuse(format!(
                "is not in a separate nest beside that of {}, at the same depth",
                describe(&first.stmt)
            ))
        })?;
        let mut values = Substitution::default();
        for (link, new) in links.iter().zip(&merged) {
            let old = link.the_loop()?;
            if first.context(depth).equal(&values.apply(&old.range.extent), &new.range.extent) != Some(true) {
                let (own, other) = (print::prim(&old.range.extent), print::prim(&new.range.extent));
                return Err(link.refuse(format!("has {own} iterations, but the loop to merge it with has {other}")));
            }
            schedule.require(&[HasFixedRange(link, siblings)])?;
            values.set(&old.var, (&new.var).into());
        }
        schedule.require(&[HasNoJumpOut(path, &path.the_loop()?.body)])?;
        bodies.push((position, substituted(path, &path.the_loop()?.body, &mut values)?));
    }
    require_free_way(schedule, &last.up_to(depth), siblings, &bodies)?;

    let mut body: Body = bodies.iter().flat_map(|(_, body)| body.clone()).collect();
    for (offset, new) in merged.iter().enumerate().rev() {
        body = vec![Loop { body, ..new.clone() }.at(last.at(depth + offset).origin)];
    }
    let mut patch = Patch::default();
    patch.replace(last.at(depth), body);
    paths.iter().for_each(|path| _ = patch.replace(path.at(depth), []));
    schedule.commit(first, patch.apply(&first.model.function))?;

    let handles: Vec<Datum> = merged.iter().map(|new| schedule.loop_handle(first, &new.var)).collect();
    let nest = handles.iter().map(|handle| schedule.find(handle)).collect::<Outcome<Vec<Path>>>()?;
    for (position, earlier) in &bodies {
        for (_, later) in bodies.iter().filter(|(other, _)| other > position) {
            schedule.require(&[MayShareLoops(&nest, [earlier, later])])?;
        }
    }
    Ok(handles.last().cloned().unwrap_or(Datum::NONE))
}

/// The loops from this depth down to the path's own.
fn chain(path: &Path, depth: usize) -> Outcome<Vec<Path>> {
    path.perfect_nest(depth)?;
    let links: Vec<Path> = (depth..=path.depth()).map(|depth| path.up_to(depth)).collect();
    links.iter().try_for_each(|link| replaceable(link).map(drop))?;
    Ok(links)
}

/// On its way to the merged loop, no nest may pass a statement that it depends on, or that may skip it.
fn require_free_way(
    schedule: &mut Schedule,
    target: &Path,
    siblings: &[Stmt],
    bodies: &[(usize, Body)],
) -> Outcome<()> {
    let destination = bodies.last().map_or(0, |(position, _)| *position);
    let parent = target.up_to(target.depth() - 1);
    for (position, _) in bodies {
        let moved = parent.child(&siblings[*position]);
        let way = (*position).min(destination)..(*position).max(destination);
        for index in way.filter(|index| bodies.iter().all(|(merged, _)| merged != index)) {
            schedule.require(&[HasNoJumpOut(&parent, &siblings[index..=index]), MaySwap(&moved, &siblings[index])])?;
        }
    }
    Ok(())
}

/// With the loop that comes next.
fn offers(cursor: &Cursor) -> Vec<Offer> {
    let (path, parent) = (&cursor.path, cursor.path.up_to(cursor.path.depth().saturating_sub(1)));
    let next = path.suite(path.depth()).iter().skip_while(|stmt| !stmt.is(&path.stmt)).nth(1);
    let next = next.filter(|next| cursor.as_loop().is_some() && next.as_loop().is_some());
    let offer = |next: &Stmt| {
        Offer::new(
            format!("merge {} with the next loop, {}", path.name(), name(next)),
            [place(path), place(&parent.child(next))],
        )
    };
    next.map(offer).into_iter().collect()
}
