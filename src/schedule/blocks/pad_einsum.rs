//! Rounds a block's axes up to multiples, and has it work on padded copies of its buffers. The padding is zeros.
//!
//! ```text
//! for i in range(10): B[i] = A[i]     =>     A_pad[v0] = T.if_then_else(v0 < 10, A[v0], 0)
//! sch.pad_einsum(B, [8])                     for i in range(16): B_pad[i] = A_pad[i]
//!                                            B[v0] = B_pad[v0]
//! ```

use super::caching::check_overwrites;
use super::reducer::{Combiner, Reducer};
use crate::arith;
use crate::ir::invocation::Datum;
use crate::ir::tir::{Axis, AxisKind, Block, Loop, Range, Region};
use crate::ir::walk::{any_prim, uses_var};
use crate::ir::{BinOp, Buffer, BufferData, Origin, PrimExpr, PrimKind, Var, equal};
use crate::kernel::accesses::{self, exposes};
use crate::kernel::footprint::points;
use crate::schedule::args::Args;
use crate::schedule::build::{self, today};
use crate::schedule::menu::{Cursor, Offer, asked, place, value};
use crate::schedule::patch::Patch;
use crate::schedule::path::Role;
use crate::schedule::scope::Scope;
use crate::schedule::stage::check_whole_domain;
use crate::schedule::{Outcome, Path, Primitive, Schedule};

pub const PRIMITIVE: Primitive = Primitive {
    name: "pad_einsum",
    doc: "Rounds a block's axes up to multiples, over zero-padded copies.",
    params: &["block", "padding"],
    apply,
    offers,
};

fn apply(schedule: &mut Schedule, args: &Args) -> Outcome {
    let (path, multiples) = (schedule.block_at(args, "block")?, args.ints("padding")?);
    let (scope, block) = (Scope::of_stage(&path)?, path.the_block()?);
    scope.check_pipeline(schedule)?;
    if multiples.len() != block.axes.len()
        || multiples.iter().any(|multiple| *multiple <= 0 || *multiple > i32::MAX.into())
    {
        return Err(path.refuse(format!("needs one positive multiple for each of its {} axes", block.axes.len())));
    }
    let regions = || path.regions(Role::Read).iter().chain(path.regions(Role::Write));
    let is_plain = |range: &Range| range.extent.is_one() && range.min.kind().is_none();
    if !regions()
        .all(|own| own.ranges.iter().all(is_plain) && regions().filter(|other| other.buffer == own.buffer).count() == 1)
    {
        return Err(path.refuse("must use each buffer once, indexed by its axes and by numbers"));
    }
    let mut analyzer = path.analyzer();
    let rounded = |(axis, multiple): (&Axis, i64)| {
        let extent = analyzer.simplify(&(axis.domain.extent.clone().ceil_div(multiple) * multiple));
        (analyzer.equal(&extent, &axis.domain.extent) != Some(true)).then(|| (axis.clone(), extent))
    };
    let padded: Vec<(Axis, PrimExpr)> = block.axes.iter().zip(multiples).filter_map(rounded).collect();
    if padded.is_empty() {
        return Ok(Datum::NONE);
    }
    check(&scope, &path, &padded)?;

    let extent_of = |var: Option<&Var>| {
        padded
            .iter()
            .find(|(axis, _)| var.is_some_and(|var| axis.var == *var || axis.value.as_var() == Some(var)))
            .map(|(_, extent)| extent.clone())
    };
    let widen = |var: &Var, range: &Range| extent_of(Some(var)).map_or(range.clone(), Range::up_to);
    let axes = block.axes.iter().map(|axis| Axis { domain: widen(&axis.var, &axis.domain), ..axis.clone() }).collect();
    let (mut patch, top) = (Patch::default(), path.at(scope.depth()));
    let mut new = Block { axes, ..block.clone() }.at(path.stmt.origin);
    for role in [Role::Read, Role::Write] {
        for Region { buffer, ranges } in path
            .regions(role)
            .iter()
            .filter(|own| own.ranges.iter().any(|range| extent_of(range.min.as_var()).is_some()))
        {
            let size = |(range, size): (&Range, &PrimExpr)| {
                extent_of(range.min.as_var()).unwrap_or(if range.min.is_zero() && role == Role::Read {
                    PrimExpr::constant(1, size.dtype().settled())
                } else {
                    size.clone()
                })
            };
            let copy = BufferData::new(
                format!("{}_pad", buffer.name),
                Some(ranges.iter().zip(buffer.dims()).map(size).collect()),
                buffer.dtype,
            );
            let copy: Buffer = BufferData { scope: buffer.scope.clone(), ..copy }.into();
            let (loops, axes) = build::grid("i", Region::whole(if role == Role::Read { &copy } else { buffer }).ranges);
            let at = build::vars_of(&axes);
            let inside = at
                .iter()
                .zip(ranges)
                .zip(buffer.dims())
                .filter(|((_, range), _)| extent_of(range.min.as_var()).is_some());
            let inside = inside.fold(PrimExpr::bool(true), |all, ((index, _), size)| all.and(index.clone().less(size)));
            let store = match role {
                Role::Read => build::store(
                    &copy,
                    &at,
                    PrimExpr::if_then_else(
                        inside,
                        PrimExpr::load(buffer, &at[..]),
                        PrimExpr::constant(0, buffer.dtype),
                    ),
                ),
                Role::Write => build::store(buffer, &at, PrimExpr::load(&copy, &at[..])),
            };
            let nest = build::nested(loops, build::block(copy.name.clone(), axes, vec![store]).at(Origin::none()));
            if role == Role::Read { patch.before(top, nest) } else { patch.after(top, nest) }
                .allocate(&scope.root.stmt, &copy);
            new = build::redirected(&path, &new, [buffer, &copy], <[PrimExpr]>::to_vec)?;
        }
    }
    for outer in path.around[scope.depth()..].iter().rev() {
        if let Some(old) = outer.as_loop() {
            new = Loop { range: widen(&old.var, &old.range), body: vec![new], ..old.clone() }.at(outer.origin);
        }
    }
    schedule.commit(&path, patch.replace(top, [new]).apply(&path.function))?;
    Ok(Datum::NONE)
}

