//! Python constants in the canonical form. One that is asserted to be a multiple of 8 is 8 times the atom `M // 8`.

use super::poly::gcd;
use crate::ir::{Asserted, BinOp, PrimExpr, PrimKind};

/// The constant and the divisor, if an expression is a division that is asserted to be exact.
fn as_exact_quotient(expr: &PrimExpr) -> Option<(&PrimExpr, i64)> {
    let (BinOp::FloorDiv, constant, divisor) = expr.as_binary()? else { return None };
    let PrimKind::Host(_, _, Asserted::MultipleOf(factor)) = constant.kind()? else { return None };
    (divisor.as_int() == Some(*factor)).then_some((constant, *factor))
}

/// Whether an expression is the atom of a Python constant.
pub(super) fn is_atom(expr: &PrimExpr) -> bool {
    matches!(expr.kind(), Some(PrimKind::Host(..))) || as_exact_quotient(expr).is_some()
}

/// A product of atoms times a weight, in which `M // 8 * 4` is spelt `M // 2`.
pub(super) fn scaled(product: PrimExpr, mut weight: i64, number: impl Fn(i64) -> PrimExpr) -> PrimExpr {
    cancelled(&product, &mut weight).unwrap_or(product) * number(weight)
}

/// The product with its divisors cancelled against the weight, if it has any.
fn cancelled(product: &PrimExpr, weight: &mut i64) -> Option<PrimExpr> {
    if let Some((constant, divisor)) = as_exact_quotient(product) {
        let common = gcd(weight.abs(), divisor);
        *weight /= common;
        return Some(constant.clone().floor_div(divisor / common));
    }
    match product.kind()? {
        PrimKind::Cast(inner) => Some(cancelled(inner, weight)?.cast(product.dtype())),
        PrimKind::Binary(BinOp::Mul, left, right) => match [cancelled(left, weight), cancelled(right, weight)] {
            [None, None] => None,
            [new_left, new_right] => Some(new_left.unwrap_or(left.clone()) * new_right.unwrap_or(right.clone())),
        },
        _ => None,
    }
}
