//! The value of index arithmetic, for given values of its variables.

use crate::ir::{BinOp, PrimExpr, PrimKind, Var};
use crate::ops::intrinsics::{self, Meaning};

/// It does not wrap at the width of a type. A condition is 0 or 1.
pub fn integer(expr: &PrimExpr, value_of: &impl Fn(&Var) -> Option<i64>) -> Option<i64> {
    let of = |part: &PrimExpr| integer(part, value_of);
    let kind = match expr {
        PrimExpr::Int(value, _) => return Some(*value),
        PrimExpr::Var(var) => return value_of(var),
        _ if expr.dtype().is_float() => return None,
        _ => expr.kind()?,
    };
    match kind {
        PrimKind::Binary(BinOp::And, left, right) => Some((of(left)? != 0 && of(right)? != 0).into()),
        PrimKind::Binary(BinOp::Or, left, right) => Some((of(left)? != 0 || of(right)? != 0).into()),
        PrimKind::Binary(op, left, right) => op.on_ints(of(left)?, of(right)?),
        PrimKind::Not(inner) => Some((of(inner)? == 0).into()),
        PrimKind::Cast(inner) => of(inner),
        PrimKind::Host(_, value, _) => *value,
        PrimKind::Intrinsic(name, args) => match (name.as_str(), &args[..], intrinsics::meaning(name)) {
            ("Select" | "if_then_else", [holds, then, otherwise], _) => {
                of(if of(holds)? != 0 { then } else { otherwise })
            }
            ("likely", [holds], _) => of(holds),
            (_, [left, right], Meaning::Ints(apply)) => apply(of(left)?, of(right)?, expr.dtype()),
            _ => None,
        },
        _ => None,
    }
}
