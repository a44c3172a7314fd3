//! Cuts one launch down to what runs the same way whatever the callers promise.
//!
//! What cannot be [trusted](Trust) to decide a branch or an index is left out, and whatever it would have written is no
//! longer read. Where that would lose a barrier or a jump, and at any call that is not modelled, the run ends.

mod expr;

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::trust::{Ledger, Trust};
use crate::ir::gpu::StorageScope;
use crate::ir::tir::{
    Axis, Block, Body, Branch, Clause, Loop, Param, PrimFunc, Range, Scope, ScopeKind, Stmt, StmtKind,
};
use crate::ir::walk::{Node, any_prim, used_vars};
use crate::ir::{Attr, Buffer, DType, Origin, PrimExpr, PrimKind, Var};
use crate::kernel::accesses::loads;
use crate::kernel::barriers::Barriers;
use crate::kernel::collective::{Collective, Pipeline, block_barrier};
use crate::kernel::effects::{self, Effect, Jumps};
use crate::kernel::memory::Memory;
use crate::kernel::{Model, launch};
use crate::ops::ptx;
use crate::tensor;

/// Trust falls one step along a chain of assignments in each round, where the chain runs against the text.
const MOST_ROUNDS: usize = 8;

pub struct Slice {
    pub function: Arc<PrimFunc>,
    /// The symbolic sizes of its parameters.
    pub sizes: Vec<Var>,
    pub statements: u64,
    /// The buffers that it stores to.
    pub written: FxHashSet<Buffer>,
    /// Whether a float among the inputs decides a branch.
    pub tests_floats: bool,
    /// The barriers that are the author's, and not TVM's.
    pub written_barriers: Vec<Origin>,
    /// The `if`s with a barrier for the whole block in both branches. A GPU counts the warps that reach either.
    pub waits_either_way: Vec<Origin>,
}

/// Nothing from here on can be simulated.
struct End;

type Sliced<T> = Result<T, End>;

struct Slicer<'a> {
    memory: &'a Memory,
    launch: &'a Stmt,
    inserted: &'a Barriers,
    ledger: &'a mut Ledger,
    /// The buffers that the slice has.
    present: FxHashSet<Buffer>,
    /// The least trust among the conditions around.
    control: Trust,
    is_in_launch: bool,
    slice: Slice,
}

impl Slice {
    /// `None` if nothing of the launch is left.
    pub fn of(model: &Model, launch: &Stmt) -> Option<Slice> {
        let kernel = &model.function;
        let inserted = Barriers::inserted(kernel, launch);
        let params: Vec<Param> = kernel.params.iter().filter(|param| can_be_drawn(param)).cloned().collect();
        let header = Arc::new(PrimFunc { params, body: Vec::new(), ret: None, ..PrimFunc::clone(kernel) });
        let sizes =
            Vec::from_iter(used_vars(&header.buffers().flat_map(|own| own.dims()).cloned().collect::<Vec<_>>()));
        let mut ledger = Ledger::default();
        for param in &kernel.params {
            match param {
                Param::Scalar(var) if sizes.contains(var) => {}
                Param::Scalar(var) if can_be_drawn(param) => ledger.bind(var, Trust::of_input(var.dtype())),
                Param::Scalar(var) => ledger.bind(var, Trust::MadeUp),
                Param::Buffer { buffer, .. } => {
                    ledger.store(model.memory().storage(buffer), Trust::of_input(buffer.dtype))
                }
            }
        }
        for _ in 0..MOST_ROUNDS {
            ledger.has_changed = false;
            let mut slicer = Slicer {
                memory: model.memory(),
                launch,
                inserted: &inserted,
                ledger: &mut ledger,
                present: header.buffers().cloned().collect(),
                control: Trust::Exact,
                is_in_launch: false,
                slice: Slice::empty(header.clone(), sizes.clone()),
            };
            let body = slicer.body(&kernel.body);
            let slice = slicer.slice;
            if !ledger.has_changed {
                let function = Arc::new(PrimFunc { body, ..PrimFunc::clone(&header) });
                return Some(Slice { function, ..slice })
                    .filter(|slice| !slice.written.is_empty() || !slice.written_barriers.is_empty());
            }
        }
        None
    }

    fn empty(function: Arc<PrimFunc>, sizes: Vec<Var>) -> Slice {
        Slice {
            function,
            sizes,
            statements: 0,
            written: FxHashSet::default(),
            tests_floats: false,
            written_barriers: Vec::new(),
            waits_either_way: Vec::new(),
        }
    }
}

