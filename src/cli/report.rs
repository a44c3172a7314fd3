//! The forms in which a diagnostic is printed.

use std::path::MAIN_SEPARATOR;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tower_lsp::lsp_types::Url;

use super::files::File;
use super::terminal::{one_line, printable, printable_in_colour};
use crate::diagnostic::{Diagnostic, Rule, Severity};
use crate::text::TextRange;

pub fn json(file: &File, found: &Diagnostic) -> String {
    let ((line, column), (end_line, end_column)) =
        (file.line_column(found.range.start()), file.line_column(found.range.end()));
    let mut report = serde_json::json!({
        "path": file.path.to_string_lossy(),
        "line": line,
        "column": column,
        "end_line": end_line,
        "end_column": end_column,
        "severity": file.severity(found).name(),
        "code": found.rule.code(),
        "message": found.message,
    });
    file.cell(found.range.start()).into_iter().for_each(|cell| report["cell"] = cell.into());
    report.to_string()
}

/// A workflow command, which GitHub shows beside the line. Its escapes keep the text from starting another.
pub fn github(file: &File, found: &Diagnostic) -> String {
    let data = |text: &str| printable(&text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A"));
    let property = |text: &str| data(text).replace(':', "%3A").replace(',', "%2C");
    let level = match file.severity(found) {
        Severity::Hint => "notice",
        other => other.name(),
    };
    let ((line, column), (end_line, end_column)) =
        (file.line_column(found.range.start()), file.line_column(found.range.end()));
    // GitHub counts the lines of a notebook's JSON, and takes columns only within one line.
    let (place, cell) = match file.cell(found.range.start()) {
        Some(cell) => (String::new(), format!("cell {cell}, line {line}: ")),
        None if line == end_line => (format!(",line={line},col={column},endColumn={end_column}"), String::new()),
        None => (format!(",line={line},endLine={end_line}"), String::new()),
    };
    let path = property(&file.path.to_string_lossy());
    format!("::{level} file={path}{place},title={}::{cell}{}\n", found.rule.code(), data(&found.message))
}

fn sarif_level(severity: Severity) -> &'static str {
    if severity == Severity::Hint { "note" } else { severity.name() }
}

/// SARIF reads braces as placeholders and brackets as links.
fn sarif_text(text: &str) -> serde_json::Value {
    let escaped = text.replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]");
    serde_json::json!({ "text": escaped.replace('{', "{{").replace('}', "}}") })
}

pub fn sarif_result(file: &File, found: &Diagnostic) -> String {
    const KEPT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'_').remove(b'-');
    let uri = match Url::from_file_path(&file.path) {
        Ok(absolute) => absolute.to_string(),
        Err(()) => utf8_percent_encode(&file.path.to_string_lossy().replace(MAIN_SEPARATOR, "/"), KEPT).to_string(),
    };
    let ((line, column), (end_line, end_column)) =
        (file.line_column(found.range.start()), file.line_column(found.range.end()));
    let (mut location, mut message) =
        (serde_json::json!({ "artifactLocation": { "uri": uri } }), found.message.clone());
    match file.cell(found.range.start()) {
        Some(cell) => message = format!("cell {cell}, line {line}: {message}"),
        None => {
            location["region"] = serde_json::json!({ "startLine": line, "startColumn": column, "endLine": end_line, "endColumn": end_column });
        }
    }
    let result = serde_json::json!({
        "ruleId": found.rule.code(),
        "level": sarif_level(file.severity(found)),
        "message": sarif_text(&message),
        "locations": [{ "physicalLocation": location }],
    });
    result.to_string()
}

/// A SARIF 2.1.0 log around some results.
pub fn sarif(results: &[&str]) -> String {
    let describe = |rule: &Rule| {
        serde_json::json!({
            "id": rule.code(),
            "fullDescription": sarif_text(rule.explanation()),
            "defaultConfiguration": { "level": sarif_level(rule.severity()) },
        })
    };
    let rules: Vec<_> = Rule::ALL.iter().map(describe).collect();
    let tool =
        serde_json::json!({ "driver": { "name": "tvmscript", "version": env!("CARGO_PKG_VERSION"), "rules": rules } });
    let results = results.join(",\n");
    format!(
        r#"{{"version":"2.1.0","runs":[{{"tool":{tool},"columnKind":"unicodeCodePoints","results":[{results}]}}]}}"#
    ) + "\n"
}

pub fn excerpt(file: &File, found: &Diagnostic) -> String {
    let document = &file.analysis.document;
    let marks = [(found.range, AnnotationKind::Primary, "")].into_iter();
    let marks = marks.chain(found.related.iter().map(|(range, note)| (*range, AnnotationKind::Context, note.as_str())));
    let snippet = |(range, kind, label): (TextRange, AnnotationKind, &str)| {
        let lines = document.line_at(range.start()).cover(document.line_at(range.end()));
        let mark =
            kind.span((range - lines.start()).into()).label(Some(one_line(label)).filter(|label| !label.is_empty()));
        Snippet::source(document.slice(lines))
            .line_start(file.line_column(lines.start()).0 as usize)
            .path(file.label(range.start()))
            .annotation(mark)
    };
    let level = match file.severity(found) {
        Severity::Error => Level::ERROR,
        Severity::Warning => Level::WARNING,
        Severity::Hint => Level::HELP.with_name("hint"),
    };
    let report = level.primary_title(one_line(&found.message)).id(found.rule.code()).elements(marks.map(snippet));
    printable_in_colour(&Renderer::styled().render(&[report])) + "\n\n"
}
