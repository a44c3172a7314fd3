//! `tvmscript check`

use std::io::Write;
use std::path::PathBuf;

use rayon::prelude::*;

use super::files::{self, File, source_files};
use super::progress::Progress;
use super::report::{excerpt, github, json, sarif, sarif_result};
use super::{Failure, Outcome, all_readable, output, statistics};
use crate::assertions;
use crate::diagnostic::Severity;
use crate::ide::fixes;
use crate::text::counted;
use crate::workspace::drop_later;

#[derive(clap::Args)]
pub struct Options {
    /// Files, or folders to search for Python files. The default is the current folder.
    paths: Vec<PathBuf>,
    #[arg(long, default_value = "text")]
    format: Format,
    /// Apply the safe fixes to the files, and report what remains.
    #[arg(long)]
    fix: bool,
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
    /// Annotations for GitHub Actions.
    Github,
    Sarif,
}

/// What is kept of a file once it is checked.
struct Checked {
    reports: Vec<(Severity, String)>,
    statistics: Vec<statistics::Entry>,
    fixed: usize,
}

pub fn run(options: &Options) -> Outcome {
    let paths = source_files(&options.paths);
    let check = |path: Result<PathBuf, Failure>| {
        let file = File::open(&path?)?;
        let (file, fixed) = if options.fix { fix(file)? } else { (file, 0) };
        let render = match options.format {
            Format::Text => excerpt,
            Format::Json => json,
            Format::Github => github,
            Format::Sarif => sarif_result,
        };
        let analysis = &file.analysis;
        let failures = || assertions::diagnostics(analysis, &assertions::run(analysis, &|| true));
        let (failures, mut found) =
            rayon::join(|| assertions::has_tests(analysis).then(failures), || analysis.diagnostics());
        found.extend(failures.into_iter().flatten());
        found.sort_by_key(|diagnostic| diagnostic.range.start());
        let reports: Vec<_> = found.iter().map(|found| (file.severity(found), render(&file, found))).collect();
        let statistics = if options.statistics { statistics::entries(&file) } else { Vec::new() };
        drop_later(file);
        Ok(Checked { reports, statistics, fixed })
    };
    let progress = Progress::new(paths.len());
    let results: Vec<Result<Checked, Failure>> =
        paths.into_par_iter().map(check).inspect(|_| progress.step()).collect();
    drop(progress);
    let reports = || results.iter().flatten().flat_map(|checked| &checked.reports);
    let texts: Vec<&str> = reports().map(|(_, text)| text.as_str()).collect();
    let count = |severity| reports().filter(|(found, _)| *found == severity).count();
    let (errors, warnings) = (count(Severity::Error), count(Severity::Warning));
    match options.format {
        Format::Json => output(&format!("[{}]\n", texts.join(",\n ")))?,
        Format::Github => output(&texts.concat())?,
        Format::Sarif => output(&sarif(&texts))?,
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
    if options.fix {
        eprintln!("{} made", counted(results.iter().flatten().map(|checked| checked.fixed).sum(), "fix", "fixes"));
    }
    if options.statistics {
        let entries: Vec<_> = results.iter().flatten().flat_map(|checked| &checked.statistics).collect();
        eprint!("{}", statistics::report(&entries));
    }
    all_readable(&results)?;
    if errors > 0 || options.deny_warnings && warnings > 0 { Err(Failure::No(String::new())) } else { Ok(()) }
}

/// The file as it is after its safe fixes, and their number.
fn fix(mut file: File) -> Result<(File, usize), Failure> {
    /// One fix can bring the next fault to light.
    const MOST_ROUNDS: usize = 8;
    if files::is_stdin(&file.path) {
        return Err(Failure::Unable("`--fix` changes files, so it cannot take standard input".into()));
    }
    let mut fixed = 0;
    for _ in 0..MOST_ROUNDS {
        let (edits, count @ 1..) = fixes::safe_edits(&file.analysis) else { break };
        file = File::of(&file.path, file.edited(&edits), file.analysis.settings.clone())?;
        fixed += count;
    }
    if fixed > 0 {
        files::replace(&file.path, &file.text())?;
    }
    Ok((file, fixed))
}
