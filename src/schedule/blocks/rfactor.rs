//! Gives each iteration of one reduction loop a partial result of its own, and then reduces those.
//!
//! ```text
//! for k, t in T.grid(8, 4):     =>     for k, t in T.grid(8, 4):
//!     C[0] += A[k, t]                      C_rf[t, 0] += A[k, t]
//! sch.rfactor(t, 0)                    for t in range(4):
//!                                          C[0] += C_rf[t, 0]
//! ```

use super::reducer::Reducer;
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Axis, AxisKind, Block, BlockId, Clause, Loop, LoopKind, Range, Region, Stmt, StmtKind};
use crate::ir::walk::{used_vars, uses_var};
use crate::ir::{BinOp, Buffer, BufferData, Origin, PrimExpr, Var, equal};
use crate::kernel::footprint::Sweep;
use crate::schedule::args::Args;
use crate::schedule::build::{self, substituted};
use crate::schedule::loops::drives;
use crate::schedule::menu::{Cursor, Offer, place, value};
use crate::schedule::patch::Patch;
use crate::schedule::path::{Role, describe};
use crate::schedule::scope::Scope;
use crate::schedule::stage::{
    check_reduces_in_order, check_self_contained, check_whole_domain, of_kind, stores_each_instance_apart, values,
};
use crate::schedule::{Outcome, Path, Primitive, Schedule};

pub const PRIMITIVE: Primitive = Primitive {
    name: "rfactor",
    doc: "Reduces in two stages, with a partial result for each iteration of a loop.",
    params: &["loop", "factor_axis"],
    apply,
    offers,
};

fn apply(schedule: &mut Schedule, args: &Args) -> Outcome {
    let target = schedule.loop_at(args, "loop")?;
    let path = target.only_block()?;
    let (scope, factored) = (Scope::of_stage(&path)?, target.the_loop()?);
    check(schedule, &scope, &path, &target)?;
    let reducer = Reducer::of(path.the_block()?).ok_or_else(|| {
        path.refuse("is not a sum, product, minimum, maximum, argmin or argmax that starts from its neutral value")
    })?;
    let rank = reducer.indices.len() as i64;
    let position = Some(args.int("factor_axis")?).filter(|axis| (-rank - 1..=rank).contains(axis));
    let position = position
        .ok_or_else(|| path.refuse(format!("needs a `factor_axis` from {} to {rank}", -rank - 1)))?
        .rem_euclid(rank + 1) as usize;
    let widened = |old: &Buffer| -> Buffer {
        let shape = inserted(old.dims(), position, factored.range.extent.clone());
        BufferData { strides: Vec::new(), ..build::buffer_like(old, format!("{}.rf", old.name), shape) }.into()
    };
    let factoring =
        Factoring { path: &path, factored, position, partials: reducer.buffers.iter().map(widened).collect(), reducer };

    let mut renamed = Substitution::default();
    let loops = path
        .loops_from(scope.depth())
        .map(|old| Loop { var: build::twin(&old.var, &mut renamed), ..old.clone() })
        .collect();
    let first = substituted(&path, &factoring.first_stage()?, &mut renamed)?;
    // The second stage keeps the old place, less the other loops of the reduction.
    let steps = used_vars(&values(&of_kind(&path, AxisKind::Reduce)));
    let is_dropped = |outer: &Loop| steps.contains(&outer.var) && outer.var != factored.var;
    let mut second =
        factoring.second_stage(&Sweep::of(path.loops_from(scope.depth()).filter(|outer| is_dropped(outer))))?;
    let top = (scope.depth()..path.depth())
        .find(|depth| path.at(*depth).as_loop().is_some_and(is_dropped))
        .unwrap_or(path.depth());
    path.check_perfect_nest(top)?;
    for outer in path.around[top..].iter().rev() {
        if let Some(kept) = outer.as_loop().filter(|outer| !is_dropped(outer)) {
            second = Loop { body: vec![second], ..kept.clone() }.at(outer.origin);
        }
    }
    let mut patch = Patch::default();
    patch.before(path.at(scope.depth()), build::nested(loops, first.clone())).replace(path.at(top), [second]);
    factoring.partials.iter().for_each(|partial| _ = patch.allocate(&scope.root.stmt, partial));
    schedule.commit(&path, patch.apply(&path.function))?;
    let second = schedule.refind(&path)?;
    let is_guard = |condition: &PrimExpr| {
        let bounded =
            condition.as_binary().filter(|(op, ..)| *op == BinOp::Lt).and_then(|(_, index, _)| index.as_var());
        bounded == Some(&factored.var)
    };
    let handle = schedule.handle_on(&path, &first);
    let first_id = schedule.find(&handle)?.the_block()?.id.clone();
    for condition in second.sweep(second.depth()).conditions.into_iter().filter(is_guard) {
        let guard = Guard { first: first_id.clone(), second: second.the_block()?.id.clone(), condition };
        schedule.kernels.entry(path.position).and_modify(|kernel| kernel.guards.push(guard));
    }
    Ok(handle)
}

