//! Reads index expressions as splits and fusions of loop variables.

use super::analyzer::Analyzer;
use super::poly::Poly;
use crate::ir::substitute::Substitution;
use crate::ir::tir::Range;
use crate::ir::walk::uses_var;
use crate::ir::{BinOp, DType, PrimExpr, PrimKind, Var};

/// `source // unit % extent`
#[derive(Clone)]
pub(super) struct Digits {
    pub source: usize,
    pub unit: Poly,
    pub extent: Poly,
    /// No digit of the source lies above, so the remainder takes nothing away.
    pub is_top: bool,
    /// Loops of one iteration that the text adds to the source. They only matter to its spelling.
    pub idle: Poly,
}

impl PartialEq for Digits {
    fn eq(&self, other: &Digits) -> bool {
        (self.source, &self.unit, &self.extent) == (other.source, &other.unit, &other.extent)
    }
}

/// Digits with their scale.
pub(super) type Term = (Digits, Poly);

/// Scaled digits, plus a part that does not vary.
#[derive(Clone, Default)]
pub(super) struct Sum {
    pub terms: Vec<Term>,
    pub base: Poly,
}

/// A loop counted from zero, or `offset` plus parts of other sources. It lies in `0..extent`.
#[derive(Default)]
pub(super) struct Source {
    /// Smallest scale first. Empty for a loop.
    pub parts: Vec<Term>,
    pub offset: Poly,
    pub extent: Poly,
    /// The predicate limits it, so its parts are no longer independent.
    pub is_bounded: bool,
    /// It starts above zero.
    pub is_shifted: bool,
    /// It skips values.
    pub has_gaps: bool,
    /// Its parts can give one value in several ways.
    pub has_repeats: bool,
}

pub(super) struct Reader {
    pub analyzer: Analyzer,
    /// Those of more than one iteration.
    pub loops: Vec<(Var, Range)>,
    /// The other loops, each with its one value. They stay in a sum's base, so that its spelling keeps them.
    units: Substitution,
    /// The loops come first.
    pub sources: Vec<Source>,
    /// The parts of the predicate that do not depend on the loops.
    pub conditions: Vec<PrimExpr>,
}

pub(super) fn is_one(poly: &Poly) -> bool {
    poly.as_constant() == Some(1)
}

fn is_negative(scale: &Poly) -> bool {
    scale.terms().iter().all(|(_, weight)| *weight < 0)
}

impl Sum {
    fn fixed(base: Poly) -> Sum {
        Sum { terms: Vec::new(), base }
    }

    fn of(digits: Digits, scale: Poly, base: Poly) -> Sum {
        if is_one(&digits.extent) { Sum::fixed(base) } else { Sum { terms: vec![(digits, scale)], base } }
    }

    fn scaled(self, factor: &Poly) -> Option<Sum> {
        let terms = self.terms.into_iter().filter(|_| !factor.is_zero());
        Some(Sum {
            terms: terms.map(|(digits, scale)| Some((digits, scale.mul(factor)?))).collect::<Option<_>>()?,
            base: self.base.mul(factor)?,
        })
    }
}

impl Reader {
    /// `None` if the range of one loop depends on another.
    pub fn new(context: &Analyzer, loops: &[(Var, Range)]) -> Option<Reader> {
        let mut reader = Reader {
            analyzer: context.clone(),
            loops: Vec::new(),
            units: Substitution::default(),
            sources: Vec::new(),
            conditions: Vec::new(),
        };
        for (var, range) in loops {
            reader.analyzer.bind(var, range);
            let extent = reader.analyzer.poly(&range.extent);
            if !is_one(&extent) {
                reader.loops.push((var.clone(), range.clone()));
                reader.sources.push(Source { extent, ..Source::default() });
            } else {
                let only = reader.units.apply(&range.min);
                reader.units.set(var, only);
            }
        }
        let depends = |(_, range): &(Var, Range)| reader.varies(&range.min) || reader.varies(&range.extent);
        (!loops.iter().any(depends)).then_some(reader)
    }

    /// Spells a value that does not vary, without the loops of one iteration.
    pub fn spell(&self, poly: &Poly, dtype: DType) -> PrimExpr {
        let spelled = self.analyzer.spell(poly, dtype);
        match uses_var(&spelled, |var| self.units.get(var).is_some()) {
            true => super::simplify(&self.units.clone().apply(&spelled)),
            false => spelled,
        }
    }

