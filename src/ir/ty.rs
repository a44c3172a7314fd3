//! The types of Relax values and of TensorIR variables.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{DType, Opaque, PrimExpr, Var};

pub type Dims = Arc<[PrimExpr]>;

/// Why the analyzer does not know something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Why {
    Reported,
    Host,
    NoTypeRule,
    Unmodelled,
    Budget,
}

impl Why {
    pub fn describe(self) -> &'static str {
        match self {
            Why::Reported => "it depends on a statement with an error",
            Why::Host => "it depends on Python code whose value is only known when it runs",
            Why::NoTypeRule => "it comes from an operator whose type rule is not implemented",
            Why::Unmodelled => "it comes from a construct that the analyzer does not model",
            Why::Budget => "evaluating it is past the analyzer's budget",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    /// TVM's dynamic top type.
    Any,
    Prim(DType),
    /// The element type and the storage scope.
    Pointer(Arc<(DType, SmolStr)>),
    Tensor(Arc<TensorType>),
    Shape(Arc<Shape>),
    Tuple(Arc<[Type]>),
    Func(Arc<FuncType>),
    /// An annotation that the analyzer cannot read.
    Opaque(Arc<Opaque>),
    Unknown(Why),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    Unranked,
    Rank(usize),
    Dims(Dims),
    /// The run-time value of a variable of shape type.
    Of(Var),
}

impl Shape {
    pub fn ranked(rank: Option<usize>) -> Shape {
        rank.map_or(Shape::Unranked, Shape::Rank)
    }

    pub fn rank(&self) -> Option<usize> {
        match self {
            Shape::Unranked => None,
            Shape::Rank(rank) => Some(*rank),
            Shape::Dims(dims) => Some(dims.len()),
            Shape::Of(var) => var.ty.as_shape()?.rank(),
        }
    }

    /// The dimensions, where they are spelt out.
    pub fn dims(&self) -> Option<&Dims> {
        if let Shape::Dims(dims) = self { Some(dims) } else { None }
    }

    /// The dimensions, looking through a shape variable.
    pub fn known_dims(&self) -> Option<&Dims> {
        match self {
            Shape::Of(var) => var.ty.as_shape()?.dims(),
            _ => self.dims(),
        }
    }
}

impl FromIterator<PrimExpr> for Shape {
    fn from_iter<I: IntoIterator<Item = PrimExpr>>(dims: I) -> Shape {
        Shape::Dims(dims.into_iter().collect())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TensorType {
    pub shape: Shape,
    /// Absent if it is only known at run time.
    pub dtype: Option<DType>,
    /// As `kind:index:scope`.
    pub vdevice: Option<SmolStr>,
}

impl TensorType {
    pub fn rank(&self) -> Option<usize> {
        self.shape.rank()
    }

    pub fn dims(&self) -> Option<&Dims> {
        self.shape.dims()
    }

    pub fn with_shape(&self, shape: Shape) -> TensorType {
        TensorType { shape, dtype: self.dtype, vdevice: self.vdevice.clone() }
    }

    pub fn with_dtype(self, dtype: Option<DType>) -> TensorType {
        TensorType { dtype, ..self }
    }
}

impl From<TensorType> for Type {
    fn from(tensor: TensorType) -> Type {
        Type::Tensor(Arc::new(tensor))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FuncType {
    /// Absent for a function that takes anything.
    pub params: Option<Vec<Type>>,
    pub ret: Type,
    /// Absent if the analyzer cannot tell.
    pub pure: Option<bool>,
}

impl From<FuncType> for Type {
    fn from(function: FuncType) -> Type {
        Type::Func(Arc::new(function))
    }
}

impl Type {
    /// Tuples of tuples share their parts, so a few lines can make a type too large to visit. That one is unknown.
    pub fn bounded_tuple(fields: Arc<[Type]>) -> Type {
        fn fits(ty: &Type, room: &mut usize) -> bool {
            let Type::Tuple(fields) = ty else { return true };
            room.checked_sub(fields.len()).map(|rest| *room = rest).is_some()
                && fields.iter().all(|field| fits(field, room))
        }
        let mut room = 1 << 16;
        if fields.iter().all(|field| fits(field, &mut room)) { Type::Tuple(fields) } else { Type::Unknown(Why::Budget) }
    }

    pub fn tensor(shape: Shape, dtype: Option<DType>) -> Type {
        TensorType { shape, dtype, vdevice: None }.into()
    }

    pub fn void() -> Type {
        Type::Tuple(Arc::default())
    }

    pub fn is_void(&self) -> bool {
        matches!(self, Type::Tuple(fields) if fields.is_empty())
    }

    pub fn as_tensor(&self) -> Option<&TensorType> {
        if let Type::Tensor(tensor) = self { Some(tensor) } else { None }
    }

    pub fn as_shape(&self) -> Option<&Shape> {
        if let Type::Shape(shape) = self { Some(shape) } else { None }
    }

    /// Why some part of it is unknown to the analyzer, if one is.
    pub fn unknown(&self) -> Option<Why> {
        match self {
            Type::Unknown(why) => Some(*why),
            Type::Opaque(_) => Some(Why::Host),
            Type::Prim(dtype) if dtype.is_unknown() => Some(Why::Host),
            Type::Tuple(fields) => fields.iter().find_map(Type::unknown),
            _ => None,
        }
    }

    /// What a message calls a value of this type.
    pub fn noun(&self) -> &'static str {
        match self {
            Type::Any => "a value of type R.Any",
            Type::Prim(_) => "a scalar",
            Type::Pointer(_) => "a handle",
            Type::Tensor(_) => "a tensor",
            Type::Shape(_) => "a shape",
            Type::Tuple(_) => "a tuple",
            Type::Func(_) => "a function",
            Type::Opaque(_) | Type::Unknown(_) => "an unknown value",
        }
    }
}
