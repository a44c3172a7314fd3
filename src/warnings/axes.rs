//! Axes that leave their domain, or that are declared of the wrong kind.

use super::Fault;
use super::proof::about;
use super::walk::Checker;
use crate::arith::{self, Intervals, Solution};
use crate::diagnostic::Rule;
use crate::ir::tir::{Axis, AxisKind, Block, StmtKind};
use crate::ir::walk::{any_prim, uses_var};
use crate::ir::{BinOp, PrimExpr, equal};
use crate::kernel::accesses::{is_load_of, loads, same_element};
use crate::kernel::context::twins;
use crate::kernel::effects;

impl Checker<'_> {
    /// Returns whether every axis keeps to its domain, as far as is known.
    pub fn check_axes(&mut self, block: &Block) -> bool {
        let mut is_sound = true;
        for axis in &block.axes {
            if let Some(fault) = self.strays(block, axis) {
                is_sound = false;
                self.report(fault);
            }
            if let Some(message) = misdeclared(block, axis).filter(|_| self.takes_two_values(block, axis)) {
                self.report(Fault {
                    subject: Some(axis.var.clone()),
                    ..Fault::new(Rule::AxisKind, axis.origin, message)
                });
            }
        }
        is_sound
    }

    fn strays(&self, block: &Block, axis: &Axis) -> Option<Fault> {
        let is_within = |min| self.intervals.is_within(&axis.value, min, &axis.domain.extent);
        if axis.remapped || axis.domain.min.as_int().is_some_and(is_within) {
            return None;
        }
        let is_guarded = guard(block, axis, &self.intervals)
            .zip(self.intervals.of(&axis.domain.extent))
            .is_some_and(|(last, extent)| last < extent.0);
        if is_guarded && axis.domain.min.is_zero() && self.intervals.of(&axis.value).is_some_and(|(low, _)| low >= 0) {
            return None;
        }
        let mut facts = self.facts()?;
        let value = facts.resolve(&axis.value);
        let domain = facts.resolve(&axis.domain);
        let witness = facts.leaves(&value, &domain)?;
        let parts = [value, domain.min.clone(), domain.end() - 1];
        let [own, first, last] = parts.each_ref().map(|part| witness.spelt(std::slice::from_ref(part)));
        let message = format!("`{}` is {own}, but its domain is {first} to {last}", axis.var.name);
        let guard = Some(axis.value.clone().less(axis.domain.end())).filter(|_| self.is_past_tail(&witness, &parts[0]));
        Some(Fault { guard, ..Fault::witnessed(Rule::AxisOutOfDomain, axis.origin, about(&witness, &parts), message) })
    }

    /// Whether two instances that run differ in the axis. For a spatial one, they must also store to one element.
    fn takes_two_values(&self, block: &Block, axis: &Axis) -> bool {
        let Some(mut facts) = self.facts().filter(|_| !axis.domain.extent.has_unknown_part()) else { return false };
        let mut twins = twins(facts.sweep.loops.iter().map(|(var, _)| var));
        let value = facts.resolve(&axis.value);
        let mut conditions = facts.conditions();
        conditions.retain(|condition| !effects::has_load(condition));
        conditions.extend(twins.apply(&conditions));
        conditions.push(value.clone().less(twins.apply(&value)));
        if axis.kind == AxisKind::Spatial
            && let Some(StmtKind::Store { indices, .. }) = block.body.first().map(|first| &first.kind)
        {
            let element = facts.resolve(&indices.to_vec());
            conditions.extend(same_element(&element, &twins.apply(&element)));
        }
        matches!(arith::solve(&conditions), Solution::Witness(_))
    }
}

/// The greatest value that the block's `T.where` leaves an axis.
pub fn guard(block: &Block, axis: &Axis, intervals: &Intervals) -> Option<i64> {
    let limit = |condition: &PrimExpr| {
        let (BinOp::Lt, value, end) = condition.as_binary()? else { return None };
        let last = intervals.of(end)?.1.checked_sub(1)?;
        match axis.value.as_binary() {
            Some((BinOp::FloorDiv, dividend, divisor)) if equal::same(value, dividend) => {
                last.checked_div_euclid(Some(intervals.of(divisor)?.0).filter(|divisor| *divisor > 0)?)
            }
            _ => equal::same(value, &axis.value).then_some(last),
        }
    };
    block.predicate.iter().flat_map(|predicate| predicate.value.conjuncts()).find_map(limit)
}

/// Only a block of plain stores shows what its axes are for.
fn misdeclared(block: &Block, axis: &Axis) -> Option<String> {
    let stores = block.body.iter().map(|stmt| {
        if let StmtKind::Store { buffer, indices, value } = &stmt.kind { Some((buffer, indices, value)) } else { None }
    });
    let (stores, name) = (stores.collect::<Option<Vec<_>>>().filter(|_| block.matches.is_empty())?, &axis.var.name);
    let is_index = |indices: &[PrimExpr]| indices.iter().any(|index| uses_var(index, |var| *var == axis.var));
    let (first, ..) = stores.first()?;
    match axis.kind {
        AxisKind::Spatial => {
            // A thread's own buffer may hold one element for many values of an axis.
            let accumulates = stores.iter().all(|(buffer, indices, value)| {
                let is_own = |part: &PrimExpr| is_load_of(part, buffer, indices);
                loads(*value, buffer)
                    && any_prim(*value, is_own)
                    && !is_index(indices)
                    && !buffer.is_scalar
                    && buffer.scope == "global"
            });
            let but = || format!("but all its values update one element of `{}`", first.name);
            accumulates.then(|| format!("`{name}` is declared spatial, {}: it is a reduction axis", but()))
        }
        AxisKind::Reduce => {
            let is_told =
                stores.iter().all(|(_, indices, _)| indices.iter().any(|index| index.as_var() == Some(&axis.var)));
            let but = || format!("but each of its values writes another element of `{}`", first.name);
            is_told.then(|| format!("`{name}` is declared a reduction axis, {}: it is spatial", but()))
        }
        _ => None,
    }
}
