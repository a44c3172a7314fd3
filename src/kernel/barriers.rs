//! Where TVM's default pipeline makes the threads of a block wait for each other.
//!
//! It parts a read of shared memory from an earlier write, and a write from an earlier read, by a barrier before the
//! outermost statement that holds only the later one. It does nothing about two writes, about one statement, about the
//! back edge of a `while`, or about global memory.

use rustc_hash::FxHashSet;

use super::collective::is_block_barrier;
use super::launch::is_tirx;
use super::memory::{Memory, Storage};
use crate::ir::gpu::{StorageScope, ThreadAxis};
use crate::ir::tir::{LoopKind, PrimFunc, ScopeKind, Stmt, StmtKind, StmtNode};
use crate::ir::walk::{Node, Walker, uses_var};
use crate::ir::{Buffer, PrimExpr, PrimKind, Var, equal};

#[derive(Default)]
pub struct Barriers {
    /// The addresses of the statements that get one before them.
    before: FxHashSet<usize>,
    pub obstacles: Vec<Obstacle>,
}

/// What makes TVM give up.
pub enum Obstacle {
    /// A barrier is needed under a condition. Threads may differ in that, for all TVM knows.
    Conditional { branch: Stmt, earlier: SharedAccess, later: SharedAccess },
    /// The line that opens a statement reads shared memory.
    ReadInHeader { header: Stmt, read: SharedAccess },
}

#[derive(Clone)]
pub struct SharedAccess {
    pub buffer: Buffer,
    pub indices: Vec<PrimExpr>,
    pub is_write: bool,
    pub stmt: Stmt,
}

fn address(stmt: &Stmt) -> usize {
    std::ptr::from_ref::<StmtNode>(stmt).addr()
}

impl Barriers {
    /// Those of one launch in a function. TIRx gets none.
    pub fn inserted(function: &PrimFunc, launch: &Stmt) -> Barriers {
        if launch.any(&mut is_tirx) {
            return Barriers::default();
        }
        let mut planner = Planner {
            memory: Memory::of(function),
            barriers: Barriers::default(),
            clock: 0,
            open: Vec::new(),
            pending: Vec::new(),
            thread: None,
            is_repeating: false,
        };
        planner.stmt(launch);
        planner.barriers
    }

    pub fn is_before(&self, stmt: &Stmt) -> bool {
        self.before.contains(&address(stmt))
    }
}

/// An access to shared memory that no barrier has followed yet.
#[derive(Clone)]
struct Pending {
    /// Absent for `shared.dyn`, all of which counts as one buffer.
    storage: Option<Storage>,
    access: SharedAccess,
    time: usize,
}

struct Planner<'a> {
    memory: Memory,
    barriers: Barriers,
    /// Counts the statements that have been entered.
    clock: usize,
    /// The statements around the place at hand, each with the time at which it was entered.
    open: Vec<(&'a Stmt, usize)>,
    pending: Vec<Pending>,
    /// The variable of the innermost thread axis.
    thread: Option<&'a Var>,
    /// Whether this is the second walk through a loop, which stands for all later iterations.
    is_repeating: bool,
}

impl<'a> Planner<'a> {
    fn body(&mut self, body: &'a [Stmt]) {
        body.iter().for_each(|stmt| self.stmt(stmt));
    }

    fn stmt(&mut self, stmt: &'a Stmt) {
        self.clock += 1;
        self.open.push((stmt, self.clock));
        if self.barriers.is_before(stmt) {
            self.part(self.open.len() - 1);
        }
        match &stmt.kind {
            StmtKind::Store { buffer, indices, value } => {
                self.reads(indices);
                self.reads(value);
                self.access(buffer, indices, true);
            }
            // One that is written in a branch counts whether or not the branch is taken.
            StmtKind::Eval(value) if is_block_barrier(value) => self.pending.clear(),
            StmtKind::Eval(value) | StmtKind::Bind { value, .. } => self.reads(value),
            StmtKind::For(inner) if let LoopKind::Thread(tag) = &inner.kind => self.bound(&inner.var, tag, &inner.body),
            StmtKind::For(inner) => {
                self.header(stmt, &inner.range);
                self.body(&inner.body);
                if !self.is_repeating && !inner.range.extent.is_one() {
                    self.is_repeating = true;
                    self.body(&inner.body);
                    self.is_repeating = false;
                }
            }
            StmtKind::While { condition, body } => {
                self.header(stmt, condition);
                self.body(body);
            }
            StmtKind::If(branch) => {
                self.header(stmt, &branch.condition);
                stmt.children().for_each(|child| self.stmt(child));
            }
            StmtKind::Block(block) => {
                block.predicate.iter().for_each(|predicate| self.reads(&predicate.value));
                block.axes.iter().for_each(|axis| self.reads(&axis.value));
                stmt.children().for_each(|child| self.stmt(child));
            }
            StmtKind::Scope(scope) => match &scope.kind {
                ScopeKind::Launch { var, tag, .. } => self.bound(var, tag, &scope.body),
                ScopeKind::Attr { key, .. } if key == "hand_threaded" => {}
                ScopeKind::Attr { .. } => self.body(&scope.body),
            },
            _ => {}
        }
        self.open.pop();
    }

