//! Transformations need every block's regions, but the text should not gain those that its author leaves to be inferred.

use super::regions;
use crate::arith;
use crate::ir::PrimExpr;
use crate::ir::tir::{Block, Clause, PrimFunc, Region, Stmt};
use crate::ir::walk::{Node, Walker};

/// Whether every block but the outermost has its regions written out.
pub fn states_regions(function: &PrimFunc) -> bool {
    let mut omits = |stmt: &Stmt| stmt.as_block().is_some_and(|block| block.reads.is_none() || block.writes.is_none());
    !function.body.iter().flat_map(Stmt::children).any(|stmt| stmt.any(&mut omits))
}

/// Drops the regions that the text does not have, where they would be inferred anyway. With `keeps_inner`, only
/// those of the outermost block.
pub fn hide_regions(function: &PrimFunc, keeps_inner: bool) -> PrimFunc {
    function.rewritten(&mut Hider { keeps_inner, is_inner: false })
}

struct Hider {
    keeps_inner: bool,
    is_inner: bool,
}

impl Walker for Hider {
    fn prim(&mut self, _: &PrimExpr) -> Option<PrimExpr> {
        None
    }

    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        let Some(block) = stmt.as_block() else { return stmt.descend(self) };
        if self.is_inner && self.keeps_inner {
            return None;
        }
        let (reads, writes) = match self.is_inner {
            true => regions::infer(&Block { reads: None, writes: None, ..block.clone() }),
            false => Default::default(),
        };
        let inside = stmt.descend(&mut Hider { is_inner: true, ..*self });
        let mut block = inside.as_ref().unwrap_or(stmt).as_block()?.clone();
        block.reads.take_if(|own| is_implied(own, &reads));
        block.writes.take_if(|own| is_implied(own, &writes));
        Some(block.at(stmt.origin))
    }
}

fn is_implied(own: &Clause<Vec<Region>>, inferred: &[Region]) -> bool {
    let is_equal = |one: &PrimExpr, other: &PrimExpr| arith::equal(one, other) == Some(true);
    let agree = |(one, other): (&Region, &Region)| {
        let mut ranges = one.ranges.iter().zip(&other.ranges);
        one.buffer == other.buffer
            && ranges.all(|(one, other)| is_equal(&one.min, &other.min) && is_equal(&one.extent, &other.extent))
    };
    !own.origin.is_written() && own.value.len() == inferred.len() && own.value.iter().zip(inferred).all(agree)
}
