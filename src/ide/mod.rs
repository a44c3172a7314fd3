//! The editor's features, in offsets and plain data.

pub mod actions;
pub mod hover;
