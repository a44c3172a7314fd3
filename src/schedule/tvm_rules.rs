//! The forms that TVM's primitives ask for. A step that TVM refuses is refused here too, so that a schedule which is
//! found here replays there. Nothing in this file vouches for results: that is the job of [`legality`](super::legality).

use super::path::{Role, describe};
use super::scope::Scope;
use super::{Outcome, Path};
use crate::arith::{self, Analyzer, IterMap, NotAffine};
use crate::ir::tir::{AxisKind, Loop, LoopKind, Range, Region, Stmt, StmtKind};
use crate::ir::walk::uses_var;
use crate::ir::{PrimExpr, Var};
use crate::kernel::accesses::{Access, Evidence};
use crate::kernel::bindings::values;
use crate::kernel::context::Frame;
use crate::kernel::flow;

/// The loop, if it only counts from zero, so that other loops can take its place.
pub fn replaceable(path: &Path) -> Outcome<&Loop> {
    let old = path.the_loop()?;
    let starts_at_zero = || path.analyzer().equal(&old.range.min, &PrimExpr::literal(0)) == Some(true);
    Err(path.refuse(match old.kind {
        LoopKind::Thread(_) => "is bound to threads",
        _ if !old.annotations.is_empty() => "has annotations",
        _ if !old.range.min.is_zero() && !starts_at_zero() => "does not start at zero",
        _ if old.step.is_some() => "has a step",
        _ => return Ok(old),
    }))
}

fn axis_kinds(stage: &Path, allowed: &[AxisKind]) -> Outcome<()> {
    match stage.axes().iter().find(|axis| !allowed.contains(&axis.kind)) {
        Some(axis) => Err(stage.refuse(format!("has the {} axis `{}`", axis.kind.name(), axis.var.name))),
        None => Ok(()),
    }
}

/// Spatial axes alone, and no buffer that is both read and written.
pub fn elementwise(stage: &Path) -> Outcome<()> {
    axis_kinds(stage, &[AxisKind::Spatial])?;
    match stage.regions(Role::Write).iter().find(|region| stage.uses(Role::Read, &region.buffer)) {
        Some(region) => Err(stage.refuse(format!("reads `{}`, which it also writes", region.buffer.name))),
        None => Ok(()),
    }
}

/// Whether a block's axes are splits and fusions of these loops, within its predicate. TVM looks at the predicate
/// only when it reads a program, and so not in a block that a step has made, such as the first stage of `rfactor`.
pub fn affine_binding(stmt: &Stmt, loops: &[(Var, Range)], known: &Analyzer) -> Result<(), NotAffine> {
    let Some(block) = stmt.as_block() else { return Ok(()) };
    let predicate: Vec<PrimExpr> = block.predicate.iter().map(|predicate| predicate.value.clone()).collect();
    let under = |predicate: &[PrimExpr]| IterMap::new(known, &values(&block.axes), loops, predicate).map(drop);
    under(&predicate).or_else(|problem| if stmt.origin.is_written() { Err(problem) } else { under(&[]) })
}

fn reducing(stage: &Path) -> Outcome<()> {
    let block = stage.the_block()?;
    if block.init.is_none() {
        return Err(stage.refuse("has no `T.init`, so it is not a whole reduction"));
    }
    axis_kinds(stage, &[AxisKind::Spatial, AxisKind::Reduce])?;
    let loops = stage.sweep(stage.scope_depth()).loops;
    if !loops.is_empty() && affine_binding(&stage.stmt, &loops, &stage.context(stage.scope_depth())).is_err() {
        return Err(stage.refuse("has axes that are not bound to splits and fusions of its loops"));
    }
    let is_reduced = |var: &Var| block.axes.iter().any(|axis| axis.var == *var && axis.kind == AxisKind::Reduce);
    let mut scatters =
        |stmt: &Stmt| matches!(&stmt.kind, StmtKind::Store { indices, .. } if uses_var(indices, is_reduced));
    if block.body.iter().any(|stmt| stmt.any(&mut scatters)) {
        return Err(stage.refuse("indexes what it writes with a reduction axis"));
    }
    Ok(())
}

