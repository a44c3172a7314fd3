//! The memory of a running kernel, and the layouts of its buffers.

use smallvec::SmallVec;

use super::copies::Copies;
use super::{FIRST_LANE, Machine, Ran};
use crate::interp::fault::shape_text;
use crate::interp::kernel::code::{Backing, Declaration, Match, POINTER_SPAN, StorageId};
use crate::interp::lanes::{Adder, Lanes};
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
    pub unit: usize,
    pub scope: StorageScope,
    pub copies: Copies,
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
