//! Turns a printed program into a file that Python can import.

use crate::ir::Definition;
use crate::ir::tir::Param;
use crate::ir::walk::uses_var;
use crate::rewrite::line_end;
use crate::syntax::Placed;
use crate::text::{TextEdit, TextRange, TextSize, lines, size};
use crate::workspace::Analysis;

fn real_imports(analysis: &Analysis) -> impl Iterator<Item = &str> {
    let is_import = |placed: &Placed| placed.line().starts_with("import") || placed.line().starts_with("from");
    analysis.document.tree().top().filter(is_import).map(|placed| placed.line().text())
}

/// Whether it has definitions but does not import TVM.
pub fn is_dump(analysis: &Analysis) -> bool {
    let is_top_level = analysis.outline.sites.first().is_some_and(|first| first.path.len() == 1);
    is_top_level && !real_imports(analysis).any(|line| line.contains("tvm"))
}

/// No edit if its imports are real already.
pub fn importable(analysis: &Analysis) -> Vec<TextEdit> {
    let (document, top) = (&analysis.document, analysis.document.tree().top());
    if !is_dump(analysis) {
        return Vec::new();
    }
    let (mut edits, mut imported) = (Vec::new(), real_imports(analysis).collect::<String>());
    for placed in top.clone().filter(|placed| !placed.stmt.commented_imports().is_empty()) {
        let mut offset = placed.lead_start;
        for comment in lines(&document.slice(TextRange::new(offset, placed.start()))) {
            let (text, code) =
                (comment.trim_start_matches('\u{feff}'), comment.trim_start_matches(['\u{feff}', '#', ' ']));
            if placed.stmt.commented_imports().iter().any(|import| import.text().trim() == code.trim()) {
                let end = offset + size(comment.len() - code.len());
                edits.push(TextEdit {
                    range: TextRange::new(end - size(text.len() - code.len()), end),
                    text: String::new(),
                });
                imported += code;
            }
            offset += TextSize::of(comment);
        }
    }
    let mut roots = rustc_hash::FxHashSet::default();
    top.clone().for_each_nested(&mut |placed| {
        let source = placed.source();
        roots.extend(
            source
                .names(source.span())
                .map(|(_, name)| name)
                .filter(|name| ["T", "R", "I", "tvm", "TypeVar"].contains(name)),
        );
    });
    let tir = format!("from tvm.script import {} as T", analysis.dialect.tir_namespace());
    let wanted = [
        (needs_lazy_annotations(analysis), "from __future__ import annotations"),
        (roots.contains("TypeVar"), "from typing import TypeVar"),
        (roots.contains("tvm"), "import tvm"),
        (roots.contains("I"), "from tvm.script import ir as I"),
        (roots.contains("T") && !imported.contains(" as T"), &tir),
        (roots.contains("R"), "from tvm.script import relax as R"),
    ];
    let first_line = document.slice(document.line_at(0.into()));
    let is_missing = |import: &str| !imported.lines().any(|known| known.trim() == import);
    let missing = wanted.iter().filter(|(is_needed, import)| *is_needed && is_missing(import));
    let text: String = missing.flat_map(|(_, import)| [import, line_end(&first_line)]).collect();
    // After a docstring and any `__future__` import, and before all else.
    let is_prelude =
        |placed: &Placed| placed.line().text().starts_with(['"', '\'']) || placed.line().text().contains("__future__");
    let start = top
        .take_while(is_prelude)
        .last()
        .map_or(size(if first_line.starts_with('\u{feff}') { 3 } else { 0 }), Placed::end);
    match edits.first_mut() {
        Some(first) if first.range.start() <= start => first.text = text,
        _ => edits.insert(0, TextEdit { range: TextRange::empty(start), text }),
    }
    edits
}

/// Python would evaluate a size in `T.Buffer(...)` before TVM has defined it.
fn needs_lazy_annotations(analysis: &Analysis) -> bool {
    let is_dynamic = |param: &Param| matches!(param, Param::Buffer { buffer, handle: None } if buffer.dims().iter().any(|size| uses_var(size, |_| true)));
    let mut functions =
        analysis.definitions.iter().flat_map(|lowered| &lowered.members).filter_map(|member| member.unit.definition());
    functions.any(|function| matches!(function, Definition::Prim(kernel) if kernel.params.iter().any(is_dynamic)))
}
