//! Builds vector expressions, keeping evenly spaced indices as a `T.Ramp`.

use crate::ir::{BinOp, PrimExpr, PrimKind};

pub fn ramp(base: PrimExpr, stride: PrimExpr, lanes: i16) -> PrimExpr {
    let dtype = base.dtype().settled();
    PrimExpr::intrinsic("Ramp", [base, stride.coerce(dtype), PrimExpr::lane_count(lanes)], dtype.with_lanes(lanes))
}

/// The scalar that every lane holds.
pub fn uniform(expr: &PrimExpr) -> Option<&PrimExpr> {
    match expr.kind() {
        Some(PrimKind::Intrinsic(name, args)) if name == "Broadcast" => args.first(),
        _ => expr.dtype().is_scalar().then_some(expr),
    }
}

/// The value with this many lanes, if it has them or is uniform.
pub fn widened(expr: &PrimExpr, lanes: i16) -> Option<PrimExpr> {
    if expr.dtype().lanes == lanes { Some(expr.clone()) } else { Some(uniform(expr)?.clone().broadcast(lanes)) }
}

/// The sum, difference or product of a ramp and a uniform value.
pub fn on_ramp(op: BinOp, left: &PrimExpr, right: &PrimExpr) -> Option<PrimExpr> {
    let (vector, scalar) = if left.as_ramp().is_some() { (left, uniform(right)?) } else { (right, uniform(left)?) };
    let [base, stride, _] = vector.as_ramp()?.clone();
    let (base, stride) = match (op, left.as_ramp().is_some()) {
        (BinOp::Mul, _) => (base * scalar, stride * scalar),
        (BinOp::Add | BinOp::Sub, true) => (PrimExpr::binary(op, base, scalar), stride),
        (BinOp::Add, false) => (scalar.clone() + base, stride),
        (BinOp::Sub, false) => (scalar.clone() - base, PrimExpr::constant(0, stride.dtype()) - stride),
        _ => return None,
    };
    Some(ramp(base, stride, vector.dtype().lanes))
}

/// `left op right` for scalars or vectors.
pub fn combined(op: BinOp, left: PrimExpr, right: PrimExpr) -> PrimExpr {
    on_ramp(op, &left, &right).unwrap_or_else(|| PrimExpr::binary(op, left, right))
}
