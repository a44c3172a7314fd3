//! A call as a type rule sees it, and the checks that rules share.

use std::sync::Arc;

use crate::arith::{self, Analyzer};
use crate::diagnostic::Rule;
use crate::ir::relax::{Call, Expr};
use crate::ir::walk::used_vars;
use crate::ir::{Attr, Attrs, BinOp, DType, Origin, PrimExpr, Shape, TensorType, Type, Why};

/// More axes than any tensor has. Rules allocate by rank, so a stated rank must stay below this.
pub const MAX_RANK: usize = 1 << 10;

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

    /// A scalar operand.
    pub fn scalar(self, index: usize) -> Typed<PrimExpr> {
        match (self.arg(index)?, self.ty(index)?) {
            (Expr::Prim(value), _) => Ok(value.clone()),
            (Expr::Var(var), Type::Prim(_)) => Ok(var.into()),
            (_, Type::Prim(_)) => Err(TypeError::Unknown(Why::Unmodelled)),
            (_, other) => Err(self.expected(index, "a scalar", &other)),
        }
    }

    /// The fields of a tuple of tensors, of which there is at least one.
    pub fn tensors(self, index: usize) -> Typed<Vec<Arc<TensorType>>> {
        let ty = self.ty(index)?;
        let Type::Tuple(fields) = &ty else {
            return Err(self.expected(index, "a tuple of tensors", &ty));
        };
        if fields.is_empty() {
            return Err(self.error(Rule::InvalidArgument, "needs at least one tensor").at(index));
        }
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
            (Expr::Shape(dims), _) => Ok(Shape::Dims(dims.clone())),
            // The result's shape is the variable that will hold this operand, which does not exist yet.
            (_, Type::Shape(shape)) if shape.dims().is_none() => Err(TypeError::Unknown(Why::Unmodelled)),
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

    pub fn ints(self, name: &str) -> Typed<Vec<i64>> {
        self.optional_ints(name)?
            .ok_or_else(|| self.error(Rule::InvalidArgument, format!("needs integers for `{name}`")))
    }

    pub fn optional_float(self, name: &str) -> Typed<Option<f64>> {
        self.attr(name)?.map(|value| float_of(value).ok_or(TypeError::Unknown(Why::Host))).transpose()
    }

    pub fn float(self, name: &str) -> Typed<f64> {
        self.optional_float(name)?.ok_or(TypeError::Unknown(Why::Host))
    }

    pub fn positive(self, name: &str) -> Typed<i64> {
        match self.int(name)? {
            value @ 1.. => Ok(value),
            value => Err(self.error(Rule::InvalidArgument, format!("needs a positive `{name}`, but it is {value}"))),
        }
    }

    pub fn flag(self, name: &str) -> Typed<bool> {
        Ok(self.optional_int(name)?.is_some_and(|value| value != 0))
    }

    pub fn text(self, name: &str) -> Typed<&'a str> {
        self.attr(name)?.and_then(Attr::as_str).ok_or(TypeError::Unknown(Why::Host))
    }

    /// A string attribute that has only some values.
    pub fn choice(self, name: &str, allowed: &[&str]) -> Typed<&'a str> {
        let chosen = self.text(name)?;
        if allowed.contains(&chosen) {
            return Ok(chosen);
        }
        Err(self.error(Rule::InvalidArgument, format!("takes no `{name}` {chosen:?}; it knows {}", allowed.join(", "))))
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

/// A typed call to an operator. `attrs` are all that it has, in order.
pub fn build(name: &str, args: Vec<Expr>, attrs: &[(&str, Attr)], origin: Origin) -> Typed<Call> {
    let attrs = Attrs(attrs.iter().map(|(key, value)| ((*key).into(), value.clone())).collect());
    let mut call = Call { attrs, origin, ..Call::op(name, args, Type::Any) };
    call.ty = (super::lookup(name).ok_or(TypeError::Unknown(Why::NoTypeRule))?.infer)(Site(&call))?;
    Ok(call)
}

/// Exchanges two attributes that TVM prints in another order than its Python signature has them.
pub fn swap_attrs(call: &mut Call, one: &str, other: &str) {
    let position = |name: &str| call.attrs.0.iter().position(|(key, _)| key == name);
    if let Some((one, other)) = position(one).zip(position(other)) {
        call.attrs.0.swap(one, other);
    }
}

/// `dims` with one size replaced.
pub fn with_size(dims: &[PrimExpr], axis: usize, size: &PrimExpr) -> Shape {
    dims.iter()
        .enumerate()
        .map(|(index, dim)| if index == axis { arith::simplify(size) } else { dim.clone() })
        .collect()
}

/// The shape if its sizes are spelt out, or else only its rank.
pub fn spelt_out(shape: &Shape) -> Shape {
    shape.dims().cloned().map_or(Shape::ranked(shape.rank()), Shape::Dims)
}

/// A tuple of tensors.
pub fn tuple(tensors: impl IntoIterator<Item = TensorType>) -> Type {
    Type::Tuple(tensors.into_iter().map(Type::from).collect())
}

/// An analyzer that knows that the variables of a size are not negative.
pub fn size_analyzer(size: &PrimExpr) -> Analyzer {
    let mut analyzer = Analyzer::default();
    used_vars(size).iter().for_each(|var| analyzer.assume(&PrimExpr::binary(BinOp::Ge, var, 0)));
    analyzer
}

pub fn float_of(value: &Attr) -> Option<f64> {
    match value {
        Attr::Float(value) | Attr::Prim(PrimExpr::Float(value, _)) => Some(*value),
        other => other.as_int().map(|value| value as f64),
    }
}
