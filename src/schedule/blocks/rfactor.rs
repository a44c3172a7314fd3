//! Gives each iteration of one reduction loop a partial result of its own, and then reduces those.
//!
//! ```text
//! for k, t in T.grid(8, 4):     =>     for k, t in T.grid(8, 4):
//!     C[0] += A[k, t]                      C_rf[t, 0] += A[k, t]
//! sch.rfactor(t, 0)                    for t in range(4):
//!                                          C[0] += C_rf[t, 0]
//! ```

use super::decompose_reduction::at_first_step;
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Axis, AxisKind, Block, Body, Clause, Loop, LoopKind, Range, Region, Stmt, StmtKind};
use crate::ir::walk::used_vars;
use crate::ir::{BinOp, Buffer, BufferData, Origin, PrimExpr, PrimKind, Var, equal};
use crate::kernel::bindings::{of_kind, values};
use crate::kernel::dependence;
use crate::kernel::footprint::Sweep;
use crate::kernel::reduction::Reducer;
use crate::schedule::args::Args;
use crate::schedule::build::{self, substituted};
use crate::schedule::legality::Obligation::InitMayRunAlone;
use crate::schedule::legality::Obligation::{
    FollowsProducers, IsRecomputable, IsSelfContained, IsWrittenBeforeRead, PassesNoUnknownCode, ReadsFinalValues,
    ReducesInOrder, RegionsHold, StepsCommute, WritesFinalValues,
};
use crate::schedule::legality::Uses;
use crate::schedule::loops::drives;
use crate::schedule::menu::{Cursor, Offer, place, value};
use crate::schedule::patch::Patch;
use crate::schedule::path::{Role, describe};
use crate::schedule::scope::Scope;
use crate::schedule::{Outcome, Path, Primitive, Schedule, tvm_rules};
use crate::validate::Code;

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
    factorable(&scope, &path, &target)?;
    let block = path.the_block()?;
    let reducer = Reducer::of(path.model.memory(), &block.body);
    let Some((identities, reducer)) = reducer.and_then(|reducer| Some((reducer.identities(block)?, reducer))) else {
        return Err(
            path.refuse("is not a sum, product, minimum, maximum, argmin or argmax that starts from its neutral value")
        );
    };
    schedule.require(&[
        PassesNoUnknownCode(&scope, &path),
        RegionsHold(&scope, &path, Uses::OfBlock),
        IsSelfContained(&path),
        IsRecomputable(&path),
        ReducesInOrder(&path),
        ReadsFinalValues(&scope, &path),
        WritesFinalValues(&scope, &path),
    ])?;
    // The partial results for the outermost loop of a reduction keep its steps in their order.
    let steps = used_vars(&values(&of_kind(path.axes(), AxisKind::Reduce)));
    let outermost = path.loops_from(scope.depth()).find(|outer| steps.contains(&outer.var));
    if !reducer.commutes() && outermost.is_some_and(|outer| outer.var != factored.var) {
        schedule.require(&[StepsCommute(&path)])?;
    }
    let rank = reducer.indices.len() as i64;
    let position = Some(args.int("factor_axis")?).filter(|axis| (-rank - 1..=rank).contains(axis));
    let position = position
        .ok_or_else(|| path.refuse(format!("needs a `factor_axis` from {} to {rank}", -rank - 1)))?
        .rem_euclid(rank + 1) as usize;
    let widened = |old: &Buffer| -> Buffer {
        let shape = inserted(old.dims(), position, factored.range.extent.clone());
        BufferData { strides: Vec::new(), ..build::buffer_like(old, format!("{}.rf", old.name), shape) }.into()
    };
    let factoring = Factoring {
        path: &path,
        factored,
        position,
        partials: reducer.buffers.iter().map(widened).collect(),
        reducer,
        identities,
    };

    let mut renamed = Substitution::default();
    let loops = path.loops_from(scope.depth()).map(|old| Loop { var: renamed.twin(&old.var), ..old.clone() }).collect();
    let first = substituted(&path, &factoring.first_stage()?, &mut renamed)?;
    // The second stage keeps the old place, less the other loops of the reduction.
    let is_dropped = |outer: &Loop| steps.contains(&outer.var) && outer.var != factored.var;
    let mut second =
        factoring.second_stage(&Sweep::of(path.loops_from(scope.depth()).filter(|outer| is_dropped(outer))))?;
    let top = (scope.depth()..path.depth())
        .find(|depth| path.at(*depth).as_loop().is_some_and(is_dropped))
        .unwrap_or(path.depth());
    path.perfect_nest(top)?;
    for outer in path.around[top..].iter().rev() {
        if let Some(kept) = outer.as_loop().filter(|outer| !is_dropped(outer)) {
            second = Loop { body: vec![second], ..kept.clone() }.at(outer.origin);
        }
    }
    let mut patch = Patch::default();
    patch.before(path.at(scope.depth()), build::nested(loops, first.clone())).replace(path.at(top), [second]);
    factoring.partials.iter().for_each(|partial| _ = patch.allocate(&scope.root.stmt, partial));
    schedule.commit(&path, patch.apply(&path.model.function))?;
    let second = schedule.refind(&path)?;
    for (partial, buffer) in factoring.partials.iter().zip(&factoring.reducer.buffers) {
        schedule.require(&[IsWrittenBeforeRead(&second, [partial, buffer])])?;
    }
    Ok(schedule.handle_on(&path, &first))
}

