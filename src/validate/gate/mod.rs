//! Runs a program before and after a transformation, and refuses the transformation if that shows it to be wrong.
//!
//! The runs share no reasoning with the model of [`crate::kernel`], which they are there to check. They refute and do
//! not prove: what is too large, cannot be run, or has a fault to begin with passes. Only [`terms`] proves.

mod sampling;
mod terms;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use smol_str::SmolStr;
pub use terms::{computes_the_same, is_decidable};

use super::{Code, Refusal};
use crate::interp::{
    self, Budget, Concurrency, Draw, Fault, FaultKind, Floats, InputType, Inputs, Mode, Threads, Tolerance, Values,
    Version,
};
use crate::ir::tir::PrimFunc;
use crate::ir::{Definition, Module, Origin};
use crate::tensor::Tensor;

/// For all the runs that check one transformation.
const STEPS: u64 = 1 << 21;
/// For one of them, besides its share of the steps.
const BUDGET: Budget = Budget { elements: 1 << 23, depth: 32, ..Budget::DEFAULT };
/// Of the functions that one pass has changed.
const MOST_FUNCTIONS: usize = 6;
/// In a module whose graphs are run.
const MOST_BINDINGS: usize = 1000;

/// What a transformation promises of the results.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Results {
    /// They stay, but for the order of sums and the rounding of folded constants.
    Kept,
    /// They are computed less precisely. Only a new fault refutes it.
    Approximated,
}

/// Checks a step of a schedule.
pub fn step_keeps_results(module: &Module, old: &Arc<PrimFunc>, new: &Arc<PrimFunc>) -> Result<(), Refusal> {
    // The caller has to pass a parameter in its new layout.
    if !old.buffers().eq(new.buffers()) {
        return Ok(());
    }
    let functions = [old, new].map(|kernel| Definition::Prim(kernel.clone()));
    let versions = functions.each_ref().map(|function| Version { module, function });
    let readings = if has_threads(old) { &[Threads::AsLoops, Threads::Simulated][..] } else { &[Threads::AsLoops] };
    Gate::new(STEPS, Results::Kept).check(versions, readings)
}

/// Checks that some steps have not broken a kernel on a GPU, where it ran before. Between steps it may be broken.
///
/// A read of memory that nothing wrote is refused as [`Code::Unproved`]. It is what a cache gives that is not in its
/// place yet, which an editor cannot mend in the same step.
pub fn still_runs_on_gpu(module: &Module, old: &Arc<PrimFunc>, new: &Arc<PrimFunc>) -> Result<(), Refusal> {
    if !has_threads(new) || !old.buffers().eq(new.buffers()) {
        return Ok(());
    }
    let functions = [old, new].map(|kernel| Definition::Prim(kernel.clone()));
    let mut gate = Gate::new(STEPS / 2, Results::Kept);
    let outcome = gate.check(functions.each_ref().map(|function| Version { module, function }), &[Threads::Simulated]);
    outcome.map_err(|refusal| if gate.has_read_unset { Refusal { code: Code::Unproved, ..refusal } } else { refusal })
}

/// Checks a pass on the kernels that it has changed, and on the graphs that can be called from outside.
pub fn pass_keeps_results(old: &Module, new: &Module, results: Results) -> Result<(), Refusal> {
    if old.is(new) {
        return Ok(());
    }
    let bindings = |function: &Definition| match function {
        Definition::Relax(graph) => graph.body.bindings().count(),
        _ => 0,
    };
    let is_small = old.functions.iter().map(bindings).sum::<usize>() <= MOST_BINDINGS;
    let by_name: rustc_hash::FxHashMap<&SmolStr, &Definition> =
        new.functions.iter().map(|own| (own.name(), own)).collect();
    let pairs = old.functions.iter().filter_map(|before| Some([before, *by_name.get(before.name())?]));
    let has_changed_graph = pairs.clone().any(|[before, after]| bindings(before) > 0 && !before.is(after));
    let is_worth_running = |pair: &[&Definition; 2]| match pair {
        [Definition::Prim(_), Definition::Prim(_)] => !pair[0].is(pair[1]),
        [Definition::Relax(_), Definition::Relax(_)] => {
            is_small && has_changed_graph && (pair[0].is_public() || old.functions.len() == 1)
        }
        _ => false,
    };
    let pairs: Vec<[&Definition; 2]> = pairs.filter(is_worth_running).collect();
    let share = STEPS / pairs.len().clamp(1, MOST_FUNCTIONS) as u64;
    for [before, after] in pairs.iter().step_by(pairs.len().div_ceil(MOST_FUNCTIONS).max(1)) {
        let versions = [Version { module: old, function: before }, Version { module: new, function: after }];
        Gate::new(share, results).check(versions, &[Threads::Simulated])?;
    }
    Ok(())
}

