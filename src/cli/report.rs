//! The forms in which a diagnostic is printed.

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use super::files::File;
use super::printable;
use crate::diagnostic::{Diagnostic, Severity};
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
        "severity": found.rule.severity().name(),
        "code": found.rule.code(),
        "message": found.message,
    });
    file.cell(found.range.start()).into_iter().for_each(|cell| report["cell"] = cell.into());
    report.to_string()
}

pub fn excerpt(file: &File, found: &Diagnostic) -> String {
    let document = &file.analysis.document;
    let marks = [(found.range, AnnotationKind::Primary, "")].into_iter();
    let marks = marks.chain(found.related.iter().map(|(range, note)| (*range, AnnotationKind::Context, note.as_str())));
    let snippet = |(range, kind, label): (TextRange, AnnotationKind, &str)| {
        let lines = document.line_at(range.start()).cover(document.line_at(range.end()));
        let mark =
            kind.span((range - lines.start()).into()).label(Some(label.to_string()).filter(|label| !label.is_empty()));
        Snippet::source(document.slice(lines))
            .line_start(file.line_column(lines.start()).0 as usize)
            .path(printable(&file.label(range.start())))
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
