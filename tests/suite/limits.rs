//! Input past a stated limit gets an answer. Without the limit, each of these would crash or never end.

use std::process::Command;

use base64::prelude::*;
use tvmscript_analyzer::internals::ir::DType;
use tvmscript_analyzer::internals::ir::relax::Constant;
use tvmscript_analyzer::internals::table;
use tvmscript_analyzer::internals::tensor::Tensor;

use crate::support::{BINARY, folder, run};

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

#[test]
fn a_file_past_the_limit_is_refused_unread() {
    let folder = folder(&[]);
    for name in ["a.py", "a.relay", "a.json"] {
        // It takes no room on the disk, and would not fit in memory.
        std::fs::File::create(folder.path().join(name)).unwrap().set_len(1 << 40).unwrap();
        let outcome = run(folder.path(), &format!("print {name}"), "");
        assert_eq!(outcome.stderr, format!("error: {name}: the file is larger than the limit of 256 MiB\n"));
    }
}

#[test]
fn an_empty_tensor_of_many_axes_is_shown_at_once() {
    assert_eq!(Tensor::new(DType::INT32, [vec![2; 60], vec![0]].concat(), []).text(), "[]");
}

#[test]
fn a_table_of_constants_is_believed_only_as_far_as_its_bytes_go() {
    let honest = Constant { dtype: DType::INT32, shape: vec![2, 1], bytes: vec![7; 8], reference: None };
    let (text, payload) = (table::literal([&honest]), table::payload(&honest));
    let constants = |text: &str| table::read(text.trim_matches('"')).unwrap().remove(0).1;
    assert!(constants(&text).is_some());
    // Where the rank, the two sizes and the length in bytes stand.
    for (at, lie) in
        [24, 32, 40, 48].into_iter().flat_map(|at| [0, 3, 1 << 31, 1 << 40, 1 << 62, u64::MAX].map(|lie| (at, lie)))
    {
        let mut bytes = BASE64_STANDARD.decode(&payload).unwrap();
        bytes[at..at + 8].copy_from_slice(&lie.to_le_bytes());
        assert!(constants(&text.replace(&payload, &BASE64_STANDARD.encode(bytes))).is_none(), "{lie} at {at}");
    }
}
