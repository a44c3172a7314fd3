//! The memory of a running kernel, and the layouts of its buffers.
//!
//! What is allocated where several lanes are open has a copy for each of them, or for each group that shares it.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{FIRST_LANE, Machine, Ran};
use crate::interp::fault::shape_text;
use crate::interp::kernel::code::{
    Backing, Declaration, Match, POINTER_SPAN, SiteId, Stmt, StorageId, THREAD_AXES, WARP_SIZE,
};
use crate::interp::lanes::{Adder, Lanes, Table};
use crate::interp::memory::Window;
use crate::interp::{Fault, FaultKind};
use crate::ir::gpu::StorageScope;

#[derive(Clone, Copy)]
pub struct Dimension {
    pub size: i64,
    pub stride: i64,
}

/// Where a buffer's elements are. The offset and the strides count elements, which may be vectors.
#[derive(Clone, Default)]
pub struct View<T = Lanes> {
    pub storage: StorageId,
    /// The bytes of one lane of an element.
    pub unit: i64,
    /// Where its pointer points, in units.
    pub start: T,
    pub offset: T,
    pub dims: SmallVec<[Dimension; 6]>,
}

impl<T> View<T> {
    fn map<U>(&self, convert: impl Fn(&T) -> U) -> View<U> {
        let [start, offset] = [&self.start, &self.offset].map(convert);
        View { storage: self.storage, unit: self.unit, start, offset, dims: self.dims.clone() }
    }
}

impl View {
    /// A pointer to positions in its storage.
    pub fn pointer(&self, positions: &Lanes) -> Lanes {
        Adder::default().sum(self.storage as i64 * POINTER_SPAN, [(self.unit, positions)].into_iter())
    }

    /// How many elements it takes to reach the last one.
    fn span(&self, offset: i64) -> usize {
        let reach = |dim: &Dimension| (dim.size - 1).saturating_mul(dim.stride.max(0));
        match self.dims.iter().any(|dim| dim.size == 0) {
            true => 0,
            false => self.dims.iter().map(reach).fold(offset.max(0), i64::saturating_add) as usize + 1,
        }
    }
}

pub struct Storage {
    pub window: Window,
    /// The bytes of one copy, and of one element as it was allocated.
    pub bytes: usize,
    unit: usize,
    pub scope: StorageScope,
    pub copies: Copies,
}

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
pub struct Sparse {
    pub owners: Lanes,
    count: usize,
    /// The first position that each owner touched. Counted from there, the owners mostly touch the same ones.
    anchors: Option<Lanes>,
    rows: FxHashMap<i64, i64>,
    /// For each access: its last positions and mask, and where those led.
    last: FxHashMap<SiteId, [Lanes; 3]>,
}

impl Storage {
    /// A window that is shorter than `bytes` repeats.
    pub fn global(window: Window, bytes: usize, unit: usize) -> Storage {
        let copies = if window.size() < bytes { Copies::Repeating } else { Copies::One };
        Storage { window, bytes, unit, scope: StorageScope::Global, copies }
    }

    pub fn settle(&mut self) {
        if self.scope == StorageScope::Global {
            self.window.settle();
        }
    }
}

impl<'a> Machine<'a> {
    #[inline]
    pub(super) fn storage(&self, storage: StorageId) -> Ran<&Storage> {
        let found = self.storages.get(storage).and_then(Option::as_ref);
        found.ok_or_else(|| Fault::unsupported("with a pointer that points to no memory"))
    }

