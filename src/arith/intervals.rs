//! Constant bounds that cost no allocation. They clear nearly every access before the solver is asked.

use rustc_hash::FxHashMap;

use crate::ir::{BinOp, PrimExpr, PrimKind, Var};

/// The least value and the greatest.
pub type Bounds = (i64, i64);

#[derive(Default)]
pub struct Intervals(FxHashMap<Var, Bounds>);

impl Intervals {
    pub fn set(&mut self, var: &Var, bounds: Option<Bounds>) {
        match bounds {
            Some(bounds) => self.0.insert(var.clone(), bounds),
            None => self.0.remove(var),
        };
    }

    /// Narrows a variable to a range, and returns what to restore.
    pub fn narrow(&mut self, var: &Var, (low, high): Bounds) -> Option<Bounds> {
        let old = self.0.get(var).copied();
        self.set(var, Some(old.map_or((low, high), |old| (old.0.max(low), old.1.min(high)))));
        old
    }

    /// The variable that a comparison bounds, and its bounds.
    pub fn implied<'a>(&self, condition: &'a PrimExpr) -> Option<(&'a Var, Bounds)> {
        let (op, left, right) = condition.as_binary()?;
        let (var, other, is_left) =
            left.as_var().map(|var| (var, right, true)).or(right.as_var().map(|var| (var, left, false)))?;
        let ((low, high), gap) = (self.of(other)?, i64::from(matches!(op, BinOp::Lt | BinOp::Gt)));
        match (op, is_left) {
            (BinOp::Lt | BinOp::Le, true) | (BinOp::Gt | BinOp::Ge, false) => {
                Some((var, (i64::MIN / 4, high.checked_sub(gap)?)))
            }
            (BinOp::Lt | BinOp::Le, false) | (BinOp::Gt | BinOp::Ge, true) => {
                Some((var, (low.checked_add(gap)?, i64::MAX / 4)))
            }
            _ => None,
        }
    }

    pub fn of(&self, expr: &PrimExpr) -> Option<Bounds> {
        match (expr, expr.kind()) {
            (PrimExpr::Int(value, _), _) => Some((*value, *value)),
            (PrimExpr::Var(var), _) => self.0.get(var).copied(),
            (_, Some(PrimKind::Cast(inner))) if expr.dtype().is_integer() && expr.dtype().bits >= 32 => self.of(inner),
            (_, Some(PrimKind::Binary(op, left, right))) => {
                let (left, right) = (self.of(left), self.of(right)?);
                if *op == BinOp::FloorMod && right.0 > 0 {
                    return Some(left.filter(|left| left.0 >= 0 && left.1 < right.0).unwrap_or((0, right.1 - 1)));
                }
                let left = left?;
                let corners = |combine: fn(i64, i64) -> Option<i64>| {
                    let mut all =
                        [(left.0, right.0), (left.0, right.1), (left.1, right.0), (left.1, right.1)].into_iter();
                    all.try_fold((i64::MAX, i64::MIN), |(low, high), (a, b)| {
                        combine(a, b).map(|value| (low.min(value), high.max(value)))
                    })
                };
                match op {
                    BinOp::Add => corners(i64::checked_add),
                    BinOp::Sub => corners(i64::checked_sub),
                    BinOp::Mul => corners(i64::checked_mul),
                    BinOp::FloorDiv if right.0 > 0 => corners(i64::checked_div_euclid),
                    BinOp::Min => corners(|a, b| Some(a.min(b))),
                    BinOp::Max => corners(|a, b| Some(a.max(b))),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    /// The values from `min` on, `extent` of them.
    pub fn of_range(&self, min: &PrimExpr, extent: &PrimExpr) -> Option<Bounds> {
        let (min, extent) = (self.of(min)?, self.of(extent)?);
        Some((min.0, min.1.checked_add(extent.1)?.checked_sub(1)?))
    }

    /// Whether a value certainly lies in a range.
    pub fn is_within(&self, value: &PrimExpr, min: i64, extent: &PrimExpr) -> bool {
        let (value, extent) = (self.of(value), self.of(extent));
        value.zip(extent).is_some_and(|(value, extent)| value.0 >= min && value.1.saturating_sub(min) < extent.0)
    }
}
