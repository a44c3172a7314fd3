//! Which statements of a launch all the threads of a block reach together, whatever the sizes and the data.

use rustc_hash::FxHashSet;

use super::Model;
use super::collective::Collective;
use super::effects::{self, Effect, Jumps};
use super::memory::{Memory, Storage, is_shared_along};
use crate::ir::gpu::ThreadAxis;
use crate::ir::tir::{ScopeKind, Stmt, StmtKind};
use crate::ir::walk::{Node, any_prim};
use crate::ir::{Buffer, PrimExpr, PrimKind, Var};

/// Whether that is sure of one statement. The kernel's [scope ids](super::ids) must be loops already.
pub fn is_reached_together(model: &Model, launch: &Stmt, stmt: &Stmt) -> bool {
    let mut variation = Variation {
        memory: model.memory(),
        vars: FxHashSet::default(),
        storages: FxHashSet::default(),
        wanted: stmt,
        is_divergent: false,
    };
    // A value may come round in a loop, so this goes on until nothing more is found to vary.
    loop {
        let known = variation.vars.len() + variation.storages.len();
        variation.stmt(launch, false);
        if variation.is_divergent || variation.vars.len() + variation.storages.len() == known {
            return !variation.is_divergent;
        }
    }
}

/// What may differ between the threads of a block.
struct Variation<'a> {
    memory: &'a Memory,
    vars: FxHashSet<Var>,
    storages: FxHashSet<Storage>,
    wanted: &'a Stmt,
    is_divergent: bool,
}

impl Variation<'_> {
    fn varies(&self, node: &impl Node) -> bool {
        any_prim(node, |part| match (part, part.kind()) {
            (PrimExpr::Var(var), _) => self.vars.contains(var),
            (_, Some(PrimKind::Load(buffer, _))) => self.holds_own_values(buffer),
            _ => matches!(effects::of(part), Effect::Unseen | Effect::Unknown),
        })
    }

    /// Whether two threads may read different values at one index.
    fn holds_own_values(&self, buffer: &Buffer) -> bool {
        let storage = self.memory.storage(buffer);
        let is_private = !is_shared_along(buffer, ThreadAxis::ThreadX);
        is_private && (self.storages.contains(&storage) || self.memory.is_aliased(buffer))
    }

    fn bind(&mut self, var: &Var, varies: bool) {
        if varies {
            self.vars.insert(var.clone());
        }
    }

    /// `is_partial` says that only some of the threads may get here.
    fn stmt(&mut self, stmt: &Stmt, is_partial: bool) {
        let is_jump = stmt.children().next().is_none() && Jumps::out_of(std::slice::from_ref(stmt)).any().is_some();
        self.is_divergent |= is_partial && (is_jump || stmt.is(self.wanted));
        let is_thread =
            stmt.bound_axis().and_then(|(tag, _)| ThreadAxis::named(tag)).is_some_and(ThreadAxis::is_thread_idx);
        let parts_threads = match &stmt.kind {
            StmtKind::For(inner) => {
                let varies = self.varies(&inner.range) || self.varies(&inner.step);
                self.bind(&inner.var, varies || is_thread);
                varies
            }
            StmtKind::Scope(scope) if let ScopeKind::Launch { var, .. } = &scope.kind => {
                self.bind(var, is_thread);
                false
            }
            StmtKind::If(branch) => self.varies(&branch.condition),
            StmtKind::While { condition, .. } => self.varies(condition),
            StmtKind::Block(block) => {
                block.axes.iter().for_each(|axis| self.bind(&axis.var, self.varies(&axis.value)));
                block.init.is_some() || self.varies(&block.predicate)
            }
            StmtKind::Bind { var, value } => {
                self.bind(var, self.varies(value));
                false
            }
            StmtKind::Ids { vars, .. } => {
                vars.iter().for_each(|var| self.bind(var, true));
                false
            }
            StmtKind::Store { buffer, .. } => {
                if is_partial || self.varies(stmt) {
                    self.storages.insert(self.memory.storage(buffer));
                }
                false
            }
            // An instruction writes its registers, which are among its operands.
            StmtKind::Eval(call) if !Collective::of(call).is_some_and(|call| call.is_barrier()) => {
                any_prim(call, |part| {
                    if let Some(PrimKind::Load(buffer, _)) = part.kind() {
                        self.storages.insert(self.memory.storage(buffer));
                    }
                    false
                });
                false
            }
            StmtKind::Opaque { .. } => {
                self.is_divergent = true;
                true
            }
            _ => false,
        };
        stmt.children().for_each(|child| self.stmt(child, is_partial || parts_threads));
    }
}
