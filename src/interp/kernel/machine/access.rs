//! Loads and stores, with their checks.

use std::rc::Rc;

use smallvec::SmallVec;

use super::races::Intent;
use super::{FIRST_LANE, Machine, Ran};
use crate::interp::kernel::code::{Access, Accumulation, Expr, SiteId, StorageId};
use crate::interp::kernel::operation;
use crate::interp::lanes::{Adder, Grid, Lane, Lanes};
use crate::interp::memory::{Places, Run, Window};
use crate::interp::{Element, Fault, FaultKind};
use crate::ir::BinOp;
use crate::ir::gpu::StorageScope;

/// What an access has worked out the last time it ran. In a loop, mostly only the base of its positions changes.
#[derive(Clone, Default)]
pub struct SiteCache {
    in_view: Adder,
    pub in_copy: Adder,
    route: Option<Rc<Route>>,
}

/// The runs that the active lanes of a grid make through a table of positions.
pub struct Route {
    /// With a base of zero.
    offsets: Lanes,
    active: Lanes,
    grid: Grid,
    runs: Vec<Run>,
}

impl Route {
    fn new(offsets: Lanes, active: Lanes, grid: Grid) -> Route {
        let table = offsets.words().spread(grid);
        let mut runs = Vec::new();
        match &active {
            Lanes::Same(_) => add_runs(0, &table.values, &mut runs),
            mask => {
                let mut lane = 0;
                for alike in mask.words().spread(grid).values.chunk_by(|left, right| left == right) {
                    if alike[0] != 0 {
                        add_runs(lane, &table.values[lane..][..alike.len()], &mut runs);
                    }
                    lane += alike.len();
                }
            }
        }
        Route { offsets, active, grid, runs }
    }
}

/// Cuts the offsets of consecutive lanes into evenly spaced runs.
fn add_runs(mut lane: usize, mut offsets: &[i64], runs: &mut Vec<Run>) {
    while let [offset, rest @ ..] = offsets {
        let stride = rest.first().map_or(1, |next| next - offset);
        let count = 1 + offsets.windows(2).take_while(|pair| pair[1] - pair[0] == stride).count();
        runs.push(Run { lane, count, offset: *offset, stride });
        lane += count;
        offsets = &offsets[count..];
    }
}

/// The elements that an access names in each lane.
#[derive(Clone)]
pub struct Located<'a> {
    pub access: &'a Access,
    pub storage: StorageId,
    indices: SmallVec<[Lanes; 6]>,
    positions: Lanes,
}

/// The elements that the active lanes touch.
pub struct Touched {
    base: i64,
    route: Rc<Route>,
}

impl Touched {
    pub fn places(&self) -> Places<'_> {
        Places { grid: self.route.grid, base: self.base, runs: &self.route.runs }
    }
}

impl<'a> Machine<'a> {
    /// The window and the position in it, where there is one lane, its indices are at hand, and nothing is amiss or
    /// to be logged. Serial loops spend their time here.
    #[inline(always)]
    fn plain_element(&self, access: &Access) -> Option<(&Window, usize)> {
        let view = &self.views[access.view];
        let (Lanes::Same(start), Lanes::Same(offset)) = (&view.start, &view.offset) else { return None };
        let mut element = *offset as i64;
        for (index, dim) in access.indices.iter().zip(&view.dims) {
            let index = self.ready_word(index).filter(|index| *index < dim.size as u64)?;
            element = element.wrapping_add((index as i64).wrapping_mul(dim.stride));
        }
        let position =
            element.wrapping_mul(access.lanes).wrapping_add(access.lane).wrapping_add(*start as i64) as usize;
        let window = &self.storages.get(view.storage)?.as_ref()?.window;
        let is_inside = position < window.size() >> view.unit.trailing_zeros();
        (is_inside && !self.log.watches(view.storage)).then_some((window, position))
    }

    #[inline]
    pub(super) fn load_word(&mut self, access: &'a Access) -> Ran<u64> {
        match self.plain_element(access) {
            Some((window, position)) if window.is_element_written(access.dtype, position) => {
                Ok(window.get(access.dtype, position))
            }
            _ => self.load_checked_word(access),
        }
    }

    #[inline(never)]
    fn load_checked_word(&mut self, access: &'a Access) -> Ran<u64> {
        let located = self.locate(access)?;
        let position = located.positions.at(&FIRST_LANE) as usize;
        let window = &self.storage(located.storage)?.window;
        if !window.is_element_written(access.dtype, position) {
            return Ok(self.read(&located)?.at(&FIRST_LANE));
        }
        let word = window.get(access.dtype, position);
        self.log_word(&located, position, Intent::Read)?;
        Ok(word)
    }

