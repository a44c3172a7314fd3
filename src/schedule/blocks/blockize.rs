//! Wraps a loop, or consecutive blocks, in a new block whose axes number the tiles.
//!
//! ```text
//! for i_0, i_1 in T.grid(4, 8):     =>     for i_0 in range(4):
//!     B: vi = i_0 * 8 + i_1                    B_o: vi_o = i_0
//! sch.blockize(i_1)                                for i_1 in range(8):
//!                                                      B: vi_i = i_1
//! ```

use super::decompose_reduction::require_hoistable;
use crate::arith::{self, Analyzer, IterMap};
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Axis, AxisKind, Block, Clause, Loop, LoopKind, Range, Region, Stmt};
use crate::ir::walk::{Node, Walker, used_vars, uses_var};
use crate::ir::{BinOp, Origin, PrimExpr, Var, equal};
use crate::kernel::bindings::{domains, values};
use crate::kernel::effects;
use crate::kernel::footprint::{Sweep, joined, or_whole, points};
use crate::schedule::args::Args;
use crate::schedule::build::{self, substituted};
use crate::schedule::handles::Handle;
use crate::schedule::legality::Obligation::InitMayRunAlone;
use crate::schedule::legality::Obligation::{IsRecomputable, IsSelfContained, ReadsFinalValues, RegionsHold};
use crate::schedule::legality::Uses;
use crate::schedule::menu::{Cursor, Offer, place};
use crate::schedule::patch::Patch;
use crate::schedule::path::{Role, describe};
use crate::schedule::scope::Scope;
use crate::schedule::{Outcome, Path, Primitive, Schedule, tvm_rules};
use crate::validate::Code;

pub const PRIMITIVE: Primitive = Primitive {
    name: "blockize",
    doc: "Wraps a loop, or consecutive blocks, in a new block.",
    params: &["target", "preserve_unit_iters"],
    apply,
    offers,
};

fn apply(schedule: &mut Schedule, args: &Args) -> Outcome {
    let keeps_units = args.flag("preserve_unit_iters", true)?;
    let (blocks, depth) = if let Some(Handle::Loop(..)) = args.get("target").and_then(|target| schedule.handle(target))
    {
        let target = schedule.loop_at(args, "target")?;
        (vec![target.only_block()?], target.depth())
    } else {
        let blocks = schedule.blocks_at(args, "target")?;
        let [first, _, ..] = &blocks[..] else {
            return Err(args.needs("target", "a loop, or a list of several blocks"));
        };
        let depth = blocks.iter().map(|block| block.shared_depth(first)).min().unwrap_or(0);
        let first = first.clone();
        let mut siblings = first.suite(depth).iter().skip_while(|stmt| !stmt.is(first.at(depth)));
        if let Some(stray) = blocks.iter().find(|block| !siblings.next().is_some_and(|next| next.is(block.at(depth)))) {
            return Err(stray.refuse("does not directly follow the block named before it"));
        }
        (blocks, depth)
    };
    let first = &blocks[0];
    let mut outer = Block {
        name: if blocks.len() == 1 {
            format!("{}_o", first.name())
        } else {
            blocks.iter().fold("outer_".into(), |name, block| name + block.name() + "_")
        }
        .into(),
        ..Block::default()
    };
    let (mut reads, mut writes) = (Vec::new(), Vec::new());
    for path in &blocks {
        path.perfect_nest(depth)?;
        if path.the_block()?.init.is_some() {
            require_hoistable(schedule, path, depth)?;
        }
        let mut tiling = Tiling::of(path, depth)?;
        if path.stmt.is(&first.stmt) {
            (outer.axes, outer.predicate) =
                (tiling.outer.clone(), build::predicate(None, tiling.outer_conditions.clone()));
        } else {
            let is_same = |(one, other): (&Axis, &Axis)| {
                equal::same(&one.value, &other.value) && equal::same(&one.domain, &other.domain)
            };
            let predicate = build::predicate(None, tiling.outer_conditions.clone()).map(|own| own.value);
            if outer.axes.len() < tiling.outer.len()
                || !outer.axes.iter().zip(&tiling.outer).all(is_same)
                || !equal::same(&predicate, &outer.predicate.clone().map(|own| own.value))
            {
                return Err(path.refuse(format!("is not tiled by the outer loops as {} is", describe(&first.stmt))));
            }
            tiling.outer = outer.axes.clone();
        }
        let (nest, init) = tiling.inner_nest(path, depth, keeps_units, [&mut reads, &mut writes])?;
        if init.is_some() && blocks.len() > 1 {
            return Err(path.refuse("has a `T.init`, which a block around several cannot take over"));
        }
        outer.init = init.map(|init| Clause::unwritten(vec![init]));
        outer.body.push(nest);
    }
    let [reads, writes] = [reads, writes].map(|regions| if blocks.len() == 1 { regions } else { by_buffer(regions) });
    let outer = build::with_regions(outer, reads, writes).at(Origin::none());
    let mut patch = Patch::default();
    patch.replace(first.at(depth), [outer.clone()]);
    blocks.iter().for_each(|block| _ = patch.replace(block.at(depth), []));
    schedule.commit(first, patch.apply(&first.model.function))?;
    Ok(schedule.handle_on(first, &outer))
}

