//! Rounds a block's axes up to multiples, and has it work on padded copies of its buffers. The padding is zeros.
//!
//! ```text
//! for i in range(10): B[i] = A[i]     =>     A_pad[v0] = T.if_then_else(v0 < 10, A[v0], 0)
//! sch.pad_einsum(B, [8])                     for i in range(16): B_pad[i] = A_pad[i]
//!                                            B[v0] = B_pad[v0]
//! ```

use crate::arith::{self, present_value};
use crate::ir::invocation::Datum;
use crate::ir::tir::{Axis, AxisKind, Block, Loop, Range, Region};
use crate::ir::walk::{any_prim, uses_var};
use crate::ir::{BinOp, Buffer, BufferData, Origin, PrimExpr, PrimKind, Var, equal};
use crate::kernel::accesses::{Access, Evidence};
use crate::kernel::effects;
use crate::kernel::footprint::points;
use crate::kernel::reduction::{Combiner, Reducer};
use crate::schedule::args::Args;
use crate::schedule::build;
use crate::schedule::legality::Obligation::{IsWrittenBeforeRead, ReadsNothingUnset, RegionsHold, RunsWholeDomain};
use crate::schedule::legality::Uses;
use crate::schedule::menu::{Cursor, Offer, asked, place, value};
use crate::schedule::patch::Patch;
use crate::schedule::path::Role;
use crate::schedule::scope::Scope;
use crate::schedule::{Outcome, Path, Primitive, Schedule, tvm_rules};
use crate::validate::Code;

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
    tvm_rules::pipeline(&scope)?;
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
    path.perfect_nest(scope.depth())?;
    schedule.require(&[RunsWholeDomain(&path), RegionsHold(&scope, &path, Uses::OfBlock)])?;
    padding_is_harmless(&path, &padded)?;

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
    let mut copies = Vec::new();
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
            let copying = build::block(copy.name.clone(), axes, vec![store]).at(Origin::none());
            copies.push((role, schedule.handle_on(&path, &copying), [copy.clone(), buffer.clone()]));
            let nest = build::nested(loops, copying);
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
    schedule.commit(&path, patch.replace(top, [new]).apply(&path.model.function))?;

    let padded = schedule.refind(&path)?;
    for (role, copying, [copy, buffer]) in &copies {
        match role {
            Role::Read => schedule.require(&[ReadsNothingUnset(&schedule.find(copying)?)])?,
            Role::Write => schedule.require(&[IsWrittenBeforeRead(&padded, [copy, buffer])])?,
        }
    }
    Ok(Datum::NONE)
}

/// The added instances must touch only the copies, and add nothing to a reduction.
fn padding_is_harmless(path: &Path, padded: &[(Axis, PrimExpr)]) -> Outcome<()> {
    let block = path.the_block()?;
    let declared = || path.regions(Role::Read).iter().chain(path.regions(Role::Write));
    let accesses = path.model.accesses();
    let is_declared = |access: &Access| {
        let is_it = |own: &Region| {
            access.is_to(&own.buffer) && equal::same(&accesses.values.apply(&own.ranges), &points(&access.element))
        };
        access.evidence == Evidence::Seen && declared().any(is_it)
    };
    let may_divide_by_zero = any_prim(&path.stmt, |part| part.as_binary().is_some() && effects::may_fault(part));
    if may_divide_by_zero || !block.matches.is_empty() || !accesses.of_stmt(&path.stmt).iter().all(is_declared) {
        let problem = "divides integers, or touches more than its regions say, so it cannot run on padding";
        return Err(path.refuse_as(Code::Unproved, problem));
    }
    for (axis, _) in padded {
        let is_own = |index: &PrimExpr| index.as_var() == Some(&axis.var);
        let fits = |own: &Region| {
            own.ranges
                .iter()
                .zip(own.buffer.dims())
                .all(|(range, size)| !is_own(&range.min) || arith::equal(size, &axis.domain.extent) == Some(true))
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
            AxisKind::Reduce => Reducer::of(path.model.memory(), &block.body).is_some_and(|reducer| {
                reducer.combiner == Combiner::Each(BinOp::Add)
                    && reducer.terms.iter().all(|term| vanishes(term, &axis.var))
            }),
            _ => false,
        };
        if !is_harmless {
            return Err(path.refuse_as(
                Code::ChangesResults,
                format!(
                    "would get other results from zeros along `{}`; only a sum of finite products ignores them",
                    axis.var.name
                ),
            ));
        }
    }
    Ok(())
}

/// Whether a term is zero where the buffers that an axis indexes are.
fn vanishes(term: &PrimExpr, axis: &Var) -> bool {
    match term.kind() {
        Some(PrimKind::Load(_, indices)) => indices.iter().any(|index| index.as_var() == Some(axis)),
        Some(PrimKind::Cast(inner)) => vanishes(inner, axis),
        Some(PrimKind::Binary(BinOp::Mul, left, right)) => {
            vanishes(left, axis) && is_finite(right, axis) || is_finite(left, axis) && vanishes(right, axis)
        }
        Some(PrimKind::Binary(BinOp::Add | BinOp::Sub, left, right)) => vanishes(left, axis) && vanishes(right, axis),
        _ => false,
    }
}

/// Whether a factor is neither infinite nor NaN there, so that zero times it is zero.
fn is_finite(factor: &PrimExpr, axis: &Var) -> bool {
    match (factor, factor.kind()) {
        _ if !factor.dtype().is_float() || vanishes(factor, axis) => true,
        (PrimExpr::Float(value, dtype), _) => dtype.round(*value).is_finite(),
        (_, Some(PrimKind::Cast(inner))) => inner.dtype().bits <= factor.dtype().bits && is_finite(inner, axis),
        (_, Some(PrimKind::Binary(BinOp::Add | BinOp::Sub, left, right))) => {
            vanishes(left, axis) && is_finite(right, axis) || is_finite(left, axis) && vanishes(right, axis)
        }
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
    let extents: Vec<Option<i64>> = block.axes().iter().map(|axis| present_value(&axis.domain.extent)).collect();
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
