//! Puts a buffer between a block and one that it uses, indexed by the block's axes alone.
//!
//! ```text
//! C[i, j] = A[j * 2, i]     =>     A_reindex[v0, v1] = A[v1 * 2, v0]
//!                                  C[i, j] = A_reindex[i, j]
//! sch.reindex(C, "A")
//! ```

use super::caching::check_overwrites;
use super::inlining::loads_replaced;
use crate::arith::IterReader;
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Axis, AxisKind, Block, Region, StmtKind};
use crate::ir::walk::used_vars;
use crate::ir::{Buffer, BufferData, Origin, PrimExpr, equal};
use crate::kernel::accesses::{self, exposes};
use crate::kernel::footprint::{is_in_bounds, points};
use crate::schedule::args::Args;
use crate::schedule::build;
use crate::schedule::menu::{Cursor, Offer, place, value};
use crate::schedule::patch::Patch;
use crate::schedule::path::Role;
use crate::schedule::scope::Scope;
use crate::schedule::stage::{check_reduces_in_order, check_whole_domain, domains};
use crate::schedule::{Outcome, Path, Primitive, Schedule};

pub const PRIMITIVE: Primitive = Primitive {
    name: "reindex",
    doc: "Gives a block a copy of a buffer that is indexed by its axes alone.",
    params: &["block", "buffer"],
    apply,
    offers,
};

fn apply(schedule: &mut Schedule, args: &Args) -> Outcome {
    let (path, buffer, role) = schedule.buffer_at(args)?;
    let scope = Scope::of_stage(&path)?;
    scope.check_pipeline(schedule)?;
    scope.check_declared(if role == Role::Read { Role::Write } else { Role::Read }, [&buffer])?;
    let mut analyzer = domains(path.axes()).analyzer(&path.context(scope.depth()));
    let units = path.axes().iter().filter(|axis| axis.domain.extent.is_one());
    let mut units = Substitution::of(units.map(|axis| (axis.var.clone(), axis.domain.min.clone())));
    let tidy = |index: &PrimExpr| {
        Some(analyzer.shorten(&units.apply(index))).filter(|short| short.as_int().is_none()).unwrap_or(index.clone())
    };
    let indices: Vec<PrimExpr> = only_access(&path, &buffer)?.iter().map(tidy).collect();
    let used = used_vars(&indices);
    let covered: Vec<Axis> = path.axes().iter().filter(|axis| used.contains(&axis.var)).cloned().collect();
    check(&scope, &path, &Region::of_element(&buffer, &indices), &covered, role)?;

    let shape = covered.iter().map(|axis| axis.domain.end()).collect();
    let copy: Buffer =
        BufferData { strides: Vec::new(), ..build::buffer_like(&buffer, format!("{}_reindex", buffer.name), shape) }
            .into();
    let (loops, axes) = build::grid("ax", covered.iter().map(|axis| axis.domain.clone()));
    let own = build::vars_of(&axes);
    let theirs = Substitution::of(covered.iter().map(|axis| axis.var.clone()).zip(own.iter().cloned())).apply(&indices);
    let (target, store) = match role {
        Role::Read => (&copy, build::store(&copy, &own, PrimExpr::load(&buffer, theirs))),
        Role::Write => (&buffer, build::store(&buffer, &theirs, PrimExpr::load(&copy, own))),
    };
    let stage = build::block(format!("{}_reindex", target.name), axes, vec![store]).at(Origin::none());
    let turned = build::redirected(&path, &path.stmt, [&buffer, &copy], |_| build::vars_of(&covered))?;
    let (mut patch, nest) = (Patch::default(), build::nested(loops, stage.clone()));
    match role {
        Role::Read => patch.before(path.at(scope.depth()), nest),
        Role::Write => patch.after(path.at(scope.depth()), nest),
    };
    schedule
        .commit(&path, patch.replace(&path.stmt, [turned]).allocate(&scope.root.stmt, &copy).apply(&path.function))?;
    Ok(schedule.handle_on(&path, &stage))
}

