//! What each operator and pure intrinsic computes: on one word, and on many lanes.

use half::{bf16, f16};

use crate::interp::lanes::{Lanes, Table, is_single};
use crate::interp::{Fault, FaultKind};
use crate::ir::{BinOp, Class, DType, Origin};
use crate::tensor::Scalar;

/// Operands that an operation does not take are zero.
type OnWords = dyn Fn(u64, u64, u64) -> Result<u64, Fault> + Send + Sync;

pub struct Operation {
    pub on_words: Box<OnWords>,
    pub result: DType,
    pub may_fault: bool,
    pub kind: Kind,
}

/// Tells the operations that have quicker code for lanes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    /// With the type of its operands.
    Binary(BinOp, DType),
    Conversion(DType),
    Other,
}

pub fn is_wide_unsigned(dtype: DType) -> bool {
    (dtype.class, dtype.bits) == (Class::UInt, 64)
}

impl Operation {
    pub fn total(result: DType, apply: impl Fn(u64, u64, u64) -> u64 + Send + Sync + 'static) -> Operation {
        Operation { may_fault: false, ..Operation::partial(result, move |x, y, z| Ok(apply(x, y, z))) }
    }

    pub fn partial(
        result: DType,
        apply: impl Fn(u64, u64, u64) -> Result<u64, Fault> + Send + Sync + 'static,
    ) -> Operation {
        Operation { on_words: Box::new(apply), result, may_fault: true, kind: Kind::Other }
    }

    /// The result is rounded to its type.
    pub fn on_floats(result: DType, apply: impl Fn(f64, f64, f64) -> f64 + Send + Sync + 'static) -> Operation {
        let float = f64::from_bits;
        Operation::total(result, move |x, y, z| result.round(apply(float(x), float(y), float(z))).to_bits())
    }

    /// Both operands have the given type.
    pub fn binary(op: BinOp, dtype: DType, origin: Origin) -> Operation {
        let operation = if dtype.is_float() { float_binary(op, dtype) } else { integer_binary(op, dtype, origin) };
        Operation { kind: Kind::Binary(op, dtype), ..operation }
    }

    pub fn conversion(from: DType, to: DType) -> Operation {
        let operation = Operation::partial(to, move |word, _, _| convert(word, from, to));
        Operation { may_fault: from.is_float() && to.is_integer(), kind: Kind::Conversion(from), ..operation }
    }

    /// What [`on_words`](Self::on_words) gives in each lane, for the common operations that cannot fault.
    pub fn on_lanes(&self, operands: &[Lanes]) -> Option<Lanes> {
        match (self.kind, operands) {
            (Kind::Binary(op, dtype), [left, right]) if is_single(dtype) => {
                on_singles(op, dtype, &left.singles(), &right.singles())
            }
            (Kind::Binary(op, DType::FLOAT64), [left, right]) => on_doubles(op, &left.words(), &right.words()),
            (Kind::Binary(op, dtype), [left, right]) if !is_wide_unsigned(dtype) => on_integers(op, dtype, left, right),
            (Kind::Conversion(from), [value]) if is_single(from) && is_single(self.result) => {
                Some(rounded(value.singles().map(|value| value), self.result))
            }
            _ => None,
        }
    }
}

fn float_binary(op: BinOp, dtype: DType) -> Operation {
    let float = f64::from_bits;
    let single = |value: f64| f64::from(value as f32).to_bits();
    match (op, dtype) {
        (BinOp::Add, DType::FLOAT32) => Operation::total(dtype, move |x, y, _| single(float(x) + float(y))),
        (BinOp::Mul, DType::FLOAT32) => Operation::total(dtype, move |x, y, _| single(float(x) * float(y))),
        (BinOp::FloorDiv, _) => Operation::on_floats(dtype, move |x, y, _| dtype.round(x / y).floor()),
        (BinOp::FloorMod, _) => {
            Operation::on_floats(dtype, move |x, y, _| x - dtype.round(dtype.round(x / y).floor() * y))
        }
        _ if op.is_comparison() => Operation::total(DType::BOOL, move |x, y, _| op.compare(float(x), float(y)).into()),
        _ => Operation::on_floats(dtype, move |x, y, _| op.on_floats(x, y)),
    }
}

fn integer_binary(op: BinOp, dtype: DType, origin: Origin) -> Operation {
    let by_zero = move || Fault::from(FaultKind::DivisionByZero).at(origin);
    let result = if op.is_comparison() { DType::BOOL } else { dtype };
    let operation = match is_wide_unsigned(dtype) && !matches!(op, BinOp::Add | BinOp::Sub | BinOp::Mul) {
        true => Operation::partial(result, move |x, y, _| match op {
            BinOp::Div | BinOp::FloorDiv => x.checked_div(y).ok_or_else(by_zero),
            BinOp::Mod | BinOp::FloorMod => x.checked_rem(y).ok_or_else(by_zero),
            BinOp::Min => Ok(x.min(y)),
            BinOp::Max => Ok(x.max(y)),
            _ => Ok(op.compare(x, y).into()),
        }),
        false => Operation::partial(result, move |x, y, _| {
            Ok(result.wrap(op.on_ints(x as i64, y as i64).ok_or_else(by_zero)?) as u64)
        }),
    };
    Operation { may_fault: op.divides(), ..operation }
}

