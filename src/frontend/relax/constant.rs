//! `R.const`: tensors whose elements the text gives.

use std::sync::Arc;

use super::numpy;
use crate::frontend::args::{Arg, Args, given};
use crate::frontend::lowerer::{Lowerer, Mode};
use crate::frontend::value::{Eval, Value};
use crate::ir::relax::{Constant, Expr};
use crate::ir::{DType, Why};
use crate::tensor::{self, Scalar, Tensor};

pub fn call(lowerer: &mut Lowerer, args: &Args) -> Eval<Value> {
    let ([value], [dtype]) = lowerer.bind_args(args, ["value"], ["dtype"])?;
    let dtype = given(dtype).map(|dtype| lowerer.element_type(dtype)).transpose()?;
    let mut constant = lowerer.narrowed(value, dtype)?;
    // An edit must keep the Python that makes an array, not today's elements.
    if value.value.unknown().is_some() && lowerer.mode != Mode::Host {
        constant.reference = Some(args.call.text().into());
    }
    Ok(Value::Relax(Expr::Const(Arc::new(constant))))
}

/// Flattens nested lists of numbers, checking that they form a box of this shape.
fn flatten(value: &Value, shape: &[usize], elements: &mut Vec<Scalar>) -> Option<()> {
    match (value, shape) {
        (Value::Float(value), []) => elements.push(Scalar::Float(*value)),
        (Value::Int(_) | Value::Bool(_), []) => elements.push(Scalar::Int(value.as_int()?)),
        (_, [count, inner @ ..]) => value
            .as_items()
            .filter(|items| items.len() == *count)?
            .iter()
            .try_for_each(|item| flatten(item, inner, elements))?,
        _ => return None,
    }
    Some(())
}

pub(super) fn converted(tensor: Tensor, dtype: DType) -> Eval<Tensor> {
    tensor::is_supported(dtype)
        .then(|| Tensor::new(dtype, tensor.shape.clone(), tensor.elements()))
        .ok_or(Why::Unmodelled)
}

impl Lowerer<'_> {
    /// A number as the constant that an assignment makes of it.
    pub(super) fn constant(&mut self, value: &Arg) -> Eval<Expr> {
        self.narrowed(value, None).map(|constant| Expr::Const(Arc::new(constant)))
    }

    /// Without a dtype, TVM narrows NumPy's 64-bit defaults.
    fn narrowed(&mut self, value: &Arg, dtype: Option<DType>) -> Eval<Constant> {
        let array = self.array(&value.value)?;
        let dtype = dtype.unwrap_or(match array.dtype {
            DType::INT64 => DType::INT32,
            DType::FLOAT64 => DType::FLOAT32,
            other => other,
        });
        Ok(converted(array, dtype)?.to_constant())
    }

    /// A number, nested lists of numbers or an array, as NumPy would hold it.
    pub(super) fn array(&mut self, value: &Value) -> Eval<Tensor> {
        if let Value::Path(path) = value {
            return numpy::decode(path).ok_or(Why::Host);
        }
        // TVM prints a float that is not finite as a string, which NumPy reads back.
        if let Value::Str(text) = value
            && let Some(number) = text.parse::<f64>().ok().filter(|number| !number.is_finite())
        {
            return Ok(Tensor::new(DType::FLOAT64, Vec::new(), [Scalar::Float(number)]));
        }
        let layers = std::iter::successors(Some(value), |layer| layer.as_items()?.first());
        let shape: Vec<usize> = layers.clone().filter_map(|layer| layer.as_items().map(<[Value]>::len)).collect();
        let mut elements = Vec::new();
        self.spend(tensor::element_count(&shape))?;
        flatten(value, &shape, &mut elements).ok_or(value.unknown().unwrap_or(Why::Host))?;
        let dtype = match layers.last() {
            _ if elements.is_empty() || elements.iter().any(|element| matches!(element, Scalar::Float(_))) => {
                DType::FLOAT64
            }
            Some(Value::Bool(_)) => DType::BOOL,
            _ => DType::INT64,
        };
        Ok(Tensor::new(dtype, shape, elements))
    }

    /// A dtype, which may also be one of NumPy's.
    pub(super) fn element_type(&mut self, arg: &Arg) -> Eval<DType> {
        match &arg.value {
            Value::Path(path) => {
                let name =
                    path.strip_prefix("numpy.").filter(|name| name.ends_with(|last: char| last.is_ascii_digit()));
                name.and_then(DType::parse).ok_or(Why::Host)
            }
            Value::Builtin(_) => Err(Why::Unmodelled),
            // To NumPy these mean 64 bits, and to TVM 32.
            Value::Str(name) if name == "int" || name == "float" => DType::parse(&format!("{name}64")).ok_or(Why::Host),
            _ => self.dtype(arg),
        }
    }
}
