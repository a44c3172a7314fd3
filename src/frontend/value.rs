//! What an expression evaluates to.

use std::sync::Arc;

use smol_str::SmolStr;

use super::args::Args;
use super::closure::Closure;
use super::lowerer::Lowerer;
use super::namespace::Namespace;
use super::outline::Made;
use super::python::{Import, ObjectId};
use super::tir::Frame;
use crate::ir::relax::Expr;
use crate::ir::tir::Region;
use crate::ir::{Attr, Buffer, DType, PrimExpr, Type, Var, Why, equal};
use crate::ops::Op;

/// A result, or why there is none. With [`Why::Reported`] the user has been told.
pub type Eval<T> = Result<T, Why>;

#[derive(Clone)]
pub enum Value {
    Unknown(Why),
    None,
    Bool(bool),
    Int(i64),
    /// An integer that needs more than 64 bits.
    Large(Arc<i128>),
    Float(f64),
    Str(SmolStr),
    Tuple(Arc<[Value]>),
    /// A list or dict that cannot change: one of TVM's, or a copy that is made for it.
    List(Arc<[Value]>),
    Dict(Arc<[(Value, Value)]>),
    /// An object on the heap.
    Ref(ObjectId),
    /// Start, stop and step.
    Range(Arc<[i64; 3]>),
    /// A built-in class of exception.
    ErrorClass(&'static str),
    /// What an import has bound. Reading the name gives the value in its place.
    Import(Arc<Import>),
    /// What a TVMScript decorator has made.
    Definition(Arc<Made>),
    /// Start, stop and step.
    Slice(Arc<[Value; 3]>),
    /// Something imported that is neither TVMScript's nor followed, by its dotted path.
    Path(SmolStr),
    Namespace(Namespace),
    Builtin(&'static Builtin),
    Closure(Arc<Closure>),
    /// An object that only an attribute can hold, such as an index map.
    Attr(Arc<Attr>),
    Op(&'static Op),
    /// A member that exists, and whose calls are carried along by name.
    Member(Namespace, SmolStr),
    /// `T.int32` and the like.
    DType(DType),
    TypeVar(SmolStr),
    /// The module being defined.
    Module,
    Decorator(Decorator),
    Prim(PrimExpr),
    Buffer(Buffer),
    /// A part of a buffer, with the number of indices that were written.
    Region(Arc<Region>, usize),
    /// What a `for` or `with` enters.
    Frame(Arc<Frame>),
    Relax(Expr),
    Type(Type),
    MatchCast(Arc<(Expr, Type)>),
    /// A value that an assignment names without making IR of it.
    Meta(Arc<Value>),
    /// A method, with the value that it is called on.
    Bound(Arc<(Value, SmolStr)>),
    /// A `tvm.testing.parameter` or a `pytest.param`, by the values that it gives to tests.
    Fixture(Arc<Value>),
    /// An object that a schedule script's driver handed out.
    Handle(usize),
    /// A method of the schedule, in a schedule script.
    Method(SmolStr),
    /// Something of TVM's that a running test holds, such as a module or a pass.
    Object(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DefinitionKind {
    Module,
    Prim,
    Relax,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decorator {
    pub kind: DefinitionKind,
    pub private: bool,
    pub pure: bool,
    pub s_tir: bool,
    pub check_well_formed: bool,
    pub persistent: bool,
    /// `@T.jit`, whose `T.constexpr` parameters are given values before it is parsed.
    pub is_template: bool,
}

/// A function that the evaluator implements.
pub struct Builtin {
    pub name: &'static str,
    pub call: fn(&mut Lowerer, &Args) -> Eval<Value>,
    /// It is Python's own, and so is given objects and not copies of them.
    pub is_python: bool,
}

impl Builtin {
    pub const fn python(name: &'static str, call: fn(&mut Lowerer, &Args) -> Eval<Value>) -> Builtin {
        Builtin { name, call, is_python: true }
    }

    pub const fn new(name: &'static str, call: fn(&mut Lowerer, &Args) -> Eval<Value>) -> Builtin {
        Builtin { name, call, is_python: false }
    }
}

impl Value {
    /// A scalar variable works in arithmetic; any other is a Relax value.
    pub fn of_var(var: &Var) -> Value {
        match var.ty {
            Type::Prim(_) | Type::Pointer(_) => Value::Prim(var.into()),
            _ => Value::Relax(Expr::Var(var.clone())),
        }
    }

    pub fn of_attr(attr: Attr) -> Value {
        Value::Attr(Arc::new(attr))
    }

    pub fn tuple(items: impl IntoIterator<Item = Value>) -> Value {
        Value::Tuple(items.into_iter().collect())
    }

    /// Why it could be anything at all, if that is so.
    pub fn unknown(&self) -> Option<Why> {
        match self {
            Value::Unknown(why) => Some(*why),
            Value::Prim(value) if value.dtype().is_unknown() => Some(Why::Host),
            Value::Path(_) | Value::Member(..) | Value::Bound(_) | Value::Fixture(_) | Value::Import(_) => {
                Some(Why::Host)
            }
            _ => None,
        }
    }

    /// Whether it is unknown, or is a tuple with something unknown in it.
    pub fn has_unknown_part(&self) -> bool {
        self.unknown().is_some() || matches!(self, Value::Tuple(items) if items.iter().any(Value::has_unknown_part))
    }

    /// Whether it refers to the heap.
    pub fn holds_object(&self) -> bool {
        match self {
            Value::Ref(_) => true,
            Value::Tuple(items) | Value::List(items) => items.iter().any(Value::holds_object),
            Value::Dict(entries) => entries.iter().any(|(key, item)| key.holds_object() || item.holds_object()),
            _ => false,
        }
    }

    /// Whether it is what a module, or something in one that is not followed, is imported as.
    pub fn is_import(&self) -> bool {
        matches!(self, Value::Namespace(_) | Value::Path(_) | Value::Import(_))
    }

    /// Whether it is `None`, a number or a string.
    pub fn is_scalar(&self) -> bool {
        matches!(self, Value::None | Value::Bool(_) | Value::Int(_) | Value::Large(_) | Value::Float(_) | Value::Str(_))
    }

    /// Whether its methods are Python's own.
    pub fn is_python_data(&self) -> bool {
        self.is_scalar() || matches!(self, Value::Tuple(_) | Value::List(_) | Value::Dict(_) | Value::Ref(_))
    }

    /// Whether it is certainly a node of TVM's.
    pub fn is_ir(&self) -> bool {
        match self {
            Value::Prim(scalar) => !scalar.has_unknown_part(),
            other => matches!(other, Value::Buffer(_) | Value::Region(..) | Value::Attr(_) | Value::Definition(_)),
        }
    }

    /// The Python that gives it, if it is made of numbers, strings and sequences of them.
    pub fn literal(&self) -> Option<String> {
        let listed = |items: &[Value]| Some(items.iter().map(Value::literal).collect::<Option<Vec<_>>>()?.join(", "));
        Some(match self {
            Value::None => "None".into(),
            Value::Bool(truth) => if *truth { "True" } else { "False" }.into(),
            Value::Int(number) => number.to_string(),
            Value::Large(number) => number.to_string(),
            Value::Float(number) if number.is_finite() => format!("{number:?}"),
            // JSON's escapes are Python's too.
            Value::Str(text) => serde_json::Value::from(text.as_str()).to_string(),
            Value::Tuple(items) => format!("({}{})", listed(items)?, if items.len() == 1 { "," } else { "" }),
            Value::List(items) => format!("[{}]", listed(items)?),
            Value::Dict(entries) => {
                let entry = |(key, item): &(Value, Value)| Some(format!("{}: {}", key.literal()?, item.literal()?));
                format!("{{{}}}", entries.iter().map(entry).collect::<Option<Vec<_>>>()?.join(", "))
            }
            _ => return None,
        })
    }

    pub fn as_str(&self) -> Option<SmolStr> {
        if let Value::Str(text) = self { Some(text.clone()) } else { None }
    }

    pub fn as_items(&self) -> Option<&[Value]> {
        if let Value::Tuple(items) | Value::List(items) = self { Some(items) } else { None }
    }

    /// An integer that is known now.
    pub fn as_int(&self) -> Option<i64> {
        match self {
            Value::Int(value) => Some(*value),
            Value::Bool(value) => Some(i64::from(*value)),
            Value::Prim(value) => value.as_int(),
            _ => None,
        }
    }

    /// Python's truth value, if it is known now.
    pub fn truth(&self) -> Option<bool> {
        match self {
            Value::None => Some(false),
            Value::Bool(value) => Some(*value),
            Value::Int(value) => Some(*value != 0),
            Value::Float(value) => Some(*value != 0.0),
            Value::Str(text) => Some(!text.is_empty()),
            Value::Tuple(items) | Value::List(items) => Some(!items.is_empty()),
            Value::Dict(entries) => Some(!entries.is_empty()),
            _ => None,
        }
    }

    /// Whether code that read one would do the same with the other.
    pub fn is(&self, other: &Value) -> bool {
        use Value::*;
        match (self, other) {
            (Relax(Expr::Var(left)), Relax(Expr::Var(right))) => left == right,
            (Prim(PrimExpr::Var(left)), Prim(PrimExpr::Var(right))) => left == right,
            (Namespace(left), Namespace(right)) => left == right,
            (None, None) | (Module, Module) => true,
            (Unknown(left), Unknown(right)) => left == right,
            (Bool(left), Bool(right)) => left == right,
            (Int(left), Int(right)) => left == right,
            (Float(left), Float(right)) => left.to_bits() == right.to_bits(),
            (Str(left), Str(right)) | (Path(left), Path(right)) | (TypeVar(left), TypeVar(right)) => left == right,
            (Tuple(left), Tuple(right)) | (List(left), List(right)) => {
                Arc::ptr_eq(left, right) || Value::are_all_same(left, right)
            }
            (Dict(left), Dict(right)) => {
                left.len() == right.len() && left.iter().zip(right.iter()).all(|(a, b)| a.0.is(&b.0) && a.1.is(&b.1))
            }
            (Builtin(left), Builtin(right)) => std::ptr::eq(*left, *right),
            (Fixture(left), Fixture(right)) => left.is(right),
            (Large(left), Large(right)) => left == right,
            (Ref(left), Ref(right)) => left == right,
            (Range(left), Range(right)) => left == right,
            (Slice(left), Slice(right)) => Value::are_all_same(&left[..], &right[..]),
            (ErrorClass(left), ErrorClass(right)) => left == right,
            (Import(left), Import(right)) => left.is(right),
            (Bound(left), Bound(right)) => left.1 == right.1 && left.0.is(&right.0),
            (Definition(left), Definition(right)) => Arc::ptr_eq(left, right),
            (Handle(left), Handle(right)) | (Object(left), Object(right)) => left == right,
            (Closure(left), Closure(right)) => left.is(right),
            (Attr(left), Attr(right)) => equal::same(left, right),
            (Op(left), Op(right)) => left.name == right.name,
            (Member(a, left), Member(b, right)) => a == b && left == right,
            (DType(left), DType(right)) => left == right,
            (Decorator(left), Decorator(right)) => left == right,
            (Prim(left), Prim(right)) => equal::same(left, right),
            (Buffer(left), Buffer(right)) => left == right,
            (Relax(left), Relax(right)) => equal::same(left, right),
            (Type(left), Type(right)) => equal::same(left, right),
            _ => false,
        }
    }

    pub fn are_all_same(left: &[Value], right: &[Value]) -> bool {
        left.len() == right.len() && left.iter().zip(right).all(|(left, right)| left.is(right))
    }

    /// The same as [`is`](Self::is), for values that may be absent.
    pub fn are_same(left: Option<&Value>, right: Option<&Value>) -> bool {
        left.zip(right).map_or(left.is_none() && right.is_none(), |(left, right)| left.is(right))
    }

    /// Takes its size, written out, from `room`. Shared parts can make that far more than it took to build.
    pub fn fits(&self, room: &mut usize) -> bool {
        let mut take = || room.checked_sub(1).map(|left| *room = left).is_some();
        match self {
            Value::Prim(scalar) => !crate::ir::walk::any_prim(scalar, |_| !take()),
            Value::Tuple(items) | Value::List(items) => take() && items.iter().all(|item| item.fits(room)),
            Value::Dict(entries) => take() && entries.iter().all(|(_, item)| item.fits(room)),
            Value::Closure(closure) => take() && closure.seen.iter().all(|(_, item, _)| item.fits(room)),
            _ => take(),
        }
    }

    /// What a message calls it.
    pub fn noun(&self) -> &'static str {
        match self {
            Value::None => "None",
            Value::Bool(_) => "a Python bool",
            Value::Int(_) | Value::Large(_) => "a Python integer",
            Value::Float(_) => "a Python float",
            Value::Str(_) => "a string",
            Value::Tuple(_) => "a tuple",
            Value::List(_) => "a list",
            Value::Dict(_) => "a dict",
            Value::Slice(_) => "a slice",
            Value::Namespace(_) | Value::Module => "a module",
            Value::Attr(_) => "a compile-time object",
            Value::Builtin(_) | Value::Closure(_) | Value::Op(_) | Value::Decorator(_) | Value::Method(_) => {
                "a function"
            }
            Value::DType(_) | Value::Type(_) | Value::TypeVar(_) => "a type",
            Value::Prim(_) => "a scalar",
            Value::Buffer(_) => "a whole buffer",
            Value::Region(..) => "a region of a buffer",
            Value::Frame(_) => "a loop or scope",
            Value::Relax(value) => value.ty().noun(),
            Value::MatchCast(_) => "a match_cast",
            Value::Meta(inner) => inner.noun(),
            Value::Handle(_) => "a loop or block",
            Value::Object(_) | Value::Ref(_) | Value::ErrorClass(_) => "an object",
            Value::Range(_) => "a range",
            Value::Definition(_) => "a definition",
            Value::Unknown(_)
            | Value::Path(_)
            | Value::Member(..)
            | Value::Bound(_)
            | Value::Fixture(_)
            | Value::Import(_) => "an unknown value",
        }
    }
}

impl From<Eval<Value>> for Value {
    fn from(result: Eval<Value>) -> Value {
        result.unwrap_or_else(Value::Unknown)
    }
}
