//! Accesses that take a warp more turns than they need to.

use rustc_hash::FxHashSet;

use super::Fault;
use crate::diagnostic::Rule;
use crate::ir::gpu::StorageScope;
use crate::kernel::Model;
use crate::kernel::accesses::Access;
use crate::kernel::warp::{self, Request, SECTOR};

/// The kernel's buffers have their real sizes.
pub fn check(model: &Model) -> Vec<Fault> {
    let mut found: Vec<Fault> =
        warp::requests(model).iter().filter_map(|(access, request)| hint(access, request)).collect();
    // A macro puts one line in several places.
    let mut seen = FxHashSet::default();
    found.retain(|fault| seen.insert((fault.origin.line, fault.origin.range)));
    found
}

fn hint(access: &Access, request: &Request) -> Option<Fault> {
    let name = access.name();
    if request.scope == StorageScope::Shared {
        let ways = Some(request.conflict_ways()).filter(|ways| *ways > 1)?;
        let message =
            format!("{ways} threads of a warp want different words of `{name}` from one bank, and take turns");
        return Some(Fault::new(Rule::BankConflict, access.origin, message));
    }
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
