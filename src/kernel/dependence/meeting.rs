//! Whether two accesses can be to one element.

use rustc_hash::FxHashMap;

use crate::arith::{self, Solution};
use crate::ir::substitute::Substitution;
use crate::ir::tir::Stmt;
use crate::ir::walk::uses_var;
use crate::ir::{BinOp, Buffer, Origin, PrimExpr, Var};
use crate::kernel::accesses::{Access, Evidence, same_element};
use crate::kernel::context::twins;
use crate::kernel::memory::Memory;
use crate::kernel::{Cause, Doubt, Verdict, effects};

/// How some loops' variables in the first of two iterations compare with those in the second.
pub type Relation = Vec<(Var, BinOp)>;

/// Two iterations that touch one element.
pub struct Conflict {
    pub buffer: Buffer,
    /// Absent if the two reach it through different views.
    pub element: Option<Vec<PrimExpr>>,
    /// The earlier one first.
    pub iterations: [Iteration; 2],
    /// The statement of the later access.
    pub stmt: Stmt,
}

pub struct Iteration {
    pub values: Vec<(Var, i64)>,
    pub is_write: bool,
    /// Of the access.
    pub origin: Origin,
}

/// The conditions under which two accesses both happen, and to one element.
pub struct Meeting<'a> {
    first: &'a Access,
    second: &'a Access,
    /// The frames above this depth are in one iteration for both.
    depth: usize,
    /// What the second access has in place of each variable in which the two may differ.
    twins: Substitution,
    conditions: Vec<PrimExpr>,
    /// Values for the kernel's sizes.
    sizes: Substitution,
}

impl<'a> Meeting<'a> {
    /// `threads` are loops above `depth` in which the two may differ as well.
    pub fn new(first: &'a Access, second: &'a Access, depth: usize, threads: &[Var]) -> Meeting<'a> {
        let mut twins = twins(second.context.variables(depth).chain(threads));
        // What the data must be for the nest to run at all does not matter to the order inside it.
        let mut around = first.context.up_to(depth).conditions(0);
        around.retain(|condition| !is_about_data(first, condition));
        let mut conditions = first.context.conditions(depth);
        conditions.extend(twins.apply(&second.context.conditions(depth)));
        conditions.extend(same_element(&first.element, &twins.apply(&second.element)));
        if !threads.is_empty() {
            conditions.extend(twins.apply(&around));
        }
        conditions.extend(around);
        Meeting { first, second, depth, twins, conditions, sizes: Substitution::default() }
    }

    pub fn with_sizes(self, sizes: &Substitution) -> Meeting<'a> {
        Meeting { sizes: sizes.clone(), ..self }
    }

    /// The condition that an expression of the first access differs from one of the second.
    pub fn differ(&mut self, of_first: &PrimExpr, of_second: &PrimExpr) -> PrimExpr {
        PrimExpr::binary(BinOp::Ne, of_first, self.twins.apply(of_second))
    }

    fn compared(&mut self, relation: &Relation) -> Vec<PrimExpr> {
        let compare = |(var, op): &(Var, BinOp)| PrimExpr::binary(*op, var, self.twins.apply(&PrimExpr::from(var)));
        relation.iter().map(compare).collect()
    }

    /// Proves that they do not meet in iterations that are so related, and in which `more` holds.
    pub fn is_ruled_out(&mut self, memory: &Memory, relation: &Relation, more: &[PrimExpr]) -> Verdict<Conflict> {
        let conditions = [&self.compared(relation)[..], &self.conditions, more].concat();
        let conditions = self.sizes.apply(&conditions);
        if arith::is_impossible(&conditions) {
            return Verdict::Proved;
        }
        let both = [self.first, self.second];
        if let Some(unseen) = both.into_iter().find(|access| access.evidence != Evidence::Seen) {
            return Verdict::Unknown(Doubt::about(Cause::UnseenCode, unseen));
        }
        let is_exact = both.iter().all(|access| access.context.is_exact(self.depth));
        let second_unknowns: Vec<PrimExpr> = self.second.context.unknowns(0).map(PrimExpr::from).collect();
        let second_unknowns = self.twins.apply(&second_unknowns);
        let needs_data = |condition: &PrimExpr| {
            is_about_data(self.first, condition)
                || uses_var(condition, |var| second_unknowns.iter().any(|own| own.as_var() == Some(var)))
        };
        if !is_exact || conditions.iter().any(needs_data) {
            return Verdict::Unknown(Doubt::about(Cause::Data, self.second));
        }
        match (arith::solve(&conditions), &self.first.buffer) {
            (Solution::Witness(values), Some(buffer)) => {
                Verdict::Refuted(self.conflict(memory, buffer, relation, values))
            }
            _ => Verdict::Unknown(Doubt::about(Cause::TooHard, self.second)),
        }
    }

    fn conflict(
        &mut self,
        memory: &Memory,
        buffer: &Buffer,
        loops: &Relation,
        values: FxHashMap<Var, i64>,
    ) -> Conflict {
        let mut numbers = Substitution::of(values.into_iter().map(|(var, value)| (var, PrimExpr::literal(value))));
        let mut value = |expr: &PrimExpr| arith::simplify(&numbers.apply(&self.sizes.apply(expr)));
        let element = self.first.element.iter().map(&mut value).collect();
        let mut iteration = |access: &Access, twins: &mut Substitution| {
            let mut own = |var: &Var| value(&twins.apply(&PrimExpr::from(var))).as_int().unwrap_or(0);
            Iteration {
                values: loops.iter().map(|(var, _)| (var.clone(), own(var))).collect(),
                is_write: access.is_write,
                origin: access.origin,
            }
        };
        Conflict {
            buffer: buffer.clone(),
            element: Some(element).filter(|_| memory.is_told_by_indices(&self.first.storage)),
            iterations: [iteration(self.first, &mut Substitution::default()), iteration(self.second, &mut self.twins)],
            stmt: self.second.stmt.clone(),
        }
    }
}

fn is_about_data(access: &Access, condition: &PrimExpr) -> bool {
    let unknowns: Vec<&Var> = access.context.unknowns(0).collect();
    effects::has_load(condition) || !unknowns.is_empty() && uses_var(condition, |var| unknowns.contains(&var))
}
