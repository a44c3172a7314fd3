//! Python's arithmetic. Integers are followed up to 128 bits.

use std::cmp::Ordering;

use crate::frontend::value::Value;
use crate::ir::BinOp;
use crate::syntax::ast::{BinaryOp, UnaryOp};

/// Up to here every integer is a float too.
const EXACT_IN_FLOAT: u128 = 1 << 53;

pub fn as_integer(value: &Value) -> Option<i128> {
    match value {
        Value::Int(number) => Some((*number).into()),
        Value::Bool(truth) => Some((*truth).into()),
        Value::Large(number) => Some(**number),
        _ => None,
    }
}

pub fn integer(number: i128) -> Value {
    number.try_into().map_or_else(|_| Value::Large(number.into()), Value::Int)
}

pub fn as_float(value: &Value) -> Option<f64> {
    if let Value::Float(number) = value { Some(*number) } else { as_integer(value).map(|number| number as f64) }
}

/// The integer that a float equals.
pub fn whole_float(number: f64) -> Option<i128> {
    (number.fract() == 0.0 && number.abs() < 1e38).then_some(number as i128)
}

/// The IR operator of the same meaning.
pub fn scalar_operator(op: BinaryOp) -> Option<BinOp> {
    Some(match op {
        BinaryOp::Add => BinOp::Add,
        BinaryOp::Sub => BinOp::Sub,
        BinaryOp::Mul => BinOp::Mul,
        BinaryOp::Div => BinOp::Div,
        BinaryOp::FloorDiv => BinOp::FloorDiv,
        BinaryOp::Mod => BinOp::FloorMod,
        BinaryOp::Eq => BinOp::Eq,
        BinaryOp::Ne => BinOp::Ne,
        BinaryOp::Lt => BinOp::Lt,
        BinaryOp::Le => BinOp::Le,
        BinaryOp::Gt => BinOp::Gt,
        BinaryOp::Ge => BinOp::Ge,
        BinaryOp::And => BinOp::And,
        BinaryOp::Or => BinOp::Or,
        _ => return None,
    })
}

/// How two numbers compare, exactly. The inner `None` is for a NaN.
pub fn compare(left: &Value, right: &Value) -> Option<Option<Ordering>> {
    let exact = |value: &Value| as_integer(value).or_else(|| whole_float(as_float(value)?));
    Some(match (exact(left), exact(right)) {
        (Some(left), Some(right)) => Some(left.cmp(&right)),
        _ => as_float(left)?.partial_cmp(&as_float(right)?),
    })
}

pub fn unary(op: UnaryOp, value: &Value) -> Option<Value> {
    match (op, value) {
        (UnaryOp::Minus, Value::Float(number)) => Some(Value::Float(-number)),
        (UnaryOp::Plus, Value::Float(_)) => Some(value.clone()),
        (UnaryOp::Minus, _) => as_integer(value)?.checked_neg().map(integer),
        (UnaryOp::Plus, _) => as_integer(value).map(integer),
        (UnaryOp::Invert, _) => as_integer(value).map(|number| integer(!number)),
        (UnaryOp::Not, _) => None,
    }
}

pub fn divides_by_zero(op: BinaryOp, left: &Value, right: &Value) -> bool {
    matches!(op, BinaryOp::Div | BinaryOp::FloorDiv | BinaryOp::Mod)
        && as_float(left).is_some()
        && as_float(right) == Some(0.0)
}

/// `None` where Python raises, or gives a number that is not followed.
pub fn arithmetic(op: BinaryOp, left: &Value, right: &Value) -> Option<Value> {
    match (op, left, right) {
        (BinaryOp::BitAnd, Value::Bool(left), Value::Bool(right)) => Some(Value::Bool(left & right)),
        (BinaryOp::BitOr, Value::Bool(left), Value::Bool(right)) => Some(Value::Bool(left | right)),
        (BinaryOp::BitXor, Value::Bool(left), Value::Bool(right)) => Some(Value::Bool(left ^ right)),
        _ => match (op, as_integer(left).zip(as_integer(right))) {
            (BinaryOp::Div, Some((left, right))) => quotient(left, right).map(Value::Float),
            (_, Some((left, right))) if op != BinaryOp::Pow || right >= 0 => on_integers(op, left, right).map(integer),
            _ => on_floats(op, as_float(left)?, as_float(right)?).map(Value::Float),
        },
    }
}

/// Python rounds the exact quotient once.
fn quotient(left: i128, right: i128) -> Option<f64> {
    if left.unsigned_abs().max(right.unsigned_abs()) <= EXACT_IN_FLOAT {
        return Some(left as f64 / right as f64);
    }
    (left.checked_rem(right)? == 0).then(|| (left / right) as f64)
}

fn on_integers(op: BinaryOp, left: i128, right: i128) -> Option<i128> {
    let remainder =
        || left.checked_rem(right).map(|rest| if rest != 0 && (rest < 0) != (right < 0) { rest + right } else { rest });
    match op {
        BinaryOp::Add => left.checked_add(right),
        BinaryOp::Sub => left.checked_sub(right),
        BinaryOp::Mul => left.checked_mul(right),
        BinaryOp::FloorDiv => left.checked_sub(remainder()?)?.checked_div(right),
        BinaryOp::Mod => remainder(),
        BinaryOp::Pow => left.checked_pow(right.try_into().ok()?),
        BinaryOp::ShiftLeft => left.checked_mul(2i128.checked_pow(right.try_into().ok()?)?),
        BinaryOp::ShiftRight => Some(left >> u32::try_from(right).ok()?.min(127)),
        BinaryOp::BitAnd => Some(left & right),
        BinaryOp::BitOr => Some(left | right),
        BinaryOp::BitXor => Some(left ^ right),
        _ => None,
    }
}

fn on_floats(op: BinaryOp, left: f64, right: f64) -> Option<f64> {
    // The remainder is exact, so the quotient is worked out from it: `1 // 0.1` is 9, although `1 / 0.1` is 10.
    let truncated = left % right;
    let wraps = truncated != 0.0 && (truncated < 0.0) != (right < 0.0);
    match op {
        BinaryOp::Add => Some(left + right),
        BinaryOp::Sub => Some(left - right),
        BinaryOp::Mul => Some(left * right),
        BinaryOp::Div => Some(left / right),
        BinaryOp::Mod if truncated == 0.0 => Some(0f64.copysign(right)),
        BinaryOp::Mod => Some(if wraps { truncated + right } else { truncated }),
        BinaryOp::FloorDiv => {
            let floor = ((left - truncated) / right).round() - f64::from(wraps);
            Some(if floor == 0.0 { floor.copysign(left / right) } else { floor }).filter(|floor| floor.abs() < 1e15)
        }
        BinaryOp::Pow => Some(left.powf(right)).filter(|power| power.is_finite()),
        _ => None,
    }
}
