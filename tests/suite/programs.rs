//! Generates valid programs that use much of the language.

use proptest::prelude::*;
use proptest::sample::{Index, select};

/// Fills each `{}` of a form with a part.
fn filled(forms: &'static [&'static str], part: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    (select(forms), prop::collection::vec(part, 3))
        .prop_map(|(form, parts)| parts.iter().fold(form.to_string(), |text, part| text.replacen("{}", part, 1)))
}

fn integer() -> impl Strategy<Value = String> {
    const FORMS: &[&str] =
        &["({} + {})", "({} * {})", "({} - {})", "({} // 4)", "({} % 3)", "T.min({}, {})", "T.Select(i < {}, {}, {})"];
    select(&["i", "n", "2", "7", "I_[i]"][..])
        .prop_map(String::from)
        .prop_recursive(2, 6, 3, |part| filled(FORMS, part))
}

fn float() -> impl Strategy<Value = String> {
    const FORMS: &[&str] = &["({} + {})", "({} * {})", "T.exp({})", "T.max({}, {})", "T.if_then_else(n > 1, {}, {})"];
    let leaves = &["T.float32(0.1)", "T.float32('inf')", "A[{}, {}]", "B[{}]", "T.Cast('float32', i + {})"];
    filled(leaves, integer()).prop_recursive(2, 6, 2, |part| filled(FORMS, part))
}

fn indented(lines: &[String]) -> String {
    lines.concat().lines().map(|line| format!("    {line}\n")).collect()
}

fn statement() -> impl Strategy<Value = String> {
    let store = (select(&["B[{}]", "A[{}, i]"][..]), integer(), float())
        .prop_map(|(target, index, value)| format!("{} = {value}\n", target.replace("{}", &index)));
    let headers = &[
        "for i in range(8):",
        "for i in T.parallel(2, n):",
        "for i in T.serial(0, 8, step=2, annotations={'key': [1, 2]}):",
        "for i, j in T.grid(n, 4):",
        "for i in T.thread_binding(32, thread='threadIdx.x'):",
        "if i < n:",
        "if i == 0 and n > 2:\n    B[0] = T.float32(1)\nelse:",
        "while I_[0] < n:",
        "with T.attr(0, 'pragma', 3):",
        "for k in T.unroll(2):\n    i: T.let = k * 2",
        "for k in range(8):\n    B = T.alloc_buffer((16,), scope='local')",
    ];
    store.prop_recursive(3, 8, 2, |inner| {
        (select(&headers[..]), prop::collection::vec(inner, 1..3))
            .prop_map(|(header, body)| format!("{header}\n{}", indented(&body)))
    })
}

fn kernel() -> impl Strategy<Value = String> {
    let block = (select(&["spatial", "reduce"][..]), select(&["", "T.where(x < 7)\n"][..]), float()).prop_map(
        |(kind, guard, value)| {
            let body =
                format!("i = T.axis.{kind}(8, x)\n{guard}with T.init():\n    B[0] = T.float32(0)\nB[i] = {value}\n");
            format!("for x in range(8):\n    with T.sblock('b'):\n{}", indented(&[indented(&[body])]))
        },
    );
    let plain = statement().prop_map(|body| format!("for i in range(4):\n{}", indented(&[body])));
    prop::collection::vec(prop_oneof![block, plain], 1..3).prop_map(|body| {
        "@T.prim_func(s_tir=True)\ndef kernel(a: T.handle, B: T.Buffer((16,)), I_: T.Buffer((8,), 'int32'), n: T.int32):\n    \
         T.func_attr({'tirx.noalias': True})\n    A = T.match_buffer(a, (n, 8))\n"
            .to_string()
            + &indented(&body)
    })
}

fn graph() -> impl Strategy<Value = String> {
    let forms = &[
        "@ = R.add({}, {})",
        "@ = R.nn.softmax(R.exp({}), axis=0)",
        "@ = R.multiply({}, R.const(1.5))",
        "@ = R.concat(R.split({}, 2, axis=1), axis=1)",
        "t = ({}, {})\n@ = t[1]",
        "@ = R.match_cast({}, R.Tensor((m, 4), 'float32'))",
        "@ = R.call_pure_packed('f', {}, R.shape([m, 2]), R.str('s'), ty_args=R.Tensor((m, 4), 'float32'))",
        "if c:\n    @ = R.abs({})\nelse:\n    @ = {}",
        "with R.dataflow():\n    u = R.tanh({})\n    @ = R.subtract(u, {})\n    R.output(@)",
        "@R.function\ndef inner(p: R.Tensor((m, 4), 'float32')):\n    return R.add(p, {})\n@ = inner({})",
    ];
    prop::collection::vec((select(&forms[..]), any::<[Index; 2]>()), 1..6).prop_map(|steps| {
        let step = |(count, (form, operands)): (usize, &(&str, [Index; 2]))| {
            let form = form.replace("@ ", &format!("v{} ", count + 1)).replace("(@)", &format!("(v{})", count + 1));
            operands.iter().fold(form, |text, operand| text.replacen("{}", &format!("v{}", operand.index(count + 1)), 1)) + "\n"
        };
        let body: Vec<String> = steps.iter().enumerate().map(step).collect();
        format!(
            "@R.function\ndef main(v0: R.Tensor(('m', 4), 'float32'), c: R.Tensor((), 'bool')):\n    m = T.int64()\n{}    return v{}\n",
            indented(&body),
            steps.len()
        )
    })
}

/// A kernel, a graph, or a module of both.
pub fn program() -> impl Strategy<Value = String> {
    let module = (kernel(), graph())
        .prop_map(|(kernel, graph)| format!("@I.ir_module\nclass M:\n{}", indented(&[kernel, graph])));
    prop_oneof![kernel(), graph(), module]
}
