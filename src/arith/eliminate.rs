//! Fourier-Motzkin elimination, tightened to integers. Each product of atoms counts as one unknown.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::poly::{AtomId, Monomial, Poly, gcd};
use super::solve::Solution;

const MAX_INEQUALITIES: usize = 2000;

/// Unknowns by their number, in order, each with its weight.
type Terms = SmallVec<[(usize, i64); 4]>;

/// `terms + offset >= 0`
struct Inequality {
    terms: Terms,
    offset: i64,
}

impl Inequality {
    fn weight(&self, unknown: usize) -> i64 {
        self.terms.iter().find(|(own, _)| *own == unknown).map_or(0, |(_, weight)| *weight)
    }

    /// `self * factor + other * share`
    fn combined(&self, factor: i64, other: &Inequality, share: i64) -> Option<Inequality> {
        let mut terms = Terms::new();
        for (unknown, weight) in &self.terms {
            terms.push((*unknown, weight.checked_mul(factor)?));
        }
        for (unknown, weight) in &other.terms {
            let weight = weight.checked_mul(share)?;
            match terms.binary_search_by_key(unknown, |(own, _)| *own) {
                Ok(at) => terms[at].1 = terms[at].1.checked_add(weight)?,
                Err(at) => terms.insert(at, (*unknown, weight)),
            }
        }
        terms.retain(|(_, weight)| *weight != 0);
        let offset = self.offset.checked_mul(factor)?.checked_add(other.offset.checked_mul(share)?)?;
        (offset != i64::MIN && terms.iter().all(|(_, weight)| *weight != i64::MIN))
            .then_some(Inequality { terms, offset })
    }
}

/// Of parallel inequalities only the strongest: its offset, and whether it holds as an equation.
#[derive(Default)]
struct Pool(IndexMap<Terms, (i64, bool), FxBuildHasher>);

impl Pool {
    /// Divides by the common stride, rounding the offset down.
    fn add(&mut self, Inequality { mut terms, offset }: Inequality) -> Result<(), Solution> {
        let stride = terms.iter().fold(0, |stride, (_, weight)| gcd(stride, *weight));
        if stride == 0 {
            return if offset < 0 { Err(Solution::Impossible) } else { Ok(()) };
        }
        let offset = offset.div_euclid(stride);
        terms.iter_mut().for_each(|(_, weight)| *weight /= -stride);
        let mut is_equation = false;
        if let Some((opposite, is_tight)) = self.0.get_mut(&terms) {
            let width = opposite.saturating_add(offset);
            if width < 0 {
                return Err(Solution::Impossible);
            }
            is_equation = width == 0;
            *is_tight |= is_equation;
        }
        terms.iter_mut().for_each(|(_, weight)| *weight = -*weight);
        let known = self.0.entry(terms).or_insert((offset, is_equation));
        *known = (known.0.min(offset), known.1 || is_equation);
        Ok(())
    }

    /// An unknown that an equation defines, with that equation.
    fn defined(&self) -> Option<(usize, Inequality)> {
        self.0.iter().filter(|(_, (_, is_equation))| *is_equation).find_map(|(terms, (offset, _))| {
            let (unknown, _) = terms.iter().find(|(_, weight)| *weight == 1)?;
            Some((*unknown, Inequality { terms: Terms::from_slice(terms), offset: *offset }))
        })
    }

    /// The unknown that leaves the fewest inequalities, with those that lose no integer precision first.
    fn cheapest(&self, unknowns: usize) -> Option<usize> {
        let mut uses = vec![[(0usize, false); 2]; unknowns];
        for (unknown, weight) in self.0.keys().flatten() {
            let (count, is_scaled) = &mut uses[*unknown][usize::from(*weight > 0)];
            *count += 1;
            *is_scaled |= weight.abs() > 1;
        }
        let used = uses.into_iter().enumerate().filter(|(_, [upper, lower])| upper.0 + lower.0 > 0);
        used.min_by_key(|(_, [upper, lower])| (upper.1 && lower.1, upper.0 * lower.0)).map(|(unknown, _)| unknown)
    }

    fn take_bounds(&mut self, unknown: usize) -> Vec<Inequality> {
        let bounds = self.0.extract_if(.., |terms, _| terms.iter().any(|(own, _)| *own == unknown));
        bounds.map(|(terms, (offset, _))| Inequality { terms, offset }).collect()
    }
}

