//! A call as a type rule sees it, and the checks that rules share.

use std::sync::Arc;

use smol_str::SmolStr;

use crate::arith;
use crate::diagnostic::Rule;
use crate::ir::relax::{Call, Expr};
use crate::ir::{Attr, DType, PrimExpr, Shape, TensorType, Type, Why};

#[derive(Clone, Debug)]
pub enum TypeError {
    /// Something that the rule needs is not known, so nothing is claimed.
    Unknown(Why),
    /// TVM rejects the call.
    Invalid {
        rule: Rule,
        message: Message,
        /// The argument at fault, if it is one alone.
        operand: Option<usize>,
    },
}

/// Text with IR in it, which the layers that can print spell out. Each `{}` takes the next part.
#[derive(Clone, Debug)]
pub struct Message {
    pub text: String,
    pub parts: Vec<Part>,
}

#[derive(Clone, Debug)]
pub enum Part {
    Type(Type),
    Size(PrimExpr),
    Sizes(Vec<PrimExpr>),
}

pub type Typed<T> = Result<T, TypeError>;

impl TypeError {
    pub fn new(rule: Rule, text: impl Into<String>) -> TypeError {
        TypeError::Invalid { rule, message: Message { text: text.into(), parts: Vec::new() }, operand: None }
    }

    /// Blames one argument.
    pub fn at(mut self, index: usize) -> TypeError {
        if let TypeError::Invalid { operand, .. } = &mut self {
            *operand = Some(index);
        }
        self
    }

    /// Fills the next `{}` with a type.
    pub fn ty(self, ty: impl Into<Type>) -> TypeError {
        self.with(Part::Type(ty.into()))
    }

    /// Fills the next `{}` with a size.
    pub fn size(self, size: &PrimExpr) -> TypeError {
        self.with(Part::Size(size.clone()))
    }

    /// Fills the next `{}` with a shape.
    pub fn sizes(self, sizes: &[PrimExpr]) -> TypeError {
        self.with(Part::Sizes(sizes.to_vec()))
    }

    fn with(mut self, part: Part) -> TypeError {
        if let TypeError::Invalid { message, .. } = &mut self {
            message.parts.push(part);
        }
        self
    }
}

impl From<&Arc<TensorType>> for Type {
    fn from(tensor: &Arc<TensorType>) -> Type {
        Type::Tensor(tensor.clone())
    }
}

#[derive(Clone, Copy)]
pub struct Site<'a>(pub &'a Call);

impl<'a> Site<'a> {
    /// An error whose message follows the operator's name.
    pub fn error(self, rule: Rule, text: impl std::fmt::Display) -> TypeError {
        TypeError::new(rule, format!("`R.{}` {text}", self.0.op_name().unwrap_or("call")))
    }

