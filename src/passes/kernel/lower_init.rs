//! Turns each `T.init` into a condition on the reduction axes.
//!
//! ```text
//! with T.init():                     if vk == 0:
//!     B[vi] = 0               =>         B[vi] = 0
//! B[vi] = B[vi] + A[vi, vk]          B[vi] = B[vi] + A[vi, vk]
//! ```

use super::Rewritten;
use super::edit::{guarded, replace_all, suite};
use super::{has_block, lowering, offer, plain};
use crate::ir::tir::{AxisKind, Block, Stmt};
use crate::ir::{BinOp, PrimExpr};
use crate::kernel::Model;
use crate::kernel::threads::reduction_across_threads;
use crate::passes::Pass;
use crate::validate::gate::Results;

pub const PASS: Pass = Pass {
    namespace: "s_tir",
    name: "LowerInitBlock",
    doc: "Turns each `T.init` into a condition on the reduction axes.",
    transform: |module, call| lowering(module, |module| plain(module, call, without_inits)),
    results: Results::Kept,
    offer: |_, function| {
        offer(function, "turn T.init into a condition", |kernel| {
            let body = &kernel.function.body;
            has_block(body, |block| block.init.is_some()) && reduction_across_threads(body).is_none()
        })
    },
};

pub fn without_inits(kernel: &Model) -> Rewritten {
    replace_all(&kernel.function.body, |stmt| Ok(lowered(stmt).map(|new| vec![new])))
}

fn lowered(stmt: &Stmt) -> Option<Stmt> {
    let block = stmt.as_block()?;
    let init = block.init.clone()?;
    let reduced = block.axes.iter().filter(|axis| axis.kind == AxisKind::Reduce);
    let start = match reduced.map(|axis| PrimExpr::binary(BinOp::Eq, &axis.var, &axis.domain.min)).reduce(PrimExpr::and)
    {
        Some(is_first) => vec![guarded(is_first, init.value, init.origin)],
        None => init.value,
    };
    let body = suite(start.into_iter().chain(block.body.iter().cloned()));
    Some(Block { init: None, body, ..block.clone() }.at(stmt.origin))
}
