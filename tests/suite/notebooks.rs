//! A notebook is one program, on the command line and in the editor.

use serde_json::{Value, json};

use crate::client::{Client, position, range};
use crate::support::{folder, run};

const IMPORT: &str = "from tvm.script import tirx as T\nN = 8";
/// It is out of bounds if `N` is less than 8.
const KERNEL: &str = "@T.prim_func(s_tir=True)
def fill(A: T.Buffer((N,), 'int32')):
    for i in range(8):
        A[i] = 0";
const COPY: &str = "@T.prim_func(s_tir=True)
def copy(A: T.Buffer((N,), 'int32'), B: T.Buffer((N,), 'int32')):
    for i in range(N):
        with T.sblock('b'):
            v = T.axis.spatial(N, i)
            B[v] = A[v]";

fn stored(cells: &[&str]) -> String {
    let cells: Vec<Value> = cells.iter().map(|source| json!({"cell_type": "code", "source": source})).collect();
    json!({ "cells": cells }).to_string()
}

/// The codes that `check` reports with a cell between the imports and the kernel.
fn reports_after(cell: &str) -> Vec<String> {
    let script = "N = 4\nif __name__ == '__main__':\n    N = 8\n";
    let files = [("n.ipynb", &*stored(&[IMPORT, cell, KERNEL])), ("small.py", "N = 4\n"), ("script.py", script)];
    let found: Vec<Value> =
        serde_json::from_str(&run(folder(&files).path(), "check n.ipynb --format json", "").stdout).unwrap();
    found.iter().map(|report| report["code"].as_str().unwrap().to_string()).collect()
}

#[test]
fn assignments_that_ipython_keeps_are_seen() {
    for cell in [
        "%%time\nN = 4",
        "\n%%capture out\n  N = 4",
        "%time N = 4",
        "    M = 2\n    N = 2 * M",
        "N = (12\n  % 8)",
        "N = (12\n%8)",
        "%run small.py",
        "!echo it's \\\n  (\nN = 4",
        "if N:\n    !ls\nN = 4",
        "text = \"\"\"\n%reset\n\"\"\"\npip install apache-tvm\nT.prim_func?\nN = 4",
    ] {
        assert_eq!(reports_after(cell), ["out-of-bounds"], "{cell}");
    }
}

#[test]
fn assignments_that_ipython_drops_or_hides_are_not_relied_on() {
    for cell in [
        "%%timeit\nN = 4",
        "%timeit -n 1 N = 4",
        "%%bash\nN=4",
        "%%writefile other.py\nN = 4",
        "N = 4\nN = %time 8",
        "N = 4\n%store -r N",
        "%run script.py",
        "%%capture\n%%bash\nN=4",
        "N = 4\n%prun N = 8",
        "N = 4\nx = %time N = 8",
        "N = 4\n%run -i absent.py",
        "sizes = [4]\n%timeit -n1 -r1 sizes.insert(0, 8)\nN = sizes[0]",
    ] {
        assert_eq!(reports_after(cell), [""; 0], "{cell}");
    }
}

#[test]
fn an_edit_leaves_the_magics_of_its_cell() {
    let before = stored(&[IMPORT, &format!("%load_ext autoreload\n{COPY}"), "%timeit copy"]);
    let project = folder(&[("n.ipynb", &before), ("steps.py", "sch.split(sch.get_loops('b')[0], [None, 4])")]);
    run(project.path(), "apply n.ipynb --schedule steps.py --write", "");
    let after: Value = serde_json::from_slice(&std::fs::read(project.path().join("n.ipynb")).unwrap()).unwrap();
    let cell = after["cells"][1]["source"].as_str().unwrap();
    assert!(cell.starts_with("%load_ext autoreload\nassert N % 4 == 0\n\n\n@T.prim_func"), "{cell}");
    assert!(cell.contains("T.grid(N // 4, 4)") && cell.ends_with("B[v] = A[v]"), "{cell}");
    assert_eq!(after["cells"][2]["source"], "%timeit copy");
}

#[test]
fn an_assert_stays_in_the_cell_of_its_definition() {
    let before = stored(&[&format!("{IMPORT}\nassert N > 0\n# the end"), &format!("%%time\n{COPY}")]);
    let project = folder(&[("n.ipynb", &before), ("steps.py", "sch.split(sch.get_loops('b')[0], [None, 4])")]);
    let after: Value =
        serde_json::from_str(&run(project.path(), "apply n.ipynb --schedule steps.py", "").stdout).unwrap();
    assert!(after["cells"][1]["source"].as_str().unwrap().starts_with("%%time\nassert N % 4 == 0\n"), "{after}");
}

#[test]
fn migration_lists_the_code_of_a_magic_that_it_cannot_rewrite() {
    let project =
        folder(&[("n.ipynb", &stored(&["from tvm import tir", "%timeit len([])", "%timeit tir.Schedule(f)"]))]);
    let outcome = run(project.path(), "migrate n.ipynb", "");
    assert!(outcome.status == 1 && outcome.stderr.contains("cell 3:1:1") && !outcome.stderr.contains("cell 2"));
}

