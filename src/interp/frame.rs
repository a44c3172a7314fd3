//! The variables of one call of a Relax function, and the checks that give its symbolic sizes their values.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::fault::shape_text;
use super::value::Value;
use super::{Fault, FaultKind, Mode, kernel};
use crate::ir::{PrimExpr, Shape, Type, Var};
use crate::tensor::Scalar;

pub struct Frame {
    pub values: FxHashMap<Var, Value>,
    pub mode: Mode,
}

/// The sizes that a type asks for and those that a value has, with the variable that is to hold the value.
type Claim<'a> = (&'a Var, &'a Shape, Rc<[usize]>);

impl Frame {
    pub fn get(&self, var: &Var) -> Result<Value, Fault> {
        self.values.get(var).cloned().ok_or_else(|| Fault::no_value(var))
    }

    pub fn scalar(&self, expr: &PrimExpr) -> Result<Scalar, Fault> {
        let value_of =
            |var: &Var| if let Value::Scalar(value, _) = self.values.get(var)? { Some(*value) } else { None };
        kernel::evaluate(expr, value_of)
    }

    pub fn sizes(&self, dims: &[PrimExpr]) -> Result<Rc<[usize]>, Fault> {
        let size = |dim| {
            let size = self.scalar(dim)?.as_int();
            usize::try_from(size).map_err(|_| FaultKind::Undefined(format!("a size is {size}")).into())
        };
        dims.iter().map(size).collect()
    }

    /// Binds variables to values that must have their types. A size that has no value yet takes the one it meets.
    pub fn bind_checked(&mut self, vars: &[Var], values: Vec<Value>) -> Result<(), Fault> {
        let mut claims = Vec::new();
        for (var, value) in vars.iter().zip(values) {
            check(var, &var.ty, &value, self.mode, &mut claims)?;
            self.values.insert(var.clone(), value);
        }
        for (dim, size) in claims
            .iter()
            .flat_map(|(_, shape, sizes)| shape.dims().into_iter().flat_map(|dims| dims.iter().zip(sizes.iter())))
        {
            if let Some(var) = dim.as_var() {
                self.values.entry(var.clone()).or_insert(Value::size(*size));
            }
        }
        for (var, shape, sizes) in claims {
            let wanted = match shape {
                Shape::Dims(dims) => self.sizes(dims)?,
                Shape::Of(holder) if let Value::Shape(wanted) = self.get(holder)? => wanted,
                _ => continue,
            };
            if wanted != sizes {
                let name = &var.name;
                let wanted = shape_text(&wanted);
                let sizes = shape_text(&sizes);
                return Err(Fault::mismatch(format!("`{name}` has shape {wanted}, but is given {sizes}")));
            }
        }
        Ok(())
    }
}

/// Checks all but the sizes, which it adds to `claims`.
fn check<'a>(var: &'a Var, ty: &'a Type, value: &Value, mode: Mode, claims: &mut Vec<Claim<'a>>) -> Result<(), Fault> {
    let mismatch =
        |wanted: String| Err(Fault::mismatch(format!("`{}` {wanted}, but is given {}", var.name, value.describe())));
    let (shape, sizes) = match (ty, value) {
        (Type::Tensor(tensor), Value::Array(array)) => match tensor.dtype {
            Some(dtype) if !mode.held(dtype).may_equal(array.dtype) => return mismatch(format!("holds {dtype}")),
            _ => (&tensor.shape, &array.shape),
        },
        (Type::Shape(shape), Value::Shape(sizes)) => (&**shape, sizes),
        (Type::Tuple(types), Value::Tuple(fields)) if types.len() == fields.len() => {
            return types.iter().zip(fields.iter()).try_for_each(|(ty, field)| check(var, ty, field, mode, claims));
        }
        (Type::Prim(_), Value::Scalar(..))
        | (Type::Func(_), Value::Global(..) | Value::Closure(_))
        | (Type::Any | Type::Opaque(_) | Type::Unknown(_), _) => return Ok(()),
        (Type::Tuple(types), _) => return mismatch(format!("is a tuple of {}", types.len())),
        _ => return mismatch(format!("is {}", ty.noun())),
    };
    if let Some(rank) = shape.rank().filter(|rank| *rank != sizes.len()) {
        return mismatch(format!("has rank {rank}"));
    }
    claims.push((var, shape, sizes.clone()));
    Ok(())
}
