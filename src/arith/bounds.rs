//! Constant and symbolic bounds of expressions.

use super::analyzer::{Analyzer, Atom};
use super::poly::{AtomId, Poly};
use crate::ir::tir::Range;
use crate::ir::{BinOp, Class, PrimExpr, Var};

/// Both ends included. The extremes of `i64` stand for "unbounded".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub min: i64,
    pub max: i64,
}

const LOW: i64 = i64::MIN;
const HIGH: i64 = i64::MAX;

fn is_infinite(end: i64) -> bool {
    end == LOW || end == HIGH
}

impl Interval {
    pub const ALL: Interval = Interval { min: LOW, max: HIGH };

    pub fn point(value: i64) -> Interval {
        Interval { min: value, max: value }
    }

    pub fn at_least(min: i64) -> Interval {
        Interval { min, max: HIGH }
    }

    pub fn at_most(max: i64) -> Interval {
        Interval { min: LOW, max }
    }

    pub fn intersect(self, other: Interval) -> Interval {
        Interval { min: self.min.max(other.min), max: self.max.min(other.max) }
    }

    pub fn is_finite(self) -> bool {
        !is_infinite(self.min) && !is_infinite(self.max)
    }

    fn add(self, other: Interval) -> Interval {
        let sum = |left: i64, right: i64, unbounded: i64| {
            if is_infinite(left) || is_infinite(right) {
                unbounded
            } else {
                left.checked_add(right).unwrap_or(unbounded)
            }
        };
        Interval { min: sum(self.min, other.min, LOW), max: sum(self.max, other.max, HIGH) }
    }

    /// For an operation that is monotonic in each operand.
    fn corners(self, other: Interval, apply: impl Fn(i64, i64) -> i64) -> Interval {
        let corners = [
            apply(self.min, other.min),
            apply(self.min, other.max),
            apply(self.max, other.min),
            apply(self.max, other.max),
        ];
        Interval { min: corners.into_iter().fold(HIGH, i64::min), max: corners.into_iter().fold(LOW, i64::max) }
    }

    fn mul(self, other: Interval) -> Interval {
        self.corners(other, |left, right| match left.signum() * right.signum() {
            1 if is_infinite(left) || is_infinite(right) => HIGH,
            -1 if is_infinite(left) || is_infinite(right) => LOW,
            _ => left.saturating_mul(right),
        })
    }
}

impl Analyzer {
    pub(super) fn interval(&self, poly: &Poly) -> Interval {
        poly.terms().iter().fold(Interval::point(0), |sum, (monomial, weight)| {
            sum.add(
                monomial.iter().fold(Interval::point(*weight), |product, atom| product.mul(self.atom_interval(*atom))),
            )
        })
    }

    pub(super) fn atom_interval(&self, atom: AtomId) -> Interval {
        let natural = match &self.atoms[atom as usize] {
            Atom::Var(_) => Interval::ALL,
            Atom::Other(index) => match self.others[*index].dtype() {
                dtype if dtype.is_bool() => Interval { min: 0, max: 1 },
                dtype if dtype.class == Class::UInt && dtype.bits < 63 => {
                    Interval { min: 0, max: (1 << dtype.bits) - 1 }
                }
                _ => Interval::ALL,
            },
            Atom::Op(op, left, right) => {
                let (left, right) = (self.interval(left), self.interval(right));
                // A divisor is never zero.
                let divisor = right.intersect(Interval::at_least(1));
                match op {
                    BinOp::Min => left.corners(right, i64::min),
                    BinOp::Max => left.corners(right, i64::max),
                    _ if right.min < 0 || right.max < 1 => Interval::ALL,
                    BinOp::FloorDiv => left.corners(divisor, |a, b| if is_infinite(a) { a } else { a.div_euclid(b) }),
                    _ => Interval {
                        min: 0,
                        max: divisor.add(Interval::point(-1)).max.min(if left.min >= 0 { left.max } else { HIGH }),
                    },
                }
            }
        };
        self.limits.get(&atom).map_or(natural, |limit| natural.intersect(*limit))
    }

    /// Whether it is certainly at least zero.
    pub(super) fn is_nonnegative(&self, poly: &Poly) -> bool {
        let bounded = |poly: &Poly| self.interval(poly).min >= 0;
        if bounded(poly) || poly.as_constant().is_some() {
            return bounded(poly);
        }
        if self.facts.iter().any(|fact| poly.sub(fact).is_some_and(|slack| bounded(&slack))) {
            return true;
        }
        // Each variable and remainder goes to its worse end, inner ones first, so that symbolic sizes can cancel.
        let remainders = poly.atoms().filter_map(|atom| match &self.atoms[atom as usize] {
            Atom::Op(BinOp::FloorMod, _, divisor) if bounded(divisor) => {
                Some((atom, Poly::default(), divisor.plus(-1)?))
            }
            _ => None,
        });
        let mut lowest = poly.clone();
        for (atom, first, last) in remainders.chain(self.ranges.iter().rev().cloned()) {
            let (factor, _) = lowest.extract(&[atom], 1);
            let slope = self.interval(&factor);
            if factor.is_zero() || factor.atoms().any(|other| other == atom) || slope.min < 0 && slope.max > 0 {
                continue;
            }
            match lowest.replace(atom, if slope.min >= 0 { &first } else { &last }) {
                Some(lower) if bounded(&lower) => return true,
                Some(lower) => lowest = lower,
                None => return false,
            }
        }
        false
    }

