//! The server's memory over 10,000 edits, on Linux: `cargo bench --bench memory -- [FILE...]`.

#![allow(clippy::print_stdout, clippy::unwrap_used, reason = "a benchmark prints its results and may panic")]

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/suite/client.rs"]
mod client;
#[allow(dead_code, reason = "the other benchmarks use the rest")]
mod support;

use client::Client;
use serde_json::json;

const EDITS: usize = 10_000;

fn resident_megabytes(client: &Client) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", client.process.id())).unwrap();
    status.split_once("VmRSS:").unwrap().1.split_whitespace().next().unwrap().parse::<usize>().unwrap() >> 10
}

fn main() {
    println!("Resident MB after opening, and after each {} edits.", EDITS / 5);
    for input in support::inputs::chosen().iter().filter(|input| !input.is_tenfold && input.name.ends_with(".py")) {
        let mut client = Client::start(json!({"textDocument": {"diagnostic": {}}}));
        client.open(&input.text);
        client.pull();
        print!("{:<40}{:>6}", input.name, resident_megabytes(&client));
        let lines: Vec<_> = input.text.lines().zip(0..).filter(|(line, _)| line.contains(" = ")).collect();
        let mut random = fastrand::Rng::with_seed(0);
        // Each statement has names that none before it had, and is typed a key at a time and then deleted.
        let mut edits = 0;
        while edits < EDITS {
            let (line, number) = lines[random.usize(..lines.len())];
            let indentation = &line[..line.len() - line.trim_start().len()];
            let start = format!("{indentation}\n");
            let statement = format!("new{edits:05} = f{edits:05}(x)");
            client.change([number, 0], [number, 0], &start);
            for (key, column) in statement.chars().zip(indentation.len() as u32..) {
                client.change([number, column], [number, column], &key.to_string());
                client.pull();
            }
            client.change([number, 0], [number + 1, 0], "");
            client.pull();
            let before = edits;
            edits += statement.len() + 2;
            if edits / (EDITS / 5) > before / (EDITS / 5) {
                print!("{:>6}", resident_megabytes(&client));
            }
        }
        println!();
    }
}
