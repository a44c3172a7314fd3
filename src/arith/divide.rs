//! Floor division and modulo in the canonical form.

use super::analyzer::{Analyzer, Atom};
use super::poly::{Poly, gcd};
use crate::ir::BinOp;

impl Analyzer {
    pub(super) fn floor_div(&mut self, dividend: &Poly, divisor: &Poly) -> Option<Poly> {
        let (whole, rest) = self.take_multiples(dividend, divisor)?;
        if let Some(quotient) = self.fixed_quotient(&rest, divisor) {
            return whole.plus(quotient);
        }
        if let Some((coarse, _, unit)) = self.coarsen(&rest, divisor) {
            return whole.add(&self.floor_div(&coarse, &divisor.exact_div(&Poly::constant(unit))?)?);
        }
        if let Some(Atom::Op(BinOp::FloorDiv, inner, first)) =
            rest.plus(-rest.offset())?.as_atom().map(|atom| self.atoms[atom as usize].clone())
            && self.interval(divisor).min > 0
        {
            return whole.add(&self.floor_div(&inner.add(&first.scale(rest.offset())?)?, &first.mul(divisor)?)?);
        }
        whole.add(&Poly::atom(self.atom(Atom::Op(BinOp::FloorDiv, rest, divisor.clone()))))
    }

    pub(super) fn floor_mod(&mut self, dividend: &Poly, divisor: &Poly) -> Option<Poly> {
        let (_, rest) = self.take_multiples(dividend, divisor)?;
        if let Some(quotient) = self.fixed_quotient(&rest, divisor) {
            return rest.sub(&divisor.scale(quotient)?);
        }
        if let Some((coarse, fine, unit)) = self.coarsen(&rest, divisor) {
            return self.floor_mod(&coarse, &divisor.exact_div(&Poly::constant(unit))?)?.scale(unit)?.add(&fine);
        }
        if let Some(Atom::Op(BinOp::FloorMod, inner, first)) =
            rest.as_atom().map(|atom| self.atoms[atom as usize].clone())
            && first.exact_div(divisor).is_some()
        {
            return self.floor_mod(&inner, divisor);
        }
        Some(Poly::atom(self.atom(Atom::Op(BinOp::FloorMod, rest, divisor.clone()))))
    }

    /// Splits a dividend as `whole * divisor + rest`, with a constant term in `0..divisor` where that is a number.
    fn take_multiples(&self, dividend: &Poly, divisor: &Poly) -> Option<(Poly, Poly)> {
        let (whole, rest) = dividend.divide(divisor)?;
        match divisor.as_constant() {
            Some(number) => {
                let carried = BinOp::FloorDiv.on_ints(rest.offset(), number)?;
                Some((whole.plus(carried)?, rest.sub(&divisor.scale(carried)?)?))
            }
            // Taking a symbolic divisor out of `n + d - 1` would only make the expression longer.
            None if whole.as_constant().is_some() && self.fixed_quotient(&rest, divisor).is_none() => {
                Some((Poly::default(), dividend.clone()))
            }
            None => Some((whole, rest)),
        }
    }

    /// The quotient, if it is the same number wherever the variables lie.
    fn fixed_quotient(&self, dividend: &Poly, divisor: &Poly) -> Option<i64> {
        let range = self.interval(dividend);
        if let Some(number) = divisor.as_constant()
            && range.is_finite()
        {
            let first = BinOp::FloorDiv.on_ints(range.min, number);
            if first == BinOp::FloorDiv.on_ints(range.max, number) {
                return first;
            }
        }
        let room = divisor.sub(dividend)?.plus(-1)?;
        (dividend.is_zero() || self.is_nonnegative(dividend) && self.is_nonnegative(&room)).then_some(0)
    }

    /// Finds `dividend = coarse * unit + fine` with `0 <= fine < unit`, for a unit that divides the divisor.
    fn coarsen(&self, dividend: &Poly, divisor: &Poly) -> Option<(Poly, Poly, i64)> {
        let number = divisor.as_constant().filter(|number| *number > 0)?;
        let mut units: Vec<i64> = dividend.terms().iter().map(|(_, weight)| gcd(*weight, number)).collect();
        units.sort_unstable();
        units.into_iter().rev().take_while(|unit| *unit > 1).find_map(|unit| {
            let step = Poly::constant(unit);
            let (coarse, fine) = self.take_multiples(dividend, &step)?;
            (self.fixed_quotient(&fine, &step) == Some(0)).then_some((coarse, fine, unit))
        })
    }

    /// Turns `x // d * d + x % d` back into `x`.
    pub(super) fn rejoin(&mut self, mut sum: Poly) -> Option<Poly> {
        for remainder in sum.atoms().collect::<Vec<_>>() {
            let Atom::Op(BinOp::FloorMod, dividend, divisor) = self.atoms[remainder as usize].clone() else {
                continue;
            };
            let quotient = self.floor_div(&dividend, &divisor)?;
            let (factor, _) = sum.extract(&[remainder], 1);
            let multiples = quotient.mul(&divisor)?;
            let wanted = multiples.mul(&factor)?;
            if !wanted.is_zero() && wanted.terms().iter().all(|(monomial, weight)| sum.weight(monomial) == *weight) {
                sum = sum.replace(remainder, &dividend.sub(&multiples)?)?;
            }
        }
        Some(sum)
    }
}
