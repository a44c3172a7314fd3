//! What is known about a kernel. Primitives, passes and warnings all ask here, and each question has one home:
//!
//! | Question | Home |
//! |---|---|
//! | Which loops, guards, bindings and jumps surround this? | [`context`] |
//! | Which storage is this, and which threads share it? | [`memory`], [`pool`] |
//! | Does this have an effect? | [`effects`] |
//! | Which elements does this touch? | [`accesses`], [`footprint`] |
//! | Is this read covered by a write? | [`flow`] |
//! | Is this a reduction that may be regrouped? | [`reduction`] |
//! | Which GPU threads start, and what do they do together? | [`launch`], [`ids`], [`collective`] |
//! | How does an access move through memory, in a loop and across a warp? | [`locality`], [`warp`] |
//! | Do all the threads of a block reach this together? | [`uniform`] |
//! | Where does TVM make the threads of a block wait? | [`barriers`] |
//! | May these iterations run in another order, or at once? | [`dependence`] |
//! | Which instances of a block run, and how do they stand to each other? | [`bindings`], [`instances`] |
//!
//! The answers hold for the runs that have no fault, such as an access out of bounds, and in which the parameters do
//! not overlap in memory.

pub mod accesses;
pub mod barriers;
pub mod bindings;
pub mod collective;
pub mod context;
pub mod cost;
pub mod dependence;
pub mod effects;
pub mod evaluate;
pub mod flow;
pub mod footprint;
pub mod ids;
pub mod implicit;
pub mod instances;
pub mod launch;
pub mod locality;
pub mod memory;
pub mod pool;
pub mod reduction;
pub mod regions;
pub mod threads;
pub mod uniform;
mod verdict;
pub mod visit;
pub mod warp;
pub mod well_formed;

use std::sync::{Arc, OnceLock};

use accesses::Accesses;
use memory::Memory;
pub use verdict::{Cause, Doubt, Verdict};

use crate::ir::tir::PrimFunc;

/// A TIRx kernel with its [scope ids](ids) as loops, and its [pools](pool) at their sizes. `None` for any other.
pub fn as_launched(function: &PrimFunc) -> Option<PrimFunc> {
    let launched = ids::as_loops(function)?;
    Some(pool::sized(&launched).unwrap_or(launched))
}

/// A kernel, with what has been worked out about it so far.
pub struct Model {
    pub function: Arc<PrimFunc>,
    memory: OnceLock<Memory>,
    accesses: OnceLock<Accesses>,
}

impl Model {
    pub fn new(function: impl Into<Arc<PrimFunc>>) -> Model {
        Model { function: function.into(), memory: OnceLock::new(), accesses: OnceLock::new() }
    }

    /// For questions about threads: the kernel is [as it is launched](as_launched).
    pub fn with_thread_loops(function: &Arc<PrimFunc>) -> Model {
        Model::new(as_launched(function).map_or_else(|| function.clone(), Arc::new))
    }

    pub fn memory(&self) -> &Memory {
        self.memory.get_or_init(|| Memory::of(&self.function))
    }

    pub fn accesses(&self) -> &Accesses {
        self.accesses
            .get_or_init(|| Accesses::of(self.memory(), context::of_function(&self.function), &self.function.body))
    }
}
