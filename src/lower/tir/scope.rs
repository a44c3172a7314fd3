//! Attribute scopes and thread launches.

use std::sync::Arc;

use super::{Frame, Open, OpenKind};
use crate::ir::tir::{Scope, ScopeKind, StmtKind};
use crate::ir::{DType, PrimExpr, Type, Why};
use crate::lower::args::Place;
use crate::lower::lowerer::Lowerer;
use crate::lower::statement::Current;
use crate::lower::value::{Builtin, Eval, Value};
use crate::syntax::ast::Expr;

pub const BUILTINS: &[Builtin] = &[
    Builtin::new("attr", |lowerer, args| {
        let ([node], [Some(key), Some(value)]) = lowerer.bind_args(args, ["node_or_dict"], ["attr_key", "value"])?
        else {
            return Err(Why::Unmodelled);
        };
        let kind =
            ScopeKind::Attr { node: lowerer.attr(node), key: lowerer.string(key)?, value: lowerer.operand(value)? };
        Ok(Value::Frame(Arc::new(Frame::Scope(kind))))
    }),
    Builtin::new("env_thread", |lowerer, args| {
        let ([tag], [dtype]) = lowerer.bind_args(args, ["thread_tag"], ["dtype"])?;
        let (tag, dtype) = (lowerer.string(tag)?, dtype.map_or(Ok(DType::INT32), |dtype| lowerer.dtype(dtype))?);
        let var = lowerer.declare(Type::Prim(dtype));
        lowerer.tir.threads.push((var.clone(), tag));
        Ok(Value::of_var(&var))
    }),
    Builtin::new("launch_thread", |lowerer, args| {
        let ([thread, extent], _) = lowerer.bind_args(args, ["thread", "extent"], [])?;
        let (range, dtype) = lowerer.range(None, extent)?;
        let (var, tag) = match &thread.value {
            Value::Prim(PrimExpr::Var(var)) => {
                lowerer.tir.threads.iter().find(|(known, _)| known == var).cloned().ok_or(Why::Unmodelled)?
            }
            _ => (lowerer.declare(Type::Prim(dtype)), lowerer.string(thread)?),
        };
        Ok(Value::Frame(Arc::new(Frame::Scope(ScopeKind::Launch { var, tag, extent: range.extent }))))
    }),
    Builtin::new("evaluate", |lowerer, args| {
        let value = lowerer.one(args, "value")?;
        let value = lowerer.operand(value)?;
        lowerer.add_stmt(StmtKind::Eval(value), args.call);
        Ok(Value::None)
    }),
    // `T.let[...]` marks the type that it wraps. The calls of the same name in old releases are not modelled.
    Builtin::new("let", |_, args| match args.positional() {
        [ty] if args.call.text().ends_with(']') => Ok(Value::Meta(ty.value.clone().into())),
        _ => Err(Why::Unmodelled),
    }),
    crate::lower::namespace::META_VAR,
];

/// What entering a scope gives to a name.
fn entered(kind: &ScopeKind) -> Value {
    if let ScopeKind::Launch { var, .. } = kind { Value::of_var(var) } else { Value::None }
}

impl Lowerer<'_> {
    pub(super) fn scope(
        &mut self,
        kind: &ScopeKind,
        line: &Current,
        target: Option<&Expr>,
        fill: impl FnOnce(&mut Self),
    ) {
        let open = self.collect(OpenKind::Plain, |lowerer| {
            target.iter().for_each(|target| {
                target.bound_names(&mut |name| lowerer.bind(line.head().token(name), entered(kind)))
            });
            fill(lowerer);
        });
        self.add_stmt(
            StmtKind::Scope(Box::new(Scope { kind: kind.clone(), body: open.body, is_open: false })),
            line.head(),
        );
    }

    /// Enters a scope for the rest of the current body.
    pub(super) fn open_scope(&mut self, frame: &Frame, statement: Place) -> Eval<Value> {
        let Frame::Scope(kind) = frame else { return Err(Why::Unmodelled) };
        let origin = self.origin(statement);
        self.tir.open.push(Open { kind: OpenKind::Scope(kind.clone(), origin), body: Vec::new() });
        Ok(entered(kind))
    }
}
