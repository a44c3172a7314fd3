//! `tvmscript apply`

use std::path::{Path, PathBuf};

use super::target::{self, Subject, Target};
use super::terminal::{self, one_line};
use super::{Failure, Outcome, files, output};
use crate::assertions::Program;
use crate::frontend::script;
use crate::ir::Origin;
use crate::passes;
use crate::rewrite::{self, Declined, Step};
use crate::schedule::Assume;
use crate::text::lines;
use crate::validate::Code;
use crate::workspace::Settings;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("steps").required(true))]
pub struct Options {
    target: String,
    #[command(flatten)]
    bind: super::files::Bind,
    /// A pass, such as `LambdaLift` or `'relax.DeadCodeElimination(["main"])'`. Several run in order.
    #[arg(long = "pass", value_name = "CALL", group = "steps")]
    passes: Vec<String>,
    /// A list of passes that is built in, or named in the settings.
    #[arg(long, value_name = "NAME", group = "steps")]
    pipeline: Option<String>,
    /// A file of calls in TVM's schedule API, with `sch` already bound.
    #[arg(long, value_name = "SCRIPT", group = "steps")]
    schedule: Option<PathBuf>,
    /// Take a step that is legal only if iterations are independent, where that depends on the data or cannot be shown.
    #[arg(long, requires = "schedule")]
    assume_independent: bool,
    /// Replace the file instead of printing it.
    #[arg(long, conflicts_with = "diff")]
    write: bool,
    /// Print a unified diff instead of the whole file.
    #[arg(long)]
    diff: bool,
    /// Also print the program after each pass, on standard error.
    #[arg(long, conflicts_with = "schedule")]
    print_after_all: bool,
}

pub fn run(options: &Options) -> Outcome {
    let script = options.schedule.as_deref().map(files::read).transpose()?;
    let subject = Subject::open(&options.target, &options.bind)?;
    let calls = match &options.pipeline {
        Some(name) => pipeline(name, &files::settings(subject.path())?)?,
        None => options.passes.clone(),
    };
    let steps = calls.iter().map(|call| script::read_call(call).map(Step::Pass));
    let mut steps = steps.collect::<Result<Vec<_>, _>>().map_err(|why| Failure::Unable(one_line(&why)))?;
    if options.print_after_all {
        print_after_each(&subject, &calls, &steps);
    }
    let assumed = if options.assume_independent { Assume::Independence } else { Assume::Nothing };
    steps.extend(script.as_deref().map(|script| Step::Script(script, assumed)));
    let (file, site) = match subject {
        Subject::Written(Target { file, site }) => (file, Some(site)),
        Subject::Made(made) => {
            let start = made.lowered.members.first().map(|member| member.range.start());
            let place =
                format!("{}:{}", files::shown(&made.file.path), made.file.line_column(start.unwrap_or_default()).0);
            return Err(Failure::Unable(format!(
                "an edit would change every instance of this definition; to make it, name {place}"
            )));
        }
        Subject::Relay(file) => (file, None),
        Subject::Saved(path, program) => return apply_to_saved(options, &path, &program, &steps),
    };
    if options.write && files::is_stdin(&file.path) {
        return Err(Failure::Unable("`--write` needs a file, not standard input".into()));
    }
    let explain = |declined: Declined| {
        let place = declined.range.map_or(String::new(), |range| file.place(range.start()) + ": ");
        let mut step = String::new();
        if let (Some(at), Some(path), Some(text)) = (declined.script_range, &options.schedule, &script) {
            let line = lines(&text[..at.start().into()]).filter(|line| line.ends_with(['\r', '\n'])).count() + 1;
            step = format!("\n  at {}:{line}", files::shown(path));
        }
        failure(&declined, &place, &step)
    };
    let old = file.text();
    let new = match (site, &script) {
        (Some(site), Some(script)) => {
            let scheduled = rewrite::run_schedule(&file.analysis, site, script, assumed).map_err(explain)?;
            scheduled.notes.iter().for_each(|own| note(&file, site, own.origin, &own.message));
            file.edited(&scheduled.edits)
        }
        (Some(site), None) => file.edited(&rewrite::run_steps(&file.analysis, site, &steps).map_err(explain)?),
        (None, _) => rewrite::relay::run_steps(&old, &steps).map_err(explain)?,
    };
    if new == old {
        eprintln!("nothing to change");
    }
    site.into_iter().for_each(|site| note_long_constants(&file, site, &steps));
    match (options.write, options.diff) {
        (true, _) if new == old => Ok(()),
        (true, _) => files::replace(&file.path, &new),
        (_, true) => output(&files::unified_diff(&file.path, &old, &new)),
        _ => output(&new),
    }
}

