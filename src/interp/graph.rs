//! Runs Relax, one binding after another.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::array::Array;
use super::frame::Frame;
use super::kernel::{self, Argument, Given, Program};
use super::mode::Engine;
use super::operator::Prepared;
use super::rehearsal::Calls;
use super::value::{Closure, Value};
use super::{Fault, FaultKind};
use crate::ir::relax::{Binding, Call, Callee, Constant, Expr, Form, Function, Seq};
use crate::ir::tir::{PrimFunc, Stmt, StmtKind};
use crate::ir::walk::used_vars;
use crate::ir::{Attr, Definition, Module, Type, Var};
use crate::tensor::{Scalar, Tensor};

/// A loop that passes its counter to a kernel would otherwise keep a program for each value.
const MOST_PROGRAMS: usize = 1 << 14;
const MOST_REHEARSED: u64 = 50_000;

/// A kernel or a call by its address, with what is known of its arguments.
type Keyed<T> = (*const T, Vec<Given>);

pub struct Graph<'a> {
    module: &'a Module,
    by_name: OnceCell<FxHashMap<&'a str, &'a Definition>>,
    pub engine: Engine,
    /// Whether tensors have no elements, and kernels are only compiled and counted.
    pub is_rehearsal: bool,
    /// How many more bindings a rehearsal goes through. A recursion may have more than can be listed.
    rehearsed_bindings: std::ops::Range<u64>,
    pub calls: Option<Calls>,
    /// Each with its kernel, which must stay at its address.
    programs: FxHashMap<Keyed<PrimFunc>, (Arc<PrimFunc>, Rc<Program>)>,
    pub(super) operators: FxHashMap<Keyed<Call>, Rc<Prepared>>,
    /// For each binding of a body, the variables that are not used after it.
    last_uses: FxHashMap<*const Seq, Rc<[Vec<Var>]>>,
    /// As in compiled code, each constant is one tensor for the whole run.
    constants: FxHashMap<*const Constant, (Arc<Constant>, Array)>,
    depth: usize,
}

