//! Follows the values that GPU threads read from memory that nothing has written.
//!
//! Reductions read such values and throw them away, so the read alone is no fault. The value is one once it decides a
//! branch, a loop or an index, or is stored in global memory. Outside a launch the read itself is the fault.

use rustc_hash::FxHashMap;

use super::access::Located;
use super::{Machine, Ran};
use crate::interp::kernel::code::{Expr, Slot, StorageId};
use crate::interp::lanes::{Lanes, Table};
use crate::interp::memory::Places;
use crate::interp::{Fault, FaultKind};
use crate::ir::Origin;
use crate::ir::gpu::StorageScope;

/// A cause is its position in `causes` plus one, and zero stands for a value that is set.
#[derive(Default)]
pub struct Unset {
    /// The cause in each lane of the expression at hand.
    pub lanes: Lanes,
    slots: FxHashMap<Slot, Lanes>,
    /// The elements into which such a value has been stored.
    cells: FxHashMap<(StorageId, usize), i64>,
    causes: Vec<(String, Origin)>,
}

impl Unset {
    #[inline]
    pub fn read_slot(&mut self, slot: Slot, active: &Lanes) {
        if !self.slots.is_empty()
            && let Some(causes) = self.slots.get(&slot)
        {
            self.lanes = self.lanes.or(&causes.and(active));
        }
    }

    pub fn has_slot(&self, slot: Slot) -> bool {
        self.slots.contains_key(&slot)
    }

    /// The description completes "the value of".
    pub fn cause(&mut self, description: String, origin: Origin) -> i64 {
        self.causes.push((description, origin));
        self.causes.len() as i64
    }

    pub fn forget(&mut self, storage: StorageId) {
        self.cells.retain(|(own, _), _| *own != storage);
    }
}

impl<'a> Machine<'a> {
    /// Does something, and also answers the causes that its result has.
    #[inline]
    pub(super) fn tracking<T>(&mut self, run: impl FnOnce(&mut Self) -> Ran<T>) -> Ran<(T, Lanes)> {
        let outer = std::mem::take(&mut self.unset.lanes);
        let result = run(self)?;
        Ok((result, std::mem::replace(&mut self.unset.lanes, outer)))
    }

    pub(super) fn tracked(&mut self, expr: &'a Expr) -> Ran<(Lanes, Lanes)> {
        self.tracking(|machine| machine.lanes(expr))
    }

    /// Evaluates an expression whose value must be set.
    #[inline]
    pub(super) fn used(&mut self, expr: &'a Expr) -> Ran<Lanes> {
        match expr {
            Expr::Slot(slot) if self.unset.slots.is_empty() => Ok(self.slots[*slot].clone()),
            _ if self.is_scalar() => self.word(expr).map(Lanes::Same),
            _ => {
                let (value, causes) = self.tracked(expr)?;
                self.require_set(&causes)?;
                Ok(value)
            }
        }
    }

    pub(super) fn bind(&mut self, slot: Slot, value: Lanes, causes: Lanes) {
        self.slots[slot] = value;
        if !causes.is_none() {
            self.unset.slots.insert(slot, causes);
        } else if !self.unset.slots.is_empty() {
            self.unset.slots.remove(&slot);
        }
    }

    #[inline]
    pub(super) fn require_set(&self, causes: &Lanes) -> Ran {
        if causes.is_none() {
            return Ok(());
        }
        let Some(lane) = causes.and(&self.active).first() else { return Ok(()) };
        let (description, origin) = &self.unset.causes[causes.at(&lane) as usize - 1];
        let message = format!("thread {} uses the value of {description}", self.thread_of(&lane));
        Err(Fault::from(FaultKind::Unset(message)).in_lane(lane).beside(*origin))
    }

    /// Some of the places are not written.
    pub(super) fn read_unset(&mut self, located: &Located, places: Places) -> Ran {
        /// Naming each element of a kernel that reads a great many would take more than running it.
        const MOST_NAMED: usize = 1 << 12;
        let storage = self.storage(located.storage)?;
        let size = located.access.dtype.bytes();
        let unset: Vec<_> = places.each().filter(|(_, at)| !storage.window.is_written(size, *at, 1)).collect();
        let site = &self.program.sites[located.access.site];
        if self.threads.is_none() || storage.scope == StorageScope::Global {
            let lane = places.grid.lane(unset[0].0);
            let kind = FaultKind::Uninitialised(self.element(located, &lane));
            return Err(self.fault_at(located.access.site, kind, lane));
        }
        let what = if storage.scope == StorageScope::Local { "its thread has not" } else { "no thread has" };
        let mut causes = vec![0; places.grid.count()];
        let mut unnamed = None;
        for (lane, position) in unset {
            causes[lane] = match self.unset.cells.get(&(located.storage, position)) {
                Some(earlier) => *earlier,
                None if self.unset.causes.len() < MOST_NAMED => {
                    let element = self.element(located, &places.grid.lane(lane));
                    self.unset.cause(format!("{element}, which {what} written"), site.origin)
                }
                None => *unnamed.get_or_insert_with(|| {
                    self.unset.cause(format!("an element of {} that {what} written", site.buffer.name), site.origin)
                }),
            };
        }
        self.unset.lanes = self.unset.lanes.or(&Lanes::of_ints(Table::new(places.grid, causes)));
        Ok(())
    }

    /// Marks the elements that have just been given such a value as not written, and remembers why.
    pub(super) fn write_unset(&mut self, located: &Located, places: Places, causes: &Lanes) -> Ran {
        if causes.is_none() {
            return Ok(());
        }
        self.epoch += 1;
        let causes = causes.words().spread(places.grid);
        let window = self.storage(located.storage)?.window.clone();
        for (lane, position) in places.each().filter(|(lane, _)| causes.values[*lane] != 0) {
            window.mark(located.access.dtype.bytes(), position, 1, false);
            self.unset.cells.insert((located.storage, position), causes.values[lane]);
        }
        Ok(())
    }
}
