//! Where a kernel starts GPU threads, and how many.
//!
//! A launch starts at the outermost loop that is bound to threads, or at `T.device_entry()`.

use smol_str::SmolStr;

use super::context::is_small;
use super::effects::is_pure;
use crate::arith;
use crate::ir::gpu::ThreadAxis;
use crate::ir::substitute::Substitution;
use crate::ir::tir::{DEVICE_ENTRY, PrimFunc, ScopeKind, Stmt, StmtKind};
use crate::ir::{Attr, Attrs, Origin, PrimExpr};

pub const WARP_SIZE: i64 = 32;
pub const WARPGROUP_SIZE: i64 = 128;
/// Of one block, on every current GPU.
pub const MOST_THREADS: i64 = 1024;
pub const BLOCK_TAGS: [&str; 3] = ["blockIdx.x", "blockIdx.y", "blockIdx.z"];
pub const THREAD_TAGS: [&str; 3] = ["threadIdx.x", "threadIdx.y", "threadIdx.z"];

pub fn is_device_entry(stmt: &Stmt) -> bool {
    let StmtKind::Scope(scope) = &stmt.kind else { return false };
    matches!(&scope.kind, ScopeKind::Attr { key, .. } if key == DEVICE_ENTRY)
}

pub fn starts_launch(stmt: &Stmt) -> bool {
    stmt.bound_axis().is_some() || is_device_entry(stmt)
}

/// Whether it starts threads by an iteration variable that Python made.
pub fn is_unfollowed_launch(stmt: &Stmt) -> bool {
    let StmtKind::Scope(scope) = &stmt.kind else { return false };
    matches!(&scope.kind, ScopeKind::Attr { key, .. } if key == "thread_extent" || key == "virtual_thread")
}

/// Whether only TIRx's own pipeline compiles it. That one inserts no barrier and shrinks no buffer.
pub fn is_tirx(stmt: &Stmt) -> bool {
    is_device_entry(stmt) || matches!(stmt.kind, StmtKind::Ids { .. })
}

pub fn has_tirx(function: &PrimFunc) -> bool {
    function.body.iter().any(|stmt| stmt.any(&mut is_tirx))
}

/// The statements that start a launch, in the order of the text.
pub fn launches(function: &PrimFunc) -> Vec<&Stmt> {
    fn add<'a>(stmt: &'a Stmt, found: &mut Vec<&'a Stmt>) {
        if starts_launch(stmt) {
            found.push(stmt);
        } else {
            stmt.children().for_each(|child| add(child, found));
        }
    }
    let mut found = Vec::new();
    function.body.iter().for_each(|stmt| add(stmt, &mut found));
    found
}

/// The attributes of the target that a kernel states.
pub fn target(function: &PrimFunc) -> Option<&Attrs> {
    let Attr::Call(_, parts) = function.attrs.value.get("target")? else { return None };
    if let [Attr::Map(target)] = &parts[..] { Some(target) } else { None }
}

/// One place that gives an axis its extent.
pub struct Extent {
    pub tag: SmolStr,
    /// In terms of what is known outside the launch.
    pub value: PrimExpr,
    pub origin: Origin,
}

/// The extents of the real axes of a launch, in the order of the text. [Scope ids](super::ids) must be loops already.
pub struct Extents(pub Vec<Extent>);

impl Extents {
    pub fn of(launch: &Stmt) -> Extents {
        let mut extents = Extents(Vec::new());
        extents.add(launch, &mut Substitution::default());
        extents
    }

    fn add(&mut self, stmt: &Stmt, bound: &mut Substitution) {
        if let Some((tag, extent)) = stmt.bound_axis()
            && ThreadAxis::named(tag).is_some_and(|axis| axis != ThreadAxis::Virtual)
        {
            self.0.push(Extent { tag: tag.clone(), value: arith::simplify(&bound.apply(extent)), origin: stmt.origin });
        }
        match &stmt.kind {
            StmtKind::Bind { var, value } if is_pure(value) => {
                let value = bound.apply(value);
                if is_small(&value) {
                    bound.set(var, value);
                }
            }
            // Python may take only one of the branches.
            StmtKind::If(branch) if branch.condition.has_unknown_part() => return,
            _ => {}
        }
        stmt.children().for_each(|child| self.add(child, bound));
    }

    /// The first that is given for a tag.
    pub fn first(&self, tag: &str) -> Option<&Extent> {
        self.0.iter().find(|extent| extent.tag == tag)
    }

    /// Along `threadIdx.x`, `.y` and `.z`, if those are constants.
    pub fn threads(&self) -> Option<[i64; 3]> {
        let [x, y, z] = THREAD_TAGS.map(|tag| {
            let mut given = self.0.iter().filter(|extent| extent.tag == tag);
            given.try_fold(1, |largest: i64, extent| Some(largest.max(arith::present_value(&extent.value)?)))
        });
        Some([x?, y?, z?])
    }
}
