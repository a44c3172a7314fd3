//! Removes one pure binding that nothing uses.

use super::{Fix, place};
use crate::ir::relax::{Binding, Expr, Seq};
use crate::ir::walk::uses_var;
use crate::ir::{Definition, LineId};
use crate::passes;
use crate::syntax::Placed;
use crate::syntax::ast::{ExprKind, StatementKind};
use crate::text::{TextEdit, TextRange, TextSize, find_word};
use crate::workspace::{Analysis, Lowered, Member};

pub fn removal(analysis: &Analysis, offset: TextSize) -> Option<Fix> {
    let lowered = &analysis.definitions[analysis.site_at(offset)?];
    let member = &lowered.members[lowered.member_at(offset)?];
    let placed = place::line(analysis, offset)?;
    let name = bound_name(placed)?;
    // This rules out nearly every line cheaply, and sees uses in code that Python skips in this configuration.
    let rest = analysis.document.slice(TextRange::new(placed.end().min(member.range.end()), member.range.end()));
    if find_word(&rest, name).next().is_some() || !is_dead(lowered, member, placed, name)? {
        return None;
    }
    place::parent(analysis, placed)?.body().nth(1)?;
    let (indentation, text) = (place::indentation(analysis, placed), placed.line().text());
    let (indent, terminator) = (analysis.document.slice(indentation), place::terminator(placed));
    let comments = placed.source().comments().flat_map(|comment| [&*indent, &text[comment], terminator]);
    let edit = TextEdit { range: indentation.cover(placed.line_range()), text: comments.collect() };
    Some(Fix::new(format!("Remove the unused binding `{name}`"), vec![edit]))
}

/// The one name that a line binds, if it does nothing else.
fn bound_name(placed: Placed<'_>) -> Option<&str> {
    let syntax = placed.line().syntax().ok()?;
    let ([statement], None) = (&syntax.statements[..], &syntax.header) else { return None };
    let target = match &statement.kind {
        StatementKind::Assign { targets, .. } if targets.len() == 1 => targets.first()?,
        StatementKind::Annotated { target, .. } => target,
        _ => return None,
    };
    matches!(target.kind, ExprKind::Name).then(|| placed.source().text(target.span))
}

/// Whether all that the line binds, nested calls included, is unused and has no effect.
fn is_dead(lowered: &Lowered, member: &Member, placed: Placed, name: &str) -> Option<bool> {
    let Definition::Relax(function) = member.unit.definition()? else { return None };
    let start = placed.start().checked_sub(member.range.start())?;
    let (line, _) = member.unit.lines.iter().find(|(_, at)| *at == start)?;
    let mut bindings = Vec::new();
    bindings_on(&function.body, *line, &mut bindings);
    let (_, unused) = passes::unused_bindings(&lowered.module(), function)?;
    let bound = &bindings.last()?.var;
    Some(
        bound.name == name
            && bindings.iter().all(|binding| unused.contains(&binding.var))
            && !member.diagnostics().any(|found| found.is_error())
            && !uses_var(&function.body, |var| var == bound),
    )
}

fn bindings_on<'a>(seq: &'a Seq, line: LineId, found: &mut Vec<&'a Binding>) {
    for binding in seq.bindings() {
        match &binding.value {
            _ if binding.origin.line == Some(line) => found.push(binding),
            Expr::Func(inner) => bindings_on(&inner.body, line, found),
            Expr::If(branch) => {
                bindings_on(&branch.then, line, found);
                bindings_on(&branch.otherwise.value, line, found);
            }
            _ => {}
        }
    }
}
