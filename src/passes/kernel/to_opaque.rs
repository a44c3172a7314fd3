//! Replaces the axes of blocks by the values that they are bound to.
//!
//! ```text
//! with T.sblock("B"):
//!     vi = T.axis.spatial(16, i * 4 + j)    =>    with T.sblock("B"):
//!     B[vi] = A[vi]                                   B[i * 4 + j] = A[i * 4 + j]
//! ```

use super::edit::{replace_all, substituted};
use super::{Rewritten, has_block, lowering, offer, plain, require_no_init};
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Block, Stmt};
use crate::kernel::Model;
use crate::kernel::memory::Memory;
use crate::passes::Pass;
use crate::validate::gate::Results;
use crate::validate::{Code, Refusal};

pub const PASS: Pass = Pass {
    namespace: "s_tir",
    name: "ConvertBlocksToOpaque",
    doc: "Replaces the axes of blocks by the values that they are bound to.",
    transform: |module, call| lowering(module, |module| plain(module, call, opaque)),
    results: Results::Kept,
    offer: |_, function| {
        offer(function, "replace the axes by their values", |kernel| {
            require_no_init(kernel).is_ok() && has_block(&kernel.function.body, |block| !block.axes.is_empty())
        })
    },
};

pub fn opaque(kernel: &Model) -> Rewritten {
    require_no_init(kernel)?;
    replace_all(&kernel.function.body, |stmt| without_axes(kernel.memory(), stmt))
}

fn without_axes(memory: &Memory, stmt: &Stmt) -> Rewritten {
    let Some(block) = stmt.as_block().filter(|block| !block.axes.is_empty()) else { return Ok(None) };
    if let Some(axis) = block.axes.iter().find(|axis| !memory.is_invariant(&axis.value, &block.body)) {
        let message = format!("the value of `{}` may change while its block runs", axis.var.name);
        return Err(Refusal::new(Code::DependsOnData, axis.origin, message));
    }
    let values = block.axes.iter().map(|axis| (axis.var.clone(), axis.value.clone().coerce(axis.var.dtype())));
    let opaque = Block { axes: Vec::new(), ..block.clone() };
    Ok(Some(vec![substituted(&opaque, &mut Substitution::of(values), stmt.origin)?.at(stmt.origin)]))
}
