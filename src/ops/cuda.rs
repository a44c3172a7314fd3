//! The members of `T.cuda`, as TVM 0.27 has them.

use super::intrinsics::Yields::{First, Second};
use super::intrinsics::{Intrinsic, Meaning, Yields};
use super::parameters::{self, Parameter};
use crate::ir::{Class, DType};

pub struct Member {
    pub intrinsic: Intrinsic,
    parameters: &'static str,
    pub doc: &'static str,
}

const VOID: Yields = Yields::Fixed(DType::VOID);
const INT32: Yields = Yields::Fixed(DType::INT32);
const INT64: Yields = Yields::Fixed(DType::INT64);
const UINT32: Yields = Yields::Fixed(DType::new(Class::UInt, 32));
const UINT64: Yields = Yields::Fixed(DType::new(Class::UInt, 64));
const FLOAT32: Yields = Yields::Fixed(DType::FLOAT32);
/// The dtype follows from an argument in a way of the member's own.
const VARIES: Yields = Yields::Fixed(DType::UNKNOWN);

/// A function of its arguments alone.
const fn pure(name: &'static str, parameters: &'static str, result: Yields, doc: &'static str) -> Member {
    Member { intrinsic: Intrinsic { name, result, meaning: Meaning::Pure }, parameters, doc }
}

/// It touches memory, or depends on which thread calls it or when.
const fn effect(name: &'static str, parameters: &'static str, result: Yields, doc: &'static str) -> Member {
    Member { intrinsic: Intrinsic { name, result, meaning: Meaning::Effect }, parameters, doc }
}