/// `place` is where in the program the refusal points, and `step` where in the script.
fn failure(declined: &Declined, place: &str, step: &str) -> Failure {
    let message = one_line(&declined.message);
    match declined.code {
        Code::Misuse => Failure::Unable(format!("{place}{message}{step}")),
        code => {
            let hint = |assumption: &String| {
                format!("\n  `--assume-independent` takes the step, assuming that {}", one_line(assumption))
            };
            let hint = declined.assumption.as_ref().map(hint).unwrap_or_default();
            Failure::No(format!("{place}{message} [{}]{step}{hint}", code.name()))
        }
    }
}

fn note(file: &files::File, site: usize, origin: Origin, message: &str) {
    let range = file.analysis.definitions[site].locate(origin);
    let place = range.map_or(String::new(), |range| file.place(range.start()) + ": ");
    terminal::note(&(place + message));
}

fn pipeline(name: &str, settings: &Settings) -> Result<Vec<String>, Failure> {
    let mut all = settings.all_pipelines();
    all.remove(name).ok_or_else(|| {
        let known: Vec<String> = all.into_keys().collect();
        Failure::Unable(format!("there is no pipeline `{name}`; the choices are {}", one_line(&known.join(", "))))
    })
}

/// It stops at a refusal, which the run itself then explains.
fn print_after_each(subject: &Subject, calls: &[String], steps: &[Step]) -> Option<()> {
    let show = |call: &str, text: &str| eprintln!("{}", super::printable(&format!("# After {call}\n{text}")));
    if let Subject::Relay(file) = subject {
        let next = |text: String, (call, step): (&String, &Step)| {
            rewrite::relay::run_steps(&text, std::slice::from_ref(step)).ok().inspect(|text| show(call, text))
        };
        return calls.iter().zip(steps).try_fold(file.text(), next).map(drop);
    }
    let mut program = subject.program().ok()?;
    for (call, step) in calls.iter().zip(steps) {
        program.module = rewrite::run_on_module(program.module, std::slice::from_ref(step)).ok()?;
        show(call, &program.text());
    }
    Some(())
}

/// Says which calls `FoldConstant` has left because their results are too long to write.
fn note_long_constants(file: &files::File, site: usize, steps: &[Step]) {
    let folds = |step: &Step| matches!(step, Step::Pass(call) if call.name.ends_with("FoldConstant"));
    let lowered = &file.analysis.definitions[site];
    if !steps.iter().any(folds) || passes::left_unfolded(&lowered.module()).is_empty() {
        return;
    }
    for left in rewrite::run_on_module(lowered.module(), steps).iter().flat_map(passes::left_unfolded) {
        note(file, site, left.origin, &left.message);
    }
}

/// Saved IR has no text to edit, so the result is saved IR too, and a diff is of the printed programs.
fn apply_to_saved(options: &Options, path: &Path, program: &Program, steps: &[Step]) -> Outcome {
    let module = match steps {
        [Step::Script(script, assumed)] => {
            rewrite::run_script(script, *assumed, program.module.clone()).map(|schedule| {
                schedule.notes().iter().for_each(|own| terminal::note(&own.message));
                schedule.into_module()
            })
        }
        _ => rewrite::run_on_module(program.module.clone(), steps),
    };
    let module = module.map_err(|declined| failure(&declined, "", ""))?;
    let new = program.with_module(module);
    match (options.write, options.diff) {
        (true, _) => files::replace(path, &target::saved(&new)?),
        (_, true) => output(&files::unified_diff(path, &program.text(), &new.text())),
        _ => output(&target::saved(&new)?),
    }
}
