//! What both directions of inlining share: the checks, and the removal of the buffer in between.

use crate::arith::Analyzer;
use crate::ir::tir::{Block, Region, Stmt, StmtKind};
use crate::ir::walk::{Node, Walker};
use crate::ir::{Buffer, PrimExpr, PrimKind};
use crate::kernel::effects;
use crate::kernel::memory::Memory;
use crate::kernel::regions;
use crate::schedule::{Outcome, Path, build};

/// The buffer, indices and value of the one store that a block consists of.
pub fn only_store(path: &Path) -> Outcome<(&Buffer, &[PrimExpr], &PrimExpr)> {
    let block = path.the_block()?;
    if block.init.is_some() {
        return Err(path.refuse("is a reduction, which no single expression computes"));
    }
    match &block.body[..] {
        [only]
            if let StmtKind::Store { buffer, indices, value } = &only.kind
                && block.allocs.is_empty()
                && block.matches.is_empty()
                && !effects::has_effect(only) =>
        {
            Ok((buffer, indices, value))
        }
        _ => Err(path.refuse("is not one store of an expression without effects")),
    }
}

/// A stored value as a load gives it. A Python number would otherwise take the type of its new neighbours.
pub fn as_loaded(stored: &PrimExpr, buffer: &Buffer) -> PrimExpr {
    if stored.dtype().is_scalar() { stored.clone().cast(buffer.dtype) } else { stored.clone() }
}

/// Refuses unless loads and stores are all that use the buffer.
pub fn transparent(block: &Path, buffer: &Buffer) -> Outcome<()> {
    let memory = block.model.memory();
    if memory.is_aliased(buffer) || memory.is_matched(buffer) {
        return Err(block.refuse(format!(
            "needs `{}` in memory, since its address is taken or a part of it is matched",
            buffer.name
        )));
    }
    Ok(())
}

/// A scope's block without a buffer that nothing uses any more. The blocks that did use it get their regions anew.
pub fn without_buffer(memory: &Memory, root: &Stmt, buffer: &Buffer) -> Stmt {
    struct Refresh<'a>(&'a Buffer, &'a Memory);

    impl Walker for Refresh<'_> {
        fn prim(&mut self, _: &PrimExpr) -> Option<PrimExpr> {
            None
        }

        fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
            let inner = stmt.descend(self);
            let Some(block) = inner.as_ref().unwrap_or(stmt).as_block() else { return inner };
            if block.allocs.contains(self.0) {
                let allocs = block.allocs.iter().filter(|own| *own != self.0).cloned().collect();
                return Some(Block { allocs, ..block.clone() }.at(stmt.origin));
            }
            if [&block.reads, &block.writes]
                .into_iter()
                .flatten()
                .flat_map(|regions| &regions.value)
                .all(|region| region.buffer != *self.0)
            {
                return inner;
            }
            let (mut reads, mut writes) = regions::infer(block);
            // What is reached through a pointer is only known from the old regions.
            for (found, old) in [(&mut reads, &block.reads), (&mut writes, &block.writes)] {
                let is_hidden = |old: &&Region| {
                    self.1.is_addressed_in(&block.body, &old.buffer) && found.iter().all(|new| new.buffer != old.buffer)
                };
                let hidden: Vec<Region> = old.iter().flat_map(|old| &old.value).filter(is_hidden).cloned().collect();
                found.extend(hidden);
            }
            let [reads, writes] =
                [reads, writes].map(|regions| build::shortened(&mut Analyzer::default(), &regions, |_| true));
            Some(build::with_regions(block.clone(), reads, writes).at(stmt.origin))
        }
    }

    root.rewritten(&mut Refresh(buffer, memory))
}

/// Puts what `value` makes of the indices in place of each load of a buffer.
pub fn loads_replaced<T: Node>(node: &T, buffer: &Buffer, value: impl FnMut(&[PrimExpr]) -> Option<PrimExpr>) -> T {
    struct Loads<'a, F>(&'a Buffer, F);

    impl<F: FnMut(&[PrimExpr]) -> Option<PrimExpr>> Walker for Loads<'_, F> {
        fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
            let inner = expr.descend(self);
            match inner.as_ref().unwrap_or(expr).kind() {
                Some(PrimKind::Load(source, indices)) if source == self.0 => self.1(indices).or(inner),
                _ => inner,
            }
        }
    }

    node.rewritten(&mut Loads(buffer, value))
}
