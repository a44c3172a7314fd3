//! The traces of schedule steps replay to the same program.

use proptest::prelude::*;
use proptest::sample::select;
use tvmscript_analyzer::internals::ide::actions::actions;
use tvmscript_analyzer::internals::ide::history::History;
use tvmscript_analyzer::internals::ir::tir::PrimFunc;
use tvmscript_analyzer::internals::ir::{Definition, equal};
use tvmscript_analyzer::internals::kernel::regions;
use tvmscript_analyzer::internals::rewrite::{Scheduled, run_schedule};
use tvmscript_analyzer::internals::schedule::Assume;
use tvmscript_analyzer::internals::text::{apply_edits, size};

use crate::support::{analyse, example};

/// A block over a square, with its axes' kinds and its statements.
fn stage(name: &str, extents: &[usize], kinds: &str, body: &str) -> String {
    let (loops, axes) = (["i", "j", "k"][..kinds.len()].join(", "), ["vi", "vj", "vk"][..kinds.len()].join(", "));
    let extents: Vec<String> = extents.iter().map(usize::to_string).collect();
    let body: String = body.lines().map(|line| format!("            {line}\n")).collect();
    format!(
        "    for {loops} in T.grid({}):\n        with T.sblock('{name}'):\n            {axes} = T.axis.remap('{kinds}', [{loops}])\n{body}",
        extents.join(", ")
    )
}

/// Three stages from `A`, through `X` and `Y`, to `B`.
pub fn pipelines() -> impl Strategy<Value = String> {
    let each = |name, body| stage(name, &[8, 8], "SS", body);
    let sum =
        |name, start: &str, step: &str| stage(name, &[8, 8, 6], "SSR", &format!("with T.init():\n    {start}\n{step}"));
    let first = vec![
        each("x", "X[vi, vj] = A[vi + 1, vj] * 3"),
        each("x", "X[vj, vi] = A[vi, vj] + vi"),
        stage("x", &[8, 8, 3], "SSS", "T.where(k < 2)\nX[vi, vj] = A[vi, vk] + vj"),
    ];
    let second = vec![
        each("y", "Y[vi, vj] = X[vi, vj] - A[vi, 0]"),
        each("y", "Y[vi, vj] = T.if_then_else(vj < 7, X[vi, vj + 1], 0) + X[vi, vj]"),
        each("y", "Y[vi, vj] = A[vj, vi]"),
        sum("y", "Y[vi, vj] = 0", "Y[vi, vj] = Y[vi, vj] + X[vi, vk] * A[vk, vj]"),
        sum("y", "Y[vi, vj] = -2147483648", "Y[vi, vj] = T.max(Y[vi, vj], -X[vk, vj] - A[vi, vk])"),
    ];
    let third = vec![
        each("b", "B[vi, vj] = Y[vi, vj] + 1"),
        each("b", "B[vi, vj] = Y[vj, vi] + X[vi, vj]"),
        each("b", "B[vi, vj] = B[vi, vj] + Y[vi, vj]"),
        each("b", "T.where(j < 5)\nB[vi, vj] = Y[vi, vj]"),
        stage("b", &[8, 4], "SS", "B[vi, vj * 2] = Y[vi, vj]"),
        each("b", "B[vi, vj] = Y[vi, vj]")
            .replace("for i, j in T.grid(8, 8):\n", "for i in range(8):\n      for j in range(0, 8, 3):\n"),
        sum("b", "B[vi, vj] = 0", "B[vi, vj] = B[vi, vj] + Y[vi, vk] * A[vk, vj]"),
        sum("b", "B[vi, vj] = 0", "T.where(k > 0)\nB[vi, vj] = B[vi, vj] + Y[vi, vk]"),
    ];
    (select(first), select(second), select(third)).prop_map(|(first, second, third)| {
        let head = "@T.prim_func(s_tir=True)\ndef main(A: T.Buffer((9, 9), 'int32'), B: T.Buffer((9, 9), 'int32')):\n";
        let buffers =
            "    X = T.sblock_alloc_buffer((8, 8), 'int32')\n    Y = T.sblock_alloc_buffer((8, 8), 'int32')\n";
        [head, buffers, &first, &second, &third].concat()
    })
}

