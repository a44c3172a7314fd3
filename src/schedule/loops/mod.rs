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

use super::legality::Obligation::{MayRunAtOnce, RunsToEnd};
use super::path::{Role, describe};
use super::scope::Scope;
use super::{Outcome, Path, Schedule, tvm_rules};
use crate::ir::Var;
use crate::ir::gpu::ThreadAxis;
use crate::ir::invocation::Datum;
use crate::ir::tir::{Axis, AxisKind, Loop, LoopKind, Stmt};
use crate::ir::walk::uses_var;
use crate::kernel::dependence::Concurrency;
use crate::kernel::launch;
use crate::validate::Code;

/// The axes that a loop's variable is bound to, each with its block.
pub fn drives(path: &Path) -> Vec<(Path, Axis)> {
    let is_own = |var: &Var| path.stmt.as_loop().is_some_and(|inner| inner.var == *var);
    let blocks = path.child_blocks();
    let axes = blocks.iter().flat_map(|block| block.axes().iter().map(move |axis| (block, axis)));
    axes.filter(|(_, axis)| uses_var(&axis.value, is_own)).map(|(block, axis)| (block.clone(), axis.clone())).collect()
}

fn set_kind(schedule: &mut Schedule, path: &Path, kind: LoopKind) -> Outcome {
    let old = path.the_loop()?;
    let mut shares_threads =
        |stmt: &Stmt| !stmt.is(&path.stmt) && stmt.as_loop().is_some_and(|own| own.kind == old.kind);
    if old.kind != kind && old.kind.thread_axis().is_some() && path.stmt.any(&mut shares_threads) {
        return Err(path.refuse_as(Code::ChangesResults, "shares out the work of a loop inside it among its threads"));
    }
    if old.kind != kind {
        schedule.commit(path, path.replaced(Loop { kind, ..old.clone() }.at(path.stmt.origin)))?;
    }
    Ok(Datum::NONE)
}

/// Gives a loop a kind that runs its iterations at once.
fn make_concurrent(schedule: &mut Schedule, path: &Path, kind: LoopKind) -> Outcome {
    if kind != LoopKind::Vectorized && launch::has_tirx(&path.model.function) {
        return Err(path.refuse("is in a TIRx kernel, whose threads come from its scope ids alone"));
    }
    let may_reduce = kind.thread_axis().is_some_and(ThreadAxis::is_thread_idx);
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
        tvm_rules::elementwise_or_reducing(block)?;
        // TVM also wants one writer of each output among the blocks inside these.
        for region in block.regions(Role::Write) {
            let inner = scopes.iter().find(|inner| inner.users(Role::Write, &region.buffer).next().is_some());
            inner.map(|inner| inner.only_writer(&region.buffer)).transpose()?;
        }
    }
    if let Some(how) = Concurrency::of(&kind) {
        schedule.require(&[RunsToEnd(path), MayRunAtOnce(path, how)])?;
    }
    set_kind(schedule, path, kind)
}
