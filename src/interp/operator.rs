//! Computes an operator by its record, for the shapes that its operands turn out to have.

use std::rc::Rc;

use super::budget::Meter;
use super::kernel::{Argument, Program};
use super::memory::Array;
use super::value::Value;
use super::{Fault, Order};
use crate::ir::relax::{Call, Expr};
use crate::ir::{Module, Naming, PrimExpr, Type, Var};
use crate::ops::{self, Compute, Site, TypeError};
use crate::tensor::Scalar;

/// An operand of the value's exact type.
fn operand(value: &Value) -> Result<Expr, Fault> {
    let dims = |sizes: &[usize]| sizes.iter().map(|size| PrimExpr::dim(*size as i64)).collect::<Vec<_>>();
    Ok(match value {
        Value::Array(array) => {
            let ty = Type::tensor(dims(&array.shape).into_iter().collect(), Some(array.dtype));
            Expr::Var(Var::new("", ty, Naming::Temporary))
        }
        Value::Scalar(Scalar::Int(value), dtype) => Expr::Prim(PrimExpr::Int(*value, *dtype)),
        Value::Scalar(Scalar::Float(value), dtype) => Expr::Prim(PrimExpr::Float(*value, *dtype)),
        Value::Shape(sizes) => Expr::Shape(dims(sizes).into()),
        Value::Tuple(fields) => Expr::Tuple(fields.iter().map(operand).collect::<Result<_, _>>()?),
        other => return Err(other.is_not("an operand")),
    })
}

pub fn apply(call: &Call, mut args: Vec<Value>, meter: &Rc<Meter>) -> Result<Value, Fault> {
    let name = call.op_name().unwrap_or_default();
    let op = ops::lookup(name).filter(|op| !matches!(op.compute, Compute::Absent));
    let op = op.ok_or_else(|| Fault::unsupported(format!("`R.{name}`")))?;
    if let (Compute::Identity, false) = (op.compute, args.is_empty()) {
        return Ok(args.swap_remove(0));
    }
    let exact = Call { args: args.iter().map(operand).collect::<Result<_, _>>()?, ..call.clone() };
    let explain = |error: TypeError| match error {
        TypeError::Invalid { .. } if (op.infer)(Site(&exact)).is_err() => {
            let operands = args.iter().map(Value::describe).collect::<Vec<_>>().join(" and ");
            Fault::mismatch(format!("`R.{name}` cannot take {operands}"))
        }
        _ => Fault::unsupported(format!("`R.{name}` with these operands and attributes")),
    };
    let arrays: Vec<&Array> = args.iter().flat_map(Value::leaves).filter_map(|leaf| leaf.array().ok()).collect();
    if let Compute::Native(compute) = op.compute {
        let ty = (op.infer)(Site(&exact)).map_err(explain)?;
        let operands = arrays.into_iter().map(Array::to_tensor).collect::<Result<Vec<_>, _>>()?;
        meter.spend(operands.iter().map(|tensor| tensor.words.len() as u64).sum())?;
        return Value::of_type(&ty, &mut compute(Site(&exact), &operands).map_err(explain)?.into_iter(), meter);
    }
    if let (Type::Prim(dtype), [Value::Scalar(..), ..]) = (&call.ty, &args[..]) {
        return on_numbers(call, &args, *dtype, meter);
    }
    let program = ops::loop_program(&exact).map_err(explain)?;
    let allocate = |buffer: &crate::ir::Buffer| {
        let sizes = buffer.dims().iter().map(|dim| usize::try_from(dim.as_int()?).ok()).collect::<Option<Vec<_>>>();
        Array::empty(
            buffer.dtype,
            &sizes.ok_or_else(|| explain(TypeError::Unknown(crate::ir::Why::Unmodelled)))?,
            meter,
        )
    };
    let results =
        program.function.buffers().skip(program.operands.len()).map(allocate).collect::<Result<Vec<_>, _>>()?;
    let arguments =
        program.operands.iter().map(|position| arrays[*position]).chain(&results).cloned().map(Argument::Array);
    Program::compile(&program.function, &Module::default(), Order::Forwards)?
        .run(&arguments.collect::<Vec<_>>(), meter)?;
    let mut results = results.into_iter().map(Value::Array);
    Ok(if let Type::Tuple(_) = program.result {
        Value::Tuple(results.collect())
    } else {
        results.next().unwrap_or(Value::Null)
    })
}

/// An elementwise operator on numbers alone, by way of tensors that hold them.
fn on_numbers(call: &Call, args: &[Value], dtype: crate::ir::DType, meter: &Rc<Meter>) -> Result<Value, Fault> {
    let tensors = Value::Tuple(args.into()).tensors()?;
    let arrays = tensors.into_iter().map(|tensor| Array::filled(tensor, meter).map(Value::Array));
    let result = apply(call, arrays.collect::<Result<_, _>>()?, meter)?;
    Value::of_type(&Type::Prim(dtype), &mut result.tensors()?.into_iter(), meter)
}
