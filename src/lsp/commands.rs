//! The commands that a client can ask the server to execute. None changes a document: an edit is only returned.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Deserialize;
use serde_json::{Value, json};
use tower_lsp::jsonrpc::{Error, Result};
use tower_lsp::lsp_types::{ExecuteCommandParams, MessageType, Position};

use super::actions::{Cursor, SHOW_REASON, failed};
use super::backend::Backend;
use super::documents::lock;
use super::instances::PICK_INSTANCE;
use super::progress::Progress;
use super::request::Request;
use crate::frontend::script;
use crate::ide::history::{History, python_file};
use crate::ide::runs::{self, Other};
use crate::interp::Budget;
use crate::passes::{self, Pass};
use crate::rewrite::{self, Scheduled, Step};
use crate::schedule::Assume;
use crate::text::{TextEdit, TextRange, TextSize, lines};
use crate::workspace::{Analysis, Lowered};

const COMPARE_RUNS: &str = "tvmscript.compareRuns";
const LIST_PASSES: &str = "tvmscript.listPasses";
const LIST_PIPELINES: &str = "tvmscript.listPipelines";
const PREVIEW_PASS: &str = "tvmscript.previewPass";
const PREVIEW_SCHEDULE: &str = "tvmscript.previewSchedule";
const EXPORT_SCHEDULE: &str = "tvmscript.printSchedule";
const PRINT_INFERRED: &str = "tvmscript.printInferred";

pub const NAMES: &[&str] = &[
    SHOW_REASON,
    COMPARE_RUNS,
    LIST_PASSES,
    LIST_PIPELINES,
    PREVIEW_PASS,
    PREVIEW_SCHEDULE,
    EXPORT_SCHEDULE,
    PRINT_INFERRED,
    PICK_INSTANCE,
];

pub async fn execute(backend: &Backend, params: ExecuteCommandParams) -> Result<Option<Value>> {
    match (params.command.as_str(), &params.arguments[..]) {
        (SHOW_REASON, [Value::String(reason)]) => {
            backend.client.show_message(MessageType::WARNING, reason).await;
            Ok(None)
        }
        (LIST_PASSES, [cursor]) => at_cursor(backend, cursor, |target| Ok(target.passes())).await,
        (LIST_PIPELINES, [cursor]) => at_cursor(backend, cursor, |target| Ok(target.pipelines())).await,
        (PREVIEW_PASS, [cursor, Value::String(call)]) => {
            let call = call.clone();
            at_cursor(backend, cursor, move |target| {
                let step = Step::Pass(script::read_call(&call).map_err(failed)?);
                let edits = rewrite::run_steps(target.analysis, target.site, &[step]);
                target.preview(&edits.map_err(|declined| target.request.refused(&declined))?)
            })
            .await
        }
        (PREVIEW_SCHEDULE, [cursor, Value::String(script)]) => {
            let (script, history) = (script.clone(), backend.history.clone());
            let preview =
                at_cursor(backend, cursor, move |target| target.preview_schedule(&script, &mut lock(&history))).await?;
            if let Some(notes) = preview.as_ref().and_then(|preview| preview["notes"].as_array()) {
                for note in notes {
                    backend.client.show_message(MessageType::WARNING, note.as_str().unwrap_or_default()).await;
                }
            }
            Ok(preview)
        }
        (EXPORT_SCHEDULE, [cursor, format @ ..])
            if format.iter().all(|format| format == "python" || format == "json") =>
        {
            let (is_json, history) = (format.iter().any(|format| format == "json"), backend.history.clone());
            at_cursor(backend, cursor, move |target| target.schedule(&lock(&history), is_json)).await
        }
        (COMPARE_RUNS, [cursor, other]) => {
            let other = match (&other["text"], &other["definition"]) {
                (Value::String(text), _) => Other::Version(text.clone()),
                (_, Value::String(name)) => Other::Definition(name.clone()),
                _ => return Err(Error::invalid_params("the second argument is `{text}` or `{definition}`")),
            };
            let running = Running::default();
            let report = || Progress::start(backend.client.clone(), "Comparing results".into());
            let _progress = backend.abilities().shows_progress.then(report);
            let budget = Budget { elements: COMPARED_ELEMENTS, cancelled: Some(running.0.clone()), ..Budget::DEFAULT };
            at_cursor(backend, cursor, move |target| target.compare(&other, &budget)).await
        }
        (PICK_INSTANCE, [cursor]) => backend.pick_instance(cursor, None).await,
        (PICK_INSTANCE, [cursor, Value::String(label)]) => backend.pick_instance(cursor, Some(label)).await,
        (PRINT_INFERRED, [cursor]) => at_cursor(backend, cursor, |target| Ok(target.inferred())).await,
        _ => Err(Error::invalid_params(format!("unknown command or arguments: {}", params.command))),
    }
}

/// A comparison shares the machine with the editor, and has no option to raise this.
const COMPARED_ELEMENTS: usize = 250_000_000;

