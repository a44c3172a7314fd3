//! A statement of a kernel, with the statements around it.

use std::sync::Arc;

use crate::arith::Analyzer;
use crate::ir::PrimExpr;
use crate::ir::tir::{Loop, PrimFunc, Stmt};
use crate::ir::walk::{Node, Walker};

#[derive(Clone)]
pub struct Path {
    pub function: Arc<PrimFunc>,
    /// That of the function in its module.
    pub position: usize,
    /// Outermost first.
    pub around: Vec<Stmt>,
    pub stmt: Stmt,
}

impl Path {
    /// The first statement that passes the test.
    pub fn find(function: &Arc<PrimFunc>, position: usize, test: impl Fn(&Stmt) -> bool) -> Option<Path> {
        Path::all(function, position, test).into_iter().next()
    }

    /// Every statement that passes the test, outer ones first.
    pub fn all(function: &Arc<PrimFunc>, position: usize, test: impl Fn(&Stmt) -> bool) -> Vec<Path> {
        fn search(stmt: &Stmt, around: &mut Vec<Stmt>, found: &mut impl FnMut(&Stmt, &[Stmt])) {
            found(stmt, around);
            around.push(stmt.clone());
            stmt.children().for_each(|child| search(child, around, found));
            around.pop();
        }

        let mut paths = Vec::new();
        let mut add = |stmt: &Stmt, around: &[Stmt]| {
            paths.extend(test(stmt).then(|| Path {
                function: function.clone(),
                position,
                around: around.to_vec(),
                stmt: stmt.clone(),
            }));
        };
        function.body.iter().for_each(|stmt| search(stmt, &mut Vec::new(), &mut add));
        paths
    }

    /// The loops around the statement, as far out as the block that holds it, outermost first.
    pub fn scope_loops(&self) -> impl DoubleEndedIterator<Item = &Stmt> {
        let start = self.around.iter().rposition(|outer| outer.as_block().is_some()).map_or(0, |block| block + 1);
        self.around[start..].iter().filter(|outer| outer.as_loop().is_some())
    }

    pub fn outer_loops(&self) -> impl Iterator<Item = &Loop> {
        self.around.iter().filter_map(Stmt::as_loop)
    }

    /// An analyzer that knows the ranges of the loops around the statement.
    pub fn analyzer(&self) -> Analyzer {
        let mut analyzer = Analyzer::default();
        self.outer_loops().for_each(|outer| analyzer.bind(&outer.var, &outer.range));
        analyzer
    }

    /// The function with `new` in place of the statement.
    pub fn replaced(&self, new: Stmt) -> PrimFunc {
        struct Replace<'a>(&'a Path, Stmt);

        impl Walker for Replace<'_> {
            fn prim(&mut self, _: &PrimExpr) -> Option<PrimExpr> {
                None
            }

            fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
                let leads_there = self.0.around.iter().any(|outer| outer.is(stmt));
                if stmt.is(&self.0.stmt) { Some(self.1.clone()) } else { leads_there.then(|| stmt.descend(self))? }
            }
        }

        self.function.rewritten(&mut Replace(self, new))
    }
}
