//! Runs the threads of a block, and their barriers.
//!
//! The threads lie along the innermost axes, so in a table over all open lanes each block of threads is contiguous.

use std::rc::Rc;

use super::copies::Copies;
use super::unset::Unset;
use super::{Machine, Ran};
use crate::interp::kernel::code::{Barrier, Expr, Jump, StorageId, THREAD_AXES, ThreadBlock, WARP_SIZE};
use crate::interp::lanes::{Grid, Lane, Lanes, Table};
use crate::interp::{Fault, FaultKind};
use crate::ir::gpu::StorageScope;

const MOST_THREADS: usize = 1 << 20;

pub struct Threads {
    pub grid: Grid,
    /// What [`Machine::threads_of`] has answered, by the extents of the thread axes.
    numberings: Vec<([u32; 3], Rc<[u32]>)>,
}

impl Threads {
    pub fn count(&self) -> usize {
        self.grid.count()
    }
}

impl<'a> Machine<'a> {
    pub(super) fn run_threads(&mut self, block: &'a ThreadBlock) -> Ran {
        let mut grid = Grid::POINT;
        for ((extent, slot), axis) in block.axes.iter().zip(THREAD_AXES) {
            let extent = self.uniform(extent, "an extent")? as usize;
            if extent.saturating_mul(grid.count()) > MOST_THREADS {
                return Err(Fault::unsupported(format!("a block of more than {MOST_THREADS} threads")));
            }
            if extent == 0 {
                return Ok(());
            }
            grid.0[axis] = extent as u32;
            self.slots[*slot] = Lanes::of_ints(Table::counting(Grid::POINT.with(axis, extent as u32)));
        }
        self.log.open_block(&block.watched, grid.count())?;
        self.threads = Some(Threads { grid, numberings: Vec::new() });
        self.grid = grid;
        self.width = grid.count() as u64;
        self.step()?;
        self.body(&block.body)?;

        self.log.close_block(&block.watched);
        self.threads = None;
        self.grid = Grid::POINT;
        self.width = 1;
        self.active = Lanes::ALL;
        self.halted = Lanes::NONE;
        self.finished = Lanes::NONE;
        self.unset = Unset::default();
        Ok(())
    }

    pub(super) fn thread_grid(&self) -> Grid {
        self.threads.as_ref().map_or(Grid::POINT, |threads| threads.grid)
    }

    /// The number of a lane's thread in its block.
    pub(super) fn thread_of(&self, lane: &Lane) -> usize {
        self.thread_grid().position(lane)
    }

    /// The lane that differs from this one only in being in another thread.
    pub(super) fn in_thread(&self, mut lane: Lane, thread: u32) -> Lane {
        if let Some(threads) = &self.threads {
            let own = threads.grid.lane(thread as usize);
            THREAD_AXES.iter().for_each(|axis| lane[*axis] = own[*axis]);
        }
        lane
    }

    /// The first thread that each lane of a grid stands for, as a list that repeats, and how much higher the last is.
    pub(super) fn threads_of(&mut self, grid: Grid) -> (Rc<[u32]>, u32) {
        let Some(threads) = &mut self.threads else { return (Rc::new([0]), 0) };
        let extents = THREAD_AXES.map(|axis| grid.0[axis]);
        let known = threads.numberings.iter().position(|(own, _)| *own == extents).unwrap_or_else(|| {
            let own = THREAD_AXES.iter().fold(Grid::POINT, |own, axis| own.with(*axis, grid.0[*axis]));
            let numbers = (0..own.count()).map(|position| threads.grid.position(&own.lane(position)) as u32);
            threads.numberings.push((extents, numbers.collect()));
            threads.numberings.len() - 1
        });
        let numbers = threads.numberings[known].1.clone();
        let to_last = threads.count() as u32 - 1 - numbers[numbers.len() - 1];
        (numbers, to_last)
    }

    /// Whether every lane that is not proved independent of the others has a copy to itself.
    pub(super) fn has_own_copies(&self, storage: StorageId) -> bool {
        let owners = match self.storages[storage].as_ref().map(|held| &held.copies) {
            Some(Copies::Apart(owners) | Copies::Interleaved(owners, _)) => owners.grid(),
            Some(Copies::Sparse(sparse)) => sparse.owners.grid(),
            _ => Grid::POINT,
        };
        let is_warp = self.storages[storage].as_ref().is_some_and(|held| held.scope == StorageScope::Warp);
        !is_warp && owners.union(self.unproved).union(self.thread_grid()) == owners
    }

