//! Documents, their settings, and the analysis of one version of a document, which reuses the one before.

mod analysis;
mod causes;
mod cells;
pub mod coverage;
mod document;
mod instances;
mod ipython;
mod members;
mod notebook;
mod project;
mod settings;
mod warnings;

pub use analysis::{Analysis, Purpose, outline};
pub use cells::Cells;
pub use document::{Document, Encoding, Language, LineColumn, TooLarge};
pub use instances::ForeignFault;
pub use ipython::CellCode;
pub use members::{Lowered, Member, member_statements};
pub use notebook::Notebook;
pub use settings::{Home, Settings};
pub use warnings::Effort;

/// Stack for any thread that analyses. Nesting is limited, and this is far above what the limit needs.
pub const STACK_BYTES: usize = 256 << 20;

/// Freeing a large program takes a while, and no answer need wait for that.
pub fn drop_later(value: impl Send + 'static) {
    rayon::spawn(move || drop(value));
}