/// One region for each buffer.
fn by_buffer(regions: Vec<Region>) -> Vec<Region> {
    let firsts =
        regions.iter().enumerate().filter(|(at, own)| regions[..*at].iter().all(|other| other.buffer != own.buffer));
    firsts
        .filter_map(|(_, own)| {
            joined(&mut Analyzer::default(), regions.iter().filter(|other| other.buffer == own.buffer).cloned())
        })
        .collect()
}

/// Whether a condition only keeps the block from storing the same values again. TVM's outer block has no such one.
fn only_spares_repeats(path: &Path, condition: &PrimExpr) -> bool {
    let (Ok(scope), used) = (Scope::around(path), used_vars(condition)) else { return false };
    let loops = path.scope_loops();
    let is_used = |outer: &&Path| outer.stmt.as_loop().is_some_and(|own| used.contains(&own.var));
    let Some(outermost) = loops.iter().find(is_used) else { return false };
    let changes_input = |stage: &Path| stage.is_in(&outermost.stmt) && stage.meets(Role::Write, path, Role::Read);
    let sweep = Sweep::of(loops.iter().filter(is_used).filter_map(|outer| outer.stmt.as_loop()));
    let obligations = [
        RegionsHold(&scope, path, Uses::OfBlock),
        IsSelfContained(path),
        IsRecomputable(path),
        ReadsFinalValues(&scope, path),
    ];
    !uses_var(&values(path.axes()), |var| used.contains(var))
        && tvm_rules::complete_block(&scope, path).is_ok()
        && path.around[scope.depth()..]
            .iter()
            .all(|outer| outer.as_loop().is_some_and(|own| own.kind == LoopKind::Serial))
        && path.loops_from(scope.depth()).all(|outer| !uses_var(&outer.range, |var| used.contains(var)))
        && Analyzer::default().prove(&sweep.at_start(condition)) == Some(true)
        && obligations.into_iter().all(|obligation| obligation.holds())
        && !scope.stages.iter().any(changes_input)
}

/// A block's axes as `outer * size + inner + offset`, where only `inner` depends on the loops from some depth down.
struct Tiling {
    outer: Vec<Axis>,
    /// Absent where the size is one.
    inner: Vec<Option<Axis>>,
    offsets: Vec<PrimExpr>,
    outer_conditions: Vec<PrimExpr>,
    inner_conditions: Vec<PrimExpr>,
}

