//! One logical line: its text and, on demand, its tokens and syntax.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use xxhash_rust::xxh3::xxh3_64;

use super::ast::{Import, StatementKind};
use super::ast::{Piece, Span, Syntax, TokenId};
use super::token::{self, Token};
use super::{scan, shape};
use crate::text::{TextRange, TextSize, range};

/// Why a line has no syntax.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Unexpected(TokenId),
    Unclosed(TokenId),
    /// The line stops where more must follow.
    Incomplete,
    /// Nested past the analyzer's limit; Python may still accept it.
    TooDeep,
}

#[derive(Debug)]
pub struct Line {
    text: Box<str>,
    hash: u64,
    parsed: OnceLock<Parsed>,
}

#[derive(Debug)]
struct Parsed {
    tokens: Box<[Token]>,
    syntax: Result<Arc<Syntax>, Fault>,
}

impl Line {
    /// `text` runs from the first token to the end of the last physical line.
    pub fn new(text: &str) -> Line {
        Line { text: text.into(), hash: xxh3_64(text.as_bytes()), parsed: OnceLock::new() }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn hash(&self) -> u64 {
        self.hash
    }

    fn parsed(&self) -> &Parsed {
        self.parsed.get_or_init(|| {
            let (tokens, kinds) = token::tokenize(&self.text);
            Parsed { syntax: shape::line(&kinds), tokens: tokens.as_slice().into() }
        })
    }

    pub fn syntax(&self) -> Result<&Syntax, Fault> {
        self.parsed().syntax.as_deref().map_err(|fault| *fault)
    }

    /// Reads the line's spans, as if it started at `offset`.
    pub fn source(&self, offset: TextSize) -> Source<'_> {
        Source { text: &self.text, tokens: &self.parsed().tokens, offset }
    }

    /// Its tokens alone, for code that is only skimmed. This neither parses the line nor keeps anything.
    pub fn skimmed(&self) -> Skimmed<'_> {
        let tokens = match self.parsed.get() {
            Some(parsed) => Cow::Borrowed(&*parsed.tokens),
            None => Cow::Owned(token::tokenize(&self.text).0.as_slice().into()),
        };
        Skimmed { text: &self.text, tokens }
    }

    /// Whether an indented suite may follow. Needs no parse, and holds for half-typed headers too.
    pub fn opens_suite(&self) -> bool {
        scan::starts_header(scan::first_word(self.text.as_bytes()))
            || (self.text.starts_with("match") || self.text.starts_with("case"))
                && self.source(TextSize::new(0)).words().last() == Some(":")
    }

    /// Whether the line starts with this keyword.
    pub fn starts_with(&self, keyword: &str) -> bool {
        self.text.starts_with(keyword) && token::word_end(self.text.as_bytes(), 0) == keyword.len()
    }

    /// Its imports. A line without that word is not parsed for this.
    pub fn imports(&self) -> impl Iterator<Item = &Import> {
        let syntax = if self.text().contains("import") { self.syntax().ok() } else { None };
        syntax.into_iter().flat_map(|syntax| &syntax.statements).flat_map(|statement| match &statement.kind {
            StatementKind::Import(imports) => &imports[..],
            _ => &[],
        })
    }

    pub fn is_decorator(&self) -> bool {
        self.text.starts_with('@')
    }
}

pub struct Skimmed<'a> {
    text: &'a str,
    tokens: Cow<'a, [Token]>,
}

impl<'a> Skimmed<'a> {
    pub fn words(&self) -> Vec<&'a str> {
        self.tokens.iter().map(|token| &self.text[token.start as usize..token.end as usize]).collect()
    }

    pub fn source(&self) -> Source<'_> {
        Source { text: self.text, tokens: &self.tokens, offset: TextSize::new(0) }
    }
}

/// Turns the spans of a line's syntax into text and ranges.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    text: &'a str,
    tokens: &'a [Token],
    /// Where the line starts.
    pub offset: TextSize,
}

impl<'a> Source<'a> {
    /// The range of a span within its line.
    pub fn local_range(&self, span: Span) -> TextRange {
        TextRange::new(self.tokens[span.first as usize].start.into(), self.tokens[span.last as usize].end.into())
    }

    pub fn range(&self, span: Span) -> TextRange {
        self.local_range(span) + self.offset
    }

    pub fn text(&self, span: Span) -> &'a str {
        &self.text[self.local_range(span)]
    }

    /// With its comment and terminator.
    pub fn line_text(&self) -> &'a str {
        self.text
    }

    pub fn token(&self, token: TokenId) -> &'a str {
        self.text(Span::of(token))
    }

    /// All of its tokens.
    pub fn span(&self) -> Span {
        Span { first: 0, last: self.tokens.len().saturating_sub(1) as TokenId }
    }

    pub fn is_empty(&self) -> bool {
        self.tokens.is_empty()
    }

    /// Reads the spans inside a piece.
    pub fn piece<T>(&self, piece: &Piece<T>) -> Source<'a> {
        Source { tokens: &self.tokens[piece.span.first as usize..=piece.span.last as usize], ..*self }
    }

    pub fn words(self) -> impl DoubleEndedIterator<Item = &'a str> + Clone {
        (0..self.tokens.len() as TokenId).map(move |token| self.token(token))
    }

    /// The names in a span that may be variables: not keywords, and not after a dot.
    pub fn names(self, span: Span) -> impl Iterator<Item = (TokenId, &'a str)> {
        (span.first..=span.last).map(move |token| (token, self.token(token))).filter(move |&(token, word)| {
            word.bytes().all(token::is_word_byte)
                && !word.starts_with(|first: char| first.is_ascii_digit())
                && !token::is_keyword(word)
                && (token == 0 || self.token(token - 1) != ".")
        })
    }

    /// The comments inside and after the line's tokens, as ranges within the line.
    pub fn comments(self) -> impl Iterator<Item = TextRange> + 'a {
        let bytes = self.text.as_bytes();
        self.tokens.iter().enumerate().flat_map(move |(index, token)| {
            let mut at = token.end as usize;
            let gap_end = self.tokens.get(index + 1).map_or(bytes.len(), |next| next.start as usize);
            std::iter::from_fn(move || {
                let start = at + memchr::memchr(b'#', bytes.get(at..gap_end)?)?;
                at = token::end_of_line(bytes, start);
                Some(range(start, at))
            })
        })
    }

    /// Where a fault lies, and what to tell the user.
    pub fn describe(&self, fault: Fault) -> (Span, String) {
        let last = self.span().last;
        match fault {
            Fault::Unclosed(open) => (Span::of(open), format!("this `{}` is never closed", self.token(open))),
            Fault::Incomplete => (Span::of(last), format!("the statement is incomplete after `{}`", self.short(last))),
            Fault::TooDeep => (Span::of(0), "the statement is nested too deeply to be checked".into()),
            Fault::Unexpected(at)
                if token::tokenize(self.token(at)).1 == [token::INVALID] && self.token(at).contains(['"', '\'']) =>
            {
                (Span::of(at), "this string is never closed".into())
            }
            Fault::Unexpected(at) => {
                let is_invalid = token::tokenize(self.token(at)).1 == [token::INVALID];
                let message = match token::foreign_character(self.token(at)).filter(|_| is_invalid) {
                    Some(letter) => format!("invalid character `{}` (U+{:04X})", letter.escape_debug(), letter as u32),
                    None => format!("invalid syntax at `{}`", self.short(at)),
                };
                (Span::of(at), message)
            }
        }
    }

    fn short(&self, token: TokenId) -> String {
        self.token(token).chars().take_while(|letter| !letter.is_control()).take(40).collect()
    }
}
