//! Navigation, rename, quick fixes, completion, hints and symbols in the protocol's terms.

use tower_lsp::jsonrpc::Result;
use tower_lsp::lsp_types::*;

use super::actions::failed;
use super::documents::Snapshot;
use super::project::Project;
use super::request::Request;
use crate::ide::references::Symbol;
use crate::ide::{assertions, completion, fixes, hints, hover, relay, rename, signature, symbols};
use crate::text::TextRange;

pub fn capabilities() -> ServerCapabilities {
    let characters = |all: &str| Some(all.chars().map(String::from).collect());
    let rename = RenameOptions { prepare_provider: Some(true), work_done_progress_options: Default::default() };
    ServerCapabilities {
        definition_provider: Some(OneOf::Left(true)),
        references_provider: Some(OneOf::Left(true)),
        document_highlight_provider: Some(OneOf::Left(true)),
        rename_provider: Some(OneOf::Right(rename)),
        completion_provider: Some(CompletionOptions { trigger_characters: characters(".\"'"), ..Default::default() }),
        signature_help_provider: Some(SignatureHelpOptions {
            trigger_characters: characters("(,="),
            ..Default::default()
        }),
        inlay_hint_provider: Some(OneOf::Left(true)),
        semantic_tokens_provider: Some(super::structure::token_options().into()),
        folding_range_provider: Some(true.into()),
        selection_range_provider: Some(true.into()),
        document_symbol_provider: Some(OneOf::Left(true)),
        ..Default::default()
    }
}

/// A place that has a name, and whether the name is bound there.
type Occurrence = (TextRange, bool);

