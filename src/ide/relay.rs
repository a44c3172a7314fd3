//! Hover, navigation and the outline for Relay text.

use super::hover::Hover;
use super::symbols::{Kind, Symbol};
use crate::frontend::relay::{Name, Role};
use crate::ir::relax::Expr;
use crate::print;
use crate::text::{TextRange, TextSize};
use crate::workspace::Analysis;

/// The name at an offset, with where it stands there.
pub fn name_at(analysis: &Analysis, offset: TextSize) -> Option<(&Name, TextRange)> {
    let names = &analysis.relay.as_ref()?.names;
    names
        .iter()
        .find_map(|name| Some((name, *name.uses.iter().chain([&name.range]).find(|at| at.contains_inclusive(offset))?)))
}

pub fn hover(analysis: &Analysis, offset: TextSize) -> Option<Hover> {
    let file = analysis.relay.as_ref()?;
    let named =
        name_at(analysis, offset).map(|(name, at)| (at, &name.value, format!("{}: ", analysis.document.slice(at))));
    let term = || {
        file.terms.iter().find(|term| term.range.contains(offset)).map(|term| (term.range, &term.value, String::new()))
    };
    let (range, value, label) = named.or_else(term)?;
    let note = match (value.ty().unknown(), value) {
        (Some(_), _) => "Not known: it depends on an error, or on something that is not modelled.",
        (_, Expr::Const(_)) => "A constant.",
        _ => "",
    };
    Some(Hover { range, code: label + &print::relay::ty(&value.ty()), note: note.into() })
}

pub fn symbols(analysis: &Analysis) -> Vec<Symbol> {
    let symbol = |name: &Name| Symbol {
        name: analysis.document.slice(name.range).into(),
        kind: Kind::Function,
        range: name.definition,
        selection: name.range,
        children: Vec::new(),
    };
    analysis.relay.iter().flat_map(|file| &file.names).filter(|name| name.role == Role::Function).map(symbol).collect()
}
