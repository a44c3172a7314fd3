//! Stores that give an element the same value whichever iteration makes them.

use super::accesses::{self, Access};
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Axis, AxisKind, Loop, Stmt, StmtKind};
use crate::ir::walk::{defined_vars, used_vars, uses_var};
use crate::ir::{Var, equal};

/// Whether the element that a block stores to tells all of the block's spatial axes, so that two iterations which
/// meet there are one instance of the block, run twice.
pub fn names_its_instance(access: &Access, nest: &Loop) -> bool {
    let (Some(block), StmtKind::Store { indices, .. }) =
        (access.context.block.as_ref().and_then(Stmt::as_block), &access.stmt.kind)
    else {
        return false;
    };
    let mut axes = Substitution::of(block.axes.iter().map(|axis| (axis.var.clone(), axis.value.clone())));
    let is_index = |var: &Var| indices.iter().any(|index| index.as_var() == Some(var));
    let is_told = |axis: &Axis| axis.kind == AxisKind::Reduce || axis.domain.extent.is_one() || is_index(&axis.var);
    // A block may also use the loops, and the axes of the blocks around it.
    let varies_unseen = || {
        let (mut varying, own) = (defined_vars(nest), defined_vars(block));
        varying.retain(|var| !own.contains(var) && !is_index(var));
        uses_var(&block.body, |var| varying.contains(var)) || uses_var(&block.init, |var| varying.contains(var))
    };
    !block.axes.is_empty()
        && block.axes.iter().all(is_told)
        && (access.is_write || equal::same(&axes.apply(indices)[..], &access.indices[..]))
        && !varies_unseen()
}

/// Whether its text leaves the value to the element and to what it loads.
fn follows_from_element(write: &Access, nest: &Loop) -> bool {
    let StmtKind::Store { indices, value, .. } = &write.stmt.kind else { return false };
    let is_index = |var: &Var| indices.iter().any(|index| index.as_var() == Some(var));
    used_vars(value).iter().all(is_index) || names_its_instance(write, nest)
}

/// The same must hold for the stores of the loop's body that feed it.
pub fn is_repeatable(write: &Access, nest: &Loop) -> bool {
    if !follows_from_element(write, nest) {
        return false;
    }
    let all = accesses::with_inner(&nest.body).list;
    let (mut feeding, mut next) = (vec![write], 0);
    while let Some(store) = feeding.get(next).copied() {
        next += 1;
        // What one instance of a block does inside is the same each time.
        let whole = store.context.block.as_ref().filter(|_| names_its_instance(store, nest)).unwrap_or(&store.stmt);
        let is_inside = |access: &&Access| whole.any(&mut |stmt| stmt.is(&access.stmt));
        for load in all.iter().filter(|access| !access.is_write).filter(is_inside) {
            for source in all.iter().filter(|other| other.is_write && other.buffer == load.buffer && !is_inside(other))
            {
                if !follows_from_element(source, nest) {
                    return false;
                }
                feeding.extend(feeding.iter().all(|known| !known.stmt.is(&source.stmt)).then_some(source));
            }
        }
    }
    true
}
