//! What is recorded of an operator.

use super::{Kernel, LayoutRule, Relayout, Site, Typed};
use crate::ir::Type;
use crate::ir::relax::{Call, Expr};
use crate::tensor::Tensor;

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
    /// What TVM checks only in its well-formedness pass.
    pub validate: Option<fn(Site) -> Typed<()>>,
    pub compute: Compute,
    pub precision: Precision,
    pub layout: LayoutRule,
}

/// What `ToMixedPrecision` does with an operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// Its operands keep their dtypes.
    Kept,
    /// It runs in `float16` if all its operands are in that already.
    Follows,
    /// Its operands are converted to `float16`.
    Half,
    /// It only converts its operand, which takes its place.
    Dropped,
}

/// What an operator's value is.
#[derive(Clone, Copy)]
pub enum Compute {
    /// It has none, or only the interpreter can give it, as for a call.
    Absent,
    /// Its first operand, unchanged.
    Identity,
    /// The result of a loop program.
    Loops(fn(&mut Kernel) -> Typed<()>),
    /// For an operator that sorts, or whose shape depends on data. It takes and gives tensors, tuples flattened.
    Native(fn(Site, &[Tensor]) -> Typed<Vec<Tensor>>),
}

impl Op {
    pub const fn new(
        name: &'static str,
        doc: &'static str,
        params: &'static [Param],
        infer: fn(Site) -> Typed<Type>,
    ) -> Op {
        Op {
            name,
            doc,
            params,
            pure: true,
            prepare: None,
            infer,
            validate: None,
            compute: Compute::Absent,
            precision: Precision::Kept,
            layout: LayoutRule::Fixed,
        }
    }

    /// A function that stands for other operators. `expand` replaces the call, type included.
    pub const fn shorthand(
        name: &'static str,
        doc: &'static str,
        params: &'static [Param],
        expand: fn(&mut Call) -> Typed<()>,
    ) -> Op {
        Op::new(name, doc, params, |site| Ok(site.0.ty.clone())).prepared(expand)
    }

    pub const fn validated(self, validate: fn(Site) -> Typed<()>) -> Op {
        Op { validate: Some(validate), ..self }
    }

    pub const fn impure(self) -> Op {
        Op { pure: false, ..self }
    }

    pub const fn prepared(self, prepare: fn(&mut Call) -> Typed<()>) -> Op {
        Op { prepare: Some(prepare), ..self }
    }

    pub const fn computed(self, compute: fn(&mut Kernel) -> Typed<()>) -> Op {
        Op { compute: Compute::Loops(compute), ..self }
    }

    pub const fn native(self, compute: fn(Site, &[Tensor]) -> Typed<Vec<Tensor>>) -> Op {
        Op { compute: Compute::Native(compute), ..self }
    }

    pub const fn precision(self, precision: Precision) -> Op {
        Op { precision, ..self }
    }

    pub const fn in_any_precision(self) -> Op {
        self.precision(Precision::Follows)
    }

    pub const fn in_any_layout(self, rule: fn(&mut Relayout) -> Option<()>) -> Op {
        Op { layout: LayoutRule::Follows(rule), ..self }
    }

    pub const fn in_chosen_layout(self, rule: fn(&mut Relayout) -> Option<()>) -> Op {
        Op { layout: LayoutRule::Chosen(rule), ..self }
    }

    /// For an operator that treats each element of its first operand by itself.
    pub const fn pointwise(self) -> Op {
        self.in_any_precision().in_any_layout(super::relayout::unary)
    }

    pub const fn identity(self) -> Op {
        Op { compute: Compute::Identity, ..self }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Param {
    pub name: &'static str,
    pub kind: ParamKind,
    /// Absent if the argument is required. An operand whose value is `None` is left out of the call.
    pub default: Option<Default>,
    /// TVM 0.26 removed it. It is part of a call only where it is written.
    pub is_retired: bool,
    /// What the call holds for an operand whose value is `None`, where it keeps its place.
    pub filler: Option<fn() -> Expr>,
}

/// How a Python argument becomes part of the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParamKind {
    /// Any Relax value.
    Operand,
    /// Any Relax value, where Python numbers make scalars.
    Scalar,
    /// A format string, which is always printed as a keyword.
    Format,
    /// A tuple of tensors.
    Tensors,
    /// A tuple; a single value that is not one is wrapped.
    Tuple,
    /// A shape; a sequence of sizes makes one.
    Shape,
    /// A shape, where one size stands for this many.
    Sizes(usize),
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
    /// A list of floats; one float stands for a list of this length.
    Floats(usize),
    Bool,
    Str,
    DType,
    /// A map of `device_type` and `index`.
    Device,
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
        Param { name, kind, default: None, is_retired: false, filler: None }
    }

    pub const fn or(self, default: Default) -> Param {
        Param { default: Some(default), ..self }
    }

    pub const fn optional(self) -> Param {
        self.or(Default::None)
    }

    pub const fn filled(self, filler: fn() -> Expr) -> Param {
        Param { filler: Some(filler), ..self.optional() }
    }

    pub const fn retired(self) -> Param {
        Param { is_retired: true, ..self.optional() }
    }

    /// Whether it becomes one of the call's arguments.
    pub fn is_operand(&self) -> bool {
        use ParamKind::*;
        matches!(self.kind, Operand | Scalar | Format | Tensors | Tuple | Shape | Sizes(_) | Callee | DType | Rest)
    }
}

pub const fn operand(name: &'static str) -> Param {
    Param::new(name, ParamKind::Operand)
}

pub const fn attr(name: &'static str, kind: AttrKind) -> Param {
    Param::new(name, ParamKind::Attr(kind))
}

pub const fn scalar(name: &'static str) -> Param {
    Param::new(name, ParamKind::Scalar)
}

pub const fn shape(name: &'static str) -> Param {
    Param::new(name, ParamKind::Shape)
}

pub const fn tensors(name: &'static str) -> Param {
    Param::new(name, ParamKind::Tensors)
}

pub const fn int(name: &'static str, default: i64) -> Param {
    attr(name, AttrKind::Int).or(Default::Int(default))
}

pub const fn float(name: &'static str, default: f64) -> Param {
    attr(name, AttrKind::Float).or(Default::Float(default))
}

pub const fn flag(name: &'static str, default: bool) -> Param {
    attr(name, AttrKind::Bool).or(Default::Bool(default))
}

pub const fn text(name: &'static str, default: &'static str) -> Param {
    attr(name, AttrKind::Str).or(Default::Str(default))
}

pub const fn ints(name: &'static str, count: usize, default: i64) -> Param {
    attr(name, AttrKind::Ints(count)).or(Default::Int(default))
}

pub const fn dtype(name: &'static str, default: &'static str) -> Param {
    attr(name, AttrKind::DType).or(Default::Str(default))
}

pub const DTYPE: Param = attr("dtype", AttrKind::DType);
pub const OUT_DTYPE: Param = attr("out_dtype", AttrKind::DType).optional();
