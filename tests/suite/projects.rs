//! Imports and factories across files, on the command line and in the editor.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;
use tower_lsp::lsp_types::Url;

use crate::client::{Client, position, range};
use crate::support::{folder, run};

const SIZES: &str = "__all__ = ['WIDTH']\nWIDTH = 8\n\ndef other(WIDTH):\n    return WIDTH\n";
const KERNELS: &str = "from tvm.script import tirx as T
from . import WIDTH

def make(rows, dtype='int32'):
    @T.prim_func(s_tir=True)
    def fill(A: T.Buffer((rows, WIDTH), dtype)):
        for i, j in T.grid(4, 8):
            A[i, j] = T.cast(1, dtype)
    return fill
";
const MODEL: &str = "import lib.sizes
from lib import WIDTH as W
from lib.kernels import make

large = make(W)
print(f'{lib.sizes}', lib.sizes.WIDTH, W)
";

fn project(extra: &[(&str, &str)]) -> TempDir {
    let own = [
        ("lib/__init__.py", "from .sizes import *\n"),
        ("lib/sizes.py", SIZES),
        ("lib/kernels.py", KERNELS),
        ("model.py", MODEL),
    ];
    folder(&[&own, extra].concat())
}

/// Each report as `path:line code`.
fn reports(project: &Path, arguments: &str) -> Vec<String> {
    let outcome = run(project, &format!("check {arguments} --format json"), "");
    let found: Vec<Value> = serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{}", outcome.stderr));
    let shown =
        |own: &Value| format!("{}:{} {}", own["path"].as_str().unwrap(), own["line"], own["code"].as_str().unwrap());
    found.iter().map(|own| shown(own).replace('\\', "/")).collect()
}

#[test]
fn a_fault_is_reported_in_the_factory_and_names_its_call() {
    let project = project(&[("small.py", "from lib.kernels import make\nsmall = make(3)\n")]);
    assert_eq!(reports(project.path(), "lib model.py"), [""; 0]);
    assert_eq!(reports(project.path(), "."), ["lib/kernels.py:8 out-of-bounds"]);
    assert!(run(project.path(), "check .", "").stdout.contains("small.py:2:"));
    assert_eq!(reports(project.path(), "small.py"), ["small.py:2 out-of-bounds"]);
}

#[test]
fn values_come_from_bind_an_example_or_a_variable() {
    let project = project(&[("lib/shown.py", &format!("{KERNELS}# tvmscript: example make(2, 'int8')\n"))]);
    assert_eq!(reports(project.path(), "lib/kernels.py --bind rows=3"), ["lib/kernels.py:8 out-of-bounds"]);
    assert_eq!(reports(project.path(), "lib/shown.py"), ["lib/shown.py:8 out-of-bounds"]);
    for (target, buffer) in [
        ("model.py::large", "(8, 8), \"int32\""),
        ("lib/shown.py::make", "(2, 8), \"int8\""),
        ("lib/shown.py::make --bind rows=6", "(6, 8), \"int32\""),
        ("lib/kernels.py::make --bind rows=5 --bind dtype='float16'", "(5, 8), \"float16\""),
    ] {
        let printed = run(project.path(), &format!("print {target}"), "");
        assert!(printed.stdout.contains(buffer), "{target}: {}{}", printed.stdout, printed.stderr);
    }
    assert!(run(project.path(), "check lib --bind colums=3", "").stderr.contains("no factory has such a parameter"));
}

#[test]
fn an_installed_package_is_read_and_the_settings_stay_inside_the_project() {
    let kernel = KERNELS.replace("from . import", "from vendor import") + "make(4)\n";
    let installed = folder(&[("k.py", &kernel), (".venv/lib/python3.11/site-packages/vendor.py", "WIDTH = 7")]);
    let listed =
        folder(&[("k.py", &kernel), ("third/vendor.py", "WIDTH = 7"), ("tvmscript.toml", "python-path = ['third']")]);
    for project in [installed, listed] {
        assert_eq!(reports(project.path(), "k.py"), ["k.py:8 out-of-bounds"]);
    }
    for setting in ["python-path = ['../third']", "interpreter = '/usr/bin/python3'"] {
        let outer = folder(&[("own/k.py", &kernel), ("third/vendor.py", "WIDTH = 7"), ("own/tvmscript.toml", setting)]);
        let outcome = run(outer.path(), "check own/k.py", "");
        assert!(outcome.status == 2 && !outcome.stdout.contains("out-of-bounds"), "{setting}");
    }
}

