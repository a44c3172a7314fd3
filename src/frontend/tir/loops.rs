//! `for` loops and the functions that make them.

use std::sync::Arc;

use super::{Frame, OpenKind};
use crate::arith;
use crate::diagnostic::Rule;
use crate::frontend::args::{Arg, Args, Keyword, given};
use crate::frontend::lowerer::Lowerer;
use crate::frontend::statement::Current;
use crate::frontend::value::{Builtin, Eval, Value};
use crate::ir::tir::{Loop, LoopKind, Range};
use crate::ir::{Attr, Attrs, DType, PrimExpr, Type, Var, Why};
use crate::syntax::ast::{ArgumentKind, Expr, ExprKind};

/// A loop without its variable and body.
pub struct Header {
    dtype: DType,
    range: Range,
    step: Option<PrimExpr>,
    kind: LoopKind,
    annotations: Attrs,
}

pub const BUILTINS: &[Builtin] = &[
    Builtin::new("serial", |lowerer, args| lowerer.ranged(LoopKind::Serial, args)),
    Builtin::new("parallel", |lowerer, args| lowerer.ranged(LoopKind::Parallel, args)),
    Builtin::new("vectorized", |lowerer, args| lowerer.ranged(LoopKind::Vectorized, args)),
    Builtin::new("unroll", |lowerer, args| lowerer.ranged(LoopKind::Unrolled, args)),
    Builtin::new("thread_binding", |lowerer, args| {
        let ([start], [stop, thread, annotations]) =
            lowerer.bind_args(args, ["start"], ["stop", "thread", "annotations"])?;
        let (stop, thread) = match (given(stop), given(thread)) {
            (stop, Some(thread)) => (stop, thread),
            (Some(thread), None) => (None, thread),
            (None, None) => return Err(lowerer.missing(args, "thread")),
        };
        let kind = LoopKind::Thread(lowerer.string(thread)?);
        lowerer.header(kind, start, stop, annotations).map(single)
    }),
    Builtin::new("grid", |lowerer, args| {
        lowerer.trace_parameters(&["*extents"], &["dtype"]);
        let keywords = Args { list: args.keywords().into(), ..*args };
        let (_, [dtype]) = lowerer.bind_args(&keywords, [], ["dtype"])?;
        let header = |extent: &Arg| {
            let header = match extent.value.as_items().map(|_| extent.spread()).as_deref() {
                Some([start, extent]) => {
                    let (header, start) =
                        (lowerer.header(LoopKind::Serial, extent, None, None)?, lowerer.scalar(start)?);
                    Header { range: Range { min: start.coerce(header.dtype), ..header.range }, ..header }
                }
                Some(_) => return Err(Why::Unmodelled),
                None => lowerer.header(LoopKind::Serial, extent, None, None)?,
            };
            lowerer.retyped(header, dtype)
        };
        let loops = args.positional().iter().map(header).collect::<Eval<_>>()?;
        Ok(Value::Frame(Arc::new(Frame::Loops { loops, is_grid: true })))
    }),
];

fn single(mut header: Header) -> Value {
    header.range.extent = super::expr::shortened(header.range.extent);
    Value::Frame(Arc::new(Frame::Loops { loops: vec![header], is_grid: false }))
}

