//! `tvmscript run`

use std::path::PathBuf;

use super::target::{Subject, Target};
use super::{Failure, Outcome, files, numpy, output};
use crate::interp::{self, Budget, Fault, FaultKind};
use crate::ir::{Class, DType, Definition, Module};
use crate::tensor::Tensor;

#[derive(clap::Args)]
pub struct Options {
    target: String,
    #[command(flatten)]
    setup: Setup,
    /// Write the results as `numpy.savez` does, instead of printing them.
    #[arg(long, value_name = "OUT.npz")]
    outputs: Option<PathBuf>,
}

/// What is run, on which inputs, and how far.
#[derive(clap::Args)]
pub struct Setup {
    /// The function to run. By default `main`, or the only public one.
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    /// The arguments, as `numpy.savez` writes them. By default they are drawn at random.
    #[arg(long, value_name = "IN.npz")]
    inputs: Option<PathBuf>,
    /// The seed of the random arguments.
    #[arg(long, default_value_t = 0, conflicts_with = "inputs")]
    seed: u64,
    /// Stop after this many loop iterations and bindings.
    #[arg(long, value_name = "COUNT", default_value_t = Budget::DEFAULT.steps)]
    max_steps: u64,
    /// Stop if more elements than this are alive at once. Each takes 9 bytes.
    #[arg(long, value_name = "COUNT", default_value_t = Budget::DEFAULT.elements)]
    max_elements: usize,
}

/// A valid definition, and the function of it that is to run.
struct Runnable<'a> {
    subject: &'a Subject,
    module: Module,
    function: Definition,
}

impl Setup {
    fn budget(&self) -> Budget {
        Budget { steps: self.max_steps, elements: self.max_elements, cancelled: None }
    }

    fn open<'a>(&self, subject: &'a Subject) -> Result<Runnable<'a>, Failure> {
        let module = subject.program()?.module;
        let function = interp::entry(&module, self.function.as_deref()).map_err(Failure::Unable)?.clone();
        Ok(Runnable { subject, module, function })
    }

    fn inputs(&self, runnable: &Runnable) -> Result<Vec<Tensor>, Failure> {
        let drawn = || interp::seeded_inputs(&runnable.function, self.seed, &self.budget());
        let Some(path) = &self.inputs else { return drawn().map_err(|fault| runnable.explain(&fault)) };
        let mut inputs = numpy::read(path, self.max_elements).map_err(|error| files::unable(path, error))?;
        // NumPy has no bfloat16, so float32 stands in for it.
        for (input, dtype) in inputs.iter_mut().zip(interp::input_dtypes(&runnable.function)) {
            if let Some(dtype) = dtype.filter(|dtype| dtype.class == Class::BFloat && input.dtype == DType::FLOAT32) {
                *input = Tensor::new(dtype, input.shape.clone(), input.elements());
            }
        }
        Ok(inputs)
    }

    fn results(&self, runnable: &Runnable, inputs: Vec<Tensor>) -> Result<Vec<Tensor>, Failure> {
        interp::run(&runnable.module, &runnable.function, inputs, &self.budget())
            .map_err(|fault| runnable.explain(&fault))
    }
}

impl Runnable<'_> {
    fn explain(&self, fault: &Fault) -> Failure {
        let place = match self.subject {
            Subject::Written(Target { file, site }) => {
                file.analysis.definitions[*site].locate(fault.origin).map(|range| file.place(range.start()))
            }
            Subject::Relay(file) => fault.origin.line.map(|_| file.place(fault.origin.range.start())),
            Subject::Saved(..) => None,
        };
        let advice = match fault.kind {
            FaultKind::OverSteps(_) => "; `--max-steps` raises it",
            FaultKind::OverMemory(_) => "; `--max-elements` raises it",
            _ => "",
        };
        let place = place.unwrap_or_else(|| files::shown(self.subject.path()));
        let message = super::terminal::one_line(&format!("{place}: {fault}{advice}"));
        if fault.is_in_program() { Failure::No(message) } else { Failure::Unable(message) }
    }
}

/// `tvmscript diff --run`. Both get the inputs of the first.
pub fn compare(setup: &Setup, [left, right]: [&Subject; 2]) -> Outcome {
    let run_both = || {
        let (left, right) = (setup.open(left)?, setup.open(right)?);
        let inputs = setup.inputs(&left)?;
        Ok((setup.results(&left, inputs.clone())?, setup.results(&right, inputs)?))
    };
    // A verdict of no would say that they differ.
    let (left, right) = run_both().map_err(|(Failure::No(why) | Failure::Unable(why))| Failure::Unable(why))?;
    match interp::first_difference(&left, &right) {
        None => output("equal results\n"),
        Some(difference) => Err(Failure::No(difference.to_string())),
    }
}

pub fn run(options: &Options) -> Outcome {
    let subject = Subject::open(&options.target)?;
    let runnable = options.setup.open(&subject)?;
    let results = options.setup.results(&runnable, options.setup.inputs(&runnable)?)?;
    match &options.outputs {
        Some(path) => {
            numpy::write(path, &results).map_err(|error| files::unable(path, format!("cannot write it: {error}")))
        }
        None => {
            let line = |(index, tensor): (usize, &Tensor)| {
                format!("arr_{index}: {}{:?} = {}\n", tensor.dtype, tensor.shape, tensor.text())
            };
            output(&results.iter().enumerate().map(line).collect::<String>())
        }
    }
}
