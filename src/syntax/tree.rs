//! Logical lines nested by indentation. Nodes know their lengths and not their positions, so edits share them.

use std::sync::Arc;

use super::build::Builder;
use super::line::{Line, Source};
use super::scan::Scanner;
use crate::text::{TextRange, TextSize, size};

bitflags::bitflags! {
    /// What occurs somewhere in a statement, so that searches can skip the rest unparsed.
    #[derive(Clone, Copy, Debug)]
    pub struct Holds: u8 {
        const DECORATOR = 1;
        /// A `global` or `nonlocal` statement.
        const GLOBAL = 2;
        const BAD_INDENTATION = 4;
        /// A decorator that is spelt like one of TVMScript's.
        const SCRIPT = 8;
    }
}

/// A logical line with the lines indented under it. Decorators and `else` are lines of their own.
#[derive(Clone, Debug)]
pub struct Stmt {
    pub line: Arc<Line>,
    /// Bytes of comments, blank lines and indentation before the line.
    pub(super) lead: TextSize,
    /// The column of the line, as written.
    pub column: u32,
    /// The column it nests by: a stray line takes that of its neighbours.
    pub(super) level: u32,
    /// Bytes in all, from the lead to the end of the body.
    pub(super) len: TextSize,
    /// Bytes past the line's own end that decided where it ends.
    pub(super) lookahead: u32,
    /// The same for the whole statement.
    pub(super) reach: u32,
    pub holds: Holds,
    /// Identifies the text, apart from the lead and the wording of comments between lines.
    pub hash: u64,
    pub(super) body: Option<Arc<Vec<Stmt>>>,
    imports: Option<Arc<Vec<Line>>>,
}

fn mix(state: u64, value: u64) -> u64 {
    let product = u128::from(state ^ 0x9e37_79b9_7f4a_7c15) * u128::from(value ^ 0xd6e8_feb8_6659_fd93);
    (product as u64 ^ (product >> 64) as u64).wrapping_add(state)
}

fn is_spelt_like_script(decorator: &str) -> bool {
    let callee = decorator[1..].trim_start_matches(['(', ' ']);
    let callee = callee.split(|letter| letter != '.' && !crate::text::is_word(letter)).next().unwrap_or("");
    matches!(callee.rsplit('.').next(), Some("prim_func" | "ir_module" | "function" | "jit" | "macro" | "inline"))
}

impl Stmt {
    pub(super) fn leaf(line: Arc<Line>, lead: usize, column: u32, lookahead: usize, imports: Vec<Line>) -> Stmt {
        let imports = (!imports.is_empty()).then(|| Arc::new(imports));
        Stmt::head(line, size(lead), column, lookahead as u32, imports)
    }

    fn head(line: Arc<Line>, lead: TextSize, column: u32, lookahead: u32, imports: Option<Arc<Vec<Line>>>) -> Stmt {
        let mut holds = Holds::empty();
        holds.set(Holds::DECORATOR, line.is_decorator());
        holds.set(Holds::SCRIPT, line.is_decorator() && is_spelt_like_script(line.text()));
        holds.set(Holds::GLOBAL, line.starts_with("global") || line.starts_with("nonlocal"));
        let (len, hash) = (lead + TextSize::of(line.text()), mix(line.hash(), column.into()));
        Stmt { line, lead, column, level: column, len, lookahead, reach: lookahead, holds, hash, body: None, imports }
    }

    /// The line alone, as the scanner gave it.
    pub(super) fn without_body(&self) -> Stmt {
        Stmt::head(self.line.clone(), self.lead, self.column, self.lookahead, self.imports.clone())
    }

    pub(super) fn with_body(mut self, body: Vec<Stmt>) -> Stmt {
        for child in &body {
            self.len += child.len;
            self.reach = self.reach.saturating_sub(child.len.into()).max(child.reach);
            self.holds |= child.holds;
            self.hash = mix(mix(self.hash, u32::from(child.lead).into()), child.hash);
        }
        if !self.line.opens_suite() {
            self.holds |= Holds::BAD_INDENTATION;
        }
        self.body = Some(Arc::new(body));
        self
    }

    pub(super) fn children(&self) -> &[Stmt] {
        self.body.as_deref().map_or(&[], Vec::as_slice)
    }

    /// The commented-out imports just above the line, which is how TVM prints them.
    pub fn commented_imports(&self) -> &[Line] {
        self.imports.as_deref().map_or(&[], Vec::as_slice)
    }

    pub fn is_decorator(&self) -> bool {
        self.holds.contains(Holds::DECORATOR) && (self.body.is_none() || self.line.is_decorator())
    }

    /// Whether the line is dedented although the code after it carries on as before.
    pub fn is_stray(&self) -> bool {
        self.level != self.column
    }
}

/// A statement with its position.
#[derive(Clone, Copy)]
pub struct Placed<'a> {
    pub stmt: &'a Stmt,
    /// Where the comments and indentation before it start.
    pub lead_start: TextSize,
}

