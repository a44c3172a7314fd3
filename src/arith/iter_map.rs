//! What can be said of index maps that only split and fuse loop variables: their image, their inverse, and which
//! loops they tell apart.

use super::affine::{Digits, Reader, Sum, is_one};
use super::analyzer::{Analyzer, Atom};
use super::poly::Poly;
use crate::ir::tir::Range;
use crate::ir::{BinOp, DType, PrimExpr, Var};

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

/// Values that each step through a range without gaps as the loops run, through their own parts of the loops.
pub struct IterMap {
    reader: Reader,
    loops: Vec<(Var, Range)>,
    values: Vec<(Sum, DType)>,
}

impl IterMap {
    pub fn new(
        context: &Analyzer,
        values: &[PrimExpr],
        loops: &[(Var, Range)],
        predicate: &[PrimExpr],
    ) -> Result<IterMap, NotAffine> {
        let mut reader = Reader::new(context, loops).ok_or(NotAffine::Overlap)?;
        reader.restrict(predicate).ok_or(NotAffine::Predicate)?;
        if reader.sources.iter().any(|source| source.has_gaps) {
            return Err(NotAffine::Predicate);
        }
        let read = |(index, value): (usize, &PrimExpr)| {
            let sum = reader.read(value).filter(|sum| sum.terms.iter().all(|(_, scale)| is_one(scale)));
            let sum = sum.filter(|_| reader.sources.iter().all(|source| !source.has_gaps));
            Ok((sum.ok_or(NotAffine::Value(index))?, value.dtype().settled()))
        };
        let values = values.iter().enumerate().map(read).collect::<Result<_, _>>()?;
        let map = IterMap { reader, loops: loops.to_vec(), values };
        let are_disjoint = |own: &Vec<Digits>| {
            let lies_below = |low: &Digits, high: &Digits| {
                !low.is_top && low.unit.mul(&low.extent).and_then(|top| high.unit.exact_div(&top)).is_some()
            };
            let mut pairs =
                own.iter().enumerate().flat_map(|(at, one)| own[at + 1..].iter().map(move |other| (one, other)));
            pairs.all(|(one, other)| lies_below(one, other) || lies_below(other, one))
        };
        if map.uses().iter().all(are_disjoint) { Ok(map) } else { Err(NotAffine::Overlap) }
    }

    /// The digits of each source that the values and the predicate depend on.
    fn uses(&self) -> Vec<Vec<Digits>> {
        let mut uses = vec![Vec::new(); self.reader.sources.len()];
        self.values
            .iter()
            .flat_map(|(sum, _)| &sum.terms)
            .for_each(|(digits, _)| uses[digits.source].push(digits.clone()));
        // Later sources are made of earlier ones.
        for (index, source) in self.reader.sources.iter().enumerate().rev() {
            if !uses[index].is_empty() || source.is_bounded {
                source.parts.iter().for_each(|(digits, _)| uses[digits.source].push(digits.clone()));
            }
        }
        uses
    }

    /// The range of each value.
    pub fn ranges(&self) -> Vec<Range> {
        self.values
            .iter()
            .map(|(sum, dtype)| self.reader.range(sum, *dtype).unwrap_or(Range::point(0.into())))
            .collect()
    }

    /// The parts of the predicate that do not depend on the loops. Where one fails, there are no values.
    pub fn conditions(&self) -> &[PrimExpr] {
        &self.reader.conditions
    }

    /// Whether the values reach every point of the box of their ranges.
    pub fn fills_box(&self) -> bool {
        self.uses().iter().zip(&self.reader.sources).all(|(own, source)| match &own[..] {
            [] => true,
            [only] if only.is_top => true,
            [only]
                if !source.is_shifted
                    && only.unit.mul(&only.extent).is_some_and(|reach| {
                        source.extent.sub(&reach).is_some_and(|rest| self.reader.analyzer.is_nonnegative(&rest))
                    }) =>
            {
                true
            }
            _ => {
                !source.is_shifted
                    && own.iter().all(|digits| {
                        let period =
                            if digits.is_top { Some(digits.unit.clone()) } else { digits.unit.mul(&digits.extent) };
                        period.and_then(|period| source.extent.exact_div(&period)).is_some()
                    })
            }
        })
    }

    /// The loops in which two iterations may differ although they give the same values.
    pub fn undetermined(&self) -> Vec<Var> {
        self.reader.undetermined(self.values.iter().map(|(sum, _)| sum))
    }

    /// Whether no two iterations give the same values.
    pub fn is_injective(&self) -> bool {
        self.undetermined().is_empty()
    }

