//! Collects the edits of a migration, and what it cannot convert.

use super::Leftover;
use super::imports::Imports;
use crate::dialect::{Dialect, Version};
use crate::syntax::ast::{Argument, ArgumentKind, Expr, ExprKind, Span};
use crate::syntax::{Placed, Source};
use crate::text::{TextEdit, TextRange, TextSize, apply_edits, lines, settled};
use crate::workspace::Analysis;

pub struct Edit {
    edit: TextEdit,
    /// The logical line that calls for it.
    pub statement: TextRange,
    /// It renames the key of an attribute.
    pub is_key: bool,
}

pub struct Editor<'a> {
    pub analysis: &'a Analysis,
    pub version: Version,
    pub to: Dialect,
    pub imports: Imports,
    pub statement: TextRange,
    /// In the order of their statements.
    edits: Vec<Edit>,
    /// Those made after their statements were passed, which replace any inside them.
    late: Vec<Edit>,
    pub has_new_table: bool,
    pub leftovers: Vec<Leftover>,
    /// Places whose IR is meant to change, so that their definitions cannot be compared with the old ones.
    pub reshaped: Vec<TextSize>,
}

/// A call, with the text that it stands in.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub source: Source<'a>,
    pub span: Span,
    pub callee: &'a Expr,
    pub arguments: &'a [Argument],
}

impl<'a> Call<'a> {
    pub fn of(source: Source<'a>, expr: &'a Expr) -> Option<Call<'a>> {
        let ExprKind::Call(callee, arguments) = &expr.kind else { return None };
        Some(Call { source, span: expr.span, callee, arguments })
    }

    pub fn keyword(&self, argument: &Argument) -> Option<&'a str> {
        if let ArgumentKind::Keyword(name) = argument.kind { Some(self.source.token(name)) } else { None }
    }

    /// The index of the argument for a parameter.
    pub fn find(&self, position: usize, keyword: &str) -> Option<usize> {
        let is_positional =
            self.arguments.get(position).is_some_and(|found| matches!(found.kind, ArgumentKind::Positional));
        if is_positional {
            Some(position)
        } else {
            self.arguments.iter().position(|found| self.keyword(found) == Some(keyword))
        }
    }

    pub fn get(&self, position: usize, keyword: &str) -> Option<&'a Expr> {
        Some(&self.arguments[self.find(position, keyword)?].value)
    }

    pub fn named(&self, keyword: &str) -> Option<usize> {
        self.find(usize::MAX, keyword)
    }

    /// Of an argument with its keyword.
    pub fn argument_range(&self, index: usize) -> TextRange {
        let Argument { kind, value } = &self.arguments[index];
        self.source.range(if let ArgumentKind::Keyword(first) = *kind {
            Span { first, ..value.span }
        } else {
            value.span
        })
    }
}

/// The text of a plain string literal.
pub fn literal<'a>(source: &Source<'a>, expr: &Expr) -> Option<&'a str> {
    let text = source.text(expr.span);
    (matches!(expr.kind, ExprKind::Str) && text.starts_with(['"', '\''])).then(|| text.trim_matches(['"', '\'']))
}

