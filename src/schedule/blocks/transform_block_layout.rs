//! Gives a block new axes and loops, by a one-to-one map of its old axes. Its buffers stay as they are.
//!
//! ```text
//! for i, j in T.grid(4, 8): B[i, j] = 0     =>     for ax0 in range(32): B[ax0 // 8, ax0 % 8] = 0
//! sch.transform_block_layout(B, lambda i, j: (i * 8 + j,))
//! ```

use crate::arith::{self, IterMap};
use crate::ir::invocation::Datum;
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Axis, AxisKind, Block, Loop};
use crate::ir::walk::{any_prim, used_vars, uses_var};
use crate::ir::{PrimExpr, PrimKind};
use crate::kernel::bindings::domains;
use crate::schedule::args::Args;
use crate::schedule::build::{self, substituted};
use crate::schedule::index_map;
use crate::schedule::legality::Obligation::{
    AreIndependent, HasFixedRange, HasNoBreak, IsSelfContained, RunsToEnd, StepsCommute,
};
use crate::schedule::menu::{Cursor, Offer, asked, place};
use crate::schedule::patch::Patch;
use crate::schedule::{Outcome, Path, Primitive, Schedule};
use crate::validate::Code;

pub const PRIMITIVE: Primitive = Primitive {
    name: "transform_block_layout",
    doc: "Gives a block new axes and loops, by a map of its old ones.",
    params: &["block", "index_map"],
    apply,
    offers,
};