fn has_threads(kernel: &PrimFunc) -> bool {
    kernel.body.iter().any(|stmt| stmt.any(&mut |inner| inner.bound_axis().is_some()))
}

/// The inputs to try, the most telling first.
fn draws(versions: [Version; 2]) -> Result<Vec<Draw>, Fault> {
    let function = versions[0].function;
    let simple = Draw { values: Values::Positive, most_elements: sampling::most_elements(versions), ..Draw::default() };
    let mut draws = interp::further_draws(&simple, &interp::symbolic_sizes(function)?);
    // Small positive integers are valid where others may not be.
    draws.insert(1, simple.clone());
    // Integers often steer branches, and each draw takes only some of the paths.
    let holds_integers =
        |input: &InputType| input.ty.as_tensor().and_then(|own| own.dtype).is_some_and(|own| !own.is_float());
    if interp::input_types(function)?.iter().any(holds_integers) {
        let values = [Values::Positive, Values::NearZero].into_iter().cycle();
        draws.extend((100..106).zip(values).map(|(seed, values)| Draw { seed, values, ..simple.clone() }));
    }
    Ok(draws)
}

struct Gate {
    steps_left: u64,
    results: Results,
    /// Whether the new version has stopped at memory that nothing wrote.
    has_read_unset: bool,
}

/// What the runs on one draw of inputs come to, if they refute nothing.
#[derive(PartialEq, Eq)]
enum Finding {
    Nothing,
    OldStops,
    TooLarge,
    CannotRun,
}

impl Gate {
    fn new(steps: u64, results: Results) -> Gate {
        Gate { steps_left: steps, results, has_read_unset: false }
    }

    /// Threads are read in the first of these ways in which the old version runs.
    fn check(&mut self, versions: [Version; 2], readings: &[Threads]) -> Result<(), Refusal> {
        let Ok(draws) = draws(versions) else { return Ok(()) };
        let sampled = std::cell::LazyCell::new(|| sampling::sampled(versions.map(|version| version.function)));

        for draw in draws {
            let Some(inputs) = self.draw(versions, &draw) else { continue };
            let mode = Mode { repeats_inputs: true, ..Mode::default() };
            let mut finding = self.in_any_reading(versions, &inputs, mode, readings)?;
            if finding == Finding::TooLarge
                && let Some(functions) = &*sampled
            {
                let versions = [0, 1].map(|side| Version { function: &functions[side], ..versions[side] });
                finding = self.in_any_reading(versions, &inputs, Mode { fills_buffers: true, ..mode }, readings)?;
            }
            if finding == Finding::CannotRun {
                break;
            }
        }
        Ok(())
    }

    fn draw(&mut self, versions: [Version; 2], draw: &Draw) -> Option<Inputs> {
        /// Drawing and comparing an element take about as long as this share of a step.
        const ELEMENTS_PER_STEP: u64 = 4;
        let room = BUDGET.elements.min((self.steps_left * ELEMENTS_PER_STEP) as usize);
        let budget = Budget { steps: self.steps_left, elements: room, ..BUDGET };
        let mut inputs = interp::draw_inputs(versions[0].module, versions[0].function, draw, &budget).ok()?;
        sampling::complete_outputs(versions[0].function, &mut inputs.tensors, room)?;
        let elements: usize = inputs.tensors.iter().map(Tensor::count).sum();
        self.steps_left = self.steps_left.saturating_sub(elements as u64 / ELEMENTS_PER_STEP);
        Some(inputs)
    }