impl<'a> Editor<'a> {
    pub fn new(analysis: &'a Analysis, version: Version) -> Editor<'a> {
        Editor {
            analysis,
            version,
            to: Dialect::of(version),
            imports: Imports::of(analysis),
            statement: TextRange::default(),
            edits: Vec::new(),
            late: Vec::new(),
            has_new_table: false,
            leftovers: Vec::new(),
            reshaped: Vec::new(),
        }
    }

    pub fn replace(&mut self, range: TextRange, text: impl Into<String>) {
        self.edits.push(Edit { edit: TextEdit { range, text: text.into() }, statement: self.statement, is_key: false });
    }

    pub fn replace_key(&mut self, range: TextRange, text: impl Into<String>) {
        self.edits.push(Edit { edit: TextEdit { range, text: text.into() }, statement: self.statement, is_key: true });
    }

    pub fn insert(&mut self, offset: TextSize, text: impl Into<String>) {
        self.replace(TextRange::empty(offset), text);
    }

    pub fn wrap(&mut self, range: TextRange, before: &str, after: &str) {
        self.insert(range.start(), before);
        self.insert(range.end(), after);
    }

    /// Gives a dotted path another last name.
    pub fn rename(&mut self, source: &Source, path: &Expr, name: &str) {
        self.replace(source.range(Span::of(path.span.last)), name);
    }

    pub fn leave(&mut self, range: TextRange, reason: impl Into<String>) {
        self.leftovers.push(Leftover { range, reason: reason.into() });
    }

    /// The text of an expression of the current statement, with the edits so far.
    pub fn converted(&self, source: &Source, expr: &Expr) -> String {
        self.converted_range(source.range(expr.span))
    }

    pub fn converted_range(&self, range: TextRange) -> String {
        let first = self.edits.partition_point(|edit| edit.statement.start() < self.statement.start());
        let own = self.edits[first..].iter().take_while(|edit| edit.statement == self.statement);
        let inside = own.filter(|edit| range.contains_range(edit.edit.range));
        let edits: Vec<_> =
            inside.map(|edit| TextEdit { range: edit.edit.range - range.start(), ..edit.edit.clone() }).collect();
        apply_edits(&self.analysis.document.slice(range), &settled(edits))
    }

    pub fn overwrite(&mut self, range: TextRange, text: String) {
        self.late.push(Edit { edit: TextEdit { range, text }, statement: self.statement, is_key: false });
    }

    /// Replaces some tokens. The comments among them move above the statement.
    pub fn rewrite(&mut self, source: &Source, range: TextRange, text: String) {
        let comments = source.comments().map(|comment| comment + source.offset);
        for comment in comments.filter(|comment| range.contains_range(*comment)).collect::<Vec<_>>() {
            let comment = self.analysis.document.slice(comment);
            if !text.contains(&*comment) {
                self.insert(self.statement.start(), format!("{comment}{}", self.new_line()));
            }
        }
        // An insertion at either end belongs to the text that goes.
        let first = self.edits.iter().rposition(|edit| edit.statement != self.statement).map_or(0, |last| last + 1);
        let is_replaced = |edit: &mut Edit| range.contains_range(edit.edit.range) && !edit.edit.text.starts_with('#');
        self.edits.extract_if(first.., is_replaced).for_each(drop);
        self.replace(range, text);
    }

    /// Replaces a statement that has nothing more to do. The note is left out where it would hide the next.
    pub fn retire(&mut self, source: &Source, statement: Span, note: &str) {
        let text = if statement.last == source.span().last { format!("pass  # {note}") } else { "pass".into() };
        self.rewrite(source, source.range(statement), text);
    }

    pub fn line_end(&self) -> &'static str {
        crate::rewrite::line_end(&self.analysis.document.slice(self.analysis.document.line_at(0.into())))
    }

    /// What starts another statement beside the current one.
    pub fn new_line(&self) -> String {
        let document = &self.analysis.document;
        let before =
            document.slice(TextRange::new(document.line_at(self.statement.start()).start(), self.statement.start()));
        format!("{}{}", self.line_end(), before.trim_start_matches('\u{feff}'))
    }

    pub fn remove_argument(&mut self, call: &Call, index: usize) {
        let own = call.argument_range(index);
        let range = match index.checked_sub(1) {
            Some(previous) => TextRange::new(call.argument_range(previous).end(), own.end()),
            None if call.arguments.len() > 1 => TextRange::new(own.start(), call.argument_range(1).start()),
            None => TextRange::new(own.start(), call.source.range(Span::of(call.span.last)).start()),
        };
        self.rewrite(&call.source, range, String::new());
    }

    /// Moves the lines under a header out to its own indentation.
    pub fn dedent(&mut self, header: Placed) {
        let document = &self.analysis.document;
        let indent =
            |line: Placed| document.slice(TextRange::new(document.line_at(line.start()).start(), line.start()));
        let Some(first) = header.body().next() else { return };
        let (outer, inner, mut strings) = (TextSize::of(&*indent(header)), indent(first), Vec::new());
        header.body().for_each_nested(&mut |line| {
            let source = line.source();
            let tokens = (0..=source.span().last).map(Span::of);
            strings.extend(tokens.filter(|token| source.text(*token).contains('\n')).map(|token| source.range(token)));
        });
        let mut offset = header.line_range().end();
        for line in lines(&document.slice(TextRange::new(offset, header.end()))) {
            if line.starts_with(&*inner) && !strings.iter().any(|string| string.contains(offset)) {
                self.replace(TextRange::new(offset + outer, offset + TextSize::of(&*inner).max(outer)), "");
            }
            offset += TextSize::of(line);
        }
    }

    pub fn edits(&self, is_wanted: impl Fn(&Edit) -> bool) -> Vec<TextEdit> {
        settled(
            self.late.iter().chain(&self.edits).filter(|edit| is_wanted(edit)).map(|edit| edit.edit.clone()).collect(),
        )
    }
}
