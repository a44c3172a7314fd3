//! Structural equality and hash, access paths, and saved IR.

use proptest::prelude::*;
use tvmscript_analyzer::internals::assertions::Program;
use tvmscript_analyzer::internals::dialect::Dialect;
use tvmscript_analyzer::internals::ir::equal::{self, Options, Verdict};
use tvmscript_analyzer::internals::ir::{DType, Naming, PrimExpr, Type, Var, json};
use tvmscript_analyzer::internals::print::{self, Style};

use crate::programs::program;
use crate::support::{analyse, for_all, root};

fn lowered(text: &str) -> Program {
    let analysis = analyse(text);
    assert_eq!(analysis.diagnostics().iter().find(|found| found.is_error()), None, "{text}");
    Program::of(&analysis, 0, &analysis.definitions[0])
}

fn is_equal(left: &Program, right: &Program) -> bool {
    matches!(left.compare(right, Options::default()), Verdict::Equal)
}

fn hash(program: &Program) -> u64 {
    equal::hash(&program.complete(), Options::default())
}

/// The path of the first difference that a replacement makes, and what is underlined there on the right.
fn difference(text: &str, from: &str, to: &str) -> (String, String) {
    let (left, right) = (lowered(text), lowered(&text.replacen(from, to, 1)));
    let Verdict::Different(mismatch) = left.compare(&right, Options::default()) else { panic!("no difference") };
    assert_eq!(mismatch.left.path, mismatch.right.path);
    let (shown, exists) =
        print::underlined(&right.complete(), &Style { sugar: false, ..right.style() }, &mismatch.right.path);
    assert!(exists);
    let lines: Vec<&str> = shown.lines().collect();
    let marked = lines.windows(2).find(|pair| pair[1].trim_start().starts_with('^')).unwrap();
    (mismatch.right.path, marked[0][marked[1].find('^').unwrap()..marked[1].len()].into())
}

#[track_caller]
fn check(text: &str, (from, to): (&str, &str), path: &str, underlined: &str) {
    assert_eq!(difference(text, from, to), (path.into(), underlined.into()));
}

#[test]
fn a_parameter_is_reached_through_its_handle() {
    let text = "@T.prim_func(s_tir=True)\ndef f(a: T.handle, b: T.handle):\n X = T.match_buffer(a, (4, 5))\n Y = T.match_buffer(b, (4, 6))\n";
    check(text, ("6", "7"), "<root>.buffer_map[b].shape[1].value", "7");
}

#[test]
fn a_lone_statement_is_the_body() {
    let text = "@T.prim_func(s_tir=True)\ndef f():\n X = T.alloc_buffer((3, 5), 'int8')\n";
    check(text, ("3", "9"), "<root>.body.buffer.shape[0].value", "9");
}

#[test]
fn the_implicit_root_block_is_on_the_path() {
    let text = "@T.prim_func(s_tir=True)\ndef f():\n for x, y in T.grid(2, 3):\n  with T.sblock():\n   pass\n";
    check(
        text,
        ("y in T.grid(2, 3", "y, z in T.grid(2, 3, 4"),
        "<root>.body.block.body.body.body",
        "for z in range(4):",
    );
}

#[test]
fn a_function_of_a_module_is_reached_by_its_name() {
    let text = "@I.ir_module\nclass M:\n @T.prim_func(s_tir=True)\n def func():\n  T.evaluate(0)\n";
    check(text, ("(0)", "(5)"), "<root>.functions[func].body.value.value", "5");
}

#[test]
fn a_path_that_the_text_does_not_show_underlines_its_parent() {
    let (left, right, style) =
        (Type::Prim(DType::INT64), Type::Prim(DType::FLOAT16), Style::canonical(Dialect::default()));
    let mismatch = equal::compare(&left, &right, Options::default()).unwrap_err();
    let side = "<root>.dtype:\nAccess path: <root>.dtype\nNote: The underlined object is the nearest visible parent of this path.\n";
    assert_eq!(
        print::mismatch([(&left, &style), (&right, &style)], &mismatch),
        format!(
            "StructuralEqual check failed, caused by lhs at {side}\nT.int64\n^^^^^^^\nand rhs at {side}\nT.float16\n^^^^^^^^^"
        )
    );
}

