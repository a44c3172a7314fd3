//! Whether running the iterations of a loop nest in another order changes what it computes.
//!
//! Two iterations depend on each other if they touch one element and one of them writes it. A new order that swaps
//! such a pair changes the result, unless:
//!
//! - both are steps of one reduction;
//! - the buffer is scratch, which each iteration fills before reading; or
//! - both write the same value.

use rustc_hash::FxHashMap;

use super::accesses::{self, Access, iterates, step_condition};
use crate::arith::{self, Analyzer, Solution};
use crate::ir::substitute::Substitution;
use crate::ir::tir::{AxisKind, Loop, PrimFunc, Stmt, StmtKind};
use crate::ir::walk::{Node, Walker, any_prim, used_vars};
use crate::ir::{BinOp, Buffer, PrimExpr, PrimKind, Var, equal};

/// Why a new order cannot be allowed.
pub enum Hazard {
    /// Two iterations that touch one element would swap.
    Swapped {
        buffer: Buffer,
        element: Vec<PrimExpr>,
        /// The loop variables' values in the earlier iteration, and whether it writes. Then the same for the later.
        iterations: [(Vec<i64>, bool); 2],
        stmt: Stmt,
    },
    /// A statement outside any block, whose independence nothing declares and nothing proves.
    Unproved(Stmt),
}

/// A perfect nest of loops in a function.
pub struct Nest<'a> {
    pub function: &'a PrimFunc,
    /// The loops around it.
    pub outer: Vec<&'a Loop>,
    /// Outermost first.
    pub loops: Vec<&'a Loop>,
}