fn can_be_drawn(param: &Param) -> bool {
    match param {
        Param::Scalar(var) => tensor::is_supported(var.dtype()),
        Param::Buffer { buffer, .. } => is_plain(buffer) && !buffer.dims().iter().any(PrimExpr::has_unknown_part),
    }
}

/// Whether its indices say which element is meant. With a layout, they may also pick a thread.
fn is_plain(buffer: &Buffer) -> bool {
    let is_family = ["global", "shared", "shared.dyn", "local"].contains(&buffer.scope.as_str());
    is_family
        && buffer.shape.is_some()
        && tensor::is_supported(buffer.dtype.element())
        && buffer.extras.iter().all(|(_, value)| matches!(value, Attr::None))
}

/// Whether a call may order the threads, or do what cannot be seen.
fn must_run(call: &PrimExpr) -> bool {
    match Collective::of(call) {
        Some(call) => call.is_barrier() || matches!(call, Collective::AllReduce(_) | Collective::Exit),
        None => matches!(effects::of(call), Effect::Unseen | Effect::Unknown) && private_results(call).is_none(),
    }
}

/// The registers that a call writes, if it changes nothing else that the kernel can see, and orders no threads.
fn private_results(call: &PrimExpr) -> Option<Vec<&PrimExpr>> {
    let PrimKind::Intrinsic(name, args) = call.kind()? else { return None };
    match (name.as_str(), &args[..]) {
        ("cuda.ldg", [_, _]) | ("cuda.clock64" | "cuda.mov_sreg" | "cuda.printf" | "cuda.thread_rank", _) => {
            Some(Vec::new())
        }
        _ => ptx::private_results(name, args),
    }
}

