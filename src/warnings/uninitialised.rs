//! Elements of a scratch buffer that are read before anything is written to them.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::interval::{Bounds, Intervals};
use super::proof::{Facts, Frame, about};
use super::walk::Access;
use super::{Fault, Witness};
use crate::arith::{self, Analyzer, Solution};
use crate::diagnostic::Rule;
use crate::ir::tir::{LoopKind, Range};
use crate::ir::walk::used_vars;
use crate::ir::{BinOp, Buffer, Origin, PrimExpr, Var, equal};
use crate::kernel::accesses::{renaming, same_element};
use crate::kernel::footprint::{Sweep, points};

/// A buffer with more accesses is only checked at the first iteration of each read.
const FEW: usize = 8;
/// The pairs of a read and a write that are looked at for one buffer.
const MOST_PAIRS: usize = 1 << 10;

struct Noted {
    indices: Vec<PrimExpr>,
    is_write: bool,
    origin: Origin,
    frames: Vec<Frame>,
    bounds: Option<Vec<Bounds>>,
    /// How often it runs, at most.
    count: i64,
}

#[derive(Default)]
struct Uses {
    /// In the order of the text.
    accesses: Vec<Noted>,
    /// Every mention, of which those beyond its accesses take its address.
    mentions: usize,
    is_exposed: bool,
}

#[derive(Default)]
pub struct Scratch(IndexMap<Buffer, Uses, FxBuildHasher>);

impl Scratch {
    pub fn allocate(&mut self, buffer: &Buffer) {
        self.0.entry(buffer.clone()).or_default().is_exposed |= buffer.data.is_some();
    }

    pub fn expose(&mut self, buffer: &Buffer) {
        self.0.get_mut(buffer).into_iter().for_each(|uses| uses.is_exposed = true);
    }

    pub fn mention(&mut self, buffer: &Buffer) {
        self.0.get_mut(buffer).into_iter().for_each(|uses| uses.mentions += 1);
    }

    pub fn note(&mut self, access: &Access, frames: &[Frame], intervals: &Intervals, may_be_skipped: bool) {
        if let Some(uses) = self.0.get_mut(access.buffer) {
            uses.is_exposed |= may_be_skipped;
            uses.accesses.push(Noted {
                indices: access.indices.to_vec(),
                is_write: access.is_write,
                origin: access.origin,
                frames: frames.to_vec(),
                bounds: access.indices.iter().map(|index| intervals.of(index)).collect(),
                count: frames.iter().fold(1, |count: i64, frame| match frame {
                    Frame::Loop(_, range, _) => {
                        count.saturating_mul(intervals.of(&range.extent).map_or(i64::MAX, |(_, most)| most))
                    }
                    _ => count,
                }),
            });
        }
    }

    pub fn check(&self, parameters: &FxHashSet<Var>) -> Vec<Fault> {
        let known = self.0.iter().filter(|(_, uses)| !uses.is_exposed && uses.mentions <= uses.accesses.len());
        known.filter_map(|(buffer, uses)| first_fault(buffer, &uses.accesses, parameters)).collect()
    }
}

