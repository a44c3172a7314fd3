//! Corrects a variable's annotation to the type of its value.

use super::{Fix, edited, place};
use crate::frontend::Namespace;
use crate::frontend::trace::Watch;
use crate::ide::cursor::Cursor;
use crate::ir::Type;
use crate::print;
use crate::syntax::Line;
use crate::syntax::ast::{Span, StatementKind};
use crate::text::{TextEdit, TextRange, apply_edits, size};
use crate::workspace::Analysis;

pub fn correction(analysis: &Analysis, written: TextRange) -> Option<Fix> {
    let placed = place::line(analysis, written.start())?;
    let source = placed.source();
    let name = placed.line().syntax().ok()?.statements.iter().find_map(|statement| match &statement.kind {
        StatementKind::Annotated { target, annotation, .. } if source.range(annotation.span) == written => {
            Some(source.range(target.span))
        }
        _ => None,
    })?;
    let ty = inferred(analysis, name, written)?;
    let old = analysis.document.slice(written);
    let new = with_aliases(&Cursor::at(analysis, name.start())?, &print::ty(&ty, analysis.dialect))?;
    let new = if old.contains("dtype") { new } else { new.replace("), dtype=", "), ") };
    let new = if old.contains('\'') { new.replace('"', "'") } else { new };
    let edit = difference(&old, &new, written);
    let loses_comment = source.comments().any(|comment| (comment + source.offset).intersect(edit.range).is_some());
    (!loses_comment).then(|| Fix::new(format!("Change the annotation to `{new}`"), vec![edit]))
}

/// The type that the variable has without its annotation, if that can be written here.
fn inferred(analysis: &Analysis, name: TextRange, annotation: TextRange) -> Option<Type> {
    let removal = TextEdit { range: TextRange::new(name.end(), annotation.end()), text: String::new() };
    let bare = edited(analysis, &[removal])?;
    let site = bare.site_at(name.start())?;
    let lowered = &bare.definitions[site];
    let typed = bare.trace(site, lowered.member_at(name.start())?, Watch::Types(name)).types.pop()?;
    (typed.is_spellable && typed.ty.unknown().is_none() && !bare.is_assumed(site)).then_some(typed.ty)
}

/// A printed type with `R` and `T` as the file calls them.
fn with_aliases(cursor: &Cursor, printed: &str) -> Option<String> {
    let line = Line::new(printed);
    let source = line.source(0.into());
    let mut edits = Vec::new();
    for (token, word) in source.names(source.span()) {
        let namespace = match word {
            _ if token == source.span().last || source.token(token + 1) != "." => continue,
            "R" => Namespace::RELAX,
            "T" => Namespace::TIR,
            _ => continue,
        };
        edits.push(TextEdit { range: source.range(Span::of(token)), text: place::alias(cursor, namespace)?.into() });
    }
    Some(apply_edits(printed, &edits))
}

/// Replaces `old`, which stands at `range`, less the start and the end that stay the same.
fn difference(old: &str, new: &str, range: TextRange) -> TextEdit {
    fn shared(pairs: impl Iterator<Item = (char, char)>) -> usize {
        pairs.take_while(|(old, new)| old == new).map(|(letter, _)| letter.len_utf8()).sum()
    }
    let head = shared(old.chars().zip(new.chars()));
    let tail = shared(old[head..].chars().rev().zip(new[head..].chars().rev()));
    let range = TextRange::new(range.start() + size(head), range.end() - size(tail));
    TextEdit { range, text: new[head..new.len() - tail].into() }
}
