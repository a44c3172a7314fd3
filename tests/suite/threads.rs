//! The engine on GPU kernels.

use tvmscript_analyzer::internals::interp::{self, Budget};
use tvmscript_analyzer::internals::ir::DType;
use tvmscript_analyzer::internals::tensor::{Scalar, Tensor};

use crate::support::analyse;

const SIZE: i64 = 64;

/// What a body leaves in `B`, or its fault with the lines of its places. `A` counts from 0, and `B` starts as -1.
fn outcome(body: &str) -> Result<Vec<i64>, String> {
    let flag = if body.contains("device_entry") { "" } else { "(s_tir=True)" };
    let lines: String = body.trim_matches('\n').lines().map(|line| format!("    {line}\n")).collect();
    let text = format!(
        "from tvm.script import tirx as T\n@T.prim_func{flag}\n\
         def main(A: T.Buffer((64,), \"int32\"), B: T.Buffer((64,), \"int32\")):\n{lines}"
    );
    let analysis = analyse(&text);
    assert!(analysis.diagnostics().iter().all(|found| !found.is_error()), "{:?}", analysis.diagnostics());
    let module = analysis.definitions[0].module();
    let vector = |value: fn(i64) -> i64| Tensor::new(DType::INT32, vec![64], (0..SIZE).map(value).map(Scalar::Int));
    let line = |origin| {
        let start = analysis.definitions[0].locate(origin).unwrap().start();
        text[..start.into()].lines().count() - 3
    };
    match interp::run(&module, &module.functions[0], vec![vector(|at| at), vector(|_| -1)], &Budget::DEFAULT) {
        Ok(buffers) => Ok(buffers[1].elements().map(Scalar::as_int).collect()),
        Err(fault) => {
            let other = fault.other_place().map_or(String::new(), |(origin, _)| format!(" and {}", line(origin)));
            Err(format!("{}{other}: {fault}", line(fault.origin)))
        }
    }
}

#[track_caller]
fn computes(body: &str, expected: impl Fn(i64) -> i64) {
    assert_eq!(outcome(body), Ok((0..SIZE).map(expected).collect()));
}

#[track_caller]
fn stops(body: &str, expected: &str) {
    assert_eq!(outcome(body), Err(expected.into()));
}

#[test]
fn each_thread_has_its_own_local_memory() {
    // The second size is too large to copy whole for every thread.
    for size in [1, 1_000_000] {
        let body = format!(
            r#"
mine = T.sblock_alloc_buffer(({size},), "int32", scope="local")
for b in T.thread_binding(2, thread="blockIdx.x"):
    for t in T.thread_binding(32, thread="threadIdx.x"):
        mine[t * 1000 % {size}] = A[b * 32 + t]
    for t in T.thread_binding(32, thread="threadIdx.x"):
        B[b * 32 + t] = mine[t * 1000 % {size}] * 2"#
        );
        computes(&body, |at| at * 2);
    }
}

#[test]
fn each_warp_and_each_virtual_thread_has_its_own_memory() {
    let warps = r#"
t = T.launch_thread("threadIdx.x", 64)
ring = T.alloc_buffer((32,), "int32", scope="warp")
ring[t % 32] = A[t]
B[t] = ring[(t + 1) % 32]"#;
    computes(warps, |at| at / 32 * 32 + (at + 1) % 32);
    let virtual_threads = r#"
kept = T.sblock_alloc_buffer((1,), "int32", scope="local")
for v in T.thread_binding(4, thread="vthread.x"):
    for t in T.thread_binding(16, thread="threadIdx.x"):
        kept[0] = A[v * 16 + t]
        B[v * 16 + t] = kept[0] + v"#;
    computes(virtual_threads, |at| at + at / 16);
}

const MIRROR: &str = r#"
ENTRY
row = T.alloc_buffer((64,), "int32", scope="shared")
row[t] = A[t]
BARRIER
B[t] = row[63 - t]"#;

#[test]
fn tvm_inserts_a_barrier_unless_the_kernel_is_tirx() {
    let mirror = |entry: &str, barrier: &str| MIRROR.replace("ENTRY", entry).replace("BARRIER", barrier);
    let tirx = "T.device_entry()\nt = T.thread_id([64])";
    computes(&mirror("t = T.launch_thread(\"threadIdx.x\", 64)", ""), |at| 63 - at);
    computes(&mirror(tirx, "T.cuda.cta_sync()"), |at| 63 - at);
    computes(&mirror(tirx, "T.ptx.bar.sync(1, 64)"), |at| 63 - at);
    let race = "6 and 4: when t = 0, row[63] is read by thread 0, and written by thread 63 with no barrier in between";
    stops(&mirror(tirx, ""), race);
    stops(&mirror(tirx, "T.cuda.warp_sync()"), race);
    computes(&mirror(tirx, "T.cuda.warp_sync()").replace("63 - t", "t ^ 1"), |at| at ^ 1);
}

