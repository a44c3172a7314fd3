//! Loops whose iterations run at once although they depend on each other.

use super::proof::Frame;
use super::walk::Checker;
use super::{Fault, Witness};
use crate::diagnostic::Rule;
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Body, Loop, LoopKind, ScopeKind, Stmt, StmtKind};
use crate::ir::walk::{Node, Walker, any_prim, used_vars, uses_var};
use crate::ir::{Buffer, Origin, PrimExpr, PrimKind};
use crate::kernel::accesses;
use crate::kernel::dependence::{Concurrency, Hazard, Nest};
use crate::ops::intrinsics;

/// Accesses are compared in pairs, so a longer loop is not checked.
const MOST_STATEMENTS: usize = 200;

fn tag(stmt: &Stmt) -> Option<LoopKind> {
    match &stmt.kind {
        StmtKind::Scope(scope) if let ScopeKind::Launch { tag, .. } = &scope.kind => {
            Some(LoopKind::Thread(tag.clone()))
        }
        _ => stmt.as_loop().map(|inner| inner.kind.clone()),
    }
}

/// Leaves out the statements that neither store to a buffer nor bind a name.
struct Storing<'a>(&'a Buffer);

impl Walker for Storing<'_> {
    fn body(&mut self, body: &[Stmt]) -> Option<Body> {
        let stores = |stmt: &Stmt| accesses::stores(std::slice::from_ref(stmt), self.0);
        let is_kept = |stmt: &&Stmt| matches!(stmt.kind, StmtKind::Bind { .. }) || stores(stmt);
        let kept: Vec<&Stmt> = body.iter().filter(is_kept).collect();
        Some(kept.into_iter().map(|stmt| stmt.rewritten(self)).collect())
    }
}

/// Iterations that all store the same values do no harm.
fn stores_same_values(inner: &Loop, buffer: &Buffer, how: Concurrency) -> bool {
    let is_alike = |body: &Body| !uses_var(body, |var| *var == inner.var) && !accesses::loads(body, buffer);
    let storing = Storing(buffer).body(&inner.body).unwrap_or_default();
    // The threads of a group all see the same shared memory.
    let may_differ = |source: &Buffer| {
        (how != Concurrency::Threads || !source.scope.starts_with("shared")) && accesses::loads(&storing, source)
    };
    let mut fills_source = |stmt: &Stmt| matches!(&stmt.kind, StmtKind::Store { buffer, .. } if may_differ(buffer));
    is_alike(&inner.body) || is_alike(&storing) && !inner.body.iter().any(|stmt| stmt.any(&mut fills_source))
}

