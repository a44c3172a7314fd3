//! Puts a block's expression in place of every read of its buffer, and removes both.
//!
//! ```text
//! B[i] = A[i] * 2     =>     C[j] = A[j] * 2 + 1
//! C[j] = B[j] + 1
//! sch.compute_inline(B)
//! ```

use super::inlining::{as_loaded, loads_replaced, only_store, transparent, without_buffer};
use crate::arith::IterMap;
use crate::ir::Origin;
use crate::ir::invocation::Datum;
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Stmt, StmtKind};
use crate::ir::walk::Node;
use crate::kernel::accesses::loads;
use crate::kernel::bindings::domains;
use crate::schedule::args::Args;
use crate::schedule::build::{self, substituted};
use crate::schedule::legality::Obligation::{
    IsSelfContained, PassesNoUnknownCode, ReadsFinalValues, RegionsHold, WritesFinalValues,
};
use crate::schedule::legality::Uses;
use crate::schedule::menu::{Cursor, Offer, place};
use crate::schedule::patch::Patch;
use crate::schedule::path::Role;
use crate::schedule::scope::Scope;
use crate::schedule::{Outcome, Path, Primitive, Schedule, tvm_rules};
use crate::validate::Dissolves;

pub const PRIMITIVE: Primitive = Primitive {
    name: "compute_inline",
    doc: "Puts a block's expression in place of the reads of its buffer.",
    params: &["block"],
    apply,
    offers,
};

pub fn apply(schedule: &mut Schedule, args: &Args) -> Outcome {
    let path = schedule.block_at(args, "block")?;
    let ((buffer, indices, stored), scope) = (only_store(&path)?, Scope::of_stage(&path)?);
    tvm_rules::not_an_output(&scope, &path)?;
    tvm_rules::pipeline(&scope)?;
    tvm_rules::complete_block(&scope, &path)?;
    if !matches!(path.regions(Role::Write), [only] if only.buffer == *buffer) {
        return Err(path.refuse(format!("must declare that it writes `{}` and nothing else", buffer.name)));
    }
    transparent(&path, buffer)?;
    if indices.iter().any(|index| !index.dtype().is_scalar()) {
        return Err(path.refuse(format!("stores several elements of `{}` at a time", buffer.name)));
    }

    let value_alone = build::block(
        path.name(),
        path.axes().to_vec(),
        vec![Stmt::new(StmtKind::Eval(stored.clone()), Origin::none())],
    );
    let value_alone = Path { stmt: value_alone.at(path.stmt.origin), ..path.clone() };
    schedule.require(&[
        PassesNoUnknownCode(&scope, &path),
        // Every read of the buffer is replaced, declared or not.
        RegionsHold(&scope, &path, Uses::OfInputs),
        IsSelfContained(if path.axes().is_empty() { &value_alone } else { &path }),
        ReadsFinalValues(&scope, &path),
        WritesFinalValues(&scope, &path),
    ])?;
    if loads(stored, buffer) {
        return Err(path.refuse(format!("reads `{}`, which it also writes", buffer.name)));
    }
    let (axes, mut analyzer) = (path.axes(), path.analyzer());
    let is_plain = axes.len() == indices.len()
        && axes.iter().zip(indices).all(|(axis, index)| {
            index.as_var() == Some(&axis.var)
                || index.is_zero() && axis.domain.min.is_zero() && axis.domain.extent.is_one()
        });
    let map = IterMap::new(&analyzer, indices, &domains(axes).loops, &[])
        .ok()
        .filter(|map| map.is_injective() && map.fills_box());
    if !is_plain && map.is_none() {
        return Err(
            path.refuse(format!("stores to `{}` at indices from which its axes cannot be worked out", buffer.name))
        );
    }

    let mut failure = None;
    let rest = scope.root.stmt.rewritten(Patch::default().replace(&path.stmt, []));
    let rest = loads_replaced(&rest, buffer, |at| {
        let instance = if is_plain {
            at.to_vec()
        } else {
            map.as_ref()?.inverse(at)?.iter().map(|value| analyzer.shorten(value)).collect()
        };
        let mut values = Substitution::of(axes.iter().map(|axis| axis.var.clone()).zip(instance));
        if at.iter().any(|index| !index.dtype().is_scalar()) {
            failure = Some(
                path.refuse(format!("computes one element of `{}` at a time, but it is read as a vector", buffer.name)),
            );
        }
        substituted(&path, &as_loaded(stored, buffer), &mut values).map_err(|refusal| failure = Some(refusal)).ok()
    });
    if rest.children().next().is_none() {
        return Err(path.refuse("is all that its scope holds"));
    }
    failure.map_or(Ok(()), Err)?;
    let new = scope.root.replaced(without_buffer(path.model.memory(), &rest, buffer));
    schedule.commit_dissolving(&path, new, Dissolves::Block(&path.the_block()?.id))?;
    Ok(Datum::NONE)
}

fn offers(cursor: &Cursor) -> Vec<Offer> {
    let feeds = cursor.stage().filter(|(block, scope)| !scope.consumers(block).is_empty());
    feeds
        .map(|(block, _)| Offer::new(format!("inline {} into its consumers", block.name()), [place(block)]).explained())
        .into_iter()
        .collect()
}
