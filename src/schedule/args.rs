//! The arguments of a step, by the names of its parameters.

use std::sync::Arc;

use smol_str::SmolStr;

use super::{Outcome, Primitive};
use crate::ir::invocation::{Datum, Invocation};
use crate::ir::{Attr, Lambda};
use crate::text::counted;
use crate::validate::Refusal;

#[derive(Clone, Debug)]
pub struct Args {
    pub step: &'static str,
    /// Those that are given, in the order of the parameters.
    pub values: Vec<(&'static str, Datum)>,
}

impl Args {
    pub fn bind(primitive: &'static Primitive, call: &Invocation) -> Outcome<Args> {
        let (step, params) = (primitive.name, primitive.params);
        let mut slots: Vec<Option<Datum>> = vec![None; params.len()];
        if params.first().is_some_and(|first| first.starts_with('*')) {
            slots[0] = Some(Datum::List(call.positional.clone()));
        } else if call.positional.len() > params.len() {
            let most = counted(params.len(), "argument", "arguments");
            return Err(Refusal::misuse(format!("`{step}` takes at most {most}")));
        } else {
            slots.iter_mut().zip(&call.positional).for_each(|(slot, value)| *slot = Some(value.clone()));
        }
        for (keyword, value) in &call.keywords {
            let index = params.iter().position(|name| name == keyword);
            let index = index.ok_or_else(|| Refusal::misuse(format!("`{step}` has no parameter `{keyword}`")))?;
            if slots[index].replace(value.clone()).is_some() {
                return Err(Refusal::misuse(format!("`{step}` is given `{keyword}` twice")));
            }
        }
        let given = |(name, slot): (&&'static str, Option<Datum>)| {
            Some((*name, slot.filter(|value| !matches!(value, Datum::Attr(Attr::None)))?))
        };
        Ok(Args { step, values: params.iter().zip(slots).filter_map(given).collect() })
    }

    pub fn with(mut self, name: &'static str, value: Datum) -> Args {
        match self.values.iter_mut().find(|(known, _)| *known == name) {
            Some((_, known)) => *known = value,
            None => self.values.push((name, value)),
        }
        self
    }

    /// Absent if it is left out or `None`.
    pub fn get(&self, name: &str) -> Option<&Datum> {
        self.values.iter().find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    /// The complaint about an argument that is missing or of the wrong kind.
    pub fn needs(&self, name: &str, what: &str) -> Refusal {
        Refusal::misuse(format!("`{}` needs `{}`: {what}", self.step, name.trim_start_matches('*')))
    }

    fn read<'a, T>(&'a self, name: &str, what: &str, read: impl FnOnce(&'a Datum) -> Option<T>) -> Outcome<T> {
        self.get(name).and_then(read).ok_or_else(|| self.needs(name, what))
    }

    pub fn items(&self, name: &str) -> &[Datum] {
        self.get(name).map_or(&[], Datum::items)
    }

    pub fn int(&self, name: &str) -> Outcome<i64> {
        self.read(name, "an integer", Datum::as_int)
    }

    pub fn int_or(&self, name: &str, default: i64) -> Outcome<i64> {
        self.get(name).map_or(Ok(default), |_| self.int(name))
    }

    pub fn flag(&self, name: &str, default: bool) -> Outcome<bool> {
        self.get(name).map_or(Ok(default), |_| self.read(name, "`True` or `False`", |flag| Some(flag.as_int()? != 0)))
    }

    pub fn text(&self, name: &str) -> Outcome<&SmolStr> {
        self.read(name, "a string", Datum::as_text)
    }

    pub fn ints(&self, name: &str) -> Outcome<Vec<i64>> {
        self.read(name, "a list of integers", |list| list.as_list()?.iter().map(Datum::as_int).collect())
    }

    pub fn lambda(&self, name: &str) -> Outcome<&Arc<Lambda>> {
        self.read(name, "a `lambda` of the indices", |value| match value {
            Datum::Attr(Attr::Lambda(lambda)) => Some(lambda),
            _ => None,
        })
    }

    /// Sizes of which `None` stands for whatever is left.
    pub fn factors(&self) -> Outcome<Vec<Option<i64>>> {
        let factor = |factor: &Datum| match factor {
            Datum::Attr(Attr::None) => Some(None),
            other => other.as_int().map(Some),
        };
        self.read("factors", "a list of integers, with at most one `None`", |list| {
            list.as_list().filter(|list| !list.is_empty())?.iter().map(factor).collect()
        })
    }
}
