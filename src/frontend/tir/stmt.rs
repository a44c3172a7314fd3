//! The statements of a kernel.

use super::{Frame, OpenKind};
use crate::diagnostic::Rule;
use crate::frontend::args::{Arg, Args, Place, plain_attr};
use crate::frontend::closure::Callable;
use crate::frontend::decorator::Decoration;
use crate::frontend::lowerer::Lowerer;
use crate::frontend::statement::Current;
use crate::frontend::value::{Builtin, Eval, Value};
use crate::ir::tir::{Body, Branch, Clause, Stmt, StmtKind};
use crate::ir::{Attr, Opaque, Origin, PrimExpr, Why};
use crate::syntax::ast::{Expr, Header, Statement, StatementKind, WithItem};
use crate::syntax::{Placed, Source, Suite};

pub const BUILTINS: &[Builtin] = &[
    Builtin::new("evaluate", |lowerer, args| {
        let value = lowerer.one(args, "value")?;
        let kind = match &value.value {
            // `T.evaluate(T.break_loop())` has added its statement already.
            Value::None => return Ok(Value::None),
            _ => StmtKind::Eval(lowerer.operand(value)?),
        };
        statement(lowerer, kind, args)
    }),
    Builtin::new("Return", |lowerer, args| {
        let value = lowerer.one(args, "value").and_then(|value| lowerer.scalar(value))?;
        statement(lowerer, StmtKind::Return(value), args)
    }),
    Builtin::new("Assert", |lowerer, args| {
        let ([condition, message], [None]) = lowerer.bind_args(args, ["condition", "message"], ["error_kind"])? else {
            return Err(Why::Unmodelled);
        };
        // As a call of its own it holds from here on. `with T.Assert(...)` is not modelled.
        let is_statement = args.call.span.first == 0 && message.value.as_str().is_some();
        let kind = if is_statement {
            lowerer.assertion(condition, Some(&message.value))?
        } else {
            return Err(Why::Unmodelled);
        };
        statement(lowerer, kind, args)
    }),
    Builtin::new("Break", |lowerer, args| statement(lowerer, StmtKind::Break, args)),
    Builtin::new("break_loop", |lowerer, args| statement(lowerer, StmtKind::Break, args)),
    Builtin::new("Continue", |lowerer, args| statement(lowerer, StmtKind::Continue, args)),
    Builtin::new("continue_loop", |lowerer, args| statement(lowerer, StmtKind::Continue, args)),
    Builtin::new("static_assert", |lowerer, args| {
        let ([condition], _) = lowerer.bind_args(args, ["x"], ["message"])?;
        match condition.value.truth() {
            Some(false) => Err(lowerer.report(Rule::InvalidArgument, condition.at, "this static assertion is false")),
            _ => Ok(Value::None),
        }
    }),
];

fn statement(lowerer: &mut Lowerer, kind: StmtKind, args: &Args) -> Eval<Value> {
    lowerer.add_stmt(kind, args.call);
    Ok(Value::None)
}

