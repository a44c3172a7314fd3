//! The methods of lists, tuples, dicts, sets and numbers.

use super::Object;
use super::numbers::as_integer;
use super::object::Wrapper;
use crate::frontend::args::{Args, Place};
use crate::frontend::lowerer::Lowerer;
use crate::frontend::value::{Eval, Value};
use crate::ir::Why;
use crate::syntax::ast::BinaryOp;

impl Lowerer<'_> {
    /// `receiver.name(arguments)`
    pub(super) fn call_method(&mut self, receiver: &Value, name: &str, args: &Args) -> Eval<Value> {
        let values: Vec<Value> = args.positional().iter().map(|arg| self.adopted(arg.value.clone())).collect();
        let result = match (receiver, self.object(receiver), name) {
            (Value::Str(text), ..) => self.string_method(text, name, args),
            (_, Some(Object::Instance { .. }), "_replace") => self.replaced(receiver, args),
            (_, Some(Object::Instance { .. }), "_asdict") => self.fields_as_dict(receiver),
            (Value::Dict(_), ..) | (_, Some(Object::Dict(_)), _) => self.dict_method(receiver, name, &values, args),
            (_, Some(Object::List(_)), "sort") => self
                .sorted(receiver, args)
                .and_then(|sorted| self.change_list(receiver, |items| *items = sorted))
                .map(|()| Value::None),
            _ if !args.keywords().is_empty() => Err(Why::Unmodelled),
            (_, Some(Object::Set(_)), _) => self.set_method(receiver, name, &values, args.call),
            (Value::Float(number), _, "is_integer") => Ok(Value::Bool(number.fract() == 0.0)),
            (.., "bit_length") if let Some(number) = as_integer(receiver) => {
                Ok(Value::Int((i128::BITS - number.unsigned_abs().leading_zeros()).into()))
            }
            (.., "bit_count") if let Some(number) = as_integer(receiver) => {
                Ok(Value::Int(number.unsigned_abs().count_ones().into()))
            }
            _ => self.list_method(receiver, name, &values, args.call),
        };
        if result.is_err() && self.python.interrupt.is_none() {
            let is_reading = matches!(name, "get" | "index" | "count");
            if is_reading {
                self.escape_contents(receiver);
                self.escape_all(values.get(1..).unwrap_or_default());
            } else {
                self.escape_all(&[vec![receiver.clone()], values].concat())
            }
        }
        result
    }

    fn list_method(&mut self, list: &Value, name: &str, values: &[Value], at: Place) -> Eval<Value> {
        let length = self.items(list).ok_or(Why::Host)?.len();
        match (name, values) {
            ("append", [item]) => self.change_list(list, |items| items.push(item.clone()))?,
            // A generator sees the items that it has already given.
            ("extend", [more]) if matches!(self.object(more), Some(Object::Iterator(_))) => {
                while let Some(item) = self.next(more, at)? {
                    self.change_list(list, |items| items.push(item))?;
                }
            }
            ("extend", [more]) => {
                let more = self.iterate(more, at)?;
                self.change_list(list, |items| items.extend(more))?;
            }
            ("insert", [index, item]) => {
                let index = index.as_int().ok_or(Why::Host)?;
                let position = if index < 0 { index + length as i64 } else { index }.clamp(0, length as i64);
                self.change_list(list, |items| items.insert(position as usize, item.clone()))?;
            }
            ("pop", [] | [_]) => {
                let position = self.position(values.first().unwrap_or(&Value::Int(-1)), length, at)?;
                return self.change_list(list, |items| items.remove(position));
            }
            ("remove", [item]) => {
                let position = self.index_of(list, item, at)?;
                // The comparisons may have shortened the list.
                self.change_list(list, |items| (position < items.len()).then(|| items.remove(position)))?
                    .ok_or(Why::Host)?;
            }
            ("clear", []) => self.change_list(list, Vec::clear)?,
            ("reverse", []) => self.change_list(list, |items| items.reverse())?,
            ("copy", []) => return self.iterate(list, at).map(|items| self.list(items)),
            ("index", [item]) => return self.index_of(list, item, at).map(|position| Value::Int(position as i64)),
            ("count", [item]) => {
                let matches =
                    self.iterate(list, at)?.into_iter().map(|other| self.equal_items(&other, item, at).map(i64::from));
                return matches.sum::<Option<i64>>().map(Value::Int).ok_or(Why::Host);
            }
            _ => return Err(Why::Unmodelled),
        }
        Ok(Value::None)
    }

    fn index_of(&mut self, list: &Value, item: &Value, at: Place) -> Eval<usize> {
        for (position, other) in self.iterate(list, at)?.iter().enumerate() {
            if self.equal_items(other, item, at).ok_or(Why::Host)? {
                return Ok(position);
            }
        }
        Err(self.raise("ValueError", "the item is not there", at))
    }

    /// The entries that `dict(...)` or `update(...)` is given.
    pub(super) fn given_entries(&mut self, args: &Args) -> Eval<Vec<(Value, Value)>> {
        let mut entries = Vec::new();
        for source in args.positional() {
            if let Some(dict) = self.entries(&source.value) {
                self.spend(dict.len())?;
                entries.extend(dict.values().cloned());
                continue;
            }
            if self.special(&source.value, "keys", source.at).is_some() {
                return Err(Why::Unmodelled);
            }
            for pair in self.iterate(&source.value, source.at)? {
                let [key, value] = self.iterate(&pair, source.at)?.try_into().map_err(|_| Why::Host)?;
                entries.push((key, value));
            }
        }
        entries.extend(
            args.keywords().iter().filter_map(|arg| Some((Value::Str(arg.keyword()?.into()), arg.value.clone()))),
        );
        Ok(entries)
    }

    fn dict_method(&mut self, dict: &Value, name: &str, values: &[Value], args: &Args) -> Eval<Value> {
        let fallback = values.get(1).cloned();
        match (name, values) {
            ("keys", []) => Ok(self.alloc(Object::Wrapper(Wrapper::Keys, dict.clone()))),
            ("values", []) => Ok(self.alloc(Object::Wrapper(Wrapper::Values, dict.clone()))),
            ("items", []) => Ok(self.alloc(Object::Wrapper(Wrapper::Items, dict.clone()))),
            ("get", [key, ..]) => Ok(self.entry(dict, key)?.or(fallback).unwrap_or(Value::None)),
            ("copy", []) => self.shallow_copy(dict),
            ("clear", []) => self.change_dict(dict, |entries| entries.clear()).map(|()| Value::None),
            ("pop", [key, ..]) => {
                let hashed = self.key(key).ok_or(Why::Host)?;
                let removed = self.change_dict(dict, |entries| entries.shift_remove(&hashed))?;
                removed.map(|(_, value)| value).or(fallback).ok_or_else(|| self.missing_key(key, args.call))
            }
            ("setdefault", [key, ..]) => {
                let hashed = self.key(key).ok_or(Why::Host)?;
                let entry = (key.clone(), fallback.unwrap_or(Value::None));
                self.change_dict(dict, |entries| entries.entry(hashed).or_insert(entry).1.clone())
            }
            ("update", _) => {
                let given = self.given_entries(args)?;
                let given = self.keyed(&given).ok_or(Why::Host)?;
                self.change_dict(dict, |entries| {
                    for (hashed, (key, value)) in given {
                        entries.entry(hashed).or_insert((key, Value::None)).1 = value;
                    }
                    Value::None
                })
            }
            _ => Err(Why::Unmodelled),
        }
    }

    fn set_method(&mut self, set: &Value, name: &str, values: &[Value], at: Place) -> Eval<Value> {
        let operator = match (name, values) {
            ("add" | "discard" | "remove", [item]) => {
                let key = self.key(item).ok_or(Why::Host)?;
                if name == "add" {
                    return self
                        .change_dict(set, |set| set.entry(key).or_insert((item.clone(), Value::None)).1.clone());
                }
                let was_there = self.change_dict(set, |set| set.shift_remove(&key).is_some())?;
                return if was_there || name == "discard" { Ok(Value::None) } else { Err(self.missing_key(item, at)) };
            }
            ("copy", []) => return self.shallow_copy(set),
            ("update", [more]) => {
                for item in self.unordered(more, at)? {
                    self.set_method(set, "add", &[item], at)?;
                }
                return Ok(Value::None);
            }
            ("union", [_]) => BinaryOp::BitOr,
            ("intersection", [_]) => BinaryOp::BitAnd,
            ("difference", [_]) => BinaryOp::Sub,
            ("issubset", [_]) => BinaryOp::Le,
            ("issuperset", [_]) => BinaryOp::Ge,
            _ => return Err(Why::Unmodelled),
        };
        let other = self.unordered(&values[0], at)?;
        let other = self.set(other);
        self.python_binary(operator, set, &other, at)
    }

    pub(super) fn fields_as_dict(&mut self, record: &Value) -> Eval<Value> {
        let fields = self.record_fields(record).ok_or(Why::Host)?;
        Ok(self.dict(fields.into_iter().map(|(name, value)| (Value::Str(name), value)).collect()))
    }

    /// `copy.copy`
    pub(super) fn shallow_copy(&mut self, value: &Value) -> Eval<Value> {
        match (value, self.object(value)) {
            (_, Some(object @ (Object::List(_) | Object::Dict(_) | Object::Set(_)))) => Ok(self.alloc(object)),
            (Value::Ref(id), Some(Object::Instance { class, base })) => {
                if self.class_of(&class).is_some_and(|class| class.is_enum()) {
                    return Ok(value.clone());
                }
                if ["__copy__", "__deepcopy__"].iter().any(|hook| self.class_attribute(&class, hook, None).is_some()) {
                    return Err(Why::Unmodelled);
                }
                let copy = self.python.heap.alloc(Object::Instance { class, base });
                self.python
                    .heap
                    .members(*id)
                    .into_iter()
                    .for_each(|(name, member)| self.python.heap.set(copy, &name, member));
                Ok(Value::Ref(copy))
            }
            (_, Some(_)) => Err(Why::Host),
            (_, None) => Ok(self.adopted(value.clone())),
        }
    }

    /// The items in the order of `sorted`, which takes `key` and `reverse`.
    pub(super) fn sorted(&mut self, items: &Value, args: &Args) -> Eval<Vec<Value>> {
        let key = args.keyword("key").filter(|key| !matches!(key, Value::None));
        let is_reversed = args.keyword("reverse").map_or(Some(false), Value::truth).ok_or(Why::Host)?;
        // Items with equal keys keep their order, so that must be known.
        let items = if key.is_some() { self.iterate(items, args.call)? } else { self.unordered(items, args.call)? };
        let mut sorted: Vec<(Value, Value)> = Vec::new();
        for item in items {
            let rank = key.map_or(Ok(item.clone()), |key| self.call_with(key, vec![item.clone()], args.call))?;
            // An insertion sort, since a comparison may have no answer.
            let mut is_known = true;
            let position = sorted.partition_point(|(other, _)| {
                let order = self.order(other, &rank, args.call).flatten();
                is_known &= order.is_some();
                order.is_some_and(|order| if is_reversed { order.is_ge() } else { order.is_le() })
            });
            if !is_known {
                return Err(Why::Host);
            }
            self.spend((sorted.len() - position) / 16)?;
            sorted.insert(position, (rank, item));
        }
        Ok(sorted.into_iter().map(|(_, item)| item).collect())
    }
}
