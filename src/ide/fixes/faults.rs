//! Mends a fault in the IR, and writes the difference.

use super::Fix;
use crate::diagnostic::Diagnostic;
use crate::frontend::Symbolic;
use crate::ir::Definition;
use crate::rewrite;
use crate::warnings::{self, Fault};
use crate::workspace::Analysis;

pub fn mend(analysis: &Analysis, diagnostic: &Diagnostic) -> Option<Fix> {
    let site = analysis.site_at(diagnostic.range.start())?;
    let index = analysis.definitions[site].member_at(diagnostic.range.start())?;
    let assumptions = rewrite::assumptions(analysis, site, Symbolic::Numbers);
    let lowered = analysis.symbolic(site, &assumptions);
    let member = &lowered.members[index];
    let function = member.unit.definition()?;
    let line = analysis.document.line_at(diagnostic.range.start());
    let is_reported = |fault: &Fault| {
        let is_here = member.locate(fault.origin).is_some_and(|own| own.intersect(line).is_some());
        fault.rule == diagnostic.rule
            && fault.message == diagnostic.message
            && (is_here || fault.origin == function.origin())
    };
    let fault = warnings::of(function, analysis.dialect).into_iter().find(is_reported).or_else(|| {
        let Definition::Prim(kernel) = function else { return None };
        warnings::slow_to_find(kernel).into_iter().find(is_reported)
    })?;
    let (title, mended) = warnings::mended(function, &fault, analysis.dialect)?;
    let module = lowered.module();
    let functions = module.functions.iter().map(|own| if own.is(function) { &mended } else { own }).cloned().collect();
    Some(Fix::new(
        title,
        rewrite::edits(analysis, site, &lowered, &module.with_functions(functions), &assumptions).ok()?,
    ))
}
