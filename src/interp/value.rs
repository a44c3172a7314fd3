//! The values of a running Relax function.

use std::rc::Rc;
use std::sync::Arc;

use smol_str::SmolStr;

use super::Fault;
use super::budget::Meter;
use super::fault::shape_text;
use super::memory::Array;
use crate::ir::relax::Function;
use crate::ir::{DType, Type, Var};
use crate::tensor::{Scalar, Tensor};

#[derive(Clone)]
pub enum Value {
    Array(Array),
    Scalar(Scalar, DType),
    Shape(Rc<[usize]>),
    Tuple(Rc<[Value]>),
    /// A function of the module, with the last arguments that `R.make_closure` gave it.
    Global(SmolStr, Rc<[Value]>),
    Closure(Rc<Closure>),
    Str(SmolStr),
    DType(DType),
    Null,
}

/// A nested function.
pub struct Closure {
    pub function: Arc<Function>,
    /// The variable by which it calls itself.
    pub itself: Option<Var>,
    pub captured: Vec<(Var, Value)>,
}

impl Value {
    pub fn void() -> Value {
        Value::Tuple(Rc::default())
    }

    /// What a message calls it.
    pub fn describe(&self) -> String {
        match self {
            Value::Array(array) => format!("{} of shape {}", array.dtype, shape_text(&array.shape)),
            Value::Scalar(_, dtype) => format!("a number of type {dtype}"),
            Value::Shape(sizes) => format!("the shape {}", shape_text(sizes)),
            Value::Tuple(fields) => format!("a tuple of {}", fields.len()),
            Value::Global(..) | Value::Closure(_) => "a function".into(),
            Value::Str(_) => "a string".into(),
            Value::DType(_) => "a dtype".into(),
            Value::Null => "nothing".into(),
        }
    }

    pub fn fields(&self) -> Result<&[Value], Fault> {
        if let Value::Tuple(fields) = self { Ok(fields) } else { Err(self.is_not("a tuple")) }
    }

    pub fn array(&self) -> Result<&Array, Fault> {
        if let Value::Array(array) = self { Ok(array) } else { Err(self.is_not("a tensor")) }
    }

    pub fn truth(&self) -> Result<bool, Fault> {
        match &self.tensors()?[..] {
            [only] if only.words.len() == 1 => Ok(only.elements().any(|element| element.to(DType::BOOL).as_int() != 0)),
            _ => Err(self.is_not("one truth value")),
        }
    }

    pub fn is_not(&self, wanted: &str) -> Fault {
        Fault::mismatch(format!("{wanted} is needed here, but this is {}", self.describe()))
    }

    /// The values in it that are no tuples.
    pub fn leaves(&self) -> Vec<&Value> {
        if let Value::Tuple(fields) = self { fields.iter().flat_map(Value::leaves).collect() } else { vec![self] }
    }

    /// Its tensors, tuples flattened. A number is a tensor of no dimensions, and a shape one of one.
    pub fn tensors(&self) -> Result<Vec<Tensor>, Fault> {
        let tensor = |leaf: &Value| match leaf {
            Value::Array(array) => array.to_tensor(),
            Value::Scalar(value, dtype) => Ok(Tensor::new(*dtype, Vec::new(), [*value])),
            Value::Shape(sizes) => Ok(Tensor::of_sizes(sizes)),
            other => Err(Fault::unsupported(format!("a function whose result holds {}", other.describe()))),
        };
        self.leaves().into_iter().map(tensor).collect()
    }

    /// Each shape in it as a tuple of numbers, as TVM's virtual machine returns one.
    pub fn sizes_apart(&self) -> Value {
        match self {
            Value::Shape(sizes) => {
                Value::Tuple(sizes.iter().map(|size| Value::Scalar(Scalar::Int(*size as i64), DType::INT64)).collect())
            }
            Value::Tuple(fields) => Value::Tuple(fields.iter().map(Value::sizes_apart).collect()),
            other => other.clone(),
        }
    }

    /// The shape that a vector of integers holds.
    pub fn shape(vector: &Tensor) -> Option<Value> {
        let sizes = vector.elements().map(|size| usize::try_from(size.as_int()).ok()).collect::<Option<_>>();
        sizes.filter(|_| vector.shape.len() == 1 && vector.dtype.is_integer()).map(Value::Shape)
    }

    /// How many tensors stand for a value of this type.
    pub fn width(ty: &Type) -> usize {
        if let Type::Tuple(fields) = ty { fields.iter().map(Value::width).sum() } else { 1 }
    }

    /// The reverse of [`tensors`](Self::tensors). What does not fit its type stays a tensor, for the caller to refuse.
    pub fn of_type(ty: &Type, tensors: &mut impl Iterator<Item = Tensor>, meter: &Rc<Meter>) -> Result<Value, Fault> {
        if let Type::Tuple(fields) = ty {
            return fields
                .iter()
                .map(|field| Value::of_type(field, tensors, meter))
                .collect::<Result<_, _>>()
                .map(Value::Tuple);
        }
        let tensor = tensors.next().ok_or_else(|| Fault::mismatch("a tensor is missing"))?;
        match (ty, &tensor.words[..]) {
            (Type::Prim(dtype), [word]) if dtype.is_float() || !tensor.dtype.is_float() => {
                Ok(Value::Scalar(Scalar::from_word(*word, tensor.dtype).to(*dtype), *dtype))
            }
            (Type::Shape(_), _) if let Some(shape) = Value::shape(&tensor) => Ok(shape),
            _ => Array::filled(tensor, meter).map(Value::Array),
        }
    }
}
