//! The last check of an edit: every comment that was there is still there.

use rustc_hash::FxHashMap;

use super::Declined;
use super::source::comment_lines;
use crate::text::{TextEdit, TextRange, TextSize, range};
use crate::validate::Code;
use crate::workspace::Document;

/// Refuses edits that lose a comment outside the ranges of `dead_code`.
pub fn check_kept(document: &Document, edits: &[TextEdit], dead_code: &[TextRange]) -> Result<(), Declined> {
    if !edits.iter().any(|edit| document.slice(edit.range).contains('#')) {
        return Ok(());
    }
    let edited = document.edited(edits).map_err(|error| Declined::new(Code::LosesText, error.to_string(), None))?;
    let (old, new) = (document.text(), edited.text());
    let mut left: FxHashMap<&str, usize> = FxHashMap::default();
    comments(&edited, &new).into_iter().for_each(|comment| *left.entry(new[comment].trim_end()).or_default() += 1);
    let mut wanted = comments(document, &old);
    wanted.retain(|comment| !dead_code.iter().any(|function| function.contains_range(*comment)));
    for comment in wanted {
        match left.get_mut(old[comment].trim_end()) {
            Some(count @ 1..) => *count -= 1,
            _ => {
                return Err(Declined::new(
                    Code::LosesText,
                    "the edit would lose this comment; move or delete it first",
                    Some(comment),
                ));
            }
        }
    }
    Ok(())
}

/// Where the comments of a document are. `text` is its text.
fn comments(document: &Document, text: &str) -> Vec<TextRange> {
    let between = |from: TextSize, to: TextSize| {
        comment_lines(&text[TextRange::new(from, to)]).map(|comment| {
            let start = comment.as_ptr().addr() - text.as_ptr().addr();
            range(start, start + comment.len())
        })
    };
    let (mut found, mut end) = (Vec::new(), TextSize::new(0));
    document.tree().top().for_each_nested(&mut |placed| {
        found.extend(between(placed.lead_start, placed.start()));
        if placed.line().text().contains('#') {
            found.extend(placed.source().comments().map(|comment| comment + placed.start()));
        }
        end = placed.line_range().end();
    });
    found.extend(between(end, document.end()));
    found
}

/// Makes edits of Relay text put back the comments in what they replace, but for the notes that TVM prints there.
pub fn keep_in_relay(text: &str, mut edits: Vec<TextEdit>) -> Vec<TextEdit> {
    for edit in &mut edits {
        let is_printed = |comment: &&str| ["/* ty=", "/* span=", "/* si="].iter().any(|note| comment.starts_with(note));
        let own: Vec<&str> = relay_comments(&text[edit.range]).filter(|comment| !is_printed(comment)).collect();
        if own.is_empty() {
            continue;
        }
        let line_start = text[..edit.range.start().into()].rfind(['\r', '\n']).map_or(0, |end| end + 1);
        let (line, line_end) = (&text[line_start..], super::line_end(text));
        let indent = &line[..line.len() - line.trim_start_matches([' ', '\t']).len()];
        let written = |comment: &&str| match line_start == usize::from(edit.range.start()) {
            true => format!("{indent}{comment}{line_end}"),
            false if comment.starts_with("//") => format!("{comment}{line_end}{indent}"),
            false => format!("{comment} "),
        };
        edit.text.insert_str(0, &own.iter().map(written).collect::<String>());
    }
    edits
}

fn relay_comments(mut code: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        loop {
            code = &code[code.find(['"', '/'])?..];
            let length = match code.as_bytes() {
                [b'/', b'/', ..] => code.find(['\r', '\n']).unwrap_or(code.len()),
                [b'/', b'*', ..] => code[2..].find("*/")? + 4,
                [b'"', ..] => {
                    let mut is_escaped = false;
                    let closes = |letter| {
                        let was_escaped = std::mem::replace(&mut is_escaped, false);
                        is_escaped = letter == '\\' && !was_escaped;
                        letter == '"' && !was_escaped
                    };
                    code[1..].find(closes)? + 2
                }
                _ => 1,
            };
            let token = code.split_at(length).0;
            code = &code[length..];
            if token.starts_with('/') && length > 1 {
                return Some(token);
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_that_drops_one_of_two_equal_comments_is_refused() {
        let text = "a = 1  # same\nb = '# same'\n# same\n";
        let document = Document::new(text).unwrap();
        let check = |replaced, new: &str, dead: &[TextRange]| {
            check_kept(&document, &[TextEdit { range: replaced, text: new.into() }], dead).is_ok()
        };
        let (first, string, last) = (range(0, 14), range(14, 27), range(27, text.len()));
        assert!(!check(first, "", &[]) && !check(last, "", &[]) && !check(first, "a = '# same'\n", &[]));
        assert!(check(first, "# same\n", &[]) && check(string, "", &[]) && check(first, "", &[first]));
    }
}
