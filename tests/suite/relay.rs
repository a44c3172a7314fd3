//! Relay text: passes that are written back in Relay, conversion to Relax, and the editor's features.

use serde_json::json;
use tvmscript_analyzer::internals::dialect::Dialect;
use tvmscript_analyzer::internals::frontend::{relay, script};
use tvmscript_analyzer::internals::interp::{self, Budget};
use tvmscript_analyzer::internals::ir::{DType, Module, equal};
use tvmscript_analyzer::internals::rewrite::{self, Step};
use tvmscript_analyzer::internals::tensor::{Scalar, Tensor};
use tvmscript_analyzer::internals::{migrate, table};

use crate::client::{Client, position, range};
use crate::support::analyse;
use crate::support::difference;

fn tensor(dtype: DType, shape: &[usize], values: &[i64]) -> Tensor {
    let element = |value: &i64| if dtype.is_float() { Scalar::Float(*value as f64) } else { Scalar::Int(*value) };
    Tensor::new(dtype, shape.to_vec(), values.iter().map(element))
}

fn floats(shape: &[usize], values: &[i64]) -> Tensor {
    tensor(DType::FLOAT32, shape, values)
}

/// A file in which `$0`, `$1` and so on are these constants.
fn file(function: &str, constants: &[Tensor]) -> String {
    let code = (0..4).fold(function.to_string(), |code, index| {
        code.replace(&format!("${index}"), &format!("meta[relay.Constant][{index}]"))
    });
    let mut nodes = vec![
        json!({"type_key": ""}),
        json!({"type_key": "Map", "keys": ["relay.Constant"], "data": [2]}),
        json!({"type_key": "Array", "data": (3..3 + constants.len()).collect::<Vec<_>>()}),
    ];
    nodes.extend(
        (0..constants.len()).map(|index| json!({"type_key": "relay.Constant", "attrs": {"data": index.to_string()}})),
    );
    let arrays: Vec<String> = constants.iter().map(|constant| table::payload(&constant.to_constant())).collect();
    let metadata = json!({"root": 1, "nodes": nodes, "b64ndarrays": arrays, "attrs": {"tvm_version": "0.19.0"}});
    let metadata = if constants.is_empty() { String::new() } else { format!("#[metadata]\n{metadata}\n") };
    format!("#[version = \"0.0.5\"]\n{code}\n{metadata}")
}

fn module(text: &str) -> Module {
    let lowered = relay::lower(text);
    assert_eq!(lowered.diagnostics, [], "{text}");
    lowered.module
}

fn after(pass: &str, text: &str) -> String {
    rewrite::relay::run_steps(text, &[Step::Pass(script::read_call(pass).unwrap())]).unwrap()
}

/// The folded file has this function, in which the constants are those given.
#[track_caller]
fn check_fold(before: &str, given: &[Tensor], expected: &str, all: &[Tensor]) {
    let (folded, expected) = (after("FoldConstant", &file(before, given)), file(expected, all));
    let code = |text: &str| text.split("#[metadata]").next().unwrap().trim_end().to_string();
    assert_eq!(code(&folded), code(&expected));
    assert!(equal::same(&module(&folded), &module(&expected)), "{folded}");
}

#[test]
fn folds_a_concatenation_of_vectors() {
    let all = [floats(&[3], &[4, 5, 6]), floats(&[6], &[4, 5, 6, 4, 5, 6])];
    let before = "def @main() {\n  %0 = ($0, $0);\n  concatenate(%0)\n}";
    check_fold(before, &all[..1], "def @main() {\n  $1\n}", &all);
}

#[test]
fn folds_a_concatenation_of_rows() {
    let row = floats(&[1, 2], &[7, 8]);
    let (before, given) = ("def @main() { concatenate(($0, $1), axis=0) }", [row.clone(), row.clone()]);
    check_fold(before, &given, "def @main() { $2 }", &[row.clone(), row, floats(&[2, 2], &[7, 8, 7, 8])]);
}

#[test]
fn folds_a_chain_and_keeps_what_depends_on_a_parameter() {
    let head = "def @main(%x: Tensor[(1, 2, 3), float32]) {\n";
    let before = "  %0 = add($0, $0);\n  %1 = multiply(%0, 3f);\n  %2 = add(%x, %1);  // kept\n  add(%2, $0)\n}";
    let expected = "  %2 = add(%x, $1);  // kept\n  add(%2, $0)\n}";
    let all = [floats(&[3], &[1, 0, 5]), floats(&[3], &[6, 0, 30])];
    check_fold(&[head, before].concat(), &all[..1], &[head, expected].concat(), &all);
}

#[test]
fn inlines_a_constant_that_a_let_binds() {
    let before = "def @main(%x: Tensor[(1), float32]) {\n  let %a = 4f;\n  let %b = add(%a, %a);\n  let %c = add(%b, %x);\n  %c\n}";
    check_fold(before, &[], "def @main(%x: Tensor[(1), float32]) {\n  let %c = add(8f, %x);\n  %c\n}", &[]);
}

