//! What hover says.

use tvmscript_analyzer::internals::ide::hover::{Hover, hover};
use tvmscript_analyzer::internals::text::size;

use crate::support::{analyse, example};

fn at(text: &str, cursor: &str) -> Option<Hover> {
    hover(&analyse(text), size(text.find(cursor).unwrap()))
}

#[test]
fn kernels() {
    let text = example("matmul.py");
    let plain = |cursor| at(&text, cursor).unwrap().plain();
    assert_eq!(plain("B[vk"), "B: T.Buffer((64, 32), \"float32\")\n# read of B: stride 32 in k\n\n8192 bytes.");
    // A row of A and of C, and the whole of B.
    let loop_over_j = "j: int32\n0 <= j < 32\nworking_set_bytes = 8576\n\nThe variable of a serial loop.";
    assert!(plain("j, k in").starts_with(loop_over_j));
    assert_eq!(plain("vk = "), "vk: int32\n0 <= vk < 64\nvk = k\n\nA block axis of kind reduce.");
    assert_eq!(plain("M, 32, 64"), "M = 100\n\nA Python constant.");
    assert!(at(&text, "dot product").is_none());
}

#[test]
fn members_of_backends() {
    let text = "@T.prim_func\ndef f(A: T.Buffer((1,), 'uint32')):\n    T.ptx.popc.b32(A[0], T.cuda.warp_max(A[0]))\n";
    let plain = |cursor| at(text, cursor).unwrap().plain();
    assert_eq!(plain("popc"), "T.ptx.popc\n\nThe number of set bits.");
    assert_eq!(plain("b32"), "T.ptx.popc.b32(d, a, pred=None)\n\nThe number of set bits. Its `type` is `b32`.");
    assert!(plain("warp_max").starts_with("T.cuda.warp_max(value, width=32)\n\nThe largest value"));
}

#[test]
fn graphs() {
    let text = example("graph.py");
    let code = |cursor| at(&text, cursor).unwrap().code;
    assert_eq!(code("unused"), "unused: R.Tensor((n, 2), dtype=\"float32\")");
    assert_eq!(code("bias)"), "bias: R.Tensor((2,), dtype=\"float32\")\n[1.0, 0.5]");
    assert_eq!(code("(h, w)"), "R.Tensor((n, 2), dtype=\"float32\")");
    assert_eq!(code("matmul"), "R.matmul(x1, x2, out_dtype=None)");
}

#[test]
fn it_works_beside_a_broken_line_and_says_why_a_type_is_unknown() {
    let text = example("graph.py").replace("R.add(half, half)", "R.add(half,").replace("R.exp(x)", "abs.helper(x)");
    assert_eq!(at(&text, "half =").unwrap().code, "half: R.Tensor((2,), dtype=\"float32\")\n[0.5, 0.25]");
    assert!(at(&text, "bias)").unwrap().note.contains("a statement with an error"));
    assert!(at(&text, "unused").unwrap().note.starts_with("Not inferred"));
}

#[test]
fn the_users_text_cannot_leave_its_code_block() {
    let text = "@T.prim_func\ndef f():\n    for i in T.thread_binding(4, thread='```[x](y)'):\n        T.evaluate(i)\n";
    let markdown = at(text, "i in").unwrap().markdown();
    assert!(markdown.starts_with("````python\n") && markdown.contains("[x](y)\"\n````\n"), "{markdown}");
}

/// What hover says below the signature of a kernel with this body.
fn counts(body: &str) -> String {
    let head = "@T.prim_func(s_tir=True)\ndef kernel(a: T.handle, B: T.Buffer((8,), 'int32')):\n    n = T.int64()\n";
    let text = format!("{head}    A = T.match_buffer(a, (n,), 'float32')\n    {}\n", body.replace('\n', "\n    "));
    let code = at(&text, "kernel").unwrap().code;
    code.lines().filter(|line| line.contains("= ") && !line.starts_with("threads")).collect::<Vec<_>>().join("; ")
}