/// A condition by which a second stage skips the partial results that never get a value.
#[derive(Clone)]
pub struct Guard {
    first: BlockId,
    second: BlockId,
    condition: PrimExpr,
}

/// Drops the guards against partial results that `init`, just split off `first`, fills with the neutral value. That
/// leaves the program that TVM has at this point.
pub fn release_guards(schedule: &mut Schedule, first: &BlockId, init: &Path) -> Outcome<()> {
    let guards = schedule.kernels.get(&init.position).map_or(Vec::new(), |kernel| kernel.guards.clone());
    for guard in guards.iter().filter(|guard| guard.first == *first) {
        let is_second = |stmt: &Stmt| stmt.as_block().is_some_and(|block| block.id == guard.second);
        let second = schedule.kernel(init.position).and_then(|kernel| Path::find(&kernel, init.position, is_second));
        let reads_all =
            |second: &Path| init.regions(Role::Write).iter().all(|region| second.uses(Role::Read, &region.buffer));
        if let Some(second) = second.filter(reads_all).filter(|_| check_whole_domain(init, init.axes()).is_ok()) {
            let (block, conditions) = (second.the_block()?, second.sweep(second.depth()).conditions);
            let kept = conditions.into_iter().filter(|condition| !equal::same(condition, &guard.condition));
            let predicate = build::predicate(block.predicate.as_ref(), kept);
            schedule.commit(&second, second.replaced(Block { predicate, ..block.clone() }.at(second.stmt.origin)))?;
        }
    }
    Ok(())
}

fn inserted<T: Clone>(items: &[T], position: usize, item: T) -> Vec<T> {
    let mut items = items.to_vec();
    items.insert(position.min(items.len()), item);
    items
}

fn check(schedule: &Schedule, scope: &Scope, path: &Path, target: &Path) -> Outcome<()> {
    scope.check_pipeline(schedule)?;
    scope.check_reduction(path)?;
    let factored = target.the_loop()?;
    if factored.kind != LoopKind::Serial || !factored.range.min.is_zero() {
        return Err(target.refuse("must be a serial loop from zero"));
    }
    let [places, steps] = [AxisKind::Spatial, AxisKind::Reduce].map(|kind| used_vars(&values(&of_kind(path, kind))));
    for outer in path.scope_loops() {
        let var = &outer.the_loop()?.var;
        if places.contains(var) && (steps.contains(var) || *var == factored.var) {
            return Err(outer.refuse(format!(
                "runs a spatial axis of {}, so it is not a loop of the reduction alone",
                describe(&path.stmt)
            )));
        }
        if steps.contains(var) {
            outer.only_block()?;
        }
    }
    if let Some(earlier) = scope.before(path).find(|other| other.is_in(path.at(scope.depth()))) {
        return Err(earlier.refuse(format!(
            "comes before {} in its nest, and the partial results would be computed first",
            describe(&path.stmt)
        )));
    }
    let block = path.the_block()?;
    if !stores_each_instance_apart(path) || !block.allocs.is_empty() || !block.matches.is_empty() {
        return Err(path.refuse("reuses the elements that it writes, or has buffers of its own"));
    }
    scope.check_movable(path, Role::Read)?;
    check_self_contained(path, scope.depth())?;
    check_reduces_in_order(path)?;
    if path.around[scope.depth()..].iter().any(|outer| outer.as_loop().is_none_or(|outer| outer.step.is_some())) {
        return Err(path.refuse("runs under a condition or a loop with a step"));
    }
    if !steps.contains(&factored.var) && !factored.range.extent.is_one() {
        return Err(path.refuse(format!("does not reduce over {}", describe(&target.stmt))));
    }
    Ok(())
}

struct Factoring<'a> {
    path: &'a Path,
    factored: &'a Loop,
    /// That of the new dimension.
    position: usize,
    reducer: Reducer,
    partials: Vec<Buffer>,
}

/// Puts each store on the line of the old store to its buffer, and any other statement on that of the old one at its
/// position, so that comments stay.
fn on_lines_of(new: Vec<Stmt>, old: &[Stmt]) -> Vec<Stmt> {
    let target =
        |stmt: &Stmt| if let StmtKind::Store { buffer, .. } = &stmt.kind { Some(buffer.clone()) } else { None };
    let placed = |(new, beside): (Stmt, &Stmt)| {
        let own = old.iter().find(|old| target(old).is_some() && target(old) == target(&new));
        Stmt::new(new.kind.clone(), own.unwrap_or(beside).origin)
    };
    new.into_iter().zip(old).map(placed).collect()
}

fn axis_of(outer: &Loop, kind: AxisKind) -> Axis {
    build::axis(format!("v{}", outer.var.name), kind, outer.range.clone(), (&outer.var).into())
}

