//! The call hierarchy and workspace symbols, through the server.

use serde_json::{Value, json};
use tower_lsp::lsp_types::Url;

use crate::client::{Client, URI, position, range};

const MODULE: &str = r#"@I.ir_module
class Module:
    @T.prim_func(s_tir=True)
    def copy(A: T.Buffer((8,)), B: T.Buffer((8,))):
        B[0] = A[0]

    @R.function
    def twice(x: R.Tensor((8,), "float32")) -> R.Tensor((8,), "float32"):
        cls = Module
        a = R.call_tir(cls.copy, (x,), out_ty=R.Tensor((8,), "float32"))
        b = R.call_tir(cls.copy, (a,), out_ty=R.Tensor((8,), "float32"))
        return b

    @R.function
    def main(x: R.Tensor((8,), "float32")):
        copy = Module.twice(x)
        return copy
"#;

#[test]
fn call_hierarchy() {
    let mut client = Client::start(json!({}));
    client.open(MODULE);
    let mut prepare = |at| {
        let params = json!({"textDocument": {"uri": URI}, "position": position(at)});
        client.request("textDocument/prepareCallHierarchy", params)["result"][0].clone()
    };
    let (copy, twice) = (prepare([9, 28]), prepare([7, 9]));
    assert_eq!(prepare([15, 9]), Value::Null);
    assert_eq!(copy["selectionRange"], range([3, 8], [3, 12]));
    let mut calls = |direction: &str, end: &str, item: &Value| -> Vec<Value> {
        let found = client.request(&format!("callHierarchy/{direction}Calls"), json!({"item": item}));
        found["result"].as_array().unwrap().iter().map(|call| json!([call[end]["name"], call["fromRanges"]])).collect()
    };
    let sites = [range([9, 27], [9, 31]), range([10, 27], [10, 31])];
    assert_eq!(calls("incoming", "from", &copy), [json!(["twice", sites])]);
    assert_eq!(calls("outgoing", "to", &twice), [json!(["copy", sites])]);
    assert_eq!(calls("incoming", "from", &twice), [json!(["main", [range([15, 22], [15, 27])]])]);
    assert!(calls("outgoing", "to", &copy).is_empty());
}

#[test]
fn workspace_symbols() {
    let folder = tempfile::tempdir().unwrap();
    let kernel = |name: &str| format!("@T.prim_func\ndef {name}():\n    T.evaluate(0)\n");
    let write = |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    std::fs::create_dir(folder.path().join(".git")).unwrap();
    write(".gitignore", "built.py\n");
    write("built.py", &kernel("copy_ignored"));
    write("edited.py", &kernel("copy_saved"));
    write("module.py", MODULE);
    write("plain.py", "@cache\ndef copy_plain():\n    pass\n");
    write("wide.py", &(0..300).map(|index| kernel(&format!("k{index}"))).collect::<String>());

    let mut client = Client::start(json!({}));
    let uri = |name: &str| Url::from_file_path(folder.path().join(name)).unwrap();
    let folders = json!([{"uri": uri(""), "name": "project"}]);
    client.notify("workspace/didChangeWorkspaceFolders", json!({"event": {"added": folders, "removed": []}}));
    let edited = json!({"uri": uri("edited.py"), "languageId": "python", "version": 0, "text": kernel("copy_typed")});
    client.notify("textDocument/didOpen", json!({"textDocument": edited}));
    let search = |client: &mut Client, query: &str| -> Vec<Value> {
        serde_json::from_value(client.request("workspace/symbol", json!({"query": query}))["result"].take()).unwrap()
    };
    let found = search(&mut client, "CPy");
    assert_eq!(found.iter().map(|symbol| &symbol["name"]).collect::<Vec<_>>(), ["copy_typed", "copy"]);
    assert_eq!(found[1]["containerName"], "Module");
    assert_eq!(found[1]["location"], json!({"uri": uri("module.py"), "range": range([3, 8], [3, 12])}));
    assert_eq!(search(&mut client, "module")[0]["kind"], 2);
    assert_eq!(search(&mut client, "").len(), 256);
    client.notify("workspace/didChangeWorkspaceFolders", json!({"event": {"added": [], "removed": folders}}));
    assert_eq!(search(&mut client, "").len(), 1);
}
