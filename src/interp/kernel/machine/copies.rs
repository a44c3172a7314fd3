//! Allocates memory. Where several lanes are open, it has a copy for each of them, or for each group that shares it.

use rustc_hash::FxHashMap;

use super::storage::Storage;
use super::{Machine, Ran};
use crate::interp::Fault;
use crate::interp::kernel::code::{SiteId, Stmt, StorageId, THREAD_AXES, WARP_SIZE};
use crate::interp::lanes::{Adder, Lanes, Table};
use crate::interp::memory::Window;
use crate::ir::gpu::StorageScope;

pub enum Copies {
    One,
    /// One, of which the window holds only the start. The rest repeats that.
    Repeating,
    /// One after another. The lanes say which is theirs.
    Apart(Lanes),
    /// The copies of each element lie side by side, so that neighbouring threads touch neighbouring memory.
    Interleaved(Lanes, usize),
    Sparse(Box<Sparse>),
}

/// Interleaved copies of only the elements that are touched. A schedule declares its caches at the size of the whole
/// tensor, of which a thread uses a small tile.
#[derive(Default)]
pub struct Sparse {
    pub owners: Lanes,
    count: usize,
    /// The first position that each owner touched. Counted from there, the owners mostly touch the same ones.
    anchors: Option<Lanes>,
    rows: FxHashMap<i64, i64>,
    /// For each access: its last positions and mask, and where those led.
    last: FxHashMap<SiteId, [Lanes; 3]>,
}

impl<'a> Machine<'a> {
    pub(super) fn renew(&mut self, storages: &[StorageId], body: &'a [Stmt]) -> Ran {
        let mut outer = Vec::new();
        for &storage in storages {
            let Some(old) = self.storages[storage].take() else { continue };
            self.allocate(storage, old.bytes / old.unit, old.unit, old.scope)?;
            outer.push((storage, old));
        }
        self.body(body)?;
        for (storage, old) in outer {
            self.epoch += 1;
            self.storages[storage] = Some(old);
        }
        Ok(())
    }

    /// Which copy each open lane has of memory in a scope, and how many copies there are.
    fn owners(&self, scope: StorageScope) -> (Lanes, usize) {
        let threads = self.threads.as_ref().filter(|_| scope != StorageScope::Local);
        let grid = match threads {
            Some(_) => THREAD_AXES.iter().fold(self.grid, |grid, axis| grid.with(*axis, 1)),
            None => self.grid,
        };
        let owners = Lanes::of_ints(Table::counting(grid));
        let Some(threads) = threads.filter(|_| scope == StorageScope::Warp) else { return (owners, grid.count()) };
        let warps = threads.count().div_ceil(WARP_SIZE);
        let warp = Lanes::of_ints(Table::counting(threads.grid).map(|thread| thread / WARP_SIZE as i64));
        (Adder::default().sum(0, [(warps as i64, &owners), (1, &warp)].into_iter()), grid.count() * warps)
    }

    pub(super) fn allocate(&mut self, storage: StorageId, count: usize, unit: usize, scope: StorageScope) -> Ran {
        /// Up to so many elements in all copies are quicker to clear than to look up.
        const MOST_DENSE: usize = 1 << 16;
        // What the last iteration allocated no longer counts.
        self.storages[storage] = None;
        self.epoch += 1;
        self.unset.forget(storage);
        let (owners, copies) = self.owners(scope);
        let mut room = count.saturating_mul(copies);
        let copies = if self.threads.is_none() || self.program.mixed_grain.is_some() {
            if copies == 1 { Copies::One } else { Copies::Apart(owners) }
        } else if room <= MOST_DENSE {
            if copies == 1 { Copies::One } else { Copies::Interleaved(owners, copies) }
        } else {
            room = copies;
            // Threads that share a copy must agree on where its elements are.
            let anchors = (scope != StorageScope::Local).then_some(Lanes::NONE);
            Copies::Sparse(Box::new(Sparse { owners, count: copies, anchors, ..Sparse::default() }))
        };
        // On a device, shared memory that is allocated in a loop is the same memory in each iteration.
        if scope != StorageScope::Shared || !matches!(copies, Copies::One) {
            self.log.forget(storage);
        }
        // Each copy starts at a whole element of any view.
        let bytes = count.saturating_mul(unit);
        if matches!(copies, Copies::Apart(_)) {
            room = (bytes.next_multiple_of(size_of::<u64>()) / unit).saturating_mul(room / count.max(1));
        }
        self.storages[storage] = Some(Storage { window: self.window(room, unit)?, bytes, unit, scope, copies });
        Ok(())
    }

