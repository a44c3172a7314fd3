//! The language features in the protocol's terms, against the real binary.

use serde_json::{Value, json};

use crate::client::{Client, URI, position, range};
use crate::support::example;

const GRAPH: &str = "@R.function
def f(x: R.Tensor((2,), 'int8')):
    '😀'; y = R.add(x, x)
    return y
";

fn opened(capabilities: Value, text: &str) -> Client {
    let mut client = Client::start(capabilities);
    client.open(text);
    client
}

fn ask(client: &mut Client, method: &str, at: [u32; 2], mut params: Value) -> Value {
    (params["textDocument"], params["position"]) = (json!({"uri": URI}), position(at));
    let mut response = client.request(&format!("textDocument/{method}"), params);
    if response["error"].is_null() { response["result"].take() } else { response["error"]["message"].take() }
}

#[test]
fn navigation_and_rename() {
    let mut client = opened(json!({"workspace": {"workspaceEdit": {"documentChanges": true}}}), GRAPH);
    let (bound, used) = (range([2, 10], [2, 11]), range([3, 11], [3, 12]));
    assert_eq!(ask(&mut client, "definition", [3, 12], json!({})), json!({"uri": URI, "range": bound}));
    let without_definition = json!({"context": {"includeDeclaration": false}});
    assert_eq!(ask(&mut client, "references", [2, 10], without_definition), json!([{"uri": URI, "range": used}]));
    let highlights = json!([{"range": bound, "kind": 3}, {"range": used, "kind": 2}]);
    assert_eq!(ask(&mut client, "documentHighlight", [3, 11], json!({})), highlights);
    assert_eq!(ask(&mut client, "prepareRename", [3, 11], json!({})), used);
    assert_eq!(ask(&mut client, "prepareRename", [0, 1], json!({})), Value::Null);
    let edits = json!([{"range": bound, "newText": "z"}, {"range": used, "newText": "z"}]);
    assert_eq!(
        ask(&mut client, "rename", [3, 11], json!({"newName": "z"}))["documentChanges"],
        json!([{"textDocument": {"uri": URI, "version": 0}, "edits": edits}])
    );
    let refusal = "cannot rename `y`: it would hide the Python name `R` that line 1 uses";
    assert_eq!(ask(&mut client, "rename", [3, 11], json!({"newName": "R"})), refusal);
}

#[test]
fn completion_signatures_hints_and_symbols() {
    let document = json!({"completion": {"completionItem": {"snippetSupport": true}},
                          "documentSymbol": {"hierarchicalDocumentSymbolSupport": true}});
    let (mut rich, mut plain) = (opened(json!({"textDocument": document}), GRAPH), opened(json!({}), GRAPH));
    let count = |client| ask(client, "completion", [3, 4], json!({}))["items"].as_array().unwrap().len();
    assert_eq!([&mut rich, &mut plain].map(count), [3, 2]);
    let members = ask(&mut rich, "completion", [2, 18], json!({}));
    let add = members["items"].as_array().unwrap().iter().find(|item| item["label"] == "add").unwrap();
    assert_eq!(add["textEdit"], json!({"range": range([2, 16], [2, 18]), "newText": "add"}));
    let help = ask(&mut rich, "signatureHelp", [2, 23], json!({}));
    assert_eq!((&help["signatures"][0]["label"], &help["activeParameter"]), (&json!("R.add(x1, x2)"), &json!(1)));
    let hints = ask(&mut rich, "inlayHint", [0, 0], json!({"range": range([0, 0], [9, 0])}));
    let annotation = json!({"range": range([2, 11], [2, 11]), "newText": ": R.Tensor((2,), dtype=\"int8\")"});
    assert_eq!(hints[0]["textEdits"], json!([annotation]));
    assert_eq!(ask(&mut rich, "documentSymbol", [0, 0], json!({}))[0]["selectionRange"], range([1, 4], [1, 5]));
    assert_eq!(ask(&mut plain, "documentSymbol", [0, 0], json!({}))[0]["location"]["range"], range([0, 0], [4, 0]));
}

#[test]
fn a_misspelling_has_a_quick_fix() {
    let fix = |old: &str, new: &str, at| {
        let actions = opened(json!({}), &GRAPH.replace("'😀'; y", "value").replace("n y", "n value").replace(old, new))
            .actions(at);
        actions.iter().map(|action| action["edit"]["changes"][URI].clone()).collect::<Vec<_>>()
    };
    let edit = |start, end, text| [json!([{"range": range(start, end), "newText": text}])];
    assert_eq!(fix("R.add", "R.multply", [2, 15]), edit([2, 14], [2, 21], "multiply"));
    assert_eq!(fix("n value", "n valeu", [3, 11]), edit([3, 11], [3, 16], "value"));
    assert_eq!(fix("'int8'", "'flaot32'", [1, 26]), edit([1, 24], [1, 33], "'float32'"));
    assert_eq!(fix("add(x, x)", "sum(x, axes=0)", [2, 22]), edit([2, 21], [2, 25], "axis"));
    assert_eq!(fix("R.add", "R.multply", [3, 4]), [] as [Value; 0]);
    let through_constant = format!("DTYPE = 'flaot32'\n{}", GRAPH.replace("'int8'", "DTYPE"));
    assert_eq!(opened(json!({}), &through_constant).actions([2, 26]), [] as [Value; 0]);
}

