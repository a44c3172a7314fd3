//! Takes every action and quick fix that a text offers, for the tests of what all edits keep.

use std::collections::BTreeMap;

use tvmscript_analyzer::internals::ide::actions::actions_in;
use tvmscript_analyzer::internals::ide::fixes::fixes;
use tvmscript_analyzer::internals::ide::whole_file::FileAction;
use tvmscript_analyzer::internals::text::{apply_edits, lines, range};
use tvmscript_analyzer::internals::workspace::Analysis;

/// The text after each, or why it is refused, by its title.
pub fn taken(analysis: &Analysis) -> BTreeMap<String, Result<String, String>> {
    let (text, mut found, mut start) = (analysis.document.text(), BTreeMap::new(), 0);
    let mut untried: Vec<FileAction> = FileAction::all().collect();
    for line in lines(&text) {
        let code = line.trim_start_matches([' ', '\t', '\u{feff}']);
        let whole = range(start + line.len() - code.len(), start + line.trim_end().len().max(line.len() - code.len()));
        start += line.len();
        if code.trim().is_empty() || code.starts_with('#') {
            continue;
        }
        let mut take = |title: &str, edits: &dyn Fn() -> Result<Vec<_>, String>| {
            found.entry(title.to_string()).or_insert_with(|| edits().map(|edits| apply_edits(&text, &edits)));
        };
        for action in actions_in(analysis, whole) {
            if action.prompt().is_none() && action.refusal.is_none() {
                take(&action.title, &|| action.edits(analysis).map_err(|declined| declined.message));
            }
        }
        fixes(analysis, whole).iter().for_each(|fix| take(&fix.title, &|| Ok(fix.edits.clone())));
        for action in untried.extract_if(.., |action| action.is_offered(analysis, whole.start())) {
            match action.run(analysis) {
                // A migration that lists what it leaves promises no valid file, and one may have nothing to do.
                Ok(migration) if !migration.leftovers.is_empty() => {}
                Err(why) if why.ends_with("nothing to change") || why.contains("going forward") => {}
                outcome => {
                    take(&action.title(), &|| outcome.as_ref().map(|done| done.edits.clone()).map_err(Clone::clone))
                }
            }
        }
    }
    found
}