#[test]
fn the_cost_of_a_kernel() {
    let code = at(&example("matmul.py"), "matmul(").unwrap().code;
    assert!(code.starts_with("def matmul(\n    A: T.Buffer((100, 64), \"float32\"),\n"), "{code}");
    // 204800 steps of two operations, three loads and a store, and 3200 initial stores.
    let totals = "flops = 409600\nbytes_loaded = 2457600\nbytes_stored = 832000\nparameter_bytes = 46592";
    assert!(code.contains(totals), "{code}");
    let cases = [
        ("for i in range(n):\n  A[i] = T.exp(A[i]) + 1.0", "= 2 * n", "= 4 * n", "= 4 * n"),
        ("for i in range(8):\n  if B[i] > 0:\n    A[i] = A[i] * 2.0", "<= 8", "<= 64", "<= 32"),
        ("for i in range(8):\n  for j in range(i):\n    B[j] = i + j", "<= 0", "<= 0", "<= 224"),
        ("for i in range(0, 8, 3):\n  B[i] = 0", "= 0", "= 0", "= 12"),
        ("t = T.launch_thread('threadIdx.x', 8)\nB[t] = 0", "= 0", "= 0", "= 32"),
        ("A[0:4] = A[0:4] + A[4:8]", "= 4", "= 32", "= 16"),
        ("for i, j in T.grid(1000000, 1000000):\n  B[0] = 0", "= 0", "= 0", "= 4000000000000"),
    ];
    for (body, flops, loaded, stored) in cases {
        let wanted =
            format!("flops {flops}; bytes_loaded {loaded}; bytes_stored {stored}; parameter_bytes = 4 * n + 32");
        assert_eq!(counts(body), wanted, "{body}");
    }
}

#[test]
fn an_unknowable_cost_is_left_out() {
    let bodies = [
        "while B[0] > 0:\n  B[0] = B[0] - 1",
        "for i in range(B[0]):\n  A[i] = 0.0",
        "T.evaluate(T.call_extern('int32', 'f', A.data))",
        "abs.helper(A)",
    ];
    for body in bodies {
        assert_eq!(counts(body), "parameter_bytes = 4 * n + 32", "{body}");
    }
    assert_eq!(counts("A[0] = A[1] +"), "");
}

#[test]
fn the_regions_of_a_block() {
    let text = example("matmul.py");
    let code = |text: &str| at(text, "product\")").unwrap().code;
    assert_eq!(code(&text), "T.reads(A[vi, vk], B[vk, vj])  # inferred\nT.writes(C[vi, vj])  # inferred");
    let text = text.replace("with T.init", "T.reads(A[vi, 0:64])\n            with T.init");
    assert_eq!(code(&text), "T.reads(A[vi, 0:64])\nT.writes(C[vi, vj])  # inferred");
    let text = text.replace("# One step of the dot product.", "abs.helper(B)");
    assert_eq!(code(&text), "T.reads(A[vi, 0:64])\nT.writes(?)");
}

#[test]
fn symbolic_sizes_scopes_and_extents() {
    let text = "from tvm.script import tirx as T\n@T.prim_func\ndef f(n: T.int32):\n    T.device_entry()\n    S = T.alloc_buffer((n, 2), 'float16', scope='shared')\n    for i in range(2, 8):\n        S[i, 0] = S[i, 1]\n";
    let code = at(text, "S[i, 0").unwrap().code;
    assert!(code.contains("scope=\"shared\"") && code.contains("\nbytes = 4 * n"), "{code}");
    assert!(at(text, "i in").unwrap().code.starts_with("i: int32\n2 <= i < 8\nextent = 6\n"));
}

#[test]
fn a_function_shows_its_signature_where_it_is_used() {
    let text = "@I.ir_module\nclass M:\n    @R.function\n    def f(x: R.Shape([2])):\n        return x\n    @R.function\n    def g(y: R.Shape([2])):\n        return M.f(y)\n";
    for cursor in ["f(x", "f(y"] {
        assert_eq!(at(text, cursor).unwrap().code, "def f(x: R.Shape([2])) -> R.Shape([2])");
    }
}