/// Stops a run when it is dropped, as it is when the client cancels the request.
#[derive(Default)]
struct Running(Arc<AtomicBool>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Answers for the definition at a cursor, unless the document has changed since the client took that cursor.
async fn at_cursor(
    backend: &Backend,
    cursor: &Value,
    answer: impl FnOnce(Target) -> Result<Value> + Send + 'static,
) -> Result<Option<Value>> {
    let cursor = Cursor::deserialize(cursor).map_err(|error| Error::invalid_params(error.to_string()))?;
    let stale = || failed("the file has changed since this command was started".into());
    let snapshot = backend.snapshot(&cursor.uri).ok_or_else(|| failed("this file is not open".into()))?;
    if snapshot.version != cursor.version {
        return Err(stale());
    }
    let answer = move |request: Request| answer(Target::find(request, cursor.position)?);
    let result = snapshot.clone().ask(cursor.uri, backend.abilities(), answer).await;
    if snapshot.is_stale() { Err(stale()) } else { result.map(Some) }
}

/// A definition without errors, and the cursor that chose it.
struct Target<'a> {
    analysis: &'a Analysis,
    site: usize,
    offset: TextSize,
    request: Request<'a>,
}

impl<'a> Target<'a> {
    fn find(request: Request<'a>, position: Position) -> Result<Target<'a>> {
        let analysis = request.analysis;
        let offset = request.positions().offset(position);
        let site =
            analysis.site_at(offset).ok_or_else(|| failed("the cursor is not in a TVMScript definition".into()))?;
        if let Some(error) = analysis.definitions[site].diagnostics().find(|found| found.is_error()) {
            let line = request.line_number(error.range);
            return Err(failed(format!("this error must be fixed first: {} (line {line})", error.message)));
        }
        Ok(Target { analysis, site, offset, request })
    }

    fn lowered(&self) -> &Lowered {
        &self.analysis.definitions[self.site]
    }

    /// Every pass, with those first that have something to do in the function at the cursor.
    fn passes(&self) -> Value {
        let (lowered, module) = (self.lowered(), self.lowered().module());
        let function = lowered.member_at(self.offset).and_then(|index| lowered.members[index].unit.definition());
        let effect = |pass: &Pass| (pass.offer)(&module, function?);
        let mut passes: Vec<_> = passes::ALL.iter().map(|pass| (pass, effect(pass))).collect();
        passes.sort_by_key(|(pass, effect)| (effect.is_none(), pass.name));
        let describe = |(pass, effect): (&Pass, Option<String>)| json!({"name": format!("{}.{}", pass.namespace, pass.name), "doc": pass.doc, "effect": effect});
        passes.into_iter().map(describe).collect()
    }

    fn pipelines(&self) -> Value {
        self.analysis
            .settings
            .all_pipelines()
            .into_iter()
            .map(|(name, passes)| json!({"name": name, "passes": passes}))
            .collect()
    }

    fn preview_schedule(&self, script: &str, history: &mut History) -> Result<Value> {
        let scheduled = rewrite::run_schedule(self.analysis, self.site, script, Assume::Nothing);
        let Scheduled { edits, trace, notes } = scheduled.map_err(|declined| {
            let mut error = self.request.refused(&declined);
            if let Some(at) = declined.script_range {
                let line = lines(&script[..at.start().into()]).filter(|line| line.ends_with(['\r', '\n'])).count() + 1;
                error.message += Cow::from(format!(", at line {line} of the schedule"));
            }
            error
        })?;
        history.remember(self.analysis, self.site, &edits, trace);
        let mut preview = self.preview(&edits)?;
        if preview.is_object() {
            preview["notes"] = notes.into_iter().map(|note| note.message).collect();
        }
        Ok(preview)
    }

    /// The steps taken on the function at the cursor.
    fn schedule(&self, history: &History, is_json: bool) -> Result<Value> {
        let trace = history.trace(self.analysis, self.site, self.offset).map_err(failed)?;
        Ok(if is_json { trace.json().to_string() } else { python_file(&trace, self.analysis) }.into())
    }

    fn preview(&self, edits: &[TextEdit]) -> Result<Value> {
        if edits.is_empty() {
            return Ok(Value::Null);
        }
        let document = &self.analysis.document;
        let start = self.analysis.outline.sites[self.site].range.start();
        // New imports and assertions stand above the definition.
        let is_above = |edit: &&TextEdit| edit.range.end() < start || edit.range == TextRange::empty(start);
        let above = || edits.iter().take_while(is_above).filter(|edit| self.request.shows(edit.range));
        let added: usize = above().map(|edit| edit.text.matches('\n').count()).sum();
        let removed: usize = above().map(|edit| document.slice(edit.range).matches('\n').count()).sum();
        let mut position = self.request.positions().range(TextRange::empty(start)).start;
        position.line = (position.line + added as u32).saturating_sub(removed as u32);
        let edit = self.request.workspace_edit(edits)?;
        Ok(json!({"edit": edit, "text": self.request.edited_text(edits), "position": position}))
    }

    fn compare(&self, other: &Other, budget: &Budget) -> Result<Value> {
        runs::compare(self.analysis, self.site, self.offset, other, budget).map(Value::from).map_err(failed)
    }

    fn inferred(&self) -> Value {
        self.analysis.inferred(self.site).into()
    }
}
