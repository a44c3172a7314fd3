//! Finds the Relax bindings that a range of the text selects, and transforms them.

use rustc_hash::FxHashSet;

use super::Declined;
use super::steps::transform;
use crate::analysis::bindings::inner_seqs;
use crate::ir::relax::{Binding, Seq};
use crate::ir::{Definition, LineId};
use crate::passes::{Local, Selection};
use crate::text::{TextEdit, TextRange, TextSize};
use crate::workspace::{Analysis, Lowered};

/// The bindings of the statements that a range touches, if those are all in one block. A statement with a suite
/// counts only where its first line is touched.
pub fn select<'a>(analysis: &Analysis, lowered: &'a Lowered, range: TextRange) -> Option<Selection<'a>> {
    let text = analysis.document.slice(range);
    let start = range.start() + TextSize::of(&text[..text.len() - text.trim_start().len()]);
    let trimmed = if text.trim().is_empty() {
        TextRange::empty(range.start())
    } else {
        TextRange::at(start, TextSize::of(text.trim()))
    };
    let member = &lowered.members[lowered.member_at(trimmed.start())?];
    let Definition::Relax(function) = member.unit.definition()? else { return None };
    let starts = || member.unit.lines.iter().map(|(line, offset)| (*line, member.range.start() + *offset));
    // A cursor in the indentation belongs to its own line.
    let line_end = analysis.document.line_at(trimmed.start()).end();
    let first = starts().map(|(_, start)| start).filter(|start| *start < line_end).max()?;
    let touched = first..=trimmed.end().max(first);
    let lines: FxHashSet<LineId> =
        starts().filter(|(_, start)| touched.contains(start)).map(|(line, _)| line).collect();
    let (bindings, in_dataflow) = consecutive(&function.body, &lines)?;
    let covers_statement = trimmed.start() <= first && trimmed.end() > first || lines.len() > 1;
    Some(Selection { function, bindings, in_dataflow, is_range: covers_statement })
}

fn consecutive<'a>(seq: &'a Seq, lines: &FxHashSet<LineId>) -> Option<(&'a [Binding], bool)> {
    let is_selected = |binding: &Binding| binding.origin.line.is_some_and(|line| lines.contains(&line));
    let mut found = seq.blocks.iter().filter_map(|block| {
        let first = block.bindings.iter().position(is_selected)?;
        let count = block.bindings[first..].iter().take_while(|binding| is_selected(binding)).count();
        Some((&block.bindings[first..first + count], block.is_dataflow()))
    });
    match found.next() {
        Some(only) => found.next().is_none().then_some(only),
        None => {
            seq.bindings().flat_map(|binding| inner_seqs(&binding.value)).find_map(|inner| consecutive(inner, lines))
        }
    }
}

pub fn run_on_selection(
    analysis: &Analysis,
    site: usize,
    local: &Local,
    range: TextRange,
) -> Result<Vec<TextEdit>, Declined> {
    transform(analysis, site, |lowered| {
        let (module, selection) = (lowered.module(), select(analysis, lowered, range));
        let selection = selection.filter(|selection| (local.offer)(&module, selection).is_some());
        let selection = selection.ok_or_else(|| {
            Declined::new("this depends on the values of Python constants, which an edit keeps symbolic", Some(range))
        })?;
        local.run(&module, &selection).map_err(|refusal| Declined::of(refusal, Some(lowered)))
    })
}
