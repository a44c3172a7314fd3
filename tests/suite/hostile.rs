//! A stranger's folder runs nothing and leads nowhere else, and its text stays text.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tower_lsp::lsp_types::Url;
use tvmscript_analyzer::internals::ide::hover::hover;

use crate::client::Client;
use crate::support::{BINARY, RELAY, analyse, example, folder, marked, run, run_with};

fn kernel(name: &str) -> String {
    format!("from tvm.script import tir as T\n@T.prim_func\ndef {name}():\n    T.evaluate(in_{name})\n")
}

/// To open one for reading is to wait for ever.
fn pipe(path: &Path) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    assert!(Command::new("mkfifo").arg(path).status().unwrap().success());
}

/// The project is in `project`. All that names a secret is outside it.
fn trap() -> tempfile::TempDir {
    let runs = "import os\nos.system('touch ran')\nopen('ran', 'w')\nexec(open('../outside/secret.py').read())\n";
    let folder = folder(&[
        ("outside/secret.py", &kernel("secret")),
        ("outside/secret.toml", "[tool.tvmscript]\nsecret = 1\n"),
        ("outside/patterns", "*.py\n"),
        ("project/own.py", &format!("{}{runs}def test_it():\n    os.system('touch ran')\n", kernel("own"))),
        ("project/conftest.py", runs),
        ("project/pipes/model.relay", RELAY),
        ("project/pipes/inner.py", &kernel("inner")),
    ]);
    let project = folder.path().join("project");
    for (target, link) in [
        ("../outside/secret.py", "file.py"),
        ("../outside", "folder"),
        ("../outside", ".venv"),
        ("../outside/secret.toml", "pyproject.toml"),
        ("../outside/patterns", ".gitignore"),
        (".", "loop"),
        ("itself.py", "itself.py"),
    ] {
        symlink(target, project.join(link)).unwrap();
    }
    for name in
        ["model.py", "pyproject.toml", "requirements.txt", ".gitignore", ".ignore", ".git/HEAD", ".git/info/exclude"]
    {
        pipe(&project.join("pipes").join(name));
    }
    folder
}

#[test]
fn commands_stay_inside_a_folder() {
    let trap = trap();
    let project = trap.path().join("project");
    let checked = run(&project, "check", "");
    assert_eq!((checked.status, checked.stderr.as_str()), (1, "2 errors and 0 warnings in 4 files\n"));
    for command in ["check --fix", "test", "migrate . --write"] {
        let outcome = run(&project, command, "");
        assert!(!(outcome.stdout + &outcome.stderr).contains("secret"), "{command}");
    }
    assert_eq!(std::fs::read_to_string(trap.path().join("outside/secret.py")).unwrap(), kernel("secret"));
    assert!(!project.join("ran").exists());

    symlink("../outside/secret.toml", project.join("tvmscript.toml")).unwrap();
    let outcome = run(&project, "check own.py", "");
    assert!(outcome.status == 2 && outcome.stderr.ends_with("a link that leaves its folder\n"), "{}", outcome.stderr);
}

#[test]
fn the_server_stays_inside_a_folder() {
    let trap = trap();
    let uri = |name: &str| Url::from_file_path(trap.path().join("project").join(name)).unwrap();
    let mut client = Client::initialized(json!({"capabilities": {}, "rootUri": uri("")}));
    let document = json!({"uri": uri("pipes/new.py"), "languageId": "python", "version": 0, "text": kernel("new")});
    client.notify("textDocument/didOpen", json!({"textDocument": document}));
    assert_eq!(client.pushed().len(), 1);
    let found = client.request("workspace/symbol", json!({"query": ""}))["result"].take();
    assert_eq!(
        found.as_array().unwrap().iter().map(|symbol| &symbol["name"]).collect::<Vec<_>>(),
        ["new", "own", "inner"]
    );
    assert_eq!(client.unread, [] as [Value; 0]);
}

#[test]
fn a_folder_is_searched_as_git_sees_it() {
    let names =
        ["a/kept.py", "a/made_1.py", "a/made_2.py", "a/build/b.py", "a/.hidden/c.py", "a/local.py", "a/own/made_3.py"];
    let (text, mut files) =
        (kernel("f"), vec![(".gitignore", "made_*\n/a/build/\n"), ("a/.gitignore", "!made_2.py\n")]);
    files.extend([(".git/info/exclude", "local.py\n"), ("a/own/.git/HEAD", "")]);
    files.extend(names.map(|name| (name, text.as_str())));
    let folder = folder(&files);
    for command in ["check --format json", "check a --format json"] {
        let found: Vec<Value> = serde_json::from_str(&run(folder.path(), command, "").stdout).unwrap();
        assert_eq!(
            found.iter().map(|report| &report["path"]).collect::<Vec<_>>(),
            ["a/kept.py", "a/made_2.py", "a/own/made_3.py"]
        );
    }
}

