//! Runs code, for one lane or for many under a mask.

mod access;
mod collective;
mod copies;
mod expr;
mod log;
mod loops;
mod races;
mod route;
mod scalar;
mod storage;
mod threads;
mod unset;

use std::rc::Rc;

use rustc_hash::FxHashMap;

use self::log::Log;
use self::route::SiteCache;
use self::storage::{Storage, View};
use self::threads::Threads;
use self::unset::Unset;
use super::Program;
use super::code::{Expr, Jump, Kind, Stmt};
use crate::interp::array::Array;
use crate::interp::lanes::{AXES, Adder, Grid, Lane, Lanes, Table};
use crate::interp::mode::Engine;
use crate::interp::{Concurrency, Fault, FaultKind};
use crate::ir::{DType, Origin};
use crate::tensor::element_count;

type Ran<T = ()> = Result<T, Fault>;

const FIRST_LANE: Lane = [0; AXES];

/// The state of one core.
pub struct Machine<'a> {
    program: &'a Program,
    engine: &'a Engine,
    slots: Vec<Lanes>,
    views: Vec<View>,
    storages: Vec<Option<Storage>>,

    /// The lanes that are open, and how many they are.
    grid: Grid,
    width: u64,
    /// The lanes that run the statement at hand.
    active: Lanes,
    /// The [`Jump`] that has stopped each lane in the innermost loop or call.
    halted: Lanes,
    /// The axis along which a reduction's steps lie, with its extent.
    fold: Grid,
    /// The axes whose iterations are in lock step although they are not proved independent.
    unproved: Grid,
    threads: Option<Threads>,
    /// The threads that have returned.
    finished: Lanes,
    /// The innermost branch or loop at which active lanes went different ways.
    narrowed_at: Origin,
    log: Log<'a>,
    unset: Unset,
    /// Whether it may hand iterations to other cores.
    may_fork: bool,
    /// Those that the meter has not been told of.
    steps: u64,

    /// Changes whenever an element that was written may no longer be, or a view may mean other memory.
    epoch: u64,
    adders: Vec<Adder>,
    /// For a slot that is set to a function of other slots: their last values, and its own.
    results: Vec<Option<Box<[Lanes; 3]>>>,
    sites: Vec<SiteCache>,
    /// The tables of counters, by their axis and extent.
    counters: FxHashMap<(usize, u32), Rc<Table<i64>>>,
}

