//! What has identity, and so lives on the heap.

use std::ops::Deref;
use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use smol_str::SmolStr;

use super::classes::Class;
use super::iteration::Iteration;
use super::numbers::{as_integer, whole_float};
use super::records::Field;
use super::{File, ObjectId, UNKNOWN};
use crate::frontend::lowerer::Lowerer;
use crate::frontend::value::Value;
use crate::ir::{DType, PrimExpr, Var, Why};

#[derive(Clone)]
pub enum Object {
    /// Code that is not followed holds it.
    Unknown,
    List(Arc<Vec<Value>>),
    Dict(Arc<Dict>),
    Set(Arc<Dict>),
    /// The variables of a call, or of a comprehension.
    Scope {
        parent: Option<ObjectId>,
    },
    Module(Arc<File>),
    Class(Arc<Class>),
    Instance {
        class: Value,
        /// What it also is, as a named tuple is a tuple and a member of an `IntEnum` is an integer.
        base: Option<Value>,
    },
    Iterator(Iteration),
    /// A function with some of its arguments, such as a method with its object.
    Partial(Arc<Partial>),
    Wrapper(Wrapper, Value),
    /// What `super()` gives.
    Super {
        after: ObjectId,
        receiver: Value,
    },
    /// What `dataclasses.field` gives.
    Field(Arc<Field>),
}

/// What a thin object around one other value does with it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wrapper {
    StaticMethod,
    ClassMethod,
    Property,
    CachedProperty,
    /// Something callable that takes its object first, as a function in a class does.
    Method,
    /// The views of a dict.
    Keys,
    Values,
    Items,
    /// A generator as a context manager.
    Context,
    /// A context manager that swallows exceptions of these classes.
    Suppress,
}

#[derive(Clone)]
pub struct Partial {
    pub function: Value,
    pub positional: Vec<Value>,
    pub keywords: Vec<(SmolStr, Value)>,
}

/// Each key as it was first given, with its value.
pub type Dict = IndexMap<Key, (Value, Value), FxBuildHasher>;

/// What a dict tells its keys apart by. `1`, `1.0` and `True` are one key.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Key {
    None,
    Int(i128),
    Float(u64),
    Str(SmolStr),
    Tuple(Vec<Key>),
    Object(ObjectId),
    Builtin(&'static str),
    DType(DType),
    Var(Var),
}

/// The items of a tuple or a list.
pub enum Items {
    Fixed(Arc<[Value]>),
    Listed(Arc<Vec<Value>>),
}

impl Deref for Items {
    type Target = [Value];

    fn deref(&self) -> &[Value] {
        match self {
            Items::Fixed(items) => items,
            Items::Listed(items) => items,
        }
    }
}

impl Object {
    /// The values that it holds, apart from its attributes.
    pub fn parts(&self) -> Vec<Value> {
        match self {
            Object::Unknown | Object::Scope { .. } | Object::Module(_) => Vec::new(),
            Object::List(items) => items.to_vec(),
            Object::Dict(entries) | Object::Set(entries) => {
                entries.values().flat_map(|(key, value)| [key.clone(), value.clone()]).collect()
            }
            Object::Class(class) => class.ancestors.clone(),
            Object::Instance { class, base } => std::iter::once(class).chain(base).cloned().collect(),
            Object::Iterator(iteration) => iteration.parts(),
            Object::Partial(partial) => {
                let keywords =
                    partial.keywords.iter().flat_map(|(name, value)| [Value::Str(name.clone()), value.clone()]);
                std::iter::once(&partial.function).chain(&partial.positional).cloned().chain(keywords).collect()
            }
            Object::Wrapper(_, function) => vec![function.clone()],
            Object::Super { after, receiver } => vec![Value::Ref(*after), receiver.clone()],
            Object::Field(field) => field.default.iter().chain(&field.factory).cloned().collect(),
        }
    }

