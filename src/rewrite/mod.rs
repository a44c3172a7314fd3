//! Turns a change of the IR into edits of the text, for every action in the editor and on the command line.
//!
//! The old and the new IR are both printed in the author's style. Where the two agree, the author's text stays;
//! where they differ, the difference is merged into it. The edited text is then lowered again and must give the new
//! IR. If it does not, the edit is widened, and in the end refused. So is one that would lose a comment.

mod adopt;
mod comments;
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
pub use habits::{line_end, style};
pub use locate::locate;
pub use selection::{run_on_kernel, run_on_selection, run_simplify_at, select, simplified_at};
pub use steps::{Scheduled, Step, run_in_place, run_on_module, run_schedule, run_script, run_steps};

use crate::arith::Analyzer;
use crate::ir::walk::Node;
use crate::ir::{Module, equal};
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

/// The verified edits that make the definition at `site`, lowered as `old`, into `new`.
pub fn edits(analysis: &Analysis, site: usize, old: &Lowered, new: &Module) -> Result<Vec<TextEdit>, Declined> {
    if old.module().is(new) {
        return Ok(Vec::new());
    }
    let attempt = |width| {
        let edits = layout::edits(analysis, site, old, new, width, &|_, _| {})?;
        verify(analysis, site, old, new, &edits).map(|()| edits)
    };
    attempt(Width::Parts).or_else(|declined| attempt(Width::Statements).map_err(|_| declined))
}

fn verify(analysis: &Analysis, site: usize, old: &Lowered, new: &Module, edits: &[TextEdit]) -> Result<(), Declined> {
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
    let written = after.held(site).module();
    let options = equal::Options { written_types_only: true, ..equal::Options::default() };
    // Reading a range turns its end back into an extent, which may come out spelt another way.
    let tidied = |module: &Module| module.with_functions(module.functions.rewritten(&mut Analyzer::default()));
    equal::compare(new, &written, options)
        .or_else(|mismatch| equal::compare(&tidied(new), &tidied(&written), options).map_err(|_| mismatch))
        .inspect_err(|mismatch| tracing::debug!("the edited text differs at {}", mismatch.left.path))
        .map_err(|mismatch| decline("this statement would then mean something else", old.locate(mismatch.left.origin)))
}
