//! The editor's features, in offsets and plain data.

pub mod actions;
pub mod assertions;
mod backends;
pub mod calls;
pub mod completion;
mod cursor;
pub mod fixes;
pub mod globals;
pub mod hints;
pub mod history;
pub mod hover;
pub mod instances;
mod memory;
mod mentions;
pub mod ranges;
pub mod references;
pub mod relay;
pub mod rename;
pub mod roles;
pub mod runs;
pub mod search;
mod selection;
pub mod signature;
mod summary;
pub mod symbols;
pub mod whole_file;