    /// Whether code that read one would do the same with the other.
    pub fn is(&self, other: &Object) -> bool {
        let is_alike = match (self, other) {
            (Object::List(left), Object::List(right)) if Arc::ptr_eq(left, right) => return true,
            (Object::Scope { parent: left }, Object::Scope { parent: right }) => left == right,
            (Object::Module(left), Object::Module(right)) => left.path == right.path,
            (Object::Class(left), Object::Class(right)) => left.is(right),
            (Object::Partial(left), Object::Partial(right)) => left.positional.len() == right.positional.len(),
            (Object::Wrapper(left, _), Object::Wrapper(right, _)) => left == right,
            (Object::Field(left), Object::Field(right)) => left.is(right),
            (Object::Iterator(_), _) => false,
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        };
        is_alike && Value::are_all_same(&self.parts(), &other.parts())
    }
}

/// What it costs to look inside an object, which may hold itself. The budget then bounds the depth.
pub(super) const NESTING_COST: usize = 256;

/// The classes whose objects are held as plain sets and dicts.
pub(super) const FROZEN_SET: &str = "frozenset";
pub(super) const ORDERED_DICT: &str = "OrderedDict";

/// The size of the largest value that a definition may take from the heap.
const LARGEST_FROZEN: usize = 1 << 15;

