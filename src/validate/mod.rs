//! What every transformation must pass, and how it says no.

pub mod gate;
mod kernel;
mod refusal;
mod unknown_code;
mod views;

pub use kernel::{Dissolves, keeps_annotations, keeps_thread_reductions, stays_well_formed};
pub use refusal::{Code, Refusal};
pub use unknown_code::{has_unknown_code, keeps_unknown_code};
pub use views::keeps_views;
