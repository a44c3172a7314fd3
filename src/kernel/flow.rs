//! Whether the elements that are read have been written before.

use super::accesses::{Access, Accesses, Evidence, is_among, same_element};
use super::bindings::Bindings;
use super::context::{Frame, twins};
use super::footprint::{Filled, Sweep, encloses, points};
use super::memory::{self, Storage, has_layout, is_shared_along};
use super::{Cause, Doubt, Model, Verdict, effects};
use crate::arith::{self, Analyzer, Solution};
use crate::ir::gpu::ThreadAxis;
use crate::ir::substitute::Substitution;
use crate::ir::tir::{AxisKind, LoopKind, Range, Region, Stmt};
use crate::ir::walk::{defined_vars, uses_var};
use crate::ir::{BinOp, Buffer, PrimExpr, Var, equal};

/// An element that has not been written.
pub struct Gap(pub Vec<PrimExpr>);

/// Whether each element that a read reads has been written before, in the same iteration of the frames above `depth`.
pub fn coverage(accesses: &Accesses, read: &Access, depth: usize) -> Verdict<Gap> {
    let earlier = accesses.to(&read.storage).take_while(|access| access.position < read.position);
    let writes = earlier.filter(|access| access.is_write && access.evidence != Evidence::Possible);
    let writes = writes.filter(|write| write.context.shared_depth(&read.context) >= depth);
    let writes =
        writes.map(|write| without_first_step_guard(accesses, write, read, depth).unwrap_or_else(|| write.clone()));
    let certain = with_branches_joined(writes.collect());
    if read.evidence == Evidence::Possible {
        return Verdict::Unknown(Doubt::about(Cause::TooHard, read));
    }
    if certain.iter().any(|write| is_same_element_before(write, read)) {
        return Verdict::Proved;
    }
    let mut analyzer = read.context.analyzer();
    let mut boxes = Vec::new();

    // The nearest write is the likeliest to cover it.
    for write in certain.iter().rev() {
        for writer in Writer::each_of(write, read, depth) {
            match writer.sweep.filled(&writer.known, &points(&writer.element)) {
                Some(filled) if holds(&mut analyzer, &filled, read) => return Verdict::Proved,
                Some(filled) => boxes.push(filled),
                None if writer.guards_spare(&mut analyzer, read) => return Verdict::Proved,
                None => {}
            }
        }
    }
    outside_all(accesses, &boxes, read)
}

/// Looks for an iteration in which the read is in none of the boxes.
fn outside_all(accesses: &Accesses, boxes: &[Filled], read: &Access) -> Verdict<Gap> {
    let mut conditions = read.context.conditions(0);
    for filled in boxes {
        let within = filled.ranges.iter().zip(&read.element).flat_map(|(range, index)| range.contains(index));
        conditions.push(!within.chain(filled.conditions.iter().cloned()).fold(PrimExpr::bool(true), PrimExpr::and));
    }
    let unknowns: Vec<&Var> = read.context.unknowns(0).collect();
    let needs_data = effects::has_load(&conditions) || uses_var(&conditions, |var| unknowns.contains(&var));
    match arith::solve(&conditions) {
        Solution::Impossible => Verdict::Proved,
        _ if needs_data => Verdict::Unknown(Doubt::about(Cause::Data, read)),
        Solution::Witness(values) if read.context.is_exact(0) => {
            let mut numbers = Substitution::of(values.into_iter().map(|(var, value)| (var, PrimExpr::literal(value))));
            // The boxes hold what is certainly written. Other writes may reach the element all the same.
            if accesses.to(&read.storage).any(|write| write.is_write && may_precede(write, read, &numbers)) {
                return Verdict::Unknown(Doubt::about(Cause::TooHard, read));
            }
            Verdict::Refuted(Gap(numbers.apply(&read.element).iter().map(arith::simplify).collect()))
        }
        _ => Verdict::Unknown(Doubt::about(Cause::TooHard, read)),
    }
}

