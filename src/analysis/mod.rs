//! Facts about programs that take more than one node to see.

pub mod dependence;
pub mod effects;
pub mod regions;
pub mod uses;
pub mod well_formed;
