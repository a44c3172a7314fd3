//! Spells the canonical form for a reader: in the author's order where strides tie, with common sizes factored out.

use std::cmp::Reverse;

use super::analyzer::{Analyzer, Atom};
use super::constants;
use super::poly::{AtomId, Monomial, Poly, gcd};
use crate::ir::{BinOp, DType, PrimExpr, PrimKind, Var};

impl Analyzer {
    /// One for a caller that simplifies the insides of loads and calls itself.
    pub fn shallow() -> Analyzer {
        Analyzer { keeps_others: true, ..Analyzer::default() }
    }

    /// Like [`simplify`](Self::simplify) for an integer, but closer to what was written.
    pub fn tidy(&mut self, expr: &PrimExpr) -> PrimExpr {
        let poly = self.poly(expr);
        self.speller(&[expr], expr.dtype()).sum(&poly)
    }

    /// A comparison of integers as `<`, `<=`, `==` or `!=`, with no negative term and no common factor.
    pub fn tidy_comparison(&mut self, op: BinOp, left: &PrimExpr, right: &PrimExpr) -> Option<PrimExpr> {
        let (op, left, right) = match op {
            BinOp::Gt => (BinOp::Lt, right, left),
            BinOp::Ge => (BinOp::Le, right, left),
            _ => (op, left, right),
        };
        let dtype = PrimExpr::raw(BinOp::Sub, left.clone(), right.clone()).dtype();
        let mut excess = self.poly(left).sub(&self.poly(right))?;
        let op = match op {
            BinOp::Ne if self.interval(&excess).max == 0 => BinOp::Lt,
            BinOp::Ne if self.interval(&excess).min == 0 => {
                excess = excess.scale(-1)?;
                BinOp::Lt
            }
            _ => op,
        };
        while let Some(plainer) = self.plainer(op, &excess) {
            excess = plainer;
        }
        let side = |sign: i64| {
            let mut terms =
                excess.terms().iter().filter(|(atoms, weight)| !atoms.is_empty() && weight.signum() == sign);
            terms.try_fold(Poly::default(), |sum, (atoms, weight)| sum.add(&Poly::term(atoms.clone(), weight.abs())))
        };
        let (low, high, offset) = (side(1)?, side(-1)?, excess.offset());
        let (op, low, high) = match (op, offset) {
            (BinOp::Eq | BinOp::Ne, _) if low.is_zero() => (op, high, Poly::constant(offset)),
            _ if high.is_zero() => (op, low, Poly::constant(-offset)),
            _ if low.is_zero() => (op, Poly::constant(offset), high),
            (BinOp::Lt, -1) => (BinOp::Le, low, high),
            (BinOp::Le, 1) => (BinOp::Lt, low, high),
            (_, 1..) => (op, low.plus(offset)?, high),
            _ => (op, low, high.plus(-offset)?),
        };
        let speller = self.speller(&[left, right], dtype);
        Some(PrimExpr::binary(op, speller.sum(&low), speller.sum(&high)))
    }

    /// Something smaller that stands in the same relation to zero.
    fn plainer(&self, op: BinOp, excess: &Poly) -> Option<Poly> {
        let (offset, stride) = (excess.offset(), excess.stride());
        let varying = excess.plus(-offset)?;
        if stride > 1 {
            let share = match op {
                BinOp::Lt => offset.div_euclid(stride),
                BinOp::Le => -(-offset).div_euclid(stride),
                _ => (offset % stride == 0).then_some(offset / stride)?,
            };
            return varying.exact_div(&Poly::constant(stride))?.plus(share);
        }
        if let ([(atoms, sign)], BinOp::Lt | BinOp::Le) = (varying.terms(), op)
            && let [atom] = atoms[..]
            && let Atom::Op(BinOp::FloorDiv, dividend, divisor) = &self.atoms[atom as usize]
            && let Some(divisor @ 1..) = divisor.as_constant()
        {
            // The bound falls on the last of the dividends that give one quotient, or on the first.
            let last = if (op == BinOp::Le) == (*sign > 0) { divisor - 1 } else { 0 };
            return dividend.plus(-last)?.scale(*sign)?.plus(offset.checked_mul(divisor)?);
        }
        let scaled = varying.terms().iter().filter(|(_, weight)| weight.abs() > 1);
        let unit = scaled.fold(0, |unit, (_, weight)| gcd(unit, *weight));
        let (coarse, fine) = excess.extract(&[], unit);
        let spread = self.interval(&fine);
        (op == BinOp::Lt && unit > 1 && spread.min >= 0 && spread.max < unit).then_some(coarse)
    }

