//! Converts expressions to the canonical form and back, under known ranges and conditions.

use rustc_hash::FxHashMap;

use super::bounds::Interval;
use super::constants::scaled;
use super::poly::{AtomId, Monomial, Poly};
use crate::ir::tir::Range;
use crate::ir::walk::{Walker, any_prim};
use crate::ir::{Asserted, BinOp, Class, DType, PrimExpr, PrimKind, Var, equal};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Atom {
    Var(Var),
    /// `FloorDiv`, `FloorMod`, `Min` or `Max`.
    Op(BinOp, Poly, Poly),
    /// An expression that is only known to equal itself, by its position in `others`.
    Other(usize),
}

/// What is known at one place in a program.
#[derive(Clone, Default)]
pub struct Analyzer {
    pub(super) atoms: indexmap::IndexSet<Atom, rustc_hash::FxBuildHasher>,
    pub(super) others: Vec<PrimExpr>,
    /// Each bound variable with its first and last value, outermost first.
    pub(super) ranges: Vec<(AtomId, Poly, Poly)>,
    pub(super) limits: FxHashMap<AtomId, Interval>,
    /// Each of these is at least zero.
    pub(super) facts: Vec<Poly>,
    /// Loads, calls and the like are taken as they are, and not simplified inside.
    pub(super) keeps_others: bool,
}

/// Narrow and unsigned arithmetic wraps in ordinary use, so only these types are treated as mathematical integers.
pub fn is_index_type(dtype: DType) -> bool {
    dtype.is_scalar() && matches!((dtype.class, dtype.bits), (Class::Int | Class::HostInt, 32..) | (Class::Unknown, _))
}

impl Analyzer {
    /// Says that `var` lies in `range`, which therefore is not empty.
    pub fn bind(&mut self, var: &Var, range: &Range) {
        let atom = self.atom(Atom::Var(var.clone()));
        let (first, extent) = (self.poly(&range.min), self.poly(&range.extent));
        let Some((spare, last)) = extent.plus(-1).and_then(|spare| Some((spare.clone(), first.add(&spare)?))) else {
            return;
        };
        self.assume_nonnegative(spare);
        let limit = Interval { min: self.interval(&first).min, max: self.interval(&last).max };
        self.limits.insert(atom, limit);
        self.ranges.retain(|(bound, ..)| *bound != atom);
        self.ranges.push((atom, first, last));
    }

    /// Adds whatever linear facts a condition implies.
    pub fn assume(&mut self, condition: &PrimExpr) {
        for part in condition.conjuncts() {
            for fact in self.inequalities(part).unwrap_or_default() {
                self.assume_nonnegative(fact);
            }
        }
    }

    fn assume_nonnegative(&mut self, fact: Poly) {
        let mut varying = fact.terms().iter().filter(|(monomial, _)| !monomial.is_empty());
        match (varying.next(), varying.next()) {
            (None, _) => {}
            (Some((monomial, weight)), None) if monomial.len() == 1 => {
                let bound = fact.offset().div_euclid(weight.abs());
                let implied = if *weight > 0 { Interval::at_least(-bound) } else { Interval::at_most(bound) };
                let known = self.limits.entry(monomial[0]).or_insert(Interval::ALL);
                *known = known.intersect(implied);
            }
            _ => self.facts.push(fact),
        }
    }

    /// An integer comparison as expressions that are all at least zero exactly when it holds.
    pub(super) fn inequalities(&mut self, condition: &PrimExpr) -> Option<Vec<Poly>> {
        let (op, left, right) = match condition.kind()? {
            PrimKind::Not(inner) => {
                inner.as_binary().and_then(|(op, left, right)| Some((op.negated()?, left, right)))?
            }
            _ => condition.as_binary()?,
        };
        if !op.is_comparison() || !is_index_type(left.dtype()) || !is_index_type(right.dtype()) {
            return None;
        }
        let excess = self.poly(left).sub(&self.poly(right))?;
        let deficit = excess.scale(-1)?;
        Some(match op {
            BinOp::Ge => vec![excess],
            BinOp::Gt => vec![excess.plus(-1)?],
            BinOp::Le => vec![deficit],
            BinOp::Lt => vec![deficit.plus(-1)?],
            BinOp::Eq => vec![excess, deficit],
            _ => return None,
        })
    }

    /// Whether a condition always holds, or never.
    pub fn prove(&mut self, condition: &PrimExpr) -> Option<bool> {
        if let Some(value) = condition.as_int() {
            return Some(value != 0);
        }
        match condition.kind()? {
            PrimKind::Not(inner) => self.prove(inner).map(|holds| !holds),
            PrimKind::Binary(op @ (BinOp::And | BinOp::Or), left, right) => {
                let decisive = Some(*op == BinOp::Or);
                let sides = [self.prove(left), self.prove(right)];
                if sides.contains(&decisive) { decisive } else { sides[0].and(sides[1]) }
            }
            PrimKind::Binary(BinOp::Ne, left, right) => {
                self.prove(&PrimExpr::raw(BinOp::Eq, left.clone(), right.clone())).map(|equal| !equal)
            }
            _ => self.all_nonnegative(condition),
        }
    }