impl Checker<'_> {
    pub fn check_race(&mut self, inner: &Loop, origin: Origin) {
        let (how, what) = match &inner.kind {
            LoopKind::Parallel => (Concurrency::Parallel, "parallel"),
            LoopKind::Vectorized => (Concurrency::Lanes, "vectorised"),
            LoopKind::Thread(tag) if tag.starts_with("threadIdx") => (Concurrency::Threads, "bound to threads"),
            LoopKind::Thread(tag) if tag.starts_with("blockIdx") => (Concurrency::Groups, "bound to thread blocks"),
            _ => return,
        };
        if inner.range.extent.is_one() {
            return;
        }
        let Some((buffer, element, iterations, stmt)) = self.conflict(inner, how) else { return };
        let [first, second] = iterations.map(|(value, is_write)| {
            format!("{} = {value} {}", inner.var.name, if is_write { "writes" } else { "reads" })
        });
        let message = format!(
            "this loop is {what}, but {first} `{}[{}]` and {second} it",
            buffer.name,
            Witness::default().spelt(&element)
        );
        let witness = Witness(iterations.iter().map(|(value, _)| (inner.var.clone(), *value)).collect());
        self.report(Fault {
            witness,
            ..Fault::new(Rule::Race, if origin.is_written() { origin } else { stmt.origin }, message)
        });
    }

    #[allow(clippy::type_complexity, reason = "it is taken apart at once")]
    fn conflict(&self, inner: &Loop, how: Concurrency) -> Option<(Buffer, Vec<PrimExpr>, [(i64, bool); 2], Stmt)> {
        let is_on_gpu = matches!(how, Concurrency::Threads | Concurrency::Groups);
        // TVM puts barriers around shared memory by itself.
        let matters = |buffer: &Buffer| !is_on_gpu || buffer.scope.starts_with("global");
        let raced = |inner: &Loop, outer: &[Loop]| {
            Nest { function: self.function, outer: outer.iter().collect(), loops: vec![inner] }.race_on(how, &matters)
        };
        let is_twin = |kind: &LoopKind| is_on_gpu && *kind == inner.kind;
        // Barriers, atomics and early exits order the iterations in ways that are not modelled.
        let has_effect = |part: &PrimExpr| match part.kind() {
            Some(PrimKind::Intrinsic(name, _)) => !intrinsics::is_pure(name) || name == "address_of",
            kind => matches!(kind, Some(PrimKind::Call(..) | PrimKind::Opaque(_) | PrimKind::Host(..))),
        };
        let mut statements = 0;
        let mut is_unclear = |stmt: &Stmt| {
            statements += 1;
            statements > MOST_STATEMENTS
                || matches!(
                    stmt.kind,
                    StmtKind::While { .. }
                        | StmtKind::Break
                        | StmtKind::Continue
                        | StmtKind::Return(_)
                        | StmtKind::Opaque { .. }
                )
                || tag(stmt).is_some_and(|kind| is_twin(&kind))
        };
        if self.frames.iter().any(|frame| matches!(frame, Frame::Loop(_, _, kind) if is_twin(kind)))
            || inner.body.iter().any(|stmt| stmt.any(&mut is_unclear))
        {
            return None;
        }
        let mut facts = self.facts()?;
        let outer: Vec<Loop> = facts
            .sweep
            .loops
            .iter()
            .map(|(var, range)| Loop {
                range: range.clone(),
                ..Loop::serial(var.clone(), range.extent.clone(), Vec::new())
            })
            .collect();
        // Every check below is slower than this one, which clears nearly all loops.
        let Hazard::Swapped { .. } = raced(inner, &outer)? else { return None };
        let own = facts.values.apply(inner);
        if any_prim(&own, has_effect) {
            return None;
        }
        let touched: Vec<PrimExpr> = accesses::of(&own.body)
            .list
            .into_iter()
            .flat_map(|access| {
                let bounds =
                    access.context.loops.iter().flat_map(|(_, range)| [range.min.clone(), range.extent.clone()]);
                let all = bounds
                    .chain(access.indices.clone())
                    .chain(access.context.conditions)
                    .chain(access.context.predicates);
                let all: Vec<PrimExpr> = all.collect();
                let is_outer = |var: &crate::ir::Var| {
                    *var != own.var && access.context.loops.iter().all(|(bound, _)| bound != var)
                };
                used_vars(&all).into_iter().filter(is_outer).map(PrimExpr::Var).collect::<Vec<_>>()
            })
            .chain([own.range.min.clone(), own.range.extent.clone()])
            .collect();
        // One iteration of the loops around must be shown to reach it, for every choice of the parameters.
        let mut shown = None;
        for sample in super::proof::Facts::samples(&facts.parameters(&touched)?) {
            let reached = match facts.find(&[], &sample) {
                Ok(reached) => reached,
                Err(true) => continue,
                Err(false) => return None,
            };
            let fixed: Loop = Substitution::apply(&mut reached.substitution(), &own);
            match raced(&fixed, &[]) {
                Some(Hazard::Swapped { buffer, element, iterations, stmt }) => {
                    (!stores_same_values(&own, &buffer, how)).then_some(())?;
                    shown.get_or_insert((
                        buffer,
                        element,
                        iterations.map(|(values, is_write)| (values[0], is_write)),
                        stmt,
                    ));
                }
                _ if crate::arith::simplify(&fixed.range.extent).as_int().is_some_and(|extent| extent <= 2) => {}
                _ => return None,
            }
        }
        shown
    }
}
