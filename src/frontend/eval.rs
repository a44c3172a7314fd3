//! Evaluates expressions.

use std::sync::Arc;

use smallvec::SmallVec;

use super::args::{Arg, Args, Place};
use super::lowerer::{Lowerer, Mode};
use super::python;
use super::scope::ScopeKind;
use super::value::{Eval, Value};
use crate::diagnostic::Rule;
use crate::ir::Why;
use crate::syntax::ast::{ArgumentKind, BinaryOp, Clause, Comprehension, Expr, ExprKind, Span, StatementKind};
use crate::syntax::literal::{self, Number, Str};
use crate::syntax::{Line, Source};
use crate::text::{TextSize, counted};

impl Lowerer<'_> {
    pub fn eval<'s>(&mut self, source: &'s Source<'s>, expr: &'s Expr) -> Arg<'s> {
        let at = Place { source, span: expr.span };
        let value = self.eval_kind(at, expr).into();
        if self.cx.probe.is_some() {
            self.note(at, &value);
        }
        if self.test.is_some() && matches!(value, Value::Unknown(_)) {
            self.give_up(at);
        }
        Arg { value, at, expr: Some(expr), keyword: None }
    }

    fn eval_kind<'s>(&mut self, at: Place<'s>, expr: &'s Expr) -> Eval<Value> {
        let source = at.source;
        match &expr.kind {
            ExprKind::Name => self.read_name(at),
            ExprKind::Number => match literal::number(at.text()).ok_or(Why::Unmodelled)? {
                Number::Int(value) => Ok(Value::Int(value)),
                Number::Float(value) => Ok(Value::Float(value)),
            },
            ExprKind::Str => self.eval_string(at),
            ExprKind::None => Ok(Value::None),
            ExprKind::Bool(value) => Ok(Value::Bool(*value)),
            ExprKind::Attribute(base) => {
                let base = self.eval(source, base);
                self.attribute(&base.value, at.token(at.span.last))
            }
            ExprKind::Call(..) => {
                let (function, args) = self.eval_arguments(source, expr)?;
                self.call(&function, &args)
            }
            ExprKind::Subscript(base, index) => {
                let (base, index) = (self.eval(source, base), self.eval(source, index));
                self.subscript(&base, &index, at)
            }
            ExprKind::Slice(bounds) => {
                let bound = |bound: &'s Option<Expr>| {
                    bound.as_ref().map_or(Value::None, |bound| self.eval_scalar(source, bound))
                };
                Ok(Value::Slice(Arc::new(bounds.each_ref().map(bound))))
            }
            ExprKind::Tuple(items) => self.eval_items(source, items).map(Value::Tuple),
            ExprKind::List(items) => self.eval_items(source, items).map(Value::List),
            ExprKind::Dict(entries) => self.eval_dict(source, entries),
            ExprKind::Parenthesized(inner) => Ok(self.eval(source, inner).value),
            ExprKind::Unary(op, operand) => {
                let operand = self.eval(source, operand);
                match &operand.value {
                    Value::Prim(_) | Value::Region(..) => self.scalar_unary(*op, &operand, at),
                    Value::Relax(_) => self.relax_unary(*op, &operand, at),
                    other => python::unary(*op, other),
                }
            }
            ExprKind::Binary(op, operands) => {
                let left = self.eval(source, &operands[0]);
                match (op, left.value.truth()) {
                    (BinaryOp::And, Some(false)) | (BinaryOp::Or, Some(true)) => Ok(left.value),
                    _ => {
                        let is_guarded = matches!(op, BinaryOp::And | BinaryOp::Or) && left.value.unknown().is_some();
                        let right = self.maybe(is_guarded, |lowerer| lowerer.eval(source, &operands[1]));
                        self.binary(*op, &left, &right, at)
                    }
                }
            }
            ExprKind::Chain(first, links) => self.eval_chain(at, first, links),
            ExprKind::Conditional(parts) => {
                let condition = self.eval(source, &parts[1]);
                if let Some(holds) = condition.value.truth() {
                    return Ok(self.eval(source, &parts[if holds { 0 } else { 2 }]).value);
                }
                let is_host = self.is_host_condition(&condition.value);
                let sides =
                    self.maybe(is_host, |lowerer| [lowerer.eval(source, &parts[0]), lowerer.eval(source, &parts[2])]);
                if is_host { Err(Why::Host) } else { self.choice("if_then_else", &condition, &sides[0], &sides[1], at) }
            }
            ExprKind::Comprehension(parts) => {
                let mut found = Vec::new();
                self.scoped(ScopeKind::Plain, |lowerer| lowerer.comprehend(source, parts, &parts.clauses, &mut found))?;
                Ok(match parts.key {
                    Some(_) => Value::Dict(found.into()),
                    None => Value::List(found.into_iter().map(|(_, element)| element).collect()),
                })
            }
            ExprKind::Lambda(_, body) => self.close_lambda(at, body),
            ExprKind::Starred(_) | ExprKind::Other => {
                // An assignment expression may bind any of these.
                if at.text().contains(":=") {
                    self.assume_bound(at);
                }
                Err(Why::Unmodelled)
            }
        }
    }

    /// Runs code that, if `is_doubtful`, Python may never reach.
    pub fn maybe<T>(&mut self, is_doubtful: bool, run: impl FnOnce(&mut Self) -> T) -> T {
        self.speculative += u32::from(is_doubtful);
        let result = run(self);
        self.speculative -= u32::from(is_doubtful);
        result
    }

    /// Whether Python may decide a condition while it builds the IR.
    pub fn is_host_condition(&self, condition: &Value) -> bool {
        match condition {
            Value::Prim(value) => {
                let is_ir = |part: &crate::ir::PrimExpr| {
                    part.as_var().is_some() || matches!(part.kind(), Some(crate::ir::PrimKind::Load(..)))
                };
                value.has_unknown_part() && !crate::ir::walk::any_prim(value, is_ir)
            }
            other => other.unknown().is_some(),
        }
    }

    /// A bound of a slice, which keeps its own text if it is unknown.
    fn eval_scalar<'s>(&mut self, source: &'s Source<'s>, expr: &'s Expr) -> Value {
        match self.eval(source, expr) {
            Arg { value: Value::Unknown(_), at, .. } if self.mode != Mode::Host => Value::Prim(self.unknown_scalar(at)),
            known => known.value,
        }
    }

    fn eval_items<'s>(&mut self, source: &'s Source<'s>, items: &'s [Expr]) -> Eval<Arc<[Value]>> {
        if !items.iter().any(|item| matches!(item.kind, ExprKind::Starred(_))) {
            return Ok(items.iter().map(|item| self.eval(source, item).value).collect());
        }
        let mut values = SmallVec::new();
        let results: Vec<Eval<()>> = items.iter().map(|item| self.eval_spread(source, item, &mut values)).collect();
        results.into_iter().collect::<Eval<()>>()?;
        Ok(values.into_iter().map(|item| item.value).collect())
    }

    /// Adds the value of an item, or those of `*items`.
    fn eval_spread<'s>(
        &mut self,
        source: &'s Source<'s>,
        item: &'s Expr,
        values: &mut SmallVec<[Arg<'s>; 4]>,
    ) -> Eval<()> {
        let ExprKind::Starred(inner) = &item.kind else {
            values.push(self.eval(source, item));
            return Ok(());
        };
        let inner = self.eval(source, inner);
        let items = self.iterate(&inner.value)?;
        if self.mode != Mode::Host && items.iter().any(|item| matches!(item, Value::Unknown(_))) {
            return Err(Why::Host);
        }
        values.extend(items.into_iter().map(|value| Arg::new(value, inner.at)));
        Ok(())
    }

    pub fn iterate(&mut self, value: &Value) -> Eval<Vec<Value>> {
        let items = match value {
            Value::Tuple(items) | Value::List(items) => items.to_vec(),
            Value::Dict(entries) => entries.iter().map(|(key, _)| key.clone()).collect(),
            Value::Str(text) => text.chars().map(|letter| Value::Str(letter.to_string().into())).collect(),
            other => return Err(other.unknown().unwrap_or(Why::Unmodelled)),
        };
        self.spend(items.len())?;
        Ok(items)
    }

    fn eval_dict<'s>(&mut self, source: &'s Source<'s>, written: &'s [(Option<Expr>, Expr)]) -> Eval<Value> {
        let mut entries = Ok(Vec::new());
        for (key, value) in written {
            match (key.as_ref().map(|key| self.eval(source, key).value), self.eval(source, value).value, &mut entries) {
                (Some(key), value, Ok(entries)) => entries.push((key, value)),
                (None, Value::Dict(more), Ok(entries)) => entries.extend(more.iter().cloned()),
                _ => entries = Err(Why::Host),
            }
        }
        Ok(Value::Dict(entries?.into()))
    }

    fn eval_string(&mut self, at: Place) -> Eval<Value> {
        let first = Str::new(at.source.token(at.span.first));
        if at.span.first == at.span.last && !first.is_formatted() {
            return Ok(Value::Str(first.unescape(first.body).ok_or(Why::Unmodelled)?.into()));
        }
        let mut text = String::new();
        for token in at.span.first..=at.span.last {
            let piece = Str::new(at.source.token(token));
            let mut rest = piece.body;
            while let Some((plain, field)) = rest.split_once('{').filter(|_| piece.is_formatted()) {
                let (code, after) = field
                    .split_once('}')
                    .filter(|(code, _)| !code.contains(['{', ':', '!', '=']))
                    .ok_or(Why::Unmodelled)?;
                text += &piece.unescape(plain).ok_or(Why::Unmodelled)?;
                text += &python::to_text(&self.eval_text(code, at.token(token))?)?;
                rest = after;
            }
            text += &piece.unescape(rest).ok_or(Why::Unmodelled)?;
        }
        self.spend(text.len())?;
        Ok(Value::Str(text.into()))
    }

    /// Evaluates an expression that stands inside the string at `string`.
    pub fn eval_text(&mut self, code: &str, string: Place) -> Eval<Value> {
        let line = Line::new(code);
        let Ok([only]) = line.syntax().map(|syntax| &syntax.statements[..]) else {
            return Err(self.report(Rule::Syntax, string, "the text of this string is not an expression"));
        };
        let (StatementKind::Expr(expr), Some(inside)) = (&only.kind, string.text().find(code)) else {
            return Err(Why::Unmodelled);
        };
        let source = line.source(string.range().start() + TextSize::new(inside as u32));
        match self.eval(&source, expr).value {
            Value::Unknown(why) => Err(why),
            value => Ok(value),
        }
    }

    fn eval_chain<'s>(&mut self, at: Place<'s>, first: &'s Expr, links: &'s [(BinaryOp, Expr)]) -> Eval<Value> {
        let mut left = self.eval(at.source, first);
        let mut all = Arg::new(Value::Bool(true), at);
        for (op, right) in links {
            let right = self.eval(at.source, right);
            let link = self.binary(*op, &left, &right, at)?;
            all.value = match all.value.truth() {
                Some(true) => link,
                Some(false) => break,
                None => self.binary(BinaryOp::And, &all, &Arg::new(link, at), at)?,
            };
            left = right;
        }
        Ok(all.value)
    }

    pub fn binary(&mut self, op: BinaryOp, left: &Arg, right: &Arg, at: Place) -> Eval<Value> {
        let is_number = |value: &Value| {
            matches!(value, Value::Int(_) | Value::Float(_) | Value::Bool(_) | Value::Unknown(Why::Host))
        };
        match (&left.value, &right.value) {
            _ if matches!(op, BinaryOp::Is | BinaryOp::IsNot | BinaryOp::In | BinaryOp::NotIn) => {
                python::relation(op, &left.value, &right.value)
            }
            (Value::Relax(_), _) | (_, Value::Relax(_)) => self.relax_binary(op, left, right, at),
            (Value::Str(_) | Value::Tuple(_) | Value::List(_) | Value::None, _)
            | (_, Value::Str(_) | Value::Tuple(_) | Value::List(_) | Value::None) => {
                self.python_binary(op, &left.value, &right.value)
            }
            (Value::Prim(_) | Value::Region(..) | Value::Buffer(_), _)
            | (_, Value::Prim(_) | Value::Region(..) | Value::Buffer(_)) => self.scalar_binary(op, left, right, at),
            (Value::Unknown(_), other) | (other, Value::Unknown(_))
                if self.mode != Mode::Host && is_number(other) && is_number(&left.value) && is_number(&right.value) =>
            {
                self.scalar_binary(op, left, right, at)
            }
            // An imported size. Two imported values that are added may be tuples.
            (Value::Path(_), other @ (Value::Int(_) | Value::Path(_))) | (other @ Value::Int(_), Value::Path(_))
                if self.mode == Mode::Tir
                    && (matches!(op, BinaryOp::Sub | BinaryOp::Mul | BinaryOp::FloorDiv)
                        || op == BinaryOp::Add && matches!(other, Value::Int(_))) =>
            {
                self.scalar_binary(op, left, right, at)
            }
            _ => self.python_binary(op, &left.value, &right.value),
        }
    }

    fn comprehend<'s>(
        &mut self,
        source: &'s Source<'s>,
        parts: &'s Comprehension,
        clauses: &'s [Clause],
        found: &mut Vec<(Value, Value)>,
    ) -> Eval<()> {
        match clauses.split_first() {
            None => {
                let key = parts.key.as_ref().map_or(Value::None, |key| self.eval(source, key).value);
                match self.eval(source, &parts.element).value {
                    Value::Unknown(why) => return Err(why),
                    element => found.push((key, element)),
                }
            }
            Some((Clause::If(condition), rest)) => {
                if self.eval(source, condition).value.truth().ok_or(Why::Host)? {
                    self.comprehend(source, parts, rest, found)?;
                }
            }
            Some((Clause::For { target, iterable }, rest)) => {
                let iterable = self.eval(source, iterable);
                for item in self.iterate(&iterable.value)? {
                    self.unpack(source, target, Arg::new(item, iterable.at), &mut |lowerer, name, item| {
                        lowerer.bind(name, item.value)
                    });
                    self.comprehend(source, parts, rest, found)?;
                }
            }
        }
        Ok(())
    }

    /// Takes a value apart along an assignment's target, and hands each name its share.
    pub fn unpack<'s>(
        &mut self,
        source: &'s Source<'s>,
        target: &'s Expr,
        value: Arg<'s>,
        bind: &mut impl FnMut(&mut Self, Place<'s>, Arg<'s>),
    ) {
        let at = Place { source, span: target.span };
        let targets = match &target.kind {
            ExprKind::Name => return bind(self, at, value),
            ExprKind::Parenthesized(inner) | ExprKind::Starred(inner) => {
                return self.unpack(source, inner, value, bind);
            }
            ExprKind::Tuple(targets) | ExprKind::List(targets) => targets,
            _ => return,
        };
        match self.shares(targets, &value, at) {
            Ok(shares) => {
                targets.iter().zip(shares).for_each(|(target, share)| self.unpack(source, target, share, bind))
            }
            Err(why) => target
                .bound_names(&mut |name| bind(self, at.to(Span::of(name)), Arg::new(Value::Unknown(why), value.at))),
        }
    }

    fn shares<'s>(&mut self, targets: &[Expr], value: &Arg<'s>, at: Place) -> Eval<Vec<Arg<'s>>> {
        let mut items: Vec<Arg> = match (&value.value, value.items()) {
            (_, Some(items)) => items.collect(),
            (Value::Relax(tuple), _) => {
                self.fields(tuple)?.into_iter().map(|field| Arg::new(field, value.at)).collect()
            }
            (Value::Prim(crate::ir::PrimExpr::Var(_)), _) if targets.len() > 1 => vec![value.clone()],
            (other, _) => self.iterate(other)?.into_iter().map(|item| Arg::new(item, value.at)).collect(),
        };
        if let Some(star) = targets.iter().position(|target| matches!(target.kind, ExprKind::Starred(_)))
            && let Some(spare) = (items.len() + 1).checked_sub(targets.len())
        {
            let gathered = Value::List(items.drain(star..star + spare).map(|item| item.value).collect());
            items.insert(star, Arg::new(gathered, value.at));
        }
        if items.len() != targets.len() {
            let message = format!(
                "there are {} here, but {}",
                counted(targets.len(), "name", "names"),
                counted(items.len(), "value", "values")
            );
            return Err(self.report(Rule::UnpackCount, at, message));
        }
        Ok(items)
    }

    /// Evaluates the callee and the arguments of a call.
    pub fn eval_arguments<'s>(&mut self, source: &'s Source<'s>, call: &'s Expr) -> Eval<(Value, Args<'s>)> {
        let ExprKind::Call(callee, arguments) = &call.kind else { return Err(Why::Unmodelled) };
        let at = Place { source, span: call.span };
        let function = self.eval(at.source, callee);
        let mut args = Args { call: at, callee: function.at, list: SmallVec::new() };
        let mut complete = Ok(());
        for argument in arguments {
            match argument.kind {
                ArgumentKind::Positional => {
                    complete = complete.and(self.eval_spread(at.source, &argument.value, &mut args.list))
                }
                ArgumentKind::Keyword(name) => {
                    args.list.push(Arg { keyword: Some(name), ..self.eval(at.source, &argument.value) });
                }
                ArgumentKind::Keywords => {
                    self.eval(at.source, &argument.value);
                    complete = Err(Why::Unmodelled);
                }
            }
        }
        complete.map(|()| (function.value, args))
    }

    pub fn call(&mut self, function: &Value, args: &Args) -> Eval<Value> {
        if self.test.is_some()
            && let Some(result) = self.test_call(function, args)
        {
            return result;
        }
        match function {
            Value::DType(dtype) => self.construct_scalar(*dtype, args),
            Value::Builtin(builtin) => (builtin.call)(self, args),
            Value::Closure(closure) => self.call_closure(closure, args),
            Value::Bound(method) => self.call_method(&method.0, &method.1, args),
            Value::Op(op) => self.op_call(op, args),
            Value::Member(namespace, name) => self.member_call(*namespace, name, args),
            Value::Relax(callee) if self.mode == Mode::Tir => self.kernel_call(callee, args),
            Value::Relax(callee) => self.function_call(callee, args),
            Value::Path(path) => self.path_call(path, args),
            Value::Method(name) => self.method_call(name, args),
            other => Err(other.unknown().unwrap_or(Why::Unmodelled)),
        }
    }

    fn subscript(&mut self, base: &Arg, index: &Arg, at: Place) -> Eval<Value> {
        match &base.value {
            Value::Buffer(buffer) => self.index_buffer(buffer, index, at),
            Value::Relax(tuple) => self.field(tuple, index, at),
            // `T.Buffer[...]`, the spelling before 0.12, and `T.let[...]`.
            Value::Builtin(builtin) if matches!(builtin.name, "Buffer" | "Ptr" | "let") => {
                (builtin.call)(self, &Args { call: at, callee: base.at, list: index.spread() })
            }
            Value::Prim(_) => Err(self.not_a_buffer(base)),
            Value::Object(object) => {
                let args = Args { call: at, callee: base.at, list: [index.clone()].into_iter().collect() };
                self.ask(Some(*object), "__getitem__", &args).unwrap_or(Err(Why::Host))
            }
            other => python::subscript(other, &index.value),
        }
    }
}
