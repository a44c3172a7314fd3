//! Takes one generated kernel through series of steps and passes, and checks each edit that is accepted.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use fastrand::Rng;
use tvmscript_analyzer::internals::ir::invocation::Invocation;
use tvmscript_analyzer::internals::ir::tir::PrimFunc;
use tvmscript_analyzer::internals::ir::{Definition, Module, equal};
use tvmscript_analyzer::internals::passes::{self, PIPELINES, Pass};
use tvmscript_analyzer::internals::print::{self, Style};
use tvmscript_analyzer::internals::rewrite::{Scheduled, run_schedule};
use tvmscript_analyzer::internals::schedule::{Assume, PRIMITIVES, Schedule};
use tvmscript_analyzer::internals::text::apply_edits;
use tvmscript_analyzer::internals::validate::Code;
use tvmscript_analyzer::internals::workspace::Analysis;

use super::expand::{chance, pick};
use super::kernels;
use super::oracle::Oracle;
use super::report::{Failure, Kind, Problem, Report};
use super::steps::{self, Chooser};
use crate::support::analyse;

/// What the report calls a series of steps that is written into the text.
pub const EDIT_ENGINE: &str = "(edit engine)";

const SERIES_PER_KERNEL: usize = 5;
const TRIES_PER_PRIMITIVE: usize = 3;

/// How often a primitive is tried. Those that are nearly always accepted would crowd out the others.
pub fn weight(primitive: &str) -> usize {
    match primitive {
        "annotate" | "unroll" | "storage_align" | "set_scope" | "reorder_block_iter_var" => 1,
        "compute_at" | "reverse_compute_at" => 20,
        "compute_inline" | "reverse_compute_inline" | "rfactor" | "pad_einsum" | "fuse" | "reorder" | "merge" => 8,
        _ => 3,
    }
}

pub fn kernel_passes() -> impl Iterator<Item = &'static Pass> {
    passes::ALL.iter().filter(|pass| pass.is_for_kernels())
}

/// There is no result if the pass is refused.
pub fn run_pass(pass: &Pass, module: &Module) -> Option<Module> {
    pass.run(module, &Invocation { name: pass.name.into(), positional: Vec::new(), keywords: Vec::new() }).ok()
}

pub fn kernel_of(module: &Module) -> &PrimFunc {
    let Definition::Prim(kernel) = &module.functions[0] else { panic!("the function is no kernel") };
    kernel
}

pub struct Trial {
    seed: u64,
    random: Rng,
    pub kernel: kernels::Kernel,
    pub analysis: Analysis,
    pub original: Module,
    pub oracle: Oracle,
}

impl Trial {
    /// There is none if the seed's kernel has an error, or does not run.
    pub fn new(seed: u64) -> Option<Trial> {
        let kernel = kernels::generate(seed);
        let analysis = analyse(&kernel.text);
        if analysis.definitions[0].diagnostics().any(|found| found.is_error()) {
            return None;
        }
        let original = analysis.definitions[0].module();
        // Another stream than the one that wrote the kernel.
        let mut random = Rng::with_seed(!seed);
        let oracle = Oracle::new(&kernel, kernel_of(&original), &mut random)?;
        Some(Trial { seed, random, kernel, analysis, original, oracle })
    }

    pub fn run(&mut self, report: &Mutex<Report>) {
        self.passes(self.original.clone(), report);
        for _ in 0..SERIES_PER_KERNEL {
            let scheduled = self.series(report).into_module();
            self.passes(scheduled, report);
        }
    }

    /// One pass alone, and now and then the pipeline, less each pass that is refused or fails.
    fn passes(&mut self, mut module: Module, report: &Mutex<Report>) {
        let alone = pick(&mut self.random, &kernel_passes().collect::<Vec<_>>());
        self.pass(alone, &module, report);
        if chance(&mut self.random, 25) {
            let (_, names) = PIPELINES.iter().find(|(name, _)| *name == "lower").unwrap();
            for name in *names {
                module = self.pass(passes::lookup(name).unwrap(), &module, report).unwrap_or(module);
            }
        }
    }