impl Lowerer<'_> {
    fn ranged(&mut self, kind: LoopKind, args: &Args) -> Eval<Value> {
        let ([start], [stop, annotations, step, unroll, dtype]) =
            self.bind_args(args, ["start"], ["stop", "annotations", "step", "unroll", "dtype"])?;
        let mut header =
            self.header(kind, start, given(stop), annotations).and_then(|header| self.retyped(header, dtype))?;
        header.step = given(step)
            .map(|step| self.scalar(step))
            .transpose()?
            .filter(|step| !step.is_one())
            .map(|step| step.coerce(header.dtype));
        match given(unroll).map(|unroll| self.attr(unroll)) {
            Some(Attr::Bool(false)) => header.annotations.set("disable_unroll", Attr::Bool(true)),
            Some(unroll) => header.annotations.set("pragma_unroll", unroll),
            None => {}
        }
        Ok(single(header))
    }

    fn retyped(&mut self, header: Header, dtype: Option<&Arg>) -> Eval<Header> {
        let Some(dtype) = given(dtype) else { return Ok(header) };
        let (dtype, Range { min, extent }) = (self.dtype(dtype)?, header.range);
        Ok(Header { dtype, range: Range { min: min.coerce(dtype), extent: extent.coerce(dtype) }, ..header })
    }

    fn header(&mut self, kind: LoopKind, first: &Arg, stop: Option<&Arg>, annotations: Option<&Arg>) -> Eval<Header> {
        let (range, dtype) = self.range(stop.map(|_| first), stop.unwrap_or(first))?;
        let annotations =
            given(annotations).map(|annotations| self.attrs(annotations)).transpose()?.unwrap_or_default();
        Ok(Header { dtype, range, step: None, kind, annotations })
    }

    /// The range from `start` up to `stop`, and the dtype of a variable that runs over it.
    pub(super) fn range(&mut self, start: Option<&Arg>, stop: &Arg) -> Eval<(Range, DType)> {
        let mut bound = |arg: &Arg| match self.scalar(arg)? {
            value if value.dtype().is_float() => Err(self.report(
                Rule::DtypeMismatch,
                arg.at,
                format!("a range needs integers, but this is {}", value.dtype()),
            )),
            value => Ok(value),
        };
        let (min, stop) = (start.map(&mut bound).transpose()?, bound(stop)?);
        let extent = match &min {
            Some(min) if !min.is_zero() => arith::simplify(&(stop - min)),
            Some(min) => stop - min,
            None => stop,
        };
        let dtype = extent.dtype().as_counter();
        Ok((Range { min: min.unwrap_or(PrimExpr::literal(0)).coerce(dtype), extent }, dtype))
    }

    /// `range(...)` at the head of a loop, which is not Python's.
    fn python_range<'s>(&mut self, line: &'s Current, iterable: &'s Expr) -> Option<Eval<Value>> {
        let ExprKind::Call(callee, arguments) = &iterable.kind else { return None };
        if line.source.text(callee.span) != "range" {
            return None;
        }
        let mut args = Args { call: line.at(iterable.span), callee: line.at(callee.span), list: Default::default() };
        for argument in arguments {
            let keyword =
                if let ArgumentKind::Keyword(name) = argument.kind { Some(Keyword::Written(name)) } else { None };
            args.list.push(Arg { keyword, ..self.eval(&line.source, &argument.value) });
        }
        if args.positional().len() == 3 {
            // The third place of `T.serial` is its annotations.
            args.list.insert(2, Arg::new(Value::None, args.call));
        }
        Some(self.ranged(LoopKind::Serial, &args))
    }

    pub(super) fn for_loop(&mut self, line: &Current, target: &Expr, iterable: &Expr) {
        let value =
            self.python_range(line, iterable).map_or_else(|| self.eval(&line.source, iterable).value, Value::from);
        let Value::Frame(frame) = &value else {
            self.expected("a loop such as `range(n)` or `T.grid(m, n)`", &value, line.at(iterable.span));
            return self.unknown_header(line);
        };
        let Frame::Loops { loops, is_grid } = &**frame else {
            return self.unknown_header(line);
        };
        self.announce(&line.source, target);
        let is_named = self.targets.len() == loops.len();
        let variable = |(index, header): (usize, &Header)| match self.targets.get(index).filter(|_| is_named) {
            Some(name) => Var::new(name.clone(), Type::Prim(header.dtype), self.naming()),
            None => Var::generated(format!("{}_{index}", self.targets.back().map_or("v", |name| name)), header.dtype),
        };
        let vars: Vec<Var> = loops.iter().enumerate().map(variable).collect();
        self.targets.clear();
        let values = match &vars[..] {
            [only] if !is_grid || matches!(target.kind, ExprKind::Name) => Value::of_var(only),
            _ => Value::List(vars.iter().map(Value::of_var).collect()),
        };
        let outer = self.tir.loops.len();
        self.tir.loops.extend(vars.iter().cloned().zip(loops.iter().map(|header| header.range.clone())));
        let open = self.collect(OpenKind::Plain, |lowerer| {
            lowerer.unpack(
                &line.source,
                target,
                Arg::new(values, line.at(iterable.span)),
                &mut |lowerer, name, share| lowerer.bind(name, share.value),
            );
            lowerer.body(line);
        });
        self.tir.loops.truncate(outer);
        let mut names = Vec::new();
        target.bound_names(&mut |name| names.push(name));
        let mut body = open.body;
        for (index, (var, header)) in vars.into_iter().zip(loops).enumerate().rev() {
            let at =
                names.get(index).filter(|_| is_named).map_or(line.at(target.span), |name| line.head().token(*name));
            let Header { range, step, kind, annotations, .. } = header;
            body = vec![
                Loop {
                    var,
                    range: range.clone(),
                    step: step.clone(),
                    kind: kind.clone(),
                    annotations: annotations.clone(),
                    body,
                }
                .at(self.origin(at)),
            ];
        }
        body.into_iter().for_each(|stmt| self.add(stmt));
    }
}
