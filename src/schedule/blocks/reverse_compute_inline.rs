//! Makes the producer of a buffer do the work of its one consumer, and removes the buffer and the consumer.
//!
//! ```text
//! B[i] = A[i] * 2     =>     C[i] = A[i] * 2 + 1
//! C[j] = B[j] + 1
//! sch.reverse_compute_inline(C)
//! ```

use super::inlining::{as_loaded, loads_replaced, only_store, transparent, without_buffer};
use crate::arith::IterMap;
use crate::ir::invocation::Datum;
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Block, Region, Stmt, StmtKind};
use crate::ir::walk::{Node, uses_var};
use crate::ir::{BinOp, Buffer, PrimExpr, equal};
use crate::kernel::accesses::loads;
use crate::kernel::bindings::domains;
use crate::kernel::footprint::encloses;
use crate::schedule::args::Args;
use crate::schedule::build::{self, substituted};
use crate::schedule::legality::Obligation::{
    FollowsProducers, IsRecomputable, IsSelfContained, PassesNoUnknownCode, ReadsFinalValues, RegionsHold,
    RunsWholeDomain, WritesFinalValues,
};
use crate::schedule::legality::Uses;
use crate::schedule::menu::{Cursor, Offer, place};
use crate::schedule::patch::Patch;
use crate::schedule::path::Role;
use crate::schedule::scope::Scope;
use crate::schedule::{Outcome, Path, Primitive, Schedule, tvm_rules};
use crate::validate::Dissolves;

pub const PRIMITIVE: Primitive = Primitive {
    name: "reverse_compute_inline",
    doc: "Makes a block's producer do its work too.",
    params: &["block"],
    apply,
    offers,
};

