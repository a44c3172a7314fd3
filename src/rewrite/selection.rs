//! Finds the Relax bindings, the kernel or the index that a range of the text selects, and transforms them.

use rustc_hash::FxHashSet;

use super::Declined;
use super::constants::{Gate, Goal};
use super::steps::{run_pass, transform};
use crate::graph::bindings::inner_seqs;
use crate::ir::invocation::Invocation;
use crate::ir::relax::{Binding, Seq};
use crate::ir::tir::PrimFunc;
use crate::ir::{Definition, LineId, Module};
use crate::passes::{Local, Nearness, Pass, Selection, simplify_at};
use crate::text::{TextEdit, TextRange, TextSize};
use crate::validate::gate::{self, Results};
use crate::validate::{Code, Refusal};
use crate::workspace::{Analysis, Lowered, Member};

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

/// The kernel at an offset with only the index or the statement there simplified, and which of the two it is.
pub fn simplified_at(analysis: &Analysis, member: &Member, offset: TextSize) -> Option<(PrimFunc, &'static str)> {
    let Definition::Prim(kernel) = member.unit.definition()? else { return None };
    let line = analysis.document.line_at(offset);
    simplify_at(kernel, &|origin| match member.locate(origin) {
        Some(range) if range.contains_inclusive(offset) => Nearness::AroundIt,
        Some(range) if range.start() < line.end() && line.start() < range.end() => Nearness::OnItsLine,
        _ => Nearness::Elsewhere,
    })
}

pub fn run_simplify_at(analysis: &Analysis, site: usize, offset: TextSize) -> Result<Vec<TextEdit>, Declined> {
    change_member(analysis, site, offset, |member, _| {
        let Some((kernel, _)) = simplified_at(analysis, member, offset) else { return Ok(None) };
        let new = Definition::Prim(kernel.into());
        gate::pass_keeps_results(&alone(member.unit.definition()), &alone(Some(&new)), Results::Kept)?;
        Ok(Some(new))
    })
}

/// Runs a pass on the kernel at an offset alone, so that the others need not be ready for it.
pub fn run_on_kernel(
    analysis: &Analysis,
    site: usize,
    pass: &Pass,
    offset: TextSize,
) -> Result<Vec<TextEdit>, Declined> {
    let call = Invocation { name: pass.name.into(), positional: Vec::new(), keywords: Vec::new() };
    change_member(analysis, site, offset, |member, gate| {
        Ok(run_pass(pass, &alone(member.unit.definition()), &call, gate)?.functions.pop())
    })
}

fn alone(function: Option<&Definition>) -> Module {
    Module { functions: function.cloned().into_iter().collect(), ..Module::default() }
}

fn change_member(
    analysis: &Analysis,
    site: usize,
    offset: TextSize,
    change: impl Fn(&Member, Gate) -> Result<Option<Definition>, Refusal>,
) -> Result<Vec<TextEdit>, Declined> {
    transform(analysis, site, Goal::General, &|lowered, gate| {
        let mut module = lowered.module();
        if let Some(index) = lowered.member_at(offset)
            && let Some(new) =
                change(&lowered.members[index], gate).map_err(|refusal| Declined::of(refusal, Some(lowered)))?
            && let Some(old) = module.functions.iter_mut().find(|old| old.name() == new.name())
        {
            *old = new;
        }
        Ok(module)
    })
}

pub fn run_on_selection(
    analysis: &Analysis,
    site: usize,
    local: &Local,
    range: TextRange,
) -> Result<Vec<TextEdit>, Declined> {
    transform(analysis, site, Goal::General, &|lowered, _| {
        let (module, selection) = (lowered.module(), select(analysis, lowered, range));
        let selection = selection.filter(|selection| (local.offer)(&module, selection).is_some());
        let selection = selection.ok_or_else(|| {
            Declined::new(
                Code::NotApplicable,
                "this depends on a Python value that may change, and that no `assert` can state",
                Some(range),
            )
        })?;
        local.run(&module, &selection).map_err(|refusal| Declined::of(refusal, Some(lowered)))
    })
}
