//! Python's operators on its own values.

use std::cmp::Ordering;

use super::iteration::{Iteration, range_length};
use super::object::{Dict, FROZEN_SET, NESTING_COST, ORDERED_DICT, Wrapper};
use super::patterns::both;
use super::{Object, numbers};
use crate::frontend::args::{Arg, Place};
use crate::frontend::lowerer::Lowerer;
use crate::frontend::value::{Eval, Value};
use crate::ir::{BinOp, Why};
use crate::syntax::ast::{BinaryOp, UnaryOp};

/// The middle of the name of the method that an operator calls, as in `__add__`.
fn method_stem(op: BinaryOp) -> &'static str {
    match op {
        BinaryOp::Add => "add",
        BinaryOp::Sub => "sub",
        BinaryOp::Mul => "mul",
        BinaryOp::MatMul => "matmul",
        BinaryOp::Div => "truediv",
        BinaryOp::FloorDiv => "floordiv",
        BinaryOp::Mod => "mod",
        BinaryOp::Pow => "pow",
        BinaryOp::ShiftLeft => "lshift",
        BinaryOp::ShiftRight => "rshift",
        BinaryOp::BitAnd | BinaryOp::And => "and",
        BinaryOp::BitOr | BinaryOp::Or => "or",
        BinaryOp::BitXor => "xor",
        BinaryOp::Lt => "lt",
        BinaryOp::Le => "le",
        BinaryOp::Gt => "gt",
        BinaryOp::Ge => "ge",
        BinaryOp::Eq | BinaryOp::Is => "eq",
        BinaryOp::Ne | BinaryOp::IsNot => "ne",
        BinaryOp::In | BinaryOp::NotIn => "contains",
    }
}

/// Python would raise, or the result is of a kind that is not modelled; either way nothing is claimed.
pub(super) fn no_answer(values: &[&Value]) -> Why {
    values.iter().filter_map(|value| value.unknown()).min().unwrap_or(Why::Unmodelled)
}