    pub fn arg(self, index: usize) -> Typed<&'a Expr> {
        self.0.args.get(index).ok_or_else(|| self.error(Rule::BadArguments, "is missing an operand"))
    }

    /// The type of an argument, if it is fully known.
    pub fn ty(self, index: usize) -> Typed<Type> {
        let ty = self.arg(index)?.ty();
        ty.unknown().map_or(Ok(ty), |why| Err(TypeError::Unknown(why)))
    }

    pub fn expected(self, index: usize, wanted: &str, found: &Type) -> TypeError {
        self.error(Rule::TypeMismatch, format!("needs {wanted} here, but this is {}", found.noun())).at(index)
    }

    pub fn tensor(self, index: usize) -> Typed<Arc<TensorType>> {
        match self.ty(index)? {
            Type::Tensor(tensor) => Ok(tensor),
            other => Err(self.expected(index, "a tensor", &other)),
        }
    }

    /// A tensor whose dtype is a float, or dynamic.
    pub fn float_tensor(self, index: usize) -> Typed<Arc<TensorType>> {
        let tensor = self.tensor(index)?;
        match tensor.dtype {
            Some(dtype) if !dtype.is_float() => Err(self
                .error(Rule::DtypeMismatch, format!("needs a floating-point tensor, but this one is {dtype}"))
                .at(index)),
            _ => Ok(tensor),
        }
    }

    /// The fields of a tuple of tensors.
    pub fn tensors(self, index: usize) -> Typed<Vec<Arc<TensorType>>> {
        let ty = self.ty(index)?;
        let Type::Tuple(fields) = &ty else {
            return Err(self.expected(index, "a tuple of tensors", &ty));
        };
        let tensor = |field: &Type| match field {
            Type::Tensor(tensor) => Ok(tensor.clone()),
            other => Err(self
                .error(Rule::TypeMismatch, format!("needs only tensors here, but one is {}", other.noun()))
                .at(index)),
        };
        fields.iter().map(tensor).collect()
    }

    /// An operand of shape type, as the shape of a result.
    pub fn shape(self, index: usize) -> Typed<Shape> {
        match (self.arg(index)?, self.ty(index)?) {
            (Expr::Var(var), Type::Shape(_)) => Ok(Shape::Of(var.clone())),
            (_, Type::Shape(shape)) => Ok((*shape).clone()),
            (_, other) => Err(self.expected(index, "a shape", &other)),
        }
    }

    /// An attribute; `None` if it is Python's `None`.
    pub fn attr(self, name: &str) -> Typed<Option<&'a Attr>> {
        match self.0.attrs.get(name) {
            None | Some(Attr::None) => Ok(None),
            Some(Attr::Opaque(_)) => Err(TypeError::Unknown(Why::Host)),
            found => Ok(found),
        }
    }

    pub fn optional_int(self, name: &str) -> Typed<Option<i64>> {
        self.attr(name)?.map(|value| value.as_int().ok_or(TypeError::Unknown(Why::Host))).transpose()
    }

    pub fn int(self, name: &str) -> Typed<i64> {
        self.optional_int(name)?
            .ok_or_else(|| self.error(Rule::InvalidArgument, format!("needs an integer for `{name}`")))
    }

    pub fn optional_ints(self, name: &str) -> Typed<Option<Vec<i64>>> {
        let read = |value: &Attr| match value {
            Attr::List(items) => items.iter().map(Attr::as_int).collect(),
            _ => None,
        };
        self.attr(name)?.map(|value| read(value).ok_or(TypeError::Unknown(Why::Host))).transpose()
    }

    pub fn dtype(self, name: &str) -> Typed<Option<DType>> {
        self.attr(name)?
            .map(|value| if let Attr::DType(dtype) = value { Ok(*dtype) } else { Err(TypeError::Unknown(Why::Host)) })
            .transpose()
    }

    /// An axis counted from the front.
    pub fn axis(self, axis: i64, rank: usize) -> Typed<usize> {
        let from_front = if axis < 0 { axis + rank as i64 } else { axis };
        usize::try_from(from_front).ok().filter(|axis| *axis < rank).ok_or_else(|| {
            self.error(Rule::InvalidArgument, format!("is given axis {axis}, but the tensor has rank {rank}"))
        })
    }

    /// Distinct axes counted from the front.
    pub fn axes(self, axes: &[i64], rank: usize) -> Typed<Vec<usize>> {
        let mut seen = Vec::with_capacity(axes.len());
        for &axis in axes {
            let axis = self.axis(axis, rank)?;
            if seen.contains(&axis) {
                return Err(self.error(Rule::InvalidArgument, format!("is given axis {axis} twice")));
            }
            seen.push(axis);
        }
        Ok(seen)
    }

    /// The dtype that two operands must share; dynamic if either is.
    pub fn common_dtype(self, left: Option<DType>, right: Option<DType>) -> Typed<Option<DType>> {
        match (left, right) {
            (Some(left), Some(right)) if left != right => Err(self
                .error(Rule::DtypeMismatch, format!("needs operands of one dtype, but they are {left} and {right}"))),
            _ => Ok(left.and(right)),
        }
    }

    /// The device that two operands must share.
    pub fn common_device(self, left: &TensorType, right: &TensorType) -> Option<SmolStr> {
        left.vdevice.clone().or_else(|| right.vdevice.clone())
    }

    /// Broadcasts as NumPy does. `None` if sizes that are not known decide.
    pub fn broadcast(self, left: &[PrimExpr], right: &[PrimExpr]) -> Typed<Option<Vec<PrimExpr>>> {
        let (longer, common) = (if left.len() >= right.len() { left } else { right }, left.len().min(right.len()));
        let mut dims = longer.to_vec();
        for back in 1..=common {
            let (one, other) = (&left[left.len() - back], &right[right.len() - back]);
            dims[longer.len() - back] = match arith::equal(one, other) {
                _ if one.is_one() => other.clone(),
                _ if other.is_one() => one.clone(),
                Some(true) => one.clone(),
                _ if one.as_int().is_some() && other.as_int().is_some() => {
                    let text = format!("cannot broadcast {{}} with {{}}: at axis -{back} the sizes are {{}} and {{}}");
                    return Err(self.error(Rule::ShapeMismatch, text).sizes(left).sizes(right).size(one).size(other));
                }
                _ => return undecided(&[one, other]).map(|()| None),
            };
        }
        Ok(Some(dims))
    }
}

/// Call this before giving a vaguer type because sizes cannot be compared. If a Python value is among them, TVM
/// sees a number and is exact, so the honest answer is "unknown".
pub fn undecided(sizes: &[&PrimExpr]) -> Typed<()> {
    if sizes.iter().any(|size| size.has_unknown_part()) { Err(TypeError::Unknown(Why::Host)) } else { Ok(()) }
}
