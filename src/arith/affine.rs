//! Recognises index maps that only split and fuse loop variables.

use super::analyzer::Analyzer;
use super::poly::Poly;
use crate::ir::tir::Range;
use crate::ir::walk::{any_prim, uses_var};
use crate::ir::{BinOp, PrimExpr, PrimKind, Var};

/// What keeps a map from being made of splits and fusions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotAffine {
    /// The value at this position is not a gapless combination of loops.
    Value(usize),
    /// The predicate is not a conjunction of bounds on such combinations.
    Predicate,
    /// Some part of a loop is used in two ways.
    Overlap,
}

/// Checks that `values` reach every point of a box as the loops run under `predicate`, each through its own parts
/// of the loops.
pub fn check_affine(
    values: &[PrimExpr],
    loops: &[(Var, Range)],
    predicate: Option<&PrimExpr>,
) -> Result<(), NotAffine> {
    let mut map = Map { analyzer: Analyzer::default(), loops, sources: Vec::new() };
    for (var, range) in loops {
        map.analyzer.bind(var, range);
        let extent = map.analyzer.poly(&range.extent);
        map.sources.push(Source { parts: Vec::new(), extent, is_bounded: false });
    }
    if loops.iter().any(|(_, range)| map.varies(&range.min) || map.varies(&range.extent)) {
        return Err(NotAffine::Overlap);
    }
    let mut bounds = predicate.map_or(Vec::new(), PrimExpr::conjuncts);
    // A bound on an inner sum shapes the sums around it.
    bounds.sort_by_cached_key(|bound| map.analyzer.inequalities(bound).map_or(0, |sides| sides[0].terms().len()));
    bounds.into_iter().try_for_each(|bound| map.restrict(bound)).ok_or(NotAffine::Predicate)?;
    let mut used = Vec::new();
    for (index, value) in values.iter().enumerate() {
        let (terms, _) = map.sum(value).ok_or(NotAffine::Value(index))?;
        if !terms.is_empty() {
            let (digits, scale) = map.fuse(terms).ok_or(NotAffine::Value(index))?;
            if scale.as_constant() != Some(1) {
                return Err(NotAffine::Value(index));
            }
            used.push(digits);
        }
    }
    if map.are_disjoint(used) { Ok(()) } else { Err(NotAffine::Overlap) }
}

/// `source // unit % extent`
#[derive(Clone, PartialEq)]
struct Digits {
    source: usize,
    unit: Poly,
    extent: Poly,
}

/// Digits with their scale.
type Term = (Digits, Poly);

/// A loop, or a fusion of parts of other sources.
struct Source {
    /// Smallest scale first. Empty for a loop.
    parts: Vec<Term>,
    extent: Poly,
    /// The predicate limits it, so its parts are no longer independent.
    is_bounded: bool,
}

struct Map<'a> {
    analyzer: Analyzer,
    loops: &'a [(Var, Range)],
    /// The loops come first.
    sources: Vec<Source>,
}

/// Undoes `x // d * d + x % d`, which fusing loops leaves in predicates.
fn rejoined(expr: &PrimExpr) -> PrimExpr {
    let divides = |expr: &PrimExpr| any_prim(expr, |part| part.as_binary().is_some_and(|(op, ..)| op.divides()));
    Some(super::simplify(expr)).filter(|simplified| !divides(simplified)).unwrap_or_else(|| expr.clone())
}

fn is_one(poly: &Poly) -> bool {
    poly.as_constant() == Some(1)
}

