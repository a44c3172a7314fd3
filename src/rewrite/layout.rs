//! Lays out the functions of the new module in the text of the old one.

use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::SmolStr;

use super::emit::Emitter;
use super::orphans::Orphans;
use super::source::{Source, split_lead};
use super::{Change, Declined, Width, comments, habits};
use crate::ir::{Definition, Module};
use crate::passes;
use crate::print::{Doc, Form, Names, Printer, Row, Style};
use crate::syntax::Suite;
use crate::text::{TextEdit, TextRange, TextSize, line_edits, lines};
use crate::validate::Code;
use crate::workspace::{Document, Lowered, Member, member_statements};

/// A function of the old module, where it stands.
struct Old<'a> {
    member: &'a Member,
    definition: &'a Definition,
    statements: Suite<'a>,
    /// What takes its name in the new module.
    new: Option<&'a Definition>,
    /// The new functions that come directly before that one.
    added: Vec<&'a Definition>,
}

impl Old<'_> {
    fn is_kept(&self) -> bool {
        self.new.is_some_and(|new| new.is(self.definition))
    }

    /// With the comments directly above it.
    fn whole(&self, document: &Document) -> TextRange {
        TextRange::new(self.above(document).1, self.member.range.end())
    }

    fn above(&self, document: &Document) -> (TextSize, TextSize, String) {
        above(document, self.statements.parts().1, self.member.range.start())
    }
}

/// For a statement and the start of its lead: where its own comments start, with the blank lines above them; where its
/// comments proper start; and its indentation.
pub(super) fn above(document: &Document, lead_start: TextSize, start: TextSize) -> (TextSize, TextSize, String) {
    let before = document.slice(TextRange::new(lead_start, start));
    let (remarks, lead, indent) = split_lead(&before);
    let indent = indent.trim_start_matches('\u{feff}');
    let comments = start - TextSize::of(indent) - TextSize::of(lead);
    let blank = lines(remarks).collect::<Vec<_>>().into_iter().rev().take_while(|line| line.trim().is_empty());
    (comments - blank.map(TextSize::of).sum::<TextSize>(), comments, indent.into())
}