#[test]
fn races_that_no_inserted_barrier_covers_are_faults() {
    let start = "t = T.launch_thread(\"threadIdx.x\", 64)\nS = T.alloc_buffer((64,), \"int32\", scope=\"shared\")\n";
    stops(
        &format!("{start}S[t] = t\nS[63 - t] = 0"),
        "4 and 3: when t = 0, S[63] is written by thread 0, and written by thread 63 with no barrier in between",
    );
    stops(
        &format!("{start}S[t] = t\nS[t] = S[(t + 1) % 64]"),
        "4 and 4: when t = 0, S[0] is written by thread 0, and read by thread 63 with no barrier in between",
    );
    stops(
        "for b in T.thread_binding(4, thread=\"blockIdx.x\"):\n    B[0] = A[b]",
        "2 and 2: when b = 1, B[0] is written by thread 0, and written by thread 0 when blockIdx.x = 0, \
         which may run at the same time",
    );
    computes(&format!("{start}S[0] = 7\nB[t] = S[0]"), |_| 7);
}

#[test]
fn a_barrier_must_be_reached_by_all_that_have_not_returned() {
    let start = "T.device_entry()\nt = T.thread_id([64])\n";
    stops(
        &format!("{start}if t < 40:\n    T.cuda.cta_sync()"),
        "4 and 3: when t = 0, thread 32 waits at a barrier that thread 40 does not reach",
    );
    stops(
        &format!("{start}for i in range(t // 8):\n    T.cuda.cta_sync()"),
        "4 and 3: when t = 8, i = 0, thread 8 waits at a barrier that thread 0 does not reach",
    );
    let returns = format!("{start}if t >= 40:\n    return 0\nT.cuda.cta_sync()\nB[t] = 1");
    computes(&returns, |at| if at < 40 { 1 } else { -1 });
}

#[test]
fn a_value_that_nothing_wrote_is_a_fault_only_where_it_is_used() {
    let body = r#"
t = T.launch_thread("threadIdx.x", 64)
S = T.alloc_buffer((64,), "int32", scope="shared")
sum = T.alloc_buffer((1,), "int32", scope="local")
if t < 50:
    S[t] = A[t]
sum[0] = S[t] + 1
if t < LIMIT:
    B[t] = sum[0]"#;
    computes(&body.replace("LIMIT", "50"), |at| if at < 50 { at + 1 } else { -1 });
    stops(
        &body.replace("LIMIT", "51"),
        "8 and 6: when t = 50, thread 50 uses the value of S[50], which no thread has written",
    );
}

#[test]
fn a_reduction_axis_may_be_bound_to_threads() {
    let body = r#"
total = T.sblock_alloc_buffer((2,), "int32", scope="SCOPE")
for row in T.thread_binding(2, thread="threadIdx.y"):
    for lane in T.thread_binding(12, thread="threadIdx.x"):
        for turn in range(3):
            with T.sblock("total"):
                r = T.axis.spatial(2, row)
                k = T.axis.reduce(32, turn * 12 + lane)
                T.where(turn * 12 + lane < 32)
                with T.init():
                    total[r] = 0
                total[r] = total[r] + A[r * 32 + k]
        B[row * 32 + lane] = total[row]"#;
    for scope in ["shared", "local"] {
        computes(&body.replace("SCOPE", scope), |at| if at % 32 < 12 { 496 + at / 32 * 1024 } else { -1 });
    }
    let lowered = r#"
y = T.launch_thread("threadIdx.y", 8)
x = T.launch_thread("threadIdx.x", 8)
best = T.alloc_buffer((1,), "int32", scope="local")
with T.attr(T.comm_reducer(lambda a, b: T.max(a, b), [T.int32(0)]), "reduce_scope", 0):
    T.tvm_thread_allreduce(T.uint32(1), A[y * 8 + x], y < 5, best[0], y)
B[y * 8 + x] = best[0]"#;
    computes(lowered, |at| 32 + at % 8);
}

