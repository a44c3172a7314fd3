//! What a run may use before it is stopped.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Fault, FaultKind};

#[derive(Clone, Debug)]
pub struct Budget {
    /// A step is an iteration of a loop, a Relax binding, or sixteen elements allocated.
    pub steps: u64,
    /// Of all the tensors and buffers that are alive at one time.
    pub elements: usize,
    /// Another thread may set this to stop the run.
    pub cancelled: Option<Arc<AtomicBool>>,
}

impl Budget {
    pub const DEFAULT: Budget = Budget { steps: 1_000_000_000, elements: 100_000_000, cancelled: None };
}

/// What a run has used so far.
pub struct Meter {
    budget: Budget,
    steps: Cell<u64>,
    elements: Cell<usize>,
}

impl Meter {
    pub fn new(budget: &Budget) -> Rc<Meter> {
        Rc::new(Meter { budget: budget.clone(), steps: Cell::new(0), elements: Cell::new(0) })
    }

    #[inline]
    pub fn step(&self) -> Result<(), Fault> {
        const BETWEEN_CHECKS: u64 = 4096;
        let steps = self.steps.get() + 1;
        self.steps.set(steps);
        if steps.is_multiple_of(BETWEEN_CHECKS) || steps > self.budget.steps { self.spend(0) } else { Ok(()) }
    }

    pub fn spend(&self, steps: u64) -> Result<(), Fault> {
        self.steps.set(self.steps.get().saturating_add(steps));
        if self.budget.cancelled.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed)) {
            return Err(FaultKind::Cancelled.into());
        }
        if self.steps.get() > self.budget.steps { Err(FaultKind::OverSteps(self.budget.steps).into()) } else { Ok(()) }
    }

    /// Sets aside the elements of a tensor of this shape.
    pub fn lease(self: &Rc<Meter>, shape: &[usize]) -> Result<Lease, Fault> {
        let count = shape.iter().fold(1usize, |count, size| count.saturating_mul(*size));
        if count > self.budget.elements - self.elements.get() {
            return Err(FaultKind::OverMemory(self.budget.elements).into());
        }
        self.spend(count as u64 / 16)?;
        self.elements.set(self.elements.get() + count);
        Ok(Lease { meter: self.clone(), count })
    }
}

/// Elements that count against the budget until this is dropped.
pub struct Lease {
    meter: Rc<Meter>,
    pub count: usize,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.meter.elements.set(self.meter.elements.get() - self.count);
    }
}
