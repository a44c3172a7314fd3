//! Dissolves blocks and loops of one iteration, and launches the threads that loops are bound to.
//!
//! ```text
//! for i in T.thread_binding(8, "threadIdx.x"):
//!     with T.sblock():                                i = T.launch_thread("threadIdx.x", 8)
//!         T.where(i < 7)                        =>    X = T.alloc_buffer((1,), annotations=...)
//!         X = T.sblock_alloc_buffer((1,))             if i < 7:
//!         X[0] = A[i]                                     X[0] = A[i]
//! ```

use super::compact::{ALIGNMENT, Alignments, alignments};
use super::edit::{guarded, replace_all, substituted};
use super::{Rewritten, each_kernel, has, lowering, offer, require_no_axes, require_no_matches};
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Block, Body, Loop, LoopKind, PRAGMA, Scope, ScopeKind, Stmt, StmtKind};
use crate::ir::{Attr, Attrs, Buffer, DType, Origin, PrimExpr, PrimKind};
use crate::kernel::Model;
use crate::kernel::effects::Jumps;
use crate::kernel::memory::Memory;
use crate::passes::Pass;
use crate::validate::gate::Results;
use crate::validate::{Dissolves, Refusal};

pub const PASS: Pass = Pass {
    namespace: "s_tir",
    name: "LowerOpaqueBlock",
    doc: "Dissolves blocks and loops of one iteration, and launches the threads that loops are bound to.",
    transform: |module, call| {
        call.bind([]).map_err(Refusal::misuse)?;
        lowering(module, |module| each_kernel(module, Dissolves::BlocksAndPragmas, lowered))
    },
    results: Results::Kept,
    offer: |_, function| {
        offer(function, "dissolve the blocks", |kernel| {
            has(&kernel.function.body, |stmt| stmt.as_block().is_some())
                && require_no_axes(kernel).and_then(|()| require_no_matches(kernel)).is_ok()
        })
    },
};

const USUAL_ALIGNMENT: i64 = 64;

fn lowered(model: &Model) -> Rewritten {
    let kernel = &*model.function;
    require_no_axes(model)?;
    require_no_matches(model)?;
    let aligned = alignments(&kernel.body);
    replace_all(&kernel.body, |stmt| match &stmt.kind {
        StmtKind::Block(block) => dissolved(block, &aligned).map(Some),
        StmtKind::For(inner) => lowered_loop(model.memory(), inner, stmt.origin),
        _ => Ok(None),
    })
}

fn dissolved(block: &Block, aligned: &Alignments) -> Result<Body, Refusal> {
    let mut body: Body = block.allocs.iter().map(|buffer| allocation(buffer, aligned)).collect();
    match block.predicate.as_ref().filter(|predicate| !predicate.value.is_one()) {
        Some(predicate) => body.push(guarded(predicate.value.clone(), block.body.clone(), predicate.origin)),
        None => body.extend(block.body.iter().cloned()),
    }
    under_pragmas(&block.annotations.value, body, block.annotations.origin)
}

fn allocation(buffer: &Buffer, aligned: &Alignments) -> Stmt {
    let mut annotations = Attrs::default();
    let address = buffer.extras.iter().find(|(keyword, _)| keyword == "allocated_addr");
    annotations.set("buffer_allocated_addr", address.map_or(Attr::ints([]), |(_, address)| address.clone()));
    annotations.set("buffer_data_alignment", Attr::Int(buffer.align.unwrap_or(USUAL_ALIGNMENT)));
    if let Some(dims) = aligned.get(buffer) {
        let entries = dims.iter().map(|&[dim, factor, offset]| Attr::ints([-1, dim, factor, offset]));
        annotations.set(ALIGNMENT, Attr::List(entries.collect()));
    }
    Stmt::new(StmtKind::Alloc { buffer: buffer.clone(), annotations }, buffer.origin)
}

fn lowered_loop(memory: &Memory, inner: &Loop, origin: Origin) -> Rewritten {
    let Loop { var, range, annotations, body, .. } = inner;
    let new = match &inner.kind {
        LoopKind::Thread(_) if !range.min.is_zero() || inner.step.is_some() => {
            let message = format!("threads count from 0 in steps of 1, but loop `{}` does not", var.name);
            return Err(Refusal::not_applicable(origin, message));
        }
        LoopKind::Thread(tag) => {
            let launch = ScopeKind::Launch { var: var.clone(), tag: tag.clone(), extent: range.extent.clone() };
            scope(launch, body.clone(), origin)
        }
        _ if range.extent.is_one()
            && annotations.is_empty()
            && Jumps::out_of(body).steering_loop().is_none()
            && memory.is_invariant(&range.min, body) =>
        {
            let mut only = Substitution::of([(var.clone(), range.min.clone().coerce(var.dtype()))]);
            return substituted(body, &mut only, origin).map(Some);
        }
        _ if annotations.0.iter().any(|(key, _)| key.starts_with(PRAGMA)) => {
            let others = annotations.0.iter().filter(|(key, _)| !key.starts_with(PRAGMA));
            Loop { annotations: Attrs(others.cloned().collect()), ..inner.clone() }.at(origin)
        }
        _ => return Ok(None),
    };
    under_pragmas(annotations, vec![new], origin).map(Some)
}

fn scope(kind: ScopeKind, body: Body, origin: Origin) -> Stmt {
    Stmt::new(StmtKind::Scope(Box::new(Scope { kind, body, is_open: false })), origin)
}

/// The body under a scope for each pragma among the annotations.
fn under_pragmas(annotations: &Attrs, body: Body, origin: Origin) -> Result<Body, Refusal> {
    let mut pragmas = annotations.sorted().into_iter().rev().filter(|(key, _)| key.starts_with(PRAGMA));
    pragmas.try_fold(body, |body, (key, value)| {
        let value = match value {
            Attr::Prim(value) => value.clone(),
            Attr::Int(value) => PrimExpr::literal(*value),
            Attr::Bool(value) => PrimExpr::bool(*value),
            Attr::Float(value) => PrimExpr::Float(*value, DType::FLOAT32),
            Attr::Str(text) => PrimExpr::new(PrimKind::Str(text.clone()), DType::HANDLE),
            _ => {
                return Err(Refusal::not_applicable(
                    origin,
                    format!("the value of `{key}` must be a number or a string"),
                ));
            }
        };
        Ok(vec![scope(ScopeKind::Attr { node: Attr::Int(0), key: key.clone(), value }, body, Origin::none())])
    })
}
