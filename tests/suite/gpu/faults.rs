//! The warnings. A comment names the rule that is expected on its line, and `# also` marks a related place.

use serde_json::json;
use tvmscript_analyzer::internals::diagnostic::Severity;

use super::{CLASSIC, TIRX, kernel, kernel_of};
use crate::client::Client;
use crate::support::analyse;

#[track_caller]
fn check_file(text: &str) -> Vec<String> {
    let line_at = |offset: usize| text[..offset].matches('\n').count();
    let mut found = analyse(text).diagnostics();
    found.retain(|found| found.rule.severity() != Severity::Hint);
    let comments = text.lines().enumerate().filter_map(|(line, own)| Some((line, own.split_once("  # ")?.1)));
    let (related, expected): (Vec<_>, Vec<_>) = comments.partition(|(_, comment)| *comment == "also");
    let reported: Vec<_> = found.iter().map(|own| (line_at(own.range.start().into()), own.rule.code())).collect();
    assert_eq!(reported, expected, "{found:?}\n{text}");
    for (line, _) in related {
        let mut places = found.iter().flat_map(|own| &own.related);
        assert!(places.any(|(range, _)| line_at(range.start().into()) == line), "{found:?}");
    }
    found.into_iter().map(|own| own.message).collect()
}

#[track_caller]
fn check(head: &str, body: &str) -> Vec<String> {
    check_file(&kernel(&format!("{head}\n{}", body.trim_start())))
}

#[test]
fn a_missing_barrier_is_a_race_unless_tvm_inserts_it() {
    let messages = check(TIRX, "S[t] = X[b, t]  # also\nY[b, t] = S[63 - t]  # race");
    assert_eq!(
        messages,
        ["when b = 0, t = 0, S[63] is read by thread 0, and written by thread 63 with no barrier in between"]
    );
    check(TIRX, "S[t] = X[b, t]\nT.cuda.cta_sync()\nY[b, t] = S[63 - t]");
    check(CLASSIC, "S[t] = X[b, t]\nY[b, t] = S[63 - t]");
    check(CLASSIC, "S[t] = X[b, t]  # also\nS[63 - t] = X[b + 2, t]  # race\nY[b, t] = S[t]");
}

#[test]
fn a_warp_barrier_orders_one_warp() {
    check(TIRX, "S[t] = X[b, t]\nT.cuda.warp_sync()\nY[b, t] = S[t // 32 * 32 + 31 - t % 32]");
    check(TIRX, "S[t] = X[b, t]\nT.cuda.warp_sync()\nY[b, t] = S[63 - t]  # race");
}

#[test]
fn blocks_race_in_global_memory_whatever_their_barriers() {
    check(TIRX, "S[t] = X[b, t]\nT.cuda.cta_sync()\nY[0, t] = S[63 - t]  # race");
    check(TIRX, "S[t] = X[b, t]\nT.cuda.cta_sync()\nT.cuda.atomic_add(Y.ptr_to([0, t]), S[63 - t])");
}

#[test]
fn the_last_block_is_simulated() {
    let body = r#"
T.device_entry()
b = T.cta_id([64])
t = T.thread_id([64])
S = T.alloc_shared((64,), "float32")
if b * 64 + t < 4090:
    S[t] = X[b, t]
T.cuda.cta_sync()
Y[b, t] = S[63 - t]  # uninitialised-read"#;
    assert!(check("", body)[0].starts_with("when b = 63, t = 0"));
}

#[test]
fn what_callers_may_promise_decides_nothing() {
    // The offsets may be distinct, in bounds, and alike for the threads of a block.
    check(TIRX, "S[K[t]] = X[b, t]\nT.cuda.cta_sync()\nY[b, t] = S[t]");
    check(TIRX, "if K[t] > 0:\n    S[t] = X[b, t]\n    T.cuda.cta_sync()\n    Y[b, t] = S[63 - t]");
    check(TIRX, "S[t] = X[K[t] + 60, t]\nY[b, t] = S[t]");
    // One thread finds its place in a sorted row.
    check(TIRX, "if t < 63 and X[b, t] <= X[2, 0] and X[2, 0] < X[b, t + 1]:\n    S[0] = T.Cast(\"float32\", t)");
    check(TIRX, "if t < 63 and X[b, t] < 0.5 and X[b, t + 1] >= 0.5:\n    S[0] = T.Cast(\"float32\", t)");
    // A fault beside such code is still found.
    check(TIRX, "S[t] = X[K[t], t]\nY[b, t] = S[63 - t]  # race");
}

