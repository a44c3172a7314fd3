//! Facts about programs that take more than one node to see.

pub mod accesses;
pub mod bindings;
pub mod cost;
pub mod coverage;
pub mod dependence;
pub mod effects;
pub mod footprint;
pub mod implicit;
pub mod kernel;
pub mod kernel_purity;
pub mod overwrites;
mod refusal;
pub mod regions;
mod repeats;
pub mod scratch;
pub mod uses;
pub mod well_formed;

pub use refusal::Refusal;
