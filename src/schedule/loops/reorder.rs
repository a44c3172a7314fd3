//! Puts loops of one nest in a given order. Those not named keep their places.
//!
//! ```text
//! for i, j, k in T.grid(4, 8, 16):     =>     for k, j, i in T.grid(16, 8, 4):
//! sch.reorder(k, i)
//! ```

use crate::arith::{Analyzer, NotAffine, present_value};
use crate::ir::Var;
use crate::ir::invocation::Datum;
use crate::ir::tir::{AxisKind, Block, Loop, Range, Stmt};
use crate::ir::walk::used_vars;
use crate::kernel::effects;
use crate::print;
use crate::schedule::args::Args;
use crate::schedule::legality::Obligation::{HasFixedRange, HasNoNewRace, MayReorder, RunsToEnd};
use crate::schedule::menu::{Cursor, Offer, place};
use crate::schedule::path::name;
use crate::schedule::tvm_rules::affine_binding;
use crate::schedule::{Outcome, Path, Primitive, Schedule};
use crate::validate::{Code, Refusal};

pub const PRIMITIVE: Primitive = Primitive {
    name: "reorder",
    doc: "Puts loops of one nest in a given order.",
    params: &["*ordered_loops"],
    apply,
    offers,
};

fn apply(schedule: &mut Schedule, args: &Args) -> Outcome {
    let named = schedule.loops_at(args, "*ordered_loops")?;
    let depth = |path: &&Path| path.around.len();
    let (Some(top), Some(bottom), 2..) = (named.iter().min_by_key(depth), named.iter().max_by_key(depth), named.len())
    else {
        return Ok(Datum::NONE);
    };
    let chain = chain(&named, top, bottom)?;
    let position = |path: &Path| path.around.len() - top.around.len();
    let mut order: Vec<usize> = (0..chain.len()).collect();
    let slots = (0..chain.len()).filter(|slot| named.iter().any(|path| position(path) == *slot));
    slots.zip(&named).for_each(|(slot, path)| order[slot] = position(path));
    let loops: Vec<&Loop> = chain.iter().filter_map(Stmt::as_loop).collect();

    affine_blocks(top, &loops)?;
    movable_ranges(&chain, &loops, &order)?;
    if order.is_sorted() {
        return Ok(Datum::NONE);
    }
    let paths: Vec<Path> = (top.depth()..=bottom.depth()).map(|depth| bottom.up_to(depth)).collect();
    for path in &paths {
        schedule.require(&[HasFixedRange(path, std::slice::from_ref(&top.stmt))])?;
    }
    schedule.require(&[RunsToEnd(bottom), MayReorder(&paths, &order)])?;

    let mut body = loops[chain.len() - 1].body.clone();
    for &position in order.iter().rev() {
        body = vec![Loop { body, ..loops[position].clone() }.at(chain[position].origin)];
    }
    schedule.commit(top, top.replaced(body.remove(0)))?;
    // A concurrent loop that moves outwards takes over the dependences that the loops it passes kept in order.
    let innermost = schedule.refind(&paths[order[order.len() - 1]])?;
    schedule.require(&[HasNoNewRace(&innermost, &top.model)])?;
    Ok(Datum::NONE)
}

/// The statements from `top` down to `bottom`, if they are directly nested loops that include all those named.
fn chain(named: &[Path], top: &Path, bottom: &Path) -> Result<Vec<Stmt>, Refusal> {
    let chain: Vec<Stmt> = bottom.around[top.around.len()..].iter().chain([&bottom.stmt]).cloned().collect();
    for (index, path) in named.iter().enumerate() {
        let refuse = |message: String| Err(Refusal::not_applicable(path.stmt.origin, message));
        if named[..index].iter().any(|earlier| earlier.stmt.is(&path.stmt)) {
            return refuse(format!("loop `{}` is named twice", name(&path.stmt)));
        }
        if !chain.iter().any(|link| link.is(&path.stmt)) {
            return refuse(format!(
                "loops `{}` and `{}` are not in one nest: neither is inside the other",
                name(&path.stmt),
                name(&bottom.stmt)
            ));
        }
    }
    let between = format!("loops `{}` and `{}`", name(&top.stmt), name(&bottom.stmt));
    if let Some((stmt, block)) = chain.iter().find_map(|stmt| Some((stmt, stmt.as_block()?))) {
        return Err(Refusal::not_applicable(
            stmt.origin,
            format!("{between} are not in one scope: block `{}` stands between them", block.name),
        ));
    }
    for pair in chain.windows(2) {
        if let Some(other) = pair[0].children().find(|child| !child.is(&pair[1]) || child.as_loop().is_none()) {
            return Err(Refusal::not_applicable(
                other.origin,
                format!("{between} are not directly nested: `{}` also holds this statement", name(&pair[0])),
            ));
        }
    }
    Ok(chain)
}

