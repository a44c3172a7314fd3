//! Runs two versions of a function on the same inputs, several times over, and says what that shows.

use smol_str::SmolStr;

use super::compare::{Difference, Mismatch, Tolerance, difference, mismatch, typical_size};
use super::fault::joined;
use super::inputs::{Draw, Inputs, Values, draw_inputs, sums};
use super::{Budget, Fault, FaultKind, Floats, Mode, run_as};
use crate::ir::tir::Param;
use crate::ir::{DType, Definition, Module};
use crate::tensor::{Scalar, Tensor};

/// A function, and the module that it may call into.
#[derive(Clone, Copy)]
pub struct Version<'a> {
    pub module: &'a Module,
    pub function: &'a Definition,
}

impl Version<'_> {
    pub fn run(self, inputs: &[Tensor], budget: &Budget, mode: Mode) -> Result<Vec<Tensor>, Fault> {
        run_as(self.module, self.function, inputs.to_vec(), budget, mode)
    }

    /// What a message calls the results, as far as they have names.
    pub fn result_names(self) -> Vec<String> {
        let Definition::Prim(kernel) = self.function else { return Vec::new() };
        kernel.buffers().map(|buffer| format!("`{}`", buffer.name)).collect()
    }

    /// For each result, the input that it was before the run.
    fn inputs_among_results(self, inputs: &[Tensor]) -> Vec<&Tensor> {
        let Definition::Prim(kernel) = self.function else { return Vec::new() };
        let pairs = kernel.params.iter().zip(inputs);
        pairs.filter(|(param, _)| matches!(param, Param::Buffer { .. })).map(|(_, input)| input).collect()
    }
}

