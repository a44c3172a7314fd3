//! The primitives that change loops, and what several of them need.

pub mod add_unit_loop;
pub mod annotate;
pub mod bind;
mod bindings;
pub mod fuse;
pub mod loop_partition;
pub mod merge;
pub mod parallel;
pub mod reorder;
pub mod split;
pub mod tile;
pub mod unannotate;
pub mod unroll;
pub mod vectorize;

use super::path::{Role, describe};
use super::scope::Scope;
use super::stage::check_elementwise_or_reducing;
use super::{Outcome, Path, Schedule, hazards};
use crate::ir::invocation::Datum;
use crate::ir::tir::{Axis, AxisKind, Loop, LoopKind, Stmt, StmtKind};
use crate::ir::walk::uses_var;
use crate::ir::{PrimExpr, Var};
use crate::kernel::accesses::loads;

/// The loop, if it only counts from zero to a fixed extent, so that other loops can take its place.
fn replaceable(path: &Path) -> Outcome<&Loop> {
    fn leaves(stmt: &Stmt) -> bool {
        match stmt.kind {
            StmtKind::For(_) | StmtKind::While { .. } => false,
            _ => matches!(stmt.kind, StmtKind::Break) || stmt.children().any(leaves),
        }
    }

    let old = path.the_loop()?;
    let mut changes_extent =
        |stmt: &Stmt| matches!(&stmt.kind, StmtKind::Store { buffer, .. } if loads(&old.range.extent, buffer));
    Err(path.refuse(match old.kind {
        LoopKind::Thread(_) => "is bound to threads",
        _ if !old.annotations.is_empty() => "has annotations",
        _ if !old.range.min.is_zero() && path.analyzer().equal(&old.range.min, &PrimExpr::literal(0)) != Some(true) => {
            "does not start at zero"
        }
        _ if old.step.is_some() => "has a step",
        _ if old.body.iter().any(leaves) => "holds a `break`, which would not leave all of the new loops",
        _ if path.stmt.any(&mut changes_extent) => "reads its extent from a buffer that it writes",
        _ => return Ok(old),
    }))
}

/// The axes that a loop's variable is bound to, each with its block.
pub fn drives(path: &Path) -> Vec<(Path, Axis)> {
    let is_own = |var: &Var| path.stmt.as_loop().is_some_and(|inner| inner.var == *var);
    let blocks = path.child_blocks();
    let axes = blocks.iter().flat_map(|block| block.axes().iter().map(move |axis| (block, axis)));
    axes.filter(|(_, axis)| uses_var(&axis.value, is_own)).map(|(block, axis)| (block.clone(), axis.clone())).collect()
}

fn set_kind(schedule: &mut Schedule, path: &Path, kind: LoopKind) -> Outcome {
    let old = path.the_loop()?;
    if old.kind != kind {
        schedule.commit(path, path.replaced(Loop { kind, ..old.clone() }.at(path.stmt.origin)))?;
    }
    Ok(Datum::NONE)
}

/// Gives a loop a kind that runs its iterations at once.
fn make_concurrent(schedule: &mut Schedule, path: &Path, kind: LoopKind) -> Outcome {
    let may_reduce = matches!(&kind, LoopKind::Thread(tag) if tag.starts_with("threadIdx"));
    for (block, axis) in drives(path) {
        if axis.kind != AxisKind::Spatial && !(may_reduce && axis.kind == AxisKind::Reduce) {
            let (kind, name, block) = (axis.kind.name(), &axis.var.name, describe(&block.stmt));
            return Err(
                path.refuse(format!("runs the {kind} axis `{name}` of {block}, whose steps cannot run at once"))
            );
        }
    }
    let scopes: Vec<Scope> = path.child_blocks().into_iter().map(Scope::of).collect();
    for Scope { root: block, .. } in &scopes {
        check_elementwise_or_reducing(block)?;
        // TVM also wants one writer of each output among the blocks inside these.
        for region in block.regions(Role::Write) {
            let inner = scopes.iter().find(|inner| inner.users(Role::Write, &region.buffer).next().is_some());
            inner.map(|inner| inner.only_writer(&region.buffer)).transpose()?;
        }
    }
    hazards::check_statements(&path.stmt)?;
    hazards::concurrency(&kind).map_or(Ok(()), |how| hazards::check_race(path, how))?;
    set_kind(schedule, path, kind)
}
