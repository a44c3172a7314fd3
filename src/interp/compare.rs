//! Compares the results of two runs.

use std::fmt;

use super::fault::shape_text;
use crate::ir::{Class, DType};
use crate::tensor::{Scalar, Tensor};

#[derive(Clone, Debug)]
pub enum Difference {
    /// The numbers of results.
    Count(usize, usize),
    Type {
        result: usize,
        left: (DType, Vec<usize>),
        right: (DType, Vec<usize>),
    },
    Element {
        result: usize,
        indices: Vec<usize>,
        dtype: DType,
        left: Scalar,
        right: Scalar,
    },
}

/// How far two floats may be apart, relative to the larger or to 1. It allows for another order of summation.
pub fn tolerance(dtype: DType) -> f64 {
    match (dtype.class, dtype.bits) {
        (Class::BFloat, _) => 5e-2,
        (_, 16) => 1e-2,
        (_, 32) => 1e-4,
        _ => 1e-9,
    }
}

/// Integers must be equal and floats within [`tolerance`]. A NaN equals a NaN.
pub fn first_difference(left: &[Tensor], right: &[Tensor]) -> Option<Difference> {
    if left.len() != right.len() {
        return Some(Difference::Count(left.len(), right.len()));
    }
    left.iter().zip(right).enumerate().find_map(|(result, (one, other))| {
        let dtype = one.dtype;
        if (dtype, &one.shape) != (other.dtype, &other.shape) {
            let (left, right) = ((dtype, one.shape.clone()), (other.dtype, other.shape.clone()));
            return Some(Difference::Type { result, left, right });
        }
        let agree = |pair: &(Scalar, Scalar)| match *pair {
            (Scalar::Float(a), Scalar::Float(b)) if a.is_finite() && b.is_finite() => {
                (a - b).abs() <= tolerance(dtype) * a.abs().max(b.abs()).max(1.0)
            }
            (Scalar::Float(a), Scalar::Float(b)) if a.is_nan() => b.is_nan(),
            (a, b) => a == b,
        };
        let (position, (left, right)) =
            one.elements().zip(other.elements()).enumerate().find(|(_, pair)| !agree(pair))?;
        Some(Difference::Element { result, indices: one.indices(position), dtype, left, right })
    })
}

impl Difference {
    /// One sentence, which calls the two runs by these names.
    pub fn describe(&self, first: &str, second: &str) -> String {
        let (what, [left, right]) = match self {
            Difference::Count(left, right) => ("the number of results".into(), [left, right].map(usize::to_string)),
            Difference::Type { result, left, right } => (
                format!("result {result}"),
                [left, right].map(|(dtype, shape)| format!("{dtype} of shape {}", shape_text(shape))),
            ),
            Difference::Element { result, indices, dtype, left, right } => {
                (format!("element {indices:?} of result {result}"), [left, right].map(|value| value.text(*dtype)))
            }
        };
        format!("{what} is {left} in {first}, and {right} in {second}")
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.describe("the first", "the second"))
    }
}
