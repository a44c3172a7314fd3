//! A question about one version of a document, which may be a cell of a notebook.

use std::sync::Arc;

use tower_lsp::jsonrpc::Result;
use tower_lsp::lsp_types::{Location, Url, WorkspaceEdit};

use super::actions::failed;
use super::convert::{Abilities, DocumentEdits, Positions};
use super::notebooks::OpenNotebook;
use crate::text::{TextEdit, TextRange, apply_edits};
use crate::workspace::Analysis;

pub struct Request<'a> {
    /// For a cell, that of its whole notebook.
    pub analysis: &'a Analysis,
    pub uri: Url,
    /// Absent for a file that is not open.
    pub version: Option<i32>,
    pub abilities: Abilities,
    pub notebook: Option<Arc<OpenNotebook>>,
}

impl Request<'_> {
    /// Positions in the document that is asked about.
    pub fn positions(&self) -> Positions<'_> {
        let whole = Positions::new(&self.analysis.document, self.abilities.encoding);
        let cell =
            self.notebook.as_ref().and_then(|notebook| Some(notebook.program.range(notebook.index_of(&self.uri)?)));
        cell.map_or(whole, |cell| whole.within(cell))
    }

    /// Whether a range starts in the document that is asked about, and not in another cell.
    pub fn shows(&self, range: TextRange) -> bool {
        self.notebook.is_none() || self.positions().part.contains_inclusive(range.start())
    }

    /// A range, in whichever cell it is.
    pub fn location(&self, range: TextRange) -> Location {
        let cell =
            self.notebook.as_ref().and_then(|notebook| Some((notebook, notebook.program.index_at(range.start())?)));
        match cell {
            Some((notebook, index)) => {
                let positions = self.positions().within(notebook.program.range(index));
                Location::new(notebook.cells[index].uri.clone(), positions.range(range))
            }
            None => Location::new(self.uri.clone(), self.positions().range(range)),
        }
    }

    /// The line of a range as the user counts it.
    pub fn line_number(&self, range: TextRange) -> u32 {
        self.location(range).range.start.line + 1
    }

    pub fn document_edits(&self, edits: &[TextEdit]) -> Result<Vec<DocumentEdits>> {
        let Some(notebook) = &self.notebook else {
            let positions = self.positions();
            let edits = edits.iter().map(|edit| positions.edit(edit.clone())).collect();
            return Ok(vec![DocumentEdits { uri: self.uri.clone(), version: self.version, edits }]);
        };
        let describe = |(index, edits): (usize, Vec<TextEdit>)| {
            let cell = &notebook.cells[index];
            let positions = Positions::new(&cell.document, self.abilities.encoding);
            let edits = edits.into_iter().map(|edit| positions.edit(edit)).collect();
            DocumentEdits { uri: cell.uri.clone(), version: Some(cell.version), edits }
        };
        let by_cell =
            notebook.edits_by_cell(edits).ok_or_else(|| failed("it would change a line of IPython's own".into()))?;
        Ok(by_cell.into_iter().map(describe).collect())
    }

    pub fn workspace_edit(&self, edits: &[TextEdit]) -> Result<WorkspaceEdit> {
        Ok(self.abilities.workspace_edit(self.document_edits(edits)?))
    }

    /// The text of the document that is asked about, after some edits.
    pub fn edited_text(&self, edits: &[TextEdit]) -> String {
        let cell = self.notebook.as_ref().and_then(|notebook| Some((notebook, notebook.index_of(&self.uri)?)));
        let Some((notebook, index)) = cell else { return apply_edits(&self.analysis.document.text(), edits) };
        let own = notebook.edits_by_cell(edits).and_then(|mut by_cell| by_cell.remove(&index));
        apply_edits(&notebook.cells[index].source, &own.unwrap_or_default())
    }
}
