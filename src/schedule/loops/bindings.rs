//! Tidies the axis bindings that `split` and `fuse` have put new loops into.

use std::cmp::Reverse;

use crate::arith::{self, Analyzer, IterReader};
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Axis, Block, Range, Stmt, StmtKind};
use crate::ir::walk::{Node, Walker, any_prim, each, used_vars, uses_var};
use crate::ir::{PrimExpr, PrimKind, Var};
use crate::schedule::Path;

/// `nest` takes the place of the path's loop.
pub fn tidied(path: &Path, nest: &Stmt, new_vars: &[Var], keeps_unit_loops: bool) -> Stmt {
    let (context, loops) = (path.context(path.scope_depth()), path.sweep(path.scope_depth()).loops);
    nest.rewritten(&mut Bindings { context, loops, new_vars, keeps_unit_loops })
}

struct Bindings<'a> {
    context: Analyzer,
    loops: Vec<(Var, Range)>,
    new_vars: &'a [Var],
    keeps_unit_loops: bool,
}

impl Bindings<'_> {
    fn axes(&self, block: &Block) -> Option<Vec<Axis>> {
        let predicate: Vec<PrimExpr> = block.predicate.iter().map(|predicate| predicate.value.clone()).collect();
        // The predicate makes some remainders needless, but must not make a loop vanish.
        let mut readers: Vec<IterReader> = [&predicate[..], &[]][..=predicate.len()]
            .iter()
            .filter_map(|known| IterReader::new(&self.context, &self.loops, known))
            .collect();
        let units = self.loops.iter().filter(|(_, range)| range.extent.is_one() && !self.keeps_unit_loops);
        let mut units = Substitution::of(units.map(|(var, range)| (var.clone(), range.min.clone())));
        each(&block.axes, |axis| {
            let is_changed = uses_var(&axis.value, |var| self.new_vars.contains(var));
            if !is_changed && self.keeps_unit_loops {
                return None;
            }
            let value = units.apply(&axis.value);
            let has_cast = any_prim(&value, |part| matches!(part.kind(), Some(PrimKind::Cast(_))));
            let spellings = readers.iter_mut().filter(|_| !has_cast).filter_map(|reader| reader.respelled(&value));
            let respelled =
                spellings.min_by_key(|spelling| (Reverse(used_vars(spelling).len()), arith::size(spelling)));
            let value = match respelled {
                Some(respelled) if arith::size(&respelled) <= arith::size(&value) => respelled,
                Some(_) => value,
                None => {
                    let mut analyzer = self.context.clone();
                    self.loops.iter().for_each(|(var, range)| analyzer.bind(var, range));
                    analyzer.shorten(&value)
                }
            };
            Some(Axis { value, ..axis.clone() })
        })
    }
}

impl Walker for Bindings<'_> {
    fn prim(&mut self, _: &PrimExpr) -> Option<PrimExpr> {
        None
    }

    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        match &stmt.kind {
            StmtKind::For(inner) => {
                self.loops.push((inner.var.clone(), inner.range.clone()));
                let changed = stmt.descend(self);
                self.loops.pop();
                changed
            }
            StmtKind::Block(block) if !block.axes.is_empty() => {
                Some(Block { axes: self.axes(block)?, ..(**block).clone() }.at(stmt.origin))
            }
            _ => stmt.descend(self),
        }
    }
}
