//! Tells the client of work that takes long enough to be noticed.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::future::{Either, select};
use tokio::sync::oneshot;
use tower_lsp::Client;
use tower_lsp::lsp_types::*;

const NOTICEABLE: Duration = Duration::from_millis(300);

/// The work lasts until this is dropped, so a cancelled request ends its report too.
pub struct Progress {
    _working: oneshot::Sender<()>,
}

impl Progress {
    pub fn start(client: Client, title: String) -> Progress {
        let ((working, done), (alarm, is_slow)) = (oneshot::channel(), oneshot::channel());
        // The runtime has no timer. Without this thread there is no report, and the work goes on.
        drop(std::thread::Builder::new().spawn(move || {
            std::thread::sleep(NOTICEABLE);
            alarm.send(())
        }));
        tokio::spawn(report(client, title, is_slow, done));
        Progress { _working: working }
    }
}

async fn report(client: Client, title: String, is_slow: oneshot::Receiver<()>, done: oneshot::Receiver<()>) {
    static NEXT_TOKEN: AtomicU64 = AtomicU64::new(0);
    let Either::Right((Ok(()), done)) = select(done, is_slow).await else { return };
    let token = ProgressToken::String(format!("tvmscript/{}", NEXT_TOKEN.fetch_add(1, Ordering::Relaxed)));
    let create = WorkDoneProgressCreateParams { token: token.clone() };
    if client.send_request::<request::WorkDoneProgressCreate>(create).await.is_err() {
        return;
    }
    let send = |step| {
        let params = ProgressParams { token: token.clone(), value: ProgressParamsValue::WorkDone(step) };
        client.send_notification::<notification::Progress>(params)
    };
    send(WorkDoneProgress::Begin(WorkDoneProgressBegin { title, ..Default::default() })).await;
    let _ = done.await;
    send(WorkDoneProgress::End(WorkDoneProgressEnd::default())).await;
}

#[cfg(test)]
#[allow(clippy::unwrap_used)]
mod tests {
    use futures::{FutureExt, SinkExt, StreamExt};
    use serde_json::{Value, json};
    use tower::Service;
    use tower_lsp::LspService;
    use tower_lsp::jsonrpc::{Request, Response};

    use super::super::backend::Backend;
    use super::*;

    #[test]
    fn only_work_that_outlasts_the_alarm_is_reported() {
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
            let (mut service, mut socket) = LspService::new(Backend::new);
            let initialize = Request::build("initialize").id(1).params(json!({"capabilities": {}})).finish();
            service.call(initialize).await.unwrap();
            let start = || {
                let ((working, done), (alarm, is_slow)) = (oneshot::channel(), oneshot::channel());
                alarm.send(()).unwrap();
                (working, tokio::spawn(report(service.inner().client.clone(), "Split".into(), is_slow, done)))
            };

            let (working, task) = start();
            drop(working);
            task.await.unwrap();
            assert!(socket.next().now_or_never().is_none());

            let (working, _task) = start();
            let create = socket.next().await.unwrap();
            assert_eq!(create.method(), "window/workDoneProgress/create");
            let step = |value| json!({"token": create.params().unwrap()["token"], "value": value});
            socket.send(Response::from_ok(create.id().unwrap().clone(), Value::Null)).await.unwrap();
            assert_eq!(socket.next().await.unwrap().params(), Some(&step(json!({"kind": "begin", "title": "Split"}))));
            drop(working);
            assert_eq!(socket.next().await.unwrap().params(), Some(&step(json!({"kind": "end"}))));
        });
    }
}
