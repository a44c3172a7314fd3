//! Python's operators on its own values.

use super::lowerer::Lowerer;
use super::value::{Eval, Value};
use crate::ir::{BinOp, Why};
use crate::syntax::ast::{BinaryOp, UnaryOp};

/// Python would raise, or the result is of a kind that is not modelled; either way nothing is claimed.
fn no_answer(values: &[&Value]) -> Why {
    values.iter().filter_map(|value| value.unknown()).min().unwrap_or(Why::Unmodelled)
}

pub fn as_float(value: &Value) -> Option<f64> {
    match value {
        Value::Float(value) => Some(*value),
        Value::Int(_) | Value::Bool(_) => value.as_int().map(|value| value as f64),
        _ => None,
    }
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

pub fn unary(op: UnaryOp, value: &Value) -> Eval<Value> {
    let result = match (op, value) {
        (UnaryOp::Not, _) => value.truth().map(|truth| Value::Bool(!truth)),
        (UnaryOp::Minus, Value::Float(value)) => Some(Value::Float(-value)),
        (UnaryOp::Minus, _) => value.as_int().and_then(i64::checked_neg).map(Value::Int),
        (UnaryOp::Invert, _) => value.as_int().map(|value| Value::Int(!value)),
        (UnaryOp::Plus, _) => as_float(value).map(|_| value.clone()),
    };
    result.ok_or_else(|| no_answer(&[value]))
}

/// Python's `==`, where it is certain.
pub fn equal(left: &Value, right: &Value) -> Option<bool> {
    let is_plain = |value: &Value| value.truth().is_some();
    match (left, right) {
        (Value::Int(left), Value::Int(right)) => Some(left == right),
        (Value::Str(left), Value::Str(right)) => Some(left == right),
        (Value::Tuple(left), Value::Tuple(right)) | (Value::List(left), Value::List(right))
            if left.len() == right.len() =>
        {
            left.iter().zip(right.iter()).try_fold(true, |all, (left, right)| Some(all && equal(left, right)?))
        }
        (Value::Dict(_), Value::Dict(_)) => None,
        (Value::None, Value::None) => Some(true),
        _ if is_plain(left) && is_plain(right) => Some(as_float(left).is_some() && as_float(left) == as_float(right)),
        _ => None,
    }
}

/// `is`, `in` and their negations.
pub fn relation(op: BinaryOp, left: &Value, right: &Value) -> Eval<Value> {
    let any_equal = |items: &mut dyn Iterator<Item = &Value>| {
        items.map(|item| equal(left, item)).try_fold(false, |any, same| Some(any || same?))
    };
    let holds = match (op, left, right) {
        _ if left.unknown().is_some() || right.unknown().is_some() => None,
        (BinaryOp::Is | BinaryOp::IsNot, Value::None | Value::Bool(_), _)
        | (BinaryOp::Is | BinaryOp::IsNot, _, Value::None | Value::Bool(_)) => Some(left.is(right)),
        (BinaryOp::Is | BinaryOp::IsNot, ..) => None,
        (_, Value::Str(part), Value::Str(whole)) => Some(whole.contains(part.as_str())),
        (_, _, Value::Dict(entries)) => any_equal(&mut entries.iter().map(|(key, _)| key)),
        _ => right.as_items().and_then(|items| any_equal(&mut items.iter())),
    };
    let negated = matches!(op, BinaryOp::IsNot | BinaryOp::NotIn);
    holds.map(|holds| Value::Bool(holds != negated)).ok_or_else(|| no_answer(&[left, right]))
}

/// `None` where Python raises or the result passes 64 bits.
fn on_ints(op: BinaryOp, left: i64, right: i64) -> Option<i64> {
    match op {
        BinaryOp::Add => left.checked_add(right),
        BinaryOp::Sub => left.checked_sub(right),
        BinaryOp::Mul => left.checked_mul(right),
        BinaryOp::FloorDiv | BinaryOp::Mod => left.checked_div(right).and(scalar_operator(op)?.on_ints(left, right)),
        BinaryOp::Pow => left.checked_pow(right.try_into().ok()?),
        BinaryOp::ShiftLeft => left.checked_mul(2i64.checked_pow(right.try_into().ok()?)?),
        BinaryOp::ShiftRight => Some(left >> u32::try_from(right).ok()?.min(63)),
        BinaryOp::BitAnd => Some(left & right),
        BinaryOp::BitOr => Some(left | right),
        BinaryOp::BitXor => Some(left ^ right),
        _ => None,
    }
}

fn on_numbers(op: BinaryOp, left: &Value, right: &Value) -> Option<Value> {
    let (a, b) = (as_float(left)?, as_float(right)?);
    let ints = left.as_int().zip(right.as_int());
    match (scalar_operator(op), ints) {
        (Some(compare), Some((a, b))) if compare.is_comparison() => Some(Value::Bool(compare.compare(a, b))),
        (Some(compare), None) if compare.is_comparison() => Some(Value::Bool(compare.compare(a, b))),
        (_, Some((a, b))) if op != BinaryOp::Div && (op != BinaryOp::Pow || b >= 0) => {
            on_ints(op, a, b).map(Value::Int)
        }
        (Some(divide), _) if divide.divides() && b == 0.0 => None,
        (Some(arithmetic), _) => Some(Value::Float(arithmetic.on_floats(a, b))),
        _ => Some(a.powf(b)).filter(|power| op == BinaryOp::Pow && power.is_finite()).map(Value::Float),
    }
}

impl Lowerer<'_> {
    pub fn python_binary(&mut self, op: BinaryOp, left: &Value, right: &Value) -> Eval<Value> {
        let joined = |first: &[Value], second: &[Value]| first.iter().chain(second).cloned().collect();
        let result = match (op, left, right) {
            (BinaryOp::And | BinaryOp::Or, ..) => left.truth().map(|_| right.clone()),
            (BinaryOp::Eq | BinaryOp::Ne, ..) => {
                equal(left, right).map(|same| Value::Bool(same == (op == BinaryOp::Eq)))
            }
            (BinaryOp::Add, Value::Str(first), Value::Str(second)) => {
                self.spend(first.len() + second.len())?;
                Some(Value::Str(format!("{first}{second}").into()))
            }
            (BinaryOp::Add, Value::Tuple(first), Value::Tuple(second))
            | (BinaryOp::Add, Value::List(first), Value::List(second)) => {
                self.spend(first.len() + second.len())?;
                Some(like(left, joined(first, second)))
            }
            (BinaryOp::Mul, Value::Str(text), Value::Int(times))
            | (BinaryOp::Mul, Value::Int(times), Value::Str(text)) => {
                let times = usize::try_from(*times).unwrap_or(0);
                self.spend(text.len().saturating_mul(times))?;
                Some(Value::Str(text.repeat(times).into()))
            }
            (BinaryOp::Mul, sequence @ (Value::Tuple(items) | Value::List(items)), Value::Int(times))
            | (BinaryOp::Mul, Value::Int(times), sequence @ (Value::Tuple(items) | Value::List(items))) => {
                let count = items.len().saturating_mul(usize::try_from(*times).unwrap_or(0));
                self.spend(count)?;
                Some(like(sequence, items.iter().cycle().take(count).cloned().collect()))
            }
            _ => on_numbers(op, left, right),
        };
        result.ok_or_else(|| no_answer(&[left, right]))
    }
}

