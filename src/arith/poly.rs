//! The canonical form: a sum of integer-weighted products of atoms. Arithmetic is checked.

use smallvec::SmallVec;

/// The position of an atom in its [`Analyzer`](super::Analyzer), which is the order of first appearance.
pub type AtomId = u32;

/// A sorted product of atoms; empty for the constant term.
pub type Monomial = SmallVec<[AtomId; 4]>;

/// Products of sums grow exponentially, so larger ones are left unexpanded.
const MAX_TERMS: usize = 256;

/// Terms are sorted by monomial and have no zero weight.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Poly(Vec<(Monomial, i64)>);

pub fn gcd(left: i64, right: i64) -> i64 {
    let (mut left, mut right) = (left.unsigned_abs(), right.unsigned_abs());
    while right != 0 {
        (left, right) = (right, left % right);
    }
    i64::try_from(left).unwrap_or(1)
}

impl Poly {
    pub fn constant(value: i64) -> Poly {
        Poly::term(Monomial::new(), value)
    }

    pub fn atom(atom: AtomId) -> Poly {
        Poly::term(Monomial::from_slice(&[atom]), 1)
    }

    pub fn term(monomial: Monomial, weight: i64) -> Poly {
        Poly(if weight == 0 { Vec::new() } else { vec![(monomial, weight)] })
    }

    pub fn terms(&self) -> &[(Monomial, i64)] {
        &self.0
    }

    fn collect(mut terms: Vec<(Monomial, i64)>) -> Option<Poly> {
        terms.sort();
        let mut merged: Vec<(Monomial, i64)> = Vec::with_capacity(terms.len());
        for (monomial, weight) in terms {
            match merged.last_mut() {
                Some((last, total)) if *last == monomial => *total = total.checked_add(weight)?,
                _ => merged.push((monomial, weight)),
            }
        }
        merged.retain(|(_, weight)| *weight != 0);
        merged.iter().all(|(_, weight)| *weight != i64::MIN).then_some(Poly(merged))
    }

    pub fn as_constant(&self) -> Option<i64> {
        self.0.iter().all(|(monomial, _)| monomial.is_empty()).then(|| self.offset())
    }

    pub fn as_atom(&self) -> Option<AtomId> {
        match &self.0[..] {
            [(monomial, 1)] if monomial.len() == 1 => Some(monomial[0]),
            _ => None,
        }
    }

    pub fn is_zero(&self) -> bool {
        self.0.is_empty()
    }

    /// The constant term.
    pub fn offset(&self) -> i64 {
        self.0.first().filter(|(monomial, _)| monomial.is_empty()).map_or(0, |(_, weight)| *weight)
    }

    pub fn weight(&self, monomial: &[AtomId]) -> i64 {
        self.0.iter().find(|(known, _)| known[..] == *monomial).map_or(0, |(_, weight)| *weight)
    }

    pub fn atoms(&self) -> impl Iterator<Item = AtomId> {
        self.0.iter().flat_map(|(monomial, _)| monomial.iter().copied())
    }

    pub fn add(&self, other: &Poly) -> Option<Poly> {
        self.merged(&other.0, 1)
    }

    pub fn sub(&self, other: &Poly) -> Option<Poly> {
        self.merged(&other.0, -1)
    }

    pub fn plus(&self, value: i64) -> Option<Poly> {
        self.merged(&[(Monomial::new(), 1)], value)
    }

    pub fn scale(&self, factor: i64) -> Option<Poly> {
        Poly::default().merged(&self.0, factor)
    }

    /// Adds a multiple of sorted terms.
    fn merged(&self, more: &[(Monomial, i64)], factor: i64) -> Option<Poly> {
        // `from_slice` copies at once, and `clone` atom by atom.
        let copy = |(monomial, weight): &(Monomial, i64)| (Monomial::from_slice(monomial), *weight);
        let (mut terms, mut own) = (Vec::with_capacity(self.0.len() + more.len()), self.0.iter().peekable());
        for (monomial, weight) in more {
            while let Some(earlier) = own.next_if(|(known, _)| known < monomial) {
                terms.push(copy(earlier));
            }
            let known = own.next_if(|(known, _)| known == monomial).map_or(0, |(_, weight)| *weight);
            match weight.checked_mul(factor)?.checked_add(known)? {
                i64::MIN => return None,
                0 => {}
                total => terms.push((Monomial::from_slice(monomial), total)),
            }
        }
        terms.extend(own.map(copy));
        Some(Poly(terms))
    }

    pub fn mul(&self, other: &Poly) -> Option<Poly> {
        match (self.as_constant(), other.as_constant()) {
            (_, Some(factor)) => return self.scale(factor),
            (Some(factor), _) => return other.scale(factor),
            _ => {}
        }
        if self.0.len() * other.0.len() > MAX_TERMS && self.0.len().min(other.0.len()) > 1 {
            return None;
        }
        let mut terms = Vec::with_capacity(self.0.len() * other.0.len());
        for (left, left_weight) in &self.0 {
            for (right, right_weight) in &other.0 {
                let mut monomial: Monomial = left.iter().chain(right).copied().collect();
                monomial.sort_unstable();
                terms.push((monomial, left_weight.checked_mul(*right_weight)?));
            }
        }
        Poly::collect(terms)
    }

    /// Splits into `(quotient, rest)`, where the quotient gathers the terms that are multiples of the divisor.
    pub fn extract(&self, monomial: &[AtomId], weight: i64) -> (Poly, Poly) {
        let (mut quotient, mut rest) = (Vec::new(), Vec::new());
        for term in &self.0 {
            let mut remaining = Monomial::from_slice(&term.0);
            let has_atoms = monomial.iter().all(|atom| {
                remaining.iter().position(|known| known == atom).map(|found| remaining.remove(found)).is_some()
            });
            match term.1.checked_div(weight) {
                Some(share) if has_atoms && share * weight == term.1 => quotient.push((remaining, share)),
                _ => rest.push(term.clone()),
            }
        }
        quotient.sort();
        (Poly(quotient), Poly(rest))
    }

    /// Like [`extract`](Self::extract), for any divisor.
    pub fn divide(&self, divisor: &Poly) -> Option<(Poly, Poly)> {
        let (leading, weight) = divisor.0.iter().max_by_key(|(monomial, _)| monomial.len())?;
        let (quotient, _) = self.extract(leading, *weight);
        let rest = self.sub(&quotient.mul(divisor)?)?;
        Some((quotient, rest))
    }

    /// The quotient, if the division is exact term by term.
    pub fn exact_div(&self, divisor: &Poly) -> Option<Poly> {
        self.divide(divisor).filter(|(_, rest)| rest.is_zero()).map(|(quotient, _)| quotient)
    }

    /// Puts `value` in place of an atom that occurs at most once per term.
    pub fn replace(&self, atom: AtomId, value: &Poly) -> Option<Poly> {
        let (factor, rest) = self.extract(&[atom], 1);
        rest.add(&factor.mul(value)?)
    }

    /// The greatest common divisor of the weights, the constant term aside.
    pub fn stride(&self) -> i64 {
        self.0.iter().filter(|(monomial, _)| !monomial.is_empty()).fold(0, |stride, (_, weight)| gcd(stride, *weight))
    }
}
