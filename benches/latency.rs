//! Times the server's answers after an edit, and `check`: `cargo bench -- [FILE...]`.
//!
//! Without files it generates a long graph and a module of many kernels. A file should be a dump with no errors.

#![allow(clippy::print_stdout, clippy::unwrap_used, reason = "a benchmark prints its results and may panic")]

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/suite/client.rs"]
mod client;

mod support {
    pub const BINARY: &str = env!("CARGO_BIN_EXE_tvmscript");
}

use std::process::Command;
use std::time::Instant;

use client::{Client, URI, position, range};
use indexmap::IndexMap;
use serde_json::json;

const PLACES: usize = 100;
const STARTS: usize = 5;
const REQUESTS: &[(&str, &str)] = &[
    ("hover", "textDocument/hover"),
    ("completion", "textDocument/completion"),
    ("definition", "textDocument/definition"),
];

const VIEW_REQUESTS: &[(&str, &str)] =
    &[("inlay hints", "textDocument/inlayHint"), ("tokens in view", "textDocument/semanticTokens/range")];
const DOCUMENT_REQUESTS: &[(&str, &str)] = &[
    ("all tokens", "textDocument/semanticTokens/full"),
    ("symbols", "textDocument/documentSymbol"),
    ("folding", "textDocument/foldingRange"),
];

fn graph(layers: usize) -> String {
    let ty = "R.Tensor((8, 64), dtype=\"float32\")";
    let layer = |index: usize| {
        let next = index + 1;
        format!(
            "            product{index}: {ty} = R.matmul(layer{index}, weight)
            layer{next}: {ty} = R.nn.relu(product{index})\n"
        )
    };
    format!(
        "@I.ir_module
class Module:
    @R.function
    def main(layer0: {ty}, weight: R.Tensor((64, 64), dtype=\"float32\")):
        with R.dataflow():
{}            R.output(layer{layers})
        return layer{layers}\n",
        (0..layers).map(layer).collect::<String>()
    )
}

fn kernels(count: usize) -> String {
    let kernel = |index: usize| {
        let (rows, buffer) = (8 * (index + 1), format!("T.Buffer(({}, 64), \"float32\")", 8 * (index + 1)));
        format!(
            "    @T.prim_func(s_tir=True)
    def scale{index}(A: {buffer}, B: {buffer}):
        for i, j in T.grid({rows}, 64):
            with T.sblock(\"scale\"):
                vi, vj = T.axis.remap(\"SS\", [i, j])
                B[vi, vj] = A[vi, vj] * T.float32({index})\n\n"
        )
    };
    format!("@I.ir_module\nclass Module:\n{}", (0..count).map(kernel).collect::<String>())
}

/// Milliseconds, by what was measured.
#[derive(Default)]
struct Samples(IndexMap<&'static str, Vec<f64>>);

impl Samples {
    fn time<T>(&mut self, name: &'static str, work: impl FnOnce() -> T) -> T {
        let (start, result) = (Instant::now(), work());
        self.0.entry(name).or_default().push(start.elapsed().as_secs_f64() * 1e3);
        result
    }
}

fn start() -> Client {
    let actions = json!({
        "codeActionLiteralSupport": {"codeActionKind": {"valueSet": []}},
        "dataSupport": true,
        "disabledSupport": true,
        "resolveSupport": {"properties": ["edit"]},
    });
    Client::start(json!({"textDocument": {"diagnostic": {}, "codeAction": actions}}))
}

/// Evenly spread loops and bindings, each as the start of the name that it binds.
fn places(text: &str) -> Vec<[u32; 2]> {
    let place = |(number, line): (usize, &str)| {
        let code = line.strip_prefix("        ")?.trim_start();
        let name = code.strip_prefix("for ").or(code.contains(": R.Tensor").then_some(code))?;
        Some([number as u32, (line.len() - name.len()) as u32])
    };
    let all: Vec<_> = text.lines().enumerate().filter_map(place).collect();
    all.iter().copied().step_by(all.len().div_ceil(PLACES).max(1)).collect()
}

fn measure(text: &str) -> Samples {
    let mut samples = Samples::default();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    for _ in 0..STARTS {
        let checked = samples.time("check", || Command::new(support::BINARY).arg("check").arg(file.path()).output());
        assert!(checked.unwrap().status.success(), "the file has errors");
        let mut client = start();
        samples.time("open", || (client.open(text), client.pull()));
    }
    let mut client = start();
    client.open(text);
    let lines: Vec<&str> = text.lines().collect();
    for at in places(text) {
        let end = [at[0], lines[at[0] as usize].encode_utf16().count() as u32];
        samples.time("keystroke", || (client.change(end, end, " "), client.pull()));
        let cursor = json!({"textDocument": {"uri": URI}, "position": position(at)});
        for (name, method) in REQUESTS {
            let answer = samples.time(name, || client.request(method, cursor.clone()));
            assert!(answer["error"].is_null(), "{answer}");
        }
        // What an editor asks for the lines in view.
        let view =
            json!({"textDocument": {"uri": URI}, "range": range([at[0].saturating_sub(30), 0], [at[0] + 30, 0])});
        for (name, method) in VIEW_REQUESTS {
            samples.time(name, || client.request(method, view.clone()));
        }
        let actions = samples.time("action list", || client.actions(at));
        if let Some(split) = actions.iter().find(|action| action["title"].as_str().unwrap().starts_with("split")) {
            let answer = samples.time("one schedule step", || client.request("codeAction/resolve", split.clone()));
            assert!(answer["error"].is_null(), "{answer}");
        }
        if let Some(action) = actions.into_iter().find(|action| action["disabled"].is_null()) {
            samples.time("action edit", || client.request("codeAction/resolve", action));
        }
    }
    for (name, method) in DOCUMENT_REQUESTS.iter().cycle().take(STARTS * DOCUMENT_REQUESTS.len()) {
        samples.time(name, || client.request(method, json!({"textDocument": {"uri": URI}})));
    }
    let headers =
        lines.iter().enumerate().filter_map(|(number, line)| Some([number as u32, line.find("with T.sblock")? as u32]));
    let headers: Vec<_> = headers.collect();
    for at in headers.iter().step_by(headers.len().div_ceil(PLACES).max(1)) {
        samples.time("action list, on a block", || client.actions(*at));
    }
    samples
}

fn main() {
    let named = std::env::args().skip(1).filter(|argument| !argument.starts_with("--"));
    let mut workloads: Vec<_> = named.map(|path| (std::fs::read_to_string(&path).unwrap(), path)).collect();
    if workloads.is_empty() {
        workloads = vec![(graph(2500), "graph".into()), (kernels(3000), "kernels".into())];
    }
    for (text, name) in workloads {
        println!("{name}, {} lines\n{:>34}{:>8}", text.lines().count(), "p50 ms", "p95 ms");
        for (what, mut times) in measure(&text).0 {
            times.sort_by(f64::total_cmp);
            let percentile = |rank: usize| times[(times.len() * rank).div_ceil(100) - 1];
            println!("  {what:<24}{:>8.2}{:>8.2}", percentile(50), percentile(95));
        }
    }
}
