//! Relay text as a small owned tree.

use tree_sitter::{Language, Parser, TreeCursor};
use tree_sitter_language::LanguageFn;

use crate::diagnostic::{Diagnostic, Rule};
use crate::text::{TextRange, TextSize, range, size};

unsafe extern "C" {
    fn tree_sitter_relay() -> *const ();
}

// SAFETY: the function is the one that tree-sitter generates for a grammar.
const LANGUAGE: LanguageFn = unsafe { LanguageFn::from_raw(tree_sitter_relay) };

/// Of expressions and types.
pub const DEEPEST: usize = 1000;

macro_rules! kinds {
    ($($kind:ident $name:literal)*) => {
        /// The rules of the grammar.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kind { $($kind,)* Other }

        fn kind_named(name: &str) -> Kind {
            match name { $($name => Kind::$kind,)* _ => Kind::Other }
        }
    };
}

kinds! {
    Version "version"  Definition "definition"  DataType "data_type"  Function "function"  Generics "generics"
    Returns "returns"  Variable "variable"  Body "body"  Node "node"  Let "let"  Free "free"  Effect "effect"
    Call "call"  Attribute "attribute"  List "list"  Record "record"  Tuple "tuple"  Group "group"  Field "field"
    If "if"  Match "match"  Infix "infix"  Operator "operator"  Meta "meta"  AppliedType "applied_type"
    TupleType "tuple_type"  FunctionType "function_type"  Unknown "unknown"  Local "local"  Global "global"
    Name "name"  Number "number"  Str "string"  Error "ERROR"
}

/// Keywords, punctuation and comments are left out.
#[derive(Debug)]
pub struct Node {
    pub kind: Kind,
    pub range: TextRange,
    pub children: Vec<Node>,
}

impl Node {
    pub fn child(&self, kind: Kind) -> Option<&Node> {
        self.children.iter().find(|child| child.kind == kind)
    }

    /// Calls `visit` on it and on all that is inside it.
    pub fn for_each<'n>(&'n self, visit: &mut impl FnMut(&'n Node)) {
        visit(self);
        self.children.iter().for_each(|child| child.for_each(visit));
    }
}

pub struct Parsed {
    pub root: Node,
    pub faults: Vec<Diagnostic>,
    /// The JSON after `#[metadata]`, or after `METADATA:` in version 0.0.4.
    pub metadata: Option<TextRange>,
}

pub fn parse(text: &str) -> Parsed {
    let marks = ["#[metadata]", "METADATA:"].into_iter().filter_map(|mark| {
        let starts_line = |at: &usize| text[..*at].trim_end_matches([' ', '\t']).ends_with(['\n', '\r']);
        let start = memchr::memmem::find_iter(text.as_bytes(), mark).find(starts_line)?;
        Some((start, range(start + mark.len(), text.len())))
    });
    let (end, metadata) = marks.min_by_key(|(start, _)| *start).unzip();
    let (code, language) = (&text[..end.unwrap_or(text.len())], Language::new(LANGUAGE));
    let kinds =
        (0..language.node_kind_count() as u16).map(|id| kind_named(language.node_kind_for_id(id).unwrap_or("")));
    let (mut reader, mut parser) = (Reader { kinds: kinds.collect(), faults: Vec::new() }, Parser::new());
    let empty = Node { kind: Kind::Other, range: TextRange::up_to(size(code.len())), children: Vec::new() };
    let tree = parser.set_language(&language).ok().and_then(|()| parser.parse(code, None));
    let root = tree.map_or(empty, |tree| reader.node(&mut tree.walk(), 0));
    Parsed { root, faults: reader.faults, metadata }
}

struct Reader {
    /// By tree-sitter's number for each.
    kinds: Vec<Kind>,
    faults: Vec<Diagnostic>,
}

impl Reader {
    fn node(&mut self, cursor: &mut TreeCursor, depth: usize) -> Node {
        let own = cursor.node();
        let mut node = Node {
            kind: self.kinds.get(usize::from(own.kind_id())).copied().unwrap_or(Kind::Error),
            range: range(own.start_byte(), own.end_byte()),
            children: Vec::new(),
        };
        if depth > DEEPEST {
            let message = format!("this nests more than {DEEPEST} levels deep, so it is not checked");
            self.faults.push(Diagnostic::new(Rule::TooComplex, TextRange::empty(node.range.start()), message));
            return Node { kind: Kind::Error, ..node };
        }
        let known = self.faults.len();
        let mut has_next = cursor.goto_first_child();
        let has_children = has_next;
        while has_next {
            let child = cursor.node();
            if child.is_missing() {
                let message = format!("`{}` is expected here", child.kind());
                self.faults.push(Diagnostic::new(Rule::Syntax, TextRange::empty(size(child.start_byte())), message));
            }
            if child.is_named() {
                node.children.push(self.node(cursor, depth + 1));
            }
            has_next = cursor.goto_next_sibling();
        }
        if has_children {
            cursor.goto_parent();
        }
        if node.kind == Kind::Error && self.faults.len() == known {
            // It may span the rest of the file, and the parser stopped at its end.
            let last = node.children.last().map_or(node.range, |last| last.range);
            let shown = if node.range.len() > TextSize::new(200) { last } else { node.range };
            self.faults.push(Diagnostic::new(Rule::Syntax, shown, "this is not valid Relay"));
        }
        node
    }
}
