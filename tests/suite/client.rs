//! A small language client that talks to the real binary.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::BINARY;

pub const URI: &str = "untitled:test.py";

pub struct Client {
    pub process: Child,
    incoming: Receiver<Value>,
    /// Messages that came while another was awaited.
    pub unread: Vec<Value>,
    next_id: i64,
    pub version: i64,
    pub capabilities: Value,
}

impl Client {
    pub fn start(capabilities: Value) -> Client {
        Client::initialized(json!({"capabilities": capabilities}))
    }

    pub fn initialized(params: Value) -> Client {
        let mut process = Command::new(BINARY)
            .args(["server", "--stdio"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let (mut output, (sender, incoming)) = (BufReader::new(process.stdout.take().unwrap()), channel());
        std::thread::spawn(move || {
            let mut header = String::new();
            while output.read_line(&mut header).unwrap() > 0 {
                let mut body =
                    vec![0; header.trim().strip_prefix("Content-Length: ").unwrap().parse::<usize>().unwrap() + 2];
                output.read_exact(&mut body).unwrap();
                drop(sender.send(serde_json::from_slice(&body).unwrap()));
                header.clear();
            }
        });
        let mut client =
            Client { process, incoming, unread: Vec::new(), next_id: 0, version: 0, capabilities: Value::Null };
        client.capabilities = client.request("initialize", params)["result"]["capabilities"].take();
        client.notify("initialized", json!({}));
        client
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.process.stdin.as_mut().unwrap().write_all(bytes).unwrap();
    }

    pub fn send_frame(&mut self, body: &str) {
        self.send_bytes(format!("Content-Length: {}\r\n\r\n{body}", body.len()).as_bytes());
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.send_frame(&json!({"jsonrpc": "2.0", "method": method, "params": params}).to_string());
    }

    pub fn ask(&mut self, method: &str, params: Value) -> i64 {
        self.next_id += 1;
        self.send_frame(&json!({"jsonrpc": "2.0", "id": self.next_id, "method": method, "params": params}).to_string());
        self.next_id
    }

    pub fn wait_for(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(position) = self.unread.iter().position(&is_wanted) {
                return self.unread.remove(position);
            }
            self.unread.push(self.incoming.recv_timeout(Duration::from_secs(60)).expect("the server is silent"));
        }
    }

    pub fn response(&mut self, id: i64) -> Value {
        self.wait_for(|message| message["id"] == id && message["method"].is_null())
    }

    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.ask(method, params);
        self.response(id)
    }

    pub fn open(&mut self, text: &str) {
        self.notify(
            "textDocument/didOpen",
            json!({"textDocument": {"uri": URI, "languageId": "python", "version": self.version, "text": text}}),
        );
    }

    pub fn change(&mut self, start: [u32; 2], end: [u32; 2], text: &str) {
        self.version += 1;
        let change = json!({"range": range(start, end), "text": text});
        self.notify(
            "textDocument/didChange",
            json!({"textDocument": {"uri": URI, "version": self.version}, "contentChanges": [change]}),
        );
    }

    pub fn pull(&mut self) -> Vec<Value> {
        serde_json::from_value(
            self.request("textDocument/diagnostic", json!({"textDocument": {"uri": URI}}))["result"]["items"].take(),
        )
        .unwrap()
    }

    /// The diagnostics that are pushed for the latest version.
    pub fn pushed(&mut self) -> Vec<Value> {
        let version = self.version;
        serde_json::from_value(
            self.wait_for(|message| message["params"]["version"] == version)["params"]["diagnostics"].take(),
        )
        .unwrap()
    }

    pub fn actions(&mut self, at: [u32; 2]) -> Vec<Value> {
        let params = json!({"textDocument": {"uri": URI}, "range": range(at, at), "context": {"diagnostics": []}});
        serde_json::from_value(self.request("textDocument/codeAction", params)["result"].take()).unwrap()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        drop(self.process.kill());
        drop(self.process.wait());
    }
}

pub fn position([line, character]: [u32; 2]) -> Value {
    json!({"line": line, "character": character})
}

pub fn range(start: [u32; 2], end: [u32; 2]) -> Value {
    json!({"start": position(start), "end": position(end)})
}
