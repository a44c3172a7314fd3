//! Classes and their instances. A class that derives from one that is not followed, or that changes how attributes
//! work, is unknown as a whole.

use std::sync::Arc;

use smol_str::SmolStr;

use super::exceptions::lineage;
use super::records::Record;
use super::{Flow, Frame, Object, ObjectId, UNKNOWN, python_lines};
use crate::frontend::args::{Args, Place};
use crate::frontend::lowerer::Lowerer;
use crate::frontend::value::{Builtin, Eval, Value};
use crate::ir::Why;
use crate::syntax::ast::{Argument, ArgumentKind, ExprKind, Header};
use crate::syntax::{Placed, Source};

/// Methods that Python calls by itself, at places where that is not modelled.
const HOOKS: [&str; 12] = [
    "__class_getitem__",
    "__del__",
    "__delattr__",
    "__divmod__",
    "__get__",
    "__getattribute__",
    "__init_subclass__",
    "__new__",
    "__reversed__",
    "__set__",
    "__set_name__",
    "__setattr__",
];

#[derive(Clone)]
pub struct Class {
    pub name: SmolStr,
    /// In the order in which attributes are looked up, without the class itself.
    pub ancestors: Vec<Value>,
    pub kind: Kind,
    /// The names that its body annotates.
    pub annotated: Vec<SmolStr>,
}

#[derive(Clone)]
pub enum Kind {
    Plain,
    Enum,
    Record(Record),
}

impl Class {
    pub fn is_enum(&self) -> bool {
        matches!(self.kind, Kind::Enum)
    }

    pub(super) fn is(&self, other: &Class) -> bool {
        self.name == other.name
            && self.annotated == other.annotated
            && match (&self.kind, &other.kind) {
                (Kind::Plain, Kind::Plain) | (Kind::Enum, Kind::Enum) => true,
                (Kind::Record(left), Kind::Record(right)) => left.is(right),
                _ => false,
            }
    }
}

/// What the members of an enum also are.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum EnumBase {
    #[default]
    Object,
    Int,
    Str,
}

/// What the bases of a class make of it.
#[derive(Default)]
struct Bases {
    followed: Vec<Value>,
    is_enum: bool,
    enum_base: EnumBase,
    is_named_tuple: bool,
}

/// `object.__init__`, and that of an exception.
pub static BASE_INIT: Builtin = Builtin::python("__init__", |lowerer, args| {
    if let [instance, rest @ ..] = args.positional()
        && let Value::Ref(id) = instance.value
        && matches!(lowerer.is_instance(&instance.value, &Value::ErrorClass("BaseException")), Some(true))
    {
        lowerer.rebind(id, "args", Value::tuple(rest.iter().map(|arg| arg.value.clone())));
    }
    Ok(Value::None)
});

/// The built-in classes that count as an abstract one.
fn abstract_class(path: &str) -> Option<&'static [&'static str]> {
    Some(match path {
        "numbers.Integral" => &["bool", "int"],
        "numbers.Number" | "numbers.Real" => &["bool", "int", "float"],
        "collections.abc.Sequence" | "typing.Sequence" => &["list", "range", "str", "tuple"],
        _ => return None,
    })
}

fn has_private_names(class: Placed) -> bool {
    let is_private = |word: &str| word.starts_with("__") && !word.ends_with("__");
    python_lines(class).iter().any(|line| line.line().text().contains("__") && line.source().words().any(is_private))
}

