//! Moves each block's buffers to the innermost loop or block that holds all their uses.
//!
//! ```text
//! X = T.sblock_alloc_buffer((8,))        for i in range(8):
//! for i in range(8):                         with T.sblock(""):
//!     X[i] = A[i]                  =>            X = T.sblock_alloc_buffer((8,))
//!     B[i] = X[i]                                X[i] = A[i]
//!                                                B[i] = X[i]
//! ```

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Rewritten, lowering, offer, plain, require_no_init};
use crate::ir::gpu::{StorageScope, ThreadAxis};
use crate::ir::tir::{AxisKind, Block, Clause, Loop, LoopKind, PrimFunc, ScopeKind, Stmt, StmtKind};
use crate::ir::walk::{Node, Walker, used_vars, uses_var};
use crate::ir::{Buffer, Opaque, Origin, PrimExpr, Symbol, Var};
use crate::kernel::Model;
use crate::kernel::dependence::Nest;
use crate::kernel::effects::is_pure;
use crate::kernel::{memory, regions};
use crate::passes::Pass;
use crate::validate::gate::Results;

pub const PASS: Pass = Pass {
    namespace: "s_tir",
    name: "PlanAndUpdateBufferAllocationLocation",
    doc: "Moves each block's buffers to the innermost loop or block that holds all their uses.",
    transform: |module, call| lowering(module, |module| plain(module, call, planned)),
    results: Results::Kept,
    offer: |_, function| {
        offer(function, "allocate each buffer where it is used", |kernel| {
            require_no_init(kernel).is_ok() && {
                let survey = Survey::of(kernel);
                survey.buffers.iter().any(|(buffer, known)| survey.moves(buffer, known))
            }
        })
    },
};

/// A loop or a block, by its position in the order of the text. 0 is the function.
type PlaceId = usize;

struct Place {
    stmt: Option<Stmt>,
    parent: PlaceId,
    /// It is in a `while` loop that its parent is not in.
    is_repeated: bool,
}

struct Allocation {
    home: PlaceId,
    /// The innermost place that holds all the uses.
    needed: Option<PlaceId>,
}

struct Survey<'a> {
    model: &'a Model,
    places: Vec<Place>,
    here: PlaceId,
    in_while: bool,
    buffers: IndexMap<Buffer, Allocation>,
    /// The places that start groups of GPU threads.
    launches: Vec<PlaceId>,
}

fn is_global(buffer: &Buffer) -> bool {
    buffer.storage_scope() == Some(StorageScope::Global)
}

pub fn planned(model: &Model) -> Rewritten {
    let kernel = &*model.function;
    require_no_init(model)?;
    let survey = Survey::of(model);
    let mut mover = Mover::default();
    let mut moves = false;
    for (buffer, allocation) in &survey.buffers {
        let place = allocation.needed.map(|needed| survey.safe_place(buffer, allocation.home, needed));
        moves |= place != Some(allocation.home);
        mover.absent.insert(buffer.clone());
        place.into_iter().for_each(|place| mover.allocs.entry(place).or_default().push(buffer.clone()));
    }
    Ok(moves.then(|| mover.body(&kernel.body)).flatten())
}

/// Whether some buffer must stay further out than its uses alone would have it.
pub fn holds_back(kernel: &PrimFunc) -> bool {
    let model = Model::new(regions::complete(kernel));
    let survey = Survey::of(&model);
    let is_held = |(buffer, known): (&Buffer, &Allocation)| {
        known.needed.is_some_and(|needed| survey.safe_place(buffer, known.home, needed) != needed)
    };
    survey.buffers.iter().any(is_held)
}

