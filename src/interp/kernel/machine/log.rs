//! Finds two accesses to one element, at least one of which changes it, that nothing puts in an order.
//!
//! Each watched element keeps its last write and two of its reads. A clock ticks at every barrier and at every
//! iteration of a concurrent loop, so a stamp's time and thread tell whether it is ordered before the present.

use super::Ran;
use crate::interp::Fault;
use crate::interp::kernel::code::{SiteId, StorageId, WARP_SIZE, Watch};
use crate::interp::memory::Window;
use crate::ir::DType;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Intent {
    #[default]
    Read,
    Change,
    /// A store of the value that is there already. Threads that all store one value do not race.
    Repeat,
    Atomic,
}

impl Intent {
    pub fn of_store(window: &Window, dtype: DType, position: usize, word: u64) -> Intent {
        let is_there = window.is_element_written(dtype, position) && window.get(dtype, position) == word;
        if is_there { Intent::Repeat } else { Intent::Change }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Stamp {
    /// Zero if there has been no such access.
    time: u32,
    pub site: u32,
    pub thread: u32,
}

#[derive(Clone, Copy, Default)]
struct LastWrite {
    stamp: Stamp,
    intent: Intent,
    /// The lowest and the highest of the block's threads that have stored this value, or updated it atomically.
    threads: [u32; 2],
}

impl LastWrite {
    fn new(stamp: Stamp, intent: Intent) -> LastWrite {
        LastWrite { stamp, intent, threads: [stamp.thread; 2] }
    }

    fn joined(self, thread: u32, intent: Intent) -> LastWrite {
        LastWrite { intent, threads: [self.threads[0].min(thread), self.threads[1].max(thread)], ..self }
    }
}

const PAGE: usize = 256;

/// An entry for each element, kept only around those that are touched.
#[derive(Clone, Default)]
struct Pages<T>(Vec<Option<Box<[T; PAGE]>>>);

impl<T: Copy + Default> Pages<T> {
    #[inline]
    fn get(&self, key: usize) -> T {
        self.0.get(key / PAGE).and_then(Option::as_ref).map_or_else(T::default, |page| page[key % PAGE])
    }

    #[inline]
    fn entry(&mut self, key: usize) -> &mut T {
        if self.0.len() <= key / PAGE {
            self.0.resize(key / PAGE + 1, None);
        }
        &mut self.0[key / PAGE].get_or_insert_with(|| Box::new([T::default(); PAGE]))[key % PAGE]
    }
}

#[derive(Clone, Default)]
struct History {
    /// How many loops and blocks of threads watch it.
    watchers: usize,
    writes: Pages<LastWrite>,
    reads: Pages<[Stamp; 2]>,
}

/// A concurrent loop that is running.
struct Concurrent<'a> {
    watch: &'a Watch,
    /// When each iteration began.
    starts: Vec<u32>,
    /// The number of iterations, if they run backwards.
    reversed: Option<u64>,
}

/// What orders the threads of the block that is running.
struct Barriers {
    start: u32,
    /// When all threads last met.
    last: u32,
    warps: usize,
    /// For each pair of warps, the time before which the first has seen what the second did. Empty until needed.
    seen: Vec<u32>,
}

pub struct Log<'a> {
    now: u32,
    histories: Vec<History>,
    loops: Vec<Concurrent<'a>>,
    barriers: Option<Barriers>,
    /// Whether even a store of the value that is there counts as a change.
    is_strict: bool,
}

/// The earlier of two accesses that race, and the thread of the later.
pub struct Race {
    pub earlier: Stamp,
    pub thread: u32,
}

