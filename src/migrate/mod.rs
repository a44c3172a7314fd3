//! Rewrites a file for a newer TVM, with small edits that leave comments and layout alone.
//!
//! A spelling that the target release lacks is converted wherever it stands. Text that only changed its meaning is
//! converted if the function is written for a release before the change. The result is then read as the target
//! release reads it, and whatever is wrong with it is listed.

mod api;
mod editor;
mod graph;
mod importable;
mod imports;
mod kernel;
pub mod relay;
mod table;
mod walk;

pub use importable::{importable, is_dump};

use crate::dialect::{Dialect, Version};
use crate::ir::equal::{Options, Verdict};
use crate::testing::Program;
use crate::text::{TextEdit, TextRange, TextSize};
use crate::workspace::{Analysis, Purpose, Settings};

/// Something that is not converted, where it stands in the old text.
pub struct Leftover {
    pub range: TextRange,
    pub reason: String,
}

pub struct Migration {
    /// Sorted, and not overlapping.
    pub edits: Vec<TextEdit>,
    pub leftovers: Vec<Leftover>,
}

/// The text says which release it is written for. A setting may name the old one or the new, so it only settles
/// what the text leaves open.
pub fn migrate(analysis: &Analysis, to: Version) -> Result<Migration, String> {
    let (document, settings) = (&analysis.document, &analysis.settings);
    let hint = settings.tvm_version.or(settings.project_version).filter(|version| *version < to);
    let read = |document, settings, previous| Analysis::new(document, settings, Purpose::Batch, previous);
    let old = read(document.clone(), Settings { project_version: hint, ..Settings::default() }, Some(analysis));
    if old.dialect.release() > Dialect::of(to).release() && old.is_dated() {
        return Err(format!("it is written for a TVM later than {to}, and only going forward is implemented"));
    }
    let editor = walk::convert(&old, to);
    let (edits, mut leftovers) = (editor.edits(|_| true), Vec::new());
    let rekeyed = document.edited(&editor.edits(|edit| edit.is_key));
    if let (Ok(rekeyed), Ok(new)) = (rekeyed, document.edited(&edits)) {
        let new = read(new, settings.for_release(to), None);
        let rekeyed = read(rekeyed, settings.for_release(old.dialect.release()), Some(&old));
        leftovers = check(&rekeyed, &new, &editor.reshaped, &old);
        leftovers
            .iter_mut()
            .for_each(|leftover| leftover.range = TextRange::empty(origin(leftover.range.start(), &edits)));
    }
    // One reason for a line is enough, and the converter knows the better one.
    let mut all = editor.leftovers;
    all.append(&mut leftovers);
    all.sort_by_key(|leftover| document.line_at(leftover.range.start()).start());
    all.dedup_by_key(|leftover| document.line_at(leftover.range.start()));
    Ok(Migration { edits, leftovers: all })
}

/// What is wrong in `new`, by its ranges there. `rekeyed` is the old text with only its attribute keys renamed.
fn check(rekeyed: &Analysis, new: &Analysis, reshaped: &[TextSize], old: &Analysis) -> Vec<Leftover> {
    let mut found = Vec::new();
    for (index, site) in new.outline.sites.iter().enumerate().filter(|(_, site)| !site.expects_error) {
        let after = Program::of(new, index, &new.definitions[index]);
        if let Some(error) = after.written.as_ref().and_then(|written| written.error.clone()) {
            found.push(Leftover { range: error.range, reason: error.message });
        } else if new.outline.sites.len() == old.outline.sites.len()
            && !reshaped.iter().any(|offset| old.outline.sites[index].range.contains(*offset))
            && let before = Program::of(rekeyed, index, &rekeyed.definitions[index])
            && before.written.as_ref().is_some_and(|written| written.error.is_none())
            && let Verdict::Different(mismatch) =
                after.compare(&before, Options { ignores_symbols: true, map_free_vars: true, ..Options::default() })
        {
            let range = after.locate(new, &mismatch.left).unwrap_or(site.range);
            found.push(Leftover { range, reason: "this has another meaning in the new release".into() });
        }
    }
    found
}

/// Where an offset of the edited text was before the edits.
fn origin(mut offset: TextSize, edits: &[TextEdit]) -> TextSize {
    for edit in edits.iter() {
        match offset.checked_sub(edit.range.start()).map(|inside| inside.checked_sub(TextSize::of(&edit.text))) {
            None => break,
            Some(None) => return edit.range.start(),
            Some(Some(beyond)) => offset = edit.range.end() + beyond,
        }
    }
    offset
}

/// The edits that bring the spellings of the statement at an offset up to the file's own release.
pub fn respelling(analysis: &Analysis, offset: TextSize) -> Vec<TextEdit> {
    walk::convert(analysis, analysis.dialect.release()).edits(|edit| edit.statement.contains(offset))
}

/// Whether the text is written for a release before the latest.
pub fn is_outdated(analysis: &Analysis) -> bool {
    !analysis.definitions.is_empty() && Dialect { strict: true, ..analysis.dialect } != Dialect::default()
}
