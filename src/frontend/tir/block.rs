//! Blocks, and the statements that describe them.

use std::sync::Arc;

use smol_str::SmolStr;

use super::{Frame, OpenKind};
use crate::diagnostic::Rule;
use crate::frontend::args::{Args, Place};
use crate::frontend::lowerer::Lowerer;
use crate::frontend::statement::Current;
use crate::frontend::value::{Builtin, Eval, Value};
use crate::ir::tir::{Axis, AxisKind, Block, Clause, Range, Region};
use crate::ir::{Attr, Attrs, Class, DType, PrimExpr, Type, Why, equal};
use crate::text::counted;

pub const BUILTINS: &[Builtin] = &[
    Builtin::new("block", open_block),
    Builtin::new("sblock", open_block),
    Builtin::new("block_attr", block_attr),
    Builtin::new("sblock_attr", block_attr),
    Builtin::new("init", |lowerer, args| lowerer.bind_args(args, [], []).map(|_| Value::Frame(Arc::new(Frame::Init)))),
    Builtin::new("axis.spatial", |lowerer, args| lowerer.axis(AxisKind::Spatial, args)),
    Builtin::new("axis.S", |lowerer, args| lowerer.axis(AxisKind::Spatial, args)),
    Builtin::new("axis.reduce", |lowerer, args| lowerer.axis(AxisKind::Reduce, args)),
    Builtin::new("axis.R", |lowerer, args| lowerer.axis(AxisKind::Reduce, args)),
    Builtin::new("axis.scan", |lowerer, args| lowerer.axis(AxisKind::Scan, args)),
    Builtin::new("axis.opaque", |lowerer, args| lowerer.axis(AxisKind::Opaque, args)),
    Builtin::new("axis.remap", remap),
    Builtin::new("reads", |lowerer, args| lowerer.regions(args, |block| &mut block.reads)),
    Builtin::new("writes", |lowerer, args| lowerer.regions(args, |block| &mut block.writes)),
    Builtin::new("where", |lowerer, args| {
        let predicate = lowerer.one(args, "predicate")?;
        let value = lowerer.scalar(predicate)?;
        let value = value.as_int().map_or(value, |constant| PrimExpr::bool(constant != 0));
        lowerer.require_bool(&value, predicate.at)?;
        lowerer.set_once(args.call, args.callee, value, |block| &mut block.predicate)
    }),
];

fn open_block(lowerer: &mut Lowerer, args: &Args) -> Eval<Value> {
    let (_, [name, no_realize, scope]) = lowerer.bind_args(args, [], ["name", "no_realize", "exec_scope"])?;
    if no_realize.or(scope).is_some() {
        return Err(Why::Unmodelled);
    }
    // Before 0.27 a module let its functions go without the flag.
    if lowerer.cx.check_well_formed && (lowerer.cx.dialect.strict || lowerer.cx.globals.is_none()) {
        lowerer.needs_flag(args.callee);
    }
    let name = match name.map(|name| lowerer.string(name)) {
        Some(Err(Why::Reported)) => return Err(Why::Reported),
        name => name.and_then(Result::ok).unwrap_or_default(),
    };
    // Blocks stay distinct however often a macro is expanded.
    let name = match lowerer.expansion.as_ref().and_then(|call| call.repetition) {
        Some(count @ 1..) if !name.is_empty() => format!("{name}_{count}").into(),
        _ => name,
    };
    Ok(Value::Frame(Arc::new(Frame::Block(name))))
}

fn block_attr(lowerer: &mut Lowerer, args: &Args) -> Eval<Value> {
    let written = lowerer.one(args, "attrs")?;
    let (attrs, origin) = (lowerer.attrs(written)?, lowerer.origin(args.call));
    lowerer.require_block(args.callee)?;
    let annotations = &mut lowerer.nearest_block()?.annotations;
    annotations.origin = origin;
    match merge(&mut annotations.value, attrs).filter(|_| lowerer.is_recent()) {
        Some(key) => Err(lowerer.report(
            Rule::Duplicate,
            written.key(&key),
            format!("this block already has another value for `{key}`"),
        )),
        None => Ok(Value::None),
    }
}

