//! Splits a logical line into tokens.

use crate::text::next_line_start;

/// Byte offsets in the line.
#[derive(Clone, Copy, Debug)]
pub struct Token {
    pub start: u32,
    pub end: u32,
}

/// A token's class: all that the grammar needs to know of it.
pub type Kind = u8;

macro_rules! kinds {
    ($($name:ident $spelling:literal)*) => {
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        enum Index { $($name),* }
        $(pub const $name: Kind = Index::$name as Kind;)*
        const SPELLINGS: &[&str] = &[$($spelling),*];

        fn fixed_kind(spelling: &[u8]) -> Option<Kind> {
            $(if spelling == const { $spelling.as_bytes() } { return Some($name); })*
            None
        }
    };
}

// The first four are classes, spelt as one sample each. A soft keyword is a name until its line shows otherwise.
kinds! {
    NAME "a"  NUMBER "1"  STRING "''"  INVALID "?"  MATCH "match "  CASE "case "  TYPE "type "
    FALSE "False"  NONE "None"  TRUE "True"  AND "and"  AS "as"  ASSERT "assert"  ASYNC "async"  AWAIT "await"
    BREAK "break"  CLASS "class"  CONTINUE "continue"  DEF "def"  DEL "del"  ELIF "elif"  ELSE "else"
    EXCEPT "except"  FINALLY "finally"  FOR "for"  FROM "from"  GLOBAL "global"  IF "if"  IMPORT "import"  IN "in"
    IS "is"  LAMBDA "lambda"  NONLOCAL "nonlocal"  NOT "not"  OR "or"  PASS "pass"  RAISE "raise"  RETURN "return"
    TRY "try"  WHILE "while"  WITH "with"  YIELD "yield"
    OPEN_PAREN "("  OPEN_BRACKET "["  OPEN_BRACE "{"  CLOSE_PAREN ")"  CLOSE_BRACKET "]"  CLOSE_BRACE "}"
    COMMA ","  DOT "."  COLON ":"  SEMICOLON ";"  ASSIGN "="  ARROW "->"  ELLIPSIS "..."  WALRUS ":="  TILDE "~"
    PLUS "+"  MINUS "-"  STAR "*"  SLASH "/"  PERCENT "%"  AT "@"  AMPERSAND "&"  BAR "|"  CARET "^"
    POWER "**"  FLOOR_DIVIDE "//"  SHIFT_LEFT "<<"  SHIFT_RIGHT ">>"
    LESS "<"  GREATER ">"  AT_MOST "<="  AT_LEAST ">="  EQUAL "=="  UNEQUAL "!="
    PLUS_IS "+="  MINUS_IS "-="  STAR_IS "*="  SLASH_IS "/="  PERCENT_IS "%="  AT_IS "@="  AMPERSAND_IS "&="
    BAR_IS "|="  CARET_IS "^="  POWER_IS "**="  FLOOR_DIVIDE_IS "//="  SHIFT_LEFT_IS "<<="  SHIFT_RIGHT_IS ">>="
}

pub fn spelling(kind: Kind) -> &'static str {
    SPELLINGS[usize::from(kind)]
}

pub fn opens_bracket(kind: Kind) -> bool {
    (OPEN_PAREN..=OPEN_BRACE).contains(&kind)
}

pub fn closes_bracket(kind: Kind) -> bool {
    (CLOSE_PAREN..=CLOSE_BRACE).contains(&kind)
}

pub fn is_keyword(word: &str) -> bool {
    word_kind(word.as_bytes()) != NAME
}

pub fn word_kind(word: &[u8]) -> Kind {
    if (2..=8).contains(&word.len()) { fixed_kind(word).unwrap_or(NAME) } else { NAME }
}

pub fn is_word_byte(byte: u8) -> bool {
    const TABLE: [bool; 256] = {
        let mut table = [false; 256];
        let mut byte = 0;
        while byte < 256 {
            table[byte] = (byte as u8).is_ascii_alphanumeric() || byte == b'_' as usize || byte >= 0x80;
            byte += 1;
        }
        table
    };
    TABLE[usize::from(byte)]
}

pub fn word_end(bytes: &[u8], mut at: usize) -> usize {
    while at < bytes.len() && is_word_byte(bytes[at]) {
        at += 1;
    }
    at
}

pub fn tokenize(text: &str) -> (Vec<Token>, Vec<Kind>) {
    let bytes = text.as_bytes();
    let (mut tokens, mut kinds) = (Vec::with_capacity(bytes.len() / 2), Vec::with_capacity(bytes.len() / 2));
    let mut at = 0;
    while let Some(&byte) = bytes.get(at) {
        let (kind, end) = match byte {
            b' ' | b'\t' | b'\x0c' | b'\r' | b'\n' => {
                at += 1;
                continue;
            }
            b'\\' if matches!(bytes.get(at + 1), Some(b'\r' | b'\n')) => {
                at += 1;
                continue;
            }
            b'#' => {
                at = next_line_start(bytes, at);
                continue;
            }
            b'(' => (OPEN_PAREN, at + 1),
            b')' => (CLOSE_PAREN, at + 1),
            b'[' => (OPEN_BRACKET, at + 1),
            b']' => (CLOSE_BRACKET, at + 1),
            b',' => (COMMA, at + 1),
            b'=' if bytes.get(at + 1) != Some(&b'=') => (ASSIGN, at + 1),
            b':' if bytes.get(at + 1) != Some(&b'=') => (COLON, at + 1),
            b'0'..=b'9' => number(bytes, at),
            b'.' if bytes.get(at + 1).is_some_and(u8::is_ascii_digit) => number(bytes, at),
            b'.' if !bytes[at..].starts_with(b"...") => (DOT, at + 1),
            b'"' | b'\'' => string(bytes, at),
            _ if is_word_byte(byte) => match word_end(bytes, at) {
                end if matches!(bytes.get(end), Some(b'"' | b'\'')) && is_prefix(&bytes[at..end]) => string(bytes, end),
                end => (word_kind(&bytes[at..end]), end),
            },
            _ => operator(bytes, at),
        };
        tokens.push(Token { start: at as u32, end: end as u32 });
        kinds.push(kind);
        at = end;
    }
    if !text.is_ascii() {
        for (token, kind) in tokens.iter().zip(&mut kinds).filter(|(_, kind)| **kind == NAME) {
            if foreign_character(&text[token.start as usize..token.end as usize]).is_some() {
                *kind = INVALID;
            }
        }
    }
    mark_soft_keyword(text, &tokens, &mut kinds);
    (tokens, kinds)
}

