//! What hover says of a whole function or block.

use std::sync::Arc;

use super::hover::Hover;
use super::memory::{self, Compiled};
use super::mentions::line_at;
use super::references::declared_name;
use crate::diagnostic::Severity;
use crate::dialect::Dialect;
use crate::ir::tir::{Block, Clause, Param, PrimFunc, Range, Region, Stmt, StmtKind};
use crate::ir::walk::any_prim;
use crate::ir::{Definition, PrimExpr, PrimKind, Type};
use crate::kernel::cost::{self, Count, Term};
use crate::kernel::regions;
use crate::text::{TextRange, TextSize};
use crate::workspace::{Analysis, Member, member_statements};
use crate::{arith, print};

/// A signature that is longer gets a line for each parameter.
const SIGNATURE_WIDTH: usize = 80;

pub fn count(count: &Count) -> String {
    let factor = |factor: &PrimExpr| match factor.as_binary() {
        Some(_) => format!("({})", print::prim(factor)),
        None => print::prim(factor),
    };
    let term = |term: &Term| {
        let coefficient = (term.coefficient != 1 || term.factors.is_empty()).then(|| term.coefficient.to_string());
        coefficient.into_iter().chain(term.factors.iter().map(factor)).collect::<Vec<_>>().join(" * ")
    };
    if count.0.is_empty() { "0".into() } else { count.0.iter().map(term).collect::<Vec<_>>().join(" + ") }
}

pub fn has_error(member: &Member) -> bool {
    member.diagnostics().any(|found| found.rule.severity() == Severity::Error)
}

fn signature(name: &str, params: Vec<String>, ret: Option<String>) -> String {
    let ret = ret.map_or(String::new(), |ret| format!(" -> {ret}"));
    match format!("def {name}({}){ret}", params.join(", ")) {
        line if line.len() <= SIGNATURE_WIDTH || params.is_empty() => line,
        _ => format!("def {name}(\n    {},\n){ret}", params.join(",\n    ")),
    }
}

/// The code and the note for a function.
pub fn function(member: &Member, dialect: Dialect) -> Option<(String, String)> {
    match member.unit.definition()? {
        Definition::Relax(function) => {
            let params =
                function.params.iter().map(|param| format!("{}: {}", param.name, print::ty(&param.ty, dialect)));
            Some((signature(&function.name, params.collect(), Some(print::ty(&function.ret, dialect))), String::new()))
        }
        Definition::Prim(function) => Some(kernel(function, has_error(member))),
        Definition::Opaque(..) => None,
    }
}

fn kernel(kernel: &Arc<PrimFunc>, has_error: bool) -> (String, String) {
    let param = |param: &Param| match param {
        Param::Scalar(var) => format!("{}: {}", var.name, var.dtype()),
        Param::Buffer { buffer, .. } => format!("{}: {}", buffer.name, print::buffer_type(buffer)),
    };
    let ret =
        kernel.ret.as_ref().and_then(|ret| if let Type::Prim(dtype) = ret { Some(dtype.to_string()) } else { None });
    let mut lines = vec![signature(&kernel.name, kernel.params.iter().map(param).collect(), ret)];
    // A line with an error may be missing from the IR.
    if has_error {
        return (lines.concat(), String::new());
    }
    let cost = cost::cost(kernel);
    if let Some(cost) = &cost {
        let relation = if cost.is_upper_bound { "<=" } else { "=" };
        let totals =
            [("flops", &cost.flops), ("bytes_loaded", &cost.bytes_loaded), ("bytes_stored", &cost.bytes_stored)];
        lines.extend(totals.map(|(name, total)| format!("{name} {relation} {}", count(total))));
    }
    // A bare pointer stands for memory of any size.
    let has_pointer =
        kernel.params.iter().any(|param| matches!(param, Param::Scalar(var) if matches!(var.ty, Type::Pointer(_))));
    let size = cost::size_in_bytes(kernel.buffers()).filter(|_| !has_pointer);
    lines.extend(size.map(|size| format!("parameter_bytes = {}", count(&size))));
    let note = match cost {
        Some(cost) if cost.is_upper_bound => "Upper bounds for one run as written: some of the code may be skipped.",
        Some(_) => "Counts for one run as written, before any optimisation or caching.",
        None => "",
    };
    let Some(compiled) = Compiled::of(kernel) else { return (lines.join("\n"), note.into()) };
    lines.extend(compiled.launches().into_iter().flat_map(|(_, lines)| lines));
    let (innermost, method) = memory::described(&compiled.innermost());
    lines.extend(innermost);
    (lines.join("\n"), format!("{note}{method}").trim_start().into())
}

