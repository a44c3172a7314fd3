//! Writes the new rows of a function as text, taking all that it can from the old lines.

use super::merge::Merger;
use super::orphans::{Orphan, Orphans, Place};
use super::source::{Line, Source, reindent_code, reindent_comments};
use super::{Declined, Width};
use crate::print::{Form, Row, render};
use crate::text::{TextRange, TextSize, lines};
use crate::validate::Code;

/// Text of the old function that spells no row, and waits for its place.
enum Loose {
    /// A statement such as a docstring or `cls = Module`.
    Statement(usize),
    /// The remarks above a line.
    Remarks(usize),
    Orphan(Orphan),
}

impl Loose {
    fn line(&self) -> usize {
        let (Loose::Statement(line) | Loose::Remarks(line) | Loose::Orphan(Orphan { line, .. })) = self;
        *line
    }
}

pub struct Emitter<'a> {
    source: &'a Source<'a>,
    width: Width,
    line_end: &'static str,
    /// One level of indentation.
    step: String,
    /// Whether the function being written was nested in another.
    is_moved: bool,
    /// Whether it is new, so that its lines may come from several others.
    is_new: bool,
    /// The lines that it had.
    own: std::ops::Range<usize>,
    /// The lines whose comments have been written.
    is_placed: Vec<bool>,
    /// The headers whose loose text has been taken up.
    is_opened: Vec<bool>,
    orphans: Orphans,
    loose: Vec<Loose>,
    out: String,
    /// Where in it the body of the latest header starts.
    suite_start: usize,
}