fn first_fault(buffer: &Buffer, accesses: &[Noted], parameters: &FxHashSet<Var>) -> Option<Fault> {
    let writes: Vec<(usize, &Noted)> = accesses.iter().enumerate().filter(|(_, access)| access.is_write).collect();
    if writes.len() * (accesses.len() - writes.len()) > MOST_PAIRS {
        return None;
    }
    let mut reads = accesses.iter().enumerate().filter(|(_, access)| !access.is_write);
    reads.find_map(|(position, read)| {
        if writes
            .iter()
            .any(|(earlier, write)| *earlier < position && seems_to_fill(write, read, accesses.len() <= FEW))
        {
            return None;
        }
        let mut facts = Facts::of(&read.frames, parameters)?;
        let indices = facts.values.apply(&read.indices);
        let mut all = Vec::new();
        for (_, write) in &writes {
            let mut own = Facts::of(&write.frames, parameters)?;
            let written = own.values.apply(&write.indices);
            all.push((own, written));
        }
        let mut earlier = writes.iter().zip(&all).take_while(|((own, _), _)| *own < position);
        if earlier.any(|((_, write), (own, written))| fills(write, &own.sweep, written, &facts.sweep, &indices)) {
            return None;
        }
        let mut sizes = facts.parameters(&indices)?;
        for (own, written) in &all {
            sizes.extend(own.parameters(written)?.into_iter().filter(|size| !sizes.contains(size)).collect::<Vec<_>>());
        }
        let is_unwritten = |witness: &Witness| {
            let element: Option<Vec<PrimExpr>> =
                indices.iter().map(|index| Some(PrimExpr::Int(witness.value(index)?, index.dtype()))).collect();
            element.is_some_and(|element| {
                let mut all = writes.iter().zip(&all);
                all.all(|((earlier, write), (own, written))| {
                    !may_precede(write, own, written, *earlier < position, read, witness, &element)
                })
            })
        };
        let found = |sample: &Witness| candidates(&facts, &indices, sample, accesses.len() <= FEW).find(is_unwritten);
        let samples = Facts::samples(&sizes);
        let witness = found(&samples[0])?;
        let holds = |sample: &Witness| {
            found(sample).is_some() || facts.find(&[], sample).is_err_and(|is_impossible| is_impossible)
        };
        samples[1..].iter().all(holds).then_some(())?;
        let name = if buffer.is_scalar {
            buffer.name.to_string()
        } else {
            format!("{}[{}]", buffer.name, if indices.is_empty() { "()".into() } else { witness.spelt(&indices) })
        };
        let message = format!("`{name}` is read before anything is written to it");
        Some(Fault {
            witness: witness.clone(),
            ..Fault::witnessed(Rule::Uninitialised, read.origin, about(&witness, &indices), message)
        })
    })
}

/// A quick guess that an earlier write covers a read. It errs only towards silence.
fn seems_to_fill(write: &Noted, read: &Noted, is_few: bool) -> bool {
    // Small loops are cheap to decide exactly, and tiled ones are not.
    const SMALL: i64 = 1 << 10;
    const SHALLOW: usize = 6;
    let depth = |access: &Noted| access.frames.iter().filter(|frame| matches!(frame, Frame::Loop(..))).count();
    let is_guarded = write.frames.iter().any(|frame| matches!(frame, Frame::Given(_) | Frame::Unknown));
    let is_same_iteration =
        !is_guarded && equal::same(&write.indices, &read.indices) && write.frames.len() == read.frames.len();
    let is_inside = write.bounds.as_ref().zip(read.bounds.as_ref()).is_some_and(|(written, wanted)| {
        written.iter().zip(wanted).all(|(own, wanted)| own.0 <= wanted.0 && wanted.1 <= own.1)
    });
    depth(write).max(depth(read)) > SHALLOW
        || is_same_iteration && !is_few
        || is_inside && (write.count > SMALL || !is_few)
}

/// Whether, in each iteration of the loops that they share, a write above a read has covered all that it reads. This
/// costs far less than a fruitless search.
fn fills(write: &Noted, writing: &Sweep, written: &[PrimExpr], reading: &Sweep, read: &[PrimExpr]) -> bool {
    let depth = writing.loops.iter().zip(&reading.loops).take_while(|(one, other)| one.0 == other.0).count();
    let part = |loops: &[(Var, Range)]| Sweep { loops: loops.to_vec(), conditions: Vec::new() };
    let (context, mut own) =
        (part(&writing.loops[..depth]).analyzer(&Analyzer::default()), part(&writing.loops[depth..]));
    // It is enough to write in the first iteration of a loop that does not choose the element, as a `T.init` does.
    let is_serial = |var: &Var| {
        write.frames.iter().any(|frame| matches!(frame, Frame::Loop(own, _, LoopKind::Serial) if own == var))
    };
    let chosen = used_vars(&written.to_vec());
    let mut repeats = part(&writing.loops[..depth]);
    repeats.loops.retain(|(var, _)| is_serial(var) && !chosen.contains(var));
    own.conditions = writing.conditions.iter().map(|condition| repeats.at_start(condition)).collect();
    let wanted: Option<Vec<Range>> = part(&reading.loops[depth..]).hull(&context, &points(read)).into_iter().collect();
    wanted.is_some_and(|wanted| own.fills(&context, &points(written), &wanted))
}