/// Whether a box certainly holds what is read.
fn holds(analyzer: &mut Analyzer, filled: &Filled, read: &Access) -> bool {
    let guards = read.context.conditions(0);
    let is_given =
        |condition: &PrimExpr| guards.iter().flat_map(PrimExpr::conjuncts).any(|own| equal::same(own, condition));
    if !filled.conditions.iter().all(|condition| is_given(condition) || analyzer.entails(condition)) {
        return false;
    }
    let unknowns: Vec<&Var> = read.context.unknowns(0).collect();
    let whole = read.buffer.as_ref().filter(|buffer| buffer.data.is_none()).map(Region::whole);
    let whole = whole.filter(|whole| whole.ranges.len() == read.element.len());
    filled.ranges.iter().zip(points(&read.element)).enumerate().all(|(dim, (range, index))| {
        // An index that comes from the data may be any that is in bounds.
        let is_from_data = effects::has_load(&index) || uses_var(&index, |var| unknowns.contains(&var));
        let holds_all =
            is_from_data && whole.as_ref().is_some_and(|whole| encloses(analyzer, range, &whole.ranges[dim]));
        holds_all || stays_in(analyzer, read, &index, range)
    })
}

/// Whether an index of an access certainly lies in a range. `analyzer` is that of its context.
pub fn stays_in(analyzer: &mut Analyzer, access: &Access, index: &Range, range: &Range) -> bool {
    if encloses(analyzer, range, index) {
        return true;
    }
    // Splits and fusions with symbolic sizes are beyond the solver, so the loops that the range is free of are swept.
    let frames = access.context.frames(0);
    let moves_range = |frame: &&Frame| matches!(frame, Frame::Loop(var, ..) if uses_var(range, |used| used == var));
    let depth = frames.iter().rposition(moves_range).map_or(0, |last| last + 1);
    let hull = access.context.sweep(depth).hull(&access.context.up_to(depth).analyzer(), std::slice::from_ref(index));
    hull[0].as_ref().is_some_and(|hull| encloses(analyzer, range, hull))
}

/// Whether the write is to the very element, and runs whenever the read is reached.
fn is_same_element_before(write: &Access, read: &Access) -> bool {
    let shared = write.context.shared_depth(&read.context);
    let given = read.context.conditions(shared);
    let is_passed = |frame: &&Frame| match frame {
        Frame::Guard(holds) => given.iter().any(|own| equal::same(own, holds)),
        Frame::Loop(..) | Frame::While | Frame::MayBeSkipped => false,
        _ => true,
    };
    equal::same(&write.element, &read.element) && write.context.frames(shared).iter().all(is_passed)
}

/// A write in the `T.init` of the read's own block has been made for the same spatial axes, in this step or an earlier
/// one. It then counts as if it were made in every step.
fn without_first_step_guard(accesses: &Accesses, write: &Access, read: &Access, depth: usize) -> Option<Access> {
    let shared = write.context.shared_depth(&read.context);
    let [Frame::Guard(_), Frame::Init, ref inside @ ..] = write.context.frames(shared)[..] else { return None };
    let around = write.context.up_to(shared);
    let block = around.blocks(depth).next_back()?.as_block()?;
    let bindings = Bindings {
        sweep: around.sweep(depth),
        known: around.up_to(depth).analyzer(),
        axes: accesses.values.apply(&block.axes),
    };
    let is_spatial = |var: &Var| block.axes.iter().any(|axis| axis.var == *var && axis.kind == AxisKind::Spatial);
    let own = defined_vars(&block.init);
    let changes_with_steps = |var: &Var| {
        let value = accesses.values.apply(&PrimExpr::from(var));
        !own.contains(var) && !is_spatial(var) && uses_var(&value, |used| bindings.sweep.varies(used))
    };
    if around.unknowns(depth).next().is_some()
        || uses_var(&block.init, changes_with_steps)
        || uses_var(&block.matches.iter().map(|own| own.source.clone()).collect::<Vec<_>>(), changes_with_steps)
        || !bindings.starts_with_init()
    {
        return None;
    }
    let context = inside.iter().fold(around.clone(), |context, frame| context.with((*frame).clone()));
    Some(Access { context, ..write.clone() })
}

