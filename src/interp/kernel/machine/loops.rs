//! Runs loops: one iteration after another, a tile of them in lock step, or on all cores.

use std::ops::Range;
use std::rc::Rc;

use rayon::prelude::*;

use super::storage::Snapshot;
use super::{FIRST_LANE, Machine, Ran};
use crate::interp::kernel::code::{Expr, Jump, Loop, Stmt, Tiling};
use crate::interp::lanes::{Grid, Lanes, Table};
use crate::interp::{Fault, FaultKind, LockStep};
use crate::ir::{Origin, Var};

/// Fewer steps than this do not repay waking another core.
const LEAST_SHARED_WORK: u64 = 100_000;
/// With more lanes open than this, the steps of a reduction are quicker one after another.
const MOST_LANES_FOR_FOLD: u64 = 32;

impl<'a> Machine<'a> {
    pub(super) fn repeat(&mut self, inner: &'a Loop, origin: Origin) -> Ran {
        let counts = self.used(&inner.count)?;
        let most = counts.and(&self.active).extremes().1.max(0) as u64;
        if inner.count.as_int().is_none() && most > i32::MAX as u64 {
            return Err(Fault::unsupported(format!("a loop of {most} iterations whose bounds are not constants")));
        }
        let is_uniform = matches!(counts, Lanes::Same(_));
        let tiling = inner.plan.tiling.filter(|tiling| is_uniform && self.repays(tiling, most));
        let mut tile = tiling.map_or(1, |tiling| if tiling.is_fold { tiling.tile / self.width } else { tiling.tile });
        tile = tile.clamp(1, most.max(1));
        if self.forks(inner, most) {
            // Each core gets as many tiles as the others.
            let tiles = most.div_ceil(tile).next_multiple_of(rayon::current_num_threads() as u64);
            return self.fork(inner, most, most.div_ceil(tiles));
        }
        if tile == 1 && self.is_scalar() && inner.watch.is_none() && !inner.plan.is_reversed {
            return self.one_by_one(inner, most);
        }
        // Tiles of one size share their tables.
        tile = most.div_ceil(most.div_ceil(tile).max(1)).max(1);

        self.log.open_loop(inner.watch.as_ref(), inner.plan.is_reversed.then_some(most));
        self.around_jumps(|machine| {
            let mut start = 0;
            while start < most && !machine.active.is_none() {
                if !is_uniform {
                    machine.narrow(&counts.test(|count| count > start as i64), origin);
                }
                if inner.watch.is_some() {
                    machine.log.next_iteration()?;
                }
                let first = if inner.plan.is_reversed { most - 1 - start } else { start };
                machine.iterations(inner, first..most.min(first + tile))?;
                start += tile;
            }
            Ok(())
        })?;
        self.log.close_loop(inner.watch.as_ref());
        Ok(())
    }

    fn active_count(&self) -> u64 {
        let Lanes::Words(_, mask) = &self.active else { return self.width };
        let is_in = mask.values.iter().filter(|is_in| **is_in != 0).count();
        is_in as u64 * self.width / mask.values.len() as u64
    }

    /// A loop in one lane, which needs no masks.
    fn one_by_one(&mut self, inner: &'a Loop, count: u64) -> Ran {
        for counter in 0..count {
            self.slots[inner.counter] = Lanes::Same(counter);
            if let Err(fault) = self.step().and_then(|()| self.body(&inner.body)) {
                return Err(self.name_values(fault, &inner.shown));
            }
            let Lanes::Same(jump @ 1..) = self.halted else { continue };
            if jump != Jump::Return as u64 {
                self.halted = Lanes::NONE;
                self.active = Lanes::ALL;
            }
            if jump != Jump::Continue as u64 {
                break;
            }
        }
        Ok(())
    }

    /// Goes on with the lanes that take another turn.
    fn narrow(&mut self, go_on: &Lanes, origin: Origin) {
        if !matches!(go_on, Lanes::Same(_)) {
            self.narrowed_at = origin;
        }
        self.active = self.active.and(go_on);
    }

    fn repays(&self, tiling: &Tiling, count: u64) -> bool {
        let is_wide = self.width.saturating_mul(count) >= tiling.least_lanes;
        is_wide && !(tiling.is_fold && (self.width > MOST_LANES_FOR_FOLD || self.log.is_on()))
    }

    fn forks(&self, inner: &Loop, count: u64) -> bool {
        let is_long = inner.plan.work.saturating_mul(count) >= LEAST_SHARED_WORK;
        let is_wanted = is_long || self.engine.mode.lock_step == LockStep::Always;
        inner.plan.is_independent && count > 1 && is_wanted && self.may_fork && self.is_scalar() && !self.log.is_on()
    }

