//! Moves a block under a loop, to run the instances that its neighbours there need, or make possible.

use super::caching::sweep_for;
use crate::arith::{Analyzer, IterMap};
use crate::ir::invocation::Datum;
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Axis, AxisKind, Block, Loop, Range, Region, Stmt};
use crate::ir::walk::used_vars;
use crate::ir::{BinOp, PrimExpr, Var};
use crate::kernel::bindings::domains;
use crate::kernel::effects;
use crate::kernel::footprint::{Sweep, joined, or_whole, union};
use crate::schedule::args::Args;
use crate::schedule::handles::Handle;
use crate::schedule::legality::Obligation::{
    HasNoNewRace, IsRecomputable, IsSelfContained, KeepsThreadsInStep, PassesNoUnknownCode, ReadsFinalValues,
    ReducesInOrder, RegionsHold, StepsCommute, WritesFinalValues,
};
use crate::schedule::legality::Uses;
use crate::schedule::patch::Patch;
use crate::schedule::path::{Role, describe};
use crate::schedule::scope::Scope;
use crate::schedule::{Outcome, Path, Schedule, build, tvm_rules};

/// Takes the `block` to the `loop`. A sampled location may instead say to leave it, or to inline it.
pub fn to_location(
    schedule: &mut Schedule,
    args: &Args,
    inline: fn(&mut Schedule, &Args) -> Outcome,
    to_loop: fn(&mut Schedule, &Args, &Scope, [&Path; 2]) -> Outcome<()>,
) -> Outcome {
    let block = schedule.block_at(args, "block")?;
    match args.get("loop").and_then(|target| schedule.handle(target)) {
        Some(Handle::Root) => {}
        Some(Handle::Inline) => return inline(schedule, args),
        _ => {
            let target = schedule.loop_at(args, "loop")?;
            to_loop(schedule, args, &Scope::of_stage(&block)?, [&block, &target])?;
        }
    }
    Ok(Datum::NONE)
}

/// `role` is that of the block's regions which its neighbours under the loop decide: its writes if they are its
/// consumers, and its reads if they are its producers. Returns the block in its new place.
pub fn move_block(
    schedule: &mut Schedule,
    args: &Args,
    scope: &Scope,
    [block, target]: [&Path; 2],
    role: Role,
) -> Outcome<Path> {
    tvm_rules::pipeline(scope)?;
    tvm_rules::complete_or_reduction_block(scope, block)?;
    if block.is_in(&target.stmt) {
        return Err(block.refuse(format!("is under {} already", describe(&target.stmt))));
    }
    if target.scope_depth() != scope.depth() || !target.is_in(&scope.root.stmt) {
        return Err(block.refuse(format!("and {} are not directly in the same block", describe(&target.stmt))));
    }
    let (producers, consumers) = (scope.producers(block), scope.consumers(block));
    let (neighbours, verb) =
        if role == Role::Write { (&consumers, "uses the result of") } else { (&producers, "feeds") };
    if let Some(stray) = neighbours.iter().find(|neighbour| !neighbour.is_in(&target.stmt)) {
        return Err(stray.refuse(format!(
            "{verb} {}, but is not under {}",
            describe(&block.stmt),
            describe(&target.stmt)
        )));
    }
    schedule.require(&[
        PassesNoUnknownCode(scope, block),
        RegionsHold(scope, block, Uses::OfBlock),
        IsSelfContained(block),
        IsRecomputable(block),
        ReducesInOrder(block),
        ReadsFinalValues(scope, block),
        WritesFinalValues(scope, block),
    ])?;
    let index = position(args, scope, [block, target], &producers, &consumers)?;

    let mut analyzer = target.context(target.depth() + 1);
    let mut needs: Vec<Option<Range>> = vec![None; block.axes().len()];
    for (own, theirs) in regions(block, target, neighbours, role, &mut analyzer) {
        for (axis, range) in solve(block, &own, &theirs, &analyzer)? {
            needs[axis] = Some(needs[axis].take().map_or(range.clone(), |known| union(&mut analyzer, &known, &range)));
        }
    }
    let nest = rebound(block, needs, args.flag("preserve_unit_loops", false)?, &mut analyzer, target)?;
    let new = Patch::default()
        .replace(&block.stmt, [])
        .insert(&target.the_loop()?.body, index, nest)
        .apply(&block.model.function);
    schedule.commit(block, new)?;

    let moved = schedule.refind(block)?;
    if !keeps_order_of_steps(block) || !keeps_order_of_steps(&moved) {
        schedule.require(&[StepsCommute(block)])?;
    }
    schedule.require(&[HasNoNewRace(&moved, &block.model), KeepsThreadsInStep(&moved, &block.model)])?;
    Ok(moved)
}

