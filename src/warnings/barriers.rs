//! Barriers that TVM's default pipeline needs but cannot insert, so that the kernel does not compile.

use super::Fault;
use crate::arith;
use crate::diagnostic::Rule;
use crate::ir::tir::{LoopKind, ScopeKind, Stmt, StmtKind};
use crate::ir::walk::{any_prim, uses_var};
use crate::ir::{PrimExpr, Var};
use crate::kernel::barriers::{Barriers, Obstacle, SharedAccess, condition};
use crate::kernel::context::Frame;
use crate::kernel::effects::{self, Effect};
use crate::kernel::{Model, launch};

const AUTO_UNROLL: &str = "pragma_auto_unroll_max_step";

pub fn check(model: &Model) -> Vec<Fault> {
    let function = &*model.function;
    // One that is lowered already has been through the pass, or is meant for another pipeline.
    if !function.schedulable || function.attrs.value.get("calling_conv").is_some() {
        return Vec::new();
    }
    let first_of = |launch: &Stmt| {
        let mut is_unfollowed = |stmt: &Stmt| matches!(stmt.kind, StmtKind::Opaque { .. });
        let obstacles = Barriers::inserted(function, launch).obstacles;
        // Unknown code may hold a barrier.
        if obstacles.is_empty()
            || launch.any(&mut is_unfollowed)
            || any_prim(launch, |part| effects::of(part) == Effect::Unknown)
        {
            return None;
        }
        obstacles.iter().find_map(|obstacle| fault(model, obstacle))
    };
    launch::launches(function).into_iter().filter_map(first_of).collect()
}

fn fault(model: &Model, obstacle: &Obstacle) -> Option<Fault> {
    match obstacle {
        Obstacle::ReadInHeader { header, read } if is_built(model, header) => {
            let message = format!(
                "TVM cannot place barriers around the read of `{}` on this line; bind its value to a variable first",
                read.buffer.name
            );
            Some(Fault::new(Rule::MissingBarrier, header.origin, message))
        }
        Obstacle::Conditional { branch, earlier, later } if stays(model, branch) && differ(model, earlier, later) => {
            let verb = |access: &SharedAccess| if access.is_write { "written" } else { "read" };
            let message = format!(
                "`{}` is {} here after it is {}, which takes a barrier, and TVM inserts none under a condition",
                later.buffer.name,
                verb(later),
                verb(earlier)
            );
            let fault = Fault::new(Rule::MissingBarrier, later.stmt.origin, message);
            Some(
                fault
                    .beside(earlier.stmt.origin, format!("it is {} here", verb(earlier)))
                    .beside(branch.origin, "the condition"),
            )
        }
        _ => None,
    }
}

/// Whether a statement is sure to be part of the kernel that the pass sees.
fn is_built(model: &Model, stmt: &Stmt) -> bool {
    let conditions = model.accesses().outside(stmt).conditions(0);
    !conditions.iter().any(PrimExpr::has_unknown_part) && !arith::is_impossible(&conditions)
}

/// Whether a condition is still there once TVM has simplified the kernel.
fn stays(model: &Model, branch: &Stmt) -> bool {
    let Some(holds) = condition(branch).map(|holds| model.accesses().values.apply(holds)) else { return false };
    let conditions = model.accesses().outside(branch).conditions(0);
    let is_decided = |wanted: PrimExpr| arith::is_impossible(&[&conditions[..], &[wanted]].concat());
    let follows_unrolled = uses_var(&holds, |var| may_be_unrolled(model, branch, var));
    is_built(model, branch)
        && !follows_unrolled
        && !holds.has_unknown_part()
        && !is_decided(holds.clone())
        && !is_decided(!holds)
}

/// Whether a variable is that of a loop around a statement, which TVM may unroll before it places the barriers.
fn may_be_unrolled(model: &Model, stmt: &Stmt, var: &Var) -> bool {
    let mut asks_for_unrolling = |stmt: &Stmt| match &stmt.kind {
        StmtKind::For(inner) => inner.annotations.get(AUTO_UNROLL).is_some(),
        StmtKind::Scope(scope) => matches!(&scope.kind, ScopeKind::Attr { key, .. } if key == AUTO_UNROLL),
        _ => false,
    };
    model.accesses().outside(stmt).frames(0).into_iter().any(|frame| match frame {
        Frame::Loop(own, _, LoopKind::Unrolled) => own == var,
        Frame::Loop(own, _, LoopKind::Serial) if own == var => {
            model.function.body.iter().any(|stmt| stmt.any(&mut asks_for_unrolling))
        }
        _ => false,
    })
}

/// TVM compares the indices after it has simplified them, so two spellings of one index need no barrier.
fn differ(model: &Model, earlier: &SharedAccess, later: &SharedAccess) -> bool {
    let accesses = model.accesses();
    let [one, other] = [earlier, later].map(|access| accesses.values.apply(&access.indices));
    let mut analyzer = accesses.outside(&later.stmt).analyzer();
    let is_known = !one.iter().chain(&other).any(PrimExpr::has_unknown_part);
    let is_alike = earlier.buffer == later.buffer
        && one.iter().zip(&other).all(|(one, other)| analyzer.equal(one, other) == Some(true));
    is_known
        && !is_alike
        && is_built(model, &earlier.stmt)
        && is_built(model, &later.stmt)
        && in_same_threads(model, earlier, later)
}

/// Two loops that are bound to one axis become one, after which indices that differ here may be alike.
fn in_same_threads(model: &Model, earlier: &SharedAccess, later: &SharedAccess) -> bool {
    let [one, other] = [earlier, later].map(|access| model.accesses().outside(&access.stmt));
    let common = one.shared_depth(other);
    let is_bound = |frame: &&Frame| matches!(frame, Frame::Loop(_, _, LoopKind::Thread(_)));
    ![one, other].iter().any(|context| context.frames(common).iter().any(is_bound))
}
