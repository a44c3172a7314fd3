//! The handlers. Each applies its change, or takes its snapshot, before its first `await`.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, OnceLock};

use rustc_hash::FxHashMap;
use serde_json::Value;
use tower_lsp::jsonrpc::{Error, Result};
use tower_lsp::lsp_types::*;
use tower_lsp::{Client, LanguageServer};

use super::actions;
use super::actions::Listing;
use super::commands;
use super::convert::{Abilities, Positions, encoding_kind};
use super::documents::{Snapshot, lock};
use super::imports::path_of;
use super::language;
use super::progress::Progress;
use super::request::Request;
use super::search::Search;
use crate::disk::Sources;
use crate::ide::history::History;
use crate::ide::whole_file::FileAction;
use crate::workspace::{Document, Language, Settings, TooLarge};

pub struct Backend {
    pub(super) client: Client,
    abilities: OnceLock<Abilities>,
    /// What the editor sets, over the settings files.
    pub(super) overrides: Mutex<Settings>,
    pub(super) documents: Mutex<FxHashMap<Url, Snapshot>>,
    pub(super) folders: Mutex<Vec<Url>>,
    pub(super) sources: Arc<Sources>,
    pub(super) history: Arc<Mutex<History>>,
}

impl Backend {
    pub fn new(client: Client) -> Backend {
        Backend {
            client,
            abilities: OnceLock::new(),
            overrides: Mutex::default(),
            documents: Mutex::default(),
            folders: Mutex::default(),
            sources: Arc::default(),
            history: Arc::default(),
        }
    }

    pub(super) fn abilities(&self) -> Abilities {
        self.abilities.get().copied().unwrap_or_else(|| Abilities::of(&ClientCapabilities::default()))
    }

    /// For a cell, that of its notebook with the cell's own version.
    pub(super) fn snapshot(&self, uri: &Url) -> Option<Snapshot> {
        let documents = lock(&self.documents);
        let of_cell = |open: &Snapshot| {
            let notebook = open.notebook.as_ref()?;
            let version = notebook.cells[notebook.index_of(uri)?].version;
            let mut open = open.clone();
            open.version = version;
            Some(open)
        };
        documents.get(uri).cloned().or_else(|| documents.values().find_map(of_cell))
    }

    /// The documents that the client knows an open one as: itself, or a notebook's cells.
    pub(super) fn parts(&self, uri: &Url) -> Vec<Url> {
        let notebook = lock(&self.documents).get(uri).and_then(|open| open.notebook.clone());
        notebook.map_or(vec![uri.clone()], |notebook| notebook.cells.iter().map(|cell| cell.uri.clone()).collect())
    }

    pub(super) fn close(&self, uri: &Url) {
        lock(&self.documents).remove(uri).iter_mut().for_each(Snapshot::advance);
    }

    /// The settings for a document, and what is wrong with its settings file, if anything.
    pub(super) fn settings(&self, uri: &Url) -> (Settings, Option<String>) {
        let path = uri.to_file_path().ok().or_else(|| path_of(uri)).unwrap_or_default();
        let found = path.parent().map_or(Ok(Settings::default()), crate::disk::settings);
        let settings = found.clone().unwrap_or_default().overridden_by(&lock(&self.overrides));
        (Settings { home: path_of(uri).map(|path| self.sources.home(&path, &settings)), ..settings }, found.err())
    }

    /// Takes the editor's settings, and returns what is wrong with them, if anything.
    fn set_overrides(&self, settings: Value) -> Option<String> {
        // Some clients send an empty table as an empty list.
        match if settings.is_object() { serde_json::from_value(settings) } else { Ok(Settings::default()) } {
            Ok(overrides) => *lock(&self.overrides) = overrides,
            Err(error) => return Some(format!("tvmscript ignores the editor's settings: {error}")),
        }
        None
    }

    /// Reads the settings of each open document again, and checks those for which they have changed.
    async fn reload(&self, mut problems: BTreeSet<String>) {
        let mut changed = self.look_for_changes();
        for (uri, snapshot) in lock(&self.documents).iter_mut() {
            let (settings, problem) = self.settings(uri);
            let settings = Settings { choices: snapshot.settings.choices.clone(), ..settings };
            problems.extend(problem);
            if settings != snapshot.settings {
                snapshot.advance();
                snapshot.settings = settings;
                changed.push(uri.clone());
            }
        }
        for problem in problems {
            self.client.show_message(MessageType::WARNING, problem).await;
        }
        self.check_again(changed).await;
    }

