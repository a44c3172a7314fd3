//! A text with its syntax, and positions in it.

use std::borrow::Cow;

use ropey::Rope;

use crate::syntax::Tree;
use crate::text::{MAX_FILE_BYTES, TextEdit, TextRange, TextSize, size};

/// What a column counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Utf8,
    Utf16,
    Utf32,
}

/// Both count from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LineColumn {
    pub line: u32,
    pub column: u32,
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the file is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20)]
pub struct TooLarge;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Language {
    #[default]
    Python,
    Relay,
}

impl Language {
    pub fn of_path(path: &str) -> Language {
        let is_relay =
            |(_, extension): (&str, &str)| ["relay", "rly"].iter().any(|own| extension.eq_ignore_ascii_case(own));
        if path.rsplit_once('.').is_some_and(is_relay) { Language::Relay } else { Language::Python }
    }
}

/// One version of a file. Cloning is cheap, so a clone serves as a snapshot.
#[derive(Clone, Default)]
pub struct Document {
    text: Rope,
    /// Empty for Relay, which is parsed whole.
    tree: Tree,
    pub language: Language,
}

impl Document {
    pub fn new(text: &str) -> Result<Document, TooLarge> {
        Document::of(Language::Python, text)
    }

    pub fn of(language: Language, text: &str) -> Result<Document, TooLarge> {
        const WORTH_TWO_THREADS: usize = 1 << 18;
        let (text, tree) = match text.len() {
            length if length > MAX_FILE_BYTES => return Err(TooLarge),
            _ if language == Language::Relay => (Rope::from_str(text), Tree::default()),
            WORTH_TWO_THREADS.. => rayon::join(|| Rope::from_str(text), || Tree::parse(text)),
            _ => (Rope::from_str(text), Tree::parse(text)),
        };
        Ok(Document { text, tree, language })
    }

    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    pub fn end(&self) -> TextSize {
        size(self.text.len_bytes())
    }

    pub fn text(&self) -> Cow<'_, str> {
        self.text.slice(..).into()
    }

    pub fn slice(&self, range: TextRange) -> Cow<'_, str> {
        self.text.byte_slice(std::ops::Range::<usize>::from(range)).into()
    }

    pub fn replace(&mut self, range: TextRange, text: &str) -> Result<(), TooLarge> {
        if self.text.len_bytes() - usize::from(range.len()) + text.len() > MAX_FILE_BYTES {
            return Err(TooLarge);
        }
        let start = self.text.byte_to_char(range.start().into());
        self.text.remove(start..self.text.byte_to_char(range.end().into()));
        self.text.insert(start, text);
        if self.language == Language::Python {
            self.tree = self.tree.edited(&self.text, range, TextSize::of(text));
        }
        Ok(())
    }

    /// The document after edits that are sorted and do not overlap.
    pub fn edited(&self, edits: &[TextEdit]) -> Result<Document, TooLarge> {
        // Each replacement rebuilds the path to it, so many are better done as one.
        const ONE_BY_ONE: usize = 16;
        let mut document = self.clone();
        if let [first, .., last] = edits
            && edits.len() > ONE_BY_ONE
        {
            let range = first.range.cover(last.range);
            let within: Vec<_> = edits
                .iter()
                .map(|edit| TextEdit { range: edit.range - range.start(), text: edit.text.clone() })
                .collect();
            document.replace(range, &crate::text::apply_edits(&self.slice(range), &within))?;
        } else {
            edits.iter().rev().try_for_each(|edit| document.replace(edit.range, &edit.text))?;
        }
        Ok(document)
    }

    /// The physical line that holds an offset, with its terminator.
    pub fn line_at(&self, offset: TextSize) -> TextRange {
        self.line(self.text.byte_to_line(offset.min(self.end()).into()))
    }

    fn line(&self, line: usize) -> TextRange {
        crate::text::range(self.text.line_to_byte(line), self.text.line_to_byte(line + 1))
    }

    pub fn position(&self, offset: TextSize, encoding: Encoding) -> LineColumn {
        let byte = usize::from(offset.min(self.end()));
        if self.text.len_bytes() == self.text.len_chars() {
            let line = self.text.byte_to_line(byte);
            return LineColumn { line: line as u32, column: (byte - self.text.line_to_byte(line)) as u32 };
        }
        let at = self.text.byte_to_char(byte);
        let line = self.text.char_to_line(at);
        let before = self.text.slice(self.text.line_to_char(line)..at);
        let column = match encoding {
            Encoding::Utf8 => before.len_bytes(),
            Encoding::Utf16 => before.len_utf16_cu(),
            Encoding::Utf32 => before.len_chars(),
        };
        LineColumn { line: line as u32, column: column as u32 }
    }

    /// A position past the end of its line, or of the text, stands for that end.
    pub fn offset(&self, position: LineColumn, encoding: Encoding) -> TextSize {
        let Some(line) = self.text.get_line(position.line as usize) else {
            return self.end();
        };
        let terminator =
            line.chars_at(line.len_chars()).reversed().take_while(|last| matches!(last, '\r' | '\n')).count();
        let (line, column) = (line.slice(..line.len_chars() - terminator), position.column as usize);
        let chars = match encoding {
            Encoding::Utf8 => line.byte_to_char(column.min(line.len_bytes())),
            Encoding::Utf16 => line.utf16_cu_to_char(column.min(line.len_utf16_cu())),
            Encoding::Utf32 => column.min(line.len_chars()),
        };
        size(self.text.line_to_byte(position.line as usize) + line.char_to_byte(chars))
    }
}
