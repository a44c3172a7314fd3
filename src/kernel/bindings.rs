//! Which instances of a block its loops run, how often, and in which order.

use super::footprint::{Sweep, encloses, points};
use crate::arith::Analyzer;
use crate::arith::present_value;
use crate::ir::Var;
use crate::ir::tir::{Axis, AxisKind, Range};
use crate::ir::walk::{used_vars, uses_var};
use crate::ir::{BinOp, PrimExpr};

/// A block's axes, with some of the loops around it. The questions are answered "yes" only where that is proved.
pub struct Bindings {
    /// With the block's predicate among its conditions.
    pub sweep: Sweep,
    /// What holds around the sweep.
    pub known: Analyzer,
    pub axes: Vec<Axis>,
}

pub fn values(axes: &[Axis]) -> Vec<PrimExpr> {
    axes.iter().map(|axis| axis.value.clone()).collect()
}

pub fn of_kind(axes: &[Axis], kind: AxisKind) -> Vec<Axis> {
    axes.iter().filter(|axis| axis.kind == kind).cloned().collect()
}

/// The variables that the reduction axes are bound to.
pub fn step_loops(axes: &[Axis]) -> Vec<Var> {
    used_vars(&values(&of_kind(axes, AxisKind::Reduce))).into_iter().collect()
}

/// The condition that a loop of this extent runs, unless its present value shows that it does.
pub fn not_empty(extent: &PrimExpr) -> Option<PrimExpr> {
    present_value(extent).is_none_or(|present| present < 1).then(|| PrimExpr::literal(0).less(extent))
}

/// The axes as loops over their domains.
pub fn domains(axes: &[Axis]) -> Sweep {
    Sweep { loops: axes.iter().map(|axis| (axis.var.clone(), axis.domain.clone())).collect(), conditions: Vec::new() }
}

impl Bindings {
    /// Whether no instance runs twice.
    pub fn runs_each_once(&self) -> bool {
        let indices = points(&values(&self.axes));
        let is_injective = |sweep: &Sweep| sweep.map(&self.known, &indices).is_some_and(|map| map.is_injective());
        is_injective(&self.sweep) || is_injective(&self.sweep.without_conditions())
    }

    /// Whether every instance in the axes' domains runs, and no other.
    pub fn runs_whole_domain(&self) -> bool {
        let mut known = self.known.clone();
        let Some(filled) = self.sweep.filled(&known, &points(&values(&self.axes))) else { return false };
        let is_domain = |(run, axis): (&Range, &Axis)| {
            let ends = [(run.min.clone(), axis.domain.min.clone()), (run.end(), axis.domain.end())];
            ends.into_iter().all(|(one, other)| known.entails(&PrimExpr::binary(BinOp::Eq, one, other)))
        };
        if !filled.ranges.iter().zip(&self.axes).all(is_domain) {
            return false;
        }
        // Where the domain is empty, there is nothing to miss.
        self.axes.iter().for_each(|axis| known.assume(&PrimExpr::literal(0).less(&axis.domain.extent)));
        filled.conditions.iter().all(|own| known.entails(own))
    }

    /// Whether each reduction that runs at all takes every step in the domains of the reduction axes, and no other.
    pub fn runs_whole_reduction(&self) -> bool {
        let axes = of_kind(&self.axes, AxisKind::Reduce);
        let steps = used_vars(&values(&axes));
        let mut known = self.known.clone();
        let mut sweep = self.sweep.clone();
        for (var, range) in sweep.loops.extract_if(.., |(var, _)| !steps.contains(var)) {
            known.bind(&var, &range);
        }
        let others = sweep.conditions.extract_if(.., |condition| !uses_var(condition, |var| steps.contains(var)));
        others.for_each(|condition| known.assume(&condition));
        axes.is_empty() || Bindings { sweep, known, axes }.runs_whole_domain()
    }

    /// Whether no instance outside the axes' domains runs.
    pub fn stays_in_domain(&self) -> bool {
        let mut analyzer = self.sweep.analyzer(&self.known);
        self.axes.iter().all(|axis| {
            let value = [Range::point(axis.value.clone())];
            encloses(&mut analyzer, &axis.domain, &value[0])
                || self.sweep.hull(&self.known, &value)[0]
                    .as_ref()
                    .is_some_and(|all| encloses(&mut analyzer, &axis.domain, all))
        })
    }

    /// Whether each step of a reduction comes after the one with the same spatial axes that runs the `T.init`.
    pub fn starts_with_init(&self) -> bool {
        let reduced = of_kind(&self.axes, AxisKind::Reduce);
        let used = used_vars(&values(&reduced));
        let mut steps = self.sweep.without_conditions();
        steps.loops.retain(|(var, _)| used.contains(var));
        let mut analyzer = self.sweep.analyzer(&self.known);
        let mut is_at_start =
            |axis: &Axis| analyzer.equal(&steps.at_start(&axis.value), &axis.domain.min) == Some(true);
        if !reduced.iter().all(&mut is_at_start) {
            return false;
        }
        if self.sweep.loops.iter().any(|(_, range)| uses_var(range, |var| steps.varies(var))) {
            return false;
        }
        if uses_var(&values(&of_kind(&self.axes, AxisKind::Spatial)), |var| steps.varies(var)) {
            // In a fusion of spatial and reduction loops, each part counts up by itself.
            let map = self.sweep.map(&self.known, &points(&values(&self.axes))).filter(|map| map.fills_box());
            let mut has_first_step = |(axis, range): (&Axis, Range)| {
                axis.kind != AxisKind::Reduce || analyzer.equal(&range.min, &axis.domain.min) == Some(true)
            };
            return map.is_some_and(|map| self.axes.iter().zip(map.ranges()).all(&mut has_first_step));
        }
        let mut guards = self.sweep.conditions.iter().filter(|guard| uses_var(*guard, |var| steps.varies(var)));
        guards.all(|guard| analyzer.entails(&steps.at_start(guard)))
    }

    /// Whether the instances that run do so in the order of the axes, the last axis fastest.
    pub fn runs_in_axis_order(&self) -> bool {
        let rank = |digits: Vec<(PrimExpr, &Range)>| {
            digits
                .into_iter()
                .fold(PrimExpr::from(0), |rank, (value, range)| rank * &range.extent + (value - &range.min))
        };
        let used = used_vars(&values(&self.axes));
        let driving = self.sweep.loops.iter().filter(|(var, _)| used.contains(var));
        let by_loops = rank(driving.map(|(var, range)| (var.into(), range)).collect());
        let by_axes = rank(self.axes.iter().map(|axis| (axis.value.clone(), &axis.domain)).collect());
        self.sweep.analyzer(&self.known).equal(&by_loops, &by_axes) == Some(true)
    }
}
