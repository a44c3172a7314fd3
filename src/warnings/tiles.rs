//! Tile primitives whose operands TVM's parser accepts, but its CUDA backend has no lowering for.

use super::Fault;
use super::walk::Checker;
use crate::diagnostic::Rule;
use crate::ir::gpu::StorageScope;
use crate::ir::tir::{Region, Stmt, StmtKind};
use crate::ir::{Attr, PrimExpr, PrimKind};
use crate::kernel::visit::Touch;
use crate::ops::tile::{self, Family};

impl Checker<'_> {
    pub fn check_tiles(&mut self, stmt: &Stmt) {
        let Some((family, regions)) = operands(stmt) else { return };
        for (position, region) in regions.iter().enumerate() {
            let last: Vec<PrimExpr> = region.ranges.iter().map(|range| range.end() - 1).collect();
            let touch = Touch { buffer: &region.buffer, indices: &last, is_write: position == 0, origin: stmt.origin };
            self.check_bounds(&touch);
        }
        let problem = match family {
            Family::Copy => two_dtypes(&regions),
            Family::Elementwise => wrong_scope(&regions).or_else(|| two_shapes(&regions)),
            Family::Reduction => wrong_scope(&regions).or_else(|| two_dtypes(&regions)),
            Family::Other => None,
        };
        // Python may leave the call out.
        let is_built = || self.facts().is_some_and(|facts| facts.is_in_program());
        if let Some(problem) = problem.filter(|_| is_built()) {
            self.report(Fault::new(Rule::TileOperands, stmt.origin, format!("TVM cannot lower this: {problem}")));
        }
    }
}

/// The regions of a call, the destination first. `None` if it may be meant for another backend or a custom lowering.
fn operands(stmt: &Stmt) -> Option<(Family, Vec<&Region>)> {
    let StmtKind::Eval(call) = &stmt.kind else { return None };
    let PrimKind::Intrinsic(name, args) = call.kind()? else { return None };
    let family = Some(tile::lookup(name)?.family).filter(|family| *family != Family::Other)?;
    let mut regions = Vec::new();
    for arg in args {
        match arg.kind() {
            Some(PrimKind::Object(object)) if object.0 == "dispatch" => return None,
            Some(PrimKind::Object(object)) if let ("", Attr::Region(region)) = (object.0.as_str(), &object.1) => {
                regions.push(&**region);
            }
            _ if arg.dtype().is_unknown() => return None,
            _ => {}
        }
    }
    let is_cuda = |region: &&Region| ["global", "shared", "shared.dyn", "local"].contains(&&*region.buffer.scope);
    regions.iter().all(is_cuda).then_some((family, regions))
}

fn two_dtypes(regions: &[&Region]) -> Option<String> {
    let [to, from] = regions else { return None };
    let [to, from] = [&to.buffer, &from.buffer];
    if to.dtype.may_equal(from.dtype) {
        return None;
    }
    Some(format!("`{}` is {} and `{}` is {}, and only `cast` converts", to.name, to.dtype, from.name, from.dtype))
}

fn wrong_scope(regions: &[&Region]) -> Option<String> {
    let wanted = regions.first()?.buffer.storage_scope().filter(|scope| *scope != StorageScope::Global);
    let stray = &regions.iter().find(|region| region.buffer.storage_scope() != wanted)?.buffer;
    Some(format!("the operands must all be local or all be shared, but `{}` is {}", stray.name, stray.scope))
}

/// Each operand must broadcast to the largest, so its extents other than 1 must be among those of that one.
fn two_shapes(regions: &[&Region]) -> Option<String> {
    let shapes = regions.iter().map(|region| tile::squeezed_shape(region)).collect::<Option<Vec<_>>>()?;
    let size = |shape: &&Vec<i64>| shape.iter().fold(1i64, |size, extent| size.saturating_mul(*extent));
    let largest = shapes.iter().max_by_key(size)?;
    let fits = |shape: &Vec<i64>| {
        let mut left = largest.iter();
        shape.iter().all(|extent| left.any(|own| own == extent))
    };
    let stray = shapes.iter().find(|shape| !fits(shape))?;
    Some(format!("a region of shape {stray:?} does not broadcast to one of shape {largest:?}"))
}
