//! What is known of the name or expression under the cursor.

use super::memory::{self, AccessFacts, Compiled};
use super::signature::Signature;
use super::summary;
use crate::dialect::Dialect;
use crate::frontend::Value;
use crate::ir::gpu::StorageScope;
use crate::ir::relax::Expr;
use crate::ir::tir::{LoopKind, PrimFunc, Range, ScopeKind, Stmt, StmtKind};
use crate::ir::{Buffer, Definition, PrimExpr, Type, Var, Why};
use crate::kernel::cost;
use crate::kernel::ids::Ids;
use crate::kernel::memory::allocated_bytes;
use crate::tensor::Tensor;
use crate::text::{TextRange, TextSize};
use crate::workspace::Analysis;
use crate::{arith, passes, print};

pub struct Hover {
    pub range: TextRange,
    /// Python, and anything else that holds the user's text.
    pub code: String,
    /// Plain sentences of our own.
    pub note: String,
}

impl Hover {
    pub fn markdown(&self) -> String {
        // The fence is longer than any run of backticks inside it.
        let longest = self.code.split(|letter| letter != '`').map(str::len).max().unwrap_or(0);
        let fence = "`".repeat(longest.max(2) + 1);
        format!("{fence}python\n{}\n{fence}\n\n{}", self.code, self.note.replace('*', "\\*")).trim_end().into()
    }

    pub fn plain(&self) -> String {
        format!("{}\n\n{}", self.code, self.note).trim_end().into()
    }
}

pub fn hover(analysis: &Analysis, offset: TextSize) -> Option<Hover> {
    summary::of_header(analysis, offset).or_else(|| of_value(analysis, offset))
}

fn of_value(analysis: &Analysis, offset: TextSize) -> Option<Hover> {
    let (probed, member) = analysis.probe(offset)?;
    let (dialect, text) = (analysis.dialect, analysis.document.slice(probed.range));
    let is_name = text.chars().all(|letter| letter.is_alphanumeric() || matches!(letter, '_' | '.'));
    let named = |ty: String| if is_name { format!("{text}: {ty}") } else { ty };
    let kernel = member
        .unit
        .definition()
        .and_then(|found| if let Definition::Prim(kernel) = found { Some(kernel) } else { None });
    let function =
        |name: &str| summary::function(analysis.definitions[analysis.site_at(offset)?].member_named(name)?, dialect);
    let cause = || {
        let site = analysis.site_at(offset)?;
        let root = text.split('.').next().filter(|root| member.unit.captured.iter().any(|(name, _)| name == root));
        root.map_or_else(|| analysis.stopped_by(site).into_iter().next(), |root| analysis.why_unknown(site, root))
    };
    // The cause quotes the user's code, so it stands in the code block.
    let unexplained = || named("?".into()) + &cause().map_or(String::new(), |cause| format!("\n# {cause}"));
    let (code, note) = match &probed.value {
        Value::Relax(Expr::Global(global)) if let Some(found) = function(&global.name) => found,
        Value::Relax(value) => {
            let module = || analysis.site_at(offset).map(|site| analysis.definitions[site].module());
            let values = match (value, member.unit.definition()) {
                (Expr::Const(constant), _) => Tensor::from_constant(constant).map(|tensor| vec![tensor]),
                (Expr::Var(var), Some(Definition::Relax(function))) if var.ty.as_shape().is_none() => {
                    module().and_then(|module| passes::constant_value(&module, function, var))
                }
                _ => None,
            };
            let (code, note) = typed(&value.ty(), dialect, named, values.is_some() || matches!(value, Expr::Const(_)));
            (values.iter().flatten().fold(code, |code, tensor| format!("{code}\n{}", tensor.text())), note)
        }
        Value::MatchCast(cast) => typed(&cast.1, dialect, named, false),
        Value::Buffer(buffer) => {
            let compiled = kernel.filter(|_| !summary::has_error(&member)).and_then(Compiled::of);
            let is_fitted = kernel.is_some_and(|kernel| kernel.schedulable);
            let (code, note) = storage(buffer, compiled.as_ref(), is_fitted, named(print::buffer_type(buffer)));
            let mut accesses = compiled.map_or_else(Vec::new, |compiled| compiled.accesses());
            accesses
                .retain(|access| member.locate(access.origin).is_some_and(|own| own.start() == probed.range.start()));
            with_accesses((code, note), &accesses)
        }
        Value::Prim(PrimExpr::Var(var)) if let Some(found) = kernel.and_then(|kernel| iteration(kernel, var)) => {
            let compiled = kernel.filter(|_| !summary::has_error(&member)).and_then(Compiled::of);
            compiled.map_or(found.clone(), |compiled| with_working_set(found, &compiled, var))
        }
        Value::Prim(PrimExpr::Var(var)) if let Some(found) = kernel.and_then(|kernel| position(kernel, var)) => found,
        Value::Prim(value) if value.dtype().is_unknown() => (unexplained(), unknown(Why::Host)),
        Value::Prim(value) => (named(value.dtype().to_string()), String::new()),
        Value::Op(op) => (Signature::of_op(&text, op, dialect).label(), op.doc.into()),
        Value::Member(_, name) => super::backends::hover(&text, name, dialect)?,
        constant
            if let Some(shown) = constant.literal().filter(|shown| {
                is_name && text.starts_with(|first: char| !first.is_ascii_digit()) && *shown != text
            }) =>
        {
            (format!("{text} = {shown}"), "A Python constant.".into())
        }
        Value::Closure(function) if is_name => (function.placed().line().text().trim_end().into(), String::new()),
        Value::Unknown(why) if is_name => (unexplained(), unknown(*why)),
        Value::Path(_) if is_name && cause().is_some() => (unexplained(), unknown(Why::Host)),
        _ => return None,
    };
    Some(Hover { range: probed.range, code, note })
}