/// Each token's text with its modifier.
fn tokens(text: &str) -> Vec<String> {
    let mut client = opened(json!({}), text);
    let data: Vec<usize> =
        serde_json::from_value(ask(&mut client, "semanticTokens/full", [0, 0], json!({}))["data"].take()).unwrap();
    let (mut line, mut column) = (0, 0);
    let decode = |token: &[usize]| {
        (line, column) = (line + token[0], if token[0] == 0 { column + token[1] } else { token[1] });
        let modifier =
            &client.capabilities["semanticTokensProvider"]["legend"]["tokenModifiers"][token[4].ilog2() as usize];
        format!("{} {}", &text.lines().nth(line).unwrap()[column..column + token[2]], modifier.as_str().unwrap())
    };
    data.chunks(5).map(decode).collect()
}

#[test]
fn tokens_tell_the_roles_of_names() {
    let kernel = tokens(&example("matmul.py"));
    assert_eq!(kernel[..6], ["A buffer", "B buffer", "C buffer", "vi spatial", "vj spatial", "vk reduction"]);
    assert_eq!(kernel[kernel.len() - 3..], ["B buffer", "vk reduction", "vj spatial"]);
    let graph = tokens(&example("graph.py")).join(", ").replace(" dataflow", "");
    assert_eq!(graph, "n size, n size, n size, half, bias, half, half, unused, bias");
    let mut client = opened(json!({}), &example("matmul.py"));
    let line = ask(&mut client, "semanticTokens/range", [0, 0], json!({"range": range([17, 0], [18, 0])}));
    assert_eq!(line["data"], json!([17, 16, 1, 0, 1, 0, 2, 2, 1, 2, 0, 4, 2, 1, 2]));
    client.change([0, 0], [0, 0], &("#".repeat(1 << 18) + "\n"));
    assert_eq!(ask(&mut client, "semanticTokens/full", [0, 0], json!({})), Value::Null);
}

#[test]
fn folds_and_selections() {
    let mut client = opened(json!({}), &example("matmul.py"));
    let folds =
        [[12, 19], [13, 19], [14, 19], [16, 17]].map(|[start, end]| json!({"startLine": start, "endLine": end}));
    assert_eq!(ask(&mut client, "foldingRange", [0, 0], json!({})), json!(folds));
    let found = ask(&mut opened(json!({}), GRAPH), "selectionRange", [0, 0], json!({"positions": [position([2, 20])]}));
    let growing = std::iter::successors(found.get(0), |inner| inner.get("parent")).map(|step| step["range"].clone());
    let expected = [([2, 20], [2, 21]), ([2, 14], [2, 25]), ([2, 4], [2, 25]), ([1, 0], [4, 0]), ([0, 0], [4, 0])];
    assert_eq!(growing.collect::<Vec<_>>(), expected.map(|(start, end)| range(start, end)));
}

#[test]
fn a_file_without_tvmscript_gets_no_answers() {
    let mut client = opened(json!({}), "def f(x):\n    return abs(x)\n");
    let params = json!({"context": {"includeDeclaration": true, "triggerKind": 1, "isRetrigger": false},
                        "newName": "y", "positions": [position([1, 15])]});
    let methods = "definition references documentHighlight prepareRename rename completion signatureHelp \
                   semanticTokens/full foldingRange selectionRange";
    for method in methods.split(' ') {
        assert_eq!(ask(&mut client, method, [1, 15], params.clone()), Value::Null, "{method}");
    }
}

#[test]
fn settings_change_without_a_restart() {
    let text = "@T.prim_func\ndef f():\n    with T.block('b'):\n        T.evaluate(0)\n";
    let errors =
        |found: Vec<Value>| found.iter().filter(|found| found["message"].to_string().contains("is spelt")).count();
    let mut client = opened(json!({}), text);
    assert_eq!(errors(client.pushed()), 0);
    for (own, expected) in [(json!({"tvm-version": "0.27"}), 1), (json!({}), 0)] {
        client.notify("workspace/didChangeConfiguration", json!({"settings": {"tvmscript": own}}));
        assert_eq!(errors(client.pushed()), expected);
    }

    let folder = tempfile::tempdir().unwrap();
    let uri = tower_lsp::lsp_types::Url::from_file_path(folder.path().join("kernel.py")).unwrap();
    let mut client = Client::start(json!({}));
    client.notify(
        "textDocument/didOpen",
        json!({"textDocument": {"uri": uri, "languageId": "python", "version": 0, "text": text}}),
    );
    assert_eq!(errors(client.pushed()), 0);
    std::fs::write(folder.path().join("tvmscript.toml"), "tvm-version = '0.27'").unwrap();
    client.notify("workspace/didChangeWatchedFiles", json!({"changes": []}));
    assert_eq!(errors(client.pushed()), 1);

    let mut client = opened(json!({"textDocument": {"diagnostic": {}}}), text);
    client.notify("workspace/didChangeConfiguration", json!({"settings": {"tvmscript": {"tvm-version": "0.27"}}}));
    client.wait_for(|message| message["method"] == "workspace/diagnostic/refresh");
    assert_eq!(errors(client.pull()), 1);
}