    /// Tells the client of documents whose reports may have changed although their text has not.
    pub(super) async fn check_again(&self, mut changed: Vec<Url>) {
        changed.sort();
        changed.dedup();
        let (abilities, has_changed) = (self.abilities(), !changed.is_empty());
        for uri in &changed {
            self.push(uri.clone()).await;
        }
        // lsp-types misspells the capability for this, so every client that pulls is asked, and may decline.
        if has_changed && abilities.pulls_diagnostics {
            drop(self.client.workspace_diagnostic_refresh().await);
        }
        if has_changed && abilities.refreshes_hints {
            drop(self.client.inlay_hint_refresh().await);
        }
        if has_changed && abilities.refreshes_lenses {
            drop(self.client.code_lens_refresh().await);
        }
        futures::future::join_all(changed.into_iter().map(|uri| self.report_late(uri))).await;
    }

    async fn diagnostics(&self, uri: Url, snapshot: Snapshot) -> Result<Vec<Diagnostic>> {
        let own = snapshot.clone();
        let all = snapshot.ask(uri, self.abilities(), move |request| {
            let found = own.reports(request.analysis).into_iter().filter(|found| request.shows(found.range));
            Ok(found.map(|found| request.diagnostic(found)).collect())
        });
        all.await
    }

    /// Sends a document's diagnostics, unless the client asks for them itself.
    pub(super) async fn push(&self, uri: Url) {
        if self.abilities().pulls_diagnostics {
            return;
        }
        for uri in self.parts(&uri) {
            let Some(snapshot) = self.snapshot(&uri) else {
                self.client.publish_diagnostics(uri, Vec::new(), None).await;
                continue;
            };
            match self.diagnostics(uri.clone(), snapshot.clone()).await {
                Ok(found) if !snapshot.is_stale() => {
                    self.client.publish_diagnostics(uri, found, Some(snapshot.version)).await
                }
                _ => return,
            }
        }
    }

    fn apply_changes(&self, params: DidChangeTextDocumentParams) -> std::result::Result<(), TooLarge> {
        let mut documents = lock(&self.documents);
        let Some(snapshot) = documents.get_mut(&params.text_document.uri) else { return Ok(()) };
        snapshot.advance();
        snapshot.version = params.text_document.version;
        for change in params.content_changes {
            let positions = Positions::new(&snapshot.document, self.abilities().encoding);
            match change.range.map(|range| positions.text_range(range)) {
                Some(range) => snapshot.replace(range, &change.text)?,
                None => {
                    (snapshot.document, snapshot.late) =
                        (Document::of(snapshot.document.language, &change.text)?, Arc::default())
                }
            }
        }
        Ok(())
    }

    /// Answers from the document as it is now. An answer that a change has overtaken is withheld.
    async fn answer<T: Send + 'static>(
        &self,
        uri: Url,
        answer: impl FnOnce(Request) -> Result<Option<T>> + Send + 'static,
    ) -> Result<Option<T>> {
        let Some(snapshot) = self.snapshot(&uri) else { return Ok(None) };
        let found = snapshot.clone().ask(uri, self.abilities(), answer).await;
        if snapshot.is_stale() { Err(Error::content_modified()) } else { found }
    }

    pub(super) async fn give_up(&self, uri: &Url, why: TooLarge) {
        self.close(uri);
        self.client.show_message(MessageType::WARNING, format!("{uri} is not checked: {why}")).await;
    }
}

