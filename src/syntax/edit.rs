//! Updates a tree after an edit by rescanning only the lines around it.

use std::borrow::Cow;

use ropey::Rope;

use super::build::Builder;
use super::scan::Scanner;
use super::tree::{Stmt, Suite, Tree};
use crate::text::{TextRange, TextSize, size};

const FIRST_WINDOW: usize = 1024;

impl Tree {
    /// The tree of `text`, which is the old text with `replaced` swapped for `inserted` bytes.
    pub fn edited(&self, text: &Rope, replaced: TextRange, inserted: TextSize) -> Tree {
        let mut builder = Builder::default();
        let start = reuse_before(self.top(), replaced.start(), &mut builder);
        let inserted_end = replaced.start() + inserted;
        // The old offset for a new one, if an old line ends there and all the text after it is unchanged.
        let resumes_at = |offset: TextSize| {
            let old = offset.checked_sub(inserted_end)? + replaced.end();
            ends_line(self.top(), old).then_some(old)
        };
        let mut window = usize::from(inserted_end - start) + FIRST_WINDOW;
        let (lines, resume) = loop {
            match rescan(text, start, window, resumes_at) {
                Some(scanned) => break scanned,
                None => window *= 4,
            }
        };
        lines.into_iter().for_each(|line| builder.push(line));
        if let Some(resume) = resume {
            reuse_from(self.top(), resume, &mut builder);
        }
        builder.finish()
    }
}

/// Scans until the old lines can resume or the text ends. Gives `None` if the window was too short to tell.
fn rescan(
    text: &Rope,
    start: TextSize,
    window: usize,
    resumes_at: impl Fn(TextSize) -> Option<TextSize>,
) -> Option<(Vec<Stmt>, Option<TextSize>)> {
    let end = text.char_to_byte(text.byte_to_char((usize::from(start) + window).min(text.len_bytes())));
    let slice = Cow::from(text.byte_slice(start.into()..end));
    let mut scanner = Scanner::new(&slice);
    let (mut lines, mut resume) = (Vec::new(), None);
    while resume.is_none()
        && let Some(line) = scanner.next_line()
    {
        lines.push(line);
        resume = resumes_at(start + size(scanner.offset));
    }
    (scanner.reach < slice.len() || end == text.len_bytes()).then_some((lines, resume))
}

/// Reuses the lines that an edit at `offset` cannot affect, and returns where they end.
fn reuse_before(suite: Suite, offset: TextSize, builder: &mut Builder) -> TextSize {
    let end = suite.range().end();
    for placed in suite {
        if placed.end() + TextSize::new(placed.stmt.reach) < offset {
            builder.reuse(placed.stmt);
        } else if placed.line_range().end() + TextSize::new(placed.stmt.lookahead) < offset {
            builder.push(placed.stmt.without_body());
            return reuse_before(placed.body(), offset, builder);
        } else {
            return placed.lead_start;
        }
    }
    end
}

fn reuse_from(suite: Suite, offset: TextSize, builder: &mut Builder) {
    for placed in suite {
        if placed.lead_start >= offset {
            builder.reuse(placed.stmt);
        } else if placed.end() > offset {
            reuse_from(placed.body(), offset, builder);
        }
    }
}

fn ends_line(mut suite: Suite, offset: TextSize) -> bool {
    suite
        .find(|placed| placed.end() >= offset)
        .is_some_and(|placed| placed.line_range().end() == offset || ends_line(placed.body(), offset))
}
