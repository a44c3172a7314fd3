//! The values of a running Relax function.

use std::rc::Rc;
use std::sync::Arc;

use smol_str::SmolStr;

use super::Fault;
use super::array::Array;
use super::fault::shape_text;
use super::mode::Engine;
use crate::ir::relax::Function;
use crate::ir::{DType, Type, Var};
use crate::tensor::{Scalar, Tensor, element_count};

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
        match &self.clone().into_tensors()?[..] {
            [only] if let Some(element) = only.only_element() => Ok(element.to(DType::BOOL).as_int() != 0),
            _ => Err(self.is_not("one truth value")),
        }
    }

    pub fn integer(&self) -> Result<i64, Fault> {
        if let Value::Scalar(Scalar::Int(value), _) = self { Ok(*value) } else { Err(self.is_not("an integer")) }
    }

    /// A number that is not negative, or the elements in a shape.
    pub fn count(&self) -> Result<usize, Fault> {
        match self {
            Value::Shape(sizes) => Ok(element_count(sizes)),
            _ => usize::try_from(self.integer()?).map_err(|_| self.is_not("a number that is not negative")),
        }
    }

    pub fn size(size: usize) -> Value {
        Value::Scalar(Scalar::Int(size as i64), DType::INT64)
    }

    pub fn is_not(&self, wanted: &str) -> Fault {
        Fault::mismatch(format!("{wanted} is needed here, but this is {}", self.describe()))
    }

    /// The values in it that are no tuples.
    pub fn leaves(&self) -> Vec<&Value> {
        if let Value::Tuple(fields) = self { fields.iter().flat_map(Value::leaves).collect() } else { vec![self] }
    }

    /// Its tensors, tuples flattened. A number is a tensor of no dimensions, and a shape one of one.
    pub fn into_tensors(self) -> Result<Vec<Tensor>, Fault> {
        let leaves: Vec<Value> = self.leaves().into_iter().cloned().collect();
        // A tensor that nothing else refers to needs no copy.
        drop(self);
        let tensor = |leaf: Value| match leaf {
            Value::Array(array) => array.into_tensor(),
            Value::Scalar(value, dtype) => Ok(Tensor::new(dtype, Vec::new(), [value])),
            Value::Shape(sizes) => Ok(Tensor::of_sizes(&sizes)),
            other => Err(Fault::unsupported(format!("a function whose result holds {}", other.describe()))),
        };
        leaves.into_iter().map(tensor).collect()
    }

    /// Each shape in it as a tuple of numbers, as TVM's virtual machine returns one.
    pub fn sizes_apart(&self) -> Value {
        match self {
            Value::Shape(sizes) => Value::Tuple(sizes.iter().map(|size| Value::size(*size)).collect()),
            Value::Tuple(fields) => Value::Tuple(fields.iter().map(Value::sizes_apart).collect()),
            other => other.clone(),
        }
    }

    /// The shape that a vector of integers holds.
    fn shape(vector: &Tensor) -> Option<Value> {
        let sizes = vector.elements().map(|size| usize::try_from(size.as_int()).ok()).collect::<Option<_>>();
        sizes.filter(|_| vector.shape.len() == 1 && vector.dtype.is_integer()).map(Value::Shape)
    }

    pub fn to_shape(&self) -> Result<Value, Fault> {
        Value::shape(&self.array()?.clone().into_tensor()?).ok_or_else(|| self.is_not("a vector of sizes"))
    }

    /// The reverse of [`into_tensors`](Self::into_tensors), for a type that is no tuple. What does not fit the type
    /// stays a tensor, for the caller to refuse.
    pub fn of_tensor(ty: &Type, tensor: Tensor, engine: &Engine) -> Result<Value, Fault> {
        match (ty, tensor.only_element()) {
            (Type::Prim(dtype), Some(value)) if dtype.is_float() || !tensor.dtype.is_float() => {
                Ok(Value::Scalar(value.to(*dtype), *dtype))
            }
            (Type::Shape(_), _) if let Some(shape) = Value::shape(&tensor) => Ok(shape),
            _ => Array::filled(tensor, engine).map(Value::Array),
        }
    }

    /// Puts leaves together into the tuples of a type.
    pub fn of_leaves(ty: &Type, leaf: &mut impl FnMut(&Type) -> Result<Value, Fault>) -> Result<Value, Fault> {
        let Type::Tuple(fields) = ty else { return leaf(ty) };
        fields.iter().map(|field| Value::of_leaves(field, leaf)).collect::<Result<_, _>>().map(Value::Tuple)
    }
}