pub const MEMBERS: &[Member] = &[
    effect("cuda.__activemask", "", UINT32, "The mask of the lanes that are running."),
    effect("cuda.__shfl_down_sync", "mask, var, delta, width", Second, "The value of the lane `delta` above this one."),
    effect("cuda.__shfl_sync", "mask, var, lane, width", Second, "The value of another lane."),
    effect("cuda.__shfl_up_sync", "mask, var, delta, width", Second, "The value of the lane `delta` below this one."),
    effect(
        "cuda.__shfl_xor_sync",
        "mask, var, lane_mask, width",
        Second,
        "The value of the lane that differs in the bits of `lane_mask`.",
    ),
    effect("cuda.any_sync", "mask, pred", INT32, "Whether the condition holds in any lane of the mask."),
    effect("cuda.atomic_add", "res_addr, value", Second, "Adds to memory atomically, and gives the old value."),
    effect(
        "cuda.atomic_cas",
        "ptr, old_val, new_val",
        Second,
        "Replaces a value atomically if it is `old_val`, and gives what it was.",
    ),
    effect("cuda.ballot_sync", "mask, pred", UINT32, "The mask of the lanes in which the condition holds."),
    pure("cuda.bfloat1622float2", "packed", UINT64, "Two packed bfloat16 as two packed float32."),
    pure("cuda.bfloat162float", "src", FLOAT32, "A bfloat16 as a float32."),
    effect("cuda.clock64", "", UINT64, "The cycle counter of the multiprocessor."),
    effect("cuda.cluster_sync", "", VOID, "Waits for all threads of the cluster."),
    effect("cuda.cta_max", "value, num_warps, scratch", First, "The largest value in the block."),
    effect("cuda.cta_min", "value, num_warps, scratch", First, "The smallest value in the block."),
    effect(
        "cuda.cta_reduce",
        "value, op, num_warps, scratch",
        First,
        "Combines a value across the block, through shared memory.",
    ),
    effect("cuda.cta_sum", "value, num_warps, scratch", First, "The sum of a value over the block."),
    effect("cuda.cta_sync", "", VOID, "Waits for all threads of the block."),
    pure("cuda.cvta_generic_to_shared", "ptr", UINT32, "The 32-bit shared address of a pointer."),
    effect("cuda.elect_sync", "", UINT32, "Nonzero in exactly one lane of the warp."),
    pure("cuda.fadd2_rn", "a, b", UINT64, "Adds two packed pairs of float32."),
    pure("cuda.fdividef", "x, y", FLOAT32, "A fast, approximate quotient."),
    pure("cuda.ffs_u32", "value", INT32, "The position of the lowest set bit, counted from 1, or 0 if there is none."),
    pure("cuda.float22bfloat162_rn", "v0, v1", UINT32, "Rounds two float32 to a packed pair of bfloat16."),
    pure(
        "cuda.float22bfloat162_rn_from_float2",
        "packed",
        UINT32,
        "Rounds a packed pair of float32 to one of bfloat16.",
    ),
    effect("cuda.float22half2", "dst, src", VOID, "Converts two float32 in memory to float16."),
    pure("cuda.float2_x", "packed", FLOAT32, "The first of a packed pair of float32."),
    pure("cuda.float2_y", "packed", FLOAT32, "The second of a packed pair of float32."),
    effect("cuda.float8tohalf8", "src_addr, dst_addr", VOID, "Converts eight float32 in memory to float16."),
    pure("cuda.float_as_uint", "x", UINT32, "The bits of a float32."),
    pure("cuda.fmul2_rn", "a, b", UINT64, "Multiplies two packed pairs of float32."),
    pure("cuda.fp8x4_e4m3_from_float4", "x, y, z, w", UINT32, "Rounds four float32 to packed 8-bit floats."),
    effect(
        "cuda.func_call",
        "func_name, *args, source_code, return_type='void', lazy_args=None",
        VARIES,
        "Calls a CUDA function that is given as text.",
    ),
    pure(
        "cuda.get_tmem_addr",
        "addr, row_offset, col_offset",
        UINT32,
        "An address in tensor memory, some rows and columns on.",
    ),
    effect("cuda.grid_sync", "", VOID, "Waits for all threads of a cooperative launch."),
    pure("cuda.half2float", "src", FLOAT32, "A float16 as a float32."),
    effect("cuda.half8tofloat8", "src_addr, dst_addr", VOID, "Converts eight float16 in memory to float32."),
    pure("cuda.hmax2", "a, b", UINT32, "The larger in each half of two packed pairs of 16-bit floats."),
    pure("cuda.hmin2", "a, b", UINT32, "The smaller in each half of two packed pairs of 16-bit floats."),
    effect("cuda.iket.mark", "name, payload=None", VOID, "Records a named moment for the IKET profiler."),
    effect(
        "cuda.iket.official_event",
        "event_id, source_code='', payload=None",
        UINT32,
        "Records an IKET event by its number.",
    ),
    effect("cuda.iket.range_end", "token, payload=None", VOID, "Ends the profiled range of a token."),
    effect("cuda.iket.range_pop", "", VOID, "Ends the innermost profiled range."),
    effect("cuda.iket.range_push", "name, payload=None", VOID, "Starts a profiled range inside the current one."),
    effect("cuda.iket.range_start", "name, payload=None", UINT32, "Starts a profiled range, and gives its token."),
    effect("cuda.iket.sentinel_token", "name", UINT32, "A token that stands for a range that has not started."),
    effect("cuda.ldg", "addr, dtype, *, dst=None, vec=None", VARIES, "Loads through the read-only cache."),
    pure("cuda.make_float2", "x, y", UINT64, "Packs two float32."),
    effect("cuda.mbarrier_wait", "bar, phase", VOID, "Waits until a barrier in shared memory has finished a phase."),
    effect(
        "cuda.mbarrier_wait_acquire_cluster",
        "bar, phase",
        VOID,
        "Waits for a barrier's phase, and sees the cluster's writes.",
    ),
    effect("cuda.mma_fill", "*args", VARIES, "Sets the accumulator of a warp's matrix product to zero."),
    effect("cuda.mma_fill_legacy", "*args", VARIES, "`mma_fill`, for `T.ptx_legacy.mma`."),
    effect("cuda.mma_store", "*args", VARIES, "Stores the accumulator of a warp's matrix product."),
    effect("cuda.mma_store_legacy", "*args", VARIES, "`mma_store`, for `T.ptx_legacy.mma`."),
    effect("cuda.mov_sreg", "bits, reg_name", VARIES, "Reads a special register, such as `smid`."),
    effect("cuda.nano_sleep", "time", VOID, "Suspends the thread for about so many nanoseconds."),
    effect("cuda.printf", "fmt, *args", VOID, "Prints from the device."),
    effect("cuda.reduce_add_sync_u32", "mask, value", UINT32, "The sum of a uint32 over the lanes of the mask."),
    effect("cuda.reduce_min_sync_u32", "mask, value", UINT32, "The smallest uint32 in the lanes of the mask."),
    effect(
        "cuda.runtime_instr_desc",
        "desc, sf_id",
        VOID,
        "Sets the scale factor ids in the descriptor of a matrix product.",
    ),
    pure("cuda.sm100_2sm_leader_smem_addr", "ptr", UINT32, "The same shared address in the first block of a pair."),
    pure(
        "cuda.smem_addr_from_uint64",
        "cluster_addr",
        UINT32,
        "A 64-bit address in the cluster as a 32-bit shared one.",
    ),
    effect(
        "cuda.syncthreads_and",
        "cond",
        INT64,
        "Waits for the block, and tells whether the condition holds in every thread.",
    ),
    effect(
        "cuda.syncthreads_or",
        "cond",
        INT64,
        "Waits for the block, and tells whether the condition holds in any thread.",
    ),
    effect(
        "cuda.tcgen05.encode_instr_descriptor",
        "desc, *, d_dtype, a_dtype, b_dtype, M, N, K, trans_a, trans_b, n_cta_groups=1, neg_a=False, neg_b=False, sat_d=False, is_sparse=False",
        VOID,
        "Writes the descriptor of a `tcgen05.mma`.",
    ),
    effect(
        "cuda.tcgen05.encode_instr_descriptor_block_scaled",
        "desc, *, d_dtype, a_dtype, b_dtype, sfa_dtype, sfb_dtype, sfa_tmem_addr, sfb_tmem_addr, M, N, K, trans_a, trans_b, n_cta_groups=1, neg_a=False, neg_b=False, is_sparse=False",
        VOID,
        "Writes the descriptor of a `tcgen05.mma` with scale factors.",
    ),
    effect(
        "cuda.tcgen05.encode_matrix_descriptor",
        "desc, addr, ldo, sdo, swizzle",
        VOID,
        "Writes the descriptor of a matrix in shared memory, for `tcgen05`.",
    ),
    effect(
        "cuda.thread_fence",
        "",
        VOID,
        "Makes this thread's earlier writes visible to the device before its later ones.",
    ),
    effect("cuda.thread_rank", "", INT32, "The number of this thread in its block, over all axes."),
    effect("cuda.timer_end", "*args", VARIES, "Records the end of an event in a profiler's buffer."),
    effect("cuda.timer_finalize", "*args", VARIES, "Closes the record in a profiler's buffer."),
    effect("cuda.timer_init", "*args", VARIES, "Prepares a profiler's buffer."),
    effect("cuda.timer_start", "*args", VARIES, "Records the start of an event in a profiler's buffer."),
    effect("cuda.trap_when_assert_failed", "cond", VOID, "Aborts the kernel unless the condition holds."),
    pure("cuda.uint_as_float", "bits", FLOAT32, "The float32 that has these bits."),
    effect(
        "cuda.wait_until",
        "dst, ptr, predicate, scope='gpu', space='global', ptx_type='', backoff_ns=0",
        VOID,
        "Loads a word again and again until a condition holds for it.",
    ),
    effect("cuda.warp_max", "value, width=32", First, "The largest value in each group of `width` lanes."),
    effect("cuda.warp_min", "value, width=32", First, "The smallest value in each group of `width` lanes."),
    effect("cuda.warp_reduce", "value, op, width=32", First, "Combines a value across each group of `width` lanes."),
    effect("cuda.warp_sum", "value, width=32", First, "The sum of a value over each group of `width` lanes."),
    effect("cuda.warp_sync", "", VOID, "Waits for all lanes of the warp."),
    effect("cuda.warpgroup_sync", "bar_no", VOID, "Waits for the 128 threads of the warpgroup at a numbered barrier."),
    effect(
        "cuda.wgmma.encode_matrix_descriptor",
        "desc, addr, ldo, sdo, swizzle",
        VOID,
        "Writes the descriptor of a matrix in shared memory, for `wgmma`.",
    ),
    effect(
        "cuda.wgmma.noop_barrier",
        "reg",
        VOID,
        "Keeps the compiler from moving the uses of a register across this point.",
    ),
];

/// The member of a name such as `cuda.cta_sync`.
pub fn lookup(name: &str) -> Option<&'static Member> {
    if !name.starts_with("cuda.") {
        return None;
    }
    MEMBERS.iter().find(|member| member.intrinsic.name == name)
}

/// The names directly under a group such as `cuda` or `cuda.iket`, in order.
pub fn names_under(group: &str) -> Vec<&'static str> {
    let inside = MEMBERS.iter().filter_map(|member| member.intrinsic.name.strip_prefix(group)?.strip_prefix('.'));
    let mut names: Vec<_> = inside.filter_map(|rest| rest.split('.').next()).collect();
    names.dedup();
    names
}

impl Member {
    pub fn parameters(&self) -> Vec<Parameter> {
        parameters::parse(self.parameters)
    }
}
