//! Loops whose iterations run at once although they depend on each other.

use super::proof::Facts;
use super::walk::Checker;
use super::{Fault, Witness};
use crate::diagnostic::Rule;
use crate::ir::gpu::{StorageScope, ThreadAxis};
use crate::ir::tir::{AxisKind, LoopKind, Range, Stmt, StmtKind};
use crate::ir::walk::{any_prim, used_vars, uses_var};
use crate::ir::{PrimExpr, Var};
use crate::kernel::Verdict;
use crate::kernel::accesses::{Access, Evidence};
use crate::kernel::collective::Collective;
use crate::kernel::context::{self, Frame};
use crate::kernel::dependence::{Concurrency, Conflict, Nest};
use crate::kernel::effects::{self, Effect};

/// Accesses are compared in pairs, so a longer loop is not checked. The loops around it count too.
const MOST_STATEMENTS: usize = 200;

/// The variable, range and kind of a loop or a launch of threads that runs its iterations at once.
fn concurrent_loop(stmt: &Stmt) -> Option<(Var, Range, LoopKind)> {
    let may_be_one = match &stmt.kind {
        StmtKind::For(inner) => !inner.kind.is_sequential(),
        kind => matches!(kind, StmtKind::Scope(_)),
    };
    match may_be_one.then(|| context::header(stmt))?.into_iter().next()? {
        Frame::Loop(var, range, kind) => Some((var, range, kind)),
        _ => None,
    }
}

/// Whether unseen code, such as a barrier or an atomic, may order the iterations in a way that is not modelled.
fn may_order(access: &Access, how: Concurrency) -> bool {
    if access.evidence == Evidence::Seen {
        return false;
    }
    // What the threads of a block do among themselves is nothing to another block.
    let reaches_other_blocks = |part: &PrimExpr| match Collective::of(part) {
        Some(call) => matches!(call, Collective::Atomic { .. } | Collective::Exit),
        None => matches!(effects::of(part), Effect::Unseen | Effect::Unknown),
    };
    let is_global = access.buffer.as_ref().is_some_and(|own| own.storage_scope() == Some(StorageScope::Global));
    let is_simple = matches!(access.stmt.kind, StmtKind::Eval(_) | StmtKind::Store { .. } | StmtKind::Bind { .. });
    how != Concurrency::Threads(ThreadAxis::Block)
        || is_global
        || !is_simple
        || any_prim(&access.stmt, reaches_other_blocks)
}

