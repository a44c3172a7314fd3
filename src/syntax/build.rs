//! Nests a stream of statements by indentation.

use std::sync::Arc;

use super::tree::{Holds, Stmt, Tree};

/// Well past Python's 100 levels. Deeper lines become siblings, which bounds every recursion over the tree.
const MAX_NESTING: usize = 500;
const LONG_BODY: usize = 256;

#[derive(Default)]
pub struct Builder {
    top: Vec<Stmt>,
    /// The statements that can still grow, outermost first, each with its body so far.
    open: Vec<(Stmt, Vec<Stmt>)>,
}

impl Builder {
    /// Adds a statement of an earlier tree, whole if its nesting cannot depend on its neighbours.
    pub fn reuse(&mut self, stmt: &Stmt) {
        if stmt.holds.contains(Holds::BAD_INDENTATION) {
            self.push(stmt.without_body());
            stmt.children().iter().for_each(|child| self.reuse(child));
        } else {
            self.push(stmt.clone());
        }
    }

    pub fn push(&mut self, stmt: Stmt) {
        while self.open.last().is_some_and(|(head, _)| head.level >= stmt.level) {
            self.close();
        }
        while self.open.len() < MAX_NESTING
            && let Some(mut previous) = self.siblings().pop_if(|previous| previous.level < stmt.level)
        {
            let is_simple = previous.body.is_none() && !previous.line.opens_suite() && !previous.is_stray();
            if is_simple && self.siblings().last().is_some_and(|earlier| continues_at(earlier, stmt.level)) {
                previous.level = stmt.level;
                previous.holds |= Holds::BAD_INDENTATION;
                self.push(previous);
                break;
            }
            let mut head = previous.without_body();
            if previous.is_stray() {
                (head.level, head.holds) = (previous.level, head.holds | Holds::BAD_INDENTATION);
            }
            self.open.push((head, previous.body.map(Arc::unwrap_or_clone).unwrap_or_default()));
        }
        self.siblings().push(stmt);
    }

    fn siblings(&mut self) -> &mut Vec<Stmt> {
        self.open.last_mut().map_or(&mut self.top, |(_, body)| body)
    }

    fn close(&mut self) {
        if let Some((head, mut body)) = self.open.pop() {
            // The allocator would hand the spare pages of a long one back to the system, on every keystroke.
            if body.len() < LONG_BODY {
                body.shrink_to_fit();
            }
            let stmt = if body.is_empty() { head } else { head.with_body(body) };
            self.siblings().push(stmt);
        }
    }

    pub fn finish(mut self) -> Tree {
        while !self.open.is_empty() {
            self.close();
        }
        Tree { top: Arc::new(self.top) }
    }
}

/// Whether a line at `level` could directly follow `stmt`.
fn continues_at(stmt: &Stmt, level: u32) -> bool {
    stmt.level == level
        || match stmt.children().last() {
            Some(last) => continues_at(last, level),
            None => stmt.level < level && stmt.line.opens_suite(),
        }
}
