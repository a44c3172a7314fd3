//! The open documents, and their analyses.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tower_lsp::jsonrpc::{Error, Result};
use tower_lsp::lsp_types::Url;

use super::convert::Abilities;
use super::late;
use super::notebooks::OpenNotebook;
use super::request::Request;
use crate::diagnostic::Diagnostic;
use crate::text::{TextRange, TextSize};
use crate::workspace::{Analysis, Document, Purpose, Settings, TooLarge};

/// A document as it was when a request arrived.
#[derive(Clone)]
pub struct Snapshot {
    pub document: Document,
    pub version: i32,
    pub settings: Settings,
    /// Present if the document is the program of these cells.
    pub notebook: Option<Arc<OpenNotebook>>,
    pub tests: super::assertions::Outcomes,
    /// What was last found in the background, where that is now.
    pub late: Arc<Vec<Diagnostic>>,
    /// Counts every change, whatever versions the client gives them.
    revision: u64,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    latest_revision: AtomicU64,
    /// Held while analysing, so that requests for one revision share the work.
    analysed: Mutex<Option<(u64, Arc<Analysis>)>>,
}

/// A panic under a lock leaves the data as it was, since it is only ever replaced whole.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Snapshot {
    pub fn new(document: Document, version: i32, settings: Settings) -> Snapshot {
        Snapshot {
            document,
            version,
            settings,
            notebook: None,
            tests: Default::default(),
            late: Arc::default(),
            revision: 0,
            shared: Arc::default(),
        }
    }

    /// Makes every earlier snapshot of this document stale.
    pub fn advance(&mut self) {
        self.revision += 1;
        self.tests = Default::default();
        self.shared.latest_revision.store(self.revision, Ordering::Relaxed);
    }

    pub fn replace(&mut self, range: TextRange, text: &str) -> std::result::Result<(), TooLarge> {
        self.document.replace(range, text)?;
        let reports = Arc::make_mut(&mut self.late);
        late::follow_edit(reports, range, TextSize::of(text));
        late::keep_nearest_hints(reports, range.start(), &self.settings);
        Ok(())
    }

    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn is_same_document(&self, other: &Snapshot) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }

    pub fn is_stale(&self) -> bool {
        self.shared.latest_revision.load(Ordering::Relaxed) != self.revision
    }

    /// Like [`query`](Self::query), for a question about this document or one of its cells.
    pub async fn ask<T: Send + 'static>(
        self,
        uri: Url,
        abilities: Abilities,
        answer: impl FnOnce(Request) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let version = Some(self.version);
        let notebook = self.notebook.clone();
        self.query(move |analysis| answer(Request { analysis, uri, version, abilities, notebook })).await
    }

    /// Runs `query` on the analysis of this revision, off the runtime's thread. If the document changes before
    /// the work starts, nothing is done.
    pub async fn query<T: Send + 'static>(
        self,
        query: impl FnOnce(&Analysis) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, answer) = tokio::sync::oneshot::channel();
        tokio::task::spawn_blocking(move || {
            let mut analysed = lock(&self.shared.analysed);
            if sender.is_closed() || self.is_stale() {
                return drop(sender.send(Err(Error::content_modified())));
            }
            let analysis = match &*analysed {
                Some((revision, analysis)) if *revision == self.revision => analysis.clone(),
                previous => Arc::new(Analysis::new(
                    self.document.clone(),
                    self.settings.clone(),
                    Purpose::Editing,
                    previous.as_ref().map(|(_, analysis)| &**analysis),
                )),
            };
            // The old one is freed only after the answer is on its way.
            let _previous = analysed.replace((self.revision, analysis.clone()));
            drop(analysed);
            drop(sender.send(query(&analysis)));
        });
        answer.await.unwrap_or(Err(Error::internal_error()))
    }
}