impl Lowerer<'_> {
    pub(super) fn define_class(&mut self, code: Placed, path: Arc<[SmolStr]>) -> Value {
        let Some(outer) = self.python.frame.clone() else { return UNKNOWN };
        let source = code.source();
        let bases = match code.line().syntax().map(|syntax| &syntax.header) {
            Ok(Some(Header::Class { bases, .. })) => self.read_bases(&source, bases),
            _ => None,
        };
        let is_surveyed = outer.is_surveyed && self.may_lead_to_definition(code);
        // Python tells the `__x` of a class from that of its base.
        let bases = bases.filter(|bases| bases.followed.is_empty() || !has_private_names(code));
        if bases.is_none() {
            let named = source.names(source.span()).filter_map(|(_, name)| self.python.heap.lookup(outer.scope, name));
            let named: Vec<Value> = named.collect();
            for base in named {
                if self.class_of(&base).is_some() {
                    self.escape(&base);
                }
            }
            self.escape_effects(code, outer.enclosing);
            if !is_surveyed {
                return UNKNOWN;
            }
        }
        let enclosing = self.new_scope(Some(outer.closure_scope()));
        let scope = self.new_scope(Some(enclosing));
        let frame = Frame { enclosing, is_surveyed, ..Frame::new(scope, path.clone()) };
        let (flow, frame) = self.in_frame(frame, |lowerer| lowerer.run_block(code));
        let members = self.python.heap.members(scope);
        let has_hook = members.iter().any(|(name, _)| HOOKS.contains(&name.as_str()));
        let ancestors = bases.as_ref().and_then(|bases| self.linearized(&bases.followed));
        let (Flow::Next, Some(bases), Some(ancestors), Some(frame), false) = (flow, bases, ancestors, frame, has_hook)
        else {
            self.escape(&Value::Ref(scope));
            return UNKNOWN;
        };
        let name = path.last().cloned().unwrap_or_default();
        let class = Class { name, ancestors, kind: Kind::Plain, annotated: frame.annotated };
        let id = self.python.heap.alloc(Object::Class(class.into()));
        members.into_iter().for_each(|(name, member)| self.python.heap.set(id, &name, member));
        self.python.heap.set(enclosing, "__class__", Value::Ref(id));
        let finished = match bases {
            Bases { is_enum: true, enum_base, .. } => self.make_enum(id, enum_base),
            Bases { is_named_tuple: true, .. } => self.make_named_tuple(id),
            _ => Ok(()),
        };
        finished.map_or(UNKNOWN, |()| Value::Ref(id))
    }

    fn read_bases<'s>(&mut self, source: &'s Source<'s>, written: &'s [Argument]) -> Option<Bases> {
        let mut bases = Bases::default();
        for argument in written {
            // `Generic[T]` is as good as `Generic`.
            let expr =
                if let ExprKind::Subscript(generic, _) = &argument.value.kind { generic } else { &argument.value };
            let base = self.eval_live(source, expr).value;
            match (&base, argument.kind, self.object(&base)) {
                (Value::Path(path), ArgumentKind::Keyword(_), _) if path == "abc.ABCMeta" => {}
                (_, ArgumentKind::Keyword(_) | ArgumentKind::Keywords, _) => return None,
                (Value::Path(path), ..) => match path.as_str() {
                    "abc.ABC" | "typing.Generic" | "typing.Protocol" => {}
                    "typing.NamedTuple" => bases.is_named_tuple = true,
                    "enum.Enum" => bases.is_enum = true,
                    "enum.IntEnum" => bases = Bases { is_enum: true, enum_base: EnumBase::Int, ..bases },
                    "enum.StrEnum" => bases = Bases { is_enum: true, enum_base: EnumBase::Str, ..bases },
                    _ => return None,
                },
                (Value::Builtin(builtin), ..) if builtin.name == "object" => {}
                (Value::Builtin(builtin), ..) if builtin.name == "int" => bases.enum_base = EnumBase::Int,
                (Value::Builtin(builtin), ..) if builtin.name == "str" => bases.enum_base = EnumBase::Str,
                (_, _, Some(Object::Class(class))) if class.is_enum() => return None,
                (Value::ErrorClass(_), ..) | (_, _, Some(Object::Class(_))) => bases.followed.push(base),
                _ => return None,
            }
        }
        (bases.is_enum || bases.enum_base == EnumBase::Object).then_some(bases)
    }

    /// A class and then its ancestors.
    pub(super) fn ancestry(&mut self, class: &Value) -> Vec<Value> {
        match (class, self.object(class)) {
            (Value::ErrorClass(name), _) => lineage(name).map(Value::ErrorClass).collect(),
            (_, Some(Object::Class(known))) => std::iter::once(class).chain(&known.ancestors).cloned().collect(),
            _ => Vec::new(),
        }
    }

    /// The C3 order of some bases and their ancestors: each class comes before its own bases, and those stay in order.
    fn linearized(&mut self, bases: &[Value]) -> Option<Vec<Value>> {
        let mut lines: Vec<Vec<Value>> = bases.iter().map(|base| self.ancestry(base)).collect();
        lines.push(bases.to_vec());
        self.spend(lines.iter().map(Vec::len).sum::<usize>().pow(2)).ok()?;
        let mut order = Vec::new();
        loop {
            lines.retain(|line| !line.is_empty());
            if lines.is_empty() {
                return Some(order);
            }
            let is_awaited = |class: &Value| lines.iter().any(|line| line[1..].iter().any(|later| later.is(class)));
            let next = lines.iter().map(|line| &line[0]).find(|head| !is_awaited(head))?.clone();
            lines.iter_mut().for_each(|line| line.retain(|class| !class.is(&next)));
            order.push(next);
        }
    }

    /// An attribute of a class or of an ancestor, from the one `after` a given class on.
    pub(super) fn class_attribute(&mut self, class: &Value, name: &str, after: Option<ObjectId>) -> Option<Value> {
        let ancestry = self.ancestry(class);
        let first =
            after.map_or(Some(0), |after| Some(ancestry.iter().position(|known| known.is(&Value::Ref(after)))? + 1))?;
        let found = ancestry[first..].iter().find_map(|class| match class {
            Value::Ref(id) => self.python.heap.get(*id, name),
            _ => None,
        });
        found.map(|found| self.resolved(found))
    }

    pub(super) fn class_of(&mut self, value: &Value) -> Option<Arc<Class>> {
        if let Object::Class(class) = self.object(value)? { Some(class) } else { None }
    }

    /// Calls a class.
    pub(super) fn instantiate(&mut self, class: &Value, args: &Args) -> Eval<Value> {
        if let (Value::Ref(id), Some(known)) = (class, self.class_of(class))
            && known.is_enum()
        {
            return self.enum_member_by_value(*id, args);
        }
        // It picks a subclass by the number of the error.
        if class.is(&Value::ErrorClass("OSError")) && args.list.len() > 1 {
            return Err(Why::Unmodelled);
        }
        let id = self.python.heap.alloc(Object::Instance { class: class.clone(), base: None });
        let instance = Value::Ref(id);
        self.meet_objects();
        if matches!(self.ancestry(class).last(), Some(Value::ErrorClass(_))) {
            self.python.heap.set(id, "args", Value::tuple(args.positional().iter().map(|arg| arg.value.clone())));
        }
        if let Some(init) = self.special(&instance, "__init__", args.call) {
            self.call(&init, args)?;
        }
        Ok(instance)
    }

    /// Python's `isinstance`.
    pub fn is_instance(&mut self, value: &Value, class: &Value) -> Option<bool> {
        if let Value::Tuple(classes) = class {
            let answers: Vec<_> = classes.iter().map(|class| self.is_instance(value, class)).collect();
            return if answers.contains(&Some(true)) {
                Some(true)
            } else {
                answers.iter().all(Option::is_some).then_some(false)
            };
        }
        let is_ours = matches!(class, Value::ErrorClass(_)) || self.class_of(class).is_some();
        match (self.object(value), class) {
            (_, Value::Builtin(builtin)) if builtin.name == "object" => Some(true),
            (Some(Object::Instance { class: own, .. }), _) if is_ours => {
                Some(self.ancestry(&own).iter().any(|own| own.is(class)))
            }
            (Some(Object::Instance { base: Some(base), .. }), Value::Builtin(_)) => self.is_instance(&base, class),
            (Some(Object::Instance { .. }), Value::Builtin(builtin)) if builtin.is_python => Some(false),
            _ if is_ours => (self.type_name(value).is_some() || value.is_ir()).then_some(false),
            (_, Value::Builtin(builtin)) if builtin.is_python => match (self.type_name(value), builtin.name) {
                (Some("bool"), "int") => Some(true),
                // Frozen sets are held as sets.
                (Some("set"), "set" | "frozenset") => None,
                (Some(own), wanted) => Some(own == wanted),
                (None, _) => value.is_ir().then_some(false),
            },
            (_, Value::Path(path)) if let Some((own, members)) = self.type_name(value).zip(abstract_class(path)) => {
                Some(members.contains(&own))
            }
            (_, Value::Path(path)) => self.is_tvm_instance(value, path),
            _ => None,
        }
    }

    /// Notes `name: annotation` in the body of a class.
    pub(super) fn note_annotation(&mut self, name: Place, annotation: Place) {
        let Some(frame) = self.python.frame.as_mut().filter(|frame| frame.scope != frame.enclosing) else { return };
        match annotation.text() {
            text if text.contains("ClassVar") => {}
            // These are no fields, but change the others. The marker keeps the class from being a record.
            text if text.contains("InitVar") || text.contains("KW_ONLY") => {
                frame.annotated.push(super::ANY_NAME.into())
            }
            _ => frame.annotated.push(name.text().into()),
        }
    }

    /// `super()`, or `super(Class, receiver)`.
    pub(super) fn call_super(&mut self, args: &Args) -> Eval<Value> {
        let (class, receiver) = match args.positional() {
            [class, receiver] => (Some(class.value.clone()), Some(receiver.value.clone())),
            _ => (self.read_local("__class__"), self.python.frame.as_ref().and_then(|frame| frame.receiver.clone())),
        };
        match (class, receiver) {
            (Some(Value::Ref(after)), Some(receiver)) => Ok(self.alloc(Object::Super { after, receiver })),
            (_, receiver) => {
                self.escape_all(receiver.as_slice());
                Err(Why::Host)
            }
        }
    }
}
