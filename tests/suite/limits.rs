//! Input past a stated limit gets an answer. Without the limit, each of these would crash or never end.

use std::process::Command;

use crate::support::BINARY;

const HEAD: &str = "from tvm.script import tirx as T, relax as R\n";
const KERNEL: &str = "@T.prim_func(s_tir=True)\ndef main(A: T.Buffer((4,), 'int32')):\n";
const RELAY: &str = "#[version = \"0.0.5\"]\ndef @main(%x: Tensor[(2), float32]) {\n";

/// The codes that `check` reports for a file that has no error.
fn codes(name: &str, text: &str) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), text).unwrap();
    let output = Command::new(BINARY).args(["check", name, "--format", "json"]).current_dir(&folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let reports: Vec<serde_json::Value> = serde_json::from_slice(&output.stdout).unwrap();
    let mut codes: Vec<String> = reports.iter().map(|report| report["code"].as_str().unwrap().into()).collect();
    codes.dedup();
    codes
}

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|index| line(index) + "\n").collect()
}

#[test]
fn a_very_long_sum_is_too_complex() {
    assert_eq!(codes("a.py", &format!("{HEAD}{KERNEL}    A[0] = {}\n", ["A[1]"; 20_000].join(" + "))), ["too-complex"]);
    assert_eq!(codes("a.relay", &format!("{RELAY}{}\n}}\n", ["%x"; 20_000].join(" + "))), ["too-complex"]);
}

#[test]
fn a_recursive_macro_is_too_complex() {
    let text = format!("{HEAD}@T.macro\ndef twice(A):\n    twice(A)\n    twice(A)\n{KERNEL}    twice(A)\n");
    assert_eq!(codes("a.py", &text), ["too-complex"]);
}

#[test]
fn huge_host_values_are_unknown() {
    let host = "N = 2 ** 10 ** 9\nS = 'a' * 10 ** 12\nL = [0] * 10 ** 12\n";
    assert!(codes("a.py", &format!("{HEAD}{host}{KERNEL}    A[N] = len(S) + len(L)\n")).is_empty());
}

#[test]
fn a_tuple_that_doubles_on_each_line_is_unknown() {
    let body = lines(60, |n| format!("    t{} = (t{n}, t{n})", n + 1));
    assert!(
        codes("a.py", &format!("{HEAD}@R.function\ndef main(t0: R.Tensor((2,))):\n{body}    return t60\n")).is_empty()
    );
    let body = lines(60, |n| format!("%{} = (%{n}, %{n});", n + 1));
    assert!(codes("a.relay", &format!("{RELAY}%0 = exp(%x);\n{body}%60\n}}\n")).is_empty());
}

#[test]
fn deep_and_long_parallel_loops_go_unchecked() {
    let nest = lines(300, |n| format!("{}for i{n} in T.parallel(2):", " ".repeat(n + 1)));
    assert!(codes("a.py", &format!("{HEAD}{KERNEL}{nest}{}A[i0 + i299] = A[i7]\n", " ".repeat(301))).is_empty());
    let stores = lines(3000, |n| format!("  A[i] = A[i] + {n}"));
    assert!(codes("a.py", &format!("{HEAD}{KERNEL} for i in T.parallel(2):\n{stores}")).is_empty());
}
