//! A line of the source in the same forms as a printed [`Doc`](crate::print::Doc), with the range of every part.

use crate::print::Form;
use crate::syntax::ast::{ArgumentKind, Expr, ExprKind, Header, Span, Statement, StatementKind};
use crate::syntax::{Line, Source};
use crate::text::{TextRange, TextSize};

#[derive(Debug)]
pub struct Written {
    pub form: Form,
    pub parts: Vec<Written>,
    /// Within the line, without any parentheses of its own.
    pub range: TextRange,
    /// The same with them.
    pub outer: TextRange,
}

/// The form of anything that the printer never produces.
const OTHER: Form = Form::Raw(smol_str::SmolStr::new_static(""));

const ABSENT: Written = Written {
    form: Form::Absent,
    parts: Vec::new(),
    range: TextRange::empty(TextSize::new(0)),
    outer: TextRange::empty(TextSize::new(0)),
};

/// The header of a line, if it has one, and then its simple statements.
pub fn statements(line: &Line) -> Vec<Written> {
    let (Ok(syntax), source) = (line.syntax(), line.source(TextSize::new(0))) else { return Vec::new() };
    let mut head = source.span();
    head.last = syntax.statements.first().map_or(head.last, |first| first.span.first.saturating_sub(1));
    let header = syntax.header.iter().map(|found| Reader(source).header(found, head));
    header.chain(syntax.statements.iter().map(|statement| Reader(source).statement(statement))).collect()
}

#[derive(Clone, Copy)]
struct Reader<'a>(Source<'a>);

