//! Runs two versions of a function on the same seeded inputs, and says how their results differ.

use crate::interp::{self, Budget, Draw, Fault, Tolerance, Trial, Verdict, Version};
use crate::ir::{Definition, Module, Origin, equal};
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

    fn line(&self, origin: Origin) -> Option<u32> {
        let range = self.analysis.definitions[self.site].locate(origin)?;
        Some(self.analysis.document.position(range.start(), Encoding::Utf32).line + 1)
    }

    fn explain(&self, fault: &Fault, sizes: &str) -> String {
        let line = self.line(fault.origin).map_or(String::new(), |line| format!(" (line {line})"));
        let other =
            fault.other_place().and_then(|(origin, words)| Some(format!("; {words} at line {}", self.line(origin)?)));
        format!("in {}, {fault}{sizes}{line}{}", self.noun, other.unwrap_or_default())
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
    let cannot_tell = |why: &str| format!("cannot tell whether the results are equal: {why}");
    if equal::same(&own.module, &other.module) {
        return Err(cannot_tell(&format!("this version and {} are the same program", other.noun)));
    }
    let sides = [&own, &other];
    let [first, second] = sides
        .map(|side| interp::entry(&side.module, shared).map(|function| Version { module: &side.module, function }));
    let versions = [first?, second?];
    let trial = Trial { versions, names: [own.noun, other.noun], tolerance: Tolerance::default(), budget };
    match trial.on_draws(&Draw::default()) {
        Verdict::Equal(inputs) => {
            Ok(format!("`{}` gives the same results as {} {inputs}", versions[0].function.name(), other.noun))
        }
        Verdict::Different(how) => Ok(how),
        Verdict::CannotTell(why) => Err(cannot_tell(&why)),
        Verdict::Stopped(side, fault, sizes) => Err(sides[side].explain(&fault, &sizes)),
    }
}
