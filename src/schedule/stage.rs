//! What kind of block one is, and how its loops run it.

use super::path::Role;
use super::{Outcome, Path};
use crate::arith::{Analyzer, IterMap, IterReader};
use crate::ir::tir::{Axis, AxisKind, Block, LoopKind, Range, Stmt, StmtKind};
use crate::ir::walk::{for_each_use, used_vars, uses_var};
use crate::ir::{BinOp, PrimExpr, Symbol, Var};
use crate::kernel::accesses::{self, Access};
use crate::kernel::footprint::{Sweep, is_in_bounds, points};
use crate::kernel::regions;

fn check_kinds(stage: &Path, allowed: &[AxisKind]) -> Outcome<()> {
    let other = stage.axes().iter().find(|axis| !allowed.contains(&axis.kind));
    other.map_or(Ok(()), |axis| Err(stage.refuse(format!("has the {} axis `{}`", axis.kind.name(), axis.var.name))))
}

pub fn check_elementwise(stage: &Path) -> Outcome<()> {
    check_kinds(stage, &[AxisKind::Spatial])?;
    let reread = stage.regions(Role::Write).iter().find(|region| stage.uses(Role::Read, &region.buffer));
    reread.map_or(Ok(()), |region| Err(stage.refuse(format!("reads `{}`, which it also writes", region.buffer.name))))
}

/// TVM does not look at the predicate of a block that a step has made, such as the first stage of `rfactor`.
pub fn is_taken_as_affine(block: &Stmt) -> bool {
    !block.origin.is_written()
}

pub fn check_reducing(stage: &Path) -> Outcome<()> {
    let block = stage.the_block()?;
    if block.init.is_none() {
        return Err(stage.refuse("has no `T.init`, so it is not a whole reduction"));
    }
    check_kinds(stage, &[AxisKind::Spatial, AxisKind::Reduce])?;
    let (context, loops) = (stage.context(stage.scope_depth()), stage.sweep(stage.scope_depth()).loops);
    let is_affine = |predicate: &[PrimExpr]| IterMap::new(&context, &values(&block.axes), &loops, predicate).is_ok();
    let predicate: Vec<PrimExpr> = block.predicate.iter().map(|predicate| predicate.value.clone()).collect();
    let is_bound = loops.is_empty() || is_affine(&predicate) || is_taken_as_affine(&stage.stmt) && is_affine(&[]);
    if !is_bound {
        return Err(stage.refuse("has axes that are not bound to splits and fusions of its loops"));
    }
    let is_reduced = |var: &Var| block.axes.iter().any(|axis| axis.var == *var && axis.kind == AxisKind::Reduce);
    let mut scatters =
        |stmt: &Stmt| matches!(&stmt.kind, StmtKind::Store { indices, .. } if uses_var(indices, is_reduced));
    if block.body.iter().any(|stmt| stmt.any(&mut scatters)) {
        return Err(stage.refuse("indexes what it writes with a reduction axis"));
    }
    Ok(())
}

pub fn check_elementwise_or_reducing(stage: &Path) -> Outcome<()> {
    let reduces = stage.the_block()?.init.is_some() || !of_kind(stage, AxisKind::Reduce).is_empty();
    check_elementwise(stage).or_else(|refusal| if reduces { check_reducing(stage) } else { Err(refusal) })
}

pub fn of_kind(stage: &Path, kind: AxisKind) -> Vec<Axis> {
    stage.axes().iter().filter(|axis| axis.kind == kind).cloned().collect()
}

pub fn values(axes: &[Axis]) -> Vec<PrimExpr> {
    axes.iter().map(|axis| axis.value.clone()).collect()
}

/// The axes as loops over their domains.
pub fn domains(axes: &[Axis]) -> Sweep {
    Sweep { loops: axes.iter().map(|axis| (axis.var.clone(), axis.domain.clone())).collect(), conditions: Vec::new() }
}

/// The spatial axes in which two instances of the block may differ although they write the same elements.
pub fn overwriting_axes(stage: &Path) -> Vec<Var> {
    let spatial = domains(&of_kind(stage, AxisKind::Spatial));
    // The declared regions may be wider than what is stored.
    let inferred = stage.stmt.as_block().map_or(Vec::new(), |block| regions::infer(block).1);
    let untold = stage.regions(Role::Write).iter().flat_map(|declared| {
        let region = inferred.iter().find(|own| own.buffer == declared.buffer).unwrap_or(declared);
        let starts: Vec<PrimExpr> = region.ranges.iter().map(|range| range.min.clone()).collect();
        let reader = IterReader::new(&Analyzer::default(), &spatial.loops, &[]);
        reader.map_or_else(
            || spatial.loops.iter().map(|(var, _)| var.clone()).collect(),
            |mut reader| reader.untold(&starts),
        )
    });
    untold.collect()
}

pub fn stores_each_instance_apart(stage: &Path) -> bool {
    overwriting_axes(stage).is_empty()
}

/// Whether serial loops from this depth down run every instance of the block, the last axis fastest.
pub fn runs_in_axis_order(stage: &Path, depth: usize) -> bool {
    let sweep = stage.sweep(depth);
    let rank_and_count = |digits: Vec<(PrimExpr, &Range)>| {
        digits.into_iter().fold([PrimExpr::from(0), PrimExpr::from(1)], |[rank, count], (value, range)| {
            [rank * &range.extent + (value - &range.min), count * &range.extent]
        })
    };
    let by_loops = rank_and_count(sweep.loops.iter().map(|(var, range)| (var.into(), range)).collect());
    let by_axes = rank_and_count(stage.axes().iter().map(|axis| (axis.value.clone(), &axis.domain)).collect());
    let mut analyzer = stage.analyzer();
    sweep.conditions.is_empty()
        && stage.loops_from(depth).all(|outer| outer.kind == LoopKind::Serial)
        && by_loops.iter().zip(&by_axes).all(|(one, other)| analyzer.equal(one, other) == Some(true))
}