impl Factoring<'_> {
    /// The block that fills the partial results. A reduction axis that the loop runs gives way to one axis for
    /// each of its loops.
    fn first_stage(&self) -> Outcome<Stmt> {
        let (Factoring { path, factored, position, reducer, partials }, block) = (self, self.path.the_block()?);
        let mut axes = vec![axis_of(factored, AxisKind::Spatial)];
        let (mut renamed, mut lifted) =
            (Substitution::default(), Substitution::of([(factored.var.clone(), (&axes[0].var).into())]));
        for axis in &block.axes {
            let used = used_vars(&axis.value);
            if !used.contains(&factored.var) {
                axes.push(build::twin_axis(axis, &mut renamed));
                continue;
            }
            let own = |var: &Var| path.loops_from(path.scope_depth()).find(|outer| outer.var == *var);
            for outer in used.iter().filter_map(own) {
                if lifted.get(&outer.var).is_none() {
                    let new = axis_of(outer, AxisKind::Reduce);
                    lifted.set(&outer.var, (&new.var).into());
                    axes.push(new);
                }
            }
            renamed.set(&axis.var, lifted.apply(&axis.value));
        }
        let indices = inserted(&reducer.indices, *position, (&axes[0].var).into());
        let (init, body) = match axes.iter().any(|axis| axis.kind == AxisKind::Reduce) {
            true => (
                Some(Reducer::assign(partials, &indices, &reducer.identities)),
                reducer.update(partials, &indices, &reducer.terms),
            ),
            false => (None, Reducer::assign(partials, &indices, &reducer.terms)),
        };
        let widened = |write: &Region| {
            let partial = &partials[reducer.buffers.iter().position(|buffer| *buffer == write.buffer)?];
            Some(Region {
                buffer: partial.clone(),
                ranges: inserted(&write.ranges, *position, Range::point((&axes[0].var).into())),
            })
        };
        let writes = path.regions(Role::Write).iter().filter_map(widened).collect();
        let new = Block {
            name: format!("{}_rf", block.name).into(),
            axes,
            predicate: block.predicate.as_ref().map(|predicate| Clause::unwritten(predicate.value.clone())),
            annotations: Clause::unwritten(block.annotations.value.clone()),
            init: init.map(Clause::unwritten),
            body,
            ..Block::default()
        };
        let reads =
            path.regions(Role::Read).iter().filter(|read| !reducer.buffers.contains(&read.buffer)).cloned().collect();
        Ok(substituted(path, &build::with_regions(new, reads, writes), &mut renamed)?.at(Origin::none()))
    }

    /// The block that reduces the partial results. It skips those that the predicate leaves without a value.
    fn second_stage(&self, dropped: &Sweep) -> Outcome<Stmt> {
        let (Factoring { path, factored, position, reducer, partials }, block) = (self, self.path.the_block()?);
        let axes: Vec<Axis> =
            [axis_of(factored, AxisKind::Reduce)].into_iter().chain(of_kind(path, AxisKind::Spatial)).collect();
        let indices = inserted(&reducer.indices, *position, (&axes[0].var).into());
        let terms: Vec<PrimExpr> = partials.iter().map(|partial| PrimExpr::load(partial, &indices[..])).collect();
        let (all, mut analyzer) = (path.sweep(path.scope_depth()), path.analyzer());
        let conditions: Vec<PrimExpr> = all.conditions.iter().map(|condition| dropped.at_start(condition)).collect();
        let conditions: Vec<PrimExpr> = analyzer
            .needed(&conditions)
            .into_iter()
            .filter(|condition| uses_var(condition, |var| all.varies(var)))
            .collect();
        let body = on_lines_of(reducer.update(&reducer.buffers, &reducer.indices, &terms), &block.body);
        let old = block.init.clone().unwrap_or_default();
        let init = Reducer::assign(&reducer.buffers, &reducer.indices, &reducer.identities);
        let init = Clause { value: on_lines_of(init, &old.value), origin: old.origin };
        let new = Block {
            axes,
            predicate: build::predicate(block.predicate.as_ref(), conditions),
            init: Some(init),
            body,
            ..block.clone()
        };
        let reads = partials.iter().map(|partial| Region::of_element(partial, &indices)).collect();
        let writes = reducer.buffers.iter().map(|buffer| Region::of_element(buffer, &reducer.indices)).collect();
        Ok(build::with_regions(new, reads, writes).at(path.stmt.origin))
    }
}

fn offers(cursor: &Cursor) -> Vec<Offer> {
    let reduces =
        cursor.as_loop().is_some() && drives(&cursor.path).iter().any(|(_, axis)| axis.kind == AxisKind::Reduce);
    let offer = || {
        Offer::new(format!("keep a partial result for each {}", cursor.path.name()), [place(&cursor.path), value(0)])
    };
    reduces.then(offer).into_iter().collect()
}
