//! Launches that need more shared memory than a block can have.

use indexmap::IndexMap;

use super::Fault;
use crate::diagnostic::Rule;
use crate::ir::gpu::StorageScope;
use crate::ir::tir::{Stmt, StmtKind};
use crate::ir::walk::any_prim;
use crate::ir::{Attr, Buffer, PrimExpr};
use crate::kernel::collective::Collective;
use crate::kernel::effects::{self, Effect};
use crate::kernel::memory::{Storage, allocated_bytes, has_layout};
use crate::kernel::{Model, launch};
use crate::passes::has_real_size;

const KIB: i64 = 1024;
/// What CUDA lets a kernel declare with a fixed size.
const MOST_STATIC: i64 = 48 * KIB;
/// What any current GPU gives one block.
const MOST_IN_ALL: i64 = 227 * KIB;

/// A buffer, from its first access to its last.
struct Life<'a> {
    buffer: &'a Buffer,
    bytes: i64,
    first: usize,
    last: usize,
}

/// The kernel's buffers have their real sizes.
pub fn check(model: &Model) -> Vec<Fault> {
    let target = launch::target(&model.function);
    let stated = target.and_then(|target| target.get("max_shared_memory_per_block")).and_then(Attr::as_int);
    let is_cuda = target.and_then(|target| target.get("kind")).and_then(Attr::as_str).is_none_or(|kind| kind == "cuda");
    let most_in_all = stated.unwrap_or(0).max(MOST_IN_ALL);
    let most_static = match is_cuda {
        true if may_be_for_one_architecture(model) => most_in_all,
        true => MOST_STATIC,
        false => stated.unwrap_or(MOST_IN_ALL).max(MOST_STATIC),
    };
    let of_launch = |launch: &Stmt| {
        let lives = lives(model, launch);
        let fixed: Vec<&Life> = lives.iter().filter(|life| !life.buffer.scope.ends_with(".dyn")).collect();
        over_limit(&fixed, "static shared", most_static)
            .or_else(|| over_limit(&Vec::from_iter(&lives), "shared", most_in_all))
    };
    launch::launches(&model.function).into_iter().filter_map(of_launch).collect()
}

/// Targets such as `sm_90a` lift the limit on static memory. Layouts and special instructions point to one.
fn may_be_for_one_architecture(model: &Model) -> bool {
    let function = &*model.function;
    if let Some(arch) = launch::target(function).and_then(|target| target.get("arch")).and_then(Attr::as_str) {
        return arch.ends_with(['a', 'f']);
    }
    let is_special = |call: &PrimExpr| {
        matches!(effects::of(call), Effect::Unseen | Effect::Unknown) && Collective::of(call).is_none()
    };
    let mut is_unfollowed = |stmt: &Stmt| match &stmt.kind {
        StmtKind::Alloc { buffer, .. } => has_layout(buffer),
        kind => matches!(kind, StmtKind::Opaque { .. }),
    };
    launch::has_tirx(function)
        && (any_prim(&function.body, is_special) || function.body.iter().any(|stmt| stmt.any(&mut is_unfollowed)))
}

fn lives<'a>(model: &'a Model, launch: &Stmt) -> Vec<Life<'a>> {
    let mut lives: IndexMap<&Buffer, Life> = IndexMap::new();
    for access in model.accesses().under(launch) {
        let Storage::Buffer(buffer) = &access.storage else { continue };
        // Python may leave the access out.
        if buffer.storage_scope() != Some(StorageScope::Shared)
            || access.context.conditions(0).iter().any(PrimExpr::has_unknown_part)
        {
            continue;
        }
        let Some(bytes) = allocated_bytes(buffer).filter(|_| has_real_size(model, buffer)) else { continue };
        let position = access.position;
        lives.entry(buffer).or_insert(Life { buffer, bytes, first: position, last: position }).last = position;
    }
    lives.into_values().collect()
}

/// TVM may let buffers share memory if one is done with before the other is used, so only the others are added up.
fn over_limit(lives: &[&Life], what: &str, limit: i64) -> Option<Fault> {
    let total = |alive: &[&Life]| alive.iter().fold(0i64, |total, life| total.saturating_add(life.bytes));
    let alive_at = |start: &&Life| -> Vec<&Life> {
        lives.iter().copied().filter(|life| (life.first..=life.last).contains(&start.first)).collect()
    };
    let alive = lives.iter().map(alive_at).max_by_key(|alive| total(alive)).filter(|alive| total(alive) > limit)?;
    let largest = alive.iter().max_by_key(|life| life.bytes)?;
    let message = format!("a block needs {} bytes of {what} memory, and can have at most {limit}", total(&alive));
    let fault = Fault::new(Rule::TooMuchSharedMemory, largest.buffer.origin, message);
    let note = |life: &Life| format!("`{}` takes {} bytes", life.buffer.name, life.bytes);
    Some(alive.iter().fold(fault, |fault, life| fault.beside(life.buffer.origin, note(life))))
}
