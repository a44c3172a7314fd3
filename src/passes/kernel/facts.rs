//! What is known at each place of a kernel, and a walk that keeps it up to date.

use super::edit::is_steady;
use super::expression::negated;
use crate::arith::Analyzer;
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Block, Body, Branch, Clause, Loop, PrimFunc, Range, Scope, ScopeKind, Stmt, StmtKind};
use crate::ir::walk::{Node, Walker, each};
use crate::ir::{BinOp, DType, PrimExpr, Var};

/// Nothing is kept about loaded values, since a store may change them.
pub struct Facts {
    pub analyzer: Analyzer,
    /// Simplified conditions that hold.
    pub truths: Vec<PrimExpr>,
    /// The variables that have one value. A variable is defined once, so these need no scopes.
    pub values: Substitution,
}

impl Facts {
    pub fn of(kernel: &PrimFunc) -> Facts {
        let mut facts = Facts { analyzer: Analyzer::shallow(), truths: Vec::new(), values: Substitution::default() };
        for size in kernel.buffers().flat_map(|buffer| buffer.dims()).filter(|size| size.as_int().is_none()) {
            facts.assume(&PrimExpr::binary(BinOp::Le, 0, size));
        }
        facts
    }

    pub fn assume(&mut self, condition: &PrimExpr) {
        let condition = self.simplified(condition);
        if is_steady(&condition) && condition.conjuncts().len() > 1 {
            self.truths.push(condition.clone());
        }
        for part in condition.conjuncts().into_iter().filter(|part| is_steady(*part)) {
            self.analyzer.assume(part);
            self.truths.push(part.clone());
        }
    }

    fn bind(&mut self, var: &Var, range: &Range) {
        let range = Range { min: self.simplified(&range.min), extent: self.simplified(&range.extent) };
        if is_steady(&range) {
            self.analyzer.bind(var, &range);
            if range.extent.is_one() {
                self.values.set(var, range.min.coerce(var.dtype()));
            }
        } else {
            self.assume(&PrimExpr::binary(BinOp::Le, range.min, var));
        }
    }
}

/// A walker that knows where it is. Its `stmt` calls [`enter`](Self::enter) in place of `descend`.
pub trait Informed: Walker + Sized {
    fn facts(&mut self) -> &mut Facts;

    /// Forgets afterwards what was learnt inside.
    fn scoped<T>(&mut self, inside: impl FnOnce(&mut Self) -> T) -> T {
        let (analyzer, known) = (self.facts().analyzer.clone(), self.facts().truths.len());
        let result = inside(self);
        self.facts().analyzer = analyzer;
        self.facts().truths.truncate(known);
        result
    }

    fn given<T>(&mut self, condition: &PrimExpr, inside: impl FnOnce(&mut Self) -> T) -> T {
        self.scoped(|walker| {
            walker.facts().assume(condition);
            inside(walker)
        })
    }

    fn enter(&mut self, stmt: &Stmt) -> Option<Stmt> {
        let kind = match &stmt.kind {
            StmtKind::For(inner) => StmtKind::For(enter_loop(self, inner)?.into()),
            StmtKind::If(branch) => StmtKind::If(enter_branch(self, branch)?.into()),
            StmtKind::Block(block) => StmtKind::Block(self.scoped(|walker| enter_block(walker, block))?.into()),
            StmtKind::Scope(scope) if let ScopeKind::Launch { var, extent, .. } = &scope.kind => {
                let kind = scope.kind.walk(self);
                let body = self.scoped(|walker| {
                    walker.facts().bind(var, &Range::up_to(extent.clone()));
                    walker.body(&scope.body)
                });
                (kind.is_some() || body.is_some()).then_some(())?;
                let (kind, body) = (kind.unwrap_or_else(|| scope.kind.clone()), or_old(body, &scope.body));
                StmtKind::Scope(Scope { kind, body, is_open: scope.is_open }.into())
            }
            _ => {
                let new = self.scoped(|walker| stmt.descend(walker));
                match &stmt.kind {
                    StmtKind::Bind { var, value }
                        if is_steady(value) && value.dtype() == var.dtype() && var.dtype() != DType::HANDLE =>
                    {
                        let value = self.facts().simplified(value);
                        self.facts().values.set(var, value);
                    }
                    StmtKind::Assert { condition, .. } => self.facts().assume(condition),
                    _ => {}
                }
                return new;
            }
        };
        Some(Stmt::new(kind, stmt.origin))
    }
}

fn or_old<T: Clone>(new: Option<T>, old: &T) -> T {
    new.unwrap_or_else(|| old.clone())
}

fn enter_loop(walker: &mut impl Informed, inner: &Loop) -> Option<Loop> {
    let (range, step) = (inner.range.walk(walker), inner.step.walk(walker));
    let body = walker.scoped(|walker| {
        if inner.step.as_ref().is_none_or(|step| step.as_int().is_some_and(|step| step > 0)) {
            walker.facts().bind(&inner.var, &inner.range);
        }
        walker.body(&inner.body)
    });
    (range.is_some() || step.is_some() || body.is_some()).then(|| Loop {
        range: or_old(range, &inner.range),
        step: or_old(step, &inner.step),
        body: or_old(body, &inner.body),
        ..inner.clone()
    })
}

fn enter_branch(walker: &mut impl Informed, branch: &Branch) -> Option<Branch> {
    let condition = walker.prim(&branch.condition);
    let then = walker.given(&branch.condition, |walker| walker.body(&branch.then));
    let otherwise: Option<Clause<Body>> = branch.otherwise.as_ref().and_then(|other| {
        let value = walker.given(&negated(&branch.condition), |walker| walker.body(&other.value))?;
        Some(Clause { value, origin: other.origin })
    });
    (condition.is_some() || then.is_some() || otherwise.is_some()).then(|| Branch {
        condition: or_old(condition, &branch.condition),
        then: or_old(then, &branch.then),
        otherwise: otherwise.or_else(|| branch.otherwise.clone()),
    })
}

fn enter_block(walker: &mut impl Informed, block: &Block) -> Option<Block> {
    let (axes, predicate) = (each(&block.axes, |axis| axis.walk(walker)), block.predicate.walk(walker));
    block.axes.iter().for_each(|axis| walker.facts().bind(&axis.var, &axis.domain));
    let inside = Block { axes: Vec::new(), predicate: None, ..block.clone() };
    let new = inside.walk(walker);
    (axes.is_some() || predicate.is_some() || new.is_some()).then(|| Block {
        axes: or_old(axes, &block.axes),
        predicate: or_old(predicate, &block.predicate).filter(|predicate| !predicate.value.is_one()),
        ..new.unwrap_or(inside)
    })
}
