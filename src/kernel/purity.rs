//! Whether Relax takes a call to a kernel as pure.

use crate::ir::tir::{PrimFunc, Stmt, StmtKind};
use crate::ir::walk::any_prim;
use crate::ir::{Buffer, PrimExpr, PrimKind};
use crate::ops::intrinsics;

/// A kernel is pure if it stores only into what its own statements allocate, and calls nothing with an effect.
/// `None` if the analyzer cannot tell.
pub fn is_pure(function: &PrimFunc) -> Option<bool> {
    let (mut own, mut is_known): (Vec<Buffer>, bool) = (Vec::new(), true);
    let mut stores_outside = |stmt: &Stmt| {
        match &stmt.kind {
            StmtKind::Alloc { buffer, .. } => own.push(buffer.clone()),
            StmtKind::Store { buffer, .. } => return is_known && !own.contains(buffer),
            StmtKind::If(branch) if branch.condition.has_unknown_part() => is_known = false,
            StmtKind::Opaque { .. } => is_known = false,
            _ => {}
        }
        false
    };
    if function.body.iter().any(|stmt| stmt.any(&mut stores_outside)) {
        return Some(false);
    }
    let calls_out = |part: &PrimExpr| match part.kind() {
        Some(PrimKind::Intrinsic(name, _)) => matches!(name.as_str(), "call_extern" | "call_packed" | "call_cpacked"),
        kind => matches!(kind, Some(PrimKind::Call(..))),
    };
    let may_have_effect = |part: &PrimExpr| match part.kind() {
        Some(PrimKind::Intrinsic(name, _)) => !intrinsics::is_pure(name),
        kind => matches!(kind, Some(PrimKind::Opaque(_))),
    };
    match is_known {
        true if any_prim(&function.body, calls_out) => Some(false),
        _ => (is_known && !any_prim(&function.body, may_have_effect)).then_some(true),
    }
}