/// A system that may have a solution.
pub struct Eliminated {
    unknowns: Vec<Monomial>,
    /// Each unknown, with the inequalities that bound it by those that follow.
    stages: Vec<(usize, Vec<Inequality>)>,
}

/// Takes polynomials that are each at least zero. The error is never a witness.
pub fn eliminate(all: &[Poly]) -> Result<Eliminated, Solution> {
    let varying = |poly| Poly::terms(poly).iter().filter(|(monomial, _)| !monomial.is_empty());
    let mut unknowns: Vec<Monomial> = Vec::new();
    for (monomial, _) in all.iter().flat_map(varying) {
        if let Err(at) = unknowns.binary_search(monomial) {
            unknowns.insert(at, monomial.clone());
        }
    }
    let mut pool = Pool(IndexMap::with_capacity_and_hasher(all.len(), FxBuildHasher));
    for poly in all {
        let terms = varying(poly).map(|(monomial, weight)| (unknowns.partition_point(|own| own < monomial), *weight));
        pool.add(Inequality { terms: terms.collect(), offset: poly.offset() })?;
    }
    let mut stages = Vec::with_capacity(unknowns.len());
    loop {
        let (defined, equation) = pool.defined().unzip();
        let Some(unknown) = defined.or_else(|| pool.cheapest(unknowns.len())) else {
            return Ok(Eliminated { unknowns, stages });
        };
        let bounds = pool.take_bounds(unknown);
        let side = |sign| bounds.iter().filter(move |bound| bound.weight(unknown).signum() == sign);
        if let Some(zero) = equation {
            for bound in &bounds {
                pool.add(bound.combined(1, &zero, -bound.weight(unknown)).ok_or(Solution::Unknown)?)?;
            }
        } else if pool.0.len() + side(1).count() * side(-1).count() > MAX_INEQUALITIES {
            return Err(Solution::Unknown);
        } else {
            for (low, high) in side(1).flat_map(|low| side(-1).map(move |high| (low, high))) {
                pool.add(low.combined(-high.weight(unknown), high, low.weight(unknown)).ok_or(Solution::Unknown)?)?;
            }
        }
        stages.push((unknown, bounds));
    }
}

impl Eliminated {
    /// The first answer of `confirm` to some values of the atoms that satisfy the inequalities.
    pub fn search<T>(&self, confirm: impl Fn(&dyn Fn(AtomId) -> i64) -> Option<T>) -> Option<T> {
        const MAX_TRIES: usize = 2000;
        let position = |atom| self.unknowns.binary_search_by(|own| own[..].cmp(&[atom])).ok();
        let confirm = |values: &[i64]| confirm(&|atom| position(atom).map_or(0, |unknown| values[unknown]));
        assign(&self.stages, &mut vec![0; self.unknowns.len()], &mut { MAX_TRIES }, &confirm)
    }
}

fn assign<T>(
    stages: &[(usize, Vec<Inequality>)],
    values: &mut [i64],
    tries: &mut usize,
    confirm: &impl Fn(&[i64]) -> Option<T>,
) -> Option<T> {
    let Some(((unknown, bounds), earlier)) = stages.split_last() else { return confirm(values) };
    let (mut low, mut high) = (i64::MIN, i64::MAX);
    for bound in bounds {
        let mut others = bound.terms.iter().filter(|(own, _)| own != unknown);
        let rest =
            others.try_fold(bound.offset, |sum, (own, weight)| sum.checked_add(weight.checked_mul(values[*own])?))?;
        match bound.weight(*unknown) {
            weight @ 1.. => low = low.max(rest.div_euclid(weight).checked_neg()?),
            weight => high = high.min(rest.div_euclid(-weight)),
        }
    }
    // Small values make the clearest witness.
    let start = 0.max(low).min(high);
    let nearby = (0..8).flat_map(|step| [start.saturating_add(step), start.saturating_sub(step + 1)]);
    nearby.filter(|value| (low..=high).contains(value)).find_map(|value| {
        *tries = tries.checked_sub(1)?;
        values[*unknown] = value;
        assign(earlier, values, tries, confirm)
    })
}
