//! Simplifies one expression by what is known around it. Arithmetic on floats is only folded, never rearranged.

use super::facts::{Facts, Informed};
use super::lanes::{on_ramp, ramp, uniform};
use super::literals::{folded_call, on_bits};
use crate::arith::{self, Interval};
use crate::ir::walk::{Node, Walker, any_prim};
use crate::ir::{BinOp, DType, PrimExpr, PrimKind, equal};
use crate::kernel::effects::{has_effect, is_pure};

/// A Python value of unknown type need not be an integer.
pub fn is_index(dtype: DType) -> bool {
    arith::is_index_type(dtype) && !dtype.is_unknown()
}

/// The opposite condition, with the negation moved inwards.
pub fn negated(condition: &PrimExpr) -> PrimExpr {
    match condition.kind() {
        None if let Some(value) = condition.as_int() => PrimExpr::bool(value == 0),
        Some(PrimKind::Not(inner)) => inner.clone(),
        Some(PrimKind::Intrinsic(name, inner)) if name == "likely" && inner.len() == 1 => negated(&inner[0]),
        Some(PrimKind::Binary(BinOp::And, left, right)) => PrimExpr::raw(BinOp::Or, negated(left), negated(right)),
        Some(PrimKind::Binary(BinOp::Or, left, right)) => PrimExpr::raw(BinOp::And, negated(left), negated(right)),
        // Neither `<` nor `>=` holds of a NaN.
        Some(PrimKind::Binary(op, left, right))
            if let Some(opposite) = op.negated()
                && (left.dtype().is_integer() || matches!(op, BinOp::Eq | BinOp::Ne)) =>
        {
            match opposite {
                BinOp::Gt => PrimExpr::raw(BinOp::Lt, right.clone(), left.clone()),
                BinOp::Ge => PrimExpr::raw(BinOp::Le, right.clone(), left.clone()),
                _ => PrimExpr::raw(opposite, left.clone(), right.clone()),
            }
        }
        _ if !condition.dtype().is_bool() => PrimExpr::binary(BinOp::Eq, condition, 0),
        _ => !condition.clone(),
    }
}

impl Informed for Facts {
    fn facts(&mut self) -> &mut Facts {
        self
    }
}

impl Walker for Facts {
    fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
        Some(self.simplified(expr)).filter(|new| !equal::same(new, expr))
    }
}

impl Facts {
    pub fn simplified(&mut self, expr: &PrimExpr) -> PrimExpr {
        let new = match expr.kind() {
            None => match expr.as_var().and_then(|var| self.values.get(var)) {
                Some(value) if value.dtype().is_bool() => return self.simplified(&value.clone()),
                value => value.unwrap_or(expr).clone(),
            },
            Some(PrimKind::Intrinsic(name, args))
                if let ("Select" | "if_then_else", [condition, then, otherwise]) = (name.as_str(), &args[..]) =>
            {
                self.choice(name, condition, [then, otherwise], expr.dtype())
            }
            Some(PrimKind::Binary(..) | PrimKind::Cast(_)) if is_index(expr.dtype()) && !has_effect(expr) => {
                self.index(expr)
            }
            _ => self.folded(expr),
        };
        match new.dtype() == DType::BOOL && new.as_int().is_none() {
            true => self.verdict(&new).map_or(new, PrimExpr::bool),
            false => new,
        }
    }

    fn verdict(&mut self, condition: &PrimExpr) -> Option<bool> {
        let is_known = |condition: &PrimExpr| self.truths.iter().any(|truth| equal::same(truth, condition));
        let fails = || is_known(&negated(condition));
        if is_known(condition) { Some(true) } else { fails().then_some(false) }
    }

    /// Simplifies what the sums and products of an integer expression are made of.
    fn operands(&mut self, expr: &PrimExpr) -> PrimExpr {
        match expr.kind() {
            Some(PrimKind::Binary(op, left, right)) if !matches!(op, BinOp::Div | BinOp::Mod) => {
                PrimExpr::binary(*op, self.operands(left), self.operands(right))
            }
            Some(PrimKind::Binary(..) | PrimKind::Cast(_)) => self.folded(expr),
            _ => self.simplified(expr),
        }
    }