impl<'a> Graph<'a> {
    /// Folding makes many short runs, which an index would not repay.
    fn named(&self, name: &str) -> Option<&'a Definition> {
        const FEW_KERNELS: usize = 16;
        if self.programs.len() < FEW_KERNELS {
            return self.module.get(name);
        }
        let index = || self.module.functions.iter().map(|function| (function.name().as_str(), function)).collect();
        self.by_name.get_or_init(index).get(name).copied()
    }

    pub fn new(module: &'a Module, engine: Engine) -> Graph<'a> {
        Graph {
            module,
            by_name: OnceCell::new(),
            is_rehearsal: false,
            rehearsed_bindings: 0..engine.meter.budget.steps.min(MOST_REHEARSED),
            engine,
            calls: None,
            programs: FxHashMap::default(),
            operators: FxHashMap::default(),
            last_uses: FxHashMap::default(),
            constants: FxHashMap::default(),
            depth: 0,
        }
    }

    pub fn frame(&self) -> Frame {
        Frame { values: FxHashMap::default(), mode: self.engine.mode }
    }

    pub fn has_overwritten_a_constant(&self) -> bool {
        self.constants
            .values()
            .any(|(constant, array)| array.clone().into_tensor().ok() != Tensor::from_constant(constant))
    }

    /// Calls a function with its inputs, tuples flattened. See [`run`](super::run) for the result.
    pub fn enter(&mut self, function: &Definition, inputs: Vec<Value>) -> Result<Value, Fault> {
        match function {
            Definition::Prim(kernel) => {
                let returned = self.kernel(kernel, &inputs)?;
                let buffers = inputs.into_iter().filter(|input| input.array().is_ok());
                Ok(Value::Tuple(buffers.chain([returned]).collect()))
            }
            Definition::Relax(function) => {
                let mut inputs = inputs.into_iter();
                let mut next = |_: &Type| inputs.next().ok_or_else(|| Fault::mismatch("an input is missing"));
                let args = function.params.iter().map(|param| Value::of_leaves(&param.ty, &mut next));
                let result = self.function(function, self.frame(), args.collect::<Result<_, _>>()?);
                Ok(result.map_err(|fault| fault.at(function.origin))?.sizes_apart())
            }
            Definition::Opaque(name, _) => Err(Fault::unsupported(format!("`{name}`, which is not TVMScript"))),
        }
    }

    pub(super) fn allocate(&self, dtype: crate::ir::DType, shape: &[usize]) -> Result<Array, Fault> {
        let allocate = if self.is_rehearsal { Array::stand_in } else { Array::unwritten };
        allocate(dtype, shape, &self.engine)
    }

    fn function(&mut self, function: &Function, mut frame: Frame, args: Vec<Value>) -> Result<Value, Fault> {
        if args.len() != function.params.len() {
            let name = &function.name;
            let wanted = function.params.len();
            return Err(Fault::mismatch(format!("`{name}` has {wanted} parameters, but is given {}", args.len())));
        }
        if self.depth == self.engine.meter.budget.depth {
            return Err(FaultKind::OverDepth(self.depth).into());
        }
        frame.bind_checked(&function.params, args)?;
        self.depth += 1;
        let result = self.seq(&function.body, &function.params, &mut frame);
        self.depth -= 1;
        result
    }

    /// A tensor is freed after its last use.
    fn seq(&mut self, seq: &Seq, params: &[Var], frame: &mut Frame) -> Result<Value, Fault> {
        let dying = self.last_uses.entry(seq).or_insert_with(|| last_uses(seq, params)).clone();
        for (binding, dying) in seq.bindings().zip(dying.iter()) {
            self.binding(binding, frame).map_err(|fault| fault.at(binding.origin))?;
            // A number or a shape may still be named by a type.
            for var in dying.iter().filter(|var| !matches!(var.ty, Type::Prim(_) | Type::Shape(_))) {
                frame.values.remove(var);
            }
        }
        self.expr(&seq.result.value, frame).map_err(|fault| fault.at(seq.result.origin))
    }

    fn binding(&mut self, Binding { var, value, form, .. }: &Binding, frame: &mut Frame) -> Result<(), Fault> {
        self.engine.meter.spend(1)?;
        if self.is_rehearsal && self.rehearsed_bindings.next().is_none() {
            return Err(Fault::unsupported("ahead any further"));
        }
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
                self.seq(if holds { &branch.then } else { &branch.otherwise.value }, &[], frame)?
            }
            Expr::Func(function) => closure(function, None, frame),
            Expr::Opaque(code, _) if code.text.starts_with("metadata[") => {
                let advice = "the file leaves its value out, which `script(show_meta=True)` does not";
                return Err(Fault::unsupported(format!("`{}`: {advice}", code.text)));
            }
            Expr::Opaque(code, _) => return Err(Fault::unsupported(format!("`{}`", code.text))),
        })
    }

    fn exprs(&mut self, exprs: &[Expr], frame: &mut Frame) -> Result<Vec<Value>, Fault> {
        exprs.iter().map(|expr| self.expr(expr, frame)).collect()
    }

    fn constant(&mut self, constant: &Arc<Constant>) -> Result<Array, Fault> {
        if self.is_rehearsal && constant.bytes.len() > size_of::<u64>() {
            return Array::stand_in(constant.dtype, &constant.shape, &self.engine);
        }
        if let Some((_, array)) = self.constants.get(&Arc::as_ptr(constant)) {
            return Ok(array.clone());
        }
        let tensor = Tensor::from_constant(constant)
            .ok_or_else(|| Fault::unsupported(format!("with {} values", constant.dtype)))?;
        let array = Array::filled(tensor, &self.engine)?;
        if !self.is_rehearsal {
            self.constants.insert(Arc::as_ptr(constant), (constant.clone(), array.clone()));
        }
        Ok(array)
    }

    pub(super) fn apply(&mut self, callee: &Value, mut args: Vec<Value>) -> Result<Value, Fault> {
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
            Value::Str(name) => self.packed(name, &args),
            other => Err(other.is_not("a function")),
        }
    }

    pub(super) fn kernel(&mut self, kernel: &Arc<PrimFunc>, args: &[Value]) -> Result<Value, Fault> {
        let argument = |arg: &Value| match arg {
            Value::Scalar(value, _) => Ok(Argument::Scalar(*value)),
            other => other.array().cloned().map(Argument::Array),
        };
        let arguments = args.iter().map(argument).collect::<Result<Vec<_>, _>>()?;
        let is_skipped = self.is_rehearsal && !computes_sizes(kernel, args);
        if is_skipped && let Some(calls) = &mut self.calls {
            calls.push((kernel.clone(), arguments));
            return Ok(Value::void());
        }
        let program = self.program(kernel, kernel::signature(&arguments))?;
        if is_skipped {
            self.engine.meter.expect(program.least_steps)?;
            self.engine.meter.spend(program.least_steps)?;
            return Ok(Value::void());
        }
        Ok(match (program.run(&arguments, &self.engine)?, &kernel.ret) {
            (Some(word), Some(Type::Prim(dtype))) => Value::Scalar(Scalar::from_word(word, *dtype), *dtype),
            _ => Value::void(),
        })
    }

    fn program(&mut self, kernel: &Arc<PrimFunc>, signature: Vec<Given>) -> Result<Rc<Program>, Fault> {
        let key = (Arc::as_ptr(kernel), signature);
        if let Some((_, known)) = self.programs.get(&key) {
            return Ok(known.clone());
        }
        if self.programs.len() >= MOST_PROGRAMS {
            self.programs.clear();
            self.operators.clear();
        }
        let program = Rc::new(Program::compile(kernel, self.module, &key.1, self.engine.mode)?);
        self.programs.insert(key, (kernel.clone(), program.clone()));
        Ok(program)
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
        if let Some(result) = self.storage_operator(name, &args) {
            return result;
        }
        match (name, &args[..]) {
            (
                "call_tir" | "call_tir_inplace" | "call_tir_with_grad" | "call_dps_packed",
                [kernel, inputs, sizes @ ..],
            ) => self.call_tir(call, kernel, inputs.fields()?, sizes.first(), frame),
            ("call_packed" | "call_pure_packed" | "call_inplace_packed", [callee, rest @ ..]) => {
                self.apply(callee, rest.to_vec())
            }
            (
                "invoke_closure" | "invoke_pure_closure" | "call_builtin_with_ctx" | "vm.call_tir_dyn",
                [callee, rest],
            ) => {
                let operands = rest.fields()?.to_vec();
                match name {
                    "vm.call_tir_dyn" => {
                        self.packed("vm.builtin.call_tir_dyn", &[vec![callee.clone()], operands].concat())
                    }
                    _ => self.apply(callee, operands),
                }
            }
            ("make_closure", [Value::Global(name, _), last]) => Ok(Value::Global(name.clone(), last.fields()?.into())),
            ("assert_op", [condition, .., Value::Str(message)]) if !condition.truth()? => {
                Err(FaultKind::AssertionFailed(message.to_string()).into())
            }
            ("assert_op" | "print", _) => Ok(Value::void()),
            ("null_value", _) => Ok(Value::Null),
            ("shape_of", [data]) => Ok(Value::Shape(data.array()?.shape.clone())),
            ("tensor_to_shape", [vector]) => vector.to_shape(),
            _ => self.operator(call, args),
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
        let mut args = inputs.to_vec();
        let mut results = Vec::new();
        for (position, ty) in types.iter().enumerate() {
            if let Some(input) = reused(position) {
                results.push(input.clone());
                continue;
            }
            let declared = ty.as_tensor().and_then(|tensor| tensor.dims().zip(tensor.dtype));
            let (dims, dtype) = declared.ok_or_else(|| Fault::unsupported("a call whose result has no known type"))?;
            results.push(Value::Array(self.allocate(dtype, &frame.sizes(dims)?)?));
            args.extend(results.last().cloned());
        }
        if let Some(Value::Shape(sizes)) = sizes {
            args.extend(sizes.iter().map(|size| Value::size(*size)));
        }
        self.apply(kernel, args)?;
        Ok(if is_tuple || results.len() != 1 { Value::Tuple(results.into()) } else { results.remove(0) })
    }
}

