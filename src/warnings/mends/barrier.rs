//! Puts a barrier between the two accesses of a race.

use std::sync::Arc;

use crate::diagnostic::Rule;
use crate::dialect::Dialect;
use crate::ir::tir::{Body, PrimFunc, Stmt, StmtKind};
use crate::ir::walk::{Node, Walker, each};
use crate::ir::{Definition, Origin, PrimExpr, PrimKind, equal};
use crate::kernel::collective::{Pipeline, block_barrier};
use crate::kernel::uniform::is_reached_together;
use crate::kernel::{Model, launch};
use crate::ops::intrinsics::storage_sync_defaults;
use crate::warnings::{Fault, simulation};

/// Tries one before the later access and before each statement around it, outermost first, since those run less often.
pub fn with_barrier(kernel: &Arc<PrimFunc>, fault: &Fault, dialect: Dialect) -> Option<(String, Definition)> {
    let is_same =
        |other: &Fault| other.rule == Rule::Race && other.origin == fault.origin && other.related == fault.related;
    if fault.rule != Rule::Race || !simulation::check(kernel).iter().any(is_same) {
        return None;
    }
    let barrier = match launch::has_tirx(kernel) {
        true => block_barrier(Pipeline::Tirx),
        false => with_defaults(block_barrier(Pipeline::Default), dialect),
    };
    let path = launch::launches(kernel).into_iter().find_map(|launch| path_to(launch, fault.origin))?;
    let is_mended = |new: &Arc<PrimFunc>| {
        !simulation::check(new).iter().any(|left| is_same(left) || left.rule == Rule::DivergentBarrier)
    };
    let candidate = |before: &Stmt| Arc::new(PrimFunc::rewritten(kernel, &mut Inserter { before, barrier: &barrier }));
    // Outside the innermost loop that is bound to threads, there are no threads to wait.
    let first = path.iter().rposition(|stmt| launch::starts_launch(stmt))? + 1;
    let mut candidates = path[first..].iter().map(|before| candidate(before));
    let mended = candidates.find(|new| all_reach(new, &barrier) && is_mended(new))?;
    Some(("Insert a barrier between the two accesses".into(), Definition::Prim(mended)))
}

/// Whether all the threads of a block reach the new barrier. A simulation tries only some sizes, and may end early.
fn all_reach(kernel: &Arc<PrimFunc>, barrier: &PrimExpr) -> bool {
    let model = Model::with_thread_loops(kernel);
    let is_new = |stmt: &Stmt| {
        !stmt.origin.is_written() && matches!(&stmt.kind, StmtKind::Eval(call) if equal::same(call, barrier))
    };
    launch::launches(&model.function)
        .into_iter()
        .all(|launch| !launch.any(&mut |stmt| is_new(stmt) && !is_reached_together(&model, launch, stmt)))
}

/// A call to `T.tvm_storage_sync` as it is read back.
fn with_defaults(barrier: PrimExpr, dialect: Dialect) -> PrimExpr {
    match barrier.kind() {
        Some(PrimKind::Intrinsic(name, scope)) if dialect.flagged => {
            PrimExpr::intrinsic(name, [&scope[..], &storage_sync_defaults()].concat(), barrier.dtype())
        }
        _ => barrier,
    }
}

/// The statements from this one down to that on a line.
fn path_to(stmt: &Stmt, origin: Origin) -> Option<Vec<&Stmt>> {
    let mut path = match stmt.origin.shares_line(origin) {
        true => Vec::new(),
        false => stmt.children().find_map(|child| path_to(child, origin))?,
    };
    path.insert(0, stmt);
    Some(path)
}

struct Inserter<'a> {
    before: &'a Stmt,
    barrier: &'a PrimExpr,
}

impl Walker for Inserter<'_> {
    fn prim(&mut self, _: &PrimExpr) -> Option<PrimExpr> {
        None
    }

    fn body(&mut self, body: &[Stmt]) -> Option<Body> {
        let Some(position) = body.iter().position(|stmt| stmt.is(self.before)) else {
            return each(body, |stmt| self.stmt(stmt));
        };
        let mut body = body.to_vec();
        body.insert(position, Stmt::new(StmtKind::Eval(self.barrier.clone()), Origin::none()));
        Some(body)
    }
}
