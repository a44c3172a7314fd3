//! Explicit storage, and the packed functions into which TVM lowers Relax for its virtual machine.

use super::array::Array;
use super::graph::Graph;
use super::value::Value;
use super::{Fault, FaultKind};
use crate::ir::{Class, DType};
use crate::tensor::{Scalar, Tensor};

const BYTE: DType = DType::new(Class::UInt, 8);

/// What `match_shape` does with a size, by the code before its operand.
const ASSERT_EQUAL_TO_CONSTANT: i64 = 0;
const STORE_IN_HEAP: i64 = 1;
const ASSERT_EQUAL_TO_HEAP: i64 = 3;
/// The code by which `make_shape` takes a size from the heap, and not from the operand itself.
const LOAD_FROM_HEAP: i64 = 1;

impl Graph<'_> {
    /// The result of an operator that deals in storage, or `None` for any other.
    pub(super) fn storage_operator(&mut self, name: &str, args: &[Value]) -> Option<Result<Value, Fault>> {
        let array = match (name, args) {
            ("builtin.alloc_tensor", [Value::Shape(sizes), Value::DType(dtype), ..]) => self.allocate(*dtype, sizes),
            ("memory.alloc_storage" | "vm.alloc_storage", [size, ..]) => {
                size.count().and_then(|bytes| self.allocate(BYTE, &[bytes]))
            }
            (
                "memory.alloc_tensor" | "vm.alloc_tensor",
                [storage, offset, Value::Shape(sizes), Value::DType(dtype), ..],
            ) => offset.count().and_then(|offset| storage.array()?.view(*dtype, sizes, offset, &self.engine)),
            ("memory.view", [Value::Array(data), shape, dtype, offset]) => {
                let sizes = if let Value::Shape(sizes) = shape { sizes } else { &data.shape };
                let dtype = if let Value::DType(dtype) = dtype { *dtype } else { data.dtype };
                let offset = if let Value::Tuple(_) = offset { Ok(0) } else { offset.count() };
                offset.and_then(|offset| data.view(dtype, sizes, offset, &self.engine))
            }
            ("memory.kill_tensor" | "memory.kill_storage" | "vm.kill_object", _) => return Some(Ok(Value::void())),
            _ => return None,
        };
        Some(array.map(Value::Array))
    }

    pub(super) fn packed(&mut self, name: &str, args: &[Value]) -> Result<Value, Fault> {
        let unknown = || Fault::unsupported(format!("the packed function `{name}`"));
        match (name.strip_prefix("vm.builtin.").or(name.strip_prefix("runtime.")).ok_or_else(unknown)?, args) {
            ("tensor_to_shape", [vector]) => vector.to_shape(),
            ("shape_of", [data]) => Ok(Value::Shape(data.array()?.shape.clone())),
            ("shape_to_tensor", [Value::Shape(sizes)]) => {
                Array::filled(Tensor::of_sizes(sizes), &self.engine).map(Value::Array)
            }
            ("copy" | "ensure_zero_offset" | "to_device", [value, ..]) => Ok(value.clone()),
            ("null_value", []) => Ok(Value::Null),
            ("reshape", [Value::Array(data), Value::Shape(sizes)]) => {
                data.view(data.dtype, sizes, 0, &self.engine).map(Value::Array)
            }
            ("TVMTensorCreateView", [Value::Array(data), Value::Shape(sizes), Value::DType(dtype), offset]) => {
                data.view(*dtype, sizes, offset.count()?, &self.engine).map(Value::Array)
            }
            ("call_tir_dyn", [kernel, operands @ .., Value::Shape(sizes)]) => self
                .apply(kernel, operands.iter().cloned().chain(sizes.iter().map(|size| Value::size(*size))).collect()),
            ("make_closure", [Value::Global(name, _), last @ ..]) => Ok(Value::Global(name.clone(), last.into())),
            ("invoke_closure", [callee, operands @ ..]) => self.apply(callee, operands.to_vec()),
            ("alloc_shape_heap", [size]) => {
                Array::unwritten(DType::INT64, &[size.count()?], &self.engine).map(Value::Array)
            }
            ("check_tensor_info", [value, rank, rest @ .., Value::Str(context)]) => {
                let array = value.array()?;
                let has_dtype = !matches!(rest, [Value::DType(dtype)]
                    if *dtype != DType::VOID && self.engine.mode.held(*dtype) != array.dtype);
                require(has_dtype && has_rank(&array.shape, rank)?, value, context)
            }
            ("check_shape_info", [value, rank, Value::Str(context)]) => {
                require(matches!(value, Value::Shape(sizes) if has_rank(sizes, rank)?), value, context)
            }
            ("check_tuple_info", [value, length, Value::Str(context)]) => {
                require(value.fields()?.len() == length.count()?, value, context)
            }
            ("check_prim_value_info", [value, _, Value::Str(context)]) => {
                require(matches!(value, Value::Scalar(..)), value, context)
            }
            ("check_func_info", [value, Value::Str(context)]) => {
                require(matches!(value, Value::Global(..) | Value::Closure(_)), value, context)
            }
            ("match_shape", [value, heap, _, codes @ .., Value::Str(context)]) => {
                let sizes = if let Value::Shape(sizes) = value { sizes } else { &value.array()?.shape };
                let mut fits = sizes.len() * 2 == codes.len();
                for (size, [code, operand]) in sizes.iter().zip(codes.as_chunks().0) {
                    fits &= match_size(*size as i64, heap, code, operand)?;
                }
                require(fits, value, context)
            }
            ("match_prim_value", [value, heap, code, operand, Value::Str(context)]) => {
                require(match_size(value.integer()?, heap, code, operand)?, value, context)
            }
            ("make_shape", [heap, _, codes @ ..]) => {
                let sizes = codes.as_chunks().0.iter().map(|[code, operand]| make_size(heap, code, operand)?.count());
                sizes.collect::<Result<_, _>>().map(Value::Shape)
            }
            ("make_prim_value", [heap, code, operand]) => make_size(heap, code, operand),
            _ => Err(unknown()),
        }
    }
}

