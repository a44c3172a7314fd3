//! `tvmscript test`

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::files::{File, for_each_source, source_files};
use super::report::excerpt;
use super::terminal::one_line;
use super::{Failure, Outcome};
use crate::assertions::{self, Status};
use crate::diagnostic::{Diagnostic, Rule};

#[derive(clap::Args)]
pub struct Options {
    /// Files, or folders to search for Python files. The default is the current folder.
    paths: Vec<PathBuf>,
    /// Also name the tests that pass.
    #[arg(long, short)]
    verbose: bool,
}

#[derive(Default)]
struct Report {
    text: String,
    passed: usize,
    failed: usize,
    /// The reason for each test that is skipped.
    skipped: Vec<String>,
}

pub fn run(options: &Options) -> Outcome {
    let test = |path: &Path| Ok(report(&File::open(path)?, options.verbose));
    let results: Vec<Result<Report, Failure>> = for_each_source(source_files(&options.paths), &options.paths, test);
    let total = |count: fn(&Report) -> usize| results.iter().flatten().map(count).sum::<usize>();
    let failed = total(|report| report.failed);
    let text: String = results.iter().flatten().map(|report| report.text.as_str()).collect();
    // A closed pipe is no failure.
    let _ = writeln!(
        anstream::stdout().lock(),
        "{text}{}{} passed, {failed} failed, {} skipped",
        reasons_by_count(results.iter().flatten().flat_map(|report| &report.skipped)),
        total(|report| report.passed),
        total(|report| report.skipped.len())
    );
    super::all_readable(&results)?;
    if failed > 0 { Err(Failure::No(String::new())) } else { Ok(()) }
}

/// Why tests are skipped, the commonest reason first.
fn reasons_by_count<'r>(reasons: impl Iterator<Item = &'r String>) -> String {
    const MOST: usize = 20;
    let mut counts = BTreeMap::<&str, usize>::new();
    reasons.for_each(|reason| *counts.entry(reason).or_default() += 1);
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let rest: usize = counts.iter().skip(MOST).map(|(_, count)| count).sum();
    counts.truncate(MOST);
    if rest > 0 {
        counts.push(("other reasons", rest));
    }
    counts.iter().map(|(reason, count)| format!("{count:>6} skipped: {reason}\n")).collect()
}

fn report(file: &File, is_verbose: bool) -> Report {
    let mut report = Report::default();
    for outcome in assertions::run(&file.analysis, &|| true) {
        let name = one_line(&format!("{}::{}", file.path.display(), outcome.case.name));
        match &outcome.status {
            Status::Passed => {
                report.passed += 1;
                report.text.extend(is_verbose.then(|| format!("PASSED {name}\n")));
            }
            Status::Skipped { range, reason } => {
                report.skipped.push(one_line(reason));
                let (line, _) = file.line_column(range.start());
                report.text += &format!("SKIPPED {name}: {} (line {line})\n", one_line(reason));
            }
            Status::Failed(failure) => {
                report.failed += 1;
                let error = || Diagnostic::new(Rule::FailedAssertion, failure.range, &failure.message);
                report.text += &format!("FAILED {name}\n");
                report.text += &excerpt(file, &outcome.diagnostic().unwrap_or_else(error));
            }
        }
    }
    report
}
