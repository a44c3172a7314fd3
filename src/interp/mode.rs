//! The ways to run a program. All but the default serve to check something.

use std::sync::Arc;

use super::Budget;
use super::budget::Meter;
use crate::ir::DType;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mode {
    pub floats: Floats,
    pub threads: Threads,
    pub concurrency: Concurrency,
    pub lock_step: LockStep,
    /// New buffers hold a pattern, so that a run which leaves out some iterations can go on.
    pub fills_buffers: bool,
    /// An input of a kernel may hold fewer elements than its shape says. They then repeat, and cannot be written.
    pub repeats_inputs: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Floats {
    /// Each is rounded to its type after every operation.
    #[default]
    Rounded,
    /// All are `float64`, so that the order of a sum hardly shows.
    Wide,
}

/// What a loop that is bound to GPU threads is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Threads {
    #[default]
    Simulated,
    /// Of each axis of the grid only the first two blocks run, and the last. The run starts even if it cannot end
    /// within its budget, since it is there to meet faults.
    FewBlocks,
    /// A parallel loop, and every buffer has one copy. That is what a schedule means before its caches are in place.
    AsLoops,
}

/// How the iterations of parallel and vectorised loops run. A correct program cannot tell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Concurrency {
    #[default]
    Forwards,
    Backwards,
    /// A race between parallel iterations is a fault, and the lanes of a vector run in lock step. As TVM
    /// allows, iterations may store one value, reduce across threads, and share scratch that it gives each a copy of.
    Checked,
    /// Any element that one concurrent iteration writes and another touches is a fault.
    Strict,
}

/// When independent iterations run as lanes. No program can tell, except by which of several faults it meets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LockStep {
    #[default]
    WhereFaster,
    Never,
    /// However few they are, in small tiles, and on all cores.
    Always,
}

/// What all parts of one run share.
#[derive(Clone)]
pub struct Engine {
    pub meter: Arc<Meter>,
    pub mode: Mode,
}

impl Engine {
    pub fn new(budget: &Budget, mode: Mode) -> Engine {
        Engine { meter: Meter::new(budget), mode }
    }
}

impl Mode {
    /// The type in which values of a declared type are held.
    pub fn held(self, dtype: DType) -> DType {
        match self.floats {
            Floats::Wide if dtype.is_float() && crate::tensor::is_supported(dtype.element()) => {
                DType::FLOAT64.with_lanes(dtype.lanes)
            }
            _ => dtype,
        }
    }
}
