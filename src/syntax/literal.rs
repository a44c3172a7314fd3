//! The values of number and string tokens.

use std::borrow::Cow;

use unicode_normalization::UnicodeNormalization;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Int(i64),
    /// An integer that needs more than 64 bits.
    Large(i128),
    Float(f64),
}

/// `None` for imaginary numbers and integers beyond 128 bits.
pub fn number(token: &str) -> Option<Number> {
    if let Ok(value) = token.parse() {
        return Some(Number::Int(value));
    }
    let digits = token.replace('_', "").to_ascii_lowercase();
    let radix = match digits.get(..2) {
        Some("0x") => 16,
        Some("0o") => 8,
        Some("0b") => 2,
        _ if digits.contains(['.', 'e']) => return digits.parse().ok().map(Number::Float),
        _ => return digits.parse().ok().map(integer),
    };
    i128::from_str_radix(&digits[2..], radix).ok().map(integer)
}

fn integer(value: i128) -> Number {
    value.try_into().map_or(Number::Large(value), Number::Int)
}

/// The name that an identifier stands for. Python takes `µ` and `μ` for one name.
pub fn identifier(word: &str) -> Cow<'_, str> {
    if word.is_ascii() { word.into() } else { word.nfkc().collect() }
}

/// A string token, taken apart.
pub struct Str<'a> {
    prefix: &'a str,
    /// The text between the quotes, escapes unread.
    pub body: &'a str,
}

impl<'a> Str<'a> {
    pub fn new(token: &'a str) -> Str<'a> {
        let (prefix, quoted) = token.split_at(token.find(['"', '\'']).unwrap_or(0));
        let width =
            if quoted.len() >= 6 && (quoted.starts_with("\"\"\"") || quoted.starts_with("'''")) { 3 } else { 1 };
        Str { prefix, body: quoted.get(width..quoted.len().saturating_sub(width)).unwrap_or("") }
    }

    pub fn is_formatted(&self) -> bool {
        self.prefix.contains(['f', 'F'])
    }

    /// Reads the escapes in a part of the body. `None` for bytes, templates and `\N{...}`.
    pub fn unescape(&self, part: &'a str) -> Option<Cow<'a, str>> {
        if self.prefix.contains(['b', 'B', 't', 'T']) {
            return None;
        }
        if !part.contains(['\\', '\r']) {
            return Some(part.into());
        }
        let part = part.replace("\r\n", "\n").replace('\r', "\n");
        if self.prefix.contains(['r', 'R']) { Some(part.into()) } else { read_escapes(&part).map(Cow::Owned) }
    }
}

fn read_escapes(mut rest: &str) -> Option<String> {
    let mut value = String::with_capacity(rest.len());
    while let Some((plain, escaped)) = rest.split_once('\\') {
        value.push_str(plain);
        let code = |digits: Option<&str>, radix| char::from_u32(u32::from_str_radix(digits?, radix).ok()?);
        let (letter, used) = match escaped.bytes().next()? {
            b'\n' => (None, 1),
            b'N' => return None,
            b'x' => (Some(code(escaped.get(1..3), 16)?), 3),
            b'u' => (Some(code(escaped.get(1..5), 16)?), 5),
            b'U' => (Some(code(escaped.get(1..9), 16)?), 9),
            b'0'..=b'7' => {
                let digits = escaped.bytes().take(3).take_while(|digit| (b'0'..=b'7').contains(digit)).count();
                (Some(code(escaped.get(..digits), 8)?), digits)
            }
            other => match b"\\'\"abfnrtv".iter().position(|known| *known == other) {
                Some(index) => (Some(char::from(b"\\'\"\x07\x08\x0c\n\r\t\x0b"[index])), 1),
                None => (Some('\\'), 0),
            },
        };
        value.extend(letter);
        rest = &escaped[used..];
    }
    value.push_str(rest);
    Some(value)
}