fn unknown(why: Why) -> String {
    format!("Not inferred: {}.", why.describe())
}

fn typed(ty: &Type, dialect: Dialect, named: impl Fn(String) -> String, is_constant: bool) -> (String, String) {
    let note = ty.unknown().map_or(if is_constant { "A constant.".into() } else { String::new() }, unknown);
    (named(print::ty(ty, dialect)), note)
}

fn with_accesses((code, note): (String, String), accesses: &[AccessFacts]) -> (String, String) {
    let (lines, method) = memory::described(accesses);
    (lines.iter().fold(code, |code, line| format!("{code}\n{line}")), (note + &method).trim_start().into())
}

fn with_working_set((code, note): (String, String), compiled: &Compiled, var: &Var) -> (String, String) {
    let described = match compiled.working_set(var) {
        Some(line) => {
            (format!("{code}\n{line}"), note + " Its working set is the global memory that one run of it touches.")
        }
        None => (code, note),
    };
    with_accesses(described, &compiled.along(var))
}

/// The type spells any scope but the global one. `is_fitted` says whether TVM shrinks the kernel's buffers.
fn storage(buffer: &Buffer, compiled: Option<&Compiled>, is_fitted: bool, ty: String) -> (String, String) {
    let owner = match buffer.storage_scope() {
        Some(StorageScope::Shared) => " for each block",
        Some(StorageScope::Local) if buffer.scope == "local" => " for each thread",
        _ => "",
    };
    if let Some(real) = compiled.and_then(|compiled| compiled.real(buffer))
        && let Some(bytes) = allocated_bytes(real)
    {
        let is_copied = compiled.is_some_and(|compiled| compiled.is_per_virtual_thread(real));
        let owner = if is_copied { " for each virtual thread" } else { owner };
        let is_partial = compiled.is_some_and(|compiled| compiled.is_partial) && !owner.is_empty();
        let proviso = if is_partial { " TVM may add copies of it, or buffers of its own." } else { "" };
        if allocated_bytes(buffer) == Some(bytes) {
            return (ty, format!("{bytes} bytes{owner}.{proviso}"));
        }
        let shape: Vec<String> = real.dims().iter().map(print::prim).collect();
        let note = format!("{bytes} bytes{owner}, once TVM has fitted it to what is used.{proviso}");
        return (format!("{ty}\ncompiled_shape = [{}]", shape.join(", ")), note);
    }
    if is_fitted && buffer.scope != "global" && buffer.data.is_none() && !buffer.is_scalar {
        return (ty, "TVM fits it to what is used, and that size is not known here.".into());
    }
    match cost::size_in_bytes([buffer]) {
        Some(size) if size.0.iter().all(|term| term.factors.is_empty()) => {
            (ty, format!("{} bytes.", summary::count(&size)))
        }
        Some(size) => (format!("{ty}\nbytes = {}", summary::count(&size)), String::new()),
        None => (ty, String::new()),
    }
}

