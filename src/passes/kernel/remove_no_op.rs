//! Removes the statements that do nothing.
//!
//! ```text
//! for i in range(0):
//!     A[i] = 1          =>    B[1] = 2
//! B[0] = B[0]
//! B[1] = 2
//! ```

use super::edit::{is_idle, splice, suite, walked};
use super::facts::{Facts, Informed};
use super::{Rewritten, offer, plain, would_change};
use crate::ir::tir::{Body, Branch, ScopeKind, Stmt, StmtKind};
use crate::ir::walk::Walker;
use crate::ir::{PrimExpr, PrimKind, equal};
use crate::kernel::Model;
use crate::kernel::effects::has_effect;
use crate::passes::Pass;
use crate::validate::gate::Results;
use crate::validate::has_unknown_code;

pub const PASS: Pass = Pass {
    namespace: "tirx",
    name: "RemoveNoOp",
    doc: "Removes the statements that do nothing.",
    transform: |module, call| plain(module, call, pruned),
    results: Results::Kept,
    offer: |_, function| {
        offer(function, "remove the statements that do nothing", |kernel| would_change(kernel, pruned))
    },
};

fn pruned(model: &Model) -> Rewritten {
    let kernel = &*model.function;
    Ok(Pruner(Facts::of(kernel)).body(&kernel.body))
}

struct Pruner(Facts);

impl Informed for Pruner {
    fn facts(&mut self) -> &mut Facts {
        &mut self.0
    }
}

impl Walker for Pruner {
    fn prim(&mut self, _: &PrimExpr) -> Option<PrimExpr> {
        None
    }

    fn body(&mut self, body: &[Stmt]) -> Option<Body> {
        splice(body, |stmt| match &stmt.kind {
            _ if is_idle(stmt) => (body.len() > 1).then(Vec::new),
            _ if has_unknown_code(stmt) => self.enter(stmt).map(|new| vec![new]),
            _ if self.does_nothing(stmt) => Some(Vec::new()),
            StmtKind::If(branch) if let Some(value) = branch.condition.as_int() => {
                let otherwise = branch.otherwise.as_ref().map_or(&[][..], |other| &other.value);
                Some(walked(self, if value == 0 { otherwise } else { &branch.then }))
            }
            _ => {
                let new = self.enter(stmt);
                without_empty_parts(new.as_ref().unwrap_or(stmt)).or(new.map(|new| vec![new]))
            }
        })
    }
}

impl Pruner {
    fn does_nothing(&mut self, stmt: &Stmt) -> bool {
        match &stmt.kind {
            StmtKind::Eval(value) => !has_effect(value),
            StmtKind::For(inner)
                if inner.step.is_none() && inner.annotations.is_empty() && !has_effect(&inner.range) =>
            {
                let extent = self.0.simplified(&inner.range.extent);
                self.0.analyzer.at_most(&extent, &0.into())
            }
            StmtKind::Store { buffer, indices, value } if !has_effect(stmt) => {
                let value = if value.dtype().is_integer() { self.0.simplified(value) } else { value.clone() };
                let is_equal = |(one, other): (&PrimExpr, &PrimExpr)| {
                    let (one, other) = (self.0.simplified(one), self.0.simplified(other));
                    equal::same(&one, &other) || self.0.analyzer.equal(&one, &other) == Some(true)
                };
                matches!(value.kind(), Some(PrimKind::Load(source, read)) if source == buffer && read.iter().zip(indices).all(is_equal))
            }
            _ => false,
        }
    }
}

fn without_empty_parts(stmt: &Stmt) -> Option<Body> {
    let is_empty = |body: &[Stmt]| body.iter().all(is_idle);
    let effects = |values: &[&PrimExpr]| {
        suite(
            values
                .iter()
                .filter(|value| has_effect(**value))
                .map(|value| Stmt::new(StmtKind::Eval((*value).clone()), stmt.origin)),
        )
    };
    let only_if = |condition: PrimExpr, then: &Body| {
        vec![Stmt::new(StmtKind::If(Branch { condition, then: then.clone(), otherwise: None }.into()), stmt.origin)]
    };
    match &stmt.kind {
        StmtKind::For(inner) if is_empty(&inner.body) && inner.annotations.is_empty() => {
            Some(effects(&[&inner.range.min, &inner.range.extent]))
        }
        StmtKind::Scope(scope) if is_empty(&scope.body) => {
            let (ScopeKind::Attr { value, .. } | ScopeKind::Launch { extent: value, .. }) = &scope.kind;
            Some(effects(&[value]))
        }
        StmtKind::If(branch) => match (is_empty(&branch.then), &branch.otherwise) {
            (true, Some(other)) if !is_empty(&other.value) => Some(only_if(!branch.condition.clone(), &other.value)),
            (true, _) => Some(effects(&[&branch.condition])),
            (false, Some(other)) if is_empty(&other.value) => Some(only_if(branch.condition.clone(), &branch.then)),
            (false, _) => None,
        },
        _ => None,
    }
}
