//! Whether evaluating a Relax expression does anything but give a value.

use crate::ir::Type;
use crate::ir::relax::{Call, Callee, Expr, Seq};
use crate::ops;

/// `None` if the analyzer cannot tell.
pub fn is_pure_call(call: &Call) -> Option<bool> {
    match &call.callee {
        Callee::Op(name) => ops::lookup(name).map(|op| op.pure),
        Callee::Value(function) => match function.ty() {
            Type::Func(function) => function.pure,
            _ => None,
        },
    }
}

/// Whether it certainly has no effect. Defining a function has none.
pub fn is_pure(expr: &Expr) -> bool {
    let all_pure = |seq: &Seq| seq.bindings().all(|binding| is_pure(&binding.value)) && is_pure(&seq.result.value);
    match expr {
        Expr::Call(call) => is_pure_call(call) == Some(true) && call.args.iter().all(is_pure),
        Expr::If(branch) => is_pure(&branch.condition) && all_pure(&branch.then) && all_pure(&branch.otherwise.value),
        Expr::Tuple(fields) => fields.iter().all(is_pure),
        Expr::Field(tuple, _) => is_pure(tuple),
        Expr::Opaque(..) => false,
        _ => true,
    }
}

/// Whether it is, or directly holds, code that the analyzer cannot follow.
pub fn is_opaque(expr: &Expr) -> bool {
    match expr {
        Expr::Call(call) => {
            matches!(&call.callee, Callee::Value(callee) if is_opaque(callee)) || call.args.iter().any(is_opaque)
        }
        Expr::Tuple(fields) => fields.iter().any(is_opaque),
        Expr::Field(tuple, _) => is_opaque(tuple),
        other => matches!(other, Expr::Opaque(..)),
    }
}

/// Whether the call may write into one of its operands, as even some pure calls do.
pub fn may_overwrite_operand(call: &Call) -> bool {
    is_pure_call(call) != Some(true) || call.attrs.get("inplace_indices").is_some()
}
