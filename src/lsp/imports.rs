//! Keeps the open documents up to date with the files that they import.

use std::path::PathBuf;

use tower_lsp::lsp_types::Url;

use super::backend::Backend;
use super::documents::lock;
use crate::disk::real_path;

/// The path by which imports know a document.
pub fn path_of(uri: &Url) -> Option<PathBuf> {
    let mut local = Url::parse("file:///").ok()?;
    local.set_path(uri.path());
    let path = match uri.scheme() {
        "file" => uri.to_file_path(),
        // The server runs on the machine that these name.
        "vscode-remote" | "vscode-notebook-cell" if uri.path().starts_with('/') => local.to_file_path(),
        _ => return None,
    };
    Some(real_path(&path.ok()?))
}

impl Backend {
    /// Lets other documents import a document as the editor now has it. Returns those that this outdates.
    pub(super) fn share(&self, uri: &Url) -> Vec<Url> {
        let open = self.snapshot(uri);
        let known = open.as_ref().and_then(|open| open.settings.home.as_ref()).map(|home| home.path.clone());
        let Some(path) = known.or_else(|| path_of(uri)).filter(|_| uri.scheme() == "file") else { return Vec::new() };
        self.sources.set_open(&path, open.map(|open| open.document));
        self.outdate_importers(&[path], Some(uri))
    }

    fn outdate_importers(&self, changed: &[PathBuf], except: Option<&Url>) -> Vec<Url> {
        let mut outdated = Vec::new();
        for (uri, snapshot) in lock(&self.documents).iter_mut().filter(|(uri, _)| Some(*uri) != except) {
            if snapshot
                .settings
                .home
                .as_ref()
                .is_some_and(|home| changed.iter().any(|path| home.resolver.depends_on(path)))
            {
                snapshot.advance();
                outdated.push(uri.clone());
            }
        }
        outdated
    }

    /// Looks for imported files that have changed on disk, since not every editor says so. Returns the documents
    /// that this outdates.
    pub(super) fn look_for_changes(&self) -> Vec<Url> {
        self.outdate_importers(&self.sources.refresh(), None)
    }

    /// Once typing pauses, checks the documents that a change of `uri` or of the disk has outdated.
    pub(super) async fn update_importers(&self, uri: &Url, mut outdated: Vec<Url>) {
        let has_imports = !outdated.is_empty() || !self.sources.is_empty();
        // A later change outdates the same documents again, and checks them.
        if has_imports && self.is_unchanged_after_pause(uri).await {
            outdated.extend(self.look_for_changes());
            self.check_again(outdated).await;
        }
    }
}
