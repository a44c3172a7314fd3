//! Relay text as a small owned tree.

use rayon::prelude::*;
use tree_sitter::{Language, Parser, TreeCursor};
use tree_sitter_language::LanguageFn;

use super::relay_pieces as pieces;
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
    let code = &text[..end.unwrap_or(text.len())];
    let (root, faults) = in_pieces(code).unwrap_or_else(|| read(code, &[], 0));
    Parsed { root, faults, metadata }
}

/// Nothing if the text is short, or a guess at a piece was wrong.
fn in_pieces(code: &str) -> Option<(Node, Vec<Diagnostic>)> {
    let statements = |piece: tree_sitter::Range| {
        // A body must end in a result.
        let (mut root, faults) = read(&format!("{}()", &code[piece.start_byte..piece.end_byte]), &[], piece.start_byte);
        let mut body = root.children.pop().filter(|_| faults.is_empty() && root.children.is_empty())?;
        body.children.pop().filter(|result| usize::from(result.range.start()) == piece.end_byte)?;
        Some((piece, body.children))
    };
    let guessed = Some(pieces::guess(code)).filter(|guessed| !guessed.is_empty())?;
    let sound: Vec<_> = guessed.into_par_iter().filter_map(statements).collect();
    let (mut root, faults) = read(code, &pieces::rest(code, sound.iter().map(|(piece, _)| *piece)), 0);
    let mut sound = sound.into_iter().peekable();
    pieces::splice(&mut root, &mut sound);
    sound.peek().is_none().then_some((root, faults))
}

/// Reads these parts of a text, or all of it. `start` is its offset in the file.
fn read(code: &str, parts: &[tree_sitter::Range], start: usize) -> (Node, Vec<Diagnostic>) {
    let language = Language::new(LANGUAGE);
    let kinds =
        (0..language.node_kind_count() as u16).map(|id| kind_named(language.node_kind_for_id(id).unwrap_or("")));
    let (mut reader, mut parser) = (Reader { kinds: kinds.collect(), start, faults: Vec::new() }, Parser::new());
    let empty = Node { kind: Kind::Other, range: range(start, start + code.len()), children: Vec::new() };
    let is_ready = parser.set_language(&language).is_ok() && parser.set_included_ranges(parts).is_ok();
    let tree = is_ready.then(|| parser.parse(code, None)).flatten();
    (tree.map_or(empty, |tree| reader.node(&mut tree.walk(), 0)), reader.faults)
}

struct Reader {
    /// By tree-sitter's number for each.
    kinds: Vec<Kind>,
    start: usize,
    faults: Vec<Diagnostic>,
}

impl Reader {
    fn node(&mut self, cursor: &mut TreeCursor, depth: usize) -> Node {
        let own = cursor.node();
        let mut node = Node {
            kind: self.kinds.get(usize::from(own.kind_id())).copied().unwrap_or(Kind::Error),
            range: range(self.start + own.start_byte(), self.start + own.end_byte()),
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
                let place = TextRange::empty(size(self.start + child.start_byte()));
                self.faults.push(Diagnostic::new(Rule::Syntax, place, message));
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
