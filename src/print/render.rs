//! Writes documents as text.

use super::doc::{Doc, Form, Row};
use crate::syntax::ast::BinaryOp;

/// Binds tighter than any operator.
const ATOM: u8 = 20;

/// Text to use in place of a node, with how tightly it binds.
pub type Splice<'a> = &'a dyn Fn(&Doc) -> Option<(&'a str, u8)>;

pub fn render(doc: &Doc) -> String {
    render_with(doc, 0, &|_| None)
}

/// Renders a node where operators looser than `tightness` need parentheses.
pub fn render_with<'a>(doc: &Doc, tightness: u8, splice: Splice<'a>) -> String {
    let mut writer = Writer { out: String::new(), splice, underline: Underline(None), found: None };
    writer.doc(doc, tightness);
    writer.out
}

/// The node to underline, if any.
#[derive(Clone, Copy)]
pub struct Underline<'a>(pub Option<&'a Doc>);

pub fn render_rows(rows: &[Row], depth: usize, underline: Underline, out: &mut String) {
    for (index, row) in rows.iter().enumerate() {
        let follows_function = index > 0 && rows[index - 1].head.form == Form::Def;
        if follows_function || index > 0 && depth > 0 && row.head.form == Form::Decorator {
            out.push('\n');
        }
        out.extend(std::iter::repeat_n("    ", depth));
        let mut writer = Writer { out: std::mem::take(out), splice: &|_| None, underline, found: None };
        writer.doc(&row.head, 0);
        *out = writer.out + "\n";
        if let Some(found) = writer.found {
            let line_start = out[..found.start].rfind('\n').map_or(0, |end| end + 1);
            let (before, width) = (out[line_start..found.start].chars().count(), out[found].chars().count());
            out.extend([" ".repeat(before), "^".repeat(width), "\n".into()]);
        }
        match &row.body {
            Some(body) if body.is_empty() => {
                render_rows(&[Doc::atom("pass").row(Default::default())], depth + 1, underline, out)
            }
            Some(body) => render_rows(body, depth + 1, underline, out),
            None => {}
        }
    }
}

impl Form {
    /// How tightly it binds, on the scale of [`BinaryOp::precedence`].
    pub fn precedence(&self) -> u8 {
        match self {
            Form::Binary(op) => op.precedence(),
            Form::Unary(op) => op.precedence(),
            Form::Atom(text) if text.starts_with('-') => crate::syntax::ast::UnaryOp::Minus.precedence(),
            Form::Raw(_) | Form::Lambda => 1,
            _ => ATOM,
        }
    }

    /// How tightly the part at `index` must bind to need no parentheses.
    pub fn tightness(&self, index: usize) -> u8 {
        match self {
            Form::Binary(op) if op.is_comparison() || *op == BinaryOp::Pow => op.precedence() + 1,
            Form::Binary(op) => op.precedence() + u8::from(index > 0),
            Form::Unary(op) => op.precedence(),
            Form::Call | Form::Index | Form::Attribute(_) if index == 0 => ATOM,
            _ => 0,
        }
    }
}

struct Writer<'a> {
    out: String,
    splice: Splice<'a>,
    underline: Underline<'a>,
    /// Where it was written.
    found: Option<std::ops::Range<usize>>,
}

impl Writer<'_> {
    fn doc(&mut self, doc: &Doc, tightness: u8) {
        let spliced = (self.splice)(doc);
        let wraps = spliced.map_or(doc.form.precedence(), |(_, precedence)| precedence) < tightness;
        self.out.extend(wraps.then_some('('));
        let start = self.out.len();
        match spliced {
            Some((text, _)) => self.out.push_str(text),
            None => self.form(doc),
        }
        if self.underline.0.is_some_and(|target| std::ptr::eq(target, doc)) {
            self.found = Some(start..self.out.len());
        }
        self.out.extend(wraps.then_some(')'));
    }

    /// Writes each part that is present between its own pair of texts.
    fn around(&mut self, doc: &Doc, texts: &[(&str, &str)]) {
        for (index, (part, (before, after))) in doc.parts.iter().zip(texts).enumerate() {
            if part.form != Form::Absent {
                self.out.push_str(before);
                self.doc(part, doc.form.tightness(index));
                self.out.push_str(after);
            }
        }
    }

    fn list(&mut self, open: &str, items: &[Doc], close: &str) {
        self.out.push_str(open);
        for (index, item) in items.iter().enumerate() {
            self.out.push_str(if index > 0 { ", " } else { "" });
            self.doc(item, 0);
        }
        self.out.push_str(close);
    }

    fn header(&mut self, doc: &Doc, texts: &[(&str, &str)]) {
        self.around(doc, texts);
        self.out.push(':');
    }

    fn form(&mut self, doc: &Doc) {
        let parts = &doc.parts[..];
        match &doc.form {
            Form::Atom(text) | Form::Raw(text) => self.out.push_str(text),
            Form::Absent => {}
            Form::Call | Form::Index => {
                self.around(doc, &[("", "")]);
                match &doc.form {
                    Form::Call => self.list("(", &parts[1..], ")"),
                    _ => self.list(if parts.len() == 1 { "[()" } else { "[" }, &parts[1..], "]"),
                }
            }
            Form::Keyword(name) => self.around(doc, &[(&format!("{name}="), "")]),
            Form::Slice => self.around(doc, &[("", ":"), ("", ""), (":", "")]),
            Form::Attribute(name) => self.around(doc, &[("", &format!(".{name}"))]),
            Form::Tuple => self.list("(", parts, if parts.len() == 1 { ",)" } else { ")" }),
            Form::Targets => self.list("", parts, ""),
            Form::List => self.list("[", parts, "]"),
            Form::Dict => self.list("{", parts, "}"),
            Form::Parameters => self.list("(", parts, ")"),
            Form::Entry => self.around(doc, &[("", ""), (": ", "")]),
            Form::Binary(op) => self.around(doc, &[("", " "), (&format!("{} ", op.symbol()), "")]),
            Form::Unary(op) => self.around(doc, &[(op.symbol(), "")]),
            Form::Lambda => self.around(doc, &[("lambda ", ""), (": ", "")]),
            Form::Quoted => self.out.push_str(&render(&Doc::string(&render(&parts[0])))),
            Form::Assign => self.around(doc, &[("", ""), (": ", ""), (" = ", "")]),
            Form::Return => self.around(doc, &[("return ", "")]),
            Form::Assert => self.around(doc, &[("assert ", ""), (", ", "")]),
            Form::For => self.header(doc, &[("for ", ""), (" in ", "")]),
            Form::With => self.header(doc, &[("with ", ""), (" as ", "")]),
            Form::If => self.header(doc, &[("if ", "")]),
            Form::Elif => self.header(doc, &[("elif ", "")]),
            Form::Else => self.out.push_str("else:"),
            Form::While => self.header(doc, &[("while ", "")]),
            Form::Decorator => self.around(doc, &[("@", "")]),
            Form::Def => self.header(doc, &[("def ", ""), ("", ""), (" -> ", "")]),
            Form::Class => self.header(doc, &[("class ", "")]),
            Form::Comment(text) => self.out.push_str(&format!("# {text}")),
        }
    }
}
