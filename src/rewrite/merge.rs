//! Merges the difference between an old and a new row into the line that spells the old one.

use rustc_hash::FxHashMap;

use super::written::{self, Written};
use crate::print::{Doc, Form, Row, render_with};
use crate::syntax::Line;
use crate::text::{TextEdit, TextRange, apply_edits};

pub struct Merger<'a> {
    text: &'a str,
    written: Vec<Written>,
    /// How the author spells each part of the old rows, and how tightly that binds.
    spellings: FxHashMap<&'a Doc, (&'a str, u8)>,
}

/// What each old name has become. A name that stays maps to itself.
type Renaming<'d> = FxHashMap<&'d str, &'d Doc>;

fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && text.chars().all(|letter| letter.is_alphanumeric() || matches!(letter, '_' | '.'))
}

/// Extends the renaming so that it turns `old` into `new`, if one can.
fn rename<'d>(old: &'d Doc, new: &'d Doc, renaming: &mut Renaming<'d>) -> bool {
    match &old.form {
        Form::Atom(name) if is_name(name) => *renaming.entry(name).or_insert(new) == new,
        // A name in a string is out of reach.
        Form::Quoted => old == new,
        _ => {
            old.form == new.form
                && old.parts.len() == new.parts.len()
                && old.parts.iter().zip(&new.parts).all(|(old, new)| rename(old, new, renaming))
        }
    }
}

fn rename_rows<'d>(old: &[&'d Row], new: &'d [Row], renaming: &mut Renaming<'d>) -> bool {
    old.len() == new.len()
        && old.iter().zip(new).all(|(old, new)| {
            rename(&old.head, &new.head, renaming)
                && rename_rows(&old.children().iter().collect::<Vec<_>>(), new.children(), renaming)
        })
}

fn is_sequence(form: &Form) -> bool {
    matches!(form, Form::Tuple | Form::Targets | Form::List)
}

/// The written counterpart of each part of `old`, if the two are built alike.
pub fn pair<'w>(written: &'w Written, old: &Doc) -> Option<Vec<Option<&'w Written>>> {
    let by_position = || written.parts.iter().map(Some).collect();
    match (&written.form, &old.form) {
        (Form::Call, Form::Call)
            if written.parts[0].form == old.parts[0].form
                || written.parts.len() == old.parts.len() && old.parts.len() == 1 =>
        {
            let counterpart = |(position, part): (usize, &Doc)| {
                let by_keyword =
                    written.parts.iter().find(|known| matches!(part.form, Form::Keyword(_)) && known.form == part.form);
                by_keyword.or(written.parts.get(position).filter(|known| {
                    !matches!(known.form, Form::Keyword(_) | Form::Raw(_))
                        || !matches!(part.form, Form::Keyword(_)) && known.parts.len() != 1
                }))
            };
            let has_star = written.parts.iter().any(|part| matches!(part.form, Form::Raw(_)) && part.parts.len() == 1);
            (!has_star).then(|| old.parts.iter().enumerate().map(counterpart).collect())
        }
        (Form::Call, _) => None,
        (one, Form::Targets) if !is_sequence(one) => (old.parts.len() == 1).then(|| vec![Some(written)]),
        // An argument given by position.
        (one, Form::Keyword(_)) if !matches!(one, Form::Keyword(_)) => Some(vec![Some(written)]),
        (Form::Atom(_), Form::Attribute(_)) => written.parts.first().map(|root| vec![Some(root)]),
        (one, other) => ((one == other || is_sequence(one) && is_sequence(other))
            && written.parts.len() == old.parts.len())
        .then(by_position),
    }
}

