//! Finds the text that spells one side of a mismatch. Literals and types have no origin of their own, so the line
//! is printed with the path marked, and the way to the mark is then taken in the source.

use super::merge::pair;
use super::{habits, written};
use crate::ir::Module;
use crate::ir::equal::Side;
use crate::print::{Form, Names, Printer, deepest_mark};
use crate::text::TextRange;
use crate::workspace::{Analysis, Member};

/// `module` is the definition at `site`, whose functions are `members`, perhaps under other names and attributes.
pub fn locate(analysis: &Analysis, site: usize, members: &[Member], module: &Module, side: &Side) -> Option<TextRange> {
    let (member, node) = members.iter().find_map(|member| Some((member, member.locate(side.origin)?)))?;
    let exact = || {
        let mut placed = None;
        analysis.outline.sites[site].suite().for_each_nested(&mut |line| {
            placed = placed.or(Some(line).filter(|line| line.line_range().contains_range(node)));
        });
        let (placed, mut names) = (placed?, Names::default());
        let style = habits::style(analysis, site, &placed.source().words().collect::<Vec<_>>());
        let mut printer = Printer::new(&style, &mut names);
        printer.follow(module, &side.path);
        let function = module.functions.iter().find(|function| member.locate(function.origin()).is_some())?;
        let rows = printer.definition(function);
        let (row, position) = deepest_mark(&rows, side.origin.line)?;
        let statements = written::statements(placed.line());
        let (mut written, mut doc) = (statements.first().filter(|_| statements.len() == 1)?, &row.head);
        for index in position {
            // A callee may be spelt another way, as in `cls.f` or `T.serial`.
            let by_position = || {
                written
                    .parts
                    .get(index)
                    .filter(|_| written.form == doc.form && (index == 0 || written.parts.len() == doc.parts.len()))
            };
            let part = pair(written, doc).map_or_else(by_position, |parts| parts[index]);
            let Some(part) = part.filter(|part| part.form != Form::Absent) else { break };
            (written, doc) = (part, &doc.parts[index]);
        }
        Some(written.range + placed.start())
    };
    Some(exact().filter(|exact| !exact.contains_range(node)).unwrap_or(node))
}
