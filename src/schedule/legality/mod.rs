//! What must hold for a step to keep a kernel's results.
//!
//! A primitive rewrites, and lists its obligations. Each is put to the [model](crate::kernel) of the program as it is,
//! whatever steps led to it. What is not proved is refused.

mod explain;
mod loops;
mod pipeline;
mod stages;

use std::sync::Arc;

pub use pipeline::Uses;
use rustc_hash::FxHashMap;

use super::path::describe;
use super::scope::Scope;
use super::{Kernel, Outcome, Path, Schedule};
use crate::ir::invocation::Datum;
use crate::ir::tir::{Region, Stmt};
use crate::ir::{Buffer, Origin};
use crate::kernel::Model;
use crate::kernel::accesses::Evidence;
use crate::kernel::dependence::Concurrency;
use crate::validate::{Code, Refusal, gate};

#[derive(Clone, Copy)]
pub enum Obligation<'a> {
    /// No `break` or `return` keeps a later iteration of the loop from running.
    RunsToEnd(&'a Path),
    /// No `break` acts on the loop, so several loops can take its place.
    HasNoBreak(&'a Path),
    /// Control leaves these statements only at their end.
    HasNoJumpOut(&'a Path, &'a [Stmt]),
    /// The loop's range has one value for as long as these statements run.
    HasFixedRange(&'a Path, &'a [Stmt]),
    /// The loops, outermost first, may run in the order of these positions.
    MayReorder(&'a [Path], &'a [usize]),
    MayRunAtOnce(&'a Path, Concurrency),
    /// The concurrent loops from the outermost down to this statement have no race that they lacked in the old kernel.
    HasNoNewRace(&'a Path, &'a Model),
    /// The loops that are bound to one thread axis may be taken as one, if they might in the old kernel.
    KeepsThreadsInStep(&'a Path, &'a Model),
    /// Two parts of the body of these loops may share them, if each had its own and the first ran first.
    MayShareLoops(&'a [Path], [&'a [Stmt]; 2]),
    /// Two statements of one suite may change places.
    MaySwap(&'a Path, &'a Stmt),

    /// The regions of the scope's blocks hold these uses of buffers, and no jump steers them. What the regions say
    /// of producers and consumers is then true.
    RegionsHold(&'a Scope, &'a Path, Uses<'a>),
    /// Nothing in the scope is Python that the analyzer cannot follow.
    PassesNoUnknownCode(&'a Scope, &'a Path),
    /// The block sees only the last values of what it reads.
    ReadsFinalValues(&'a Scope, &'a Path),
    /// It alone writes its outputs, and their readers see only its last values.
    WritesFinalValues(&'a Scope, &'a Path),
    /// What the block reads of the buffers that the kernel allocates has been written.
    ReadsNothingUnset(&'a Path),
    /// Whatever the block reads that others in the scope write, they have written by then.
    FollowsProducers(&'a Scope, &'a Path),
    /// Every element that is read of a new buffer has been written. It stands in for the second buffer.
    IsWrittenBeforeRead(&'a Path, [&'a Buffer; 2]),
    /// The block reads a buffer only in this region.
    ReadsWithin(&'a Path, &'a Region),

    /// The block depends on its loops through its axes alone.
    IsSelfContained(&'a Path),
    RunsWholeDomain(&'a Path),
    /// The same, wherever the part of its `T.where` holds that none of its loops changes.
    RunsAllOrNothing(&'a Path),
    StaysInDomain(&'a Path),
    /// The loops from this depth down run no instance twice.
    RunsOnce(&'a Path, usize),
    /// A reduction takes each of its steps once, beginning with the one that runs its `T.init`.
    ReducesInOrder(&'a Path),
    /// A reduction that runs at all takes every step in its axes' domains.
    RunsWholeReduction(&'a Path),
    /// Instances that differ in a spatial axis may run in any order.
    AreIndependent(&'a Path),
    /// They may also run again.
    IsRecomputable(&'a Path),
    /// An instance writes the same elements whatever it reads, so running it again leaves no trace of the first run.
    OverwritesAlike(&'a Path),
    /// The steps of a reduction may run in any order.
    StepsCommute(&'a Path),
    /// The instances in its domain that do not run now would do no harm.
    MayRunWholeDomain(&'a Path),
    /// A reduction that has no step may run its `T.init` all the same: that only fills scratch which would stay unset.
    InitMayRunAlone(&'a Path),
    /// The block's `T.init` may run ahead of everything in the loop at this depth.
    InitMayRunAhead(&'a Path, usize),
}

impl Obligation<'_> {
    pub fn discharge(self) -> Outcome<()> {
        use Obligation::*;
        match self {
            RunsToEnd(path) => loops::runs_to_end(path),
            HasNoBreak(path) => loops::has_no_break(path),
            HasNoJumpOut(path, body) => loops::has_no_jump_out(path, body),
            HasFixedRange(path, body) => loops::has_fixed_range(path, body),
            MayReorder(nest, order) => loops::may_reorder(nest, order),
            MayRunAtOnce(path, how) => loops::may_run_at_once(path, how),
            HasNoNewRace(path, old) => loops::has_no_new_race(path, old),
            KeepsThreadsInStep(path, old) => loops::keeps_threads_in_step(path, old),
            MayShareLoops(nest, parts) => loops::may_share_loops(nest, parts),
            MaySwap(path, other) => loops::may_swap(path, other),
            RegionsHold(scope, block, uses) => pipeline::regions_hold(scope, block, uses),
            PassesNoUnknownCode(scope, block) => pipeline::passes_no_unknown_code(scope, block),
            ReadsFinalValues(scope, block) => pipeline::reads_final_values(scope, block),
            WritesFinalValues(scope, block) => pipeline::writes_final_values(scope, block),
            ReadsNothingUnset(block) => pipeline::reads_nothing_unset(block),
            FollowsProducers(scope, block) => pipeline::follows_producers(scope, block),
            IsWrittenBeforeRead(block, buffers) => pipeline::is_written_before_read(block, buffers),
            ReadsWithin(block, region) => pipeline::reads_within(block, region),
            IsSelfContained(block) => stages::is_self_contained(block),
            RunsWholeDomain(block) => stages::runs_whole_domain(block),
            RunsAllOrNothing(block) => stages::runs_all_or_nothing(block),
            StaysInDomain(block) => stages::stays_in_domain(block),
            RunsOnce(block, depth) => stages::runs_once(block, depth),
            ReducesInOrder(block) => stages::reduces_in_order(block),
            RunsWholeReduction(block) => stages::runs_whole_reduction(block),
            AreIndependent(block) => stages::are_independent(block),
            IsRecomputable(block) => stages::is_recomputable(block),
            OverwritesAlike(block) => stages::overwrites_alike(block),
            StepsCommute(block) => stages::steps_commute(block),
            MayRunWholeDomain(block) => stages::may_run_whole_domain(block),
            InitMayRunAlone(block) => stages::init_may_run_alone(block),
            InitMayRunAhead(block, depth) => stages::init_may_run_ahead(block, depth),
        }
    }

    pub fn holds(self) -> bool {
        self.discharge().is_ok()
    }

    /// A block whose declarations the proof may rest on, since it holds code whose effects cannot be seen.
    fn trusted_block(self) -> Option<Stmt> {
        use Obligation::*;
        let (path, stmt) = match self {
            MayReorder([top, ..], _) | MayShareLoops([top, ..], _) => (top, &top.stmt),
            MayRunAtOnce(path, _) | AreIndependent(path) | StepsCommute(path) => (path, &path.stmt),
            MaySwap(path, other) => {
                return Self::trusted_in(path, &path.stmt).or_else(|| Self::trusted_in(path, other));
            }
            RegionsHold(scope, block, _) => (block, &scope.root.stmt),
            InitMayRunAhead(block, depth) => (block, block.at(depth)),
            _ => return None,
        };
        Self::trusted_in(path, stmt)
    }

    fn trusted_in(path: &Path, stmt: &Stmt) -> Option<Stmt> {
        let accesses = path.model.accesses().of_stmt(stmt);
        accesses.iter().find(|access| access.evidence == Evidence::Declared)?.block().cloned()
    }
}

/// The refusal that no assumption lifts, or else the first. A doubt that is assumed away must not hide another fault.
fn all_hold(outcomes: impl IntoIterator<Item = Outcome<()>>) -> Outcome<()> {
    let mut doubt = Ok(());
    for outcome in outcomes {
        match &outcome {
            Err(refusal) if refusal.assumption.is_none() => return outcome,
            _ => doubt = doubt.and(outcome),
        }
    }
    doubt
}

/// What the user vouches for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assume {
    Nothing,
    /// Iterations are independent wherever that can be neither proved nor refuted.
    Independence,
}

/// How the steps of a schedule are checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checks {
    /// By the model. Where that cannot work a small case out, a complete run decides.
    Model,
    /// Nothing is run, and a dependence that a complete run can decide is taken to be absent.
    ForListing,
    /// By the model, and then by the gate.
    ForEditing,
    /// Not at all, to measure what the gate finds by itself.
    Nothing,
}

/// What the model has not proved of a step that goes on all the same.
#[derive(Clone, Default)]
pub struct Open {
    /// It stands unless a complete run shows that the step is right.
    doubt: Option<Refusal>,
    is_assumed: bool,
}

/// Something that a step has taken on trust.
#[derive(Clone, Debug, PartialEq)]
pub struct Note {
    pub origin: Origin,
    pub message: String,
}

impl Schedule {
    /// Refuses unless all these hold, or depend only on what the user has chosen to assume.
    pub(super) fn require(&mut self, obligations: &[Obligation]) -> Outcome<()> {
        if self.checks == Checks::Nothing {
            return Ok(());
        }
        for obligation in obligations {
            if let Err(refusal) = obligation.discharge() {
                self.leave_open(refusal)?;
            }
            if let Some(block) = obligation.trusted_block() {
                let trusted = "holds code whose effects cannot be seen, so its regions and axis kinds are trusted";
                self.note(block.origin, format!("{} {trusted}", describe(&block)));
            }
        }
        Ok(())
    }

    /// Goes on past an obligation that is not proved, if the user vouches for it or a run may yet decide it.
    fn leave_open(&mut self, refusal: Refusal) -> Outcome<()> {
        let is_assumed = self.assumed == Assume::Independence && refusal.code != Code::ChangesResults;
        if let Some(assumption) = refusal.assumption.as_ref().filter(|_| is_assumed) {
            self.note(refusal.origin, format!("this assumes that {assumption}"));
            self.open.is_assumed = true;
            return Ok(());
        }
        let is_decidable = |kernel: &Kernel| gate::is_decidable(&kernel.current.function);
        if refusal.code != Code::Unproved || !self.kernels.values().any(is_decidable) {
            return Err(refusal);
        }
        self.open.doubt.get_or_insert(refusal);
        Ok(())
    }

    /// Puts what a step has made of these kernels to the gate, and decides what the model has left open.
    pub(super) fn settle(&mut self, result: Outcome, before: &FxHashMap<usize, Kernel>) -> Outcome {
        let Open { doubt, is_assumed } = std::mem::take(&mut self.open);
        let datum = match (result, &doubt) {
            (Ok(datum), _) => datum,
            (Err(refusal), _) if refusal.code == Code::ChangesResults => return Err(refusal),
            (Err(refusal), _) => return Err(doubt.unwrap_or(refusal)),
        };
        for (position, kernel) in &self.kernels {
            let old = &before.get(position).map_or(&kernel.initial, |old| &old.current).function;
            let new = &kernel.current.function;
            if Arc::ptr_eq(old, new) {
                continue;
            }
            // Random inputs need not be such as the user has vouched for.
            if self.checks == Checks::ForEditing && !is_assumed {
                // The model's doubt says why, and where.
                let explained = |found: Refusal| match &doubt {
                    Some(doubt) => {
                        Refusal::new(found.code, doubt.origin, format!("{}; {}", doubt.message, found.message))
                    }
                    None => found,
                };
                gate::step_keeps_results(&self.module, old, new).map_err(explained)?;
            }
            let is_decided = || match self.checks {
                Checks::ForListing => doubt.as_ref().is_some_and(|own| own.assumption.is_some()),
                _ => gate::computes_the_same(old, new),
            };
            if let Some(doubt) = doubt.as_ref().filter(|_| !is_decided()) {
                return Err(doubt.clone());
            }
        }
        Ok(datum)
    }

    /// Checks what the steps so far come to on a GPU. Nothing may follow that would mend it.
    pub fn finish(&mut self) -> Outcome<()> {
        // Random inputs need not be such as the user has vouched for.
        if !self.notes.is_empty() {
            return Ok(());
        }
        let mut refusals = Vec::new();
        for Kernel { initial, current, .. } in
            self.kernels.values().filter(|own| !Arc::ptr_eq(&own.initial, &own.current))
        {
            refusals.extend(gate::still_runs_on_gpu(&self.module, &initial.function, &current.function).err());
        }
        // A new cache is moved into its place by the next step, which an editor takes apart.
        let has_new_cache = self.trace.0.last().is_some_and(|last| last.args.step.starts_with("cache_"));
        for refusal in refusals {
            if refusal.code != Code::Unproved && !has_new_cache {
                return Err(refusal);
            }
            self.note(refusal.origin, format!("this schedule is not finished for a GPU, since {}", refusal.message));
        }
        Ok(())
    }

    /// Whether the model proves a step legal.
    pub(super) fn proves<const N: usize>(mut self, name: &str, arguments: [Datum; N]) -> bool {
        self.step(name, arguments).is_ok() && self.open.doubt.is_none()
    }

    fn note(&mut self, origin: Origin, message: String) {
        if self.notes.iter().all(|known| known.message != message) {
            self.notes.push(Note { origin, message });
        }
    }
}
