//! Relax: graphs of tensor operators, in the normal form where every operand is a leaf or a tuple of leaves.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::tir::Clause;
use super::{Attrs, DType, Dims, FuncType, Opaque, Origin, PrimExpr, Shape, Type, Var, Why};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Expr {
    Var(Var),
    Global(Arc<Global>),
    /// A packed function, by its registered name.
    Extern(SmolStr),
    Const(#[serde(deserialize_with = "super::json::constant")] Arc<Constant>),
    Shape(Dims),
    Prim(PrimExpr),
    Str(SmolStr),
    DType(DType),
    Tuple(Arc<[Expr]>),
    /// A field of a tuple.
    Field(Arc<Expr>, usize),
    Call(Arc<Call>),
    If(Arc<If>),
    Func(Arc<Function>),
    Opaque(Arc<Opaque>, Why),
}

/// A reference to a function of the module.
#[derive(Debug, Serialize, Deserialize)]
pub struct Global {
    pub name: SmolStr,
    pub ty: Type,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Constant {
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// The elements in row-major order, little-endian.
    #[serde(with = "super::json::bytes")]
    pub bytes: Vec<u8>,
    /// How the text refers to it, if that is not a literal: `metadata["..."][0]`, or a Python name.
    pub reference: Option<SmolStr>,
}

impl Constant {
    pub fn ty(&self) -> Type {
        Type::tensor(self.shape.iter().map(|&dim| PrimExpr::dim(dim as i64)).collect(), Some(self.dtype))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Callee {
    /// An operator, by its name under `R`.
    Op(SmolStr),
    Value(Expr),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    pub callee: Callee,
    pub args: Vec<Expr>,
    pub attrs: Attrs,
    pub ty_args: Vec<Type>,
    pub ty: Type,
    #[serde(skip)]
    pub origin: Origin,
}

impl Call {
    pub fn op(name: &str, args: Vec<Expr>, ty: Type) -> Call {
        Call {
            callee: Callee::Op(name.into()),
            args,
            attrs: Attrs::default(),
            ty_args: Vec::new(),
            ty,
            origin: Origin::none(),
        }
    }

    pub fn op_name(&self) -> Option<&str> {
        if let Callee::Op(name) = &self.callee { Some(name) } else { None }
    }
}

impl From<Call> for Expr {
    fn from(call: Call) -> Expr {
        Expr::Call(Arc::new(call))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct If {
    pub condition: Expr,
    pub then: Seq,
    pub otherwise: Clause<Seq>,
    pub ty: Type,
}

impl Expr {
    pub fn tuple(fields: impl IntoIterator<Item = Expr>) -> Expr {
        Expr::Tuple(fields.into_iter().collect())
    }

    pub fn global(name: SmolStr, ty: Type) -> Expr {
        Expr::Global(Arc::new(Global { name, ty }))
    }

    pub fn ty(&self) -> Type {
        match self {
            Expr::Var(var) => var.ty.clone(),
            Expr::Global(global) => global.ty.clone(),
            Expr::Extern(_) => FuncType { params: None, ret: Type::Any, pure: Some(false) }.into(),
            Expr::Const(constant) => constant.ty(),
            Expr::Shape(dims) => Type::Shape(Arc::new(Shape::Dims(dims.clone()))),
            Expr::Prim(value) => {
                Type::Prim(if value.dtype() == DType::HOST_INT { DType::INT64 } else { value.dtype() })
            }
            Expr::Str(_) | Expr::DType(_) => Type::Any,
            Expr::Tuple(fields) => Type::bounded_tuple(fields.iter().map(Expr::ty).collect()),
            Expr::Field(tuple, index) => match tuple.ty() {
                Type::Tuple(fields) if *index < fields.len() => fields[*index].clone(),
                other => Type::Unknown(other.unknown().unwrap_or(Why::Reported)),
            },
            Expr::Call(call) => call.ty.clone(),
            Expr::If(branch) => branch.ty.clone(),
            Expr::Func(function) => function.ty(),
            Expr::Opaque(_, why) => Type::Unknown(*why),
        }
    }

    /// Whether it may be an operand without a binding of its own.
    pub fn is_leaf(&self) -> bool {
        !matches!(self, Expr::Field(..) | Expr::Call(_) | Expr::If(_) | Expr::Func(_))
    }

    pub fn as_var(&self) -> Option<&Var> {
        if let Expr::Var(var) = self { Some(var) } else { None }
    }

    pub fn as_call(&self) -> Option<&Call> {
        if let Expr::Call(call) = self { Some(call) } else { None }
    }
}

/// How a binding is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    Plain,
    Annotated,
    /// `R.match_cast(value, type)`, where the type is the variable's.
    MatchCast,
    /// A bare expression, run for its effect.
    Statement,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Binding {
    pub var: Var,
    pub value: Expr,
    pub form: Form,
    #[serde(skip)]
    pub origin: Origin,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Block {
    pub bindings: Vec<Binding>,
    /// Present for a dataflow block: the variables that outlive it.
    pub outputs: Option<Clause<Vec<Var>>>,
    #[serde(skip)]
    pub origin: Origin,
}

impl Block {
    pub fn is_dataflow(&self) -> bool {
        self.outputs.is_some()
    }
}

/// Bindings and the value that follows from them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Seq {
    pub blocks: Vec<Block>,
    pub result: Clause<Expr>,
}

impl Seq {
    pub fn bindings(&self) -> impl DoubleEndedIterator<Item = &Binding> {
        self.blocks.iter().flat_map(|block| &block.bindings)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Function {
    pub name: SmolStr,
    pub params: Vec<Var>,
    pub body: Seq,
    /// What it returns: the body's type where that is at least as exact as the annotation.
    pub ret: Type,
    pub annotated_ret: Option<Type>,
    pub pure: bool,
    pub private: bool,
    pub attrs: Clause<Attrs>,
    #[serde(skip)]
    pub origin: Origin,
    #[serde(skip)]
    pub decorator: Origin,
}

impl Function {
    pub fn ty(&self) -> Type {
        let params = Some(self.params.iter().map(|param| param.ty.clone()).collect());
        FuncType { params, ret: self.ret.clone(), pure: Some(self.pure) }.into()
    }
}
