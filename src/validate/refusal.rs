//! Why a transformation does not go ahead.

use crate::ir::Origin;

#[derive(Clone, Debug)]
pub struct Refusal {
    /// One sentence.
    pub message: String,
    /// The place in the program that it is about.
    pub origin: Origin,
    /// The request itself is malformed or not implemented, as opposed to illegal for this program.
    pub is_misuse: bool,
}

impl Refusal {
    pub fn illegal(origin: Origin, message: impl Into<String>) -> Refusal {
        Refusal { message: message.into(), origin, is_misuse: false }
    }

    pub fn misuse(message: impl Into<String>) -> Refusal {
        Refusal { message: message.into(), origin: Origin::none(), is_misuse: true }
    }
}
