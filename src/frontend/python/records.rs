//! The classes that the standard library writes for its user: dataclasses, named tuples and enums.

use std::sync::Arc;

use smol_str::SmolStr;

use super::classes::{Class, EnumBase, Kind};
use super::object::{Key, NESTING_COST, Partial, Wrapper};
use super::{ANY_NAME, Formal, Object, ObjectId, Passing, UNKNOWN};
use crate::frontend::args::{Arg, Args, Keyword};
use crate::frontend::lowerer::Lowerer;
use crate::frontend::value::{Builtin, Eval, Value};
use crate::ir::Why;

/// What `enum.auto()` gives.
pub const AUTO: &str = "enum.auto()";

/// Stands for an argument that is left out, where the default is made anew for each instance.
const LEFT_OUT: Value = Value::Path(SmolStr::new_static("dataclasses.MISSING"));

#[derive(Clone)]
pub struct Record {
    pub fields: Vec<Field>,
    is_tuple: bool,
    is_frozen: bool,
    /// Instances are equal if their fields are.
    pub compares_fields: bool,
}

#[derive(Clone, Default)]
pub struct Field {
    pub name: SmolStr,
    pub default: Option<Value>,
    pub factory: Option<Value>,
    /// `__init__` has no parameter for it.
    is_computed: bool,
    is_keyword_only: bool,
}

impl Field {
    pub(super) fn is(&self, other: &Field) -> bool {
        (&self.name, self.is_computed, self.is_keyword_only) == (&other.name, other.is_computed, other.is_keyword_only)
            && Value::are_same(self.default.as_ref(), other.default.as_ref())
            && Value::are_same(self.factory.as_ref(), other.factory.as_ref())
    }
}

impl Record {
    pub(super) fn is(&self, other: &Record) -> bool {
        let traits = |record: &Record| (record.fields.len(), record.is_tuple, record.is_frozen, record.compares_fields);
        traits(self) == traits(other) && self.fields.iter().zip(&other.fields).all(|(left, right)| left.is(right))
    }
}

/// The `__init__` of a record. Its first arguments are the class that declares the fields, and the instance.
static INIT: Builtin = Builtin::python("__init__", |lowerer, args| {
    let [class, Arg { value: Value::Ref(id), .. }, rest @ ..] = &args.list[..] else { return Err(Why::Host) };
    let record = lowerer.record_of(&class.value).ok_or(Why::Host)?;
    lowerer.fill(*id, &record, &Args { list: rest.into(), ..*args })
});

/// `dataclasses.dataclass`, with or without its class.
pub static DATACLASS: Builtin = Builtin::python("dataclass", |lowerer, args| {
    let [class] = args.positional() else {
        let keywords =
            args.keywords().iter().filter_map(|arg| Some((arg.keyword()?.into(), arg.value.clone()))).collect();
        let partial = Partial { function: Value::Builtin(&DATACLASS), positional: Vec::new(), keywords };
        return Ok(lowerer.alloc(Object::Partial(partial.into())));
    };
    let Value::Ref(id) = class.value else { return Err(Why::Host) };
    lowerer.make_dataclass(id, args).map(|()| class.value.clone())
});

/// A keyword argument that is `True` or `False`.
fn flag(args: &Args, name: &str, unset: bool) -> Eval<bool> {
    args.keyword(name).map_or(Ok(unset), |value| value.truth().ok_or(Why::Host))
}

