//! What hover and inlay hints say of a kernel's use of memory.

use serde_json::json;
use tvmscript_analyzer::internals::ide::hover::hover;
use tvmscript_analyzer::internals::text::size;

use super::{TIRX, kernel};
use crate::client::{Client, URI, range};
use crate::support::analyse;

fn shown(text: &str, cursor: &str) -> String {
    hover(&analyse(text), size(text.find(cursor).unwrap())).unwrap().plain()
}

#[track_caller]
fn check(text: &str, cursor: &str, expected: &[&str]) {
    let shown = shown(text, cursor);
    assert!(expected.iter().all(|part| shown.contains(part)), "{shown}");
}

const TILED: &str = r#"
S = T.sblock_alloc_buffer((64, 64), "float32", scope="shared")
for b in T.thread_binding(64, thread="blockIdx.x"):
    for half in range(2):
        for t in T.thread_binding(32, thread="threadIdx.x"):
            with T.sblock("fetch"):
                r = T.axis.spatial(64, b)
                c = T.axis.spatial(64, half * 32 + t)
                S[r, c] = X[c, r]
        for t in T.thread_binding(32, thread="threadIdx.x"):
            with T.sblock("use"):
                r = T.axis.spatial(64, b)
                c = T.axis.spatial(64, half * 32 + t)
                Y[r, c] = S[r, c]"#;

#[test]
fn a_reorder_shows_in_the_strides() {
    let product =
        |order: &str| kernel(&format!("for {order} in T.grid(64, 64, 64):\n    Y[i, j] = Y[i, j] + X[i, k] * X[k, j]"));
    check(
        &product("i, j, k"),
        "main",
        &["# read of X: stride 1 in k", "# read of X: stride 64 in k", "# write to Y: stride 0 in k"],
    );
    check(
        &product("i, k, j"),
        "main",
        &["# read of X: stride 0 in j", "# read of X: stride 1 in j", "# write to Y: stride 1 in j"],
    );
}

#[test]
fn a_loop_has_a_working_set() {
    let text = kernel(
        "for i in range(64):\n    for j in range(16):\n        Y[i, j] = X[j, i]\n    for m in range(16):\n        Y[i, m * 2] = 0",
    );
    check(&text, "j in", &["working_set_bytes = 128", "# read of X: stride 64 in j"]);
    check(&text, "m in", &["working_set_bytes <= 124"]);
    let gather = kernel("for i in range(8):\n    Y[0, i] = X[0, K[i]]");
    check(&gather, "i in", &["working_set_bytes <= 320"]);
    assert!(!shown(&gather, "X[0, K").contains("stride"));
}

#[test]
fn a_shared_tile_has_its_real_size() {
    let text = kernel(TILED);
    check(
        &text,
        "S[r, c] =",
        &["compiled_shape = [1, 32]", "128 bytes for each block", "stride 1 across a warp, no bank conflict"],
    );
    check(&text, "main", &["blocks = 64\nthreads = 32\nshared_bytes = 128"]);
    check(&text, "X[c, r]", &["stride 64 across a warp, 32 transactions of 32 bytes per warp"]);
    check(&text, "Y[r, c]", &["stride 1 across a warp, 4 transactions of 32 bytes per warp"]);
}

#[test]
fn tvm_takes_away_padding_that_is_only_in_the_shape() {
    let body = "t = T.launch_thread(\"threadIdx.x\", 32)\nS = T.alloc_buffer((32, 33), \"float32\", scope=\"shared\")\n\
                for i in range(32):\n    S[i, t] = X[i, t]\nfor i in range(32):\n    Y[i, t] = S[t, i]";
    check(&kernel(body), "S[t, i]", &["compiled_shape = [32, 32]", "32-way bank conflict"]);
    let found = analyse(&kernel(body)).diagnostics();
    assert!(found.iter().any(|own| own.message.ends_with("TVM shrinks its rows to the 32 elements that are used")));
}

#[test]
fn virtual_threads_multiply_local_memory() {
    let body = r#"
for v in T.thread_binding(2, thread="vthread.x"):
    for t in T.thread_binding(32, thread="threadIdx.x"):
        R = T.alloc_buffer((8,), "float32", scope="local")
        for i in range(8):
            R[i] = X[i, v * 32 + t]
        for i in range(8):
            Y[i, v * 32 + t] = R[7 - i]"#;
    check(&kernel(body), "main", &["local_bytes <= 64"]);
    check(&kernel(body), "R[7", &["32 bytes for each virtual thread"]);
}

#[test]
fn two_loops_on_one_axis_share_their_registers() {
    let body = r#"
R = T.sblock_alloc_buffer((64, 64), "float32", scope="local")
for b in T.thread_binding(64, thread="blockIdx.x"):
    for t in T.thread_binding(64, thread="threadIdx.x"):
        with T.sblock("fetch"):
            r, c = T.axis.remap("SS", [b, t])
            R[r, c] = X[r, c]
    for u in T.thread_binding(64, thread="threadIdx.x"):
        with T.sblock("use"):
            r, c = T.axis.remap("SS", [b, u])
            Y[r, c] = R[r, c]"#;
    check(&kernel(body), "main", &["threads = 64\nlocal_bytes = 4\n"]);
    let pipelined = body.replace("\"blockIdx.x\"", "\"blockIdx.x\", annotations={\"software_pipeline_stage\": [0, 1]}");
    check(&kernel(&pipelined), "main", &["local_bytes >= 4\n"]);
}

#[test]
fn a_vector_with_a_guard_has_no_figures() {
    let copy = "for v in T.vectorized(4):\n    if t * 4 + v < 62:\n        S[t * 4 + v] = 0";
    assert!(!shown(&kernel(&format!("{TIRX}\n{copy}")), "S[t * 4").contains("bank"));
}

#[test]
fn an_elected_lane_is_no_warp() {
    let text = kernel(&format!("{TIRX}\nif T.cuda.elect_sync():\n    S[t] = X[t, b]"));
    assert!(!shown(&text, "X[t, b]").contains("warp"));
}

#[test]
fn a_scope_id_has_its_range() {
    let text = kernel(&format!("{TIRX}\nS[t] = X[b, t]"));
    check(&text, "t] = X", &["0 <= t < 64"]);
    check(&text, "main", &["blocks = 2\nthreads = 64\nshared_bytes = 256"]);
}

#[test]
fn inlay_hints_show_them_if_asked_for() {
    let labels = |options| {
        let mut client = Client::initialized(json!({"capabilities": {}, "initializationOptions": options}));
        client.open(&kernel(&format!("{TIRX}\nS[t] = X[t, b]")));
        let params = json!({"textDocument": {"uri": URI}, "range": range([0, 0], [8, 0])});
        let hints = client.request("textDocument/inlayHint", params);
        hints["result"]
            .as_array()
            .unwrap()
            .iter()
            .map(|hint| hint["label"].as_str().unwrap().to_string())
            .collect::<Vec<_>>()
    };
    assert!(labels(json!({})).is_empty());
    let access = "read of X: stride 64 across a warp, 32 transactions of 32 bytes per warp; \
                  write to S: stride 1 across a warp, no bank conflict";
    assert_eq!(labels(json!({"memory-hints": true})), ["blocks = 2, threads = 64, shared_bytes = 256", access]);
}
