//! What hover and inlay hints say of a kernel's use of memory, as TVM would lay its buffers out.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::summary;
use crate::ir::gpu::{StorageScope, ThreadAxis};
use crate::ir::tir::{PrimFunc, Stmt};
use crate::ir::{Buffer, Origin, PrimExpr, Var};
use crate::kernel::accesses::Access;
use crate::kernel::context::Frame;
use crate::kernel::launch::{self, BLOCK_TAGS, Extents, THREAD_TAGS};
use crate::kernel::memory::{Storage, allocated_bytes, element_bits};
use crate::kernel::warp::{self, ASSUMED_SIZE, Request, SECTOR};
use crate::kernel::{Model, locality};
use crate::text::counted;
use crate::{passes, print};

/// A longer list is cut.
const MOST_LINES: usize = 8;

pub struct Compiled {
    model: Model,
    /// TVM will add buffers, or further copies of these.
    pub is_partial: bool,
}

/// One load or store, with what is known of it.
pub struct AccessFacts {
    pub origin: Origin,
    /// `read of A`
    pub subject: String,
    pub facts: Vec<String>,
    pub is_per_warp: bool,
    pub assumes_sizes: bool,
    /// How many loops are around it.
    depth: usize,
    /// The variable of the loop that its stride is in.
    along: Option<Var>,
}

impl AccessFacts {
    fn line(&self) -> String {
        format!("# {}: {}", self.subject, self.facts.join(", "))
    }
}

/// The lines for some accesses, and the sentences that say what they count.
pub fn described<'a>(accesses: impl IntoIterator<Item = &'a AccessFacts>) -> (Vec<String>, String) {
    let accesses: Vec<&AccessFacts> = accesses.into_iter().collect();
    let mut lines = Vec::from_iter(accesses.iter().map(|access| access.line()).collect::<IndexSet<String>>());
    if lines.len() > MOST_LINES {
        let rest = lines.split_off(MOST_LINES);
        lines.push(format!("# and {} more", rest.len()));
    }
    let mut note = String::new();
    if accesses.iter().any(|access| access.is_per_warp) {
        note += " Figures for a warp are those of the first that makes the access, in the first iteration.";
    }
    if accesses.iter().any(|access| access.assumes_sizes) {
        note += &format!(" They take each symbolic size as {ASSUMED_SIZE}.");
    }
    (lines, note)
}

impl Compiled {
    pub fn of(kernel: &Arc<PrimFunc>) -> Option<Compiled> {
        Some(Compiled { model: passes::with_real_sizes(kernel)?, is_partial: passes::gets_more_buffers(kernel) })
    }

    /// Those of which something is known, in the order in which they run.
    pub fn accesses(&self) -> Vec<AccessFacts> {
        let requests = warp::requests(&self.model);
        let request = |access: &Access| {
            let found = requests.binary_search_by_key(&access.position, |(own, _)| own.position);
            found.ok().map(|index| &requests[index].1)
        };
        self.model.accesses().all().iter().filter_map(|access| self.access(access, request(access))).collect()
    }

    fn access(&self, access: &Access, request: Option<&Request>) -> Option<AccessFacts> {
        let buffer =
            access.buffer.as_ref().filter(|buffer| !buffer.is_scalar && passes::has_real_rows(&self.model, access))?;
        // Registers have no distance between them.
        let stride =
            locality::stride(&self.model, access).filter(|_| buffer.storage_scope() != Some(StorageScope::Local));
        let mut facts = Vec::new();
        if let Some(stride) = &stride {
            facts.push(format!("stride {} in {}", print::prim(&stride.elements), stride.along.name));
        }
        if let Some(request) = request {
            facts.extend(across_warp(buffer, request));
        }
        let verb = if access.is_write { "write to" } else { "read of" };
        let described = AccessFacts {
            origin: access.origin,
            subject: format!("{verb} {}", buffer.name),
            facts,
            is_per_warp: request.is_some(),
            assumes_sizes: request.is_some_and(|request| request.assumes_sizes),
            depth: access.context.frames(0).iter().filter(|frame| matches!(frame, Frame::Loop(..))).count(),
            along: stride.map(|stride| stride.along),
        };
        Some(described).filter(|described| !described.facts.is_empty())
    }

    /// The accesses under the most loops, where the time is likely to go.
    pub fn innermost(&self) -> Vec<AccessFacts> {
        let mut accesses = self.accesses();
        let deepest = accesses.iter().map(|access| access.depth).max();
        accesses.retain(|access| Some(access.depth) == deepest);
        accesses
    }

    /// The accesses whose innermost loop this is.
    pub fn along(&self, var: &Var) -> Vec<AccessFacts> {
        let mut accesses = self.accesses();
        accesses.retain(|access| access.along.as_ref() == Some(var));
        accesses
    }

