//! Whether running the iterations of a loop nest in another order, or at once, changes what it computes.
//!
//! Two iterations depend on each other if they touch one element and one of them writes it. Their order must then be
//! kept, unless one of the exemptions here applies. Each is a function that says why it is sound.

mod meeting;
mod same_value;
mod tiles;

use indexmap::IndexMap;
use meeting::Relation;
pub use meeting::{Conflict, Iteration, Meeting};
use rustc_hash::FxBuildHasher;

use super::accesses::{Access, Accesses, Evidence, is_among};
use super::context::Frame;
use super::memory::{self, Memory, Storage};
use super::{Cause, Doubt, Model, Verdict, flow, reduction};
use crate::ir::gpu::ThreadAxis;
use crate::ir::substitute::Substitution;
use crate::ir::tir::{AxisKind, LoopKind, Stmt};
use crate::ir::walk::uses_var;
use crate::ir::{BinOp, Buffer, PrimExpr, Var};

/// How the iterations of a loop run at once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Concurrency {
    /// On CPU threads.
    Parallel,
    /// As the lanes of a vector, one statement at a time.
    Lanes,
    Threads(ThreadAxis),
}

impl Concurrency {
    pub fn of(kind: &LoopKind) -> Option<Concurrency> {
        match kind {
            LoopKind::Serial | LoopKind::Unrolled => None,
            LoopKind::Parallel => Some(Concurrency::Parallel),
            LoopKind::Vectorized => Some(Concurrency::Lanes),
            LoopKind::Thread(_) => Some(Concurrency::Threads(kind.thread_axis().unwrap_or(ThreadAxis::ThreadYZ))),
        }
    }

    /// Whether the iterations share a buffer, and wait for each other between the statements that use it.
    fn cooperates_on(self, buffer: Option<&Buffer>) -> bool {
        matches!((self, buffer), (Concurrency::Threads(axis), Some(buffer)) if memory::is_cooperative(buffer, axis))
    }
}

/// Loops of which each is the whole body of the one before.
#[derive(Clone)]
pub struct Nest<'a> {
    memory: &'a Memory,
    accesses: &'a Accesses,
    /// Those of the innermost loop's body.
    body: &'a [Access],
    /// Outermost first.
    loops: Vec<Var>,
    /// The depths at which the outermost loop and the innermost body start.
    outer: usize,
    inner: usize,
    /// Whether the list holds all the kernel's accesses, so that what it does not read is never read.
    is_whole_kernel: bool,
    sizes: Substitution,
    /// Whether an argmax may be regrouped although it keeps the first of equal values.
    ignores_ties: bool,
}

impl<'a> Nest<'a> {
    /// The statements are loops or launches of threads, and there is at least one.
    pub fn new(model: &'a Model, loops: &[&Stmt]) -> Nest<'a> {
        Nest { is_whole_kernel: true, ..Nest::in_part(model.memory(), model.accesses(), loops) }
    }

    pub(super) fn in_part(memory: &'a Memory, accesses: &'a Accesses, loops: &[&Stmt]) -> Nest<'a> {
        let innermost = loops[loops.len() - 1];
        let outer = accesses.outside(loops[0]).depth();
        let inside = accesses.inside(innermost);
        Nest {
            memory,
            accesses,
            body: accesses.under(innermost),
            loops: inside.sweep(outer).loops.into_iter().map(|(var, _)| var).collect(),
            outer,
            inner: inside.depth(),
            is_whole_kernel: false,
            sizes: Substitution::default(),
            ignores_ties: false,
        }
    }

