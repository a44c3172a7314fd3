//! Has a block write to a new buffer in another storage scope, which is then copied to the old one.
//!
//! ```text
//! B[i] = A[i] * 2     =>     B_local[i] = A[i] * 2
//!                            B[v0] = B_local[v0]
//! sch.cache_write(B, 0, "local")
//! ```

use super::caching::{self, Cache, Place};
use crate::ir::PrimExpr;
use crate::ir::tir::Region;
use crate::ir::walk::uses_var;
use crate::kernel::bindings::{not_empty, step_loops};
use crate::kernel::effects;
use crate::kernel::footprint::joined;
use crate::schedule::args::Args;
use crate::schedule::legality::Obligation::{FollowsProducers, RegionsHold};
use crate::schedule::legality::Uses;
use crate::schedule::menu::{Cursor, Offer};
use crate::schedule::path::{Role, describe};
use crate::schedule::scope::Scope;
use crate::schedule::{Outcome, Path, Primitive, Schedule};
use crate::validate::Code;

pub const PRIMITIVE: Primitive = Primitive {
    name: "cache_write",
    doc: "Has a block write through a copy in another storage scope.",
    params: &["block", "write_buffer_index", "storage_scope", "consumer_blocks"],
    apply,
    offers,
};

fn apply(schedule: &mut Schedule, args: &Args) -> Outcome {
    let path = schedule.block_at(args, "block")?;
    let storage = caching::storage_scope(&path, args)?;
    let (buffer, scope) = (&path.region(Role::Write, args.int("write_buffer_index")?)?.buffer, Scope::of_stage(&path)?);
    scope.only_writer(buffer)?;
    schedule.require(&[RegionsHold(&scope, &path, Uses::AllOf(buffer))])?;
    let named = caching::consumers(schedule, args, &scope, Some(&path))?;
    let waits = |stage: &&Path| {
        path.meets(Role::Write, stage, Role::Read) && named.iter().all(|consumer| !consumer.stmt.is(&stage.stmt))
    };
    let place = Place::between(&scope, &path, scope.after(&path).find(waits))?;
    if let Some(reader) =
        scope.before(&path).find(|stage| stage.uses(Role::Read, buffer) && stage.shared_depth(&path) > place.depth)
    {
        return Err(reader.refuse_as(
            Code::Unproved,
            format!(
                "reads `{}` between the writes of {}, which would come only later",
                buffer.name,
                describe(&path.stmt)
            ),
        ));
    }
    let own = path.regions_of(Role::Write, buffer).map(|own| caching::swept(&path, own, place.depth));
    let region = joined(&mut path.analyzer(), own).unwrap_or_else(|| Region::whole(buffer));
    if !scope.allocates(buffer) {
        named.iter().try_for_each(|consumer| schedule.require(&[FollowsProducers(&scope, consumer)]))?;
    }
    let guards = reduces_at_all(&path, place.depth);
    Cache { scope: &scope, place, region, guards, storage, role: Role::Write, block: &path }
        .insert(schedule, named.iter().chain([&path]))
}

/// A reduction of no steps writes nothing, not even its `T.init`, and then there is nothing to copy.
fn reduces_at_all(block: &Path, depth: usize) -> Vec<PrimExpr> {
    let sweep = block.sweep(depth);
    let steps = step_loops(block.axes());
    let extents = sweep.loops.iter().filter(|(var, _)| steps.contains(var)).map(|(_, range)| &range.extent);
    let is_size = |extent: &&PrimExpr| effects::is_pure(*extent) && !uses_var(*extent, |var| sweep.varies(var));

    extents.filter(is_size).filter_map(not_empty).collect()
}

fn offers(cursor: &Cursor) -> Vec<Offer> {
    caching::offers(cursor, Role::Write, &["local", "shared", "global"])
}