/// A second stage skips the partial results that never get a value. Once `init` gives all of them the neutral value,
/// it need not, and that leaves the program that TVM has at this point.
pub fn drop_needless_guards(schedule: &mut Schedule, init: &Path, update: &Path) -> Outcome<()> {
    let scope = Scope::around(update)?;
    let [second] = scope.consumers(update)[..] else { return Ok(()) };
    let block = second.the_block()?;
    let is_its_guard = |condition: &PrimExpr| {
        let Some((BinOp::Lt, PrimExpr::Var(var), _)) = condition.as_binary() else { return false };
        block.axes.iter().any(|axis| axis.kind == AxisKind::Reduce && axis.value.as_var() == Some(var))
    };
    let (guards, kept): (Vec<PrimExpr>, Vec<PrimExpr>) =
        second.sweep(second.depth()).conditions.into_iter().partition(is_its_guard);
    if guards.is_empty()
        || !sums_up_partial_results(second, init)
        || scope.users(Role::Write, &init.regions(Role::Write)[0].buffer).count() > 2
    {
        return Ok(());
    }
    let with_conditions = |conditions: Vec<PrimExpr>| {
        second.replaced(
            Block { predicate: build::predicate(block.predicate.as_ref(), conditions), ..block.clone() }
                .at(second.stmt.origin),
        )
    };
    // The steps that it skips must be those whose partial results no update touches.
    let mut skipping = schedule.clone();
    let skipped = guards.into_iter().reduce(PrimExpr::and).map(|all| !all);
    skipping.commit(second, with_conditions(kept.iter().cloned().chain(skipped).collect()))?;
    let [skipped, update] = [skipping.refind(second)?, skipping.refind(update)?];
    let accesses = skipped.model.accesses();
    let verdict =
        dependence::are_disjoint(skipped.model.memory(), accesses.under(&update.stmt), accesses.under(&skipped.stmt));
    if !verdict.is_proved() || !FollowsProducers(&Scope::around(&skipped)?, &skipped).holds() {
        return Ok(());
    }
    // Where the guards skip every step, the second stage then starts although it did not before.
    if ReducesInOrder(second).holds() || InitMayRunAlone(second).holds() {
        let mut unguarded = schedule.clone();
        unguarded.commit(second, with_conditions(kept))?;
        if ReducesInOrder(&unguarded.refind(second)?).holds() {
            *schedule = unguarded;
        }
    }
    Ok(())
}

