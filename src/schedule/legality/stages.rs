//! The obligations that are about the instances of one block.

use super::explain::{covered, independent};
use crate::ir::tir::{Axis, AxisKind, Block, Stmt, StmtKind};
use crate::ir::walk::{for_each_use, uses_var};
use crate::ir::{Symbol, Var};
use crate::kernel::accesses::{Access, is_among};
use crate::kernel::bindings::{of_kind, step_loops};
use crate::kernel::context::{self, Frame};
use crate::kernel::dependence::{self, Nest};
use crate::kernel::instances::Instances;
use crate::kernel::memory::Storage;
use crate::kernel::{Verdict, effects};
use crate::schedule::path::describe;
use crate::schedule::scope::Scope;
use crate::schedule::{Outcome, Path};
use crate::validate::Code;

fn instances<'a>(stage: &'a Path, block: &Block) -> Instances<'a> {
    let mut around = context::of_function(&stage.model.function);
    let depth = stage.scope_depth();
    around.extend(context::along(&stage.around[..depth], stage.at(depth)));
    Instances::of(stage.model.memory(), around, block, stage.stmt.origin)
}

fn unproved(stage: &Path, holds: bool, problem: &str) -> Outcome<()> {
    if holds { Ok(()) } else { Err(stage.refuse_as(Code::Unproved, problem)) }
}

pub fn is_self_contained(stage: &Path) -> Outcome<()> {
    let depth = stage.scope_depth();
    let defines = |frame: Frame| match frame {
        Frame::Loop(var, ..) | Frame::Value(var, _) | Frame::Unknown(var) => Some(Symbol::Var(var)),
        _ => None,
    };
    let mut defined: Vec<Symbol> =
        context::along(&stage.around[depth..], &stage.stmt).into_iter().filter_map(defines).collect();
    for stmt in stage.around[depth..].iter().flat_map(Stmt::children) {
        if let StmtKind::Alloc { buffer, .. } | StmtKind::Decl(buffer) = &stmt.kind {
            defined.push(Symbol::Buffer(buffer.clone()));
        }
    }
    let block = stage.the_block()?;
    let axes = block.axes.iter().map(|axis| Axis { value: 0.into(), ..axis.clone() }).collect();
    let mut used = Vec::new();
    for_each_use(&Block { axes, predicate: None, ..block.clone() }, |symbol| used.push(symbol));
    match used.iter().find(|symbol| defined.contains(symbol)) {
        Some(symbol) => Err(stage.refuse(format!("uses `{}` directly, and not through an axis", symbol.name()))),
        None => Ok(()),
    }
}

const SKIPS: &str = "may skip part of its axes' domains, through a `T.where`, an `if`, a step or a short loop, and this step would lose that";

pub fn runs_whole_domain(stage: &Path) -> Outcome<()> {
    unproved(stage, stage.bindings(stage.scope_depth()).runs_whole_domain(), SKIPS)
}

pub fn runs_all_or_nothing(stage: &Path) -> Outcome<()> {
    let mut bindings = stage.bindings(stage.scope_depth());
    for guard in stage.fixed_guards() {
        bindings.known.assume(&guard);
    }
    unproved(stage, bindings.runs_whole_domain(), SKIPS)
}

pub fn runs_whole_reduction(stage: &Path) -> Outcome<()> {
    let problem = "may skip steps of its reduction, and this step would lose that";
    unproved(stage, stage.bindings(stage.scope_depth()).runs_whole_reduction(), problem)
}

pub fn stays_in_domain(stage: &Path) -> Outcome<()> {
    unproved(stage, stage.bindings(stage.scope_depth()).stays_in_domain(), "may bind an axis outside its domain")
}

pub fn runs_once(stage: &Path, depth: usize) -> Outcome<()> {
    unproved(stage, stage.bindings(depth).runs_each_once(), "may run a step of its reduction more than once")
}

pub fn reduces_in_order(stage: &Path) -> Outcome<()> {
    let depth = stage.scope_depth();
    let steps = step_loops(stage.axes());
    let is_step = |outer: &Stmt| outer.as_loop().is_some_and(|outer| steps.contains(&outer.var));
    if let Some(outermost) = stage.around[depth..].iter().position(is_step) {
        runs_once(stage, depth + outermost)?;
    }
    let problem = "may not reduce from the start of its axes, where its `T.init` runs";
    unproved(stage, stage.bindings(depth).starts_with_init(), problem)
}

pub fn are_independent(stage: &Path) -> Outcome<()> {
    independent(stage, instances(stage, stage.the_block()?).are_independent(), "this step may change their order")
}

pub fn is_recomputable(stage: &Path) -> Outcome<()> {
    let instances = instances(stage, stage.the_block()?);
    covered(stage, instances.start_afresh(), || "may read what it has not written itself of its own output".into())?;
    independent(stage, instances.are_independent(), "this step may change their order")
}