/// The added instances must touch only the copies, and add nothing to a reduction.
fn check(scope: &Scope, path: &Path, padded: &[(Axis, PrimExpr)]) -> Outcome<()> {
    let block = path.the_block()?;
    path.check_perfect_nest(scope.depth())?;
    check_whole_domain(path, &block.axes)?;
    scope.check_movable(path, Role::Read)?;
    let declared = || path.regions(Role::Read).iter().chain(path.regions(Role::Write));
    let is_declared = |access: &accesses::Access| {
        declared()
            .any(|own| own.buffer == access.buffer && equal::same(&path.bound(own).ranges, &points(&access.indices)))
    };
    let divides = any_prim(&path.stmt, |part| {
        part.dtype().is_integer()
            && part.as_binary().is_some_and(|(op, _, divisor)| op.divides() && divisor.as_int().is_none())
    });
    if divides
        || declared().any(|own| exposes(&path.stmt, &own.buffer))
        || !block.matches.is_empty()
        || !accesses::of(std::slice::from_ref(&path.stmt)).list.iter().all(is_declared)
    {
        return Err(path.refuse("divides integers, or touches more than its regions say, so it cannot run on padding"));
    }
    for (axis, _) in padded {
        let is_own = |index: &PrimExpr| index.as_var() == Some(&axis.var);
        let fits = |own: &Region| {
            own.ranges.iter().zip(own.buffer.dims()).all(|(range, size)| {
                !is_own(&range.min) || arith::equal(&today(size), &today(&axis.domain.extent)) == Some(true)
            })
        };
        let is_alone =
            |var: &Var| block.axes.iter().filter(|other| uses_var(&other.value, |used| used == var)).count() == 1;
        if !axis.value.as_var().is_some_and(is_alone) || !axis.domain.min.is_zero() || !declared().all(fits) {
            return Err(path.refuse(format!(
                "must bind `{}` to a loop of its own that spans the buffers which it indexes",
                axis.var.name
            )));
        }
        let is_harmless = match axis.kind {
            AxisKind::Spatial => {
                path.regions(Role::Write).iter().all(|own| own.ranges.iter().any(|range| is_own(&range.min)))
            }
            _ => Reducer::of(block).is_some_and(|reducer| {
                reducer.combiner == Combiner::Each(BinOp::Add)
                    && reducer.terms.iter().all(|term| vanishes(term, &axis.var))
            }),
        };
        if !is_harmless {
            return Err(path.refuse(format!(
                "would get other results from zeros along `{}`; only a sum of products ignores them",
                axis.var.name
            )));
        }
    }
    let is_copied = |own: &&Region| {
        own.ranges.iter().any(|range| padded.iter().any(|(axis, _)| range.min.as_var() == Some(&axis.var)))
    };
    let mut written = path
        .regions(Role::Write)
        .iter()
        .filter(is_copied)
        .filter(|own| !scope.allocates(&own.buffer) || scope.users(Role::Write, &own.buffer).count() > 1);
    written.try_for_each(|own| {
        check_overwrites(path, &path.sweep(scope.depth()), scope.depth(), &Region::whole(&own.buffer))
    })
}

/// Whether a term is zero where the buffers that an axis indexes are.
fn vanishes(term: &PrimExpr, axis: &Var) -> bool {
    match term.kind() {
        Some(PrimKind::Load(_, indices)) => indices.iter().any(|index| index.as_var() == Some(axis)),
        Some(PrimKind::Cast(inner)) => vanishes(inner, axis),
        Some(PrimKind::Binary(BinOp::Mul, left, right)) => vanishes(left, axis) || vanishes(right, axis),
        Some(PrimKind::Binary(BinOp::Add | BinOp::Sub, left, right)) => vanishes(left, axis) && vanishes(right, axis),
        _ => false,
    }
}

/// To multiples of 16, for a reduction with an axis that is not one yet.
fn offers(cursor: &Cursor) -> Vec<Offer> {
    let Some((block, _)) =
        cursor.stage().filter(|(block, _)| block.axes().iter().any(|axis| axis.kind == AxisKind::Reduce))
    else {
        return Vec::new();
    };
    let extents: Vec<Option<i64>> = block.axes().iter().map(|axis| today(&axis.domain.extent).as_int()).collect();
    let multiples = extents.iter().map(|extent| Datum::from(if *extent == Some(1) { 1 } else { 16 })).collect();
    let offer = |how: &str, padding| {
        Offer::new(format!("pad the axes of {} to multiples of{how}", block.name()), [place(block), padding])
    };
    let is_wanted = extents.iter().any(|extent| extent.is_none_or(|extent| extent > 1 && extent % 16 != 0));
    Offer::alike(
        [offer(" 16", value(Datum::List(multiples))), offer("…", asked("[<multiples>]"))]
            .into_iter()
            .filter(|_| is_wanted),
    )
}