#[test]
fn counting_into_shared_bins_needs_atomics() {
    let cleared = format!("{TIRX}\nS[t] = 0\nT.cuda.cta_sync()");
    check(&cleared, "S[K[t]] = S[K[t]] + 1  # race\nT.cuda.cta_sync()\nY[b, t] = S[t]");
    check(&cleared, "T.cuda.atomic_add(S.ptr_to([K[t]]), T.float32(1))\nT.cuda.cta_sync()\nY[b, t] = S[t]");
}

#[test]
fn nothing_is_simulated_past_a_call_that_is_not_modelled() {
    check(TIRX, "S[t] = X[b, t]\nT.call_extern(\"int32\", \"wait_for_all\")\nY[b, t] = S[63 - t]");
    check(TIRX, "T.call_extern(\"int32\", \"fill\", S.data)\nY[b, t] = S[63 - t]");
    check(TIRX, "S[t] = X[b, t]\nY[b, t] = S[63 - t]  # race\nT.call_extern(\"int32\", \"finish\")");
}

#[test]
fn a_barrier_that_tvm_inserts_for_code_that_is_left_out_still_counts() {
    check(CLASSIC, "S[t] = X[b, t]\nY[b, t] = S[K[t]]\nS[63 - t] = X[b + 2, t]\nY[b + 2, t] = S[t]");
}

#[test]
fn divergent_barriers() {
    check(TIRX, "S[t] = 0\nif t < 48:  # also\n    T.cuda.cta_sync()  # divergent-barrier");
    check(TIRX, "S[t] = 0\nif X[b, t] > 0:\n    T.cuda.cta_sync()  # divergent-barrier");
    check(TIRX, "S[t] = 0\nif b == 1:\n    T.cuda.cta_sync()");
    let either_way = |limit: i64, comment: &str| {
        format!("S[t] = 0\nif t < {limit}:\n    T.cuda.cta_sync(){comment}\nelse:\n    T.cuda.cta_sync()")
    };
    check(TIRX, &either_way(32, ""));
    check(TIRX, &either_way(40, "  # divergent-barrier"));
}

#[test]
fn local_memory_is_each_threads_own() {
    let head = format!("{TIRX}\nR = T.alloc_local((64,), \"float32\")\nS[t] = 0\nR[t] = X[b, t]\nT.cuda.cta_sync()");
    check(&head, "Y[b, t] = R[63 - t]  # uninitialised-read");
    check(&head, "Y[b, t] = R[t]");
}

#[test]
fn threads_that_have_left_touch_nothing() {
    let body = |limit: i64, comment: &str| {
        format!("S[t] = 0\nif t >= {limit}:\n    T.thread_return()\nY[b, t + 24] = 1{comment}")
    };
    check(TIRX, &body(40, ""));
    check(TIRX, &body(41, "  # out-of-bounds"));
}

#[test]
fn a_spin_lock_may_order_the_threads() {
    let wait =
        "T.cuda.atomic_add(K.ptr_to([0]), 1)\nwhile T.cuda.atomic_add(K.ptr_to([0]), 0) < 128:\n    T.evaluate(0)";
    check(TIRX, &format!("S[t] = 0\nY[b, t] = 1\n{wait}\nY[b + 2, t] = Y[1 - b, t]"));
}

#[test]
fn an_unset_value_is_a_fault_only_if_it_is_used() {
    let head = format!("{TIRX}\nif t < 50:\n    S[t] = X[b, t]\nR = T.alloc_local((1,), \"float32\")");
    check(&head, "R[0] = S[t] * 2\nif t < 50:\n    Y[b, t] = R[0]");
    check(&head, "R[0] = S[t] * 2  # uninitialised-read\nif t < 51:\n    Y[b, t] = R[0]");
    check(&head, "R[0] = R[0] + 1  # uninitialised-read");
}

#[test]
fn an_instruction_on_registers_hides_nothing() {
    let head = format!("{TIRX}\ni: T.int32 = 0\nT.ptx.add.s32(i, i, t)");
    check(&head, "S[t] = 0\nif t < 16:\n    T.cuda.cta_sync()  # divergent-barrier");
    // Its result is not taken for the register's old value.
    check(&head, "S[i] = X[b, t]");
}