pub fn steps_commute(stage: &Path) -> Outcome<()> {
    let mut steps = stage.the_block()?.clone();
    // A `T.init` runs first in any order, unless an axis of another kind makes it run again.
    if steps.axes.iter().all(|axis| matches!(axis.kind, AxisKind::Spatial | AxisKind::Reduce)) {
        steps.init = None;
    }
    independent(stage, instances(stage, &steps).steps_commute(), "this step may change their order")
}

pub fn overwrites_alike(stage: &Path) -> Outcome<()> {
    let accesses = stage.model.accesses();
    let depth = accesses.inside(&stage.stmt).depth();
    let is_alike = |write: &Access| {
        let loaded: Vec<&Var> = write.context.unknowns(depth).collect();
        let place = [write.context.conditions(depth), write.element.clone()].concat();
        write.context.is_exact(depth) && !uses_var(&place, |var| loaded.contains(&var))
    };
    let mut writes = accesses.under(&stage.stmt).iter().filter(|access| access.is_write);
    unproved(stage, writes.all(is_alike), "would run on unfinished values, which decide where it writes")
}

pub fn may_run_whole_domain(stage: &Path) -> Outcome<()> {
    if instances(stage, stage.the_block()?).are_all_safe() { Ok(()) } else { runs_whole_domain(stage) }
}

pub fn init_may_run_alone(stage: &Path) -> Outcome<()> {
    let block = stage.the_block()?;
    let scope = Scope::around(stage)?;
    let accesses = stage.model.accesses();
    let own = accesses.of_stmt(&stage.stmt);
    let fills_own_scratch = |access: &Access| {
        access.is_write
            && matches!(&access.storage, Storage::Buffer(buffer) if scope.allocates(buffer))
            && accesses.to(&access.storage).all(|other| !other.is_write || is_among(other, own))
    };
    let init = accesses.of_suite(block.init.as_ref().map_or(&[], |init| &init.value));
    // The instances of the `T.init`, under all the loops and guards that do not steer the reduction.
    let steps = step_loops(stage.axes());
    let mut bindings = stage.bindings(scope.depth());
    bindings.axes = of_kind(&bindings.axes, AxisKind::Spatial);
    bindings.sweep.loops.retain(|(var, _)| !steps.contains(var));
    bindings.sweep.conditions.retain(|guard| !uses_var(guard, |var| steps.contains(var)));
    let alone = Block {
        axes: bindings.axes.clone(),
        body: block.init.iter().flat_map(|init| init.value.clone()).collect(),
        init: None,
        reads: None,
        writes: None,
        ..block.clone()
    };
    let is_harmless = init.iter().all(fills_own_scratch)
        && !uses_var(&bindings.axes, |var| steps.contains(var))
        && bindings.runs_each_once()
        && bindings.stays_in_domain()
        && instances(stage, &alone).are_all_safe()
        && instances(stage, block).are_independent().is_proved()
        && tells_instances_apart(&alone, init);
    unproved(stage, is_harmless, "may take no step of its reduction, and its `T.init` would then run all the same")
}

/// Whether each instance stores to an element of its own, since every axis is an index.
fn tells_instances_apart(block: &Block, stores: &[Access]) -> bool {
    stores.iter().all(|store| {
        let StmtKind::Store { indices, .. } = &store.stmt.kind else { return false };
        let is_index = |axis: &Axis| indices.iter().any(|index| index.as_var() == Some(&axis.var));
        block.axes.iter().all(|axis| axis.domain.extent.is_one() || is_index(axis))
    })
}

pub fn init_may_run_ahead(stage: &Path, depth: usize) -> Outcome<()> {
    let block = stage.the_block()?;
    let model = &stage.model;
    let accesses = model.accesses();
    let init = accesses.of_suite(block.init.as_ref().map_or(&[], |init| &init.value));
    let start = accesses.outside(stage.at(depth)).depth();
    let inside = accesses.inside(&stage.stmt);
    if inside.unknowns(start).next().is_some() || !inside.is_exact(start) {
        return Err(
            stage.refuse_as(Code::DependsOnData, "runs under loops or conditions that read what the kernel writes")
        );
    }
    if effects::Jumps::out_of(std::slice::from_ref(stage.at(depth))).any().is_some()
        || stage.loops_from(depth).any(|outer| effects::Jumps::out_of(&outer.body).any().is_some())
    {
        return Err(stage.refuse_as(Code::ChangesResults, "runs under loops that a jump may cut short"));
    }
    let consequence = format!("the `T.init` of {} would come first", describe(&stage.stmt));
    // In the same iteration, what stands above the block comes before its `T.init`.
    let above = accesses.of_stmt(stage.at(depth));
    let above = &above[..above.partition_point(|own| init.first().is_some_and(|first| own.position < first.position))];
    let in_same_iteration = dependence::are_disjoint(model.memory(), above, init);
    let loops = stage.around[depth..].iter().filter(|outer| outer.as_loop().is_some());
    let in_earlier_iterations = loops.map(|outer| Nest::new(model, &[outer]).may_hoist(init));
    independent(stage, Verdict::all([in_same_iteration].into_iter().chain(in_earlier_iterations)), &consequence)
}
