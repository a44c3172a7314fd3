//! What one access costs when the 32 threads of a warp make it together.
//!
//! The figures are those of the first warp that makes it, in the first block and the first iteration of each loop. A
//! thread takes part unless its position rules that out.

use rustc_hash::FxHashMap;

use super::accesses::Access;
use super::context::{CALL, Frame};
use super::launch::{Extents, MOST_THREADS, THREAD_TAGS, WARP_SIZE, launches};
use super::{Model, evaluate, locality};
use crate::ir::gpu::StorageScope;
use crate::ir::tir::LoopKind;
use crate::ir::walk::{used_vars, uses_var};
use crate::ir::{Naming, PrimExpr, Var};

/// Global memory moves in aligned sectors of so many bytes.
pub const SECTOR: i64 = 32;
/// Shared memory is dealt out to its banks in words.
const BANKS: i64 = 32;
const WORD: i64 = 4;
/// The most bytes that one thread moves with one instruction.
const WIDEST: i64 = 16;
/// The value that a symbolic size is taken to have.
pub const ASSUMED_SIZE: i64 = 4096;

/// The bytes that the threads of a warp touch.
pub struct Request {
    /// For each lane that takes part, its number and its first byte.
    starts: Vec<(i64, i64)>,
    /// The bytes of each thread.
    pub width: i64,
    pub scope: StorageScope,
    /// Whether a symbolic size went into an address.
    pub assumes_sizes: bool,
}

impl Request {
    /// The bytes from each thread to the next, if that is always the same.
    pub fn stride(&self) -> Option<i64> {
        let mut steps = self.starts.windows(2).map(|pair| (pair[1].0 - pair[0].0, pair[1].1 - pair[0].1));
        let (lanes, bytes) = steps.next()?;
        Some(bytes).filter(|_| lanes == 1 && steps.all(|step| step == (1, bytes)))
    }

    pub fn sectors(&self) -> i64 {
        units(&self.starts, self.width, SECTOR).len() as i64
    }

    /// The sectors that the same bytes would take if they lay side by side.
    pub fn least_sectors(&self) -> i64 {
        (units(&self.starts, self.width, 1).len() as i64 + SECTOR - 1) / SECTOR
    }

    /// The most words that one bank has to deliver, one after another. Threads that want one word get it together.
    pub fn conflict_ways(&self) -> i64 {
        // Wide accesses are served for half or a quarter of the warp at a time.
        let lanes_at_once = BANKS * WORD / self.width.max(WORD);
        let phases = self.starts.chunk_by(|one, other| one.0 / lanes_at_once == other.0 / lanes_at_once);
        let ways = |phase: &[(i64, i64)]| {
            let mut wanted = [0; BANKS as usize];
            units(phase, self.width, WORD).iter().for_each(|word| wanted[word.rem_euclid(BANKS) as usize] += 1);
            wanted.into_iter().max()
        };
        phases.filter_map(ways).max().unwrap_or(1)
    }
}

/// The aligned units of some size that hold the bytes, each once.
fn units(starts: &[(i64, i64)], width: i64, size: i64) -> Vec<i64> {
    let of_thread = |(_, start): &(i64, i64)| start.div_euclid(size)..=(start + width - 1).div_euclid(size);
    let mut units: Vec<i64> = starts.iter().flat_map(of_thread).collect();
    units.sort_unstable();
    units.dedup();
    units
}

/// The accesses to global and shared memory whose addresses follow from the positions of the threads. The kernel's
/// [scope ids](super::ids) must be loops already.
pub fn requests(model: &Model) -> Vec<(&Access, Request)> {
    let sizes: Vec<Var> = model.function.buffers().flat_map(|buffer| used_vars(&buffer.dims().to_vec())).collect();
    let mut found = Vec::new();
    for launch in launches(&model.function) {
        let Some(extents) = Extents::of(launch).threads() else { continue };
        for access in model.accesses().under(launch) {
            let warps = Warps { extents, frames: access.context.frames(0), sizes: &sizes };
            found.extend(warps.first_request(model, access).map(|request| (access, request)));
        }
    }
    found
}

/// The warps of a block, at one access.
struct Warps<'a> {
    extents: [i64; 3],
    frames: Vec<&'a Frame>,
    sizes: &'a [Var],
}

type Iteration<'a> = FxHashMap<&'a Var, i64>;

fn thread_axis(kind: &LoopKind) -> Option<usize> {
    THREAD_TAGS.iter().position(|tag| matches!(kind, LoopKind::Thread(own) if own == tag))
}