impl Map<'_> {
    fn varies(&self, expr: &PrimExpr) -> bool {
        uses_var(expr, |var| self.loops.iter().any(|(known, _)| known == var))
    }

    fn whole(&self, source: usize) -> Digits {
        Digits { source, unit: Poly::constant(1), extent: self.sources[source].extent.clone() }
    }

    /// An expression as scaled digits plus a part that does not vary.
    fn sum(&mut self, expr: &PrimExpr) -> Option<(Vec<Term>, Poly)> {
        if !self.varies(expr) {
            return Some((Vec::new(), self.analyzer.poly(expr)));
        }
        if let Some(index) = self.loops.iter().position(|(var, _)| Some(var) == expr.as_var()) {
            let terms = Some((self.whole(index), Poly::constant(1))).filter(|(digits, _)| !is_one(&digits.extent));
            return Some((terms.into_iter().collect(), self.analyzer.poly(&self.loops[index].1.min)));
        }
        if let Some(PrimKind::Cast(inner)) = expr.kind() {
            return self.sum(inner);
        }
        let (op, left, right) = expr.as_binary()?;
        let (left, right) = (self.sum(left)?, self.sum(right)?);
        match op {
            BinOp::Add => added(left, right),
            BinOp::Sub => added(left, scaled(right, &Poly::constant(-1))?),
            BinOp::Mul if right.0.is_empty() => scaled(left, &right.1),
            BinOp::Mul if left.0.is_empty() => scaled(right, &left.1),
            BinOp::FloorDiv | BinOp::FloorMod if right.0.is_empty() => self.split(op, left, &right.1),
            _ => None,
        }
    }

    fn split(&mut self, op: BinOp, (terms, base): (Vec<Term>, Poly), divisor: &Poly) -> Option<(Vec<Term>, Poly)> {
        let divides = op == BinOp::FloorDiv;
        let new_base = if divides { self.analyzer.floor_div(&base, divisor)? } else { Poly::default() };
        if terms.is_empty() {
            return Some((terms, if divides { new_base } else { self.analyzer.floor_mod(&base, divisor)? }));
        }
        let (digits, scale) = self.fuse(terms)?;
        let (width, scale) = match (divisor.exact_div(&scale), scale.exact_div(divisor)) {
            (Some(width), _) => (width, if divides { Poly::constant(1) } else { scale }),
            (_, Some(scale)) => return Some((if divides { vec![(digits, scale)] } else { Vec::new() }, new_base)),
            _ => return None,
        };
        // An offset that is no multiple of the divisor shifts the source, and may add one more quotient.
        let shift = self.analyzer.floor_mod(&base, divisor)?;
        let covered = digits.extent.add(&shift)?;
        let part = if divides {
            let extent = self.analyzer.floor_div(&covered.add(&width)?.plus(-1)?, &width)?;
            Digits { source: digits.source, unit: digits.unit.mul(&width)?, extent }
        } else if self.analyzer.is_nonnegative(&width.sub(&covered)?) {
            digits
        } else {
            Digits { extent: width, ..digits }
        };
        Some((if is_one(&part.extent) { Vec::new() } else { vec![(part, scale)] }, new_base))
    }

    /// Joins terms whose scales leave no gap into one source. Returns it with its scale.
    fn fuse(&mut self, mut terms: Vec<Term>) -> Option<Term> {
        for (_, scale) in &mut terms {
            // A reversed loop covers the same values.
            if scale.terms().iter().all(|(_, weight)| *weight < 0) {
                *scale = scale.scale(-1)?;
            }
        }
        terms.sort_by_key(|(digits, scale)| {
            (scale.terms().iter().map(|(atoms, weight)| (atoms.len(), *weight)).max(), digits.extent.as_constant())
        });
        let base = terms.first()?.1.clone();
        let mut rest: Vec<Term> =
            terms.into_iter().map(|(digits, scale)| Some((digits, scale.exact_div(&base)?))).collect::<Option<_>>()?;
        let (mut parts, mut extent) = (Vec::<Term>::new(), Poly::constant(1));
        while !rest.is_empty() {
            let scale = rest[0].1.clone();
            let digits = self.take_bounded(&mut rest).unwrap_or_else(|| rest.remove(0).0);
            if !self.analyzer.is_nonnegative(&extent.sub(&scale)?) {
                return None;
            }
            extent = extent.add(&digits.extent.plus(-1)?.mul(&scale)?)?;
            match parts.last_mut() {
                // Neighbouring digits of one source, put back together.
                Some((last, at))
                    if last.source == digits.source
                        && last.unit.mul(&last.extent)? == digits.unit
                        && at.mul(&last.extent)? == scale =>
                {
                    last.extent = last.extent.mul(&digits.extent)?
                }
                _ => parts.push((digits, scale)),
            }
        }
        if let [(only, _)] = &parts[..] {
            return Some((only.clone(), base));
        }
        let source = self.sources.iter().position(|source| source.parts == parts).unwrap_or_else(|| {
            self.sources.push(Source { parts, extent, is_bounded: false });
            self.sources.len() - 1
        });
        Some((self.whole(source), base))
    }

    /// Takes out the terms, starting with the first, that make up a source that the predicate bounds.
    fn take_bounded(&self, terms: &mut Vec<Term>) -> Option<Digits> {
        let scale = terms[0].1.clone();
        (0..self.sources.len()).rev().filter(|source| self.sources[*source].is_bounded).find_map(|source| {
            let wanted = self.leaves(source, &scale)?;
            (wanted.contains(&terms[0]) && wanted.iter().all(|term| terms.contains(term))).then(|| {
                terms.retain(|term| !wanted.contains(term));
                self.whole(source)
            })
        })
    }

    /// The terms of a bounded source as they appear in an expression.
    fn leaves(&self, source: usize, scale: &Poly) -> Option<Vec<Term>> {
        let mut leaves = Vec::new();
        for (digits, inner) in &self.sources[source].parts {
            let scale = inner.mul(scale)?;
            if self.sources[digits.source].is_bounded && *digits == self.whole(digits.source) {
                leaves.extend(self.leaves(digits.source, &scale)?);
            } else {
                leaves.push((digits.clone(), scale));
            }
        }
        Some(leaves)
    }

    fn restrict(&mut self, bound: &PrimExpr) -> Option<()> {
        if !self.varies(bound) {
            return bound.as_binary().is_none_or(|(op, ..)| op != BinOp::Or).then_some(());
        }
        let (slack, strict) = match bound.as_binary()? {
            (op @ (BinOp::Lt | BinOp::Le), low, high) | (op @ (BinOp::Gt | BinOp::Ge), high, low) => {
                (PrimExpr::raw(BinOp::Sub, rejoined(high), rejoined(low)), matches!(op, BinOp::Lt | BinOp::Gt))
            }
            _ => return None,
        };
        let (terms, base) = self.sum(&slack)?;
        if terms.is_empty() {
            return Some(());
        }
        let is_upper = terms.iter().all(|(_, scale)| scale.terms().iter().all(|(_, weight)| *weight < 0));
        let (digits, scale) = self.fuse(terms)?;
        let mut extent = digits.extent.clone();
        if is_upper {
            let limit = self.analyzer.floor_div(&base.plus(-i64::from(strict))?, &scale)?.plus(1)?;
            if !self.analyzer.is_nonnegative(&limit.sub(&extent)?) {
                extent = limit;
            }
        }
        if digits.source >= self.loops.len() && digits == self.whole(digits.source) {
            self.sources[digits.source].extent = extent;
            self.sources[digits.source].is_bounded = true;
        } else {
            self.sources.push(Source { parts: vec![(digits, Poly::constant(1))], extent, is_bounded: true });
        }
        Some(())
    }

    fn are_disjoint(&self, mut used: Vec<Digits>) -> bool {
        // Later sources are made of earlier ones.
        for (index, source) in self.sources.iter().enumerate().rev() {
            let own: Vec<&Digits> = used.iter().filter(|digits| digits.source == index).collect();
            let lies_below = |low: &Digits, high: &Digits| {
                low.unit.mul(&low.extent).and_then(|top| high.unit.exact_div(&top)).is_some()
            };
            for (position, first) in own.iter().enumerate() {
                if !own[position + 1..].iter().all(|second| lies_below(first, second) || lies_below(second, first)) {
                    return false;
                }
            }
            if !own.is_empty() || source.is_bounded {
                used.extend(source.parts.iter().map(|(digits, _)| digits.clone()));
            }
        }
        true
    }
}

fn added((mut terms, base): (Vec<Term>, Poly), (more, offset): (Vec<Term>, Poly)) -> Option<(Vec<Term>, Poly)> {
    for (digits, scale) in more {
        match terms.iter_mut().find(|(known, _)| *known == digits) {
            Some((_, known)) => *known = known.add(&scale)?,
            None => terms.push((digits, scale)),
        }
    }
    terms.retain(|(_, scale)| !scale.is_zero());
    Some((terms, base.add(&offset)?))
}

fn scaled((terms, base): (Vec<Term>, Poly), factor: &Poly) -> Option<(Vec<Term>, Poly)> {
    let terms = terms.into_iter().map(|(digits, scale)| Some((digits, scale.mul(factor)?))).collect::<Option<_>>()?;
    added((terms, base.mul(factor)?), (Vec::new(), Poly::default()))
}