impl<'a> Placed<'a> {
    pub fn line(self) -> &'a Line {
        &self.stmt.line
    }

    pub fn start(self) -> TextSize {
        self.lead_start + self.stmt.lead
    }

    /// The line from its first token, with its terminator.
    pub fn line_range(self) -> TextRange {
        TextRange::at(self.start(), TextSize::of(self.line().text()))
    }

    /// The end of the last line under it.
    pub fn end(self) -> TextSize {
        self.lead_start + self.stmt.len
    }

    pub fn source(self) -> Source<'a> {
        self.line().source(self.start())
    }

    pub fn alone(self) -> Suite<'a> {
        Suite { stmts: std::slice::from_ref(self.stmt), offset: self.lead_start }
    }

    pub fn body(self) -> Suite<'a> {
        Suite { stmts: self.stmt.children(), offset: self.line_range().end() }
    }
}

/// Sibling statements.
#[derive(Clone)]
pub struct Suite<'a> {
    stmts: &'a [Stmt],
    offset: TextSize,
}

impl<'a> Suite<'a> {
    pub fn peek(&self) -> Option<Placed<'a>> {
        self.stmts.first().map(|stmt| Placed { stmt, lead_start: self.offset })
    }

    pub fn is_empty(&self) -> bool {
        self.stmts.is_empty()
    }

    /// Takes the next statement with all its lines: decorators before it, and clauses such as `else` after it.
    pub fn next_statement(&mut self) -> Suite<'a> {
        let continues =
            |stmt: &&Stmt| ["elif", "else", "except", "finally"].iter().any(|word| stmt.line.starts_with(word));
        let head = self.stmts.len().min(self.stmts.iter().take_while(|stmt| stmt.is_decorator()).count() + 1);
        let count = head + self.stmts[head..].iter().take_while(continues).count();
        let taken = Suite { stmts: &self.stmts[..count], offset: self.offset };
        self.nth(count.saturating_sub(1));
        taken
    }

    /// The statements from one of them on.
    pub fn from(&self, first: Placed) -> Suite<'a> {
        let mut rest = self.clone();
        while rest.offset < first.lead_start && rest.next().is_some() {}
        rest
    }

    pub fn holds(&self, what: Holds) -> bool {
        self.stmts.iter().any(|stmt| stmt.holds.intersects(what))
    }

    /// Takes the decorators at the front together with the statement that they decorate.
    pub fn next_decorated(&mut self) -> Suite<'a> {
        let decorators = self.stmts.iter().take_while(|stmt| stmt.is_decorator()).count();
        let taken = Suite { stmts: &self.stmts[..self.stmts.len().min(decorators + 1)], offset: self.offset };
        self.nth(decorators);
        taken
    }

    /// Statements that were copied out of a tree, at the position where their lead starts.
    pub fn new(stmts: &'a [Stmt], offset: TextSize) -> Suite<'a> {
        Suite { stmts, offset }
    }

    /// The statements that remain, and where the lead of the first starts.
    pub fn parts(&self) -> (&'a [Stmt], TextSize) {
        (self.stmts, self.offset)
    }

    /// Identifies the text from the first token on.
    pub fn hash(&self) -> u64 {
        let rest = self.stmts.iter().skip(1);
        rest.fold(self.stmts.first().map_or(0, |first| first.hash), |hash, stmt| {
            mix(mix(hash, u32::from(stmt.lead).into()), stmt.hash)
        })
    }

    /// From the first token to the end of the last line.
    pub fn range(&self) -> TextRange {
        let end = self.offset + self.stmts.iter().map(|stmt| stmt.len).sum::<TextSize>();
        TextRange::new(self.peek().map_or(end, Placed::start), end)
    }

    /// Visits every statement, outer ones first.
    pub fn for_each_nested(self, visit: &mut impl FnMut(Placed<'a>)) {
        for placed in self {
            visit(placed);
            placed.body().for_each_nested(visit);
        }
    }
}

impl<'a> Iterator for Suite<'a> {
    type Item = Placed<'a>;

    fn next(&mut self) -> Option<Placed<'a>> {
        let placed = self.peek()?;
        *self = Suite { stmts: &self.stmts[1..], offset: placed.end() };
        Some(placed)
    }
}

/// The syntax of a file. Cloning is cheap.
#[derive(Clone, Debug, Default)]
pub struct Tree {
    pub(super) top: Arc<Vec<Stmt>>,
}

impl Tree {
    pub fn parse(text: &str) -> Tree {
        let (mut scanner, mut builder) = (Scanner::new(text), Builder::default());
        while let Some(line) = scanner.next_line() {
            builder.push(line);
        }
        builder.finish()
    }

    pub fn top(&self) -> Suite<'_> {
        Suite { stmts: &self.top, offset: TextSize::new(0) }
    }
}