impl Reader<'_> {
    fn node(self, form: Form, span: Span, parts: impl IntoIterator<Item = Written>) -> Written {
        let range = self.0.range(span);
        Written { form, parts: parts.into_iter().collect(), range, outer: range }
    }

    fn atom(self, span: Span) -> Written {
        self.node(Form::Atom(self.0.text(span).into()), span, [])
    }

    fn optional(self, expr: Option<&Expr>) -> Written {
        expr.map_or(ABSENT, |expr| self.expr(expr))
    }

    fn header(self, header: &Header, span: Span) -> Written {
        match header {
            Header::Decorator(expr) => self.node(Form::Decorator, span, [self.expr(expr)]),
            Header::For { target, iterable } => self.node(Form::For, span, [self.expr(target), self.expr(iterable)]),
            Header::While(condition) => self.node(Form::While, span, [self.expr(condition)]),
            Header::If(condition) => self.node(Form::If, span, [self.expr(condition)]),
            Header::Elif(condition) => self.node(Form::Elif, span, [self.expr(condition)]),
            Header::Else => self.node(Form::Else, span, []),
            Header::With(items) if let [only] = &items[..] => {
                self.node(Form::With, span, [self.expr(&only.context), self.optional(only.target.as_ref())])
            }
            Header::Def(def) => {
                let parameters = def.parameters.iter().map(|piece| {
                    let reader = Reader(self.0.piece(piece));
                    let annotation = piece.syntax.as_ref().and_then(|parameter| parameter.annotation.as_ref());
                    self.node(Form::Assign, piece.span, [reader.atom(Span::of(0)), reader.optional(annotation), ABSENT])
                });
                let open = (def.name..span.last).find(|token| self.0.token(*token) == "(").unwrap_or(def.name);
                let close = def.returns.as_ref().map_or(span.last - 1, |returns| returns.span.first - 2);
                let returns = def
                    .returns
                    .as_ref()
                    .map_or(ABSENT, |piece| Reader(self.0.piece(piece)).optional(piece.syntax.as_deref()));
                self.node(
                    Form::Def,
                    span,
                    [
                        self.atom(Span::of(def.name)),
                        self.node(Form::Parameters, Span { first: open, last: close }, parameters),
                        returns,
                    ],
                )
            }
            _ => self.node(OTHER, span, []),
        }
    }

    fn statement(self, statement: &Statement) -> Written {
        let node = |form, parts: Vec<Written>| self.node(form, statement.span, parts);
        match &statement.kind {
            StatementKind::Expr(expr) => self.expr(expr),
            StatementKind::Assign { targets, value } if targets.len() == 1 => {
                node(Form::Assign, vec![self.expr(&targets[0]), ABSENT, self.expr(value)])
            }
            StatementKind::Annotated { target, annotation, value } => {
                node(Form::Assign, vec![self.expr(target), self.expr(annotation), self.optional(value.as_ref())])
            }
            // The value is given a node of its own, so that what replaces a name in it needs no parentheses.
            StatementKind::Augmented { target, value, .. } => {
                node(OTHER, vec![self.expr(target), self.node(Form::Targets, value.span, [self.expr(value)])])
            }
            StatementKind::Return(value) => node(Form::Return, vec![self.optional(value.as_ref())]),
            StatementKind::Assert { test, message } => {
                node(Form::Assert, vec![self.expr(test), self.optional(message.as_ref())])
            }
            _ => self.atom(statement.span),
        }
    }

    fn expr(self, expr: &Expr) -> Written {
        let span = expr.span;
        let all = |items: &[Expr]| items.iter().map(|item| self.expr(item)).collect::<Vec<_>>();
        let is_bare_tuple = |items: &[Expr]| items.first().is_some_and(|first| first.span.first == span.first);
        match &expr.kind {
            ExprKind::Parenthesized(inner) => Written { outer: self.0.range(span), ..self.expr(inner) },
            ExprKind::Attribute(base) => match (self.expr(base), self.0.token(span.last)) {
                // A dotted path is one atom, whose root stays in reach.
                (path @ Written { form: Form::Atom(_), .. }, _) => Written { parts: vec![path], ..self.atom(span) },
                (base, name) => self.node(Form::Attribute(name.into()), span, [base]),
            },
            ExprKind::Call(callee, arguments) => {
                let arguments = arguments.iter().map(|argument| match argument.kind {
                    ArgumentKind::Positional => self.expr(&argument.value),
                    ArgumentKind::Keyword(name) => self.node(
                        Form::Keyword(self.0.token(name).into()),
                        Span { first: name, ..argument.value.span },
                        [self.expr(&argument.value)],
                    ),
                    ArgumentKind::Keywords => self.node(OTHER, argument.value.span, [self.expr(&argument.value)]),
                });
                self.node(Form::Call, span, [self.expr(callee)].into_iter().chain(arguments))
            }
            ExprKind::Subscript(base, index) => {
                let indices = match self.expr(index) {
                    Written { form: Form::Targets, parts, .. } => parts,
                    single => vec![single],
                };
                self.node(Form::Index, span, [self.expr(base)].into_iter().chain(indices))
            }
            ExprKind::Slice(bounds) => {
                self.node(Form::Slice, span, bounds.iter().map(|bound| self.optional(bound.as_ref())))
            }
            ExprKind::Tuple(items) => {
                self.node(if is_bare_tuple(items) { Form::Targets } else { Form::Tuple }, span, all(items))
            }
            ExprKind::List(items) => self.node(Form::List, span, all(items)),
            ExprKind::Dict(entries) => {
                let entry = |(key, value): &(Option<Expr>, Expr)| {
                    self.node(
                        Form::Entry,
                        Span { first: key.as_ref().unwrap_or(value).span.first, ..value.span },
                        [self.optional(key.as_ref()), self.expr(value)],
                    )
                };
                self.node(Form::Dict, span, entries.iter().map(entry))
            }
            ExprKind::Unary(op, operand) => self.node(Form::Unary(*op), span, [self.expr(operand)]),
            ExprKind::Binary(op, operands) => self.node(Form::Binary(*op), span, all(&operands[..])),
            ExprKind::Chain(first, links) => self.node(
                OTHER,
                span,
                [self.expr(first)].into_iter().chain(links.iter().map(|(_, link)| self.expr(link))),
            ),
            ExprKind::Conditional(parts) => self.node(OTHER, span, all(&parts[..])),
            ExprKind::Starred(inner) => self.node(OTHER, span, [self.expr(inner)]),
            ExprKind::Lambda(..)
            | ExprKind::Comprehension(_)
            | ExprKind::Set(_)
            | ExprKind::Named(_)
            | ExprKind::Yield(_)
            | ExprKind::YieldFrom(_)
            | ExprKind::Other => self.node(OTHER, span, self.0.names(span).map(|(name, _)| self.atom(Span::of(name)))),
            ExprKind::Name | ExprKind::Number | ExprKind::Str | ExprKind::None | ExprKind::Bool(_) => self.atom(span),
        }
    }
}
