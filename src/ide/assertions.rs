//! What the editor shows of a file's tests: a lens on each, and fixes for those that expect something else.

use super::fixes::Fix;
use super::hover::Hover;
use crate::assertions::{self, Failure, Outcome, Repair, Status};
use crate::rewrite;
use crate::text::{TextEdit, TextRange, TextSize, counted};
use crate::workspace::Analysis;

pub struct Lens {
    /// Of the test's name.
    pub range: TextRange,
    pub title: String,
}

/// A test that is run with several sets of parameters has one lens, which tells of the worst.
pub fn lenses(outcomes: &[Outcome]) -> Vec<Lens> {
    let lens = |runs: &[Outcome]| {
        let standing = |run: &Outcome| match &run.status {
            Status::Failed(failure) => (0, "failed", format!(": {}", failure.message)),
            Status::Skipped { reason, .. } => (1, "skipped", format!(": {reason}")),
            Status::Passed => (2, "passed", String::new()),
        };
        let all: Vec<_> = runs.iter().map(standing).collect();
        let (rank, word, detail) = all.iter().min_by_key(|(rank, ..)| *rank)?;
        let share = match all.iter().filter(|(other, ..)| other == rank).count() {
            _ if runs.len() == 1 => String::new(),
            count => format!(" in {count} of {}", counted(runs.len(), "case", "cases")),
        };
        Some(Lens { range: runs[0].case.range, title: format!("{word}{share}{detail}") })
    };
    outcomes.chunk_by(|one, next| one.case.range == next.case.range).filter_map(lens).collect()
}

/// The program that a name in a test holds once its statement has run.
pub fn hover(analysis: &Analysis, offset: TextSize) -> Option<Hover> {
    const MOST_LINES: usize = 400;
    let is_host = assertions::has_tests(analysis) && analysis.site_at(offset).is_none();
    let (range, text) = is_host.then(|| assertions::program_at(analysis, offset))??;
    let lines: Vec<&str> = text.lines().skip_while(|line| line.is_empty() || line.starts_with("# ")).collect();
    let more = lines.len().checked_sub(MOST_LINES).filter(|more| *more > 0);
    let note = more.map_or(String::new(), |more| format!("{} left out.", counted(more, "line is", "lines are")));
    Some(Hover { range, code: lines[..lines.len().min(MOST_LINES)].join("\n"), note })
}

/// Offered on the warning and on the assertion.
pub fn fixes(analysis: &Analysis, outcomes: &[Outcome], range: TextRange) -> Vec<Fix> {
    let is_here =
        |failure: &&Failure| failure.assertion.iter().chain([&failure.range]).any(|own| own.intersect(range).is_some());
    let fix = |outcome: &Outcome| {
        let failure = outcome.failure().filter(is_here)?;
        let (title, candidates) = match failure.repair.as_ref()? {
            Repair::Update { site, produced } => (
                format!("Update `{}` from the result", analysis.outline.sites[*site].name()),
                [true, false]
                    .map(|keeps_habits| rewrite::adoption(analysis, *site, produced, keeps_habits).ok())
                    .into(),
            ),
            Repair::Define { name, produced } => {
                let edit = rewrite::definition(analysis, statement_start(analysis, failure.range), name, produced);
                (format!("Generate `{name}` from the result"), vec![edit.ok().map(|edit| vec![edit])])
            }
        };
        let edits = candidates.into_iter().flatten().find(|edits| settles(analysis, outcomes, outcome, edits))?;
        Some(Fix { title, diagnostic: outcome.diagnostic(), edits })
    };
    outcomes.iter().find_map(fix).into_iter().collect()
}

fn statement_start(analysis: &Analysis, within: TextRange) -> TextSize {
    let mut start = within.start();
    analysis.document.tree().top().for_each_nested(&mut |placed| {
        start = if placed.line_range().contains_range(within) { placed.start() } else { start };
    });
    start
}

/// Whether the test gets past its assertion after the edits, and no test that passed stops doing so.
fn settles(analysis: &Analysis, before: &[Outcome], failing: &Outcome, edits: &[TextEdit]) -> bool {
    let Ok(document) = analysis.document.edited(edits) else { return false };
    let edited = analysis.followed_by(document);
    let after = assertions::run(&edited, &|| true);
    let is_fine = |(old, new): (&Outcome, &Outcome)| match std::ptr::eq(old, failing) {
        true => new.case.assertions > old.case.assertions && new.failure().is_none_or(|failure| !failure.is_reported),
        false => !matches!(old.status, Status::Passed) || matches!(new.status, Status::Passed),
    };
    edited.dialect == analysis.dialect && after.len() == before.len() && before.iter().zip(&after).all(is_fine)
}