impl Tiling {
    fn of(path: &Path, depth: usize) -> Outcome<Tiling> {
        let (scope, context) = (path.scope_depth(), path.context(path.scope_depth()));
        let (mut inner, mut outer) =
            (path.sweep(depth), Sweep { conditions: Vec::new(), ..path.up_to(depth).sweep(scope) });
        let refuse = || {
            path.refuse(format!("has axes or a `T.where` that do not fall into tiles at {}", describe(path.at(depth))))
        };
        if path.loops_from(scope).any(|outer| outer.step.is_some()) {
            return Err(path.refuse("runs under a loop with a step"));
        }
        let conditions = std::mem::take(&mut inner.conditions);
        (inner.conditions, outer.conditions) =
            conditions.iter().cloned().partition(|condition| uses_var(condition, |var| inner.varies(var)));
        if uses_var(&inner.conditions, |var| {
            outer.loops.iter().any(|(own, range)| own == var && !range.extent.is_one())
        }) {
            return Err(refuse());
        }
        // The outer block evaluates its part of the header once, before the inner loops.
        if effects::has_load(&values(path.axes())) || effects::has_load(&outer.conditions) {
            return Err(path.refuse_as(
                Code::DependsOnData,
                "loads in its axes or its `T.where`, which cannot move out of its loops",
            ));
        }
        if !effects::is_speculatable(&outer.conditions) && !inner.conditions.is_empty() {
            return Err(refuse());
        }
        let is_affine = IterMap::new(&context, &values(path.axes()), &path.sweep(scope).loops, &conditions).is_ok();
        let mut analyzer = path.analyzer();
        let mut tiling = Tiling {
            outer: Vec::new(),
            inner: Vec::new(),
            offsets: Vec::new(),
            outer_conditions: outer.conditions.iter().filter(|own| !only_spares_repeats(path, own)).cloned().collect(),
            inner_conditions: build::shortened(&mut Analyzer::default(), &inner.conditions, |_| true),
        };
        for axis in path.axes() {
            let number = |value| PrimExpr::constant(value, axis.var.dtype());
            let uses = |expr: &PrimExpr, sweep: &Sweep| uses_var(expr, |var| sweep.varies(var));
            let (high, low) = match (uses(&axis.value, &outer), uses(&axis.value, &inner)) {
                (true, true) if is_affine => {
                    let whole = analyzer.simplify(&axis.value);
                    let high = arith::simplify(&inner.at_start(&whole));
                    let low = arith::simplify(&(whole - &high));
                    Some((high, low)).filter(|(_, low)| !uses(low, &outer)).ok_or_else(refuse)?
                }
                (true, true) => return Err(refuse()),
                (_, false) => (axis.value.clone(), number(0)),
                (false, true) => (number(0), axis.value.clone()),
            };
            // Without an affine binding, a part that is the whole axis has the axis's domain.
            let range = |part: &PrimExpr, sweep: &Sweep| match is_affine {
                _ if !uses(part, sweep) => Some(Range::point(part.clone())),
                true => sweep.map(&context, &points(std::slice::from_ref(part))).map(|map| map.ranges().swap_remove(0)),
                false => Some(Range::up_to(axis.domain.end())).filter(|_| conditions.is_empty()),
            };
            let within = range(&low, &inner).ok_or_else(refuse)?;
            let base = analyzer.simplify(&outer.at_start(&high));
            let base = if is_affine || !uses(&high, &outer) { base } else { number(0) };
            let tile = match within.extent.is_one() && base.is_zero() {
                true => high.clone(),
                false => arith::simplify(&(high.clone() - &base).floor_div(&within.extent)),
            };
            if analyzer.equal(&(tile.clone() * &within.extent + &base), &high) != Some(true) {
                return Err(refuse());
            }
            let tiles = range(&tile, &outer).filter(|tiles| tiles.min.is_zero()).ok_or_else(refuse)?;
            let part = |suffix, extent: PrimExpr, value| {
                build::axis(
                    format!("{}_{suffix}", axis.var.name),
                    axis.kind,
                    Range::up_to(extent.coerce(axis.var.dtype())),
                    value,
                )
            };
            let low = if within.min.is_zero() { low } else { arith::simplify(&(low - &within.min)) };
            tiling.outer.push(part("o", tiles.extent, tile));
            tiling.inner.push((!within.extent.is_one()).then(|| part("i", within.extent, low)));
            tiling.offsets.push(base + within.min);
        }
        Ok(tiling)
    }

    /// The loops from this depth down with the block on its inner axes, and the nest for its `T.init`. The regions
    /// of the tile are added to the lists.
    fn inner_nest(
        &self,
        path: &Path,
        depth: usize,
        keeps_units: bool,
        lists: [&mut Vec<Region>; 2],
    ) -> Outcome<(Stmt, Option<Stmt>)> {
        let (block, mut whole) = (path.the_block()?, Substitution::default());
        for (((old, outer), inner), offset) in block.axes.iter().zip(&self.outer).zip(&self.inner).zip(&self.offsets) {
            let is_dropped = outer.domain.extent.is_one() && (inner.is_some() || !keeps_units);
            let tile = if is_dropped { PrimExpr::constant(0, old.var.dtype()) } else { (&outer.var).into() };
            whole.set(
                &old.var,
                inner.as_ref().map_or(tile.clone(), |inner| tile * &inner.domain.extent + &inner.var) + offset,
            );
        }
        let axes: Vec<Axis> = self.inner.iter().flatten().cloned().collect();
        let predicate = build::predicate(block.predicate.as_ref(), self.inner_conditions.clone());
        let inner = substituted(path, &Block { axes: axes.clone(), predicate, ..block.clone() }, &mut whole)?;
        let is_new = |var: &Var| axes.iter().chain(&self.outer).any(|axis| axis.var == *var);
        let mut inner =
            build::shortened(&mut domains(&axes).analyzer(&Analyzer::default()), &inner, |expr| uses_var(expr, is_new));
        inner = inner.rewritten(&mut LowerFirst(&is_new));
        let placed = Path { stmt: inner.clone().at(path.stmt.origin), ..path.clone() };
        let mut sweep = domains(&axes);
        sweep.loops.splice(0..0, path.sweep(depth).loops);
        for (list, role) in lists.into_iter().zip([Role::Read, Role::Write]) {
            list.extend(
                placed
                    .regions(role)
                    .iter()
                    .map(|region| or_whole(region, sweep.span(&Analyzer::default(), &region.ranges))),
            );
        }
        let init = inner.init.take().map(|init| self.init_nest([path, &placed], depth, init.value)).transpose()?;
        if init.is_some() && self.outer.iter().any(|axis| axis.kind == AxisKind::Reduce) {
            let writes = placed.regions(Role::Write);
            inner = build::with_regions(inner, [writes, placed.regions(Role::Read)].concat(), writes.to_vec());
        }
        let inner = inner.at(path.stmt.origin);
        let nest = path.at(depth).walk(Patch::default().replace(&path.stmt, [inner.clone()]));
        Ok((nest.unwrap_or(inner), init))
    }