    /// A word for each open lane.
    pub(super) fn in_every_lane(&self, lanes: &Lanes) -> Rc<Table<i64>> {
        lanes.words().spread(self.grid)
    }

    /// For each thread, whether it is in a mask with any of its lanes.
    pub(super) fn per_thread(&self, mask: &Lanes) -> Vec<bool> {
        let mut found = vec![false; self.thread_grid().count()];
        for block in self.in_every_lane(mask).values.chunks(found.len()) {
            found.iter_mut().zip(block).for_each(|(found, is_in)| *found |= *is_in != 0);
        }
        found
    }

    pub(super) fn barrier(&mut self, barrier: &'a Barrier) -> Ran {
        if matches!((barrier, &self.active), (Barrier::Inserted, _) | (Barrier::Block, Lanes::Same(_))) {
            return self.log.all_meet();
        }
        let arrives = self.per_thread(&self.active);
        let warps = arrives.chunks(WARP_SIZE).enumerate().filter(|(_, warp)| warp.contains(&true));
        let warps: Vec<usize> = warps.map(|(number, _)| number).collect();
        match barrier {
            Barrier::Warp => self.log.warps_meet(&warps.chunks(1).map(<[usize]>::to_vec).collect::<Vec<_>>()),
            Barrier::Named { id, count } => {
                let groups = self.meeting_warps(id, count, &warps)?;
                let thread = |(thread, arrives): (usize, &bool)| *arrives || !warps.contains(&(thread / WARP_SIZE));
                self.require_all(&arrives, &arrives.iter().enumerate().map(thread).collect::<Vec<_>>())?;
                self.log.warps_meet(&groups)
            }
            Barrier::Block | Barrier::Inserted => {
                self.require_all(&arrives, &arrives)?;
                self.log.all_meet()
            }
        }
    }

    /// The groups of these warps that a named barrier brings together.
    fn meeting_warps(&mut self, id: &'a Expr, count: &'a Expr, warps: &[usize]) -> Ran<Vec<Vec<usize>>> {
        let wanted = (self.uniform(count, "a count of threads")? as usize / WARP_SIZE).max(1);
        let ids = self.used(id)?;
        let id_of = |warp: &usize| ids.at(&self.thread_grid().lane(warp * WARP_SIZE));
        let mut warps = warps.to_vec();
        warps.sort_by_key(id_of);
        let alike = warps.chunk_by(|one, other| id_of(one) == id_of(other));
        let groups: Vec<Vec<usize>> = alike.flat_map(|alike| alike.chunks(wanted)).map(<[usize]>::to_vec).collect();
        match groups.iter().all(|group| group.len() == wanted) {
            true => Ok(groups),
            false => Err(Fault::unsupported("a barrier that threads reach by way of different statements")),
        }
    }

    /// Fails unless each thread is accounted for. A barrier does not wait for one that has returned.
    fn require_all(&self, arrives: &[bool], is_accounted_for: &[bool]) -> Ran {
        let has_left = self.per_thread(&self.finished);
        let mut absent = (0..arrives.len()).filter(|thread| !is_accounted_for[*thread] && !has_left[*thread]);
        let Some(first) = absent.clone().next() else { return Ok(()) };
        // Two threads of one warp are the stronger witness, since a GPU counts whole warps at a barrier.
        let with_neighbour = |missing: usize| {
            let mut warp = (missing - missing % WARP_SIZE..arrives.len()).take(WARP_SIZE);
            warp.find(|thread| arrives[*thread]).map(|waiting| (waiting, missing))
        };
        let first_waiting = arrives.iter().position(|arrives| *arrives).unwrap_or(0);
        let (waiting, missing) = absent.find_map(with_neighbour).unwrap_or((first_waiting, first));
        Err(Fault::from(FaultKind::DivergentBarrier { waiting, missing }).beside(self.narrowed_at))
    }

    /// Notes the lanes that leave the kernel.
    pub(super) fn finish(&mut self, jump: Jump) {
        if jump == Jump::Return && self.threads.is_some() {
            let gone = self.per_thread(&self.active).into_iter().map(i64::from).collect();
            self.finished = self.finished.or(&Lanes::of_ints(Table::new(self.thread_grid(), gone)));
        }
    }
}