pub struct Trial<'a> {
    pub versions: [Version<'a>; 2],
    /// What a message calls them.
    pub names: [&'a str; 2],
    pub tolerance: Tolerance,
    pub budget: &'a Budget,
}

pub enum Verdict {
    /// With a phrase that says on which inputs, such as "on 3 draws".
    Equal(String),
    Different(String),
    CannotTell(String),
    /// The version at this position stops. With a phrase that gives the sizes, or none.
    Stopped(usize, Fault, String),
}

/// `, with n = 1, m = 5`, or nothing.
pub fn sizes_text(sizes: &[(SmolStr, i64)]) -> String {
    match sizes {
        [] => String::new(),
        _ => format!(", with {}", joined(sizes.iter().map(|(name, size)| format!("{name} = {size}")))),
    }
}

/// Further draws for a function with these symbolic sizes. They have odd sizes, and sizes of 1 and of 0 in turn.
pub fn further_draws(first: &Draw, sizes: &[SmolStr]) -> Vec<Draw> {
    /// So many sizes get their turn.
    const MOST_SIZES: usize = 3;
    let free = sizes.iter().filter(|name| first.sizes.iter().all(|(fixed, _)| fixed != *name));
    let free: Vec<&SmolStr> = free.collect();
    let all = |sizes: &[i64]| free.iter().map(|name| (*name).clone()).zip(sizes.iter().copied().cycle()).collect();
    let mut choices: Vec<Vec<(SmolStr, i64)>> = vec![all(&[7, 5, 11, 3])];
    for name in free.iter().take(MOST_SIZES) {
        choices.extend([1, 0].map(|size| vec![((*name).clone(), size)]));
    }
    // Past one tile of a usual split, with a tail and without.
    choices.push(all(&[37, 19]));
    if !free.is_empty() {
        choices.push(all(&[64]));
    }
    let draw = |(sizes, number): (Vec<_>, u64)| Draw {
        seed: first.seed.wrapping_add(number),
        sizes: [first.sizes.clone(), sizes].concat(),
        values: Values::Varied,
        most_elements: first.most_elements,
    };
    choices.into_iter().zip(1..).map(draw).collect()
}

/// Draws on which a function that is meant for all numbers shows what it does with large or negative ones.
fn wide_draws(first: &Draw, sizes: &[SmolStr]) -> Vec<Draw> {
    let seed = first.seed.wrapping_sub(1);
    let mut draws = [Values::WideFloats, Values::WideIntegers, Values::PaddedIndices]
        .map(|values| Draw { seed, values, ..first.clone() })
        .to_vec();
    // An integer parameter that is no size may be negative.
    let negative =
        |name: &SmolStr| Draw { sizes: [vec![(name.clone(), -3)], first.sizes.clone()].concat(), ..first.clone() };
    draws.extend(sizes.iter().filter(|name| first.sizes.iter().all(|(fixed, _)| fixed != *name)).map(negative));
    draws
}

/// The inputs for a run in `float64`. Each float moves a little, so that no sum lands just on a step of a rounding or
/// a comparison, where its order would show even then.
pub fn widened(inputs: &[Tensor]) -> Vec<Tensor> {
    let mut random = fastrand::Rng::with_seed(0);
    let widen = |input: &Tensor| {
        let moved = input.elements().map(|element| Scalar::Float(element.as_float() * (1.0 + random.f64() * 1e-8)));
        if input.dtype.is_float() { Tensor::new(DType::FLOAT64, input.shape.clone(), moved) } else { input.clone() }
    };
    inputs.iter().map(widen).collect()
}

/// What the runs so far have had to compare, for each result.
#[derive(Default)]
struct Evidence {
    is_written: Vec<bool>,
    has_number: Vec<bool>,
    /// Of any result.
    has_finite_number: bool,
}

impl Evidence {
    fn add(&mut self, results: &[Tensor], before: &[&Tensor]) {
        self.is_written.resize(results.len(), false);
        self.has_number.resize(results.len(), false);
        for (position, result) in results.iter().enumerate() {
            let before = before.get(position).filter(|before| before.shape == result.shape);
            if before.is_some_and(|before| before.bytes == result.bytes) {
                continue;
            }
            let is_new = |at: &usize| before.is_none_or(|before| before.element(*at) != result.element(*at));
            let written = || (0..result.count()).filter(is_new).map(|at| result.element(at).as_float());
            self.is_written[position] |= result.count() > 0;
            self.has_number[position] |= written().any(|value| !value.is_nan());
            self.has_finite_number |= written().any(f64::is_finite);
        }
    }

    /// Why agreement shows nothing, if it does not.
    fn doubt(&self, names: &[String]) -> Option<String> {
        if !self.is_written.contains(&true) {
            return Some("neither writes anything".into());
        }
        let is_blind =
            |result: &usize| self.is_written[*result] && !(self.has_number[*result] && self.has_finite_number);
        let blind = (0..self.is_written.len()).find(is_blind)?;
        let name = names.get(blind).cloned().unwrap_or_else(|| format!("result {blind}"));
        Some(format!("all that they compute of {name} is NaN or infinite"))
    }
}

impl Trial<'_> {
    pub fn on_inputs(&self, tensors: Vec<Tensor>) -> Verdict {
        let mut evidence = Evidence::default();
        match self.once(&Inputs { tensors, sizes: Vec::new() }, Values::Varied, self.budget, &mut evidence) {
            Ok(()) => self.conclude(&evidence, "on the given inputs".into()),
            Err(verdict) => verdict,
        }
    }

    /// A draw on which the first version stops is taken to be no valid input, unless it stops on all.
    pub fn on_draws(&self, first: &Draw) -> Verdict {
        /// What a further draw may take in any case. A larger size could otherwise take far longer than the first.
        const FURTHER_STEPS: u64 = 1 << 28;
        let Version { module, function } = self.versions[0];
        let inputs = match draw_inputs(module, function, first, self.budget) {
            Ok(inputs) => inputs,
            Err(fault) => return Verdict::Stopped(0, fault, String::new()),
        };
        let names: Vec<SmolStr> = inputs.sizes.iter().map(|(name, _)| name.clone()).collect();
        let mut further = [further_draws(first, &names), wide_draws(first, &names)].concat();
        let has_floats = inputs.tensors.iter().any(|input| input.dtype.is_float());
        let has_integers = inputs.tensors.iter().any(|input| input.dtype.is_integer());
        further.retain(|draw| match draw.values {
            Values::WideFloats => has_floats,
            Values::WideIntegers | Values::PaddedIndices => has_integers,
            _ => true,
        });
        let mut evidence = Evidence::default();
        let mut agreed = Vec::new();
        let first_stop = match self.once(&inputs, first.values, self.budget, &mut evidence) {
            Ok(()) => None,
            Err(Verdict::Stopped(0, fault, sizes)) if fault.is_in_program() && !inputs.sizes.is_empty() => {
                Some(Verdict::Stopped(0, fault, sizes))
            }
            Err(verdict) => return verdict,
        };
        if first_stop.is_none() {
            agreed.push(inputs.sizes.clone());
        }
        let first_sizes = inputs.sizes;
        drop(inputs.tensors);
        for draw in further {
            let Ok(inputs) = draw_inputs(module, function, &draw, self.budget) else { continue };
            let is_larger = inputs.sizes.iter().zip(&first_sizes).any(|(own, first)| own.1 > first.1);
            let steps = if is_larger { self.budget.steps.min(FURTHER_STEPS) } else { self.budget.steps };
            match self.once(&inputs, draw.values, &Budget { steps, ..self.budget.clone() }, &mut evidence) {
                Ok(()) => agreed.push(inputs.sizes),
                Err(Verdict::Stopped(side, fault, _))
                    if (side == 0 || fault.is_over_budget()) && !matches!(fault.kind, FaultKind::Cancelled) => {}
                Err(verdict) => return verdict,
            }
        }
        match first_stop {
            // Only a failed assertion says that some sizes are not meant.
            Some(Verdict::Stopped(_, fault, _))
                if matches!(fault.kind, FaultKind::AssertionFailed(_)) && !agreed.is_empty() => {}
            Some(stop) => return stop,
            None => {}
        }
        self.conclude(&evidence, draws_text(&agreed))
    }

    fn conclude(&self, evidence: &Evidence, inputs: String) -> Verdict {
        evidence.doubt(&self.versions[0].result_names()).map_or(Verdict::Equal(inputs), Verdict::CannotTell)
    }

    /// Fails with a verdict that needs no further run.
    fn once(&self, inputs: &Inputs, values: Values, budget: &Budget, evidence: &mut Evidence) -> Result<(), Verdict> {
        let sizes = sizes_text(&inputs.sizes);
        let run = |side: usize| {
            let results = self.versions[side].run(&inputs.tensors, budget, Mode::default());
            results.map_err(|fault| Verdict::Stopped(side, fault, sizes.clone()))
        };
        let results = [run(0)?, run(1)?];
        evidence.add(&results[0], &self.versions[0].inputs_among_results(&inputs.tensors));
        let Some((found, is_rounding)) = self.real_difference(&inputs.tensors, &results, values, budget) else {
            return Ok(());
        };
        let cause = match is_rounding {
            true => "; they agree in float64, so the cause is rounding",
            false if values.are_wide() => "; they agree on inputs in the usual range, but not on these wider ones",
            false => "",
        };
        let description = found.describe(self.names, &self.versions[0].result_names());
        Err(Verdict::Different(format!("{description}{sizes}{cause}")))
    }

    /// The first difference that the order of a long sum does not explain, and whether rounding of some kind does.
    fn real_difference(
        &self,
        inputs: &[Tensor],
        results: &[Vec<Tensor>; 2],
        values: Values,
        budget: &Budget,
    ) -> Option<(Difference, bool)> {
        let first = difference(&results[0], &results[1], self.tolerance)?;
        let same_types = results[0].iter().zip(&results[1]).all(|(a, b)| (a.dtype, &a.shape) == (b.dtype, &b.shape));
        if !same_types || !matches!(first, Difference::Elements(_)) || !inputs.iter().any(|own| own.dtype.is_float()) {
            return Some((first, false));
        }
        let widened = widened(inputs);
        let wide = |version: Version| version.run(&widened, budget, Mode { floats: Floats::Wide, ..Mode::default() });
        let [Ok(left), Ok(right)] = self.versions.map(wide) else { return Some((first, false)) };
        let has_default_tolerance = self.tolerance.relative.or(self.tolerance.absolute).is_none();
        let allowance = self.allowance(inputs, budget).filter(|_| has_default_tolerance);
        let input_size = typical_size(inputs.iter().filter(|input| input.dtype.is_float()));
        (0..results[0].len()).find_map(|result| {
            let narrow = [&results[0][result], &results[1][result]];
            let found = mismatch(result, narrow, self.tolerance)?;
            let is_rounding = vanishes(&found, [&left[result], &right[result]]);
            // The terms of a sum may cancel, and leave only their errors.
            let size = typical_size([narrow[0]]).max(input_size);
            let wider = allowance.map(|share| Tolerance { relative: Some(share), absolute: Some(share * size) });
            // Large inputs magnify any rounding.
            let is_allowed = values.are_wide() || wider.is_some_and(|wider| mismatch(result, narrow, wider).is_none());
            (!(is_rounding && is_allowed)).then_some((Difference::Elements(found), is_rounding))
        })
    }

    /// By what share another order can move the longest sum, in the precision that both versions keep. Its rounding
    /// errors grow as the root of its length.
    fn allowance(&self, inputs: &[Tensor], budget: &Budget) -> Option<f64> {
        const MOST: f64 = 0.25;
        let [left, right] = self.versions.map(|own| sums(own.module, own.function, inputs, budget).unwrap_or_default());
        let epsilon = left.coarsest.into_iter().chain(right.coarsest).map(DType::epsilon).reduce(f64::min)?;
        Some((2.0 * epsilon * (left.terms.max(right.terms) as f64).sqrt()).min(MOST))
    }
}

/// Whether a difference is all but gone from the results of the same runs in `float64`.
fn vanishes(found: &Mismatch, wide: [&Tensor; 2]) -> bool {
    let absolute = if found.error.is_finite() { found.error * 1e-4 } else { 0.0 };
    let tolerance = Tolerance { relative: Some(1e-9), absolute: Some(absolute) };
    wide[0].shape == wide[1].shape && mismatch(0, wide, tolerance).is_none()
}

/// "on 5 draws, with n = 0, 1, 7"
fn draws_text(draws: &[Vec<(SmolStr, i64)>]) -> String {
    let values = |(position, (name, _)): (usize, &(SmolStr, i64))| {
        let values: std::collections::BTreeSet<i64> = draws.iter().map(|sizes| sizes[position].1).collect();
        format!("{name} = {}", joined(values))
    };
    let sizes: Vec<String> = draws.iter().take(1).flatten().enumerate().map(values).collect();
    let with = if sizes.is_empty() { String::new() } else { format!(", with {}", sizes.join(" and ")) };
    format!("on {}{with}", crate::text::counted(draws.len(), "draw", "draws"))
}
