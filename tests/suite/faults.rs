//! Warnings, held against what the interpreter finds.

use std::cell::Cell;

use proptest::prelude::*;
use serde_json::json;
use tvmscript_analyzer::internals::diagnostic::Rule;
use tvmscript_analyzer::internals::interp::{self, Budget, Concurrency, FaultKind, Mode, Threads};
use tvmscript_analyzer::internals::warnings;

use crate::client::Client;
use crate::support::difference;
use crate::support::{analyse, for_all};

/// An affine function of `i` and `j`.
fn index() -> impl Strategy<Value = String> {
    (0..3, 0..3, prop_oneof![4 => 0..3, 1 => -1..0]).prop_map(|(a, b, c)| format!("{a} * i + {b} * j + {c}"))
}

fn guard() -> impl Strategy<Value = String> {
    let comparison = (index(), prop::sample::select(&["<", ">=", "!=", "=="][..]), 0..6);
    prop_oneof![Just("i >= 0".to_string()), comparison.prop_map(|(left, op, right)| format!("{left} {op} {right}"))]
}

/// Two loop nests: the first fills a part of a scratch buffer, and the second reads it.
fn program() -> impl Strategy<Value = String> {
    let nest = || (1..5, 1..4, guard(), index(), index());
    (6..14, nest(), nest(), prop::sample::select(&["serial", "parallel"][..])).prop_map(|(size, fill, read, kind)| {
        format!(
            r#"from tvm.script import tirx as T

@T.prim_func(s_tir=True)
def main(A: T.Buffer(({size},), "float32"), B: T.Buffer(({size},), "float32")):
    S = T.alloc_buffer(({size},), "float32")
    for i, j in T.grid({}, {}):
        if {}:
            S[{}] = A[{}]
    for i in T.{kind}({}):
        for j in range({}):
            if {}:
                B[{}] = S[{}] + T.Cast("float32", i)
"#,
            fill.0, fill.1, fill.2, fill.3, fill.4, read.0, read.1, read.2, read.3, read.4
        )
    })
}

/// The faults of a kernel, and the rule of the first that running it meets.
fn found(text: &str) -> (Vec<warnings::Fault>, Option<Rule>) {
    let analysis = analyse(text);
    let module = analysis.definitions[0].module();
    let function = &module.functions[0];
    let run = |concurrency| {
        let mode = Mode { concurrency, threads: Threads::AsLoops, ..Mode::default() };
        interp::run_as(&module, function, interp::seeded_inputs(&module, function, 1).unwrap(), &Budget::DEFAULT, mode)
    };
    let met = match [Concurrency::Forwards, Concurrency::Backwards].map(run) {
        [Ok(forwards), Ok(backwards)] => difference(&forwards, &backwards).map(|_| Rule::Race),
        [Err(fault), _] | [_, Err(fault)] => match fault.kind {
            FaultKind::Uninitialised(_) => Some(Rule::Uninitialised),
            FaultKind::ReadOutOfBounds(_) | FaultKind::WriteOutOfBounds(_) => Some(Rule::OutOfBounds),
            _ => panic!("{fault}"),
        },
    };
    (warnings::of(function, analysis.dialect).into_iter().filter(|fault| fault.rule != Rule::Unused).collect(), met)
}

/// The program with nothing that could end the run before a fault. But for a race, the fault's statement runs only
/// in the witness's iteration.
fn isolated(text: &str, fault: &warnings::Fault) -> String {
    const FILL: usize = 6;
    const READ: usize = 10;
    let mut lines: Vec<String> = text.lines().map(String::from).collect();
    let is_in_fill = fault.message.contains("`A[") || fault.message.contains("written, and `S`");
    if fault.rule != Rule::Race {
        let only: String = fault.witness.0.iter().map(|(var, value)| format!(" and {} == {value}", var.name)).collect();
        let guard = &mut lines[if is_in_fill { FILL } else { READ }];
        *guard = guard.replace(':', &format!("{only}:"));
    }
    if fault.rule != Rule::Uninitialised && !is_in_fill {
        let all = ["    for k in range(S.shape[0]):", "        if k >= 0:", "            S[k] = A[k]"];
        lines[FILL - 1..=FILL + 1].clone_from_slice(&all.map(String::from));
    }
    if is_in_fill {
        lines[READ] = "            if i < 0:".into();
    }
    match fault.rule {
        Rule::OutOfBounds => lines.join("\n"),
        // Every index is in bounds then, and two of them are equal if they were.
        _ => lines
            .join("\n")
            .replace("((", "((50 + ")
            .replace("]", " + 1]")
            .replace("shape[0 + 1]", "shape[0]")
            .replace("[k + 1]", "[k]"),
    }
}

#[test]
fn every_witness_faults_and_nearly_every_fault_is_reported() {
    let (faulty, reported) = (Cell::new(0), Cell::new(0));
    for_all(600, program(), |text| {
        let (faults, met) = found(&text);
        faulty.set(faulty.get() + usize::from(met.is_some()));
        reported.set(reported.get() + usize::from(faults.iter().any(|fault| Some(fault.rule) == met)));
        for fault in &faults {
            let isolated = isolated(&text, fault);
            prop_assert_eq!(found(&isolated).1, Some(fault.rule), "{}\n{}", fault.message, isolated);
        }
        Ok(())
    });
    let (faulty, reported) = (faulty.get(), reported.get());
    assert!((200..560).contains(&faulty) && reported * 100 >= faulty * 95, "{reported} of {faulty}");
    eprintln!("{reported} of {faulty} faults are reported");
}

const OFF_BY_ONE: &str = r#"from tvm.script import tirx as T

@T.prim_func(s_tir=True)
def main(X: T.Buffer((30,), "float32")):
    for p in range(30):
        X[p] = X[p + 1]
"#;

#[test]
fn a_large_document_gets_its_warnings_after_its_errors() {
    let mut client = Client::start(json!({}));
    client.open(&format!("{OFF_BY_ONE}{}", "# padding\n".repeat(8000)));
    assert_eq!(client.pushed().len(), 0);
    assert_eq!(client.pushed()[0]["message"], "when p = 29, `X[30]` is read, and `X` has 30 elements");
    client.change([1, 0], [1, 0], "\n");
    assert_eq!(client.pushed()[0]["range"]["start"]["line"], 6);
}

#[test]
fn only_the_nearest_hints_stay_while_typing_and_all_return() {
    let header = r#"from tvm.script import tirx as T
@T.prim_func(s_tir=True)
def main(X: T.Buffer((32, 64), "float32")):
    for t in T.thread_binding(32, thread="threadIdx.x"):
"#;
    let strided: String = (0..30).map(|column| format!("        X[t, {column}] = 0\n")).collect();
    let mut client = Client::start(json!({}));
    client.open(&format!("{header}{strided}"));
    assert_eq!(client.pushed().len(), 0);
    assert_eq!(client.pushed().len(), 30);

    client.change([34, 0], [34, 0], "\n");
    let lines: Vec<_> = client.pushed().iter().map(|hint| hint["range"]["start"]["line"].as_u64().unwrap()).collect();
    assert_eq!(lines, Vec::from_iter(22..34));
    assert_eq!(client.pushed().len(), 30);
}