impl Lowerer<'_> {
    pub fn alloc(&mut self, object: Object) -> Value {
        self.meet_objects();
        Value::Ref(self.python.heap.alloc(object))
    }

    /// Notes that values may refer to the heap from now on. Most definitions never get that far.
    pub fn meet_objects(&mut self) {
        self.has_objects = true;
        self.relax.reuse.forbid();
    }

    pub fn object(&mut self, value: &Value) -> Option<Object> {
        let Value::Ref(id) = value else { return None };
        self.meet_objects();
        Some(self.python.heap.object(*id))
    }

    /// A new list. In the text of a definition it needs no identity until it is named or passed to Python code.
    pub fn list(&mut self, items: Vec<Value>) -> Value {
        if self.in_python() { self.alloc(Object::List(items.into())) } else { Value::List(items.into()) }
    }

    pub fn partial(&mut self, function: Value, positional: Vec<Value>) -> Value {
        self.alloc(Object::Partial(Partial { function, positional, keywords: Vec::new() }.into()))
    }

    /// A new dict, in which a later entry replaces an earlier one of the same key.
    pub fn dict(&mut self, entries: Vec<(Value, Value)>) -> Value {
        match self.keyed(&entries) {
            Some(dict) if self.in_python() => self.alloc(Object::Dict(dict.into())),
            Some(dict) => Value::Dict(dict.into_values().collect()),
            // TVM takes keys that Python code cannot be followed with, such as buffers.
            None => Value::Dict(entries.into()),
        }
    }

    pub fn set(&mut self, items: Vec<Value>) -> Value {
        let entries: Vec<_> = items.into_iter().map(|item| (item, Value::None)).collect();
        self.keyed(&entries).map_or(UNKNOWN, |set| self.alloc(Object::Set(set.into())))
    }

    /// Marks a new set or dict as one of those classes.
    pub(super) fn of_variant(&mut self, value: Value, class: &'static str) -> Value {
        if let Value::Ref(id) = value {
            self.python.heap.set(id, class, Value::None);
        }
        value
    }

    pub(super) fn variant(&mut self, value: &Value) -> Option<&'static str> {
        let (Value::Ref(id), Object::Set(_) | Object::Dict(_)) = (value, self.object(value)?) else { return None };
        [FROZEN_SET, ORDERED_DICT].into_iter().find(|class| self.python.heap.get(*id, class).is_some())
    }

    pub(super) fn keyed(&mut self, entries: &[(Value, Value)]) -> Option<Dict> {
        let mut dict = Dict::default();
        for (key, value) in entries {
            dict.entry(self.key(key)?).or_insert_with(|| (key.clone(), Value::None)).1 = value.clone();
        }
        Some(dict)
    }

    pub(super) fn key(&mut self, value: &Value) -> Option<Key> {
        Some(match &self.plain(value) {
            Value::None => Key::None,
            Value::Str(text) => Key::Str(text.clone()),
            Value::Float(number) if number.is_nan() => return None,
            Value::Float(number) => whole_float(*number).map_or(Key::Float(number.to_bits()), Key::Int),
            Value::Tuple(items) => Key::Tuple(items.iter().map(|item| self.key(item)).collect::<Option<_>>()?),
            Value::Builtin(builtin) if builtin.is_python => Key::Builtin(builtin.name),
            Value::DType(dtype) => Key::DType(*dtype),
            Value::Prim(PrimExpr::Var(var)) => Key::Var(var.clone()),
            Value::Ref(id) => match self.python.heap.object(*id) {
                Object::Class(_) => Key::Object(*id),
                Object::Instance { class, .. } => self.instance_key(*id, &class)?,
                _ => return None,
            },
            other => Key::Int(as_integer(other)?),
        })
    }

    /// The built-in value that an instance also is, or else the value itself.
    pub fn plain(&mut self, value: &Value) -> Value {
        match self.object(value) {
            Some(Object::Instance { base: Some(base), .. }) => base,
            Some(Object::Unknown) => UNKNOWN,
            _ => value.clone(),
        }
    }

    pub fn items(&mut self, value: &Value) -> Option<Items> {
        match self.plain(value) {
            Value::Tuple(items) | Value::List(items) => Some(Items::Fixed(items)),
            other if let Some(Object::List(items)) = self.object(&other) => Some(Items::Listed(items)),
            _ => None,
        }
    }

    pub(super) fn entries(&mut self, value: &Value) -> Option<Arc<Dict>> {
        match (value, self.object(value)) {
            (Value::Dict(entries), _) => self.keyed(entries).map(Arc::new),
            (_, Some(Object::Dict(entries))) => Some(entries),
            _ => None,
        }
    }

    /// A value as TVM takes it: with its lists and dicts copied as they are now.
    pub fn frozen(&mut self, value: Value) -> Value {
        if !self.has_objects || !value.holds_object() {
            return value;
        }
        let mut room = LARGEST_FROZEN;
        self.freeze(&value, &mut room).unwrap_or(Value::Unknown(Why::Budget))
    }

    fn freeze(&mut self, value: &Value, room: &mut usize) -> Option<Value> {
        *room = room.checked_sub(1)?;
        let value = self.plain(value);
        let entries: Vec<(Value, Value)> = match (&value, self.object(&value)) {
            (Value::Dict(entries), _) => entries.to_vec(),
            (_, Some(Object::Dict(entries))) => entries.values().cloned().collect(),
            _ => {
                let Some(items) = self.items(&value) else { return Some(value) };
                let items = items.iter().map(|item| self.freeze(item, room)).collect::<Option<_>>()?;
                return Some(if matches!(value, Value::Tuple(_)) { Value::Tuple(items) } else { Value::List(items) });
            }
        };
        let entry = |(key, value): &(Value, Value)| Some((self.freeze(key, room)?, self.freeze(value, room)?));
        entries.iter().map(entry).collect::<Option<_>>().map(Value::Dict)
    }

    /// Gives identity to the lists and dicts that the text of a definition has made.
    pub fn adopted(&mut self, value: Value) -> Value {
        match value {
            Value::List(items) => {
                let items = items.iter().map(|item| self.adopted(item.clone())).collect();
                self.alloc(Object::List(Arc::new(items)))
            }
            Value::Dict(entries) => {
                let entries: Vec<_> =
                    entries.iter().map(|(key, item)| (key.clone(), self.adopted(item.clone()))).collect();
                self.keyed(&entries)
                    .map_or_else(|| Value::Dict(entries.into()), |dict| self.alloc(Object::Dict(dict.into())))
            }
            Value::Tuple(items)
                if items.iter().any(|item| item.as_items().is_some() || matches!(item, Value::Dict(_))) =>
            {
                Value::tuple(items.iter().map(|item| self.adopted(item.clone())))
            }
            other => other,
        }
    }
}