    fn bound(&mut self, var: &'a Var, tag: &str, body: &'a [Stmt]) {
        let outer = self.thread;
        if ThreadAxis::named(tag).is_some_and(ThreadAxis::is_thread_idx) {
            self.thread = Some(var);
        }
        self.body(body);
        self.thread = outer;
    }

    /// A barrier has been inserted before the statement at this depth, and is sure to be reached from the accesses
    /// that are in the same branch.
    fn part(&mut self, depth: usize) {
        let is_branch =
            |stmt: &Stmt| matches!(stmt.kind, StmtKind::If(_) | StmtKind::While { .. } | StmtKind::Block(_));
        let branch = self.open[..depth].iter().rfind(|(stmt, _)| is_branch(stmt));
        let parted = branch.map_or(0, |(_, entered)| *entered)..self.open[depth].1;
        self.pending.retain(|own| !parted.contains(&own.time));
    }

    fn header(&mut self, stmt: &Stmt, node: &impl Node) {
        self.reads(node);
        if let Some(read) = self.pending.last().filter(|last| last.time == self.clock) {
            self.barriers.obstacles.push(Obstacle::ReadInHeader { header: stmt.clone(), read: read.access.clone() });
        }
    }

    fn reads(&mut self, node: &impl Node) {
        struct Loads(Vec<PrimExpr>);

        impl Walker for Loads {
            fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
                match expr.kind()? {
                    PrimKind::Load(..) => self.0.push(expr.clone()),
                    PrimKind::Intrinsic(name, args) if name == "address_of" => return args.first()?.descend(self),
                    _ => {}
                }
                expr.descend(self)
            }
        }

        let mut loads = Loads(Vec::new());
        node.walk(&mut loads);
        for load in &loads.0 {
            if let Some(PrimKind::Load(buffer, indices)) = load.kind() {
                self.access(buffer, indices, false);
            }
        }
    }

    fn access(&mut self, buffer: &Buffer, indices: &[PrimExpr], is_write: bool) {
        let storage = self.memory.storage(buffer);
        let owner = if let Storage::Buffer(owner) = &storage { owner } else { buffer };
        if owner.storage_scope() != Some(StorageScope::Shared) {
            return;
        }
        let storage = (!owner.scope.ends_with(".dyn")).then(|| storage.clone());
        let Some((stmt, _)) = self.open.last() else { return };
        let access =
            SharedAccess { buffer: buffer.clone(), indices: indices.to_vec(), is_write, stmt: (*stmt).clone() };
        let own = Pending { storage, access, time: self.clock };
        let is_per_thread = uses_var(&own.access.indices, |var| Some(var) == self.thread);
        let is_alike =
            |other: &Pending| other.storage == own.storage && equal::same(&other.access.indices[..], indices);
        let conflicts = |other: &&Pending| {
            let is_own_element = is_per_thread && is_alike(other);
            other.storage == own.storage
                && other.access.is_write != is_write
                && other.time < own.time
                && !is_own_element
        };
        if let Some(latest) = self.pending.iter().filter(conflicts).max_by_key(|other| other.time)
            && let Some(depth) = self.open.iter().position(|(_, entered)| *entered > latest.time)
        {
            if let Some((branch, _)) = self.open[..depth].iter().rfind(|(stmt, _)| may_diverge(stmt)) {
                let branch = (*branch).clone();
                let obstacle =
                    Obstacle::Conditional { branch, earlier: latest.access.clone(), later: own.access.clone() };
                self.barriers.obstacles.push(obstacle);
            }
            self.barriers.before.insert(address(self.open[depth].0));
            self.part(depth);
        }
        self.pending.retain(|other| other.access.is_write != is_write || !is_alike(other));
        self.pending.push(own);
    }
}

/// The condition under which the statements inside run.
pub fn condition(stmt: &Stmt) -> Option<&PrimExpr> {
    match &stmt.kind {
        StmtKind::If(branch) => Some(&branch.condition),
        StmtKind::While { condition, .. } => Some(condition),
        StmtKind::Block(block) => block.predicate.as_ref().map(|predicate| &predicate.value),
        _ => None,
    }
}

fn may_diverge(stmt: &Stmt) -> bool {
    let is_vouched_for =
        |holds: &PrimExpr| matches!(holds.kind(), Some(PrimKind::Intrinsic(name, _)) if name == "tvm_thread_invariant");
    condition(stmt).is_some_and(|holds| !is_vouched_for(holds))
}
