//! Code actions in the protocol's terms.

use serde::{Deserialize, Serialize};
use tower_lsp::jsonrpc::{Error, ErrorCode, Result};
use tower_lsp::lsp_types::*;

use super::convert::{Abilities, Positions};
use crate::ide::actions::{Action, actions};
use crate::rewrite::Declined;
use crate::text::TextEdit as Edit;
use crate::workspace::Analysis;

/// Shows its argument as a message. It lets a client that cannot show a disabled action's reason show it anyway.
pub const SHOW_REASON: &str = "tvmscript.showReason";

pub const KIND: CodeActionKind = CodeActionKind::REFACTOR_REWRITE;

/// The protocol's code for a valid request that could not be carried out.
const REQUEST_FAILED: ErrorCode = ErrorCode::ServerError(-32803);

/// A place in one version of a document. With its title, this finds an action again.
#[derive(Serialize, Deserialize)]
pub struct Cursor {
    pub uri: Url,
    pub version: i32,
    pub position: Position,
}

pub fn failed(message: String) -> Error {
    Error { code: REQUEST_FAILED, message: message.into(), data: None }
}

pub fn explain(declined: &Declined, positions: Positions) -> String {
    match declined.range {
        Some(range) => format!("{} (line {})", declined.message, positions.range(range).start.line + 1),
        None => declined.message.clone(),
    }
}

impl Cursor {
    fn actions(&self, analysis: &Analysis, abilities: Abilities) -> Vec<Action> {
        actions(
            analysis,
            Positions { document: &analysis.document, encoding: abilities.encoding }.offset(self.position),
        )
    }

    pub fn list(&self, analysis: &Analysis, abilities: Abilities) -> Vec<CodeActionOrCommand> {
        let describe = |action: Action| {
            let edit = (!abilities.resolves_edits && action.refusal.is_none())
                .then(|| self.edit(&action, analysis, abilities));
            let refusal = action.refusal.or_else(|| Some(edit.as_ref()?.as_ref().err()?.message.to_string()));
            let mut listed = CodeAction {
                title: action.title,
                kind: Some(KIND),
                edit: edit.and_then(Result::ok),
                data: serde_json::to_value(self).ok(),
                ..CodeAction::default()
            };
            match refusal {
                Some(reason) if abilities.disabled_actions => listed.disabled = Some(CodeActionDisabled { reason }),
                Some(reason) => {
                    let reason = format!("{} is refused: {reason}", listed.title);
                    listed.title = listed.title.replacen(": ", ": why not ", 1) + "?";
                    (listed.command, listed.data) =
                        (Some(Command::new(listed.title.clone(), SHOW_REASON.into(), Some(vec![reason.into()]))), None);
                }
                None => {}
            }
            listed
        };
        let mut listed: Vec<CodeAction> = self.actions(analysis, abilities).into_iter().map(describe).collect();
        listed.sort_by_key(|action| action.disabled.is_some() || action.command.is_some());
        listed.into_iter().map(CodeActionOrCommand::CodeAction).collect()
    }

    pub fn resolve(&self, title: &str, analysis: &Analysis, abilities: Abilities) -> Result<WorkspaceEdit> {
        let action = self.actions(analysis, abilities).into_iter().find(|action| action.title == title);
        self.edit(&action.ok_or_else(|| failed(format!("{title} is not on offer here")))?, analysis, abilities)
    }

    fn edit(&self, action: &Action, analysis: &Analysis, abilities: Abilities) -> Result<WorkspaceEdit> {
        let positions = Positions { document: &analysis.document, encoding: abilities.encoding };
        let edits = action.edits(analysis).map_err(|declined| failed(explain(&declined, positions)))?;
        if edits.is_empty() {
            return Err(failed("nothing changes while the Python constants that it depends on stay symbolic".into()));
        }
        Ok(self.workspace_edit(edits, analysis, abilities))
    }

    pub fn workspace_edit(&self, edits: Vec<Edit>, analysis: &Analysis, abilities: Abilities) -> WorkspaceEdit {
        let positions = Positions { document: &analysis.document, encoding: abilities.encoding };
        let edits = edits.into_iter().map(|edit| positions.edit(edit)).collect();
        abilities.workspace_edit(self.uri.clone(), self.version, edits)
    }
}
