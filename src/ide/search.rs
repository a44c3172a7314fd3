//! The modules and functions of a document whose names match a query. Nothing is lowered.

use super::references::declared_name;
use crate::syntax::Suite;
use crate::text::TextRange;
use crate::workspace::{Document, Settings, member_statements, outline};

pub struct Found {
    pub name: String,
    pub is_module: bool,
    /// The module that a function is in.
    pub container: Option<String>,
    /// Of its name.
    pub range: TextRange,
}

/// Rules out most Python files without parsing them.
pub fn has_decorator(text: &str) -> bool {
    text.lines().any(|line| line.trim_start_matches([' ', '\t', '\u{feff}']).starts_with('@'))
}

/// Whether the name has the query's letters in order, in either case. Editors rank the results themselves.
fn matches(name: &str, query: &str) -> bool {
    let mut letters = name.chars().flat_map(char::to_lowercase);
    query.chars().flat_map(char::to_lowercase).all(|wanted| letters.any(|letter| letter == wanted))
}

pub fn search(document: &Document, query: &str) -> Vec<Found> {
    let describe = |group: &Suite, is_module, container: Option<&str>| {
        let range = declared_name(group)?;
        let name = document.slice(range);
        matches(&name, query).then(|| Found {
            name: name.into(),
            is_module,
            container: container.map(Into::into),
            range,
        })
    };
    let is_function = |group: &&Suite| (*group).clone().last().is_some_and(|def| def.line().starts_with("def"));
    let mut found = Vec::new();
    for site in &outline(document, &Settings::default(), &[]).sites {
        let module = site.is_module.then(|| site.name());
        found.extend(module.and_then(|_| describe(&site.suite(), true, None)));
        let members = member_statements(site);
        found.extend(members.iter().filter(is_function).filter_map(|group| describe(group, false, module)));
    }
    found
}
