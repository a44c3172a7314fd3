//! Stores that give an element the same value, whichever iteration makes them.

use super::meeting::{Conflict, Relation};
use super::{Nest, pairs};
use crate::arith;
use crate::ir::tir::{Axis, AxisKind, StmtKind};
use crate::ir::walk::{Node, Walker, defined_vars, uses_var};
use crate::ir::{PrimExpr, PrimKind, Var, equal};
use crate::kernel::accesses::{Access, Evidence};
use crate::kernel::bindings::{Bindings, of_kind};
use crate::kernel::memory::Storage;
use crate::kernel::{Cause, Doubt, Verdict, effects, flow};

/// How many scratch buffers are followed back from a store.
const MOST_SOURCES: usize = 8;

impl Nest<'_> {
    /// Whether two stores agree wherever they meet. `pending` are the storages that this is being asked of already.
    pub(super) fn store_same_value(
        &self,
        [first, second]: [&Access; 2],
        relations: &[&Relation],
        pending: &[&Storage],
    ) -> Verdict<Conflict> {
        let meets = self.never_meet([first, second], relations);
        if meets.is_proved() || first.evidence != Evidence::Seen || second.evidence != Evidence::Seen {
            return meets;
        }
        let (StmtKind::Store { value, .. }, StmtKind::Store { value: other, .. }) =
            (&first.stmt.kind, &second.stmt.kind)
        else {
            return meets;
        };
        let doubt = || Verdict::Unknown(Doubt::about(Cause::TooHard, second));
        if !first.stmt.is(&second.stmt) {
            let is_same_literal = value.kind().is_none() && value.as_var().is_none() && equal::same(value, other);
            let varies = |store: &Access| !self.inputs(store).is_empty();
            return match meets {
                _ if is_same_literal && first.buffer == second.buffer => Verdict::Proved,
                // Iterations that all make the same series of stores may well leave the same value.
                Verdict::Refuted(_) if !varies(first) && !varies(second) => doubt(),
                _ => meets,
            };
        }
        if effects::has_effect(value) {
            return meets;
        }
        let pending = [pending, &[&first.storage]].concat();
        let sources = self.reads_in(first).map(|read| self.is_same_each_time(read, &pending));
        let inputs = self.inputs(first).into_iter().map(|input| self.follows_from_element(&input, first, relations));
        let mut parts = inputs.chain(sources);
        if !matches!(meets, Verdict::Refuted(_)) {
            // Only a proof of every part can tell more.
            return if parts.all(|part| part.is_proved()) { Verdict::Proved } else { meets };
        }
        match Verdict::all(parts) {
            Verdict::Proved => Verdict::Proved,
            Verdict::Unknown(_) => doubt(),
            Verdict::Refuted(_) => meets,
        }
    }

    /// Whether two stores belong to a reduction that runs whole in each iteration, and whose result follows from the
    /// element. Iterations that do not overlap in time then leave the same value.
    pub(super) fn recompute_one_value(&self, [first, second]: [&Access; 2], relations: &[&Relation]) -> bool {
        let Some(stmt) = first.block().filter(|own| second.block().is_some_and(|other| own.is(other))) else {
            return false;
        };
        let Some(block) = stmt.as_block().filter(|block| block.init.is_some()) else { return false };
        let inside = self.accesses.inside(stmt);
        if relations.is_empty() || inside.depth() <= self.inner || !equal::same(&first.element, &second.element) {
            return false;
        }
        let axes = self.accesses.values.apply(&block.axes);
        let known = inside.up_to(self.inner).analyzer();
        let bindings = Bindings { sweep: inside.sweep(self.inner), known, axes };
        let defined = defined_vars(block);
        let varying: Vec<&Var> = inside.variables(self.outer).collect();
        let varies_past_axes = |var: &Var| {
            !defined.contains(var)
                && uses_var(&self.accesses.values.apply(&PrimExpr::from(var)), |used| varying.contains(&used))
        };
        let is_repeatable = |access: &Access| match access.storage == first.storage {
            _ if access.evidence != Evidence::Seen => false,
            true => equal::same(&access.element, &first.element),
            false => access.is_write || self.is_same_each_time(access, &[&first.storage]).is_proved(),
        };
        let is_determined = |axis: &Axis| self.follows_from_element(&axis.value, first, relations).is_proved();
        inside.unknowns(self.outer).next().is_none()
            && !uses_var(&block.init, varies_past_axes)
            && !uses_var(&block.body, varies_past_axes)
            && bindings.runs_whole_reduction()
            && bindings.runs_each_once()
            && bindings.starts_with_init()
            && self.accesses.under(stmt).iter().all(is_repeatable)
            && self
                .accesses
                .under(stmt)
                .iter()
                .all(|read| read.is_write || read.storage != first.storage || self.is_covered(read))
            && of_kind(&bindings.axes, AxisKind::Spatial).iter().all(is_determined)
    }

    fn reads_in<'s>(&'s self, store: &'s Access) -> impl Iterator<Item = &'s Access> {
        self.accesses.of_stmt(&store.stmt).iter().filter(|access| !access.is_write)
    }

    /// The expressions through which a store's value depends on the iteration: the indices that it loads at, and the
    /// integers that it uses directly.
    fn inputs(&self, store: &Access) -> Vec<PrimExpr> {
        let mut operands = Operands(Vec::new());
        if let StmtKind::Store { value, .. } = &store.stmt.kind {
            self.accesses.values.apply(value).walk(&mut operands);
            // The lanes of a vector differ from each other, unless it is a broadcast.
            let is_broadcast = matches!(value.kind(), Some(PrimKind::Intrinsic(name, _)) if name == "Broadcast");
            if !value.dtype().is_scalar() && !is_broadcast {
                let lanes = store.context.variables(self.accesses.inside(&store.stmt).depth());
                operands.0.extend(lanes.map(PrimExpr::from));
            }
        }
        let mut varying: Vec<&Var> = store.context.variables(self.outer).collect();
        for read in self.reads_in(store) {
            operands.0.extend(read.element.iter().cloned());
            varying.extend(read.context.variables(self.outer));
        }
        operands.0.retain(|input| uses_var(input, |var| varying.contains(&var)));
        operands.0
    }

    /// Whether two iterations that store to one element have the same value for an input.
    fn follows_from_element(&self, input: &PrimExpr, store: &Access, relations: &[&Relation]) -> Verdict<Conflict> {
        if store.element.iter().any(|index| equal::same(index, input)) {
            return Verdict::Proved;
        }
        // The lanes and the unknown indices of a load are not among the store's variables.
        let own: Vec<&Var> = store.context.variables(0).collect();
        let of_loads: Vec<&Var> = self.reads_in(store).flat_map(|read| read.context.variables(self.outer)).collect();
        if !arith::is_index_type(input.dtype()) || uses_var(input, |var| of_loads.contains(&var) && !own.contains(&var))
        {
            return Verdict::Unknown(Doubt::about(Cause::Data, store));
        }
        let mut meeting = self.meeting(store, store);
        let differs = [meeting.differ(input, input)];
        Verdict::all(relations.iter().map(|relation| meeting.is_ruled_out(self.memory, relation, &differs)))
    }

    /// Whether a load gives the same value in every iteration in which it is at the same element.
    fn is_same_each_time(&self, read: &Access, pending: &[&Storage]) -> Verdict<Conflict> {
        let writes: Vec<&Access> = self.to(&read.storage).filter(|access| access.is_write).collect();
        if writes.is_empty() {
            return Verdict::Proved;
        }
        if pending.contains(&&read.storage)
            || pending.len() > MOST_SOURCES
            || !flow::coverage(self.accesses, read, self.inner).is_proved()
        {
            return Verdict::Unknown(Doubt::about(Cause::TooHard, read));
        }
        // The other iteration has filled the element too, so it is enough that the two agree.
        let differing = self.any_difference();
        let differing: Vec<&Relation> = differing.iter().collect();
        Verdict::all(pairs(&writes).map(|pair| self.store_same_value(pair, &differing, pending)))
    }
}

/// Collects the largest parts of a value that are integer arithmetic, and the other variables. It leaves out the loads.
struct Operands(Vec<PrimExpr>);

impl Walker for Operands {
    fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
        let is_arithmetic = arith::is_index_type(expr.dtype()) && effects::is_pure(expr);
        match expr.kind() {
            Some(PrimKind::Load(buffer, _)) if buffer.is_scalar => {}
            // A load that a binding holds is no access of this statement, so its indices count here.
            Some(PrimKind::Load(_, indices)) => _ = indices.walk(self),
            _ if is_arithmetic || expr.as_var().is_some() => self.0.push(expr.clone()),
            _ => _ = expr.descend(self),
        }
        None
    }
}