/// For the name in a function's `def`, or the line that opens a block.
pub fn of_header(analysis: &Analysis, offset: TextSize) -> Option<Hover> {
    let index = analysis.site_at(offset)?;
    let (site, lowered) = (&analysis.outline.sites[index], &analysis.definitions[index]);
    let (placed, index) = (line_at(site.suite(), offset)?, lowered.member_at(offset)?);
    let member = &lowered.members[index];
    match member.unit.definition()? {
        Definition::Prim(kernel) if placed.line().starts_with("with") => {
            block(member, kernel, placed.line_range()).filter(|hover| hover.range.contains_inclusive(offset))
        }
        _ => {
            let range =
                declared_name(member_statements(site).get(index)?).filter(|name| name.contains_inclusive(offset))?;
            function(member, analysis.dialect).map(|(code, note)| Hover { range, code, note })
        }
    }
}

/// The one block that a line opens. The outermost has no regions to show.
fn block_on(member: &Member, kernel: &PrimFunc, line: TextRange) -> Option<(TextRange, Stmt)> {
    let mut found = Vec::new();
    for stmt in kernel.body.iter().flat_map(Stmt::children) {
        stmt.any(&mut |stmt| {
            let range = stmt.as_block().and_then(|_| member.locate(stmt.origin));
            found.extend(range.filter(|range| line.contains(range.start())).map(|range| (range, stmt.clone())));
            false
        });
    }
    found.pop().filter(|_| found.is_empty())
}

fn block(member: &Member, kernel: &PrimFunc, line: TextRange) -> Option<Hover> {
    let (range, written) = block_on(member, kernel, line)?;
    let (_, completed) = block_on(member, &regions::complete(kernel), line)?;
    let is_followed = !has_error(member)
        && !written.any(&mut |stmt| matches!(stmt.kind, StmtKind::Opaque { .. }))
        && !any_prim(&written, |part| matches!(part.kind(), Some(PrimKind::Opaque(_))));
    let (written, completed): (&Block, &Block) = (written.as_block()?, completed.as_block()?);
    let clause = |name: &str, is_written: bool, regions: &Option<Clause<Vec<Region>>>| {
        let regions: Vec<String> = regions.iter().flat_map(|regions| &regions.value).map(region).collect();
        match (is_written, is_followed) {
            (true, _) => format!("T.{name}({})", regions.join(", ")),
            (false, true) => format!("T.{name}({})  # inferred", regions.join(", ")),
            (false, false) => format!("T.{name}(?)"),
        }
    };
    let reads = clause("reads", written.reads.is_some(), &completed.reads);
    let writes = clause("writes", written.writes.is_some(), &completed.writes);
    Some(Hover { range, code: format!("{reads}\n{writes}"), note: String::new() })
}

fn region(region: &Region) -> String {
    let range = |range: &Range| match range.extent.is_one() {
        true => print::prim(&range.min),
        false => format!("{}:{}", print::prim(&range.min), print::prim(&arith::simplify(&range.end()))),
    };
    let ranges = match &region.ranges[..] {
        [] if region.buffer.shape.is_none() => "?".into(),
        [] => "()".into(),
        ranges => ranges.iter().map(range).collect::<Vec<_>>().join(", "),
    };
    format!("{}[{ranges}]", region.buffer.name)
}
