//! How the author writes: aliases, line ends, and the name by which functions refer to their module.

use smol_str::SmolStr;

use crate::lower::{Namespace, Value};
use crate::print::Style;
use crate::syntax::Placed;
use crate::workspace::Analysis;

/// The style for a definition. Of several aliases for one namespace, the one that `words` use most wins.
pub fn style(analysis: &Analysis, site: usize, words: &[&str]) -> Style {
    let env = analysis.outline.host.at(analysis.outline.sites[site].position);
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

/// The `cls` of a `cls = Module` in the function's own body.
pub fn module_alias(def: Placed, class: &str) -> Option<SmolStr> {
    def.body().filter(|placed| placed.line().text().contains(class)).find_map(|placed| {
        match placed.source().words().collect::<Vec<_>>()[..] {
            [alias, "=", module] if module == class => Some(alias.into()),
            _ => None,
        }
    })
}

/// The terminator of the first line that has one.
pub fn line_end(text: &str) -> &'static str {
    let first = crate::text::lines(text).next().unwrap_or("");
    ["\r\n", "\r"].into_iter().find(|end| first.ends_with(end)).unwrap_or("\n")
}