impl Lowerer<'_> {
    /// The fields of a class, its own or inherited.
    pub(super) fn record_of(&mut self, class: &Value) -> Option<Record> {
        self.ancestry(class).iter().find_map(|class| match &self.class_of(class)?.kind {
            Kind::Record(record) => Some(record.clone()),
            _ => None,
        })
    }

    pub(super) fn has_frozen_instances(&mut self, class: &Value) -> bool {
        self.class_of(class).is_some_and(|class| class.is_enum())
            || self.record_of(class).is_some_and(|record| record.is_frozen)
    }

    fn set_kind(&mut self, id: ObjectId, kind: Kind) {
        if let Object::Class(class) = self.python.heap.object(id) {
            self.python.heap.set_object(id, Object::Class(Arc::new(Class { kind, ..Class::clone(&class) })));
        }
    }

    /// Adds the fields that a class annotates to those that it inherits.
    fn add_fields(&mut self, id: ObjectId, fields: &mut Vec<Field>, is_keyword_only: bool) -> Eval<()> {
        let class = Value::Ref(id);
        for name in &self.class_of(&class).ok_or(Why::Host)?.annotated {
            if name == ANY_NAME {
                return Err(Why::Unmodelled);
            }
            let default = self.class_attribute(&class, name, None);
            let mut field = match default.as_ref().and_then(|default| self.object(default)) {
                Some(Object::Field(field)) => Field::clone(&field),
                _ => Field { default, ..Field::default() },
            };
            self.python.heap.set_binding(id, name, field.default.clone().map(Into::into));
            field.name = name.clone();
            field.is_keyword_only |= is_keyword_only;
            match fields.iter_mut().find(|known| known.name == *name) {
                Some(inherited) => *inherited = field,
                None => fields.push(field),
            }
        }
        Ok(())
    }

    fn make_record(&mut self, id: ObjectId, record: Record, has_init: bool) {
        self.set_kind(id, Kind::Record(record));
        if has_init && self.python.heap.get(id, "__init__").is_none() {
            let init = self.partial(Value::Builtin(&INIT), vec![Value::Ref(id)]);
            let method = self.alloc(Object::Wrapper(Wrapper::Method, init));
            self.python.heap.set(id, "__init__", method);
        }
    }

    fn make_dataclass(&mut self, id: ObjectId, options: &Args) -> Eval<()> {
        let mut fields: Vec<Field> = Vec::new();
        for ancestor in self.ancestry(&Value::Ref(id)).iter().skip(1).rev() {
            for field in self.record_of(ancestor).into_iter().flat_map(|record| record.fields) {
                match fields.iter_mut().find(|known| known.name == field.name) {
                    Some(earlier) => *earlier = field,
                    None => fields.push(field),
                }
            }
        }
        self.add_fields(id, &mut fields, flag(options, "kw_only", false)?)?;
        // The methods that it writes hide those of its bases.
        for method in ["__eq__", "__repr__"] {
            if self.python.heap.get(id, method).is_none()
                && self.class_attribute(&Value::Ref(id), method, None).is_some()
            {
                self.python.heap.set(id, method, UNKNOWN);
            }
        }
        let is_frozen = flag(options, "frozen", false)?;
        let record = Record { fields, is_tuple: false, is_frozen, compares_fields: flag(options, "eq", true)? };
        self.make_record(id, record, flag(options, "init", true)?);
        Ok(())
    }

    pub(super) fn make_named_tuple(&mut self, id: ObjectId) -> Eval<()> {
        let mut fields = Vec::new();
        self.add_fields(id, &mut fields, false)?;
        self.python.heap.set(id, "_fields", Value::tuple(fields.iter().map(|field| Value::Str(field.name.clone()))));
        self.make_record(id, Record { fields, is_tuple: true, is_frozen: true, compares_fields: true }, true);
        Ok(())
    }

    /// `collections.namedtuple`
    pub(super) fn named_tuple(&mut self, args: &Args) -> Eval<Value> {
        let [Arg { value: Value::Str(name), .. }, fields] = args.positional() else { return Err(Why::Host) };
        let annotated: Vec<SmolStr> = match &fields.value {
            Value::Str(list) => list.split([',', ' ']).filter(|field| !field.is_empty()).map(Into::into).collect(),
            other => {
                self.iterate(other, fields.at)?.iter().map(Value::as_str).collect::<Option<_>>().ok_or(Why::Host)?
            }
        };
        let defaults = args.keyword("defaults").map_or(Ok(Vec::new()), |defaults| self.iterate(defaults, args.call))?;
        let class =
            Class { name: name.clone(), ancestors: Vec::new(), kind: Kind::Plain, annotated: annotated.clone() };
        let id = self.python.heap.alloc(Object::Class(class.into()));
        for (field, default) in annotated.iter().rev().zip(defaults.into_iter().rev()) {
            self.python.heap.set(id, field, default);
        }
        self.make_named_tuple(id).map(|()| Value::Ref(id))
    }

    /// `dataclasses.field`
    pub(super) fn dataclass_field(&mut self, args: &Args) -> Eval<Value> {
        if !flag(args, "compare", true)? {
            return Err(Why::Unmodelled);
        }
        let field = Field {
            name: SmolStr::default(),
            default: args.keyword("default").cloned(),
            factory: args.keyword("default_factory").cloned(),
            is_computed: !flag(args, "init", true)?,
            is_keyword_only: flag(args, "kw_only", false)?,
        };
        Ok(self.alloc(Object::Field(field.into())))
    }

    fn fill(&mut self, id: ObjectId, record: &Record, args: &Args) -> Eval<Value> {
        let formal = |field: &Field| Formal {
            name: field.name.clone(),
            passing: if field.is_keyword_only { Passing::Keyword } else { Passing::Either },
            default: field.default.clone().or(field.factory.as_ref().map(|_| LEFT_OUT)),
        };
        let mut formals: Vec<Formal> = record.fields.iter().filter(|field| !field.is_computed).map(formal).collect();
        formals.sort_by_key(|formal| formal.passing == Passing::Keyword);
        let given = self.match_arguments(&formals, args)?;
        let mut values = Vec::new();
        for field in &record.fields {
            let value = given.iter().find(|(name, _)| *name == field.name).map(|(_, value)| value.clone());
            let value = match (value.filter(|value| !value.is(&LEFT_OUT)), &field.factory) {
                (Some(value), _) => value,
                (None, Some(factory)) => self.call_with(factory, Vec::new(), args.call).into(),
                (None, None) => continue,
            };
            self.rebind(id, &field.name, value.clone());
            values.push(value);
        }
        if let (true, Object::Instance { class, .. }) = (record.is_tuple, self.python.heap.object(id)) {
            self.python.heap.set_object(id, Object::Instance { class, base: Some(Value::tuple(values)) });
        }
        self.call_special(&Value::Ref(id), "__post_init__", Vec::new(), args.call).unwrap_or(Ok(Value::None))
    }

    /// The fields of a record, by name.
    pub(super) fn record_fields(&mut self, instance: &Value) -> Option<Vec<(SmolStr, Value)>> {
        let (Value::Ref(id), Object::Instance { class, .. }) = (instance, self.object(instance)?) else { return None };
        let fields = self.record_of(&class)?.fields.into_iter();
        fields
            .map(|field| self.python.heap.get(*id, &field.name).or(field.default).map(|value| (field.name, value)))
            .collect()
    }

    /// `dataclasses.replace`, and `_replace` of a named tuple.
    pub(super) fn replaced(&mut self, instance: &Value, args: &Args) -> Eval<Value> {
        let class = self.type_of(instance);
        let record = self.record_of(&class).ok_or(Why::Host)?;
        let mut list: smallvec::SmallVec<_> = args.keywords().into();
        for (field, (name, value)) in record.fields.iter().zip(self.record_fields(instance).ok_or(Why::Host)?) {
            if !field.is_computed && args.keyword(&name).is_none() {
                list.push(Arg { keyword: Some(Keyword::Computed(name.into())), ..Arg::new(value, args.call) });
            }
        }
        self.instantiate(&class, &Args { list, ..*args })
    }

    /// An instance as the key of a dict.
    pub(super) fn instance_key(&mut self, id: ObjectId, class: &Value) -> Option<Key> {
        if ["__eq__", "__hash__"].iter().any(|hook| self.class_attribute(class, hook, None).is_some()) {
            return None;
        }
        if !self.record_of(class).is_some_and(|record| record.compares_fields) {
            return Some(Key::Object(id));
        }
        self.spend(NESTING_COST).ok()?;
        let fields = self.record_fields(&Value::Ref(id))?.into_iter().map(|(_, value)| value);
        self.key(&Value::tuple(std::iter::once(class.clone()).chain(fields)))
    }

    /// Turns the constants of a class into its members.
    pub(super) fn make_enum(&mut self, id: ObjectId, base: EnumBase) -> Eval<()> {
        let is_also_plain = base != EnumBase::Object;
        let mut members: Vec<(Key, Value)> = Vec::new();
        let mut last = Value::Int(0);
        for (name, mut value) in self.python.heap.members(id) {
            if name == "__init__" || name.starts_with('_') && !name.starts_with("__") && name.ends_with('_') {
                return Err(Why::Unmodelled);
            }
            let is_method =
                matches!(value, Value::Closure(_)) || matches!(self.object(&value), Some(Object::Wrapper(..)));
            if name.starts_with("__") || is_method {
                continue;
            }
            if matches!(&value, Value::Path(path) if path == AUTO) {
                // The number after a smaller one depends on Python's version.
                let is_largest = |last: &i64| {
                    members.iter().all(|(key, _)| matches!(key, Key::Int(other) if *other <= (*last).into()))
                };
                let last = last.as_int().filter(is_largest);
                value = match base {
                    EnumBase::Str => return Err(Why::Unmodelled),
                    _ => Value::Int(last.and_then(|last| last.checked_add(1)).ok_or(Why::Unmodelled)?),
                };
            }
            let key = self.key(&value).ok_or(Why::Host)?;
            let alias = members.iter().find(|(known, _)| *known == key).map(|(_, member)| member.clone());
            let member = alias.unwrap_or_else(|| {
                let member = self
                    .python
                    .heap
                    .alloc(Object::Instance { class: Value::Ref(id), base: is_also_plain.then(|| value.clone()) });
                self.python.heap.set(member, "name", Value::Str(name.clone()));
                self.python.heap.set(member, "value", value.clone());
                members.push((key, Value::Ref(member)));
                Value::Ref(member)
            });
            self.python.heap.set(id, &name, member);
            last = value;
        }
        self.python.heap.set(id, "_members_", Value::tuple(members.into_iter().map(|(_, member)| member)));
        self.set_kind(id, Kind::Enum);
        Ok(())
    }

    pub(super) fn enum_members(&mut self, class: ObjectId) -> Vec<Value> {
        self.python
            .heap
            .get(class, "_members_")
            .and_then(|members| Some(members.as_items()?.to_vec()))
            .unwrap_or_default()
    }

    pub(super) fn enum_member_by_value(&mut self, class: ObjectId, args: &Args) -> Eval<Value> {
        let [wanted] = &args.list[..] else { return Err(Why::Host) };
        for member in self.enum_members(class) {
            let value = self.python_attribute(&member, "value", args.call)?;
            if member.is(&wanted.value) || self.equal(&value, &wanted.value, args.call).ok_or(Why::Host)? {
                return Ok(member);
            }
        }
        Err(self.raise("ValueError", "no member has this value", wanted.at))
    }
}
