//! `tvmscript check`

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rustc_hash::FxHashSet;
use smol_str::SmolStr;

use super::files::{self, File, source_files};
use super::progress::Progress;
use super::report::{excerpt, github, json, sarif, sarif_result};
use super::{Failure, Outcome, all_readable, output, statistics};
use crate::assertions;
use crate::diagnostic::{Diagnostic, Rule, Severity};
use crate::disk::real_path;
use crate::ide::fixes;
use crate::text::{TextRange, counted};
use crate::workspace::{ForeignFault, drop_later};

#[derive(clap::Args)]
pub struct Options {
    /// Files, or folders to search for Python files. The default is the current folder.
    paths: Vec<PathBuf>,
    #[command(flatten)]
    bind: files::Bind,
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
    path: PathBuf,
    reports: Vec<Report>,
    /// What its calls have shown in the other files that are checked.
    faults_elsewhere: Vec<ForeignFault>,
    statistics: Vec<statistics::Entry>,
    bound: Vec<SmolStr>,
    fixed: usize,
}

struct Report {
    range: TextRange,
    rule: Rule,
    severity: Severity,
    text: String,
}

impl Format {
    fn report(self, file: &File, found: &Diagnostic) -> Report {
        let render = match self {
            Format::Text => excerpt,
            Format::Json => json,
            Format::Github => github,
            Format::Sarif => sarif_result,
        };
        Report { range: found.range, rule: found.rule, severity: file.severity(found), text: render(file, found) }
    }
}

/// `is_checked` says whether the command also checks the file at a real path.
fn check(path: PathBuf, options: &Options, is_checked: &(dyn Fn(&Path) -> bool + Sync)) -> Result<Checked, Failure> {
    let file = File::open_with(&path, options.bind.choices())?;
    let (file, fixed) = if options.fix { fix(file)? } else { (file, 0) };
    let analysis = &file.analysis;
    let failures = || assertions::diagnostics(analysis, &assertions::run(analysis, &|| true));
    let (failures, mut found) =
        rayon::join(|| assertions::has_tests(analysis).then(failures), || analysis.diagnostics());
    found.extend(failures.into_iter().flatten());
    let mut faults_elsewhere = analysis.foreign_faults(&|other| is_checked(&other.path));
    faults_elsewhere.retain(|fault| is_checked(&fault.file.path));
    for fault in &mut faults_elsewhere {
        let at_call = fault.at_call();
        found.retain(|own| Some(own) != at_call.as_ref());
        fault.diagnostic.message += &format!(", for the call at {}", file.place(fault.call.start()));
    }
    let checked = Checked {
        reports: found.iter().map(|found| options.format.report(&file, found)).collect(),
        faults_elsewhere,
        statistics: if options.statistics { statistics::entries(&file) } else { Vec::new() },
        bound: analysis.outline.bound.clone(),
        path,
        fixed,
    };
    drop_later(file);
    Ok(checked)
}

/// Reports each fault of a factory in the factory's own file, unless that has the same report already.
fn move_faults(results: &mut [Result<Checked, Failure>], format: Format) -> Outcome {
    let faults: Vec<ForeignFault> =
        results.iter_mut().flatten().flat_map(|checked| std::mem::take(&mut checked.faults_elsewhere)).collect();
    for checked in results.iter_mut().flatten().filter(|_| !faults.is_empty()) {
        let path = real_path(&checked.path);
        let own: Vec<&Diagnostic> =
            faults.iter().filter(|fault| fault.file.path == path).map(|fault| &fault.diagnostic).collect();
        if own.is_empty() {
            continue;
        }
        let file = File::open(&checked.path)?;
        // `--fix` may have changed the text since it was imported.
        let is_current =
            faults.iter().any(|fault| fault.file.path == path && *fault.file.text == file.analysis.document.text());
        for found in own.into_iter().filter(|found| is_current && !file.analysis.is_silenced(found)) {
            if !checked.reports.iter().any(|known| (known.range, known.rule) == (found.range, found.rule)) {
                checked.reports.push(format.report(&file, found));
            }
        }
    }
    results.iter_mut().flatten().for_each(|checked| checked.reports.sort_by_key(|report| report.range.start()));
    Ok(())
}

pub fn run(options: &Options) -> Outcome {
    let paths = source_files(&options.paths);
    let real_paths: OnceLock<FxHashSet<PathBuf>> = OnceLock::new();
    let listed: Vec<PathBuf> = paths.iter().flatten().cloned().collect();
    let is_checked =
        |path: &Path| real_paths.get_or_init(|| listed.iter().map(|path| real_path(path)).collect()).contains(path);
    let progress = Progress::new(paths.len());
    let mut results = files::for_each_source(paths, &options.paths, |path| {
        let checked = check(path.into(), options, &is_checked);
        progress.step();
        checked
    });
    drop(progress);
    move_faults(&mut results, options.format)?;
    options
        .bind
        .require_used(&results.iter().flatten().flat_map(|checked| checked.bound.clone()).collect::<Vec<_>>())?;
    let reports = || results.iter().flatten().flat_map(|checked| &checked.reports);
    let texts: Vec<&str> = reports().map(|report| report.text.as_str()).collect();
    let count = |severity| reports().filter(|report| report.severity == severity).count();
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
