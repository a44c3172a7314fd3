//! Inlay hints: the inferred types of Relax variables that have no annotation, and how kernels use memory.

use std::collections::BTreeMap;

use indexmap::IndexSet;

use super::memory::Compiled;
use super::mentions::line_at;
use super::summary;
use crate::frontend::trace::{Typed, Watch};
use crate::frontend::{Namespace, Value};
use crate::ir::{Definition, Type};
use crate::syntax::Placed;
use crate::syntax::ast::{ExprKind, StatementKind};
use crate::text::{TextRange, TextSize};
use crate::workspace::{Analysis, Member};
use crate::{print, rewrite};

pub struct Hint {
    pub offset: TextSize,
    /// An annotation has its colon.
    pub label: String,
    pub is_type: bool,
    /// Inserting the label leaves the function as it is.
    pub is_insertable: bool,
}

pub fn hints(analysis: &Analysis, range: TextRange) -> Vec<Hint> {
    let overlaps = |other: TextRange| other.intersect(range).is_some();
    let mut found = Vec::new();
    for (index, site) in analysis.outline.sites.iter().enumerate().filter(|(_, site)| overlaps(site.range)) {
        let (members, env) = (&analysis.definitions[index].members, analysis.outline.env(site));
        let is_assumed = analysis.is_assumed(index);
        let is_alias = |name: &str, wanted| matches!(env.get(name), Some(Value::Namespace(found)) if found == wanted);
        let style = rewrite::style(analysis, index, &["R", "T"]);
        let hint = |typed: Typed| {
            let can_annotate = can_annotate(line_at(site.suite(), typed.name.start())?, typed.name)?;
            let label = format!(": {}", print::ty_in(&typed.ty, &style));
            let has_aliases = is_alias(&style.relax, Namespace::RELAX)
                && (!label.contains("T.") || is_alias(&style.tir, Namespace::TIR));
            let is_insertable = can_annotate && typed.is_spellable && is_data(&typed.ty) && has_aliases && !is_assumed;
            Some(Hint { offset: typed.name.end(), label, is_type: true, is_insertable })
        };
        for (position, member) in members.iter().enumerate() {
            if overlaps(member.range) && matches!(member.unit.definition(), Some(Definition::Relax(_))) {
                let types = analysis.trace(index, position, Watch::Types(range)).types;
                found.extend(types.into_iter().filter(|typed| typed.ty.unknown().is_none()).filter_map(hint));
            }
            if overlaps(member.range) && analysis.settings.memory_hints == Some(true) {
                found.extend(
                    of_memory(analysis, member).into_iter().filter(|hint| range.contains_inclusive(hint.offset)),
                );
            }
        }
    }
    found
}

/// One at the end of each line that has an access or starts a launch.
fn of_memory(analysis: &Analysis, member: &Member) -> Vec<Hint> {
    let Some(Definition::Prim(kernel)) = member.unit.definition().filter(|_| !summary::has_error(member)) else {
        return Vec::new();
    };
    let Some(compiled) = Compiled::of(kernel) else { return Vec::new() };
    let launches = compiled.launches().into_iter().map(|(origin, lines)| (origin, lines.join(", ")));
    let accesses =
        compiled.accesses().into_iter().map(|own| (own.origin, format!("{}: {}", own.subject, own.facts.join(", "))));
    let mut lines: BTreeMap<TextSize, IndexSet<String>> = BTreeMap::new();
    for (origin, label) in launches.chain(accesses).filter(|(_, label)| !label.is_empty()) {
        let Some(place) = member.locate(origin) else { continue };
        let line = analysis.document.line_at(place.end());
        let end = line.start() + TextSize::of(analysis.document.slice(line).trim_end());
        lines.entry(end).or_default().insert(label);
    }
    let hint = |(offset, labels): (TextSize, IndexSet<String>)| Hint {
        offset,
        label: Vec::from_iter(labels).join("; "),
        is_type: false,
        is_insertable: false,
    };
    lines.into_iter().map(hint).collect()
}

/// Whether Python allows an annotation on this name. Nothing, if no plain assignment binds it.
fn can_annotate(placed: Placed, name: TextRange) -> Option<bool> {
    placed.line().syntax().ok()?.statements.iter().find_map(|statement| {
        let StatementKind::Assign { targets, .. } = &statement.kind else { return None };
        let target = targets.iter().find(|target| placed.source().range(target.span).contains_range(name))?;
        Some(targets.len() == 1 && matches!(target.kind, ExprKind::Name))
    })
}

/// Whether it is made of tensors and shapes, whose annotations say all that their types do.
fn is_data(ty: &Type) -> bool {
    match ty {
        Type::Tuple(fields) => fields.iter().all(is_data),
        other => matches!(other, Type::Tensor(_) | Type::Shape(_)),
    }
}