/// Whether a rehearsal can afford to run a kernel. Such ones fill the heap of shapes, which it then needs.
fn computes_sizes(kernel: &PrimFunc, args: &[Value]) -> bool {
    let mut is_loop = |stmt: &Stmt| matches!(stmt.kind, StmtKind::For(_) | StmtKind::While { .. } | StmtKind::Scope(_));
    args.iter().filter_map(|arg| arg.array().ok()).all(|array| array.window().is_ok())
        && !kernel.body.iter().any(|stmt| stmt.any(&mut is_loop))
}

/// For each binding, which of the parameters and of the body's own variables are used there for the last time.
fn last_uses(seq: &Seq, params: &[Var]) -> Rc<[Vec<Var>]> {
    let mut last: FxHashMap<Var, usize> = params.iter().map(|param| (param.clone(), 0)).collect();
    let mut count = 0;
    for binding in seq.bindings() {
        for used in used_vars(&binding.value) {
            last.entry(used).and_modify(|position| *position = count);
        }
        last.insert(binding.var.clone(), count);
        count += 1;
    }
    let returned = used_vars(&seq.result.value);
    last.retain(|var, _| !returned.contains(var));
    let mut dying = vec![Vec::new(); count.max(1)];
    last.into_iter().for_each(|(var, position)| dying[position].push(var));
    dying.into()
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
