//! A kernel with its buffers at the sizes that they are compiled with.

use std::sync::Arc;

use super::{Rewritten, compact, has, lower_init, plan_allocations, to_opaque};
use crate::ir::tir::{PrimFunc, Stmt, StmtKind};
use crate::kernel::{Model, ids, launch, regions};

/// TVM's default pipeline moves each buffer to where it is used, and shrinks it to the part that is used there. TIRx's
/// leaves buffers as they are declared. Buffers, accesses and loops keep their origins.
///
/// The result is for looking at: it is not checked, and a reduction across threads has lost its meaning.
pub fn with_real_sizes(kernel: &Arc<PrimFunc>) -> Option<Model> {
    let is_shrunk = |stmt: &Stmt| match &stmt.kind {
        StmtKind::Alloc { buffer, .. } => !buffer.is_scalar,
        StmtKind::Block(block) => !block.allocs.is_empty(),
        _ => false,
    };
    if launch::has_tirx(kernel) || !has(&kernel.body, is_shrunk) {
        return Some(Model::new(ids::as_loops(kernel)));
    }
    let steps: [fn(&Model) -> Rewritten; 4] =
        [lower_init::without_inits, plan_allocations::planned, to_opaque::opaque, |kernel| {
            compact::compacted(kernel, true)
        }];
    let mut model = Model::new(regions::complete(kernel));
    for step in steps {
        if let Some(body) = step(&model).ok()? {
            model = Model::new(PrimFunc { body, ..PrimFunc::clone(&model.function) });
        }
    }
    Some(model)
}
