//! `tvmscript run`, and `tvmscript diff --run`

use std::path::PathBuf;
use std::sync::Arc;

use smol_str::SmolStr;

use super::progress::Progress;
use super::target::{Subject, Target};
use super::{Failure, Outcome, expected, files, inputs, numpy, output};
use crate::interp::{self, Budget, Draw, Fault, FaultKind, Tolerance, Trial, Verdict, Version};
use crate::ir::{Definition, Module, Origin, equal};
use crate::tensor::Tensor;

#[derive(clap::Args)]
pub struct Options {
    target: String,
    #[command(flatten)]
    bind: files::Bind,
    #[command(flatten)]
    setup: Setup,
    /// Write the results as `numpy.savez` does, instead of printing them.
    #[arg(long, value_name = "OUT.npz")]
    outputs: Option<PathBuf>,
    /// Compare the results with those in a `.npz` or `.npy` file, instead of printing them.
    #[arg(long, value_name = "FILE")]
    expect: Option<String>,
}

/// What is run, on which inputs, and how far.
#[derive(clap::Args)]
pub struct Setup {
    /// The function to run. By default `main`, or the only public one.
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    /// The arguments: `IN.npz`, `IN.npy` or `NAME=IN.npy`. May be repeated. By default they are drawn at random.
    #[arg(long, value_name = "FILE")]
    inputs: Vec<String>,
    /// The seed of the random arguments.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The value of a symbolic size in the random arguments. May be repeated.
    #[arg(long, value_name = "NAME=VALUE", value_parser = size)]
    size: Vec<(SmolStr, i64)>,
    /// How far two floats may differ, as a fraction of the larger. By default it follows the dtype.
    #[arg(long, value_parser = tolerance)]
    rtol: Option<f64>,
    /// How far two floats may differ besides. By default it follows the size of the values.
    #[arg(long, value_parser = tolerance)]
    atol: Option<f64>,
    /// Stop after this many loop iterations and bindings. [default: 10^12, and 10^9 in one `while` loop]
    #[arg(long, value_name = "COUNT")]
    max_steps: Option<u64>,
    /// Stop if more elements than this are alive at once.
    #[arg(long, value_name = "COUNT", default_value_t = Budget::DEFAULT.elements)]
    max_elements: usize,
}

fn size(text: &str) -> Result<(SmolStr, i64), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as `n=16`")?;
    let value = value.trim().parse().ok().filter(|value| *value >= 0);
    Ok((name.trim().into(), value.ok_or("a size is a whole number that is not negative")?))
}

fn tolerance(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|value: &f64| value.is_finite() && *value >= 0.0).ok_or("write a number such as 1e-5")
}

/// A valid definition, and the function of it that is to run.
struct Runnable<'a> {
    subject: &'a Subject,
    module: Module,
    function: Definition,
}

impl Setup {
    /// A run within it shows its progress once it has proved long.
    fn budget(&self) -> Budget {
        let progress = Progress::of_run();
        Budget {
            steps: self.max_steps.unwrap_or(Budget::DEFAULT.steps),
            turns: self.max_steps.unwrap_or(Budget::DEFAULT.turns),
            elements: self.max_elements,
            observer: Some(Arc::new(move |taken, expected| progress.reach(taken, expected))),
            ..Budget::DEFAULT
        }
    }

    fn tolerance(&self) -> Tolerance {
        Tolerance { relative: self.rtol, absolute: self.atol }
    }

    fn draw(&self) -> Draw {
        Draw { seed: self.seed, sizes: self.size.clone(), ..Draw::default() }
    }

    fn open<'a>(&self, subject: &'a Subject) -> Result<Runnable<'a>, Failure> {
        let module = subject.program()?.module;
        let function = interp::entry(&module, self.function.as_deref()).map_err(Failure::Unable)?.clone();
        Ok(Runnable { subject, module, function })
    }

    /// Those that the files give, and drawn ones for the rest.
    fn inputs(&self, runnable: &Runnable) -> Result<Vec<Tensor>, Failure> {
        let explain = |fault| runnable.explain(&fault, "");
        let drawn = |draw: Draw| interp::draw_inputs(&runnable.module, &runnable.function, &draw, &self.budget());
        if self.inputs.is_empty() {
            return Ok(drawn(self.draw()).map_err(explain)?.tensors);
        }
        let types = interp::input_types(&runnable.function).map_err(explain)?;
        let given = inputs::read(&self.inputs, runnable.function.name(), &types, self.max_elements)?;
        let settled = interp::settled_sizes(&types, &given);
        let known = interp::symbolic_sizes(&runnable.function).unwrap_or_default();
        for (name, size) in &self.size {
            if !known.contains(name) {
                return Err(Failure::Unable(format!("`{}` has no symbolic size `{name}`", runnable.function.name())));
            }
            if let Some((_, actual)) = settled.iter().find(|(own, actual)| own == name && actual != size) {
                return Err(Failure::Unable(format!(
                    "`--size` makes `{name}` {size}, but the inputs make it {actual}"
                )));
            }
        }
        let Some(missing) = inputs::missing(&given, &types) else { return Ok(given.into_iter().flatten().collect()) };
        super::terminal::note(&format!("nothing is given for {missing}, so random values are used"));
        let drawn = drawn(Draw { sizes: [self.size.clone(), settled].concat(), ..self.draw() }).map_err(explain)?;
        Ok(given.into_iter().zip(drawn.tensors).map(|(given, drawn)| given.unwrap_or(drawn)).collect())
    }
}