pub fn apply(schedule: &mut Schedule, args: &Args) -> Outcome {
    let path = schedule.block_at(args, "block")?;
    let (_, scope) = (only_store(&path)?, Scope::of_stage(&path)?);
    tvm_rules::pipeline(&scope)?;
    let (buffer, producer) = source(&scope, &path)?;
    tvm_rules::complete_block(&scope, &path)?;
    transparent(&path, &buffer)?;
    let (consumer, old) = (path.the_block()?, producer.the_block()?);
    if consumer.predicate.is_some() {
        return Err(path.refuse("has a `T.where`"));
    }
    schedule.require(&[
        PassesNoUnknownCode(&scope, &path),
        RegionsHold(&scope, &path, Uses::OfBlock),
        IsSelfContained(&path),
        IsRecomputable(&path),
        RunsWholeDomain(&path),
        ReadsFinalValues(&scope, &path),
        WritesFinalValues(&scope, &path),
    ])?;
    let store = match &old.body[..] {
        [only]
            if let StmtKind::If(branch) = &only.kind
                && branch.otherwise.is_none() =>
        {
            &branch.then[..]
        }
        other => other,
    };
    let (store, written, stored) = match store {
        [only]
            if let StmtKind::Store { buffer: target, indices, value } = &only.kind
                && *target == buffer
                && !loads(value, &buffer) =>
        {
            (only, indices, value)
        }
        _ => return Err(producer.refuse(format!("is not one store to `{}`", buffer.name))),
    };

    // The instance of the consumer that reads what an instance of the producer stores.
    let mut read: Vec<Vec<PrimExpr>> = Vec::new();
    loads_replaced(&consumer.body, &buffer, |at| {
        read.push(at.to_vec());
        None
    });
    let unmatched = || {
        path.refuse(format!(
            "must read `{}` at one place, which tells its axes and which its producer writes",
            buffer.name
        ))
    };
    let at = read.first().filter(|first| read.iter().all(|other| equal::same(*first, other))).ok_or_else(unmatched)?;
    if at.iter().chain(written).any(|index| !index.dtype().is_scalar()) {
        return Err(path.refuse(format!("and its producer must use `{}` one element at a time", buffer.name)));
    }
    let map = IterMap::new(&path.analyzer(), at, &domains(path.axes()).loops, &[]).map_err(|_| unmatched())?;
    let instance = map.inverse(written).ok_or_else(unmatched)?;
    let mut values = Substitution::of(path.axes().iter().map(|axis| axis.var.clone()).zip(instance.iter().cloned()));
    let mut analyzer = domains(producer.axes()).analyzer(&producer.analyzer());
    let produced = domains(producer.axes()).region(&producer.analyzer(), &Region::of_element(&buffer, written));
    let is_plain = |written: &PrimExpr| {
        written.as_int().is_some() || uses_var(written, |var| producer.axes().iter().any(|axis| axis.var == *var))
    };
    let is_produced = produced
        .ranges
        .iter()
        .zip(map.ranges())
        .zip(written)
        .all(|((all, own), index)| !is_plain(index) || !map.fills_box() || encloses(&mut analyzer, all, &own));
    if !is_produced {
        return Err(unmatched());
    }
    // An instance that reads nothing now would not run at all, unless its element is produced.
    let depth = path.model.accesses().inside(&path.stmt).depth();
    if path.model.accesses().under(&path.stmt).iter().all(|read| !read.is_to(&buffer) || read.context.depth() > depth) {
        schedule.require(&[RunsWholeDomain(&producer), FollowsProducers(&scope, &path)])?;
        if !map.fills_box() || !written.iter().all(is_plain) {
            return Err(unmatched());
        }
    }
    let mut limits = Vec::new();
    for (axis, value) in path.axes().iter().zip(&instance) {
        limits.extend([PrimExpr::binary(BinOp::Le, &axis.domain.min, value), value.clone().less(axis.domain.end())]);
    }
    limits.extend(
        values.apply(at).into_iter().zip(written).map(|(read, written)| PrimExpr::binary(BinOp::Eq, read, written)),
    );
    let mut bindings = Substitution::of(producer.axes().iter().map(|axis| (axis.var.clone(), axis.value.clone())));
    let limits = bindings.apply(&analyzer.needed(&limits));

    let fused = loads_replaced(&substituted(&path, &consumer.body, &mut values)?, &buffer, |_| {
        Some(as_loaded(stored, &buffer))
    });
    // If an earlier step made the consumer, the result stays on the producer's line, with its comments.
    let fused = fused
        .iter()
        .map(|stmt| if stmt.origin.is_written() { stmt.clone() } else { Stmt::new(stmt.kind.clone(), store.origin) });
    let known = old.predicate.iter().map(|predicate| predicate.value.clone());
    let predicate = build::predicate(old.predicate.as_ref(), known.chain(producer.analyzer().needed(&limits)));
    let new: Stmt =
        Block { predicate, ..old.clone() }.at(producer.stmt.origin).rewritten(Patch::default().replace(store, fused));
    let rest = scope.root.stmt.rewritten(Patch::default().replace(&path.stmt, []).replace(&producer.stmt, [new]));
    if loads(&rest, &buffer) {
        return Err(path.refuse(format!("is not all that reads `{}`, so the buffer must stay", buffer.name)));
    }
    let new = scope.root.replaced(without_buffer(path.model.memory(), &rest, &buffer));
    schedule.commit_dissolving(&path, new, Dissolves::Block(&path.the_block()?.id))?;
    Ok(Datum::NONE)
}

/// The one buffer that the block gets from another, and the innermost block that writes it.
fn source(scope: &Scope, path: &Path) -> Outcome<(Buffer, Path)> {
    let produced = path.regions(Role::Read).iter().map(|region| &region.buffer);
    let mut produced = produced.filter(|buffer| scope.users(Role::Write, buffer).next().is_some());
    let buffer = produced.next().filter(|first| produced.all(|other| other == *first));
    let buffer = buffer.ok_or_else(|| path.refuse("must read exactly one buffer that another block here writes"))?;
    let mut producer = scope.only_writer(buffer)?.unwrap_or(path).clone();
    while let Some(inner) = Scope::of(producer.clone()).only_writer(buffer)? {
        producer = inner.clone();
    }
    tvm_rules::elementwise(&producer)?;
    tvm_rules::not_an_output(scope, &producer)?;
    Ok((buffer.clone(), producer))
}

fn offers(cursor: &Cursor) -> Vec<Offer> {
    let Some((block, scope)) = cursor.stage() else { return Vec::new() };
    let [producer] = scope.producers(block)[..] else { return Vec::new() };
    vec![Offer::new(format!("inline {} into {}", block.name(), producer.name()), [place(block)])]
}
