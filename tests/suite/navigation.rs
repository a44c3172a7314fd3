//! Definitions, references and rename. `$` marks the cursor.

use tvmscript_analyzer::internals::ide::references::Symbol;
use tvmscript_analyzer::internals::ide::rename::rename;
use tvmscript_analyzer::internals::text::{TextEdit, apply_edits, size};

use crate::support::{analyse, example, marked};

const MODULE: &str = r#"@I.ir_module
class Module:
    @T.prim_func(private=True, s_tir=True)
    def add(A: T.Buffer((8,)), B: T.Buffer((8,))):
        for i in range(8):
            with T.sblock("add"):
                vi = T.axis.spatial(8, i)
                B[vi] = A[vi] + A[vi]
        for i in range(8):
            B[i] = B[i] * 2.0

    @R.function
    def main(x: R.Tensor((8,), "float32"), y: R.Tensor(("n", "n * 2"), "float32")) -> R.Tensor(("n", "n * 2"), "float32"):
        n = T.int64()
        cls = Module
        with R.dataflow():
            a = R.call_tir(cls.add, (x,), out_ty=R.Tensor((8,), "float32"))
            b = R.call_tir(Module.add, (R.add(a, a),), out_ty=R.Tensor((8,), "float32"))
            z = R.reshape(y, (n, n * 2))
            R.output(z)
        return z
"#;

/// The text with the cursor at the start of the first `needle`.
fn at(text: &str, needle: &str) -> String {
    assert!(text.contains(needle), "{needle}");
    text.replacen(needle, &format!("${needle}"), 1)
}

/// The lines that hold an occurrence. `<>` marks the definition, and `{}` the others.
fn references(text: &str) -> Option<Vec<String>> {
    let (text, offset) = marked(text);
    let analysis = analyse(&text);
    let symbol = Symbol::at(&analysis, offset)?;
    let mark = |range| match Some(range) == symbol.definition(&analysis) {
        true => TextEdit { range, text: format!("<{}>", symbol.name) },
        false => TextEdit { range, text: format!("{{{}}}", symbol.name) },
    };
    let edits: Vec<_> = symbol.occurrences(&analysis).iter().map(|occurrence| mark(occurrence.range)).collect();
    let after = apply_edits(&text, &edits);
    Some(after.lines().zip(text.lines()).filter(|(new, old)| new != old).map(|(new, _)| new.trim().into()).collect())
}

fn renamed(text: &str, new: &str) -> Result<String, String> {
    let (text, offset) = marked(text);
    let analysis = analyse(&text);
    rename(&analysis, &Symbol::at(&analysis, offset).unwrap(), new).map(|edits| apply_edits(&text, &edits))
}

#[track_caller]
fn refused(text: &str, new: &str, reason: &str) {
    let found = renamed(text, new).unwrap_err();
    assert!(found.contains(reason), "{found}");
}

fn kernel(body: &str) -> String {
    format!("@T.prim_func(s_tir=True)\ndef f(A: T.Buffer((8, 8), 'int32'), B: T.Buffer((8,), 'int32')):\n{body}\n")
}

#[test]
fn each_loop_has_its_own_variable() {
    assert_eq!(references(&at(MODULE, "i)\n")).unwrap(), ["for <i> in range(8):", "vi = T.axis.spatial(8, {i})"]);
    assert_eq!(references(&at(MODULE, "i] * 2")).unwrap(), ["for <i> in range(8):", "B[{i}] = B[{i}] * 2.0"]);
    assert_eq!(references(&at(MODULE, "vi]")).unwrap(), ["<vi> = T.axis.spatial(8, i)", "B[{vi}] = A[{vi}] + A[{vi}]"]);
}

#[test]
fn a_function_is_found_through_its_module_and_any_alias() {
    let expected = MODULE.replace("def add", "def twice").replace(".add,", ".twice,");
    for cursor in ["add(A", "add, (x", "add, (R"] {
        assert_eq!(renamed(&at(MODULE, cursor), "twice").unwrap(), expected);
        assert!(references(&at(MODULE, cursor)).unwrap()[0].starts_with("def <add>("));
    }
    refused(&at(MODULE, "add(A"), "main", "already has a function `main`");
    refused(&at(MODULE, "add(A"), "R", "would hide");
    assert!(renamed(&(at(MODULE, "add(A") + "tvm.testing.add()\n"), "twice").is_ok());
    refused(&(at(MODULE, "add(A") + "print(Module['add'])\n"), "twice", "may refer to `add` on line 22");
    refused(&at(&MODULE.replace("cls = Module", "cls = abs(Module)"), "add(A"), "twice", "does not follow, on line 17");
}

#[test]
fn sizes_are_followed_into_strings() {
    let expected = MODULE.replace("\"n", "\"rows").replace("n = T", "rows = T").replace("(n, n *", "(rows, rows *");
    for cursor in ["n\", ", "n * 2\"", "n = T", "n, n"] {
        assert_eq!(renamed(&at(MODULE, cursor), "rows").unwrap(), expected);
    }
    assert!(references(&at(MODULE, "n, n")).unwrap()[0].contains("y: R.Tensor((\"<n>\", \"{n} * 2\")"));
    let bounded = MODULE.replace("cls = M", "R.func_attr({'tir_var_upper_bound': {'n': 9}}); cls = M");
    refused(&at(&bounded, "n, n"), "rows", "also stands in a string, on line 15");
    let kernel = "@T.prim_func(s_tir=True)\ndef f(A: T.Buffer(('m',)), m: T.int32):\n    A[m - 1] = 0.0\n";
    assert_eq!(
        renamed(&at(kernel, "m - 1"), "k").unwrap(),
        kernel.replace("'m'", "'k'").replace(" m:", " k:").replace("[m", "[k")
    );
}