#[tower_lsp::async_trait]
impl LanguageServer for Backend {
    async fn initialize(&self, params: InitializeParams) -> Result<InitializeResult> {
        let abilities = *self.abilities.get_or_init(|| Abilities::of(&params.capabilities));
        *lock(&self.folders) = match params.workspace_folders {
            Some(folders) => folders.into_iter().map(|folder| folder.uri).collect(),
            None => params.root_uri.into_iter().collect(),
        };
        if let Some(problem) = self.set_overrides(params.initialization_options.unwrap_or_default()) {
            self.client.show_message(MessageType::WARNING, problem).await;
        }
        let sync = TextDocumentSyncOptions {
            open_close: Some(true),
            change: Some(TextDocumentSyncKind::INCREMENTAL),
            ..Default::default()
        };
        let pull = DiagnosticOptions { identifier: Some("tvmscript".into()), ..Default::default() };
        let code_actions = CodeActionOptions {
            code_action_kinds: Some(vec![CodeActionKind::QUICKFIX, actions::KIND]),
            resolve_provider: Some(true),
            ..Default::default()
        };
        let folders =
            WorkspaceFoldersServerCapabilities { supported: Some(true), change_notifications: Some(OneOf::Left(true)) };
        Ok(InitializeResult {
            capabilities: ServerCapabilities {
                position_encoding: Some(encoding_kind(abilities.encoding)),
                text_document_sync: Some(sync.into()),
                diagnostic_provider: abilities.pulls_diagnostics.then_some(DiagnosticServerCapabilities::Options(pull)),
                code_lens_provider: Some(CodeLensOptions { resolve_provider: Some(false) }),
                hover_provider: Some(true.into()),
                call_hierarchy_provider: Some(true.into()),
                workspace_symbol_provider: Some(OneOf::Left(true)),
                workspace: Some(WorkspaceServerCapabilities {
                    workspace_folders: Some(folders),
                    file_operations: None,
                }),
                code_action_provider: Some(code_actions.into()),
                execute_command_provider: Some(ExecuteCommandOptions {
                    commands: commands::NAMES.iter().map(ToString::to_string).collect(),
                    ..Default::default()
                }),
                ..language::capabilities()
            },
            server_info: Some(ServerInfo { name: "tvmscript".into(), version: Some(env!("CARGO_PKG_VERSION").into()) }),
        })
    }

    async fn shutdown(&self) -> Result<()> {
        Ok(())
    }

    async fn did_open(&self, params: DidOpenTextDocumentParams) {
        let TextDocumentItem { uri, version, text, language_id } = params.text_document;
        let language = if language_id == "relay" { Language::Relay } else { Language::of_path(uri.path()) };
        self.close(&uri);
        let (settings, problem) = self.settings(&uri);
        match Document::of(language, &text) {
            Ok(document) => drop(lock(&self.documents).insert(uri.clone(), Snapshot::new(document, version, settings))),
            Err(why) => self.give_up(&uri, why).await,
        }
        drop(text);
        let outdated = [self.share(&uri), self.look_for_changes()].concat();
        if let Some(problem) = problem {
            self.client.show_message(MessageType::WARNING, problem).await;
        }
        self.push(uri.clone()).await;
        let others = outdated.into_iter().filter(|other| *other != uri).collect();
        futures::join!(self.report_late(uri.clone()), self.check_again(others));
    }

    async fn did_change(&self, params: DidChangeTextDocumentParams) {
        let uri = params.text_document.uri.clone();
        if let Err(why) = self.apply_changes(params) {
            self.give_up(&uri, why).await;
        }
        let outdated = self.share(&uri);
        self.push(uri.clone()).await;
        futures::join!(self.report_late(uri.clone()), self.update_importers(&uri, outdated));
    }

    async fn did_close(&self, params: DidCloseTextDocumentParams) {
        self.close(&params.text_document.uri);
        let outdated = self.share(&params.text_document.uri);
        self.push(params.text_document.uri).await;
        self.check_again(outdated).await;
    }

    async fn did_change_configuration(&self, mut params: DidChangeConfigurationParams) {
        let problem = params.settings.get_mut("tvmscript").and_then(|own| self.set_overrides(own.take()));
        self.reload(problem.into_iter().collect()).await;
    }

    async fn did_change_watched_files(&self, _: DidChangeWatchedFilesParams) {
        self.reload(BTreeSet::new()).await;
    }

    async fn did_change_workspace_folders(&self, params: DidChangeWorkspaceFoldersParams) {
        let mut folders = lock(&self.folders);
        folders.retain(|uri| params.event.removed.iter().all(|removed| removed.uri != *uri));
        folders.extend(params.event.added.into_iter().map(|folder| folder.uri));
    }