/// The text after a script, if it is accepted.
fn scheduled(text: &str, script: &str) -> Option<String> {
    run_schedule(&analyse(text), 0, script, Assume::Nothing).ok().map(|done| apply_edits(text, &done.edits))
}

fn inferred(text: &str) -> PrimFunc {
    let module = analyse(text).definitions[0].module();
    let Definition::Prim(kernel) = &module.functions[0] else { panic!("no kernel in {text}") };
    regions::complete(kernel)
}

#[test]
fn traces_replay_as_python_and_as_json() {
    let text = example("matmul.py").replace("M = 100\n", "").replace("(M, ", "(96, ");
    let script = "sch.seed(7)
i, j, k = sch.get_loops('product')
sch.transform_layout('product', 'B', lambda k, j: (j // 8, k, j % 8))
a = sch.cache_read('product', 'A', 'shared')
outer, inner = sch.split(i, sch.sample_perfect_tile(i, n=2))
sch.tile(inner, j, [1, 8])
sch.compute_at(a, sch.sample_compute_location(a))
sch.annotate(outer, 'steps', [sch.sample_categorical([16, 64], [0.5, 0.5]), 'text', 0.5])
";
    let Scheduled { edits, trace, .. } = run_schedule(&analyse(&text), 0, script, Assume::Nothing).unwrap();
    assert_eq!(trace.python().matches("decision=").count(), 3, "{}", trace.python());
    for form in [trace.python(), trace.json().to_string()] {
        let Scheduled { edits: again, trace: retraced, .. } =
            run_schedule(&analyse(&text), 0, &form, Assume::Nothing).unwrap();
        assert_eq!(apply_edits(&text, &again), apply_edits(&text, &edits), "{form}");
        assert_eq!(retraced.json(), trace.json());
    }
}

#[test]
fn a_matmul_is_scheduled_by_menu_alone_and_the_steps_are_exported() {
    let original = example("matmul.py").replace("M = 100\n", "").replace("(M, ", "(96, ");
    let (mut text, mut history) = (original.clone(), History::default());
    for (cursor, title) in [
        ("with T.sblock(\"product\")", "cache_write: write C through local memory"),
        ("i, j, k in", "tile: tile i and j by 8 x 8"),
        ("j_0, i_1", "reverse_compute_at: compute C_local under j_0"),
        ("A[vi", "cache_read: read A through shared memory"),
        ("j_0 in", "compute_at: compute A_shared under j_0"),
        ("i_0, j_0", "bind: bind i_0 to blockIdx.x"),
        ("j_0 in", "bind: bind j_0 to threadIdx.x"),
        ("i_1, j_1", "decompose_reduction: initialise product before i_1"),
        ("j_1_init in", "vectorize: run j_1_init as vector lanes"),
    ] {
        let analysis = analyse(&text);
        let offered = actions(&analysis, size(text.find(cursor).unwrap_or_else(|| panic!("no {cursor} in {text}"))));
        let action =
            offered.iter().find(|action| action.title == title).unwrap_or_else(|| panic!("no {title} in {text}"));
        text = apply_edits(&text, &action.remembered_edits(&analysis, Some(&mut history)).unwrap());
    }
    assert!(text.contains("# One step of the dot product.") && !text.contains("T.reads(A["), "{text}");
    let trace = history.trace(&analyse(&text), 0, size(text.find("def matmul").unwrap())).unwrap();
    let replayed = scheduled(&original, &trace.python()).unwrap();
    assert!(equal::same(&inferred(&replayed), &inferred(&text)), "{replayed}\n{text}");
}