fn apply(schedule: &mut Schedule, args: &Args) -> Outcome {
    let (path, map) = (schedule.block_at(args, "block")?, args.lambda("index_map")?);
    let (block, depth, context) = (path.the_block()?, path.scope_depth(), path.context(path.scope_depth()));
    path.perfect_nest(depth)?;
    let old: Vec<&Loop> = path.loops_from(depth).collect();
    let is_plain = |(outer, axis): (&&Loop, &Axis)| {
        axis.value.as_var() == Some(&outer.var)
            && outer.step.is_none()
            && outer.range.min.is_zero()
            && axis.domain.min.is_zero()
            && arith::equal(&outer.range.extent, &axis.domain.extent) == Some(true)
    };
    if old.is_empty() || old.len() != block.axes.len() || !old.iter().zip(&block.axes).all(is_plain) {
        return Err(path.refuse("must have one loop for each axis, in order, that runs all of it from zero"));
    }
    if block
        .predicate
        .as_ref()
        .is_some_and(|predicate| !path.model.memory().is_invariant(&predicate.value, &block.body))
    {
        return Err(path.refuse_as(Code::DependsOnData, "has a `T.where` that reads what the block writes"));
    }
    let nest = path.scope_loops();
    for outer in &nest {
        schedule.require(&[HasNoBreak(outer), HasFixedRange(outer, std::slice::from_ref(path.at(depth)))])?;
    }
    index_map::check_arity(&path, map, old.len(), "axes")?;
    let widest = block.axes.iter().map(|axis| axis.var.dtype()).max_by_key(|dtype| dtype.bits);
    let widen = |result: PrimExpr| {
        widest.filter(|dtype| dtype.bits > result.dtype().bits).map_or(result.clone(), |dtype| result.cast(dtype))
    };
    let results: Vec<PrimExpr> = index_map::apply(map, &build::vars_of(&block.axes), None)
        .into_iter()
        .map(|result| if result.as_int().is_some() { widen(result) } else { result })
        .collect();
    let has_cast = any_prim(&results, |part| matches!(part.kind(), Some(PrimKind::Cast(_))));
    let mapped = IterMap::new(&context, &results, &domains(&block.axes).loops, &[]).ok();
    let mapped = mapped
        .filter(|mapped| !has_cast && mapped.fills_box() && mapped.ranges().iter().all(|range| range.min.is_zero()));
    let not_bijective =
        || path.refuse("needs a map that only splits, fuses and permutes its axes, one to one and without padding");
    let mapped = mapped.ok_or_else(not_bijective)?;
    let (loops, mut axes) = build::grid("ax", mapped.ranges());
    for (new, result) in axes.iter_mut().zip(&results).filter(|(new, _)| !new.domain.extent.is_one()) {
        let used = used_vars(result);
        let mut kinds = block.axes.iter().filter(|axis| used.contains(&axis.var)).map(|axis| axis.kind);
        let kind = kinds.next().filter(|first| *first != AxisKind::Opaque && kinds.all(|other| other == *first));
        new.kind = kind.ok_or_else(|| path.refuse("would get an axis that mixes spatial and reduction axes"))?;
    }
    let mut analyzer = domains(&axes).analyzer(&context);
    let inverse = mapped.inverse(&build::vars_of(&axes)).ok_or_else(not_bijective)?;
    let inverse: Vec<PrimExpr> =
        inverse.iter().zip(&block.axes).map(|(index, axis)| unwidened(analyzer.shorten(index), axis)).collect();

    let turn = |indices: &[PrimExpr], axes: &[Axis]| {
        indices.iter().zip(axes).fold(PrimExpr::literal(0), |turn, (index, axis)| turn * &axis.domain.extent + index)
    };
    let (before, after) = (turn(&build::vars_of(&block.axes), &block.axes), turn(&results, &axes));
    if domains(&block.axes).analyzer(&context).equal(&before, &after) != Some(true) {
        schedule.require(&[RunsToEnd(&nest[nest.len() - 1]), IsSelfContained(&path), AreIndependent(&path)])?;
        let steps = |indices: &[PrimExpr], axes: &[Axis]| {
            let (indices, axes): (Vec<_>, Vec<_>) = indices
                .iter()
                .cloned()
                .zip(axes.iter().cloned())
                .filter(|(_, axis)| axis.kind != AxisKind::Spatial)
                .unzip();
            turn(&indices, &axes)
        };
        let before = steps(&build::vars_of(&block.axes), &block.axes);
        let after = steps(&results, &axes);
        if domains(&block.axes).analyzer(&context).equal(&before, &after) != Some(true) {
            schedule.require(&[StepsCommute(&path)])?;
        }
        let starts_first = |(axis, index): (&Axis, &PrimExpr)| {
            axis.kind == AxisKind::Spatial || arith::simplify(&domains(&axes).at_start(index)).is_zero()
        };
        if !block.axes.iter().zip(&inverse).all(starts_first) {
            return Err(path.refuse("would not start its reduction with the step that runs its `T.init`"));
        }
    }

    let mut values = Substitution::of(block.axes.iter().map(|axis| axis.var.clone()).zip(inverse.iter().cloned()));
    let mut of_loops = Substitution::of(axes.iter().map(|axis| (axis.var.clone(), axis.value.clone())));
    old.iter().zip(&inverse).for_each(|(outer, index)| values.set(&outer.var, of_loops.apply(index)));
    let new = substituted(&path, &Block { axes: axes.clone(), ..block.clone() }, &mut values)?;
    let new =
        build::shortened(&mut analyzer, &new, |expr| uses_var(expr, |var| axes.iter().any(|axis| axis.var == *var)));
    let nest = loops
        .into_iter()
        .rev()
        .fold(new.at(path.stmt.origin), |stmt, outer| Loop { body: vec![stmt], ..outer }.at(path.at(depth).origin));
    schedule.commit(&path, Patch::default().replace(path.at(depth), [nest]).apply(&path.model.function))?;
    Ok(Datum::NONE)
}

/// The inverse is worked out in the widest type of all the axes, which this axis may not have.
fn unwidened(index: PrimExpr, axis: &Axis) -> PrimExpr {
    match index.kind() {
        Some(PrimKind::Cast(inner)) if inner.dtype() == axis.var.dtype() => inner.clone(),
        _ => index,
    }
}

fn offers(cursor: &Cursor) -> Vec<Offer> {
    let is_plain = |block: &Path| {
        !block.axes().is_empty()
            && block.axes().iter().all(|axis| axis.value.as_var().is_some())
            && block.perfect_nest(block.scope_depth()).is_ok()
    };
    let offer = |(block, _): (&Path, _)| {
        let map = index_map::template(block.axes().iter().map(|axis| axis.var.name.as_str()));
        Offer::new(format!("map the axes of {} by…", block.name()), [place(block), asked(map)])
    };
    cursor.stage().filter(|(block, _)| is_plain(block)).map(offer).into_iter().collect()
}
