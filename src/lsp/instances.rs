//! The lens that shows which instance of a definition is in use, and the choice of another.

use serde_json::Value;
use tower_lsp::jsonrpc::{Error, Result};
use tower_lsp::lsp_types::*;

use super::actions::Cursor;
use super::assertions::lens_title;
use super::backend::Backend;
use super::documents::lock;
use super::request::Request;
use crate::ide::instances::{self, Lens};

pub const PICK_INSTANCE: &str = "tvmscript.pickInstance";

impl Request<'_> {
    pub fn instance_lenses(&self) -> Vec<CodeLens> {
        let describe = |lens: Lens| {
            let range = self.positions().range(lens.range);
            let cursor = serde_json::json!({ "uri": self.uri, "version": self.version, "position": range.start });
            CodeLens {
                range,
                command: Some(Command::new(lens_title(&lens.title), PICK_INSTANCE.into(), Some(vec![cursor]))),
                data: None,
            }
        };
        instances::lenses(self.analysis).into_iter().filter(|lens| self.shows(lens.range)).map(describe).collect()
    }
}

impl Backend {
    /// Uses the instance of a label for the definition at a cursor. Without a label, the user is asked for one.
    pub(super) async fn pick_instance(&self, cursor: &Value, label: Option<&str>) -> Result<Option<Value>> {
        let cursor: Cursor =
            serde_json::from_value(cursor.clone()).map_err(|error| Error::invalid_params(error.to_string()))?;
        let snapshot = self
            .snapshot(&cursor.uri)
            .filter(|open| open.version == cursor.version)
            .ok_or_else(Error::content_modified)?;
        let found = snapshot.clone().ask(cursor.uri, self.abilities(), move |request| {
            let analysis = request.analysis;
            let site = analysis.site_at(request.positions().offset(cursor.position));
            Ok(site.map(|site| (analysis.outline.sites[site].path.clone(), instances::labels(analysis, site))))
        });
        let Some((path, labels)) = found.await? else { return Ok(None) };
        let chosen = match label {
            Some(label) => Some(label.to_string()),
            None => {
                let choices = labels
                    .iter()
                    .map(|label| MessageActionItem { title: label.to_string(), properties: Default::default() });
                let answer = self.client.show_message_request(
                    MessageType::INFO,
                    "Read this definition as in:",
                    Some(choices.collect()),
                );
                answer.await?.map(|item| item.title)
            }
        };
        let Some(label) = labels.into_iter().find(|label| Some(label.as_str()) == chosen.as_deref()) else {
            return Ok(None);
        };
        let mut changed = Vec::new();
        for (uri, open) in lock(&self.documents).iter_mut().filter(|(_, open)| open.is_same_document(&snapshot)) {
            open.advance();
            open.settings.choices.picked.retain(|(known, _)| *known != path);
            open.settings.choices.picked.push((path.clone(), label.clone()));
            changed.push(uri.clone());
        }
        self.check_again(changed).await;
        Ok(None)
    }
}
