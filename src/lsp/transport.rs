//! Carries messages between standard input and output and the service.
//!
//! This stands in for tower-lsp's own loop, which ends the server on one malformed frame, waits for standard input
//! to close after `exit`, rejects `shutdown` with null parameters, and leaves a request unanswered after a panic.

use std::io::{BufRead, BufReader, Read, Write};
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::{FutureExt, SinkExt, StreamExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tower::Service;
use tower_lsp::jsonrpc::{Error, Id, Request, Response};
use tower_lsp::{ClientSocket, LanguageServer, LspService};

use crate::text::MAX_FILE_BYTES;

/// Room for the largest file, however it is escaped.
const MAX_FRAME_BYTES: u64 = 6 * MAX_FILE_BYTES as u64 + (1 << 20);

enum Incoming {
    Request(Request),
    Response(Response),
    End,
}

#[derive(Deserialize)]
struct Message {
    id: Option<Id>,
    method: Option<String>,
    params: Option<Value>,
    #[serde(default)]
    result: Value,
    error: Option<Error>,
}

/// Where messages to the client go.
#[derive(Clone)]
struct Output(Arc<Mutex<dyn Write + Send>>);

/// Runs until `exit`, the end of the input or that of the client. Returns whether a `shutdown` came before that.
pub async fn run<S: LanguageServer>(
    mut service: LspService<S>,
    socket: ClientSocket,
    input: impl Read + Send + 'static,
    output: impl Write + Send + 'static,
) -> std::io::Result<bool> {
    let ((sender, mut incoming), output) = (mpsc::unbounded_channel(), Output(Arc::new(Mutex::new(output))));
    let (reader, own) = (sender.clone(), output.clone());
    std::thread::Builder::new().spawn(move || {
        read_messages(BufReader::new(input), &reader, &own);
        drop(reader.send(Incoming::End));
    })?;
    let ((mut outgoing, mut responses), own) = (socket.split(), output.clone());
    tokio::spawn(async move {
        while let Some(request) = outgoing.next().await {
            own.request(request);
        }
    });
    let mut shutdown = None;
    while let Some(message) = incoming.recv().await {
        let request = match message {
            Incoming::Request(request) if request.method() != "exit" => request,
            Incoming::Request(_) | Incoming::End => break,
            Incoming::Response(response) => {
                // It fails only once the service has ended.
                let _ = responses.send(response).await;
                continue;
            }
        };
        if std::future::poll_fn(|context| service.poll_ready(context)).await.is_err() {
            break;
        }
        if request.method() == "initialize"
            && let Some(client) = request.params().and_then(|params| params["processId"].as_i64())
        {
            tokio::spawn(end_with(client, sender.clone()));
        }
        let (id, is_shutdown) = (request.id().cloned(), request.method() == "shutdown");
        let (answer, output) = (AssertUnwindSafe(service.call(request)).catch_unwind(), output.clone());
        // Tasks first run in the order in which they are spawned, and a handler applies its change before it waits.
        let task = tokio::spawn(async move {
            let panicked = |_| Ok(id.map(|id| Response::from_error(id, Error::internal_error())));
            answer.await.unwrap_or_else(panicked).into_iter().flatten().for_each(|response| output.response(response));
        });
        shutdown = if is_shutdown { Some(task) } else { shutdown };
    }
    Ok(match shutdown {
        Some(answered) => answered.await.is_ok(),
        None => false,
    })
}

/// Ends the session once a process is gone. Another process may have inherited its end of our input.
async fn end_with(process: i64, sender: mpsc::UnboundedSender<Incoming>) {
    // A client outside our container has a number that means nothing here.
    if is_visible(process) {
        while is_visible(process) {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        drop(sender.send(Incoming::End));
    }
}

#[cfg(unix)]
fn is_visible(process: i64) -> bool {
    use rustix::process::{Pid, test_kill_process};
    let id = i32::try_from(process).ok().filter(|id| *id > 0).and_then(Pid::from_raw);
    id.is_some_and(|id| test_kill_process(id).is_ok())
}

#[cfg(not(unix))]
fn is_visible(_: i64) -> bool {
    false
}

/// Editors show a message as a notification, where `[text](target)` would be a link. It may quote the user's file.
fn without_links(message: &str) -> String {
    message.replace("](", "] (")
}

impl Output {
    fn request(&self, request: Request) {
        match request.params().filter(|_| request.method() == "window/showMessage") {
            Some(params) => {
                let message = params["message"].as_str().map(without_links);
                let params = json!({"type": params["type"], "message": message});
                self.write(&Request::build("window/showMessage").params(params).finish());
            }
            None => self.write(&request),
        }
    }

    fn response(&self, response: Response) {
        let (id, result) = response.into_parts();
        let mut result = result.map_err(|error| Error { message: without_links(&error.message).into(), ..error });
        // lsp-types has no field for this capability.
        if let Some(capabilities) = result.as_mut().ok().and_then(|result| result.get_mut("capabilities")) {
            capabilities["notebookDocumentSync"] = super::notebooks::capability();
        }
        self.write(&Response::from_parts(id, result));
    }

    fn write(&self, message: &impl Serialize) {
        let written = serde_json::to_string(message).map_err(std::io::Error::other).and_then(|body| {
            let mut out = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            out.write_all(format!("Content-Length: {}\r\n\r\n{body}", body.len()).as_bytes())?;
            out.flush()
        });
        if let Err(error) = written {
            tracing::debug!("cannot write to the client: {error}");
        }
    }
}

fn read_messages(mut input: impl BufRead, sender: &mpsc::UnboundedSender<Incoming>, output: &Output) {
    while let Some(body) = read_frame(&mut input) {
        match serde_json::from_slice(&body)
            .or_else(|_| serde_json::from_str(&without_lone_surrogates(&body)))
            .map(classify)
        {
            Ok(Some(message)) => drop(sender.send(message)),
            Ok(None) => output.response(Response::from_error(Id::Null, Error::invalid_request())),
            Err(error) => {
                tracing::error!("cannot read a message: {error}");
                output.response(Response::from_error(Id::Null, Error::parse_error()));
            }
        }
    }
}

fn classify(message: Message) -> Option<Incoming> {
    let Some(method) = message.method else {
        return Some(Incoming::Response(Response::from_parts(
            message.id?,
            message.error.map_or(Ok(message.result), Err),
        )));
    };
    let mut request = Request::build(method);
    if let Some(id) = message.id {
        request = request.id(id);
    }
    if let Some(params) = message.params {
        request = request.params(params);
    }
    Some(Incoming::Request(request.finish()))
}

/// The body of the next frame, or `None` at the end of the input. Text that is no header is skipped.
fn read_frame(input: &mut impl BufRead) -> Option<Vec<u8>> {
    const HEADER: &str = "content-length:";
    let (mut length, mut line) = (None, Vec::new());
    while length.is_none() || !line.trim_ascii().is_empty() {
        line.clear();
        input.take(1 << 16).read_until(b'\n', &mut line).ok().filter(|read| *read > 0)?;
        let header = String::from_utf8_lossy(&line).to_ascii_lowercase();
        length = header
            .rsplit_once(HEADER)
            .and_then(|(_, value)| value.trim().parse::<u64>().ok())
            .filter(|length| *length <= MAX_FRAME_BYTES)
            .or(length);
    }
    let mut body = Vec::with_capacity(length?.min(MAX_FILE_BYTES as u64) as usize);
    input.take(length?).read_to_end(&mut body).ok()?;
    (Some(body.len() as u64) == length).then_some(body)
}

/// Editors can hold half of a surrogate pair. Its replacement has the same length in UTF-16, so positions hold.
fn without_lone_surrogates(body: &[u8]) -> String {
    let text = String::from_utf8_lossy(body);
    let unit = |escape: &str| u16::from_str_radix(escape.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let (mut mended, mut rest) = (String::new(), &*text);
    while let Some(at) = rest.find('\\') {
        let (plain, escape) = rest.split_at(at);
        let (kept, used) = match (unit(escape), escape.get(6..).and_then(unit)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => (&escape[..12], 12),
            (Some(0xd800..0xe000), _) => ("\\ufffd", 6),
            _ if escape.starts_with("\\\\") => ("\\\\", 2),
            _ => ("\\", 1),
        };
        mended.extend([plain, kept]);
        rest = &escape[used..];
    }
    mended + rest
}

#[cfg(test)]
mod tests {
    use tower_lsp::jsonrpc::Result;
    use tower_lsp::lsp_types::*;

    use super::*;
    use crate::lsp::documents::Snapshot;
    use crate::workspace::{Document, Settings};

    /// No input is known to make the real server panic.
    struct Faulty(Snapshot);

    #[tower_lsp::async_trait]
    impl LanguageServer for Faulty {
        async fn initialize(&self, _: InitializeParams) -> Result<InitializeResult> {
            Ok(InitializeResult::default())
        }

        async fn shutdown(&self) -> Result<()> {
            Ok(())
        }

        async fn execute_command(&self, params: ExecuteCommandParams) -> Result<Option<Value>> {
            assert_ne!(params.command, "handler");
            let query = self.0.clone().query(move |analysis| {
                assert_ne!(params.command, "query");
                Ok(Some(analysis.document.text().into()))
            });
            query.await
        }
    }

    #[test]
    fn a_panic_costs_only_its_own_request() {
        let ((input, mut requests), (answers, output)) = (std::io::pipe().unwrap(), std::io::pipe().unwrap());
        let server = std::thread::spawn(|| {
            let snapshot = Snapshot::new(Document::new("text").unwrap(), 0, Settings::default());
            let (service, socket) = LspService::new(|_| Faulty(snapshot));
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            runtime.block_on(run(service, socket, input, output)).unwrap()
        });
        let (mut answers, mut ids) = (BufReader::new(answers), 1..);
        let mut ask = |method: &str, params: Value| {
            let body = json!({"jsonrpc": "2.0", "id": ids.next(), "method": method, "params": params}).to_string();
            write!(requests, "Content-Length: {}\r\n\r\n{body}", body.len()).unwrap();
            serde_json::from_slice::<Value>(&read_frame(&mut answers).unwrap()).unwrap()
        };
        ask("initialize", json!({"capabilities": {}}));
        for place in ["handler", "query"] {
            assert_eq!(ask("workspace/executeCommand", json!({"command": place}))["error"]["code"], -32603);
            assert_eq!(ask("workspace/executeCommand", json!({"command": "neither"}))["result"], "text");
        }
        ask("shutdown", Value::Null);
        drop(requests);
        assert!(server.join().unwrap());
    }
}
