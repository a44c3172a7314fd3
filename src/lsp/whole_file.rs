//! Actions on a whole file, in the protocol's terms.

use tower_lsp::jsonrpc::Result;
use tower_lsp::lsp_types::*;

use super::actions::{Cursor, KIND, failed};
use super::request::Request;
use crate::ide::whole_file::FileAction;
use crate::text::counted;

impl Request<'_> {
    pub fn file_actions(&self, cursor: &Cursor) -> Vec<CodeActionOrCommand> {
        let offset = self.positions().offset(cursor.position);
        let describe = |action: FileAction| {
            let edit = if self.abilities.resolves_edits { None } else { Some(self.file_edit(action).ok()?.0) };
            let data = serde_json::to_value(cursor).ok();
            Some(CodeAction { title: action.title(), kind: Some(KIND), edit, data, ..CodeAction::default() }.into())
        };
        FileAction::all().filter(|action| action.is_offered(self.analysis, offset)).filter_map(describe).collect()
    }

    /// The edit, and a message if something is left to do by hand.
    pub fn file_edit(&self, action: FileAction) -> Result<(WorkspaceEdit, Option<String>)> {
        const MOST_LISTED: usize = 5;
        let migration = action.run(self.analysis).map_err(failed)?;
        let places = migration.leftovers.iter().take(MOST_LISTED);
        let places: Vec<String> =
            places.map(|left| format!("line {}: {}", self.line_number(left.range), left.reason)).collect();
        let count = counted(migration.leftovers.len(), "place is", "places are");
        let message = (!places.is_empty()).then(|| format!("{count} not converted. {}", places.join("; ")));
        Ok((self.workspace_edit(&migration.edits)?, message))
    }
}
