//! The pools of shared memory from which TIRx kernels carve their buffers.
//!
//! `T.SMEMPool` allocates no bytes, declares each buffer as a view, and states the total in an attribute.

use super::launch::launches;
use crate::ir::substitute::Substitution;
use crate::ir::tir::{PrimFunc, ScopeKind, Stmt, StmtKind};
use crate::ir::{Buffer, BufferData, Class, DType, PrimExpr, PrimKind};

const TOTAL: &str = "tirx.dyn_smem_bytes";

fn is_pool(buffer: &Buffer) -> bool {
    let holds_bytes = buffer.dtype == DType::new(Class::UInt, 8) && buffer.dims().len() == 1;
    holds_bytes && buffer.scope == "shared.dyn" && buffer.data.is_none()
}

/// The same kernel with each pool allocated at its total, if it has any.
pub fn sized(function: &PrimFunc) -> Option<PrimFunc> {
    let mut sizes = Substitution::default();
    let mut has_pool = false;
    for (pool, bytes) in launches(function).into_iter().filter_map(with_total) {
        sizes.set_buffer(&pool, BufferData { shape: Some([bytes].into()), ..BufferData::clone(&pool) }.into());
        has_pool = true;
    }
    if !has_pool {
        return None;
    }
    Some(sizes.apply(function))
}

fn with_total(launch: &Stmt) -> Option<(Buffer, PrimExpr)> {
    let mut pools = Vec::new();
    let mut totals = Vec::new();
    launch.any(&mut |stmt| {
        match &stmt.kind {
            StmtKind::Alloc { buffer, .. } if is_pool(buffer) && buffer.dims()[0].is_zero() => {
                pools.push(buffer.clone());
            }
            StmtKind::Scope(scope)
                if let ScopeKind::Attr { key, value, .. } = &scope.kind
                    && key == TOTAL =>
            {
                totals.push(value.clone());
            }
            _ => {}
        }
        false
    });
    match (&pools[..], &totals[..]) {
        ([pool], [total]) => Some((pool.clone(), total.as_int()?.into())),
        _ => None,
    }
}

/// Whether a buffer is a view that a TIRx pool has given out. Past its shape lies the next one.
pub fn is_part(function: &PrimFunc, buffer: &Buffer) -> bool {
    let source = buffer.data.as_ref().and_then(PrimExpr::kind);
    let has_own_shape = !buffer.dims().iter().all(PrimExpr::is_one);
    !function.schedulable && has_own_shape && matches!(source, Some(PrimKind::Data(pool)) if is_pool(pool))
}
