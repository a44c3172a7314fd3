//! Runs suites and simple statements.

use super::iteration::Resume;
use super::{Frame, Interrupt, UNKNOWN};
use crate::frontend::args::{Arg, Place};
use crate::frontend::closure::LINE_COST;
use crate::frontend::lowerer::Lowerer;
use crate::frontend::unit::member_name;
use crate::frontend::value::Value;
use crate::ir::Why;
use crate::syntax::ast::{BinaryOp, Expr, ExprKind, Header, Span, Statement, StatementKind};
use crate::syntax::{Placed, Source, Suite};

/// What one statement of a module may cost, with all that it calls.
const STATEMENT_BUDGET: usize = 1 << 20;

/// What the statements of one file and of its imports may cost together. They run on every keystroke.
pub const TOTAL_BUDGET: usize = 1 << 23;

/// What a statement may still cost once the total is spent. It is enough for constants and definitions.
const LEAST_BUDGET: usize = 16 * LINE_COST;

/// How a statement ends.
#[derive(Clone)]
pub enum Flow {
    Next,
    Break,
    Continue,
    Return(Value),
    Yield(Value),
    /// The state holds the interrupt.
    Unwind,
}

impl Lowerer<'_> {
    /// Runs `body` in another frame, and returns that frame as it ends.
    pub fn in_frame<T>(&mut self, frame: Frame, body: impl FnOnce(&mut Self) -> T) -> (T, Option<Frame>) {
        let caller = self.python.frame.replace(frame);
        let result = body(self);
        (result, std::mem::replace(&mut self.python.frame, caller))
    }

    /// Runs `body` on a budget of its own.
    pub fn budgeted<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        let granted = self.python.total_budget.clamp(LEAST_BUDGET, STATEMENT_BUDGET);
        let outer = std::mem::replace(&mut self.budget, granted);
        let result = body(self);
        self.python.total_budget = self.python.total_budget.saturating_sub(granted - self.budget);
        self.budget = outer;
        result
    }

    /// The same for a test, which is not run on every keystroke.
    pub fn afresh<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        self.python.total_budget = TOTAL_BUDGET;
        self.budgeted(body)
    }

    /// Runs statements of which one that fails, or cannot be followed, costs only itself.
    pub fn run_tolerantly(&mut self, mut suite: Suite) {
        let exits = self.python.exits.len();
        while !suite.is_empty() {
            let statement = suite.next_statement();
            match self.budgeted(|lowerer| lowerer.run_statement(statement.clone())) {
                Flow::Next => {}
                Flow::Unwind if self.has_given_values() && self.take_exception().is_some() => break,
                Flow::Unwind => {
                    self.python.interrupt = None;
                    self.forget_yield();
                    self.forget(statement);
                }
                _ => {
                    self.survey_unreached(suite);
                    break;
                }
            }
        }
        self.python.exits.truncate(exits);
    }

    pub fn run_suite(&mut self, mut suite: Suite) -> Flow {
        let first = self.resumed_position();
        for position in 0.. {
            if suite.is_empty() {
                break;
            }
            let statement = suite.next_statement();
            if position < first {
                continue;
            }
            match self.run_statement(statement) {
                Flow::Next => {}
                flow @ Flow::Yield(_) => return self.suspend(Resume::Position(position), flow),
                flow => {
                    self.survey_unreached(suite);
                    return flow;
                }
            }
        }
        Flow::Next
    }

    /// Runs what stands under a header, on its line or below it.
    pub fn run_block(&mut self, header: Placed) -> Flow {
        if header.body().is_empty() { self.run_line(header) } else { self.run_suite(header.body()) }
    }

    /// Runs one statement, which is given with all its lines.
    pub fn run_statement(&mut self, statement: Suite) -> Flow {
        let Some(first) = statement.peek() else { return Flow::Next };
        if self.spend(LINE_COST).is_err() {
            return self.abandon_at(Why::Budget, first);
        }
        if self.python.calls.is_empty() {
            self.python.cause = None;
        }
        let is_definition = |line: &Placed| ["def", "class"].iter().any(|word| line.line().starts_with(word));
        if let Some(last) = statement.clone().last().filter(is_definition)
            && let Some(name) = member_name(&statement)
        {
            self.define(statement, last, name);
            return self.next_or_unwind();
        }
        let Ok(syntax) = first.line().syntax() else { return self.unfollowed(statement) };
        let Some(header) = &syntax.header else {
            return match self.run_line(first) {
                Flow::Next if !first.body().is_empty() => self.run_suite(first.body()),
                flow => flow,
            };
        };
        self.surveying(statement.clone(), |lowerer| match header {
            Header::If(_) => lowerer.run_if(statement),
            Header::For { .. } | Header::While(_) => lowerer.run_loop(statement),
            Header::Try => lowerer.run_try(statement),
            Header::With(items) => lowerer.run_with(first, items),
            Header::Match(subject) => lowerer.run_match(first, subject),
            _ => lowerer.unfollowed(statement),
        })
    }

    pub(super) fn next_or_unwind(&self) -> Flow {
        if self.python.interrupt.is_some() { Flow::Unwind } else { Flow::Next }
    }

    pub(super) fn abandon_at(&mut self, why: Why, line: Placed) -> Flow {
        let source = line.source();
        self.abandon(why, Place { source: &source, span: source.span() });
        Flow::Unwind
    }

    /// Passes over a statement that is broken or not modelled.
    pub(super) fn unfollowed(&mut self, statement: Suite) -> Flow {
        let Some(first) = statement.peek() else { return Flow::Next };
        if !self.python.follows_doubt || may_leave(statement.clone()) {
            return self.abandon_at(Why::Host, first);
        }
        self.python.gaps += 1;
        self.surveying(statement.clone(), |lowerer| {
            lowerer.forget(statement);
            Flow::Next
        })
    }

    /// Runs the simple statements of a line.
    fn run_line(&mut self, placed: Placed) -> Flow {
        let Ok(syntax) = placed.line().syntax() else { return self.abandon_at(Why::Host, placed) };
        let source = placed.source();
        for (position, statement) in syntax.statements.iter().enumerate().skip(self.resumed_position()) {
            let flow = self.run_simple(&source, statement);
            self.end_at_probe(Place { source: &source, span: statement.span });
            match flow {
                _ if self.python.interrupt.is_some() => return Flow::Unwind,
                Flow::Next => {}
                Flow::Yield(_) => return self.suspend(Resume::Position(position), flow),
                flow => return flow,
            }
        }
        Flow::Next
    }

    fn run_simple<'s>(&mut self, source: &'s Source<'s>, statement: &'s Statement) -> Flow {
        let at = Place { source, span: statement.span };
        match &statement.kind {
            StatementKind::Expr(expr) if is_yield(expr) => return self.run_yield(source, expr.bare(), &[]),
            StatementKind::Assign { targets, value } if is_yield(value) => {
                return self.run_yield(source, value.bare(), targets);
            }
            // A docstring.
            StatementKind::Expr(Expr { kind: ExprKind::Str, .. }) if !at.text().starts_with(['f', 'F']) => {}
            StatementKind::Pass => {}
            StatementKind::Expr(expr) => {
                // A call that is made for its effect, and is not followed, may add statements to a definition.
                if let (Value::Unknown(why), false) = (self.eval_live(source, expr).value, self.python.follows_doubt) {
                    self.abandon(why, at);
                }
            }
            StatementKind::Assign { targets, value } => {
                let value = self.eval_assigned(source, &targets[0], value);
                targets.iter().for_each(|target| self.store_in(source, target, value.clone()));
            }
            StatementKind::Annotated { target, annotation, value } => {
                self.note_annotation(at.to(target.span), at.to(annotation.span));
                if let Some(value) = value {
                    let value = self.eval_assigned(source, target, value);
                    self.store_in(source, target, value);
                }
            }
            StatementKind::Augmented { target, operator, value } => self.run_augmented(at, target, *operator, value),
            StatementKind::Return(value) => {
                return Flow::Return(value.as_ref().map_or(Value::None, |value| self.eval_live(source, value).value));
            }
            StatementKind::Assert { test, message } => self.run_assert(source, test, message.as_ref()),
            StatementKind::Raise(exception) => self.run_raise(at, exception.as_ref()),
            StatementKind::Delete(target) => self.delete(source, target),
            StatementKind::Import(imports) => imports.iter().for_each(|import| self.run_import(at, import)),
            StatementKind::Global(names) => {
                let is_global = source.token(at.span.first) == "global";
                names.iter().for_each(|name| self.declare_outer(source.token(*name), is_global));
            }
            StatementKind::Break => return Flow::Break,
            StatementKind::Continue => return Flow::Continue,
            // `type Name = ...`
            StatementKind::Other => self.set_local(source.token(at.span.first + 1), UNKNOWN),
        }
        Flow::Next
    }

    /// The right side of an assignment. In a helper of a definition, the buffers that it makes take the names on
    /// the left, unless the definition has offered its own.
    fn eval_assigned<'s>(&mut self, source: &'s Source<'s>, target: &'s Expr, value: &'s Expr) -> Arg<'s> {
        let lends_names = self.expansion.is_some() && self.targets.is_empty();
        if lends_names {
            self.announce(source, target);
        }
        let value = self.eval_live(source, value);
        if lends_names {
            self.targets.clear();
        }
        value
    }

    /// The object and the index of the target are evaluated once.
    fn run_augmented<'s>(&mut self, at: Place<'s>, target: &'s Expr, operator: BinaryOp, value: &'s Expr) {
        let source = at.source;
        let update = |lowerer: &mut Self, old: Value| {
            let value = lowerer.eval_live(source, value);
            let new = lowerer.in_place(operator, &Arg::new(old, at.to(target.span)), &value, at);
            Some(new.into()).filter(|_| lowerer.python.interrupt.is_none())
        };
        match &target.bare().kind {
            ExprKind::Subscript(base, index) => {
                let base = self.eval_live(source, base).value;
                let index = self.eval_live(source, index).value;
                let old = self.get_item(&base, &index, at).into();
                if let Some(new) = update(self, old) {
                    self.set_item(&base, &index, Some(new), at);
                }
            }
            ExprKind::Attribute(base) => {
                let base = self.eval_live(source, base).value;
                let name = at.token(target.bare().span.last);
                let old = self.attribute(&base, name).into();
                if let Some(new) = update(self, old) {
                    self.set_attribute(&base, name.text(), new, at);
                }
            }
            _ => {
                let old = self.eval_live(source, target).value;
                if let Some(new) = update(self, old) {
                    self.set_local(source.text(target.bare().span), new);
                }
            }
        }
    }

    fn run_assert<'s>(&mut self, source: &'s Source<'s>, test: &'s Expr, message: Option<&'s Expr>) {
        let test = self.eval_live(source, test);
        let holds = self.truth(&test.value, test.at);
        if self.python.interrupt.is_some() || self.assert_in_test(holds, test.at) {
            return;
        }
        self.note_assertion(test.at);
        match holds {
            Some(true) => {}
            Some(false) => {
                self.note_failed_assertion(test.at);
                // Only a handler can see what the message has changed.
                if let Some(message) = message.filter(|_| self.python.catching > 0) {
                    self.eval_live(source, message);
                }
                self.raise("AssertionError", "this assertion does not hold", test.at);
            }
            None => self.python.gaps += 1,
        }
    }

    /// Takes the exception that is being raised, if that is the interrupt.
    pub(super) fn take_exception(&mut self) -> Option<Value> {
        match self.python.interrupt.take_if(|interrupt| matches!(interrupt, Interrupt::Raised(_)))? {
            Interrupt::Raised(exception) => Some(exception),
            Interrupt::Abandoned(_) => None,
        }
    }
}

