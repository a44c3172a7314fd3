//! The language server.

mod actions;
mod assertions;
mod backend;
mod commands;
mod convert;
mod documents;
mod hierarchy;
mod imports;
mod instances;
mod language;
mod late;
mod notebooks;
mod progress;
mod project;
mod request;
mod search;
mod structure;
mod transport;
mod whole_file;

use tower_lsp::LspService;
use tracing_subscriber::filter::LevelFilter;

use self::backend::Backend;
use crate::workspace::{Analysis, Document, Purpose, STACK_BYTES, Settings};

/// Pages in the parser and the type rules while the client is still starting.
fn warm_up() {
    const SAMPLE: &str = r#"
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n", 4), dtype="float32"), w: R.Tensor((4, 4), dtype="float32")):
        with R.dataflow():
            a: R.Tensor((4, 4), dtype="float32") = R.permute_dims(w, axes=None)
            b: R.Tensor((n, 4), dtype="float32") = R.matmul(x, a, out_dtype=None)
            c: R.Tensor((n, 4), dtype="float32") = R.add(b, x)
            d: R.Tensor((n, 2, 2), dtype="float32") = R.reshape(c, R.shape([n, 2, 2]))
            R.output(d)
        return d
"#;
    drop(Document::new(SAMPLE).map(|sample| Analysis::new(sample, Settings::default(), Purpose::Editing, None)));
}

/// Serves one client on standard input and output. Returns whether it asked to shut down before it left.
pub fn serve() -> std::io::Result<bool> {
    let level = std::env::var("TVMSCRIPT_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(LevelFilter::ERROR);
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_max_level(level).init();
    rayon::spawn(warm_up);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .thread_stack_size(STACK_BYTES)
        .max_blocking_threads(4)
        .enable_time()
        .build()?;
    let (service, socket) = LspService::build(Backend::new)
        .custom_method("notebookDocument/didOpen", Backend::did_open_notebook)
        .custom_method("notebookDocument/didChange", Backend::did_change_notebook)
        .custom_method("notebookDocument/didClose", Backend::did_close_notebook)
        .finish();
    let was_shut_down = runtime.block_on(transport::run(service, socket, std::io::stdin(), std::io::stdout()));
    // An analysis that nobody waits for any more must not keep the process alive.
    runtime.shutdown_background();
    was_shut_down
}