/// `align` may say which lines the new rows of a function stand for, given its old rows.
pub(super) fn edits<'a>(
    change: &Change<'a>,
    width: Width,
    align: &dyn Fn(&[Row], &mut [Row]),
) -> Result<Vec<TextEdit>, Declined> {
    let Change { analysis, site, old, new, dtype_names, .. } = *change;
    let (document, whole) = (&analysis.document, &analysis.outline.sites[site]);
    let (functions, trailing) = match_functions(old, member_statements(whole), new);
    if !trailing.is_empty() {
        return Err(Declined::new(
            Code::LosesText,
            "a new function must come before one that the module has already",
            Some(whole.range),
        ));
    }
    // The lines of a Relax function that is gone may have moved to another, and those of a kernel to a new kernel.
    let is_rewritten = |function: &Old| !function.is_kept() && function.new.is_some();
    let may_move = functions.iter().any(is_rewritten);
    let has_new_kernel =
        new.functions.iter().any(|new| matches!(new, Definition::Prim(_)) && !new.origin().is_written());
    let has_moved = |function: &Old| {
        may_move && function.new.is_none() && (has_new_kernel || matches!(function.definition, Definition::Relax(_)))
    };
    let changed: Vec<&Old> =
        functions.iter().filter(|function| is_rewritten(function) || has_moved(function)).collect();
    let mut source = Source::new(document);
    let add = |function: &&Old<'a>| {
        (function.definition.name(), source.add(function.member, function.statements.clone(), function.new.is_some()))
    };
    let mut first_lines: FxHashMap<&SmolStr, usize> = changed.iter().map(add).collect();
    let words: Vec<&str> = source.lines.iter().flat_map(|line| line.placed.source().words()).collect();
    let style = Style { dtype_names: dtype_names.to_vec(), ..habits::style(analysis, site, &words) };
    let host = analysis.outline.env(whole);
    let names_besides = |words: &mut dyn Iterator<Item = &str>| {
        let mut names = Names::default();
        names.reserve(words.map(|word| word.trim_matches(['"', '\'']).into()).chain(host.names().cloned()));
        names
    };
    // Relax functions trade lines, so they share their names. Each kernel has its own.
    let mut of_graphs = names_besides(&mut words.iter().copied());
    let mut of_kernels: FxHashMap<(SmolStr, bool), Names> = FxHashMap::default();
    let mut print = |definition: &Definition| {
        let def = source.line_at(definition.origin().line);
        let alias = def.filter(|_| width == Width::Parts);
        let alias = alias.and_then(|def| habits::module_alias(source.lines[def].placed, &old.name));
        let of_kernel = || {
            let lines = def.map_or(&[][..], |def| &source.lines[def..source.lines[def].end]);
            let mut names = names_besides(&mut lines.iter().flat_map(|line| line.placed.source().words()));
            names.reserve([style.tir.clone()].into_iter().chain(habits::size_names(definition)));
            names
        };
        let names = match definition {
            Definition::Prim(kernel) => {
                of_kernels.entry((kernel.name.clone(), def.is_some())).or_insert_with(of_kernel)
            }
            _ => &mut of_graphs,
        };
        let mut printer = Printer::new(&style, names);
        printer.quotes_type_vars = width == Width::Statements && old.member_named(definition.name()).is_none();
        printer.module = alias.unwrap_or(old.name.clone());
        printer.definition(definition)
    };
    let old_rows: Vec<Vec<Row>> = changed.iter().map(|function| print(function.definition)).collect();
    let mut new_rows: FxHashMap<&SmolStr, Vec<Row>> = (functions.iter())
        .flat_map(|function| function.added.iter().copied().chain(function.new.filter(|_| !function.is_kept())))
        .map(|definition| (definition.name(), print(definition)))
        .collect();
    for (function, old) in changed.iter().zip(&old_rows) {
        new_rows.get_mut(function.definition.name()).into_iter().for_each(|new| align(old, new));
    }
    source.assign(&old_rows);
    check_dead_branches(&source, &old_rows, &new_rows)?;

    // The other functions that are gone give no line to the new ones, and only their comments are of interest.
    let has_comments = |function: &Old| {
        let text = document.slice(function.whole(document));
        text.contains('#') || text.contains("\"\"\"")
    };
    let gone: Vec<&Old> =
        functions.iter().filter(|function| function.new.is_none() && has_comments(function)).collect();
    for function in gone.iter().filter(|function| !has_moved(function)) {
        first_lines.insert(function.definition.name(), source.add(function.member, function.statements.clone(), false));
    }
    let dead_code = dead_code(old, &gone, document);

    let line_end = habits::line_end(&document.slice(document.line_at(whole.range.start())));
    let written = new.functions.iter().filter_map(|function| Some(&new_rows.get(function.name())?[..]));
    let mut emitter = Emitter::new(&source, Orphans::new(&source, written), width, line_end);
    let mut edits: Vec<TextEdit> = Vec::new();
    // Where the next function would start if it were the first thing in its class.
    let mut opening = old.members.first().map(|first| first.range.start());
    for function in functions.iter().filter(|function| !function.is_kept() || !function.added.is_empty()) {
        let (lead, comments, indent) = function.above(document);
        for added in &function.added {
            edits.push(TextEdit {
                range: TextRange::empty(comments),
                text: emitter.function(&new_rows[added.name()], &indent)? + line_end,
            });
        }
        let range = TextRange::new(function.member.range.start() - TextSize::of(&indent), function.member.range.end());
        let first_line =
            first_lines.get(function.definition.name()).filter(|_| !dead_code.contains(&function.whole(document)));
        let mut text = first_line.map_or(String::new(), |first| emitter.remains(*first, &indent));
        match function.new {
            None => {
                let is_opening = opening == Some(function.member.range.start());
                let next = old.members.get(old.members.partition_point(|other| other.range.start() < range.end()));
                if is_opening && next.is_none() {
                    text.extend([&indent, "pass", line_end]);
                }
                // The blank lines on one side go with it, so that none is left directly under `class`.
                let range = match next {
                    _ if !text.is_empty() => TextRange::new(comments, range.end()),
                    Some(next) if is_opening => {
                        opening = Some(next.range.start());
                        let below = document.slice(TextRange::new(range.end(), next.range.start()));
                        let blank =
                            lines(&below).take_while(|line| line.trim().is_empty() && line.ends_with(['\r', '\n']));
                        TextRange::new(comments, range.end() + blank.map(TextSize::of).sum::<TextSize>())
                    }
                    _ => TextRange::new(lead, range.end()),
                };
                edits.push(TextEdit { range, text });
            }
            Some(_) if function.is_kept() => {}
            Some(new) => {
                text += &emitter.function(&new_rows[new.name()], &indent)?;
                edits.extend(line_edits(&document.slice(range), &text, range.start()));
            }
        }
    }
    let import = habits::missing_import(analysis, site, &style, &edits, line_end);
    let edits = habits::with_same_ending(document, joined(import.into_iter().chain(edits).collect()));
    comments::check_kept(document, &edits, &dead_code).map(|()| edits)
}

