//! The tree after an edit is the one that a fresh scan gives, and each of its lines can be parsed.
//!
//! An input is a text and then the edits, each after a NUL: two bytes of place, one of length, and the new text.

#![no_main]

use tvmscript_analyzer::internals::text::range;
use tvmscript_analyzer::internals::workspace::Document;

fn layout(document: &Document) -> Vec<impl PartialEq + std::fmt::Debug + use<>> {
    let mut lines = Vec::new();
    document.tree().top().for_each_nested(&mut |placed| {
        let line = placed.line();
        assert_eq!(document.slice(placed.line_range()), line.text());
        lines.push((placed.lead_start, placed.line_range(), placed.end(), placed.body().hash(), line.syntax().is_ok()));
    });
    lines
}

fn scan(input: &[u8]) {
    let mut parts = input.split(|byte| *byte == 0);
    let mut text = String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned();
    let mut document = Document::new(&text).unwrap();
    layout(&document);
    for ([high, low, length], typed) in parts.filter_map(<[u8]>::split_first_chunk).take(8) {
        let start = text.floor_char_boundary(usize::from(u16::from_be_bytes([*high, *low])) % (text.len() + 1));
        let (end, typed) = (text.floor_char_boundary(start + usize::from(length % 32)), String::from_utf8_lossy(typed));
        document.replace(range(start, end), &typed).unwrap();
        text.replace_range(start..end, &typed);
        assert_eq!(layout(&document), layout(&Document::new(&text).unwrap()), "{text:?}");
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| tvmscript_fuzz::with_stack(|| scan(input)));