    fn in_any_reading(
        &mut self,
        versions: [Version; 2],
        inputs: &Inputs,
        mode: Mode,
        readings: &[Threads],
    ) -> Result<Finding, Refusal> {
        let mut finding = Finding::CannotRun;
        for &threads in readings {
            finding = self.compare(versions, inputs, Mode { threads, ..mode })?;
            if matches!(finding, Finding::Nothing | Finding::TooLarge) {
                break;
            }
        }
        Ok(finding)
    }

    /// A run of at most so many steps, which are charged to the budget.
    fn run(&mut self, version: Version, inputs: &Inputs, mode: Mode, limit: u64) -> Result<Vec<Tensor>, Fault> {
        let taken = Arc::new(AtomicU64::new(0));
        let counter = taken.clone();
        let observer: interp::Observer = Arc::new(move |steps, _| _ = counter.fetch_max(steps, Ordering::Relaxed));
        let budget = Budget { steps: limit, turns: limit, observer: Some(observer), ..BUDGET };
        let results = version.run(&inputs.tensors, &budget, mode);
        self.steps_left = self.steps_left.saturating_sub(taken.load(Ordering::Relaxed));
        results
    }

    fn compare(&mut self, [old, new]: [Version; 2], inputs: &Inputs, mode: Mode) -> Result<Finding, Refusal> {
        // The new version may take more steps, and later draws need some too.
        let limit = self.steps_left / 4;
        let mut mode = Mode { concurrency: Concurrency::Checked, ..mode };
        let mut before = self.run(old, inputs, mode, limit);
        if before.as_ref().is_err_and(|fault| matches!(fault.kind, FaultKind::Race(_))) {
            // That race is the author's word.
            mode.concurrency = Concurrency::Forwards;
            before = self.run(old, inputs, mode, limit);
        }
        let before = match before {
            Ok(results) => results,
            Err(fault) => return Ok(finding_of(&fault)),
        };
        let (origin, witness) = match self.run(new, inputs, mode, 3 * limit) {
            Err(fault) if fault.is_in_program() => {
                self.has_read_unset = matches!(fault.kind, FaultKind::Unset(_) | FaultKind::Uninitialised(_));
                (fault.origin, fault.to_string())
            }
            Err(fault) => return Ok(finding_of(&fault)),
            Ok(after) => match interp::difference(&before, &after, Tolerance::NONE) {
                Some(found) if self.results == Results::Kept && self.differ_widely([old, new], inputs, [mode; 2]) => {
                    (Origin::none(), found.describe(["the old program", "the new one"], &old.result_names()))
                }
                _ => return Ok(Finding::Nothing),
            },
        };
        // A program that relies on the order of its concurrent iterations has no one result to keep.
        let plain = Mode { concurrency: Concurrency::Forwards, threads: Threads::Simulated, ..mode };
        if self.differ_widely([old, old], inputs, [mode, plain]) {
            return Ok(Finding::OldStops);
        }
        let sizes = interp::sizes_text(&inputs.sizes);
        let name = old.function.name();
        let message = format!("a trial run of `{name}` shows that the result would be wrong{sizes}: {witness}");
        Err(Refusal::new(Code::ChangesResults, origin, message))
    }

    /// Whether two runs differ even in `float64`, where the order of a sum does not show.
    fn differ_widely(&mut self, versions: [Version; 2], inputs: &Inputs, modes: [Mode; 2]) -> bool {
        const TOLERANCE: Tolerance = Tolerance { relative: Some(1e-6), absolute: Some(1e-9) };
        let inputs = &Inputs { tensors: interp::widened(&inputs.tensors), sizes: Vec::new() };
        let [left, right] =
            [0, 1].map(|side| self.run(versions[side], inputs, Mode { floats: Floats::Wide, ..modes[side] }, STEPS));
        left.is_ok_and(|left| right.is_ok_and(|right| interp::difference(&left, &right, TOLERANCE).is_some()))
    }
}

fn finding_of(fault: &Fault) -> Finding {
    match fault.kind {
        FaultKind::Unsupported(_) => Finding::CannotRun,
        _ if fault.is_over_budget() => Finding::TooLarge,
        _ => Finding::OldStops,
    }
}