impl<'a> Survey<'a> {
    fn of(model: &'a Model) -> Survey<'a> {
        let mut survey = Survey {
            model,
            places: vec![Place { stmt: None, parent: 0, is_repeated: false }],
            here: 0,
            in_while: false,
            buffers: IndexMap::new(),
            launches: Vec::new(),
        };
        survey.body(&model.function.body);
        // Global memory cannot be allocated by a thread.
        let global: Vec<Buffer> = survey.buffers.keys().filter(|buffer| is_global(buffer)).cloned().collect();
        if let Some(launch) = survey.launches.iter().copied().reduce(|one, other| survey.common(one, other)) {
            for buffer in global.iter().filter(|buffer| survey.buffers[*buffer].needed.is_some()).collect::<Vec<_>>() {
                survey.need(buffer, launch);
            }
        }
        survey
    }

    fn common(&self, mut one: PlaceId, mut other: PlaceId) -> PlaceId {
        while one != other {
            let later = if one > other { &mut one } else { &mut other };
            *later = self.places[*later].parent;
        }
        one
    }

    /// The places from just inside `outer` down to `inner`.
    fn between(&self, outer: PlaceId, inner: PlaceId) -> Vec<PlaceId> {
        let upwards = std::iter::successors(Some(inner), |place| Some(self.places[*place].parent));
        let mut path: Vec<PlaceId> = upwards.take_while(|place| *place > outer).collect();
        path.reverse();
        path
    }

    fn loop_at(&self, place: PlaceId) -> Option<&Loop> {
        self.places[place].stmt.as_ref()?.as_loop()
    }

    fn need(&mut self, buffer: &Buffer, place: PlaceId) {
        let Some(known) = self.buffers.get(buffer) else { return };
        let needed = known.needed.map_or(place, |needed| self.common(needed, place));
        self.buffers[buffer].needed = Some(needed);
    }

    /// Keeps a buffer where it is.
    fn pin(&mut self, buffer: &Buffer) {
        if let Some(home) = self.buffers.get(buffer).map(|known| known.home) {
            self.need(buffer, home);
        }
    }

    /// A buffer must outlive the loops of an axis that is not spatial, if the block writes it or reads it along that axis.
    fn note_axes(&mut self, block: &Block) {
        let around = self.between(0, self.here);
        for axis in block.axes.iter().filter(|axis| axis.kind != AxisKind::Spatial) {
            let vars = used_vars(&axis.value);
            let outermost =
                around.iter().find(|place| self.loop_at(**place).is_some_and(|outer| vars.contains(&outer.var)));
            let Some(outside) = outermost.map(|place| self.places[*place].parent) else { continue };
            let reads = block.reads.iter().flat_map(|regions| &regions.value);
            let carried = reads.filter(|read| axis.kind != AxisKind::Reduce && uses_var(*read, |var| *var == axis.var));
            for region in carried.chain(block.writes.iter().flat_map(|regions| &regions.value)) {
                self.need(&region.buffer, outside);
            }
        }
    }

    fn moves(&self, buffer: &Buffer, known: &Allocation) -> bool {
        known.needed.is_none_or(|needed| {
            let first_step = self.between(known.home, needed).first().copied().unwrap_or(needed);
            self.safe_place(buffer, known.home, first_step) != known.home
        })
    }

    /// The place nearest to `needed` at which the buffer holds the same values as at `home`.
    fn safe_place(&self, buffer: &Buffer, home: PlaceId, needed: PlaceId) -> PlaceId {
        let is_fixed = is_pure(&buffer.shape) && buffer.data.is_none();
        if needed <= home {
            let is_serial = |place: &PlaceId| self.loop_at(*place).is_none_or(|outer| outer.kind == LoopKind::Serial);
            let may_rise = needed > 0 && buffer.dims().iter().all(|dim| dim.as_int().is_some());
            return if may_rise && self.between(needed, home).iter().all(is_serial) { needed } else { home };
        }
        let stays_outside =
            |place: &PlaceId| !is_fixed || self.places[*place].is_repeated || self.carries(buffer, *place);
        self.between(home, needed).into_iter().take_while(|place| !stays_outside(place)).last().unwrap_or(home)
    }

    /// Whether a loop hands values of the buffer from one iteration to another.
    fn carries(&self, buffer: &Buffer, place: PlaceId) -> bool {
        let Some(inner) = self.loop_at(place) else { return false };
        // A buffer in a GPU's own memories has as many copies wherever it is allocated.
        if inner.range.extent.is_one() || matches!(inner.kind, LoopKind::Thread(_)) && !is_global(buffer) {
            return false;
        }
        let around = self.between(0, self.places[place].parent).into_iter().filter_map(|outer| self.loop_at(outer));
        let shares = |outer: &&Loop| outer.kind.thread_axis().is_some_and(|axis| memory::is_shared_along(buffer, axis));
        let threads: Vec<Var> = around.filter(shares).map(|outer| outer.var.clone()).collect();
        let storage = self.model.memory().storage(buffer);
        self.places[place]
            .stmt
            .as_ref()
            .is_some_and(|stmt| Nest::new(self.model, &[stmt]).carries_values(&storage, &threads))
    }
}

impl Walker for Survey<'_> {
    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        let outer = (self.here, self.in_while);
        if stmt.as_loop().is_some() || stmt.as_block().is_some() {
            self.places.push(Place { stmt: Some(stmt.clone()), parent: self.here, is_repeated: self.in_while });
        }
        let own = self.places.len() - 1;
        match &stmt.kind {
            StmtKind::For(inner) => {
                inner.range.walk(self);
                inner.step.walk(self);
                (self.here, self.in_while) = (own, false);
                if inner.kind.thread_axis() == Some(ThreadAxis::Block) {
                    self.launches.push(own);
                }
                self.body(&inner.body);
            }
            StmtKind::Block(block) => {
                block.axes.walk(self);
                block.predicate.walk(self);
                (self.here, self.in_while) = (own, false);
                self.buffers
                    .extend(block.allocs.iter().map(|buffer| (buffer.clone(), Allocation { home: own, needed: None })));
                self.note_axes(block);
                block.matches.walk(self);
                for region in [&block.reads, &block.writes].into_iter().flatten().flat_map(|regions| &regions.value) {
                    region.ranges.walk(self);
                }
                self.body(&block.body);
            }
            kind => {
                self.in_while |= matches!(kind, StmtKind::While { .. });
                if matches!(kind, StmtKind::Scope(scope) if matches!(&scope.kind, ScopeKind::Launch { tag, .. } if ThreadAxis::named(tag) == Some(ThreadAxis::Block)))
                {
                    self.launches.push(self.here);
                }
                // The uses of a view or a pointer are not followed.
                if let StmtKind::Decl(_) | StmtKind::Bind { .. } = kind {
                    let viewed: Vec<Buffer> = self
                        .buffers
                        .keys()
                        .filter(|buffer| self.model.memory().is_addressed_in(stmt, buffer))
                        .cloned()
                        .collect();
                    viewed.iter().for_each(|buffer| self.pin(buffer));
                }
                stmt.descend(self);
            }
        }
        (self.here, self.in_while) = outer;
        None
    }

    fn buffer(&mut self, buffer: &Buffer) -> Option<Buffer> {
        self.need(buffer, self.here);
        None
    }

    fn opaque(&mut self, code: &Opaque) {
        for symbol in &code.uses {
            if let Symbol::Buffer(buffer) = symbol {
                self.pin(buffer);
            }
        }
    }
}