    /// Each loop's variable in terms of the values, if the map is injective.
    pub fn inverse(&self, values: &[PrimExpr]) -> Option<Vec<PrimExpr>> {
        if !self.is_injective() {
            return None;
        }
        let dtype =
            self.loops.iter().map(|(var, _)| var.dtype()).max_by_key(|dtype| dtype.bits).unwrap_or(DType::INT32);
        let spell = |poly: &Poly| self.reader.spell(poly, dtype);
        let mut found: Vec<Vec<(&Poly, PrimExpr)>> = vec![Vec::new(); self.reader.sources.len()];
        for ((sum, _), value) in self.values.iter().zip(values) {
            for (digits, _) in &sum.terms {
                found[digits.source].push((&digits.unit, value.clone() - spell(&sum.base)));
            }
        }
        let total = |mut digits: Vec<(&Poly, PrimExpr)>| {
            digits.sort_by_key(|(unit, _)| std::cmp::Reverse(unit.as_constant().unwrap_or(i64::MAX)));
            digits.into_iter().map(|(unit, value)| value * spell(unit)).reduce(|sum, term| sum + term)
        };
        for (index, source) in self.reader.sources.iter().enumerate().skip(self.reader.loops.len()).rev() {
            let Some(value) = total(std::mem::take(&mut found[index])) else { continue };
            for (position, (digits, scale)) in source.parts.iter().enumerate() {
                let part = match scale.as_constant() {
                    Some(-1) => spell(&source.offset) - &value,
                    _ if source.offset.offset() < 0 => {
                        (value.clone() + spell(&source.offset.scale(-1)?)).floor_div(spell(scale))
                    }
                    _ => (value.clone() - spell(&source.offset)).floor_div(spell(scale)),
                };
                let is_top = position + 1 == source.parts.len();
                found[digits.source]
                    .push((&digits.unit, if is_top { part } else { part.floor_mod(spell(&digits.extent)) }));
            }
        }
        let solved = |(var, range): &(Var, Range)| match self.reader.loops.iter().position(|(known, _)| known == var) {
            Some(index) => Some(total(std::mem::take(&mut found[index]))? + &range.min),
            None => {
                let is_bare = |(sum, dtype): &(Sum, DType)| {
                    sum.terms.is_empty() && self.reader.analyzer.spell(&sum.base, *dtype).as_var() == Some(var)
                };
                Some(self.values.iter().position(is_bare).map_or(range.min.clone(), |index| values[index].clone()))
            }
        };
        self.loops.iter().map(solved).collect()
    }
}

impl Reader {
    fn range(&self, sum: &Sum, dtype: DType) -> Option<Range> {
        let extent = match sum.terms.first() {
            Some((digits, scale)) => digits.extent.plus(-1)?.mul(scale)?.plus(1)?,
            None => Poly::constant(1),
        };
        Some(Range { min: self.spell(&sum.base, dtype), extent: self.spell(&extent, dtype) })
    }

    /// The loops that cannot be worked out from the values of these sums of one term.
    fn undetermined<'a>(&'a self, sums: impl Iterator<Item = &'a Sum>) -> Vec<Var> {
        let mut told: Vec<Vec<&Digits>> = vec![Vec::new(); self.sources.len()];
        sums.flat_map(|sum| &sum.terms).for_each(|(digits, _)| told[digits.source].push(digits));
        let mut known = vec![false; self.sources.len()];
        for (index, source) in self.sources.iter().enumerate().rev() {
            let lowest = told[index].iter().find(|digits| is_one(&digits.unit));
            let mut chain = std::iter::successors(lowest, |low| {
                let unit = low.unit.mul(&low.extent)?;
                told[index].iter().find(|digits| digits.unit == unit)
            });
            known[index] = chain.by_ref().take(told[index].len()).any(|digits| digits.is_top);
            if known[index] && !source.has_repeats {
                source.parts.iter().for_each(|(digits, _)| told[digits.source].push(digits));
            }
        }
        self.loops.iter().zip(known).filter(|(_, known)| !known).map(|((var, _), _)| var.clone()).collect()
    }

    /// A sum as it is written, with no division taken apart.
    fn written(&mut self, sum: &Sum) -> Option<Poly> {
        sum.terms.iter().try_fold(sum.base.clone(), |total, (digits, scale)| {
            let source = &self.sources[digits.source];
            let mut value = match self.loops.get(digits.source).cloned() {
                Some((var, range)) => self.analyzer.poly(&PrimExpr::Var(var)).sub(&self.analyzer.poly(&range.min))?,
                None => self.written(&Sum { terms: source.parts.clone(), base: source.offset.clone() })?,
            }
            .add(&digits.idle)?;
            if !digits.is_top {
                value =
                    Poly::atom(self.analyzer.atom(Atom::Op(BinOp::FloorMod, value, digits.unit.mul(&digits.extent)?)));
            }
            if !is_one(&digits.unit) {
                value = Poly::atom(self.analyzer.atom(Atom::Op(BinOp::FloorDiv, value, digits.unit.clone())));
            }
            total.add(&value.mul(scale)?)
        })
    }
}

/// Reads values one by one, using as much of the predicate as it can.
pub struct IterReader(Reader);

impl IterReader {
    /// `None` if the range of one loop depends on another.
    pub fn new(context: &Analyzer, loops: &[(Var, Range)], predicate: &[PrimExpr]) -> Option<IterReader> {
        let mut reader = Reader::new(context, loops)?;
        reader.restrict(predicate);
        Some(IterReader(reader))
    }

    /// A range that holds all of a value.
    pub fn range(&mut self, value: &PrimExpr) -> Option<Range> {
        let sum = self.0.read(value)?;
        self.0.range(&sum, value.dtype().settled())
    }

    /// A value in its plainest form that still shows which splits and fusions it is made of.
    pub fn respelled(&mut self, value: &PrimExpr) -> Option<PrimExpr> {
        let sum = self.0.sum(value)?;
        let written = self.0.written(&sum)?;
        Some(self.0.analyzer.spell(&written, value.dtype()))
    }

    /// The loops in which two iterations may differ although they give the same values.
    pub fn undetermined(&mut self, values: &[PrimExpr]) -> Vec<Var> {
        let sums: Vec<Sum> = values.iter().filter_map(|value| self.0.read(value)).collect();
        self.0.undetermined(sums.iter())
    }
}