impl<'a> Warps<'a> {
    fn first_request(&self, model: &Model, access: &Access) -> Option<Request> {
        let buffer = access.buffer.as_ref()?;
        let scope =
            buffer.storage_scope().filter(|scope| matches!(scope, StorageScope::Global | StorageScope::Shared))?;
        // One that is allocated among threads is theirs alone, whatever its scope says.
        if scope == StorageScope::Global && access.lifetime > 0 && !self.is_before_threads(access.lifetime) {
            return None;
        }
        let (position, unit) = locality::position(model, access).filter(|(_, unit)| *unit > 0 && unit % 8 == 0)?;
        let unit = unit / 8;
        let threads = self.extents.iter().try_fold(1i64, |count, extent| count.checked_mul(*extent))?;
        if threads > MOST_THREADS {
            return None;
        }
        if self.is_picked_by_call() || self.has_guarded_lanes() {
            return None;
        }
        let guards = self.thread_guards();
        let lanes_of = |first: i64| -> Vec<(i64, Iteration)> {
            let takes_part = |thread| Some((thread - first, self.first_iteration(thread, &guards)?));
            (first..threads.min(first + WARP_SIZE)).filter_map(takes_part).collect()
        };
        let lanes = (0..threads).step_by(WARP_SIZE as usize).map(lanes_of).find(|lanes| !lanes.is_empty())?;
        let start = |(lane, iteration): &(i64, Iteration)| {
            let byte = self.value(&position, iteration)?.checked_mul(unit)?;
            Some((*lane, byte)).filter(|_| byte.unsigned_abs() < 1 << 60)
        };
        Some(Request {
            starts: lanes.iter().map(start).collect::<Option<_>>()?,
            width: (unit * self.vector_length(&position, &lanes[0].1)).min(WIDEST),
            scope,
            assumes_sizes: uses_var(&position, |var| self.sizes.contains(var)),
        })
    }

    /// Whether a call decides which threads take part, as `T.cuda.elect_sync()` does.
    fn is_picked_by_call(&self) -> bool {
        let is_result = |var: &Var| var.naming == Naming::Generated && var.name == CALL;
        self.frames.iter().any(|frame| matches!(frame, Frame::Guard(holds) if uses_var(holds, is_result)))
    }

    /// Whether a condition picks among the lanes of a vector. TVM may simplify it away, or else gives up the vector.
    fn has_guarded_lanes(&self) -> bool {
        let is_lane = |var: &Var| {
            self.frames.iter().any(|frame| matches!(frame, Frame::Loop(own, _, LoopKind::Vectorized) if own == var))
        };
        self.frames.iter().any(|frame| matches!(frame, Frame::Guard(holds) if uses_var(holds, is_lane)))
    }

    fn is_before_threads(&self, depth: usize) -> bool {
        !self.frames[..depth].iter().any(|frame| matches!(frame, Frame::Loop(_, _, LoopKind::Thread(_))))
    }

    fn value(&self, expr: &PrimExpr, iteration: &Iteration) -> Option<i64> {
        let size = |var: &Var| Some(ASSUMED_SIZE).filter(|_| self.sizes.contains(var));
        evaluate::integer(expr, &|var| iteration.get(var).copied().or_else(|| size(var)))
    }

    /// The conditions in which the threads of a block may differ. Any other holds in some iteration, if not the first.
    fn thread_guards(&self) -> Vec<&'a PrimExpr> {
        let mut per_thread: Vec<&Var> = Vec::new();
        let mut guards = Vec::new();
        for frame in &self.frames {
            let differs = |expr: &PrimExpr| uses_var(expr, |var| per_thread.contains(&var));
            match frame {
                Frame::Loop(var, range, kind) if thread_axis(kind).is_some() || differs(&range.min) => {
                    per_thread.push(var)
                }
                Frame::Guard(holds) => guards.extend(holds.conjuncts().into_iter().filter(|part| differs(part))),
                _ => {}
            }
        }
        guards
    }

    /// The values of the loop variables, unless the thread does not make the access then.
    fn first_iteration(&self, thread: i64, guards: &[&PrimExpr]) -> Option<Iteration<'a>> {
        let [columns, rows, _] = self.extents;
        let position = [thread % columns, thread / columns % rows, thread / columns / rows];
        let mut iteration = Iteration::default();
        for frame in &self.frames {
            let Frame::Loop(var, range, kind) = frame else { continue };
            let offset = thread_axis(kind).map_or(0, |axis| position[axis]);
            if self.value(&range.extent, &iteration).is_some_and(|extent| offset >= extent) {
                return None;
            }
            if let Some(min) = self.value(&range.min, &iteration) {
                iteration.insert(var, min.saturating_add(offset));
            }
        }
        Some(iteration).filter(|iteration| guards.iter().all(|holds| self.value(holds, iteration) != Some(0)))
    }

    /// How many units a thread moves at once: the lanes of the innermost vector loops, as far as they lie side by side.
    fn vector_length(&self, position: &PrimExpr, first: &Iteration<'a>) -> i64 {
        let mut length = 1;
        for frame in self.frames.iter().rev().filter(|frame| matches!(frame, Frame::Loop(..))) {
            let Frame::Loop(var, range, LoopKind::Vectorized) = frame else { break };
            let Some(lanes) = self.value(&range.extent, first).filter(|lanes| (1..=64).contains(lanes)) else { break };
            let at = |lane: i64| {
                let mut iteration = first.clone();
                *iteration.get_mut(var)? += lane;
                self.value(position, &iteration)
            };
            let is_adjacent = |lane: i64| at(0).is_some_and(|start| at(lane) == start.checked_add(lane * length));
            if !lanes.unsigned_abs().is_power_of_two() || !(1..lanes).all(is_adjacent) {
                break;
            }
            length *= lanes;
        }
        length
    }
}