impl Nest<'_> {
    /// Checks the order in which `order[k]` is the position, in the nest, of the new `k`th loop.
    pub fn hazard(&self, order: &[usize]) -> Option<Hazard> {
        let body = &self.loops.last()?.body;
        let accesses = accesses::of(body);
        if let Some(stmt) = accesses.opaque {
            return Some(Hazard::Unproved(stmt));
        }
        let mut by_buffer: indexmap::IndexMap<&Buffer, Vec<&Access>> = indexmap::IndexMap::new();
        accesses.list.iter().for_each(|access| by_buffer.entry(&access.buffer).or_default().push(access));
        by_buffer.into_iter().filter(|(_, all)| all.iter().any(|access| access.is_write)).find_map(|(buffer, all)| {
            let mut pairs = all.iter().flat_map(|first| all.iter().map(move |second| (*first, *second)));
            let hazard = pairs.find_map(|(first, second)| self.swap(first, second, order))?;
            let is_scratch = self.is_filled_before_read(&all)
                && (all.iter().all(|access| !access.is_write || is_repeatable(access))
                    || !self.is_seen_outside(buffer, body));
            (!is_scratch).then_some(hazard)
        })
    }

    /// Looks for an iteration that makes `first` before another makes `second` today, but after it in the new order.
    fn swap(&self, first: &Access, second: &Access, order: &[usize]) -> Option<Hazard> {
        if !first.is_write && !second.is_write {
            return None;
        }
        let is_update =
            first.stmt.is(&second.stmt) && equal::same(&first.indices, &second.indices) && is_accumulation(&first.stmt);
        let block = first
            .context
            .block
            .as_ref()
            .filter(|block| second.context.block.as_ref().is_some_and(|other| other.is(block)));
        let has_init = block.and_then(Stmt::as_block).is_some_and(|block| block.init.is_some());
        let is_own_element = block.is_some() && equal::same(&first.indices, &second.indices);
        let reduces = |position: usize| first.context.reduced.contains(&self.loops[position].var);
        if is_update && !has_init || is_own_element && first.context.reduced.is_empty() && names_its_instance(first) {
            return None;
        }
        // Two iterations that meet cannot differ in such a loop, which spares the solver most of its work.
        let is_pinned = |position: usize| {
            let inner = self.loops[position];
            let is_index = |index: &PrimExpr| index.as_var() == Some(&inner.var);
            inner.range.extent.is_one()
                || first.indices.iter().zip(&second.indices).any(|(one, other)| is_index(one) && is_index(other))
        };
        let (mut conditions, earlier, mut later) = self.collision(first, second);
        let at = |position: usize, later: &mut Substitution| {
            let var = PrimExpr::from(&self.loops[position].var);
            (var.clone(), later.apply(&var))
        };
        let shared = conditions.len();
        for (rank, &reversed) in order.iter().enumerate() {
            // The iterations first differ at `carrier` today, and at `reversed` in the new order.
            for carrier in (0..reversed).filter(|carrier| !order[..rank].contains(carrier)) {
                if is_pinned(carrier) || is_pinned(reversed) || is_own_element && reduces(carrier) && reduces(reversed)
                {
                    continue;
                }
                conditions.truncate(shared);
                let relations = (0..carrier).chain(order[..rank].iter().copied()).map(|position| (position, BinOp::Eq));
                for (position, op) in relations.chain([(carrier, BinOp::Lt), (reversed, BinOp::Gt)]) {
                    let (one, other) = at(position, &mut later);
                    conditions.push(PrimExpr::binary(op, one, other));
                }
                match arith::solve(&conditions) {
                    Solution::Witness(values) => {
                        return Some(self.witness([first, second], &earlier, &mut later, values));
                    }
                    // Inside blocks, the declared kinds of the axes are trusted.
                    Solution::Unknown if first.context.block.is_none() => {
                        return Some(Hazard::Unproved(first.stmt.clone()));
                    }
                    Solution::Unknown if second.context.block.is_none() => {
                        return Some(Hazard::Unproved(second.stmt.clone()));
                    }
                    Solution::Unknown | Solution::Impossible => {}
                }
            }
        }
        None
    }

    /// The conditions under which an access happens.
    fn happens(&self, access: &Access) -> Vec<PrimExpr> {
        let own = self
            .outer
            .iter()
            .chain(&self.loops)
            .flat_map(|inner| iterates(&inner.var, &inner.range).into_iter().chain(step_condition(inner)));
        let context = &access.context;
        let inner = context.loops.iter().flat_map(|(var, range)| iterates(var, range));
        own.chain(inner).chain(context.predicates.iter().chain(&context.conditions).cloned()).collect()
    }

    /// The conditions under which two iterations touch one element, that element, and the later iteration's variables.
    fn collision(&self, first: &Access, second: &Access) -> (Vec<PrimExpr>, Vec<PrimExpr>, Substitution) {
        let vars = self.loops.iter().map(|inner| &inner.var).chain(second.context.loops.iter().map(|(var, _)| var));
        let mut later = renaming(vars);
        let mut conditions = self.happens(first);
        conditions.extend(later.apply(&self.happens(second)));
        conditions.extend(same_element(&first.indices, &later.apply(&second.indices)));
        (conditions, first.indices.clone(), later)
    }

    fn witness(
        &self,
        accesses: [&Access; 2],
        element: &[PrimExpr],
        later: &mut Substitution,
        values: FxHashMap<Var, i64>,
    ) -> Hazard {
        let mut numbers = Substitution::of(values.into_iter().map(|(var, value)| (var, PrimExpr::literal(value))));
        let mut value = |expr: &PrimExpr| arith::simplify(&numbers.apply(expr));
        let vars: Vec<PrimExpr> = self.loops.iter().map(|inner| PrimExpr::from(&inner.var)).collect();
        let element = element.iter().map(&mut value).collect();
        let mut iteration = |vars: &[PrimExpr]| vars.iter().map(|var| value(var).as_int().unwrap_or(0)).collect();
        let iterations =
            [(iteration(&vars), accesses[0].is_write), (iteration(&later.apply(&vars)), accesses[1].is_write)];
        Hazard::Swapped { buffer: accesses[0].buffer.clone(), element, iterations, stmt: accesses[1].stmt.clone() }
    }

    /// Whether every read is of an element that the same iteration has written by then.
    fn is_filled_before_read(&self, accesses: &[&Access]) -> bool {
        let is_covered = |(position, read): (usize, &&Access)| {
            read.is_write || accesses[..position].iter().any(|write| write.is_write && self.covers(write, read))
        };
        accesses.iter().enumerate().all(is_covered)
    }

    fn covers(&self, write: &Access, read: &Access) -> bool {
        let (filling, reading) = (&write.context, &read.context);
        let shared = filling.loops.iter().zip(&reading.loops).take_while(|(one, other)| one.0 == other.0).count();
        let is_conditional =
            |condition: &PrimExpr| !reading.conditions.iter().any(|other| equal::same(condition, other));
        // An initialiser runs only in the first iteration of its reduction.
        if filling.conditions.iter().any(is_conditional)
            || filling.in_init && self.loops.iter().any(|inner| filling.reduced.contains(&inner.var))
        {
            return false;
        }
        let mut analyzer = Analyzer::default();
        self.outer.iter().chain(&self.loops).for_each(|inner| analyzer.bind(&inner.var, &inner.range));
        filling.loops.iter().chain(&reading.loops).for_each(|(var, range)| analyzer.bind(var, range));
        let varies =
            |var: &Var| filling.loops[shared..].iter().chain(&reading.loops[shared..]).any(|(own, _)| own == var);
        let encloses = |(written, wanted): (&PrimExpr, &PrimExpr)| {
            let spans = analyzer.span(written, &varies).zip(analyzer.span(wanted, &varies));
            spans.is_some_and(|(written, wanted)| {
                analyzer.at_most(&written.min, &wanted.min) && analyzer.at_most(&wanted.end(), &written.end())
            })
        };
        let skips_wanted = |guard: &PrimExpr| {
            let mut other = renaming(filling.loops[shared..].iter().map(|(var, _)| var));
            let mut conditions = self.happens(read);
            conditions.extend(
                filling.loops[shared..]
                    .iter()
                    .flat_map(|(var, range)| iterates(var, range))
                    .chain([!guard.clone()])
                    .map(|part| other.apply(&part)),
            );
            conditions.extend(same_element(&read.indices, &other.apply(&write.indices)));
            !matches!(arith::solve(&conditions), Solution::Impossible)
        };
        write.indices.iter().zip(&read.indices).all(encloses)
            && arith::check_affine(&write.indices, &filling.loops[shared..], None).is_ok()
            && !filling.predicates.iter().flat_map(PrimExpr::conjuncts).any(skips_wanted)
    }

    /// Whether anything but this body may read the buffer.
    fn is_seen_outside(&self, buffer: &Buffer, body: &[Stmt]) -> bool {
        struct Loads<'a>(&'a Buffer, usize);

        impl Walker for Loads<'_> {
            fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
                self.1 += usize::from(
                    matches!(expr.kind(), Some(PrimKind::Load(used, _) | PrimKind::Data(used)) if used == self.0),
                );
                expr.descend(self)
            }
        }

        let (mut everywhere, mut inside) = (Loads(buffer, 0), Loads(buffer, 0));
        self.function.walk(&mut everywhere);
        inside.body(body);
        let is_matched = |stmt: &Stmt| {
            stmt.as_block().is_some_and(|block| block.matches.iter().any(|matched| matched.source.buffer == *buffer))
        };
        everywhere.1 > inside.1
            || self.function.buffers().any(|param| param == buffer)
            || self.function.body.iter().any(|stmt| stmt.any(&mut { is_matched }))
    }
}

