//! Loads and stores, with their checks.

use smallvec::SmallVec;

use super::route::Touched;
use super::{Machine, Ran};
use crate::interp::kernel::code::{Access, Accumulation, Expr, SiteId, StorageId};
use crate::interp::kernel::operation;
use crate::interp::lanes::{Grid, Lane, Lanes};
use crate::interp::{Element, Fault, FaultKind};
use crate::ir::BinOp;
use crate::ir::gpu::StorageScope;

/// The elements that an access names in each lane.
#[derive(Clone)]
pub struct Located<'a> {
    pub access: &'a Access,
    pub storage: StorageId,
    indices: SmallVec<[Lanes; 6]>,
    pub positions: Lanes,
}

impl<'a> Machine<'a> {
    fn indices(&mut self, access: &'a Access) -> Ran<SmallVec<[Lanes; 6]>> {
        let mut indices = SmallVec::new();
        for index in &access.indices {
            indices.push(self.used(index)?);
        }
        Ok(indices)
    }

    /// The positions in one copy of the storage.
    fn positions(&mut self, access: &Access, indices: &[Lanes]) -> Lanes {
        let view = &self.views[access.view];
        let terms = view.dims.iter().map(|dim| dim.stride.wrapping_mul(access.lanes)).zip(indices);
        let terms = terms.chain([(1, &view.start), (access.lanes, &view.offset)]);
        self.sites[access.site].in_view.sum(access.lane, terms)
    }

    pub(super) fn address_of(&mut self, access: &'a Access) -> Ran<Lanes> {
        let indices = self.indices(access)?;
        let positions = self.positions(access, &indices);
        Ok(self.views[access.view].pointer(&positions))
    }

