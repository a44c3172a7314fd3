//! The language features in the protocol's terms, against the real binary.

use serde_json::{Value, json};

use crate::client::{Client, URI, position, range};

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