    /// The same nest for some values of the kernel's sizes.
    pub fn with_sizes(self, sizes: Substitution) -> Nest<'a> {
        Nest { sizes, ..self }
    }

    /// Whether the loops may run in the order in which `order[k]` is the position, in the nest, of the new `k`th.
    pub fn may_reorder(&self, order: &[usize]) -> Verdict<Conflict> {
        // Two iterations first differ at `carrier` in the old order, and at `reversed` in the new.
        let mut reversals = Vec::new();
        for (rank, &reversed) in order.iter().enumerate() {
            for carrier in (0..reversed).filter(|carrier| !order[..rank].contains(carrier)) {
                let mut relation = self.first_differ_at(carrier, BinOp::Lt);
                let moved_out = order[..rank].iter().filter(|position| **position > carrier);
                relation.extend(moved_out.map(|position| (self.loops[*position].clone(), BinOp::Eq)));
                relation.push((self.loops[reversed].clone(), BinOp::Gt));
                reversals.push(relation);
            }
        }
        self.may_reverse(&reversals, None, &|_| true)
    }

    /// Whether the iterations may run in any order.
    pub fn may_run_in_any_order(&self) -> Verdict<Conflict> {
        self.may_reverse(&self.any_difference(), None, &|_| true)
    }

    /// Whether the iterations may run at once, as far as the accesses that matter are concerned.
    pub fn may_run_at_once(&self, how: Concurrency, matters: &dyn Fn(&Access) -> bool) -> Verdict<Conflict> {
        self.may_reverse(&self.any_difference(), Some(how), matters)
    }

    /// Whether two parts of the body may share this nest, if each had such a nest of its own and `earlier` ran first.
    pub fn may_fuse(&self, earlier: &[Access], later: &[Access]) -> Verdict<Conflict> {
        let mut overtaking: Vec<Relation> =
            (0..self.loops.len()).map(|at| self.first_differ_at(at, BinOp::Gt)).collect();
        if later.first().zip(earlier.first()).is_some_and(|(later, earlier)| later.position < earlier.position) {
            overtaking.push(self.loops.iter().map(|var| (var.clone(), BinOp::Eq)).collect());
        }
        self.are_independent(earlier, later, &overtaking)
    }

    /// Whether `hoisted` may run before the other accesses that earlier iterations make.
    pub fn may_hoist(&self, hoisted: &[Access]) -> Verdict<Conflict> {
        let earlier = self.any_difference();
        let others = self.body.iter().filter(|access| !is_among(access, hoisted));
        let pairs = others.flat_map(|other| hoisted.iter().map(move |own| [other, own]));
        Verdict::all(pairs.map(|pair| self.is_independent(pair, &earlier)))
    }

    /// Whether no iteration gives an element another value than an earlier iteration did.
    pub fn keeps_values(&self, storage: &Storage) -> Verdict<Conflict> {
        let writes: Vec<&Access> = self.to(storage).filter(|access| access.is_write).collect();
        let earlier = self.any_difference();
        let relations = possible(&earlier, &self.loops_sharing_tiles(&writes));
        let may_differ = pairs(&writes).filter(|pair| !self.recompute_one_value(*pair, &relations));
        Verdict::all(may_differ.map(|pair| self.store_same_value(pair, &relations, &[])))
    }

    /// Whether an iteration may read what an earlier one has left. `threads` are outer loops that share the storage.
    pub fn carries_values(&self, storage: &Storage, threads: &[Var]) -> bool {
        let own: Vec<&Access> = self.to(storage).collect();
        let earlier = self.any_difference();
        let reaches = |write: &Access, read: &Access| {
            if threads.is_empty() {
                return !self.is_independent([write, read], &earlier).is_proved();
            }
            let mut meeting = Meeting::new(write, read, self.outer, threads);
            earlier.iter().any(|relation| !meeting.is_ruled_out(self.memory, relation, &[]).is_proved())
        };
        let mut exposed = own.iter().filter(|read| !read.is_write && !self.is_covered(read));
        exposed.any(|read| own.iter().any(|write| write.is_write && reaches(write, read)))
    }

    fn to<'s>(&'s self, storage: &Storage) -> impl Iterator<Item = &'a Access> + use<'s, 'a> {
        self.accesses.to(storage).filter(|access| is_among(access, self.body))
    }

    fn first_differ_at(&self, carrier: usize, how: BinOp) -> Relation {
        let equal = self.loops[..carrier].iter().map(|var| (var.clone(), BinOp::Eq));
        equal.chain([(self.loops[carrier].clone(), how)]).collect()
    }

    /// The ways in which one iteration can come before another.
    fn any_difference(&self) -> Vec<Relation> {
        (0..self.loops.len()).map(|carrier| self.first_differ_at(carrier, BinOp::Lt)).collect()
    }

    fn meeting<'m>(&self, first: &'m Access, second: &'m Access) -> Meeting<'m> {
        Meeting::new(first, second, self.outer, &[]).with_sizes(&self.sizes)
    }

    fn never_meet(&self, [first, second]: [&Access; 2], relations: &[&Relation]) -> Verdict<Conflict> {
        if relations.is_empty() || have_different_constant_index(first, second) {
            return Verdict::Proved;
        }
        let relations = possible(relations.iter().copied(), &self.loops_sharing_element(first, second));
        let mut relations =
            relations.into_iter().filter(|own| !self.is_declared_independent([first, second], own)).peekable();
        if relations.peek().is_none() {
            return Verdict::Proved;
        }
        let mut meeting = self.meeting(first, second);
        Verdict::all(relations.map(|relation| meeting.is_ruled_out(self.memory, relation, &[])))
    }

    /// Whether two accesses have no dependence in iterations that are related in one of these ways.
    fn is_independent(&self, pair @ [first, second]: [&Access; 2], relations: &[Relation]) -> Verdict<Conflict> {
        if first.storage != second.storage || !first.is_write && !second.is_write {
            return Verdict::Proved;
        }
        self.never_meet(pair, &possible(relations, &self.loops_sharing_tiles(&pair)))
    }

    fn are_independent(&self, some: &[Access], others: &[Access], relations: &[Relation]) -> Verdict<Conflict> {
        let pairs = some.iter().flat_map(|first| others.iter().map(move |second| [first, second]));
        Verdict::all(pairs.map(|pair| self.is_independent(pair, relations)))
    }

    /// Whether iterations that are related in one of these ways may change places.
    fn may_reverse(
        &self,
        relations: &[Relation],
        how: Option<Concurrency>,
        matters: &dyn Fn(&Access) -> bool,
    ) -> Verdict<Conflict> {
        let mut by_storage: IndexMap<&Storage, Vec<&Access>, FxBuildHasher> = IndexMap::default();
        for access in self.body.iter().filter(|access| matters(access) && !self.is_allocated_inside(access, how)) {
            by_storage.entry(&access.storage).or_default().push(access);
        }
        by_storage.retain(|_, accesses| accesses.iter().any(|access| access.is_write));
        Verdict::all(by_storage.values().map(|accesses| {
            let verdict = self.may_reverse_on(accesses, relations, how);
            let mut keeps_first =
                accesses.iter().filter(|own| !verdict.is_proved() && reduction::depends_on_ties(self.memory, own));
            let but_for_ties = || Nest { ignores_ties: true, ..self.clone() }.may_reverse_on(accesses, relations, how);
            match keeps_first.next() {
                Some(step) if but_for_ties().is_proved() => Verdict::Unknown(Doubt::about(Cause::Ties, step)),
                _ => verdict,
            }
        }))
    }

    /// The same, for the accesses to one storage.
    fn may_reverse_on(&self, all: &[&Access], relations: &[Relation], how: Option<Concurrency>) -> Verdict<Conflict> {
        let relations = possible(relations, &self.loops_sharing_tiles(all));
        if relations.is_empty() {
            return Verdict::Proved;
        }
        let (writes, reads): (Vec<&Access>, Vec<&Access>) = all.iter().partition(|access| access.is_write);
        let (covered, mut exposed): (Vec<&Access>, Vec<&Access>) = reads.iter().partition(|read| self.is_covered(read));
        if exposed.is_empty() && self.is_private(writes[0], how) {
            return Verdict::Proved;
        }
        let is_exempt =
            |pair: &[&Access; 2]| self.are_steps_of_one_reduction(*pair, how) || self.stay_in_step(*pair, how);
        let recompute = |pair: &[&Access; 2]| how.is_none() && self.recompute_one_value(*pair, &relations);
        let agree = |pair| self.store_same_value(pair, &relations, &[]);
        let of_writes = Verdict::all(pairs(&writes).filter(|pair| !is_exempt(pair) && !recompute(pair)).map(agree));
        if matches!(of_writes, Verdict::Refuted(_)) {
            return of_writes;
        }
        // A covered read gets its own iteration's value in any order. While iterations overlap, another's store may come
        // in between, which does no harm only if it is of the same value.
        let may_be_overwritten = || how.is_some() && !Verdict::all(pairs(&writes).map(agree)).is_proved();
        // And a reduction's own value is a running total, which depends on the order of the steps.
        let is_running_total = || {
            exposed.iter().any(|read| writes.iter().any(|write| self.are_steps_of_one_reduction([write, read], how)))
        };
        if !covered.is_empty() && (may_be_overwritten() || is_running_total()) {
            exposed.extend(covered);
        }
        let mixed =
            writes.iter().flat_map(|write| exposed.iter().flat_map(move |read| [[*write, *read], [*read, *write]]));
        let of_reads = mixed.filter(|pair| !is_exempt(pair)).map(|pair| self.never_meet(pair, &relations));
        Verdict::all([of_writes].into_iter().chain(of_reads))
    }

    fn is_covered(&self, read: &Access) -> bool {
        flow::coverage(self.accesses, read, self.inner).is_proved()
    }

    /// Each iteration allocates its own, except that the threads of a block have one shared memory.
    fn is_allocated_inside(&self, access: &Access, how: Option<Concurrency>) -> bool {
        access.lifetime >= self.inner && !how.is_some_and(|how| how.cooperates_on(access.buffer.as_ref()))
    }

    /// Given that each iteration fills what it reads of a storage, whether the stores of different iterations cannot
    /// matter to each other. Nothing may see what is left in it, and iterations that overlap each need their own copy.
    fn is_private(&self, write: &Access, how: Option<Concurrency>) -> bool {
        let storage = &write.storage;
        let outside = || self.accesses.to(storage).filter(|access| !is_among(access, self.body));
        if !self.is_whole_kernel || self.memory.outlives_kernel(storage) || outside().any(|access| !access.is_write) {
            return false;
        }
        // TVM moves a block's allocation into the loop that holds all its uses.
        let moves_inside = || self.memory.is_allocated_by_block(storage) && outside().next().is_none();
        match (how, &write.buffer) {
            (None, _) => true,
            (Some(Concurrency::Lanes), _) | (_, None) => false,
            (Some(Concurrency::Parallel), Some(buffer)) => moves_inside() && !self.memory.is_aliased(buffer),
            (Some(Concurrency::Threads(axis)), Some(buffer)) => !memory::is_shared_along(buffer, axis),
        }
    }

    /// The steps of a true reduction commute. The threads of a block take them together, where a block declares that.
    fn are_steps_of_one_reduction(&self, [first, second]: [&Access; 2], how: Option<Concurrency>) -> bool {
        match how {
            None => reduction::commute(self.memory, [first, second], self.ignores_ties),
            Some(Concurrency::Threads(axis)) if axis.is_thread_idx() => {
                let block = first.block().filter(|own| second.block().is_some_and(|other| own.is(other)));
                block.is_some_and(|block| {
                    self.loops.iter().all(|var| self.drives(var, block, AxisKind::Reduce))
                        && reduction::is_regroupable(self.memory, block, self.ignores_ties)
                })
            }
            Some(_) => false,
        }
    }

    /// Lanes run one statement at a time, and TVM puts barriers between the statements that use shared memory. So an
    /// access stays before those that are later in the text, unless an inner loop repeats both.
    fn stay_in_step(&self, [first, second]: [&Access; 2], how: Option<Concurrency>) -> bool {
        let is_in_step = match how {
            Some(Concurrency::Lanes) => true,
            Some(threads) => threads.cooperates_on(first.buffer.as_ref()) && !first.stmt.is(&second.stmt),
            None => false,
        };
        let are_repeated_together = || {
            let shared = first.context.up_to(first.context.shared_depth(&second.context));
            shared.frames(self.inner).iter().any(|frame| matches!(frame, Frame::Loop(..) | Frame::While))
        };
        is_in_step && first.position < second.position && first.storage != Storage::World && !are_repeated_together()
    }

    /// Where effects cannot be seen, a block's word is taken: its instances may run in any order, and its regions hold
    /// all that ties it to other blocks.
    fn is_declared_independent(&self, both @ [first, second]: [&Access; 2], relation: &Relation) -> bool {
        let is_known_by = |evidence| both.iter().any(|access| access.evidence == evidence);
        if !is_known_by(Evidence::Declared) || is_known_by(Evidence::Possible) {
            return false;
        }
        let shared = first.context.up_to(first.context.shared_depth(&second.context));
        let tells_instances_apart = |var: &Var| {
            let kinds = [AxisKind::Spatial, AxisKind::Reduce];
            shared.blocks(self.outer).any(|block| kinds.iter().any(|kind| self.drives(var, block, *kind)))
        };
        first.storage == Storage::World
            || relation.iter().all(|(var, op)| *op == BinOp::Eq || tells_instances_apart(var))
    }

    /// Whether an axis of this kind of a block is bound to a loop.
    fn drives(&self, var: &Var, block: &Stmt, kind: AxisKind) -> bool {
        let mut axes = block.as_block().into_iter().flat_map(|block| &block.axes).filter(|axis| axis.kind == kind);
        axes.any(|axis| uses_var(&self.accesses.values.apply(&axis.value), |used| used == var))
    }
}

