//! Reading and writing the attributes of Python's own objects.

use super::names::ANY_NAME;
use super::object::Wrapper;
use super::{Object, ObjectId, UNKNOWN};
use crate::frontend::args::Place;
use crate::frontend::closure::Closure;
use crate::frontend::lowerer::Lowerer;
use crate::frontend::tir::META_CLASS;
use crate::frontend::value::{Builtin, Eval, Value};
use crate::ir::Why;

/// `object.__setattr__`, by which a frozen dataclass fills in its own fields.
static PLAIN_STORE: Builtin = Builtin::python("__setattr__", |lowerer, args| {
    match args.values()?[..] {
        [Value::Ref(id), Value::Str(name), value] => lowerer.rebind(*id, name, value.clone()),
        [object, _, value] => {
            lowerer.set_any_attribute(object);
            lowerer.escape(value);
        }
        _ => return Err(Why::Host),
    }
    Ok(Value::None)
});

/// A function has no identity on the heap. So the scope that has made it notes, under this key, that it has another name.
fn renaming_of(function: &Closure) -> String {
    format!("{}.__name__", function.path.last().map_or("", |name| name))
}

impl Lowerer<'_> {
    pub fn python_attribute(&mut self, base: &Value, name: &str, at: Place) -> Eval<Value> {
        let method = || Ok(Value::Bound((base.clone(), name.into()).into()));
        match (base, self.object(base)) {
            (Value::Ref(id), Some(Object::Module(file))) => self.module_attribute(*id, &file, name),
            (Value::Ref(id), Some(Object::Instance { class, base: also })) => {
                self.instance_attribute(*id, &class, also, name, at)
            }
            (_, Some(Object::Class(class))) if name == "__name__" => Ok(Value::Str(class.name.clone())),
            (_, Some(Object::Class(_))) => {
                let found = self.class_attribute(base, name, None).ok_or(Why::Host)?;
                self.bound_to(found, None, base, name, at)
            }
            (_, Some(Object::Super { after, receiver })) => self.inherited_attribute(after, &receiver, name, at),
            (_, Some(Object::List(_) | Object::Dict(_) | Object::Set(_))) => method(),
            (Value::Builtin(class), _) if (class.name, name) == ("object", "__setattr__") => {
                Ok(Value::Builtin(&PLAIN_STORE))
            }
            (Value::Closure(function), _) if name == "__name__" => {
                if function.scope.is_some_and(|scope| self.python.heap.get(scope, &renaming_of(function)).is_some()) {
                    return Err(Why::Host);
                }
                function.path.last().cloned().map(Value::Str).ok_or(Why::Host)
            }
            (Value::ErrorClass(class), _) if name == "__name__" => Ok(Value::Str((*class).into())),
            (Value::Builtin(builtin), _) if name == "__name__" => Ok(Value::Str(builtin.name.into())),
            (Value::Range(parts), _)
                if let Some(index) = ["start", "stop", "step"].iter().position(|part| *part == name) =>
            {
                Ok(Value::Int(parts[index]))
            }
            (Value::Slice(parts), _)
                if let Some(index) = ["start", "stop", "step"].iter().position(|part| *part == name) =>
            {
                Ok(parts[index].clone())
            }
            (_, None) if base.is_python_data() => method(),
            _ => {
                self.escape(base);
                Err(base.unknown().unwrap_or(Why::Host))
            }
        }
    }

    fn instance_attribute(
        &mut self,
        id: ObjectId,
        class: &Value,
        base: Option<Value>,
        name: &str,
        at: Place,
    ) -> Eval<Value> {
        let instance = Value::Ref(id);
        if let Some(own) = self.python.heap.binding(id, name) {
            self.python.cause = self.python.cause.take().or(own.cause);
            return Ok(self.resolved(own.value));
        }
        if let Some(found) = self.class_attribute(class, name, None) {
            return self.bound_to(found, Some(id), class, name, at);
        }
        if let Some(found) = self.call_special(&instance, "__getattr__", vec![Value::Str(name.into())], at) {
            return found;
        }
        match (name, base) {
            ("__class__", _) => Ok(class.clone()),
            ("_replace" | "_asdict", Some(_)) => Ok(Value::Bound((instance, name.into()).into())),
            (_, Some(base)) => self.python_attribute(&base, name, at),
            ("__dict__" | "__setattr__", _) => {
                self.set_any_attribute(&instance);
                Err(Why::Host)
            }
            _ if name.starts_with('_') && name.ends_with('_')
                || self.class_attribute(class, ANY_NAME, None).is_some() =>
            {
                self.escape(&instance);
                Err(Why::Host)
            }
            _ if matches!(self.ancestry(class).last(), Some(Value::ErrorClass(_))) => Err(Why::Host),
            _ => {
                let known = self.python.heap.members(id);
                let hint = self.suggest(name, known.iter().map(|(known, _)| known.as_str()));
                Err(self.raise("AttributeError", format!("this object has no attribute `{name}`{hint}"), at))
            }
        }
    }

    /// `super().name`
    fn inherited_attribute(&mut self, after: ObjectId, receiver: &Value, name: &str, at: Place) -> Eval<Value> {
        let (instance, class) = match (receiver, self.object(receiver)) {
            (Value::Ref(id), Some(Object::Instance { class, .. })) => (Some(*id), class),
            (_, Some(Object::Class(_))) => (None, receiver.clone()),
            _ => return Err(Why::Host),
        };
        match self.class_attribute(&class, name, Some(after)) {
            Some(found) => self.bound_to(found, instance, &class, name, at),
            None if name == "__init__" => {
                Ok(self.partial(Value::Builtin(&super::classes::BASE_INIT), vec![receiver.clone()]))
            }
            None if name == "__setattr__" => Ok(self.partial(Value::Builtin(&PLAIN_STORE), vec![receiver.clone()])),
            None => {
                self.escape(receiver);
                Err(Why::Host)
            }
        }
    }

    /// What an attribute of a class gives when it is read from that class, or from an instance.
    fn bound_to(
        &mut self,
        found: Value,
        instance: Option<ObjectId>,
        class: &Value,
        name: &str,
        at: Place,
    ) -> Eval<Value> {
        let receiver = instance.map(Value::Ref);
        match (self.object(&found), &found, receiver) {
            (Some(Object::Wrapper(Wrapper::StaticMethod, function)), ..) => Ok(function),
            (Some(Object::Wrapper(Wrapper::ClassMethod, function)), ..) => {
                Ok(self.partial(function, vec![class.clone()]))
            }
            (Some(Object::Wrapper(Wrapper::Property, getter)), _, Some(receiver)) => {
                self.call_with(&getter, vec![receiver], at)
            }
            (Some(Object::Wrapper(Wrapper::CachedProperty, getter)), _, Some(Value::Ref(id))) => {
                let value = self.call_with(&getter, vec![Value::Ref(id)], at)?;
                self.python.heap.set(id, name, value.clone());
                Ok(value)
            }
            (Some(Object::Wrapper(Wrapper::Method, _)), _, Some(receiver)) | (_, Value::Closure(_), Some(receiver)) => {
                Ok(self.partial(found, vec![receiver]))
            }
            // It may be a method, or a property, that changes its object.
            (_, Value::Unknown(why), Some(receiver)) => {
                self.escape(&receiver);
                Err(*why)
            }
            _ => Ok(found),
        }
    }

    /// A method such as `__len__` that the class of an instance defines, bound to that instance.
    pub(super) fn special(&mut self, value: &Value, name: &str, at: Place) -> Option<Value> {
        let (Value::Ref(id), Object::Instance { class, .. }) = (value, self.object(value)?) else { return None };
        let found = self.class_attribute(&class, name, None)?;
        Some(self.bound_to(found, Some(*id), &class, name, at).into())
    }

    pub(super) fn call_special(
        &mut self,
        value: &Value,
        name: &str,
        values: Vec<Value>,
        at: Place,
    ) -> Option<Eval<Value>> {
        let method = self.special(value, name, at)?;
        Some(self.call_with(&method, values, at))
    }

    pub fn set_attribute(&mut self, base: &Value, name: &str, value: Value, at: Place) {
        match (base, self.object(base)) {
            (Value::Ref(_), _) if matches!(name, "__class__" | "__dict__") => self.set_any_attribute(base),
            (Value::Closure(function), _) if let Some((scope, own)) = function.scope.zip(function.path.last()) => {
                match name {
                    "__name__" => self.python.heap.set(scope, &renaming_of(function), Value::None),
                    "__defaults__" | "__kwdefaults__" | "__code__" => self.rebind(scope, own, UNKNOWN),
                    _ => self.escape(&value),
                }
            }
            (Value::Ref(id), Some(Object::Instance { class, .. })) => {
                let found = self.class_attribute(&class, name, None).unwrap_or(Value::None);
                if self.has_frozen_instances(&class) {
                    self.raise("AttributeError", format!("`{name}` cannot be assigned to"), at);
                } else if matches!(self.plain(&found), Value::Unknown(_)) {
                    // It may be a property with a setter.
                    self.escape_all(&[base.clone(), value]);
                } else if let Value::Meta(scalar) = &value
                    && matches!(**scalar, Value::Prim(_))
                    && self.class_attribute(&class, META_CLASS, None).is_some()
                {
                    // Such a class holds a mutable scalar as its element.
                    self.rebind(*id, name, (**scalar).clone());
                } else {
                    self.rebind(*id, name, value);
                }
            }
            (Value::Ref(id), Some(Object::Class(_) | Object::Module(_))) => self.rebind(*id, name, value),
            _ if self.python.follows_doubt => self.escape(&value),
            _ => drop(self.abandon(Why::Host, at)),
        }
    }

    /// `setattr` with a name that is not known.
    pub(super) fn set_any_attribute(&mut self, base: &Value) {
        match (base, self.object(base)) {
            (Value::Ref(id), Some(Object::Class(_))) => self.expose(*id),
            (Value::Ref(id), Some(Object::Instance { .. })) => {
                self.escape(base);
                self.python.heap.set_object(*id, Object::Unknown);
            }
            _ => self.escape(base),
        }
    }

    /// Python's `type`.
    pub(super) fn type_of(&mut self, value: &Value) -> Value {
        match self.object(value) {
            Some(Object::Instance { class, .. }) => class,
            Some(Object::Class(class)) if class.is_enum() => UNKNOWN,
            // What is made from a frozen set or an ordered dict is one too, but has no mark.
            Some(Object::Set(_)) => UNKNOWN,
            _ if self.variant(value).is_some() => UNKNOWN,
            _ => self.type_name(value).and_then(super::builtin).unwrap_or(UNKNOWN),
        }
    }

    /// The name of a value's class, if that is certainly a built-in one.
    pub(super) fn type_name(&mut self, value: &Value) -> Option<&'static str> {
        Some(match (value, self.object(value)) {
            (Value::None, _) => "NoneType",
            (Value::Bool(_), _) => "bool",
            (Value::Int(_) | Value::Large(_), _) => "int",
            (Value::Float(_), _) => "float",
            (Value::Str(_), _) => "str",
            (Value::Tuple(_), _) => "tuple",
            (Value::Range(_), _) => "range",
            (Value::Slice(_), _) => "slice",
            (Value::Closure(_), _) => "function",
            (_, Some(Object::List(_))) => "list",
            (_, Some(Object::Dict(_))) => "dict",
            (_, Some(Object::Set(_))) => "set",
            (_, Some(Object::Class(_))) => "type",
            _ => return None,
        })
    }
}
