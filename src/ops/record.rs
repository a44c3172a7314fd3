//! What is recorded of an operator.

use super::{Kernel, Site, Typed};
use crate::ir::Type;
use crate::ir::relax::Call;

pub struct Op {
    /// Its name under `R`.
    pub name: &'static str,
    pub doc: &'static str,
    /// As in its Python signature. Operands become the call's arguments in this order.
    pub params: &'static [Param],
    pub pure: bool,
    /// Does to a newly bound call what TVM's Python wrapper does, such as working out a `-1` in a shape.
    pub prepare: Option<fn(&mut Call) -> Typed<()>>,
    pub infer: fn(Site) -> Typed<Type>,
    /// The loop program that computes it. Answers `None` for a call that it does not cover.
    pub compute: Option<fn(&mut Kernel) -> Option<()>>,
}

impl Op {
    pub const fn new(
        name: &'static str,
        doc: &'static str,
        params: &'static [Param],
        infer: fn(Site) -> Typed<Type>,
    ) -> Op {
        Op { name, doc, params, pure: true, prepare: None, infer, compute: None }
    }

    pub const fn impure(self) -> Op {
        Op { pure: false, ..self }
    }

    pub const fn prepared(self, prepare: fn(&mut Call) -> Typed<()>) -> Op {
        Op { prepare: Some(prepare), ..self }
    }

    pub const fn computed(self, compute: fn(&mut Kernel) -> Option<()>) -> Op {
        Op { compute: Some(compute), ..self }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Param {
    pub name: &'static str,
    pub kind: ParamKind,
    /// Absent if the argument is required. An operand whose value is `None` is left out of the call.
    pub default: Option<Default>,
}

/// How a Python argument becomes part of the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParamKind {
    /// Any Relax value.
    Operand,
    /// A tuple; a single value that is not one is wrapped.
    Tuple,
    /// A shape; a sequence of sizes makes one.
    Shape,
    /// A function; a string names a packed one.
    Callee,
    /// A dtype as an operand.
    DType,
    /// `*values`. Parameters after it are keywords only.
    Rest,
    /// The result's type or types, as one type argument.
    OutType,
    /// Any number of type arguments.
    Types,
    Attr(AttrKind),
    /// `**attributes`
    OtherAttrs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttrKind {
    Int,
    /// A list of integers; one integer stands for a list of this length.
    Ints(usize),
    Float,
    Bool,
    Str,
    DType,
    /// Kept as written.
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Default {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Str(&'static str),
}

impl Param {
    pub const fn new(name: &'static str, kind: ParamKind) -> Param {
        Param { name, kind, default: None }
    }

    pub const fn or(self, default: Default) -> Param {
        Param { default: Some(default), ..self }
    }

    pub const fn optional(self) -> Param {
        self.or(Default::None)
    }

    /// Whether it becomes one of the call's arguments.
    pub fn is_operand(&self) -> bool {
        use ParamKind::*;
        matches!(self.kind, Operand | Tuple | Shape | Callee | DType | Rest)
    }
}

pub const fn operand(name: &'static str) -> Param {
    Param::new(name, ParamKind::Operand)
}

pub const fn attr(name: &'static str, kind: AttrKind) -> Param {
    Param::new(name, ParamKind::Attr(kind))
}