    /// The fault is that of the first tile which has one.
    fn fork(&mut self, inner: &'a Loop, count: u64, tile: u64) -> Ran {
        let snapshot = Snapshot::of(self);
        let program = self.program;
        let engine = self.engine;
        let worker = || snapshot.restored(Machine { may_fork: false, ..Machine::new(program, engine) });
        let run = |machine: &mut Machine<'a>, number: u64| {
            machine.iterations(inner, number * tile..count.min((number + 1) * tile))?;
            machine.report_steps()
        };
        let tiles = (0..count.div_ceil(tile)).into_par_iter();
        tiles.map_init(worker, run).find_first(Result::is_err).unwrap_or(Ok(()))
    }

    /// Runs one iteration, or a tile of them.
    #[inline]
    fn iterations(&mut self, inner: &'a Loop, counters: Range<u64>) -> Ran {
        if let Some(tiling) = inner.plan.tiling.filter(|_| counters.end - counters.start > 1) {
            return self.in_lock_step(inner, tiling, counters);
        }
        self.slots[inner.counter] = Lanes::Same(counters.start);
        self.turn(&inner.body).map_err(|fault| self.name_values(fault, &inner.shown))
    }

    #[inline(never)]
    fn in_lock_step(&mut self, inner: &'a Loop, Tiling { axis, is_fold, .. }: Tiling, counters: Range<u64>) -> Ran {
        let extent = (counters.end - counters.start) as u32;
        let counting = || Rc::new(Table::counting(Grid::POINT.with(axis, extent)));
        let table = self.counters.entry((axis, extent)).or_insert_with(counting).clone();
        self.slots[inner.counter] = Lanes::Words(counters.start as i64, table);
        let is_unproved = !inner.plan.is_independent && !is_fold;
        self.open_axis(axis, extent, is_fold, is_unproved);
        self.turn(&inner.body).map_err(|fault| self.name_values(fault, &inner.shown))?;
        self.open_axis(axis, 1, is_fold, is_unproved);
        Ok(())
    }

    /// An extent of 1 closes it.
    fn open_axis(&mut self, axis: usize, extent: u32, is_fold: bool, is_unproved: bool) {
        self.grid.0[axis] = extent;
        self.width = self.grid.count() as u64;
        if is_fold {
            self.fold.0[axis] = extent;
        }
        if is_unproved {
            self.unproved.0[axis] = extent;
        }
    }

    #[cold]
    pub(super) fn name_values(&self, fault: Fault, shown: &[(Var, Expr)]) -> Fault {
        let lane = fault.lane().unwrap_or(FIRST_LANE);
        shown.iter().rev().fold(fault, |fault, (var, value)| match value {
            Expr::Slot(slot) => fault.in_loop(var, self.slots[*slot].at(&lane) as i64),
            other => fault.in_loop(var, other.as_int().unwrap_or(0)),
        })
    }

    /// Runs a loop's body once. The lanes that meet a `continue` go on afterwards.
    #[inline]
    fn turn(&mut self, body: &'a [Stmt]) -> Ran {
        self.step()?;
        let active = self.active.clone();
        self.body(body)?;
        if !self.halted.is_none() {
            self.halted = self.halted.and(&self.halted.test(|jump| jump != Jump::Continue as i64));
            self.resume(&active);
        }
        Ok(())
    }

    /// Runs a whole loop. The lanes that leave it by `break`, or as their count is reached, go on afterwards.
    fn around_jumps(&mut self, run: impl FnOnce(&mut Self) -> Ran) -> Ran {
        let active = self.active.clone();
        let halted = std::mem::replace(&mut self.halted, Lanes::NONE);
        let narrowed_at = self.narrowed_at;
        run(self)?;
        self.narrowed_at = narrowed_at;
        self.halted = self.halted.and(&self.halted.test(|jump| jump == Jump::Return as i64));
        self.resume(&active);
        self.halted = halted.or(&self.halted);
        Ok(())
    }

    pub(super) fn repeat_while(&mut self, condition: &'a Expr, body: &'a [Stmt], origin: Origin) -> Ran {
        let limit = self.engine.meter.budget.turns;
        self.around_jumps(|machine| {
            let mut turns = 0;
            while !machine.active.is_none() {
                let holds = machine.used(condition)?.into_mask();
                machine.narrow(&holds, origin);
                if machine.active.is_none() {
                    break;
                }
                turns += machine.active_count();
                if turns > limit {
                    return Err(FaultKind::OverSteps(limit).into());
                }
                machine.turn(body)?;
            }
            Ok(())
        })
    }
}