impl<'a> Merger<'a> {
    pub fn new(line: &'a Line, old: &[&'a Row]) -> Merger<'a> {
        let mut merger =
            Merger { text: line.text(), written: written::statements(line), spellings: FxHashMap::default() };
        let heads = old
            .iter()
            .flat_map(|row| [*row].into_iter().chain(row.children().iter().filter(|child| child.line == row.line)));
        if heads.clone().count() == merger.written.len() {
            let written = std::mem::take(&mut merger.written);
            written.iter().zip(heads).for_each(|(written, row)| merger.learn_parts(written, &row.head));
            merger.written = written;
        }
        merger
    }

    fn learn_parts(&mut self, written: &Written, old: &'a Doc) {
        for (part, counterpart) in old.parts.iter().zip(pair(written, old).unwrap_or_default()) {
            let Some(counterpart) = counterpart.filter(|counterpart| counterpart.form != Form::Absent) else {
                continue;
            };
            // These forms mean something else, or nothing, outside their place.
            let is_portable = !matches!(part.form, Form::Absent | Form::Targets | Form::Keyword(_) | Form::Quoted)
                && counterpart.form != Form::Targets;
            if is_portable || part.form == counterpart.form {
                self.spellings.entry(part).or_insert((&self.text[counterpart.range], counterpart.form.precedence()));
            }
            self.learn_parts(counterpart, part);
        }
    }

    /// Prints a node, with the author's spelling of any part that the old rows have too.
    pub fn render(&self, doc: &Doc, tightness: u8) -> String {
        render_with(doc, tightness, &|part| self.spellings.get(part).copied())
    }

    /// The line, changed as `old` was into `new`, and the ranges of it that were replaced.
    pub fn merge_head(&self, old: &Doc, new: &Doc) -> Option<(String, Vec<TextRange>)> {
        let [written] = &self.written[..] else { return None };
        let mut edits = Vec::new();
        self.merge(written, old, new, 0, &mut edits);
        Some(self.finish(edits))
    }

    /// The same for a line that spells several rows, such as a macro's call, if only names differ in them.
    pub fn merge_rows(&self, old: &[&Row], new: &[Row]) -> Option<(String, Vec<TextRange>)> {
        let (mut renaming, mut edits) = (Renaming::default(), Vec::new());
        (rename_rows(old, new, &mut renaming) && self.apply_renaming(&self.written, &renaming, 0, &mut edits))
            .then(|| self.finish(edits))
    }

    fn finish(&self, mut edits: Vec<TextEdit>) -> (String, Vec<TextRange>) {
        edits.sort_by_key(|edit| (edit.range.start(), edit.range.end()));
        (apply_edits(self.text, &edits), edits.iter().map(|edit| edit.range).collect())
    }

    fn replacement(&self, written: &Written, new: &Doc, tightness: u8) -> TextEdit {
        // Parentheses that held an operation together are of no use around a name.
        if matches!(new.form, Form::Atom(_)) && !written.parts.is_empty() && !is_sequence(&written.form) {
            return TextEdit { range: written.outer, text: self.render(new, tightness) };
        }
        TextEdit {
            range: written.range,
            text: self.render(new, if written.outer == written.range { tightness } else { 0 }),
        }
    }

    /// Replaces the renamed names where they are written. Fails if one of them is not.
    fn apply_renaming(
        &self,
        written: &[Written],
        renaming: &Renaming,
        tightness: u8,
        edits: &mut Vec<TextEdit>,
    ) -> bool {
        fn visit<'w>(written: &'w Written, tightness: u8, found: &mut impl FnMut(&'w Written, &'w str, u8) -> bool) {
            if !matches!(&written.form, Form::Atom(name) if found(written, name, tightness)) {
                // What surrounds a part of an unknown form may bind as tightly as anything.
                let within = |index| {
                    if matches!(written.form, Form::Raw(_) | Form::Atom(_)) {
                        Form::Call.tightness(0)
                    } else {
                        written.form.tightness(index)
                    }
                };
                written.parts.iter().enumerate().for_each(|(index, part)| visit(part, within(index), found));
            }
        }

        let is_changed = |name: &str, new: &Doc| !matches!(&new.form, Form::Atom(same) if same == name);
        let mut missing: Vec<&str> =
            renaming.iter().filter(|(name, new)| is_changed(name, new)).map(|(name, _)| *name).collect();
        let mut found = Vec::new();
        for statement in written {
            visit(statement, tightness, &mut |atom, name, tightness| {
                let new = renaming.get(name).filter(|new| is_changed(name, new));
                missing.retain(|other| *other != name);
                found.extend(new.map(|new| self.replacement(atom, new, tightness)));
                new.is_some()
            });
        }
        edits.extend(found.into_iter().filter(|_| missing.is_empty()));
        missing.is_empty()
    }

    fn merge(&self, written: &Written, old: &Doc, new: &Doc, tightness: u8, edits: &mut Vec<TextEdit>) {
        let mut renaming = Renaming::default();
        let is_done = old == new
            || rename(old, new, &mut renaming)
                && self.apply_renaming(std::slice::from_ref(written), &renaming, tightness, edits)
            || old.form == new.form
                && pair(written, old)
                    .and_then(|parts| self.merge_parts(written, &parts, old, new))
                    .map(|found| edits.extend(found))
                    .is_some();
        if !is_done {
            edits.push(self.replacement(written, new, tightness));
        }
    }

    fn merge_parts(
        &self,
        written: &Written,
        counterparts: &[Option<&Written>],
        old: &Doc,
        new: &Doc,
    ) -> Option<Vec<TextEdit>> {
        if old.parts.len() != new.parts.len() {
            return self
                .merge_list(written, &counterparts.iter().copied().collect::<Option<Vec<_>>>()?, old, new)
                .map(|edit| vec![edit]);
        }
        let mut edits = Vec::new();
        for (index, (old_part, new_part)) in
            old.parts.iter().zip(&new.parts).enumerate().filter(|(_, (old, new))| old != new)
        {
            let counterpart = counterparts[index]
                .filter(|counterpart| counterpart.form != Form::Absent && new_part.form != Form::Absent)?;
            // The callee decides what the arguments mean, and a keyword has its place in them.
            let is_keyword = |doc: &Doc| matches!(doc.form, Form::Keyword(_));
            if old_part.form != new_part.form && (is_keyword(old_part) || is_keyword(new_part)) {
                return None;
            }
            self.merge(counterpart, old_part, new_part, old.form.tightness(index), &mut edits);
        }
        Some(edits)
    }

    /// Replaces the middle of a list that changes its length.
    fn merge_list(&self, written: &Written, items: &[&Written], old: &Doc, new: &Doc) -> Option<TextEdit> {
        let is_same = |(old, new): &(&Doc, &Doc)| old == new;
        let front = old.parts.iter().zip(&new.parts).take_while(is_same).count();
        let back = old.parts[front..].iter().rev().zip(new.parts[front..].iter().rev()).take_while(is_same).count();
        // The callee or base is a part too, but no item.
        let fixed = usize::from(matches!(old.form, Form::Call | Form::Index));
        let fewest = old.parts.len().min(new.parts.len());
        let is_in_order = items.is_sorted_by_key(|item| item.outer.start())
            && (items.len() == written.parts.len() || written.parts.is_empty());
        if front < fixed
            || fewest <= fixed
            || !is_in_order
            || fewest == 1 && (written.form == Form::Tuple || new.form == Form::Tuple)
        {
            return None;
        }
        let added: Vec<String> =
            new.parts[front..new.parts.len() - back].iter().map(|item| self.render(item, 0)).collect();
        let (range, text) = match (&items[front..items.len() - back], added.join(", ")) {
            ([], text) if front > fixed => (TextRange::empty(items[front - 1].outer.end()), format!(", {text}")),
            ([], text) => (TextRange::empty(items[front].outer.start()), format!("{text}, ")),
            ([first, ..], _) if added.is_empty() && back > 0 => {
                (TextRange::new(first.outer.start(), items[items.len() - back].outer.start()), String::new())
            }
            ([.., last], _) if added.is_empty() => {
                (TextRange::new(items[front - 1].outer.end(), last.outer.end()), String::new())
            }
            (removed, text) => (removed[0].outer.cover(removed[removed.len() - 1].outer), text),
        };
        Some(TextEdit { range, text })
    }
}