/// Replaces a write in each branch of an `if`, both to one element, by one write around the `if`.
fn with_branches_joined(mut writes: Vec<Access>) -> Vec<Access> {
    let fork = |write: &Access| {
        let frames = write.context.frames(0);
        let fork = frames.iter().rposition(|frame| matches!(frame, Frame::Branches))?;
        let below = frames[fork + 1..].iter().filter(|frame| !matches!(frame, Frame::Unknown(_)));
        matches!(below.collect::<Vec<_>>()[..], [Frame::Guard(_)]).then_some(fork)
    };
    let mut joined: Vec<Access> = Vec::new();
    // From the last, so that an `elif` is joined before the `if` around it.
    while let Some(mut write) = writes.pop() {
        let twin = fork(&write).and_then(|depth| {
            let is_twin = |other: &Access| {
                fork(other) == Some(depth)
                    && other.context.shared_depth(&write.context) == depth + 1
                    && equal::same(&other.element, &write.element)
            };
            let position = writes.iter().position(is_twin).map(|at| writes.remove(at));
            position.or_else(|| joined.iter().position(is_twin).map(|at| joined.remove(at))).map(|_| depth)
        });
        match twin {
            Some(depth) => {
                write.context = write.context.up_to(depth).clone();
                writes.push(write);
            }
            None => joined.push(write),
        }
    }
    joined.reverse();
    joined
}

/// Some iterations of a write that have certainly ended when a read is reached.
struct Writer {
    sweep: Sweep,
    element: Vec<PrimExpr>,
    /// What holds where the write and the read part.
    known: Analyzer,
}

impl Writer {
    fn each_of(write: &Access, read: &Access, depth: usize) -> impl Iterator<Item = Writer> {
        let shared = write.context.shared_depth(&read.context);
        let in_same_iteration = write.context.is_exact(shared).then(|| Writer {
            sweep: write.context.sweep(shared),
            element: write.element.clone(),
            known: write.context.up_to(shared).analyzer(),
        });
        in_same_iteration
            .into_iter()
            .chain(std::iter::once_with(move || Writer::elsewhere(write, shared, depth)).flatten())
    }

    /// Looks beyond the iteration that the read is in: to the first iteration of the loops that only guard the write,
    /// as for a `T.init`, and to the other threads that fill a shared buffer.
    fn elsewhere(write: &Access, shared: usize, depth: usize) -> Option<Writer> {
        let guards = write.context.sweep(shared).conditions;
        let only_guards =
            |var: &Var| !uses_var(&write.element, |used| used == var) && uses_var(&guards, |used| used == var);
        let cooperates = |kind: &LoopKind| {
            let axis = kind.thread_axis().zip(write.buffer.as_ref());
            axis.is_some_and(|(axis, buffer)| memory::is_cooperative(buffer, axis))
        };
        let frames = write.context.frames(0);
        let start = (depth..frames.len()).find(|at| match frames[*at] {
            Frame::Loop(var, _, kind) => only_guards(var) || *at < shared && cooperates(kind),
            _ => false,
        })?;
        let start = start.min(shared);
        let mut moved = Substitution::default();
        let mut sweep = Sweep::default();
        for (at, frame) in frames.iter().enumerate().skip(start) {
            match frame {
                Frame::Loop(var, range, _) if only_guards(var) => {
                    let range = moved.apply(range);
                    sweep.conditions.push(PrimExpr::literal(0).less(range.extent));
                    moved.set(var, range.min);
                }
                Frame::Loop(var, range, kind) if at >= shared || cooperates(kind) => {
                    let range = moved.apply(range);
                    sweep.loops.push((moved.twin(var), range));
                }
                Frame::Loop(var, range, _) if uses_var(range, |used| moved.get(used).is_some()) => {
                    sweep.conditions.extend(moved.apply(range).contains(&var.into()));
                }
                Frame::Unknown(var) => _ = moved.twin(var),
                Frame::Guard(holds) => {
                    let is_the_reads_own =
                        |part: &&PrimExpr| at < shared && !uses_var(*part, |used| moved.get(used).is_some());
                    let parts: Vec<PrimExpr> =
                        holds.conjuncts().into_iter().filter(|part| !is_the_reads_own(part)).cloned().collect();
                    sweep.conditions.extend(moved.apply(&parts));
                }
                Frame::While | Frame::MayBeSkipped => return None,
                _ => {}
            }
        }
        let known = write.context.up_to(shared).analyzer();
        Some(Writer { sweep, element: moved.apply(&write.element), known })
    }

