//! The interpreter on TensorIR.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tvmscript_analyzer::internals::interp::{
    self, Budget, Concurrency, Draw, Fault, FaultKind, LockStep, Mode, Values,
};
use tvmscript_analyzer::internals::ir::{DType, Module};
use tvmscript_analyzer::internals::tensor::{Scalar, Tensor};

use crate::support::analyse;
use crate::support::difference;

/// A module whose `main` has these parameters and this body.
fn kernel(params: &str, body: &str) -> Module {
    let body: String = body.lines().map(|line| format!("        {line}\n")).collect();
    let analysis = analyse(&format!(
        r#"from tvm.script import ir as I
from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func(s_tir=True, private=True)
    def twice(x: T.int32) -> T.int32:
        return x * 2

    @T.prim_func(s_tir=True)
    def main({params}):
{body}"#
    ));
    assert!(analysis.diagnostics().iter().all(|found| !found.is_error()), "{:?}", analysis.diagnostics());
    analysis.definitions[0].module()
}

fn run(module: &Module, inputs: Vec<Tensor>, concurrency: Concurrency, budget: &Budget) -> Result<Vec<Tensor>, Fault> {
    interp::run_as(module, module.get("main").unwrap(), inputs, budget, Mode { concurrency, ..Mode::default() })
}

fn counting(shape: &[usize]) -> Tensor {
    Tensor::new(DType::INT32, shape.to_vec(), (0..shape.iter().product::<usize>() as i64).map(Scalar::Int))
}

