//! The loop-level passes keep a kernel's results, alone and in TVM's order.

use std::cell::RefCell;
use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use tvmscript_analyzer::internals::ide::actions::actions;
use tvmscript_analyzer::internals::ir::invocation::Invocation;
use tvmscript_analyzer::internals::passes::PIPELINES;
use tvmscript_analyzer::internals::rewrite::{Step, run_steps};
use tvmscript_analyzer::internals::text::{apply_edits, size};

use crate::edits::results;
use crate::schedules::pipelines;
use crate::support::{analyse, for_all, marked};

fn lowering() -> &'static [&'static str] {
    PIPELINES.iter().find(|(name, _)| *name == "lower").unwrap().1
}

const HEAD: &str = "@T.prim_func(s_tir=True)\ndef main(A: T.Buffer((9, 9), 'int32'), B: T.Buffer((9, 9), 'int32')):\n";

/// Takes a kernel through the passes, and notes those that change it.
fn lowers_alike(
    original: &str,
    passes: &[&'static str],
    changed: &RefCell<BTreeSet<&'static str>>,
) -> Result<(), TestCaseError> {
    let (mut text, expected) = (original.to_string(), results(original));
    for pass in passes {
        let call = Invocation { name: (*pass).into(), positional: Vec::new(), keywords: Vec::new() };
        let new = match run_steps(&analyse(&text), 0, &[Step::Pass(call)]) {
            Ok(edits) if edits.is_empty() => continue,
            Ok(edits) => apply_edits(&text, &edits),
            Err(declined) if declined.message.contains("depend on each other") => continue,
            Err(declined) => return Err(TestCaseError::fail(format!("{pass}: {} in\n{text}", declined.message))),
        };
        prop_assert!(results(&new) == expected, "{pass} changes the results of\n{text}to those of\n{new}");
        changed.borrow_mut().insert(*pass);
        text = new;
    }
    Ok(())
}

#[test]
fn scheduled_kernels_compute_the_same_after_each_pass() {
    const STEPS: [&str; 7] =
        ["split", "fuse", "compute_at", "reverse_compute_at", "cache_write", "vectorize", "unroll"];
    let changed = RefCell::new(BTreeSet::new());
    for_all(40, (pipelines(), prop::collection::vec(any::<[Index; 2]>(), 6)), |(mut text, choices)| {
        for [place, choice] in choices {
            let analysis = analyse(&text);
            let starts = ["for ", " in ", "with T.sblock"].into_iter().flat_map(|mark| text.match_indices(mark));
            let mut offered = actions(&analysis, size(place.get(&starts.collect::<Vec<_>>()).0));
            offered.retain(|action| {
                action.refusal.is_none()
                    && action.prompt().is_none()
                    && STEPS.iter().any(|step| action.title.starts_with(step))
            });
            if let Some(Ok(edits)) =
                offered.get(choice.index(offered.len().max(1))).map(|action| action.edits(&analysis))
            {
                text = apply_edits(&text, &edits);
            }
        }
        lowers_alike(&text, lowering(), &changed)
    });
    assert!(changed.borrow().len() >= 9, "only these changed anything: {changed:?}");
}

fn integers() -> impl Strategy<Value = String> {
    let leaf = select(vec!["i", "j", "i", "j", "t", "0", "1", "3", "B[0, 0]"]).prop_map(String::from);
    leaf.prop_recursive(4, 12, 2, |inner| {
        let forms = vec![
            "(@ + #)",
            "(@ - #)",
            "(@ * 4 + #)",
            "(@ * 8 - 8)",
            "(@ // 4)",
            "((@ + #) // 2)",
            "(@ % 4)",
            "(@ % 6 // 2)",
            "((@ % 5 + i) * (# % 3 + j))",
            "T.min(@, #)",
            "T.max(@, #)",
            "(@ & 3)",
            "T.if_then_else(@ + i < #, i, j)",
        ];
        (select(forms), inner.clone(), inner)
            .prop_map(|(form, one, other)| form.replace('@', &one).replace('#', &other))
    })
}

fn conditions() -> impl Strategy<Value = String> {
    let comparison = (integers(), select(vec!["<", "<=", ">", ">=", "==", "!="]), integers())
        .prop_map(|(left, op, right)| format!("{left} + i {op} {right}"));
    comparison.prop_recursive(2, 3, 2, |inner| {
        (select(vec!["(@ and #)", "(@ or #)", "(not @)"]), inner.clone(), inner)
            .prop_map(|(form, one, other)| form.replace('@', &one).replace('#', &other))
    })
}

/// Loops without blocks, over a scratch buffer that may carry values from one iteration to the next.
fn loop_nests() -> impl Strategy<Value = String> {
    let ranges = select(vec![
        "range(8)",
        "T.vectorized(4)",
        "T.unroll(3)",
        "T.unroll(1, 8, step=3)",
        "range(1)",
        "range(2, 7)",
        "range(i, 8)",
    ]);
    let carried = select(vec!["X[i, j]", "X[T.max(i - 1, 0), j]", "X[0, j]"]);
    (ranges, carried, [conditions(), conditions()], [integers(), integers(), integers()]).prop_map(
        |(range, carried, [outer, inner], [row, column, value])| {
            format!(
                "{HEAD}    X = T.sblock_alloc_buffer((9, 9), 'int32')
    for i in range(4):
        for j in {range}:
            t: T.let[T.int32] = i * 2 + j
            X[i, j] = A[i, j] + t
            for k in range(j - 6):
                B[8, k] = B[8, j - 7] + t
            if {outer}:
                B[{row} % 9, {column} % 9] = {value} % 64
                if {inner}:
                    B[i, j] = B[i, j] + X[i, j]
            else:
                B[i + 4, j] = {carried} % 64
"
            )
            .replace("range(i, 8)", if carried == "X[i, j]" { "range(i, 8)" } else { "range(8)" })
        },
    )
}

#[test]
fn loop_nests_compute_the_same_after_each_pass() {
    let changed = RefCell::new(BTreeSet::new());
    for_all(80, loop_nests(), |text| {
        lowers_alike(&text, &["RemoveNoOp", "StmtSimplify"], &changed)?;
        lowers_alike(&text, lowering(), &changed)
    });
    assert!(changed.borrow().len() >= 7, "only these changed anything: {changed:?}");
}

#[test]
fn only_the_index_or_statement_at_the_cursor_is_simplified() {
    let simplified = |line: &str| {
        let (text, offset) =
            marked(&format!("{HEAD}    for i, j in T.grid(2, 4):\n        {line}\n        B[i - i, j] = 0\n"));
        let analysis = analyse(&text);
        let action = actions(&analysis, offset).into_iter().find(|action| action.title.contains("simplify this"))?;
        let new = apply_edits(&text, &action.edits(&analysis).unwrap());
        assert!(new.ends_with("B[i - i, j] = 0\n"), "{new}");
        Some(format!("{}: {}", action.title, new.lines().nth_back(1)?.trim()))
    };
    assert_eq!(
        simplified("B[i % 2, j] = A[(i * 4 + j) $// 4, j % 4] + 1").unwrap(),
        "StmtSimplify: simplify this index: B[i % 2, j] = A[i, j % 4] + 1"
    );
    assert_eq!(
        simplified("$B[i % 2, j] = A[(i * 4 + j) // 4, j % 4] + 1").unwrap(),
        "StmtSimplify: simplify this statement: B[i, j] = A[i, j] + 1"
    );
    assert_eq!(simplified("B[i, j] = A[i +$ 1, j]"), None);
}