    fn window(&self, count: usize, unit: usize) -> Ran<Window> {
        let meter = &self.engine.meter;
        if self.engine.mode.fills_buffers {
            let lease = meter.lease(count)?;
            // In any float type, such bytes make positive numbers that are not large.
            let pattern: Vec<u8> = (0..251u32).map(|at| 0x3c + (at.pow(3) % 251 % 4) as u8).collect();
            let mut bytes = pattern.repeat((count * unit).div_ceil(pattern.len()));
            bytes.truncate(count * unit);
            return Ok(Window::written(bytes, lease));
        }
        Window::unwritten(count, unit, self.program.mixed_grain.unwrap_or(unit), meter)
    }

    /// Turns positions in one copy into positions in the whole storage. `unit` is the size of what they count.
    pub(super) fn in_own_copy(
        &mut self,
        storage: StorageId,
        site: SiteId,
        positions: Lanes,
        unit: usize,
    ) -> Ran<Lanes> {
        let Some(held) = &self.storages[storage] else { return Ok(positions) };
        let terms = match &held.copies {
            Copies::One => return Ok(positions),
            Copies::Repeating if self.program.sites[site].is_write => {
                return Err(Fault::unsupported("a store into an input that is only a pattern"));
            }
            Copies::Repeating => {
                let period = (held.window.size() / unit).max(1) as i64;
                return Ok(Lanes::of_ints(positions.words().map(|position| position.rem_euclid(period))));
            }
            Copies::Apart(owners) => {
                [(1, &positions), ((held.bytes.next_multiple_of(size_of::<u64>()) / unit) as i64, owners)]
            }
            Copies::Interleaved(owners, count) => [(*count as i64, &positions), (1, owners)],
            Copies::Sparse(_) => return self.in_sparse_copy(storage, site, positions),
        };
        Ok(self.sites[site].in_copy.sum(0, terms.into_iter()))
    }

    fn in_sparse_copy(&mut self, storage: StorageId, site: SiteId, positions: Lanes) -> Ran<Lanes> {
        let Some(Storage { copies: Copies::Sparse(sparse), window, unit, .. }) = &mut self.storages[storage] else {
            return Ok(positions);
        };
        if let Some([known, active, found]) = sparse.last.get(&site)
            && known.is(&positions)
            && active.is(&self.active)
        {
            return Ok(found.clone());
        }
        // A later access may have fewer axes open than this one, so the anchors follow the owners alone.
        let anchors = sparse.anchors.get_or_insert_with(|| {
            let grid = sparse.owners.grid();
            Lanes::of_ints(Table::new(grid, (0..grid.count()).map(|at| positions.at(&grid.lane(at)) as i64).collect()))
        });
        let distances = self.sites[site].in_copy.sum(0, [(1, &positions), (-1, anchors)].into_iter());
        let distances = distances.and(&self.active).words();
        let mut last = None;
        let mut row = |distance: &i64| match last {
            Some((known, row)) if known == *distance => row,
            _ => {
                let next = sparse.rows.len() as i64;
                last.insert((*distance, *sparse.rows.entry(*distance).or_insert(next))).1
            }
        };
        let rows = Lanes::of_ints(Table::new(distances.grid, distances.values.iter().map(&mut row).collect()));
        let found = Adder::default().sum(0, [(sparse.count as i64, &rows), (1, &sparse.owners)].into_iter());
        sparse.last.insert(site, [positions, self.active.clone(), found.clone()]);

        let needed = sparse.rows.len() * sparse.count;
        let unit = *unit;
        if needed * unit > window.size() {
            let old = window.clone();
            let grown = self.window(needed * 2, unit)?;
            grown.copy_from(&old);
            self.storages[storage].iter_mut().for_each(|held| held.window = grown.clone());
        }
        Ok(found)
    }
}
