//! Finds integers that satisfy a conjunction of comparisons, or proves that there are none.
//!
//! Variables are eliminated one at a time, then given values in reverse.
//! Anything that is not linear becomes a free variable, which keeps "none" sound; a candidate is a witness only if
//! the original comparisons hold for it.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::analyzer::{Analyzer, Atom};
use super::eliminate::eliminate;
use super::poly::{AtomId, Poly};
use crate::ir::{BinOp, PrimExpr, Var};

#[derive(Debug)]
pub enum Solution {
    Impossible,
    /// Values for which every condition holds.
    Witness(FxHashMap<Var, i64>),
    Unknown,
}

/// What an answer must give. The search for a witness takes most of the time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wanted {
    Witness,
    Impossibility,
}

pub(super) fn solve_conjunction(conditions: &[PrimExpr], wanted: Wanted) -> Solution {
    let mut system = System::default();
    for part in conditions.iter().flat_map(PrimExpr::conjuncts) {
        match (part.as_int(), system.analyzer.inequalities(part)) {
            (Some(0), _) => return Solution::Impossible,
            (_, Some(inequalities)) => system.given.extend(inequalities),
            (constant, None) => system.incomplete |= constant.is_none(),
        }
    }
    let Some(linear) = system.analyzer.linearise(system.given.clone()) else {
        return Solution::Unknown;
    };
    match eliminate(&linear) {
        Err(verdict) => verdict,
        Ok(_) if system.incomplete || wanted == Wanted::Impossibility => Solution::Unknown,
        Ok(eliminated) => {
            eliminated.search(|chosen| system.confirm(chosen)).map_or(Solution::Unknown, Solution::Witness)
        }
    }
}

#[derive(Default)]
struct System {
    analyzer: Analyzer,
    /// Each is at least zero.
    given: Vec<Poly>,
    /// Some condition could not be read, so no witness can be confirmed.
    incomplete: bool,
}

impl Analyzer {
    /// Like [`prove`](Self::prove), but slower and stronger: it combines everything that is known.
    pub fn entails(&mut self, condition: &PrimExpr) -> bool {
        condition.conjuncts().into_iter().all(|part| match self.inequalities(part) {
            Some(sides) => sides.iter().all(|side| self.is_implied(side)),
            None => self.prove(part) == Some(true),
        })
    }

    /// Like [`extreme`](Self::extreme), with the stronger proofs.
    pub(super) fn tightest(&mut self, op: BinOp, left: Poly, right: Poly) -> Option<Poly> {
        let lead = if op == BinOp::Min { right.sub(&left)? } else { left.sub(&right)? };
        if self.is_implied(&lead.scale(-1)?) {
            Some(right)
        } else if self.is_implied(&lead) {
            Some(left)
        } else {
            self.extreme(op, left, right)
        }
    }

    /// Whether it is certainly at least zero.
    fn is_implied(&mut self, poly: &Poly) -> bool {
        if self.is_nonnegative(poly) || self.interval(poly).max < 0 {
            return self.is_nonnegative(poly);
        }
        // The solver only knows that a minimum is no more than its operands.
        for atom in poly.atoms() {
            if let Atom::Op(op @ (BinOp::Min | BinOp::Max), left, right) = self.atoms[atom as usize].clone()
                && let Some(weight) = poly.extract(&[atom], 1).0.as_constant()
                && (op == BinOp::Min) == (weight > 0)
            {
                return [left, right]
                    .iter()
                    .all(|side| poly.replace(atom, side).is_some_and(|case| self.is_implied(&case)));
            }
        }
        // Nor does it know of a division by a size.
        for atom in poly.atoms() {
            if let Atom::Op(BinOp::FloorDiv, dividend, divisor) = self.atoms[atom as usize].clone()
                && divisor.as_constant().is_none()
                && self.is_nonnegative(&divisor)
                && let (weight, rest) = poly.extract(&[atom], 1)
                && let Some(cleared) = match weight.as_constant() {
                    Some(1) => rest.mul(&divisor).and_then(|least| least.add(&dividend)),
                    Some(-1) => rest.plus(1).and_then(|count| count.mul(&divisor)?.sub(&dividend)?.plus(-1)),
                    _ => None,
                }
                && self.is_implied(&cleared)
            {
                return true;
            }
        }
        let denial = poly.scale(-1).and_then(|negated| negated.plus(-1));
        let system = denial.and_then(|denial| self.linearise(self.facts.iter().cloned().chain([denial]).collect()));
        system.is_some_and(|system| matches!(eliminate(&system), Err(Solution::Impossible)))
    }

