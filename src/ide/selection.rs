//! The transformations on offer for the Relax bindings under the cursor or in a selection.

use crate::passes::{LOCAL, Local};
use crate::rewrite;
use crate::text::TextRange;
use crate::workspace::Analysis;

/// Each with the index of its definition and its title. A definition with errors has none.
pub fn offers(analysis: &Analysis, range: TextRange) -> Vec<(usize, String, &'static Local)> {
    let Some(site) = analysis.site_at(range.start()) else { return Vec::new() };
    let lowered = &analysis.definitions[site];
    let selection = rewrite::select(analysis, lowered, range);
    let Some(selection) = selection.filter(|_| !lowered.diagnostics().any(|found| found.is_error())) else {
        return Vec::new();
    };
    let module = lowered.module();
    LOCAL
        .iter()
        .filter_map(|local| Some((site, format!("{}: {}", local.name, (local.offer)(&module, &selection)?), local)))
        .collect()
}
