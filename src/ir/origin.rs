//! Where a node came from, in terms that survive text moving above it.

use std::cell::Cell;
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::text::TextRange;

/// Names one lowering of one logical line. A side table of the function says where that line is now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LineId(NonZeroU32);

impl LineId {
    pub fn fresh() -> LineId {
        const BLOCK: u32 = 1024;
        static NEXT_BLOCK: AtomicU32 = AtomicU32::new(0);
        thread_local!(static LAST: Cell<u32> = const { Cell::new(BLOCK - 1) });
        let next = match LAST.get().wrapping_add(1) {
            next if next % BLOCK == 0 => NEXT_BLOCK.fetch_add(BLOCK, Ordering::Relaxed) + 1,
            next => next,
        };
        LAST.set(next);
        LineId(NonZeroU32::new(next).unwrap_or(NonZeroU32::MIN))
    }
}

/// A range within a line, or nothing for a node that no text spells. Structural equality ignores it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub line: Option<LineId>,
    pub range: TextRange,
}

impl Origin {
    pub fn none() -> Origin {
        Origin::default()
    }

    pub fn is_written(self) -> bool {
        self.line.is_some()
    }

    /// Whether both were written, on the same logical line.
    pub fn shares_line(self, other: Origin) -> bool {
        self.is_written() && self.line == other.line
    }
}