/// Whether a block takes the steps of its reduction, if it has one, in the order of its axes.
fn keeps_order_of_steps(block: &Path) -> bool {
    let mut bindings = block.bindings(block.scope_depth());
    bindings.axes.retain(|axis| axis.kind != AxisKind::Spatial);
    bindings.runs_in_axis_order()
}

/// Where the block goes in the loop's body: after its producers and before its consumers.
fn position(
    args: &Args,
    scope: &Scope,
    [block, target]: [&Path; 2],
    producers: &[&Path],
    consumers: &[&Path],
) -> Outcome<usize> {
    let body = &target.the_loop()?.body;
    let holds = |stmt: &Stmt, blocks: &[&Path]| blocks.iter().any(|block| block.is_in(stmt));
    let first = body.iter().rposition(|stmt| holds(stmt, producers)).map_or(0, |last| last + 1);
    let last = body.iter().position(|stmt| holds(stmt, consumers)).unwrap_or(body.len());
    let inside = || scope.stages.iter().filter(|stage| stage.is_in(&target.stmt));
    let is_outside = |other: &&&Path| !other.is_in(&target.stmt);
    let precedes = |one: &Path, other: &Path| scope.before(other).any(|earlier| earlier.stmt.is(&one.stmt));
    if first > last
        || producers.iter().filter(is_outside).any(|producer| inside().any(|stage| precedes(stage, producer)))
        || consumers.iter().filter(is_outside).any(|consumer| inside().any(|stage| precedes(consumer, stage)))
    {
        return Err(target.refuse(format!(
            "has no place that is after the producers of {} and before its consumers",
            describe(&block.stmt)
        )));
    }
    match args.int_or("index", -1)? {
        -1 => Ok(last),
        -2 => Ok(first),
        index => usize::try_from(index).ok().filter(|index| (first..=last).contains(index)).ok_or_else(|| {
            target.refuse(format!(
                "can take the block at an `index` from {first} to {last}, or -1 or -2, but not at {index}"
            ))
        }),
    }
}

/// For each buffer, what one instance of the block touches, and what the neighbours touch in one iteration.
fn regions(
    block: &Path,
    target: &Path,
    neighbours: &[&Path],
    role: Role,
    analyzer: &mut Analyzer,
) -> Vec<(Region, Region)> {
    let (depth, mut found) = (target.depth() + 1, Vec::<(Region, Region)>::new());
    let context = analyzer.clone();
    for buffer in block.regions(role).iter().map(|region| &region.buffer) {
        let swept = |neighbour: &&Path| -> Vec<Region> {
            let (sweep, role) = match role {
                Role::Write => (sweep_for(buffer, neighbour, depth), Role::Read),
                Role::Read => (neighbour.sweep(depth), Role::Write),
            };
            let regions = neighbour.regions_of(role, buffer).map(|region| neighbour.bound(region));
            let spans = regions.map(|region| or_whole(&region, sweep.span(&context, &region.ranges)));
            spans.map(|span| block.hoistable(span, Some(&mut context.clone()))).collect()
        };
        if found.iter().all(|(own, _)| own.buffer != *buffer) {
            let theirs = joined(analyzer, neighbours.iter().flat_map(swept));
            found.extend(joined(analyzer, block.regions_of(role, buffer).cloned()).zip(theirs));
        }
    }
    found
}