    fn index(&mut self, expr: &PrimExpr) -> PrimExpr {
        let written = self.operands(expr);
        let tidied = self.analyzer.tidy(&written);
        let multiplies_sums = |part: &PrimExpr| {
            matches!(part.as_binary(), Some((BinOp::Mul, left, right))
                if left.as_int().is_none() && right.as_int().is_none() && (left.kind().is_some() || right.kind().is_some()))
        };
        let is_worse = arith::size(&tidied) > arith::size(&written) && any_prim(&written, multiplies_sums);
        if is_worse || tidied.dtype().settled() != expr.dtype().settled() { written } else { tidied }
    }

    fn choice(
        &mut self,
        name: &str,
        condition: &PrimExpr,
        [then, otherwise]: [&PrimExpr; 2],
        dtype: DType,
    ) -> PrimExpr {
        let condition = self.simplified(condition);
        // `Select` evaluates both sides, so a load must not move where the condition fails.
        let is_lazy = name != "Select";
        let mut side = |when: &PrimExpr, side: &PrimExpr| match is_lazy || is_pure(side) {
            true => self.given(when, |facts| facts.simplified(side)),
            false => self.simplified(side),
        };
        let (then, otherwise) = (side(&condition, then), side(&negated(&condition), otherwise));
        let may_drop = |side: &PrimExpr| is_lazy || !has_effect(side);
        match uniform(&condition).and_then(PrimExpr::as_int) {
            Some(0) if may_drop(&then) => otherwise,
            Some(1) if may_drop(&otherwise) => then,
            _ if !is_lazy && equal::same(&then, &otherwise) && !has_effect(&condition) && may_drop(&then) => then,
            _ => PrimExpr::intrinsic(name, [condition, then, otherwise], dtype),
        }
    }

    /// Simplifies the operands, and then applies the rules for the operator itself.
    fn folded(&mut self, expr: &PrimExpr) -> PrimExpr {
        let new = expr.descend(self).unwrap_or_else(|| expr.clone());
        let folded = match new.kind() {
            _ if has_effect(&new) => None,
            Some(PrimKind::Not(inner)) if inner.dtype() == DType::BOOL => Some(negated(inner))
                .filter(|new| !matches!(new.kind(), Some(PrimKind::Not(_))))
                .map(|new| self.simplified(&new)),
            Some(PrimKind::Cast(inner)) => match inner {
                PrimExpr::Int(value, _) if new.dtype().is_float() || new.dtype().wrap(*value) == *value => {
                    Some(inner.clone().cast(new.dtype()))
                }
                _ => (inner.dtype() == new.dtype()).then(|| inner.clone()),
            },
            Some(PrimKind::Binary(op, left, right)) => self.binary(*op, left, right),
            _ => folded_call(&new),
        };
        let new = folded.unwrap_or(new);
        if let Some(Interval { min, max }) = self.range_of(&new).filter(|range| range.is_finite()) {
            self.analyzer.assume(&PrimExpr::binary(BinOp::Le, min, &new).and(PrimExpr::binary(BinOp::Le, &new, max)));
        }
        new
    }

    /// The bounds of an integer that the analyzer takes as a whole.
    fn range_of(&mut self, expr: &PrimExpr) -> Option<Interval> {
        match expr.kind().filter(|_| is_index(expr.dtype()))? {
            PrimKind::Cast(inner) if inner.dtype().is_bool() => Some(Interval { min: 0, max: 1 }),
            PrimKind::Intrinsic(name, args) if let [left, right] = &args[..] => {
                let (left, right, dtype) = (self.analyzer.bounds(left), self.analyzer.bounds(right), expr.dtype());
                let (min, max) = match name.as_str() {
                    "bitwise_and" if right.min >= 0 => (0, right.max),
                    _ if left.min < 0 || !left.is_finite() => return None,
                    "shift_left"
                        if left.max.leading_zeros() as i64 > right.max.saturating_add(64 - i64::from(dtype.bits)) =>
                    {
                        (on_bits(name, left.min, right.min, dtype)?, on_bits(name, left.max, right.max, dtype)?)
                    }
                    "shift_right" => {
                        (on_bits(name, left.min, right.max, dtype)?, on_bits(name, left.max, right.min, dtype)?)
                    }
                    _ => return None,
                };
                Some(Interval { min, max })
            }
            _ => None,
        }
    }

