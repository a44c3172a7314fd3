//! What a run may use before it is stopped.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use super::{Fault, FaultKind};

/// Is told the steps taken so far, and the least number that the run takes in all. Any core may call it.
pub type Observer = Arc<dyn Fn(u64, u64) + Send + Sync>;

#[derive(Clone)]
pub struct Budget {
    /// A step is an iteration of a loop in one thread, a Relax binding, or sixteen elements allocated.
    pub steps: u64,
    /// Of one `while` loop. They run one at a time, so an endless loop would take hours to use up the steps.
    pub turns: u64,
    /// Of all the tensors and buffers that are alive at one time.
    pub elements: usize,
    /// Of nested calls of Relax functions.
    pub depth: usize,
    /// Another thread may set this to stop the run.
    pub cancelled: Option<Arc<AtomicBool>>,
    pub observer: Option<Observer>,
}

impl Budget {
    pub const DEFAULT: Budget = Budget {
        steps: 1_000_000_000_000,
        turns: 1_000_000_000,
        elements: 2_000_000_000,
        depth: 10_000,
        cancelled: None,
        observer: None,
    };
}

/// What a run has used so far.
pub struct Meter {
    pub budget: Budget,
    steps: AtomicU64,
    expected_steps: AtomicU64,
    elements: AtomicUsize,
}

impl Meter {
    pub fn new(budget: &Budget) -> Arc<Meter> {
        let budget = budget.clone();
        Arc::new(Meter { budget, steps: 0.into(), expected_steps: 0.into(), elements: 0.into() })
    }

    pub fn steps(&self) -> u64 {
        self.steps.load(Relaxed)
    }

    pub fn spend(&self, steps: u64) -> Result<(), Fault> {
        let taken = self.steps.fetch_add(steps, Relaxed).saturating_add(steps);
        if self.budget.cancelled.as_ref().is_some_and(|flag| flag.load(Relaxed)) {
            return Err(FaultKind::Cancelled.into());
        }
        if taken > self.budget.steps {
            return Err(FaultKind::OverSteps(self.budget.steps).into());
        }
        if let Some(observe) = &self.budget.observer {
            observe(taken, self.expected_steps.load(Relaxed));
        }
        Ok(())
    }

    /// Notes that at least so many steps are still to come, and fails now if they do not fit.
    pub fn expect(&self, steps: u64) -> Result<(), Fault> {
        let least = self.steps().saturating_add(steps);
        self.expected_steps.fetch_max(least, Relaxed);
        match least > self.budget.steps {
            true => Err(FaultKind::NeedsSteps { least, limit: self.budget.steps }.into()),
            false => Ok(()),
        }
    }

    /// Sets aside some elements.
    pub fn lease(self: &Arc<Meter>, count: usize) -> Result<Lease, Fault> {
        let grown = |alive: usize| alive.checked_add(count).filter(|alive| *alive <= self.budget.elements);
        if self.elements.fetch_update(Relaxed, Relaxed, grown).is_err() {
            return Err(FaultKind::OverMemory(self.budget.elements).into());
        }
        let lease = Lease { meter: self.clone(), count };
        self.spend(count as u64 / 16)?;
        Ok(lease)
    }
}

/// Elements that count against the budget until this is dropped.
pub struct Lease {
    meter: Arc<Meter>,
    count: usize,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.meter.elements.fetch_sub(self.count, Relaxed);
    }
}