    async fn diagnostic(&self, params: DocumentDiagnosticParams) -> Result<DocumentDiagnosticReportResult> {
        let uri = params.text_document.uri;
        // A report for a later version serves the client better than an error.
        let items = loop {
            let Some(snapshot) = self.snapshot(&uri) else { break Vec::new() };
            match self.diagnostics(uri.clone(), snapshot).await {
                Err(error) if error == Error::content_modified() => {}
                found => break found?,
            }
        };
        let full_document_diagnostic_report = FullDocumentDiagnosticReport { result_id: None, items };
        Ok(DocumentDiagnosticReport::Full(RelatedFullDocumentDiagnosticReport {
            related_documents: None,
            full_document_diagnostic_report,
        })
        .into())
    }

    async fn hover(&self, params: HoverParams) -> Result<Option<Hover>> {
        let at = params.text_document_position_params;
        let Some(snapshot) = self.snapshot(&at.text_document.uri) else { return Ok(None) };
        snapshot.ask(at.text_document.uri, self.abilities(), move |request| Ok(request.hover(at.position))).await
    }

    async fn goto_definition(&self, params: GotoDefinitionParams) -> Result<Option<GotoDefinitionResponse>> {
        self.answer(params.text_document_position_params.text_document.uri, move |request| {
            Ok(request.definition(params.text_document_position_params.position))
        })
        .await
    }

    async fn references(&self, params: ReferenceParams) -> Result<Option<Vec<Location>>> {
        let project = self.project();
        self.answer(params.text_document_position.text_document.uri, move |request| {
            request.references(&project, params.text_document_position.position, params.context)
        })
        .await
    }

    async fn document_highlight(&self, params: DocumentHighlightParams) -> Result<Option<Vec<DocumentHighlight>>> {
        self.answer(params.text_document_position_params.text_document.uri, move |request| {
            Ok(request.highlights(params.text_document_position_params.position))
        })
        .await
    }

    async fn prepare_rename(&self, params: TextDocumentPositionParams) -> Result<Option<PrepareRenameResponse>> {
        let project = self.project();
        self.answer(params.text_document.uri, move |request| request.prepare_rename(&project, params.position)).await
    }

    async fn rename(&self, params: RenameParams) -> Result<Option<WorkspaceEdit>> {
        let project = self.project();
        self.answer(params.text_document_position.text_document.uri, move |request| {
            request.rename(&project, params.text_document_position.position, &params.new_name)
        })
        .await
    }

    async fn completion(&self, params: CompletionParams) -> Result<Option<CompletionResponse>> {
        self.answer(params.text_document_position.text_document.uri, move |request| {
            Ok(request.completion(params.text_document_position.position))
        })
        .await
    }

    async fn signature_help(&self, params: SignatureHelpParams) -> Result<Option<SignatureHelp>> {
        self.answer(params.text_document_position_params.text_document.uri, move |request| {
            Ok(request.signature_help(params.text_document_position_params.position))
        })
        .await
    }

    async fn inlay_hint(&self, params: InlayHintParams) -> Result<Option<Vec<InlayHint>>> {
        self.answer(params.text_document.uri, move |request| Ok(Some(request.hints(params.range)))).await
    }

    async fn document_symbol(&self, params: DocumentSymbolParams) -> Result<Option<DocumentSymbolResponse>> {
        self.answer(params.text_document.uri, move |request| Ok(Some(request.symbols()))).await
    }

    async fn symbol(&self, params: WorkspaceSymbolParams) -> Result<Option<Vec<SymbolInformation>>> {
        let mut open = Vec::new();
        for (uri, snapshot) in lock(&self.documents).iter() {
            match &snapshot.notebook {
                Some(notebook) => {
                    open.extend(notebook.cells.iter().map(|cell| (cell.uri.clone(), cell.document.clone())))
                }
                None => open.push((uri.clone(), snapshot.document.clone())),
            }
        }
        open.sort_by(|(one, _), (other, _)| one.cmp(other));
        let folders = lock(&self.folders).clone();
        Search { query: params.query, open, folders, encoding: self.abilities().encoding }.run().await.map(Some)
    }

    async fn prepare_call_hierarchy(
        &self,
        params: CallHierarchyPrepareParams,
    ) -> Result<Option<Vec<CallHierarchyItem>>> {
        let at = params.text_document_position_params;
        self.answer(at.text_document.uri, move |request| Ok(request.prepare_hierarchy(at.position))).await
    }

    async fn incoming_calls(
        &self,
        params: CallHierarchyIncomingCallsParams,
    ) -> Result<Option<Vec<CallHierarchyIncomingCall>>> {
        self.answer(params.item.uri.clone(), move |request| Ok(request.incoming_calls(&params.item))).await
    }

