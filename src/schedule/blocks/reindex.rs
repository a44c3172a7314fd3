//! Puts a buffer between a block and one that it uses, indexed by the block's axes alone.
//!
//! ```text
//! C[i, j] = A[j * 2, i]     =>     A_reindex[v0, v1] = A[v1 * 2, v0]
//!                                  C[i, j] = A_reindex[i, j]
//! sch.reindex(C, "A")
//! ```

use super::inlining::loads_replaced;
use crate::arith::IterReader;
use crate::arith::present_value;
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Axis, AxisKind, Region, StmtKind};
use crate::ir::walk::{defined_vars, used_vars};
use crate::ir::{Buffer, BufferData, Origin, PrimExpr, Var, equal};
use crate::kernel::accesses::{Access, is_among};
use crate::kernel::bindings::domains;
use crate::kernel::effects::is_speculatable;
use crate::kernel::footprint::is_in_bounds;
use crate::schedule::args::Args;
use crate::schedule::build;
use crate::schedule::legality::Obligation::{
    IsWrittenBeforeRead, ReadsNothingUnset, RegionsHold, RunsWholeDomain, StaysInDomain,
};
use crate::schedule::legality::Uses;
use crate::schedule::menu::{Cursor, Offer, place, value};
use crate::schedule::patch::Patch;
use crate::schedule::path::Role;
use crate::schedule::scope::Scope;
use crate::schedule::{Outcome, Path, Primitive, Schedule, tvm_rules};
use crate::validate::Code;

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
    tvm_rules::pipeline(&scope)?;
    let uses = if role == Role::Read { Uses::WritesTo(&buffer) } else { Uses::AllOf(&buffer) };
    schedule.require(&[RegionsHold(&scope, &path, uses), StaysInDomain(&path)])?;
    let mut analyzer = domains(path.axes()).analyzer(&path.context(scope.depth()));
    let units = path.axes().iter().filter(|axis| axis.domain.extent.is_one());
    let mut units = Substitution::of(units.map(|axis| (axis.var.clone(), axis.domain.min.clone())));
    let tidy = |index: &PrimExpr| {
        Some(analyzer.shorten(&units.apply(index))).filter(|short| short.as_int().is_none()).unwrap_or(index.clone())
    };
    let indices: Vec<PrimExpr> = only_access(&path, &buffer)?.iter().map(tidy).collect();
    let used = used_vars(&indices);
    let covered: Vec<Axis> = path.axes().iter().filter(|axis| used.contains(&axis.var)).cloned().collect();
    may_copy_outside_nest(&path, &buffer, &indices, &covered, role)?;

    let mut known = path.context(scope.depth());
    let mut size = |end: PrimExpr| {
        let is_size = present_value(&end).map_or_else(|| known.at_most(&0.into(), &end), |present| present >= 0);
        if is_size { end } else { end.max(0) }
    };
    let shape = covered.iter().map(|axis| size(axis.domain.end())).collect();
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
    schedule.commit(
        &path,
        patch.replace(&path.stmt, [turned]).allocate(&scope.root.stmt, &copy).apply(&path.model.function),
    )?;

    let handle = schedule.handle_on(&path, &stage);
    match role {
        // If the block makes every read that the copy makes, none of them is a new fault.
        Role::Read if makes_every_read(&path, &buffer) => {}
        Role::Read => {
            let mut analyzer = domains(&covered).analyzer(&path.context(scope.depth()));
            if !is_in_bounds(&mut analyzer, &buffer, &Region::of_element(&buffer, &indices).ranges)
                || !is_speculatable(&indices)
            {
                let problem = format!(
                    "reads `{}` under a condition, and a copy without it may read outside the buffer",
                    buffer.name
                );
                return Err(path.refuse_as(Code::Unproved, problem));
            }
            schedule.require(&[ReadsNothingUnset(&schedule.find(&handle)?)])?;
        }
        Role::Write => {
            let writer = schedule.refind(&path)?;
            schedule.require(&[IsWrittenBeforeRead(&writer, [&copy, &buffer])])?;
        }
    }
    Ok(handle)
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
    let is_plain =
        path.child_blocks().is_empty() && block.matches.is_empty() && !path.model.memory().is_aliased(buffer);
    let only = found.first().filter(|first| is_plain && found.iter().all(|other| equal::same(*first, other)));
    only.cloned().ok_or_else(|| path.refuse(format!("must use `{}` directly, and at one place only", buffer.name)))
}

fn makes_every_read(path: &Path, buffer: &Buffer) -> bool {
    let accesses = path.model.accesses();
    let depth = accesses.inside(&path.stmt).depth();
    let mut known = path.context(path.scope_depth());
    let is_never_empty =
        |axis: &Axis| known.entails(&PrimExpr::literal(0).less(axis.domain.extent.at_present_values()));
    RunsWholeDomain(path).holds()
        && path.axes().iter().all(is_never_empty)
        && accesses.under(&path.stmt).iter().any(|access| access.is_to(buffer) && access.context.depth() == depth)
}

/// The copy runs over the whole domains of the covered axes, before or after the block's nest.
fn may_copy_outside_nest(
    path: &Path,
    buffer: &Buffer,
    indices: &[PrimExpr],
    covered: &[Axis],
    role: Role,
) -> Outcome<()> {
    let depth = path.scope_depth();
    let nest = path.at(depth);
    let memory = path.model.memory();
    let accesses = path.model.accesses();
    let local = defined_vars(nest);
    let is_covered = |var: &Var| covered.iter().any(|axis| axis.var == *var);
    if let Some(var) = used_vars(&indices.to_vec()).iter().find(|var| local.contains(var) && !is_covered(var)) {
        return Err(path.refuse(format!("indexes `{}` with `{}`, which is no axis", buffer.name, var.name)));
    }
    if indices.iter().any(|index| !index.dtype().is_scalar()) {
        return Err(path.refuse(format!("uses `{}` a vector at a time", buffer.name)));
    }
    if !memory.is_invariant(&indices.to_vec(), std::slice::from_ref(nest)) {
        return Err(path.refuse_as(Code::DependsOnData, format!("indexes `{}` with what its nest writes", buffer.name)));
    }
    let own = accesses.under(&path.stmt);
    let conflicts = |other: &&Access| match role {
        Role::Read => other.is_write,
        Role::Write => !is_among(other, own),
    };
    if let Some(other) =
        accesses.of_stmt(nest).iter().filter(|other| other.storage == memory.storage(buffer)).find(conflicts)
    {
        let problem = format!("uses `{}` inside the nest, where a copy outside it would be out of date", buffer.name);
        return Err(path.child(&other.stmt).refuse_as(Code::ChangesResults, problem));
    }
    if let Some(loops) = path.scope_loops().last() {
        loops.perfect_nest(depth)?;
    }
    let reader = IterReader::new(&path.context(depth), &domains(covered).loops, &[]);
    let are_apart = covered.iter().all(|axis| axis.kind == AxisKind::Spatial)
        && reader.is_some_and(|mut reader| reader.undetermined(indices).is_empty());
    if role == Role::Write && !are_apart {
        let problem =
            format!("may write one element of `{}` from instances that the copy would keep apart", buffer.name);
        return Err(path.refuse_as(Code::Unproved, problem));
    }
    Ok(())
}

fn offers(cursor: &Cursor) -> Vec<Offer> {
    let Some((role, index, buffer)) = cursor.pointed() else { return Vec::new() };
    vec![Offer::new(
        format!("index {} by the axes of {}", buffer.name, cursor.path.name()),
        [place(&cursor.path), value(role.argument(index))],
    )]
}