    fn speller(&mut self, written: &[&PrimExpr], dtype: DType) -> Speller<'_> {
        let (mut order, mut level) = (Vec::new(), written.to_vec());
        while !level.is_empty() {
            let mut operands = Vec::new();
            level.drain(..).for_each(|sum| leaves(sum, &mut operands));
            for operand in operands {
                order.extend(self.poly(operand).atoms());
                level.extend(operand.as_binary().into_iter().flat_map(|(_, left, right)| [left, right]));
            }
        }
        Speller { analyzer: self, order, dtype }
    }
}

/// The operands of a sum of products, from left to right.
fn leaves<'a>(expr: &'a PrimExpr, found: &mut Vec<&'a PrimExpr>) {
    match expr.kind() {
        Some(PrimKind::Binary(BinOp::Add | BinOp::Sub | BinOp::Mul, left, right)) => {
            leaves(left, found);
            leaves(right, found);
        }
        _ => found.push(expr),
    }
}

struct Speller<'a> {
    analyzer: &'a Analyzer,
    /// The atoms as the text has them.
    order: Vec<AtomId>,
    dtype: DType,
}

struct Term {
    value: PrimExpr,
    weight: i64,
    /// The constants that it divides by and takes the remainder of. Higher digits are written first.
    digits: (i64, i64),
    position: usize,
}

const ALL_DIGITS: (i64, i64) = (1, i64::MAX);