/// A rank of -1 stands for any.
fn has_rank(sizes: &[usize], rank: &Value) -> Result<bool, Fault> {
    Ok([-1, sizes.len() as i64].contains(&rank.integer()?))
}

fn require(fits: bool, value: &Value, context: &str) -> Result<Value, Fault> {
    match fits {
        true => Ok(Value::void()),
        false => Err(Fault::mismatch(format!("{} does not fit {}", value.describe(), context.trim()))),
    }
}

/// One size in the heap of shapes.
fn heap_cell(heap: &Array, position: &Value) -> Result<super::memory::Window, Fault> {
    let size = DType::INT64.bytes();
    let cell = heap.window()?.part(position.count()?.saturating_mul(size), size);
    cell.ok_or_else(|| FaultKind::Undefined("a size lies outside the heap of shapes".into()).into())
}

fn match_size(size: i64, heap: &Value, code: &Value, operand: &Value) -> Result<bool, Fault> {
    match code.integer()? {
        ASSERT_EQUAL_TO_CONSTANT => return Ok(size == operand.integer()?),
        ASSERT_EQUAL_TO_HEAP => return Ok(size == heap_cell(heap.array()?, operand)?.get(DType::INT64, 0) as i64),
        STORE_IN_HEAP => heap_cell(heap.array()?, operand)?.set(DType::INT64, 0, size as u64),
        _ => {}
    }
    Ok(true)
}

fn make_size(heap: &Value, code: &Value, operand: &Value) -> Result<Value, Fault> {
    if code.integer()? != LOAD_FROM_HEAP {
        return Ok(operand.clone());
    }
    let cell = heap_cell(heap.array()?, operand)?;
    match cell.is_written(DType::INT64.bytes(), 0, 1) {
        true => Ok(Value::Scalar(Scalar::Int(cell.get(DType::INT64, 0) as i64), DType::INT64)),
        false => Err(FaultKind::Undefined("a size is read from the heap of shapes before it is written".into()).into()),
    }
}
