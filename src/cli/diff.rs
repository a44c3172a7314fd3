//! `tvmscript diff`

use serde_json::json;

use super::target::{Subject, Target};
use super::{Failure, Outcome, output, printable};
use crate::assertions::Program;
use crate::ir::equal::{self, Side, Verdict};
use crate::print;

#[derive(clap::Args)]
#[command(mut_group("Setup", |group| group.requires("run")))]
pub struct Options {
    left: String,
    right: String,
    #[command(flatten)]
    bind: super::files::Bind,
    #[arg(long, default_value = "text")]
    format: Format,
    /// Pair up the variables that neither program binds.
    #[arg(long)]
    map_free_vars: bool,
    /// Run both on the same inputs and compare their results, instead of their structure.
    #[arg(long, conflicts_with_all = ["format", "map_free_vars"])]
    run: bool,
    #[command(flatten, next_help_heading = "With --run")]
    setup: super::run::Setup,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn run(options: &Options) -> Outcome {
    let [left, right] = Subject::open_pair(&options.left, &options.right, &options.bind)?;
    let subjects = [&left, &right];
    if options.run {
        return super::run::compare(&options.setup, subjects);
    }
    // A verdict of no would say that they differ.
    let program =
        |subject: &Subject| subject.program().map_err(|(Failure::No(why) | Failure::Unable(why))| Failure::Unable(why));
    let programs = [program(&left)?, program(&right)?];
    let comparison = equal::Options { map_free_vars: options.map_free_vars, ..equal::Options::default() };
    let (mismatch, doubt) = match programs[0].compare(&programs[1], comparison) {
        Verdict::Equal if options.format == Format::Text => return output("equal\n"),
        Verdict::Equal => return output(&format!("{}\n", json!({"equal": true, "left": null, "right": null}))),
        Verdict::Different(mismatch) => (mismatch, None),
        Verdict::Undecided(mismatch, doubt) => (mismatch, Some(doubt)),
    };
    let sides = [&mismatch.left, &mismatch.right];
    let places = [0, 1].map(|side| position(subjects[side], &programs[side], sides[side]));
    match options.format {
        Format::Json => {
            let [left, right] = [0, 1].map(|side| {
                let (line, column) = places[side].unzip();
                json!({"path": subjects[side].path().to_string_lossy(), "line": line, "column": column, "access_path": sides[side].path})
            });
            output(&format!("{}\n", json!({"equal": doubt.is_none().then_some(false), "left": left, "right": right})))?;
        }
        Format::Text if doubt.is_none() => {
            let [left, right] = programs.each_ref().map(|program| (program.complete(), program.style()));
            output(&printable(&(print::mismatch([(&left.0, &left.1), (&right.0, &right.1)], &mismatch) + "\n")))?;
        }
        Format::Text => {}
    }
    let [left, right] = [0, 1].map(|side| {
        super::files::shown(subjects[side].path())
            + &places[side].map_or(String::new(), |(line, column)| format!(":{line}:{column}"))
    });
    Err(match doubt {
        None => Failure::No(format!("{left} differs from {right}")),
        Some(doubt) => Failure::Unable(format!("cannot tell whether {left} equals {right}: {}", doubt.describe())),
    })
}

/// The line and column of a side, unless it was loaded from saved IR.
fn position(subject: &Subject, program: &Program, side: &Side) -> Option<(u32, u32)> {
    match subject {
        Subject::Written(Target { file, .. }) => Some(file.line_column(program.locate(&file.analysis, side)?.start())),
        Subject::Relay(file) => side.origin.line.map(|_| file.line_column(side.origin.range.start())),
        Subject::Made(made) => Some(made.file.line_column(made.lowered.locate(side.origin)?.start())),
        Subject::Saved(..) => None,
    }
}
