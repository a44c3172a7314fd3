//! The calls that draw a choice at random. A trace records each decision, so that a replay makes the same.

use super::args::Args;
use super::handles::Handle;
use super::loops::drives;
use super::queries::query;
use super::scope::Scope;
use super::{Outcome, Path, Primitive, Schedule};
use crate::arith::present_value;
use crate::ir::invocation::Datum;
use crate::ir::tir::AxisKind;
use crate::ir::{Attr, PrimExpr};
use crate::validate::Refusal;

pub const ALL: &[Primitive] = &[
    query("sample_categorical", &["candidates", "probs", "decision"], "Draws one of some integers.", categorical),
    query(
        "sample_perfect_tile",
        &["loop", "n", "max_innermost_factor", "decision"],
        "Draws factors whose product is a loop's extent.",
        perfect_tile,
    ),
    query(
        "sample_partitioned_tile",
        &["loop", "n", "partition_pos", "innerpart_factor", "decision"],
        "Draws such factors, of which the inner ones make a multiple of a given number.",
        partitioned_tile,
    ),
    query("sample_compute_location", &["block", "decision"], "Draws a place for `compute_at`.", compute_location),
    query("get", &["rand_var_or_sref"], "Gives the number that a sample stands for.", |_, args| {
        args.int("rand_var_or_sref").map(Datum::from)
    }),
    query("seed", &["seed"], "Restarts the draws from a seed.", |schedule, args| {
        schedule.random = Random(args.int("seed")? as u64);
        Ok(Datum::NONE)
    }),
];

/// More factors than an extent can have primes are of no use.
const MOST_FACTORS: i64 = 64;

/// SplitMix64. Its draws are the same on every run, so that both lowerings of a definition get one program.
#[derive(Clone, Default)]
pub struct Random(u64);

impl Random {
    /// A number in `[0, 1)`.
    fn fraction(&mut self) -> f64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) >> 11) as f64 / (1u64 << 53) as f64
    }

    fn below(&mut self, count: usize) -> usize {
        (self.fraction() * count as f64) as usize
    }

    /// Deals the primes of `product` among `count` factors, of which the last stays within `limit`.
    fn factors(&mut self, mut product: i64, count: usize, limit: i64) -> Vec<i64> {
        let mut factors = vec![1; count];
        let mut divisor = 2;
        while product > 1 {
            if divisor > product / divisor || divisor > 1 << 20 {
                divisor = product;
            }
            if product % divisor == 0 {
                let choices = if factors[count - 1] * divisor > limit { count - 1 } else { count };
                factors[self.below(choices)] *= divisor;
                product /= divisor;
            } else {
                divisor += 1;
            }
        }
        factors
    }
}

fn decide(schedule: &mut Schedule, args: &Args, decision: Datum, result: Datum) -> Outcome {
    schedule.record(args.clone().with("decision", decision), &result);
    Ok(result)
}

fn categorical(schedule: &mut Schedule, args: &Args) -> Outcome {
    let candidates = args.ints("candidates")?;
    let weight = |prob: &Datum| match prob {
        Datum::Attr(Attr::Float(value) | Attr::Prim(PrimExpr::Float(value, _))) => Some(*value),
        other => other.as_int().map(|value| value as f64),
    };
    let weights: Option<Vec<f64>> =
        args.items("probs").iter().map(|prob| weight(prob).filter(|value| *value >= 0.0)).collect();
    let weights = weights.filter(|weights| weights.len() == candidates.len() && !weights.is_empty());
    let weights = weights.ok_or_else(|| args.needs("probs", "one probability for each candidate"))?;
    let mut left = schedule.random.fraction() * weights.iter().sum::<f64>();
    let drawn = weights.iter().position(|weight| {
        left -= weight;
        left < 0.0
    });
    let decision = args.int_or("decision", drawn.unwrap_or(0) as i64)?;
    let value = usize::try_from(decision).ok().and_then(|index| candidates.get(index));
    let value = *value.ok_or_else(|| args.needs("decision", "the index of a candidate"))?;
    let sample = schedule.add_handle(Handle::Sample(value));
    decide(schedule, args, decision.into(), sample)
}

