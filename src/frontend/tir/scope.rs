//! Attribute scopes, thread launches and thread ids.

use std::sync::Arc;

use super::{Frame, Open, OpenKind};
use crate::arith;
use crate::diagnostic::Rule;
use crate::frontend::args::{Args, Place, given};
use crate::frontend::lowerer::Lowerer;
use crate::frontend::statement::Current;
use crate::frontend::value::{Builtin, Eval, Value};
use crate::ir::tir::{DEVICE_ENTRY, HINT, Scope, ScopeKind, StmtKind};
use crate::ir::{Attr, Attrs, DType, PrimExpr, Type, Var, Why};
use crate::syntax::ast::Expr;

/// How deeply scopes may nest.
const DEEPEST: usize = 200;

macro_rules! ids {
    ($($name:literal)*) => { [$(Builtin::new($name, |lowerer, args| lowerer.ids($name, args))),*] };
}

pub const IDS: &[Builtin] = &ids! {
    "cluster_id" "cta_id" "cta_id_in_cluster" "cta_id_in_pair" "warpgroup_id" "warp_id" "warp_id_in_wg" "lane_id"
    "thread_id" "thread_id_in_wg"
};

pub const BUILTINS: &[Builtin] = &[
    Builtin::new("attr", attr),
    Builtin::new("device_entry", |lowerer, args| {
        lowerer.bind_args(args, [], [])?;
        Ok(frame(vec![ScopeKind::Attr { node: Attr::Int(0), key: DEVICE_ENTRY.into(), value: PrimExpr::bool(true) }]))
    }),
    Builtin::new("hint", |lowerer, args| {
        let entries = args.list.iter().map(|arg| (arg.keyword().unwrap_or("message").into(), lowerer.attr(arg)));
        let node = Attr::Map(Attrs(entries.collect()));
        Ok(frame(vec![ScopeKind::Attr { node, key: HINT.into(), value: 1.into() }]))
    }),
    Builtin::new("Range", |lowerer, args| {
        let (bounds, _) = lowerer.bind_args(args, ["begin", "end"], [])?;
        Ok(Value::of_attr(Attr::Call("Range".into(), bounds.map(|bound| lowerer.attr(bound)).to_vec().into())))
    }),
    Builtin::new("iter_var", |lowerer, args| {
        let (parts, _) = lowerer.bind_args(args, ["v", "dom", "iter_type", "thread_tag"], [])?;
        Ok(Value::of_attr(Attr::Call("iter_var".into(), parts.map(|part| lowerer.attr(part)).to_vec().into())))
    }),
    Builtin::new("env_thread", |lowerer, args| {
        let ([tag], [dtype]) = lowerer.bind_args(args, ["thread_tag"], ["dtype"])?;
        let (tag, dtype) = (lowerer.string(tag)?, dtype.map_or(Ok(DType::INT32), |dtype| lowerer.dtype(dtype))?);
        let var = lowerer.declare(Type::Prim(dtype));
        lowerer.tir.threads.push((var.clone(), tag, None));
        Ok(Value::of_var(&var))
    }),
    Builtin::new("launch_thread", launch_thread),
    crate::frontend::namespace::META_VAR,
];

fn frame(scopes: Vec<ScopeKind>) -> Value {
    Value::Frame(Arc::new(Frame::Scopes(scopes)))
}

fn attr(lowerer: &mut Lowerer, args: &Args) -> Eval<Value> {
    let ([node], [key, value]) = lowerer.bind_args(args, ["node_or_dict"], ["attr_key", "value"])?;
    if let (Value::Dict(entries), None) = (&node.value, key) {
        let mut scope = |(key, value): &(Value, Value)| {
            let [key, value] = [key, value].map(|part| crate::frontend::args::Arg::new(part.clone(), node.at));
            value.value.unknown().map_or(Ok(()), Err)?;
            Ok(ScopeKind::Attr { node: Attr::Int(0), key: lowerer.string(&key)?, value: lowerer.operand(&value)? })
        };
        return entries.iter().map(&mut scope).collect::<Eval<_>>().map(frame);
    }
    let (Some(key), Some(value)) = (key, value) else { return Err(Why::Unmodelled) };
    let (node, key, value) = (lowerer.attr(node), lowerer.string(key)?, lowerer.operand(value)?);
    let launches = key == "thread_extent" || key == "virtual_thread";
    // An iteration variable that the host made may be any thread's.
    lowerer.tir.is_uncertain |= launches && matches!(node, Attr::Opaque(_));
    Ok(frame(vec![match &node {
        Attr::Call(name, parts)
            if launches
                && name == "iter_var"
                && let [Attr::Prim(PrimExpr::Var(var)), _, _, Attr::Str(tag)] = &parts[..] =>
        {
            ScopeKind::Launch { var: var.clone(), tag: tag.clone(), extent: value }
        }
        _ => ScopeKind::Attr { node, key, value },
    }]))
}

