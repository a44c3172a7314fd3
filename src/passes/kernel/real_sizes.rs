//! A kernel with its buffers at the sizes that they are compiled with.

use std::sync::Arc;

use super::edit::replace_all;
use super::{Rewritten, compact, has, lower_init, plan_allocations, to_opaque};
use crate::ir::gpu::StorageScope;
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Block, Body, Loop, PrimFunc, ScopeKind, Stmt, StmtKind};
use crate::ir::walk::{Walker, any_prim};
use crate::ir::{Attrs, Buffer, Origin, PrimExpr, Var};
use crate::kernel::accesses::Access;
use crate::kernel::collective::Collective;
use crate::kernel::launch::THREAD_TAGS;
use crate::kernel::memory::Storage;
use crate::kernel::threads::reduction_across_threads;
use crate::kernel::{Model, launch, regions};

/// The annotations for which TVM stages data in further buffers.
const COPYING: [&str; 4] =
    ["auto_copy", "double_buffer_scope", "software_pipeline_stage", "tirx.manifest_shared_memory_local_stage"];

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
    let compacted = |kernel: &Model| compact::compacted(kernel, true);
    let steps: [fn(&Model) -> Rewritten; 6] = [
        without_tile_calls,
        lower_init::without_inits,
        plan_allocations::planned,
        to_opaque::opaque,
        with_lifted_threads,
        compacted,
    ];
    let mut model = Model::new(regions::complete(kernel));
    for step in steps {
        if let Some(body) = step(&model).ok()? {
            model = Model::new(PrimFunc { body, ..PrimFunc::clone(&model.function) });
        }
    }
    Some(model)
}

/// Loops that follow each other on one thread axis are the same threads, whose local memory lasts from one to the next.
/// They become one loop, directly inside the bound loops that start the launch.
fn with_lifted_threads(kernel: &Model) -> Rewritten {
    struct Launches;
    impl Walker for Launches {
        fn prim(&mut self, _: &PrimExpr) -> Option<PrimExpr> {
            None
        }

        fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
            if stmt.bound_axis().is_some() { lifted(stmt, &THREAD_TAGS) } else { stmt.descend(self) }
        }
    }
    Ok(Launches.body(&kernel.function.body))
}

/// `tags` are the axes that no loop around this one is bound to.
fn lifted(stmt: &Stmt, tags: &[&str]) -> Option<Stmt> {
    let outer = stmt.as_loop()?;
    let (own, _) = stmt.bound_axis()?;
    let tags: Vec<&str> = tags.iter().copied().filter(|tag| tag != own).collect();
    let body = match &outer.body[..] {
        [only] if only.bound_axis().is_some() => vec![lifted(only, &tags)?],
        body => tags.iter().fold(body.to_vec(), |body, tag| in_one_loop(&body, tag).unwrap_or(body)),
    };
    Some(Loop { body, ..outer.clone() }.at(stmt.origin))
}

/// `None` unless the body has several loops of one range on this axis.
fn in_one_loop(body: &[Stmt], tag: &str) -> Option<Body> {
    let on_axis =
        |stmt: &Stmt| stmt.as_loop().filter(|_| stmt.bound_axis().is_some_and(|(own, _)| own == tag)).cloned();
    let mut loops = Vec::new();
    has(body, |stmt| {
        loops.extend(on_axis(stmt));
        false
    });
    let [first, _, ..] = &loops[..] else { return None };
    let extent = first.range.extent.as_int()?;
    if !loops.iter().all(|other| other.range.min.is_zero() && other.range.extent.as_int() == Some(extent)) {
        return None;
    }
    let thread = Var::generated("thread", first.var.dtype());
    let dissolved = |inner: Loop| {
        let position = PrimExpr::from(&thread).cast(inner.var.dtype());
        Substitution::of([(inner.var, position)]).apply(&inner.body)
    };
    let body = replace_all(body, |stmt| Ok(on_axis(stmt).map(dissolved))).ok()??;
    Some(vec![Loop { var: thread, body, ..first.clone() }.at(Origin::none())])
}

/// Whether TVM adds buffers of its own to a kernel, or keeps several copies of some.
pub fn gets_more_buffers(kernel: &PrimFunc) -> bool {
    let asks = |annotations: &Attrs| COPYING.iter().any(|key| annotations.get(key).is_some());
    let is_annotated = |stmt: &Stmt| match &stmt.kind {
        StmtKind::For(inner) => asks(&inner.annotations),
        StmtKind::Block(block) => asks(&block.annotations.value),
        StmtKind::Scope(scope) => matches!(&scope.kind, ScopeKind::Attr { key, .. } if COPYING.contains(&key.as_str())),
        _ => false,
    };
    has(&kernel.body, is_annotated)
        || reduction_across_threads(&kernel.body).is_some()
        || any_prim(&kernel.body, |part| matches!(Collective::of(part), Some(Collective::AllReduce(_))))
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