    pub fn working_set(&self, var: &Var) -> Option<String> {
        let mut found = None;
        let mut is_its_loop = |stmt: &Stmt| {
            found = Some(stmt.clone()).filter(|stmt| stmt.as_loop().is_some_and(|inner| inner.var == *var));
            found.is_some()
        };
        self.model.function.body.iter().any(|stmt| stmt.any(&mut is_its_loop));
        let set = locality::working_set(&self.model, &found?)?;
        let relation = if set.is_upper_bound { "<=" } else { "=" };
        Some(format!("working_set_bytes {relation} {}", summary::count(&set.bytes)))
    }

    /// An allocated buffer as it is compiled.
    pub fn real(&self, declared: &Buffer) -> Option<&Buffer> {
        let mut buffers = self.model.accesses().all().iter().filter_map(|access| self.allocation(access));
        buffers
            .find(|own| own.origin == declared.origin && own.name == declared.name)
            .filter(|own| passes::has_real_size(&self.model, own))
    }

    fn allocation<'a>(&self, access: &'a Access) -> Option<&'a Buffer> {
        let Storage::Buffer(buffer) = &access.storage else { return None };
        Some(buffer).filter(|_| !self.model.memory().outlives_kernel(&access.storage))
    }

    /// For each launch, its first statement and lines such as `threads = (32, 8)`.
    pub fn launches(&self) -> Vec<(Origin, Vec<String>)> {
        let describe = |launch: &Stmt| {
            let extents = Extents::of(launch);
            let mut lines = Vec::new();
            for (name, tags) in [("blocks", BLOCK_TAGS), ("threads", THREAD_TAGS)] {
                lines.extend(grid(&extents, tags).map(|grid| format!("{name} = {grid}")));
            }
            for (name, scope) in [("shared_bytes", StorageScope::Shared), ("local_bytes", StorageScope::Local)] {
                lines.extend(self.bytes_in(launch, scope).map(|bytes| format!("{name} {bytes}")));
            }
            (launch.origin, lines)
        };
        launch::launches(&self.model.function).into_iter().map(describe).collect()
    }

    /// `= 128` for the arrays that a launch uses, before any take turns in one piece of memory. Nothing if there are
    /// none.
    fn bytes_in(&self, launch: &Stmt, scope: StorageScope) -> Option<String> {
        let mut copies: IndexMap<&Buffer, i64> = IndexMap::new();
        for access in self.model.accesses().under(launch) {
            let array = self.allocation(access).filter(|own| own.storage_scope() == Some(scope) && !own.is_scalar);
            if let Some(array) = array {
                copies.insert(array, virtual_threads(access)?);
            }
        }
        let mut total = 0i64;
        for (array, count) in &copies {
            let bytes = allocated_bytes(array).filter(|_| passes::has_real_size(&self.model, array))?;
            total = total.checked_add(bytes.checked_mul(*count)?)?;
        }
        let relation = match (self.is_partial, copies.values().any(|count| *count > 1)) {
            (false, false) => "=",
            (false, true) => "<=",
            (true, false) => ">=",
            (true, true) => return None,
        };
        Some(format!("{relation} {total}")).filter(|_| total > 0)
    }

    /// Whether virtual threads may each get their own copy of a buffer of [`Self::real`].
    pub fn is_per_virtual_thread(&self, real: &Buffer) -> bool {
        let mut accesses = self.model.accesses().all().iter();
        accesses.any(|access| self.allocation(access) == Some(real) && virtual_threads(access) != Some(1))
    }
}

/// How many virtual threads are around the allocation. TVM makes a copy for each, if they store different values.
fn virtual_threads(access: &Access) -> Option<i64> {
    access.context.frames(0)[..access.lifetime].iter().try_fold(1i64, |count, frame| match frame {
        Frame::Loop(_, range, kind) if kind.thread_axis() == Some(ThreadAxis::Virtual) => {
            count.checked_mul(range.extent.as_int()?)
        }
        _ => Some(count),
    })
}

fn across_warp(buffer: &Buffer, request: &Request) -> Vec<String> {
    let mut facts = Vec::new();
    let bits = element_bits(buffer);
    if let Some(bytes) = request.stride().filter(|bytes| (bytes * 8) % bits == 0) {
        facts.push(format!("stride {} across a warp", bytes * 8 / bits));
    }
    facts.push(match (request.scope, request.conflict_ways()) {
        (StorageScope::Shared, 1) => "no bank conflict".into(),
        (StorageScope::Shared, ways) => format!("{ways}-way bank conflict"),
        _ => {
            format!("{} of {SECTOR} bytes per warp", counted(request.sectors() as usize, "transaction", "transactions"))
        }
    });
    facts
}

/// `(32, 8)`, or nothing if no axis is in sight.
fn grid(extents: &Extents, tags: [&str; 3]) -> Option<String> {
    let used = tags.iter().rposition(|tag| extents.first(tag).is_some())? + 1;
    let extent = |tag: &&str| extents.first(tag).map_or(PrimExpr::literal(1), |extent| extent.value.clone());
    let spelt: Vec<String> = tags[..used].iter().map(|tag| print::prim(&extent(tag))).collect();
    Some(if used == 1 { spelt.concat() } else { format!("({})", spelt.join(", ")) })
}
