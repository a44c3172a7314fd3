//! `tvmscript check`

use std::io::Write;
use std::path::PathBuf;

use rayon::prelude::*;

use super::files::{File, python_files};
use super::report::{excerpt, json};
use super::{Failure, Outcome, all_readable, output, statistics};
use crate::diagnostic::Severity;
use crate::testing;
use crate::text::counted;

#[derive(clap::Args)]
pub struct Options {
    /// Files, or folders to search for Python files. The default is the current folder.
    paths: Vec<PathBuf>,
    #[arg(long, default_value = "text")]
    format: Format,
    /// Exit with status 1 on warnings too.
    #[arg(long)]
    deny_warnings: bool,
    /// Also say, on standard error, how many definitions were understood fully, partly or not at all, and why.
    #[arg(long)]
    statistics: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

/// What is kept of a file once it is checked.
struct Checked {
    reports: Vec<(Severity, String)>,
    statistics: Vec<statistics::Entry>,
}

pub fn run(options: &Options) -> Outcome {
    let paths = python_files(&options.paths);
    let is_alone = paths.len() == 1;
    let check = |path: Result<PathBuf, Failure>| {
        let file = File::open(&path?)?;
        let render = if options.format == Format::Json { json } else { excerpt };
        let mut found = file.analysis.diagnostics();
        if testing::has_tests(&file.analysis) {
            found.extend(testing::diagnostics(&file.analysis, &testing::run(&file.analysis, &|| true)));
            found.sort_by_key(|diagnostic| diagnostic.range.start());
        }
        let reports: Vec<_> = found.iter().map(|found| (found.rule.severity(), render(&file, found))).collect();
        let statistics = if options.statistics { statistics::entries(&file) } else { Vec::new() };
        if is_alone {
            // The process is about to end, and freeing a large program takes a while.
            std::mem::forget(file);
        }
        Ok(Checked { reports, statistics })
    };
    let results: Vec<Result<Checked, Failure>> = paths.into_par_iter().map(check).collect();
    let reports = || results.iter().flatten().flat_map(|checked| &checked.reports);
    let texts: Vec<&str> = reports().map(|(_, text)| text.as_str()).collect();
    let count = |severity| reports().filter(|(found, _)| *found == severity).count();
    let (errors, warnings) = (count(Severity::Error), count(Severity::Warning));
    match options.format {
        Format::Json => output(&format!("[{}]\n", texts.join(",\n ")))?,
        Format::Text => {
            // As with `output`, a closed pipe is no failure.
            let _ = anstream::stdout().lock().write_all(texts.concat().as_bytes());
            let files = counted(results.iter().flatten().count(), "file", "files");
            eprintln!(
                "{} and {} in {files}",
                counted(errors, "error", "errors"),
                counted(warnings, "warning", "warnings")
            );
        }
    }
    if options.statistics {
        let entries: Vec<_> = results.iter().flatten().flat_map(|checked| &checked.statistics).collect();
        eprint!("{}", statistics::report(&entries));
    }
    all_readable(&results)?;
    if errors > 0 || options.deny_warnings && warnings > 0 { Err(Failure::No(String::new())) } else { Ok(()) }
}