impl Request<'_> {
    pub fn hover(&self, at: Position) -> Option<Hover> {
        let offset = self.positions().offset(at);
        let found = hover::hover(self.analysis, offset)
            .or_else(|| assertions::hover(self.analysis, offset))
            .or_else(|| relay::hover(self.analysis, offset))?;
        let content = match self.abilities.markdown {
            true => MarkupContent { kind: MarkupKind::Markdown, value: found.markdown() },
            false => MarkupContent { kind: MarkupKind::PlainText, value: found.plain() },
        };
        Some(Hover { contents: HoverContents::Markup(content), range: Some(self.positions().range(found.range)) })
    }

    fn symbol(&self, at: Position) -> Option<Symbol> {
        Symbol::at(self.analysis, self.positions().offset(at))
    }

    /// Where the name at a position is defined, and each place that has it.
    fn occurrences(&self, at: Position) -> Option<(Option<TextRange>, Vec<Occurrence>)> {
        if let Some((name, _)) = relay::name_at(self.analysis, self.positions().offset(at)) {
            let uses = name.uses.iter().map(|range| (*range, false));
            return Some((Some(name.range), [(name.range, true)].into_iter().chain(uses).collect()));
        }
        let symbol = self.symbol(at)?;
        let all =
            symbol.occurrences(self.analysis).into_iter().map(|occurrence| (occurrence.range, occurrence.is_write));
        Some((symbol.definition(self.analysis), all.collect()))
    }

    pub fn definition(&self, at: Position) -> Option<GotoDefinitionResponse> {
        let in_relay = relay::name_at(self.analysis, self.positions().offset(at)).map(|(name, _)| name.range);
        let own = in_relay.or_else(|| self.symbol(at)?.definition(self.analysis));
        own.map(|range| self.location(range)).or_else(|| self.python_definition(at)).map(Into::into)
    }

    pub fn references(
        &self,
        project: &Project,
        at: Position,
        context: ReferenceContext,
    ) -> Result<Option<Vec<Location>>> {
        let Some((definition, all)) = self.occurrences(at) else {
            return self.python_references(project, at, context.include_declaration);
        };
        let wanted = all.into_iter().filter(|(range, _)| context.include_declaration || Some(*range) != definition);
        Ok(Some(wanted.map(|(range, _)| self.location(range)).collect()))
    }

    pub fn highlights(&self, at: Position) -> Option<Vec<DocumentHighlight>> {
        let highlights = self.occurrences(at)?.1.into_iter().map(|(range, is_write)| DocumentHighlight {
            range: self.positions().range(range),
            kind: Some(if is_write { DocumentHighlightKind::WRITE } else { DocumentHighlightKind::READ }),
        });
        Some(highlights.collect())
    }

    pub fn prepare_rename(&self, project: &Project, at: Position) -> Result<Option<PrepareRenameResponse>> {
        let Some(symbol) = self.symbol(at) else {
            return Ok(self.prepare_python_rename(project, at)?.map(PrepareRenameResponse::Range));
        };
        rename::prepare(self.analysis, &symbol).map_err(|reason| refused(&symbol, &reason))?;
        Ok(Some(PrepareRenameResponse::Range(self.positions().range(symbol.range))))
    }

    pub fn rename(&self, project: &Project, at: Position, new_name: &str) -> Result<Option<WorkspaceEdit>> {
        let Some(symbol) = self.symbol(at) else { return self.python_rename(project, at, new_name) };
        self.check_no_importer_names(project, &symbol)?;
        let edits = rename::rename(self.analysis, &symbol, new_name).map_err(|reason| refused(&symbol, &reason))?;
        self.workspace_edit(&edits).map(Some)
    }

    pub fn fixes(&self, range: Range, snapshot: &Snapshot) -> Result<Vec<CodeActionOrCommand>> {
        let describe = |fix: fixes::Fix| {
            Some(CodeAction {
                edit: Some(self.workspace_edit(&fix.edits).ok()?),
                title: fix.title,
                kind: Some(CodeActionKind::QUICKFIX),
                diagnostics: fix.diagnostic.map(|found| vec![self.diagnostic(found)]),
                ..Default::default()
            })
        };
        let range = self.positions().text_range(range);
        let found = fixes::fixes(self.analysis, range).into_iter().chain(snapshot.test_fixes(self.analysis, range)?);
        Ok(found.filter_map(describe).map(Into::into).collect())
    }

    pub fn completion(&self, at: Position) -> Option<CompletionResponse> {
        let found = completion::completions(self.analysis, self.positions().offset(at))?;
        let range = self.positions().range(found.range);
        let describe = |(index, item): (usize, completion::Item)| CompletionItem {
            kind: Some(match item.kind {
                completion::Kind::Variable => CompletionItemKind::VARIABLE,
                completion::Kind::Function => CompletionItemKind::FUNCTION,
                completion::Kind::Namespace => CompletionItemKind::MODULE,
                completion::Kind::Type => CompletionItemKind::CLASS,
                completion::Kind::Keyword => CompletionItemKind::PROPERTY,
                completion::Kind::Word => CompletionItemKind::ENUM_MEMBER,
                completion::Kind::Snippet => CompletionItemKind::SNIPPET,
            }),
            detail: Some(item.detail).filter(|detail| !detail.is_empty()),
            documentation: documentation(item.doc),
            sort_text: Some(format!("{index:04}")),
            insert_text_format: item.snippet.is_some().then_some(InsertTextFormat::SNIPPET),
            text_edit: Some(TextEdit::new(range, item.snippet.unwrap_or_else(|| item.label.clone())).into()),
            label: item.label,
            ..Default::default()
        };
        let items = found.items.into_iter().filter(|item| self.abilities.snippets || item.snippet.is_none());
        Some(
            CompletionList { is_incomplete: found.is_partial, items: items.enumerate().map(describe).collect() }.into(),
        )
    }

    pub fn signature_help(&self, at: Position) -> Option<SignatureHelp> {
        let (signature, active) = signature::signature_help(self.analysis, self.positions().offset(at))?;
        let (label, count) = (signature.label(), signature.parameters.len());
        let describe = |parameter: signature::Parameter| ParameterInformation {
            label: ParameterLabel::Simple(parameter.label),
            documentation: None,
        };
        let information = SignatureInformation {
            label,
            documentation: documentation(signature.doc),
            parameters: Some(signature.parameters.into_iter().map(describe).collect()),
            active_parameter: None,
        };
        // No index would mean the first parameter; one past the end marks none.
        let active_parameter = Some(active.unwrap_or(count) as u32);
        Some(SignatureHelp { signatures: vec![information], active_signature: Some(0), active_parameter })
    }

    pub fn hints(&self, range: Range) -> Vec<InlayHint> {
        let describe = |hint: hints::Hint| {
            let range = self.positions().range(TextRange::empty(hint.offset));
            InlayHint {
                position: range.start,
                text_edits: hint.is_insertable.then(|| vec![TextEdit::new(range, hint.label.clone())]),
                label: hint.label.into(),
                kind: hint.is_type.then_some(InlayHintKind::TYPE),
                tooltip: None,
                padding_left: (!hint.is_type).then_some(true),
                padding_right: None,
                data: None,
            }
        };
        hints::hints(self.analysis, self.positions().text_range(range)).into_iter().map(describe).collect()
    }

    pub fn symbols(&self) -> DocumentSymbolResponse {
        let nested = self.nested(symbols::symbols(self.analysis));
        if self.abilities.nested_symbols {
            return nested.into();
        }
        let mut flat = Vec::new();
        self.flatten(nested, None, &mut flat);
        flat.into()
    }

    #[expect(deprecated, reason = "the protocol's type has a deprecated field and no default")]
    fn nested(&self, found: Vec<symbols::Symbol>) -> Vec<DocumentSymbol> {
        let describe = |symbol: symbols::Symbol| DocumentSymbol {
            name: symbol.name,
            kind: match symbol.kind {
                symbols::Kind::Module => SymbolKind::MODULE,
                symbols::Kind::Function => SymbolKind::FUNCTION,
                symbols::Kind::Block => SymbolKind::NAMESPACE,
            },
            range: self.positions().range(symbol.range),
            selection_range: self.positions().range(symbol.selection),
            children: Some(self.nested(symbol.children)),
            detail: None,
            tags: None,
            deprecated: None,
        };
        found.into_iter().filter(|symbol| self.shows(symbol.range)).map(describe).collect()
    }

    #[expect(deprecated, reason = "the protocol's type has a deprecated field and no default")]
    fn flatten(&self, nested: Vec<DocumentSymbol>, container: Option<&str>, flat: &mut Vec<SymbolInformation>) {
        for DocumentSymbol { name, kind, range, children, .. } in nested {
            let (location, container_name) = (Location::new(self.uri.clone(), range), container.map(String::from));
            flat.push(SymbolInformation {
                name: name.clone(),
                kind,
                location,
                container_name,
                tags: None,
                deprecated: None,
            });
            self.flatten(children.unwrap_or_default(), Some(&name), flat);
        }
    }
}

fn refused(symbol: &Symbol, reason: &str) -> tower_lsp::jsonrpc::Error {
    failed(format!("cannot rename `{}`: {reason}", symbol.name))
}

/// Plain text, so that nothing in it is read as Markdown.
fn documentation(doc: &str) -> Option<Documentation> {
    (!doc.is_empty()).then(|| Documentation::String(doc.into()))
}