impl Slicer<'_> {
    fn body(&mut self, body: &[Stmt]) -> Body {
        let mut out = Vec::new();
        for stmt in body {
            if self.inserted.is_before(stmt) {
                out.push(Stmt::new(StmtKind::Eval(block_barrier(Pipeline::Default)), Origin::none()));
            }
            self.slice.statements += 1;
            match self.stmt(stmt) {
                Ok(kind) => out.extend(kind.map(|kind| Stmt::new(kind, stmt.origin))),
                Err(End) => {
                    out.push(Stmt::new(
                        StmtKind::Assert { condition: PrimExpr::bool(false), message: Attr::None },
                        stmt.origin,
                    ));
                    break;
                }
            }
        }
        out
    }

    fn body_under(&mut self, condition: Trust, body: &[Stmt]) -> Body {
        let outer = self.control;
        self.control = outer.max(condition);
        self.slice.tests_floats |= condition == Trust::Free;
        let body = self.body(body);
        self.control = outer;
        body
    }

    fn stmt(&mut self, stmt: &Stmt) -> Sliced<Option<StmtKind>> {
        if !self.is_in_launch && launch::starts_launch(stmt) {
            if !stmt.is(self.launch) {
                self.skip_stores(stmt);
                return Ok(None);
            }
            self.is_in_launch = true;
            let sliced = self.stmt(stmt);
            self.is_in_launch = false;
            return sliced;
        }
        Ok(Some(match &stmt.kind {
            StmtKind::Store { buffer, indices, value } => self.store(buffer, indices, value)?,
            StmtKind::Eval(call) => return self.eval(call, stmt.origin),
            StmtKind::Bind { var, .. } if var.dtype() == DType::HANDLE => {
                self.ledger.bind(var, Trust::MadeUp);
                return self.leave_out(stmt);
            }
            StmtKind::Bind { var, value } => StmtKind::Bind { var: var.clone(), value: self.bound(var, value)? },
            StmtKind::For(inner) if self.is_exact(&inner.range) && self.is_exact(&inner.step) => {
                StmtKind::For(Box::new(Loop { body: self.body(&inner.body), ..Loop::clone(inner) }))
            }
            StmtKind::For(_) => return self.leave_out(stmt),
            StmtKind::While { condition, body } => match self.expr(condition)? {
                (condition, trust) if trust <= Trust::Free => {
                    StmtKind::While { condition, body: self.body_under(trust, body) }
                }
                _ => return self.leave_out(stmt),
            },
            StmtKind::If(branch) => return self.branch(stmt, branch),
            StmtKind::Block(block) => return self.block(stmt, block),
            StmtKind::Scope(scope) => match &scope.kind {
                ScopeKind::Launch { extent, .. } if !self.is_exact(extent) => return Err(End),
                ScopeKind::Attr { key, .. } if key.starts_with("async_") => return Err(End),
                _ => StmtKind::Scope(Box::new(Scope {
                    body: self.body(&scope.body),
                    kind: scope.kind.clone(),
                    is_open: false,
                })),
            },
            StmtKind::Alloc { buffer, .. } | StmtKind::Decl(buffer) if self.declare(buffer) => stmt.kind.clone(),
            StmtKind::Alloc { .. } | StmtKind::Decl(_) => return Ok(None),
            StmtKind::Assert { condition, .. } => return self.assertion(condition),
            StmtKind::Return(_) => StmtKind::Return(0.into()),
            StmtKind::Break | StmtKind::Continue => stmt.kind.clone(),
            StmtKind::Ids { .. } | StmtKind::Opaque { .. } => return Err(End),
        }))
    }

    fn bound(&mut self, var: &Var, value: &PrimExpr) -> Sliced<PrimExpr> {
        let (value, trust) = self.expr(value)?;
        self.ledger.bind(var, trust);
        Ok(value)
    }

    /// Inputs that fail it are none that the kernel is meant for, and end the run.
    fn assertion(&mut self, condition: &PrimExpr) -> Sliced<Option<StmtKind>> {
        let (condition, trust) = self.expr(condition)?;
        Ok(Some(StmtKind::Assert { condition, message: Attr::None }).filter(|_| trust <= Trust::Free))
    }

    fn eval(&mut self, call: &PrimExpr, origin: Origin) -> Sliced<Option<StmtKind>> {
        if let Some(PrimKind::Intrinsic(name, args)) = call.kind()
            && let ("assume", [condition]) = (name.as_str(), &args[..])
        {
            return self.assertion(condition);
        }
        if private_results(call).is_some() && !any_prim(call, must_run) {
            self.skip_calls(call);
            return Ok(None);
        }
        if Collective::of(call).is_some_and(|call| call.is_barrier()) {
            self.slice.written_barriers.push(origin);
        }
        Ok(Some(StmtKind::Eval(self.expr(call)?.0)))
    }

    /// Says whether the slice has the buffer.
    fn declare(&mut self, buffer: &Buffer) -> bool {
        let placing = [buffer.dims(), &buffer.strides, buffer.elem_offset.as_slice()].concat();
        let has_memory = match buffer.data.as_ref().map(PrimExpr::kind) {
            // Other launches have written it.
            None => self.is_in_launch || buffer.storage_scope() != Some(StorageScope::Global),
            Some(Some(PrimKind::Data(source))) => self.present.contains(source),
            Some(_) => false,
        };
        has_memory && is_plain(buffer) && self.is_exact(&placing) && self.present.insert(buffer.clone())
    }

    fn store(&mut self, buffer: &Buffer, indices: &[PrimExpr], value: &PrimExpr) -> Sliced<StmtKind> {
        // Counting into shared bins that the data picks races whatever the data, unless each thread has its own.
        let is_tally = buffer.storage_scope() == Some(StorageScope::Shared) && loads(value, buffer);
        let place = self.element(buffer, indices, if is_tally { Trust::Promised } else { Trust::Exact })?;
        let storage = self.memory.storage(buffer);
        let Some((own_indices, place_trust)) = place else {
            self.ledger.skip_store(storage);
            return Ok(StmtKind::Eval(self.expr(value)?.0));
        };
        let (value, trust) = match place_trust {
            Trust::Exact => self.expr(value)?,
            _ => {
                let one = PrimExpr::constant(1, buffer.dtype);
                (PrimExpr::load(buffer, own_indices.clone()) + one, Trust::MadeUp)
            }
        };
        self.note_write(buffer, trust.max(self.control));
        Ok(StmtKind::Store { buffer: buffer.clone(), indices: own_indices.into(), value })
    }

    fn note_write(&mut self, buffer: &Buffer, trust: Trust) {
        let storage = self.memory.storage(buffer);
        let aliases = self.present.iter().filter(|own| own.data.is_none() && self.memory.storage(own) == storage);
        self.slice.written.extend(aliases.chain([buffer]).cloned());
        self.ledger.store(storage, trust);
    }

    fn branch(&mut self, stmt: &Stmt, branch: &Branch) -> Sliced<Option<StmtKind>> {
        let (condition, trust) = self.expr(&branch.condition)?;
        if trust > Trust::Free {
            return self.leave_out(stmt);
        }
        let may_wait = |body: &Body| {
            let waits = |part: &PrimExpr| match Collective::of(part) {
                Some(call) => matches!(call, Collective::BlockBarrier),
                None => matches!(effects::of(part), Effect::Unseen | Effect::Unknown),
            };
            any_prim(body, waits)
                || body.iter().any(|inner| inner.any(&mut |own| matches!(own.kind, StmtKind::Opaque { .. })))
        };
        if branch.otherwise.as_ref().is_some_and(|other| may_wait(&other.value) && may_wait(&branch.then)) {
            self.slice.waits_either_way.push(stmt.origin);
        }
        let then = self.body_under(trust, &branch.then);
        let otherwise = branch.otherwise.as_ref().map(|other| Clause::unwritten(self.body_under(trust, &other.value)));
        Ok(Some(StmtKind::If(Box::new(Branch { condition, then, otherwise }))))
    }

    fn block(&mut self, stmt: &Stmt, block: &Block) -> Sliced<Option<StmtKind>> {
        let values: Vec<PrimExpr> = block.axes.iter().map(|axis| axis.value.clone()).collect();
        let domains: Vec<Range> = block.axes.iter().map(|axis| axis.domain.clone()).collect();
        if !self.is_exact(&block.predicate)
            || block.init.is_some() && !(self.is_exact(&values) && self.is_exact(&domains))
        {
            return self.leave_out(stmt);
        }
        let axis = |axis: &Axis| Ok(Axis { value: self.bound(&axis.var, &axis.value)?, ..axis.clone() });
        let axes = block.axes.iter().map(axis).collect::<Sliced<_>>()?;
        let allocs = block.allocs.iter().filter(|buffer| self.declare(buffer)).cloned().collect();
        let mut matches = Vec::new();
        for matched in &block.matches {
            if self.present.contains(&matched.source.buffer) && self.is_exact(&matched.source.ranges) {
                self.present.insert(matched.buffer.clone());
                matches.push(matched.clone());
            }
        }
        let init = block.init.as_ref().map(|init| Clause::unwritten(self.body(&init.value)));
        let body = self.body(&block.body);
        let predicate = block.predicate.clone();
        Ok(Some(StmtKind::Block(Box::new(Block { axes, allocs, matches, init, body, predicate, ..Block::default() }))))
    }

    /// What stands in for a statement that cannot run.
    fn leave_out(&mut self, stmt: &Stmt) -> Sliced<Option<StmtKind>> {
        let mut is_needed = |inner: &Stmt| {
            matches!(inner.kind, StmtKind::Opaque { .. }) || launch::starts_launch(inner) || self.may_spin(inner)
        };
        let jumps = Jumps::out_of(std::slice::from_ref(stmt)).any().is_some();
        if jumps || stmt.any(&mut is_needed) || any_prim(stmt, must_run) {
            return Err(End);
        }
        self.skip_stores(stmt);
        let has_barrier = stmt.any(&mut |inner| self.inserted.is_before(inner));
        Ok(Some(StmtKind::Eval(block_barrier(Pipeline::Default))).filter(|_| has_barrier))
    }

    /// Whether it is a loop that may wait for another thread, which orders what the two do.
    fn may_spin(&self, stmt: &Stmt) -> bool {
        let sees_others = |part: &PrimExpr| match part.kind() {
            Some(PrimKind::Load(buffer, _)) => {
                buffer.storage_scope() != Some(StorageScope::Local) && !self.memory.is_constant(buffer)
            }
            _ => effects::of(part) == Effect::Unseen,
        };
        matches!(stmt.kind, StmtKind::While { .. }) && any_prim(stmt, sees_others)
    }

    fn skip_stores(&mut self, stmt: &Stmt) {
        stmt.any(&mut |inner| {
            if let StmtKind::Store { buffer, .. } = &inner.kind {
                self.ledger.skip_store(self.memory.storage(buffer));
            }
            false
        });
        self.skip_calls(stmt);
    }

    /// Notes what the calls in code that does not run would have written.
    fn skip_calls(&mut self, node: &impl Node) {
        any_prim(node, |part| {
            for register in private_results(part).unwrap_or_default() {
                if let Some(PrimKind::Load(buffer, _)) = register.kind() {
                    self.ledger.skip_store(self.memory.storage(buffer));
                }
            }
            if let Some(Collective::Atomic { pointer, .. }) = Collective::of(part) {
                self.ledger.skip_store(self.memory.pointee(pointer));
            }
            false
        });
    }
}
