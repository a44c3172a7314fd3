//! Evaluates expressions, in Python's own code and in the text of a definition alike.

use std::sync::Arc;

use smallvec::SmallVec;

use super::args::{Arg, Args, Keyword, Place};
use super::lowerer::{Lowerer, Mode};
use super::python::{Object, UNKNOWN};
use super::value::{Eval, Value};
use crate::diagnostic::Rule;
use crate::ir::Why;
use crate::syntax::ast::{ArgumentKind, BinaryOp, Expr, ExprKind, StatementKind, UnaryOp};
use crate::syntax::literal::{self, Number, Str};
use crate::syntax::{Line, Source};
use crate::text::{TextSize, counted};

impl Lowerer<'_> {
    /// The value of an expression as TVM takes it, with its lists and dicts as they are now.
    pub fn eval<'s>(&mut self, source: &'s Source<'s>, expr: &'s Expr) -> Arg<'s> {
        let live = self.eval_live(source, expr);
        if self.has_objects { Arg { value: self.frozen(live.value), ..live } } else { live }
    }

    /// The value of an expression, in which objects keep their identity.
    pub fn eval_live<'s>(&mut self, source: &'s Source<'s>, expr: &'s Expr) -> Arg<'s> {
        let at = Place { source, span: expr.span };
        let value = if self.python.interrupt.is_some() {
            UNKNOWN
        } else if self.cx.assumptions.is_some()
            && let Some(symbolic) = self.symbolic_path(expr, at)
        {
            symbolic
        } else {
            self.eval_kind(at, expr).into()
        };
        if self.cx.probe.is_some() {
            self.note(at, &value);
        }
        if let Value::Unknown(why) = value {
            self.note_unknown(why, expr, at);
        }
        Arg { value, at, expr: Some(expr), keyword: None }
    }

    fn note_unknown(&mut self, why: Why, expr: &Expr, at: Place) {
        let is_name = matches!(expr.kind, ExprKind::Name);
        let is_raising = matches!(self.python.interrupt, Some(super::python::Interrupt::Raised(_)));
        self.python.gaps += usize::from(!is_raising && (!is_name || why == Why::Reported));
        if self.python.cause.is_none() && !is_name && self.python.interrupt.is_none() {
            self.python.cause = Some(self.excerpt(at).into());
        }
        if self.first_unknown.is_none() && !is_name && why != Why::Reported && self.is_lowering() {
            let range = self.expansion.as_ref().map_or(at.range(), |call| call.range);
            self.first_unknown = Some((range, self.excerpt(at).text));
        }
        if !is_raising {
            self.give_up(at);
        }
    }

    fn eval_kind<'s>(&mut self, at: Place<'s>, expr: &'s Expr) -> Eval<Value> {
        let source = at.source;
        let built = match &expr.kind {
            ExprKind::Name => return self.read_name(at),
            ExprKind::Number => match literal::number(at.text()).ok_or(Why::Unmodelled)? {
                Number::Int(value) => Value::Int(value),
                Number::Large(value) => Value::Large(value.into()),
                Number::Float(value) => Value::Float(value),
            },
            ExprKind::Str => self.eval_string(at)?,
            ExprKind::None => Value::None,
            ExprKind::Bool(value) => Value::Bool(*value),
            ExprKind::Attribute(base) => {
                let base = self.eval_live(source, base);
                return self.attribute(&base.value, at.token(at.span.last));
            }
            ExprKind::Call(callee, _) => {
                let function = self.eval_live(source, callee);
                self.eval_call(source, function, expr)?
            }
            ExprKind::Subscript(base, index) => {
                let base = self.eval_live(source, base);
                let index = self.eval(source, index);
                return self.subscript(&base, &index, at);
            }
            ExprKind::Slice(bounds) => {
                let bound = |bound: &'s Option<Expr>| {
                    bound.as_ref().map_or(Value::None, |bound| self.eval_scalar(source, bound))
                };
                Value::Slice(Arc::new(bounds.each_ref().map(bound)))
            }
            ExprKind::Tuple(items) => Value::Tuple(self.eval_items(source, items)?),
            ExprKind::List(items) if !self.in_python() => Value::List(self.eval_items(source, items)?),
            ExprKind::List(items) => self.eval_items(source, items).map(|items| self.list(items.to_vec()))?,
            ExprKind::Set(items) => self.eval_items(source, items).map(|items| self.set(items.to_vec()))?,
            ExprKind::Dict(entries) => self.eval_dict(source, entries)?,
            ExprKind::Parenthesized(inner) => return Ok(self.eval_live(source, inner).value),
            ExprKind::Unary(op, operand) => {
                let operand = self.eval_live(source, operand);
                match &operand.value {
                    _ if *op == UnaryOp::Not && self.in_python() => self.python_unary(*op, &operand.value, at)?,
                    Value::Prim(_) | Value::Region(..) => self.scalar_unary(*op, &operand, at)?,
                    Value::Relax(_) => self.relax_unary(*op, &operand, at)?,
                    other => self.python_unary(*op, other, at)?,
                }
            }
            ExprKind::Binary(op, operands) => self.eval_binary(*op, operands, at)?,
            ExprKind::Chain(first, links) if self.in_python() => {
                let first = self.eval_live(source, first);
                self.compare_in_turn(&first, links, at)
            }
            ExprKind::Chain(first, links) => self.eval_chain(at, first, links)?,
            ExprKind::Conditional(parts) => self.eval_conditional(parts, at)?,
            ExprKind::Comprehension(parts) => self.comprehension(parts, at)?,
            ExprKind::Lambda(_, body) => self.close_lambda(at, body)?,
            ExprKind::Named(value) if self.in_python() => {
                let value = self.eval_live(source, value).value;
                self.set_local(source.token(at.span.first), value.clone());
                value
            }
            ExprKind::Named(_) => {
                self.assume_bound(at);
                return Err(Why::Unmodelled);
            }
            ExprKind::Yield(_) | ExprKind::YieldFrom(_) if self.in_python() => {
                return Err(self.abandon(Why::Unmodelled, at));
            }
            ExprKind::Yield(_) | ExprKind::YieldFrom(_) | ExprKind::Starred(_) | ExprKind::Other => {
                return Err(Why::Unmodelled);
            }
        };
        self.weigh_built(&built).map(|()| built)
    }

    fn eval_binary<'s>(&mut self, op: BinaryOp, operands: &'s [Expr; 2], at: Place<'s>) -> Eval<Value> {
        let left = self.eval_live(at.source, &operands[0]);
        if !matches!(op, BinaryOp::And | BinaryOp::Or) {
            let right = self.eval_live(at.source, &operands[1]);
            return self.binary(op, &left, &right, at);
        }
        if self.in_python() {
            return Ok(self.short_circuit(op, left, &operands[1]));
        }
        if self.frozen(left.value.clone()).truth() == Some(op == BinaryOp::Or) {
            return Ok(left.value);
        }
        let right = self.maybe(left.value.unknown().is_some(), |lowerer| lowerer.eval_live(at.source, &operands[1]));
        self.binary(op, &left, &right, at)
    }

    fn eval_conditional<'s>(&mut self, [then, condition, otherwise]: &'s [Expr; 3], at: Place<'s>) -> Eval<Value> {
        let source = at.source;
        let side = |lowerer: &mut Self, holds| lowerer.eval_live(source, if holds { then } else { otherwise }).value;
        if self.in_python() {
            let condition = self.eval_live(source, condition);
            return Ok(self.choose(&condition, side));
        }
        let condition = self.eval(source, condition);
        if let Some(holds) = condition.value.truth() {
            return Ok(side(self, holds));
        }
        let is_host = self.is_host_condition(&condition.value);
        let sides = self.maybe(is_host, |lowerer| [lowerer.eval(source, then), lowerer.eval(source, otherwise)]);
        if is_host { Err(Why::Host) } else { self.choice("if_then_else", &condition, &sides[0], &sides[1], at) }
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
            return Ok(items.iter().map(|item| self.eval_live(source, item).value).collect());
        }
        let mut values = SmallVec::new();
        let results: Vec<Eval<()>> = items.iter().map(|item| self.eval_spread(source, item, &mut values)).collect();
        let values: Arc<[Value]> = values.into_iter().map(|item| item.value).collect();
        results.into_iter().collect::<Eval<()>>().inspect_err(|_| self.escape_all(&values))?;
        Ok(values)
    }

    /// Adds the value of an item, or those of `*items`.
    fn eval_spread<'s>(
        &mut self,
        source: &'s Source<'s>,
        item: &'s Expr,
        values: &mut SmallVec<[Arg<'s>; 4]>,
    ) -> Eval<()> {
        let ExprKind::Starred(inner) = &item.kind else {
            values.push(self.eval_live(source, item));
            return Ok(());
        };
        let inner = self.eval_live(source, inner);
        let items = self.iterate(&inner.value, inner.at)?;
        // No text could stand for such an item alone.
        let has_unknown = self.mode != Mode::Host && items.iter().any(|item| matches!(item, Value::Unknown(_)));
        values.extend(items.into_iter().map(|value| Arg::new(value, inner.at)));
        if has_unknown { Err(Why::Host) } else { Ok(()) }
    }

    fn eval_dict<'s>(&mut self, source: &'s Source<'s>, written: &'s [(Option<Expr>, Expr)]) -> Eval<Value> {
        let mut entries = Vec::new();
        let mut is_complete = true;
        for (key, value) in written {
            let key = key.as_ref().map(|key| self.eval_live(source, key).value);
            let value = self.eval_live(source, value).value;
            match key {
                Some(key) => entries.push((key, value)),
                None if let Some(more) = self.pairs(&value) => entries.extend(more),
                None => is_complete = false,
            }
        }
        if !is_complete {
            entries.iter().for_each(|(_, value)| self.escape(value));
            return Err(Why::Host);
        }
        Ok(self.dict(entries))
    }

    /// The entries of a dict.
    fn pairs(&mut self, dict: &Value) -> Option<Vec<(Value, Value)>> {
        let pairs: Vec<_> = match (dict, self.object(dict)) {
            (Value::Dict(entries), _) => entries.to_vec(),
            (_, Some(Object::Dict(entries))) => entries.values().cloned().collect(),
            _ => return None,
        };
        self.spend(pairs.len()).ok().map(|()| pairs)
    }

    fn eval_string(&mut self, at: Place) -> Eval<Value> {
        let first = Str::new(at.source.token(at.span.first));
        if at.span.first == at.span.last && !first.is_formatted() {
            return Ok(Value::Str(first.unescape(first.body).ok_or(Why::Unmodelled)?.into()));
        }
        let mut text = String::new();
        for token in at.span.first..=at.span.last {
            let piece = Str::new(at.source.token(token));
            let unescape = |plain: &str| piece.unescape(plain).map(String::from);
            let mut field = |lowerer: &mut Self, code: &str| lowerer.eval_text(code, at.token(token));
            text += &match piece.is_formatted() {
                true => self.fill_fields(piece.body, &unescape, &mut field, at)?,
                false => unescape(piece.body).ok_or(Why::Unmodelled)?,
            };
        }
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
        match self.eval_live(&source, expr).value {
            Value::Unknown(why) => Err(why),
            value => Ok(value),
        }
    }

    /// A chain of comparisons in a definition, where it builds their conjunction.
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
        if matches!(op, BinaryOp::Is | BinaryOp::IsNot | BinaryOp::In | BinaryOp::NotIn) {
            return self.python_binary(op, &left.value, &right.value, at);
        }
        if matches!(left.value, Value::Ref(_)) || matches!(right.value, Value::Ref(_)) {
            if let Some(result) = self.custom_binary(op, &left.value, &right.value, at) {
                return result;
            }
            let [left, right] = [left, right].map(|side| Arg { value: self.plain(&side.value), ..side.clone() });
            return self.plain_binary(op, &left, &right, at);
        }
        self.plain_binary(op, left, right, at)
    }

    fn plain_binary(&mut self, op: BinaryOp, left: &Arg, right: &Arg, at: Place) -> Eval<Value> {
        let is_number = |value: &Value| {
            matches!(value, Value::Int(_) | Value::Float(_) | Value::Bool(_) | Value::Unknown(Why::Host))
        };
        match (&left.value, &right.value) {
            (one @ Value::Attr(_), other) | (one, other @ Value::Attr(_))
                if let Some(spec) = super::tir::layout_operator(op, one, other) =>
            {
                Ok(spec)
            }
            (Value::Relax(_), _) | (_, Value::Relax(_)) => self.relax_binary(op, left, right, at),
            (Value::Str(_) | Value::Tuple(_) | Value::List(_) | Value::Ref(_) | Value::None, _)
            | (_, Value::Str(_) | Value::Tuple(_) | Value::List(_) | Value::Ref(_) | Value::None) => {
                self.python_binary(op, &left.value, &right.value, at)
            }
            (Value::Prim(_) | Value::Region(..) | Value::Buffer(_), _)
            | (_, Value::Prim(_) | Value::Region(..) | Value::Buffer(_)) => self.scalar_binary(op, left, right, at),
            // A mutable scalar that a helper has made.
            (Value::Meta(scalar), _) | (_, Value::Meta(scalar)) if matches!(**scalar, Value::Prim(_)) => {
                self.scalar_binary(op, left, right, at)
            }
            (Value::Unknown(_), _) | (_, Value::Unknown(_))
                if self.mode != Mode::Host && is_number(&left.value) && is_number(&right.value) =>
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
            _ => self.python_binary(op, &left.value, &right.value, at),
        }
    }

    /// Takes a value apart along an assignment's target, and hands each name its share.
    pub fn unpack<'s>(
        &mut self,
        source: &'s Source<'s>,
        target: &'s Expr,
        value: Arg<'s>,
        bind: &mut impl FnMut(&mut Self, Place<'s>, Arg<'s>),
    ) {
        self.destructure(source, target, value, &mut |lowerer, leaf, share| {
            if matches!(leaf.kind, ExprKind::Name) {
                bind(lowerer, Place { source, span: leaf.span }, share);
            }
        });
    }

    /// The same for every part of the target that is no tuple or list.
    pub fn destructure<'s>(
        &mut self,
        source: &'s Source<'s>,
        target: &'s Expr,
        value: Arg<'s>,
        store: &mut impl FnMut(&mut Self, &'s Expr, Arg<'s>),
    ) {
        let targets = match &target.kind {
            ExprKind::Parenthesized(inner) | ExprKind::Starred(inner) => {
                return self.destructure(source, inner, value, store);
            }
            ExprKind::Tuple(targets) | ExprKind::List(targets) => targets,
            _ => return store(self, target, value),
        };
        let shares = self.shares(targets, &value, Place { source, span: target.span });
        let shares = shares.unwrap_or_else(|why| vec![Arg::new(Value::Unknown(why), value.at); targets.len()]);
        targets.iter().zip(shares).for_each(|(target, share)| self.destructure(source, target, share, store));
    }

    fn shares<'s>(&mut self, targets: &[Expr], value: &Arg<'s>, at: Place) -> Eval<Vec<Arg<'s>>> {
        let has_star = targets.iter().any(|target| matches!(target.kind, ExprKind::Starred(_)));
        let items = match (&value.value, value.items()) {
            (_, Some(items)) if items.len() == targets.len() && !has_star => return Ok(items.collect()),
            (Value::Relax(tuple), _) => self.fields(tuple)?,
            (Value::Prim(crate::ir::PrimExpr::Var(_)), _) if targets.len() > 1 => vec![value.value.clone()],
            (other, _) => self.iterate(other, value.at).inspect_err(|_| self.note_unknown_share(at))?,
        };
        let count = items.len();
        let Some(shares) = self.split_for(targets, items) else {
            // Python takes only one item too many from an iterator.
            self.escape_contents(&value.value);
            let names = counted(targets.len(), "name", "names");
            let message = format!("there are {names} here, but {}", counted(count, "value", "values"));
            let is_caught = self.python.follows_doubt || self.python.catching > 0 || self.test.is_some();
            return Err(if is_caught {
                self.raise("ValueError", message, at)
            } else {
                self.report(Rule::UnpackCount, at, message)
            });
        };
        Ok(shares.into_iter().map(|share| Arg::new(share, value.at)).collect())
    }

    fn note_unknown_share(&mut self, at: Place) {
        self.python.gaps += 1;
        self.give_up(at);
    }

    /// Evaluates the callee and the arguments of a call, as TVM takes them.
    pub fn eval_arguments<'s>(&mut self, source: &'s Source<'s>, call: &'s Expr) -> Eval<(Value, Args<'s>)> {
        let ExprKind::Call(callee, _) = &call.kind else { return Err(Why::Unmodelled) };
        let function = self.eval(source, callee);
        let args = self.eval_live_arguments(source, function.at, call)?;
        Ok((function.value, self.frozen_arguments(&args).unwrap_or(args)))
    }

    pub fn eval_live_arguments<'s>(
        &mut self,
        source: &'s Source<'s>,
        callee: Place<'s>,
        call: &'s Expr,
    ) -> Eval<Args<'s>> {
        let ExprKind::Call(_, arguments) = &call.kind else { return Err(Why::Unmodelled) };
        let mut args = Args { call: Place { source, span: call.span }, callee, list: SmallVec::new() };
        let mut complete = Ok(());
        for argument in arguments {
            match argument.kind {
                ArgumentKind::Positional => {
                    complete = complete.and(self.eval_spread(source, &argument.value, &mut args.list))
                }
                ArgumentKind::Keyword(name) => {
                    args.list
                        .push(Arg { keyword: Some(Keyword::Written(name)), ..self.eval_live(source, &argument.value) });
                }
                ArgumentKind::Keywords => {
                    complete = complete.and(self.eval_keywords(source, &argument.value, &mut args.list))
                }
            }
        }
        if args.keywords().iter().any(|arg| arg.keyword.is_none()) {
            args.list.sort_by_key(|arg| arg.keyword.is_some());
        }
        complete.inspect_err(|_| args.list.iter().for_each(|arg| self.escape(&arg.value)))?;
        Ok(args)
    }

    /// Adds the arguments of `**dict`.
    fn eval_keywords<'s>(
        &mut self,
        source: &'s Source<'s>,
        dict: &'s Expr,
        list: &mut SmallVec<[Arg<'s>; 4]>,
    ) -> Eval<()> {
        let dict = self.eval_live(source, dict);
        let mut complete = Ok(());
        for (key, value) in self.pairs(&dict.value).ok_or(dict.value.unknown().unwrap_or(Why::Host))? {
            // No text could stand for an unknown value alone.
            if key.as_str().is_none() || self.mode != Mode::Host && matches!(value, Value::Unknown(_)) {
                complete = Err(Why::Host);
            }
            let keyword = Keyword::Computed(key.as_str().unwrap_or_default().into());
            list.push(Arg { keyword: Some(keyword), ..Arg::new(value, dict.at) });
        }
        complete
    }

    /// The arguments as TVM takes them, unless they are so already.
    pub fn frozen_arguments<'s>(&mut self, args: &Args<'s>) -> Option<Args<'s>> {
        if !self.has_objects || !args.list.iter().any(|arg| arg.value.holds_object()) {
            return None;
        }
        let list = args.list.iter().map(|arg| Arg { value: self.frozen(arg.value.clone()), ..arg.clone() }).collect();
        Some(Args { list, ..*args })
    }

    /// Finishes a call whose callee has been evaluated.
    pub fn eval_call<'s>(&mut self, source: &'s Source<'s>, function: Arg<'s>, call: &'s Expr) -> Eval<Value> {
        let args = self.eval_live_arguments(source, function.at, call).inspect_err(|_| self.escape(&function.value))?;
        let result = self.call(&function.value, &args)?;
        let is_in_edited_text = self.cx.assumptions.is_some() && !self.in_python();
        if is_in_edited_text { self.symbolic_call(&args, result) } else { Ok(result) }
    }

    pub fn call(&mut self, function: &Value, args: &Args) -> Eval<Value> {
        if self.python.interrupt.is_some() {
            return Err(Why::Host);
        }
        if let Some(result) = self.call_python(function, args) {
            return result;
        }
        let is_foreign = match function {
            Value::Path(path) => !super::library::only_reads_arguments(path),
            other => matches!(other, Value::Unknown(_)),
        };
        if is_foreign {
            return Err(self.call_unknown(function, args));
        }
        let keeps_identity = matches!(function, Value::Builtin(builtin) if builtin.name == "meta_var");
        let frozen = if keeps_identity { None } else { self.frozen_arguments(args) };
        let result = self.call_tvm(function, frozen.as_ref().unwrap_or(args));
        if result.is_err() {
            // It may call the functions that it is given, and hand back the objects.
            frozen.as_ref().unwrap_or(args).list.iter().for_each(|arg| self.escape(&arg.value));
        }
        result.and_then(|value| self.portable(value, args))
    }

    fn call_tvm(&mut self, function: &Value, args: &Args) -> Eval<Value> {
        if self.test.is_some()
            && let Some(result) = self.test_call(function, args)
        {
            return result;
        }
        match function {
            Value::DType(dtype) => self.construct_scalar(*dtype, args),
            Value::Builtin(builtin) => (builtin.call)(self, args),
            Value::Bound(method) => self.tvm_method(&method.0, &method.1, args),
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
                let value = (builtin.call)(self, &Args { call: at, callee: base.at, list: index.spread() })?;
                self.portable(value, &Args { call: at, callee: base.at, list: SmallVec::new() })
            }
            Value::Prim(_) => Err(self.not_a_buffer(base)),
            Value::Member(_, name) if name == "ptx" => self.ptx_by_text(index),
            Value::Member(_, name) if name == "S" || name == "R" => super::tir::layout_spec(name, &index.value),
            Value::Object(object) => {
                let args = Args { call: at, callee: base.at, list: [index.clone()].into_iter().collect() };
                self.ask(Some(*object), "__getitem__", &args).unwrap_or(Err(Why::Host))
            }
            other => self.get_item(other, &index.value, at),
        }
    }
}
