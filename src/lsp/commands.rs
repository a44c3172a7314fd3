//! The commands that a client can ask the server to execute.

use serde_json::Value;
use tower_lsp::jsonrpc::{Error, Result};
use tower_lsp::lsp_types::{ExecuteCommandParams, MessageType};

use super::actions::SHOW_REASON;
use super::backend::Backend;

pub const NAMES: &[&str] = &[SHOW_REASON];

pub async fn execute(backend: &Backend, params: ExecuteCommandParams) -> Result<Option<Value>> {
    match (params.command.as_str(), &params.arguments[..]) {
        (SHOW_REASON, [Value::String(reason)]) => backend.client.show_message(MessageType::WARNING, reason).await,
        _ => return Err(Error::invalid_params(format!("unknown command or arguments: {}", params.command))),
    }
    Ok(None)
}