    fn all_nonnegative(&mut self, comparison: &PrimExpr) -> Option<bool> {
        let parts = self.inequalities(comparison)?;
        if parts.iter().all(|part| self.is_nonnegative(part)) {
            return Some(true);
        }
        let is_negative =
            |part: &Poly| part.scale(-1).and_then(|part| part.plus(-1)).is_some_and(|part| self.is_nonnegative(&part));
        parts.iter().any(is_negative).then_some(false)
    }

    pub fn equal(&mut self, left: &PrimExpr, right: &PrimExpr) -> Option<bool> {
        self.all_nonnegative(&PrimExpr::raw(BinOp::Eq, left.clone(), right.clone()))
    }

    /// Whether `left <= right` is certain.
    pub fn at_most(&mut self, left: &PrimExpr, right: &PrimExpr) -> bool {
        self.poly(right).sub(&self.poly(left)).is_some_and(|slack| self.is_nonnegative(&slack))
    }

    pub fn bounds(&mut self, expr: &PrimExpr) -> Interval {
        let poly = self.poly(expr);
        self.interval(&poly)
    }

    /// A tidy expression of the same value and type.
    pub fn simplify(&mut self, expr: &PrimExpr) -> PrimExpr {
        if !is_index_type(expr.dtype()) {
            return expr.descend(self).unwrap_or_else(|| expr.clone());
        }
        let poly = self.poly(expr);
        self.spell(&poly, expr.dtype())
    }

    /// The simplified expression, unless that is the longer one.
    pub fn shorten(&mut self, expr: &PrimExpr) -> PrimExpr {
        let simplified = self.simplify(expr);
        if super::size(&simplified) <= super::size(expr) { simplified } else { expr.clone() }
    }

    /// The conditions in their plainest form, without those that are certain or that the others imply.
    pub fn needed(&mut self, conditions: &[PrimExpr]) -> Vec<PrimExpr> {
        let mut needed: Vec<PrimExpr> = Vec::new();
        for condition in conditions.iter().flat_map(PrimExpr::conjuncts) {
            if !self.entails(condition) {
                let dtype = condition.as_binary().map_or(DType::INT32, |(_, left, _)| left.dtype().settled());
                let slack = self.inequalities(condition).filter(|sides| sides.len() == 1);
                needed.push(
                    slack.and_then(|slack| self.spell_nonnegative(&slack[0], dtype)).unwrap_or(condition.clone()),
                );
            }
        }
        for index in (0..needed.len()).rev() {
            let mut given = self.clone();
            needed.iter().enumerate().filter(|(other, _)| *other != index).for_each(|(_, other)| given.assume(other));
            if needed.len() > 1 && given.entails(&needed[index]) {
                needed.remove(index);
            }
        }
        needed
    }

    /// `slack >= 0` as a comparison with no negative term.
    fn spell_nonnegative(&self, slack: &Poly, dtype: DType) -> Option<PrimExpr> {
        // A bound on a quotient is one on its dividend.
        if let Some(atom) = slack.scale(-1)?.plus(slack.offset())?.as_atom()
            && let Atom::Op(BinOp::FloorDiv, dividend, divisor) = &self.atoms[atom as usize]
            && divisor.as_constant().is_some_and(|number| number > 0)
        {
            return self
                .spell_nonnegative(&divisor.scale(slack.offset().checked_add(1)?)?.sub(dividend)?.plus(-1)?, dtype);
        }
        let stride = slack.stride().max(1);
        let (mut above, mut below) = (Poly::default(), Poly::default());
        for (monomial, weight) in slack.terms().iter().filter(|(monomial, _)| !monomial.is_empty()) {
            let side = if *weight > 0 { &mut above } else { &mut below };
            *side = side.add(&Poly::term(monomial.clone(), weight.abs() / stride))?;
        }
        Some(match slack.offset().div_euclid(stride) {
            offset if below.is_zero() || offset < -1 => {
                PrimExpr::binary(BinOp::Le, self.spell(&below.plus(-offset)?, dtype), self.spell(&above, dtype))
            }
            offset => self.spell(&below, dtype).less(self.spell(&above.plus(offset)?.plus(1)?, dtype)),
        })
    }

    pub(super) fn atom(&mut self, atom: Atom) -> AtomId {
        self.atoms.insert_full(atom).0 as AtomId
    }

    pub(super) fn poly(&mut self, expr: &PrimExpr) -> Poly {
        self.expand(expr).unwrap_or_else(|| {
            let tidied = if self.keeps_others { None } else { expr.descend(self) };
            self.other(tidied.unwrap_or_else(|| expr.clone()))
        })
    }