#[derive(Default)]
struct Mover {
    allocs: FxHashMap<PlaceId, Vec<Buffer>>,
    last: PlaceId,
    /// The buffers that are not allocated around the present statement.
    absent: FxHashSet<Buffer>,
}

impl Walker for Mover {
    fn prim(&mut self, _: &PrimExpr) -> Option<PrimExpr> {
        None
    }

    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        if stmt.as_loop().is_none() && stmt.as_block().is_none() {
            return stmt.descend(self);
        }
        self.last += 1;
        let allocs = self.allocs.remove(&self.last).unwrap_or_default();
        self.absent.retain(|buffer| !allocs.contains(buffer));
        let new = stmt.descend(self);
        self.absent.extend(allocs.iter().cloned());
        match &new.as_ref().unwrap_or(stmt).kind {
            StmtKind::Block(block) => {
                let mut block = Block { allocs, ..(**block).clone() };
                for regions in [&mut block.reads, &mut block.writes].into_iter().flatten() {
                    regions.value.retain(|region| !self.absent.contains(&region.buffer));
                }
                Some(block.at(stmt.origin))
            }
            StmtKind::For(inner) if !allocs.is_empty() => {
                let mut block = Block { allocs, body: inner.body.clone(), ..Block::default() };
                let (reads, writes) = regions::infer(&block);
                (block.reads, block.writes) = (Some(Clause::unwritten(reads)), Some(Clause::unwritten(writes)));
                Some(Loop { body: vec![block.at(Origin::none())], ..(**inner).clone() }.at(stmt.origin))
            }
            _ => new,
        }
    }
}