impl Speller<'_> {
    fn number(&self, value: i64) -> PrimExpr {
        if self.dtype.bits == 64 { PrimExpr::Int(value, self.dtype) } else { PrimExpr::literal(value) }
    }

    fn position(&self, atom: AtomId) -> usize {
        self.order.iter().position(|known| *known == atom).unwrap_or(usize::MAX)
    }

    fn is_bound(&self, var: &Var) -> bool {
        let atom = self.analyzer.atoms.get_index_of(&Atom::Var(var.clone()));
        self.analyzer.ranges.iter().any(|(bound, ..)| Some(*bound as usize) == atom)
    }

    fn sum(&self, poly: &Poly) -> PrimExpr {
        if let Some(extreme) = self.absorbed(poly) {
            return extreme;
        }
        let mut terms = self.terms(poly);
        terms.sort_by_key(|term| (Reverse((term.weight, term.digits)), term.position));
        let scaled = |term: &Term| constants::scaled(term.value.clone(), term.weight.abs(), |value| self.number(value));
        let (added, taken) = terms.split_at(terms.partition_point(|term| term.weight > 0));
        let offset = poly.offset();
        let (first, last) = if offset > 0 || added.is_empty() { (offset, 0) } else { (0, -offset) };
        let sum = added.iter().fold(self.number(0), |sum, term| sum + scaled(term)) + self.number(first);
        taken.iter().fold(sum, |sum, term| sum - scaled(term)) - self.number(last)
    }

    /// `a + max(b - a, c)` as `max(b, a + c)`, where that takes fewer terms.
    fn absorbed(&self, poly: &Poly) -> Option<PrimExpr> {
        poly.terms().iter().find_map(|(atoms, weight)| {
            let (&[atom], 1) = (&atoms[..], weight) else { return None };
            let Atom::Op(op @ (BinOp::Min | BinOp::Max), left, right) = &self.analyzer.atoms[atom as usize] else {
                return None;
            };
            let rest = poly.sub(&Poly::atom(atom))?;
            let (one, other) = (left.add(&rest)?, right.add(&rest)?);
            let count = |parts: &[&Poly]| parts.iter().map(|part| part.terms().len()).sum::<usize>();
            (count(&[&one, &other]) < count(&[left, right, &rest]))
                .then(|| PrimExpr::binary(*op, self.sum(&one), self.sum(&other)))
        })
    }

    fn terms(&self, poly: &Poly) -> Vec<Term> {
        let products = || poly.terms().iter().filter(|(atoms, weight)| atoms.len() > 1 && *weight > 0);
        let uses = |atom: &AtomId| products().filter(|(atoms, _)| atoms.contains(atom)).count();
        let common =
            products().flat_map(|(atoms, _)| atoms).copied().max_by_key(|atom| (uses(atom), self.position(*atom)));
        if let Some(atom) = common.filter(|atom| uses(atom) > 1) {
            let (factor, rest) = poly.extract(&[atom], 1);
            let weight = gcd(factor.stride(), factor.offset());
            let value = self.sum(&factor.extract(&[], weight).0) * self.atom(atom);
            let position = factor.atoms().map(|atom| self.position(atom)).min().unwrap_or(usize::MAX);
            return [Term { value, weight, digits: ALL_DIGITS, position }]
                .into_iter()
                .chain(self.terms(&rest))
                .collect();
        }
        let term = |(atoms, weight): &(Monomial, i64)| {
            let mut atoms = atoms.clone();
            // Loop variables read best before the sizes that scale them.
            atoms.sort_by_key(|atom| (!self.analyzer.mentions(*atom, &|var| self.is_bound(var)), self.position(*atom)));
            let value = atoms.iter().map(|atom| self.atom(*atom)).reduce(|product, atom| product * atom)?;
            let digits =
                if let [only] = atoms[..] { self.digits(only).map_or(ALL_DIGITS, |found| found.1) } else { ALL_DIGITS };
            Some(Term { value, weight: *weight, digits, position: self.position(atoms[0]) })
        };
        poly.terms().iter().filter_map(term).collect()
    }

    /// An atom as `source % upper // lower`.
    fn digits(&self, atom: AtomId) -> Option<(&Poly, (i64, i64))> {
        let split = |atom: AtomId| match &self.analyzer.atoms[atom as usize] {
            Atom::Op(op, source, by) if op.divides() => Some((*op, source, by.as_constant().filter(|by| *by > 0)?)),
            _ => None,
        };
        let (op, source, by) = split(atom)?;
        Some(match (op, source.as_atom().and_then(split)) {
            (BinOp::FloorMod, Some((BinOp::FloorDiv, source, lower))) => (source, (lower, lower.checked_mul(by)?)),
            (BinOp::FloorDiv, Some((BinOp::FloorMod, source, upper))) => (source, (by, upper)),
            (BinOp::FloorMod, _) => (source, (1, by)),
            _ => (source, (by, i64::MAX)),
        })
    }

    fn atom(&self, atom: AtomId) -> PrimExpr {
        let fits = |upper: i64| upper == i64::MAX || self.dtype.settled().wrap(upper) == upper;
        let expr = match (&self.analyzer.atoms[atom as usize], self.digits(atom)) {
            (_, Some((source, (lower, upper)))) if fits(upper) => {
                let source = self.sum(source);
                if upper == i64::MAX { source } else { source.floor_mod(self.number(upper)) }
                    .floor_div(self.number(lower))
            }
            (Atom::Var(var), _) => PrimExpr::from(var),
            (Atom::Op(op, left, right), _) => PrimExpr::binary(*op, self.sum(left), self.sum(right)),
            (Atom::Other(index), _) => self.analyzer.others[*index].clone(),
        };
        expr.coerce(self.dtype.settled())
    }
}
