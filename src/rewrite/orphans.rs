//! Finds a place for the comments of the lines that an edit deletes.
//!
//! They stand above the next line that survives under the same header, or else at the end of that header's body.
//! Those of a function that has been dissolved into others follow its lines there.

use rustc_hash::FxHashMap;

use super::source::{Source, comment_lines};
use crate::print::Row;
use crate::syntax::Placed;
use crate::syntax::ast::{Argument, Expr, ExprKind, Statement, StatementKind};
use crate::syntax::literal::Str;
use crate::text::lines;

/// Each is relative to a line of the source.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Place {
    Above(usize),
    Below(usize),
    EndOfBody(usize),
    /// Where the function with this first line stood, none of whose lines survives.
    InsteadOf(usize),
}

pub struct Orphan {
    /// The line that it belonged to.
    pub line: usize,
    /// Each without indentation or terminator.
    pub comments: Vec<String>,
}

#[derive(Default)]
pub struct Orphans(FxHashMap<Place, Vec<Orphan>>);

impl Orphans {
    /// `functions` are the new rows of each function that is written.
    pub fn new<'r>(source: &Source, functions: impl Iterator<Item = &'r [Row]>) -> Orphans {
        let all = &source.lines;
        // The first of the new functions that spells each line.
        let mut home = vec![None; all.len()];
        for (number, rows) in functions.enumerate() {
            source.each_line(rows, &mut |line| _ = home[line].get_or_insert(number));
        }
        // Lines that spell no IR, and all in a Python branch, are copied with the header above them.
        let mut survives = Vec::with_capacity(all.len());
        let mut is_copied = vec![false; all.len()];
        for (index, line) in all.iter().enumerate() {
            is_copied[index] = line.parent.is_some_and(|parent| {
                is_copied[parent] || survives[parent] && (!line.is_ir || all[parent].is_python_branch)
            });
            survives.push(is_copied[index] || home[index].is_some());
        }
        let mut orphans = Orphans::default();
        for function in &source.functions {
            let mut spelt: FxHashMap<Option<usize>, Vec<usize>> = FxHashMap::default();
            for line in function.clone().filter(|line| home[*line].is_some()) {
                [None, home[line]].into_iter().for_each(|key| spelt.entry(key).or_default().push(line));
            }
            for index in function.clone() {
                let line = &all[index];
                let keeps_remarks = survives[line.parent.unwrap_or(index)];
                let remarks = comment_lines(if keeps_remarks { "" } else { &line.remarks });
                let own = (!survives[index]).then(|| own_comments(source, index));
                let mut comments: Vec<String> = remarks.map(String::from).chain(own.into_iter().flatten()).collect();
                if !survives[index] && !keeps_remarks {
                    comments.extend(annotations_as_comments(source, index));
                }
                if comments.is_empty() {
                    continue;
                }
                let header = std::iter::successors(line.parent, |inner| all[*inner].parent).find(|at| survives[*at]);
                let beside = spelt.get(&header.and_then(|header| home[header])).map_or(&[][..], Vec::as_slice);
                let next = beside.get(beside.partition_point(|other| *other < index));
                let place = match (next.filter(|next| header.is_none_or(|header| **next < all[header].end)), header) {
                    (Some(next), _) => Place::Above(*next),
                    (None, Some(header)) => Place::EndOfBody(header),
                    (None, None) => beside.last().map_or(Place::InsteadOf(function.start), |last| Place::Below(*last)),
                };
                orphans.0.entry(place).or_default().push(Orphan { line: index, comments });
            }
        }
        orphans
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn take(&mut self, place: Place) -> Vec<Orphan> {
        self.0.remove(&place).unwrap_or_default()
    }

    /// Those above a line that come from a header, and from the lines before that. They belong above any new
    /// header that takes its place.
    pub fn take_of_headers(&mut self, source: &Source, above: usize) -> Vec<Orphan> {
        let Some(all) = self.0.get_mut(&Place::Above(above)) else { return Vec::new() };
        let last = all.iter().rposition(|orphan| source.lines[orphan.line].end > orphan.line + 1);
        all.drain(..last.map_or(0, |last| last + 1)).collect()
    }
}

/// The attributes that only steer fusion, and say nothing once it is done.
const ROUTINE: &[&str] =
    &["op_pattern", "Primitive", "global_symbol", "tir.noalias", "tirx.noalias", "relax.force_pure"];

/// Whether a line gives a block or a function an attribute that is worth keeping.
fn annotates(line: Placed) -> bool {
    let tokens = line.source();
    if !tokens.words().take(3).any(|word| matches!(word, "sblock_attr" | "block_attr" | "func_attr")) {
        return false;
    }
    let is_routine = |(key, _): &(Option<Expr>, Expr)| {
        key.as_ref().is_some_and(|key| {
            matches!(key.kind, ExprKind::Str) && ROUTINE.contains(&Str::new(tokens.text(key.span)).body)
        })
    };
    if let Ok(syntax) = line.line().syntax()
        && let [Statement { kind: StatementKind::Expr(call), .. }] = &syntax.statements[..]
        && let ExprKind::Call(_, arguments) = &call.kind
        && let [Argument { value: Expr { kind: ExprKind::Dict(entries), .. }, .. }] = &arguments[..]
    {
        return !entries.iter().all(is_routine);
    }
    true
}

/// The lines that annotate a block or a function which is gone, so that what the author noted there is not lost.
fn annotations_as_comments(source: &Source, index: usize) -> Vec<String> {
    if !annotates(source.lines[index].placed) {
        return Vec::new();
    }
    let tokens = source.lines[index].placed.source();
    let text = source.lines[index].placed.line().text();
    let code = |line: &str| {
        let start = line.as_ptr().addr() - text.as_ptr().addr();
        let mut own = tokens.comments().map(|comment| usize::from(comment.start()));
        let end = own.find(|at| (start..start + line.len()).contains(at)).unwrap_or(start + line.len());
        text[start..end].trim()
    };
    lines(text).map(code).filter(|code| !code.is_empty()).map(|code| format!("# {code}")).collect()
}

/// The comments directly above a line and in it. A docstring becomes comments too.
fn own_comments(source: &Source, index: usize) -> Vec<String> {
    let line = &source.lines[index];
    let (text, tokens) = (line.placed.line(), line.placed.source());
    let mut comments: Vec<String> = comment_lines(&line.lead).map(String::from).collect();
    if !line.is_ir
        && let Ok(syntax) = text.syntax()
        && let (None, [Statement { kind: StatementKind::Expr(only), .. }]) = (&syntax.header, &syntax.statements[..])
        && matches!(only.kind, ExprKind::Str)
    {
        let words = lines(Str::new(tokens.text(only.span)).body).map(str::trim).filter(|words| !words.is_empty());
        comments.extend(words.map(|words| format!("# {words}")));
    }
    if text.text().contains('#') {
        comments.extend(tokens.comments().map(|comment| text.text()[comment].into()));
    }
    comments
}
