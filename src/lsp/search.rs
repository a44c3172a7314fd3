//! Workspace symbols, from the open documents and the files of the workspace's folders.

use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;
use tower_lsp::jsonrpc::{Error, Result};
use tower_lsp::lsp_types::{Location, SymbolInformation, SymbolKind, Url};

use super::convert::Positions;
use crate::disk;
use crate::ide::search::{Found, has_decorator, search};
use crate::workspace::{Document, Encoding};

const MAX_RESULTS: usize = 256;

pub struct Search {
    pub query: String,
    pub open: Vec<(Url, Document)>,
    pub folders: Vec<Url>,
    pub encoding: Encoding,
}

impl Search {
    /// Runs off the runtime's thread, and stops once nobody waits for it.
    pub async fn run(self) -> Result<Vec<SymbolInformation>> {
        let (sender, answer) = tokio::sync::oneshot::channel();
        tokio::task::spawn_blocking(move || {
            let found = self.symbols(|| !sender.is_closed());
            drop(sender.send(found));
        });
        answer.await.map_err(|_| Error::internal_error())
    }

    fn symbols(&self, is_wanted: impl Fn() -> bool) -> Vec<SymbolInformation> {
        // An open document stands in for its file, and folders may overlap.
        let mut seen: FxHashSet<PathBuf> = self.open.iter().filter_map(|(uri, _)| uri.to_file_path().ok()).collect();
        let folders: Vec<PathBuf> = self.folders.iter().filter_map(|folder| folder.to_file_path().ok()).collect();
        let on_disk = (folders.iter().flat_map(|folder| disk::source_files(folder).flatten()))
            .take_while(|_| is_wanted())
            .filter(|path| path.extension().is_some_and(|kind| kind == "py") && seen.insert(path.clone()))
            .filter_map(|path| read(&path));
        let documents = self.open.iter().cloned().chain(on_disk);
        documents.flat_map(|(uri, document)| self.in_document(&uri, &document)).take(MAX_RESULTS).collect()
    }

    #[expect(deprecated, reason = "the protocol's type has a deprecated field and no default")]
    fn in_document(&self, uri: &Url, document: &Document) -> Vec<SymbolInformation> {
        let positions = Positions::new(document, self.encoding);
        let describe = |found: Found| SymbolInformation {
            name: found.name,
            kind: if found.is_module { SymbolKind::MODULE } else { SymbolKind::FUNCTION },
            location: Location::new(uri.clone(), positions.range(found.range)),
            container_name: found.container,
            tags: None,
            deprecated: None,
        };
        search(document, &self.query).into_iter().take(MAX_RESULTS).map(describe).collect()
    }
}

/// The file, if it is readable and may hold TVMScript.
fn read(path: &Path) -> Option<(Url, Document)> {
    let text = disk::read(path).ok().filter(|text| has_decorator(text))?;
    Some((Url::from_file_path(path).ok()?, Document::new(&text).ok()?))
}
