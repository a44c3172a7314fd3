//! Quick fixes: what each writes, and where it is not offered.

use tvmscript_analyzer::internals::ide::fixes::fixes;
use tvmscript_analyzer::internals::text::{TextRange, apply_edits};

use crate::support::{BINARY, analyse, marked};

const HEAD: &str = r#"from tvm.script import relax as R

@R.function
def main(x: R.Tensor((4,), "float32"), h: R.Tensor((4,), "float16"), c: R.Tensor((), "bool")):
"#;

fn function(body: &str) -> String {
    body.lines().fold(HEAD.into(), |text, line| text + "    " + line + "\n")
}

/// The title and the result of each fix at the `$`.
fn offered(text: &str) -> Vec<(String, String)> {
    let (text, offset) = marked(text);
    let found = fixes(&analyse(&text), TextRange::empty(offset));
    found.into_iter().map(|fix| (fix.title, apply_edits(&text, &fix.edits))).collect()
}

/// Each expected fix is a title, a part of the text and what that becomes. It must also hold with CRLF and with
/// another alias, and leave no diagnostic.
#[track_caller]
fn check(text: &str, expected: &[(&str, &str, &str)]) {
    for (from, to) in [("", ""), ("\n", "\r\n"), ("R", "Rx")] {
        let respelt = |text: &str| text.replace(from, to).replace("Rxemove", "Remove");
        let fixed =
            |(title, old, new): &(&str, &str, &str)| (respelt(title), respelt(&marked(text).0.replacen(old, new, 1)));
        let found = offered(&respelt(text));
        assert_eq!(found, expected.iter().map(fixed).collect::<Vec<_>>());
        for (_, result) in found {
            assert_eq!(analyse(&result).diagnostics(), [], "{result}");
        }
    }
}

/// There is a diagnostic of this code at the `$`, and no fix.
#[track_caller]
fn check_unfixed(text: &str, code: &str) {
    let (plain, offset) = marked(text);
    let reported = analyse(&plain).diagnostics();
    assert!(reported.iter().any(|found| found.rule.code() == code && found.range.contains(offset)), "{reported:?}");
    check(text, &[]);
}

#[test]
fn corrects_an_annotation() {
    let title = "Change the annotation to `R.Tensor((4,), \"float32\")`";
    check(&function("y: $R.Tensor((5,), \"float32\") = R.exp(x)  # note\nreturn y"), &[(title, "(5,)", "(4,)")]);
    let title = "Change the annotation to `R.Tensor((4,), dtype='float32')`";
    check(&function("y: $R.Tensor((4,), dtype='int8') = x + x\nreturn y"), &[(title, "int8", "float32")]);
}

#[test]
fn keeps_an_annotation_that_cannot_be_rewritten() {
    let commented = "y: $R.Tensor((5,),  # five\n  \"int8\") = R.exp(x)\nreturn y";
    check_unfixed(&function(commented), "annotation-mismatch");
    let hidden_size = function("n = R.exp(x)\ny: $R.Tensor((4,), \"int8\") = R.exp(x)\nreturn y");
    check_unfixed(&hidden_size.replacen("(4,)", "(\"n\",)", 1), "annotation-mismatch");
}

#[test]
fn adds_an_output() {
    let block =
        |end: &str| function(&format!("with R.dataflow():\n    a = R.exp(x)\n    b = R.exp(a)  # b\n{end}return $a"));
    let title = "Add `a` to `R.output`";
    check(&block("    R.output(b)  # out\n"), &[(title, "output(b)", "output(b, a)")]);
    check(&block("    R.output(\n        b,  # out\n    )\n"), &[(title, "b,  #", "b, a,  #")]);
    check(&block("    R.output()\n"), &[(title, "output()", "output(a)")]);
    check(&block(""), &[(title, "# b\n", "# b\n        R.output(a)\n")]);
    check_unfixed(&function("with R.dataflow(): a = R.exp(x)\nreturn $a"), "dataflow-escape");
}

#[test]
fn marks_a_function_impure() {
    let decorated =
        |arguments| function("$R.print(x)\nreturn x").replace("R.function", &format!("R.function{arguments}"));
    let title = "Mark the function `pure=False`";
    check(&decorated("  # note"), &[(title, "R.function", "R.function(pure=False)")]);
    check(&decorated("(private=True)"), &[(title, "True", "True, pure=False")]);
    check(&decorated("(pure=True)"), &[(title, "True", "False")]);
    check_unfixed(&decorated("(pure=1 < 2)"), "impure-call");
    let in_dataflow = "with R.dataflow():\n    y = $R.print(x)\n    R.output(y)\nreturn x";
    check_unfixed(&function(in_dataflow), "impure-call");
}

#[test]
fn converts_an_operand_in_each_direction() {
    let (narrow, widen) = ("Convert `x` from float32 to float16", "Convert `h` from float16 to float32");
    for operation in ["R.exp($R.add(x, h))", "$R.concat([x, h])", "$R.where(c, x, h)"] {
        check(
            &function(&format!("y = {operation}\nreturn y")),
            &[(narrow, "x, h", "R.astype(x, \"float16\"), h"), (widen, "x, h", "x, R.astype(h, \"float32\")")],
        );
    }
    check(
        &function("return x * x $+ R.exp(h)"),
        &[
            ("Convert `x * x` from float32 to float16", "x * x", "R.astype(x * x, \"float16\")"),
            ("Convert `R.exp(h)` from float16 to float32", "R.exp(h)", "R.astype(R.exp(h), \"float32\")"),
        ],
    );
}

