//! The elements of one drawn input.

use std::ops::RangeInclusive;

use fastrand::Rng;

use super::Values;
use super::demands::Demand;
use crate::ir::{Class, DType};
use crate::tensor::Scalar;

pub enum Source {
    Integers(RangeInclusive<i64>),
    /// Any number of bits, so that small values are as common as large ones.
    AnyInteger,
    /// A whole number from a range, times a step.
    Floats {
        numbers: RangeInclusive<i32>,
        step: f64,
        is_odd: bool,
    },
    /// From -2 to 2, times a power of two up to this one.
    AnyFloat(i32),
}

impl Source {
    pub fn new(dtype: DType, demand: Demand, values: Values) -> Source {
        if dtype.is_float() {
            Source::of_floats(dtype, demand, values)
        } else {
            Source::of_integers(dtype, demand, values)
        }
    }

    fn of_integers(dtype: DType, demand: Demand, values: Values) -> Source {
        let is_free = matches!(demand, Demand::None | Demand::Factor { .. });
        let lowest = |signed: i64| if dtype.class == Class::UInt { 0 } else { signed };
        let largest = i64::MAX >> (64 - dtype.bits);
        Source::Integers(match (demand, values) {
            _ if dtype.is_bool() => 0..=1,
            (Demand::Index(size), Values::WideIntegers) => lowest(-2)..=size.saturating_add(1).min(largest),
            (Demand::Index(size), Values::PaddedIndices) => lowest(-1)..=(size - 1).clamp(0, largest),
            (Demand::Index(size), _) => 0..=(size - 1).clamp(0, largest),
            (_, Values::WideIntegers) if is_free => return Source::AnyInteger,
            (_, Values::NearZero) if is_free => lowest(-1)..=2,
            (_, Values::Varied | Values::WideFloats | Values::PaddedIndices) if is_free => lowest(-50)..=50,
            _ => 1..=3,
        })
    }

    fn of_floats(dtype: DType, demand: Demand, values: Values) -> Source {
        let is_odd = values != Values::Simple;
        // The number that stands for 1.
        let unit = if is_odd { 1 << 22 } else { 8 };
        let (numbers, scale) = match demand {
            Demand::Factor { terms, .. } => (-2 * unit..=2 * unit, 0.5f64.powi(terms.max(1).ilog2() as i32 / 2)),
            // A product of two must still fit a `float16`.
            _ if values == Values::WideFloats => return Source::AnyFloat(if dtype == DType::FLOAT16 { 3 } else { 8 }),
            Demand::Positive | Demand::Divisor => (unit / 4..=2 * unit, 1.0),
            Demand::Fraction => (1..=unit - unit / 8, 1.0),
            _ => (-2 * unit..=2 * unit, 1.0),
        };
        Source::Floats { numbers, step: scale / f64::from(unit), is_odd }
    }

    #[inline]
    pub fn next(&self, random: &mut Rng) -> Scalar {
        match self {
            Source::Integers(range) => Scalar::Int(random.i64(range.clone())),
            Source::AnyInteger => Scalar::Int(random.i64(..) >> random.u32(0..64)),
            Source::Floats { numbers, step, is_odd } => {
                Scalar::Float(f64::from(random.i32(numbers.clone()) | i32::from(*is_odd)) * step)
            }
            Source::AnyFloat(most) => Scalar::Float((random.f64() * 4.0 - 2.0) * 2f64.powi(random.i32(0..=*most))),
        }
    }
}
