//! The calls by which the threads of a GPU block work together.

use super::launch::WARPGROUP_SIZE;
use crate::ir::gpu::StorageScope;
use crate::ir::{BinOp, DType, PrimExpr, PrimKind};

/// The lane whose value a shuffle takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Lane,
    Up,
    Down,
    Xor,
}

pub enum Collective<'a> {
    BlockBarrier,
    WarpBarrier,
    /// The first `count` threads that arrive with one `id` wait for each other.
    NamedBarrier {
        id: &'a PrimExpr,
        count: PrimExpr,
    },
    Shuffle {
        source: Source,
        value: &'a PrimExpr,
        operand: &'a PrimExpr,
        width: Option<&'a PrimExpr>,
    },
    WarpReduce {
        op: BinOp,
        value: &'a PrimExpr,
        width: Option<&'a PrimExpr>,
    },
    /// The arguments after the count: the values, a condition, the elements for the totals, and the threads.
    AllReduce(&'a [PrimExpr]),
    /// An addition if there is one operand, and a compare-and-swap if there are two.
    Atomic {
        pointer: &'a PrimExpr,
        operands: &'a [PrimExpr],
    },
    ActiveMask,
    /// The thread leaves the kernel.
    Exit,
}

impl<'a> Collective<'a> {
    pub fn of(call: &'a PrimExpr) -> Option<Collective<'a>> {
        let PrimKind::Intrinsic(name, args) = call.kind()? else { return None };
        Collective::named(name, args)
    }

    pub fn named(name: &str, args: &'a [PrimExpr]) -> Option<Collective<'a>> {
        Some(match (name, args) {
            ("cuda.atomic_add" | "atomic_add", [pointer, _]) | ("cuda.atomic_cas", [pointer, _, _]) => {
                Collective::Atomic { pointer, operands: &args[1..] }
            }
            ("call_extern", [_, callee, pointer, _]) if callee.as_str() == Some("atomicAdd") => {
                Collective::Atomic { pointer, operands: &args[3..] }
            }
            ("tvm_storage_sync", [scope, ..]) => match StorageScope::named(scope.as_str()?)? {
                StorageScope::Shared => Collective::BlockBarrier,
                StorageScope::Warp => Collective::WarpBarrier,
                StorageScope::Global | StorageScope::Local => return None,
            },
            ("cuda.cta_sync", []) => Collective::BlockBarrier,
            ("cuda.warp_sync", []) => Collective::WarpBarrier,
            ("cuda.warpgroup_sync", [id]) => Collective::NamedBarrier { id, count: WARPGROUP_SIZE.into() },
            ("ptx.bar.sync", [id, count]) => Collective::NamedBarrier { id, count: count.clone() },
            ("thread_return", []) => Collective::Exit,
            ("tvm_warp_activemask" | "cuda.__activemask", []) => Collective::ActiveMask,
            ("tvm_thread_allreduce", [_, rest @ ..]) => Collective::AllReduce(rest),
            (_, [_, value, operand, rest @ ..]) if let Some(source) = shuffle_source(name) => {
                Collective::Shuffle { source, value, operand, width: rest.first() }
            }
            ("cuda.warp_reduce", [value, op, rest @ ..]) => {
                Collective::WarpReduce { op: operator(op.as_str()?)?, value, width: rest.first() }
            }
            (_, [value, rest @ ..]) => {
                Collective::WarpReduce { op: operator(name.strip_prefix("cuda.warp_")?)?, value, width: rest.first() }
            }
            _ => return None,
        })
    }

    /// Whether it makes some threads wait for others, and shows them what those have written.
    pub fn is_barrier(&self) -> bool {
        matches!(self, Collective::BlockBarrier | Collective::WarpBarrier | Collective::NamedBarrier { .. })
    }
}

/// Each of TVM's pipelines has its own spelling of a barrier.
#[derive(Clone, Copy)]
pub enum Pipeline {
    Default,
    Tirx,
}

pub fn block_barrier(pipeline: Pipeline) -> PrimExpr {
    match pipeline {
        Pipeline::Tirx => PrimExpr::intrinsic("cuda.cta_sync", [], DType::VOID),
        Pipeline::Default => {
            let scope = PrimExpr::new(PrimKind::Str("shared".into()), DType::HANDLE);
            PrimExpr::intrinsic("tvm_storage_sync", [scope], DType::VOID)
        }
    }
}

pub fn is_block_barrier(call: &PrimExpr) -> bool {
    matches!(Collective::of(call), Some(Collective::BlockBarrier))
}

fn shuffle_source(name: &str) -> Option<Source> {
    let direction = match name.strip_prefix("cuda.__shfl") {
        Some(rest) => rest.strip_suffix("_sync")?,
        None => name.strip_prefix("tvm_warp_shuffle")?,
    };
    match direction {
        "" => Some(Source::Lane),
        "_up" => Some(Source::Up),
        "_down" => Some(Source::Down),
        "_xor" => Some(Source::Xor),
        _ => None,
    }
}

fn operator(name: &str) -> Option<BinOp> {
    match name {
        "sum" => Some(BinOp::Add),
        "max" => Some(BinOp::Max),
        "min" => Some(BinOp::Min),
        _ => None,
    }
}
