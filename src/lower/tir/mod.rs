//! Lowers `@T.prim_func`.

mod block;
mod buffer;
mod expr;
mod function;
mod loops;
mod members;
mod scope;
mod stmt;

pub use buffer::buffer_attribute;
pub use members::{DTYPES, OTHERS};
use smol_str::SmolStr;

use super::args::Place;
use super::lowerer::Lowerer;
use super::value::Builtin;
use crate::ir::tir::{Block, Body, Clause, Param, Range, ScopeKind, Stmt, StmtKind};
use crate::ir::{Attrs, Origin, Var};

pub const BUILTINS: &[&[Builtin]] = &[
    block::BUILTINS,
    buffer::BUILTINS,
    expr::BUILTINS,
    expr::OPERATORS,
    function::BUILTINS,
    loops::BUILTINS,
    scope::BUILTINS,
    super::lambda::BUILTINS,
];

/// What a `for` or a `with` enters.
pub enum Frame {
    Loops { loops: Vec<loops::Header>, is_grid: bool },
    Block(SmolStr),
    Init,
    Scope(ScopeKind),
    Dataflow,
}

/// A body that is being filled.
struct Open {
    kind: OpenKind,
    body: Body,
}

enum OpenKind {
    /// A block; the outermost stands for the function's implicit root.
    Block(Box<Block>),
    Plain,
    /// A scope that was opened by a call, and ends with the body around it.
    Scope(ScopeKind, Origin),
    /// Under a header that cannot be read, and so may be anything.
    Unknown,
}

#[derive(Default)]
pub struct State {
    open: Vec<Open>,
    params: Vec<Param>,
    attrs: Clause<Attrs>,
    /// The loops around the current statement.
    loops: Vec<(Var, Range)>,
    /// The variables made by `T.env_thread`, with their tags.
    threads: Vec<(Var, SmolStr)>,
    /// While reading a signature, where a string names a size.
    in_signature: bool,
}

impl Lowerer<'_> {
    fn add_stmt(&mut self, kind: StmtKind, at: Place) {
        let origin = self.origin(at);
        self.add(Stmt::new(kind, origin));
    }

    fn add(&mut self, stmt: Stmt) {
        if let Some(open) = self.tir.open.last_mut() {
            open.body.push(stmt);
        }
    }

    /// Collects the statements that `fill` adds, in a scope of their own.
    fn collect(&mut self, kind: OpenKind, fill: impl FnOnce(&mut Self)) -> Open {
        let depth = self.tir.open.len();
        self.tir.open.push(Open { kind, body: Vec::new() });
        self.scoped(super::scope::ScopeKind::Plain, fill);
        loop {
            match self.tir.open.pop() {
                Some(Open { kind: OpenKind::Scope(kind, origin), body }) if self.tir.open.len() > depth => {
                    self.add(Stmt::new(
                        StmtKind::Scope(Box::new(crate::ir::tir::Scope { kind, body, is_open: true })),
                        origin,
                    ));
                }
                open => return open.unwrap_or(Open { kind: OpenKind::Plain, body: Vec::new() }),
            }
        }
    }
}
