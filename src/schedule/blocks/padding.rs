//! Gives a value to the elements that a new layout adds to a buffer.

use crate::arith::Analyzer;
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Axis, AxisKind, Block, Clause, Loop, Range, Stmt, StmtKind};
use crate::ir::walk::{Node, Walker, used_vars};
use crate::ir::{BinOp, Buffer, DType, Lambda, Origin, PrimExpr, Var, equal};
use crate::kernel::accesses::{Access, Evidence};
use crate::kernel::effects::is_speculatable;
use crate::schedule::patch::Patch;
use crate::schedule::{Outcome, Path, build, index_map};

pub struct Padding<'a> {
    pub old: &'a Buffer,
    pub new: &'a Buffer,
    /// Over the new shape.
    pub loops: Vec<Loop>,
    /// The old indices, in terms of those loops.
    pub inverse: Vec<PrimExpr>,
    /// Of the new indices.
    pub value: Lambda,
}

impl Padding<'_> {
    /// Where the loops are at an element that the old buffer did not have. `None` if they never are.
    pub fn condition(&self, context: &Analyzer) -> Option<PrimExpr> {
        let mut analyzer = context.clone();
        self.loops.iter().for_each(|inner| analyzer.bind(&inner.var, &inner.range));
        let beyond = |(index, size): (&PrimExpr, &PrimExpr)| {
            if analyzer.entails(&index.clone().less(size)) {
                return None;
            }
            // In the last tile, past its used part.
            Some(match (index.as_binary(), size.as_int()) {
                (Some((BinOp::Add, high, low)), Some(_))
                    if let Some((BinOp::Mul, tile, width)) = high.as_binary()
                        && low.as_var().is_some() =>
                {
                    let (last, used) = (size.clone().floor_div(width), size.clone().floor_mod(width));
                    PrimExpr::binary(BinOp::Eq, tile, last).and(PrimExpr::binary(BinOp::Le, used, low))
                }
                _ => PrimExpr::binary(BinOp::Le, size, index),
            })
        };
        self.inverse
            .iter()
            .zip(self.old.dims())
            .filter_map(beyond)
            .reduce(|one, other| PrimExpr::binary(BinOp::Or, one, other))
    }

    fn axes(&self) -> (Vec<Axis>, Substitution) {
        let axis = |inner: &Loop| {
            build::axis(format!("v_{}", inner.var.name), AxisKind::Spatial, inner.range.clone(), (&inner.var).into())
        };
        let axes: Vec<Axis> = self.loops.iter().map(axis).collect();
        let renamed = Substitution::of(self.loops.iter().map(|inner| inner.var.clone()).zip(build::vars_of(&axes)));
        (axes, renamed)
    }

    fn value_at(&self, indices: &[PrimExpr]) -> PrimExpr {
        index_map::apply(&self.value, indices, None).swap_remove(0).coerce(self.new.dtype)
    }

    /// The scope's block with the padding written where the buffer is, or assumed if nothing writes it. Its other
    /// uses of the old buffer are left as they are.
    pub fn added(&self, scope: &Path, condition: &PrimExpr) -> Outcome<Stmt> {
        let is_store = |stmt: &Stmt| matches!(&stmt.kind, StmtKind::Store { buffer, .. } if buffer == self.old);
        let mut stores = Path::all(&scope.model, scope.position, is_store);
        stores.retain(|store| store.is_in(&scope.stmt));
        let mut patch = Patch::default();
        let (axes, mut renamed) = self.axes();
        let indices = build::vars_of(&axes);
        let widened: Vec<(&Stmt, Stmt)> =
            stores.iter().filter_map(|store| self.widened(store, condition)).take(1).collect();
        if let [(old, new)] = &widened[..] {
            patch.replace(old, [new.clone()]);
        } else if let Some(last) = stores.last() {
            let store = build::store(self.new, &indices, self.value_at(&indices));
            let block = build::block(format!("buffer_{}_padding", self.new.name), axes, vec![store]);
            let block = Block { predicate: Some(Clause::unwritten(condition.clone())), ..block };
            patch.after(last.at(scope.depth() + 1), build::nested(self.loops.clone(), block.at(Origin::none())));
        } else {
            let holds = PrimExpr::binary(BinOp::Eq, PrimExpr::load(self.new, &indices[..]), self.value_at(&indices));
            let fact = PrimExpr::intrinsic(
                "assume",
                [PrimExpr::binary(BinOp::Or, !renamed.apply(condition), holds)],
                DType::BOOL,
            );
            let block = build::block(
                format!("buffer_{}_assumptions", self.new.name),
                axes,
                vec![Stmt::new(StmtKind::Eval(fact), Origin::none())],
            );
            patch.insert(&scope.the_block()?.body, 0, build::nested(self.loops.clone(), block.at(Origin::none())));
        }
        Ok(scope.stmt.rewritten(&mut patch))
    }

    /// A nest that only stores to each old element in order, and the same nest over the new shape.
    fn widened<'p>(&self, store: &'p Path, condition: &PrimExpr) -> Option<(&'p Stmt, Stmt)> {
        let StmtKind::Store { indices, .. } = &store.stmt.kind else { return None };
        let holder = store.up_to(store.scope_depth().checked_sub(1)?);
        let bound =
            Substitution::of(holder.axes().iter().map(|axis| (axis.var.clone(), axis.value.clone()))).apply(indices);
        let top = store.around.iter().position(|outer| {
            outer.as_loop().is_some_and(|own| bound.first().and_then(PrimExpr::as_var) == Some(&own.var))
        })?;
        let nest: Vec<&Loop> =
            store.around.get(top..top + bound.len())?.iter().map(Stmt::as_loop).collect::<Option<_>>()?;
        let is_row = |((own, index), size): ((&&Loop, &PrimExpr), &PrimExpr)| {
            own.is_plain() && index.as_var() == Some(&own.var) && equal::same(&own.range, &Range::up_to(size.clone()))
        };
        store.up_to(top + nest.len() - 1).perfect_nest(top).ok()?;
        let body = &nest.last()?.body;
        let accesses = store.model.accesses();
        let listed = accesses.of_suite(body);
        let element = accesses.values.apply(&bound);
        // The iterations will run in another order, so each must keep to its own element.
        let is_own = |access: &Access| match access.is_to(self.old) {
            true => equal::same(&access.element[..], &element[..]),
            false => !access.is_write && access.evidence == Evidence::Seen,
        };
        let mut is_other =
            |stmt: &Stmt| !matches!(stmt.kind, StmtKind::Store { .. } | StmtKind::For(_) | StmtKind::Block(_));
        // The added iterations evaluate all but the stored values.
        let mut has_unsafe_header = |stmt: &Stmt| match &stmt.kind {
            StmtKind::Block(block) => {
                block.predicate.is_some() || !is_speculatable(&block.axes) || !block.matches.is_empty()
            }
            StmtKind::For(inner) => !is_speculatable(&inner.range),
            _ => false,
        };
        if !nest.iter().zip(&bound).zip(self.old.dims()).all(is_row)
            || !listed.iter().all(is_own)
            || body.iter().any(|stmt| stmt.any(&mut has_unsafe_header))
            || body.iter().any(|stmt| stmt.any(&mut is_other))
        {
            return None;
        }
        let mut values = Substitution::of(nest.iter().map(|own| own.var.clone()).zip(self.inverse.iter().cloned()));
        let own_axes: Vec<&Var> = indices
            .iter()
            .filter_map(PrimExpr::as_var)
            .filter(|var| holder.axes().iter().any(|axis| axis.var == **var))
            .collect();
        let mut rewrite = Widen {
            padding: self,
            condition: condition.clone(),
            indices: self.loops.iter().map(|inner| (&inner.var).into()).collect(),
        };
        let mut body = body.clone();
        if own_axes.len() == indices.len() {
            let (axes, mut renamed) = self.axes();
            own_axes.iter().zip(&self.inverse).for_each(|(var, index)| values.set(var, renamed.apply(index)));
            (rewrite.condition, rewrite.indices) = (renamed.apply(condition), build::vars_of(&axes));
            let mut block = holder.stmt.as_block()?.clone();
            let first = block.axes.iter().position(|axis| own_axes.contains(&&axis.var))?;
            block.axes.retain(|axis| !own_axes.contains(&&axis.var));
            block.axes.splice(first..first, axes);
            body = Patch::default().replace(&holder.stmt, [block.at(holder.stmt.origin)]).body(&body)?;
            // Every store must see the new axes.
            if listed.iter().any(|access| access.is_write && !access.block().is_some_and(|own| own.is(&holder.stmt))) {
                return None;
            }
        } else if used_vars(indices).iter().any(|var| nest.iter().all(|own| own.var != *var)) {
            return None;
        }
        let body = values.apply(&body).rewritten(&mut rewrite);
        let outer = self
            .loops
            .iter()
            .rev()
            .fold(body, |body, inner| vec![Loop { body, ..inner.clone() }.at(store.at(top).origin)]);
        Some((store.at(top), outer.into_iter().next()?))
    }
}

/// Has each store write the padding's value where it is at the padding.
struct Widen<'a> {
    padding: &'a Padding<'a>,
    condition: PrimExpr,
    indices: Vec<PrimExpr>,
}

impl Walker for Widen<'_> {
    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        let StmtKind::Store { value, .. } = &stmt.kind else { return stmt.descend(self) };
        let value = PrimExpr::if_then_else(self.condition.clone(), self.padding.value_at(&self.indices), value.clone());
        Some(Stmt::new(
            StmtKind::Store { buffer: self.padding.new.clone(), indices: self.indices.clone().into(), value },
            stmt.origin,
        ))
    }
}
