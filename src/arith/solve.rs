//! Finds integers that satisfy a conjunction of comparisons, or proves that there are none.
//!
//! Variables are eliminated one at a time (Fourier-Motzkin, tightened to integers), then given values in reverse.
//! Anything that is not linear becomes a free variable, which keeps "none" sound; a candidate is a witness only if
//! the original comparisons hold for it.

use rustc_hash::FxHashMap;

use super::analyzer::{Analyzer, Atom};
use super::poly::{AtomId, Monomial, Poly};
use crate::ir::{BinOp, PrimExpr, PrimKind, Var};

const MAX_INEQUALITIES: usize = 2000;
const MAX_TRIES: usize = 2000;

#[derive(Debug)]
pub enum Solution {
    Impossible,
    /// Values for which every condition holds.
    Witness(FxHashMap<Var, i64>),
    Unknown,
}

pub fn solve(conditions: &[PrimExpr]) -> Solution {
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
    match eliminate(linear) {
        Err(verdict) => verdict,
        Ok(_) if system.incomplete => Solution::Unknown,
        Ok(stages) => system
            .search(&stages, &mut FxHashMap::default(), &mut { MAX_TRIES })
            .map_or(Solution::Unknown, Solution::Witness),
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

/// An eliminated unknown, with the inequalities that bound it by unknowns eliminated later.
type Stage = (Monomial, Vec<Poly>);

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
        system.is_some_and(|system| matches!(eliminate(system), Err(Solution::Impossible)))
    }

    /// The inequalities, and what is known of the atoms in them: their ranges, and how quotients, remainders and
    /// extremes are tied to their operands.
    fn linearise(&mut self, mut all: Vec<Poly>) -> Option<Vec<Poly>> {
        let (mut seen, mut next) = (rustc_hash::FxHashSet::default(), 0);
        while let Some(inequality) = all.get(next).cloned() {
            next += 1;
            for atom in inequality.atoms().filter(|atom| seen.insert(*atom)) {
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
    fn search(
        &self,
        stages: &[Stage],
        values: &mut FxHashMap<Monomial, i64>,
        tries: &mut usize,
    ) -> Option<FxHashMap<Var, i64>> {
        let Some(((unknown, bounds), earlier)) = stages.split_last() else {
            return self.confirm(values);
        };
        let (mut low, mut high) = (i64::MIN, i64::MAX);
        for bound in bounds {
            let mut others = bound.terms().iter().filter(|(monomial, _)| monomial != unknown);
            let rest = others.try_fold(0i64, |sum, (monomial, weight)| {
                sum.checked_add(weight.checked_mul(if monomial.is_empty() {
                    1
                } else {
                    *values.get(monomial).unwrap_or(&0)
                })?)
            })?;
            match bound.weight(unknown) {
                weight @ 1.. => low = low.max(rest.div_euclid(weight).checked_neg()?),
                weight => high = high.min(rest.div_euclid(-weight)),
            }
        }
        // Small values make the clearest witness.
        let start = 0.max(low).min(high);
        let nearby = (0..8).flat_map(|step| [start.saturating_add(step), start.saturating_sub(step + 1)]);
        nearby.filter(|value| (low..=high).contains(value)).find_map(|value| {
            *tries = tries.checked_sub(1)?;
            values.insert(unknown.clone(), value);
            self.search(earlier, values, tries)
        })
    }

    fn confirm(&self, values: &FxHashMap<Monomial, i64>) -> Option<FxHashMap<Var, i64>> {
        let chosen = |atom: usize| values.get(&[atom as AtomId][..]).copied().unwrap_or(0);
        let mut actual: Vec<i64> = Vec::new();
        let evaluate = |poly: &Poly, actual: &[i64]| {
            poly.terms().iter().try_fold(0i64, |sum, (monomial, weight)| {
                sum.checked_add(
                    monomial.iter().try_fold(*weight, |product, atom| product.checked_mul(actual[*atom as usize]))?,
                )
            })
        };
        let mut witness = FxHashMap::default();
        for (index, atom) in self.analyzer.atoms.iter().enumerate() {
            actual.push(match atom {
                Atom::Var(var) => *witness.entry(var.clone()).or_insert(chosen(index)),
                Atom::Op(op, left, right) => op.on_ints(evaluate(left, &actual)?, evaluate(right, &actual)?)?,
                Atom::Other(other) if matches!(self.analyzer.others[*other].kind(), Some(PrimKind::Host(..))) => {
                    chosen(index)
                }
                Atom::Other(_) => return None,
            });
        }
        self.given.iter().all(|given| evaluate(given, &actual).is_some_and(|value| value >= 0)).then_some(witness)
    }
}

/// Divides by the common stride, rounding the constant down, and keeps the strongest of parallel inequalities.
fn tighten(inequalities: Vec<Poly>) -> Result<Vec<Poly>, Solution> {
    let mut strongest: indexmap::IndexMap<Poly, i64, rustc_hash::FxBuildHasher> = indexmap::IndexMap::default();
    for inequality in inequalities {
        let (stride, offset) = (inequality.stride(), inequality.offset());
        match stride {
            0 if offset < 0 => return Err(Solution::Impossible),
            0 => {}
            _ => {
                let direction = inequality.plus(-offset).ok_or(Solution::Unknown)?.extract(&[], stride).0;
                let known = strongest.entry(direction).or_insert(i64::MAX);
                *known = offset.div_euclid(stride).min(*known);
            }
        }
    }
    strongest.into_iter().map(|(direction, offset)| direction.plus(offset).ok_or(Solution::Unknown)).collect()
}

fn eliminate(mut inequalities: Vec<Poly>) -> Result<Vec<Stage>, Solution> {
    let mut stages = Vec::new();
    loop {
        inequalities = tighten(inequalities)?;
        let Some((unknown, definition)) = choose(&inequalities) else {
            return Ok(stages);
        };
        let (bounds, mut others): (Vec<Poly>, Vec<Poly>) =
            inequalities.into_iter().partition(|bound| bound.weight(&unknown) != 0);
        let (lower, upper): (Vec<&Poly>, Vec<&Poly>) = bounds.iter().partition(|bound| bound.weight(&unknown) > 0);
        let combined = match definition {
            Some(zero) => {
                bounds.iter().map(|bound| bound.sub(&zero.scale(bound.weight(&unknown))?)).collect::<Option<Vec<_>>>()
            }
            None if others.len() + lower.len() * upper.len() > MAX_INEQUALITIES => None,
            None => (lower.iter().flat_map(|low| upper.iter().map(move |high| (low, high))))
                .map(|(low, high)| low.scale(-high.weight(&unknown))?.add(&high.scale(low.weight(&unknown))?))
                .collect(),
        };
        others.extend(combined.ok_or(Solution::Unknown)?);
        stages.push((unknown, bounds));
        inequalities = others;
    }
}

/// The unknown to eliminate next: one that an equation defines (returned too), else the cheapest, with those that
/// lose no integer precision first.
fn choose(inequalities: &[Poly]) -> Option<(Monomial, Option<Poly>)> {
    let present: rustc_hash::FxHashSet<&Poly> = inequalities.iter().collect();
    for equation in inequalities.iter().filter(|side| side.scale(-1).is_some_and(|other| present.contains(&other))) {
        if let Some((unknown, _)) =
            equation.terms().iter().find(|(monomial, weight)| *weight == 1 && !monomial.is_empty())
        {
            return Some((unknown.clone(), Some(equation.clone())));
        }
    }
    let mut uses: std::collections::BTreeMap<&Monomial, [(usize, bool); 2]> = std::collections::BTreeMap::new();
    for (monomial, weight) in inequalities.iter().flat_map(Poly::terms).filter(|(monomial, _)| !monomial.is_empty()) {
        let (count, scaled) = &mut uses.entry(monomial).or_default()[usize::from(*weight > 0)];
        *count += 1;
        *scaled |= weight.abs() > 1;
    }
    let cheapest = uses.into_iter().min_by_key(|(_, [upper, lower])| (upper.1 && lower.1, upper.0 * lower.0));
    cheapest.map(|(unknown, _)| (unknown.clone(), None))
}
