//! What the statements of both kinds of function share: lines, suites, and recovery from broken ones.

use super::args::Place;
use super::lowerer::{Lowerer, Mode};
use super::value::Value;
use crate::diagnostic::{Diagnostic, Rule};
use crate::ir::{LineId, Origin, Why};
use crate::syntax::ast::{Def, Expr, Header, Parameter, Piece, Span, Statement, Syntax};
use crate::syntax::literal::identifier;
use crate::syntax::{Fault, Placed, Source, Suite};
use crate::text::TextRange;

/// The line being lowered.
pub struct Current<'s> {
    pub placed: Placed<'s>,
    pub source: Source<'s>,
    pub syntax: &'s Syntax,
}

impl<'s> Current<'s> {
    pub fn at(&'s self, span: Span) -> Place<'s> {
        Place { source: &self.source, span }
    }

    /// The header, up to its colon; or all of a line that has none.
    pub fn head(&'s self) -> Place<'s> {
        let mut span = self.source.span();
        if let (Some(_), Some(first)) = (&self.syntax.header, self.syntax.statements.first()) {
            span.last = first.span.first - 1;
        }
        self.at(span)
    }
}

impl Lowerer<'_> {
    pub fn enter_line(&mut self, id: LineId, placed: Placed) {
        self.line = Some((id, placed.start()));
        self.lines.push((id, placed.start()));
    }

    /// Starts on a line. If it is broken, reports that and makes unknown the names that it would bind.
    pub fn begin<'s>(&mut self, placed: Placed<'s>) -> Result<Current<'s>, Origin> {
        if self.expansion.is_none() {
            self.enter_line(LineId::fresh(), placed);
            self.trace_line(placed);
        }
        let source = placed.source();
        match placed.line().syntax() {
            Ok(syntax) => Ok(Current { placed, source, syntax }),
            Err(fault) => {
                let whole = Place { source: &source, span: source.span() };
                let (span, message) = source.describe(fault);
                self.report(
                    if matches!(fault, Fault::TooDeep) { Rule::TooComplex } else { Rule::Syntax },
                    whole.to(span),
                    message,
                );
                // Names before an `=` are rebound, unless they are part of a call or an index.
                let is_target = |word: &&str| {
                    matches!(*word, "," | "for")
                        || word.chars().all(|letter| letter.is_alphanumeric() || letter == '_') && *word != "in"
                };
                let targets = source.words().take_while(is_target).count();
                if matches!(source.words().nth(targets), Some("=" | ":" | "in")) {
                    for (token, _) in source.names(Span { first: 0, last: targets as u32 }) {
                        self.bind(whole.token(token), Value::Unknown(Why::Reported));
                    }
                }
                self.assume_bound(whole);
                Err(self.origin(whole))
            }
        }
    }

    /// Takes every name in code that cannot be read as bound, unless it is already.
    pub fn assume_bound(&mut self, code: Place) {
        for (token, name) in code.source.names(code.span) {
            if self.lookup(name).is_none() {
                self.bind(code.token(token), Value::Unknown(Why::Reported));
            }
        }
    }

    pub fn suite(&mut self, mut suite: Suite) {
        let mut column = None;
        while let Some(placed) = suite.peek() {
            if self.expansion.is_some() && self.spend(super::closure::LINE_COST).is_err() {
                self.budget = 0;
                return;
            }
            if placed.stmt.is_stray()
                || column.replace(placed.stmt.column).is_some_and(|column| column != placed.stmt.column)
            {
                self.misindented(placed, "this line's indentation matches none of the lines around it");
            }
            match self.mode {
                Mode::Relax => self.relax_line(&mut suite),
                _ => self.tir_line(&mut suite),
            }
            if let Some(first) = placed.body().peek().filter(|_| !placed.line().opens_suite()) {
                // The rest of a broken statement is not worth a second report.
                if placed.line().syntax().is_ok() {
                    self.misindented(first, "this line is indented, but the one before it opens no block");
                }
                self.suite(placed.body());
            }
        }
    }

    pub fn misindented(&mut self, placed: Placed, message: &str) {
        let source = placed.source();
        self.report(Rule::Syntax, Place { source: &source, span: source.span() }, message);
    }

    /// Lowers what stands under a header.
    pub fn body(&mut self, line: &Current) {
        if line.syntax.statements.is_empty() && line.placed.body().is_empty() {
            self.report(Rule::Syntax, line.head(), "an indented block must follow this line");
        }
        let header = self.line;
        self.statements(line);
        self.suite(line.placed.body());
        self.line = header;
    }

    /// Lowers the simple statements of a line.
    pub fn statements(&mut self, line: &Current) {
        for statement in &line.syntax.statements {
            self.statement(&line.source, statement);
        }
    }

    fn statement(&mut self, source: &Source, statement: &Statement) {
        self.declared.clear();
        match self.mode {
            Mode::Relax => self.relax_statement(source, statement),
            _ => self.tir_statement(source, statement),
        }
        self.targets.clear();
    }

    /// Offers the names of an assignment's target to the variables and buffers that its value makes.
    pub fn announce(&mut self, source: &Source, target: &Expr) {
        self.targets.clear();
        target.bound_names(&mut |name| self.targets.push_back(identifier(source.token(name)).into()));
    }

    /// Takes the `elif` or `else` that continues an `if`.
    pub fn continuation<'s>(&mut self, suite: &mut Suite<'s>) -> Option<Result<Current<'s>, Placed<'s>>> {
        suite.peek().filter(|next| next.line().starts_with("elif") || next.line().starts_with("else"))?;
        suite.next().map(|placed| self.begin(placed).map_err(|_| placed))
    }

    /// Skips the branches after one that Python has chosen.
    pub fn skip_continuations(&mut self, suite: &mut Suite) {
        while self.continuation(suite).is_some() {}
    }

    pub fn stray_else(&mut self, line: &Current) {
        let keyword = line.head().token(0);
        self.report(Rule::Syntax, keyword, format!("this `{}` follows no `if`", keyword.text()));
    }

    /// Runs a branch that Python may or may not take. What it binds is unknown afterwards.
    pub fn doubtful<T>(&mut self, run: impl FnOnce(&mut Self) -> T) -> T {
        let before = self.scopes.count();
        let result = self.maybe(true, run);
        let names: Vec<_> = self.scopes.since(before).map(|entry| (entry.name.clone(), entry.range)).collect();
        for (name, range) in names {
            self.scopes.bind(name, Value::Unknown(Why::Host), range);
        }
        result
    }

    /// Calls `each` on every parameter's name and annotation. A parameter without either is reported.
    pub fn parameters(&mut self, line: &Current, def: &Def, mut each: impl FnMut(&mut Self, Place, Option<&Expr>)) {
        for name in &def.type_parameters {
            self.evidence |= crate::dialect::Evidence::TY;
            let at = line.head().token(*name);
            let var = self.new_var(
                at.text().into(),
                crate::ir::Type::Prim(crate::ir::DType::INT64),
                crate::ir::Naming::Generic,
            );
            self.bind(at, Value::of_var(&var));
        }
        for piece in &def.parameters {
            let source = line.source.piece(piece);
            let whole = Place { source: &source, span: source.span() };
            match self
                .valid(line, piece)
                .map(|parameter: &Parameter| (parameter.name.filter(|_| parameter.stars == 0), &parameter.annotation))
            {
                Some((Some(name), Some(annotation))) => each(self, whole.token(name), Some(annotation)),
                Some((Some(name), None)) => {
                    self.report(
                        Rule::MissingAnnotation,
                        whole,
                        format!("parameter `{}` needs a type annotation", source.token(name)),
                    );
                    each(self, whole.token(name), None);
                }
                Some((None, _)) => self.assume_bound(whole),
                None => {
                    each(self, whole.token(0), None);
                    self.assume_bound(whole);
                }
            }
        }
    }

    /// The syntax of a part of a signature, reporting it if it has none.
    pub fn valid<'p, T>(&mut self, line: &Current, piece: &'p Piece<T>) -> Option<&'p T> {
        if piece.syntax.is_none() {
            self.report(Rule::Syntax, line.at(piece.span), "this part of the signature is not valid");
        }
        piece.syntax.as_deref()
    }

    pub fn unsupported(&mut self, at: Place, kind: &str) -> Why {
        let range = TextRange::at(at.range().start(), at.token(at.span.first).range().len());
        self.emit(Diagnostic::new(Rule::Misplaced, range, format!("{kind} cannot hold this statement")))
    }
}

/// The `def` of a line, if it is one.
pub fn as_def<'s>(line: &Current<'s>) -> Option<&'s Def> {
    if let Some(Header::Def(def)) = &line.syntax.header { Some(def) } else { None }
}