#[test]
fn a_pool_has_its_stated_size() {
    let pool = |bytes: i64, comment: &str| {
        format!(
            "T.device_entry()\nb = T.cta_id([2])\nt = T.thread_id([64])\n\
             pool = T.alloc_buffer((0,), \"uint8\", scope=\"shared.dyn\"){comment}\n\
             S = T.decl_buffer((64,), \"float32\", data=pool.data, elem_offset=16, scope=\"shared.dyn\")\n\
             with T.attr({{\"tirx.dyn_smem_bytes\": T.int64({bytes})}}):\n    T.evaluate(0)"
        )
    };
    check(&pool(1024, ""), "S[t] = X[b, t]\nT.cuda.cta_sync()\nY[b, t] = S[63 - t]");
    check(&pool(1024, ""), "S[t] = X[b, t]\nY[b, t] = S[63 - t]  # race");
    check(&pool(1024, ""), "S[t + 1] = X[b, t]  # out-of-bounds");
    check(&pool(262144, "  # too-much-shared-memory"), "S[t] = X[b, t]");
}

#[test]
fn the_operands_of_tile_primitives() {
    let body = r#"
R = T.alloc_local((2, 4), "float32")
H = T.alloc_local((4,), "float16")
T.tile.copy(R[0, 0:4], X[t, 60:64])
T.tile.copy(R[0, 0:4], X[t + 1, 0:4])  # out-of-bounds
T.tile.copy(H, X[t, 0:4])  # tile-operands
T.tile.copy(H, X[t, 0:4], dispatch="converting")
T.tile.cast(H, R[1, 0:4])
T.tile.add(R, R, H)
T.tile.add(R, R, H[0:3])  # tile-operands
T.tile.exp(H, S[0:4])  # tile-operands
T.tile.fill(Y[t, 0:4], 0.0)  # tile-operands
T.tile.sum(H[0:2], R)  # tile-operands
if abs.is_wanted:
    T.tile.exp(H, S[0:4])"#;
    check(TIRX, body);
}

#[test]
fn scope_ids_have_their_ranges() {
    let warps = |groups: &str| format!("T.device_entry()\nb = T.cta_id([1])\n{groups}\nlane = T.lane_id([32])");
    check(&warps("w = T.warp_id([2])"), "Y[0, w * 32 + lane] = 0");
    check(&warps("w = T.warp_id([3])"), "Y[0, w * 32 + lane] = 0  # out-of-bounds");
    check(&warps("w = T.warp_id([64])  # too-many-threads"), "Y[w, lane] = 0");
    // A warpgroup may be a partial one.
    check(&warps("g = T.warpgroup_id([1])\nw = T.warp_id_in_wg([2])"), "Y[g, w * 32 + lane] = 0");
    let cluster = "T.device_entry()\nb = T.cta_id([8])\nc = T.cta_id_in_cluster([2])\nt = T.thread_id([64])";
    check(cluster, "Y[b, t] = X[62 + c, t]");
    check(cluster, "Y[b, t] = X[63 + c, t]  # out-of-bounds");
}

#[test]
fn a_size_that_is_rounded_up_has_a_tail() {
    let text = |blocks: &str, rest: &str| {
        let head = format!(
            "n = T.int32()\nX = T.match_buffer(x, (n,))\nY = T.match_buffer(y, (n,))\nT.device_entry()\n\
             b = T.cta_id([{blocks}])\nt = T.thread_id([64])\nS = T.alloc_shared((64,), \"float32\")"
        );
        kernel_of("x: T.handle, y: T.handle", &format!("{head}\n{rest}"))
    };
    check_file(&text("(n + 63) // 64", "S[t] = 1\nY[b * 64 + t] = S[t]  # out-of-bounds"));
    check_file(&text("n // 64", "S[t] = 1\nY[b * 64 + t] = S[t]"));
    let reversed = "if b * 64 + t < n:\n    S[t] = X[b * 64 + t]\nT.cuda.cta_sync()\nif b * 64 + t < n:\n    Y[b * 64 + t] = S[63 - t]";
    check_file(&text("(n + 63) // 64", &format!("{reversed}  # uninitialised-read")));
    check_file(&text("n // 64", reversed));
}

