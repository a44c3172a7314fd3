//! The cells of a notebook as one program, and the way back from that to a cell.

use std::sync::Arc;

use super::ipython::{CellCode, UNKNOWN_USE};
use crate::text::{TextEdit, TextRange, TextSize, lines, size};

/// A statement between two cells. It keeps their comments, and what is inserted beside a line, apart.
pub(super) const CELL_BREAK: &str = "pass; 'next cell'\n";

#[derive(Clone, Default)]
pub struct Cells {
    /// Each with where it starts in the program.
    cells: Vec<(TextSize, Arc<CellCode>)>,
}

impl Cells {
    /// Also gives the program's text.
    pub fn join(codes: impl IntoIterator<Item = Arc<CellCode>>) -> (Cells, String) {
        let mut cells = Vec::new();
        let mut program = String::new();
        for code in codes {
            if !cells.is_empty() {
                program.push_str(CELL_BREAK);
            }
            program.push_str(code.header);
            cells.push((size(program.len()), code.clone()));
            program.push_str(&code.text);
        }
        (Cells { cells }, program)
    }

    /// A cell in the program, without the terminator that was added to it.
    pub fn range(&self, index: usize) -> TextRange {
        let (start, code) = &self.cells[index];
        TextRange::at(*start, size(code.text.len() - 1))
    }

    pub fn index_at(&self, offset: TextSize) -> Option<usize> {
        self.cells.partition_point(|(start, _)| *start <= offset).checked_sub(1)
    }

    /// Where the commands start whose code is run but is not in the program, each with the names in that code.
    pub fn hidden_code(&self) -> Vec<(TextRange, &str)> {
        let mut found = Vec::new();
        for (start, code) in &self.cells {
            let mut line_start = *start;
            for line in lines(&code.text) {
                if let Some((_, names)) = line.split_once(UNKNOWN_USE) {
                    found.push((TextRange::empty(line_start), names));
                }
                line_start += TextSize::of(line);
            }
        }
        found
    }

    /// An edit of the program as one of a cell's source. Absent if it changes a command, or more than one cell.
    pub fn in_cell<'s>(&self, edit: &TextEdit, source: impl FnOnce(usize) -> &'s str) -> Option<(usize, TextEdit)> {
        let index = self.index_at(edit.range.start())?;
        let (start, code) = &self.cells[index];
        let source = source(index);
        let range = Some(edit.range - *start).filter(|range| range.end() <= TextSize::of(&code.text))?;
        let mut moved = [range.start(), range.end()];
        let mut line_start = TextSize::default();
        for (number, (python, written)) in lines(&code.text).zip(lines(source)).enumerate() {
            let line = TextRange::at(line_start, TextSize::of(python));
            line_start = line.end();
            if !code.rewritten.contains(&number) {
                continue;
            }
            if range.start() < line.end() && line.start() < range.end() {
                return None;
            }
            if line.end() <= range.start() {
                moved = moved.map(|offset| offset + TextSize::of(written) - line.len());
            }
        }
        let end = TextSize::of(source);
        // The last line has a terminator only in the program.
        let text = match moved.map(|offset| offset > end) {
            [false, true] => edit.text.strip_suffix('\n').unwrap_or(&edit.text).into(),
            [true, true] if !edit.text.is_empty() => format!("\n{}", edit.text.trim_end_matches(['\r', '\n'])),
            _ => edit.text.clone(),
        };
        Some((index, TextEdit { range: TextRange::new(moved[0].min(end), moved[1].min(end)), text }))
    }
}