#[test]
fn only_tvmscript_in_another_encoding_fails_a_folder() {
    let project = project(&[]);
    std::fs::write(project.path().join("plain.py"), b"# caf\xe9\n").unwrap();
    assert!(!run(project.path(), "check .", "").stderr.contains("UTF-8"));
    assert!(run(project.path(), "check plain.py", "").stderr.contains("UTF-8"));
    std::fs::write(project.path().join("plain.py"), [b"# caf\xe9\n", KERNELS.as_bytes()].concat()).unwrap();
    assert!(run(project.path(), "check .", "").stderr.contains("UTF-8"));
}

struct Editor {
    client: Client,
    project: TempDir,
}

impl Editor {
    fn with(extra: &[(&str, &str)], open: &[&str]) -> Editor {
        let project = project(extra);
        let root = Url::from_file_path(project.path().canonicalize().unwrap()).unwrap();
        let client =
            Client::initialized(json!({"rootUri": root, "capabilities": {"textDocument": {"diagnostic": {}}}}));
        let mut editor = Editor { client, project };
        for name in open {
            let text = std::fs::read_to_string(editor.project.path().join(name)).unwrap();
            let document = json!({"uri": editor.uri(name), "languageId": "python", "version": 0, "text": text});
            editor.client.notify("textDocument/didOpen", json!({"textDocument": document}));
        }
        editor
    }

    fn uri(&self, name: &str) -> String {
        Url::from_file_path(self.project.path().canonicalize().unwrap().join(name)).unwrap().into()
    }

    fn ask(&mut self, method: &str, name: &str, mut params: Value) -> Value {
        params["textDocument"] = json!({"uri": self.uri(name)});
        self.client.request(&format!("textDocument/{method}"), params)
    }

    fn report_count(&mut self, name: &str) -> usize {
        self.ask("diagnostic", name, json!({}))["result"]["items"].as_array().unwrap().len()
    }

    fn short(&self, uri: &str, edit: &Value) -> String {
        let start = &edit["range"]["start"];
        format!("{}:{}:{}", uri.rsplit('/').next().unwrap(), start["line"], start["character"])
    }

    /// The places that renaming `WIDTH` in the kernel would change, or why it is refused.
    fn rename_width(&mut self, new: &str) -> Result<Vec<String>, String> {
        let mut answer = self.ask("rename", "lib/kernels.py", json!({"position": position(ON_WIDTH), "newName": new}));
        if let Some(message) = answer["error"]["message"].as_str() {
            return Err(message.into());
        }
        let changes: BTreeMap<String, Vec<Value>> = serde_json::from_value(answer["result"]["changes"].take()).unwrap();
        Ok(changes.iter().flat_map(|(uri, edits)| edits.iter().map(|edit| self.short(uri, edit))).collect())
    }
}

const ON_WIDTH: [u32; 2] = [5, 33];

#[test]
fn a_change_to_one_file_updates_those_that_read_it() {
    let mut editor = Editor::with(&[], &["lib/kernels.py", "lib/sizes.py"]);
    assert_eq!(editor.report_count("lib/kernels.py"), 0);
    let document = json!({"uri": editor.uri("lib/sizes.py"), "version": 1});
    let typed = json!({"range": range([1, 8], [1, 9]), "text": "7"});
    editor.client.notify("textDocument/didChange", json!({"textDocument": document, "contentChanges": [typed]}));
    assert_eq!(editor.report_count("lib/kernels.py"), 1);
    editor.client.notify("textDocument/didClose", json!({"textDocument": document}));
    assert_eq!(editor.report_count("lib/kernels.py"), 0);
    std::fs::write(editor.project.path().join("lib/sizes.py"), "WIDTH = 6\n").unwrap();
    editor.client.notify("workspace/didChangeWatchedFiles", json!({"changes": []}));
    assert_eq!(editor.report_count("lib/kernels.py"), 1);
}

#[test]
fn definition_hover_and_references_cross_files() {
    let mut editor = Editor::with(&[], &["lib/kernels.py", "model.py"]);
    let at = json!({"position": position(ON_WIDTH), "context": {"includeDeclaration": false}});
    let definition = editor.ask("definition", "lib/kernels.py", at.clone())["result"].take();
    assert_eq!(definition, json!({"uri": editor.uri("lib/sizes.py"), "range": range([1, 0], [1, 5])}));
    let factory = editor.ask("definition", "model.py", json!({"position": position([4, 9])}))["result"].take();
    assert_eq!(factory["range"], range([3, 4], [3, 8]));
    let hover = editor.ask("hover", "lib/kernels.py", at.clone())["result"]["contents"]["value"].take();
    assert!(hover.as_str().unwrap().contains('8'), "{hover}");
    let found = editor.ask("references", "lib/kernels.py", at)["result"].take();
    let found: Vec<String> =
        found.as_array().unwrap().iter().map(|own| editor.short(own["uri"].as_str().unwrap(), own)).collect();
    let in_model = ["model.py:1:16", "model.py:1:25", "model.py:4:13", "model.py:5:32", "model.py:5:39"];
    assert_eq!(found, [&["kernels.py:1:14", "kernels.py:5:32", "sizes.py:0:12"][..], &in_model].concat());
}

