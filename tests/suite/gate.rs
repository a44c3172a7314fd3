//! The gate on what the grammar's small kernels do not reach: large sizes, and passes.

use tvmscript_analyzer::internals::frontend::script::{self, Driver};
use tvmscript_analyzer::internals::ir::invocation::{Datum, Invocation};
use tvmscript_analyzer::internals::ir::{Definition, Module};
use tvmscript_analyzer::internals::schedule::{Checks, Schedule};
use tvmscript_analyzer::internals::text::TextRange;
use tvmscript_analyzer::internals::validate::gate::{self, Results};

use crate::support::analyse;

fn module(text: &str) -> Module {
    analyse(text).definitions[0].module()
}

struct Unchecked(Schedule);

impl Driver for Unchecked {
    fn call(&mut self, call: &Invocation, _: TextRange) -> Option<Datum> {
        Some(self.0.call(call).unwrap())
    }
}

/// Why the gate refuses what these steps make of a kernel, if it does.
fn objection(kernel: &str, steps: &str) -> Option<String> {
    let before = module(kernel);
    let mut unchecked = Unchecked(Schedule::new(before.clone()).checking(Checks::Nothing));
    let old = unchecked.0.kernel(0).unwrap().function.clone();
    script::run(steps, &mut unchecked).unwrap();
    let new = unchecked.0.kernel(0).unwrap().function.clone();
    assert!(!before.functions[0].is(&Definition::Prim(new.clone())));
    gate::step_keeps_results(&before, &old, &new).err().map(|refusal| refusal.message)
}

/// Its weights are far larger than the gate's memory, and it takes a hundred times the gate's steps.
const LARGE: &str = r#"from tvm.script import tirx as T
@T.prim_func(s_tir=True)
def main(W: T.Buffer((4097, 8193), "float32"), Y: T.Buffer((4097, 6), "float32")):
    for i, j, k in T.grid(4097, 6, 8193):
        with T.sblock("mix"):
            vi, vj, vk = T.axis.remap("SSS", [i, j, k])
            Y[vi, vj] = Y[vi, SOURCE] * T.float32(0.5) + W[vi, vk]
"#;

#[test]
fn a_large_kernel_is_tried_on_a_few_iterations() {
    let swap = "i, j, k = sch.get_loops('mix')\nsch.reorder(k, j)";
    assert_eq!(objection(&LARGE.replace("SOURCE", "vj"), swap), None);
    let message = objection(&LARGE.replace("SOURCE", "5 - vj"), swap).unwrap();
    assert!(message.contains("`Y` differs in "), "{message}");
}

#[test]
fn a_race_is_found_although_any_order_gives_the_same_sum() {
    let kernel = r#"from tvm.script import tirx as T
@T.prim_func(s_tir=True)
def main(A: T.Buffer((9,), "int32"), S: T.Buffer((1,), "int32")):
    for i in range(9):
        S[0] = S[0] + A[i]
"#;
    let parallel = module(&kernel.replace("range", "T.parallel"));
    let message = gate::pass_keeps_results(&module(kernel), &parallel, Results::Kept).unwrap_err().message;
    assert!(message.ends_with("S[0] is read, and written when i = 8, which may run at the same time"), "{message}");
}

#[test]
fn the_overlapping_tiles_of_a_large_stencil_are_not_held_against_it() {
    let kernel = r#"from tvm.script import tirx as T
@T.prim_func(s_tir=True)
def main(A: T.Buffer((514, 1025), "float32"), C: T.Buffer((512, 1025), "float32")):
    B = T.sblock_alloc_buffer((514, 1025))
    for tile in range(4):
        for i, j in T.grid(130, 1025):
            with T.sblock("double"):
                vi = T.axis.spatial(514, tile * 128 + i)
                vj = T.axis.spatial(1025, j)
                B[vi, vj] = A[vi, vj] * T.float32(2)
        for i, j in T.grid(128, 1025):
            with T.sblock("blur"):
                vi = T.axis.spatial(512, tile * 128 + i)
                vj = T.axis.spatial(1025, j)
                C[vi, vj] = B[vi + 1, vj] + B[vi + 2, vj]
"#;
    assert_eq!(objection(kernel, "sch.parallel(sch.get_loops('blur')[0])"), None);
}

#[test]
fn a_graph_is_refused_for_other_values_but_not_for_other_rounding() {
    let graph = |value: &str| {
        let signature = r#"x: R.Tensor(("n",), "float16"), y: R.Tensor(("n",), "float16")"#;
        module(&format!("from tvm.script import relax as R\n@R.function\ndef main({signature}):\n    return {value}\n"))
    };
    let old = graph("(x + y) + x * y");
    assert!(gate::pass_keeps_results(&old, &graph("x + (y + x * y)"), Results::Kept).is_ok());
    let refusal = gate::pass_keeps_results(&old, &graph("x + (y + x * x)"), Results::Kept).unwrap_err();
    assert!(refusal.message.contains("with n = 7: result 0 differs in "), "{}", refusal.message);
}
