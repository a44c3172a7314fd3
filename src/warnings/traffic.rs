//! Accesses that take a warp more turns than they need to.

use rustc_hash::FxHashSet;

use super::Fault;
use crate::diagnostic::Rule;
use crate::ir::gpu::StorageScope;
use crate::ir::tir::{PrimFunc, Stmt, StmtKind};
use crate::ir::{Buffer, equal};
use crate::kernel::Model;
use crate::kernel::accesses::Access;
use crate::kernel::warp::{self, Request, SECTOR};
use crate::passes::has_real_rows;
use crate::print;

/// `model` is the kernel with its buffers at their real sizes.
pub fn check(kernel: &PrimFunc, model: &Model) -> Vec<Fault> {
    let hint = |(access, request): &(&Access, Request)| match request.scope {
        StorageScope::Shared => bank_conflict(kernel, access, request).filter(|_| has_real_rows(model, access)),
        _ => uncoalesced(access, request),
    };
    let mut found: Vec<Fault> = warp::requests(model).iter().filter_map(hint).collect();
    // A macro puts one line in several places.
    let mut seen = FxHashSet::default();
    found.retain(|fault| seen.insert((fault.origin.line, fault.origin.range)));
    found
}

fn bank_conflict(kernel: &PrimFunc, access: &Access, request: &Request) -> Option<Fault> {
    let buffer = access.buffer.as_ref()?;
    let ways = Some(request.conflict_ways()).filter(|ways| *ways > 1)?;
    let mut message =
        format!("{ways} threads of a warp want different words of `{}` from one bank, and take turns", buffer.name);
    let is_wider = |declared: &Buffer| {
        declared.origin == buffer.origin
            && !equal::same(&declared.dims().last().cloned(), &buffer.dims().last().cloned())
    };
    let mut pads_in_vain = |stmt: &Stmt| matches!(&stmt.kind, StmtKind::Alloc { buffer, .. } if is_wider(buffer));
    if let Some(row) = buffer.dims().last().filter(|_| kernel.body.iter().any(|stmt| stmt.any(&mut pads_in_vain))) {
        message += &format!("; TVM shrinks its rows to the {} elements that are used", print::prim(row));
    }
    Some(Fault::new(Rule::BankConflict, access.origin, message))
}

fn uncoalesced(access: &Access, request: &Request) -> Option<Fault> {
    let name = access.name();
    let sectors = request.sectors();
    let least = request.least_sectors();
    // A start in the middle of a sector costs one more.
    if sectors < 2 * least || sectors <= least + 1 {
        return None;
    }
    let proviso = if request.assumes_sizes { "with large sizes, " } else { "" };
    let message = format!(
        "{proviso}a warp touches {sectors} sectors of {SECTOR} bytes in `{name}`, for what would fit in {least}"
    );
    Some(Fault::new(Rule::Uncoalesced, access.origin, message))
}