/// Whether two parts of a kernel have no dependence within one iteration of the loops that they share.
pub fn are_disjoint(memory: &Memory, earlier: &[Access], later: &[Access]) -> Verdict<Conflict> {
    let pairs = earlier.iter().flat_map(|first| later.iter().map(move |second| [first, second]));
    let conflicts = |[first, second]: &[&Access; 2]| {
        let are_declared = first.evidence == Evidence::Declared && second.evidence == Evidence::Declared;
        first.storage == second.storage
            && (first.is_write || second.is_write)
            && !(are_declared && first.storage == Storage::World)
    };
    Verdict::all(pairs.filter(conflicts).map(|[first, second]| {
        let shared = first.context.shared_depth(&second.context);
        Meeting::new(first, second, shared, &[]).is_ruled_out(memory, &Relation::new(), &[])
    }))
}

/// The relations in which only these loops differ.
fn possible<'r>(relations: impl IntoIterator<Item = &'r Relation>, may_differ: &[Var]) -> Vec<&'r Relation> {
    let is_possible =
        |relation: &&Relation| relation.iter().all(|(var, op)| *op == BinOp::Eq || may_differ.contains(var));
    relations.into_iter().filter(is_possible).collect()
}

/// Every ordered pair, and each access with itself.
fn pairs<'a>(all: &[&'a Access]) -> impl Iterator<Item = [&'a Access; 2]> {
    all.iter().flat_map(move |first| all.iter().map(move |second| [*first, *second]))
}

fn have_different_constant_index(first: &Access, second: &Access) -> bool {
    let differ = |(one, other): (&PrimExpr, &PrimExpr)| {
        one.as_int().zip(other.as_int()).is_some_and(|(one, other)| one != other)
    };
    first.element.iter().zip(&second.element).any(differ)
}
