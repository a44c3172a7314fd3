//! Writes a program that was made from one definition in the place of another, or as a new one.
//!
//! Its nodes come from other lines, so its rows are lined up with the old ones by their looks. From there the edit
//! is an ordinary one, and keeps the comments and the layout.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use similar::{Algorithm, DiffOp, capture_diff_slices};
use smol_str::SmolStr;

use super::emit::Emitter;
use super::source::Source;
use super::{Change, Declined, Width, habits, layout};
use crate::frontend::Assumptions;
use crate::ir::equal::{self, Options};
use crate::ir::{Definition, GLOBAL_SYMBOL, Module, Origin};
use crate::print::{Doc, Form, Names, Printer, Row};
use crate::text::{TextEdit, TextRange, TextSize};
use crate::workspace::Analysis;

/// Edits that make the definition at `site` into `produced`. They are not verified. With `keeps_habits`, its names
/// stay, and so does the absence of annotations.
pub fn adoption(
    analysis: &Analysis,
    site: usize,
    produced: &Module,
    keeps_habits: bool,
) -> Result<Vec<TextEdit>, Declined> {
    let old = &analysis.definitions[site];
    let before = old.module();
    let counterpart = |function: &Definition| before.lone().or_else(|| before.get(function.name()));
    let (mut added, mut kept): (Vec<Definition>, Vec<Definition>) = Default::default();
    for function in &produced.functions {
        match counterpart(function) {
            Some(own) if equal::compare(own, function, Options::default()).is_ok() => kept.push(own.clone()),
            Some(own) => kept.push(in_place_of(function, own, !old.is_module)),
            None => added.push(function.clone()),
        }
    }
    added.append(&mut kept);
    let align = |old: &[Row], new: &mut [Row]| Aligner { keeps_habits, names: FxHashMap::default() }.suite(old, new);
    let new = &before.with_functions(added);
    let change = Change { analysis, site, old, new, assumptions: &Assumptions::default(), dtype_names: &[] };
    layout::edits(&change, Width::Parts, &align)
}

/// A lone function also keeps the name and visibility of the one that it replaces, since the test refers to that.
fn in_place_of(function: &Definition, old: &Definition, is_lone: bool) -> Definition {
    let mut function = function.clone();
    match (&mut function, old) {
        (Definition::Prim(new), Definition::Prim(old)) => {
            let new = Arc::make_mut(new);
            (new.origin, new.name) = (old.origin, old.name.clone());
            if is_lone {
                new.private = old.private;
                new.attrs.value.0.retain(|(key, _)| key != GLOBAL_SYMBOL);
                new.attrs.value.0.extend(old.attrs.value.0.iter().filter(|(key, _)| key == GLOBAL_SYMBOL).cloned());
            }
        }
        (Definition::Relax(new), Definition::Relax(old)) => {
            let new = Arc::make_mut(new);
            (new.origin, new.name) = (old.origin, old.name.clone());
            new.private = if is_lone { old.private } else { new.private };
        }
        _ => {}
    }
    function
}

struct Aligner {
    keeps_habits: bool,
    /// What the old text calls each name that the new rows have bound so far.
    names: FxHashMap<SmolStr, SmolStr>,
}

fn as_name(doc: &Doc) -> Option<&SmolStr> {
    let Form::Atom(text) = &doc.form else { return None };
    Some(text)
        .filter(|text| text.starts_with(|first: char| first.is_alphabetic() || first == '_') && !text.contains('.'))
}

/// A statement without its names and its annotation.
fn looks(doc: &Doc) -> Doc {
    let part = |(index, part)| if doc.form == Form::Assign && index == 1 { Doc::ABSENT } else { looks(part) };
    as_name(doc).map_or_else(|| Doc::new(doc.form.clone(), doc.parts.iter().enumerate().map(part)), |_| Doc::ABSENT)
}

/// The position of the part of a statement that holds the names that it binds.
fn binder(doc: &Doc) -> Option<usize> {
    match doc.form {
        Form::Assign | Form::For => Some(0).filter(|_| doc.parts[0].form != Form::Index),
        Form::With | Form::Def => Some(1),
        _ => None,
    }
}