    pub(super) fn declare(&mut self, declaration: &'a Declaration) -> Ran {
        let Declaration { buffer, dtype, .. } = declaration;
        let mut view = View { unit: dtype.element().bytes() as i64, ..View::default() };
        for size in &declaration.sizes {
            view.dims.push(Dimension { size: self.uniform(size, "a size")?, stride: 1 });
        }
        if view.dims.iter().any(|dim| dim.size < 0) {
            let shape = shape_text(&view.dims.iter().map(|dim| dim.size).collect::<Vec<_>>());
            let message = format!("`{}` is given the shape {shape}", buffer.name);
            return Err(Fault::from(FaultKind::Undefined(message)).at(buffer.origin));
        }
        for axis in (1..view.dims.len()).rev() {
            view.dims[axis - 1].stride = view.dims[axis].stride.saturating_mul(view.dims[axis].size);
        }
        for (dim, stride) in view.dims.iter_mut().zip(&declaration.strides) {
            dim.stride = self.uniform(stride, "a stride")?;
        }
        view.offset = self.used(&declaration.offset)?;
        match &declaration.memory {
            Backing::Pointer(pointer) => {
                let pointer = self.used(pointer)?.words();
                let storages = Lanes::of_ints(pointer.map(|pointer| pointer / POINTER_SPAN));
                view.storage = self.agreed(&storages, "a pointer")? as StorageId;
                view.start = Lanes::of_ints(pointer.map(|pointer| pointer % POINTER_SPAN / view.unit));
                if !Lanes::of_ints(pointer.map(|pointer| pointer % view.unit)).and(&self.active).is_none() {
                    let message = format!("`{}` starts in the middle of one of its elements", buffer.name);
                    return Err(FaultKind::Undefined(message).into());
                }
            }
            Backing::Own(storage, scope) => {
                let count = view.span(self.agreed(&view.offset, "an offset")?).saturating_mul(dtype.lanes as usize);
                view.storage = *storage;
                self.allocate(*storage, count, view.unit as usize, *scope).map_err(|fault| fault.at(buffer.origin))?;
            }
        }
        // When TVM merges dynamic shared memory, it adds offsets to the indices and leaves the shapes as they were.
        if let ([only], Backing::Pointer(_), "shared.dyn") = (&mut view.dims[..], &declaration.memory, &*buffer.scope) {
            only.size = (self.storage(view.storage)?.bytes / dtype.bytes()) as i64;
        }
        self.epoch += 1;
        self.views[declaration.view] = view;
        Ok(())
    }

    pub(super) fn match_region(&mut self, matched: &'a Match) -> Ran {
        let mut view = self.views[matched.source].clone();
        let mut terms = vec![(1, view.offset.clone())];
        for (dim, (min, extent)) in view.dims.iter_mut().zip(&matched.ranges) {
            terms.push((dim.stride, self.used(min)?));
            dim.size = self.uniform(extent, "a size")?.max(0);
        }
        view.offset = Adder::default().sum(0, terms.iter().map(|(stride, min)| (*stride, min)));
        view.dims.drain(..view.dims.len() - matched.buffer.dims().len());
        let sizes = matched.sizes.iter().zip(view.dims.iter().map(|dim| Lanes::Same(dim.size as u64)));
        let strides = matched.strides.iter().zip(view.dims.iter().map(|dim| Lanes::Same(dim.stride as u64)));
        for (slot, value) in sizes.chain(strides).chain([(&matched.offset, view.offset.clone())]) {
            if let Some(slot) = slot {
                self.slots[*slot] = value;
            }
        }
        self.views[matched.view] = view;
        Ok(())
    }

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

    fn allocate(&mut self, storage: StorageId, count: usize, unit: usize, scope: StorageScope) -> Ran {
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
            let (rows, last) = Default::default();
            Copies::Sparse(Box::new(Sparse { owners, count: copies, anchors, rows, last }))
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

        let (needed, unit) = (sparse.rows.len() * sparse.count, *unit);
        if needed * unit > window.size() {
            let old = window.clone();
            let grown = self.window(needed * 2, unit)?;
            grown.copy_from(&old);
            self.storages[storage].iter_mut().for_each(|held| held.window = grown.clone());
        }
        Ok(found)
    }
}

/// What another core needs of a machine that has one lane.
pub struct Snapshot {
    slots: Vec<u64>,
    views: Vec<View<u64>>,
    storages: Vec<Option<(Window, [usize; 2], StorageScope)>>,
}

impl Snapshot {
    pub fn of(machine: &Machine) -> Snapshot {
        let word = |lanes: &Lanes| lanes.at(&FIRST_LANE);
        let shared = |held: &Storage| (held.window.clone(), [held.bytes, held.unit], held.scope);
        Snapshot {
            slots: machine.slots.iter().map(word).collect(),
            views: machine.views.iter().map(|view| view.map(word)).collect(),
            storages: machine.storages.iter().map(|held| held.as_ref().map(shared)).collect(),
        }
    }

    pub fn restored<'a>(&self, machine: Machine<'a>) -> Machine<'a> {
        let lanes = |word: &u64| Lanes::Same(*word);
        let own = |(window, [bytes, unit], scope): (Window, [usize; 2], _)| Storage {
            scope,
            ..Storage::global(window, bytes, unit)
        };
        Machine {
            slots: self.slots.iter().map(lanes).collect(),
            views: self.views.iter().map(|view| view.map(lanes)).collect(),
            storages: self.storages.iter().map(|shared| shared.clone().map(own)).collect(),
            ..machine
        }
    }
}
