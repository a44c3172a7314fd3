//! Python as a uniform tree: every node is a form with parts.

use smol_str::SmolStr;

use crate::ir::{LineId, Origin};
use crate::syntax::ast::{BinaryOp, UnaryOp};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    /// A name, a dotted path or a literal.
    Atom(SmolStr),
    /// Text of any precedence, carried over unread.
    Raw(SmolStr),
    /// An optional part that is left out.
    Absent,
    /// Callee, then arguments.
    Call,
    Keyword(SmolStr),
    /// Base, then indices.
    Index,
    Slice,
    Attribute(SmolStr),
    Tuple,
    /// Targets of an assignment or a loop, with no parentheses.
    Targets,
    List,
    /// Its parts are entries.
    Dict,
    Entry,
    Binary(BinaryOp),
    Unary(UnaryOp),
    /// Parameters, result.
    Lambda,
    /// Its part, inside a string.
    Quoted,
    /// Target, annotation, value. Also a parameter.
    Assign,
    Return,
    /// Condition, message.
    Assert,
    /// Targets, iterable.
    For,
    /// Context, target.
    With,
    If,
    Elif,
    Else,
    While,
    Decorator,
    /// Name, parameters, return annotation.
    Def,
    Parameters,
    Class,
    Comment(SmolStr),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Doc {
    pub form: Form,
    pub parts: Vec<Doc>,
    /// While an access path is followed: how much of it leads here.
    pub mark: u32,
}

impl Doc {
    pub const ABSENT: Doc = Doc { form: Form::Absent, parts: Vec::new(), mark: 0 };

    pub fn new(form: Form, parts: impl IntoIterator<Item = Doc>) -> Doc {
        Doc { form, parts: parts.into_iter().collect(), mark: 0 }
    }

    pub fn atom(text: impl Into<SmolStr>) -> Doc {
        Doc::new(Form::Atom(text.into()), [])
    }

    pub fn int(value: i64) -> Doc {
        Doc::atom(smol_str::format_smolstr!("{value}"))
    }

    pub fn bool(value: bool) -> Doc {
        Doc::atom(if value { "True" } else { "False" })
    }

    pub fn string(text: &str) -> Doc {
        let mut literal = String::from('"');
        for letter in text.chars() {
            match letter {
                '"' | '\\' | '\n' | '\r' | '\t' => literal.extend(letter.escape_default()),
                _ if letter.is_control() => literal.push_str(&format!("\\x{:02x}", u32::from(letter))),
                _ => literal.push(letter),
            }
        }
        Doc::atom(literal + "\"")
    }

    pub fn call(self, args: impl IntoIterator<Item = Doc>) -> Doc {
        Doc::new(Form::Call, [self].into_iter().chain(args))
    }

    pub fn index(self, indices: impl IntoIterator<Item = Doc>) -> Doc {
        Doc::new(Form::Index, [self].into_iter().chain(indices))
    }

    pub fn with(mut self, parts: impl IntoIterator<Item = Doc>) -> Doc {
        self.parts.extend(parts);
        self
    }

    /// In a string, which takes over its marks.
    pub fn quoted(mut self) -> Doc {
        fn take_mark(doc: &mut Doc) -> u32 {
            doc.parts.iter_mut().map(take_mark).fold(std::mem::take(&mut doc.mark), u32::max)
        }

        Doc { mark: take_mark(&mut self), ..Doc::new(Form::Quoted, [self]) }
    }

    /// This value as a keyword argument.
    pub fn named(self, keyword: &str) -> Doc {
        Doc::new(Form::Keyword(keyword.into()), [self])
    }

    /// `target: annotation = self`
    pub fn assigned(self, target: Doc, annotation: Doc) -> Doc {
        Doc::new(Form::Assign, [target, annotation, self])
    }

    /// The callee alone if there are no arguments, as decorators and some types are written.
    pub fn call_or_bare(self, args: Vec<Doc>) -> Doc {
        if args.is_empty() { self } else { self.call(args) }
    }

    pub fn row(self, origin: Origin) -> Row {
        Row { head: self, body: None, line: origin.line, floats: false }
    }
}

/// A logical line, with the rows indented under it.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub head: Doc,
    /// Present, if perhaps empty, for a header.
    pub body: Option<Vec<Row>>,
    /// The line of the source that it stands for.
    pub line: Option<LineId>,
    /// A declaration that means the same wherever it stands in its suite.
    pub floats: bool,
}

impl Row {
    pub fn over(self, body: Vec<Row>) -> Row {
        Row { body: Some(body), ..self }
    }

    pub fn floating(self) -> Row {
        Row { floats: true, ..self }
    }

    pub fn children(&self) -> &[Row] {
        self.body.as_deref().unwrap_or_default()
    }
}