impl<'a> Log<'a> {
    pub fn new(storages: usize, is_strict: bool) -> Log<'a> {
        Log { now: 1, histories: vec![History::default(); storages], loops: Vec::new(), barriers: None, is_strict }
    }

    pub fn is_on(&self) -> bool {
        !self.loops.is_empty() || self.barriers.is_some()
    }

    #[inline]
    pub fn watches(&self, storage: StorageId) -> bool {
        self.histories[storage].watchers > 0
    }

    pub fn forget(&mut self, storage: StorageId) {
        self.histories[storage] = History { watchers: self.histories[storage].watchers, ..History::default() };
    }

    fn tick(&mut self) -> Ran<u32> {
        self.now = self.now.checked_add(1).ok_or_else(|| Fault::unsupported("a launch with so many barriers"))?;
        Ok(self.now)
    }

    fn watch(&mut self, storages: &[StorageId]) {
        storages.iter().for_each(|storage| self.histories[*storage].watchers += 1);
    }

    fn unwatch(&mut self, storages: &[StorageId]) {
        for &storage in storages {
            self.histories[storage].watchers -= 1;
            if !self.watches(storage) {
                self.forget(storage);
            }
        }
    }

    #[inline]
    pub fn open_loop(&mut self, watch: Option<&'a Watch>, reversed: Option<u64>) {
        if let Some(watch) = watch {
            self.watch(&watch.storages);
            self.loops.push(Concurrent { watch, starts: Vec::new(), reversed });
        }
    }

    pub fn next_iteration(&mut self) -> Ran {
        let now = self.tick()?;
        self.loops.last_mut().into_iter().for_each(|inner| inner.starts.push(now));
        Ok(())
    }

    #[inline]
    pub fn close_loop(&mut self, watch: Option<&Watch>) {
        if let Some(watch) = watch {
            self.loops.pop();
            self.unwatch(&watch.storages);
        }
    }

    pub fn open_block(&mut self, storages: &[StorageId], threads: usize) -> Ran {
        self.watch(storages);
        let start = self.tick()?;
        self.barriers = Some(Barriers { start, last: start, warps: threads.div_ceil(WARP_SIZE), seen: Vec::new() });
        Ok(())
    }

    pub fn close_block(&mut self, storages: &[StorageId]) {
        self.barriers = None;
        self.unwatch(storages);
    }

    pub fn all_meet(&mut self) -> Ran {
        let now = self.tick()?;
        self.barriers.iter_mut().for_each(|barriers| barriers.last = now);
        Ok(())
    }

    /// The warps of each group meet. Each then has seen all that any of its group has.
    pub fn warps_meet(&mut self, groups: &[Vec<usize>]) -> Ran {
        /// As many as a GPU has in a block.
        const MOST_WARPS: usize = 32;
        let now = self.tick()?;
        let Some(Barriers { warps, seen, .. }) = self.barriers.as_mut().filter(|own| own.warps <= MOST_WARPS) else {
            return Err(Fault::unsupported("a barrier for part of a block that has more than 1,024 threads"));
        };
        seen.resize(*warps * *warps, 0);
        for group in groups {
            for other in 0..*warps {
                let latest = group.iter().map(|warp| seen[warp * *warps + other]).max().unwrap_or(0);
                let time = if group.contains(&other) { now } else { latest };
                group.iter().for_each(|warp| seen[warp * *warps + other] = time);
            }
        }
        Ok(())
    }

    /// The loop in an earlier iteration of which an access was made.
    fn loop_of(&self, storage: StorageId, stamp: Stamp) -> Option<&Concurrent<'a>> {
        let is_earlier = |inner: &&Concurrent| match inner.starts[..] {
            [first, .., present] => (first..present).contains(&stamp.time) && inner.watch.storages.contains(&storage),
            _ => false,
        };
        self.loops.iter().find(is_earlier)
    }

    /// The name of that loop's counter, and its value then.
    pub fn iteration_of(&self, storage: StorageId, stamp: Stamp) -> Option<(&str, i64)> {
        let Concurrent { watch, starts, reversed } = self.loop_of(storage, stamp)?;
        let turn = starts.partition_point(|start| *start <= stamp.time) as u64 - 1;
        Some((&watch.name, watch.first + reversed.map_or(turn, |count| count - 1 - turn) as i64))
    }

    /// Whether an access may yet happen after what a thread does now.
    #[inline]
    fn is_unordered(&self, storage: StorageId, stamp: Stamp, thread: u32) -> bool {
        match &self.barriers {
            _ if stamp.time == 0 => false,
            Some(barriers) if stamp.time >= barriers.start => {
                let [own, other] = [thread, stamp.thread].map(|thread| thread as usize / WARP_SIZE);
                let seen = || barriers.seen.get(own * barriers.warps + other).copied().unwrap_or(0);
                stamp.time >= barriers.last && stamp.thread != thread && stamp.time >= seen()
            }
            _ => self.loop_of(storage, stamp).is_some(),
        }
    }

    #[inline]
    pub fn record(
        &mut self,
        storage: StorageId,
        key: usize,
        site: SiteId,
        thread: u32,
        intent: Intent,
    ) -> Result<(), Race> {
        let intent = if self.is_strict && intent == Intent::Repeat { Intent::Change } else { intent };
        let stamp = Stamp { time: self.now, site: site as u32, thread };
        let last = self.histories[storage].writes.get(key);
        let reads = self.histories[storage].reads.get(key);
        let is_unordered = |earlier: &Stamp| self.is_unordered(storage, *earlier, thread);
        let rival = last.threads.into_iter().map(|thread| Stamp { thread, ..last.stamp }).find(is_unordered);
        let is_in_block = self.barriers.as_ref().is_some_and(|barriers| last.stamp.time >= barriers.start);
        let is_harmless = match intent {
            // It reads what it has stored itself, like the others.
            Intent::Read => {
                last.intent == Intent::Repeat && is_in_block && (last.threads[0]..=last.threads[1]).contains(&thread)
            }
            Intent::Repeat => last.intent != Intent::Atomic,
            Intent::Atomic => last.intent == Intent::Atomic,
            Intent::Change => false,
        };
        let changes = matches!(intent, Intent::Change | Intent::Atomic);
        let rival_read = || reads.into_iter().filter(|_| changes).find(is_unordered);
        if let Some(earlier) = rival.filter(|_| !is_harmless).or_else(rival_read) {
            return Err(Race { earlier, thread });
        }

        // A write that gives way but may still race with a later change is kept among the reads.
        let (write, read) = match (intent, rival) {
            (Intent::Read, _) | (Intent::Repeat, None) => (None, Some(stamp)),
            (Intent::Change, _) => (Some(LastWrite::new(stamp, intent)), None),
            (_, Some(_)) if is_in_block => (Some(last.joined(thread, intent)), None),
            (Intent::Atomic, Some(_)) => (None, None),
            _ => {
                let is_plain = last.intent != Intent::Atomic && last.stamp.time > 0;
                (Some(LastWrite::new(stamp, intent)), Some(last.stamp).filter(|_| is_plain))
            }
        };
        // A read that is ordered before this access has nothing more to show.
        let place = usize::from(read.is_some() && is_unordered(&reads[0]));
        let history = &mut self.histories[storage];
        if let Some(write) = write {
            *history.writes.entry(key) = write;
        }
        if let Some(read) = read {
            history.reads.entry(key)[place] = read;
        }
        Ok(())
    }
}