impl Aligner {
    fn suite(&mut self, old: &[Row], new: &mut [Row]) {
        let [before, after] = [old, new].map(|rows| rows.iter().map(|row| looks(&row.head)).collect::<Vec<_>>());
        let mut partners = vec![None; new.len()];
        for change in capture_diff_slices(Algorithm::Myers, &before, &after) {
            if let DiffOp::Equal { .. } | DiffOp::Replace { .. } = change {
                change.new_range().zip(change.old_range()).for_each(|(new, own)| partners[new] = Some(&old[own]));
            }
        }
        for (row, partner) in new.iter_mut().zip(partners) {
            let partner = partner.filter(|old| old.head.form == row.head.form);
            row.line = partner.and_then(|old| old.line);
            if self.keeps_habits {
                self.head(partner.map(|old| &old.head), &mut row.head);
            }
            self.suite(partner.map_or(&[], Row::children), row.body.as_deref_mut().unwrap_or_default());
        }
    }

    fn head(&mut self, old: Option<&Doc>, new: &mut Doc) {
        let binder = binder(new);
        let annotation = match new.form {
            Form::Assign if new.parts[2].form != Form::Absent => Some(1),
            Form::Def => Some(2),
            _ => None,
        };
        if let Some(index) = annotation.filter(|index| old.is_some_and(|old| old.parts[*index].form == Form::Absent)) {
            new.parts[index] = Doc::ABSENT;
        }
        new.parts
            .iter_mut()
            .enumerate()
            .filter(|(index, _)| Some(*index) != binder)
            .for_each(|(_, part)| self.rename(part));
        binder.into_iter().for_each(|index| self.bind(old.map(|old| &old.parts[index]), &mut new.parts[index]));
    }

    fn bind(&mut self, old: Option<&Doc>, new: &mut Doc) {
        match (as_name(new).cloned(), &new.form) {
            (Some(name), _) => {
                let own = old.and_then(as_name).unwrap_or(&name).clone();
                *new = Doc::atom(own.clone());
                self.names.insert(name, own);
            }
            (_, Form::Assign) => self.head(old.filter(|old| old.form == Form::Assign), new),
            _ => {
                let old = old.filter(|old| old.parts.len() == new.parts.len());
                (0..new.parts.len())
                    .for_each(|index| self.bind(old.map(|old| &old.parts[index]), &mut new.parts[index]));
            }
        }
    }

    fn rename(&self, doc: &mut Doc) {
        match as_name(doc).and_then(|name| self.names.get(name)) {
            Some(own) => *doc = Doc::atom(own.clone()),
            None => doc.parts.iter_mut().for_each(|part| self.rename(part)),
        }
    }
}

/// The edit that defines `produced` under a name, above the statement that starts at `at`. It is not verified.
pub fn definition(analysis: &Analysis, at: TextSize, name: &str, produced: &Module) -> Result<TextEdit, Declined> {
    let (document, line) = (&analysis.document, analysis.document.line_at(at));
    let nearest = analysis.outline.sites.partition_point(|site| site.range.start() < at).saturating_sub(1);
    let (style, mut names) = (habits::style(analysis, nearest, &[]), Names::default());
    let mut printer = Printer::new(&style, &mut names);
    printer.module = name.into();
    let mut rows: Vec<Row> = produced.functions.iter().flat_map(|function| printer.definition(function)).collect();
    match (produced.lone(), rows.last_mut()) {
        (Some(_), Some(def)) if def.head.form == Form::Def => def.head.parts[0] = Doc::atom(name),
        _ => {
            let decorator = Doc::new(Form::Decorator, [Doc::atom(format!("{}.ir_module", style.ir))]);
            let class = Doc::new(Form::Class, [Doc::atom(name)]).row(Origin::none());
            rows = vec![
                decorator.row(Origin::none()),
                class.over(printer.module_settings(produced).into_iter().chain(rows).collect()),
            ];
        }
    }
    let (text, source) = (document.slice(line), Source::new(document));
    let (indent, line_end) =
        (&text[..text.len() - text.trim_start().len()], habits::line_end(&document.slice(document.line_at(0.into()))));
    let text = Emitter::new(&source, Default::default(), Width::Parts, line_end).function(&rows, indent)? + line_end;
    Ok(TextEdit { range: TextRange::empty(line.start()), text })
}
