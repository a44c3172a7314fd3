//! Byte ranges in a text, and edits to it.

pub use text_size::{TextRange, TextSize};

/// The largest file that is analysed.
pub const MAX_FILE_BYTES: usize = 256 << 20;

/// A byte offset as a [`TextSize`]; [`MAX_FILE_BYTES`] keeps every offset in range.
pub fn size(offset: usize) -> TextSize {
    TextSize::new(offset as u32)
}

pub fn range(start: usize, end: usize) -> TextRange {
    TextRange::new(size(start), size(end))
}

/// Replaces one range of a text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TextEdit {
    pub range: TextRange,
    pub text: String,
}

/// Applies edits that are sorted and do not overlap.
pub fn apply_edits(text: &str, edits: &[TextEdit]) -> String {
    let mut result = String::with_capacity(text.len());
    let mut copied = 0;
    for edit in edits {
        result.push_str(&text[copied..edit.range.start().into()]);
        result.push_str(&edit.text);
        copied = edit.range.end().into();
    }
    result.push_str(&text[copied..]);
    result
}

/// The whole-line edits that turn `old`, which starts at `offset`, into `new`.
pub fn line_edits(old: &str, new: &str, offset: TextSize) -> Vec<TextEdit> {
    let old_lines: Vec<&str> = lines(old).collect();
    let new_lines: Vec<&str> = lines(new).collect();
    let mut starts = vec![offset];
    for line in &old_lines {
        starts.push(starts[starts.len() - 1] + TextSize::of(*line));
    }
    similar::capture_diff_slices(similar::Algorithm::Patience, &old_lines, &new_lines)
        .iter()
        .filter(|step| step.tag() != similar::DiffTag::Equal)
        .map(|step| TextEdit {
            range: TextRange::new(starts[step.old_range().start], starts[step.old_range().end]),
            text: new_lines[step.new_range()].concat(),
        })
        .collect()
}

/// The offset just past the line that holds `from`, its `\n`, `\r\n` or `\r` included.
pub fn next_line_start(bytes: &[u8], from: usize) -> usize {
    match memchr::memchr2(b'\n', b'\r', &bytes[from..]) {
        Some(found) if bytes[from + found..].starts_with(b"\r\n") => from + found + 2,
        Some(found) => from + found + 1,
        None => bytes.len(),
    }
}

/// The lines of a text, each with its terminator.
pub fn lines(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (line, rest) = text.split_at(next_line_start(text.as_bytes(), 0));
        text = rest;
        (!line.is_empty()).then_some(line)
    })
}

/// Whether a character may stand in a Python name.
pub fn is_word(letter: char) -> bool {
    unicode_ident::is_xid_continue(letter)
}

/// The words of a text, each with its offset. For speed, whatever is not ASCII counts as a letter.
pub fn word_indices(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let is_letter = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii();
    let bytes = text.as_bytes();
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end + bytes[end..].iter().position(is_letter)?;
        end = start + bytes[start..].iter().take_while(|byte| is_letter(byte)).count();
        Some((start, &text[start..end]))
    })
}

/// The offsets at which a word stands by itself, and not inside a longer one.
pub fn find_word<'a>(text: &'a str, word: &'a str) -> impl Iterator<Item = usize> + 'a {
    // `contains` is much the faster search, and most texts fail it.
    let found = text.contains(word).then(|| text.match_indices(word)).into_iter().flatten().map(|(at, _)| at);
    found.filter(|at| !text[..*at].ends_with(is_word) && !text[at + word.len()..].starts_with(is_word))
}

/// `1 index`, `2 indices`.
pub fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// The candidate that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let allowed = word.len() / 3;
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(word.len()) <= allowed)
        .map(|candidate| (strsim::osa_distance(word, candidate), candidate))
        .filter(|(distance, _)| *distance <= allowed)
        .min()
        .map(|(_, candidate)| candidate)
}

/// Sorts edits, drops those inside another, and joins those that touch.
pub fn settled(mut edits: Vec<TextEdit>) -> Vec<TextEdit> {
    edits.sort_by_key(|edit| (edit.range.start(), !edit.range.is_empty(), std::cmp::Reverse(edit.range.end())));
    let mut kept: Vec<TextEdit> = Vec::new();
    for edit in edits {
        match kept.last_mut() {
            Some(last) if edit.range.start() < last.range.end() => {}
            Some(last) if edit.range.start() == last.range.end() => {
                last.range = last.range.cover(edit.range);
                last.text += &edit.text;
            }
            _ => kept.push(edit),
        }
    }
    kept
}