#[test]
fn a_write_that_fails_halfway_leaves_the_original() {
    let text = example("graph.py") + &"# more\n".repeat(1000);
    let folder = folder(&[("a.py", &text)]);
    let limited = "trap '' XFSZ; ulimit -f 2; exec \"$0\" apply a.py --pipeline tidy --write";
    let output = Command::new("sh").args(["-c", limited, BINARY]).current_dir(&folder).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write it, so it is unchanged"), "{output:?}");
    assert_eq!(std::fs::read_to_string(folder.path().join("a.py")).unwrap(), text);
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);
}

/// It would clear the screen, turn the line around and start a command of GitHub's.
const STEERING: &str = "\u{1b}[2J\u{9b}2J\u{7}\u{202e}";

#[test]
fn no_message_steers_the_terminal_or_forges_a_line() {
    let name = format!("a{STEERING}\n::error::b.py");
    let quoted = format!("'{STEERING}\\r\\n::error::'");
    let function = |name: &str, tag: &str| {
        format!(
            "@T.prim_func\ndef {name}(A: T.Buffer((1,))):\n    with T.block('b'):\n        T.block_attr({{{quoted}: {tag}}})\n        A[1] = T.call_extern('float32', {quoted})  # {STEERING}\n"
        )
    };
    let text = format!(
        "from tvm.script import tir as T\n{}{}@T.prim_func\ndef bad(A: T.Buffer((1,), {quoted})):\n    pass\n\
        @pytest.mark.parametrize('x', [{quoted}])\ndef test_it(x):\n    tvm.ir.assert_structural_equal(one, two)\n\
        @pytest.mark.skip(reason={quoted})\ndef test_not():\n    pass\n",
        function("one", "1"),
        function("two", "2")
    );
    let folder = folder(&[(&name, &text), ("steps", &format!("sch.get_block({quoted})\n"))]);
    let [one, two, bad, none] = ["one", "two", "bad", "none"].map(|function| format!("a.py::{function}"));
    std::fs::write(folder.path().join("a.py"), &text).unwrap();
    let commands: [&[&str]; 11] = [
        &["check", "--statistics"],
        &["check", "--format", "github"],
        &["test", "-v"],
        &["migrate", ".", "--write", "--to", "0.19"],
        &["diff", &one, &two],
        &["print", &bad],
        &["print", &none],
        &["print", &name],
        &["run", &one],
        &["apply", &one, "--schedule", "steps"],
        &["apply", &one, "--pass", "RemoveNoOp", "--print-after-all", "--write"],
    ];
    for command in commands {
        let outcome = run_with(folder.path(), command, "");
        let shown = outcome.stdout + &outcome.stderr;
        let is_forged = shown.lines().any(|line| line.trim_start().starts_with("::error::"));
        assert!(!shown.is_empty() && !is_forged, "{command:?}: {shown}");
        assert!(!shown.contains(['\u{1b}', '\u{9b}', '\u{7}', '\u{202e}', '\r']), "{command:?}: {shown:?}");
    }
}

#[test]
fn annotations_and_sarif_quote_paths_and_messages() {
    let text = "from tvm.script import tir as T\n@T.prim_func\ndef f(A: T.Buffer((1,), '[a](b){0}%0A')):\n    pass\n";
    let folder = folder(&[("50%, a::b #1\n.py", text)]);
    let github = run(folder.path(), "check --format github", "").stdout;
    assert!(github.starts_with("::error file=50%25%2C a%3A%3Ab #1%0A.py,line=3,"), "{github}");
    assert!(github.contains("[a](b){0}%250A") && github.lines().count() == 1, "{github}");
    let sarif: Value = serde_json::from_str(&run(folder.path(), "check --format sarif", "").stdout).unwrap();
    let result = &sarif["runs"][0]["results"][0];
    assert!(result["message"]["text"].as_str().unwrap().contains(r"\[a\](b){{0}}%0A"), "{result}");
    assert_eq!(
        result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"],
        "50%25%2C%20a%3A%3Ab%20%231%0A.py"
    );
}

#[test]
fn hover_and_notifications_make_no_link_of_the_users_text() {
    let (text, offset) =
        marked("@T.prim_func\ndef f():\n    for $i in T.thread_binding(2, '``` [a](b)'):\n        T.evaluate(i)\n");
    let markdown = hover(&analyse(&text), offset).unwrap().markdown();
    let (code, note) = markdown.strip_prefix("````python\n").unwrap().split_once("\n````\n").unwrap();
    assert!(code.contains("``` [a](b)") && !note.contains('['), "{markdown}");

    let folder = folder(&[("tvmscript.toml", "'[a](b)' = 1\n")]);
    let (mut client, uri) = (Client::start(json!({})), Url::from_file_path(folder.path().join("a.py")).unwrap());
    client.notify(
        "textDocument/didOpen",
        json!({"textDocument": {"uri": uri, "languageId": "python", "version": 0, "text": ""}}),
    );
    let shown = client.wait_for(|message| message["method"] == "window/showMessage");
    assert!(shown["params"]["message"].as_str().unwrap().contains("`[a] (b)`"), "{shown}");
}
