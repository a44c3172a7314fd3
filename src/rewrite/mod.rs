//! Turns a change of the IR into edits of the text, for every action in the editor and on the command line.
//!
//! The old and the new IR are both printed in the author's style. Where the two agree, the author's text stays;
//! where they differ, the difference is merged into it. The edited text is then lowered again and must give the new
//! IR. If it does not, the edit is widened, and in the end refused. So is one that would lose a comment.

mod adopt;
mod comments;
mod constants;
mod emit;
mod habits;
mod layout;
mod locate;
mod merge;
mod orphans;
pub mod relay;
mod selection;
mod source;
mod steps;
mod written;

pub use adopt::{adoption, definition};
pub use constants::assumptions;
pub use habits::{line_end, style};
pub use locate::locate;
pub use selection::{run_on_kernel, run_on_selection, run_simplify_at, select, simplified_at};
use smol_str::SmolStr;
pub use steps::{Scheduled, Step, run_in_place, run_on_module, run_schedule, run_script, run_steps};

use crate::arith::Analyzer;
use crate::frontend::Assumptions;
use crate::ir::walk::Node;
use crate::ir::{DType, Module, equal};
use crate::text::{TextEdit, TextRange};
use crate::validate::{Code, Refusal};
use crate::workspace::{Analysis, Lowered};

/// Why the text is left as it is.
#[derive(Clone, Debug)]
pub struct Declined {
    pub code: Code,
    pub message: String,
    /// The place in the document that it is about.
    pub range: Option<TextRange>,
    /// The place in the schedule script, if one was running.
    pub script_range: Option<TextRange>,
    /// What the user would have to vouch for to take the step anyway.
    pub assumption: Option<String>,
}

impl Declined {
    fn new(code: Code, message: impl Into<String>, range: Option<TextRange>) -> Declined {
        Declined { code, message: message.into(), range, script_range: None, assumption: None }
    }

    pub fn of<'a>(refusal: Refusal, lowered: impl Into<Option<&'a Lowered>>) -> Declined {
        let range = lowered.into().and_then(|lowered| lowered.locate(refusal.origin));
        Declined { assumption: refusal.assumption, ..Declined::new(refusal.code, refusal.message, range) }
    }
}

/// How much of a changed statement is written anew.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Width {
    /// Only the parts that differ.
    Parts,
    /// All of it, and every statement that moves to another function.
    Statements,
}

/// A change of one definition.
struct Change<'a> {
    analysis: &'a Analysis,
    site: usize,
    old: &'a Lowered,
    new: &'a Module,
    /// What `old` was lowered under.
    assumptions: &'a Assumptions,
    /// The Python constants by which new text writes dtypes.
    dtype_names: &'a [(DType, SmolStr)],
}

/// Edits that have been read again.
struct Verified {
    edits: Vec<TextEdit>,
    /// The analysis of the edited text, unless there are no edits.
    after: Option<Analysis>,
}

/// The verified edits that make the definition at `site`, lowered as `old` under some assumptions, into `new`.
pub fn edits(
    analysis: &Analysis,
    site: usize,
    old: &Lowered,
    new: &Module,
    assumptions: &Assumptions,
) -> Result<Vec<TextEdit>, Declined> {
    Ok(write(&Change { analysis, site, old, new, assumptions, dtype_names: &[] })?.edits)
}

fn write(change: &Change) -> Result<Verified, Declined> {
    if change.old.module().is(change.new) {
        return Ok(Verified { edits: Vec::new(), after: None });
    }
    let attempt = |width| {
        let edits = layout::edits(change, width, &|_, _| {})?;
        let after = verify(change, &edits)?;
        Ok(Verified { edits, after: Some(after) })
    };
    attempt(Width::Parts).or_else(|declined| attempt(Width::Statements).map_err(|_: Declined| declined))
}

fn verify(change: &Change, edits: &[TextEdit]) -> Result<Analysis, Declined> {
    let Change { analysis, site, old, new, assumptions, .. } = *change;
    let decline = |why: &str, range| {
        Declined::new(Code::LosesText, format!("the result cannot be written in this file: {why}"), range)
    };
    let document = analysis.document.edited(edits).map_err(|error| decline(&error.to_string(), None))?;
    for edit in edits {
        tracing::debug!("verifying an edit at {:?}:\n{}", edit.range, edit.text);
    }
    let after = analysis.followed_by(document);
    if !after.is_read_like(analysis) {
        return Err(decline("it would change how the rest of the file is read", None));
    }
    if let Some(error) = after.definitions[site].diagnostics().find(|found| found.is_error()) {
        return Err(decline(&error.message, None));
    }
    reads_as(&after.symbolic(site, assumptions).module(), new)
        .inspect_err(|mismatch| tracing::debug!("the edited text differs at {}", mismatch.left.path))
        .map_err(|mismatch| {
            decline("this statement would then mean something else", old.locate(mismatch.left.origin))
        })?;
    Ok(after)
}

/// Compares what some text gives with the program that it is meant to give.
fn reads_as(written: &Module, meant: &Module) -> Result<(), equal::Mismatch> {
    let options = equal::Options { written_types_only: true, ..equal::Options::default() };
    // Reading a range turns its end back into an extent, which may come out spelt another way.
    let tidied = |module: &Module| module.with_functions(module.functions.rewritten(&mut Analyzer::default()));
    equal::compare(meant, written, options)
        .or_else(|mismatch| equal::compare(&tidied(meant), &tidied(written), options).map_err(|_| mismatch))
}