/// Adds annotations, and dicts among them entry by entry. Returns a key that is given two different literals.
fn merge(into: &mut Attrs, more: Attrs) -> Option<SmolStr> {
    let is_literal = |value: &Attr| matches!(value, Attr::Int(_) | Attr::Str(_));
    let mut conflict = None;
    for (key, value) in more.0 {
        let value = match (into.get(&key).cloned(), value) {
            (Some(Attr::Map(mut old)), Attr::Map(new)) => {
                conflict = conflict.or(merge(&mut old, new));
                Attr::Map(old)
            }
            (Some(old), new) if is_literal(&old) && is_literal(&new) && !equal::same(&old, &new) => {
                conflict = Some(key.clone());
                new
            }
            (_, new) => new,
        };
        into.set(key, value);
    }
    conflict
}

fn remap(lowerer: &mut Lowerer, args: &Args) -> Eval<Value> {
    let ([kinds, bindings], _) = lowerer.bind_args(args, ["kinds", "bindings"], ["dtype"])?;
    let letters = lowerer.string(kinds)?;
    let bindings: Vec<_> = bindings
        .items()
        .ok_or_else(|| lowerer.expected("a list of loop variables", &bindings.value, bindings.at))?
        .collect();
    if letters.len() != bindings.len() {
        let message = format!(
            "there are {} here, but {}",
            counted(letters.len(), "kind", "kinds"),
            counted(bindings.len(), "loop variable", "loop variables")
        );
        return Err(lowerer.report(Rule::InvalidArgument, kinds.at, message));
    }
    let is_assigned_whole = args.call.span.first == 2 && args.call.source.token(1) == "=" && !lowerer.in_python();
    if is_assigned_whole && bindings.len() > 1 && lowerer.cx.dialect.strict {
        let message = format!("there is 1 name here, but {} axes", bindings.len());
        return Err(lowerer.report(Rule::UnpackCount, args.call.token(0), message));
    }
    let mut vars = Vec::new();
    for (letter, binding) in letters.chars().zip(&bindings) {
        let kind = match letter {
            'S' => AxisKind::Spatial,
            'R' => AxisKind::Reduce,
            _ => {
                return Err(lowerer.report(
                    Rule::InvalidArgument,
                    kinds.at,
                    "each kind is `S` for spatial or `R` for reduce",
                ));
            }
        };
        let found = |(var, _): &&(crate::ir::Var, Range)| matches!(&binding.value, Value::Prim(value) if value.as_var() == Some(var));
        let Some((var, domain)) = lowerer.tir.loops.iter().rev().find(found).cloned() else {
            let message = format!(
                "`{}` is not the variable of a loop around this block; bind it with `T.axis.spatial` or `T.axis.reduce`",
                binding.at.text()
            );
            return Err(binding
                .value
                .unknown()
                .unwrap_or_else(|| lowerer.report(Rule::InvalidArgument, binding.at, message)));
        };
        vars.push(lowerer.add_axis(kind, domain, (&var).into(), var.dtype(), true, args)?);
    }
    Ok(if vars.len() == 1 { vars.remove(0) } else { Value::List(vars.into()) })
}

