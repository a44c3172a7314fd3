//! What can be folded, and how a selection grows.

use super::mentions::before;
use crate::syntax::ast::Span;
use crate::syntax::{Source, is_keyword};
use crate::text::{TextRange, TextSize, is_word};
use crate::workspace::Analysis;

/// From the last line of each header to the end of what stands under it. An editor that is given any folds stops
/// folding by indentation, so a file with TVMScript gets those of its Python too.
pub fn folds(analysis: &Analysis) -> Option<Vec<TextRange>> {
    analysis.outline.sites.first()?;
    let mut found = Vec::new();
    analysis.document.tree().top().for_each_nested(&mut |placed| {
        if !placed.body().is_empty() {
            let [start, end] = [placed.line_range().end(), placed.end()].map(|end| last_line(analysis, end));
            found.push(TextRange::new(start, end));
        }
    });
    Some(found)
}

/// The start of the physical line that ends here.
fn last_line(analysis: &Analysis, end: TextSize) -> TextSize {
    analysis.document.line_at(end - TextSize::new(1)).start()
}

/// Ever larger pieces of the definition around an offset, each inside the next.
pub fn selections(analysis: &Analysis, offset: TextSize) -> Vec<TextRange> {
    let Some(site) = analysis.site_at(offset).map(|site| &analysis.outline.sites[site]) else { return Vec::new() };
    let (mut found, mut suite) = (vec![site.range], site.suite());
    while let Some(placed) = suite.find(|placed| offset < placed.end()).filter(|placed| placed.start() <= offset) {
        let source = placed.source();
        if !placed.body().is_empty() {
            found.push(TextRange::new(placed.start(), placed.end()));
        }
        if offset < placed.line_range().end() && !source.is_empty() {
            found.push(source.range(source.span()));
            found.extend(in_line(&source, offset).into_iter().rev());
        }
        suite = placed.body();
    }
    found.retain(|range| range.contains_inclusive(offset));
    found.dedup_by(|inner, outer| inner == outer || !outer.contains_range(*inner));
    found.reverse();
    found
}

/// The token, then each item of a bracket and each bracket with the dotted name before it, the innermost first.
fn in_line(source: &Source, offset: TextSize) -> Vec<TextRange> {
    let (mut found, mut open) = (Vec::new(), Vec::<(u32, u32)>::new());
    let mut add = |first, last| found.extend((first <= last).then(|| source.range(Span { first, last })));
    for (word, token) in source.words().zip(0..) {
        match (word, open.last_mut()) {
            ("(" | "[" | "{", _) => open.push((token, token + 1)),
            (",", Some((_, item))) => add(std::mem::replace(item, token + 1), token - 1),
            (")" | "]" | "}", Some(&mut (mut first, item))) => {
                open.pop();
                add(item, token - 1);
                let is_path = |word: &str| word == "." || word.ends_with(is_word) && !is_keyword(word);
                while is_path(before(source, first, 1)) {
                    first -= 1;
                }
                add(first, token);
            }
            _ if word.ends_with(|last| is_word(last) || matches!(last, '"' | '\'')) => add(token, token),
            _ => {}
        }
    }
    found.retain(|range| range.contains(offset));
    found
}
