//! Where a name stands in the text, whatever it means there.

use crate::syntax::ast::{Span, TokenId};
use crate::syntax::{Placed, Source, Suite};
use crate::text::{TextRange, TextSize, find_word, size};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Bare,
    /// After a dot.
    Attribute,
    /// The keyword of an argument.
    Keyword,
    /// A word in a string that may be evaluated: one in a signature, or an f-string.
    InCode,
    /// All of any other string, unless that names a block.
    Quoted,
}

pub struct Mention<'a> {
    pub range: TextRange,
    pub kind: Kind,
    /// The token two before it: for an attribute, its owner.
    pub owner: &'a str,
    /// The first name of the dotted path that it ends.
    pub root: &'a str,
}

pub fn is_string(token: &str) -> bool {
    token.trim_start_matches(|letter: char| letter.is_ascii_alphabetic()).starts_with(['"', '\''])
}

/// The token some places before another, or nothing.
pub fn before<'a>(source: &Source<'a>, token: TokenId, places: TokenId) -> &'a str {
    token.checked_sub(places).map_or("", |token| source.token(token))
}

/// The logical line that holds an offset.
pub fn line_at(mut suite: Suite, offset: TextSize) -> Option<Placed> {
    loop {
        let placed = suite.find(|placed| offset < placed.end())?;
        if offset < placed.line_range().end() {
            return (placed.start() <= offset).then_some(placed);
        }
        suite = placed.body();
    }
}

pub fn mentions<'a>(suite: Suite<'a>, name: &str) -> Vec<Mention<'a>> {
    let mut found = Vec::new();
    suite.for_each_nested(&mut |placed| {
        if find_word(placed.line().text(), name).next().is_some() {
            in_line(placed, name, &mut found);
        }
    });
    found
}

pub fn in_line<'a>(placed: Placed<'a>, name: &str, found: &mut Vec<Mention<'a>>) {
    let (source, mut depth) = (placed.source(), 0_usize);
    for (word, token) in source.words().zip(0..) {
        let mut add = |at: usize, kind| {
            let range = TextRange::at(source.range(Span::of(token)).start() + size(at), TextSize::of(name));
            let links = (0..).take_while(|link| before(&source, token, 2 * link + 1) == ".").count() as TokenId;
            found.push(Mention {
                range,
                kind,
                owner: before(&source, token, 2),
                root: before(&source, token, 2 * links),
            });
        };
        match word {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" => depth = depth.saturating_sub(1),
            _ if word == name => match before(&source, token, 1) {
                "." => add(0, Kind::Attribute),
                "(" | "," if depth > 0 && token < source.span().last && source.token(token + 1) == "=" => {
                    add(0, Kind::Keyword)
                }
                _ => add(0, Kind::Bare),
            },
            _ if is_string(word) => {
                let (prefix, quoted) = word.split_at(word.find(['"', '\'']).unwrap_or(0));
                let is_code = prefix.contains(['f', 'F', 't', 'T']) || placed.line().starts_with("def");
                let is_whole =
                    quoted.trim_matches(['"', '\'']) == name && !before(&source, token, 2).ends_with("block");
                for at in find_word(quoted, name).filter(|_| is_code || is_whole) {
                    add(prefix.len() + at, if is_code { Kind::InCode } else { Kind::Quoted });
                }
            }
            _ => {}
        }
    }
}