    fn series(&mut self, report: &Mutex<Report>) -> Schedule {
        let mut schedule = Schedule::new(self.original.clone());
        // Short series are likelier, since the oddities of a kernel are soon buried.
        let mut left = pick(&mut self.random, &[1, 1, 1, 2, 2, 3, 4, 6, 8]);
        let primitives: Vec<&str> = PRIMITIVES.iter().flat_map(|known| vec![known.name; weight(known.name)]).collect();
        for _ in 0..left * 8 {
            let primitive = pick(&mut self.random, &primitives);
            let next = (0..TRIES_PER_PRIMITIVE).find_map(|_| self.step(primitive, &mut schedule, report));
            let Some(next) = next else { continue };
            schedule = next;
            if chance(&mut self.random, 4) {
                self.write_out(&schedule, report);
            }
            left -= 1;
            if left == 0 {
                break;
            }
        }
        schedule
    }

    /// The schedule after a random step, if that is accepted, changes the program and keeps the results.
    fn step(&mut self, primitive: &'static str, schedule: &mut Schedule, report: &Mutex<Report>) -> Option<Schedule> {
        let old = schedule.kernel(0)?.function.clone();
        let places = steps::places(&old);
        let step = Chooser { random: &mut self.random, kernel: &old, places: &places }.step(primitive)?;
        self.attempt(primitive, schedule.module(), &step, report, || {
            let Some(mut next) = steps::take(schedule, &places, &step) else { return Ok(None) };
            let new = next.kernel(0).unwrap().function.clone();
            if equal::same(&*old, &*new) {
                return Ok(None);
            }
            self.oracle.check(kernel_of(next.module()))?;
            // What is said of an inlined block goes with it, into a comment.
            if primitive != "unannotate" && !primitive.ends_with("inline") {
                check_annotations(&old, &new)?;
            }
            Ok(Some(next))
        })
    }

    fn pass(&self, pass: &'static Pass, module: &Module, report: &Mutex<Report>) -> Option<Module> {
        self.attempt(pass.name, module, pass.name, report, || match run_pass(pass, module) {
            Some(new) if !new.is(module) => self.oracle.check(kernel_of(&new)).map(|()| Some(new)),
            _ => Ok(None),
        })
    }

    /// Replays the steps so far on the text.
    fn write_out(&self, schedule: &Schedule, report: &Mutex<Report>) {
        let script = schedule.trace().python();
        self.attempt(EDIT_ENGINE, &self.original, &script, report, || {
            match run_schedule(&self.analysis, 0, &script, Assume::Nothing) {
                Ok(Scheduled { edits, .. }) => {
                    let edited = analyse(&apply_edits(&self.kernel.text, &edits));
                    self.oracle.check(kernel_of(&edited.definitions[0].module())).map(Some)
                }
                // A trace cannot name a loop that holds no block.
                Err(declined) if declined.code == Code::Misuse => Ok(None),
                // The gate also simulates threads, which the oracle does not.
                Err(declined) if declined.code == Code::ChangesResults && script.contains("threadIdx") => Ok(None),
                Err(declined) => Err(Problem { kind: Kind::Unwritable, detail: declined.message }),
            }
        });
    }

    /// Makes an edit, which gives `None` if it is refused or changes nothing, and reports how it went.
    fn attempt<T>(
        &self,
        name: &'static str,
        before: &Module,
        step: &str,
        report: &Mutex<Report>,
        edit: impl FnOnce() -> Result<Option<T>, Problem>,
    ) -> Option<T> {
        let outcome = catch_unwind(AssertUnwindSafe(edit)).unwrap_or_else(|panic| {
            let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(Problem { kind: Kind::Panic, detail: message.unwrap_or_default().into() })
        });
        let outcome = outcome.transpose()?;
        report.lock().unwrap().accept(name);
        match outcome {
            Ok(edited) => Some(edited),
            Err(problem) => {
                let program = self.printed(before);
                report.lock().unwrap().fail(name, Failure { seed: self.seed, program, step: step.into(), problem });
                None
            }
        }
    }

    pub fn printed(&self, module: &Module) -> String {
        let script = print::script(module, &Style { faithful: true, ..Style::canonical(self.analysis.dialect) });
        let is_code = |line: &&str| !line.is_empty() && !line.starts_with('#');
        script.lines().filter(is_code).collect::<Vec<_>>().join("\n")
    }
}

fn check_annotations(old: &PrimFunc, new: &PrimFunc) -> Result<(), Problem> {
    let keys = |kernel| steps::places(kernel).iter().flat_map(steps::Place::annotation_keys).collect::<BTreeSet<_>>();
    match keys(old).difference(&keys(new)).next() {
        Some(key) => Err(Problem { kind: Kind::LostAnnotation, detail: format!("`{key}` is gone") }),
        None => Ok(()),
    }
}
