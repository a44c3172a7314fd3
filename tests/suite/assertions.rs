//! Tests in a user's file, as the editor shows them.

use serde_json::json;
use tvmscript_analyzer::internals::assertions;
use tvmscript_analyzer::internals::ide;
use tvmscript_analyzer::internals::text::{TextRange, apply_edits, size};

use crate::client::{Client, URI};
use crate::support::{analyse, example};

fn titles(text: &str) -> Vec<String> {
    ide::assertions::lenses(&assertions::run(&analyse(text), &|| true)).into_iter().map(|lens| lens.title).collect()
}

/// The text after the one fix for the one warning.
fn fixed(text: &str, title: &str) -> String {
    let analysis = analyse(text);
    let outcomes = assertions::run(&analysis, &|| true);
    let [warning] = &assertions::diagnostics(&analysis, &outcomes)[..] else { panic!("{:?}", titles(text)) };
    let [fix] = &ide::assertions::fixes(&analysis, &outcomes, warning.range)[..] else { panic!("no fix") };
    assert_eq!(fix.title, title);
    apply_edits(text, &fix.edits)
}

#[test]
fn updating_restores_what_was_changed_and_keeps_names_and_comments() {
    let text = example("test_transforms.py");
    assert_eq!(titles(&text), ["passed", "passed"]);
    for (from, to, name) in [
        ("doubled = R.add(v, v)", "doubled = R.multiply(v, v)", "Expected"),
        ("            return doubled", "            extra = R.exp(doubled)\n            return doubled", "Expected"),
        ("T.grid(2, 4)", "T.grid(2, 3)", "expected"),
        ("(8, outer * 4 + inner)", "(8, outer * 4)", "expected"),
    ] {
        let broken = text.replacen(from, to, 1);
        assert_eq!(fixed(&broken, &format!("Update `{name}` from the result")), text);
        let saved = |text: &str| text.replace('\n', "\r\n").replace("    ", "\t");
        assert_eq!(fixed(&saved(&broken), &format!("Update `{name}` from the result")), saved(&text));
    }
}

#[test]
fn a_missing_expectation_is_generated() {
    let text = example("test_transforms.py");
    for (from, to, name) in
        [("(after, Expected)", "(after, Wanted)", "Wanted"), ("], expected)", "], wanted)", "wanted")]
    {
        let after = fixed(&text.replacen(from, to, 1), &format!("Generate `{name}` from the result"));
        assert_eq!(titles(&after), ["passed", "passed"], "{after}");
    }
}

#[test]
fn hover_shows_the_program_after_each_step() {
    let text = example("test_transforms.py");
    let analysis = analyse(&text);
    let shown = |at: &str| ide::assertions::hover(&analysis, size(text.find(at).unwrap())).map(|hover| hover.code);
    assert!(shown("sch.get_loops").unwrap().contains("for i in range(8):"));
    assert!(shown("sch.split").unwrap().contains("for i_0, i_1 in T.grid(2, 4):"));
    assert!(!shown("after =").unwrap().contains("unused"));
    assert!(shown("Before)").unwrap().contains("unused"));
    assert_eq!(shown("factors"), None);
}

#[test]
fn a_failure_arrives_after_the_keystroke_and_moves_with_the_text() {
    let text = example("test_transforms.py").replacen("R.add(v, v)", "R.multiply(v, v)", 1);
    let analysis = analyse(&text);
    let at = |offset| analysis.document.position(offset, tvmscript_analyzer::internals::workspace::Encoding::Utf16);
    let operator = TextRange::at(size(text.find("R.multiply").unwrap()), size("R.multiply".len()));
    let (start, end) = (at(operator.start()), at(operator.end()));
    let mut client = Client::start(json!({"textDocument": {"diagnostic": {}}}));
    client.open(&text);
    client.wait_for(|message| message["method"] == "workspace/diagnostic/refresh");
    client.change([0, 0], [0, 0], "\n");
    let warnings: Vec<_> = client.pull().into_iter().filter(|found| found["severity"] == 2).collect();
    let [warning] = &warnings[..] else { panic!("one warning is expected") };
    assert_eq!(warning["range"], crate::client::range([start.line + 1, start.column], [end.line + 1, end.column]));
    assert!(warning["message"].as_str().unwrap().contains("the result has `R.add` here"));
    assert_eq!(warning["relatedInformation"][0]["message"], "the assertion");
    let lenses = client.request("textDocument/codeLens", json!({"textDocument": {"uri": URI}}))["result"].take();
    assert!(lenses[0]["command"]["title"].as_str().unwrap().starts_with("failed: "));
    assert_eq!(lenses[1]["command"]["title"], "passed");
    let fix = &client.actions([start.line + 1, start.column])[0];
    assert_eq!((&fix["title"], &fix["kind"]), (&json!("Update `Expected` from the result"), &json!("quickfix")));
    client.change([start.line + 1, start.column], [end.line + 1, end.column], "R.add");
    assert!(client.pull().iter().all(|found| found["code"] == "unused"));
}
