//! The part of a buffer that a region sweeps as loops run.

use super::context::{Frame, step_condition};
use crate::arith::{self, Analyzer, IterMap, IterReader};
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Loop, Range, Region};
use crate::ir::walk::uses_var;
use crate::ir::{BinOp, Buffer, DType, PrimExpr, Var};

/// Loops, and the conditions under which their body runs.
#[derive(Clone, Default)]
pub struct Sweep {
    /// Outermost first.
    pub loops: Vec<(Var, Range)>,
    pub conditions: Vec<PrimExpr>,
}

/// A box of which every element is touched, provided that the conditions hold.
pub struct Filled {
    pub ranges: Vec<Range>,
    pub conditions: Vec<PrimExpr>,
}

impl Sweep {
    pub fn of<'a>(loops: impl IntoIterator<Item = &'a Loop>) -> Sweep {
        let mut sweep = Sweep::default();
        for inner in loops {
            sweep.loops.push((inner.var.clone(), inner.range.clone()));
            sweep.conditions.extend(step_condition(inner));
        }
        sweep
    }

    /// Where a jump or a `while` decides whether the body runs, there is a condition of which nothing is known.
    pub fn of_frames<'a>(frames: impl IntoIterator<Item = &'a Frame>) -> Sweep {
        let mut sweep = Sweep::default();
        for frame in frames {
            match frame {
                Frame::Loop(var, range, _) => sweep.loops.push((var.clone(), range.clone())),
                Frame::Guard(holds) => sweep.conditions.extend(holds.conjuncts().into_iter().cloned()),
                Frame::While | Frame::MayBeSkipped => {
                    sweep.conditions.push(PrimExpr::Var(Var::generated("is_reached", DType::BOOL)));
                }
                _ => {}
            }
        }
        sweep
    }

    pub fn without_conditions(&self) -> Sweep {
        Sweep { loops: self.loops.clone(), conditions: Vec::new() }
    }

    pub fn varies(&self, var: &Var) -> bool {
        self.loops.iter().any(|(known, _)| known == var)
    }

    /// What is known in the body.
    pub fn analyzer(&self, context: &Analyzer) -> Analyzer {
        let mut analyzer = context.clone();
        self.loops.iter().for_each(|(var, range)| analyzer.bind(var, range));
        self.conditions.iter().for_each(|condition| analyzer.assume(condition));
        analyzer
    }

    /// Ranges as single indices, with one more loop for each that is wider.
    pub(super) fn elements(&self, ranges: &[Range]) -> (Vec<PrimExpr>, Vec<(Var, Range)>) {
        let mut loops = self.loops.clone();
        let element = |range: &Range| {
            if range.extent.is_one() {
                return range.min.clone();
            }
            let offset = Var::generated("offset", range.extent.dtype().settled());
            loops.push((offset.clone(), Range::up_to(range.extent.clone())));
            range.min.clone() + &offset
        };
        (ranges.iter().map(element).collect(), loops)
    }

    /// Like [`hull`](Self::hull), by interval arithmetic alone. It ignores the conditions.
    pub fn span(&self, context: &Analyzer, ranges: &[Range]) -> Vec<Option<Range>> {
        let mut analyzer = context.clone();
        self.loops.iter().for_each(|(var, range)| analyzer.bind(var, range));
        let varies = |var: &Var| self.varies(var);
        let span = |range: &Range| {
            if !uses_var(range, varies) {
                return Some(range.clone());
            }
            let first = analyzer.span(&range.min, &varies)?;
            if range.extent.is_one() {
                return Some(first);
            }
            let last = analyzer.span(&(range.end() - 1), &varies)?;
            Some(Range { extent: analyzer.simplify(&(last.end() - &first.min)), min: first.min })
        };
        ranges.iter().map(span).collect()
    }

    /// For each range, one that holds it in every iteration, if any can be found.
    pub fn hull(&self, context: &Analyzer, ranges: &[Range]) -> Vec<Option<Range>> {
        let (indices, loops) = self.elements(ranges);
        let mut reader = IterReader::new(context, &loops, &self.conditions).filter(|_| !self.conditions.is_empty());
        let bounded = |(index, span): (&PrimExpr, Option<Range>)| {
            let range = reader.as_mut().and_then(|reader| reader.range(index));
            range.or(span)
        };
        indices.iter().zip(self.span(context, ranges)).map(bounded).collect()
    }

    /// The hull of a region, with the whole dimension where none is found.
    pub fn region(&self, context: &Analyzer, region: &Region) -> Region {
        or_whole(region, self.hull(context, &region.ranges))
    }

    /// The map from the loops to these indices, if it only splits and fuses them.
    pub fn map(&self, context: &Analyzer, ranges: &[Range]) -> Option<IterMap> {
        let (indices, loops) = self.elements(ranges);
        IterMap::new(context, &indices, &loops, &self.conditions).ok().or_else(|| {
            // Outer loops may only come out of a division once it is simplified.
            let mut analyzer = Sweep { loops: loops.clone(), conditions: Vec::new() }.analyzer(context);
            let indices: Vec<PrimExpr> = indices.iter().map(|index| analyzer.simplify(index)).collect();
            IterMap::new(context, &indices, &loops, &self.conditions).ok()
        })
    }

    /// The elements that the ranges sweep, if they form a box.
    pub fn filled(&self, context: &Analyzer, ranges: &[Range]) -> Option<Filled> {
        let map = self.map(context, ranges).filter(IterMap::fills_box)?;
        let mut conditions = map.conditions().to_vec();
        conditions.extend(self.needed_to_run(context, ranges, &map));
        Some(Filled { ranges: map.ranges(), conditions })
    }

    /// An empty loop touches nothing. That needs a condition, unless it makes the box empty as well.
    fn needed_to_run(&self, context: &Analyzer, ranges: &[Range], map: &IterMap) -> Vec<PrimExpr> {
        let mut context = context.clone();
        let mut reaches = |extent: &PrimExpr, least: i64| match arith::present_value(extent) {
            Some(present) => present >= least,
            None => context.entails(&PrimExpr::binary(BinOp::Le, least, extent)),
        };
        let mut doubtful: Vec<&(Var, Range)> = self.loops.iter().collect();
        doubtful.retain(|(_, range)| !reaches(&range.extent, 1));
        if doubtful.is_empty() {
            return Vec::new();
        }
        let unspanned = map.undetermined();
        let negative: Vec<&Var> =
            doubtful.iter().filter(|(_, range)| !reaches(&range.extent, 0)).map(|(var, _)| var).collect();
        // The product of two negative extents is positive.
        let meets_another_negative = |var: &Var| {
            let mut indexed = ranges.iter().filter(|range| uses_var(*range, |used| used == var));
            negative.contains(&var)
                && indexed.any(|range| uses_var(range, |used| used != var && negative.contains(&used)))
        };
        doubtful.retain(|(var, _)| unspanned.contains(var) || meets_another_negative(var));
        doubtful.into_iter().map(|(_, range)| PrimExpr::literal(0).less(&range.extent)).collect()
    }

    /// An expression in the first iteration of every loop.
    pub fn at_start(&self, expr: &PrimExpr) -> PrimExpr {
        let mut first = Substitution::default();
        for (var, range) in &self.loops {
            let min = first.apply(&range.min);
            first.set(var, min);
        }
        first.apply(expr)
    }
}

