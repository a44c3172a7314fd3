//! The lines of the functions that an edit touches, with the old rows that each of them spells.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use crate::ir::LineId;
use crate::print::Row;
use crate::syntax::{Placed, Suite};
use crate::text::{TextRange, TextSize, lines};
use crate::workspace::{Document, Member};

pub struct Line<'a> {
    pub placed: Placed<'a>,
    pub parent: Option<usize>,
    /// The position after the last line under it.
    pub end: usize,
    pub indent: String,
    /// The blank lines above it, and the comments that those or another indentation set apart. They stay put.
    pub remarks: String,
    /// The comments directly above it. They go where it goes.
    pub lead: String,
    /// The old rows that it spells, without those nested in another of them.
    pub rows: Vec<&'a Row>,
    /// Whether it or a line under it spells any row.
    pub is_ir: bool,
    /// A branch that Python takes or not, which stands for all the lines under it.
    pub is_python_branch: bool,
}

impl Line<'_> {
    /// Whether it remaps one axis. Its row spells the extent, so the row may stay the same while the loop changes.
    pub fn is_lone_remap(&self) -> bool {
        matches!(self.rows[..], [row] if row.floats && row.head.parts.first().is_some_and(|names| names.parts.len() == 1))
            && self.placed.source().words().any(|word| word == "remap")
    }
}

/// Lines are in the order of the text.
pub struct Source<'a> {
    pub document: &'a Document,
    pub lines: Vec<Line<'a>>,
    /// The lines of each function.
    pub functions: Vec<std::ops::Range<usize>>,
    by_id: FxHashMap<LineId, usize>,
}

/// Splits the text before a statement into remarks, lead and indentation.
pub fn split_lead(text: &str) -> (&str, &str, &str) {
    let (above, indent) = text.split_at(text.rfind(['\n', '\r']).map_or(0, |end| end + 1));
    let all: Vec<&str> = lines(above).collect();
    let is_own = |line: &&&str| line.strip_prefix(indent).is_some_and(|rest| rest.starts_with('#'));
    let own = all.iter().rev().take_while(is_own).count();
    let (remarks, lead) = above.split_at(all[..all.len() - own].iter().map(|line| line.len()).sum());
    (remarks, lead, indent)
}

/// The comments in the text between two statements.
pub fn comment_lines(text: &str) -> impl Iterator<Item = &str> {
    lines(text).filter_map(|line| Some(line[line.find('#')?..].trim_end_matches(['\r', '\n'])))
}