    /// For guards that leave no box: whether the read is in the box without them, and they skip none of its elements.
    fn guards_spare(&self, analyzer: &mut Analyzer, read: &Access) -> bool {
        if self.sweep.conditions.is_empty() {
            return false;
        }
        let unguarded = self.sweep.without_conditions().filled(&self.known, &points(&self.element));
        let spares = |guard: &PrimExpr| {
            let mut twins = twins(self.sweep.loops.iter().map(|(var, _)| var));
            let mut skipped = vec![!guard.clone()];
            skipped.extend(self.sweep.loops.iter().flat_map(|(var, range)| range.contains(&var.into())));
            let mut conditions = twins.apply(&skipped);
            conditions.extend(read.context.conditions(0));
            conditions.extend(same_element(&read.element, &twins.apply(&self.element)));
            arith::is_impossible(&conditions)
        };
        unguarded.is_some_and(|filled| holds(analyzer, &filled, read)) && self.sweep.conditions.iter().all(spares)
    }
}

/// Whether a write may reach an element before one iteration of a read does. `iteration` gives the read's variables
/// their values.
pub fn may_precede(write: &Access, read: &Access, iteration: &Substitution) -> bool {
    let mut iteration = iteration.clone();
    let mut twins = twins(write.context.variables(0));
    let mut meets = twins.apply(&write.context.conditions(0));
    meets.extend(same_element(&twins.apply(&write.element), &read.element));
    let mut compare = |var: &Var, op| PrimExpr::binary(op, twins.apply(&PrimExpr::from(var)), var);

    let is_above = write.position < read.position;
    let mut orders: Vec<Vec<PrimExpr>> = Vec::new();
    let mut same: Vec<PrimExpr> = Vec::new();
    for frame in write.context.up_to(write.context.shared_depth(&read.context)).frames(0) {
        match frame {
            Frame::Loop(var, _, kind) if kind.is_sequential() => {
                orders.push([&same[..], &[compare(var, BinOp::Lt)]].concat());
                same.push(compare(var, BinOp::Eq));
            }
            Frame::Loop(var, _, kind) if has_copy_for_each(write, kind) => same.push(compare(var, BinOp::Eq)),
            // Lanes run one statement at a time. Threads come in any order.
            Frame::Loop(_, _, LoopKind::Vectorized) if !is_above => {}
            Frame::Loop(var, ..) => orders.push(vec![compare(var, BinOp::Ne)]),
            Frame::While => orders.push(same.clone()),
            _ => {}
        }
    }
    if is_above {
        orders.push(same);
    }
    let is_possible = |order: &Vec<PrimExpr>| !arith::is_impossible(&iteration.apply(&[&meets[..], order].concat()));
    orders.iter().any(is_possible)
}

/// Whether each of the threads or blocks of a loop has its own copy of what an access touches.
fn has_copy_for_each(access: &Access, kind: &LoopKind) -> bool {
    let (Some(buffer), Some(axis)) = (&access.buffer, kind.thread_axis()) else { return false };
    axis != ThreadAxis::Virtual && !has_layout(buffer) && !is_shared_along(buffer, axis)
}

/// A vectorised loop with a buffer that is written and read there and nowhere else. TVM allocates it once for all
/// the lanes, with room for one.
pub fn scratch_shared_by_lanes(model: &Model) -> Option<(Stmt, Buffer)> {
    let mut found = None;
    let mut check = |stmt: &Stmt| {
        if !stmt.as_loop().is_some_and(|inner| inner.kind == LoopKind::Vectorized && !inner.range.extent.is_one()) {
            return false;
        }
        let accesses = model.accesses();
        let body = accesses.under(stmt);
        let is_confined = |storage: &Storage| {
            model.memory().is_allocated_by_block(storage) && accesses.to(storage).all(|access| is_among(access, body))
        };
        let is_scratch = |read: &&Access| {
            let is_allocated_inside = read.lifetime >= accesses.inside(stmt).depth();
            let is_written = accesses.to(&read.storage).any(|access| access.is_write);
            !read.is_write && is_written && (is_allocated_inside || is_confined(&read.storage))
        };
        let scratch = body.iter().filter(is_scratch).filter_map(|read| read.buffer.clone()).find(|own| !own.is_scalar);
        found = scratch.map(|buffer| (stmt.clone(), buffer));
        found.is_some()
    };
    model.function.body.iter().any(|stmt| stmt.any(&mut check));
    found
}
