//! How the author writes: aliases, line ends, and the name by which functions refer to their module.

use smol_str::SmolStr;

use crate::frontend::{Namespace, Value};
use crate::ir::Definition;
use crate::ir::walk::used_vars;
use crate::print::Style;
use crate::syntax::Placed;
use crate::text::{TextEdit, TextRange, TextSize};
use crate::workspace::{Analysis, Document};

/// The style for a definition. Of several aliases for one namespace, the one that `words` use most wins.
pub fn style(analysis: &Analysis, site: usize, words: &[&str]) -> Style {
    let env = analysis.env(site);
    let aliases: Vec<(&SmolStr, Namespace)> = env
        .names()
        .filter_map(
            |name| if let Value::Namespace(namespace) = env.get(name)? { Some((name, namespace)) } else { None },
        )
        .collect();
    let alias = |namespace: Namespace, usual: &str| {
        let names = aliases.iter().filter(|(_, known)| *known == namespace).map(|(name, _)| *name);
        names
            .max_by_key(|name| (words.iter().filter(|word| **word == name.as_str()).count(), *name))
            .cloned()
            .unwrap_or(usual.into())
    };
    Style {
        tir: alias(Namespace::TIR, "T"),
        relax: alias(Namespace::RELAX, "R"),
        ir: alias(Namespace::IR, "I"),
        faithful: true,
        ..Style::canonical(analysis.dialect)
    }
}

/// The names of the sizes in a kernel's signature, which keep them.
pub fn size_names(kernel: &Definition) -> Vec<SmolStr> {
    let Definition::Prim(kernel) = kernel else { return Vec::new() };
    used_vars(&kernel.params).into_iter().map(|size| size.name.clone()).collect()
}

/// The import of `T`, after the file's last import, if the edits are the first to need it.
pub fn missing_import(
    analysis: &Analysis,
    site: usize,
    style: &Style,
    edits: &[TextEdit],
    line_end: &str,
) -> Option<TextEdit> {
    let (whole, prefix) = (&analysis.outline.sites[site], format!("{}.", style.tir));
    let needs = |edit: &TextEdit| {
        edit.text
            .split(|letter: char| !letter.is_alphanumeric() && !"_.".contains(letter))
            .any(|word| word.starts_with(&prefix))
    };
    if analysis.outline.env(whole).get(&style.tir).is_some() || !edits.iter().any(needs) {
        return None;
    }
    let above = analysis.document.tree().top().take_while(|placed| placed.start() < whole.range.start());
    let last =
        above.filter(|placed| placed.line().starts_with("import") || placed.line().starts_with("from")).last()?;
    let text = format!("from tvm.script import {} as {}{line_end}", analysis.dialect.tir_namespace(), style.tir);
    Some(TextEdit { range: TextRange::empty(last.start() + TextSize::of(last.line().text())), text })
}

/// The `cls` of a `cls = Module` in the function's own body.
pub fn module_alias(def: Placed, class: &str) -> Option<SmolStr> {
    def.body().filter(|placed| placed.line().text().contains(class)).find_map(|placed| {
        match placed.source().words().collect::<Vec<_>>()[..] {
            [alias, "=", module] if module == class => Some(alias.into()),
            _ => None,
        }
    })
}

/// The edits, changed so that a file without a final newline gets none.
pub fn with_same_ending(document: &Document, mut edits: Vec<TextEdit>) -> Vec<TextEdit> {
    let is_open = !document.line_at(document.end()).is_empty();
    let Some(last) = edits.last_mut().filter(|last| is_open && last.range.end() == document.end()) else {
        return edits;
    };
    if last.text.is_empty() {
        let above = document.line_at(last.range.start().checked_sub(1.into()).unwrap_or_default());
        let code = TextSize::of(document.slice(above).trim_end_matches(['\r', '\n']));
        last.range = TextRange::new(last.range.start().min(above.start() + code), last.range.end());
    }
    last.text.truncate(last.text.trim_end_matches(['\r', '\n']).len());
    edits
}

/// The terminator of the first line that has one.
pub fn line_end(text: &str) -> &'static str {
    let first = crate::text::lines(text).next().unwrap_or("");
    ["\r\n", "\r"].into_iter().find(|end| first.ends_with(end)).unwrap_or("\n")
}
