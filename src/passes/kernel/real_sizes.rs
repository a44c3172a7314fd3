//! A kernel with its buffers at the sizes that they are compiled with.

use super::edit::replace_all;
use crate::ir::Buffer;
use crate::ir::gpu::StorageScope;
use crate::kernel::accesses::Access;
use crate::kernel::memory::Storage;
use std::sync::Arc;

use super::{Rewritten, compact, has, lower_init, plan_allocations, to_opaque};
use crate::ir::tir::{Block, PrimFunc, Stmt, StmtKind};
use crate::kernel::{Model, launch, regions};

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
        return Some(Model::with_thread_loops(kernel));
    }
    let steps: [fn(&Model) -> Rewritten; 5] =
        [without_tile_calls, lower_init::without_inits, plan_allocations::planned, to_opaque::opaque, |kernel| {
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

/// An intrinsic that is given matched tiles of shared or local memory stays within them, and the matches still say so.
fn without_tile_calls(kernel: &Model) -> Rewritten {
    let is_on_chip = |storage: &Storage| matches!(storage, Storage::Buffer(own) if own.storage_scope() != Some(StorageScope::Global));
    replace_all(&kernel.function.body, |stmt| {
        let Some(block) = stmt.as_block() else { return Ok(None) };
        let matched: Vec<Storage> = block.matches.iter().map(|own| kernel.memory().storage(&own.buffer)).collect();
        let takes_tiles = |inner: &Stmt| {
            let StmtKind::Eval(call) = &inner.kind else { return false };
            let given = kernel.memory().passed_to(call);
            !given.is_empty() && given.iter().all(|storage| is_on_chip(storage) && matched.contains(storage))
        };
        let body = replace_all(&block.body, |inner| Ok(takes_tiles(inner).then(Vec::new)))?;
        Ok(body.map(|body| vec![Block { body, ..block.clone() }.at(stmt.origin)]))
    })
}

/// Whether a buffer of [`with_real_sizes`] has its size for sure. TVM may shrink one whose address is taken.
pub fn has_real_size(compiled: &Model, buffer: &Buffer) -> bool {
    !compiled.function.schedulable || !compiled.memory().is_aliased(buffer)
}

/// Whether the distances between the elements that an access touches are the real ones.
pub fn has_real_rows(compiled: &Model, access: &Access) -> bool {
    match &access.storage {
        Storage::Buffer(buffer) if !compiled.memory().outlives_kernel(&access.storage) => {
            buffer.dims().len() < 2 || has_real_size(compiled, buffer)
        }
        _ => true,
    }
}