    /// `old` is the block as it was, and `inner` the one that takes its place.
    fn init_nest(&self, [old, inner]: [&Path; 2], depth: usize, body: Vec<Stmt>) -> Outcome<Stmt> {
        let (block, used, mut renamed) = (inner.the_block()?, used_vars(&body), Substitution::default());
        let spatial: Vec<&Axis> =
            block.axes.iter().filter(|axis| axis.kind == AxisKind::Spatial && used.contains(&axis.var)).collect();
        let places: Vec<PrimExpr> = spatial.iter().map(|axis| axis.value.clone()).collect();
        let (kept, dropped): (Vec<&Loop>, Vec<&Loop>) =
            inner.loops_from(depth).partition(|outer| uses_var(&places, |var| *var == outer.var));
        let is_shifted = self
            .outer
            .iter()
            .zip(&self.offsets)
            .any(|(axis, offset)| axis.kind == AxisKind::Reduce && !offset.is_zero());
        let is_needed = |var: &Var| {
            dropped.iter().any(|outer| outer.var == *var)
                || block.axes.iter().any(|axis| axis.kind == AxisKind::Reduce && axis.var == *var)
        };
        if is_shifted || used.iter().any(is_needed) {
            return Err(inner.refuse("has a `T.init` that cannot run for a whole tile before its first step"));
        }
        let loops = kept.iter().map(|old| Loop { var: renamed.twin(&old.var), ..(*old).clone() }).collect();
        let copy = |old: &&Axis| {
            build::axis(format!("{}_init", old.var.name), old.kind, old.domain.clone(), old.value.clone())
        };
        let axes: Vec<Axis> = spatial.iter().map(copy).collect();
        spatial.iter().zip(&axes).for_each(|(old, new)| renamed.set(&old.var, (&new.var).into()));
        if self.inner_conditions.iter().any(|condition| {
            uses_var(condition, is_needed) && uses_var(condition, |var| kept.iter().any(|outer| outer.var == *var))
        }) {
            return Err(inner.refuse("has a `T.where` that ties its reduction to its spatial loops"));
        }
        let mut conditions: Vec<PrimExpr> = self.inner_conditions.clone();
        conditions.retain(|condition| !uses_var(condition, is_needed));
        // The `T.init` runs only if the reduction takes a step.
        let mut known = inner.context(depth);
        let steps = Sweep::of(dropped.iter().copied());
        let has_step = steps.loops.iter().map(|(_, range)| PrimExpr::literal(0).less(range.extent.at_present_values()));
        let is_first_run =
            self.inner_conditions.iter().filter(|own| uses_var(*own, is_needed)).map(|own| steps.at_start(own));
        if !has_step.chain(is_first_run).all(|condition| known.entails(&condition.at_present_values())) {
            InitMayRunAlone(old).discharge()?;
        }
        let init = Block {
            predicate: build::predicate(None, conditions),
            ..build::block(format!("{}_init", block.name), axes, body)
        };
        let reads = init.reads.iter().flat_map(|reads| &reads.value).cloned().collect();
        let init = build::with_regions(init, reads, inner.regions(Role::Write).to_vec());
        Ok(build::nested(loops, substituted(inner, &init, &mut renamed)?.at(Origin::none())))
    }
}

/// Writes `a > b` as `b < a` where it mentions the new axes, as TVM does when it simplifies them.
struct LowerFirst<'a>(&'a dyn Fn(&Var) -> bool);

impl Walker for LowerFirst<'_> {
    fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
        let inner = expr.descend(self);
        let turned = match inner.as_ref().unwrap_or(expr).as_binary() {
            Some((BinOp::Gt, left, right)) => Some(PrimExpr::raw(BinOp::Lt, right.clone(), left.clone())),
            Some((BinOp::Ge, left, right)) => Some(PrimExpr::raw(BinOp::Le, right.clone(), left.clone())),
            _ => None,
        };
        turned.filter(|turned| uses_var(turned, self.0)).or(inner)
    }
}

fn offers(cursor: &Cursor) -> Vec<Offer> {
    let is_inner = cursor.as_loop().is_some() && !cursor.path.scope_loops().is_empty();
    is_inner
        .then(|| Offer::new(format!("make {} and all in it a block", cursor.path.name()), [place(&cursor.path)]))
        .into_iter()
        .collect()
}