#[test]
fn barriers_that_tvm_cannot_insert() {
    check(CLASSIC, "if t < 32:  # also\n    S[t] = X[b, t]  # also\n    Y[b, t] = S[31 - t]  # missing-barrier");
    check(CLASSIC, "if t < 32:\n    i: T.let = t\n    S[t] = X[b, t]\n    Y[b, t] = S[i]");
    check(CLASSIC, "if t < 64:\n    S[t] = X[b, t]\n    Y[b, t] = S[63 - t]");
    check(CLASSIC, "if T.tvm_thread_invariant(b < 1):\n    S[t] = X[b, t]\n    Y[b, t] = S[63 - t]");
    let first_turn = |kind: &str, comment: &str| {
        format!("for k in T.{kind}(2):\n    if k == 0:\n        S[t] = X[b, t]\n        Y[b, t] = S[63 - t]{comment}")
    };
    check(CLASSIC, &first_turn("serial", "  # missing-barrier"));
    check(CLASSIC, &first_turn("unroll", ""));
    check(CLASSIC, "S[t] = X[b, t]\nif S[0] > 0:  # missing-barrier\n    Y[b, t] = 0");
}

#[test]
fn shared_memory_counts_at_its_real_size_while_it_is_used() {
    let two = |comment: &str, order: &str| {
        let allocations =
            format!("P = T.alloc_shared((8192,), \"float32\")\nQ = T.alloc_shared((8200,), \"float32\"){comment}");
        format!("{allocations}\nS[t] = 0\nP[t] = 1\n{order}")
    };
    let messages = check(TIRX, &two("  # too-much-shared-memory", "Q[t] = 2\nY[b, t] = P[t] + Q[t]"));
    assert_eq!(messages, ["a block needs 65568 bytes of static shared memory, and can have at most 49152"]);
    check(TIRX, &two("", "Y[b, t] = P[t]\nQ[t] = 2\nY[b + 2, t] = Q[t]"));
    check(TIRX, "S[t] = 0\nP = T.alloc_buffer((32768,), \"float32\", scope=\"shared.dyn\")\nP[t] = 1");
    check(CLASSIC, "S[t] = 0\nP = T.alloc_buffer((1000000,), \"float32\", scope=\"shared\")\nP[t] = 1\nY[b, t] = P[t]");
}

#[test]
fn the_host_cannot_touch_a_gpus_memory() {
    let copy = "for t in T.thread_binding(64, thread=\"threadIdx.x\"):\n    Y[0, t] = X[0, t]";
    check(copy, "Y[1, 0] = 0  # outside-threads");
    check("T.func_attr({\"target\": T.target(\"cuda\")})  # also", "Y[1, 0] = 0  # outside-threads");
    check("T.func_attr({\"target\": T.target(\"llvm\")})", "Y[1, 0] = 0");
    // The schedule may yet bind this block.
    check(
        copy,
        "for i in range(64):\n    with T.sblock(\"rest\"):\n        v = T.axis.spatial(64, i)\n        Y[1, v] = 0",
    );
}

#[test]
fn near_misses_of_strings() {
    let body = r#"
T.func_attr({"tirx.noalais": True, "my_own_key": 1})  # misspelt-string
S = T.sblock_alloc_buffer((64,), "float32", scope="Shared")  # misspelt-string
V = T.sblock_alloc_buffer((64,), "float32", scope="vendor.sram")
for t in T.thread_binding(64, thread="threadIdx_x"):  # misspelt-string
    for i in T.serial(1, annotations={"pragma_unrol_explicit": 1}):  # misspelt-string
        S[t] = X[0, t]
        V[t] = S[t]"#;
    let messages = check("", body);
    let guesses: Vec<&str> = messages.iter().map(|message| message.rsplit('`').nth(1).unwrap()).collect();
    assert_eq!(guesses, ["tirx.noalias", "shared", "threadIdx.x", "pragma_unroll_explicit"]);
}

#[test]
fn the_server_reports_a_simulated_fault_after_the_others() {
    let mut client = Client::start(json!({}));
    client.open(&kernel(&format!("{TIRX}\nS[t] = X[b, t]\nY[b, t] = S[63 - t] * K[t]")));
    assert_eq!(client.pushed(), [] as [serde_json::Value; 0]);
    assert_eq!(client.pushed()[0]["code"], "race");
    client.change([8, 0], [8, 0], "    T.cuda.cta_sync()\n");
    let is_clear = |message: &serde_json::Value| message["params"]["diagnostics"] == json!([]);
    client.wait_for(is_clear);
}
