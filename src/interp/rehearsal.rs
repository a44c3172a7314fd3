//! Goes through a function with tensors that have shapes but no elements, as far as no element is needed.
//!
//! That tells at once how many steps and how much memory a run takes at least, and which kernels it calls.

use std::sync::Arc;

use super::array::Array;
use super::graph::Graph;
use super::inputs::Blank;
use super::kernel::Argument;
use super::mode::{Engine, Mode};
use super::value::Value;
use super::{Budget, Fault, FaultKind, input_types};
use crate::ir::tir::PrimFunc;
use crate::ir::{Definition, Module, Type};
use crate::tensor::Tensor;

/// The kernels that have been called, in order.
pub type Calls = Vec<(Arc<PrimFunc>, Vec<Argument>)>;

fn stand_ins(function: &Definition, blanks: &[Blank], engine: &Engine) -> Result<Vec<Value>, Fault> {
    let value = |(ty, blank): (&Type, &Blank)| match blank {
        Blank::Elements(dtype, shape) => Array::stand_in(*dtype, shape, engine).map(Value::Array),
        Blank::Known(tensor) => Value::of_tensor(ty, tensor.clone(), engine),
    };
    input_types(function)?.iter().map(|input| &input.ty).zip(blanks).map(value).collect()
}

/// The identity of each input that is a tensor, and the calls that are sure to be made.
pub fn calls(
    module: &Module,
    function: &Definition,
    blanks: &[Blank],
    budget: &Budget,
) -> Result<(Vec<Option<usize>>, Calls), Fault> {
    let mut graph = Graph::new(module, Engine::new(budget, Mode::default()));
    // The list keeps every tensor alive, and nothing is allocated.
    let unlimited = Budget { steps: u64::MAX, elements: usize::MAX, observer: None, ..budget.clone() };
    graph.engine = Engine::new(&unlimited, Mode::default());
    graph.is_rehearsal = true;
    graph.calls = Some(Vec::new());
    let inputs = stand_ins(function, blanks, &graph.engine)?;
    let identities = inputs.iter().map(|input| input.array().ok().map(Array::identity)).collect();
    // Whatever stops it, the run will meet and report.
    drop(graph.enter(function, inputs.clone()));
    Ok((identities, graph.calls.unwrap_or_default()))
}

/// The shapes of some inputs, and the values of those that are numbers or shapes themselves.
pub fn blanks(function: &Definition, inputs: &[Tensor]) -> Result<Vec<Blank>, Fault> {
    let blank = |(ty, tensor): (Type, &Tensor)| match ty {
        Type::Prim(_) | Type::Shape(_) => Blank::Known(tensor.clone()),
        _ => Blank::Elements(tensor.dtype, tensor.shape.clone()),
    };
    Ok(input_types(function)?.into_iter().map(|input| input.ty).zip(inputs).map(blank).collect())
}

/// Fails if the run cannot fit its budget. The graph keeps the programs that it has compiled.
pub fn check_budget(graph: &mut Graph, function: &Definition, blanks: &[Blank]) -> Result<(), Fault> {
    let real = graph.engine.clone();
    graph.engine = Engine::new(&Budget { observer: None, ..real.meter.budget.clone() }, real.mode);
    graph.is_rehearsal = true;
    let outcome = stand_ins(function, blanks, &graph.engine).and_then(|inputs| graph.enter(function, inputs));
    graph.is_rehearsal = false;
    let rehearsed = std::mem::replace(&mut graph.engine, real);
    let fits = match outcome {
        Err(fault) if matches!(fault.kind, FaultKind::OverMemory(_) | FaultKind::NeedsSteps { .. }) => Err(fault),
        _ => graph.engine.meter.expect(rehearsed.meter.steps()),
    };
    fits.map_err(|fault| fault.at(function.origin()))
}
