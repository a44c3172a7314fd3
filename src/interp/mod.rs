//! Runs TensorIR. A function is first resolved to closures over numbered slots, so running it looks nothing up.
//!
//! Scalars, loops, blocks and the arithmetic intrinsics are covered. Anything else, such as vectors or external
//! calls, is refused as unsupported.

mod expr;
mod machine;
mod stmt;

pub use machine::{Fault, FaultKind};
use machine::{Machine, Memory};
use rustc_hash::FxHashMap;

use crate::ir::tir::{Param, PrimFunc};
use crate::ir::{Buffer, Origin, Var};
use crate::tensor::Tensor;

/// What a run may use before it is stopped.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub iterations: u64,
    /// Of any one buffer.
    pub elements: usize,
}

/// Gives each variable and buffer its slot.
#[derive(Default)]
struct Compiler {
    vars: FxHashMap<Var, usize>,
    buffers: FxHashMap<Buffer, usize>,
    /// The statement being compiled.
    origin: Origin,
}

/// A buffer argument: its contents, or only its shape if the function is to fill it.
pub enum Argument {
    Filled(Tensor),
    Empty(Vec<usize>),
}

/// Runs a function whose parameters are all buffers, and returns their contents afterwards. Every element of an
/// empty argument must have been written.
pub fn run(function: &PrimFunc, arguments: Vec<Argument>, budget: Budget) -> Result<Vec<Tensor>, Fault> {
    let mut compiler = Compiler { origin: function.origin, ..Compiler::default() };
    let mut machine = Machine::new(budget);
    let params: Vec<&Buffer> = function.buffers().collect();
    if function.params.iter().any(|param| matches!(param, Param::Scalar(_))) || params.len() != arguments.len() {
        return Err(compiler.fault(FaultKind::BadArguments));
    }
    let mut sizes = Vec::new();
    for (buffer, argument) in params.iter().zip(arguments) {
        let memory = match argument {
            Argument::Filled(tensor) if tensor.dtype == buffer.dtype => Memory::filled(tensor),
            Argument::Filled(_) => return Err(compiler.fault(FaultKind::BadArguments)),
            Argument::Empty(shape) => Memory::empty(shape, budget).ok_or(compiler.fault(FaultKind::OverBudget))?,
        };
        if memory.shape.len() != buffer.dims().len() {
            return Err(compiler.fault(FaultKind::BadArguments));
        }
        sizes.extend(buffer.dims().iter().zip(memory.shape.clone()));
        compiler.define_buffer(buffer)?;
        machine.buffers.push(memory);
    }
    for (dim, size) in &sizes {
        if let Some(var) = dim.as_var().filter(|var| !compiler.vars.contains_key(var)) {
            compiler.define(var);
            machine.vars.push(*size as u64);
        }
    }
    for (dim, size) in sizes {
        if compiler.expr(dim)?(&mut machine)? != size as u64 {
            return Err(compiler.fault(FaultKind::BadArguments));
        }
    }
    let body = compiler.body(&function.body)?;
    machine.vars.resize(compiler.vars.len(), 0);
    machine.buffers.resize_with(compiler.buffers.len(), Memory::default);
    body(&mut machine)?;
    let result = |(buffer, memory): (&&Buffer, Memory)| {
        memory.into_tensor(buffer.dtype).ok_or(compiler.fault(FaultKind::Uninitialised))
    };
    params.iter().zip(machine.buffers).map(result).collect()
}

impl Compiler {
    fn fault(&self, kind: FaultKind) -> Fault {
        Fault::new(kind, self.origin)
    }

    fn define(&mut self, var: &Var) -> usize {
        let next = self.vars.len();
        *self.vars.entry(var.clone()).or_insert(next)
    }

    fn define_buffer(&mut self, buffer: &Buffer) -> Result<usize, Fault> {
        let is_plain = buffer.shape.is_some()
            && buffer.data.is_none()
            && buffer.strides.is_empty()
            && buffer.elem_offset.is_none();
        if !is_plain || !crate::tensor::is_supported(buffer.dtype) {
            return Err(self.fault(FaultKind::Unsupported));
        }
        let next = self.buffers.len();
        Ok(*self.buffers.entry(buffer.clone()).or_insert(next))
    }
}
