//! The quick fixes.

use tvmscript_analyzer::internals::ide::fixes::fixes;
use tvmscript_analyzer::internals::text::{TextRange, apply_edits};

use super::{CLASSIC, PARAMETERS, TIRX, kernel, kernel_of};
use crate::support::{analyse, marked};

/// The one fix at the `$` turns a part of the text into another, and leaves no report.
#[track_caller]
fn check(body: &str, title: &str, old: &str, new: &str) {
    let (text, offset) = marked(&kernel(body));
    let found = fixes(&analyse(&text), TextRange::empty(offset));
    let results: Vec<_> = found.iter().map(|fix| (fix.title.as_str(), apply_edits(&text, &fix.edits))).collect();
    assert_eq!(results, [(title, text.replacen(old, new, 1))]);
    let mut left = analyse(&results[0].1).diagnostics();
    left.retain(|own| own.rule.code() != "unused");
    assert_eq!(left, []);
}

#[track_caller]
fn check_unfixed(body: &str) {
    check_file_unfixed(&kernel(body));
}

#[track_caller]
fn check_file_unfixed(text: &str) {
    let (text, offset) = marked(text);
    let analysis = analyse(&text);
    assert!(analysis.diagnostics().iter().any(|found| found.range.contains(offset)));
    assert!(fixes(&analysis, TextRange::empty(offset)).is_empty());
}

const BARRIER: &str = "Insert a barrier between the two accesses";

#[test]
fn inserts_a_barrier_that_all_threads_reach() {
    let body = format!("{TIRX}\nS[t] = X[b, t]\nif t < 32:\n    Y[b, t] = $S[63 - t]");
    check(&body, BARRIER, "    if t < 32", "    T.cuda.cta_sync()\n    if t < 32");
    let turns = "i: T.int32 = 0\nwhile i < 4:\n    $S[t] = X[i, t]\n    T.tvm_storage_sync(\"shared\")\n    Y[b * 4 + i, t] = S[63 - t]\n    i = i + 1";
    check(
        &format!("{CLASSIC}\n{turns}"),
        BARRIER,
        "        S[t] =",
        "        T.tvm_storage_sync(\"shared\")\n        S[t] =",
    );
    check_unfixed(&format!("{TIRX}\n$S[0] = X[b, t]"));
}

#[test]
fn no_barrier_goes_where_some_threads_may_not_come() {
    let exchange = "    S[t] = X[b, t]\n    Y[b, t] = $S[t // 2]";
    // The simulation ends in the other branch, before it could meet the divergence.
    check_unfixed(&format!("{TIRX}\nif t < 32:\n{exchange}\nelse:\n    T.call_extern(\"int32\", \"work\")"));
    // All threads take as many turns at the sizes that are simulated, but not at others.
    let rows = format!("n = T.int32()\nZ = T.match_buffer(z, (n,))\n{TIRX}\nfor i in range(t, n, 64):\n{exchange}");
    check_file_unfixed(&kernel_of(&format!("{PARAMETERS}, z: T.handle"), &rows));
}

#[test]
fn guards_a_tail() {
    let head = "T.device_entry()\nb = T.cta_id([2])\nt = T.thread_id([48])";
    let store = "Y[0, b * 48 + t] = 1";
    check(
        &format!("{head}\n${store}"),
        "Guard it with `if b * 48 + t < 64`",
        store,
        &format!("if b * 48 + t < 64:\n        {store}"),
    );
    // The other threads may need a value there.
    check_unfixed(&format!("{head}\nS = T.alloc_shared((48,), \"float32\")\nS[t] = $X[0, b * 48 + t]"));
    // This store is in bounds for them.
    check_unfixed(&format!("{head}\nY[b, t] = $X[0, b * 48 + t]"));

    let block = r#"
for b in T.thread_binding(2, thread="blockIdx.x"):
    for t in T.thread_binding(48, thread="threadIdx.x"):
        with T.sblock("fill"):
            v = $T.axis.spatial(64, b * 48 + t)
            Y[0, v] = 1"#;
    let guard = "T.where(b * 48 + t < 64)";
    check(block, &format!("Guard the block with `{guard}`"), "Y[0, v]", &format!("{guard}\n                Y[0, v]"));
}

#[test]
fn pads_rows_as_each_pipeline_needs() {
    let transpose = "for i in range(32):\n    S[i, t] = X[i, t]\nBARRIER\nfor i in range(32):\n    Y[i, t] = $S[t, i]";
    let title = "Pad the rows of `S` by 1";
    let head = "T.device_entry()\nb = T.cta_id([1])\nt = T.thread_id([32])\nS = T.alloc_shared((32, 32), \"float32\")";
    check(&format!("{head}\n{}", transpose.replace("BARRIER", "T.cuda.cta_sync()")), title, "(32, 32)", "(32, 33)");
    // Padding by one would misalign this vector, wherever the data sends it.
    let scatter = "S[K[t], 0:4] = X[t, 0:4]\nT.cuda.cta_sync()\nY[0, t] = $S[t, 0]";
    check_unfixed(&format!("{head}\n{scatter}"));
    let head = "t = T.launch_thread(\"threadIdx.x\", 32)\nS = T.alloc_shared((32, 32), \"float32\")";
    let annotated = "32), annotations={\"buffer_dim_align\": [[-1, 0, 32, 1]]})";
    check(&format!("{head}\n{}", transpose.replace("BARRIER\n", "")), title, "32), \"float32\")", annotated);
}

#[test]
fn corrects_a_string() {
    let body = "for t in T.thread_binding(64, thread=$\"threadidx.x\"):\n    Y[0, t] = 0";
    check(body, "Change `threadidx.x` to `threadIdx.x`", "threadidx", "threadIdx");
    let body = "threadIdx_x = T.launch_thread($\"threadIdx_x\", 64)\nY[0, threadIdx_x] = 0";
    check(body, "Change `threadIdx_x` to `threadIdx.x`", "\"threadIdx_x", "\"threadIdx.x");
}