    async fn outgoing_calls(
        &self,
        params: CallHierarchyOutgoingCallsParams,
    ) -> Result<Option<Vec<CallHierarchyOutgoingCall>>> {
        self.answer(params.item.uri.clone(), move |request| Ok(request.outgoing_calls(&params.item))).await
    }

    async fn semantic_tokens_full(&self, params: SemanticTokensParams) -> Result<Option<SemanticTokensResult>> {
        self.answer(params.text_document.uri, move |request| Ok(request.tokens(None).map(Into::into))).await
    }

    async fn semantic_tokens_range(
        &self,
        params: SemanticTokensRangeParams,
    ) -> Result<Option<SemanticTokensRangeResult>> {
        self.answer(params.text_document.uri, move |request| Ok(request.tokens(Some(params.range)).map(Into::into)))
            .await
    }

    async fn folding_range(&self, params: FoldingRangeParams) -> Result<Option<Vec<FoldingRange>>> {
        self.answer(params.text_document.uri, move |request| Ok(request.folds())).await
    }

    async fn selection_range(&self, params: SelectionRangeParams) -> Result<Option<Vec<SelectionRange>>> {
        self.answer(params.text_document.uri, move |request| Ok(request.selections(params.positions))).await
    }

    async fn code_lens(&self, params: CodeLensParams) -> Result<Option<Vec<CodeLens>>> {
        let Some(snapshot) = self.snapshot(&params.text_document.uri) else { return Ok(None) };
        self.answer(params.text_document.uri, move |request| {
            Ok(Some([request.lenses(&snapshot.outcomes(request.analysis)?), request.instance_lenses()].concat()))
        })
        .await
    }

    async fn code_action(&self, params: CodeActionParams) -> Result<Option<CodeActionResponse>> {
        let (range, only, history) = (params.range, params.context.only, self.history.clone());
        let is_wanted = move |own: CodeActionKind| {
            only.as_ref().is_none_or(|kinds| kinds.iter().any(|kind| own.as_str().starts_with(kind.as_str())))
        };
        let (wants_fixes, wants_rewrites) = (is_wanted(CodeActionKind::QUICKFIX), is_wanted(actions::KIND));
        let Some(snapshot) = self.snapshot(&params.text_document.uri).filter(|_| wants_fixes || wants_rewrites) else {
            return Ok(None);
        };
        let listed = self.answer(params.text_document.uri, move |request| {
            let mut listed = if wants_fixes { request.fixes(range, &snapshot)? } else { Vec::new() };
            if wants_rewrites {
                let cursor = request.cursor(range);
                listed.extend(request.file_actions(&cursor));
                listed.extend(request.actions(&cursor, &history));
            }
            Ok(Some(listed))
        });
        listed.await
    }

    async fn code_action_resolve(&self, mut action: CodeAction) -> Result<CodeAction> {
        let Some(data) = action.data.clone() else { return Ok(action) };
        let Listing { cursor, id, .. } =
            serde_json::from_value(data).map_err(|error| Error::invalid_params(error.to_string()))?;
        let stale = || actions::failed("the file has changed since this action was offered".into());
        let snapshot =
            self.snapshot(&cursor.uri).filter(|snapshot| snapshot.version == cursor.version).ok_or_else(stale)?;
        let abilities = self.abilities();
        let title = action.title.clone();
        let history = self.history.clone();
        let _progress = abilities.shows_progress.then(|| Progress::start(self.client.clone(), title.clone()));
        let uri = cursor.uri.clone();
        let resolve = move |request: Request| match FileAction::all().find(|known| known.title() == title) {
            Some(whole) => request.file_edit(whole),
            None => Ok((request.resolve(&cursor, &id.unwrap_or_default(), &history)?, None)),
        };
        let resolved = snapshot.clone().ask(uri, abilities, resolve).await;
        if snapshot.is_stale() {
            return Err(stale());
        }
        let (edit, warning) = resolved?;
        if let Some(warning) = warning {
            self.client.show_message(MessageType::WARNING, warning).await;
        }
        action.edit = Some(edit);
        Ok(action)
    }

    async fn execute_command(&self, params: ExecuteCommandParams) -> Result<Option<Value>> {
        commands::execute(self, params).await
    }
}
