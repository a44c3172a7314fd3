//! Loads and stores where there is one lane.

use super::access::Located;
use super::log::Intent;
use super::{FIRST_LANE, Machine, Ran};
use crate::interp::kernel::code::Access;
use crate::interp::lanes::Lanes;
use crate::interp::memory::Window;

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

    #[inline(always)]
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

    #[inline(always)]
    pub(super) fn store_word(&mut self, access: &'a Access, word: u64) -> Ran {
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
        self.log(located, position, 0, intent).map_err(|race| self.race(located, FIRST_LANE, &race))
    }
}
