//! The outline of a document's TVMScript: modules, functions and blocks.

use super::references::declared_name;
use crate::syntax::ast::Span;
use crate::syntax::{Placed, Suite};
use crate::text::TextRange;
use crate::workspace::{Analysis, member_statements};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Module,
    Function,
    Block,
}

pub struct Symbol {
    pub name: String,
    pub kind: Kind,
    pub range: TextRange,
    /// What going to it selects.
    pub selection: TextRange,
    pub children: Vec<Symbol>,
}

pub fn symbols(analysis: &Analysis) -> Vec<Symbol> {
    let sites = analysis.outline.sites.iter().filter_map(|site| {
        let mut functions = member_statements(site).into_iter().filter_map(|group| function(analysis, group));
        if site.is_module {
            named(analysis, &site.suite(), Kind::Module, functions.collect())
        } else {
            functions.next()
        }
    });
    sites.chain(super::relay::symbols(analysis)).collect()
}

fn named(analysis: &Analysis, group: &Suite, kind: Kind, children: Vec<Symbol>) -> Option<Symbol> {
    let selection = declared_name(group)?;
    Some(Symbol { name: analysis.document.slice(selection).into(), kind, range: group.range(), selection, children })
}

fn function(analysis: &Analysis, group: Suite) -> Option<Symbol> {
    let def = group.clone().last().filter(|def| def.line().starts_with("def"))?;
    named(analysis, &group, Kind::Function, inside(analysis, def.body()))
}

fn inside(analysis: &Analysis, mut suite: Suite) -> Vec<Symbol> {
    let mut found = Vec::new();
    while !suite.is_empty() {
        let group = suite.next_decorated();
        let Some(placed) = group.clone().last().filter(|placed| placed.line().opens_suite()) else { continue };
        match (function(analysis, group.clone()), block_name(placed)) {
            (Some(function), _) => found.push(function),
            (None, Some((name, selection))) => {
                let children = inside(analysis, placed.body());
                found.push(Symbol { name: name.into(), kind: Kind::Block, range: group.range(), selection, children });
            }
            (None, None) => found.extend(inside(analysis, placed.body())),
        }
    }
    found
}

fn block_name(placed: Placed<'_>) -> Option<(&str, TextRange)> {
    let source = placed.line().starts_with("with").then(|| placed.source())?;
    let (name, token) = match source.words().take(6).collect::<Vec<_>>()[..] {
        [_, _, ".", "block" | "sblock", "(", name] if name.starts_with(['"', '\'']) => {
            (name.trim_matches(['"', '\'']), 5)
        }
        [_, _, ".", kind @ ("block" | "sblock" | "dataflow"), ..] => (kind, 3),
        _ => return None,
    };
    // The protocol forbids a blank name.
    Some((if name.trim().is_empty() { source.token(3) } else { name }, source.range(Span::of(token))))
}
