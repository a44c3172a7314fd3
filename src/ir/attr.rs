//! Compile-time values: function attributes, annotations and operator attributes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::tir::Region;
use super::{Buffer, DType, Opaque, PrimExpr, Type, Var};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Attr {
    None,
    Bool(bool),
    Int(i64),
    Float(#[serde(with = "super::json::float")] f64),
    Str(SmolStr),
    DType(DType),
    Prim(PrimExpr),
    List(Arc<[Attr]>),
    Map(Attrs),
    Lambda(Arc<Lambda>),
    /// The object that `T.name(arguments)` makes, such as a target.
    Call(SmolStr, Arc<Vec<Attr>>),
    Buffer(Buffer),
    Region(Arc<Region>),
    Type(Type),
    Opaque(Arc<Opaque>),
}

/// A function of scalars: an index map, or the combiner of a reduction.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lambda {
    pub params: Vec<Var>,
    pub results: Vec<PrimExpr>,
    /// The inverse of an index map, where it is given.
    pub inverse: Option<Attr>,
    /// The value that each result of a combiner starts from. An index map has none.
    pub identity: Vec<PrimExpr>,
}

impl Attr {
    pub fn as_int(&self) -> Option<i64> {
        match self {
            Attr::Int(value) => Some(*value),
            Attr::Bool(value) => Some(i64::from(*value)),
            Attr::Prim(value) => value.as_int(),
            _ => None,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Attr::Str(text) = self { Some(text) } else { None }
    }

    pub fn ints(values: impl IntoIterator<Item = i64>) -> Attr {
        Attr::List(values.into_iter().map(Attr::Int).collect())
    }
}

/// Named attributes, in the order given.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Attrs(pub Vec<(SmolStr, Attr)>);

impl Attrs {
    pub fn get(&self, key: &str) -> Option<&Attr> {
        self.0.iter().find(|(known, _)| known == key).map(|(_, value)| value)
    }

    pub fn set(&mut self, key: impl Into<SmolStr>, value: Attr) {
        let key = key.into();
        match self.0.iter_mut().find(|(known, _)| *known == key) {
            Some((_, known)) => *known = value,
            None => self.0.push((key, value)),
        }
    }

    /// Whether the attribute is present and true.
    pub fn flag(&self, key: &str) -> bool {
        self.get(key).and_then(Attr::as_int).is_some_and(|value| value != 0)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn sorted(&self) -> Vec<&(SmolStr, Attr)> {
        let mut entries: Vec<_> = self.0.iter().collect();
        entries.sort_by(|left, right| left.0.cmp(&right.0));
        entries
    }
}