/// Refuses unless the loops from this depth down run each instance of the block at most once.
pub fn check_runs_once(stage: &Path, depth: usize) -> Outcome<()> {
    let (sweep, context) = (stage.sweep(depth), stage.context(depth));
    let unconditional = Sweep { loops: sweep.loops.clone(), conditions: Vec::new() };
    let is_injective =
        |sweep: &Sweep| sweep.map(&context, &points(&values(stage.axes()))).is_some_and(|map| map.is_injective());
    if is_injective(&sweep) || is_injective(&unconditional) {
        return Ok(());
    }
    Err(stage.refuse("may run a step of its reduction more than once"))
}

/// Refuses unless a reduction takes each of its steps once, beginning with the one that runs its `T.init`.
pub fn check_reduces_in_order(stage: &Path) -> Outcome<()> {
    let (reduced, depth) = (of_kind(stage, AxisKind::Reduce), stage.scope_depth());
    let steps = used_vars(&values(&reduced));
    let is_step = |outer: &Stmt| outer.as_loop().is_some_and(|outer| steps.contains(&outer.var));
    if let Some(outermost) = stage.around[depth..].iter().position(is_step) {
        check_runs_once(stage, depth + outermost)?;
    }
    let (mut sweep, mut analyzer) = (stage.sweep(depth), stage.analyzer());
    sweep.loops.retain(|(var, _)| steps.contains(var));
    let is_skipped = sweep.conditions.iter().any(|own| analyzer.prove(&sweep.at_start(own)) == Some(false));
    if is_skipped
        || reduced.iter().any(|axis| analyzer.equal(&sweep.at_start(&axis.value), &axis.domain.min) != Some(true))
    {
        return Err(stage.refuse("does not reduce from the start of its axes, where its `T.init` runs"));
    }
    Ok(())
}

/// Refuses if instances that do not run today would go outside a buffer.
pub fn check_domain_is_safe(stage: &Path) -> Outcome<()> {
    let (block, context) = (stage.the_block()?, stage.context(stage.scope_depth()));
    let body: Vec<Stmt> = block.init.iter().flat_map(|init| &init.value).chain(&block.body).cloned().collect();
    let is_inside = |access: &Access| {
        let mut analyzer = domains(&block.axes).down_to(access).analyzer(&context);
        is_in_bounds(&mut analyzer, &access.buffer, &points(&access.indices))
    };
    if accesses::of(&body).list.iter().all(is_inside) { Ok(()) } else { check_whole_domain(stage, &block.axes) }
}

/// Refuses unless the block's loops and predicate run these axes over their whole domains and no further.
pub fn check_whole_domain(stage: &Path, axes: &[Axis]) -> Outcome<()> {
    let (mut sweep, mut context) = (stage.sweep(stage.scope_depth()), stage.context(stage.scope_depth()));
    if axes.len() < stage.axes().len() {
        let (own, all) = (used_vars(&values(axes)), sweep.clone());
        let is_about_others = |condition: &PrimExpr| {
            uses_var(condition, |var| all.varies(var)) && !uses_var(condition, |var| own.contains(var))
        };
        sweep.conditions.retain(|condition| !is_about_others(condition));
    }
    let is_whole = sweep.filled(&context, &points(&values(axes))).is_some_and(|filled| {
        let mut ends = filled
            .ranges
            .iter()
            .zip(axes)
            .flat_map(|(run, axis)| [(run.min.clone(), axis.domain.min.clone()), (run.end(), axis.domain.end())]);
        ends.all(|(one, other)| context.entails(&PrimExpr::binary(BinOp::Eq, one, other)))
            && filled.conditions.iter().all(|condition| context.entails(condition))
    });
    if is_whole {
        return Ok(());
    }
    Err(stage.refuse("may skip part of its axes' domains, through a `T.where`, an `if`, a step or a short loop, and this step would lose that"))
}

/// Refuses if the block's own statements use a variable or buffer that is defined between this depth and the block.
pub fn check_self_contained(stage: &Path, depth: usize) -> Outcome<()> {
    let mut defined: Vec<Symbol> = stage.sweep(depth).loops.into_iter().map(|(var, _)| Symbol::Var(var)).collect();
    for stmt in stage.around.iter().skip(depth).flat_map(Stmt::children) {
        match &stmt.kind {
            StmtKind::Bind { var, .. } => defined.push(Symbol::Var(var.clone())),
            StmtKind::Alloc { buffer, .. } | StmtKind::Decl(buffer) => defined.push(Symbol::Buffer(buffer.clone())),
            _ => {}
        }
    }
    let block = stage.the_block()?;
    let axes = block.axes.iter().map(|axis| Axis { value: 0.into(), ..axis.clone() }).collect();
    let mut used = None;
    for_each_use(&Block { axes, predicate: None, ..block.clone() }, |symbol| {
        used = used.take().or(defined.contains(&symbol).then_some(symbol));
    });
    used.map_or(Ok(()), |symbol| {
        Err(stage.refuse(format!("uses `{}` directly, and not through an axis", symbol.name())))
    })
}

/// Whether a block's `T.init` uses a buffer that the block itself allocates or matches.
pub fn init_uses_own_buffer(block: &Block) -> bool {
    let mut is_used = false;
    for_each_use(&block.init, |symbol| {
        let mut own = block.allocs.iter().chain(block.matches.iter().map(|matched| &matched.buffer));
        is_used |= matches!(symbol, Symbol::Buffer(used) if own.any(|own| *own == used));
    });
    is_used
}
