//! Prints a program with the place that an access path names underlined.

use super::render::{Underline, render_rows};
use super::{Doc, Names, Printer, Row, Style};
use crate::ir::equal::{self, Address, Mismatch, Same, Trail};
use crate::ir::{LineId, Module, Origin, Type};

/// What an access path can start from.
pub trait Root: Same {
    fn text(&self, printer: &mut Printer) -> String;
}

impl Root for Module {
    fn text(&self, printer: &mut Printer) -> String {
        printer.script(self)
    }
}

impl Root for Type {
    fn text(&self, printer: &mut Printer) -> String {
        let rows = [printer.ty(self).row(Origin::none())];
        printer.rendered(&rows)
    }
}

#[derive(Default)]
pub(super) struct Marks {
    trail: Trail,
    /// How much of the path leads to what was underlined.
    shown: usize,
}

impl Printer<'_> {
    /// Has the printer mark the nodes that are on this path. Returns whether the whole path exists.
    pub fn follow(&mut self, root: &impl Same, path: &str) -> bool {
        self.marks.trail = equal::follow(root, path);
        self.marks.trail.followed == path.len()
    }

    /// Marks the text of a node, if that is on the path.
    pub(super) fn marked<T: ?Sized + 'static>(&self, node: &T, mut doc: Doc) -> Doc {
        self.mark(node, &mut doc);
        doc
    }

    pub(super) fn mark<T: ?Sized + 'static>(&self, node: &T, doc: &mut Doc) {
        if let Some((_, length)) = self.marks.trail.nodes.iter().rfind(|(known, _)| *known == Address::of(node)) {
            doc.mark = doc.mark.max(*length as u32);
        }
    }

    pub(super) fn mark_row<T: ?Sized + 'static>(&self, node: &T, row: Option<&mut Row>) {
        row.into_iter().for_each(|row| self.mark(node, &mut row.head));
    }

    pub(super) fn rendered(&mut self, rows: &[Row]) -> String {
        let found = (!self.marks.trail.nodes.is_empty()).then(|| deepest_mark(rows, None)).flatten();
        let target = found.map(|(row, position)| position.iter().fold(&row.head, |doc, index| &doc.parts[*index]));
        self.marks.shown = target.map_or(0, |doc| doc.mark as usize);
        let mut text = String::new();
        render_rows(rows, 0, Underline(target), &mut text);
        text
    }
}

/// The row that shows most of the path, and the way from its head down to that part. With a line, only the rows
/// that stand for it count.
pub fn deepest_mark(rows: &[Row], line: Option<LineId>) -> Option<(&Row, Vec<usize>)> {
    /// A shared node is printed in several places; the one that is meant lies inside the other marks.
    type Score = (u32, usize);

    struct Search<'r> {
        line: Option<LineId>,
        position: Vec<usize>,
        best: Option<(Score, &'r Row, Vec<usize>)>,
    }

    impl<'r> Search<'r> {
        fn rows(&mut self, rows: &'r [Row], around: usize) {
            for row in rows {
                if self.line.is_none_or(|line| row.line == Some(line)) {
                    self.doc(row, &row.head, around);
                }
                self.rows(row.children(), around + usize::from(row.head.mark > 0));
            }
        }

        fn doc(&mut self, row: &'r Row, doc: &Doc, around: usize) {
            if doc.mark > 0 && self.best.as_ref().is_none_or(|(score, ..)| (doc.mark, around) > *score) {
                self.best = Some(((doc.mark, around), row, self.position.clone()));
            }
            for (index, part) in doc.parts.iter().enumerate() {
                self.position.push(index);
                self.doc(row, part, around + usize::from(doc.mark > 0));
                self.position.pop();
            }
        }
    }

    let mut search = Search { line, position: Vec::new(), best: None };
    search.rows(rows, 0);
    search.best.map(|(_, row, position)| (row, position))
}

/// The path, and the program with that place underlined. Also whether the whole path exists.
pub fn underlined(root: &impl Root, style: &Style, path: &str) -> (String, bool) {
    const HIDDEN: &str = "Note: The underlined object is the nearest visible parent of this path.\n";
    let mut names = Names::default();
    let mut printer = Printer::new(style, &mut names);
    let exists = printer.follow(root, path);
    let text = root.text(&mut printer);
    let note = if printer.marks.shown < path.len() { HIDDEN } else { "" };
    (format!("Access path: {path}\n{note}\n{}", text.trim_end()), exists)
}

/// Both programs, without sugar, each with its side of the mismatch underlined. The form is TVM's.
pub fn mismatch<T: Root>(sides: [(&T, &Style); 2], mismatch: &Mismatch) -> String {
    let paths = [&mismatch.left.path, &mismatch.right.path];
    let [left, right] = [0, 1].map(|side| {
        let (root, style) = sides[side];
        format!("{}:\n{}", paths[side], underlined(root, &Style { sugar: false, ..style.clone() }, paths[side]).0)
    });
    format!("StructuralEqual check failed, caused by lhs at {left}\nand rhs at {right}")
}

/// The text at a path, or of its nearest visible parent.
pub fn excerpt(module: &Module, style: &Style, path: &str) -> Option<String> {
    let mut names = Names::default();
    let mut printer = Printer::new(style, &mut names);
    printer.follow(module, path);
    let rows = printer.module_rows(module);
    let (row, position) = deepest_mark(&rows, None)?;
    Some(super::render(position.iter().fold(&row.head, |doc, index| &doc.parts[*index])))
}
