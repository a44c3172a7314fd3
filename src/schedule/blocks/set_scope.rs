//! Moves a buffer that a block allocates to another storage scope, and renames it after that as TVM does.
//!
//! ```text
//! B = T.sblock_alloc_buffer(8)     =>     B_shared = T.sblock_alloc_buffer(8, scope="shared")
//! sch.set_scope(B, 0, "shared")
//! ```

use super::caching::{in_scope, storage_scope};
use crate::ir::invocation::Datum;
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Stmt, StmtKind};
use crate::ir::{Buffer, BufferData};
use crate::schedule::args::Args;
use crate::schedule::build::substituted;
use crate::schedule::legality::Obligation::KeepsThreadsInStep;
use crate::schedule::menu::{Cursor, Offer, place, value};
use crate::schedule::path::Role;
use crate::schedule::{Outcome, Path, Primitive, Schedule};

pub const PRIMITIVE: Primitive = Primitive {
    name: "set_scope",
    doc: "Moves an allocated buffer to another storage scope.",
    params: &["block", "buffer_index", "storage_scope"],
    apply,
    offers,
};

fn apply(schedule: &mut Schedule, args: &Args) -> Outcome {
    let path = schedule.block_at(args, "block")?;
    let buffer = &path.region(Role::Write, args.int("buffer_index")?)?.buffer;
    if buffer.scope == *args.text("storage_scope")? {
        return Ok(Datum::NONE);
    }
    let (storage, site) = (storage_scope(&path, args)?, allocation(&path, buffer)?);
    let memory = path.model.memory();
    let mut is_view =
        |stmt: &Stmt| matches!(&stmt.kind, StmtKind::Decl(view) if memory.storage(view) == memory.storage(buffer));
    if site.stmt.any(&mut is_view) {
        return Err(path.refuse(format!("writes `{}`, which has a view that names its old scope", buffer.name)));
    }
    // The buffers that stand for parts of it move along.
    let mut moved = vec![buffer.clone()];
    site.stmt.any(&mut |stmt: &Stmt| {
        for matched in stmt.as_block().into_iter().flat_map(|block| &block.matches) {
            moved.extend(moved.contains(&matched.source.buffer).then(|| matched.buffer.clone()));
        }
        false
    });
    let mut buffers = Substitution::default();
    for old in &moved {
        let new = BufferData { origin: old.origin, ..(*in_scope(old, storage, old.dims().to_vec())).clone() };
        buffers.set_buffer(old, new.into());
    }
    schedule.commit(&path, site.replaced(substituted(&path, &site.stmt, &mut buffers)?))?;
    let moved = schedule.refind(&path)?;
    schedule.require(&[KeepsThreadsInStep(&moved, &path.model)])?;
    Ok(Datum::NONE)
}

/// The block that allocates a buffer which this one writes.
pub fn allocation(path: &Path, buffer: &Buffer) -> Outcome<Path> {
    path.allocation_of(buffer).ok_or_else(|| {
        path.refuse(format!("writes `{}`, which no block allocates, so its storage is given", buffer.name))
    })
}

fn offers(cursor: &Cursor) -> Vec<Offer> {
    let offers = |(index, buffer): (usize, &Buffer)| {
        let offer = |scope: &str| {
            Offer::new(
                format!("keep {} in {scope} memory", buffer.name),
                [place(&cursor.path), value(index as i64), value(scope)],
            )
        };
        Offer::alike(["local", "shared", "global"].into_iter().filter(|scope| buffer.scope != *scope).map(offer))
    };
    cursor
        .buffers(Role::Write)
        .filter(|(_, buffer)| cursor.path.allocation_of(buffer).is_some())
        .take(2)
        .flat_map(offers)
        .collect()
}
