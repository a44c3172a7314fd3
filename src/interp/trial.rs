//! Runs two versions of a function on the same inputs, several times over, and says what that shows.

use smol_str::SmolStr;

use super::compare::{Difference, Mismatch, Tolerance, difference, mismatch, typical_size};
use super::fault::joined;
use super::inputs::{Draw, Inputs, Values, draw_inputs};
use super::{Budget, Fault, FaultKind, Floats, Mode, run_as};
use crate::ir::tir::Param;
use crate::ir::{Class, DType, Definition, Module};
use crate::tensor::Tensor;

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

/// What the runs so far have had to compare, for each result.
#[derive(Default)]
struct Evidence {
    is_written: Vec<bool>,
    has_number: Vec<bool>,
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
            let mut written = (0..result.count()).filter(is_new).map(|at| result.element(at));
            self.is_written[position] |= result.count() > 0;
            self.has_number[position] |= written.any(|element| element.as_float().is_finite());
        }
    }

    /// Why agreement shows nothing, if it does not.
    fn doubt(&self, names: &[String]) -> Option<String> {
        if !self.is_written.contains(&true) {
            return Some("neither writes anything".into());
        }
        let blind = (0..self.is_written.len()).find(|result| self.is_written[*result] && !self.has_number[*result])?;
        let name = names.get(blind).cloned().unwrap_or_else(|| format!("result {blind}"));
        Some(format!("all that they compute of {name} is NaN or infinite"))
    }
}

impl Trial<'_> {
    pub fn on_inputs(&self, tensors: Vec<Tensor>) -> Verdict {
        let mut evidence = Evidence::default();
        match self.once(&Inputs { tensors, sizes: Vec::new() }, self.budget, &mut evidence) {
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
        let further = further_draws(first, &inputs.sizes.iter().map(|(name, _)| name.clone()).collect::<Vec<_>>());
        let mut evidence = Evidence::default();
        let mut agreed = Vec::new();
        let first_stop = match self.once(&inputs, self.budget, &mut evidence) {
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
            match self.once(&inputs, &Budget { steps, ..self.budget.clone() }, &mut evidence) {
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
    fn once(&self, inputs: &Inputs, budget: &Budget, evidence: &mut Evidence) -> Result<(), Verdict> {
        let sizes = sizes_text(&inputs.sizes);
        let run = |side: usize| {
            let results = self.versions[side].run(&inputs.tensors, budget, Mode::default());
            results.map_err(|fault| Verdict::Stopped(side, fault, sizes.clone()))
        };
        let results = [run(0)?, run(1)?];
        evidence.add(&results[0], &self.versions[0].inputs_among_results(&inputs.tensors));
        let Some((found, is_rounding)) = self.real_difference(&inputs.tensors, &results, budget) else { return Ok(()) };
        let cause = if is_rounding { "; they agree in float64, so the cause is rounding" } else { "" };
        let description = found.describe(self.names, &self.versions[0].result_names());
        Err(Verdict::Different(format!("{description}{sizes}{cause}")))
    }

    /// The first difference that the order of a long sum does not explain, and whether rounding of some kind does.
    fn real_difference(
        &self,
        inputs: &[Tensor],
        results: &[Vec<Tensor>; 2],
        budget: &Budget,
    ) -> Option<(Difference, bool)> {
        let first = difference(&results[0], &results[1], self.tolerance)?;
        let same_types = results[0].iter().zip(&results[1]).all(|(a, b)| (a.dtype, &a.shape) == (b.dtype, &b.shape));
        let wide = |version: Version| version.run(inputs, budget, Mode { floats: Floats::Wide, ..Mode::default() });
        let may_be_rounding = same_types && matches!(&first, Difference::Elements(own) if own.dtype.is_float());
        let Some([Ok(left), Ok(right)]) = may_be_rounding.then(|| self.versions.map(wide)) else {
            return Some((first, false));
        };
        let has_default_tolerance = self.tolerance.relative.or(self.tolerance.absolute).is_none();
        (0..results[0].len()).find_map(|result| {
            let narrow = [&results[0][result], &results[1][result]];
            let found = mismatch(result, narrow, self.tolerance)?;
            let is_rounding = vanishes(&found, [&left[result], &right[result]]);
            let is_explained = is_rounding && mismatch(result, narrow, sum_tolerance(narrow[0], inputs)).is_none();
            (!is_explained || !has_default_tolerance).then_some((Difference::Elements(found), is_rounding))
        })
    }
}

/// Whether a difference is all but gone from the results of the same runs in `float64`.
fn vanishes(found: &Mismatch, wide: [&Tensor; 2]) -> bool {
    let absolute = if found.error.is_finite() { found.error * 1e-4 } else { 0.0 };
    let tolerance = Tolerance { relative: Some(1e-9), absolute: Some(absolute) };
    found.dtype.is_float() && wide[0].shape == wide[1].shape && mismatch(0, wide, tolerance).is_none()
}

/// How far another order can move a sum in the result's own type. Its rounding errors grow as the root of its length,
/// and it has no more terms than the largest input has elements.
fn sum_tolerance(result: &Tensor, inputs: &[Tensor]) -> Tolerance {
    let epsilon = match result.dtype {
        DType { class: Class::BFloat, .. } => half::bf16::EPSILON.into(),
        DType::FLOAT16 => half::f16::EPSILON.into(),
        DType::FLOAT32 => f32::EPSILON.into(),
        _ => f64::EPSILON,
    };
    let terms = inputs.iter().map(Tensor::count).max().unwrap_or(1);
    let relative = 2.0 * epsilon * (terms as f64).sqrt();
    // The terms of a sum may cancel, and leave only their errors.
    let size = typical_size([result]).max(typical_size(inputs.iter().filter(|input| input.dtype.is_float())));
    Tolerance { relative: Some(relative), absolute: Some(relative * size) }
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