#[test]
fn free_variables_are_paired_only_on_request() {
    let [a, b] = ["a", "b"].map(|name| PrimExpr::from(&Var::new(name, Type::Prim(DType::INT32), Naming::Written)));
    let mapped = Options { map_free_vars: true, ..Options::default() };
    let (left, right) = (a.clone() * 2 + &b, b.clone() * 2 + &a);
    assert!(equal::compare(&left, &right, Options::default()).is_err());
    assert!(equal::compare(&left, &right, mapped).is_ok());
    assert_eq!(equal::hash(&left, mapped), equal::hash(&right, mapped));
    assert!(equal::compare(&left, &(a.clone() * 2 + &a), mapped).is_err());
}

#[test]
fn the_hash_is_the_same_in_every_run() {
    assert_eq!(
        hash(&lowered("@T.prim_func\ndef f(A: T.Buffer((4,))):\n for i in range(4):\n  A[i] = A[i] * 2.0\n")),
        4060260599283038927
    );
}

#[test]
fn printing_and_saving_keep_the_program() {
    for_all(150, program(), |text| {
        let original = lowered(&text);
        let saved = json::save(&original.module, "0.27").unwrap();
        let loaded = Program::loaded(json::load(&saved).unwrap().0, original.dialect);
        prop_assert_eq!(json::save(&loaded.module, "0.27").unwrap(), saved);
        prop_assert_eq!(loaded.text(), original.text());
        let plain = print::script(&original.complete(), &Style { sugar: false, ..original.style() });
        for copy in [loaded, lowered(&original.text()), lowered(&plain)] {
            prop_assert!(is_equal(&original, &copy) && is_equal(&copy, &original), "{}", copy.text());
            prop_assert_eq!(hash(&original), hash(&copy));
        }
        Ok(())
    });
}

#[test]
fn a_mismatch_is_symmetric_and_its_paths_exist() {
    for_all(150, (program(), program()), |(left, right)| {
        let (left, right) = (lowered(&left), lowered(&right));
        match [left.compare(&right, Options::default()), right.compare(&left, Options::default())] {
            [Verdict::Equal, Verdict::Equal] => prop_assert_eq!(hash(&left), hash(&right)),
            [Verdict::Different(there), Verdict::Different(_)] => {
                prop_assert_ne!(hash(&left), hash(&right));
                for (program, path) in [(&left, &there.left.path), (&right, &there.right.path)] {
                    let (text, exists) = print::underlined(&program.complete(), &program.style(), path);
                    prop_assert!(text.contains('^') && exists != path.contains("<missing:"), "{}", text);
                }
            }
            verdicts => prop_assert!(false, "{verdicts:?}"),
        }
        Ok(())
    });
}

/// The file is never rewritten: what one release saved, every later one must load.
#[test]
fn version_1_of_the_format_loads() {
    let read = |name: &str| std::fs::read_to_string(root().join("tests/saved").join(name)).unwrap();
    let loaded = Program::loaded(json::load(&read("version_1.json")).unwrap().0, Dialect::default());
    assert!(is_equal(&loaded, &lowered(&read("version_1.txt"))));
}

#[test]
fn a_damaged_file_is_refused_with_its_cause() {
    let saved = json::save(&lowered("@R.function\ndef f(x: R.Tensor):\n return (x, R.const([1, 2]))\n").module, "0.27")
        .unwrap();
    let refusal = |text: &str| json::load(text).unwrap_err().to_string();
    assert!(refusal(&saved.replace("\"version\":1", "\"version\":2")).contains("upgrade"));
    assert!(refusal(&saved.replace("\"params\":[0]", "\"params\":[9]")).contains("symbol 9 is not a variable"));
    assert!(refusal(&saved.replace("\"shape\":[2]", "\"shape\":[4000000000]")).contains("does not fit its shape"));
    assert!(refusal("{\"nodes\": []}").contains("not a saved"));
    assert!(refusal(&"[".repeat(1 << 20)).contains("nests"));
    assert!((1..saved.len()).all(|end| refusal(&saved[..end]).contains("damaged")));
}
