//! Answers a document's tests in the background, so that no keystroke waits for them.

use std::sync::{Arc, Mutex};

use tower_lsp::jsonrpc::{Error, Result};
use tower_lsp::lsp_types::*;

use super::actions::SHOW_REASON;
use super::documents::{Snapshot, lock};
use super::request::Request;
use crate::assertions::{self, Outcome};
use crate::diagnostic::Rule;
use crate::ide::{self, fixes::Fix};
use crate::text::TextRange;
use crate::workspace::Analysis;

/// The outcomes for one revision, once they are known.
#[derive(Clone, Default)]
pub struct Outcomes(Arc<Mutex<Option<Arc<[Outcome]>>>>);

impl Snapshot {
    /// Runs the tests unless that is done. A change of the document ends the run.
    pub fn outcomes(&self, analysis: &Analysis) -> Result<Arc<[Outcome]>> {
        if !assertions::has_tests(analysis) {
            return Ok(Arc::default());
        }
        let mut known = lock(&self.tests.0);
        let outcomes = known.clone().unwrap_or_else(|| assertions::run(analysis, &|| !self.is_stale()).into());
        if self.is_stale() { Err(Error::content_modified()) } else { Ok(known.insert(outcomes).clone()) }
    }

    /// It waits for the tests only where one is known to fail.
    pub fn test_fixes(&self, analysis: &Analysis, range: TextRange) -> Result<Vec<Fix>> {
        let mut places = self
            .late
            .iter()
            .filter(|found| found.rule == Rule::FailedAssertion)
            .flat_map(|found| found.related.iter().map(|(at, _)| at).chain([&found.range]));
        let is_here = places.any(|place| place.intersect(range).is_some());
        Ok(if is_here { ide::assertions::fixes(analysis, &self.outcomes(analysis)?, range) } else { Vec::new() })
    }
}

pub fn lens_title(title: &str) -> String {
    const LONGEST: usize = 120;
    let shown = &title[..title.floor_char_boundary(LONGEST)];
    // VS Code would read `$(name)` as an icon.
    shown.replace("$(", "$ (") + if shown.len() < title.len() { "…" } else { "" }
}

impl Request<'_> {
    pub fn lenses(&self, outcomes: &[Outcome]) -> Vec<CodeLens> {
        let describe = |lens: ide::assertions::Lens| {
            let command = Command::new(lens_title(&lens.title), SHOW_REASON.into(), Some(vec![lens.title.into()]));
            CodeLens { range: self.positions().range(lens.range), command: Some(command), data: None }
        };
        ide::assertions::lenses(outcomes).into_iter().filter(|lens| self.shows(lens.range)).map(describe).collect()
    }
}