/// The text of those among some deleted functions that were dead code before the edit. Their comments go with them.
fn dead_code(old: &Lowered, gone: &[&Old], document: &Document) -> Vec<TextRange> {
    if gone.is_empty() {
        return Vec::new();
    }
    let pruned = passes::without_dead_code(&old.module(), Vec::new());
    let live: FxHashSet<&SmolStr> = pruned.functions.iter().map(Definition::name).collect();
    let dead = gone.iter().filter(|function| !live.contains(function.definition.name()));
    dead.map(|function| function.whole(document)).collect()
}

/// The old functions, and any new ones that come after the last of them.
fn match_functions<'a>(
    old: &'a Lowered,
    statements: Vec<Suite<'a>>,
    new: &'a Module,
) -> (Vec<Old<'a>>, Vec<&'a Definition>) {
    let function = |(member, statements): (&'a Member, Suite<'a>)| {
        Some(Old { member, definition: member.unit.definition()?, statements, new: None, added: Vec::new() })
    };
    let mut functions: Vec<Old> = old.members.iter().zip(statements).filter_map(function).collect();
    let positions: FxHashMap<&SmolStr, usize> =
        functions.iter().enumerate().map(|(position, function)| (function.definition.name(), position)).collect();
    let mut added = Vec::new();
    for definition in &new.functions {
        match positions.get(definition.name()) {
            Some(position) => {
                (functions[*position].new, functions[*position].added) = (Some(definition), std::mem::take(&mut added))
            }
            None => added.push(definition),
        }
    }
    (functions, added)
}

/// A branch that Python does not take today is not lowered, so verification cannot see that an edit breaks it.
fn check_dead_branches(source: &Source, old: &[Vec<Row>], new: &FxHashMap<&SmolStr, Vec<Row>>) -> Result<(), Declined> {
    fn atoms<'r>(rows: &'r [Row], found: &mut FxHashSet<&'r str>) {
        fn of_doc<'d>(doc: &'d Doc, found: &mut FxHashSet<&'d str>) {
            if let Form::Atom(text) = &doc.form {
                found.insert(text);
            }
            doc.parts.iter().for_each(|part| of_doc(part, found));
        }

        for row in rows {
            of_doc(&row.head, found);
            atoms(row.children(), found);
        }
    }

    let is_dead = |index: &usize| {
        !source.lines[*index].is_ir
            && ["if", "elif", "else"].iter().any(|keyword| source.lines[*index].placed.line().starts_with(keyword))
    };
    let Some(first) = (0..source.lines.len()).find(is_dead) else { return Ok(()) };
    let (mut before, mut after) = Default::default();
    old.iter().for_each(|rows| atoms(rows, &mut before));
    new.values().for_each(|rows| atoms(rows, &mut after));
    for line in
        (first..source.lines.len()).filter(is_dead).flat_map(|branch| &source.lines[branch..source.lines[branch].end])
    {
        let text = line.placed.source();
        if let Some((_, name)) =
            text.names(text.span()).find(|(_, name)| before.contains(name) && !after.contains(name) && *name != "range")
        {
            return Err(Declined::new(
                Code::LosesText,
                format!("this branch, which Python does not take today, uses `{name}`"),
                Some(line.placed.line_range()),
            ));
        }
    }
    Ok(())
}

/// Joins edits that touch, since clients differ in how they order edits at one position.
pub(super) fn joined(edits: Vec<TextEdit>) -> Vec<TextEdit> {
    let mut joined: Vec<TextEdit> = Vec::new();
    for edit in edits {
        match joined.last_mut() {
            Some(last) if last.range.end() == edit.range.start() => {
                (last.range, last.text) = (last.range.cover(edit.range), std::mem::take(&mut last.text) + &edit.text)
            }
            _ => joined.push(edit),
        }
    }
    joined
}
