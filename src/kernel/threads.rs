//! What goes wrong when several loops of one launch are bound to the same thread axis, since they become one.

use super::accesses::{Access, Evidence, same_element};
use super::context::Frame;
use super::dependence::Meeting;
use super::{Model, memory};
use crate::arith::{self, Solution};
use crate::ir::gpu::ThreadAxis;
use crate::ir::tir::{Axis, AxisKind, LoopKind, Stmt};
use crate::ir::walk::uses_var;
use crate::ir::{BinOp, PrimExpr, Var};

pub enum Hazard<'a> {
    /// The access tells two nested loops apart, but only runs where their variables are equal.
    Diagonal(&'a Access),
    /// The read needs what another thread writes, into its own copy or with no barrier in between.
    Foreign(&'a Access),
}

/// A loop of several iterations that is bound to threads.
struct Bound<'a> {
    var: &'a Var,
    kind: &'a LoopKind,
    depth: usize,
}

fn bound_loops(access: &Access) -> Vec<Bound<'_>> {
    let frames = access.context.frames(0).into_iter().enumerate();
    let bound = frames.filter_map(|(depth, frame)| match frame {
        Frame::Loop(var, range, kind @ LoopKind::Thread(_)) if !range.extent.is_one() => {
            Some(Bound { var, kind, depth })
        }
        _ => None,
    });
    bound.collect()
}

fn binds_an_axis_twice(model: &Model) -> bool {
    let mut kinds = Vec::new();
    let mut repeats = |stmt: &Stmt| {
        let Some(inner) = stmt.as_loop().filter(|inner| matches!(inner.kind, LoopKind::Thread(_))) else {
            return false;
        };
        let is_known = kinds.contains(&inner.kind);
        kinds.push(inner.kind.clone());
        is_known
    };
    model.function.body.iter().any(|stmt| stmt.any(&mut repeats))
}

/// A block with a `T.init` whose reduction axis is bound to threads. TVM makes it a reduction across them.
pub fn reduction_across_threads(body: &[Stmt]) -> Option<&Stmt> {
    body.iter().find_map(|stmt| bound_reduction(stmt, true, &mut Vec::new()))
}

/// Such a block without a `T.init`. TVM leaves it as it is, so its threads race.
pub fn bare_reduction_across_threads(body: &[Stmt]) -> Option<&Stmt> {
    body.iter().find_map(|stmt| bound_reduction(stmt, false, &mut Vec::new()))
}

fn bound_reduction<'a>(stmt: &'a Stmt, has_init: bool, threads: &mut Vec<&'a Var>) -> Option<&'a Stmt> {
    let bound = stmt.as_loop().filter(|inner| inner.kind.thread_axis().is_some_and(ThreadAxis::is_thread_idx));
    threads.extend(bound.filter(|inner| !inner.range.extent.is_one()).map(|inner| &inner.var));
    let is_across = |axis: &Axis| axis.kind == AxisKind::Reduce && uses_var(&axis.value, |var| threads.contains(&var));
    if stmt.as_block().is_some_and(|block| block.init.is_some() == has_init && block.axes.iter().any(is_across)) {
        return Some(stmt);
    }
    stmt.children().find_map(|child| bound_reduction(child, has_init, threads))
}

/// The first that is certain.
pub fn hazard(model: &Model) -> Option<Hazard<'_>> {
    if !binds_an_axis_twice(model) {
        return None;
    }
    let accesses = model.accesses();
    let seen = || accesses.all().iter().filter(|access| access.evidence == Evidence::Seen);
    let is_foreign = |read: &&Access| {
        let mut earlier = accesses.to(&read.storage).filter(|write| write.is_write && write.position < read.position);
        !read.is_write && earlier.any(|write| comes_from_another_thread(model, write, read))
    };
    let diagonal = seen().find(|access| access.is_write && is_on_diagonal(access));
    diagonal.map(Hazard::Diagonal).or_else(|| seen().find(is_foreign).map(Hazard::Foreign))
}

/// A cooperative fetch is none: it stands in the outer loop, but does not use its variable.
fn is_on_diagonal(access: &Access) -> bool {
    let mut loops = bound_loops(access);
    if !share_an_axis(&loops) {
        return false;
    }
    let mut analyzer = access.context.analyzer();
    let element: Vec<PrimExpr> = access.element.iter().map(|index| analyzer.simplify(index)).collect();
    loops.retain(|bound| uses_var(&element, |var| var == bound.var));
    share_an_axis(&loops)
}

fn share_an_axis(loops: &[Bound]) -> bool {
    loops.iter().enumerate().any(|(at, inner)| loops[..at].iter().any(|outer| outer.kind == inner.kind))
}

fn comes_from_another_thread(model: &Model, write: &Access, read: &Access) -> bool {
    let shared = write.context.shared_depth(&read.context);
    let is_launch = |frame: &&Frame| matches!(frame, Frame::Loop(_, _, LoopKind::Thread(_)));
    let is_in_one_launch = write.context.up_to(shared).frames(0).iter().any(is_launch);
    let Some(buffer) = write.buffer.as_ref().filter(|_| is_in_one_launch && write.evidence == Evidence::Seen) else {
        return false;
    };
    let readers = bound_loops(read);
    bound_loops(write).iter().filter(|writer| writer.depth >= shared).any(|writer| {
        let reader = readers.iter().find(|reader| reader.depth >= shared && reader.kind == writer.kind);
        let Some((reader, axis)) = reader.zip(writer.kind.thread_axis()) else { return false };
        if axis != ThreadAxis::Block && memory::is_shared_along(buffer, axis) {
            return false;
        }
        let mut conditions = write.context.conditions(0);
        conditions.extend(read.context.conditions(shared));
        conditions.extend(same_element(&write.element, &read.element));
        conditions.push(PrimExpr::binary(BinOp::Ne, writer.var, reader.var));
        let has_one_writer = || {
            let two_threads = vec![(writer.var.clone(), BinOp::Lt)];
            Meeting::new(write, write, writer.depth, &[]).is_ruled_out(model.memory(), &two_threads, &[]).is_proved()
        };
        matches!(arith::solve(&conditions), Solution::Witness(_)) && has_one_writer()
    })
}