    fn varies(&self, expr: &PrimExpr) -> bool {
        uses_var(expr, |var| self.loops.iter().any(|(known, _)| known == var))
    }

    pub fn whole(&self, source: usize) -> Digits {
        let extent = self.sources[source].extent.clone();
        Digits { source, unit: Poly::constant(1), extent, is_top: true, idle: Poly::default() }
    }

    fn add_source(&mut self, source: Source) -> Digits {
        let is_same = |known: &Source| {
            !source.is_bounded && !known.is_bounded && known.parts == source.parts && known.offset == source.offset
        };
        let index = self.sources.iter().position(is_same).unwrap_or_else(|| {
            self.sources.push(source);
            self.sources.len() - 1
        });
        self.whole(index)
    }

    /// An expression as one term at most.
    pub fn read(&mut self, expr: &PrimExpr) -> Option<Sum> {
        let sum = self.sum(expr)?;
        if sum.terms.is_empty() {
            return Some(sum);
        }
        let (digits, scale, base) = self.fuse(sum)?;
        Some(Sum { terms: vec![(digits, scale)], base })
    }

    pub fn sum(&mut self, expr: &PrimExpr) -> Option<Sum> {
        if !self.varies(expr) {
            return Some(Sum::fixed(self.analyzer.poly(expr)));
        }
        if let Some(index) = self.loops.iter().position(|(var, _)| Some(var) == expr.as_var()) {
            let base = self.analyzer.poly(&self.loops[index].1.min);
            return Some(Sum::of(self.whole(index), Poly::constant(1), base));
        }
        if let Some(PrimKind::Cast(inner)) = expr.kind() {
            return super::analyzer::is_index_type(expr.dtype()).then(|| self.sum(inner))?;
        }
        let (op, left, right) = expr.as_binary()?;
        let (left, right) = (self.sum(left)?, self.sum(right)?);
        match op {
            BinOp::Add => self.added(left, right),
            BinOp::Sub => self.added(left, right.scaled(&Poly::constant(-1))?),
            BinOp::Mul if right.terms.is_empty() => left.scaled(&right.base),
            BinOp::Mul if left.terms.is_empty() => right.scaled(&left.base),
            BinOp::FloorDiv | BinOp::FloorMod if right.terms.is_empty() && !is_negative(&right.base) => {
                self.split(op == BinOp::FloorDiv, left, &right.base)
            }
            _ => None,
        }
    }

    fn added(&mut self, mut sum: Sum, more: Sum) -> Option<Sum> {
        for (digits, scale) in more.terms {
            match sum.terms.iter_mut().find(|(known, _)| *known == digits) {
                Some((_, known)) => *known = known.add(&scale)?,
                None => sum.terms.push((digits, scale)),
            }
        }
        sum.terms.retain(|(_, scale)| !scale.is_zero());
        // Neighbouring digits of one source are put back together.
        let follows = |(low, at): &Term, (high, scale): &Term| {
            low.source == high.source
                && !low.is_top
                && low.unit.mul(&low.extent).as_ref() == Some(&high.unit)
                && at.mul(&low.extent).as_ref() == Some(scale)
        };
        let pairs = |count: usize| (0..count).flat_map(move |low| (0..count).map(move |high| (low, high)));
        while let Some((low, high)) =
            pairs(sum.terms.len()).find(|(low, high)| low != high && follows(&sum.terms[*low], &sum.terms[*high]))
        {
            let (upper, lower) = (sum.terms[high].0.clone(), &mut sum.terms[low].0);
            lower.is_top = upper.is_top;
            lower.extent = match upper.is_top {
                true => self.ceil_div(&self.sources[lower.source].extent.clone(), &lower.unit)?,
                false => lower.extent.mul(&upper.extent)?,
            };
            sum.terms.remove(high);
        }
        Some(Sum { terms: sum.terms, base: sum.base.add(&more.base)? })
    }

    fn ceil_div(&mut self, dividend: &Poly, divisor: &Poly) -> Option<Poly> {
        dividend.exact_div(divisor).or_else(|| self.analyzer.floor_div(&dividend.add(divisor)?.plus(-1)?, divisor))
    }

