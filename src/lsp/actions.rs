//! Code actions in the protocol's terms.

use std::sync::Mutex;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tower_lsp::jsonrpc::{Error, ErrorCode, Result};
use tower_lsp::lsp_types::*;

use super::documents::lock;
use super::request::Request;
use crate::ide::actions::{Action, actions_in, with_id};
use crate::ide::history::History;
use crate::rewrite::Declined;
use crate::text::TextRange;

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

impl Request<'_> {
    /// The error of a refused request, with the refusal's code as its data.
    pub fn refused(&self, declined: &Declined) -> Error {
        let place = declined.range.map_or(String::new(), |range| format!(" (line {})", self.line_number(range)));
        Error { data: Some(json!({"refusal": declined.code.name()})), ..failed(format!("{}{place}", declined.message)) }
    }

    pub fn cursor(&self, range: Range) -> Cursor {
        let version = self.version.unwrap_or_default();
        Cursor { uri: self.uri.clone(), version, position: range.start, end: Some(range.end) }
    }

    fn selection(&self, cursor: &Cursor) -> TextRange {
        let start = self.positions().offset(cursor.position);
        let end = cursor.end.map_or(start, |end| self.positions().offset(end));
        TextRange::new(start, end.max(start))
    }

    pub fn actions(&self, cursor: &Cursor, history: &Mutex<History>) -> Vec<CodeActionOrCommand> {
        let abilities = self.abilities;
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
            let edit =
                (!abilities.resolves_edits && action.refusal.is_none()).then(|| self.action_edit(&action, history));
            let code = action.refusal.as_ref().map(|refusal| refusal.code.name().into());
            let data = Listing { cursor: cursor.clone(), id: Some(action.id), refusal: code };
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
        let offered = actions_in(self.analysis, self.selection(cursor)).into_iter();
        let mut listed: Vec<CodeAction> =
            offered.filter(|action| abilities.prompts || action.prompt().is_none()).map(describe).collect();
        listed.sort_by_key(|action| {
            action.disabled.is_some() || action.command.as_ref().is_some_and(|own| own.command == SHOW_REASON)
        });
        listed.into_iter().map(CodeActionOrCommand::CodeAction).collect()
    }

    pub fn resolve(&self, cursor: &Cursor, id: &str, history: &Mutex<History>) -> Result<WorkspaceEdit> {
        let action = with_id(self.analysis, self.selection(cursor), id);
        self.action_edit(&action.ok_or_else(|| failed(format!("{id} is not on offer here")))?, history)
    }

    fn action_edit(&self, action: &Action, history: &Mutex<History>) -> Result<WorkspaceEdit> {
        let edits = action.remembered_edits(self.analysis, Some(&mut lock(history)));
        let edits = edits.map_err(|declined| self.refused(&declined))?;
        if edits.is_empty() {
            return Err(failed("nothing changes unless Python values are assumed that no `assert` can state".into()));
        }
        self.workspace_edit(&edits)
    }
}
