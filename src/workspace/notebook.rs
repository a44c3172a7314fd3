//! A Jupyter notebook as one Python text, and edits of that text as a change of the notebook.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::cells::Cells;
use super::ipython::CellCode;
use crate::text::{TextEdit, TextRange, TextSize, apply_edits, range};

#[derive(Deserialize)]
struct Stored<'a> {
    #[serde(borrow)]
    cells: Vec<StoredCell<'a>>,
}

#[derive(Deserialize)]
struct StoredCell<'a> {
    cell_type: String,
    #[serde(borrow)]
    source: &'a RawValue,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "the source of a cell must be a string or a list of them")]
enum Lines {
    One(String),
    Many(Vec<String>),
}

struct Cell {
    /// Among all cells, from 1.
    number: usize,
    source: String,
    /// Of its `source` in the JSON.
    stored: TextRange,
}

pub struct Notebook {
    pub json: String,
    cells: Vec<Cell>,
    pub program: Cells,
}

impl Notebook {
    /// Also gives the Python of its cells.
    pub fn read(json: String) -> serde_json::Result<(Notebook, String)> {
        let stored: Stored = serde_json::from_str(json.trim_start_matches('\u{feff}'))?;
        let mut cells = Vec::new();
        for (cell, number) in stored.cells.iter().zip(1..).filter(|(cell, _)| cell.cell_type == "code") {
            let source = match serde_json::from_str(cell.source.get())? {
                Lines::One(text) => text,
                Lines::Many(lines) => lines.concat(),
            };
            let offset = cell.source.get().as_ptr().addr() - json.as_ptr().addr();
            cells.push(Cell { number, source, stored: range(offset, offset + cell.source.get().len()) });
        }
        let (program, code) = Cells::join(cells.iter().map(|cell| CellCode::of(&cell.source).into()));
        Ok((Notebook { json, cells, program }, code))
    }

    /// The number of the cell that holds an offset of the Python text, and where that cell starts.
    pub fn cell_at(&self, offset: TextSize) -> Option<(usize, TextSize)> {
        let index = self.program.index_at(offset)?;
        Some((self.cells[index].number, self.program.range(index).start()))
    }

    /// The JSON, in which only the sources of the edited cells are written anew. Commands are left as they are.
    pub fn edited(&self, edits: &[TextEdit]) -> String {
        let mut by_cell: Vec<Vec<TextEdit>> = vec![Vec::new(); self.cells.len()];
        for edit in edits {
            if let Some((index, own)) = self.program.in_cell(edit, |index| &self.cells[index].source) {
                by_cell[index].push(own);
            }
        }
        let changed = self.cells.iter().zip(by_cell).filter(|(_, own)| !own.is_empty()).map(|(cell, own)| TextEdit {
            range: cell.stored,
            text: stored_like(&self.json[cell.stored], &apply_edits(&cell.source, &own)),
        });
        apply_edits(&self.json, &changed.collect::<Vec<_>>())
    }
}

/// A source in the form of the old one: a string, or a list of lines with the same spacing.
fn stored_like(old: &str, source: &str) -> String {
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    let Some(inside) = old.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) else { return quoted(source) };
    let (before, after) = (&inside[..inside.len() - inside.trim_start().len()], &inside[inside.trim_end().len()..]);
    format!(
        "[{before}{}{after}]",
        source.split_inclusive('\n').map(quoted).collect::<Vec<_>>().join(&format!(",{before}"))
    )
}