/// A character that has no place in code, such as a pasted no-break space or curly quote.
pub fn foreign_character(word: &str) -> Option<char> {
    word.chars().find(|letter| !letter.is_ascii_graphic() && !unicode_ident::is_xid_continue(*letter))
}

fn mark_soft_keyword(text: &str, tokens: &[Token], kinds: &mut [Kind]) {
    if let [first @ NAME, second, .., last] = kinds {
        *first = match &text[..tokens[0].end as usize] {
            "match" if *last == COLON => MATCH,
            "case" if *last == COLON || matches!(*second, NAME | NUMBER | STRING | NONE | TRUE | FALSE) => CASE,
            "type" if *second == NAME => TYPE,
            _ => NAME,
        };
    }
}

fn operator(bytes: &[u8], at: usize) -> (Kind, usize) {
    let longest = bytes[at..].iter().take(3).take_while(|byte| byte.is_ascii_punctuation() && **byte != b'\'').count();
    let known = (at + 1..=at + longest).rev().find_map(|end| Some((fixed_kind(&bytes[at..end])?, end)));
    known.unwrap_or((INVALID, at + 1))
}

fn number(bytes: &[u8], start: usize) -> (Kind, usize) {
    let digits = |from: usize| from + bytes[from..].iter().take_while(|b| b.is_ascii_digit() || **b == b'_').count();
    if bytes[start] == b'0' && bytes.get(start + 1).is_some_and(|base| b"xXoObB".contains(base)) {
        return (NUMBER, word_end(bytes, start));
    }
    let mut end = digits(start);
    if bytes.get(end) == Some(&b'.') {
        end = digits(end + 1);
    }
    if matches!(bytes.get(end), Some(b'e' | b'E')) {
        let exponent = end + 1 + usize::from(matches!(bytes.get(end + 1), Some(b'+' | b'-')));
        if bytes.get(exponent).is_some_and(u8::is_ascii_digit) {
            end = digits(exponent);
        }
    }
    (NUMBER, end + usize::from(matches!(bytes.get(end), Some(b'j' | b'J'))))
}

fn is_prefix(word: &[u8]) -> bool {
    word.len() <= 2 && word.iter().all(|letter| b"rbfutRBFUT".contains(letter))
}

fn string(bytes: &[u8], quote: usize) -> (Kind, usize) {
    match string_end(bytes, quote) {
        Ok(end) => (STRING, end),
        Err(_) => (INVALID, end_of_line(bytes, quote)),
    }
}

/// The offset of the terminator of the physical line that holds `at`.
pub fn end_of_line(bytes: &[u8], at: usize) -> usize {
    memchr::memchr2(b'\n', b'\r', &bytes[at..]).map_or(bytes.len(), |found| at + found)
}

/// The offset past the string that opens at `quote`, or how far the search for its end went.
pub fn string_end(bytes: &[u8], quote: usize) -> Result<usize, usize> {
    nested_string_end(bytes, quote, 0)
}

fn nested_string_end(bytes: &[u8], quote: usize, nesting: u32) -> Result<usize, usize> {
    let mark = bytes[quote];
    let width = if bytes[quote..].starts_with(&[mark; 3]) { 3 } else { 1 };
    let word = quote - bytes[..quote].iter().rev().take(3).take_while(|byte| is_word_byte(**byte)).count();
    let prefix = &bytes[word..quote];
    let formatted = nesting < 16 && is_prefix(prefix) && prefix.iter().any(|letter| b"fFtT".contains(letter));
    // Since Python 3.12 a replacement field may hold strings with the same quotes.
    let mut fields = 0;
    let mut at = quote + width;
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b'\\' if formatted && matches!(bytes.get(at + 1), Some(b'{' | b'}')) => {}
            b'\\' => at += if bytes[at + 1..].starts_with(b"\r\n") { 2 } else { 1 },
            b'\r' | b'\n' if width == 1 && fields == 0 => return Err(at),
            b'{' if formatted && fields == 0 && bytes.get(at + 1) == Some(&b'{') => at += 1,
            b'{' if formatted => fields += 1,
            b'}' if fields > 0 => fields -= 1,
            b'"' | b'\'' if fields > 0 => at = nested_string_end(bytes, at, nesting + 1)? - 1,
            _ if byte == mark && (width == 1 || bytes[at..].starts_with(&[mark; 3])) => return Ok(at + width),
            _ => {}
        }
        at += 1;
    }
    Err(bytes.len())
}
