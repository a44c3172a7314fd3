//! Code actions in the protocol's terms.

use std::sync::Mutex;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tower_lsp::jsonrpc::{Error, ErrorCode, Result};
use tower_lsp::lsp_types::*;

use super::convert::{Abilities, Positions};
use super::documents::lock;
use crate::ide::actions::{Action, actions_in, with_id};
use crate::ide::history::History;
use crate::rewrite::Declined;
use crate::text::{TextEdit as Edit, TextRange};
use crate::workspace::Analysis;

/// Shows its argument as a message. It lets a client that cannot show a disabled action's reason show it anyway.
pub const SHOW_REASON: &str = "tvmscript.showReason";

/// The client's command that has the user fill in a schedule script's `<placeholder>`, and then applies the script.
pub const APPLY_SCHEDULE: &str = "tvmscript.applySchedule";

pub const KIND: CodeActionKind = CodeActionKind::REFACTOR_REWRITE;

/// The protocol's code for a valid request that could not be carried out.
const REQUEST_FAILED: ErrorCode = ErrorCode::ServerError(-32803);

/// The `data` of a code action.
#[derive(Serialize, Deserialize)]
pub struct Listing {
    #[serde(flatten)]
    pub cursor: Cursor,
    /// An action on a whole file has none.
    pub id: Option<String>,
    /// The code of its refusal, if it is refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    refusal: Option<String>,
}

/// A place in one version of a document.
#[derive(Clone, Serialize, Deserialize)]
pub struct Cursor {
    pub uri: Url,
    pub version: i32,
    pub position: Position,
    /// Where the selection that starts there ends.
    pub end: Option<Position>,
}

pub fn failed(message: String) -> Error {
    Error { code: REQUEST_FAILED, message: message.into(), data: None }
}

/// The error of a refused request, with the refusal's code as its data.
pub fn refused(declined: &Declined, positions: Positions) -> Error {
    Error { data: Some(json!({"refusal": declined.code.name()})), ..failed(explain(declined, positions)) }
}

fn explain(declined: &Declined, positions: Positions) -> String {
    match declined.range {
        Some(range) => format!("{} (line {})", declined.message, positions.range(range).start.line + 1),
        None => declined.message.clone(),
    }
}

impl Cursor {
    fn range(&self, analysis: &Analysis, abilities: Abilities) -> TextRange {
        let positions = Positions { document: &analysis.document, encoding: abilities.encoding };
        let [start, end] =
            [self.position, self.end.unwrap_or(self.position)].map(|position| positions.offset(position));
        TextRange::new(start, end.max(start))
    }

    pub fn list(
        &self,
        analysis: &Analysis,
        abilities: Abilities,
        history: &Mutex<History>,
    ) -> Vec<CodeActionOrCommand> {
        let describe = |action: Action| {
            if let Some(script) = action.prompt() {
                let command = Command::new(action.title.clone(), APPLY_SCHEDULE.into(), Some(vec![script.into()]));
                return CodeAction {
                    title: action.title,
                    kind: Some(KIND),
                    command: Some(command),
                    ..CodeAction::default()
                };
            }
            let edit = (!abilities.resolves_edits && action.refusal.is_none())
                .then(|| self.edit(&action, analysis, abilities, history));
            let code = action.refusal.as_ref().map(|refusal| refusal.code.name().into());
            let data = Listing { cursor: self.clone(), id: Some(action.id), refusal: code };
            let reason = action.refusal.map(|refusal| refusal.message);
            let refusal = reason.or_else(|| Some(edit.as_ref()?.as_ref().err()?.message.to_string()));
            let mut listed = CodeAction {
                title: action.title,
                kind: Some(KIND),
                edit: edit.and_then(Result::ok),
                data: serde_json::to_value(data).ok(),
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
        let offered = actions_in(analysis, self.range(analysis, abilities)).into_iter();
        let mut listed: Vec<CodeAction> =
            offered.filter(|action| abilities.prompts || action.prompt().is_none()).map(describe).collect();
        listed.sort_by_key(|action| {
            action.disabled.is_some() || action.command.as_ref().is_some_and(|own| own.command == SHOW_REASON)
        });
        listed.into_iter().map(CodeActionOrCommand::CodeAction).collect()
    }

    pub fn resolve(
        &self,
        id: &str,
        analysis: &Analysis,
        abilities: Abilities,
        history: &Mutex<History>,
    ) -> Result<WorkspaceEdit> {
        let action = with_id(analysis, self.range(analysis, abilities), id);
        self.edit(&action.ok_or_else(|| failed(format!("{id} is not on offer here")))?, analysis, abilities, history)
    }

    fn edit(
        &self,
        action: &Action,
        analysis: &Analysis,
        abilities: Abilities,
        history: &Mutex<History>,
    ) -> Result<WorkspaceEdit> {
        let positions = Positions { document: &analysis.document, encoding: abilities.encoding };
        let edits = action
            .remembered_edits(analysis, Some(&mut lock(history)))
            .map_err(|declined| refused(&declined, positions))?;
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
