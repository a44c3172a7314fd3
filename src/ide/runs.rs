//! Runs two versions of a function on the same seeded inputs, and says where their results first differ.

use crate::interp::{self, Budget, Fault};
use crate::ir::{Definition, Module};
use crate::text::TextSize;
use crate::workspace::{Analysis, Document, Encoding, Purpose};

/// What the function at the cursor is compared with.
pub enum Other {
    /// The same definition in another text of the file.
    Version(String),
    /// A definition of the same file, by its name. Of several, the one whose Python scope is nearest.
    Definition(String),
}

struct Side<'a> {
    analysis: &'a Analysis,
    site: usize,
    module: Module,
    noun: &'a str,
}

impl<'a> Side<'a> {
    fn new(analysis: &'a Analysis, site: usize, noun: &'a str) -> Result<Side<'a>, String> {
        match analysis.definitions[site].diagnostics().find(|found| found.is_error()) {
            Some(error) => Err(format!("{noun} has an error: {}", error.message)),
            None => Ok(Side { analysis, site, module: analysis.definitions[site].module(), noun }),
        }
    }

    fn explain(&self, fault: Fault) -> String {
        let place = self.analysis.definitions[self.site].locate(fault.origin);
        let line = place.map(|range| self.analysis.document.position(range.start(), Encoding::Utf32).line + 1);
        format!("in {}, {fault}{}", self.noun, line.map_or(String::new(), |line| format!(" (line {line})")))
    }
}

/// One sentence. An error says why there is no verdict.
pub fn compare(
    analysis: &Analysis,
    site: usize,
    offset: TextSize,
    other: &Other,
    budget: &Budget,
) -> Result<String, String> {
    let (own, path) = (Side::new(analysis, site, "this version")?, &analysis.outline.sites[site].path);
    let reread;
    let other = match other {
        Other::Version(text) => {
            let document = Document::new(text).map_err(|error| error.to_string())?;
            reread = Analysis::new(document, analysis.settings.clone(), Purpose::Batch, Some(analysis));
            let site = reread.outline.sites.iter().position(|site| site.path == *path);
            Side::new(
                &reread,
                site.ok_or_else(|| format!("the other version has no `{}`", path.join("::")))?,
                "the other version",
            )?
        }
        Other::Definition(name) => {
            let named = analysis
                .outline
                .sites
                .iter()
                .enumerate()
                .filter(|(index, other)| *index != site && other.name() == *name);
            let nearest =
                named.max_by_key(|(_, other)| other.path.iter().zip(path).take_while(|(a, b)| a == b).count());
            Side::new(analysis, nearest.ok_or_else(|| format!("this file has no other definition `{name}`"))?.0, name)?
        }
    };
    let lowered = &analysis.definitions[site];
    let at_cursor = lowered.member_at(offset).and_then(|index| lowered.members[index].unit.definition());
    let shared =
        at_cursor.map(Definition::name).filter(|name| other.module.get(name).is_some()).map(|name| name.as_str());
    let function = interp::entry(&own.module, shared)?;
    let inputs = interp::seeded_inputs(function, 0, budget).map_err(|fault| own.explain(fault))?;
    let results = |side: &Side| {
        interp::run(&side.module, interp::entry(&side.module, shared)?, inputs.clone(), budget)
            .map_err(|fault| side.explain(fault))
    };
    Ok(match interp::first_difference(&results(&own)?, &results(&other)?) {
        None => format!("`{}` gives the same results as {} on seeded inputs", function.name(), other.noun),
        Some(difference) => difference.describe("this version", other.noun),
    })
}
