//! Structural comparison of definitions, and the tests of a file answered with the passes and primitives here.

mod objects;
mod program;
mod stage;

pub use program::{Program, Written};

use crate::diagnostic::{Diagnostic, Rule};
use crate::frontend::pytest::{self, Case};
use crate::ir::Module;
use crate::text::{TextRange, TextSize};
use crate::workspace::Analysis;

pub struct Outcome {
    pub case: Case,
    pub status: Status,
}

pub enum Status {
    Passed,
    Failed(Failure),
    Skipped { range: TextRange, reason: String },
}

#[derive(Clone)]
pub struct Failure {
    /// The differing expression if it is written anywhere, or else the statement that fails.
    pub range: TextRange,
    pub message: String,
    /// The assertion, if that is elsewhere.
    pub assertion: Option<TextRange>,
    /// It is an error that is reported anyway.
    pub is_reported: bool,
    pub repair: Option<Repair>,
}

/// How the file could be changed to expect what was produced.
#[derive(Clone)]
pub enum Repair {
    Update { site: usize, produced: Module },
    Define { name: String, produced: Module },
}

impl Outcome {
    pub fn failure(&self) -> Option<&Failure> {
        if let Status::Failed(failure) = &self.status { Some(failure) } else { None }
    }

    pub fn diagnostic(&self) -> Option<Diagnostic> {
        let failure = self.failure().filter(|failure| !failure.is_reported)?;
        Some(Diagnostic {
            related: failure.assertion.iter().map(|range| (*range, "the assertion".into())).collect(),
            ..Diagnostic::new(
                Rule::FailedAssertion,
                failure.range,
                format!("`{}` fails: {}", self.case.name, failure.message),
            )
        })
    }
}

pub fn has_tests(analysis: &Analysis) -> bool {
    analysis.outline.may_define && pytest::has_tests(analysis.document.tree())
}

/// Every run of every test, in the order of the text. Between two tests it asks whether to go on.
pub fn run(analysis: &Analysis, goes_on: &dyn Fn() -> bool) -> Vec<Outcome> {
    let mut stage = stage::Tvm::new(analysis, goes_on);
    pytest::run(analysis.outline.globals(), analysis.dialect, &mut stage, None);
    stage.outcomes
}

/// One warning for each place at which a test fails, less those that are silenced.
pub fn diagnostics(analysis: &Analysis, outcomes: &[Outcome]) -> Vec<Diagnostic> {
    let mut found: Vec<Diagnostic> = outcomes.iter().filter_map(Outcome::diagnostic).collect();
    found.retain(|diagnostic| !analysis.is_silenced(diagnostic));
    found.sort_by_key(|diagnostic| diagnostic.range.start());
    found.dedup_by_key(|diagnostic| diagnostic.range);
    found
}

/// The program that the expression at an offset holds once its statement has run, as text.
pub fn program_at(analysis: &Analysis, offset: TextSize) -> Option<(TextRange, String)> {
    let mut stage = stage::Tvm::new(analysis, &|| true);
    let probed = pytest::run(analysis.outline.globals(), analysis.dialect, &mut stage, Some(offset))?;
    Some((probed.range, stage.shown(&probed.value)?.text()))
}