impl Runnable<'_> {
    fn version(&self) -> Version<'_> {
        Version { module: &self.module, function: &self.function }
    }

    fn place(&self, origin: Origin) -> Option<String> {
        match self.subject {
            Subject::Written(Target { file, site }) => {
                file.analysis.definitions[*site].locate(origin).map(|range| file.place(range.start()))
            }
            Subject::Relay(file) => origin.line.map(|_| file.place(origin.range.start())),
            Subject::Made(made) => made.lowered.locate(origin).map(|range| made.file.place(range.start())),
            Subject::Saved(..) => None,
        }
    }

    /// `sizes` says which symbolic sizes the run had.
    fn explain(&self, fault: &Fault, sizes: &str) -> Failure {
        let advice = match fault.kind {
            FaultKind::OverSteps(_) | FaultKind::NeedsSteps { .. } => "; `--max-steps` raises it".into(),
            FaultKind::OverMemory(_) => "; `--max-elements` raises it".into(),
            _ => match fault.other_place().and_then(|(origin, words)| Some((self.place(origin)?, words))) {
                Some((place, words)) => format!("; {words} at {place}"),
                None => String::new(),
            },
        };
        let place = self.place(fault.origin).unwrap_or_else(|| files::shown(self.subject.path()));
        let message = super::terminal::one_line(&format!("{place}: {fault}{sizes}{advice}"));
        if fault.is_in_program() { Failure::No(message) } else { Failure::Unable(message) }
    }
}

/// `tvmscript diff --run`. Both get the inputs of the first.
pub fn compare(setup: &Setup, [left, right]: [&Subject; 2]) -> Outcome {
    // A verdict of no would say that they differ.
    let unable = |(Failure::No(why) | Failure::Unable(why))| Failure::Unable(why);
    let sides = [setup.open(left).map_err(unable)?, setup.open(right).map_err(unable)?];
    let verdict = {
        let budget = setup.budget();
        let versions = sides.each_ref().map(Runnable::version);
        let trial =
            Trial { versions, names: ["the first", "the second"], tolerance: setup.tolerance(), budget: &budget };
        match setup.inputs.is_empty() {
            true => trial.on_draws(&setup.draw()),
            false => trial.on_inputs(setup.inputs(&sides[0]).map_err(unable)?),
        }
    };
    match verdict {
        Verdict::Equal(inputs) => {
            if equal::same(&sides[0].module, &sides[1].module) {
                super::terminal::note("the two are the same program, so this shows only that it runs");
            }
            super::terminal::note(&format!("they were compared {inputs}"));
            output("equal results\n")
        }
        Verdict::Different(how) => Err(Failure::No(how)),
        Verdict::CannotTell(why) => Err(Failure::Unable(format!("cannot tell whether the results are equal: {why}"))),
        Verdict::Stopped(side, fault, sizes) => Err(unable(sides[side].explain(&fault, &sizes))),
    }
}

pub fn run(options: &Options) -> Outcome {
    let setup = &options.setup;
    if options.expect.is_none() && setup.rtol.or(setup.atol).is_some() {
        super::terminal::note("`--rtol` and `--atol` have no effect without `--expect`");
    }
    let subject = Subject::open(&options.target, &options.bind)?;
    let runnable = setup.open(&subject)?;
    let inputs = setup.inputs(&runnable)?;
    let results = interp::run(&runnable.module, &runnable.function, inputs, &setup.budget());
    let results = results.map_err(|fault| runnable.explain(&fault, ""))?;
    if let Some(path) = &options.outputs {
        numpy::write(path, &results).map_err(|error| files::unable(path, format!("cannot write it: {error}")))?;
    }
    if let Some(path) = &options.expect {
        return expected::compare(path, results, runnable.version(), setup.tolerance(), setup.max_elements);
    }
    if options.outputs.is_some() {
        return Ok(());
    }
    let line = |(index, tensor): (usize, &Tensor)| {
        format!("arr_{index}: {}{:?} = {}\n", tensor.dtype, tensor.shape, tensor.text())
    };
    output(&results.iter().enumerate().map(line).collect::<String>())
}
