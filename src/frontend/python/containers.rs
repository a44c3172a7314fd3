//! Subscripts of Python's own values, and taking them apart.

use std::sync::Arc;

use super::Object;
use super::iteration::range_length;
use super::object::Dict;
use super::operators::no_answer;
use crate::frontend::args::Place;
use crate::frontend::lowerer::Lowerer;
use crate::frontend::value::{Eval, Value};
use crate::ir::Why;
use crate::syntax::ast::{Expr, ExprKind};

/// The positions that a slice takes from a sequence of some length, as the arguments of a `range`.
fn slice_range(bounds: &[Value; 3], length: i64) -> Option<[i64; 3]> {
    let step = if matches!(bounds[2], Value::None) { 1 } else { bounds[2].as_int().filter(|step| *step != 0)? };
    let (lowest, highest) = if step > 0 { (0, length) } else { (-1, length - 1) };
    let bound = |bound: &Value, open: i64| match bound {
        Value::None => Some(open),
        _ => bound
            .as_int()
            .map(|position| if position < 0 { position + length } else { position }.clamp(lowest, highest)),
    };
    let (first, last) = if step > 0 { (lowest, highest) } else { (highest, lowest) };
    Some([bound(&bounds[0], first)?, bound(&bounds[1], last)?, step])
}

fn positions(range: [i64; 3]) -> impl Iterator<Item = usize> {
    (0..range_length(range) as i64).map(move |index| (range[0] + index * range[2]) as usize)
}

