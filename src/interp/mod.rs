//! Runs TensorIR.
//!
//! Integers are exact and wrap as their type does; a float is rounded to its type after every operation. What
//! compiled code would get wrong in silence, such as a read out of bounds, stops the run with a [`Fault`].

mod budget;
mod compare;
mod fault;
mod inputs;
mod kernel;
mod memory;

use std::sync::Arc;

pub use budget::Budget;
use budget::Meter;
pub use compare::{Difference, first_difference};
pub use fault::{Element, Fault, FaultKind, Report};
pub use inputs::seeded_inputs;
pub use kernel::Order;
use kernel::{Argument, Program};
use memory::Array;

use crate::ir::tir::{Param, PrimFunc};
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

/// Runs a kernel whose last parameters are results, of these shapes, that it must write in full. Returns all buffers.
pub fn fill(
    kernel: &PrimFunc,
    inputs: Vec<Tensor>,
    results: &[Vec<usize>],
    budget: &Budget,
) -> Result<Vec<Tensor>, Fault> {
    let meter = Meter::new(budget);
    let empty = kernel
        .buffers()
        .skip(inputs.len())
        .zip(results)
        .map(|(buffer, shape)| Array::empty(buffer.dtype, shape, &meter));
    let arrays =
        inputs.into_iter().map(|input| Array::filled(input, &meter)).chain(empty).collect::<Result<Vec<_>, _>>()?;
    let arguments: Vec<_> = arrays.iter().cloned().map(Argument::Array).collect();
    Program::compile(kernel, &Module::default(), Order::Forwards)?.run(&arguments, &meter)?;
    arrays.iter().map(Array::to_tensor).collect()
}
