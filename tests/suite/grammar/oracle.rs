//! What a kernel computes, by the interpreter.

use fastrand::Rng;
use tvmscript_analyzer::internals::interp::{self, Budget, Concurrency, Fault, LockStep, Mode, Threads, Tolerance};
use tvmscript_analyzer::internals::ir::substitute::Substitution;
use tvmscript_analyzer::internals::ir::tir::{Loop, LoopKind, PrimFunc, Stmt};
use tvmscript_analyzer::internals::ir::walk::{Node, Walker};
use tvmscript_analyzer::internals::ir::{DType, Definition, Module, PrimExpr};
use tvmscript_analyzer::internals::kernel::well_formed::{Checks, violations};
use tvmscript_analyzer::internals::passes;
use tvmscript_analyzer::internals::tensor::{Scalar, Tensor};

use super::expand::pick;
use super::kernels::{Kernel, holds_floats, holds_indices, rank};
use super::report::{Kind, Problem};
use super::trial::{kernel_of, run_pass};
use crate::support::difference;

/// Stops a generated `while` that never ends.
const ORIGINAL_STEPS: u64 = 10_000;
/// Leaves room for the iterations that splits and recomputation add.
const EDITED_STEPS: u64 = 5_000_000;

struct Case {
    size: usize,
    inputs: Vec<Tensor>,
    expected: Vec<Tensor>,
}

pub struct Oracle {
    /// Only those on which the original has no fault, and the same results in both orders.
    cases: Vec<Case>,
    pub has_dropped_a_case: bool,
    parameters: String,
}

impl Oracle {
    /// There is none if the kernel works only on trivial sizes, or on none.
    pub fn new(kernel: &Kernel, original: &PrimFunc, random: &mut Rng) -> Option<Oracle> {
        let sizes = match kernel.size {
            Some(size) => vec![size; 2],
            None => vec![1, pick(random, &[5, 5, 7]), pick(random, &[0, 2, 3, 4, 6])],
        };
        let mut cases = Vec::new();
        for &size in &sizes {
            let inputs: Vec<Tensor> = kernel.parameters.iter().map(|name| input(name, size, random)).collect();
            let Ok(expected) = run(original, &inputs, Concurrency::Forwards, ORIGINAL_STEPS) else { continue };
            let case = Case { size, inputs, expected };
            if case.check(original, Concurrency::Backwards).is_ok() {
                cases.push(case);
            }
        }
        if cases.iter().all(|case| case.size < 2) {
            return None;
        }
        let has_dropped_a_case = cases.len() < sizes.len();
        Some(Oracle { cases, has_dropped_a_case, parameters: kernel.parameters.join(", ") })
    }

    pub fn check(&self, edited: &PrimFunc) -> Result<(), Problem> {
        for case in &self.cases {
            // Running a vectorized loop backwards asks too much: a lane may read what a later lane writes.
            self.check_results(edited, case).or_else(|problem| match in_vectors(edited, case.size) {
                Some(vectorized) => self.check_results(&vectorized, case),
                None => Err(problem),
            })?;
        }
        // The interpreter may run a program that uses a name out of its scope, and a later edit would get the blame.
        if let Some(violation) = violations(edited, Checks { loop_vars: true, vars: true, buffers: true }).pop() {
            return Err(Problem { kind: Kind::IllFormed, detail: violation.message });
        }
        Ok(())
    }

    fn check_results(&self, edited: &PrimFunc, case: &Case) -> Result<(), Problem> {
        let has_two_orders = edited.body.iter().any(|stmt| stmt.any(&mut is_concurrent));
        let orders = if has_two_orders {
            &[Concurrency::Forwards, Concurrency::Backwards][..]
        } else {
            &[Concurrency::Forwards]
        };
        for &order in orders {
            case.check(edited, order).map_err(|problem| {
                let direction = if order == Concurrency::Forwards { "forwards" } else { "backwards" };
                let run = format!("on ({}) of size {}, {direction}", self.parameters, case.size);
                Problem { detail: format!("{run}: {}", problem.detail), ..problem }
            })?;
        }
        Ok(())
    }
}

