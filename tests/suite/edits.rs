//! No edit changes what a program computes, or loses the text around it.

use std::cell::Cell;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use tvmscript_analyzer::internals::ide::actions::actions;
use tvmscript_analyzer::internals::interp::{self, Budget};
use tvmscript_analyzer::internals::ir::{DType, Definition};
use tvmscript_analyzer::internals::tensor::{Scalar, Tensor};
use tvmscript_analyzer::internals::text::{apply_edits, size};

use crate::support::{analyse, example, for_all};

const SIZE: usize = 9;

/// An element of `A` or `B`, at indices such as `vi + 1` or `0`.
fn element() -> impl Strategy<Value = String> {
    let index = || select(vec!["vi", "vj", "vk", "vi", "vj", "vi + 1", "vj + 1", "vk + 2", "0", "vi + vj", "vj // 2"]);
    (select(vec!["A", "B"]), index(), index()).prop_map(|(buffer, row, column)| format!("{buffer}[{row}, {column}]"))
}

/// A nest of three loops over statements that may well depend on each other.
fn kernels() -> impl Strategy<Value = String> {
    let statement = (
        element(),
        element(),
        select(vec!["{0} = {1} * 3 + vk", "{0} = {0} + {1}", "{0} = {1}", "{0} = vi"]),
        any::<bool>(),
    );
    (prop::collection::vec(statement, 1..3), select(vec!["grid", "apart"])).prop_map(|(statements, layout)| {
        let mut text = format!("N = 5\n@T.prim_func(s_tir=True)\ndef main(A: T.Buffer(({SIZE}, {SIZE}), 'int32'), B: T.Buffer(({SIZE}, {SIZE}), 'int32')):\n");
        let (loops, indent) = match layout {
            "grid" => (" for i, j, k in T.grid(N, 4, 3):  # all\n", "  "),
            _ => (" # first\n for i in range(N):\n  for j, k in T.grid(4, 3):  # rest\n", "   "),
        };
        text += loops;
        for (number, (target, source, form, in_block)) in statements.into_iter().enumerate() {
            let store = form.replace("{0}", &target).replace("{1}", &source) + &format!("  # store {number}\n");
            text += &match in_block {
                true => format!("{indent}with T.sblock('b{number}'):\n{indent} vi, vj, vk = T.axis.remap('SSS', [i, j, k])  # axes {number}\n{indent} {store}"),
                false => format!("{indent}{}", store.replace('v', "")),
            };
        }
        text
    })
}

pub fn results(text: &str) -> Vec<Tensor> {
    let module = analyse(text).definitions[0].module();
    let Definition::Prim(kernel) = &module.functions[0] else { panic!("no kernel in {text}") };
    let input = |seed: i64| {
        Tensor::new(
            DType::INT32,
            vec![SIZE, SIZE],
            (0..(SIZE * SIZE) as i64).map(|at| Scalar::Int((at + 1) * seed % 1009)),
        )
    };
    interp::run(
        &Default::default(),
        &Definition::Prim(kernel.clone()),
        vec![input(7919), input(104_729)],
        &Budget::DEFAULT,
    )
    .unwrap_or_else(|fault| panic!("{fault:?} in {text}"))
}

fn comments(text: &str) -> Vec<&str> {
    let mut comments: Vec<&str> = text.lines().filter_map(|line| Some(line.split_once('#')?.1)).collect();
    comments.sort_unstable();
    // Each copy of an unrolled statement has its comment.
    comments.dedup();
    comments
}

#[test]
fn every_offered_step_keeps_results_and_comments() {
    let (applied, refused) = (Cell::new(0), Cell::new(0));
    for_all(120, (kernels(), prop::collection::vec(any::<(Index, Index)>(), 3)), |(original, choices)| {
        let (mut text, expected) = (original.clone(), results(&original));
        for (line, choice) in choices {
            let analysis = analyse(&text);
            let loops: Vec<usize> =
                text.match_indices(" in ").chain(text.match_indices("for ")).map(|(at, _)| at).collect();
            let offered = actions(&analysis, size(*line.get(&loops)));
            let offered: Vec<_> = offered.into_iter().filter(|action| action.prompt().is_none()).collect();
            let Some(action) = offered.get(choice.index(offered.len().max(1))) else { continue };
            match action.edits(&analysis) {
                Ok(edits) => text = apply_edits(&text, &edits),
                Err(declined) => {
                    prop_assert!(action.refusal.is_some(), "{}: {} in\n{text}", action.title, declined.message);
                    refused.set(refused.get() + 1);
                    continue;
                }
            }
            applied.set(applied.get() + 1);
            prop_assert!(
                results(&text) == expected,
                "{} changes the results of\n{original}to those of\n{text}",
                action.title
            );
            prop_assert_eq!(comments(&text), comments(&original));
        }
        Ok(())
    });
    assert!(applied.get() > 100 && refused.get() > 30, "{applied:?} applied, {refused:?} refused");
}

/// The text after the action whose title starts so, offered at the first `cursor`.
fn after(text: &str, cursor: &str, title: &str) -> String {
    let analysis = analyse(text);
    let offered = actions(&analysis, size(text.find(cursor).unwrap()));
    let action = offered
        .iter()
        .find(|action| action.title.starts_with(title))
        .unwrap_or_else(|| panic!("{title} is not offered"));
    apply_edits(text, &action.edits(&analysis).unwrap())
}

#[test]
fn a_constant_stays_symbolic_and_divisibility_is_a_stated_assumption() {
    let text = example("matmul.py");
    let split = after(&text, "i, j, k in", "split: split i by 4");
    assert!(split.contains("\nassert M % 4 == 0\n") && split.contains("T.grid(M // 4, 4, 32, 64)"), "{split}");
    assert!(!split.contains("T.where"), "{split}");
}

#[test]
fn nothing_is_offered_where_nothing_would_change() {
    let text = example("graph.py");
    let folded = after(&after(&text, "def layer", "LambdaLift"), "unused", "FoldConstant");
    let is_done =
        |title: &str| ["LambdaLift", "FoldConstant", "DeadCodeElimination"].iter().any(|pass| title.starts_with(pass));
    assert!(
        !actions(&analyse(&folded), size(folded.find("return y").unwrap())).iter().any(|action| is_done(&action.title))
    );
    for (text, cursor) in
        [(&text, "import ir"), (&example("matmul.py"), "import"), (&text.replace("R.exp", "R.exq"), "def layer")]
    {
        let titles: Vec<String> =
            actions(&analyse(text), size(text.find(cursor).unwrap())).into_iter().map(|action| action.title).collect();
        assert!(titles.is_empty(), "{titles:?} at {cursor}");
    }
}