    #[inline]
    fn store_word(&mut self, access: &'a Access, word: u64) -> Ran {
        let Some((window, position)) = self.plain_element(access) else { return self.store_checked_word(access, word) };
        window.set(access.dtype, position, word);
        Ok(())
    }

    #[inline(never)]
    fn store_checked_word(&mut self, access: &'a Access, word: u64) -> Ran {
        let located = self.locate(access)?;
        let position = located.positions.at(&FIRST_LANE) as usize;
        let intent = Intent::of_store(&self.storage(located.storage)?.window, access.dtype, position, word);
        self.log_word(&located, position, intent)?;
        self.storage(located.storage)?.window.set(access.dtype, position, word);
        Ok(())
    }

    fn log_word(&mut self, located: &Located, position: usize, intent: Intent) -> Ran {
        if !self.log.watches(located.storage) {
            return Ok(());
        }
        let key = self.log_key(located.access, position);
        let recorded = self.log.record(located.storage, key, located.access.site, 0, intent);
        recorded.map_err(|race| self.race(located, FIRST_LANE, &race))
    }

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
        let (storage, unit) = (view.storage, view.unit as usize);
        let length = (self.storage(storage)?.bytes >> unit.ilog2()) as i64;
        let mut located = Located { access, storage, indices, positions };
        let limits = located.indices.iter().zip(view.dims.iter().map(|dim| dim.size));
        let outside =
            limits.chain([(&located.positions, length)]).filter_map(|(at, size)| self.first_outside(at, size));
        if let Some(lane) = outside.min() {
            let is_write = self.program.sites[access.site].is_write;
            let kind = if is_write { FaultKind::WriteOutOfBounds } else { FaultKind::ReadOutOfBounds };
            return Err(self.fault_at(access.site, kind(self.element(&located, &lane)), lane));
        }
        located.positions = self.in_own_copy(storage, access.site, located.positions, unit)?;
        Ok(located)
    }

    #[inline]
    fn first_outside(&self, values: &Lanes, size: i64) -> Option<Lane> {
        let (low, high) = values.extremes();
        if low >= 0 && high < size {
            return None;
        }
        values.test(|value| !(0..size).contains(&value)).and(&self.active).first()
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

    /// The grid has the axes of the positions and of the mask, and those that are given.
    pub(super) fn touched(&mut self, located: &Located, axes: Grid) -> Touched {
        let (base, offsets) = match &located.positions {
            Lanes::Words(base, table) => (*base, Lanes::Words(0, table.clone())),
            same => (same.at(&FIRST_LANE) as i64, Lanes::NONE),
        };
        let grid = axes.union(offsets.grid()).union(self.active.grid());
        let cached = &mut self.sites[located.access.site].route;
        let route = match cached {
            Some(route) if route.grid == grid && route.offsets.is(&offsets) && route.active.equals(&self.active) => {
                route
            }
            _ => cached.insert(Rc::new(Route::new(offsets, self.active.clone(), grid))),
        };
        Touched { base, route: route.clone() }
    }

    pub(super) fn load(&mut self, access: &'a Access) -> Ran<Lanes> {
        let located = self.locate(access)?;
        self.read(&located)
    }

    fn read(&mut self, located: &Located<'a>) -> Ran<Lanes> {
        let dtype = located.access.dtype;
        let touched = self.touched(located, Grid::POINT);
        if self.log.watches(located.storage) {
            self.log_reads(located, touched.places())?;
        }
        if !self.storage(located.storage)?.window.are_written(dtype.bytes(), touched.places()) {
            self.read_unset(located, touched.places())?;
        }
        Ok(self.storage(located.storage)?.window.gather(dtype, touched.places()))
    }

    pub(super) fn store(&mut self, access: &'a Access, value: &'a Expr) -> Ran {
        if self.is_scalar() {
            let word = self.word(value)?;
            return self.store_word(access, word);
        }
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
        if self.is_scalar() {
            let old = self.load_word(&step.load)?;
            let new = (step.operation.on_words)(old, self.word(&step.term)?, 0)?;
            return self.store_word(&step.store, new);
        }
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
        if is_plain && (takes_turns || are_apart) && window.are_written(size_of::<f32>(), places) {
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
