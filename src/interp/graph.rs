//! Runs Relax, one binding after another.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use super::budget::Meter;
use super::frame::Frame;
use super::kernel::{Argument, Program};
use super::memory::Array;
use super::value::{Closure, Value};
use super::{Budget, Fault, FaultKind, Order, operator};
use crate::ir::relax::{Binding, Call, Callee, Constant, Expr, Form, Function, Seq};
use crate::ir::walk::used_vars;
use crate::ir::{Attr, Definition, Module, Type, Var};
use crate::tensor::{Scalar, Tensor};

const MAX_DEPTH: usize = 10_000;

pub struct Graph<'a> {
    module: &'a Module,
    by_name: OnceCell<FxHashMap<&'a str, &'a Definition>>,
    pub meter: Rc<Meter>,
    kernels: FxHashMap<SmolStr, Program>,
    /// As in compiled code, each constant is one tensor for the whole run.
    constants: FxHashMap<*const Constant, (Arc<Constant>, Array)>,
    depth: usize,
}

impl<'a> Graph<'a> {
    /// Folding makes many short runs, which an index would not repay.
    fn named(&self, name: &str) -> Option<&'a Definition> {
        const FEW_KERNELS: usize = 16;
        if self.kernels.len() < FEW_KERNELS {
            return self.module.get(name);
        }
        let index = || self.module.functions.iter().map(|function| (function.name().as_str(), function)).collect();
        self.by_name.get_or_init(index).get(name).copied()
    }

    pub fn new(module: &'a Module, budget: &Budget) -> Graph<'a> {
        Graph {
            module,
            by_name: OnceCell::new(),
            meter: Meter::new(budget),
            kernels: FxHashMap::default(),
            constants: FxHashMap::default(),
            depth: 0,
        }
    }

    pub fn frame(&self) -> Frame {
        Frame { values: FxHashMap::default(), meter: self.meter.clone() }
    }

    pub fn has_overwritten_a_constant(&self) -> bool {
        self.constants.values().any(|(constant, array)| array.to_tensor().ok() != Tensor::from_constant(constant))
    }

    pub fn function(&mut self, function: &Function, mut frame: Frame, args: Vec<Value>) -> Result<Value, Fault> {
        if args.len() != function.params.len() {
            let (name, wanted) = (&function.name, function.params.len());
            return Err(Fault::mismatch(format!("`{name}` has {wanted} parameters, but is given {}", args.len())));
        }
        if self.depth == MAX_DEPTH {
            return Err(FaultKind::OverDepth(MAX_DEPTH).into());
        }
        frame.bind_checked(&function.params, args)?;
        self.depth += 1;
        let result = self.seq(&function.body, &mut frame);
        self.depth -= 1;
        result
    }

    fn seq(&mut self, seq: &Seq, frame: &mut Frame) -> Result<Value, Fault> {
        for binding in seq.bindings() {
            self.binding(binding, frame).map_err(|fault| fault.at(binding.origin))?;
        }
        self.expr(&seq.result.value, frame).map_err(|fault| fault.at(seq.result.origin))
    }

    fn binding(&mut self, Binding { var, value, form, .. }: &Binding, frame: &mut Frame) -> Result<(), Fault> {
        self.meter.step()?;
        let value = match value {
            Expr::Func(function) => closure(function, Some(var), frame),
            _ => self.expr(value, frame)?,
        };
        match form {
            Form::MatchCast => frame.bind_checked(std::slice::from_ref(var), vec![value])?,
            _ => drop(frame.values.insert(var.clone(), value)),
        }
        Ok(())
    }

    pub fn expr(&mut self, expr: &Expr, frame: &mut Frame) -> Result<Value, Fault> {
        Ok(match expr {
            Expr::Var(var) => frame.get(var)?,
            Expr::Global(global) => Value::Global(global.name.clone(), Rc::default()),
            Expr::Const(constant) => Value::Array(self.constant(constant)?),
            Expr::Shape(dims) => Value::Shape(frame.sizes(dims)?),
            Expr::Prim(value) => {
                let dtype = if let Type::Prim(dtype) = expr.ty() { dtype } else { value.dtype() };
                Value::Scalar(frame.scalar(value)?, dtype)
            }
            Expr::Str(text) | Expr::Extern(text) => Value::Str(text.clone()),
            Expr::DType(dtype) => Value::DType(*dtype),
            Expr::Tuple(fields) => Value::Tuple(self.exprs(fields, frame)?.into()),
            Expr::Field(tuple, index) => {
                let tuple = self.expr(tuple, frame)?;
                tuple.fields()?.get(*index).ok_or_else(|| tuple.is_not("a longer tuple"))?.clone()
            }
            Expr::Call(call) => self.call(call, frame).map_err(|fault| fault.at(call.origin))?,
            Expr::If(branch) => {
                let holds = self.expr(&branch.condition, frame)?.truth()?;
                self.seq(if holds { &branch.then } else { &branch.otherwise.value }, frame)?
            }
            Expr::Func(function) => closure(function, None, frame),
            Expr::Opaque(code, _) => return Err(Fault::unsupported(format!("`{}`", code.text))),
        })
    }

    fn exprs(&mut self, exprs: &[Expr], frame: &mut Frame) -> Result<Vec<Value>, Fault> {
        exprs.iter().map(|expr| self.expr(expr, frame)).collect()
    }

    fn constant(&mut self, constant: &Arc<Constant>) -> Result<Array, Fault> {
        if let Some((_, array)) = self.constants.get(&Arc::as_ptr(constant)) {
            return Ok(array.clone());
        }
        let tensor = Tensor::from_constant(constant)
            .ok_or_else(|| Fault::unsupported(format!("with {} values", constant.dtype)))?;
        let array = Array::filled(tensor, &self.meter)?;
        self.constants.insert(Arc::as_ptr(constant), (constant.clone(), array.clone()));
        Ok(array)
    }

    fn apply(&mut self, callee: &Value, mut args: Vec<Value>) -> Result<Value, Fault> {
        let mut frame = self.frame();
        match callee {
            Value::Closure(closure) => {
                frame.values.extend(closure.captured.iter().cloned());
                frame.values.extend(closure.itself.iter().map(|var| (var.clone(), callee.clone())));
                self.function(&closure.function, frame, args)
            }
            Value::Global(name, last) => {
                args.extend(last.iter().cloned());
                match self.named(name) {
                    Some(Definition::Relax(function)) => self.function(function, frame, args),
                    Some(Definition::Prim(kernel)) => self.kernel(kernel, &args),
                    _ => Err(Fault::unsupported(format!("`{name}`, which is not TVMScript"))),
                }
            }
            Value::Str(name) => match (name.as_str(), &args[..]) {
                ("vm.builtin.tensor_to_shape", [vector]) => to_shape(vector),
                _ => Err(Fault::unsupported(format!("the packed function `{name}`"))),
            },
            other => Err(other.is_not("a function")),
        }
    }

    fn kernel(&mut self, kernel: &crate::ir::tir::PrimFunc, args: &[Value]) -> Result<Value, Fault> {
        if !self.kernels.contains_key(&kernel.name) {
            self.kernels.insert(kernel.name.clone(), Program::compile(kernel, self.module, Order::Forwards)?);
        }
        let argument = |arg: &Value| match arg {
            Value::Scalar(value, _) => Ok(Argument::Scalar(*value)),
            other => other.array().cloned().map(Argument::Array),
        };
        let arguments = args.iter().map(argument).collect::<Result<Vec<_>, _>>()?;
        Ok(match (self.kernels[&kernel.name].run(&arguments, &self.meter)?, &kernel.ret) {
            (Some(word), Some(Type::Prim(dtype))) => Value::Scalar(Scalar::from_word(word, *dtype), *dtype),
            _ => Value::void(),
        })
    }

    fn call(&mut self, call: &Call, frame: &mut Frame) -> Result<Value, Fault> {
        let args = self.exprs(&call.args, frame)?;
        let name = match &call.callee {
            Callee::Op(name) => name.as_str(),
            Callee::Value(callee) => {
                let callee = self.expr(callee, frame)?;
                return self.apply(&callee, args);
            }
        };
        match (name, &args[..]) {
            (
                "call_tir" | "call_tir_inplace" | "call_tir_with_grad" | "call_dps_packed",
                [kernel, inputs, sizes @ ..],
            ) => self.call_tir(call, kernel, inputs.fields()?, sizes.first(), frame),
            ("call_packed" | "call_pure_packed" | "call_inplace_packed", [callee, rest @ ..]) => {
                self.apply(callee, rest.to_vec())
            }
            ("invoke_closure" | "invoke_pure_closure", [callee, rest]) => self.apply(callee, rest.fields()?.to_vec()),
            ("make_closure", [Value::Global(name, _), last]) => Ok(Value::Global(name.clone(), last.fields()?.into())),
            ("builtin.alloc_tensor", [Value::Shape(sizes), Value::DType(dtype), ..]) => {
                Array::empty(*dtype, sizes, &self.meter).map(Value::Array)
            }
            ("assert_op", [condition, .., Value::Str(message)]) if !condition.truth()? => {
                Err(FaultKind::AssertionFailed(message.to_string()).into())
            }
            ("assert_op" | "print" | "memory.kill_tensor" | "vm.kill_object", _) => Ok(Value::void()),
            ("null_value", _) => Ok(Value::Null),
            ("shape_of", [data]) => Ok(Value::Shape(data.array()?.shape.clone())),
            ("tensor_to_shape", [vector]) => to_shape(vector),
            _ => operator::apply(call, args, &self.meter),
        }
    }

    /// Allocates the results that reuse no input, and passes them after the inputs.
    fn call_tir(
        &mut self,
        call: &Call,
        kernel: &Value,
        inputs: &[Value],
        sizes: Option<&Value>,
        frame: &Frame,
    ) -> Result<Value, Fault> {
        let (types, is_tuple) = match &call.ty_args[..] {
            [Type::Tuple(fields)] => (&fields[..], true),
            other => (other, false),
        };
        let reused = |position: usize| match call.attrs.get("inplace_indices")? {
            Attr::List(indices) => inputs.get(usize::try_from(indices.get(position)?.as_int()?).ok()?),
            _ => None,
        };
        let (mut args, mut results) = (inputs.to_vec(), Vec::new());
        for (position, ty) in types.iter().enumerate() {
            if let Some(input) = reused(position) {
                results.push(input.clone());
                continue;
            }
            let declared = ty.as_tensor().and_then(|tensor| tensor.dims().zip(tensor.dtype));
            let (dims, dtype) = declared.ok_or_else(|| Fault::unsupported("a call whose result has no known type"))?;
            results.push(Value::Array(Array::empty(dtype, &frame.sizes(dims)?, &self.meter)?));
            args.extend(results.last().cloned());
        }
        if let Some(Value::Shape(sizes)) = sizes {
            args.extend(sizes.iter().map(|size| Value::Scalar(Scalar::Int(*size as i64), crate::ir::DType::INT64)));
        }
        self.apply(kernel, args)?;
        Ok(if is_tuple || results.len() != 1 { Value::Tuple(results.into()) } else { results.remove(0) })
    }
}

fn to_shape(vector: &Value) -> Result<Value, Fault> {
    Value::shape(&vector.array()?.to_tensor()?).ok_or_else(|| vector.is_not("a vector of sizes"))
}

fn closure(function: &Arc<Function>, itself: Option<&Var>, frame: &Frame) -> Value {
    let captured =
        used_vars(&**function).into_iter().filter_map(|var| frame.values.get(&var).cloned().map(|value| (var, value)));
    Value::Closure(Rc::new(Closure {
        function: function.clone(),
        itself: itself.cloned(),
        captured: captured.collect(),
    }))
}