#[test]
fn the_cause_of_an_unknown_value_is_placed_in_its_cell() {
    let project = folder(&[("n.ipynb", &stored(&[IMPORT, "import os\nN = len(os.sep)", KERNEL]))]);
    let outcome = run(project.path(), "check n.ipynb --statistics", "");
    assert!((outcome.stdout + &outcome.stderr).contains("line 2 of code cell 2"));
}

fn cell(number: usize) -> String {
    format!("vscode-notebook-cell://ssh-remote%2Bhost/n.ipynb#{number}")
}

fn item(number: usize, text: &str) -> Value {
    json!({"uri": cell(number), "languageId": "python", "version": 0, "text": text})
}

fn opened(uri: &str, cells: &[&str]) -> Client {
    let edits = json!({"workspaceEdit": {"documentChanges": true}});
    let mut client = Client::start(json!({"textDocument": {"diagnostic": {}}, "workspace": edits}));
    assert!(client.capabilities["notebookDocumentSync"]["notebookSelector"].is_array());
    let listed: Vec<Value> = (0..cells.len()).map(|number| json!({"kind": 2, "document": cell(number)})).collect();
    let items: Vec<Value> = cells.iter().enumerate().map(|(number, text)| item(number, text)).collect();
    let notebook = json!({"uri": uri, "notebookType": "jupyter-notebook", "version": 0, "cells": listed});
    client.notify("notebookDocument/didOpen", json!({"notebookDocument": notebook, "cellTextDocuments": items}));
    client
}

fn change(client: &mut Client, cells: Value) {
    let params = json!({"notebookDocument": {"uri": "untitled:n.ipynb", "version": 1}, "change": {"cells": cells}});
    client.notify("notebookDocument/didChange", params);
}

fn ask(client: &mut Client, method: &str, number: usize, mut params: Value) -> Value {
    params["textDocument"] = json!({"uri": cell(number)});
    client.request(&format!("textDocument/{method}"), params)["result"].take()
}

/// The line of each report in a cell.
fn reported_lines(client: &mut Client, number: usize) -> Vec<Value> {
    let items = ask(client, "diagnostic", number, json!({}))["items"].take();
    items.as_array().unwrap().iter().map(|found| found["range"]["start"]["line"].clone()).collect()
}

#[test]
fn a_change_in_one_cell_is_seen_in_the_next() {
    let mut client = opened("untitled:n.ipynb", &[IMPORT, "%matplotlib inline", KERNEL]);
    assert_eq!(reported_lines(&mut client, 2), [0; 0]);
    let typed =
        json!({"document": {"uri": cell(0), "version": 1}, "changes": [{"range": range([1, 4], [1, 5]), "text": "4"}]});
    change(&mut client, json!({"textContent": [typed]}));
    assert_eq!(reported_lines(&mut client, 2), [3]);
    assert_eq!(reported_lines(&mut client, 0), [0; 0]);
    let array = json!({"start": 1, "deleteCount": 1, "cells": [{"kind": 2, "document": cell(3)}]});
    change(&mut client, json!({"structure": {"array": array, "didOpen": [item(3, "N *= 2")]}}));
    assert_eq!(reported_lines(&mut client, 2), [0; 0]);
}

#[test]
fn answers_count_from_their_own_cells() {
    let mut client = opened("untitled:n.ipynb", &[IMPORT, KERNEL, COPY]);
    let on_size = json!({"position": position([2, 19])});
    let definition = ask(&mut client, "definition", 2, on_size.clone());
    assert_eq!(definition, json!({"uri": cell(0), "range": range([1, 0], [1, 1])}));
    assert_eq!(ask(&mut client, "hover", 2, on_size)["range"], range([2, 19], [2, 20]));
    let symbols = ask(&mut client, "documentSymbol", 1, json!({}));
    assert_eq!(symbols.as_array().unwrap().iter().map(|own| &own["name"]).collect::<Vec<_>>(), ["fill"]);
    let renamed = ask(&mut client, "rename", 2, json!({"position": position([2, 19]), "newName": "SIZE"}));
    let changes = renamed["documentChanges"].as_array().unwrap();
    assert_eq!(changes.iter().map(|own| own["edits"].as_array().unwrap().len()).collect::<Vec<_>>(), [1, 1, 4]);
    let actions =
        ask(&mut client, "codeAction", 2, json!({"range": range([2, 8], [2, 8]), "context": {"diagnostics": []}}));
    let split = actions.as_array().unwrap().iter().find(|own| own["title"] == "split: split i by 4").unwrap();
    let [change] = &split["edit"]["documentChanges"].as_array().unwrap()[..] else { panic!("{split}") };
    assert_eq!(change["textDocument"]["uri"], cell(2));
    assert_eq!(change["edits"][0], json!({"range": range([0, 0], [0, 0]), "newText": "assert N % 4 == 0\n\n\n"}));
}

#[cfg(unix)]
#[test]
fn a_remote_notebook_has_the_imports_and_settings_of_its_folder() {
    let project = folder(&[("small.py", "N = 4\n"), ("tvmscript.toml", "rules.out-of-bounds = 'error'")]);
    let uri = format!("vscode-remote://ssh-remote%2Bhost{}/n.ipynb", project.path().display());
    let mut client = opened(&uri, &[IMPORT, "from small import N", KERNEL]);
    assert_eq!(ask(&mut client, "diagnostic", 2, json!({}))["items"][0]["severity"], 1);
}
