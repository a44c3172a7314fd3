//! What is known about a kernel.

pub mod accesses;
pub mod cost;
pub mod dependence;
pub mod footprint;
pub mod implicit;
pub mod purity;
pub mod regions;
mod repeats;
pub mod scratch;
pub mod well_formed;
