//! Keeps each open notebook as one program. The protocol's types for this are not in lsp-types yet.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use tower_lsp::lsp_types::*;

use super::backend::Backend;
use super::convert::Positions;
use super::documents::{Snapshot, lock};
use crate::text::{TextEdit as Edit, TextRange, size};
use crate::workspace::{CellCode, Cells, Document, Encoding, TooLarge};

/// The server's capability: it wants the Python cells of every notebook.
pub fn capability() -> Value {
    json!({"notebookSelector": [{"notebook": "*", "cells": [{"language": "python"}]}]})
}

#[derive(Clone)]
pub struct Cell {
    pub uri: Url,
    pub version: i32,
    pub document: Document,
    pub source: Arc<str>,
    code: Arc<CellCode>,
}

#[derive(Clone, Default)]
pub struct OpenNotebook {
    pub cells: Vec<Cell>,
    pub program: Cells,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Opened {
    notebook_document: Listed,
    cell_text_documents: Vec<TextDocumentItem>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Changed {
    notebook_document: Listed,
    change: Change,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Closed {
    notebook_document: Listed,
}

#[derive(Deserialize)]
struct Listed {
    uri: Url,
    #[serde(default)]
    cells: Vec<ListedCell>,
}

#[derive(Deserialize)]
struct ListedCell {
    document: Url,
}

#[derive(Deserialize)]
struct Change {
    #[serde(default)]
    cells: CellChanges,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct CellChanges {
    structure: Option<Structure>,
    text_content: Vec<TextChange>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Structure {
    array: Splice,
    #[serde(default)]
    did_open: Vec<TextDocumentItem>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Splice {
    start: usize,
    delete_count: usize,
    #[serde(default)]
    cells: Vec<ListedCell>,
}

#[derive(Deserialize)]
struct TextChange {
    document: VersionedTextDocumentIdentifier,
    changes: Vec<TextDocumentContentChangeEvent>,
}

impl Cell {
    /// A cell in another language keeps its place, and has no code.
    fn new(uri: Url, item: Option<&TextDocumentItem>) -> Result<Cell, TooLarge> {
        let item = item.filter(|item| item.language_id == "python");
        let document = Document::new(item.map_or("", |item| &item.text))?;
        Ok(Cell::of(uri, item.map_or(0, |item| item.version), document))
    }

    fn of(uri: Url, version: i32, document: Document) -> Cell {
        let source: Arc<str> = document.text().into();
        Cell { uri, version, document, code: CellCode::of(&source).into(), source }
    }
}

impl OpenNotebook {
    pub fn index_of(&self, cell: &Url) -> Option<usize> {
        self.cells.iter().position(|own| own.uri == *cell)
    }

    /// Edits of the program as edits of the cells' own texts, if they can be written there.
    pub fn edits_by_cell(&self, edits: &[Edit]) -> Option<BTreeMap<usize, Vec<Edit>>> {
        let mut by_cell: BTreeMap<usize, Vec<Edit>> = BTreeMap::new();
        for edit in edits {
            let (index, own) = self.program.in_cell(edit, |index| &self.cells[index].source)?;
            by_cell.entry(index).or_default().push(own);
        }
        Some(by_cell)
    }

    fn splice(&mut self, Structure { array, did_open }: Structure) -> Result<(), TooLarge> {
        // A cell that has only moved is not opened again.
        let cell = |listed: ListedCell| match did_open.iter().find(|item| item.uri == listed.document) {
            None if let Some(index) = self.index_of(&listed.document) => Ok(self.cells[index].clone()),
            item => Cell::new(listed.document, item),
        };
        let added = array.cells.into_iter().map(cell).collect::<Result<Vec<Cell>, TooLarge>>()?;
        let start = array.start.min(self.cells.len());
        let end = start.saturating_add(array.delete_count).min(self.cells.len());
        self.cells.splice(start..end, added);
        Ok(())
    }

    fn change_text(
        &mut self,
        TextChange { document: id, changes }: TextChange,
        encoding: Encoding,
    ) -> Result<(), TooLarge> {
        let Some(index) = self.index_of(&id.uri) else { return Ok(()) };
        let mut document = self.cells[index].document.clone();
        for change in changes {
            let positions = Positions::new(&document, encoding);
            let range = change.range.map_or(positions.part, |range| positions.text_range(range));
            document.replace(range, &change.text)?;
        }
        self.cells[index] = Cell::of(id.uri, id.version, document);
        Ok(())
    }
}

impl Snapshot {
    fn change_cells(&mut self, changes: CellChanges, encoding: Encoding) -> Result<(), TooLarge> {
        let mut notebook = self.notebook.as_deref().cloned().unwrap_or_default();
        changes.structure.into_iter().try_for_each(|structure| notebook.splice(structure))?;
        changes.text_content.into_iter().try_for_each(|change| notebook.change_text(change, encoding))?;
        let (program, text) = Cells::join(notebook.cells.iter().map(|cell| cell.code.clone()));
        let Edit { range, text } = difference(&self.document.text(), &text);
        self.advance();
        self.replace(range, &text)?;
        self.notebook = Some(OpenNotebook { program, ..notebook }.into());
        Ok(())
    }
}

/// The one edit that makes a text into another, so that the analysis of the rest is reused.
fn difference(old: &str, new: &str) -> Edit {
    let same = |(one, other): &(u8, u8)| one == other;
    let start = old.floor_char_boundary(old.bytes().zip(new.bytes()).take_while(same).count());
    let tail = old[start..].bytes().rev().zip(new[start..].bytes().rev()).take_while(same).count();
    let tail = old.len() - old.ceil_char_boundary(old.len() - tail);
    Edit { range: TextRange::new(size(start), size(old.len() - tail)), text: new[start..new.len() - tail].into() }
}

impl Backend {
    pub async fn did_open_notebook(&self, Opened { notebook_document, cell_text_documents }: Opened) {
        let Listed { uri, cells } = notebook_document;
        self.close(&uri);
        let (settings, problem) = self.settings(&uri);
        lock(&self.documents).insert(uri.clone(), Snapshot::new(Document::default(), 0, settings));
        let structure = Structure { array: Splice { start: 0, delete_count: 0, cells }, did_open: cell_text_documents };
        self.change_notebook(uri, CellChanges { structure: Some(structure), text_content: Vec::new() }).await;
        if let Some(problem) = problem {
            self.client.show_message(MessageType::WARNING, problem).await;
        }
    }

    pub async fn did_change_notebook(&self, Changed { notebook_document, change }: Changed) {
        // Running a cell changes only its data.
        if change.cells.structure.is_some() || !change.cells.text_content.is_empty() {
            self.change_notebook(notebook_document.uri, change.cells).await;
        }
    }

    pub async fn did_close_notebook(&self, Closed { notebook_document }: Closed) {
        let cells = self.parts(&notebook_document.uri);
        self.close(&notebook_document.uri);
        for cell in cells {
            self.push(cell).await;
        }
    }

    async fn change_notebook(&self, uri: Url, changes: CellChanges) {
        let mut gone = self.parts(&uri);
        let encoding = self.abilities().encoding;
        let changed = lock(&self.documents).get_mut(&uri).map(|open| open.change_cells(changes, encoding));
        if let Some(Err(why)) = changed {
            self.give_up(&uri, why).await;
        }
        gone.retain(|cell| *cell != uri && self.snapshot(cell).is_none());
        for cell in gone {
            self.push(cell).await;
        }
        self.push(uri.clone()).await;
        // A client that pulls asks only about the cell that it has changed.
        if self.is_unchanged_after_pause(&uri).await {
            self.check_again([vec![uri], self.look_for_changes()].concat()).await;
        }
    }
}
