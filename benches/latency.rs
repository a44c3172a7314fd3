//! Times each request to the server after an edit: `cargo bench --bench latency -- [FILE...]`.
//!
//! Without files it generates inputs of several shapes at two sizes.

#![allow(clippy::print_stdout, clippy::unwrap_used, reason = "a benchmark prints its results and may panic")]

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/suite/client.rs"]
mod client;
mod support;

use client::{Client, URI, position, range};
use serde_json::{Value, json};
use support::inputs::Input;
use support::{Samples, measure_each};

const PLACES: usize = 40;
const STARTS: usize = 5;
const AT_CURSOR: &[&str] = &[
    "hover",
    "completion",
    "signatureHelp",
    "definition",
    "references",
    "documentHighlight",
    "prepareRename",
    "rename",
    "selectionRange",
];
const IN_VIEW: &[&str] = &["inlayHint", "semanticTokens/range"];
const ON_DOCUMENT: &[&str] = &["semanticTokens/full", "documentSymbol", "foldingRange", "codeLens"];
const COMMANDS: &[&str] = &["listPasses", "listPipelines", "printInferred", "printSchedule", "previewPass"];

fn open(input: &Input, samples: &mut Samples) -> Client {
    let actions = json!({
        "codeActionLiteralSupport": {"codeActionKind": {"valueSet": []}},
        "dataSupport": true,
        "disabledSupport": true,
        "resolveSupport": {"properties": ["edit"]},
    });
    let mut client = Client::start(json!({"textDocument": {"diagnostic": {}, "codeAction": actions}}));
    let language = if input.name.ends_with(".relay") { "relay" } else { "python" };
    let opened = json!({"textDocument": {"uri": URI, "languageId": language, "version": 0, "text": input.text}});
    samples.time("open", || (client.notify("textDocument/didOpen", opened), client.pull()));
    client
}

/// Evenly spread lines, each with the column that `find` gives it.
fn places(text: &str, find: impl Fn(&str) -> Option<usize>) -> Vec<[u32; 2]> {
    let all: Vec<_> = text.lines().zip(0..).filter_map(|(line, number)| Some([number, find(line)? as u32])).collect();
    all.iter().copied().step_by(all.len().div_ceil(PLACES).max(1)).collect()
}

/// The name that a loop or a binding binds.
fn bound_name(line: &str) -> Option<usize> {
    let code = line.strip_prefix("  ")?.trim_start();
    let is_binding = code.contains(" = R.") || code.starts_with('%');
    Some(line.len() - code.strip_prefix("for ").or(is_binding.then_some(code))?.len())
}

/// Each request reads the fields that it knows.
fn parameters(at: [u32; 2]) -> Value {
    json!({
        "textDocument": {"uri": URI},
        "position": position(at),
        "positions": [position(at)],
        "range": range([at[0].saturating_sub(30), 0], [at[0] + 30, 0]),
        "context": {"includeDeclaration": true, "triggerKind": 1, "isRetrigger": false},
        "newName": "renamed",
    })
}

struct Session {
    client: Client,
    samples: Samples,
}

impl Session {
    fn ask(&mut self, name: &str, method: &str, parameters: Value) -> Value {
        let mut answer = self.samples.time(name, || self.client.request(method, parameters));
        // A refusal is an answer too, but a request that is not understood would be timed for nothing.
        assert!(
            answer["error"]["code"].as_i64().is_none_or(|code| !(-32603..=-32600).contains(&code)),
            "{name}: {answer}"
        );
        answer["result"].take()
    }

    fn ask_each(&mut self, names: &[&str], at: [u32; 2]) {
        names.iter().for_each(|name| drop(self.ask(name, &format!("textDocument/{name}"), parameters(at))));
    }

    fn edit(&mut self, text: &str, line: u32) {
        let end = [line, text.lines().nth(line as usize).unwrap().encode_utf16().count() as u32];
        self.samples.time("keystroke", || (self.client.change(end, end, " "), self.client.pull()));
    }

    fn actions(&mut self, name: &str, at: [u32; 2]) {
        let actions = self.samples.time(&format!("codeAction, on {name}"), || self.client.actions(at));
        // Primitives have names in lower case, and passes do not.
        let is_step = |action: &&Value| {
            let is_taken = action["disabled"].is_null() && action["data"].is_object();
            is_taken && action["title"].as_str().is_some_and(|title| title.starts_with(char::is_lowercase))
        };
        for step in actions.iter().filter(is_step) {
            self.ask("codeAction/resolve, of a schedule step", "codeAction/resolve", step.clone());
        }
        if let Some(action) = actions.into_iter().find(|action| action["disabled"].is_null()) {
            self.ask(&format!("codeAction/resolve, on {name}"), "codeAction/resolve", action);
        }
    }

    fn whole_document(&mut self, at: [u32; 2]) {
        self.ask_each(ON_DOCUMENT, at);
        self.ask("workspace/symbol", "workspace/symbol", json!({"query": "main"}));
        for name in COMMANDS {
            let mut arguments = vec![json!({"uri": URI, "version": self.client.version, "position": position(at)})];
            arguments.extend((*name == "previewPass").then(|| json!("DeadCodeElimination")));
            self.ask(
                name,
                "workspace/executeCommand",
                json!({"command": format!("tvmscript.{name}"), "arguments": arguments}),
            );
        }
    }

    fn calls(&mut self, at: [u32; 2]) {
        let items = self.ask("prepareCallHierarchy", "textDocument/prepareCallHierarchy", parameters(at));
        for name in ["incomingCalls", "outgoingCalls"].into_iter().filter(|_| !items[0].is_null()) {
            self.ask(name, &format!("callHierarchy/{name}"), json!({"item": items[0]}));
        }
    }
}

fn measure(input: &Input) -> Samples {
    let (text, mut samples) = (&input.text, Samples::default());
    (1..STARTS).for_each(|_| drop(open(input, &mut samples)));
    let mut session = Session { client: open(input, &mut samples), samples };
    let names = places(text, bound_name);
    for at in &names {
        session.edit(text, at[0]);
        session.ask_each(&[AT_CURSOR, IN_VIEW].concat(), *at);
        session.actions("a name", *at);
    }
    places(text, |line| line.find("with T.sblock")).into_iter().for_each(|at| session.actions("a block", at));
    places(text, |line| Some(line.find("def ")? + 4)).into_iter().for_each(|at| session.calls(at));
    for at in names.iter().take(STARTS) {
        session.edit(text, at[0]);
        session.whole_document(*at);
    }
    session.samples
}

fn main() {
    measure_each(measure);
}
