//! Computes an operator by its record, for the shapes that its operands turn out to have.

use std::rc::Rc;
use std::sync::Arc;

use super::Fault;
use super::array::Array;
use super::graph::Graph;
use super::kernel::Given;
use super::value::Value;
use crate::ir::relax::{Call, Expr};
use crate::ir::tir::PrimFunc;
use crate::ir::{Buffer, DType, Naming, PrimExpr, Type, Var, Why};
use crate::ops::{self, Compute, Op, Site, TypeError};
use crate::tensor::{Scalar, Tensor};

/// The loop program of a call, for operands of one size.
pub struct Prepared {
    function: Arc<PrimFunc>,
    /// The tensors that it reads, by their positions among the call's.
    operands: Vec<usize>,
    results: Vec<(DType, Vec<usize>)>,
    is_tuple: bool,
}

/// All that an operator's loop program depends on of its operands.
fn describe(args: &[Value]) -> Vec<Given> {
    let given = |leaf: &Value| match leaf {
        Value::Array(array) => Given::Array { dtype: array.dtype, shape: array.shape.clone(), group: 0 },
        Value::Shape(sizes) => Given::Array { dtype: DType::VOID, shape: sizes.clone(), group: 0 },
        Value::Scalar(value, _) => Given::Float(value.to_word()),
        _ => Given::Int(0),
    };
    args.iter().flat_map(Value::leaves).map(given).collect()
}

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

/// The call with operands of their exact types.
fn exact(call: &Call, args: &[Value]) -> Result<Call, Fault> {
    Ok(Call { args: args.iter().map(operand).collect::<Result<_, _>>()?, ..call.clone() })
}

fn explain(error: &TypeError, op: &Op, exact: &Call, args: &[Value]) -> Fault {
    let name = op.name;
    if matches!(error, TypeError::Invalid { .. }) && (op.infer)(Site(exact)).is_err() {
        let operands = args.iter().map(Value::describe).collect::<Vec<_>>().join(" and ");
        return Fault::mismatch(format!("`R.{name}` cannot take {operands}"));
    }
    Fault::unsupported(format!("`R.{name}` with these operands and attributes"))
}

fn prepare(op: &Op, call: &Call, args: &[Value]) -> Result<Prepared, Fault> {
    let exact = exact(call, args)?;
    let prepared = ops::loop_program(&exact).and_then(|program| {
        let result = |buffer: &Buffer| {
            let sizes = buffer.dims().iter().map(|dim| usize::try_from(dim.as_int()?).ok()).collect::<Option<_>>();
            Ok((buffer.dtype, sizes.ok_or(TypeError::Unknown(Why::Unmodelled))?))
        };
        Ok(Prepared {
            results: program.function.buffers().skip(program.operands.len()).map(result).collect::<Result<_, _>>()?,
            function: Arc::new(program.function),
            operands: program.operands,
            is_tuple: matches!(program.result, Type::Tuple(_)),
        })
    });
    prepared.map_err(|error| explain(&error, op, &exact, args))
}

impl Graph<'_> {
    pub(super) fn operator(&mut self, call: &Call, mut args: Vec<Value>) -> Result<Value, Fault> {
        let name = call.op_name().unwrap_or_default();
        let op = ops::lookup(name).filter(|op| !matches!(op.compute, Compute::Absent));
        let op = op.ok_or_else(|| Fault::unsupported(format!("`R.{name}`")))?;
        if let (Compute::Identity, false) = (op.compute, args.is_empty()) {
            return Ok(args.swap_remove(0));
        }
        let arrays: Vec<&Array> = args.iter().flat_map(Value::leaves).filter_map(|leaf| leaf.array().ok()).collect();
        if let Compute::Native(compute) = op.compute {
            let exact = exact(call, &args)?;
            let explain = |error: TypeError| explain(&error, op, &exact, &args);
            let ty = (op.infer)(Site(&exact)).map_err(explain)?;
            let operands = arrays.into_iter().cloned().map(Array::into_tensor).collect::<Result<Vec<_>, _>>()?;
            self.engine.meter.spend(operands.iter().map(|tensor| tensor.count() as u64).sum())?;
            return self.of_tensors(&ty, compute(Site(&exact), &operands).map_err(explain)?);
        }
        if let (Type::Prim(_), [Value::Scalar(..), ..]) = (&call.ty, &args[..]) {
            return self.on_numbers(call, args);
        }

        let key = (std::ptr::from_ref(call), describe(&args));
        let prepared = match self.operators.get(&key) {
            Some(known) => known.clone(),
            None => Rc::new(prepare(op, call, &args)?),
        };
        self.operators.insert(key, prepared.clone());
        let results = prepared.results.iter().map(|(dtype, shape)| self.allocate(*dtype, shape).map(Value::Array));
        let mut results = results.collect::<Result<Vec<_>, _>>()?;
        let operands = prepared.operands.iter().map(|position| Value::Array(arrays[*position].clone()));
        self.kernel(&prepared.function, &operands.chain(results.iter().cloned()).collect::<Vec<_>>())?;
        Ok(if prepared.is_tuple { Value::Tuple(results.into()) } else { results.swap_remove(0) })
    }

    fn of_tensors(&self, ty: &Type, tensors: Vec<Tensor>) -> Result<Value, Fault> {
        let mut tensors = tensors.into_iter();
        Value::of_leaves(ty, &mut |ty| {
            Value::of_tensor(ty, tensors.next().ok_or_else(|| Fault::mismatch("a tensor is missing"))?, &self.engine)
        })
    }

    /// An elementwise operator on numbers alone, by way of tensors that hold them.
    fn on_numbers(&mut self, call: &Call, args: Vec<Value>) -> Result<Value, Fault> {
        let tensors = Value::Tuple(args.into()).into_tensors()?;
        let arrays = tensors.into_iter().map(|tensor| Array::filled(tensor, &self.engine).map(Value::Array));
        let result = self.operator(call, arrays.collect::<Result<_, _>>()?)?;
        self.of_tensors(&call.ty, result.into_tensors()?)
    }
}
