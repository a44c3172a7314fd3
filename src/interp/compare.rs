//! Compares the results of two runs.

use std::fmt;

use super::fault::shape_text;
use crate::ir::{Class, DType};
use crate::tensor::{Scalar, Tensor};

/// Two floats agree if they differ by at most `absolute + relative * the larger`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tolerance {
    /// By default it follows the dtype.
    pub relative: Option<f64>,
    /// By default it is the relative one times the typical size of the result's elements.
    pub absolute: Option<f64>,
}

impl Tolerance {
    pub const NONE: Tolerance = Tolerance { relative: Some(0.0), absolute: Some(0.0) };
}

#[derive(Clone, Debug)]
pub enum Difference {
    /// The numbers of results.
    Count(usize, usize),
    Type {
        result: usize,
        left: (DType, Vec<usize>),
        right: (DType, Vec<usize>),
    },
    Elements(Mismatch),
}

/// The elements of one result that do not agree.
#[derive(Clone, Debug)]
pub struct Mismatch {
    pub result: usize,
    pub dtype: DType,
    pub count: usize,
    pub total: usize,
    /// The first of those that differ most, its two values, and how far apart they are.
    pub indices: Vec<usize>,
    pub values: [Scalar; 2],
    pub error: f64,
}

fn usual_tolerance(dtype: DType) -> f64 {
    match (dtype.class, dtype.bits) {
        (Class::BFloat, _) => 5e-2,
        (_, 16) => 1e-2,
        (_, 32) => 1e-4,
        _ => 1e-9,
    }
}

/// The median size of a sample of the finite elements that are not zero. A mask's huge values do not move it.
pub fn typical_size<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> f64 {
    const SAMPLE: usize = 509;
    let sample = |tensor: &'a Tensor| {
        let positions = (0..tensor.count()).step_by((tensor.count() / SAMPLE) | 1);
        positions.map(|position| tensor.element(position).as_float().abs())
    };
    let mut sizes: Vec<f64> = tensors.into_iter().flat_map(sample).filter(|size| size.is_normal()).collect();
    sizes.sort_by(f64::total_cmp);
    sizes.get(sizes.len().saturating_sub(1) / 2).copied().unwrap_or(0.0)
}

/// How the first result that differs does. Integers must be equal, and a NaN equals a NaN.
pub fn difference(left: &[Tensor], right: &[Tensor], tolerance: Tolerance) -> Option<Difference> {
    if left.len() != right.len() {
        return Some(Difference::Count(left.len(), right.len()));
    }
    left.iter().zip(right).enumerate().find_map(|(result, (one, other))| {
        if (one.dtype, &one.shape) != (other.dtype, &other.shape) {
            let [left, right] = [one, other].map(|side| (side.dtype, side.shape.clone()));
            return Some(Difference::Type { result, left, right });
        }
        mismatch(result, [one, other], tolerance).map(Difference::Elements)
    })
}

/// The two have one type and shape.
pub fn mismatch(result: usize, [one, other]: [&Tensor; 2], tolerance: Tolerance) -> Option<Mismatch> {
    if one.bytes == other.bytes {
        return None;
    }
    let relative = tolerance.relative.unwrap_or(usual_tolerance(one.dtype));
    let absolute = tolerance.absolute.unwrap_or_else(|| relative * typical_size([one]).min(typical_size([other])));
    let error = |values: [Scalar; 2]| match values {
        [Scalar::Float(a), Scalar::Float(b)] if a.is_finite() && b.is_finite() => {
            Some((a - b).abs()).filter(|error| *error > absolute + relative * a.abs().max(b.abs()))
        }
        [Scalar::Float(a), Scalar::Float(b)] => (a != b && !(a.is_nan() && b.is_nan())).then_some(f64::INFINITY),
        [a, b] if one.dtype.class == Class::UInt => (a != b).then(|| a.to_word().abs_diff(b.to_word()) as f64),
        [a, b] => (a != b).then(|| a.as_int().abs_diff(b.as_int()) as f64),
    };
    let mut count = 0;
    let mut worst = (0, 0.0);
    for (position, pair) in one.elements().zip(other.elements()).enumerate() {
        let Some(error) = error(pair.into()) else { continue };
        count += 1;
        if error > worst.1 {
            worst = (position, error);
        }
    }
    let (position, error) = worst;
    (count > 0).then(|| Mismatch {
        result,
        dtype: one.dtype,
        count,
        total: one.count(),
        indices: one.indices(position),
        values: [one.element(position), other.element(position)],
        error,
    })
}

impl Difference {
    /// One sentence, which calls the two runs by these names. A result that has no name is called by its number.
    pub fn describe(&self, [first, second]: [&str; 2], results: &[String]) -> String {
        let name = |result: &usize| results.get(*result).cloned().unwrap_or_else(|| format!("result {result}"));
        let (what, [left, right]) = match self {
            Difference::Count(left, right) => ("the number of results".into(), [left, right].map(usize::to_string)),
            Difference::Type { result, left, right } => {
                (name(result), [left, right].map(|(dtype, shape)| format!("{dtype} of shape {}", shape_text(shape))))
            }
            Difference::Elements(Mismatch { result, dtype, count, total, indices, values, error }) => {
                let name = name(result);
                let by = if error.is_finite() { format!(", by up to {}", three_digits(*error)) } else { String::new() };
                let what = format!("{name} differs in {count} of {total} elements{by}: element {indices:?}");
                (what, values.map(|value| value.text(*dtype)))
            }
        };
        format!("{what} is {left} in {first}, and {right} in {second}")
    }
}

fn three_digits(value: f64) -> String {
    let text = format!("{value:.2e}");
    text.parse::<f64>().ok().filter(|rounded| (1e-3..1e6).contains(rounded)).map_or(text, |rounded| rounded.to_string())
}

impl fmt::Display for Difference {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.describe(["the first", "the second"], &[]))
    }
}
