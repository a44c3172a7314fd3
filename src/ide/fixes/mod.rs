//! Quick fixes: small edits that remove a diagnostic or an unused binding.

mod annotation;
mod cast;
mod clauses;
mod faults;
mod place;
mod unused;

use crate::diagnostic::{Diagnostic, Rule};
use crate::migrate;
use crate::text::{TextEdit, TextRange, TextSize};
use crate::workspace::{Analysis, Effort};

pub struct Fix {
    pub title: String,
    /// What it resolves, if that is reported.
    pub diagnostic: Option<Diagnostic>,
    /// Sorted, and not overlapping.
    pub edits: Vec<TextEdit>,
}

impl Fix {
    fn new(title: String, edits: Vec<TextEdit>) -> Fix {
        Fix { title, diagnostic: None, edits }
    }
}

/// Each repair analyses the edited text, so a wide selection gets them for its first diagnostics only.
const MOST_REPAIRED: usize = 8;

pub fn fixes(analysis: &Analysis, range: TextRange) -> Vec<Fix> {
    let reported = analysis.diagnostics_with(analysis.warnings(range, Effort::Full, &|| true, false));
    let here = || reported.iter().filter(|found| found.range.intersect(range).is_some());
    let mut found = Vec::new();
    for (index, diagnostic) in here().enumerate() {
        let repairs =
            if index < MOST_REPAIRED { verified_repairs(analysis, &reported, diagnostic) } else { Vec::new() };
        let offered = respelling(analysis, diagnostic).into_iter().chain(repairs);
        found.extend(offered.map(|fix| Fix { diagnostic: Some(diagnostic.clone()), ..fix }));
    }
    let adds_nothing = |fix: &Fix| {
        let after = edited(analysis, &fix.edits).map(|after| after.diagnostics_with(Vec::new()));
        after.is_some_and(|after| after.iter().all(|now| is_among(now, &reported)))
    };
    let diagnostic = here().find(|found| found.rule == Rule::Unused).cloned();
    found.extend(unused::removal(analysis, range.start()).filter(adds_nothing).map(|fix| Fix { diagnostic, ..fix }));
    found
}

/// The rules whose fix leaves no choice, drops no code, and changes no result that the program already has.
const SAFE: [Rule; 4] = [Rule::OutdatedSpelling, Rule::IgnoredSpelling, Rule::DataflowEscape, Rule::MissingRegion];

/// As many safe fixes as can be made together, and how many reports they resolve.
pub fn safe_edits(analysis: &Analysis) -> (Vec<TextEdit>, usize) {
    let (reported, mut edits, mut count) = (analysis.diagnostics(), Vec::<TextEdit>::new(), 0);
    for diagnostic in reported.iter().filter(|found| SAFE.contains(&found.rule)) {
        let Some(fix) = verified_repairs(analysis, &reported, diagnostic).pop() else { continue };
        if fix.edits.iter().all(|new| edits.iter().all(|old| old.range.intersect(new.range).is_none())) {
            edits.extend(fix.edits);
            count += 1;
        }
    }
    edits.sort_by_key(|edit| edit.range.start());
    (edits, count)
}

fn verified_repairs(analysis: &Analysis, reported: &[Diagnostic], diagnostic: &Diagnostic) -> Vec<Fix> {
    let mut repairs = repairs(analysis, diagnostic);
    repairs.retain(|fix| resolves(analysis, reported, diagnostic, &fix.edits));
    repairs
}

fn repairs(analysis: &Analysis, diagnostic: &Diagnostic) -> Vec<Fix> {
    match diagnostic.rule {
        Rule::AnnotationMismatch => Vec::from_iter(annotation::correction(analysis, diagnostic.range)),
        Rule::DataflowEscape => Vec::from_iter(clauses::output(analysis, diagnostic)),
        Rule::ImpureCall => Vec::from_iter(clauses::impurity(analysis, diagnostic)),
        Rule::DtypeMismatch => cast::casts(analysis, diagnostic.range).unwrap_or_default(),
        Rule::OutOfBounds
        | Rule::AxisOutOfDomain
        | Rule::BankConflict
        | Rule::MissingRegion
        | Rule::AxisKind
        | Rule::Race
        | Rule::Uninitialised
        | Rule::ReturnMismatch => Vec::from_iter(faults::mend(analysis, diagnostic)),
        Rule::OutdatedSpelling | Rule::IgnoredSpelling => {
            let edits = migrate::respelling(analysis, diagnostic.range.start());
            Vec::from_iter((!edits.is_empty()).then(|| Fix::new("Use the current spelling".into(), edits)))
        }
        _ => Vec::new(),
    }
}

fn respelling(analysis: &Analysis, diagnostic: &Diagnostic) -> Option<Fix> {
    let (problem, suggestion) = diagnostic.message.strip_suffix("`?")?.rsplit_once("; did you mean `")?;
    let text = analysis.document.slice(diagnostic.range);
    let word = text.trim_matches(['"', '\'']);
    // The misspelling may stand elsewhere: in a macro, or in the constant that gives a dtype.
    let misspelt = problem.rsplit('`').nth(1)?;
    (misspelt == word).then_some(())?;
    let edit = TextEdit { range: diagnostic.range, text: text.replacen(word, suggestion, 1) };
    Some(Fix::new(format!("Change `{word}` to `{suggestion}`"), vec![edit]))
}

/// The analysis after some edits, unless they change how the rest of the file is read.
fn edited(analysis: &Analysis, edits: &[TextEdit]) -> Option<Analysis> {
    let after = analysis.followed_by(analysis.document.edited(edits).ok()?);
    after.is_read_like(analysis).then_some(after)
}

/// Whether the diagnostic is gone, with nothing new in its place or in the edits. Errors elsewhere do not count:
/// the mistake may have hidden them.
fn resolves(analysis: &Analysis, reported: &[Diagnostic], diagnostic: &Diagnostic, edits: &[TextEdit]) -> bool {
    let touches = |now: &Diagnostic, old: TextRange| now.range.intersect(moved(old, edits)).is_some();
    let objects = |now: &Diagnostic| match is_among(now, reported) {
        true => now.rule == diagnostic.rule && touches(now, diagnostic.range),
        false => touches(now, diagnostic.range) || edits.iter().any(|edit| touches(now, edit.range)),
    };
    // An error hides the warnings of its function, so those that appear are not the fix's doing.
    let warnings = |after: &Analysis| match diagnostic.is_error() {
        true => Vec::new(),
        false => after.warnings(moved(diagnostic.range, edits), Effort::Full, &|| true, false),
    };
    edited(analysis, edits).is_some_and(|after| !after.diagnostics_with(warnings(&after)).iter().any(objects))
}

fn is_among(diagnostic: &Diagnostic, others: &[Diagnostic]) -> bool {
    others.iter().any(|other| other.rule == diagnostic.rule && other.message == diagnostic.message)
}

/// Where a range is after some edits, with whatever they put in it or at its ends.
fn moved(range: TextRange, edits: &[TextEdit]) -> TextRange {
    let shift = |offset: TextSize, earlier: usize| {
        let added: TextSize = edits.iter().take(earlier).map(|edit| TextSize::of(&edit.text)).sum();
        (offset + added).checked_sub(edits.iter().take(earlier).map(|edit| edit.range.len()).sum()).unwrap_or_default()
    };
    let start = shift(range.start(), edits.partition_point(|edit| edit.range.end() < range.start()));
    let end = shift(range.end(), edits.partition_point(|edit| edit.range.start() <= range.end()));
    TextRange::new(start, end.max(start))
}
