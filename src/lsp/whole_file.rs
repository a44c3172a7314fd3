//! Actions on a whole file, in the protocol's terms.

use tower_lsp::jsonrpc::Result;
use tower_lsp::lsp_types::*;

use super::actions::{Cursor, KIND, failed};
use super::convert::{Abilities, Positions};
use crate::ide::whole_file::FileAction;
use crate::text::counted;
use crate::workspace::Analysis;

impl Cursor {
    pub fn file_actions(&self, analysis: &Analysis, abilities: Abilities) -> Vec<CodeActionOrCommand> {
        let offset = Positions { document: &analysis.document, encoding: abilities.encoding }.offset(self.position);
        let describe = |action: FileAction| {
            let edit =
                if abilities.resolves_edits { None } else { Some(self.file_edit(action, analysis, abilities).ok()?.0) };
            let data = serde_json::to_value(self).ok();
            Some(CodeAction { title: action.title(), kind: Some(KIND), edit, data, ..CodeAction::default() }.into())
        };
        FileAction::all().filter(|action| action.is_offered(analysis, offset)).filter_map(describe).collect()
    }

    /// The edit, and a message if something is left to do by hand.
    pub fn file_edit(
        &self,
        action: FileAction,
        analysis: &Analysis,
        abilities: Abilities,
    ) -> Result<(WorkspaceEdit, Option<String>)> {
        const MOST_LISTED: usize = 5;
        let positions = Positions { document: &analysis.document, encoding: abilities.encoding };
        let migration = action.run(analysis).map_err(failed)?;
        let places = migration.leftovers.iter().take(MOST_LISTED);
        let places: Vec<String> = places
            .map(|left| format!("line {}: {}", positions.range(left.range).start.line + 1, left.reason))
            .collect();
        let count = counted(migration.leftovers.len(), "place is", "places are");
        let message = (!places.is_empty()).then(|| format!("{count} not converted. {}", places.join("; ")));
        Ok((self.workspace_edit(migration.edits, analysis, abilities), message))
    }
}
