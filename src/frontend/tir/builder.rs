//! What Python helpers call to add statements, since their own `if` is Python's. TVM's allocation pools are such
//! helpers, and are run from their source.

use std::sync::Arc;

use super::{Frame, Open, OpenKind};
use crate::frontend::args::{Args, Place, plain_attr};
use crate::frontend::lowerer::Lowerer;
use crate::frontend::value::{Builtin, Eval, Value};
use crate::ir::tir::{Branch, Clause, Scope, ScopeKind, Stmt, StmtKind};
use crate::ir::{Attr, Why};

const POOLS: &str = "tvm.tirx.lang.alloc_pool";

/// The classes of statements that [`statement_node`] makes.
pub const STATEMENT_NODES: [&str; 2] = ["AttrStmt", "Evaluate"];

pub const BUILTINS: &[Builtin] = &[
    Builtin::new("If", |lowerer, args| {
        let condition = lowerer.one(args, "condition")?;
        Ok(Value::Frame(Arc::new(Frame::If(lowerer.scalar(condition)?))))
    }),
    Builtin::new("Then", |lowerer, args| lowerer.bind_args(args, [], []).map(|_| Value::Frame(Arc::new(Frame::Then)))),
    Builtin::new("Else", |lowerer, args| lowerer.bind_args(args, [], []).map(|_| Value::Frame(Arc::new(Frame::Else)))),
    Builtin::new("add_to_parent", |lowerer, args| {
        match &lowerer.one(args, "stmt")?.value {
            // `T.evaluate` has added its statement already.
            Value::None => {}
            Value::Attr(node) => lowerer.add(lowerer.statement_of(node, args.call).ok_or(Why::Unmodelled)?),
            other => return Err(other.unknown().unwrap_or(Why::Unmodelled)),
        }
        Ok(Value::None)
    }),
    Builtin::new("SMEMPool", |lowerer, args| lowerer.call_library(POOLS, "SMEMPool", args)),
    Builtin::new("TMEMPool", |lowerer, args| lowerer.call_library(POOLS, "TMEMPool", args)),
];

/// A statement that is built by hand, and is in no function yet.
pub fn statement_node(class: &str, args: &Args) -> Eval<Value> {
    let parts = args.values()?.into_iter().map(plain_attr).collect::<Option<Vec<_>>>().ok_or(Why::Host)?;
    Ok(Value::of_attr(Attr::Call(class.into(), parts.into())))
}

impl Lowerer<'_> {
    /// Calls something in one of TVM's libraries. The result is unknown unless TVM is installed.
    pub(super) fn call_library(&mut self, module: &str, name: &str, args: &Args) -> Eval<Value> {
        let function = self.import_from(module, name);
        if function.unknown().is_some() {
            return Err(Why::Unmodelled);
        }
        self.call(&function, args)
    }

    fn statement_of(&self, node: &Attr, at: Place) -> Option<Stmt> {
        let scalar = |value: &Attr| match value {
            Attr::Prim(value) => Some(value.clone()),
            other => other.as_int().map(Into::into),
        };
        let Attr::Call(class, parts) = node else { return None };
        let kind = match (class.as_str(), &parts[..]) {
            ("Evaluate", [value]) => StmtKind::Eval(scalar(value)?),
            ("AttrStmt", [node, Attr::Str(key), value, body]) => {
                let kind = ScopeKind::Attr { node: node.clone(), key: key.clone(), value: scalar(value)? };
                StmtKind::Scope(Box::new(Scope { kind, body: vec![self.statement_of(body, at)?], is_open: false }))
            }
            _ => return None,
        };
        Some(Stmt::new(kind, self.origin(at)))
    }

    /// Whether [`Self::branch_frame`] can enter a frame here.
    pub fn can_branch(&self, frame: &Frame) -> bool {
        match frame {
            Frame::If(_) => !self.tir.open.is_empty(),
            Frame::Then | Frame::Else => matches!(self.tir.open.last(), Some(Open { kind: OpenKind::If(_), .. })),
            _ => false,
        }
    }

    /// `with T.If(condition)`, or the `with T.Then()` or `with T.Else()` directly inside it.
    pub fn branch_frame(&mut self, frame: &Frame, at: Place, fill: impl FnOnce(&mut Self)) {
        if let Frame::If(condition) = frame {
            let empty = Branch { condition: condition.clone(), then: Vec::new(), otherwise: None };
            let Open { kind, body } = self.collect(OpenKind::If(Box::new(empty)), fill);
            // Whatever stands beside the two arms is code that could not be followed.
            body.into_iter().for_each(|stmt| self.add(stmt));
            if let OpenKind::If(branch) = kind {
                self.add_stmt(StmtKind::If(branch), at);
            }
            return;
        }
        let body = self.collect(OpenKind::Plain, fill).body;
        let origin = self.origin(at);
        match (frame, self.tir.open.last_mut().map(|open| &mut open.kind)) {
            (Frame::Then, Some(OpenKind::If(branch))) => branch.then = body,
            (_, Some(OpenKind::If(branch))) => branch.otherwise = Some(Clause { value: body, origin }),
            _ => {}
        }
    }
}