/// Ranges for some axes, by their positions, that hold every instance whose region meets `theirs`.
fn solve(block: &Path, own: &Region, theirs: &Region, context: &Analyzer) -> Outcome<Vec<(usize, Range)>> {
    let starts: Vec<PrimExpr> = own.ranges.iter().map(|range| range.min.clone()).collect();
    let map = IterMap::new(context, &starts, &domains(block.axes()).loops, &[]).ok();
    let mut sweep = Sweep::default();
    let mut element = |range: &Range| {
        if range.extent.is_one() {
            return range.min.clone();
        }
        sweep.loops.push((Var::generated("index", range.min.dtype().settled()), range.clone()));
        sweep.loops.last().map_or(range.min.clone(), |(var, _)| var.into())
    };
    let element: Vec<PrimExpr> = theirs.ranges.iter().map(&mut element).collect();
    let is_point = own.ranges.iter().all(|range| range.extent.is_one());
    if let Some(inverse) = map.filter(|map| is_point && map.fills_box()).and_then(|map| map.inverse(&element)) {
        let ranges = sweep.span(context, &inverse.into_iter().map(Range::point).collect::<Vec<_>>());
        return Ok(ranges.into_iter().enumerate().filter_map(|(axis, range)| Some((axis, range?))).collect());
    }
    let mut analyzer = context.clone();
    let mut found = Vec::new();
    for (own_range, wanted) in own.ranges.iter().zip(&theirs.ranges) {
        let index = analyzer.simplify(&own_range.min);
        let used = used_vars(&index);
        let mut axes = (0..block.axes().len()).filter(|axis| used.contains(&block.axes()[*axis].var));
        let between = |first: PrimExpr, last: PrimExpr| Range { extent: last + 1 - &first, min: first };
        let (is_point, last) = (own_range.extent.is_one(), wanted.end() - 1);
        let is_axis = |expr: &PrimExpr, axis: usize| expr.as_var() == Some(&block.axes()[axis].var);
        match (axes.next(), axes.next(), index.as_binary()) {
            (None, ..) if is_point && wanted.extent.is_one() && analyzer.equal(&index, &wanted.min) == Some(true) => {}
            (Some(axis), None, None) if is_point && is_axis(&index, axis) => found.push((axis, wanted.clone())),
            (Some(axis), None, Some((BinOp::Mul, left, stride)))
                if is_axis(left, axis) && analyzer.bounds(stride).min > 0 =>
            {
                found.push((axis, between(wanted.min.clone().floor_div(stride), last.floor_div(stride))));
            }
            (Some(axis), None, Some((BinOp::FloorDiv, left, size)))
                if is_point && is_axis(left, axis) && analyzer.bounds(size).min > 0 =>
            {
                found.push((axis, Range { min: wanted.min.clone() * size, extent: wanted.extent.clone() * size }));
            }
            // The low digits of an axis say nothing of its range.
            (Some(_), None, Some((BinOp::FloorMod | BinOp::FloorDiv, ..))) if is_point => {}
            _ => {
                let (buffer, index) = (&own.buffer.name, crate::print::prim(&index));
                return Err(block.refuse(format!(
                    "indexes `{buffer}` with `{index}`, from which the instances to run cannot be worked out"
                )));
            }
        }
    }
    Ok(found)
}

/// The block under new loops that run each axis over what is needed of it, within its domain.
fn rebound(
    path: &Path,
    needs: Vec<Option<Range>>,
    keeps_unit_loops: bool,
    analyzer: &mut Analyzer,
    target: &Path,
) -> Outcome<Stmt> {
    let block = path.the_block()?;
    let units = target
        .loops_from(target.scope_depth())
        .chain(target.stmt.as_loop())
        .filter(|outer| outer.range.extent.is_one());
    let mut units = Substitution::of(units.map(|outer| (outer.var.clone(), outer.range.min.clone())));
    let (mut loops, mut axes, mut limits) = (Vec::<Loop>::new(), Vec::new(), Vec::new());
    for (axis, need) in block.axes.iter().zip(needs) {
        let domain = &axis.domain;
        // The new loops start even where the neighbour's have no iteration, so their extents must not divide by a size.
        let need = need.filter(|need| effects::is_speculatable(&analyzer.simplify(&need.extent)));
        let mut range = need.map_or_else(|| domain.clone(), |need| units.apply(&need));
        let [min, end] =
            [range.min.clone().max(&domain.min), range.end().min(domain.end())].map(|bound| analyzer.simplify(&bound));
        let is_inside = analyzer.at_most(&domain.min, &range.min) && analyzer.at_most(&range.end(), &domain.end());
        let is_around = analyzer.at_most(&range.min, &domain.min) && analyzer.at_most(&domain.end(), &range.end());
        if !is_inside && (is_around || min.as_int().zip(end.as_int()).is_some_and(|(min, end)| min < end)) {
            range = Range { extent: end - &min, min };
        }
        let [min, extent] = [range.min, range.extent].map(|part| analyzer.simplify(&part.coerce(axis.var.dtype())));
        let mut value = min;
        if keeps_unit_loops || !extent.is_one() {
            let inner = build::serial(format!("ax{}", loops.len()), Range::up_to(extent));
            analyzer.bind(&inner.var, &inner.range);
            value = value + &inner.var;
            if inner.range.extent.is_one() {
                units.set(&inner.var, inner.range.min.clone());
            }
            loops.push(inner);
        }
        limits.extend([PrimExpr::binary(BinOp::Le, &domain.min, &value), value.clone().less(domain.end())]);
        axes.push(Axis { value, ..axis.clone() });
    }
    limits.extend(path.fixed_guards());
    let predicate = build::predicate(block.predicate.as_ref(), analyzer.needed(&units.apply(&limits)));
    Ok(build::nested(loops, Block { axes, predicate, ..block.clone() }.at(path.stmt.origin)))
}
