//! Reasoning about integer expressions. Every question may be answered "cannot tell".

mod affine;
mod analyzer;
mod bounds;
mod cases;
mod constants;
mod divide;
mod eliminate;
mod intervals;
mod iter_map;
mod poly;
mod solve;
mod tidy;

pub use analyzer::{Analyzer, is_index_type};
pub use bounds::Interval;
pub use cases::{is_impossible, solve};
pub use intervals::{Bounds, Intervals};
pub use iter_map::{IterMap, IterReader, NotAffine};
pub use poly::gcd;
pub use solve::Solution;

use crate::ir::walk::any_prim;
use crate::ir::{DType, PrimExpr, equal};

/// Whether two integers are equal for every value of their variables, or for none.
pub fn equal(left: &PrimExpr, right: &PrimExpr) -> Option<bool> {
    match (left, right) {
        (PrimExpr::Int(left, _), PrimExpr::Int(right, _)) => Some(left == right),
        (PrimExpr::Var(left), PrimExpr::Var(right)) => (left == right).then_some(true),
        (PrimExpr::Var(_), PrimExpr::Int(..)) | (PrimExpr::Int(..), PrimExpr::Var(_)) => None,
        _ if equal::same(left, right) => Some(true),
        _ => Analyzer::default().equal(left, right),
    }
}

/// A tidy expression of the same value.
pub fn simplify(expr: &PrimExpr) -> PrimExpr {
    if expr.kind().is_none() { expr.clone() } else { Analyzer::default().simplify(expr) }
}

/// The value of an integer, with each Python constant at its present value.
pub fn present_value(expr: &PrimExpr) -> Option<i64> {
    simplify(&expr.at_present_values()).as_int()
}

/// The number of binary operations in an expression.
pub fn size(expr: &PrimExpr) -> usize {
    let mut operations = 0;
    any_prim(expr, |part| {
        operations += usize::from(part.as_binary().is_some());
        false
    });
    operations
}

/// The number of elements in a shape, not simplified.
pub fn product<'a>(dims: impl IntoIterator<Item = &'a PrimExpr>) -> PrimExpr {
    dims.into_iter().fold(PrimExpr::Int(1, DType::INT64), |product, dim| product * dim)
}
