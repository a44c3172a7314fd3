//! The three answers to a question about a kernel.

use super::accesses::Access;
use crate::ir::Buffer;
use crate::ir::tir::Stmt;

pub enum Verdict<Witness> {
    Proved,
    Refuted(Witness),
    Unknown(Doubt),
}

/// Why a question is left open.
pub struct Doubt {
    pub cause: Cause,
    /// Absent if the doubt is about the order of effects that cannot be seen.
    pub buffer: Option<Buffer>,
    pub stmt: Stmt,
}

impl Doubt {
    pub fn about(cause: Cause, access: &Access) -> Doubt {
        Doubt { cause, buffer: access.buffer.clone(), stmt: access.stmt.clone() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The answer depends on what the buffers hold.
    Data,
    /// It depends on whether an argmax or argmin meets equal values.
    Ties,
    UnseenCode,
    /// The arithmetic is beyond the solver.
    TooHard,
}

impl<Witness> Verdict<Witness> {
    pub fn is_proved(&self) -> bool {
        matches!(self, Verdict::Proved)
    }

    /// Whether all of several claims hold. A refutation outweighs a doubt, so the search goes on after one.
    pub fn all(verdicts: impl IntoIterator<Item = Verdict<Witness>>) -> Verdict<Witness> {
        let mut so_far = Verdict::Proved;
        for verdict in verdicts {
            match verdict {
                Verdict::Refuted(_) => return verdict,
                Verdict::Unknown(_) if so_far.is_proved() => so_far = verdict,
                _ => {}
            }
        }
        so_far
    }
}
