//! Answers a document's tests in the background, so that no keystroke waits for them.

use std::sync::{Arc, Mutex};

use tower_lsp::jsonrpc::{Error, Result};
use tower_lsp::lsp_types::*;

use super::actions::SHOW_REASON;
use super::backend::Backend;
use super::documents::{Snapshot, lock};
use super::language::Request;
use crate::diagnostic::Diagnostic as Report;
use crate::ide::{self, fixes::Fix};
use crate::lower::pytest::has_tests;
use crate::testing::{self, Outcome};
use crate::text::{TextRange, TextSize};
use crate::workspace::Analysis;

/// The outcomes for one revision, once they are known.
#[derive(Clone, Default)]
pub struct Outcomes(Arc<Mutex<Option<Arc<[Outcome]>>>>);

impl Snapshot {
    /// Runs the tests unless that is done. A change of the document ends the run.
    pub fn outcomes(&self, analysis: &Analysis) -> Result<Arc<[Outcome]>> {
        if !testing::has_tests(analysis) {
            return Ok(Arc::default());
        }
        let mut known = lock(&self.tests.0);
        let outcomes = known.clone().unwrap_or_else(|| testing::run(analysis, &|| !self.is_stale()).into());
        if self.is_stale() { Err(Error::content_modified()) } else { Ok(known.insert(outcomes).clone()) }
    }

    /// It waits for the tests only where one is known to fail.
    pub fn test_fixes(&self, analysis: &Analysis, range: TextRange) -> Result<Vec<Fix>> {
        let mut places =
            self.failures.iter().flat_map(|found| found.related.iter().map(|(at, _)| at).chain([&found.range]));
        let is_here = places.any(|place| place.intersect(range).is_some());
        Ok(if is_here { ide::tests::fixes(analysis, &self.outcomes(analysis)?, range) } else { Vec::new() })
    }
}

impl Backend {
    /// Tells the client, if the failures are other than it has been told.
    pub(super) async fn run_tests(&self, uri: Url) {
        let is_due = |snapshot: &Snapshot| !snapshot.failures.is_empty() || has_tests(snapshot.document.tree());
        let Some(snapshot) = self.snapshot(&uri).filter(is_due) else { return };
        let own = snapshot.clone();
        let run = snapshot.clone().query(move |analysis| Ok(testing::diagnostics(analysis, &own.outcomes(analysis)?)));
        let Ok(failures) = run.await else { return };
        match lock(&self.documents).get_mut(&uri) {
            Some(open) if !snapshot.is_stale() && open.failures != failures => open.failures = failures,
            _ => return,
        }
        if self.abilities().pulls_diagnostics {
            drop(self.client.workspace_diagnostic_refresh().await);
        }
        self.push(uri).await;
    }
}

/// Moves the warnings of the last run along with an edit, so that they do not flicker until the next. Those that
/// it touches go.
pub fn follow_edit(warnings: &mut Vec<Report>, replaced: TextRange, length: TextSize) {
    let follow = |range: &mut TextRange| {
        let is_apart = range.intersect(replaced).is_none();
        if is_apart && range.start() > replaced.end() {
            *range = *range - replaced.len() + length;
        }
        is_apart
    };
    warnings.retain_mut(|warning| {
        warning.related.retain_mut(|(range, _)| follow(range));
        follow(&mut warning.range)
    });
}

impl Request<'_> {
    pub fn lenses(&self, outcomes: &[Outcome]) -> Vec<CodeLens> {
        const LONGEST_TITLE: usize = 120;
        let describe = |lens: ide::tests::Lens| {
            let shown = &lens.title[..lens.title.floor_char_boundary(LONGEST_TITLE)];
            // VS Code would read `$(name)` as an icon.
            let title = shown.replace("$(", "$ (") + if shown.len() < lens.title.len() { "…" } else { "" };
            let command = Command::new(title, SHOW_REASON.into(), Some(vec![lens.title.into()]));
            CodeLens { range: self.positions().range(lens.range), command: Some(command), data: None }
        };
        ide::tests::lenses(outcomes).into_iter().map(describe).collect()
    }
}