fn bounds(var: &Var, range: &Range) -> String {
    format!(
        "{}: {}\n{} <= {0} < {}",
        var.name,
        var.dtype(),
        print::prim(&range.min),
        print::prim(&arith::simplify(&range.end()))
    )
}

/// The range of a loop variable or a block axis.
fn iteration(kernel: &PrimFunc, var: &Var) -> Option<(String, String)> {
    let mut found = None;
    let mut describe = |stmt: &Stmt| {
        if let Some(inner) = stmt.as_loop().filter(|inner| inner.var == *var) {
            let (kind, tag) = match &inner.kind {
                LoopKind::Serial => ("serial", String::new()),
                LoopKind::Parallel => ("parallel", String::new()),
                LoopKind::Vectorized => ("vectorized", String::new()),
                LoopKind::Unrolled => ("unrolled", String::new()),
                LoopKind::Thread(tag) => ("thread-bound", format!("\nthread = {tag:?}")),
            };
            let step = inner.step.as_ref().map_or(String::new(), |step| format!("\nstep = {}", print::prim(step)));
            let extent = match inner.range.min.is_zero() {
                true => String::new(),
                false => format!("\nextent = {}", print::prim(&arith::simplify(&inner.range.extent))),
            };
            found =
                Some((bounds(var, &inner.range) + &extent + &step + &tag, format!("The variable of a {kind} loop.")));
        } else if let Some(axis) = stmt.as_block().and_then(|block| block.axes.iter().find(|axis| axis.var == *var)) {
            found = Some((
                format!("{}\n{} = {}", bounds(var, &axis.domain), var.name, print::prim(&axis.value)),
                format!("A block axis of kind {}.", axis.kind.name()),
            ));
        }
        found.is_some()
    };
    kernel.body.iter().any(|stmt| stmt.any(&mut describe));
    found
}

/// The range of a variable that says which thread or block this is.
fn position(kernel: &PrimFunc, var: &Var) -> Option<(String, String)> {
    let mut found = None;
    let mut describe = |stmt: &Stmt| {
        match &stmt.kind {
            StmtKind::Scope(scope)
                if let ScopeKind::Launch { var: own, tag, extent } = &scope.kind
                    && own == var =>
            {
                let code = format!("{}\nthread = {tag:?}", bounds(var, &Range::up_to(extent.clone())));
                found = Some((code, "A position in a launch.".into()));
            }
            StmtKind::Ids { vars, call } if let Some(index) = vars.iter().position(|own| own == var) => {
                let ids = Ids::of(call);
                let extent = ids.as_ref().and_then(|ids| ids.extents.as_ref()?.get(index).cloned());
                found = extent.map(|extent| (bounds(var, &Range::up_to(extent)), "A scope id.".into()));
            }
            _ => {}
        }
        found.is_some()
    };
    kernel.body.iter().any(|stmt| stmt.any(&mut describe));
    found
}
