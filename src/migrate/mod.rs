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
use rayon::prelude::*;

use crate::assertions::Program;
use crate::dialect::{Dialect, Version};
use crate::frontend::Site;
use crate::ir::equal::{Options, Verdict};
use crate::text::{TextEdit, TextRange, TextSize};
use crate::workspace::{Analysis, Purpose, Settings, drop_later};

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
    let is_read_so = settings.tvm_version.is_none() && settings.project_version == hint;
    let unset = Settings { project_version: hint, ..Settings::default() };
    let reread = (!is_read_so).then(|| read(document.clone(), unset, Some(analysis)));
    let old = reread.as_ref().unwrap_or(analysis);
    if old.dialect.release() > Dialect::of(to).release() && old.is_dated() {
        return Err(format!("it is written for a TVM later than {to}, and only going forward is implemented"));
    }
    let editor = walk::convert(old, to);
    let (edits, mut leftovers) = (editor.edits(|_| true), Vec::new());
    let keys = editor.edits(|edit| edit.is_key);
    let edited =
        |edits, release, previous| Some(read(document.edited(edits).ok()?, settings.for_release(release), previous));
    let both = rayon::join(|| edited(&edits, to, None), || edited(&keys, old.dialect.release(), Some(old)));
    if let (Some(new), Some(rekeyed)) = both {
        leftovers = check(&rekeyed, &new, &editor.reshaped, old);
        drop_later((new, rekeyed));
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
    let check = |(index, site): (usize, &Site)| {
        let after = Program::of(new, index, &new.definitions[index]);
        if let Some(error) = after.written.as_ref().and_then(|written| written.error.clone()) {
            return Some(Leftover { range: error.range, reason: error.message });
        }
        let is_comparable = new.outline.sites.len() == old.outline.sites.len()
            && !reshaped.iter().any(|offset| old.outline.sites[index].range.contains(*offset));
        let before = is_comparable.then(|| Program::of(rekeyed, index, &rekeyed.definitions[index]))?;
        before.written.as_ref().filter(|written| written.error.is_none())?;
        let options = Options { ignores_symbols: true, map_free_vars: true, ..Options::default() };
        let Verdict::Different(mismatch) = after.compare(&before, options) else { return None };
        let range = after.locate(new, &mismatch.left).unwrap_or(site.range);
        Some(Leftover { range, reason: "this has another meaning in the new release".into() })
    };
    new.outline.sites.par_iter().enumerate().filter(|(_, site)| !site.expects_error).filter_map(check).collect()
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
    let current = Dialect::default();
    !analysis.definitions.is_empty() && Dialect { strict: true, tables: current.tables, ..analysis.dialect } != current
}
