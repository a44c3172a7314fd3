//! The reports that no keystroke waits for: failing tests, simulated GPU faults, and the warnings of a large document.

use std::time::Duration;

use tower_lsp::lsp_types::Url;

use super::backend::Backend;
use super::documents::{Snapshot, lock};
use crate::assertions;
use crate::diagnostic::{Diagnostic, Severity};
use crate::frontend::pytest::has_tests;
use crate::text::{TextRange, TextSize};
use crate::workspace::{Analysis, Effort, Settings};

/// Up to this size, warnings come together with the errors.
const SMALL_BYTES: u32 = 64 << 10;
/// Longer than the time between two keys, so that typing has the processor to itself.
const PAUSE: Duration = Duration::from_millis(200);
/// About a screenful. A dump of GPU kernels has thousands, and every answer to a keystroke would repeat them all.
const MOST_HINTS_WHILE_TYPING: usize = 12;

impl Snapshot {
    fn is_large(&self) -> bool {
        u32::from(self.document.end()) > SMALL_BYTES
    }

    /// All that is known without waiting.
    pub fn reports(&self, analysis: &Analysis) -> Vec<Diagnostic> {
        let mut found = match self.is_large() {
            true => analysis.diagnostics_with(Vec::new()),
            false => analysis.diagnostics_up_to(Effort::Quick),
        };
        found.extend(self.late.iter().cloned());
        found
    }
}

impl Backend {
    /// Waits for as long as a pause in typing takes.
    pub(super) async fn is_unchanged_after_pause(&self, uri: &Url) -> bool {
        let revision = || self.snapshot(uri).map(|snapshot| snapshot.revision());
        let before = revision();
        tokio::time::sleep(PAUSE).await;
        revision() == before
    }

    /// Tells the client, if they are other than it has been told.
    pub(super) async fn report_late(&self, uri: Url) {
        let Some(snapshot) = self.snapshot(&uri) else { return };
        let revision = snapshot.revision();
        let is_large = snapshot.is_large();
        let is_due = !snapshot.late.is_empty() || has_tests(snapshot.document.tree());
        let is_slow = is_large || snapshot.clone().query(|analysis| Ok(analysis.has_gpu_kernel())).await == Ok(true);
        // No snapshot is held meanwhile, since that would keep every version of the text alive.
        drop(snapshot);
        if is_slow {
            tokio::time::sleep(PAUSE).await;
        } else if !is_due {
            return;
        }
        let Some(snapshot) = self.snapshot(&uri).filter(|snapshot| snapshot.revision() == revision) else { return };
        let own = snapshot.clone();
        let run = snapshot.clone().query(move |analysis| {
            let mut found = assertions::diagnostics(analysis, &own.outcomes(analysis)?);
            if is_slow {
                let warnings = |effort| {
                    analysis.warnings(TextRange::up_to(analysis.document.end()), effort, &|| !own.is_stale(), false)
                };
                let told = if is_large { Vec::new() } else { warnings(Effort::Quick) };
                found.extend(warnings(Effort::Full).into_iter().filter(|warning| !told.contains(warning)));
            }
            found.retain(|found| !analysis.is_silenced(found));
            Ok(found)
        });
        let Ok(late) = run.await else { return };
        match lock(&self.documents).get_mut(&uri) {
            Some(open) if !snapshot.is_stale() && *open.late != late => open.late = late.into(),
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
pub fn follow_edit(warnings: &mut Vec<Diagnostic>, replaced: TextRange, length: TextSize) {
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

/// Drops all hints but those nearest to an edit. They come back with the next run.
pub fn keep_nearest_hints(reports: &mut Vec<Diagnostic>, edit: TextSize, settings: &Settings) {
    let is_hint = |report: &Diagnostic| settings.severity(report.rule) == Some(Severity::Hint);
    let distance = |report: &Diagnostic| u32::from(report.range.start()).abs_diff(edit.into());
    let mut distances: Vec<u32> = reports.iter().filter(|report| is_hint(report)).map(distance).collect();
    distances.sort_unstable();
    if let Some(too_far) = distances.get(MOST_HINTS_WHILE_TYPING) {
        reports.retain(|report| !is_hint(report) || distance(report) < *too_far);
    }
}
