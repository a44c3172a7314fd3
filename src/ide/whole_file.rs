//! Actions on a whole file. They are offered above its first definition and on decorators.

use super::mentions::line_at;
use crate::dialect::Dialect;
use crate::migrate::{self, Migration};
use crate::text::TextSize;
use crate::workspace::Analysis;

#[derive(Clone, Copy)]
pub enum FileAction {
    Migrate,
    MakeImportable,
}

impl FileAction {
    pub const ALL: [FileAction; 2] = [FileAction::Migrate, FileAction::MakeImportable];

    pub fn title(self) -> String {
        match self {
            FileAction::Migrate => format!("Migrate this file to TVM {}", Dialect::default().release()),
            FileAction::MakeImportable => "Make this dump importable".into(),
        }
    }

    pub fn is_offered(self, analysis: &Analysis, offset: TextSize) -> bool {
        let sites = &analysis.outline.sites;
        let on_decorator =
            |site: usize| line_at(sites[site].suite(), offset).is_some_and(|line| line.line().is_decorator());
        let is_here = sites.first().is_some_and(|first| offset < first.range.start())
            || analysis.site_at(offset).is_some_and(on_decorator);
        is_here
            && match self {
                FileAction::Migrate => migrate::is_outdated(analysis),
                FileAction::MakeImportable => migrate::is_dump(analysis),
            }
    }

    pub fn run(self, analysis: &Analysis) -> Result<Migration, String> {
        match self {
            FileAction::Migrate => migrate::migrate(analysis, Dialect::default().release()),
            FileAction::MakeImportable => Ok(Migration { edits: migrate::importable(analysis), leftovers: Vec::new() }),
        }
    }
}
