//! The editor's features, in offsets and plain data.

pub mod actions;
pub mod completion;
mod cursor;
pub mod hints;
pub mod hover;
mod mentions;
pub mod references;
pub mod rename;
pub mod signature;
pub mod symbols;
