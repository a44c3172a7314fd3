//! Changes to a kernel's statements, named by the old nodes and made in one go.

use super::Path;
use super::path::is_block;
use crate::ir::tir::{Block, Body, PrimFunc, Stmt};
use crate::ir::walk::{Node, Walker};
use crate::ir::{Buffer, PrimExpr};

/// A loop or a branch that is left empty goes too.
#[derive(Default)]
pub struct Patch {
    replaced: Vec<(Stmt, Body)>,
    before: Vec<(Stmt, Stmt)>,
    after: Vec<(Stmt, Stmt)>,
    allocated: Vec<(Stmt, Buffer)>,
}

impl Patch {
    pub fn replace(&mut self, old: &Stmt, new: impl IntoIterator<Item = Stmt>) -> &mut Patch {
        self.replaced.push((old.clone(), new.into_iter().collect()));
        self
    }

    pub fn before(&mut self, anchor: &Stmt, new: Stmt) -> &mut Patch {
        self.before.push((anchor.clone(), new));
        self
    }

    pub fn after(&mut self, anchor: &Stmt, new: Stmt) -> &mut Patch {
        self.after.push((anchor.clone(), new));
        self
    }

    /// Inserts into a body before the statement at `index`, or at its end.
    pub fn insert(&mut self, body: &[Stmt], index: usize, new: Stmt) -> &mut Patch {
        match (body.get(index), body.last()) {
            (Some(next), _) => self.before(next, new),
            (None, Some(last)) => self.after(last, new),
            (None, None) => self,
        }
    }

    pub fn allocate(&mut self, block: &Stmt, buffer: &Buffer) -> &mut Patch {
        self.allocated.push((block.clone(), buffer.clone()));
        self
    }

    pub fn apply(&mut self, function: &PrimFunc) -> PrimFunc {
        function.rewritten(self)
    }
}

fn entries<'a, T>(list: &'a [(Stmt, T)], stmt: &'a Stmt) -> impl Iterator<Item = &'a T> {
    list.iter().filter(|(known, _)| known.is(stmt)).map(|(_, entry)| entry)
}

impl Walker for Patch {
    fn prim(&mut self, _: &PrimExpr) -> Option<PrimExpr> {
        None
    }

    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        let changed = stmt.descend(self);
        let added: Vec<Buffer> = entries(&self.allocated, stmt).cloned().collect();
        let Some(block) = changed.as_ref().unwrap_or(stmt).as_block().filter(|_| !added.is_empty()) else {
            return changed;
        };
        Some(Block { allocs: [&block.allocs[..], &added].concat(), ..block.clone() }.at(stmt.origin))
    }

    fn body(&mut self, body: &[Stmt]) -> Option<Body> {
        let mut new = Vec::new();
        for stmt in body {
            new.extend(entries(&self.before, stmt).cloned());
            let replacement = entries(&self.replaced, stmt).next().cloned();
            new.extend(replacement.unwrap_or_else(|| match self.stmt(stmt) {
                Some(emptied) if emptied.children().next().is_none() && !is_block(&emptied) => Vec::new(),
                changed => vec![changed.unwrap_or_else(|| stmt.clone())],
            }));
            new.extend(entries(&self.after, stmt).cloned());
        }
        (new.len() != body.len() || new.iter().zip(body).any(|(new, old)| !new.is(old))).then_some(new)
    }
}

impl Path {
    /// The function with `new` in place of the statement.
    pub fn replaced(&self, new: Stmt) -> PrimFunc {
        Patch::default().replace(&self.stmt, [new]).apply(&self.model.function)
    }
}