impl Lowerer<'_> {
    /// Lowers the next line of the suite, with what is indented under it and any `else`.
    pub fn tir_line(&mut self, suite: &mut Suite) {
        let Some(placed) = suite.next() else { return };
        let line = match self.begin(placed) {
            Ok(line) => line,
            Err(origin) => return self.broken(placed, origin, suite),
        };
        match &line.syntax.header {
            None => self.statements(&line),
            Some(Header::For { target, iterable }) => {
                self.for_loop(&line, target, iterable);
                self.skip_loop_else(suite);
            }
            Some(Header::While(condition)) => {
                let condition = self.eval(&line.source, condition);
                let condition = self.lenient_scalar(&condition);
                let body = self.plain_body(&line);
                self.add_stmt(StmtKind::While { condition, body }, line.head());
                self.skip_loop_else(suite);
            }
            Some(Header::If(condition)) => self.branch(&line, condition, suite),
            Some(Header::With(items)) => self.with_items(&line, items),
            Some(Header::Elif(_) | Header::Else) => {
                self.stray_else(&line);
                self.unknown_header(&line);
            }
            Some(Header::Decorator(_)) => {
                if let Decoration::Macro(kind) = self.decoration(placed) {
                    self.nested_macro(kind, suite);
                }
            }
            Some(Header::Def(def)) => {
                self.bind(line.head().token(def.name), Value::Unknown(Why::Unmodelled));
                let mut uses = Vec::new();
                placed.body().for_each_nested(&mut |inner| {
                    let source = inner.source();
                    uses.extend(self.opaque(Place { source: &source, span: source.span() }).uses.iter().cloned());
                });
                let code = Opaque { text: line.head().text().trim_end_matches(':').into(), uses }.into();
                self.add_stmt(StmtKind::Opaque { code, body: Vec::new() }, line.head());
            }
            Some(_) => drop(self.unsupported(line.head(), "a kernel")),
        }
    }

    /// TVM leaves out the `else` of a loop.
    fn skip_loop_else(&mut self, suite: &mut Suite) {
        if suite.peek().is_some_and(|next| next.line().starts_with("else")) {
            self.continuation(suite);
        }
    }

    /// Defines the macro whose `def` is the next line.
    fn nested_macro(&mut self, kind: Callable, suite: &mut Suite) {
        let Some(placed) = suite.peek() else { return };
        if let Ok(Some(Header::Def(def))) = placed.line().syntax().map(|syntax| &syntax.header) {
            let source = placed.source();
            let function = self.close(placed, kind, [source.token(def.name).into()].into()).into();
            self.bind(Place { source: &source, span: source.span() }.token(def.name), function);
            suite.next();
        }
    }

    fn broken(&mut self, placed: Placed, origin: Origin, suite: &mut Suite) {
        let mut body = Vec::new();
        let mut next = Some(placed).filter(|placed| placed.line().opens_suite());
        while let Some(header) = next {
            body.extend(
                self.doubtful(|lowerer| {
                    lowerer.collect(OpenKind::Unknown, |lowerer| lowerer.surely(|lowerer| lowerer.suite(header.body())))
                })
                .body,
            );
            next = self.continuation(suite).map(|next| next.map_or_else(|broken| broken, |line| line.placed));
        }
        let code = Opaque { text: placed.line().text().trim_end().into(), uses: Vec::new() }.into();
        self.add(Stmt::new(StmtKind::Opaque { code, body }, origin));
    }

    /// Undoes the doubt of the caller, for code that runs even though its names are uncertain.
    fn surely(&mut self, run: impl FnOnce(&mut Self)) {
        self.speculative -= 1;
        run(self);
        self.speculative += 1;
    }

    pub(super) fn plain_body(&mut self, line: &Current) -> Body {
        self.collect(OpenKind::Plain, |lowerer| lowerer.body(line)).body
    }

    /// A header that cannot be followed. Whatever it binds is unknown, and its body is still checked.
    pub(super) fn unknown_header(&mut self, line: &Current) {
        let code = self.opaque(line.head());
        let targets: Vec<&Expr> = match &line.syntax.header {
            Some(Header::For { target, .. }) => vec![target],
            Some(Header::With(items)) => items.iter().filter_map(|item| item.target.as_ref()).collect(),
            _ => Vec::new(),
        };
        let open = self.collect(OpenKind::Unknown, |lowerer| {
            for target in targets {
                target.bound_names(&mut |name| lowerer.bind(line.head().token(name), Value::Unknown(Why::Host)));
            }
            lowerer.body(line);
        });
        self.add_stmt(StmtKind::Opaque { code, body: open.body }, line.head());
    }

    fn branch(&mut self, line: &Current, condition: &Expr, suite: &mut Suite) {
        let origin = self.origin(line.head());
        let condition = self.eval(&line.source, condition);
        if let Some(holds) = condition.value.truth() {
            self.trace.chosen_branches += 1;
            if holds {
                self.body(line);
                self.skip_continuations(suite);
            } else if let Some(next) = self.continuation(suite) {
                self.otherwise(next, suite);
            }
            self.trace.chosen_branches -= 1;
            return;
        }
        let is_host = self.is_host_condition(&condition.value);
        let condition = self.lenient_scalar(&condition);
        let arm = |lowerer: &mut Self, fill: &mut dyn FnMut(&mut Self)| match is_host {
            true => lowerer.doubtful(|lowerer| lowerer.collect(OpenKind::Unknown, fill).body),
            false => lowerer.collect(OpenKind::Plain, fill).body,
        };
        let then = arm(self, &mut |lowerer| lowerer.body(line));
        let otherwise = self.continuation(suite).map(|next| {
            let origin = next.as_ref().map_or(Origin::none(), |next| self.origin(next.head()));
            let mut next = Some(next);
            Clause {
                value: arm(self, &mut |lowerer| {
                    next.take().into_iter().for_each(|next| lowerer.otherwise(next, suite))
                }),
                origin,
            }
        });
        self.add(Stmt::new(StmtKind::If(Box::new(Branch { condition, then, otherwise })), origin));
    }

    fn otherwise(&mut self, next: Result<Current, Placed>, suite: &mut Suite) {
        match next {
            Ok(line) => match &line.syntax.header {
                Some(Header::Elif(condition)) => self.branch(&line, condition, suite),
                _ => self.body(&line),
            },
            Err(placed) => self.broken(placed, Origin::none(), suite),
        }
    }

    fn with_items(&mut self, line: &Current, items: &[WithItem]) {
        let Some((item, rest)) = items.split_first() else {
            return self.body(line);
        };
        item.target.iter().for_each(|target| self.announce(&line.source, target));
        let context = self.eval(&line.source, &item.context);
        self.targets.clear();
        let fill = |lowerer: &mut Self| lowerer.with_items(line, rest);
        match &context.value {
            Value::Frame(frame) => match &**frame {
                Frame::Block(name) => self.block(name, line, fill),
                Frame::Init => self.init(line, context.at, fill),
                Frame::Scopes(scopes) => self.scopes(scopes, line, item.target.as_ref(), fill),
                arm if self.can_branch(arm) => self.branch_frame(arm, line.head(), fill),
                _ => self.unknown_header(line),
            },
            _ => self.unknown_header(line),
        }
    }

    fn assertion(&mut self, condition: &Arg, message: Option<&Value>) -> Eval<StmtKind> {
        let message = match message.and_then(plain_attr).ok_or(Why::Unmodelled)? {
            text @ Attr::Str(_) if self.cx.dialect.tirx => {
                Attr::List([Attr::Str("RuntimeError".into()), Attr::List([text].into())].into())
            }
            other => other,
        };
        let holds = self.scalar(condition)?;
        self.require_bool(&holds, condition.at)?;
        Ok(StmtKind::Assert { condition: holds, message })
    }

    pub fn tir_statement(&mut self, source: &Source, statement: &Statement) {
        let at = Place { source, span: statement.span };
        let (depth, count) = (self.tir.open.len(), self.tir.open.last().map_or(0, |open| open.body.len()));
        if self.try_statement(at, &statement.kind).is_err() {
            // Its text stands for all of it, including what it had added by then.
            self.tir.open.truncate(depth);
            self.tir.open.last_mut().into_iter().for_each(|open| open.body.truncate(count));
            let code = self.opaque(at);
            self.add_stmt(StmtKind::Opaque { code, body: Vec::new() }, at);
        }
    }

    fn try_statement<'s>(&mut self, at: Place<'s>, kind: &'s StatementKind) -> Eval<()> {
        let source = at.source;
        let kind = match kind {
            StatementKind::Expr(expr) => {
                let value = self.eval(source, expr);
                match &value.value {
                    Value::None | Value::Str(_) | Value::Buffer(_) | Value::Prim(PrimExpr::Var(_)) => return Ok(()),
                    Value::Float(_) | Value::Region(..) if self.is_recent() => {
                        return Err(self.expected("a statement", &value.value, at));
                    }
                    // Ids that nobody names.
                    Value::Tuple(_) if !self.declared.is_empty() => return Ok(()),
                    Value::Frame(frame) => return self.open_scope(frame, at).map(drop),
                    Value::Prim(_) | Value::Int(_) | Value::Bool(_) => StmtKind::Eval(self.scalar(&value)?),
                    other => return Err(other.unknown().unwrap_or(Why::Unmodelled)),
                }
            }
            StatementKind::Assign { targets, value } => {
                self.announce(source, &targets[0]);
                let value = self.eval(source, value);
                if targets.len() > 1 {
                    self.report(Rule::Misplaced, at, "a kernel cannot assign to several targets in a chain");
                }
                return targets.iter().map(|target| self.assign(target, value.clone(), at)).fold(Ok(()), Result::and);
            }
            StatementKind::Augmented { target, operator, value } => {
                let (old, value) = (self.eval(source, target), self.eval(source, value));
                let new = Arg::new(self.binary(*operator, &old, &value, at).into(), at);
                return if let Value::Unknown(why) = new.value { Err(why) } else { self.assign(target, new, at) };
            }
            StatementKind::Annotated { target, annotation, value } => {
                let name = at.to(target.span);
                let result = self.annotated(name, annotation, value.as_ref(), at);
                return result.inspect_err(|why| self.bind(name, Value::Unknown(*why)));
            }
            StatementKind::Assert { test, message } => {
                let condition = self.eval(source, test);
                if message.is_none() && self.is_recent() {
                    return Err(self.report(Rule::BadArguments, at, "an `assert` in a kernel needs a message"));
                }
                let message = message.as_ref().map(|message| self.eval(source, message).value);
                self.assertion(&condition, message.as_ref())?
            }
            StatementKind::Return(Some(value)) => {
                let value = self.eval(source, value);
                StmtKind::Return(self.scalar(&value)?)
            }
            StatementKind::Pass => return Ok(()),
            StatementKind::Break => StmtKind::Break,
            StatementKind::Continue => StmtKind::Continue,
            _ => {
                if self.is_recent() && matches!(kind, StatementKind::Import(_) | StatementKind::Return(None)) {
                    self.unsupported(at, "a kernel");
                }
                self.assume_bound(at);
                return Err(Why::Unmodelled);
            }
        };
        self.add_stmt(kind, at);
        Ok(())
    }
}