/// Iterations at which a read is likely to go wrong: the first, and for few accesses those near the ends of each
/// loop and index.
fn candidates<'a>(
    facts: &'a Facts,
    indices: &'a [PrimExpr],
    sample: &'a Witness,
    is_few: bool,
) -> impl Iterator<Item = Witness> + 'a {
    const STEPS: i64 = 3;
    let first = facts.find(&[], sample).ok();
    let ends = facts.sweep.loops.iter().flat_map(|(var, range)| {
        (0..STEPS)
            .flat_map(move |step| [range.min.clone() + (step + 1), range.end() - (step + 1)])
            .map(move |value| vec![PrimExpr::binary(BinOp::Eq, var, value)])
    });
    let last = facts.sweep.loops.iter().map(|(var, range)| PrimExpr::binary(BinOp::Eq, var, range.end() - 1)).collect();
    let start = first.clone();
    let further = indices.iter().flat_map(move |index| {
        let from = start.as_ref().and_then(|first| first.value(index));
        from.into_iter().flat_map(move |from| {
            (1..=2 * STEPS).map(move |step| vec![PrimExpr::binary(BinOp::Eq, index, from + step)])
        })
    });
    let others = [last].into_iter().chain(ends.filter(move |_| is_few)).chain(further.filter(move |_| is_few));
    first.into_iter().chain(others.filter_map(|wanted: Vec<PrimExpr>| facts.find(&wanted, sample).ok()))
}

/// Whether a write may reach an element before one iteration of a read does.
fn may_precede(
    write: &Noted,
    facts: &Facts,
    indices: &[PrimExpr],
    is_above: bool,
    read: &Noted,
    at: &Witness,
    element: &[PrimExpr],
) -> bool {
    let loops = |access: &'_ Noted| -> Vec<(Var, LoopKind)> {
        access
            .frames
            .iter()
            .filter_map(
                |frame| if let Frame::Loop(var, _, kind) = frame { Some((var.clone(), kind.clone())) } else { None },
            )
            .collect()
    };
    // Threads, and the iterations of a parallel loop, come in any order.
    let shared = loops(write).into_iter().zip(loops(read)).take_while(|(own, other)| own.0 == other.0);
    let (ordered, unordered): (Vec<_>, Vec<_>) =
        shared.map(|(own, _)| own).partition(|(_, kind)| matches!(kind, LoopKind::Serial | LoopKind::Unrolled));
    let mut twins = renaming(facts.sweep.loops.iter().map(|(var, _)| var));
    let happens = [facts.ranges(), facts.sweep.conditions.clone(), same_element(indices, element).collect()].concat();
    let happens = at.substitution().apply(&twins.apply(&happens));
    let mut compare =
        |var: &Var, op| PrimExpr::binary(op, twins.apply(&PrimExpr::from(var)), at.value(&var.into()).unwrap_or(0));
    let mut orders: Vec<Vec<PrimExpr>> = Vec::new();
    let mut same: Vec<PrimExpr> = Vec::new();
    for (var, _) in &ordered {
        orders.push([&same[..], &[compare(var, BinOp::Lt)]].concat());
        same.push(compare(var, BinOp::Eq));
    }
    for (var, kind) in &unordered {
        let is_lane = *kind == LoopKind::Vectorized;
        orders.extend(
            [BinOp::Lt, BinOp::Gt].into_iter().filter(|_| !is_lane || is_above).map(|op| vec![compare(var, op)]),
        );
    }
    orders.extend(is_above.then_some(same));
    orders.iter().any(|order| !matches!(arith::solve(&[&happens[..], order].concat()), Solution::Impossible))
}
