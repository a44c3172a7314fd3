//! `tvmscript check`

use std::io::Write;
use std::path::PathBuf;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use rayon::prelude::*;

use super::files::File;
use super::{Failure, Outcome, output, printable, statistics};
use crate::diagnostic::{Diagnostic, Severity};
use crate::text::{TextRange, counted};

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
        let reports: Vec<_> =
            file.analysis.diagnostics().iter().map(|found| (found.rule.severity(), render(&file, found))).collect();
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
    let unreadable: Vec<&str> = results
        .iter()
        .filter_map(|result| if let Err(Failure::Unable(why)) = result { Some(why.as_str()) } else { None })
        .collect();
    match unreadable[..] {
        [] if errors > 0 || options.deny_warnings && warnings > 0 => Err(Failure::No(String::new())),
        [] => Ok(()),
        _ => Err(Failure::Unable(unreadable.join("\nerror: "))),
    }
}

/// The named files, and the Python files that version control does not ignore in the named folders.
fn python_files(paths: &[PathBuf]) -> Vec<Result<PathBuf, Failure>> {
    let here = [PathBuf::from(".")];
    let mut files = Vec::new();
    for path in if paths.is_empty() { &here } else { paths } {
        if !path.is_dir() {
            files.push(Ok(path.clone()));
            continue;
        }
        for entry in ignore::WalkBuilder::new(path).sort_by_file_name(Ord::cmp).build() {
            match entry {
                Ok(entry)
                    if entry.file_type().is_some_and(|kind| kind.is_file())
                        && entry.path().extension().is_some_and(|kind| kind == "py") =>
                {
                    files.push(Ok(entry.path().strip_prefix(".").unwrap_or(entry.path()).into()));
                }
                Ok(_) => {}
                Err(error) => files.push(Err(Failure::Unable(error.to_string()))),
            }
        }
    }
    files
}

fn json(file: &File, found: &Diagnostic) -> String {
    let ((line, column), (end_line, end_column)) =
        (file.line_column(found.range.start()), file.line_column(found.range.end()));
    let report = serde_json::json!({
        "path": file.path.to_string_lossy(),
        "line": line,
        "column": column,
        "end_line": end_line,
        "end_column": end_column,
        "severity": found.rule.severity().name(),
        "code": found.rule.code(),
        "message": found.message,
    });
    report.to_string()
}

fn excerpt(file: &File, found: &Diagnostic) -> String {
    let (document, path) = (&file.analysis.document, printable(&file.path.to_string_lossy()));
    let marks = [(found.range, AnnotationKind::Primary, "")].into_iter();
    let marks = marks.chain(found.related.iter().map(|(range, note)| (*range, AnnotationKind::Context, note.as_str())));
    let snippet = |(range, kind, label): (TextRange, AnnotationKind, &str)| {
        let lines = document.line_at(range.start()).cover(document.line_at(range.end()));
        let mark =
            kind.span((range - lines.start()).into()).label(Some(label.to_string()).filter(|label| !label.is_empty()));
        Snippet::source(document.slice(lines))
            .line_start(file.line_column(lines.start()).0 as usize)
            .path(&path)
            .annotation(mark)
    };
    let level = match found.rule.severity() {
        Severity::Error => Level::ERROR,
        Severity::Warning => Level::WARNING,
        Severity::Hint => Level::HELP.with_name("hint"),
    };
    let report = level.primary_title(&found.message).id(found.rule.code()).elements(marks.map(snippet));
    Renderer::styled().render(&[report]) + "\n\n"
}
