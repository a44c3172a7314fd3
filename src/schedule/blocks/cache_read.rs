//! Copies a buffer to another storage scope, and has its readers read the copy.
//!
//! ```text
//! B[i] = A[i] * 2     =>     A_shared[v0] = A[v0]
//!                            B[i] = A_shared[i] * 2
//! sch.cache_read(B, 0, "shared")
//! ```

use super::caching::{self, Cache, Place};
use crate::ir::tir::Region;
use crate::kernel::footprint::joined;
use crate::schedule::args::Args;
use crate::schedule::legality::Obligation::{ReadsWithin, RegionsHold};
use crate::schedule::legality::Uses;
use crate::schedule::menu::{Cursor, Offer};
use crate::schedule::path::Role;
use crate::schedule::scope::Scope;
use crate::schedule::tvm_rules;
use crate::schedule::{Outcome, Path, Primitive, Schedule};

pub const PRIMITIVE: Primitive = Primitive {
    name: "cache_read",
    doc: "Has the readers of a buffer read a copy in another storage scope.",
    params: &["block", "read_buffer_index", "storage_scope", "consumer_blocks"],
    apply,
    offers,
};

fn apply(schedule: &mut Schedule, args: &Args) -> Outcome {
    let path = schedule.block_at(args, "block")?;
    let storage = caching::storage_scope(&path, args)?;
    let (buffer, scope) = (&path.region(Role::Read, args.int("read_buffer_index")?)?.buffer, Scope::of_stage(&path)?);
    let writer = scope.only_writer(buffer)?;
    schedule.require(&[RegionsHold(&scope, &path, Uses::WritesTo(buffer))])?;
    let named = caching::consumers(schedule, args, &scope, writer)?;
    let is_named = |stage: &&Path| named.is_empty() || named.iter().any(|consumer| consumer.stmt.is(&stage.stmt));
    // What comes before the writer wants the old contents, and keeps reading the buffer itself.
    let later: Vec<&Path> = writer.map_or(scope.stages.iter().collect(), |writer| scope.after(writer).collect());
    let readers: Vec<&Path> =
        later.iter().copied().filter(is_named).filter(|stage| stage.uses(Role::Read, buffer)).collect();

    let (place, region) = match writer {
        Some(writer) => {
            scope.users(Role::Read, buffer).try_for_each(|reader| tvm_rules::region_cover(&scope, reader))?;
            let waits = |stage: &&Path| !named.is_empty() || writer.meets(Role::Write, stage, Role::Read);
            let place = Place::between(&scope, writer, later.iter().copied().filter(is_named).find(waits))?;
            let own = writer.regions_of(Role::Write, buffer).map(|own| caching::swept(writer, own, place.depth));
            let region = joined(&mut writer.analyzer(), own);
            (place, region)
        }
        None if readers.len() == 1
            && readers[0].stmt.is(&path.stmt)
            && !caching::inner_conditions(&path).is_empty() =>
        {
            let own = path.regions_of(Role::Read, buffer).map(|own| caching::swept(&path, own, scope.depth()));
            (Place::first(&scope), joined(&mut path.analyzer(), own))
        }
        None => {
            (Place::first(&scope), joined(&mut path.analyzer(), scope.root.regions_of(Role::Read, buffer).cloned()))
        }
    };
    let region = region.unwrap_or_else(|| Region::whole(buffer));
    let region = path.hoistable(region, Some(&mut scope.root.analyzer()));
    // Of a buffer that the scope allocates, only what the writer has written can be read, and all that is copied.
    if writer.is_none() || !scope.allocates(buffer) {
        readers.iter().try_for_each(|reader| schedule.require(&[ReadsWithin(reader, &region)]))?;
    }
    Cache { scope: &scope, place, region, guards: Vec::new(), storage, role: Role::Read, block: &path }
        .insert(schedule, readers)
}

fn offers(cursor: &Cursor) -> Vec<Offer> {
    caching::offers(cursor, Role::Read, &["shared", "local", "global"])
}
