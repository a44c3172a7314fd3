//! The statements of a kernel.

use super::{Frame, OpenKind};
use crate::diagnostic::Rule;
use crate::dialect::Evidence;
use crate::ir::tir::{Body, Branch, Clause, Stmt, StmtKind};
use crate::ir::{Attr, Attrs, Buffer, BufferData, DType, Naming, Opaque, Origin, PrimExpr, PrimKind, Type, Var, Why};
use crate::lower::args::{Arg, Place, plain_attr};
use crate::lower::lowerer::Lowerer;
use crate::lower::statement::Current;
use crate::lower::value::{Eval, Value};
use crate::syntax::ast::{Expr, ExprKind, Header, Statement, StatementKind, WithItem};
use crate::syntax::{Placed, Source, Suite};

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
            Some(Header::For { target, iterable }) => self.for_loop(&line, target, iterable),
            Some(Header::While(condition)) => {
                let condition = self.eval(&line.source, condition);
                let condition = self.lenient_scalar(&condition);
                let body = self.plain_body(&line);
                self.add_stmt(StmtKind::While { condition, body }, line.head());
            }
            Some(Header::If(condition)) => self.branch(&line, condition, suite),
            Some(Header::With(items)) => self.with_items(&line, items),
            Some(Header::Elif(_) | Header::Else) => {
                self.stray_else(&line);
                self.unknown_header(&line);
            }
            // A nested macro, which is not expanded: its calls are unknown.
            Some(Header::Decorator(_)) => {}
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
        match condition.value.truth() {
            Some(true) => {
                self.body(line);
                return self.skip_continuations(suite);
            }
            Some(false) => return self.continuation(suite).into_iter().for_each(|next| self.otherwise(next, suite)),
            None => {}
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
                Frame::Scope(kind) => self.scope(kind, line, item.target.as_ref(), fill),
                Frame::Loops { .. } | Frame::Dataflow => self.unknown_header(line),
            },
            _ => self.unknown_header(line),
        }
    }

    pub fn tir_statement(&mut self, source: &Source, statement: &Statement) {
        let at = Place { source, span: statement.span };
        if self.try_statement(at, &statement.kind).is_err() {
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
                let message = message.as_ref().map(|message| self.eval(source, message).value);
                let message = match message.as_ref().and_then(plain_attr).ok_or(Why::Unmodelled)? {
                    text @ Attr::Str(_) if self.cx.dialect.tirx => {
                        Attr::List([Attr::Str("RuntimeError".into()), Attr::List([text].into())].into())
                    }
                    other => other,
                };
                StmtKind::Assert { condition: self.scalar(&condition)?, message }
            }
            StatementKind::Return(Some(value)) => {
                let value = self.eval(source, value);
                StmtKind::Return(self.scalar(&value)?)
            }
            StatementKind::Pass => return Ok(()),
            StatementKind::Break => StmtKind::Break,
            StatementKind::Continue => StmtKind::Continue,
            _ => {
                self.assume_bound(at);
                return Err(Why::Unmodelled);
            }
        };
        self.add_stmt(kind, at);
        Ok(())
    }

    fn assign<'s>(&mut self, target: &'s Expr, value: Arg<'s>, statement: Place<'s>) -> Eval<()> {
        let source = statement.source;
        match &target.bare().kind {
            ExprKind::Subscript(base, index) => {
                let (base, index) = (self.eval(source, base), self.eval(source, index));
                match &base.value {
                    Value::Buffer(buffer) => self.store(buffer, &index, statement.to(target.span), &value, statement),
                    other => Err(other.unknown().unwrap_or(Why::Unmodelled)),
                }
            }
            ExprKind::Attribute(_) => Err(Why::Unmodelled),
            _ => {
                let value = if let Value::Meta(inner) = &value.value
                    && let Some(items) = inner.as_items()
                    && !matches!(target.kind, ExprKind::Name)
                {
                    Arg::new(Value::tuple(items.iter().map(|item| Value::Meta(item.clone().into()))), value.at)
                } else {
                    value
                };
                let mut result = Ok(());
                self.unpack(source, target, value, &mut |lowerer, name, share| {
                    let bound = lowerer.name_value(name, &share, statement);
                    result = result.and(bound.as_ref().map(drop).map_err(|why| *why));
                    match (bound, lowerer.mutable_scalar(name)) {
                        (Ok(None), _) | (Err(_), Some(_)) => {}
                        (bound, _) => lowerer.bind(name, bound.map(|value| value.unwrap_or(Value::None)).into()),
                    }
                });
                result
            }
        }
    }

    /// The one-element buffer that assigning to this name stores into.
    fn mutable_scalar(&self, name: Place) -> Option<Buffer> {
        let buffer = match &self.scopes.local(name.text()).filter(|_| self.cx.dialect.flagged)?.value {
            Value::Buffer(buffer) => buffer,
            Value::Prim(value) if let Some(PrimKind::Load(buffer, _)) = value.kind() => buffer,
            _ => return None,
        };
        matches!(buffer.dims(), [size] if size.is_one()).then(|| buffer.clone())
    }

    /// Carries out `name = value`. Returns what the name now stands for, if that changes.
    fn name_value(&mut self, name: Place, value: &Arg, statement: Place) -> Eval<Option<Value>> {
        match &value.value {
            Value::Meta(inner) => Ok(Some((**inner).clone())),
            Value::Frame(frame) => self.open_scope(frame, statement).map(Some),
            Value::Prim(PrimExpr::Var(var)) if self.declared.contains(var) => Ok(Some(value.value.clone())),
            other if let Some(why) = other.unknown() => Err(why),
            Value::Prim(_) | Value::Int(_) | Value::Float(_) | Value::Bool(_) => {
                let scalar = self.scalar(value)?;
                let dtype = scalar.dtype().settled();
                if let Some(buffer) = self.mutable_scalar(name) {
                    self.note(name, &Value::Buffer(buffer.clone()));
                    return self.store_at(&buffer, [PrimExpr::literal(0)].into(), scalar, statement).map(|()| None);
                }
                let is_mutable = self.cx.dialect.flagged && dtype != DType::HANDLE;
                if is_mutable {
                    self.local_scalar(name, dtype, Some(scalar), statement)
                } else {
                    Ok(self.let_binding(name, Type::Prim(dtype), scalar, statement))
                }
                .map(Some)
            }
            other => Ok(Some(other.clone())),
        }
    }

    fn annotated<'s>(
        &mut self,
        name: Place<'s>,
        annotation: &'s Expr,
        value: Option<&'s Expr>,
        statement: Place<'s>,
    ) -> Eval<()> {
        let value = value.map(|value| self.eval(name.source, value));
        let written = self.eval(name.source, annotation);
        let (is_let, ty) = match &written.value {
            Value::Builtin(builtin) if builtin.name == "let" => (true, None),
            Value::Meta(inner) => (true, Some(self.scalar_type(&Arg::new((**inner).clone(), written.at)))),
            _ => (false, Some(self.scalar_type(&written))),
        };
        if is_let {
            self.evidence |= Evidence::FLAG;
        }
        let ty = ty.transpose()?;
        let value = value
            .map(|value| if value.value.as_items().is_some() { Err(Why::Unmodelled) } else { self.scalar(&value) })
            .transpose()?;
        let bound = match (ty, value) {
            (Some(Type::Prim(dtype)), value) if !is_let && self.cx.dialect.flagged => {
                self.local_scalar(name, dtype, value, statement)?
            }
            (ty, Some(value)) => {
                self.let_binding(name, ty.unwrap_or(Type::Prim(value.dtype().settled())), value, statement)
            }
            (_, None) => return Err(Why::Unmodelled),
        };
        self.bind(name, bound);
        Ok(())
    }

    fn let_binding(&mut self, name: Place, ty: Type, value: PrimExpr, statement: Place) -> Value {
        let var = Var::new(name.text(), ty, Naming::Written);
        self.add_stmt(StmtKind::Bind { var: var.clone(), value }, statement);
        Value::of_var(&var)
    }

    fn local_scalar(&mut self, name: Place, dtype: DType, value: Option<PrimExpr>, statement: Place) -> Eval<Value> {
        let plain = BufferData::new(name.text(), Some([PrimExpr::literal(1)].into()), dtype);
        let buffer = Buffer::from(BufferData {
            naming: Naming::Written,
            scope: "local".into(),
            is_scalar: true,
            origin: self.origin(statement),
            ..plain
        });
        self.add_stmt(StmtKind::Alloc { buffer: buffer.clone(), annotations: Attrs::default() }, statement);
        if let Some(value) = value {
            self.store_at(&buffer, [PrimExpr::literal(0)].into(), value, statement)?;
        }
        Ok(Value::Prim(PrimExpr::load(&buffer, [PrimExpr::literal(0)])))
    }
}
