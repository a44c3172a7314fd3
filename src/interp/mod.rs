//! Runs TensorIR and Relax.
//!
//! Integers are exact and wrap as their type does; a float is rounded to its type after every operation. What
//! compiled code would get wrong in silence, such as a read out of bounds, stops the run with a [`Fault`].

mod array;
mod budget;
mod builtins;
mod cells;
mod compare;
mod fault;
mod frame;
mod graph;
mod inputs;
mod kernel;
mod lanes;
mod memory;
mod mode;
mod operator;
mod rehearsal;
mod trial;
mod value;

use array::Array;
pub use budget::{Budget, Observer};
pub use compare::{Difference, Tolerance, difference};
pub use fault::{Element, Fault, FaultKind, Report};
use graph::Graph;
pub use inputs::{
    Draw, InputType, Inputs, Values, draw_inputs, input_types, seeded_inputs, settled_sizes, symbolic_sizes,
};
pub use kernel::{COMMUTATIVE_HASH, ORDERED_HASH, least_steps};
use mode::Engine;
pub use mode::{Concurrency, Floats, LockStep, Mode, Threads};
pub use trial::{Trial, Verdict, Version, further_draws, sizes_text, widened};
use value::Value;

use crate::ir::relax::Expr;
use crate::ir::walk::used_vars;
use crate::ir::{Definition, Module};
use crate::tensor::Tensor;

/// Runs a function of a module, on inputs in the form that [`draw_inputs`] gives. A kernel returns its buffers
/// afterwards, and then its value if it is declared to have one. A Relax function returns its result, with tuples and
/// shapes flattened.
pub fn run(module: &Module, function: &Definition, inputs: Vec<Tensor>, budget: &Budget) -> Result<Vec<Tensor>, Fault> {
    run_as(module, function, inputs, budget, Mode::default())
}

pub fn run_as(
    module: &Module,
    function: &Definition,
    inputs: Vec<Tensor>,
    budget: &Budget,
    mode: Mode,
) -> Result<Vec<Tensor>, Fault> {
    let types = input_types(function)?;
    if inputs.len() != types.len() {
        let wanted = crate::text::counted(types.len(), "input", "inputs");
        return Err(Fault::mismatch(format!("`{}` takes {wanted}, but is given {}", function.name(), inputs.len())));
    }
    let mut graph = Graph::new(module, Engine::new(budget, mode));
    let end = match function {
        Definition::Relax(relax) => {
            rehearsal::check_budget(&mut graph, function, &rehearsal::blanks(function, &inputs)?)?;
            relax.body.result.origin
        }
        _ => crate::ir::Origin::none(),
    };
    let inputs = types.iter().zip(inputs).map(|(input, tensor)| Value::of_tensor(&input.ty, tensor, &graph.engine));
    let inputs = inputs.collect::<Result<_, _>>()?;
    let result = graph.enter(function, inputs)?;
    drop(graph);
    result.into_tensors().map_err(|fault| fault.at(end))
}

/// The tensors of an expression that reads no variable's elements and writes to no constant. It may use the shape
/// of a variable, if that is static.
pub fn evaluate(module: &Module, expr: &Expr, budget: &Budget) -> Result<Vec<Tensor>, Fault> {
    let mut graph = Graph::new(module, Engine::new(budget, Mode::default()));
    let mut frame = graph.frame();
    for var in used_vars(expr) {
        if let Some((dims, dtype)) = var.ty.as_tensor().and_then(|tensor| tensor.dims().zip(tensor.dtype)) {
            let unwritten = Array::unwritten(dtype, &frame.sizes(dims)?, &graph.engine)?;
            frame.values.insert(var.clone(), Value::Array(unwritten));
        }
    }
    let value = graph.expr(expr, &mut frame)?;
    match graph.has_overwritten_a_constant() {
        true => Err(Fault::unsupported("a kernel that writes to its inputs ahead of time")),
        false => value.into_tensors(),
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
        if module.functions.is_empty() {
            return "the module has no function".into();
        }
        let names = fault::joined(module.functions.iter().map(Definition::name));
        format!("there is no function `{}`; the choices are: {names}", name.unwrap_or("main"))
    })
}
