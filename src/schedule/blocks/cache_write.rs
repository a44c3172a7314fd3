//! Has a block write to a new buffer in another storage scope, which is then copied to the old one.
//!
//! ```text
//! B[i] = A[i] * 2     =>     B_local[i] = A[i] * 2
//!                            B[v0] = B_local[v0]
//! sch.cache_write(B, 0, "local")
//! ```

use super::caching::{self, Cache, Place};
use crate::ir::tir::Region;
use crate::kernel::footprint::joined;
use crate::schedule::args::Args;
use crate::schedule::cover;
use crate::schedule::menu::{Cursor, Offer};
use crate::schedule::path::{Role, describe};
use crate::schedule::scope::Scope;
use crate::schedule::stage::check_reduces_in_order;
use crate::schedule::{Outcome, Path, Primitive, Schedule};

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
    scope.check_declared(Role::Read, [buffer])?;
    let named = caching::consumers(schedule, args, &scope, Some(&path))?;
    let waits = |stage: &&Path| {
        path.meets(Role::Write, stage, Role::Read) && named.iter().all(|consumer| !consumer.stmt.is(&stage.stmt))
    };
    let place = Place::between(&scope, &path, scope.after(&path).find(waits))?;
    if let Some(reader) =
        scope.before(&path).find(|stage| stage.uses(Role::Read, buffer) && stage.shared_depth(&path) > place.depth)
    {
        return Err(reader.refuse(format!(
            "reads `{}` between the writes of {}, which would come only later",
            buffer.name,
            describe(&path.stmt)
        )));
    }
    let own = path.regions_of(Role::Write, buffer).map(|own| caching::swept(&path, own, place.depth));
    let region = joined(&mut path.analyzer(), own).unwrap_or_else(|| Region::whole(buffer));
    // Scratch that is copied back all at once has no earlier contents to lose.
    if !scope.allocates(buffer) || place.depth > scope.depth() {
        if path.the_block()?.init.is_some() {
            check_reduces_in_order(&path)?;
        }
        caching::check_overwrites(&path, &cover::sweep_for(buffer, &path, place.depth), place.depth, &region)?;
        named.iter().try_for_each(|consumer| cover::check(&scope, consumer))?;
    }
    Cache { scope: &scope, place, region, storage, role: Role::Write }.insert(schedule, named.iter().chain([&path]))
}

fn offers(cursor: &Cursor) -> Vec<Offer> {
    caching::offers(cursor, Role::Write, &["local", "shared", "global"])
}