    /// A range that holds the value of `expr` for all values of the bound variables that `varies` picks, in terms
    /// of the other variables.
    pub fn span(&mut self, expr: &PrimExpr, varies: &impl Fn(&Var) -> bool) -> Option<Range> {
        let poly = self.poly(expr);
        let (low, high) = self.ends(&poly, varies)?;
        let dtype = expr.dtype().settled();
        Some(Range { min: self.spell(&low, dtype), extent: self.spell(&high.sub(&low)?.plus(1)?, dtype) })
    }

    pub(super) fn mentions(&self, atom: AtomId, test: &impl Fn(&Var) -> bool) -> bool {
        match &self.atoms[atom as usize] {
            Atom::Var(var) => test(var),
            Atom::Op(_, left, right) => left.atoms().chain(right.atoms()).any(|inner| self.mentions(inner, test)),
            Atom::Other(index) => crate::ir::walk::uses_var(&self.others[*index], test),
        }
    }

    fn ends(&mut self, poly: &Poly, varies: &impl Fn(&Var) -> bool) -> Option<(Poly, Poly)> {
        let (mut low, mut high) = (Poly::default(), Poly::default());
        for (monomial, weight) in poly.terms() {
            let (moving, fixed): (Vec<AtomId>, Vec<AtomId>) =
                monomial.iter().partition(|atom| self.mentions(**atom, varies));
            let (mut first, mut last) = (Poly::constant(1), Poly::constant(1));
            for &atom in &moving {
                if moving.len() > 1 && self.atom_interval(atom).min < 0 {
                    return None;
                }
                let ends = self.atom_ends(atom, varies)?;
                (first, last) = (first.mul(&ends.0)?, last.mul(&ends.1)?);
            }
            // A stride that is a free variable is a size, and so is not negative.
            let is_size = |atom: &AtomId| match &self.atoms[*atom as usize] {
                Atom::Var(_) => self.ranges.iter().all(|range| range.0 != *atom),
                Atom::Other(index) => super::constants::is_atom(&self.others[*index]),
                Atom::Op(..) => false,
            };
            if !moving.is_empty() && !fixed.iter().all(|atom| is_size(atom) || self.atom_interval(*atom).min >= 0) {
                return None;
            }
            let factor = Poly::term(fixed.into(), *weight);
            if *weight < 0 {
                std::mem::swap(&mut first, &mut last);
            }
            (low, high) = (low.add(&first.mul(&factor)?)?, high.add(&last.mul(&factor)?)?);
        }
        Some((low, high))
    }

    fn atom_ends(&mut self, atom: AtomId, varies: &impl Fn(&Var) -> bool) -> Option<(Poly, Poly)> {
        let (op, left, right) = match self.atoms[atom as usize].clone() {
            Atom::Var(_) => {
                // The range is set aside meanwhile, since in damaged saved IR it may lead back to its own variable.
                let position = self.ranges.iter().position(|(bound, ..)| *bound == atom)?;
                let range = self.ranges.remove(position);
                let ends = self.ends(&range.1, varies).and_then(|low| Some((low.0, self.ends(&range.2, varies)?.1)));
                self.ranges.insert(position, range);
                return ends;
            }
            Atom::Op(op, left, right) => (op, self.ends(&left, varies), self.ends(&right, varies)),
            Atom::Other(_) => return None,
        };
        let right = right?;
        match op {
            BinOp::Min | BinOp::Max => {
                let left = left?;
                Some((self.extreme(op, left.0, right.0)?, self.extreme(op, left.1, right.1)?))
            }
            _ if right.0 != right.1 || self.interval(&right.0).max <= 0 => None,
            BinOp::FloorDiv => {
                let left = left?;
                Some((self.floor_div(&left.0, &right.0)?, self.floor_div(&left.1, &right.0)?))
            }
            _ => match left {
                Some(left) if self.floor_div(&left.0, &right.0)? == self.floor_div(&left.1, &right.0)? => {
                    Some((self.floor_mod(&left.0, &right.0)?, self.floor_mod(&left.1, &right.0)?))
                }
                _ => Some((Poly::default(), right.0.plus(-1)?)),
            },
        }
    }
}