    /// The inequalities, and what is known of the atoms in them: their ranges, and how quotients, remainders and
    /// extremes are tied to their operands.
    fn linearise(&mut self, mut all: Vec<Poly>) -> Option<Vec<Poly>> {
        let (mut seen, mut next) = (rustc_hash::FxHashSet::default(), 0);
        while let Some(inequality) = all.get(next) {
            next += 1;
            for atom in inequality.atoms().filter(|atom| seen.insert(*atom)).collect::<Vec<_>>() {
                let this = Poly::atom(atom);
                if let Some((_, first, last)) = self.ranges.iter().find(|(bound, ..)| *bound == atom) {
                    all.extend([this.sub(first)?, last.sub(&this)?]);
                }
                if let Some(limit) = self.limits.get(&atom) {
                    all.extend((limit.min > i64::MIN).then(|| this.plus(-limit.min)).flatten());
                    all.extend((limit.max < i64::MAX).then(|| Poly::constant(limit.max).sub(&this)).flatten());
                }
                let is_positive = |divisor: &Poly| divisor.as_constant().is_some_and(|number| number > 0);
                match self.atoms[atom as usize].clone() {
                    Atom::Op(BinOp::Min, left, right) => all.extend([left.sub(&this)?, right.sub(&this)?]),
                    Atom::Op(BinOp::Max, left, right) => all.extend([this.sub(&left)?, this.sub(&right)?]),
                    Atom::Op(BinOp::FloorDiv, dividend, divisor) if is_positive(&divisor) => {
                        let remainder = dividend.sub(&this.mul(&divisor)?)?;
                        all.extend([divisor.sub(&remainder)?.plus(-1)?, remainder]);
                    }
                    Atom::Op(BinOp::FloorMod, dividend, divisor) if is_positive(&divisor) => {
                        let quotient = self.atom(Atom::Op(BinOp::FloorDiv, dividend.clone(), divisor.clone()));
                        let gap = dividend.sub(&Poly::atom(quotient).mul(&divisor)?)?.sub(&this)?;
                        all.extend([gap.scale(-1)?, gap]);
                    }
                    _ => {}
                }
            }
        }
        Some(all)
    }
}

impl System {
    fn confirm(&self, chosen: &dyn Fn(AtomId) -> i64) -> Option<FxHashMap<Var, i64>> {
        let mut actual: SmallVec<[i64; 32]> = SmallVec::new();
        let evaluate = |poly: &Poly, actual: &[i64]| {
            poly.terms().iter().try_fold(0i64, |sum, (monomial, weight)| {
                sum.checked_add(
                    monomial.iter().try_fold(*weight, |product, atom| product.checked_mul(actual[*atom as usize]))?,
                )
            })
        };
        for (index, atom) in self.analyzer.atoms.iter().enumerate() {
            actual.push(match atom {
                Atom::Var(_) => chosen(index as AtomId),
                Atom::Op(op, left, right) => op.on_ints(evaluate(left, &actual)?, evaluate(right, &actual)?)?,
                Atom::Other(other) if super::constants::is_atom(&self.analyzer.others[*other]) => {
                    chosen(index as AtomId)
                }
                Atom::Other(_) => return None,
            });
        }
        if !self.given.iter().all(|given| evaluate(given, &actual).is_some_and(|value| value >= 0)) {
            return None;
        }
        let of_var =
            |(atom, value): (&Atom, i64)| if let Atom::Var(var) = atom { Some((var.clone(), value)) } else { None };
        Some(self.analyzer.atoms.iter().zip(actual).filter_map(of_var).collect())
    }
}