impl Checker<'_> {
    pub fn check_race(&mut self, stmt: &Stmt) {
        let Some((var, range, kind)) = concurrent_loop(stmt).filter(|(_, range, _)| !range.extent.is_one()) else {
            return;
        };
        let what = match (&kind, kind.thread_axis()) {
            (LoopKind::Parallel, _) => "parallel",
            (LoopKind::Vectorized, _) => "vectorised",
            (_, Some(ThreadAxis::ThreadX | ThreadAxis::ThreadYZ)) => "bound to threads",
            (_, Some(ThreadAxis::Block)) => "bound to thread blocks",
            _ => return,
        };
        if !self.can_be_judged(stmt, &kind) {
            return;
        }
        let Some(conflict) = self.conflict(stmt, &var, &range, &kind) else { return };
        let values = conflict.iterations.each_ref().map(|iteration| iteration.values[0].1);
        let [first, second] = [0, 1].map(|side| {
            let verb = if conflict.iterations[side].is_write { "writes" } else { "reads" };
            format!("{} = {} {verb}", var.name, values[side])
        });
        let element = match &conflict.element {
            Some(indices) => format!("`{}[{}]`", conflict.buffer.name, Witness::default().spelt(indices)),
            None => format!("an element in the memory of `{}`", conflict.buffer.name),
        };
        let clash = format!("{first} {element} and {second} it");
        let [earlier, later] = conflict.iterations.each_ref().map(|iteration| iteration.origin);
        let fault = match stmt.as_loop() {
            Some(_) if stmt.origin.is_written() => {
                let fault = Fault::new(Rule::Race, stmt.origin, format!("this loop is {what}, but {clash}"));
                fault.beside(later, "one access")
            }
            Some(_) => Fault::new(Rule::Race, conflict.stmt.origin, format!("this loop is {what}, but {clash}")),
            None => Fault::new(Rule::Race, later, format!("`{}` is {what}, but {clash}", var.name)),
        };
        let fault = if earlier == later { fault } else { fault.beside(earlier, "the other access") };
        self.report(Fault { witness: Witness(values.map(|value| (var.clone(), value)).into()), ..fault });
    }

    /// Two loops that are bound to one thread axis share out one piece of work, which the model does not follow.
    fn can_be_judged(&self, stmt: &Stmt, kind: &LoopKind) -> bool {
        let is_twin = |other: &LoopKind| matches!(kind, LoopKind::Thread(_)) && other == kind;
        let mut statements = self.frames.iter().filter(|frame| matches!(frame, Frame::Loop(..))).count();
        let mut is_unclear = |inner: &Stmt| {
            statements += 1;
            statements > MOST_STATEMENTS || concurrent_loop(inner).is_some_and(|(.., own)| is_twin(&own))
        };
        !self.frames.iter().any(|frame| matches!(frame, Frame::Loop(_, _, outer) if is_twin(outer)))
            && !stmt.children().any(|child| child.any(&mut is_unclear))
    }

    /// Two iterations that race, if some do for every choice of the sizes.
    fn conflict(&self, stmt: &Stmt, var: &Var, range: &Range, kind: &LoopKind) -> Option<Conflict> {
        let how = Concurrency::of(kind)?;
        let accesses = self.model.accesses();
        let body = accesses.under(stmt);
        if body.iter().any(|access| may_order(access, how)) {
            return None;
        }
        let matters = |access: &Access| match how {
            // TVM puts barriers around shared memory by itself, and has threads take a declared reduction together.
            Concurrency::Threads(axis) => {
                let is_global =
                    access.buffer.as_ref().is_some_and(|own| own.storage_scope() == Some(StorageScope::Global));
                let mut axes = access.context.blocks(0).filter_map(Stmt::as_block).flat_map(|block| &block.axes);
                let is_reduced = axes.any(|own| {
                    own.kind == AxisKind::Reduce && uses_var(&accesses.values.apply(&own.value), |used| used == var)
                });
                is_global && !(axis.is_thread_idx() && is_reduced)
            }
            _ => true,
        };
        let raced = |sizes: &Witness| {
            Nest::new(self.model, &[stmt]).with_sizes(sizes.substitution()).may_run_at_once(how, &matters)
        };
        let Verdict::Refuted(some) = raced(&Witness::default()) else { return None };

        let terms = |access: &Access| [access.element.clone(), access.context.conditions(0)].concat();
        let terms: Vec<PrimExpr> = body.iter().filter(|access| access.is_to(&some.buffer)).flat_map(terms).collect();
        if terms.iter().any(PrimExpr::has_unknown_part) {
            return None;
        }
        let sizes: Vec<Var> =
            used_vars(&terms).into_iter().filter(|var| self.parameters.declared.contains(var)).collect();
        if sizes.is_empty() {
            return Some(some);
        }
        let facts = Facts::of_context(accesses.outside(&some.stmt), self.parameters)?;
        let mut shown = None;
        for sample in Facts::samples(&sizes) {
            match raced(&sample) {
                Verdict::Refuted(conflict) => _ = shown.get_or_insert(conflict),
                _ if sample.value(&accesses.values.apply(&range.extent)).is_some_and(|extent| extent <= 2) => {}
                _ if facts.is_unreachable(&sample) => {}
                _ => return None,
            }
        }
        shown
    }
}
