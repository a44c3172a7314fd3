//! What hover says.

use tvmscript_analyzer::ide::hover::{Hover, hover};
use tvmscript_analyzer::text::size;

use crate::support::{analyse, example};

fn at(text: &str, cursor: &str) -> Option<Hover> {
    hover(&analyse(text), size(text.find(cursor).unwrap()))
}

#[test]
fn kernels() {
    let text = example("matmul.py");
    let plain = |cursor| at(&text, cursor).unwrap().plain();
    assert_eq!(plain("B[vk"), "B: T.Buffer((64, 32), \"float32\")\n\n8192 bytes.");
    assert_eq!(plain("j, k in"), "j: int32\n0 <= j < 32\n\nThe variable of a serial loop.");
    assert_eq!(plain("vk = "), "vk: int32\n0 <= vk < 64\nvk = k\n\nA block axis of kind reduce.");
    assert_eq!(plain("M, 32, 64"), "M = 100\n\nA Python constant.");
    assert!(at(&text, "dot product").is_none());
}

#[test]
fn graphs() {
    let text = example("graph.py");
    let code = |cursor| at(&text, cursor).unwrap().code;
    assert_eq!(code("unused"), "unused: R.Tensor((n, 2), dtype=\"float32\")");
    assert_eq!(code("bias)"), "bias: R.Tensor((2,), dtype=\"float32\")");
    assert_eq!(code("(h, w)"), "R.Tensor((n, 2), dtype=\"float32\")");
    assert_eq!(code("matmul"), "R.matmul(x1, x2, out_dtype=None)");
}

#[test]
fn it_works_beside_a_broken_line_and_says_why_a_type_is_unknown() {
    let text = example("graph.py").replace("R.add(half, half)", "R.add(half,").replace("R.exp(x)", "abs.helper(x)");
    assert_eq!(at(&text, "half =").unwrap().code, "half: R.Tensor((2,), dtype=\"float32\")");
    assert!(at(&text, "bias)").unwrap().note.contains("a statement with an error"));
    assert!(at(&text, "unused").unwrap().note.starts_with("Not inferred"));
}

#[test]
fn the_users_text_cannot_leave_its_code_block() {
    let text = "@T.prim_func\ndef f():\n    for i in T.thread_binding(4, thread='```[x](y)'):\n        T.evaluate(i)\n";
    let markdown = at(text, "i in").unwrap().markdown();
    assert!(markdown.starts_with("````python\n") && markdown.contains("[x](y)\"\n````\n"), "{markdown}");
}
