//! Finds logical lines, and ends a broken one where the next statement must start.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::line::Line;
use super::token::{self, Kind, is_word_byte};
use super::tree::Stmt;
use crate::text::next_line_start;

/// Python's own limit on open brackets.
const MAX_BRACKETS: u32 = 200;

/// Reads lines from a text, or from a window of it that starts at the end of a logical line.
pub struct Scanner<'a> {
    text: &'a str,
    /// The end of the last line read.
    pub offset: usize,
    /// The farthest offset that has influenced a result.
    pub reach: usize,
    /// Dumps repeat most of their lines, which can then share tokens and syntax.
    seen: FxHashMap<u64, Arc<Line>>,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Scanner<'a> {
        Scanner { text, offset: 0, reach: 0, seen: FxHashMap::default() }
    }

    /// The next line, or `None` if only comments and blank lines remain.
    pub fn next_line(&mut self) -> Option<Stmt> {
        let bytes = self.text.as_bytes();
        let mut imports = Vec::new();
        let (start, indent) = skip_trivia(bytes, self.offset, &mut |comment| {
            let words = self.text[comment + 1..token::end_of_line(bytes, comment)].trim();
            if words.starts_with("from ") || words.starts_with("import ") {
                imports.push(Line::new(words));
            }
        });
        if start == bytes.len() {
            self.reach = start;
            return None;
        }
        let physical = &self.text[start..next_line_start(bytes, start)];
        let hash = xxh3_64(physical.as_bytes());
        let (line, reach) = match self.seen.get(&hash) {
            Some(line) if line.text() == physical => (line.clone(), start + physical.len()),
            _ => {
                let (end, reach) = logical_end(bytes, start, indent);
                let line = Arc::new(Line::new(&self.text[start..end]));
                if reach == start + physical.len() {
                    self.seen.insert(hash, line.clone());
                }
                (line, reach)
            }
        };
        let lead = start - self.offset;
        self.offset = start + line.text().len();
        self.reach = self.reach.max(reach);
        Some(Stmt::leaf(line, lead, indent, reach - self.offset, imports))
    }
}

/// Skips blank lines, comments and indentation. Returns the first token's offset and its column.
fn skip_trivia(bytes: &[u8], mut at: usize, comment: &mut impl FnMut(usize)) -> (usize, u32) {
    let mut column = 0;
    loop {
        match bytes.get(at) {
            Some(b' ') => column += 1,
            Some(b'\t') => column = (column / 8 + 1) * 8,
            Some(b'\x0c' | b'\r' | b'\n') => column = 0,
            Some(b'#') => {
                comment(at);
                at = token::end_of_line(bytes, at) - 1;
            }
            Some(0xef) if bytes[at..].starts_with("\u{feff}".as_bytes()) => at += 2,
            _ => return (at, column),
        }
        at += 1;
    }
}

/// Where the logical line from `start` ends, and how far it took to tell.
fn logical_end(bytes: &[u8], start: usize, indent: u32) -> (usize, usize) {
    let (mut at, mut depth, mut reach) = (start, 0u32, start);
    // The first physical line that looks like a statement of its own, in case the brackets never close.
    let mut likely_end = None;
    loop {
        let line_start = at;
        let code_end = skip_code(bytes, &mut at, &mut depth, &mut reach);
        let end = next_line_start(bytes, code_end);
        let code = bytes[line_start..code_end].trim_ascii_end();
        if depth == 0 && !code.ends_with(b"\\") {
            return (end, reach.max(end));
        }
        let (next, column) = skip_trivia(bytes, end, &mut |_| {});
        let word_end = token::word_end(bytes, next);
        reach = reach.max(word_end + 1).min(bytes.len());
        let word = (word_end > next).then(|| token::word_kind(&bytes[next..word_end]));
        let dedented = column <= indent && !matches!(bytes.get(next), Some(b')' | b']' | b'}'));
        let two_operands = word == Some(token::NAME) && ends_with_operand(code) && !is_quote(bytes.get(word_end));
        if depth > 0 && (dedented || two_operands || code.ends_with(b":") && starts_header(first_word(&bytes[start..])))
        {
            likely_end.get_or_insert(end);
        }
        let keyword = word.is_some_and(only_starts_statement) && !code.ends_with(b"\\");
        if next == bytes.len() || depth > MAX_BRACKETS || keyword || depth > 0 && dedented && two_operands {
            return (likely_end.unwrap_or(end), reach);
        }
        at = next;
    }
}

/// Moves over code and strings, counting brackets, up to a comment or the end of a physical line.
fn skip_code(bytes: &[u8], at: &mut usize, depth: &mut u32, reach: &mut usize) -> usize {
    const MATTERS: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0);
        while byte < 256 {
            table[byte] =
                matches!(byte as u8, b'(' | b'[' | b'{' | b')' | b']' | b'}' | b'#' | b'\r' | b'\n' | b'"' | b'\'');
            byte += 1;
        }
        table
    };
    loop {
        *at += bytes[*at..].iter().take_while(|byte| !MATTERS[usize::from(**byte)]).count();
        let Some(byte) = bytes.get(*at) else { break };
        match byte {
            b'(' | b'[' | b'{' => *depth += 1,
            b')' | b']' | b'}' => *depth = depth.saturating_sub(1),
            b'#' | b'\r' | b'\n' => break,
            b'"' | b'\'' => {
                let end = token::string_end(bytes, *at).unwrap_or_else(|searched| {
                    *reach = searched.max(*reach);
                    token::end_of_line(bytes, *at)
                });
                *at = end - 1;
            }
            _ => {}
        }
        *at += 1;
    }
    *at
}

fn is_quote(byte: Option<&u8>) -> bool {
    matches!(byte, Some(b'"' | b'\''))
}

fn ends_with_operand(code: &[u8]) -> bool {
    let word = code.iter().rev().take_while(|byte| is_word_byte(**byte)).count();
    match code.last() {
        Some(b')' | b']' | b'}' | b'"' | b'\'') => true,
        _ => {
            word > 0 && matches!(token::word_kind(&code[code.len() - word..]), token::NAME | token::FALSE..=token::TRUE)
        }
    }
}

pub fn first_word(bytes: &[u8]) -> Kind {
    token::word_kind(&bytes[..token::word_end(bytes, 0)])
}

pub fn starts_header(word: Kind) -> bool {
    use token::{ASYNC, CLASS, DEF, ELIF, ELSE, EXCEPT, FINALLY, FOR, IF, TRY, WHILE, WITH};
    matches!(word, ASYNC | CLASS | DEF | ELIF | ELSE | EXCEPT | FINALLY | FOR | IF | TRY | WHILE | WITH)
}

fn only_starts_statement(word: Kind) -> bool {
    use token::{ASSERT, ASYNC, BREAK, CONTINUE, DEL, ELSE, FOR, GLOBAL, IF, IMPORT, NONLOCAL, PASS, RAISE, RETURN};
    matches!(word, ASSERT | BREAK | CONTINUE | DEL | GLOBAL | IMPORT | NONLOCAL | PASS | RAISE | RETURN)
        || starts_header(word) && !matches!(word, ASYNC | ELSE | FOR | IF)
}