    fn binary(&mut self, op: BinOp, left: &PrimExpr, right: &PrimExpr) -> Option<PrimExpr> {
        let dtype = left.dtype();
        match op {
            _ if !dtype.is_scalar() => self.on_vectors(op, left, right),
            BinOp::And | BinOp::Or if dtype.is_bool() => self.junction(op, left, right),
            _ if op.is_comparison() && is_index(dtype) && is_index(right.dtype()) => {
                let tidied = self.analyzer.tidy_comparison(op, left, right)?;
                let verdict = self.analyzer.prove(&PrimExpr::raw(op, left.clone(), right.clone()));
                Some(verdict.or_else(|| self.analyzer.prove(&tidied)).map_or(tidied, PrimExpr::bool))
            }
            BinOp::Gt => Some(PrimExpr::binary(BinOp::Lt, right, left)),
            BinOp::Ge => Some(PrimExpr::binary(BinOp::Le, right, left)),
            // `x * 0.0` is not zero for every float.
            _ if dtype.is_integer()
                || left.kind().is_none() && right.kind().is_none() && left.as_var().or(right.as_var()).is_none() =>
            {
                PrimExpr::folded(op, left, right)
            }
            _ => None,
        }
    }

    fn on_vectors(&mut self, op: BinOp, left: &PrimExpr, right: &PrimExpr) -> Option<PrimExpr> {
        let lanes = left.dtype().lanes;
        let new = match (uniform(left), uniform(right), left.as_ramp(), right.as_ramp()) {
            (Some(left), Some(right), ..) => PrimExpr::raw(op, left.clone(), right.clone()).broadcast(lanes),
            (.., Some([base, stride, _]), Some([other, step, _])) if matches!(op, BinOp::Add | BinOp::Sub) => {
                ramp(PrimExpr::binary(op, base, other), PrimExpr::binary(op, stride, step), lanes)
            }
            // Lanes that all have one quotient.
            (_, Some(divisor), Some([base, stride, _]), _)
                if matches!(op, BinOp::FloorDiv | BinOp::FloorMod) && lanes > 0 =>
            {
                let last = base.clone() + stride.clone() * i64::from(lanes - 1);
                let quotient = base.clone().floor_div(divisor);
                self.analyzer.equal(&quotient, &last.floor_div(divisor))?.then_some(())?;
                match op {
                    BinOp::FloorDiv => quotient.broadcast(lanes),
                    _ => ramp(base.clone().floor_mod(divisor), stride.clone(), lanes),
                }
            }
            _ => on_ramp(op, left, right)?,
        };
        Some(new.descend(self).unwrap_or(new))
    }

    fn junction(&mut self, op: BinOp, left: &PrimExpr, right: &PrimExpr) -> Option<PrimExpr> {
        let decisive = PrimExpr::bool(op == BinOp::Or);
        if let Some(folded) = PrimExpr::folded(op, left, right) {
            return Some(folded);
        }
        if let Some((inner, first, second)) = right.as_binary()
            && inner == op
        {
            return Some(
                PrimExpr::raw(op, PrimExpr::raw(op, left.clone(), first.clone()), second.clone()).rewritten(self),
            );
        }
        if op == BinOp::And
            && let Some(joined) = joined_digits(left, right)
        {
            return Some(self.simplified(&joined));
        }
        // Only the two sides themselves are weighed against each other.
        let [one, other] = [left, right].map(|side| if op == BinOp::And { side.clone() } else { negated(side) });
        let mut alone = arith::Analyzer::shallow();
        alone.assume(&one);
        let is_pair = [left, right].iter().all(|side| side.as_binary().is_some_and(|(op, ..)| op.is_comparison()));
        (equal::same(&negated(left), right) || is_pair && alone.prove(&other) == Some(false)).then_some(decisive)
    }
}

/// `x // d == q and x % d == r` as one equation.
fn joined_digits(left: &PrimExpr, right: &PrimExpr) -> Option<PrimExpr> {
    let digit = |equation: &PrimExpr, wanted: BinOp| {
        let (BinOp::Eq, digit, value) = equation.as_binary()? else { return None };
        let (op, source, divisor) = digit.as_binary()?;
        (op == wanted).then_some((source.clone(), divisor.as_int()?, value.as_int()?))
    };
    let ((source, divisor, quotient), (other, modulus, rest)) =
        (digit(left, BinOp::FloorDiv)?, digit(right, BinOp::FloorMod)?);
    let value = quotient.checked_mul(divisor)?.checked_add(rest)?;
    (equal::same(&source, &other) && divisor == modulus && (0..divisor).contains(&rest))
        .then(|| PrimExpr::binary(BinOp::Eq, source, value))
}