/// The indices at which a block of plain statements uses a buffer, if they are the same everywhere.
fn only_access(path: &Path, buffer: &Buffer) -> Outcome<Vec<PrimExpr>> {
    let (block, mut found) = (path.the_block()?, Vec::<Vec<PrimExpr>>::new());
    path.stmt.any(&mut |stmt| {
        if let StmtKind::Store { buffer: target, indices, .. } = &stmt.kind
            && target == buffer
        {
            found.push(indices.to_vec());
        }
        false
    });
    loads_replaced(&path.stmt, buffer, |at| {
        found.push(at.to_vec());
        None
    });
    let is_plain = path.child_blocks().is_empty() && block.matches.is_empty() && !exposes(&path.stmt, buffer);
    let only = found.first().filter(|first| is_plain && found.iter().all(|other| equal::same(*first, other)));
    only.cloned().ok_or_else(|| path.refuse(format!("must use `{}` directly, and at one place only", buffer.name)))
}

/// The copy runs over the whole domains of the covered axes, before or after the block's nest.
fn check(scope: &Scope, path: &Path, element: &Region, covered: &[Axis], role: Role) -> Outcome<()> {
    let (buffer, inner) = (&element.buffer, accesses::of(&path.the_block()?.body).list);
    let outer = path.sweep(scope.depth());
    let mut others = inner
        .iter()
        .filter(|access| access.buffer == *buffer)
        .flat_map(|access| &access.context.loops)
        .chain(&outer.loops);
    if let Some((var, _)) = others.find(|(var, _)| used_vars(&element.ranges).contains(var)) {
        return Err(path.refuse(format!("indexes `{}` with `{}`, which is no axis", buffer.name, var.name)));
    }
    let conflicts =
        |other: &&Path| other.uses(Role::Write, buffer) || role == Role::Write && other.uses(Role::Read, buffer);
    let mut nest = scope.stages.iter().filter(|other| other.is_in(path.at(scope.depth())));
    if let Some(other) = nest.find(|other| conflicts(other) && (role == Role::Read || !other.stmt.is(&path.stmt))) {
        return Err(other
            .refuse(format!("uses `{}` inside the nest, where a copy outside it would be out of date", buffer.name)));
    }
    if let Some(loops) = path.scope_loops().last() {
        loops.check_perfect_nest(scope.depth())?;
    }
    let (context, sweep) = (path.context(scope.depth()), domains(covered));
    let is_inside = is_in_bounds(&mut sweep.analyzer(&context), buffer, &element.ranges);
    if role == Role::Read {
        let is_guarded = !outer.conditions.is_empty()
            || inner.iter().any(|access| access.buffer == *buffer && !access.context.conditions.is_empty());
        if is_guarded && !is_inside {
            return Err(path.refuse(format!(
                "reads `{}` under a condition, and a copy without it may read outside the buffer",
                buffer.name
            )));
        }
        return if is_inside { Ok(()) } else { check_whole_domain(path, covered) };
    }
    let starts: Vec<PrimExpr> = element.ranges.iter().map(|range| range.min.clone()).collect();
    let mut reader = IterReader::new(&context, &sweep.loops, &[]);
    if covered.iter().any(|axis| axis.kind != AxisKind::Spatial)
        || reader.as_mut().is_none_or(|reader| !reader.untold(&starts).is_empty())
    {
        return Err(path.refuse(format!(
            "may write one element of `{}` from instances that the copy would keep apart",
            buffer.name
        )));
    }
    if path.the_block()?.init.is_some() {
        check_reduces_in_order(path)?;
    }
    if is_inside && scope.allocates(buffer) && scope.users(Role::Write, buffer).count() == 1 {
        return Ok(());
    }
    check_whole_domain(path, covered)?;
    let own = path.bound(&Region { buffer: buffer.clone(), ranges: points(&starts) });
    let block = Block { predicate: None, ..path.the_block()?.clone() }.at(path.stmt.origin);
    check_overwrites(&Path { stmt: block, ..path.clone() }, &Default::default(), path.depth(), &own)
}

fn offers(cursor: &Cursor) -> Vec<Offer> {
    let Some((role, index, buffer)) = cursor.pointed() else { return Vec::new() };
    vec![Offer::new(
        format!("index {} by the axes of {}", buffer.name, cursor.path.name()),
        [place(&cursor.path), value(role.argument(index))],
    )]
}