/// Each outermost block under the loops must have plain axes, bound to splits and fusions of the loops.
fn affine_blocks(top: &Path, chain: &[&Loop]) -> Result<(), Refusal> {
    fn search(stmt: &Stmt, loops: &mut Vec<(Var, Range)>, outer: usize) -> Result<(), Refusal> {
        if stmt.as_block().is_some() {
            return affine_block(stmt, &loops[outer..])
                .or_else(|refusal| affine_block(stmt, loops).map_err(|_| refusal));
        }
        let depth = loops.len();
        loops.extend(stmt.as_loop().map(|inner| (inner.var.clone(), inner.range.clone())));
        stmt.children().try_for_each(|child| search(child, loops, outer))?;
        loops.truncate(depth);
        Ok(())
    }

    let mut loops = top.sweep(top.scope_depth()).loops;
    let outer = loops.len();
    loops.extend(chain.iter().map(|inner| (inner.var.clone(), inner.range.clone())));
    chain.last().iter().flat_map(|bottom| &bottom.body).try_for_each(|stmt| search(stmt, &mut loops, outer))
}

fn affine_block(stmt: &Stmt, loops: &[(Var, Range)]) -> Result<(), Refusal> {
    let Some(block) = stmt.as_block() else { return Ok(()) };
    let Some(first) = block.axes.first() else { return Ok(()) };
    if let Some(axis) = block.axes.iter().find(|axis| !matches!(axis.kind, AxisKind::Spatial | AxisKind::Reduce)) {
        let message = format!(
            "axis `{}` of block `{}` is of kind {}, so the order of its iterations matters",
            axis.var.name,
            block.name,
            axis.kind.name()
        );
        return Err(Refusal::not_applicable(axis.origin, message));
    }
    let predicate = block.predicate.as_ref();
    let check = |stmt: &Stmt| affine_binding(stmt, loops, &Analyzer::default());
    let dependent = loops.iter().find_map(|(var, range)| {
        Some((var, used_vars(range).into_iter().find(|used| loops.iter().any(|(other, _)| other == used))?))
    });
    let (origin, problem) = match (check(stmt), predicate, dependent) {
        (Ok(()), ..) => return Ok(()),
        (Err(_), _, Some((var, outer))) => {
            (first.origin, format!("the range of loop `{}` depends on loop `{}`", var.name, outer.name))
        }
        (Err(NotAffine::Value(index)), ..) => {
            let axis = &block.axes[index];
            (
                axis.origin,
                format!(
                    "axis `{}` is bound to `{}`, which does not step through a range without gaps",
                    axis.var.name,
                    print::prim(&axis.value)
                ),
            )
        }
        (Err(_), Some(predicate), _) if check(&Block { predicate: None, ..block.clone() }.at(stmt.origin)).is_ok() => {
            (predicate.origin, "its `T.where` ties loops together in another way than its axes do".into())
        }
        (Err(NotAffine::Predicate), Some(predicate), _) => {
            (predicate.origin, "its `T.where` is more than bounds on the loops".into())
        }
        (Err(_), ..) => (first.origin, "two of its axes share a part of one loop".into()),
    };
    Err(Refusal::not_applicable(origin, format!("block `{}` has no affine binding: {problem}", block.name)))
}

/// No loop may end up outside one that its range depends on, or that keeps its range from being evaluated.
fn movable_ranges(chain: &[Stmt], loops: &[&Loop], order: &[usize]) -> Result<(), Refusal> {
    for (rank, &position) in order.iter().enumerate() {
        let (inner, origin) = (loops[position], chain[position].origin);
        let bounds = (inner.range.clone(), inner.step.clone());
        let used = used_vars(&bounds.0).into_iter().chain(used_vars(&bounds.1)).collect::<Vec<_>>();
        if let Some(needed) = order[rank..].iter().map(|later| &loops[*later].var).find(|var| used.contains(var)) {
            return Err(Refusal::not_applicable(
                origin,
                format!(
                    "the range of loop `{}` depends on loop `{}`, which would be inside it",
                    inner.var.name, needed.name
                ),
            ));
        }
        let is_never_empty =
            |passed: &usize| present_value(&loops[*passed].range.extent).is_some_and(|extent| extent > 0);
        let mut passed = order[rank..].iter().filter(|later| **later < position);
        let is_safe_anywhere = effects::is_speculatable(&bounds.0) && effects::is_speculatable(&bounds.1);
        if !is_safe_anywhere && !passed.all(is_never_empty) {
            let message =
                format!("the range of loop `{}` is only safe to evaluate inside the loops around it", inner.var.name);
            return Err(Refusal::new(Code::Unproved, origin, message));
        }
    }
    Ok(())
}

/// Swaps with the nearest loops around this one, and with those that it leads straight down to.
fn offers(cursor: &Cursor) -> Vec<Offer> {
    let path = &cursor.path;
    if cursor.as_loop().is_none() {
        return Vec::new();
    }
    let below = std::iter::successors(Some(path.clone()), |outer| {
        Some(outer.child(outer.stmt.children().find(|child| child.as_loop().is_some() || child.as_block().is_some())?))
    });
    let inner = below.skip(1).filter(|inner| inner.stmt.as_loop().is_some()).map(|inner| [path.clone(), inner]);
    let outer = path.scope_loops().into_iter().rev().map(|outer| [outer, path.clone()]);
    let offer = |[outer, inner]: [Path; 2]| {
        Offer::new(format!("swap {} and {}", outer.name(), inner.name()), [place(&inner), place(&outer)]).explained()
    };
    inner.take(3).chain(outer.take(3)).map(offer).collect()
}
