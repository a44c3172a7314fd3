//! `tvmscript check --statistics`

use std::collections::BTreeMap;

use super::files::File;
use super::terminal::one_line;
use crate::diagnostic::Diagnostic;
use crate::text::counted;
use crate::workspace::coverage::{Coverage, Gap, Understood};

/// What was understood of one definition.
pub struct Entry {
    place: String,
    coverage: Coverage,
    /// The values that are not known, with where they come from.
    causes: Vec<String>,
}

pub fn entries(file: &File) -> Vec<Entry> {
    let definitions = file.analysis.outline.sites.iter().zip(&file.analysis.definitions);
    let entries = definitions.enumerate().map(|(index, (site, lowered))| {
        let mut coverage = Coverage::default();
        lowered.members.iter().filter_map(|member| member.unit.definition()).for_each(|found| coverage.add(found));
        coverage.gaps.extend(lowered.diagnostics().find(Diagnostic::is_error).map(|_| Gap::Error));
        Entry {
            place: format!("{}: {}", file.place(site.range.start()), site.name()),
            coverage,
            causes: file.analysis.stopped_by(index),
        }
    });
    let unresolved = file.analysis.outline.unresolved.iter().map(|decorator| {
        let mut coverage = Coverage::default();
        coverage.gaps.insert(Gap::Decorator);
        let text = file.analysis.document.slice(*decorator);
        Entry {
            place: format!("{}: `{}`", file.place(decorator.start()), one_line(&text)),
            coverage,
            causes: Vec::new(),
        }
    });
    entries.chain(unresolved).collect()
}

/// Each definition with a gap, then the totals.
pub fn report(entries: &[&Entry]) -> String {
    let (mut out, mut by_gap) = (String::new(), BTreeMap::<Gap, usize>::new());
    for Entry { place, coverage, causes } in entries {
        let extent = match coverage.understood() {
            Understood::Fully => continue,
            Understood::Partly => "partly understood",
            Understood::NotAtAll => "not understood",
        };
        coverage.gaps.iter().for_each(|gap| *by_gap.entry(*gap).or_default() += 1);
        let reasons: Vec<&str> = coverage.gaps.iter().map(|gap| gap.describe()).collect();
        out += &format!("{} is {extent}: {}\n", super::printable(place), reasons.join("; "));
        out.extend(causes.iter().map(|cause| format!("  {}\n", one_line(cause))));
    }
    let count = |extent| entries.iter().filter(|entry| entry.coverage.understood() == extent).count();
    out += &format!(
        "{}: {} understood fully, {} partly, {} not at all\n",
        counted(entries.len(), "definition", "definitions"),
        count(Understood::Fully),
        count(Understood::Partly),
        count(Understood::NotAtAll)
    );
    out.extend(by_gap.iter().map(|(gap, count)| format!("{count:>6} with {}\n", gap.describe())));
    out
}