/// Samples factors of a loop's extent, with `draw` unless the decision is given.
fn tile(schedule: &mut Schedule, args: &Args, draw: impl FnOnce(&mut Random, i64, usize) -> Vec<i64>) -> Outcome {
    let path = schedule.loop_at(args, "loop")?;
    let count = Some(args.int("n")?).filter(|count| (1..=MOST_FACTORS).contains(count));
    let count = count.ok_or_else(|| args.needs("n", &format!("a number from 1 to {MOST_FACTORS}")))? as usize;
    let mut factors: Vec<Option<i64>> = vec![Some(1); count];
    match present_value(&path.the_loop()?.range.extent).filter(|extent| *extent > 0) {
        None => factors[0] = None,
        Some(mut rest) => {
            let wanted = match args.get("decision") {
                Some(_) => args.ints("decision")?,
                None => draw(&mut schedule.random, rest, count),
            };
            if wanted.len() != count {
                return Err(args.needs("decision", "one number for each factor"));
            }
            // A decision taken for another extent is kept as far as it still divides.
            for (factor, wanted) in factors.iter_mut().zip(wanted).skip(1).rev() {
                let fitting = if wanted > 0 && rest % wanted == 0 { wanted } else { rest };
                (*factor, rest) = (Some(fitting), rest / fitting);
            }
            factors[0] = Some(rest);
        }
    }
    let decision = Datum::List(factors.iter().map(|factor| factor.unwrap_or(-1).into()).collect());
    let sample = |factor: Option<i64>| factor.map_or(Datum::NONE, |factor| schedule.add_handle(Handle::Sample(factor)));
    let samples = Datum::List(factors.into_iter().map(sample).collect());
    decide(schedule, args, decision, samples)
}

fn perfect_tile(schedule: &mut Schedule, args: &Args) -> Outcome {
    let limit = Some(args.int_or("max_innermost_factor", 16)?).filter(|limit| *limit > 0).unwrap_or(i64::MAX);
    tile(schedule, args, |random, extent, count| random.factors(extent, count, limit))
}

fn partitioned_tile(schedule: &mut Schedule, args: &Args) -> Outcome {
    let (position, unit) = (args.int_or("partition_pos", 0)?, args.int_or("innerpart_factor", 1)?);
    if !(0..args.int("n")?).contains(&position) || unit <= 0 {
        return Err(Refusal::misuse("`partition_pos` must be the index of a factor, and `innerpart_factor` positive"));
    }
    tile(schedule, args, |random, extent, count| {
        let unit = if extent % unit == 0 { unit } else { 1 };
        let (mut factors, position) = (random.factors(extent / unit, count, i64::MAX), position as usize);
        let shares = random.factors(unit, count - position, i64::MAX);
        factors[position..].iter_mut().zip(shares).for_each(|(factor, share)| *factor *= share);
        factors
    })
}

/// The decisions of `sample_compute_location` that name no loop. Any other is the position of a loop.
const INLINE: i64 = -2;
const STAY: i64 = -1;

/// The loops around a block's first consumer under which it may be worth computing, with their positions.
fn candidate_loops(block: &Path) -> Outcome<Vec<(usize, Path)>> {
    let scope = Scope::around(block)?;
    let mut loops = scope.consumers(block).first().map(|first| first.scope_loops()).unwrap_or_default();
    let is_spatial = |outer: &Path| drives(outer).iter().all(|(_, axis)| axis.kind == AxisKind::Spatial);
    let iterates = |(_, outer): &(usize, Path)| outer.stmt.as_loop().is_some_and(|own| !own.range.extent.is_one());
    // The innermost reduction loops are left to the consumer alone.
    loops.truncate(loops.iter().rposition(is_spatial).map_or(0, |last| last + 1));
    let mut rest = loops.into_iter().enumerate().filter(iterates).peekable();
    let mut candidates = Vec::new();
    // The outer band of spatial loops, and then the band of reduction loops inside it.
    for band_is_spatial in [true, false] {
        candidates.extend(std::iter::from_fn(|| rest.next_if(|(_, outer)| is_spatial(outer) == band_is_spatial)));
    }
    Ok(candidates)
}

fn compute_location(schedule: &mut Schedule, args: &Args) -> Outcome {
    let path = schedule.block_at(args, "block")?;
    let block = schedule.handle_on(&path, &path.stmt);
    let mut places = Vec::new();
    if schedule.clone().proves("compute_inline", [block.clone()]) {
        places.push((INLINE, Handle::Inline));
    }
    places.push((STAY, Handle::Root));
    for (position, outer) in candidate_loops(&path)? {
        let mut trial = schedule.clone();
        let place = trial.handle_on(&outer, &outer.stmt);
        if trial.proves("compute_at", [block.clone(), place, Datum::Attr(Attr::Bool(true))]) {
            places.push((position as i64, Handle::Loop(path.position, outer.the_loop()?.var.clone())));
        }
    }
    let drawn = places[schedule.random.below(places.len())].0;
    let wanted = args.int_or("decision", drawn)?;
    // A decision taken for another program falls back on the nearest place further out.
    let (decision, place) = places.into_iter().rfind(|(index, _)| *index <= wanted).unwrap_or((STAY, Handle::Root));
    let place = schedule.add_handle(place);
    decide(schedule, args, decision.into(), place)
}