impl Case {
    fn check(&self, kernel: &PrimFunc, order: Concurrency) -> Result<(), Problem> {
        let results = run(kernel, &self.inputs, order, EDITED_STEPS)
            .map_err(|fault| Problem { kind: Kind::Fault, detail: fault.to_string() })?;
        if order == Concurrency::Forwards {
            check_lock_step(kernel, &self.inputs, &results)?;
        }
        match difference(&self.expected, &results) {
            Some(found) => Err(Problem { kind: Kind::Difference, detail: found.describe(["the old", "the new"], &[]) }),
            None => Ok(()),
        }
    }
}

fn run(kernel: &PrimFunc, inputs: &[Tensor], order: Concurrency, steps: u64) -> Result<Vec<Tensor>, Fault> {
    let mode = Mode { concurrency: order, threads: Threads::AsLoops, lock_step: LockStep::Never, ..Mode::default() };
    let function = Definition::Prim(kernel.clone().into());
    interp::run_as(&Module::default(), &function, inputs.to_vec(), &Budget { steps, ..Budget::DEFAULT }, mode)
}

/// Running many iterations at once must not change a bit of the results.
fn check_lock_step(kernel: &PrimFunc, inputs: &[Tensor], expected: &[Tensor]) -> Result<(), Problem> {
    let mode = Mode { threads: Threads::AsLoops, lock_step: LockStep::Always, ..Mode::default() };
    let function = Definition::Prim(kernel.clone().into());
    let detail = match interp::run_as(&Module::default(), &function, inputs.to_vec(), &Budget::DEFAULT, mode) {
        Ok(results) => interp::difference(expected, &results, Tolerance::NONE).map(|found| found.to_string()),
        Err(fault) => Some(fault.to_string()),
    };
    detail.map_or(Ok(()), |detail| Err(Problem { kind: Kind::Difference, detail: format!("in lock step, {detail}") }))
}

fn input(name: &str, size: usize, random: &mut Rng) -> Tensor {
    let shape = vec![size; rank(name)];
    let element = |_| {
        if holds_floats(name) {
            // Their quotients are exact, and no sum of them cancels.
            Scalar::Float(pick(random, &[1.0, 2.0, 4.0, 8.0]))
        } else if holds_indices(name) {
            Scalar::Int(random.i64(0..size as i64))
        } else {
            Scalar::Int(random.i64(-9..=14))
        }
    };
    let elements: Vec<Scalar> = (0..shape.iter().product::<usize>()).map(element).collect();
    Tensor::new(if holds_floats(name) { DType::FLOAT32 } else { DType::INT32 }, shape, elements)
}

/// The kernel with vector operations in place of its vectorized loops, if it has any.
fn in_vectors(kernel: &PrimFunc, size: usize) -> Option<PrimFunc> {
    let mut is_vectorized = |stmt: &Stmt| stmt.as_loop().is_some_and(|inner| inner.kind == LoopKind::Vectorized);
    if !kernel.body.iter().any(|stmt| stmt.any(&mut is_vectorized)) {
        return None;
    }
    // A vector has a fixed number of lanes.
    let sizes = kernel.buffers().flat_map(|buffer| buffer.dims()).filter_map(PrimExpr::as_var);
    let mut sizes = Substitution::of(sizes.map(|var| (var.clone(), PrimExpr::Int(size as i64, var.dtype()))));
    let kernel = sizes.apply(kernel).rewritten(&mut WithoutAnnotations);
    let mut module = Module { functions: vec![Definition::Prim(kernel.into())], ..Module::default() };
    for name in ["LowerInitBlock", "ConvertBlocksToOpaque", "LowerOpaqueBlock", "FlattenBuffer", "VectorizeLoop"] {
        module = run_pass(passes::lookup(name).unwrap(), &module).unwrap_or(module);
    }
    Some(kernel_of(&module).clone())
}

fn is_concurrent(stmt: &Stmt) -> bool {
    stmt.as_loop().is_some_and(|inner| !inner.kind.is_sequential())
}

/// A loop that has one is not turned into vectors, since that would lose it.
struct WithoutAnnotations;

impl Walker for WithoutAnnotations {
    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        let descended = stmt.descend(self);
        match descended.as_ref().unwrap_or(stmt).as_loop() {
            Some(inner) => Some(Loop { annotations: Default::default(), ..inner.clone() }.at(stmt.origin)),
            None => descended,
        }
    }
}
