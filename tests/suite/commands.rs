//! The server's commands and the shell completions, against the real binary.

use std::process::Command;

use serde_json::{Value, json};

use crate::client::{Client, URI, position};
use crate::support::{BINARY, example, root};

const IN_MAIN: [u32; 2] = [18, 12];
const IN_MATMUL: [u32; 2] = [13, 8];

fn opened(name: &str) -> Client {
    let mut client = Client::start(json!({"workspace": {"workspaceEdit": {"documentChanges": true}}}));
    client.open(&example(name));
    client
}

/// The response to a command for a place in the text as it was opened.
fn execute(client: &mut Client, name: &str, at: [u32; 2], argument: Option<&str>) -> Value {
    let mut arguments = vec![json!({"uri": URI, "version": 0, "position": position(at)})];
    arguments.extend(argument.map(Value::from));
    client.request("workspace/executeCommand", json!({"command": format!("tvmscript.{name}"), "arguments": arguments}))
}

fn command_line(arguments: &[&str]) -> String {
    let output = Command::new(BINARY).args(arguments).current_dir(root()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// An ASCII text after the edits of a preview.
fn edited(mut text: String, preview: &Value) -> String {
    for edit in preview["edit"]["documentChanges"][0]["edits"].as_array().unwrap().iter().rev() {
        let [start, end] = ["start", "end"].map(|side| {
            let [line, column] = ["line", "character"].map(|key| edit["range"][side][key].as_u64().unwrap() as usize);
            text.split_inclusive('\n').take(line).map(str::len).sum::<usize>() + column
        });
        text.replace_range(start..end, edit["newText"].as_str().unwrap());
    }
    text
}

#[track_caller]
fn assert_refused(response: Value, reason: &str) {
    assert!(response["error"]["message"].as_str().is_some_and(|message| message.contains(reason)), "{response}");
}

#[test]
fn an_action_that_asks_goes_only_to_a_client_that_can() {
    let asked = |capabilities: Value| {
        let mut client = Client::start(capabilities);
        client.open(&example("matmul.py"));
        client.actions(IN_MATMUL).into_iter().find(|action| action["title"] == "split: split i by…")
    };
    assert_eq!(asked(json!({})), None);
    let command = asked(json!({"experimental": {"commands": ["tvmscript.applySchedule"]}})).unwrap()["command"].take();
    assert_eq!(command["command"], "tvmscript.applySchedule");
    let script = command["arguments"][0].as_str().unwrap().replace("<factor>", "10");
    let preview = execute(&mut opened("matmul.py"), "previewSchedule", IN_MATMUL, Some(&script))["result"].take();
    assert!(preview["text"].as_str().unwrap().contains("T.grid(M // 10, 10, 32, 64)"), "{preview}");
}

#[test]
fn the_steps_that_were_applied_are_exported() {
    let mut client = opened("matmul.py");
    assert_refused(execute(&mut client, "printSchedule", IN_MATMUL, None), "no schedule step has led to `matmul`");
    let mut preview = |script| execute(&mut client, "previewSchedule", IN_MATMUL, Some(script))["result"].take();
    let applied = preview("sch.split(sch.get_loops('product')[1], [4, 8])");
    preview("sch.unroll(sch.get_loops('product')[2])");
    client.open(applied["text"].as_str().unwrap());
    let expected = "def apply_trace(sch):
    b0 = sch.get_sblock(name=\"product\", func_name=\"main\")
    l1, l2, l3 = sch.get_loops(block=b0)
    l4, l5 = sch.split(loop=l2, factors=[4, 8])\n";
    assert_eq!(execute(&mut client, "printSchedule", IN_MATMUL, None)["result"], expected);
    let json = execute(&mut client, "printSchedule", IN_MATMUL, Some("json"))["result"].take();
    assert!(json.as_str().unwrap().contains(r#"["Split",["l2",4,8],[true,false],["l4","l5"]]"#), "{json}");
}

#[test]
fn every_pass_is_listed_with_the_useful_ones_first() {
    let listed = execute(&mut opened("graph.py"), "listPasses", IN_MAIN, None)["result"].take();
    let listed = listed.as_array().unwrap();
    assert_eq!(listed.len(), tvmscript_analyzer::internals::passes::ALL.len());
    assert!(listed.is_sorted_by_key(|pass| pass["effect"].is_null()));
    let lift = listed.iter().find(|pass| pass["name"] == "relax.LambdaLift").unwrap();
    assert_eq!(lift["effect"], "lift layer to main_layer");
}

#[test]
fn a_previewed_pass_agrees_with_its_edit_and_the_command_line() {
    let preview = execute(&mut opened("graph.py"), "previewPass", IN_MAIN, Some("relax.LambdaLift"))["result"].take();
    assert_eq!(preview["text"], command_line(&["apply", "examples/graph.py", "--pass", "LambdaLift"]));
    assert_eq!(preview["text"], edited(example("graph.py"), &preview));
    assert_eq!(preview["edit"]["documentChanges"][0]["textDocument"], json!({"uri": URI, "version": 0}));
}

#[test]
fn a_previewed_schedule_agrees_with_its_edit_and_the_command_line() {
    let script = example("tile.py");
    let preview = execute(&mut opened("matmul.py"), "previewSchedule", IN_MATMUL, Some(&script))["result"].take();
    assert_eq!(preview["text"], command_line(&["apply", "examples/matmul.py", "--schedule", "examples/tile.py"]));
    assert_eq!(preview["text"], edited(example("matmul.py"), &preview));
}

#[test]
fn a_step_that_changes_nothing_has_no_preview() {
    let response = execute(&mut opened("matmul.py"), "previewSchedule", IN_MATMUL, Some("sch.get_sblock('product')"));
    assert_eq!(response.get("result"), Some(&Value::Null), "{response}");
}

#[test]
fn the_inferred_definition_is_what_the_command_line_prints() {
    for (name, at) in [("graph.py", IN_MAIN), ("matmul.py", IN_MATMUL)] {
        let printed = command_line(&["print", &format!("examples/{name}")]);
        assert_eq!(execute(&mut opened(name), "printInferred", at, None)["result"], printed);
    }
}

#[test]
fn refusals_say_why_and_where() {
    let mut client = opened("matmul.py");
    assert_refused(execute(&mut client, "printInferred", [0, 0], None), "not in a TVMScript definition");
    assert_refused(execute(&mut client, "previewPass", IN_MATMUL, Some("LambdaLif")), "did you mean `LambdaLift`?");
    assert_refused(execute(&mut client, "previewPass", IN_MATMUL, Some("1 +")), "is not a call");
    assert_refused(execute(&mut client, "previewPass", IN_MATMUL, None), "unknown command or arguments");
    let script = "# é\nsch.get_sblock('missing')";
    assert_refused(execute(&mut client, "previewSchedule", IN_MATMUL, Some(script)), "at line 2 of the schedule");
    client.open(&example("graph.py").replace("R.exp", "R.exq"));
    assert_refused(execute(&mut client, "printInferred", IN_MAIN, None), "(line 19)");
}

#[test]
fn a_cursor_in_an_older_text_is_refused() {
    let mut client = opened("graph.py");
    client.change([0, 0], [0, 0], "\n");
    assert_refused(execute(&mut client, "previewPass", IN_MAIN, Some("LambdaLift")), "the file has changed");
}

#[test]
fn completion_scripts_know_the_options() {
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        assert!(command_line(&["completions", shell]).contains("deny-warnings"), "{shell}");
    }
}