impl Lowerer<'_> {
    /// An index as a position from the front.
    pub(super) fn position(&mut self, index: &Value, length: usize, at: Place) -> Eval<usize> {
        let index = self.plain(index);
        let given = index.as_int().ok_or(no_answer(&[&index]))?;
        let position = usize::try_from(if given < 0 { given + length as i64 } else { given }).ok();
        position
            .filter(|position| *position < length)
            .ok_or_else(|| self.raise("IndexError", format!("there is no item {given} among {length}"), at))
    }

    /// `base[index]`
    pub fn get_item(&mut self, base: &Value, index: &Value, at: Place) -> Eval<Value> {
        let item = self.call_special(base, "__getitem__", vec![index.clone()], at);
        let item = item.unwrap_or_else(|| {
            let base = self.plain(base);
            self.builtin_item(&base, index, at)
        });
        if item.is_err() && self.python.interrupt.is_none() {
            self.escape_contents(base);
        }
        item
    }

    fn builtin_item(&mut self, base: &Value, index: &Value, at: Place) -> Eval<Value> {
        let unknown = no_answer(&[base, index]);
        if let Some(items) = self.items(base) {
            let Value::Slice(bounds) = index else {
                return self.position(index, items.len(), at).map(|found| items[found].clone());
            };
            let taken: Vec<Value> = positions(slice_range(bounds, items.len() as i64).ok_or(unknown)?)
                .map(|found| items[found].clone())
                .collect();
            self.spend(taken.len())?;
            return Ok(self.sequence_like(base, taken));
        }
        match (base, self.object(base), index) {
            (Value::Str(text), ..) => {
                self.spend(text.len())?;
                let letters: Vec<char> = text.chars().collect();
                let taken: String = match index {
                    Value::Slice(bounds) => positions(slice_range(bounds, letters.len() as i64).ok_or(unknown)?)
                        .map(|found| letters[found])
                        .collect(),
                    _ => letters[self.position(index, letters.len(), at)?].into(),
                };
                Ok(Value::Str(taken.into()))
            }
            (Value::Range(range), ..) if !matches!(index, Value::Slice(_)) => {
                let position = self.position(index, range_length(**range) as usize, at)?;
                Ok(Value::Int(range[0].wrapping_add((position as i64).wrapping_mul(range[2]))))
            }
            (Value::Ref(id), Some(Object::Class(class)), Value::Str(name)) if class.is_enum() => {
                let members = self.enum_members(*id);
                let found = self.python.heap.get(*id, name).filter(|found| members.iter().any(|own| own.is(found)));
                found.ok_or_else(|| self.raise("KeyError", format!("there is no member `{name}`"), at))
            }
            // Through the module, any of its globals can be changed.
            (Value::Path(path), ..) if path == "sys.modules" && at.text().contains("__name__") => {
                self.expose_globals();
                Err(Why::Host)
            }
            // `Generic[int]`
            (_, Some(Object::Class(class)), _) if !class.is_enum() => Ok(base.clone()),
            (Value::Bound(_), ..) => self.target_attribute(base, index)?.ok_or(Why::Host),
            _ => self.entry(base, index)?.ok_or_else(|| self.missing_key(index, at)),
        }
    }

    /// What a dict holds under a key.
    pub(super) fn entry(&mut self, dict: &Value, key: &Value) -> Eval<Option<Value>> {
        let unknown = no_answer(&[dict, key]);
        let entries = self.entries(dict).ok_or(unknown)?;
        Ok(entries.get(&self.key(key).ok_or(unknown)?).map(|(_, value)| value.clone()))
    }

    pub(super) fn missing_key(&mut self, key: &Value, at: Place) -> Why {
        let key = self.repr(key, at).map_or("this key".into(), |key| format!("the key {key}"));
        self.raise("KeyError", format!("the dict does not have {key}"), at)
    }

    /// Changes a list in place. Copying one that an earlier moment still shares is paid for.
    pub(super) fn change_list<T>(&mut self, list: &Value, change: impl FnOnce(&mut Vec<Value>) -> T) -> Eval<T> {
        let (Value::Ref(id), Some(Object::List(_))) = (list, self.object(list)) else { return Err(Why::Host) };
        let Object::List(mut items) = self.python.heap.take_object(*id) else { return Err(Why::Host) };
        self.python.heap.note_change(*id);
        self.spend(if Arc::strong_count(&items) > 1 { items.len() } else { 1 })?;
        let result = change(Arc::make_mut(&mut items));
        self.python.heap.set_object(*id, Object::List(items));
        Ok(result)
    }

    /// The same for a dict or a set.
    pub(super) fn change_dict<T>(&mut self, dict: &Value, change: impl FnOnce(&mut Dict) -> T) -> Eval<T> {
        let (Value::Ref(id), Some(Object::Dict(_) | Object::Set(_))) = (dict, self.object(dict)) else {
            return Err(Why::Host);
        };
        let mut object = self.python.heap.take_object(*id);
        let (Object::Dict(entries) | Object::Set(entries)) = &mut object else { return Err(Why::Host) };
        self.python.heap.note_change(*id);
        self.spend(if Arc::strong_count(entries) > 1 { entries.len() } else { 1 })?;
        let result = change(Arc::make_mut(entries));
        self.python.heap.set_object(*id, object);
        Ok(result)
    }

    /// `base[index] = value`, or `del base[index]`.
    pub(super) fn set_item(&mut self, base: &Value, index: &Value, value: Option<Value>, at: Place) {
        if self.try_setting_item(base, index, value.clone(), at).is_err() && self.python.interrupt.is_none() {
            self.python.gaps += 1;
            self.escape(base);
            self.escape_all(value.as_slice());
            // It may be a buffer, or something else whose change cannot be left out.
            if !self.python.follows_doubt {
                self.abandon(Why::Host, at);
            }
        }
    }

    fn try_setting_item(&mut self, base: &Value, index: &Value, value: Option<Value>, at: Place) -> Eval<()> {
        let method = if value.is_some() { "__setitem__" } else { "__delitem__" };
        if let Some(result) =
            self.call_special(base, method, std::iter::once(index.clone()).chain(value.clone()).collect(), at)
        {
            return result.map(drop);
        }
        let Some(length) = self.items(base).map(|items| items.len()) else {
            let key = self.key(index).ok_or(Why::Host)?;
            return match value {
                Some(value) => {
                    self.change_dict(base, |dict| dict.entry(key).or_insert((index.clone(), Value::None)).1 = value)
                }
                None => self
                    .change_dict(base, |dict| dict.shift_remove(&key))?
                    .map(drop)
                    .ok_or_else(|| self.missing_key(index, at)),
            };
        };
        let (place, new) = match index {
            Value::Slice(bounds) => {
                let Some([start, stop, 1]) = slice_range(bounds, length as i64) else { return Err(Why::Host) };
                (
                    start as usize..stop.max(start) as usize,
                    value.map_or(Ok(Vec::new()), |value| self.iterate(&value, at))?,
                )
            }
            _ => self
                .position(index, length, at)
                .map(|position| (position..position + 1, value.into_iter().collect()))?,
        };
        self.change_list(base, |items| {
            drop(items.splice(place.start.min(items.len())..place.end.min(items.len()), new))
        })
    }

    /// One value for each target, of which a starred one takes a list. `None` if their numbers do not fit.
    pub fn split_for(&mut self, targets: &[Expr], mut items: Vec<Value>) -> Option<Vec<Value>> {
        if let Some(star) = targets.iter().position(|target| matches!(target.kind, ExprKind::Starred(_))) {
            let spare = (items.len() + 1).checked_sub(targets.len())?;
            let gathered = items.drain(star..star + spare).collect();
            items.insert(star, self.list(gathered));
        }
        Some(items).filter(|items| items.len() == targets.len())
    }
}
