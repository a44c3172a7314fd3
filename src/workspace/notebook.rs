//! A Jupyter notebook as one Python text, and edits of that text as a change of the notebook.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::text::{TextEdit, TextRange, TextSize, apply_edits, lines, range, size};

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
    /// Where it starts in the Python text.
    start: TextSize,
}

pub struct Notebook {
    pub json: String,
    cells: Vec<Cell>,
}

/// Cell magics whose body is Python.
const PYTHON_MAGICS: [&str; 4] = ["%%time", "%%capture", "%%prun", "%%debug"];

impl Notebook {
    /// Also gives the code of its cells, with IPython's own commands turned into comments of the same length.
    pub fn read(json: String) -> serde_json::Result<(Notebook, String)> {
        let (mut cells, mut code) = (Vec::new(), String::new());
        let stored: Stored = serde_json::from_str(json.trim_start_matches('\u{feff}'))?;
        for (cell, number) in stored.cells.iter().zip(1..).filter(|(cell, _)| cell.cell_type == "code") {
            let source = match serde_json::from_str(cell.source.get())? {
                Lines::One(text) => text,
                Lines::Many(lines) => lines.concat(),
            };
            if source.starts_with("%%") && !PYTHON_MAGICS.iter().any(|magic| source.starts_with(magic)) {
                continue;
            }
            let (offset, start) = (cell.source.get().as_ptr().addr() - json.as_ptr().addr(), size(code.len()));
            for line in lines(&source) {
                // An operator that starts a line has a space after it.
                let command = line.trim_start().strip_prefix(['%', '!']).filter(|rest| !rest.starts_with([' ', '=']));
                code.extend(command.map_or([line, "", ""], |rest| [&line[..line.len() - rest.len() - 1], "#", rest]));
            }
            code.push('\n');
            cells.push(Cell { number, source, stored: range(offset, offset + cell.source.get().len()), start });
        }
        Ok((Notebook { json, cells }, code))
    }

    /// The number of the cell that holds an offset of the Python text, and where that cell starts.
    pub fn cell_at(&self, offset: TextSize) -> Option<(usize, TextSize)> {
        let cell = &self.cells[self.cells.partition_point(|cell| cell.start <= offset).checked_sub(1)?];
        Some((cell.number, cell.start))
    }

    /// The JSON, in which only the sources of the edited cells are written anew.
    pub fn edited(&self, edits: &[TextEdit]) -> String {
        let changed = |cell: &Cell| {
            let whole = TextRange::at(cell.start, TextSize::of(&cell.source));
            let first = edits.partition_point(|edit| edit.range.start() < cell.start);
            let own = edits[first..].iter().take_while(|edit| edit.range.start() <= whole.end());
            let clipped =
                |edit: &TextEdit| Some(TextEdit { range: edit.range.intersect(whole)? - cell.start, ..edit.clone() });
            let own: Vec<TextEdit> = own.filter_map(clipped).collect();
            let text =
                (!own.is_empty()).then(|| stored_like(&self.json[cell.stored], &apply_edits(&cell.source, &own)))?;
            Some(TextEdit { range: cell.stored, text })
        };
        apply_edits(&self.json, &self.cells.iter().filter_map(changed).collect::<Vec<_>>())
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