pub fn points(indices: &[PrimExpr]) -> Vec<Range> {
    indices.iter().cloned().map(Range::point).collect()
}

/// The ranges as a region of the same buffer, with the whole dimension for each that is missing.
pub fn or_whole(region: &Region, ranges: Vec<Option<Range>>) -> Region {
    let whole = Region::whole(&region.buffer).ranges;
    let ranges = ranges.into_iter().zip(whole).map(|(range, all)| range.unwrap_or(all)).collect();
    Region { buffer: region.buffer.clone(), ranges }
}

pub fn encloses(analyzer: &mut Analyzer, outer: &Range, inner: &Range) -> bool {
    let mut is_ordered = |low: PrimExpr, high: PrimExpr| analyzer.entails(&PrimExpr::binary(BinOp::Le, low, high));
    is_ordered(outer.min.clone(), inner.min.clone()) && is_ordered(inner.end(), outer.end())
}

/// The smallest range that holds both.
pub fn union(analyzer: &mut Analyzer, one: &Range, other: &Range) -> Range {
    if crate::ir::equal::same(one, other) {
        return one.clone();
    }
    let min = analyzer.simplify(&one.min.clone().min(&other.min));
    let last = analyzer.simplify(&(one.end() - 1).max(other.end() - 1));
    Range { extent: analyzer.simplify(&(last + 1 - &min)), min }
}

/// The smallest region that holds all of these, which are of one buffer.
pub fn joined(analyzer: &mut Analyzer, regions: impl Iterator<Item = Region>) -> Option<Region> {
    regions.reduce(|all, more| {
        let ranges = all.ranges.iter().zip(&more.ranges).map(|(one, other)| union(analyzer, one, other)).collect();
        Region { ranges, ..all }
    })
}

/// Whether the ranges certainly lie inside the buffer.
pub fn is_in_bounds(analyzer: &mut Analyzer, buffer: &Buffer, ranges: &[Range]) -> bool {
    Region::whole(buffer).ranges.iter().zip(ranges).all(|(all, own)| encloses(analyzer, all, own))
}