/// A tuple or a list, as `sequence` is.
fn like(sequence: &Value, items: std::sync::Arc<[Value]>) -> Value {
    if matches!(sequence, Value::List(_)) { Value::List(items) } else { Value::Tuple(items) }
}

pub fn subscript(base: &Value, index: &Value) -> Eval<Value> {
    let from_front = |position: i64, len: usize| if position < 0 { position + len as i64 } else { position };
    let result = match (base, index) {
        (Value::Dict(entries), _) => entries
            .iter()
            .rev()
            .find(|(key, _)| equal(key, index) != Some(false))
            .and_then(|(key, value)| equal(key, index).map(|_| value.clone())),
        (Value::Tuple(items) | Value::List(items), Value::Slice(bounds)) => {
            let bound = |bound: &Value, open: usize| match bound {
                Value::None => Some(open),
                _ => Some(from_front(bound.as_int()?, items.len()).clamp(0, items.len() as i64) as usize),
            };
            match &**bounds {
                [Value::None, Value::None, Value::Int(-1)] => Some(like(base, items.iter().rev().cloned().collect())),
                [start, stop, Value::None] => bound(start, 0)
                    .zip(bound(stop, items.len()))
                    .map(|(start, stop)| like(base, items[start..stop.max(start)].into())),
                _ => None,
            }
        }
        (Value::Tuple(items) | Value::List(items), _) => index
            .as_int()
            .and_then(|position| items.get(usize::try_from(from_front(position, items.len())).ok()?).cloned()),
        _ => None,
    };
    result.ok_or_else(|| no_answer(&[base, index]))
}

/// Python's `str`.
pub fn to_text(value: &Value) -> Eval<String> {
    match value {
        Value::Str(text) => Ok(text.to_string()),
        Value::Int(value) => Ok(value.to_string()),
        Value::Bool(value) => Ok(if *value { "True" } else { "False" }.into()),
        Value::Float(value) if (1e-4..1e16).contains(&value.abs()) => Ok(format!("{value:?}")),
        Value::None => Ok("None".into()),
        other => Err(no_answer(&[other])),
    }
}
