//! Puts the accesses of the lanes into the [log](super::log), and a race that it finds into words.

use super::access::Located;
use super::log::{Intent, Race};
use super::{Machine, Ran};
use crate::interp::kernel::code::Access;
use crate::interp::lanes::{Lane, Lanes};
use crate::interp::memory::Places;
use crate::interp::{Fault, FaultKind};

impl<'a> Machine<'a> {
    /// Logs one thread's access to an element, which covers several entries if the memory is viewed as narrower ones.
    #[inline]
    pub(super) fn log(&mut self, located: &Located, position: usize, thread: u32, intent: Intent) -> Result<(), Race> {
        let Access { site, dtype, .. } = located.access;
        let entries = self.program.mixed_grain.map_or(1, |grain| dtype.bytes() / grain);
        let mut keys = position * entries..(position + 1) * entries;
        keys.try_for_each(|key| self.log.record(located.storage, key, *site, thread, intent))
    }

    pub(super) fn log_reads(&mut self, located: &Located, places: Places) -> Ran {
        self.log_each(located, places, |_, _| Intent::Read)
    }

    pub(super) fn write_logged(&mut self, located: &Located, places: Places, values: &Lanes) -> Ran {
        let dtype = located.access.dtype;
        let words = values.words().spread(places.grid);
        let window = self.storage(located.storage)?.window.clone();
        self.log_each(located, places, |lane, position| {
            let word = words.values[lane] as u64;
            let intent = Intent::of_store(&window, dtype, position, word);
            window.set(dtype, position, word);
            intent
        })
    }

    /// Logs what `act` does for each lane and its element. A lane that stands for several threads acts as the first
    /// of them and as the last.
    pub(super) fn log_each(
        &mut self,
        located: &Located,
        places: Places,
        mut act: impl FnMut(usize, usize) -> Intent,
    ) -> Ran {
        let (threads, to_last) = self.threads_of(places.grid);
        for run in places.runs {
            let own_threads = threads.iter().cycle().skip(run.lane % threads.len());
            for ((lane, position), first) in (run.lane..).zip(run.positions(places.base)).zip(own_threads) {
                let mut record = |thread| self.log(located, position, thread, act(lane, position));
                let recorded = record(*first).and_then(|()| if to_last > 0 { record(first + to_last) } else { Ok(()) });
                if let Err(race) = recorded {
                    return Err(self.race(located, self.in_thread(places.grid.lane(lane), race.thread), &race));
                }
            }
        }
        Ok(())
    }

    #[cold]
    pub(super) fn race(&self, located: &Located, lane: Lane, Race { earlier, thread }: &Race) -> Fault {
        let other = &self.program.sites[earlier.site as usize];
        let [verb, earlier_verb] = [&self.program.sites[located.access.site], other]
            .map(|site| if site.is_write { "written" } else { "read" });
        let element = self.element(located, &lane);
        let by = |thread: u32| if self.threads.is_some() { format!(" by thread {thread}") } else { String::new() };
        let circumstance = match self.log.iteration_of(located.storage, *earlier) {
            Some((name, value)) => format!("when {name} = {value}, which may run at the same time"),
            None => "with no barrier in between".into(),
        };
        let message =
            format!("{element} is {verb}{}, and {earlier_verb}{} {circumstance}", by(*thread), by(earlier.thread));
        self.fault_at(located.access.site, FaultKind::Race(message), lane).beside(other.origin)
    }
}