impl Lowerer<'_> {
    pub(super) fn block(&mut self, name: &SmolStr, line: &Current, fill: impl FnOnce(&mut Self)) {
        let origin = self.origin(line.head());
        let open = self.collect(OpenKind::Block(Box::new(Block { name: name.clone(), ..Block::default() })), fill);
        if let OpenKind::Block(mut block) = open.kind {
            block.body = open.body;
            block.predicate.take_if(|predicate| predicate.value.is_one());
            self.add(crate::ir::tir::Stmt::new(crate::ir::tir::StmtKind::Block(block), origin));
        }
    }

    pub(super) fn init(&mut self, line: &Current, call: Place, fill: impl FnOnce(&mut Self)) {
        if self.current_block(call).is_err() {
            return self.unknown_header(line);
        }
        let body = self.collect(OpenKind::Plain, fill).body;
        // A second one has been reported, and the first stands.
        let _ = self.set_once(line.head(), call, body, |block| &mut block.init);
    }

    fn require_block(&mut self, callee: Place) -> Eval<()> {
        let is_explicit = |open: &super::Open| matches!(open.kind, OpenKind::Block(_) | OpenKind::Unknown);
        if !self.tir.open.iter().skip(1).any(is_explicit) {
            return Err(self.report(Rule::Misplaced, callee, format!("`{}` can only stand in a block", callee.text())));
        }
        Ok(())
    }

    /// The block whose own body the current statement is in.
    pub(super) fn current_block(&mut self, callee: Place) -> Eval<&mut Block> {
        self.require_block(callee)?;
        if !matches!(self.tir.open.last().map(|open| &open.kind), Some(OpenKind::Block(_))) {
            return Err(self.not_at_top(callee, "its block"));
        }
        self.nearest_block()
    }

    /// The innermost block around the current statement, which may be the implicit root.
    pub(super) fn nearest_block(&mut self) -> Eval<&mut Block> {
        let nearest = self.tir.open.iter_mut().rev().find_map(|open| match &mut open.kind {
            OpenKind::Block(block) => Some(Some(&mut **block)),
            OpenKind::Unknown => Some(None),
            _ => None,
        });
        nearest.flatten().ok_or(Why::Unmodelled)
    }

    fn set_once<T>(
        &mut self,
        at: Place,
        callee: Place,
        value: T,
        slot: fn(&mut Block) -> &mut Option<Clause<T>>,
    ) -> Eval<Value> {
        let origin = self.origin(at);
        let slot = slot(self.current_block(callee)?);
        if slot.is_some() {
            return Err(self.report(Rule::Duplicate, callee, format!("this block already has a `{}`", callee.text())));
        }
        *slot = Some(Clause { value, origin });
        Ok(Value::None)
    }

    fn regions(&mut self, args: &Args, slot: fn(&mut Block) -> &mut Option<Clause<Vec<Region>>>) -> Eval<Value> {
        let listed = self.variadic(args, "*regions")?.iter().flat_map(|arg| arg.spread());
        let regions: Vec<Eval<Region>> = listed.map(|arg| self.region(&arg)).collect();
        self.set_once(args.call, args.callee, regions.into_iter().collect::<Eval<_>>()?, slot)
    }

    fn axis(&mut self, kind: AxisKind, args: &Args) -> Eval<Value> {
        let ([domain, binding], [dtype]) = self.bind_args(args, ["dom", "binding"], ["dtype"])?;
        let (domain, natural) = match &domain.spread()[..] {
            [start, stop] => self.range(Some(start), stop)?,
            [stop] => self.range(None, stop)?,
            _ => return Err(self.expected("an extent, or a start and a stop", &domain.value, domain.at)),
        };
        let value = self.scalar(binding)?;
        if value.dtype().is_float() || self.is_recent() && value.dtype().class == Class::UInt {
            return Err(self.report(
                Rule::DtypeMismatch,
                binding.at,
                format!("an axis is bound to a signed integer, but this is {}", value.dtype()),
            ));
        }
        let asked = dtype.map(|dtype| self.dtype(dtype)).transpose()?.unwrap_or(DType::INT32);
        let dtype = if asked.bits > natural.bits { asked } else { natural };
        self.add_axis(kind, domain, value, dtype, false, args)
    }

    fn add_axis(
        &mut self,
        kind: AxisKind,
        domain: Range,
        value: PrimExpr,
        dtype: DType,
        remapped: bool,
        args: &Args,
    ) -> Eval<Value> {
        let (var, origin) = (self.declare(Type::Prim(dtype)), self.origin(args.call));
        self.current_block(args.callee)?.axes.push(Axis { var: var.clone(), kind, domain, value, remapped, origin });
        Ok(Value::of_var(&var))
    }
}
