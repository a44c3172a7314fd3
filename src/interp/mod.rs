//! Runs TensorIR and Relax.
//!
//! Integers are exact and wrap as their type does; a float is rounded to its type after every operation. What
//! compiled code would get wrong in silence, such as a read out of bounds, stops the run with a [`Fault`].

mod budget;
mod compare;
mod fault;
mod frame;
mod graph;
mod inputs;
mod kernel;
mod memory;
mod operator;
mod value;

use std::sync::Arc;

pub use budget::Budget;
use budget::Meter;
pub use compare::{Difference, first_difference};
pub use fault::{Element, Fault, FaultKind, Report};
use graph::Graph;
pub use inputs::{input_dtypes, seeded_inputs};
pub use kernel::Order;
use kernel::{Argument, Program};
use memory::Array;
use value::Value;

use crate::ir::relax::Expr;
use crate::ir::tir::{Param, PrimFunc};
use crate::ir::walk::used_vars;
use crate::ir::{Definition, Module, Type};
use crate::tensor::{Scalar, Tensor};

/// Runs a kernel on the inputs that [`seeded_inputs`] draws, and returns its buffers afterwards.
pub fn run_seeded(kernel: &Arc<PrimFunc>, seed: u64, order: Order) -> Result<Vec<Tensor>, Fault> {
    let inputs = seeded_inputs(&Definition::Prim(kernel.clone()), seed, &Budget::DEFAULT)?;
    run_kernel(kernel, &Module::default(), inputs, order, &Budget::DEFAULT)
}

/// Runs a kernel, which may call those of `module`. A number is passed as a tensor of no dimensions. Returns the
/// buffers afterwards, and then the value that the kernel returns, if it is declared to.
pub fn run_kernel(
    kernel: &PrimFunc,
    module: &Module,
    inputs: Vec<Tensor>,
    order: Order,
    budget: &Budget,
) -> Result<Vec<Tensor>, Fault> {
    let (program, meter) = (Program::compile(kernel, module, order)?, Meter::new(budget));
    let argument = |(position, input): (usize, Tensor)| match (kernel.params.get(position), &input.words[..]) {
        (Some(Param::Scalar(var)), [_]) if input.dtype.is_float() && !var.dtype().is_float() => {
            let (name, wanted) = (&var.name, var.dtype());
            Err(Fault::mismatch(format!("`{name}` of `{}` is {wanted}, but is given {}", kernel.name, input.dtype)))
        }
        (Some(Param::Scalar(_)), [word]) => Ok(Argument::Scalar(Scalar::from_word(*word, input.dtype))),
        _ => Array::filled(input, &meter).map(Argument::Array),
    };
    let arguments = inputs.into_iter().enumerate().map(argument).collect::<Result<Vec<_>, _>>()?;
    let returned = match (program.run(&arguments, &meter)?, &kernel.ret) {
        (Some(word), Some(Type::Prim(dtype))) => {
            Some(Ok(Tensor { dtype: *dtype, shape: Vec::new(), words: vec![word] }))
        }
        _ => None,
    };
    let buffer =
        |argument: &Argument| if let Argument::Array(array) = argument { Some(array.to_tensor()) } else { None };
    arguments.iter().filter_map(buffer).chain(returned).collect()
}

/// Runs a function of a module, on inputs in the form that [`seeded_inputs`] gives. A kernel returns what
/// [`run_kernel`] says, and a Relax function its result with tuples and shapes flattened.
pub fn run(module: &Module, function: &Definition, inputs: Vec<Tensor>, budget: &Budget) -> Result<Vec<Tensor>, Fault> {
    let function = match function {
        Definition::Prim(kernel) => return run_kernel(kernel, module, inputs, Order::Forwards, budget),
        Definition::Relax(function) => function,
        Definition::Opaque(name, _) => return Err(Fault::unsupported(format!("`{name}`, which is not TVMScript"))),
    };
    let wanted: usize = function.params.iter().map(|param| Value::width(&param.ty)).sum();
    if inputs.len() != wanted {
        let wanted = crate::text::counted(wanted, "input", "inputs");
        return Err(Fault::mismatch(format!("`{}` takes {wanted}, but is given {}", function.name, inputs.len())));
    }
    let (mut graph, mut inputs) = (Graph::new(module, budget), inputs.into_iter());
    let args = function.params.iter().map(|param| Value::of_type(&param.ty, &mut inputs, &graph.meter));
    let (args, frame) = (args.collect::<Result<_, _>>()?, graph.frame());
    let results = graph
        .function(function, frame, args)
        .and_then(|result| result.sizes_apart().tensors().map_err(|fault| fault.at(function.body.result.origin)));
    results.map_err(|fault| fault.at(function.origin))
}

/// The tensors of an expression that reads no variable's elements and writes to no constant. It may use the shape
/// of a variable, if that is static.
pub fn evaluate(module: &Module, expr: &Expr, budget: &Budget) -> Result<Vec<Tensor>, Fault> {
    let mut graph = Graph::new(module, budget);
    let mut frame = graph.frame();
    for var in used_vars(expr) {
        if let Some((dims, dtype)) = var.ty.as_tensor().and_then(|tensor| tensor.dims().zip(tensor.dtype)) {
            let unwritten = Array::empty(dtype, &frame.sizes(dims)?, &graph.meter)?;
            frame.values.insert(var.clone(), Value::Array(unwritten));
        }
    }
    let value = graph.expr(expr, &mut frame)?;
    match graph.has_overwritten_a_constant() {
        true => Err(Fault::unsupported("a kernel that writes to its inputs ahead of time")),
        false => value.tensors(),
    }
}

/// The function that is run unless another is named: `main`, or the only one, or the only public one.
pub fn entry<'a>(module: &'a Module, name: Option<&str>) -> Result<&'a Definition, String> {
    let public: Vec<&Definition> = module.functions.iter().filter(|function| function.is_public()).collect();
    let found = match (name, &module.functions[..], &public[..]) {
        (Some(name), ..) => module.get(name),
        (None, [only], _) | (None, _, &[only]) => module.get("main").or(Some(only)),
        _ => module.get("main"),
    };
    found.ok_or_else(|| {
        let names = fault::joined(module.functions.iter().map(Definition::name));
        format!("there is no function `{}`; the choices are: {names}", name.unwrap_or("main"))
    })
}