/// What a body leaves in `A`, which starts as 0 to 7, or its fault.
fn outcome(body: &str) -> String {
    let module = kernel(r#"A: T.Buffer((8,), "int32")"#, body);
    match run(&module, vec![counting(&[8])], Concurrency::Forwards, &Budget { steps: 10_000, ..Budget::DEFAULT }) {
        Ok(buffers) => format!("{:?}", buffers[0].elements().map(Scalar::as_int).collect::<Vec<_>>()),
        Err(fault) => fault.to_string(),
    }
}

#[test]
fn runs_each_kind_of_statement() {
    let cases = [
        ("for i in T.serial(1, 8, step=3):\n    A[i] = 0", "[0, 0, 2, 3, 0, 5, 6, 0]"),
        ("while A[0] < 5:\n    A[0] = A[0] + A[2]", "[6, 1, 2, 3, 4, 5, 6, 7]"),
        (
            "for i in range(8):\n    if i == 1:\n        continue\n    if i == 3:\n        break\n    A[i] = 9",
            "[9, 1, 9, 3, 4, 5, 6, 7]",
        ),
        ("A[T.Ramp(1, 1, 4)] = A[T.Ramp(0, 1, 4)] * T.Broadcast(2, 4)", "[0, 0, 2, 4, 6, 5, 6, 7]"),
        ("A[T.Ramp(0, 1, 2)] = T.Shuffle([A[T.Ramp(4, 1, 4)]], [3, 0])", "[7, 4, 2, 3, 4, 5, 6, 7]"),
        ("B = T.decl_buffer((2, 3), \"int32\", data=A.data, elem_offset=1)\nB[1, 1] = -1", "[0, 1, 2, 3, 4, -1, 6, 7]"),
        ("tx = T.launch_thread(\"threadIdx.x\", 4)\nA[tx] = A[tx + 4]", "[4, 5, 6, 7, 4, 5, 6, 7]"),
        ("A[0] = Module.twice(A[7])", "[14, 1, 2, 3, 4, 5, 6, 7]"),
        ("A[0] = (A[0] - 7) // A[2]\nA[1] = T.truncmod(A[0], A[3])", "[-4, -1, 2, 3, 4, 5, 6, 7]"),
        ("A[0] = T.Cast(\"int32\", T.Cast(\"int8\", A[7] * 20))", "[-116, 1, 2, 3, 4, 5, 6, 7]"),
        ("A[0] = T.Cast(\"int32\", T.Cast(\"float16\", A[1] + 2048))", "[2048, 1, 2, 3, 4, 5, 6, 7]"),
        ("A[0] = T.Cast(\"int32\", T.Cast(\"bfloat16\", A[3] + 256))", "[260, 1, 2, 3, 4, 5, 6, 7]"),
        ("A[0] = T.popcount(A[7]) + T.clz(A[1])", "[34, 1, 2, 3, 4, 5, 6, 7]"),
    ];
    for (body, expected) in cases {
        assert_eq!(outcome(body), expected, "{body}");
    }
}

#[test]
fn runs_blocks_with_init_predicate_and_matched_regions() {
    let body = r#"for i, k in T.grid(2, 4):
    with T.sblock("sum"):
        vi, vk = T.axis.remap("SR", [i, k])
        T.where(k < 3)
        Row = T.match_buffer(A[2 + vi * 3 : 5 + vi * 3], (3,), "int32", offset_factor=1)
        with T.init():
            A[vi] = 100
        A[vi] = A[vi] + Row[vk]"#;
    assert_eq!(outcome(body), "[109, 118, 2, 3, 4, 5, 6, 7]");
}

#[test]
fn a_fault_names_the_element_and_the_loop_indices() {
    let cases = [
        ("for i, j in T.grid(3, 3):\n    A[0] = A[i * 3 + j]", "when i = 2, j = 2, A[8] is read, but A has shape (8,)"),
        ("for i in range(2):\n    A[i - 1] = 0", "when i = 0, A[-1] is written, but A has shape (8,)"),
        (
            "B = T.alloc_buffer((2,), \"int32\")\nB[0] = 1\nfor i in range(2):\n    A[i] = B[i]",
            "when i = 1, B[1] is read before anything is written to it",
        ),
        ("for i in range(2):\n    A[i] = 1 // A[0]", "when i = 0, an integer is divided by zero"),
        ("assert A[0] > 0, \"empty\"", "an assertion fails: empty"),
        ("while A[0] == 0:\n    A[1] = 1", "the run was stopped at its budget of 10000 steps"),
        (
            "B = T.alloc_buffer((1 << 30, 1 << 30))\nA[0] = 0",
            "the run needs more than its budget of 2000000000 elements",
        ),
        ("T.evaluate(T.call_extern(\"int32\", \"f\"))", "the interpreter cannot run `T.call_extern` of `f`"),
    ];
    for (body, expected) in cases {
        assert_eq!(outcome(body), expected, "{body}");
    }
}

#[test]
fn symbolic_sizes_must_agree() {
    let body = "n = T.int64()\nA = T.match_buffer(a, (n,), \"int32\")\nB = T.match_buffer(b, (n * 2,), \"int32\")\nB[0] = A[n - 1]";
    let module = kernel("a: T.handle, b: T.handle", body);
    let with = |a, b| run(&module, vec![counting(&[a]), counting(&[b])], Concurrency::Forwards, &Budget::DEFAULT);
    assert_eq!(with(3, 6).unwrap()[1].element(0), Scalar::Int(2));
    assert_eq!(with(3, 5).unwrap_err().to_string(), "`B` of `main` has shape (6,), but is given (5,)");
    let drawn = interp::seeded_inputs(&module, module.get("main").unwrap(), 1).unwrap();
    assert_eq!(drawn[0].shape[0] * 2, drawn[1].shape[0]);
}

#[test]
fn running_backwards_exposes_a_dependence_in_a_parallel_loop() {
    let module = kernel(r#"A: T.Buffer((8,), "int32")"#, "for i in T.parallel(7):\n    A[i + 1] = A[i]");
    let [forwards, backwards] = [Concurrency::Forwards, Concurrency::Backwards]
        .map(|order| run(&module, vec![counting(&[8])], order, &Budget::DEFAULT).unwrap());
    let difference = difference(&forwards, &backwards).unwrap();
    assert_eq!(
        difference.to_string(),
        "result 0 differs in 6 of 8 elements, by up to 6: element [7] is 0 in the first, and 6 in the second"
    );
}

/// Nests that the grammar does not write, each of which must give the same bits however its iterations are grouped.
#[test]
fn iterations_in_lock_step_give_what_they_give_one_by_one() {
    let bodies = [
        "for i, k in T.grid(6, 50):\n    B[i, 0] = B[i, 0] + A[i, k] * A[5 - i, k]",
        "for f in range(300):\n    B[f // 50, f % 50] = T.exp(A[f % 6, f // 6])",
        "for o, i in T.grid(43, 7):\n    if o * 7 + i < 300:\n        B[(o * 7 + i) // 50, (o * 7 + i) % 50] = T.Cast(\"float32\", i)",
        "for i, j in T.grid(5, 50):\n    B[i + 1, j] = B[i, 49 - j] - A[i, j]",
        "for i, j in T.grid(6, 50):\n    B[0, i * j % 50] = B[0, i * j % 50] + A[i, j]",
        "for i in range(6):\n    for j in range(i * 8):\n        if A[i, j] > 1:\n            break\n        B[i, j] = A[i, j] / 3",
        "for j in range(50):\n    S = T.alloc_buffer((6,), \"float16\")\n    for i in range(6):\n        S[i] = T.Cast(\"float16\", A[i, j] / 7)\n    B[0, j] = T.Cast(\"float32\", S[j % 6] * S[0])",
        "for j in range(50):\n    B[1, j] = A[0, j]\n    while B[1, j] < 9:\n        B[1, j] = B[1, j] + T.Cast(\"float32\", Module.twice(j + 1))",
        "for i in range(50):\n    if i % 4:\n        for j in range(2):\n            B[0, i] = B[0, i] + 1",
        "for k in range(50):\n    with T.sblock(\"sum\"):\n        vk = T.axis.reduce(50, k)\n        with T.init():\n            B[0, 0] = 0\n            B[1, 0] = 9\n        B[0, 0] = B[0, 0] + A[0, vk] * B[1, 0]",
        "V = T.decl_buffer((299,), \"float32\", data=B.data, elem_offset=1)\nfor i, j in T.grid(5, 50):\n    V[i * 50 + j] = B[i, j] * 2",
    ];
    for body in bodies {
        let module = kernel(r#"A: T.Buffer((6, 50), "float32"), B: T.Buffer((6, 50), "float32")"#, body);
        let main = module.get("main").unwrap();
        let draw = Draw { values: Values::Varied, ..Draw::default() };
        let inputs = interp::draw_inputs(&module, main, &draw, &Budget::DEFAULT).unwrap().tensors;
        let [expected, usual, eager] = [LockStep::Never, LockStep::WhereFaster, LockStep::Always].map(|lock_step| {
            interp::run_as(&module, main, inputs.clone(), &Budget::DEFAULT, Mode { lock_step, ..Mode::default() })
                .unwrap()
        });
        assert!(expected[1] != inputs[1] && usual == expected && eager == expected, "{body}");
    }
}

#[test]
fn a_fault_among_many_lanes_names_an_iteration_that_has_it() {
    let module = kernel(
        r#"A: T.Buffer((8,), "int32")"#,
        "B = T.alloc_buffer((900, 900), \"int32\")\nfor i, j in T.grid(900, 900):\n    if i > 700:\n        B[i, j] = 1 // (i - j - 200)",
    );
    let fault = run(&module, vec![counting(&[8])], Concurrency::Forwards, &Budget::DEFAULT).unwrap_err();
    assert_eq!(fault.to_string(), "when i = 701, j = 501, an integer is divided by zero");
}

#[test]
fn an_endless_run_can_be_cancelled() {
    let module = kernel(r#"A: T.Buffer((8,), "int32")"#, "while A[0] == 0:\n    A[1] = 1");
    let flag = Arc::new(AtomicBool::new(false));
    let budget = Budget { turns: u64::MAX, cancelled: Some(flag.clone()), ..Budget::DEFAULT };
    let running = std::thread::spawn(move || run(&module, vec![counting(&[8])], Concurrency::Forwards, &budget));
    flag.store(true, std::sync::atomic::Ordering::Relaxed);
    assert!(matches!(running.join().unwrap().unwrap_err().kind, FaultKind::Cancelled));
}