#[test]
fn lanes_trade_values_within_their_warp() {
    let trade = |call: &str| {
        format!(
            "T.device_entry()\nw = T.warp_id([2])\nl = T.lane_id([32])\nx: T.let = A[w * 32 + l]\nB[w * 32 + l] = {call}"
        )
    };
    let all = "T.uint32(0xFFFFFFFF)";
    computes(&trade(&format!("T.tvm_warp_shuffle({all}, x, 3, 8, 32)")), |at| at / 8 * 8 + 3);
    computes(
        &trade(&format!("T.tvm_warp_shuffle_up({all}, x, 2, 32, 32)")),
        |at| if at % 32 < 2 { at } else { at - 2 },
    );
    computes(&trade(&format!("T.cuda.__shfl_down_sync({all}, x, 5, 16)")), |at| if at % 16 > 10 { at } else { at + 5 });
    computes(&trade(&format!("T.tvm_warp_shuffle_xor({all}, x, 9, 32, 32)")), |at| at ^ 9);
    computes(&trade("T.cuda.warp_min(x)"), |at| at / 32 * 32);
    stops(
        &format!("t = T.launch_thread(\"threadIdx.x\", 20)\nB[t] = T.tvm_warp_shuffle_down({all}, A[t], 4, 32, 32)"),
        "2 and 2: when t = 16, thread 16 uses the value of a shuffle from a thread that takes no part in it",
    );
}

#[test]
fn atomics_do_not_race_with_each_other() {
    let start = "T.device_entry()\nb = T.cta_id([4])\nx, y = T.thread_id([8, 2])\n";
    let count = format!("{start}T.cuda.atomic_add(B.ptr_to([A[b * 16 + y * 8 + x] % 3]), 1)");
    computes(&count, |at| [21, 20, 20].get(at as usize).copied().unwrap_or(-1));
    stops(
        &format!("{count}\nA[0] = B[2]"),
        "5 and 4: when b = 0, x = 0, y = 0, B[2] is read by thread 0, and written by thread 2 with no barrier in between",
    );
}

#[test]
fn a_reduction_is_stored_once_whatever_other_threads_there_are() {
    let body = r#"
total = T.sblock_alloc_buffer((1,), "int32", scope="shared")
n: T.let = 1
for b in T.thread_binding(1, thread="blockIdx.x"):
    for k in T.thread_binding(16, thread="threadIdx.x"):
        with T.sblock("total"):
            r = T.axis.spatial(1, b // n)
            vk = T.axis.reduce(16, k)
            with T.init():
                total[r] = 0
            total[r] = total[r] + A[vk]
    for y in T.thread_binding(4, thread="threadIdx.y"):
        for x in T.thread_binding(16, thread="threadIdx.x"):
            B[y * 16 + x] = total[0]"#;
    computes(body, |_| 120);
}

#[test]
fn named_barriers_bring_together_the_warps_that_give_one_id() {
    let body = r#"
T.device_entry()
w = T.warp_id([4])
l = T.lane_id([32])
S = T.alloc_shared((4,), "int32")
if l == 0:
    S[w] = w
T.ptx.bar.sync(1 + w % 2, 64)
if l < 16:
    B[w * 16 + l] = S[OTHER]"#;
    computes(&body.replace("OTHER", "w ^ 2"), |at| (at / 16) ^ 2);
    assert!(outcome(&body.replace("OTHER", "w ^ 1")).unwrap_err().ends_with("with no barrier in between"));
}

#[test]
fn equal_stores_and_atomics_excuse_only_each_other() {
    let start = "T.device_entry()\nt = T.thread_id([64])\nS = T.alloc_shared((2,), \"int32\")\n";
    let racy = [
        "S[t // 32] = 1\nB[t] = S[0]",
        "if t == 0:\n    B[0] = 0\nT.cuda.atomic_add(B.ptr_to([0]), 1)",
        "T.cuda.atomic_add(B.ptr_to([0]), 1)\nif t == 63:\n    A[0] = B[0]",
        "for k in range(2):\n    R = T.alloc_shared((64,), \"int32\")\n    R[t] = k + t\n    T.cuda.cta_sync()\n    B[t] = R[63 - t]",
        "H = T.decl_buffer((128,), \"int16\", data=B.data)\nB[t] = t\nA[t] = T.Cast(\"int32\", H[127 - 2 * t])",
    ];
    for body in racy {
        assert!(outcome(&format!("{start}{body}")).unwrap_err().ends_with("with no barrier in between"), "{body}");
    }
}

#[test]
fn a_thread_id_does_not_catch_the_break_of_a_loop_around_it() {
    let body = "T.device_entry()\nfor k in range(8):\n    t = T.thread_id([64])\n    B[t] = k\n    if k == t % 4:\n        break";
    computes(body, |at| at % 4);
}

#[test]
fn merged_dynamic_shared_memory_keeps_its_old_shapes() {
    let body = r#"
t = T.launch_thread("threadIdx.x", 64)
pool = T.alloc_buffer((512,), "uint8", scope="shared.dyn")
second = T.decl_buffer((64,), "int32", data=pool.data, scope="shared.dyn")
second[t + OFFSET] = A[t]
B[t] = second[127 - t]"#;
    computes(&body.replace("OFFSET", "64"), |at| 63 - at);
    stops(&body.replace("OFFSET", "65"), "4: when t = 63, second[128] is written, but second has shape (128,)");
}