    fn split(&mut self, divides: bool, sum: Sum, divisor: &Poly) -> Option<Sum> {
        let (mut digits, scale, base) = match sum.terms.is_empty() {
            true if divides => return self.analyzer.floor_div(&sum.base, divisor).map(Sum::fixed),
            true => return self.analyzer.floor_mod(&sum.base, divisor).map(Sum::fixed),
            false => self.fuse(sum)?,
        };
        let (quotient, mut shift) =
            (self.analyzer.floor_div(&base, divisor)?, self.analyzer.floor_mod(&base, divisor)?);
        let width = match (divisor.exact_div(&scale), scale.exact_div(divisor)) {
            (_, Some(scale)) if divides => return Some(Sum::of(digits, scale, quotient)),
            (_, Some(_)) => return Some(Sum::fixed(shift)),
            (width, None) => width?,
        };
        let known = self.analyzer.interval(&shift);
        if known.min == known.max && is_one(&scale) {
            digits.idle = digits.idle.add(&shift.plus(-known.min)?.mul(&digits.unit)?)?;
            shift = Poly::constant(known.min);
        }
        let covered = digits.extent.add(&shift)?;
        if !divides && self.analyzer.is_nonnegative(&divisor.sub(&covered.plus(-1)?.mul(&scale)?)?.plus(-1)?) {
            return Some(Sum::of(digits, scale, shift));
        }
        if !shift.is_zero() || !digits.is_top && digits.extent.exact_div(&width).is_none() {
            let (is_shifted, parts) = (!shift.is_zero(), vec![(digits, Poly::constant(1))]);
            if is_shifted && !is_one(&scale) {
                return None;
            }
            digits = self.add_source(Source { parts, offset: shift, extent: covered, is_shifted, ..Source::default() });
        }
        Some(if divides {
            let (unit, extent) = (digits.unit.mul(&width)?, self.ceil_div(&digits.extent, &width)?);
            Sum::of(Digits { unit, extent, ..digits }, Poly::constant(1), quotient)
        } else {
            Sum::of(Digits { extent: width, is_top: false, ..digits }, scale, Poly::default())
        })
    }

    /// A falling term as a rising one, and what that adds to the base.
    fn reversed(&mut self, (digits, scale): Term) -> Option<(Term, Poly)> {
        let (last, extent) = (digits.extent.plus(-1)?, digits.extent.clone());
        let (parts, lowest) = (vec![(digits, Poly::constant(-1))], last.mul(&scale)?);
        Some(((self.add_source(Source { parts, offset: last, extent, ..Source::default() }), scale.scale(-1)?), lowest))
    }

    /// Joins the terms into one source. Returns it with its scale and the new base.
    fn fuse(&mut self, sum: Sum) -> Option<(Digits, Poly, Poly)> {
        if sum.terms.iter().all(|(_, scale)| is_negative(scale)) {
            let (digits, scale, base) = self.fuse(sum.scaled(&Poly::constant(-1))?)?;
            let ((digits, scale), lowest) = self.reversed((digits, scale.scale(-1)?))?;
            return Some((digits, scale, lowest.sub(&base)?));
        }
        let (mut terms, mut base) = (Vec::new(), sum.base);
        for term in sum.terms {
            let (term, lowest) = if is_negative(&term.1) { self.reversed(term)? } else { (term, Poly::default()) };
            base = base.add(&lowest)?;
            terms.push(term);
        }
        terms.sort_by_key(|(digits, scale)| {
            (scale.terms().iter().map(|(atoms, weight)| (atoms.len(), *weight)).max(), digits.extent.as_constant())
        });
        let least = terms.first()?.1.clone();
        let mut fused = Source { extent: Poly::constant(1), ..Source::default() };
        while !terms.is_empty() {
            let scale = terms[0].1.exact_div(&least)?;
            let (digits, offset) =
                self.take_bounded(&mut terms).unwrap_or_else(|| (terms.remove(0).0, Poly::default()));
            base = base.sub(&offset)?;
            let excess = fused.extent.sub(&scale)?;
            if !excess.is_zero() {
                fused.has_gaps |= !self.analyzer.is_nonnegative(&excess);
                fused.has_repeats |= !self.analyzer.is_nonnegative(&excess.scale(-1)?);
            }
            fused.extent = fused.extent.add(&digits.extent.plus(-1)?.mul(&scale)?)?;
            fused.parts.push((digits, scale));
        }
        let digits = if let [(only, _)] = &fused.parts[..] { only.clone() } else { self.add_source(fused) };
        Some((digits, least, base))
    }

