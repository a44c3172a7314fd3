//! What every transformation must pass, and how it says no.

mod refusal;

pub use refusal::{Code, Refusal};
