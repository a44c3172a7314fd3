//! What is known about a graph.

pub mod aliases;
pub mod bindings;
pub mod effects;
pub mod overwrites;
pub mod uses;
pub mod views;
pub mod well_formed;