#[test]
fn one_variable_may_be_bound_several_times() {
    let branches = "@R.function\ndef f(c: R.Tensor((), 'bool'), x: R.Tensor((2,), 'float32')):\n    if c:\n        \
                    y = R.exp(x)\n    else:\n        y = x\n    return $y\n";
    assert_eq!(references(branches).unwrap(), ["<y> = R.exp(x)", "{y} = x", "return {y}"]);
    let mutable = kernel("    s = 0\n    for i in range(8):\n        s = s + 1\n        s += i\n    B[0] = $s");
    assert_eq!(references(&mutable).unwrap(), ["<s> = 0", "{s} = {s} + 1", "{s} += i", "B[0] = {s}"]);
    let doubtful = "from tvm.script import tirx as T\nfrom config import WIDE\n".to_string()
        + &kernel("    if WIDE:\n        v = A\n    else:\n        v = B\n    $v[0] = 1");
    assert_eq!(references(&doubtful).unwrap(), ["<v> = A", "{v} = B", "{v}[0] = 1"]);
    let chosen =
        "WIDE = True\n".to_string() + &kernel("    v = B\n    if WIDE:\n        v = A\n    T.evaluate($v.data)");
    assert_eq!(references(&chosen).unwrap(), ["<v> = B", "{v} = A", "T.evaluate({v}.data)"]);
}

#[test]
fn ordinary_python_gets_no_answer() {
    let text = example("matmul.py");
    for cursor in ["M = 100", "M, 32, 64", "T.grid", "grid", "matmul(", "product\"", "rows,", "float32", "for i"] {
        assert_eq!(references(&at(&text, cursor)), None, "{cursor}");
    }
    assert_eq!(references(&at(MODULE, "add(a")), None);
    assert_eq!(references(&kernel("    R = B\n    $R[0] = 1")).unwrap(), ["<R> = B", "{R}[0] = 1"]);
    assert_eq!(references(&at(MODULE, "Module.add")), None);
}

#[test]
fn a_rename_that_captures_or_clashes_is_refused() {
    let nest = kernel("    for i in range(8):\n        for $j in range(8):\n            A[i, j] = 0");
    refused(&nest, "i", "confused with another `i`");
    refused(&nest, "A", "confused with another `A`");
    refused(&nest, "T", "would hide the Python name `T` that line 1 uses");
    refused(&nest, "range", "`range` also stands");
    for invalid in ["", "for", "1x", "a b", "a\n"] {
        refused(&nest, invalid, "is not a Python name");
    }
    refused(&at(&kernel("    T.evaluate(0)"), "A:"), "B", "line 2 already binds `B`");
    let apart = kernel("    for i in range(8):\n        B[i] = 0\n    for $j in range(8):\n        B[j] = 1");
    assert_eq!(renamed(&apart, "i").unwrap(), apart.replace('$', "").replace('j', "i"));
}

#[test]
fn a_rename_that_may_miss_a_use_is_refused() {
    let skipped = "FAST = False\n".to_string() + &kernel("    if FAST:\n        B[0] = 1\n    $B[1] = 2");
    refused(&skipped, "C", "does not follow, on line 5");
    refused(&kernel("    $B[1] = 2\n    A[0, 0] = B[1] +"), "C", "does not follow, on line 4");
    let formatted = kernel("    for $i in range(8):\n        with T.sblock(f'b{i:>2}'):\n            B[0] = 1");
    assert!(renamed(&formatted, "j").unwrap().contains("f'b{j:>2}'"));
    let shared = "@T.macro(hygienic=False)\ndef clear():\n    B[0] = 0\n".to_string();
    refused(&(shared + &at(&kernel("    clear()"), "B:").replace("(s_tir=True)", "")), "C", "a macro uses `B`");
    let passed =
        "from tvm.script import tirx as T\nfrom lib import helper\n".to_string() + &kernel("    helper($B, B=1)");
    assert!(renamed(&passed, "C").unwrap().ends_with("helper(C, B=1)\n"));
}

#[test]
fn every_name_of_the_examples_can_be_renamed_and_renamed_back() {
    let mut count = 0;
    for text in [example("matmul.py"), example("graph.py"), MODULE.into()] {
        let analysis = analyse(&text);
        for symbol in (0..text.len())
            .filter_map(|at| Symbol::at(&analysis, size(at)).filter(|found| found.range.start() == size(at)))
        {
            let edits = rename(&analysis, &symbol, "fresh").unwrap_or_else(|why| panic!("{}: {why}", symbol.name));
            assert_eq!(renamed(&at(&apply_edits(&text, &edits), "fresh"), &symbol.name).unwrap(), text);
            count += 1;
        }
    }
    assert!(count > 80, "{count}");
}