impl<'a> Source<'a> {
    pub fn new(document: &'a Document) -> Source<'a> {
        Source { document, lines: Vec::new(), functions: Vec::new(), by_id: FxHashMap::default() }
    }

    /// Gives the function's first line. The remarks above that are no part of any edit, and nor is its lead
    /// if the function `stays`.
    pub fn add(&mut self, member: &Member, statements: Suite<'a>, stays: bool) -> usize {
        let first = self.lines.len();
        self.add_suite(statements, None);
        self.functions.push(first..self.lines.len());
        if let Some(line) = self.lines.get_mut(first) {
            line.remarks.clear();
            line.lead.retain(|_| !stays);
        }
        let starts: Vec<TextSize> = self.lines[first..].iter().map(|line| line.placed.start()).collect();
        for (id, offset) in &member.unit.lines {
            self.by_id
                .extend(starts.binary_search(&(member.range.start() + *offset)).ok().map(|index| (*id, first + index)));
        }
        first
    }

    fn add_suite(&mut self, suite: Suite<'a>, parent: Option<usize>) {
        for placed in suite {
            let (index, before) =
                (self.lines.len(), self.document.slice(TextRange::new(placed.lead_start, placed.start())));
            let (remarks, lead, indent) = split_lead(&before);
            let (remarks, lead, indent) = (remarks.into(), lead.into(), indent.trim_start_matches('\u{feff}').into());
            self.lines.push(Line {
                placed,
                parent,
                end: 0,
                indent,
                remarks,
                lead,
                rows: Vec::new(),
                is_ir: false,
                is_python_branch: false,
            });
            self.add_suite(placed.body(), Some(index));
            self.lines[index].end = self.lines.len();
        }
    }

    /// Tells each line which of these old rows it spells.
    pub fn assign(&mut self, functions: &'a [Vec<Row>]) {
        fn each_line(rows: &[Row], found: &mut impl FnMut(LineId)) {
            for row in rows {
                row.line.into_iter().for_each(&mut *found);
                each_line(row.children(), found);
            }
        }

        let mut spells = vec![false; self.lines.len()];
        functions.iter().for_each(|rows| {
            each_line(rows, &mut |id| self.by_id.get(&id).into_iter().for_each(|index| spells[*index] = true))
        });
        for index in (0..self.lines.len()).rev() {
            let line = &mut self.lines[index];
            line.is_python_branch = line.is_ir && !spells[index];
            line.is_ir |= spells[index];
            if let (true, Some(parent)) = (line.is_ir, line.parent) {
                self.lines[parent].is_ir = true;
            }
        }
        let lines = &self.lines;
        for index in self.by_id.values_mut() {
            let outward = std::iter::successors(Some(*index), |inner| lines[*inner].parent);
            *index = outward.filter(|outer| lines[*outer].is_python_branch).last().unwrap_or(*index);
        }
        functions.iter().for_each(|rows| self.assign_rows(rows, None));
    }

    fn assign_rows(&mut self, rows: &'a [Row], outer: Option<usize>) {
        for row in rows {
            let line = self.line_of(row);
            if let Some(index) = line.filter(|_| line != outer) {
                self.lines[index].rows.push(row);
            }
            self.assign_rows(row.children(), line);
        }
    }

    pub fn line_of(&self, row: &Row) -> Option<usize> {
        self.line_at(row.line)
    }

    pub fn line_at(&self, id: Option<LineId>) -> Option<usize> {
        self.by_id.get(&id?).copied()
    }

    /// The lines directly under one.
    pub fn children(&self, parent: usize) -> impl Iterator<Item = usize> {
        let end = self.lines[parent].end;
        std::iter::successors(Some(parent + 1).filter(|first| *first < end), move |child| {
            Some(self.lines[*child].end).filter(|next| *next < end)
        })
    }

    /// Calls `found` on the line of each row, and of each row under it.
    pub fn each_line(&self, rows: &[Row], found: &mut impl FnMut(usize)) {
        for row in rows {
            self.line_of(row).into_iter().for_each(&mut *found);
            self.each_line(row.children(), found);
        }
    }

    /// What the lines under a header are indented by, beyond it.
    pub fn indent_step(&self, header: usize) -> Option<&str> {
        self.lines[self.children(header).next()?]
            .indent
            .strip_prefix(self.lines[header].indent.as_str())
            .filter(|step| !step.is_empty())
    }
}

/// Comments and blank lines, moved from one indentation to another.
pub fn reindent_comments<'t>(text: &'t str, from: &str, to: &str) -> Cow<'t, str> {
    if from == to {
        return text.into();
    }
    lines(text)
        .flat_map(|line| {
            line.strip_prefix(from).filter(|rest| !rest.trim().is_empty()).map_or(["", line], |rest| [to, rest])
        })
        .collect()
}

/// A logical line with its continuation lines moved from one indentation to another. Strings keep their text.
pub fn reindent_code<'t>(text: &'t str, from: &str, to: &str) -> Cow<'t, str> {
    if from == to || lines(text).nth(1).is_none() {
        return text.into();
    }
    let line = crate::syntax::Line::new(text);
    let source = line.source(TextSize::new(0));
    let tokens: Vec<TextRange> =
        (0..=source.span().last).map(|token| source.range(crate::syntax::ast::Span::of(token))).collect();
    let mut moved = String::new();
    let mut offset = TextSize::new(0);
    for physical in lines(text) {
        let before = tokens[..tokens.partition_point(|token| token.start() < offset)].last();
        moved += &if before.is_none_or(|token| token.end() > offset) {
            physical.into()
        } else {
            reindent_comments(physical, from, to)
        };
        offset += TextSize::of(physical);
    }
    moved.into()
}