#[test]
fn folds_the_fields_of_a_literal_tuple() {
    let before = "def @main(%x: Tensor[(1), float32]) {\n  %0 = (%x, 3f);\n  %1 = add(%0.1, 3f);\n  add(%1, %0.0)\n}";
    check_fold(before, &[], "def @main(%x: Tensor[(1), float32]) {\n  add(6f, %x)\n}", &[]);
}

#[test]
fn folds_the_static_shape_of_a_variable() {
    let head = "def @main(%x: Tensor[(5, 6, 7), float32], %y: Tensor[(5, 6, 7), float32]) {\n";
    for dtype in [DType::INT32, DType::FLOAT32] {
        let before = format!("{head}  %0 = %x + %y;\n  shape_of(%0, dtype=\"{dtype}\")\n}}");
        check_fold(&before, &[], &format!("{head}  $0\n}}"), &[tensor(dtype, &[3], &[5, 6, 7])]);
    }
}

#[test]
fn leaves_full() {
    let function = "def @main() { full(1f, shape=[5, 6, 7], dtype=\"float32\") }";
    check_fold(function, &[], function, &[]);
}

#[test]
fn removes_dead_and_repeated_code() {
    let function = |body: &str| file(&format!("def @main(%x: Tensor[(2), float32]) {{\n{body}}}"), &[]);
    let text = function("  let %dead = exp(%x);\n  %0 = tanh(%x);\n  %1 = tanh(%x);  // again\n  add(%0, %1)\n");
    assert_eq!(after("DeadCodeElimination", &text), text.replace("  let %dead = exp(%x);\n", ""));
    let shared = text.replace("%1 = tanh(%x);  ", "").replace("%0, %1", "%0, %0");
    assert_eq!(after("relay.transform.EliminateCommonSubexpr", &text), shared);
}

#[test]
fn the_relax_for_a_file_gives_its_results() {
    let function = "def @main(%x: Tensor[(2, 3), float32]) {\n  %0 = nn.dense(%x, $0, units=1);\n  if (True) { nn.relu(%0) } else { %0 }\n}";
    let text = file(function, &[floats(&[1, 3], &[1, -2, 3])]);
    let relax = migrate::relay::to_relax(&relay::lower(&text), Dialect::default().release()).ok().unwrap();
    let analysis = analyse(&relax);
    assert_eq!(analysis.diagnostics(), []);
    for module in [module(&text), analysis.definitions[0].module()] {
        let x = floats(&[2, 3], &[1, 1, 1, 0, 1, 0]);
        let results = interp::run(&module, module.get("main").unwrap(), vec![x], &Budget::DEFAULT).unwrap();
        assert!(difference(&results, &[floats(&[2, 1], &[2, 0])]).is_none());
    }
}

#[test]
fn the_server_checks_and_navigates_relay() {
    let text = file("def @main(%x: Tensor[(2, 3), float32]) {\n  %0 = transpose(%x);\n  add(%0, %x)\n}", &[]);
    let (mut client, uri) = (Client::start(json!({})), "file:///model.relay");
    client.notify(
        "textDocument/didOpen",
        json!({"textDocument": {"uri": uri, "languageId": "relay", "version": 1, "text": text}}),
    );
    let pushed = client.wait_for(|message| message["method"] == "textDocument/publishDiagnostics");
    assert_eq!(pushed["params"]["diagnostics"][0]["code"], "shape-mismatch");
    let at = json!({"textDocument": {"uri": uri}, "position": position([3, 7])});
    let hover = client.request("textDocument/hover", at.clone());
    assert!(hover["result"]["contents"]["value"].as_str().unwrap().contains("%0: Tensor[(3, 2), float32]"), "{hover}");
    assert_eq!(client.request("textDocument/definition", at)["result"]["range"], range([2, 2], [2, 4]));
}

#[test]
fn a_long_body_is_read_as_a_whole() {
    const COUNT: usize = 3000;
    let lines = |from: usize| (from..from + COUNT).map(|index| format!("  %{} = exp(%{index});\n", index + 1));
    let read = |middle: &str| {
        let (first, second): (String, String) = (lines(0).collect(), lines(COUNT).collect());
        let text = format!("def @main(%0: Tensor[(2), float32]) {{\n{first}{middle}{second}  %{}\n}}\n", 2 * COUNT);
        let file = relay::lower(&text);
        let line = |offset| text[..usize::from(offset)].lines().count();
        (file.terms.len(), file.diagnostics.iter().map(|found| line(found.range.start())).collect::<Vec<_>>())
    };
    assert_eq!(read(""), (2 * COUNT, vec![]));
    assert_eq!(read(&format!("/*\n{}*/\n", lines(9 * COUNT).collect::<String>())), (2 * COUNT, vec![]));
    assert_eq!(read("  %a = exp(%nowhere);\n").1, [COUNT + 2]);
    assert_eq!(read("  %a = exp(%1;\n").1, [COUNT + 2]);
}
