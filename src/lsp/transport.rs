//! Carries messages between standard input and output and the service.
//!
//! This stands in for tower-lsp's own loop, which ends the server on one malformed frame, waits for standard input
//! to close after `exit`, rejects `shutdown` with null parameters, and leaves a request unanswered after a panic.

use std::io::{BufRead, Read, Write};
use std::panic::AssertUnwindSafe;

use futures::{FutureExt, SinkExt, StreamExt};
use serde::{Deserialize, Serialize};
use serde_json::Value;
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

/// Runs until `exit` or the end of the input. Returns whether a `shutdown` came before that.
pub async fn run<S: LanguageServer>(mut service: LspService<S>, socket: ClientSocket) -> std::io::Result<bool> {
    let (sender, mut incoming) = mpsc::unbounded_channel();
    std::thread::Builder::new().spawn(move || read_messages(std::io::stdin().lock(), &sender))?;
    let (mut outgoing, mut responses) = socket.split();
    tokio::spawn(async move {
        while let Some(request) = outgoing.next().await {
            write(&request);
        }
    });
    let mut shutdown = None;
    while let Some(message) = incoming.recv().await {
        let request = match message {
            Incoming::Request(request) if request.method() == "exit" => break,
            Incoming::Request(request) => request,
            Incoming::Response(response) => {
                // It fails only once the service has ended.
                let _ = responses.send(response).await;
                continue;
            }
        };
        if std::future::poll_fn(|context| service.poll_ready(context)).await.is_err() {
            break;
        }
        let (id, is_shutdown) = (request.id().cloned(), request.method() == "shutdown");
        let answer = AssertUnwindSafe(service.call(request)).catch_unwind();
        // Tasks first run in the order in which they are spawned, and a handler applies its change before it waits.
        let task = tokio::spawn(async move {
            let panicked = |_| Ok(id.map(|id| Response::from_error(id, Error::internal_error())));
            answer.await.unwrap_or_else(panicked).into_iter().flatten().for_each(|response| write(&response));
        });
        shutdown = if is_shutdown { Some(task) } else { shutdown };
    }
    Ok(match shutdown {
        Some(answered) => answered.await.is_ok(),
        None => false,
    })
}

fn write(message: &impl Serialize) {
    let written = serde_json::to_string(message).map_err(std::io::Error::other).and_then(|body| {
        let mut out = std::io::stdout().lock();
        out.write_all(format!("Content-Length: {}\r\n\r\n{body}", body.len()).as_bytes())?;
        out.flush()
    });
    if let Err(error) = written {
        tracing::debug!("cannot write to the client: {error}");
    }
}

fn read_messages(mut input: impl BufRead, sender: &mpsc::UnboundedSender<Incoming>) {
    while let Some(body) = read_frame(&mut input) {
        match serde_json::from_slice(&body)
            .or_else(|_| serde_json::from_str(&without_lone_surrogates(&body)))
            .map(classify)
        {
            Ok(Some(message)) => drop(sender.send(message)),
            Ok(None) => write(&Response::from_error(Id::Null, Error::invalid_request())),
            Err(error) => {
                tracing::error!("cannot read a message: {error}");
                write(&Response::from_error(Id::Null, Error::parse_error()));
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