pub fn elementwise_or_reducing(stage: &Path) -> Outcome<()> {
    let reduces = stage.the_block()?.init.is_some() || stage.axes().iter().any(|axis| axis.kind == AxisKind::Reduce);
    elementwise(stage).or_else(|refusal| if reduces { reducing(stage) } else { Err(refusal) })
}

/// The only writer of its outputs.
fn dominant(scope: &Scope, stage: &Path) -> Outcome<()> {
    stage.regions(Role::Write).iter().try_for_each(|region| scope.only_writer(&region.buffer).map(drop))
}

pub fn complete_block(scope: &Scope, stage: &Path) -> Outcome<()> {
    elementwise(stage)?;
    dominant(scope, stage)
}

pub fn reduction_block(scope: &Scope, stage: &Path) -> Outcome<()> {
    reducing(stage)?;
    dominant(scope, stage)
}

pub fn complete_or_reduction_block(scope: &Scope, stage: &Path) -> Outcome<()> {
    elementwise_or_reducing(stage)?;
    dominant(scope, stage)
}

pub fn not_an_output(scope: &Scope, stage: &Path) -> Outcome<()> {
    let Some(buffer) = scope.output(stage) else { return Ok(()) };
    Err(stage.refuse(format!("writes `{}`, which is an output, so all of it must still be stored", buffer.name)))
}

/// In a pipeline, data only flows forwards, and whatever a block reads its producers have written.
pub fn pipeline(scope: &Scope) -> Outcome<()> {
    for stage in &scope.stages {
        for region in stage.regions(Role::Write) {
            if let Some(reader) = scope.earlier(Role::Read, &region.buffer, stage).next() {
                return Err(stage.refuse(format!(
                    "overwrites `{}` after {} reads it, so the blocks here form no pipeline",
                    region.buffer.name,
                    describe(&reader.stmt)
                )));
            }
        }
    }
    scope.stages.iter().try_for_each(|stage| region_cover(scope, stage))
}

/// In each iteration of the loops that a block shares with a producer, that producer writes what the block reads.
pub fn region_cover(scope: &Scope, reader: &Path) -> Outcome<()> {
    let accesses = reader.model.accesses();
    for region in reader.regions(Role::Read) {
        let storage = reader.model.memory().storage(&region.buffer);
        let writers: Vec<&Path> = scope.earlier(Role::Write, &region.buffer, reader).collect();
        let Some(nearest) = writers.last() else { continue };
        let depth = accesses.outside(reader.at(nearest.shared_depth(reader))).depth();
        let is_unwritten = |read: &Access| {
            let is_covered = || flow::coverage(accesses, &as_tvm_sees_it(read, &writers), depth).is_proved();
            !read.is_write && read.storage == storage && read.evidence != Evidence::Possible && !is_covered()
        };
        // TVM takes a region whose size is not a number to cover nothing.
        let is_sized = |writer: &&Path| {
            let mut ranges = writer.regions_of(Role::Write, &region.buffer).flat_map(|own| &own.ranges);
            ranges.all(|range| arith::present_value(&range.extent).is_some())
        };
        // It takes a block that only declares a write at its word.
        let is_stored = accesses.to(&storage).any(|access| access.is_write);
        if !writers.iter().any(is_sized) || is_stored && accesses.under(&reader.stmt).iter().any(is_unwritten) {
            let writer = describe(&nearest.stmt);
            return Err(reader.refuse(format!(
                "may read elements of `{}` that {writer} has not written by then",
                region.buffer.name
            )));
        }
    }
    Ok(())
}

/// TVM takes every read to be in bounds, and no size to be such that a producer does not run.
fn as_tvm_sees_it(read: &Access, writers: &[&Path]) -> Access {
    let whole = read.buffer.iter().flat_map(|buffer| Region::whole(buffer).ranges);
    let in_bounds = whole.zip(&read.element).flat_map(|(range, index)| range.contains(index));
    let loops = writers.iter().flat_map(|writer| writer.loops_from(writer.scope_depth()));
    let not_empty = loops.map(|outer| PrimExpr::literal(0).less(&outer.range.extent));
    let guards = writers.iter().flat_map(|writer| writer.fixed_guards());
    let facts = in_bounds.chain(not_empty).chain(guards);
    let context = facts.fold(read.context.clone(), |context, fact| context.with(Frame::Fact(fact)));
    Access { context, ..read.clone() }
}
