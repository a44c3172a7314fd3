//! Between the core's offsets and the protocol's types.

use tower_lsp::lsp_types as lsp;

use super::request::Request;
use crate::diagnostic::{Diagnostic, Rule, Severity};
use crate::text::{TextEdit, TextRange, TextSize};
use crate::workspace::{Document, Encoding, LineColumn};

/// A document with the encoding in which the client counts its columns.
#[derive(Clone, Copy)]
pub struct Positions<'a> {
    document: &'a Document,
    encoding: Encoding,
    /// The part that the client takes for the whole: all of a file, or one cell of a notebook.
    pub part: TextRange,
    first_line: u32,
}

impl<'a> Positions<'a> {
    pub fn new(document: &'a Document, encoding: Encoding) -> Positions<'a> {
        Positions { document, encoding, part: TextRange::up_to(document.end()), first_line: 0 }
    }

    /// Counted from the start of a part, which starts a line.
    pub fn within(self, part: TextRange) -> Positions<'a> {
        Positions { part, first_line: self.document.position(part.start(), self.encoding).line, ..self }
    }

    pub fn offset(self, position: lsp::Position) -> TextSize {
        let line = position.line.saturating_add(self.first_line);
        self.document.offset(LineColumn { line, column: position.character }, self.encoding).min(self.part.end())
    }

    pub fn text_range(self, range: lsp::Range) -> TextRange {
        let (start, end) = (self.offset(range.start), self.offset(range.end));
        TextRange::new(start.min(end), start.max(end))
    }

    pub fn range(self, range: TextRange) -> lsp::Range {
        let [start, end] = [range.start(), range.end()]
            .map(|offset| self.document.position(offset.clamp(self.part.start(), self.part.end()), self.encoding))
            .map(|at| lsp::Position::new(at.line - self.first_line, at.column));
        lsp::Range { start, end }
    }

    pub fn edit(self, edit: TextEdit) -> lsp::TextEdit {
        lsp::TextEdit { range: self.range(edit.range), new_text: edit.text }
    }
}

impl Request<'_> {
    pub fn diagnostic(&self, diagnostic: Diagnostic) -> lsp::Diagnostic {
        let related = |(range, message)| lsp::DiagnosticRelatedInformation { location: self.location(range), message };
        lsp::Diagnostic {
            range: self.positions().range(diagnostic.range),
            severity: Some(match self.analysis.settings.severity(diagnostic.rule).unwrap_or(Severity::Hint) {
                Severity::Error => lsp::DiagnosticSeverity::ERROR,
                Severity::Warning => lsp::DiagnosticSeverity::WARNING,
                Severity::Hint => lsp::DiagnosticSeverity::HINT,
            }),
            code: Some(lsp::NumberOrString::String(diagnostic.rule.code().into())),
            source: Some("tvmscript".into()),
            tags: (diagnostic.rule == Rule::Unused).then(|| vec![lsp::DiagnosticTag::UNNECESSARY]),
            message: diagnostic.message,
            related_information: (!diagnostic.related.is_empty())
                .then(|| diagnostic.related.into_iter().map(related).collect()),
            ..lsp::Diagnostic::default()
        }
    }
}

/// What the client has said that it can do.
#[derive(Clone, Copy)]
pub struct Abilities {
    pub encoding: Encoding,
    pub pulls_diagnostics: bool,
    pub markdown: bool,
    pub resolves_edits: bool,
    pub disabled_actions: bool,
    /// It has the command that asks for the rest of a schedule script.
    pub prompts: bool,
    pub versioned_edits: bool,
    pub refreshes_hints: bool,
    pub refreshes_lenses: bool,
    pub shows_progress: bool,
    pub snippets: bool,
    pub nested_symbols: bool,
}

impl Abilities {
    pub fn of(client: &lsp::ClientCapabilities) -> Abilities {
        let offered =
            client.general.as_ref().and_then(|general| general.position_encodings.as_deref()).unwrap_or_default();
        let preferred = [Encoding::Utf8, Encoding::Utf16, Encoding::Utf32]
            .into_iter()
            .find(|encoding| offered.contains(&encoding_kind(*encoding)));
        let document = client.text_document.clone().unwrap_or_default();
        let actions = document.code_action.unwrap_or_default();
        let workspace = client.workspace.clone().unwrap_or_default();
        Abilities {
            encoding: preferred.unwrap_or(Encoding::Utf16),
            pulls_diagnostics: document.diagnostic.is_some(),
            markdown: document
                .hover
                .and_then(|hover| hover.content_format)
                .is_some_and(|formats| formats.contains(&lsp::MarkupKind::Markdown)),
            resolves_edits: actions.data_support == Some(true)
                && actions.resolve_support.is_some_and(|support| support.properties.iter().any(|name| name == "edit")),
            disabled_actions: actions.disabled_support == Some(true),
            prompts: (client.experimental.as_ref())
                .and_then(|own| own["commands"].as_array())
                .is_some_and(|names| names.iter().any(|name| name == super::actions::APPLY_SCHEDULE)),
            refreshes_hints: workspace.inlay_hint.and_then(|hints| hints.refresh_support) == Some(true),
            refreshes_lenses: workspace.code_lens.and_then(|lenses| lenses.refresh_support) == Some(true),
            shows_progress: client.window.as_ref().and_then(|window| window.work_done_progress) == Some(true),
            snippets: document.completion.and_then(|completion| completion.completion_item?.snippet_support)
                == Some(true),
            nested_symbols: document.document_symbol.and_then(|symbols| symbols.hierarchical_document_symbol_support)
                == Some(true),
            versioned_edits: client
                .workspace
                .as_ref()
                .and_then(|workspace| workspace.workspace_edit.as_ref()?.document_changes)
                == Some(true),
        }
    }

    /// Edits to documents, each tied to its version if it is open and the client can check that.
    pub fn workspace_edit(self, changes: Vec<DocumentEdits>) -> lsp::WorkspaceEdit {
        if !self.versioned_edits {
            return lsp::WorkspaceEdit::new(changes.into_iter().map(|change| (change.uri, change.edits)).collect());
        }
        let versioned = |DocumentEdits { uri, version, edits }| lsp::TextDocumentEdit {
            text_document: lsp::OptionalVersionedTextDocumentIdentifier { uri, version },
            edits: edits.into_iter().map(lsp::OneOf::Left).collect(),
        };
        let changes = lsp::DocumentChanges::Edits(changes.into_iter().map(versioned).collect());
        lsp::WorkspaceEdit { document_changes: Some(changes), ..Default::default() }
    }
}

pub struct DocumentEdits {
    pub uri: lsp::Url,
    pub version: Option<i32>,
    pub edits: Vec<lsp::TextEdit>,
}

pub fn encoding_kind(encoding: Encoding) -> lsp::PositionEncodingKind {
    match encoding {
        Encoding::Utf8 => lsp::PositionEncodingKind::UTF8,
        Encoding::Utf16 => lsp::PositionEncodingKind::UTF16,
        Encoding::Utf32 => lsp::PositionEncodingKind::UTF32,
    }
}
