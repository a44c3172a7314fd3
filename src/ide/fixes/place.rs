//! The text around a fix: its line, its layout, and the aliases that can be used there.

use smol_str::SmolStr;

use crate::frontend::{Namespace, Value};
use crate::ide::cursor::Cursor;
use crate::ide::mentions::line_at;
use crate::syntax::Placed;
use crate::text::{TextEdit, TextRange, TextSize};
use crate::workspace::Analysis;

pub fn line(analysis: &Analysis, offset: TextSize) -> Option<Placed<'_>> {
    line_at(analysis.outline.sites[analysis.site_at(offset)?].suite(), offset)
}

/// The line that another is indented under.
pub fn parent<'a>(analysis: &'a Analysis, child: Placed) -> Option<Placed<'a>> {
    let (mut suite, mut above) = (analysis.outline.sites[analysis.site_at(child.start())?].suite(), None);
    loop {
        let placed = suite.find(|placed| child.start() < placed.end())?;
        if placed.start() == child.start() {
            return above;
        }
        (suite, above) = (placed.body(), Some(placed));
    }
}

pub fn indentation(analysis: &Analysis, placed: Placed) -> TextRange {
    TextRange::new(analysis.document.line_at(placed.start()).start(), placed.start())
}

pub fn terminator(placed: Placed<'_>) -> &str {
    let text = placed.line().text();
    &text[text.trim_end_matches(['\r', '\n']).len()..]
}

pub fn insertion(offset: TextSize, text: String) -> TextEdit {
    TextEdit { range: TextRange::empty(offset), text }
}

/// A name for the namespace that no local hides, preferably one that the line already uses.
pub fn alias(cursor: &Cursor, namespace: Namespace) -> Option<SmolStr> {
    let env = cursor.env();
    env.names()
        .filter(|name| matches!(env.get(name), Some(Value::Namespace(found)) if found == namespace))
        .filter(|name| {
            let mut locals = cursor.locals.iter().filter(|(local, _)| local == *name);
            locals.all(|(_, value)| matches!(value, Value::Namespace(found) if *found == namespace))
        })
        .min_by_key(|name| (!cursor.source.words().any(|word| word == name.as_str()), name.len(), *name))
        .cloned()
}