fn launch_thread(lowerer: &mut Lowerer, args: &Args) -> Eval<Value> {
    let ([thread, written], _) = lowerer.bind_args(args, ["thread", "extent"], [])?;
    let (range, dtype) = lowerer.range(None, written)?;
    let Value::Prim(PrimExpr::Var(var)) = &thread.value else {
        let (tag, var) = (lowerer.string(thread)?, lowerer.declare(Type::Prim(dtype)));
        return Ok(frame(vec![ScopeKind::Launch { var, tag, extent: range.extent }]));
    };
    let (_, tag, first) = lowerer.tir.threads.iter_mut().find(|(known, ..)| known == var).ok_or(Why::Unmodelled)?;
    let tag = tag.clone();
    if lowerer.speculative == 0 && arith::equal(first.get_or_insert(range.extent.clone()), &range.extent) == Some(false)
    {
        let message = format!("`{}` was launched before with another extent", thread.at.text());
        lowerer.report(Rule::ShapeMismatch, written.at, message);
    }
    Ok(frame(vec![ScopeKind::Launch { var: var.clone(), tag, extent: range.extent }]))
}

/// What entering scopes gives to a name.
fn entered(scopes: &[ScopeKind]) -> Value {
    if let [ScopeKind::Launch { var, .. }] = scopes { Value::of_var(var) } else { Value::None }
}

impl Lowerer<'_> {
    pub(super) fn scopes(
        &mut self,
        scopes: &[ScopeKind],
        line: &Current,
        target: Option<&Expr>,
        fill: impl FnOnce(&mut Self),
    ) {
        let open = self.collect(OpenKind::Plain, |lowerer| {
            target.iter().for_each(|target| {
                target.bound_names(&mut |name| lowerer.bind(line.head().token(name), entered(scopes)))
            });
            fill(lowerer);
        });
        let origin = self.origin(line.head());
        let nest = |body, kind: &ScopeKind| {
            let scope = Scope { kind: kind.clone(), body, is_open: false };
            vec![crate::ir::tir::Stmt::new(StmtKind::Scope(Box::new(scope)), origin)]
        };
        scopes.iter().rev().fold(open.body, nest).into_iter().for_each(|stmt| self.add(stmt));
    }

    /// Enters scopes for the rest of the current body.
    pub(super) fn open_scope(&mut self, frame: &Frame, statement: Place) -> Eval<Value> {
        let Frame::Scopes(scopes) = frame else { return Err(Why::Unmodelled) };
        let origin = self.origin(statement);
        // Each one nests the rest, so a macro could otherwise make the tree as deep as it likes.
        if self.tir.open.len() + scopes.len() > DEEPEST {
            return Err(Why::Budget);
        }
        let open = |kind: &ScopeKind| Open { kind: OpenKind::Scope(kind.clone(), origin), body: Vec::new() };
        self.tir.open.extend(scopes.iter().map(open));
        Ok(entered(scopes))
    }

    /// `T.cta_id([2, 4])` and the like, with one variable for each extent.
    fn ids(&mut self, name: &str, args: &Args) -> Eval<Value> {
        let (_, [extents, preferred, dtype]) = self.bind_args(args, [], ["extents", "preferred", "dtype"])?;
        let count = given(extents).map_or(Some(1), |extents| extents.value.as_items().map(<[Value]>::len));
        let (count, dtype) = (count.ok_or(Why::Host)?, dtype.map_or(Ok(DType::INT32), |dtype| self.dtype(dtype))?);
        let mut operands = Vec::new();
        for (keyword, sizes) in [("", given(extents)), ("preferred", given(preferred))] {
            operands.extend(sizes.map(|sizes| self.list_operand(keyword, sizes)).transpose()?);
        }
        operands.extend((dtype != DType::INT32).then(|| PrimExpr::object("dtype", Attr::DType(dtype))));
        // One name for several ids stands for the list of them.
        if let (Some(list), true) = (self.targets.front().cloned(), self.targets.len() < count) {
            self.targets = (0..count).map(|index| format!("{list}_{index}").into()).collect();
        }
        let vars: Vec<Var> = (0..count).map(|_| self.declare(Type::Prim(dtype))).collect();
        let value =
            if let [only] = &vars[..] { Value::of_var(only) } else { Value::tuple(vars.iter().map(Value::of_var)) };
        self.add_stmt(StmtKind::Ids { vars, call: PrimExpr::intrinsic(name, operands, DType::VOID) }, args.call);
        Ok(value)
    }
}