pub(super) fn may_leave(statements: Suite) -> bool {
    let mut is_found = false;
    statements.for_each_nested(&mut |line| {
        is_found |= line.source().words().any(|word| matches!(word, "return" | "break" | "continue" | "yield"));
    });
    is_found
}

fn is_yield(expr: &Expr) -> bool {
    matches!(expr.bare().kind, ExprKind::Yield(_) | ExprKind::YieldFrom(_))
}

/// Calls `found` on each name that some statements may bind in their own scope.
pub fn bound_names<'t>(suite: Suite<'t>, found: &mut impl FnMut(&'t str)) {
    for placed in suite {
        let source = placed.source();
        let mut words = source.words().skip_while(|word| *word == "async");
        if let (Some("def" | "class"), Some(name)) = (words.next(), words.next()) {
            found(name);
            continue;
        }
        names_bound_by_line(placed, found);
        bound_names(placed.body(), found);
    }
}

pub fn names_bound_by_line<'t>(placed: Placed<'t>, found: &mut impl FnMut(&'t str)) {
    let source = placed.source();
    let mut all_in = |span: Span| source.names(span).for_each(|(_, name)| found(name));
    let syntax = match placed.line().syntax() {
        Ok(syntax) if !matches!(syntax.header, Some(Header::Other)) => syntax,
        _ => return all_in(source.span()),
    };
    let mut targets: Vec<&Expr> = Vec::new();
    match &syntax.header {
        Some(Header::For { target, .. }) => targets.push(target),
        Some(Header::With(items)) => targets.extend(items.iter().filter_map(|item| item.target.as_ref())),
        Some(Header::Except { name: Some(name), .. }) => all_in(Span::of(*name)),
        Some(Header::Case { pattern, .. }) => all_in(pattern.span),
        _ => {}
    }
    for statement in &syntax.statements {
        statement.kind.for_each_expr(&mut |expr, is_target| {
            if is_target {
                targets.push(expr);
            }
        });
        if let StatementKind::Import(imports) = &statement.kind {
            let names = imports.iter().filter_map(|import| import.alias.or(import.name.map(|name| name.first)));
            names.for_each(|name| all_in(Span::of(name)));
        }
    }
    targets.iter().for_each(|target| target.bound_names(&mut |name| all_in(Span::of(name))));
    let walruses = source.words().zip(source.words().skip(1)).filter(|(_, next)| *next == ":=");
    walruses.for_each(|(name, _)| found(name));
}
