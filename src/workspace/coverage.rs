//! How much of a program the analyzer understood, so that silence cannot pass for correctness.

use std::collections::BTreeSet;

use crate::ir::relax::{Binding, Expr, Seq};
use crate::ir::tir::{Stmt, StmtKind};
use crate::ir::walk::{Node, Walker};
use crate::ir::{Definition, Opaque, PrimExpr, PrimKind, Type, Why};

/// A reason why some part of a program goes unchecked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
    Error,
    Decorator,
    Member,
    Statement,
    Expression,
    TypeRule,
    PythonValue,
    Budget,
}

impl Gap {
    pub fn describe(self) -> &'static str {
        match self {
            Gap::Error => "an error",
            Gap::Decorator => "a decorator whose import cannot be resolved",
            Gap::Member => "a module member that is made by Python code",
            Gap::Statement => "a statement that is not modelled",
            Gap::Expression => "an expression or type that is not modelled",
            Gap::TypeRule => "an operator without a type rule",
            Gap::PythonValue => "a Python value that is only known at run time",
            Gap::Budget => "Python code that is too long to follow",
        }
    }
}

impl From<Why> for Gap {
    fn from(why: Why) -> Gap {
        match why {
            Why::Reported => Gap::Error,
            Why::Host => Gap::PythonValue,
            Why::NoTypeRule => Gap::TypeRule,
            Why::Unmodelled => Gap::Expression,
            Why::Budget => Gap::Budget,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Understood {
    Fully,
    Partly,
    /// None of its statements is known.
    NotAtAll,
}

#[derive(Default)]
pub struct Coverage {
    pub gaps: BTreeSet<Gap>,
    has_known_statement: bool,
}

impl Coverage {
    pub fn add(&mut self, definition: &Definition) {
        if matches!(definition, Definition::Opaque(..)) {
            self.gaps.insert(Gap::Member);
        } else {
            definition.walk(self);
        }
    }

    pub fn understood(&self) -> Understood {
        match (self.gaps.is_empty(), self.has_known_statement) {
            (true, _) => Understood::Fully,
            (false, true) => Understood::Partly,
            (false, false) => Understood::NotAtAll,
        }
    }
}

impl Walker for Coverage {
    fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
        if matches!(expr.kind(), Some(PrimKind::Host(..))) {
            self.gaps.insert(Gap::PythonValue);
        }
        expr.descend(self)
    }

    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        if let StmtKind::Opaque { body, .. } = &stmt.kind {
            self.gaps.insert(Gap::Statement);
            return self.body(body).and(None);
        }
        self.has_known_statement = true;
        stmt.descend(self)
    }

    fn expr(&mut self, expr: &Expr) -> Option<Expr> {
        if let Expr::Opaque(_, why) = expr {
            self.gaps.insert((*why).into());
            return None;
        }
        expr.descend(self)
    }

    fn binding(&mut self, binding: &Binding) -> Option<Binding> {
        self.has_known_statement |= !matches!(binding.value, Expr::Opaque(..));
        binding.descend(self)
    }

    fn seq(&mut self, seq: &Seq) -> Option<Seq> {
        self.has_known_statement |= seq.blocks.is_empty() && !matches!(seq.result.value, Expr::Opaque(..));
        seq.descend(self)
    }

    fn ty(&mut self, ty: &Type) -> Option<Type> {
        match ty.unknown() {
            Some(why) => self.gaps.insert(why.into()),
            None => return ty.descend(self),
        };
        None
    }

    fn opaque(&mut self, _code: &Opaque) {
        self.gaps.insert(Gap::Expression);
    }
}