#[test]
fn offers_no_conversion_that_leaves_an_error() {
    check_unfixed(&function("y = $R.add(x, h)\nreturn y").replacen("(4,)", "(5,)", 1), "dtype-mismatch");
}

#[test]
fn removes_an_unused_binding() {
    let title = "Remove the unused binding `y`";
    check(&function("# above\n$y = R.exp(R.exp(x))\nreturn x"), &[(title, "    y = R.exp(R.exp(x))\n", "")]);
    check(
        &function("y = R.add($x,  # one\n  x)  # two\nreturn x"),
        &[(title, "y = R.add(x,  # one\n      x)  # two", "# one\n    # two")],
    );
    let branch = "if c:\n    $y = R.exp(x)\n    z = x\nelse:\n    z = x\nreturn z";
    check(&function(branch), &[(title, "        y = R.exp(x)\n", "")]);
}

#[test]
fn keeps_a_binding_that_is_needed() {
    for body in [
        "$y = R.exp(x)\nreturn y",
        "$y = R.exp(x)\nz = R.exp(y)\nreturn x",
        "$y = R.exp(x); z = R.exp(x)\nreturn z",
        "$y = R.print(x)\nreturn x",
        "$y = (R.print(x), x)\nreturn x",
        "$y = R.match_cast(x, R.Tensor((4,), \"float32\"))\nreturn x",
        "with R.dataflow():\n    $y = R.exp(x)\nreturn x",
        "if c:\n    y = x\nelse:\n    z = x\n    $y = R.exp(z)\nreturn x",
    ] {
        let text = function(body).replace("R.function", "R.function(pure=False)");
        assert_eq!(analyse(&marked(&text).0).diagnostics(), [], "{body}");
        check(&text, &[]);
    }
}

const ROW_SUM: &str = r#"from tvm.script import tirx as T

@T.prim_func(s_tir=True)
def main(X: T.Buffer((8, 9), "float32"), Y: T.Buffer((8,), "float32")):
    T.func_attr({"tirx.noalias": True})
    S = T.sblock_alloc_buffer((8,))
    for i, k in T.grid(8, 8):
        with T.sblock("sum"):
            vi, vk = T.axis.remap("SR", [i, k])
            T.reads(X[vi, vk:vk + 2])  # both
            with T.init():
                S[vi] = T.float32(0.0)
            S[vi] = S[vi] + X[vi, vk] * X[vi, vk + 1]
    for p in range(7):
        Y[p + 1] = Y[p] + S[p]
"#;

#[test]
fn mends_a_planted_fault() {
    let init = "with T.init():\n                S[vi] = T.float32(0.0)\n            S[vi] = ";
    let cases = [
        ("T.reads(X[vi, vk:vk + 2])", "$T.reads(X[vi, vk])", "Write the regions that the block reads"),
        ("vi, vk = T.axis.remap(\"SR\"", "vi, vk = $T.axis.remap(\"SS\"", "Declare `vk` a reduction axis"),
        ("for p in range(7)", "for $p in T.parallel(7)", "Make the loop `p` serial"),
        (init, "S[vi] = $", "Start the sum at zero with `T.init`"),
        ("\"tirx.noalias\"", "\"$tir.noalias\"", "Use the current spelling"),
    ];
    for (right, wrong, title) in cases {
        assert_eq!(offered(&ROW_SUM.replace(right, wrong)), [(title.into(), ROW_SUM.into())]);
    }
    let text = function("return R.sum(x)").replace("):\n", ") -> $R.Tensor((4,), \"float32\"):\n");
    let [(_, fixed)] = &offered(&text)[..] else { panic!("{text}") };
    assert!(fixed.contains("-> R.Tensor((), \"float32\"):"), "{fixed}");
}

#[test]
fn check_applies_only_the_safe_fixes_and_writes_sarif() {
    let folder = tempfile::tempdir().unwrap();
    let racing = ROW_SUM.replace("range(7)", "T.parallel(7)");
    std::fs::write(folder.path().join("a b.py"), racing.replace("vk:vk + 2", "vk").replace("tirx.no", "tir.no"))
        .unwrap();
    let arguments = ["check", "--fix", "--format", "sarif"];
    let output = std::process::Command::new(BINARY).args(arguments).current_dir(&folder).output().unwrap();
    assert_eq!(std::fs::read_to_string(folder.path().join("a b.py")).unwrap(), racing);
    let log: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let [race] = &log["runs"][0]["results"].as_array().unwrap()[..] else { panic!("{log}") };
    assert_eq!(race["ruleId"], "race");
    assert!(race["message"]["text"].as_str().unwrap().contains("`Y\\["));
    assert_eq!(race["locations"][0]["physicalLocation"]["artifactLocation"]["uri"], "a%20b.py");
    assert_eq!(race["locations"][0]["physicalLocation"]["region"]["startLine"], 14);
}

#[test]
fn respells_an_old_name() {
    assert_eq!(
        offered(&ROW_SUM.replace("T.sblock(", "T.$block(")),
        [("Use the current spelling".into(), ROW_SUM.into())]
    );
}