    /// Takes out the terms, starting with the first, that make up a source that the predicate bounds. Returns it
    /// with the amount by which it exceeds them.
    fn take_bounded(&self, terms: &mut Vec<Term>) -> Option<(Digits, Poly)> {
        let scale = terms[0].1.clone();
        (0..self.sources.len()).rev().filter(|source| self.sources[*source].is_bounded).find_map(|source| {
            let wanted = self.leaves(source, &scale)?;
            (wanted.terms.contains(&terms[0]) && wanted.terms.iter().all(|term| terms.contains(term))).then(|| {
                terms.retain(|term| !wanted.terms.contains(term));
                (self.whole(source), wanted.base)
            })
        })
    }

    /// A scaled source as the terms that an expression would have.
    fn leaves(&self, source: usize, scale: &Poly) -> Option<Sum> {
        let mut sum = Sum::fixed(self.sources[source].offset.mul(scale)?);
        for (digits, inner) in &self.sources[source].parts {
            let scale = inner.mul(scale)?;
            let is_sum = self.sources[digits.source].parts.first().is_some_and(|(_, first)| is_one(first));
            if is_sum && *digits == self.whole(digits.source) {
                let inner = self.leaves(digits.source, &scale)?;
                sum.terms.extend(inner.terms);
                sum.base = sum.base.add(&inner.base)?;
            } else {
                sum.terms.push((digits.clone(), scale));
            }
        }
        Some(sum)
    }

    /// Narrows the sources to where a predicate holds. `None` if some part of it is no bound on one.
    pub fn restrict(&mut self, predicate: &[PrimExpr]) -> Option<()> {
        let mut bounds = Vec::new();
        let mut is_complete = true;
        for part in predicate.iter().flat_map(PrimExpr::conjuncts) {
            if !self.varies(part) {
                self.conditions.push(part.clone());
            } else if let Some(slack) = self.slack(part) {
                bounds.push((slack.terms.len(), part));
            } else {
                is_complete = false;
            }
        }
        // A bound on an inner sum shapes the sums around it.
        bounds.sort_by_key(|(terms, _)| *terms);
        for (_, bound) in bounds {
            is_complete &= self.bound(bound).is_some();
        }
        is_complete.then_some(())
    }

    /// A sum that is at least zero exactly when the comparison holds.
    fn slack(&mut self, comparison: &PrimExpr) -> Option<Sum> {
        let ((op @ (BinOp::Lt | BinOp::Le), low, high) | (op @ (BinOp::Gt | BinOp::Ge), high, low)) =
            comparison.as_binary()?
        else {
            return None;
        };
        let sum = self.sum(&PrimExpr::raw(BinOp::Sub, high.clone(), low.clone()))?;
        Some(Sum { base: sum.base.plus(-i64::from(matches!(op, BinOp::Lt | BinOp::Gt)))?, ..sum })
    }

    fn bound(&mut self, comparison: &PrimExpr) -> Option<()> {
        let slack = self.slack(comparison)?;
        if slack.terms.is_empty() {
            self.conditions.push(comparison.clone());
            return Some(());
        }
        let is_upper = slack.terms.iter().all(|(_, scale)| is_negative(scale));
        let (digits, scale, base) = self.fuse(if is_upper { slack.scaled(&Poly::constant(-1))? } else { slack })?;
        let (offset, extent) = if is_upper {
            let limit = self.analyzer.floor_div(&base.scale(-1)?, &scale)?.plus(1)?;
            (Poly::default(), self.analyzer.tightest(BinOp::Min, limit, digits.extent.clone())?)
        } else {
            let lowest = self.analyzer.floor_div(&base, &scale)?.scale(-1)?;
            let lowest = self.analyzer.tightest(BinOp::Max, lowest, Poly::default())?;
            (lowest.scale(-1)?, digits.extent.sub(&lowest)?)
        };
        let parts = vec![(digits, Poly::constant(1))];
        self.add_source(Source { parts, offset, extent, is_bounded: true, ..Source::default() });
        Some(())
    }
}