impl Lowerer<'_> {
    /// Python's `bool`, where it is certain.
    pub fn truth(&mut self, value: &Value, at: Place) -> Option<bool> {
        if let Some(answer) = self.call_special(value, "__bool__", Vec::new(), at) {
            return answer.ok()?.truth();
        }
        let has_length = self.special(value, "__len__", at).is_some();
        let plain = self.plain(value);
        match (&plain, self.object(&plain)) {
            (Value::Prim(scalar), _) if let Some(number) = scalar.as_int() => Some(number != 0),
            // `==` on expressions gives an object that has a truth value, and older buffers have one too.
            (Value::Prim(_) | Value::Buffer(_), _) if plain.is_ir() && self.is_lowering() && self.cx.dialect.strict => {
                let is_equality = |op| matches!(op, BinOp::Eq | BinOp::Ne);
                if !matches!(&plain, Value::Prim(scalar) if scalar.as_binary().is_some_and(|(op, ..)| is_equality(op)) || scalar.kind().is_none() && scalar.as_var().is_none())
                {
                    self.raise(
                        "ValueError",
                        "Python cannot branch on a value that is only known when the kernel runs",
                        at,
                    );
                }
                None
            }
            (_, Some(Object::Instance { .. } | Object::Class(_))) if !has_length => Some(true),
            (_, Some(Object::Module(_) | Object::Partial(_) | Object::Iterator(_))) => Some(true),
            (Value::Closure(_) | Value::Builtin(_) | Value::Namespace(_) | Value::DType(_) | Value::Large(_), _) => {
                Some(true)
            }
            (Value::Ref(_) | Value::Range(_), _) => self.length(value, at).ok().map(|length| length > 0),
            _ => plain.truth(),
        }
    }

    /// Python's `len`.
    pub(super) fn length(&mut self, value: &Value, at: Place) -> Eval<i64> {
        if let Some(length) = self.call_special(value, "__len__", Vec::new(), at) {
            return length?.as_int().ok_or(Why::Host);
        }
        let value = self.plain(value);
        let length = match (&value, self.object(&value)) {
            (Value::Str(text), _) => text.chars().count(),
            (Value::Range(range), _) => return range_length(**range).try_into().map_err(|_| Why::Budget),
            (_, Some(Object::Set(set))) => set.len(),
            (_, Some(Object::Wrapper(Wrapper::Keys | Wrapper::Values | Wrapper::Items, dict))) => {
                return self.length(&dict, at);
            }
            (Value::Ref(id), Some(Object::Class(class))) if class.is_enum() => self.enum_members(*id).len(),
            _ if let Some(items) = self.items(&value) => items.len(),
            _ => self.entries(&value).ok_or(no_answer(&[&value]))?.len(),
        };
        Ok(length as i64)
    }

    /// Python's `is`, where it is certain.
    pub(super) fn identical(&mut self, left: &Value, right: &Value) -> Option<bool> {
        match (left, right) {
            // A scalar of unknown dtype may be the text of any Python value.
            _ if left.unknown().is_some() || right.unknown().is_some() => None,
            (Value::Closure(left), Value::Closure(right)) => Some(std::sync::Arc::ptr_eq(left, right)),
            _ => (is_unique(left) || is_unique(right)).then(|| left.is(right)),
        }
    }

    /// Python's `==`, where it is certain.
    pub(super) fn equal(&mut self, left: &Value, right: &Value, at: Place) -> Option<bool> {
        self.spend(1).ok()?;
        for (one, other) in [(left, right), (right, left)] {
            if let Some(answer) = self.call_special(one, "__eq__", vec![other.clone()], at) {
                return answer.ok()?.truth();
            }
        }
        // One of TVM's integers compares as its value.
        let [left, right] = [left, right].map(|side| match self.plain(side) {
            Value::Prim(scalar) if let Some(number) = scalar.as_int() => Value::Int(number),
            plain => plain,
        });
        if let Some(order) = numbers::compare(&left, &right) {
            return Some(order == Some(Ordering::Equal));
        }
        match (&left, &right, self.object(&left), self.object(&right)) {
            (Value::Str(left), Value::Str(right), ..) => Some(left == right),
            (Value::DType(left), Value::DType(right), ..) => Some(left == right),
            (Value::Range(_), Value::Range(_), ..) => left.is(&right).then_some(true),
            (.., Some(Object::Set(left)), Some(Object::Set(right))) => {
                Some(left.len() == right.len() && is_subset(&left, &right))
            }
            // A class of the library, such as `SimpleNamespace`, has its own idea.
            (.., Some(Object::Instance { class: Value::Path(_), .. }), Some(_)) => left.is(&right).then_some(true),
            (.., Some(Object::Instance { class, .. }), Some(Object::Instance { class: other, .. })) => {
                self.spend(NESTING_COST).ok()?;
                if !class.is(&other)
                    || left.is(&right)
                    || !self.record_of(&class).is_some_and(|record| record.compares_fields)
                {
                    return Some(left.is(&right));
                }
                let [left, right] = [left, right].map(|side| self.record_fields(&side));
                let pairs = left?.into_iter().zip(right?);
                pairs.map(|((_, left), (_, right))| self.equal(&left, &right, at)).reduce(both).unwrap_or(Some(true))
            }
            _ => self.equal_containers(&left, &right, at),
        }
    }

    /// How a container compares its items: each is taken to equal itself.
    pub(super) fn equal_items(&mut self, left: &Value, right: &Value, at: Place) -> Option<bool> {
        match (left, right) {
            (Value::Ref(_), _) if left.is(right) => Some(true),
            (Value::Float(left), Value::Float(right)) if left.is_nan() && right.is_nan() => None,
            _ => self.equal(left, right, at),
        }
    }

    fn equal_containers(&mut self, left: &Value, right: &Value, at: Place) -> Option<bool> {
        if matches!((left, right), (Value::Ref(_), Value::Ref(_))) {
            self.spend(NESTING_COST).ok()?;
        }
        if self.variant(left).zip(self.variant(right)) == Some((ORDERED_DICT, ORDERED_DICT)) {
            return None;
        }
        if let Some((one, other)) = self.items(left).zip(self.items(right)) {
            let is_same_kind = matches!(left, Value::Tuple(_)) == matches!(right, Value::Tuple(_));
            let mut all = Some(is_same_kind && one.len() == other.len());
            for (one, other) in one.iter().zip(other.iter()) {
                if all != Some(false) {
                    all = both(all, self.equal_items(one, other, at));
                }
            }
            return all;
        }
        if let Some((one, other)) = self.entries(left).zip(self.entries(right)) {
            let pairs: Option<Vec<_>> = one.iter().map(|(key, (_, value))| Some((value, &other.get(key)?.1))).collect();
            let Some(pairs) = pairs.filter(|_| one.len() == other.len()) else { return Some(false) };
            return pairs
                .into_iter()
                .map(|(one, other)| self.equal_items(one, other, at))
                .reduce(both)
                .unwrap_or(Some(true));
        }
        // What is left equals only itself.
        let is_known = |lowerer: &mut Self, value: &Value| {
            lowerer.type_name(value).is_some()
                || is_unique(value) && !matches!(value, Value::Ref(_))
                || matches!(value, Value::List(_))
                || matches!(lowerer.object(value), Some(Object::Instance { .. } | Object::Iterator(_)))
        };
        let is_none = |value: &Value| matches!(value, Value::None);
        let is_certain = is_known(self, left) && is_known(self, right)
            || is_none(left) && right.is_ir()
            || is_none(right) && left.is_ir();
        is_certain.then(|| left.is(right))
    }

    /// How two values compare. The inner `None` is for values that have no order, such as a NaN.
    pub(super) fn order(&mut self, left: &Value, right: &Value, at: Place) -> Option<Option<Ordering>> {
        self.spend(1).ok()?;
        let (left, right) = (self.plain(left), self.plain(right));
        if let (Value::Str(left), Value::Str(right)) = (&left, &right) {
            return Some(Some(left.cmp(right)));
        }
        if let Some((Object::Set(left), Object::Set(right))) = self.object(&left).zip(self.object(&right)) {
            let is_nested = is_subset(&left, &right) || is_subset(&right, &left);
            return Some(is_nested.then(|| left.len().cmp(&right.len())));
        }
        let Some((one, other)) = self.items(&left).zip(self.items(&right)) else {
            let number = |value: Value| value.as_int().map_or(value, Value::Int);
            return numbers::compare(&number(left), &number(right));
        };
        for (one, other) in one.iter().zip(other.iter()) {
            if !self.equal_items(one, other, at)? {
                return self.order(one, other, at);
            }
        }
        Some(Some(one.len().cmp(&other.len())))
    }

    /// `item in container`
    fn contains(&mut self, container: &Value, item: &Value, at: Place) -> Option<bool> {
        if let Some(answer) = self.call_special(container, "__contains__", vec![item.clone()], at) {
            return self.truth(&answer.ok()?, at);
        }
        let container = self.plain(container);
        match (&container, self.object(&container), self.plain(item)) {
            (Value::Str(whole), _, Value::Str(part)) => Some(whole.contains(part.as_str())),
            (Value::Str(_), ..) => None,
            (Value::Bound(_), ..) => self.target_attribute(&container, item).ok().map(|found| found.is_some()),
            (_, Some(Object::Dict(keys) | Object::Set(keys)), _) => Some(keys.contains_key(&self.key(item)?)),
            _ => {
                let mut members = self.iteration(&container, at).ok()?;
                let mut found = Some(false);
                while let Some(member) = self.advance(&mut members, at).ok()? {
                    match self.equal_items(&member, item, at) {
                        Some(true) => return Some(true),
                        Some(false) => {}
                        // The search may have stopped here, and left the rest of an iterator.
                        None if matches!(members, Iteration::Shared(_) | Iteration::Instance(_)) => {
                            self.escape(&container);
                            return None;
                        }
                        None => found = None,
                    }
                }
                found
            }
        }
    }

    pub fn python_unary(&mut self, op: UnaryOp, value: &Value, at: Place) -> Eval<Value> {
        let method = match op {
            UnaryOp::Not => return self.truth(value, at).map(|truth| Value::Bool(!truth)).ok_or(no_answer(&[value])),
            UnaryOp::Minus => "__neg__",
            UnaryOp::Plus => "__pos__",
            UnaryOp::Invert => "__invert__",
        };
        let custom = self.call_special(value, method, Vec::new(), at);
        custom.unwrap_or_else(|| numbers::unary(op, &self.plain(value)).ok_or(no_answer(&[value])))
    }

    /// The result of an operator that the class of an operand defines.
    pub fn custom_binary(&mut self, op: BinaryOp, left: &Value, right: &Value, at: Place) -> Option<Eval<Value>> {
        let reflected = match op {
            BinaryOp::Is | BinaryOp::IsNot | BinaryOp::In | BinaryOp::NotIn | BinaryOp::And | BinaryOp::Or => {
                return None;
            }
            BinaryOp::Lt => "__gt__".into(),
            BinaryOp::Le => "__ge__".into(),
            BinaryOp::Gt => "__lt__".into(),
            BinaryOp::Ge => "__le__".into(),
            BinaryOp::Eq | BinaryOp::Ne => format!("__{}__", method_stem(op)),
            _ => format!("__r{}__", method_stem(op)),
        };
        let left_class = self.type_of(left);
        let right_class = self.type_of(right);
        // The reflected method of a subclass may come first.
        let is_subclass = self.ancestry(&right_class).iter().skip(1).any(|ancestor| ancestor.is(&left_class));
        let result = if is_subclass && self.special(right, &reflected, at).is_some() {
            Err(Why::Unmodelled)
        } else {
            let own = self.call_special(left, &format!("__{}__", method_stem(op)), vec![right.clone()], at);
            own.or_else(|| {
                self.call_special(right, &reflected, vec![left.clone()], at).filter(|_| left.unknown().is_none())
            })?
        };
        // It may be `NotImplemented`, after which the other operand is asked.
        if matches!(result, Err(_) | Ok(Value::Unknown(_))) && self.special(right, &reflected, at).is_some() {
            self.escape_all(&[left.clone(), right.clone()]);
        }
        Some(result)
    }

    pub fn python_binary(&mut self, op: BinaryOp, left: &Value, right: &Value, at: Place) -> Eval<Value> {
        let holds = match op {
            BinaryOp::And | BinaryOp::Or => {
                return self.truth(left, at).map(|_| right.clone()).ok_or(no_answer(&[left]));
            }
            BinaryOp::Is | BinaryOp::IsNot => self.identical(left, right).map(|same| same == (op == BinaryOp::Is)),
            BinaryOp::In | BinaryOp::NotIn => self.contains(right, left, at).map(|found| found == (op == BinaryOp::In)),
            BinaryOp::Eq | BinaryOp::Ne => self.equal(left, right, at).map(|same| same == (op == BinaryOp::Eq)),
            BinaryOp::Lt => self.order(left, right, at).map(|order| order.is_some_and(Ordering::is_lt)),
            BinaryOp::Le => self.order(left, right, at).map(|order| order.is_some_and(Ordering::is_le)),
            BinaryOp::Gt => self.order(left, right, at).map(|order| order.is_some_and(Ordering::is_gt)),
            BinaryOp::Ge => self.order(left, right, at).map(|order| order.is_some_and(Ordering::is_ge)),
            _ if numbers::divides_by_zero(op, left, right) => {
                return Err(self.raise("ZeroDivisionError", "this divides by zero", at));
            }
            _ if let Some(number) = numbers::arithmetic(op, left, right) => return Ok(number),
            _ => {
                return self.combine_containers(op, left, right, at).inspect_err(|_| {
                    self.escape_contents(left);
                    self.escape_contents(right);
                });
            }
        };
        holds.map(Value::Bool).ok_or(no_answer(&[left, right]))
    }

    fn combine_containers(&mut self, op: BinaryOp, left: &Value, right: &Value, at: Place) -> Eval<Value> {
        let count = |times: &Value| times.as_int().map(|times| usize::try_from(times).unwrap_or(0));
        match (op, left, right) {
            (BinaryOp::Add, Value::Str(first), Value::Str(second)) => {
                self.spend(first.len() + second.len())?;
                Ok(Value::Str(format!("{first}{second}").into()))
            }
            (BinaryOp::Mod, Value::Str(template), _) => self.format_with_percent(template, right, at),
            (BinaryOp::Mul, Value::Str(text), times) | (BinaryOp::Mul, times, Value::Str(text))
                if let Some(times) = count(times) =>
            {
                self.spend(text.len().saturating_mul(times))?;
                Ok(Value::Str(text.repeat(times).into()))
            }
            (BinaryOp::Add, ..) if let Some((first, second)) = self.items(left).zip(self.items(right)) => {
                self.spend(first.len() + second.len())?;
                Ok(self.sequence_like(left, [&first[..], &second[..]].concat()))
            }
            (BinaryOp::Mul, sequence, times) | (BinaryOp::Mul, times, sequence)
                if let Some((items, times)) = self.items(sequence).zip(count(times)) =>
            {
                let count = items.len().saturating_mul(times);
                self.spend(count)?;
                Ok(self.sequence_like(sequence, items.iter().cycle().take(count).cloned().collect()))
            }
            // A union of classes does in `isinstance` what a tuple does.
            (BinaryOp::BitOr, Value::Builtin(_), Value::Builtin(_)) => Ok(Value::tuple([left.clone(), right.clone()])),
            (BinaryOp::BitOr, ..) if let Some((first, second)) = self.entries(left).zip(self.entries(right)) => {
                self.spend(first.len() + second.len())?;
                Ok(self.dict(first.values().chain(second.values()).cloned().collect()))
            }
            _ if let Some((Object::Set(first), Object::Set(second))) = self.object(left).zip(self.object(right)) => {
                self.spend(first.len() + second.len())?;
                let keeps = |in_first: bool, in_second: bool| match op {
                    BinaryOp::BitOr => Ok(true),
                    BinaryOp::BitAnd => Ok(in_first && in_second),
                    BinaryOp::BitXor => Ok(in_first != in_second),
                    BinaryOp::Sub => Ok(!in_second),
                    _ => Err(Why::Unmodelled),
                };
                let mut kept = Vec::new();
                for (key, (item, _)) in first.iter().chain(second.iter()) {
                    if keeps(first.contains_key(key), second.contains_key(key))? {
                        kept.push(item.clone());
                    }
                }
                Ok(self.set(kept))
            }
            _ => Err(no_answer(&[left, right])),
        }
    }

    /// A new tuple or list, as `sequence` is.
    pub(super) fn sequence_like(&mut self, sequence: &Value, items: Vec<Value>) -> Value {
        if matches!(sequence, Value::Tuple(_)) { Value::tuple(items) } else { self.list(items) }
    }

    /// `left op= right`, which changes a list, dict or set under all its names.
    pub(super) fn in_place(&mut self, op: BinaryOp, left: &Arg, right: &Arg, at: Place) -> Eval<Value> {
        let method = format!("__i{}__", method_stem(op));
        if let Some(result) = self.call_special(&left.value, &method, vec![right.value.clone()], at) {
            return result;
        }
        let (Value::Ref(id), Some(old @ (Object::List(_) | Object::Dict(_) | Object::Set(_)))) =
            (&left.value, self.object(&left.value))
        else {
            // Something unknown may be a list that keeps what is added.
            if left.value.unknown().is_some() {
                self.escape_contents(&right.value);
            }
            return self.binary(op, left, right, at);
        };
        if self.variant(&left.value) == Some(FROZEN_SET) {
            let result = self.binary(op, left, right, at)?;
            return Ok(self.of_variant(result, FROZEN_SET));
        }
        if let (Object::List(_), BinaryOp::Add) = (old, op) {
            let extend = Value::Bound((left.value.clone(), "extend".into()).into());
            return self.call_with(&extend, vec![right.value.clone()], at).map(|_| left.value.clone());
        }
        let result = self.binary(op, left, right, at).into();
        self.python.heap.note_change(*id);
        match self.object(&result) {
            Some(new) => self.python.heap.set_object(*id, new),
            None => self.escape(&left.value),
        }
        Ok(left.value.clone())
    }
}

/// Whether no other value stands for the same object. A function of TVM's may have several names.
fn is_unique(value: &Value) -> bool {
    crate::frontend::tir::as_axis(value).is_some()
        || matches!(value, Value::None | Value::Bool(_) | Value::Ref(_) | Value::ErrorClass(_))
        || matches!(value, Value::Builtin(builtin) if builtin.is_python)
}

fn is_subset(part: &Dict, whole: &Dict) -> bool {
    part.keys().all(|key| whole.contains_key(key))
}
