//! Lowers `@T.prim_func`.

mod access;
mod assign;
mod backend;
mod block;
mod buffer;
mod builder;
mod constructors;
mod cuda;
mod expr;
mod function;
mod intrinsic;
mod layout;
mod loops;
mod members;
mod naming;
mod ptx;
mod scope;
mod stmt;
mod tables;
mod target;
mod tile;
mod view;

pub use builder::{STATEMENT_NODES, statement_node};
pub use cuda::PTX_TYPE_NUMBER;
pub use intrinsic::group_member;
pub use layout::{
    LAYOUT_MODULE, as_axis, as_layout, axis_value, layout_from_iters, layout_member, layout_method, layout_names,
    layout_operator, layout_spec,
};
pub use members::{ATTRIBUTES, BUFFER_METHODS, DTYPES, OTHERS, SETTLED_GROUPS};
pub use naming::META_CLASS;
use smol_str::SmolStr;
pub use tables::{backend_members, has_table};
pub use view::buffer_attribute;

use super::args::Place;
use super::lowerer::Lowerer;
use super::value::Builtin;
use crate::diagnostic::Rule;
use crate::ir::tir::{Block, Body, Branch, Clause, Param, Range, ScopeKind, Stmt, StmtKind};
use crate::ir::{Attrs, Origin, PrimExpr, Var, Why};

pub const BUILTINS: &[&[Builtin]] = &[
    access::BUILTINS,
    assign::BUILTINS,
    block::BUILTINS,
    intrinsic::BUILTINS,
    stmt::BUILTINS,
    target::BUILTINS,
    buffer::BUILTINS,
    builder::BUILTINS,
    constructors::BUILTINS,
    constructors::OPERATORS,
    function::BUILTINS,
    layout::BUILTINS,
    loops::BUILTINS,
    naming::BUILTINS,
    scope::BUILTINS,
    scope::IDS,
    view::BUILTINS,
    super::lambda::BUILTINS,
];

/// What a `for` or a `with` enters.
pub enum Frame {
    Loops {
        loops: Vec<loops::Header>,
        is_grid: bool,
    },
    Block(SmolStr),
    Init,
    /// Outermost first.
    Scopes(Vec<ScopeKind>),
    If(PrimExpr),
    Then,
    Else,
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
    /// A `with T.If(...)`, whose arms are filled in as they end.
    If(Box<Branch>),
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
    /// The variables made by `T.env_thread`, with their tags and the extents they were first launched with.
    threads: Vec<(Var, SmolStr, Option<PrimExpr>)>,
    /// While reading a signature, where a string names a size.
    in_signature: bool,
    /// The decorator of a function that may not hold blocks.
    unflagged: Option<Origin>,
    is_private: bool,
    helper_buffers: naming::HelperBuffers,
    /// Some of the function may be missing from the IR, or be there although Python leaves it out.
    is_uncertain: bool,
}

impl Lowerer<'_> {
    fn add_stmt(&mut self, kind: StmtKind, at: Place) {
        if let StmtKind::Alloc { buffer, .. } | StmtKind::Decl(buffer) = &kind
            && self.in_python()
        {
            self.tir.helper_buffers.insert(buffer.clone(), None);
        }
        let origin = self.origin(at);
        self.add(Stmt::new(kind, origin));
    }

    /// Whether to apply the checks of TVM's constructors that are only known to hold from 0.25 on.
    fn is_recent(&self) -> bool {
        self.cx.dialect.flagged
    }

    /// Reports a call that describes a function or a block, but stands in something else inside it.
    fn not_at_top(&mut self, callee: Place, owner: &str) -> Why {
        if !self.is_recent() || self.tir.open.iter().any(|open| matches!(open.kind, OpenKind::Unknown)) {
            return Why::Unmodelled;
        }
        let message = format!("`{}` must stand directly in {owner}, outside any loop, branch or scope", callee.text());
        self.report(Rule::Misplaced, callee, message)
    }

    fn add(&mut self, stmt: Stmt) {
        self.tir.is_uncertain |= self.speculative > 0 || matches!(stmt.kind, StmtKind::Opaque { .. });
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