fn convert(word: u64, from: DType, to: DType) -> Result<u64, Fault> {
    match Scalar::from_word(word, from) {
        Scalar::Int(_) if is_wide_unsigned(from) && to == DType::FLOAT32 => Ok(f64::from(word as f32).to_bits()),
        Scalar::Int(_) if is_wide_unsigned(from) && to.is_float() => Ok(to.round(word as f64).to_bits()),
        Scalar::Float(value) if to.is_integer() => {
            let size = 2f64.powi(to.bits.into());
            let range = if to.class == Class::UInt { 0.0..size } else { -size / 2.0..size / 2.0 };
            match range.contains(&value.trunc()) {
                true => Ok(value as i128 as u64),
                false => {
                    Err(FaultKind::Undefined(format!("{value} is converted to {to}, which cannot hold it")).into())
                }
            }
        }
        value => Ok(value.to(to).to_word()),
    }
}

/// A `float32` has more than twice the digits of a 16-bit float, so rounding to both in turn is as rounding once.
fn rounded(mut table: Table<f32>, dtype: DType) -> Lanes {
    match (dtype.class, dtype.bits) {
        (Class::BFloat, _) => table.values.iter_mut().for_each(|value| *value = bf16::from_f32(*value).to_f32()),
        (_, 16) => table.values.iter_mut().for_each(|value| *value = to_half_precision(*value)),
        _ => {}
    }
    Lanes::of_singles(table)
}

/// The nearest `float16`. Adding a large power of two drops the digits that it lacks, in code that has no branch.
#[inline]
fn to_half_precision(value: f32) -> f32 {
    const EXPONENT: u32 = f32::INFINITY.to_bits();
    const DROPPED_DIGITS: u32 = f32::MANTISSA_DIGITS - f16::MANTISSA_DIGITS;
    let leading = f32::from_bits(value.to_bits() & EXPONENT);
    let leading = least(greatest(leading, f16::MIN_POSITIVE.to_f32_const()), 65536.0);
    let large = leading * (1 << DROPPED_DIGITS) as f32;
    let size = value.abs() + large - large;
    if size > f16::MAX.to_f32_const() { f32::INFINITY } else { size }.copysign(value)
}

/// As in compiled code, a NaN on either side gives the second.
#[inline]
pub fn least(left: f32, right: f32) -> f32 {
    if left < right { left } else { right }
}

#[inline]
pub fn greatest(left: f32, right: f32) -> f32 {
    if left > right { left } else { right }
}

fn on_singles(op: BinOp, dtype: DType, left: &Table<f32>, right: &Table<f32>) -> Option<Lanes> {
    let table = match op {
        BinOp::Add => left.zip(right, |x, y| x + y),
        BinOp::Sub => left.zip(right, |x, y| x - y),
        BinOp::Mul => left.zip(right, |x, y| x * y),
        BinOp::Div => left.zip(right, |x, y| x / y),
        BinOp::Min => left.zip(right, least),
        BinOp::Max => left.zip(right, greatest),
        _ if op.is_comparison() => return Some(Lanes::of_ints(left.zip(right, |x, y| op.compare(x, y).into()))),
        _ => return None,
    };
    Some(rounded(table, dtype))
}

fn on_doubles(op: BinOp, left: &Table<i64>, right: &Table<i64>) -> Option<Lanes> {
    let float = |word: i64| f64::from_bits(word as u64);
    Some(Lanes::of_ints(match op {
        BinOp::Add => left.zip(right, |x, y| (float(x) + float(y)).to_bits() as i64),
        BinOp::Mul => left.zip(right, |x, y| (float(x) * float(y)).to_bits() as i64),
        _ => return None,
    }))
}

fn on_integers(op: BinOp, dtype: DType, left: &Lanes, right: &Lanes) -> Option<Lanes> {
    // A guard mostly holds in all lanes or in none, which the extremes show.
    if matches!(op, BinOp::Lt | BinOp::Le | BinOp::Gt | BinOp::Ge) {
        let [left, right] = [left.extremes(), right.extremes()];
        if op.compare(left.0, right.1) == op.compare(left.1, right.0) {
            return Some(Lanes::Same(op.compare(left.0, right.1).into()));
        }
    }
    Some(match op {
        BinOp::And => left.and(right),
        BinOp::Or => left.or(right),
        BinOp::Add => Lanes::of_ints(left.words().zip(&right.words(), |x, y| dtype.wrap(x.wrapping_add(y)))),
        BinOp::Mul => Lanes::of_ints(left.words().zip(&right.words(), |x, y| dtype.wrap(x.wrapping_mul(y)))),
        _ if op.is_comparison() => Lanes::of_ints(left.words().zip(&right.words(), |x, y| op.compare(x, y).into())),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lanes_round_to_half_precision_as_words_do() {
        // Every float16, every tie between two, and what lies just beside those.
        let ties = (0..=u32::MAX >> 12).map(|high| high << 12);
        for value in ties.flat_map(|bits| [bits.wrapping_sub(1), bits, bits + 1]).map(f32::from_bits) {
            let found = to_half_precision(value);
            let expected = f16::from_f32(value).to_f32();
            assert!(found.to_bits() == expected.to_bits() || (found.is_nan() && expected.is_nan()), "{value}");
        }
    }
}
