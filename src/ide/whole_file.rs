//! Actions on a whole file. In Python they are offered above its first definition and on decorators.

use super::mentions::line_at;
use crate::dialect::Dialect;
use crate::migrate::{self, Migration};
use crate::passes::{self, Pass};
use crate::rewrite;
use crate::text::TextSize;
use crate::workspace::Analysis;

#[derive(Clone, Copy)]
pub enum FileAction {
    Migrate,
    MakeImportable,
    Relay(&'static Pass),
}

impl FileAction {
    pub fn all() -> impl Iterator<Item = FileAction> {
        [FileAction::Migrate, FileAction::MakeImportable].into_iter().chain(passes::RELAY.iter().map(FileAction::Relay))
    }

    pub fn title(self) -> String {
        match self {
            FileAction::Migrate => format!("Migrate this file to TVM {}", Dialect::default().release()),
            FileAction::MakeImportable => "Make this dump importable".into(),
            FileAction::Relay(pass) => format!("{}: run it on this Relay file", pass.name),
        }
    }

    pub fn is_offered(self, analysis: &Analysis, offset: TextSize) -> bool {
        let sites = &analysis.outline.sites;
        let on_decorator =
            |site: usize| line_at(sites[site].suite(), offset).is_some_and(|line| line.line().is_decorator());
        let is_here = sites.first().is_some_and(|first| offset < first.range.start())
            || analysis.site_at(offset).is_some_and(on_decorator);
        match self {
            FileAction::Migrate => is_here && migrate::is_outdated(analysis),
            FileAction::MakeImportable => is_here && migrate::is_dump(analysis),
            FileAction::Relay(_) => analysis.relay.as_ref().is_some_and(|file| file.diagnostics.is_empty()),
        }
    }

    pub fn run(self, analysis: &Analysis) -> Result<Migration, String> {
        match self {
            FileAction::Migrate => migrate::migrate(analysis, Dialect::default().release()),
            FileAction::MakeImportable => Ok(Migration { edits: migrate::importable(analysis), leftovers: Vec::new() }),
            FileAction::Relay(pass) => {
                let file = analysis.relay.as_ref().ok_or("this is no Relay file")?;
                let edits = rewrite::relay::edits(&analysis.document.text(), file, pass)
                    .map_err(|declined| declined.message)?;
                if edits.is_empty() {
                    Err(format!("{} has nothing to change", pass.name))
                } else {
                    Ok(Migration { edits, leftovers: Vec::new() })
                }
            }
        }
    }
}