fn renaming<'v>(vars: impl Iterator<Item = &'v Var>) -> Substitution {
    Substitution::of(vars.map(|var| (var.clone(), PrimExpr::from(&var.retyped(var.ty.clone())))))
}

fn same_element<'a>(one: &'a [PrimExpr], other: &'a [PrimExpr]) -> impl Iterator<Item = PrimExpr> + 'a {
    one.iter().zip(other).map(|(one, other)| PrimExpr::binary(BinOp::Eq, one, other))
}

/// `X[i] = X[i] + e`, or the like with another operator that commutes, where `e` does not read `X`.
fn is_accumulation(stmt: &Stmt) -> bool {
    let StmtKind::Store { buffer, indices, value } = &stmt.kind else { return false };
    let Some((op, left, right)) = value.as_binary() else { return false };
    let is_target = |operand: &PrimExpr| matches!(operand.kind(), Some(PrimKind::Load(source, at)) if source == buffer && equal::same(&at[..], &indices[..]));
    let reads_target = |operand: &PrimExpr| {
        any_prim(operand, |part| matches!(part.kind(), Some(PrimKind::Load(source, _)) if source == buffer))
    };
    match op {
        BinOp::Add | BinOp::Mul | BinOp::Min | BinOp::Max if is_target(right) => !reads_target(left),
        BinOp::Add | BinOp::Sub | BinOp::Mul | BinOp::Min | BinOp::Max => is_target(left) && !reads_target(right),
        _ => false,
    }
}

/// Whether the element that a block stores to tells all of the block's spatial axes, so that two iterations which
/// meet there are one instance of the block, run twice.
fn names_its_instance(access: &Access) -> bool {
    let (Some(block), StmtKind::Store { indices, .. }) =
        (access.context.block.as_ref().and_then(Stmt::as_block), &access.stmt.kind)
    else {
        return false;
    };
    let mut axes = Substitution::of(block.axes.iter().map(|axis| (axis.var.clone(), axis.value.clone())));
    let is_told = |axis: &crate::ir::tir::Axis| {
        axis.kind == AxisKind::Reduce
            || axis.domain.extent.is_one()
            || indices.iter().any(|index| index.as_var() == Some(&axis.var))
    };
    !block.axes.is_empty()
        && block.axes.iter().all(is_told)
        && (access.is_write || equal::same(&axes.apply(indices)[..], &access.indices[..]))
}

/// Whether a store gives an element the same value whichever iteration makes it.
fn is_repeatable(write: &Access) -> bool {
    let StmtKind::Store { indices, value, .. } = &write.stmt.kind else { return false };
    let is_index = |var: &Var| indices.iter().any(|index| index.as_var() == Some(var));
    used_vars(value).iter().all(is_index) || names_its_instance(write)
}
