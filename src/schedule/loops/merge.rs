//! Runs the bodies of separate loops of equal extent in one loop, where the last one named stood. The loops around each,
//! as far out as what they share, are merged too.
//!
//! ```text
//! for i in range(8): B[i] = 1     =>     for i_m in range(8):
//! for j in range(8): C[j] = 2                B[i_m] = 1
//! sch.merge(i, j)                            C[i_m] = 2
//! ```

use super::replaceable;
use crate::ir::invocation::Datum;
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Body, Loop, Stmt, StmtKind};
use crate::ir::walk::for_each_use;
use crate::ir::{Buffer, Symbol, Var};
use crate::kernel::accesses::{self, exposes};
use crate::print;
use crate::schedule::args::Args;
use crate::schedule::build::substituted;
use crate::schedule::hazards;
use crate::schedule::menu::{Cursor, Offer, place};
use crate::schedule::patch::Patch;
use crate::schedule::path::{describe, name};
use crate::schedule::{Outcome, Path, Primitive, Schedule};

pub const PRIMITIVE: Primitive =
    Primitive { name: "merge", doc: "Runs the bodies of separate loops in one.", params: &["*loops"], apply, offers };

fn apply(schedule: &mut Schedule, args: &Args) -> Outcome {
    let paths = schedule.loops_at(args, "*loops")?;
    let [first, .., last] = &paths[..] else { return Err(args.needs("loops", "at least two loops")) };
    let depth = paths.iter().map(|path| path.shared_depth(first)).min().unwrap_or(0);
    let siblings: Vec<&Stmt> = depth.checked_sub(1).map_or(Vec::new(), |parent| first.at(parent).children().collect());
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
        let position = position.filter(is_apart).filter(|_| !matches!(first.at(depth - 1).kind, StmtKind::If(_)));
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
            values.set(&old.var, (&new.var).into());
        }
        hazards::check_statements(&path.stmt)?;
        bodies.push((position, substituted(path, &path.the_loop()?.body, &mut values)?));
    }
    check_order(&last.up_to(depth), &merged, &siblings, &bodies)?;

    let mut body: Body = bodies.into_iter().flat_map(|(_, body)| body).collect();
    for (offset, new) in merged.iter().enumerate().rev() {
        body = vec![Loop { body, ..new.clone() }.at(last.at(depth + offset).origin)];
    }
    let mut patch = Patch::default();
    patch.replace(last.at(depth), body);
    paths.iter().for_each(|path| _ = patch.replace(path.at(depth), []));
    schedule.commit(first, patch.apply(&first.function))?;
    Ok(merged.last().map_or(Datum::NONE, |innermost| schedule.loop_handle(first, &innermost.var)))
}

/// The loops from this depth down to the path's own.
fn chain(path: &Path, depth: usize) -> Outcome<Vec<Path>> {
    path.check_perfect_nest(depth)?;
    let links: Vec<Path> = (depth..=path.depth()).map(|depth| path.up_to(depth)).collect();
    links.iter().try_for_each(|link| replaceable(link).map(drop))?;
    Ok(links)
}

/// No body may overtake one that it depends on, nor pass such a statement on its way to the merged loop.
fn check_order(target: &Path, merged: &[Loop], siblings: &[&Stmt], bodies: &[(usize, Body)]) -> Outcome<()> {
    let nest = hazards::nest(target, merged.iter().collect());
    let destination = bodies.last().map_or(0, |(position, _)| *position);
    for (rank, (position, body)) in bodies.iter().enumerate() {
        let own = siblings[*position];
        for (index, other) in siblings.iter().enumerate().filter(|(index, _)| index != position) {
            let merged_rank = bodies.iter().position(|(merged, _)| *merged == index);
            let is_passed = merged_rank.is_none() && (index < *position) != (index < destination);
            let is_hidden = |buffer: &Buffer| exposes(own, buffer) || exposes(*other, buffer);
            if let Some(buffer) =
                conflicts(own, other).into_iter().find(|buffer| is_passed || merged_rank.is_some() && is_hidden(buffer))
            {
                let problem =
                    format!("shares `{}` with {}, and merging may change their order", buffer.name, describe(own));
                return Err(target.child(other).refuse(problem));
            }
            if is_passed
                && other.any(&mut |stmt| {
                    matches!(
                        stmt.kind,
                        StmtKind::Opaque { .. } | StmtKind::Return(_) | StmtKind::Break | StmtKind::Continue
                    )
                })
            {
                return Err(target.child(other).refuse(format!("may depend on when {} runs", describe(own))));
            }
            if let Some(later) = merged_rank.filter(|_| index > *position) {
                let hazard = nest.fusion_hazard(body, &bodies[later].1, later < rank);
                hazards::refuse(target, &nest, hazard, "merging the loops would reverse that")?;
            }
        }
    }
    Ok(())
}

/// The buffers that both statements use, and that one may write.
fn conflicts(one: &Stmt, other: &Stmt) -> Vec<Buffer> {
    let buffers = |stmt: &Stmt| {
        let mut found = Vec::new();
        for_each_use(stmt, |symbol| {
            if let Symbol::Buffer(buffer) = symbol
                && !found.contains(&buffer)
            {
                found.push(buffer);
            }
        });
        found
    };
    let theirs = buffers(other);
    let mut shared: Vec<Buffer> = buffers(one).into_iter().filter(|buffer| theirs.contains(buffer)).collect();
    if !shared.is_empty() {
        let both = vec![one.clone(), other.clone()];
        let listed = accesses::of(&both).list;
        shared.retain(|buffer| {
            exposes(&both, buffer) || listed.iter().any(|access| access.is_write && access.buffer == *buffer)
        });
    }
    shared
}

/// With the loop that comes next.
fn offers(cursor: &Cursor) -> Vec<Offer> {
    let (path, parent) = (&cursor.path, cursor.path.up_to(cursor.path.depth().saturating_sub(1)));
    let next = parent.stmt.children().skip_while(|stmt| !stmt.is(&path.stmt)).nth(1);
    let next = next.filter(|next| cursor.as_loop().is_some() && next.as_loop().is_some());
    let offer = |next: &Stmt| {
        Offer::new(
            format!("merge {} with the next loop, {}", path.name(), name(next)),
            [place(path), place(&parent.child(next))],
        )
    };
    next.map(offer).into_iter().collect()
}