impl<'a> Emitter<'a> {
    pub fn new(source: &'a Source<'a>, orphans: Orphans, width: Width, line_end: &'static str) -> Emitter<'a> {
        let step = (0..source.lines.len()).find_map(|line| source.indent_step(line)).unwrap_or("    ").into();
        let none = vec![false; source.lines.len()];
        Emitter {
            source,
            width,
            line_end,
            step,
            is_moved: false,
            is_new: false,
            own: 0..0,
            is_placed: none.clone(),
            is_opened: none,
            orphans,
            loose: Vec::new(),
            out: String::new(),
            suite_start: 0,
        }
    }

    /// The comments of the function with this first line, if none of its lines survives to take them.
    pub fn remains(&mut self, first: usize, indent: &str) -> String {
        self.write_orphans(Place::InsteadOf(first), indent);
        std::mem::take(&mut self.out)
    }

    /// The text of a function from its indentation on. What stands above one that stays in place is not included.
    pub fn function(&mut self, rows: &[Row], indent: &str) -> Result<String, Declined> {
        let first = rows.first().and_then(|row| self.source.line_of(row));
        self.is_new = rows.iter().all(|row| self.source.line_of(row).is_none());
        self.is_moved = first.is_some_and(|first| self.source.lines[first].parent.is_some());
        let def = rows.last().and_then(|row| self.source.line_of(row));
        self.own = def.map_or(0..0, |def| def..self.source.lines[def].end);
        self.suite(rows, indent)?;
        Ok(std::mem::take(&mut self.out))
    }

    fn suite(&mut self, rows: &[Row], indent: &str) -> Result<(), Declined> {
        let rows = self.in_written_order(rows);
        let together = |one: &&Row, next: &&Row| {
            self.source.line_of(one).is_some() && self.source.line_of(one) == self.source.line_of(next)
        };
        let groups: Vec<&[&Row]> = rows.chunk_by(together).collect();
        for (position, group) in groups.iter().enumerate() {
            self.place_orphans_before_inlined(&groups, position, indent);
            // Between a decorator and its `def` there is no suite whose remarks these would be.
            if let Some(line) = self
                .source
                .line_of(group[0])
                .filter(|line| self.source.lines[*line].parent.is_none() && !self.is_placed[*line])
            {
                self.write_loose(Loose::Remarks(line), indent);
            }
            let group: Vec<Row> = group.iter().map(|row| (*row).clone()).collect();
            self.place_loose_before(&group, indent);
            self.group(&group, indent)?;
            self.source.line_of(&group[0]).into_iter().for_each(|line| self.write_orphans(Place::Below(line), indent));
        }
        Ok(())
    }

    /// The earliest line of a row and of those under it. A declaration under it may have come from further out.
    fn first_line(&self, row: &Row) -> Option<usize> {
        let inner = row.children().iter().filter(|child| !child.floats).filter_map(|child| self.first_line(child));
        inner.chain(self.source.line_of(row)).min()
    }

    /// Puts each declaration that may stand anywhere back among the other rows, where the author had it.
    fn in_written_order<'r>(&self, rows: &'r [Row]) -> Vec<&'r Row> {
        if self.is_new || !rows.iter().any(|row| row.floats) {
            return rows.iter().collect();
        }
        let mut previous = 0;
        let mut position = |row: &Row| {
            if row.floats && self.source.line_of(row).is_none() {
                return previous;
            }
            previous = self.first_line(row).unwrap_or(previous);
            previous
        };
        let (mut floating, fixed): (Vec<_>, Vec<_>) =
            rows.iter().map(|row| (position(row), row)).partition(|(_, row)| row.floats);
        floating.sort_by_key(|(position, _)| *position);
        let mut floating = floating.into_iter().peekable();
        let mut ordered = Vec::new();
        for (position, row) in fixed {
            let may_precede = !matches!(row.head.form, Form::Elif | Form::Else | Form::Def);
            ordered.extend(
                std::iter::from_fn(|| floating.next_if(|(own, _)| may_precede && *own <= position)).map(|(_, row)| row),
            );
            ordered.push(row);
        }
        ordered.extend(floating.map(|(_, row)| row));
        ordered
    }

    /// Writes the loose text that stood before some of these rows, unless a header that it stood under is among them.
    fn place_loose_before(&mut self, rows: &[Row], indent: &str) {
        if self.loose.is_empty() && self.orphans.is_empty() {
            return;
        }
        let (lines, mut within) = (&self.source.lines, Vec::new());
        self.source.each_line(rows, &mut |line| within.push(line));
        let is_due = |loose: &mut Loose| {
            let (line, end) = (loose.line(), lines[loose.line()].parent.map_or(0, |parent| lines[parent].end));
            within.iter().any(|other| (line..end).contains(other))
                && !within.iter().any(|other| (other + 1..lines[*other].end).contains(&line))
        };
        let mut due: Vec<Loose> = self.loose.extract_if(.., is_due).collect();
        let orphans = match (self.source.line_of(&rows[0]), self.first_line(&rows[0])) {
            (Some(line), _) => self.orphans.take(Place::Above(line)),
            (None, Some(inner)) if rows[0].head.form != Form::Def => self.orphans.take_of_headers(self.source, inner),
            _ => Vec::new(),
        };
        due.extend(orphans.into_iter().map(Loose::Orphan));
        due.sort_by_key(Loose::line);
        due.into_iter().for_each(|loose| self.write_loose(loose, indent));
    }

    /// Statements from another function stand for the call that is gone, so its comments go above the first of them.
    fn place_orphans_before_inlined(&mut self, groups: &[&[&Row]], position: usize, indent: &str) {
        let line = |group: &&[&Row]| self.source.line_of(group[0]);
        let is_inlined = |group: &&[&Row]| line(group).is_some_and(|line| !self.own.contains(&line));
        if self.orphans.is_empty()
            || !is_inlined(&groups[position])
            || groups[..position].last().is_some_and(is_inlined)
        {
            return;
        }
        let Some(next) = groups[position..].iter().filter_map(line).find(|line| self.own.contains(line)) else {
            return;
        };
        for orphan in self.orphans.take(Place::Above(next)) {
            let is_above = |loose: &mut Loose| matches!(loose, Loose::Remarks(line) if *line == orphan.line);
            let remarks = self.loose.extract_if(.., is_above).next();
            remarks.into_iter().chain([Loose::Orphan(orphan)]).for_each(|loose| self.write_loose(loose, indent));
        }
    }

    fn write_orphans(&mut self, place: Place, indent: &str) {
        self.orphans.take(place).into_iter().for_each(|orphan| self.write_loose(Loose::Orphan(orphan), indent));
    }

    fn write_loose(&mut self, loose: Loose, indent: &str) {
        match loose {
            Loose::Statement(line) => self.copy(line, indent),
            Loose::Orphan(orphan) => {
                self.out.extend(orphan.comments.iter().flat_map(|comment| [indent, comment, self.line_end]));
            }
            Loose::Remarks(index) => {
                let line = &self.source.lines[index];
                // Blank lines set a statement apart from the one before it, which may be gone.
                let follows_header = self.out.len() == self.suite_start && line.parent != index.checked_sub(1);
                let is_apart = follows_header || self.out.ends_with(&self.line_end.repeat(2));
                let remarks: String =
                    lines(&line.remarks).skip_while(|text| is_apart && text.trim().is_empty()).collect();
                self.out += &reindent_comments(&remarks, &line.indent, indent);
            }
        }
    }

    /// Writes rows that one line spelt, or one new row.
    fn group(&mut self, rows: &[Row], indent: &str) -> Result<(), Declined> {
        let source = self.source;
        let Some(index) = source.line_of(&rows[0]) else {
            return self.print(rows, None, "", indent);
        };
        let line = &source.lines[index];
        let is_wide = self.width == Width::Statements;
        let is_rewritten =
            is_wide && (self.is_moved && !matches!(rows[0].head.form, Form::Raw(_)) || line.is_lone_remap());
        let is_copyable =
            || !is_wide || !is_rewritten && !source.lines[index..line.end].iter().any(Line::is_lone_remap);
        if !self.is_opened[index] && is_copyable() && line.rows.iter().copied().eq(rows) {
            self.copy(index, indent);
            return Ok(());
        }
        if line.is_python_branch {
            return Err(Declined::new(
                Code::LosesText,
                "Python chooses whether this branch runs, so an edit cannot be made in it",
                Some(line.placed.line_range()),
            ));
        }
        let merger = (self.width == Width::Parts).then(|| Merger::new(line.placed.line(), &line.rows));
        let has_own_body = |row: &Row| row.children().iter().all(|child| source.line_of(child) != Some(index));
        let is_first = !self.is_opened[index];
        let merged = match (&line.rows[..], rows) {
            _ if !is_first => None,
            ([old], [new]) if old.head == new.head && has_own_body(old) && !is_rewritten => {
                Some((line.placed.line().text().into(), Vec::new()))
            }
            ([old], [new])
                if has_own_body(old) && old.head.form == new.head.form || old.body.is_none() && new.body.is_none() =>
            {
                merger.as_ref().and_then(|merger| merger.merge_head(&old.head, &new.head))
            }
            (old, new) if line.end == index + 1 => {
                if let Some((text, replaced)) = merger.as_ref().and_then(|merger| merger.merge_rows(old, new)) {
                    self.write_line(index, &text, &replaced, indent);
                    return Ok(());
                }
                None
            }
            _ => None,
        };
        match merged {
            Some((text, replaced)) => {
                self.write_line(index, &text, &replaced, indent);
                self.body(&rows[0], indent)
            }
            None => {
                let code = line.placed.source().local_range(line.placed.source().span());
                if is_first {
                    self.write_comments(index, &[code], indent);
                }
                let after = if is_first {
                    line.placed.line().text()[code.end().into()..].trim_end_matches(['\r', '\n'])
                } else {
                    ""
                };
                self.print(rows, merger.as_ref(), after, indent)
            }
        }
    }

    /// Prints rows afresh. `after` is the comment that follows the first.
    fn print(&mut self, rows: &[Row], merger: Option<&Merger>, mut after: &str, indent: &str) -> Result<(), Declined> {
        for row in rows {
            let head = merger.map_or_else(|| render(&row.head), |merger| merger.render(&row.head, 0));
            self.out.extend([indent, &head, std::mem::take(&mut after), self.line_end]);
            self.body(row, indent)?;
        }
        Ok(())
    }

    fn body(&mut self, header: &Row, indent: &str) -> Result<(), Declined> {
        let (source, line) = (self.source, self.source.line_of(header));
        let opened = line.filter(|line| !std::mem::replace(&mut self.is_opened[*line], true));
        for child in opened.into_iter().flat_map(|line| source.children(line)) {
            self.loose.extend((!source.lines[child].remarks.is_empty()).then_some(Loose::Remarks(child)));
            self.loose.extend((!source.lines[child].is_ir).then_some(Loose::Statement(child)));
        }
        let inner = format!("{indent}{}", line.and_then(|line| source.indent_step(line)).unwrap_or(&self.step));
        let before = self.out.len();
        self.suite_start = if header.body.is_some() { before } else { 0 };
        // New rows may rely on the statements that open a suite, such as `cls = Module`.
        let opening = opened.into_iter().flat_map(|line| source.children(line));
        for child in opening.take_while(|child| !source.lines[*child].is_ir) {
            let due: Vec<Loose> = self.loose.extract_if(.., |loose| loose.line() == child).collect();
            due.into_iter().for_each(|loose| self.write_loose(loose, &inner));
        }
        self.suite(header.children(), &inner)?;
        let mut left: Vec<Loose> =
            self.loose.extract_if(.., |loose| line.is_some() && source.lines[loose.line()].parent == line).collect();
        left.extend(line.into_iter().flat_map(|line| self.orphans.take(Place::EndOfBody(line))).map(Loose::Orphan));
        left.sort_by_key(Loose::line);
        let has_statement = self.out.len() > before || left.iter().any(|loose| matches!(loose, Loose::Statement(_)));
        let is_blank = |loose: &Loose| matches!(loose, Loose::Remarks(line) if source.lines[*line].remarks.trim().is_empty() && source.lines[*line].is_ir);
        left.into_iter().filter(|loose| !is_blank(loose)).for_each(|loose| self.write_loose(loose, &inner));
        if header.body.is_some() && !has_statement {
            self.out.extend([&inner, "pass", self.line_end]);
        }
        Ok(())
    }

    /// Writes what stands above a line, and there too the comments in the parts of it that are replaced.
    fn write_comments(&mut self, index: usize, replaced: &[TextRange], indent: &str) {
        let line = &self.source.lines[index];
        if !std::mem::replace(&mut self.is_placed[index], true) {
            self.out += &reindent_comments(&line.lead, &line.indent, indent);
        }
        let text = line.placed.line();
        for comment in text
            .source(TextSize::new(0))
            .comments()
            .filter(|comment| replaced.iter().any(|range| range.contains_range(*comment)))
        {
            self.out.extend([indent, &text.text()[comment], self.line_end]);
        }
    }

    fn write_line(&mut self, index: usize, text: &str, replaced: &[TextRange], indent: &str) {
        self.write_comments(index, replaced, indent);
        self.out.extend([indent, &reindent_code(text, &self.source.lines[index].indent, indent)]);
        if !text.ends_with(['\r', '\n']) {
            self.out += self.line_end;
        }
    }

    /// Copies a line with all that is under it.
    fn copy(&mut self, index: usize, indent: &str) {
        let (lines, outer) = (&self.source.lines, &self.source.lines[index].indent);
        for (inner, line) in lines.iter().enumerate().take(lines[index].end).skip(index) {
            if inner > index {
                self.out += &reindent_comments(&line.remarks, outer, indent);
            }
            let deeper = line.indent.strip_prefix(outer.as_str()).unwrap_or(&line.indent);
            self.write_line(inner, line.placed.line().text(), &[], &format!("{indent}{deeper}"));
        }
        self.is_opened[index] = true;
    }
}