/// Whether a reduction only combines the elements that `init` sets to its neutral value.
fn sums_up_partial_results(second: &Path, init: &Path) -> bool {
    let (Some(block), Some(init)) = (second.stmt.as_block(), init.stmt.as_block()) else { return false };
    let Some(reducer) = Reducer::of(second.model.memory(), &block.body) else { return false };
    let is_neutral = |((term, identity), stmt): ((&PrimExpr, &PrimExpr), &Stmt)| match (term.kind(), &stmt.kind) {
        (Some(PrimKind::Load(partial, _)), StmtKind::Store { buffer, value, .. }) => {
            partial == buffer && equal::same(value, identity)
        }
        _ => false,
    };
    let identities = reducer.identities(block).filter(|all| all.len() == init.body.len());
    identities.is_some_and(|identities| reducer.terms.iter().zip(&identities).zip(&init.body).all(is_neutral))
}

/// Stores of one value for each of these buffers.
fn assign(buffers: &[Buffer], indices: &[PrimExpr], values: &[PrimExpr]) -> Body {
    buffers.iter().zip(values).map(|(buffer, value)| build::store(buffer, indices, value.clone())).collect()
}

/// One step that combines `terms` into an element of these buffers.
fn update(reducer: &Reducer, buffers: &[Buffer], indices: &[PrimExpr], terms: &[PrimExpr]) -> Body {
    let old: Vec<PrimExpr> = buffers.iter().map(|buffer| PrimExpr::load(buffer, indices)).collect();
    let new = reducer.combiner.combine(&old, terms);
    if new.len() == 1 {
        return assign(buffers, indices, &new);
    }
    let vars: Vec<Var> =
        buffers.iter().map(|buffer| Var::generated(format!("v_{}", buffer.name), buffer.dtype)).collect();
    let binds =
        vars.iter().zip(new).map(|(var, value)| Stmt::new(StmtKind::Bind { var: var.clone(), value }, Origin::none()));
    binds.chain(assign(buffers, indices, &vars.iter().map(PrimExpr::from).collect::<Vec<_>>())).collect()
}

fn inserted<T: Clone>(items: &[T], position: usize, item: T) -> Vec<T> {
    let mut items = items.to_vec();
    items.insert(position.min(items.len()), item);
    items
}

fn factorable(scope: &Scope, path: &Path, target: &Path) -> Outcome<()> {
    tvm_rules::pipeline(scope)?;
    tvm_rules::reduction_block(scope, path)?;
    let factored = target.the_loop()?;
    if factored.kind != LoopKind::Serial || !factored.range.min.is_zero() {
        return Err(target.refuse("must be a serial loop from zero"));
    }
    let [places, steps] =
        [AxisKind::Spatial, AxisKind::Reduce].map(|kind| used_vars(&values(&of_kind(path.axes(), kind))));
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
        return Err(earlier.refuse_as(
            Code::Unproved,
            format!(
                "comes before {} in its nest, and the partial results would be computed first",
                describe(&path.stmt)
            ),
        ));
    }
    let block = path.the_block()?;
    if !block.allocs.is_empty() || !block.matches.is_empty() {
        return Err(path.refuse("has buffers of its own"));
    }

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
    /// The neutral value for each buffer.
    identities: Vec<PrimExpr>,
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
        let (Factoring { path, factored, position, reducer, partials, .. }, block) = (self, self.path.the_block()?);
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
                Some(assign(partials, &indices, &self.identities)),
                update(reducer, partials, &indices, &reducer.terms),
            ),
            false => (None, assign(partials, &indices, &reducer.terms)),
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
        let (Factoring { path, factored, position, reducer, partials, .. }, block) = (self, self.path.the_block()?);
        let axes: Vec<Axis> =
            [axis_of(factored, AxisKind::Reduce)].into_iter().chain(of_kind(path.axes(), AxisKind::Spatial)).collect();
        let indices = inserted(&reducer.indices, *position, (&axes[0].var).into());
        let terms: Vec<PrimExpr> = partials.iter().map(|partial| PrimExpr::load(partial, &indices[..])).collect();
        let conditions = path.context(path.scope_depth()).needed(&at_first_step(path, path.scope_depth(), dropped));
        let body = on_lines_of(update(reducer, &reducer.buffers, &reducer.indices, &terms), &block.body);
        let old = block.init.clone().unwrap_or_default();
        let init = assign(&reducer.buffers, &reducer.indices, &self.identities);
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