    /// An expression as an atom.
    fn other(&mut self, expr: PrimExpr) -> Poly {
        // Unknown code may give another value each time.
        let repeatable = !any_prim(&expr, |part| matches!(part.kind(), Some(PrimKind::Opaque(_) | PrimKind::Call(..))));
        let known = self.others.iter().position(|other| repeatable && equal::same(other, &expr));
        let index = known.unwrap_or_else(|| {
            self.others.push(expr);
            self.others.len() - 1
        });
        Poly::atom(self.atom(Atom::Other(index)))
    }

    fn expand(&mut self, expr: &PrimExpr) -> Option<Poly> {
        let (op, left, right) = match expr {
            PrimExpr::Int(value, _) if *value != i64::MIN => return Some(Poly::constant(*value)),
            PrimExpr::Var(var) => return Some(Poly::atom(self.atom(Atom::Var(var.clone())))),
            _ if !is_index_type(expr.dtype()) => return None,
            _ => match expr.kind()? {
                PrimKind::Cast(inner) if is_index_type(inner.dtype()) && inner.dtype().bits <= expr.dtype().bits => {
                    return Some(self.poly(inner));
                }
                PrimKind::Host(_, Some(value), Asserted::PresentValue) => return Some(Poly::constant(*value)),
                PrimKind::Host(_, _, Asserted::MultipleOf(factor)) => {
                    return self.other(expr.clone().floor_div(*factor)).scale(*factor);
                }
                _ => expr.as_binary()?,
            },
        };
        let (left, right) = (self.poly(left), self.poly(right));
        match op {
            BinOp::Add => self.rejoin(left.add(&right)?),
            BinOp::Sub => self.rejoin(left.sub(&right)?),
            BinOp::Mul => left.mul(&right),
            BinOp::FloorDiv => self.floor_div(&left, &right),
            BinOp::FloorMod => self.floor_mod(&left, &right),
            BinOp::Div if self.is_nonnegative(&left) && self.is_nonnegative(&right) => self.floor_div(&left, &right),
            BinOp::Mod if self.is_nonnegative(&left) && self.is_nonnegative(&right) => self.floor_mod(&left, &right),
            BinOp::Min | BinOp::Max => self.extreme(op, left, right),
            _ => None,
        }
    }

    pub(super) fn extreme(&mut self, op: BinOp, left: Poly, right: Poly) -> Option<Poly> {
        let (smaller, larger) = if self.is_nonnegative(&right.sub(&left)?) {
            (left, right)
        } else if self.is_nonnegative(&left.sub(&right)?) {
            (right, left)
        } else {
            let swapped = Atom::Op(op, right.clone(), left.clone());
            let atom = if self.atoms.contains(&swapped) { swapped } else { Atom::Op(op, left, right) };
            return Some(Poly::atom(self.atom(atom)));
        };
        Some(if op == BinOp::Min { smaller } else { larger })
    }

    /// Spells a sum with its added terms first, the largest strides leading, and the constant last.
    pub(super) fn spell(&self, poly: &Poly, dtype: DType) -> PrimExpr {
        let number = |value: i64| match dtype.bits {
            64 => PrimExpr::Int(value, dtype),
            _ => PrimExpr::literal(value),
        };
        let mut terms: Vec<&(Monomial, i64)> = poly.terms().iter().collect();
        terms.sort_by_key(|(monomial, weight)| {
            (*weight < 0, monomial.is_empty(), std::cmp::Reverse((monomial.len(), weight.abs())))
        });
        if let Some(constant) = terms.iter().position(|(monomial, _)| monomial.is_empty()).filter(|at| *at > 0) {
            terms[constant..].rotate_left(1);
        }
        let mut sum: Option<PrimExpr> = None;
        for (monomial, weight) in terms {
            // Loop variables read best before the sizes that scale them.
            let mut atoms = monomial.clone();
            atoms.sort_by_key(|atom| !self.ranges.iter().any(|(bound, ..)| bound == atom));
            let product = atoms.iter().map(|atom| self.atom_expr(*atom, dtype)).reduce(|product, atom| product * atom);
            let term = |weight: i64| product.map_or(number(weight), |product| scaled(product, weight, number));
            sum = Some(match sum {
                None => term(*weight),
                Some(sum) if *weight < 0 => sum - term(-weight),
                Some(sum) => sum + term(*weight),
            });
        }
        sum.unwrap_or(number(0))
    }

    fn atom_expr(&self, atom: AtomId, dtype: DType) -> PrimExpr {
        let expr = match &self.atoms[atom as usize] {
            Atom::Var(var) => PrimExpr::from(var),
            Atom::Op(op, left, right) => PrimExpr::binary(*op, self.spell(left, dtype), self.spell(right, dtype)),
            Atom::Other(index) => self.others[*index].clone(),
        };
        expr.coerce(dtype.settled())
    }
}

/// Simplifies every integer expression inside a node.
impl Walker for Analyzer {
    fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
        expr.kind()?;
        Some(self.simplify(expr)).filter(|tidied| !equal::same(tidied, expr))
    }
}