impl<'a> Machine<'a> {
    pub fn new(program: &'a Program, engine: &'a Engine) -> Machine<'a> {
        let counts = &program.counts;
        Machine {
            program,
            engine,
            slots: vec![Lanes::NONE; counts.slots],
            views: vec![View::default(); counts.views],
            storages: (0..counts.storages).map(|_| None).collect(),
            grid: Grid::POINT,
            width: 1,
            active: Lanes::ALL,
            halted: Lanes::NONE,
            fold: Grid::POINT,
            unproved: Grid::POINT,
            threads: None,
            finished: Lanes::NONE,
            narrowed_at: Origin::none(),
            log: Log::new(counts.storages, engine.mode.concurrency == Concurrency::Strict),
            unset: Unset::default(),
            // Two elements could then share the flag that says whether they are written.
            may_fork: program.mixed_grain.is_none(),
            steps: 0,
            epoch: 0,
            results: vec![None; counts.slots],
            adders: vec![Adder::default(); counts.adders],
            sites: vec![SiteCache::default(); program.sites.len()],
            counters: FxHashMap::default(),
        }
    }

    /// Answers the word that the program returns, if it returns one.
    pub fn run<'e>(mut self, arrays: impl Iterator<Item = &'e Array>) -> Ran<Option<u64>> {
        for (storage, array) in self.storages.iter_mut().zip(arrays) {
            let unit = array.dtype.bytes();
            self.may_fork &= array.window()?.has_own_flags(unit);
            *storage = Some(Storage::global(array.window()?.clone(), element_count(&array.shape) * unit, unit));
        }
        for stmt in &self.program.body {
            if matches!(stmt.kind, Kind::Loop(_)) {
                self.storages.iter_mut().flatten().for_each(Storage::settle);
            }
            self.body(std::slice::from_ref(stmt))?;
        }
        self.report_steps()?;
        Ok((!self.halted.is_none()).then(|| self.slots[self.program.result].at(&FIRST_LANE)))
    }

    /// Whether there is just one lane, and it is no GPU thread.
    #[inline]
    fn is_scalar(&self) -> bool {
        self.width == 1 && self.threads.is_none()
    }

    #[inline]
    fn step(&mut self) -> Ran {
        const BETWEEN_REPORTS: u64 = 1 << 14;
        self.steps += self.width;
        // A step of many lanes takes less time than as many steps of one.
        if self.steps >= BETWEEN_REPORTS + 64 * self.width { self.report_steps() } else { Ok(()) }
    }

    fn report_steps(&mut self) -> Ran {
        self.engine.meter.spend(std::mem::take(&mut self.steps))
    }

    fn body(&mut self, body: &'a [Stmt]) -> Ran {
        for stmt in body {
            if self.active.is_none() {
                break;
            }
            if let Err(fault) = self.stmt(stmt) {
                return Err(self.placed(fault, stmt));
            }
        }
        Ok(())
    }

    #[cold]
    fn placed(&self, fault: Fault, stmt: &Stmt) -> Fault {
        fault.at(stmt.origin).in_lane(self.active.first().unwrap_or(FIRST_LANE))
    }

    #[inline(always)]
    fn stmt(&mut self, stmt: &'a Stmt) -> Ran {
        match &stmt.kind {
            Kind::Bind(slot, value) if self.is_scalar() => self.slots[*slot] = Lanes::Same(self.word(value)?),
            Kind::Store(access, value) if self.is_scalar() => {
                let word = self.word(value)?;
                self.store_word(access, word)?;
            }
            Kind::Accumulate(step) if self.is_scalar() => {
                let old = self.load_word(&step.load)?;
                let new = (step.operation.on_words)(old, self.word(&step.term)?, 0)?;
                self.store_word(&step.store, new)?;
            }
            _ => self.stmt_in_lanes(stmt)?,
        }
        Ok(())
    }

    #[inline(never)]
    fn stmt_in_lanes(&mut self, stmt: &'a Stmt) -> Ran {
        match &stmt.kind {
            Kind::Bind(slot, value) if let Some(same) = self.recomputed(*slot, value)? => {
                self.bind(*slot, same, Lanes::NONE);
            }
            Kind::Bind(slot, value) => {
                let (value, unset) = self.tracked(value)?;
                self.bind(*slot, value, unset);
            }
            Kind::Store(access, value) => self.store(access, value)?,
            Kind::Accumulate(step) => self.accumulate(step)?,
            Kind::Eval(value) => drop(self.tracked(value)?),
            Kind::If(condition, then, otherwise) => self.branch(condition, [then, otherwise], stmt.origin)?,
            Kind::Loop(inner) => self.repeat(inner, stmt.origin)?,
            Kind::While(condition, body) => self.repeat_while(condition, body, stmt.origin)?,
            Kind::Declare(declaration) => self.declare(declaration)?,
            Kind::Match(matched) => self.match_region(matched)?,
            Kind::Fail(message) => return Err(FaultKind::AssertionFailed(message.clone()).into()),
            Kind::Jump(jump) => self.jump(*jump),
            Kind::Return(slot, value, dtype) => {
                let value = self.used(value)?;
                self.slots[*slot] = self.active.pick(&value, &self.slots[*slot], *dtype);
                self.jump(Jump::Return);
            }
            Kind::Call(body) => {
                let active = self.active.clone();
                let halted = std::mem::replace(&mut self.halted, Lanes::NONE);
                let finished = self.finished.clone();
                self.body(body)?;
                self.finished = finished;
                self.active = active;
                self.halted = halted;
            }
            Kind::Named(shown, body) => self.body(body).map_err(|fault| self.name_values(fault, shown))?,
            Kind::Renew(storages, body) => self.renew(storages, body)?,
            Kind::Threads(block) => self.run_threads(block)?,
            Kind::Barrier(barrier) => self.barrier(barrier)?,
            Kind::AllReduce(reduction) => self.all_reduce(reduction)?,
        }
        Ok(())
    }

    fn branch(&mut self, condition: &'a Expr, [then, otherwise]: [&'a [Stmt]; 2], origin: Origin) -> Ran {
        let holds = self.used(condition)?.into_mask();
        if let Lanes::Same(holds) = holds {
            return self.body(if holds != 0 { then } else { otherwise });
        }
        let outer = self.active.clone();
        let narrowed_at = std::mem::replace(&mut self.narrowed_at, origin);
        self.active = outer.and(&holds);
        self.body(then)?;
        if !otherwise.is_empty() {
            self.active = outer.and(&holds.not());
            self.body(otherwise)?;
        }
        // After a jump, this is still where some lanes were lost.
        if self.halted.is_none() {
            self.narrowed_at = narrowed_at;
        }
        self.resume(&outer);
        Ok(())
    }

    fn jump(&mut self, jump: Jump) {
        self.finish(jump);
        let jumps = self.active.pick(&Lanes::Same(jump as u64), &Lanes::NONE, DType::INT64);
        self.halted = self.halted.or(&jumps);
        self.active = Lanes::NONE;
    }

    /// Goes on with those of some lanes that have not jumped.
    fn resume(&mut self, lanes: &Lanes) {
        self.active = lanes.and(&self.halted.not());
    }
}