#[test]
fn a_rename_reaches_every_file_and_leaves_namesakes() {
    let mut editor = Editor::with(&[("unrelated.py", "WIDTH = 3\nprint(WIDTH)\n")], &["lib/kernels.py"]);
    let places =
        ["kernels.py:1:14", "kernels.py:5:32", "sizes.py:0:12", "sizes.py:1:0", "model.py:1:16", "model.py:5:32"];
    assert_eq!(editor.rename_width("COLUMNS").unwrap(), places);
    for (new, reason) in [
        ("rows", "in use already"),
        ("other", "line 4 of sizes.py"),
        ("_WIDTH", "import *"),
        ("2x", "not a Python name"),
    ] {
        assert!(editor.rename_width(new).unwrap_err().contains(reason), "{new}");
    }
}

#[test]
fn a_rename_reaches_tests_that_import_from_the_root_and_lines_that_hold_more_than_an_import() {
    let test = "import os; from lib import WIDTH; print(WIDTH)\n";
    let places = Editor::with(&[("tests/a.py", test)], &["lib/kernels.py"]).rename_width("COLUMNS").unwrap();
    assert!(places.ends_with(&["a.py:0:27".into(), "a.py:0:40".into()]), "{places:?}");
}

#[test]
fn a_rename_is_refused_where_a_use_could_be_missed() {
    let notebook = json!({"cells": [{"cell_type": "code", "source": "from lib import WIDTH"}]}).to_string();
    for (name, text) in [
        ("a.py", "from lib import sizes\nprint(getattr(sizes, 'WIDTH'))\n"),
        ("a.py", "from lib import sizes\nalias = sizes\nprint(alias.WIDTH)\n"),
        ("a.py", "try:\n    from lib import WIDTH\nexcept ImportError:\n    WIDTH = 4\n"),
        ("a.py", "from lib import WIDTH\nf = lambda WIDTH=WIDTH: WIDTH\n"),
        ("a.py", "from lib import WIDTH\nclass Sizes: WIDTH = 3\n"),
        ("a.py", "from lib import WIDTH\nprint(eval('WIDTH + 1'))\n"),
        ("a.py", "from lib import WIDTH\nfrom math import *\n"),
        ("a.py", "from lib import sizes\nsizes.COLUMNS = 3\n"),
        ("a.py", "from unittest import mock\nmock.patch('lib.sizes.WIDTH', 4)\n"),
        ("a.py", "import importlib\nimportlib.import_module('lib.sizes').WIDTH\n"),
        ("a.py", "from elsewhere import WIDTH\n"),
        ("a.ipynb", &notebook),
    ] {
        let refusal = Editor::with(&[(name, text)], &["lib/kernels.py"]).rename_width("COLUMNS");
        assert!(refusal.as_ref().is_err_and(|why| why.contains(name)), "{text}: {refusal:?}");
    }
}

#[test]
fn a_function_of_a_module_is_not_renamed_under_its_importers() {
    let module = "@I.ir_module\nclass Net:\n    @T.prim_func\n    def step():\n        T.evaluate(0)\n";
    let mut editor = Editor::with(&[("net.py", module), ("use.py", "from net import Net\nNet['step']\n")], &["net.py"]);
    let answer = editor.ask("rename", "net.py", json!({"position": position([3, 9]), "newName": "run"}));
    assert!(answer["error"]["message"].as_str().unwrap().contains("line 2 of use.py"), "{answer}");
}

#[test]
fn the_lens_shows_the_instance_in_use_and_picks_another() {
    let mut editor = Editor::with(&[("lib/two.py", &format!("{KERNELS}make(4)\nmake(6, 'int8')\n"))], &["lib/two.py"]);
    let lens = |editor: &mut Editor| editor.ask("codeLens", "lib/two.py", json!({}))["result"][0]["command"].take();
    let first = lens(&mut editor);
    assert!(first["title"].as_str().unwrap().contains("make(rows=4, dtype='int32')"), "{first}");
    let arguments = json!([first["arguments"][0], "make(rows=6, dtype='int8')"]);
    editor.client.ask("workspace/executeCommand", json!({"command": first["command"], "arguments": arguments}));
    editor.client.wait_for(|message| message["method"] == "workspace/diagnostic/refresh");
    assert!(lens(&mut editor)["title"].as_str().unwrap().contains("rows=6"));
    let hover =
        editor.ask("hover", "lib/two.py", json!({"position": position([7, 12])}))["result"]["contents"]["value"].take();
    assert!(hover.as_str().unwrap().contains("(6, 8), \"int8\""), "{hover}");
}