    /// Fails if an active lane is out of bounds.
    pub(super) fn locate(&mut self, access: &'a Access) -> Ran<Located<'a>> {
        let indices = self.indices(access)?;
        let positions = self.positions(access, &indices);
        let view = &self.views[access.view];
        let storage = view.storage;
        let unit = view.unit as usize;
        let length = (self.storage(storage)?.bytes >> unit.ilog2()) as i64;
        let mut located = Located { access, storage, indices, positions };
        let limits = located.indices.iter().zip(view.dims.iter().map(|dim| dim.size));
        let cache = &mut self.sites[access.site];
        let outside =
            limits.chain([(&located.positions, length)]).enumerate().filter_map(|(number, (values, size))| {
                if cache.is_inside(number, values, size, &self.active) {
                    return None;
                }
                values.test(|value| !(0..size).contains(&value)).and(&self.active).first()
            });
        if let Some(lane) = outside.min() {
            let is_write = self.program.sites[access.site].is_write;
            let kind = if is_write { FaultKind::WriteOutOfBounds } else { FaultKind::ReadOutOfBounds };
            return Err(self.fault_at(access.site, kind(self.element(&located, &lane)), lane));
        }
        located.positions = self.in_own_copy(storage, access.site, located.positions, unit)?;
        Ok(located)
    }

    pub(super) fn element(&self, located: &Located, lane: &Lane) -> Element {
        Element {
            buffer: self.program.sites[located.access.site].buffer.clone(),
            indices: located.indices.iter().map(|index| index.at(lane) as i64).collect(),
            shape: self.views[located.access.view].dims.iter().map(|dim| dim.size).collect(),
        }
    }

    pub(super) fn fault_at(&self, site: SiteId, kind: FaultKind, lane: Lane) -> Fault {
        Fault::from(kind).at(self.program.sites[site].origin).in_lane(lane)
    }

    pub(super) fn load(&mut self, access: &'a Access) -> Ran<Lanes> {
        let located = self.locate(access)?;
        self.read(&located)
    }

    /// The elements that the active lanes touch, in a grid that has at least these axes.
    pub(super) fn touched(&mut self, located: &Located, axes: Grid) -> Touched {
        self.sites[located.access.site].touched(&located.positions, &self.active, axes)
    }

    fn are_written(&self, located: &Located, touched: &Touched) -> Ran<bool> {
        let window = &self.storage(located.storage)?.window;
        Ok(touched.are_written(self.epoch, |places| window.are_written(located.access.dtype.bytes(), places)))
    }

    pub(super) fn read(&mut self, located: &Located<'a>) -> Ran<Lanes> {
        let dtype = located.access.dtype;
        let is_watched = self.log.watches(located.storage);
        if !is_watched {
            // Lanes that read one element read it once, whichever of them are active.
            let cache = &mut self.sites[located.access.site];
            let mask = cache.projected(&self.active, located.positions.grid());
            let touched = cache.touched(&located.positions, &mask, Grid::POINT);
            if self.are_written(located, &touched)? {
                return Ok(self.storage(located.storage)?.window.gather(dtype, touched.places()));
            }
        }
        let touched = self.touched(located, Grid::POINT);
        if is_watched {
            self.log_reads(located, touched.places())?;
        }
        if !self.are_written(located, &touched)? {
            self.read_unset(located, touched.places())?;
        }
        Ok(self.storage(located.storage)?.window.gather(dtype, touched.places()))
    }

    pub(super) fn store(&mut self, access: &'a Access, value: &'a Expr) -> Ran {
        let (values, unset) = self.tracked(value)?;
        self.write(access, &values, &unset)
    }

    /// `unset` tells the lanes whose value stems from an element that was never written.
    fn write(&mut self, access: &'a Access, values: &Lanes, unset: &Lanes) -> Ran {
        let located = self.locate(access)?;
        if self.storage(located.storage)?.scope == StorageScope::Global {
            self.require_set(unset)?;
        }
        self.require_own_elements(&located, values)?;
        let touched = self.touched(&located, values.grid().union(unset.grid()));
        match self.log.watches(located.storage) {
            true => self.write_logged(&located, touched.places(), values)?,
            false => self.storage(located.storage)?.window.scatter(access.dtype, touched.places(), values),
        }
        self.write_unset(&located, touched.places(), unset)
    }

    /// TVM may give each virtual thread a copy of a buffer in which they would otherwise overwrite each other.
    fn require_own_elements(&self, located: &Located, values: &Lanes) -> Ran {
        let [stored, placed, masked] = [values, &located.positions, &self.active].map(Lanes::grid);
        let collide = |axis: usize| self.unproved.0[axis] > 1 && stored.0[axis] > placed.0[axis].max(masked.0[axis]);
        if self.threads.is_none() || !(0..stored.0.len()).any(collide) {
            return Ok(());
        }
        let name = &self.program.sites[located.access.site].buffer.name;
        Err(Fault::unsupported(format!(
            "virtual threads that each store a value of their own in one element of `{name}`"
        )))
    }

    pub(super) fn accumulate(&mut self, step: &'a Accumulation) -> Ran {
        let located = self.locate(&step.load)?;
        let (terms, unset) = self.tracked(&step.term)?;
        let touched = self.touched(&located, terms.grid().union(self.fold));
        let places = touched.places();
        let window = &self.storage(located.storage)?.window;
        // Lanes in lock step that share an element all read it before any writes it.
        let takes_turns = self.fold != Grid::POINT;
        let is_plain = unset.is_none() && !self.log.watches(located.storage);
        let are_apart =
            (self.unproved == Grid::POINT && self.threads.is_none()) || self.has_own_copies(located.storage);
        if is_plain && (takes_turns || are_apart) && self.are_written(&located, &touched)? {
            let terms = &terms.singles().spread(places.grid).values;
            match step.operation.kind {
                operation::Kind::Binary(BinOp::Min, _) => window.accumulate(places, terms, operation::least),
                operation::Kind::Binary(BinOp::Max, _) => window.accumulate(places, terms, operation::greatest),
                _ => window.accumulate(places, terms, |old, term| old + term),
            }
            return Ok(());
        }
        let (old, unset_before) = self.tracking(|machine| machine.read(&located))?;
        let new = self.apply(&step.operation, &[old, terms])?;
        self.write(&step.store, &new, &unset_before.or(&unset))
    }
}
