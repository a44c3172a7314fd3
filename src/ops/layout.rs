//! Changes of layout by an index map.

use super::element::load;
use super::kernel::{UNCOVERED, require};
use super::record::{AttrKind, Op, attr, operand};
use super::{Kernel, Site, TypeError, Typed};
use crate::arith;
use crate::diagnostic::Rule;
use crate::ir::relax::Call;
use crate::ir::substitute::Substitution;
use crate::ir::walk::uses_var;
use crate::ir::{Attr, BinOp, DType, PrimExpr, Shape, Type, Var, Why};

pub const OPS: &[Op] = &[Op::new(
    "layout_transform",
    "Moves each element to the place that an index map gives it, padding where none lands.",
    &[
        operand("x"),
        attr("index_map", AttrKind::Any),
        attr("pad_value", AttrKind::Any).optional(),
        attr("axis_separators", AttrKind::Any).retired(),
        attr("input_axis_separators", AttrKind::Any).retired(),
    ],
    layout_transform,
)
.in_any_precision()
.computed(compute_layout)
.prepared(type_padding)];

/// A Python number takes the tensor's dtype.
fn type_padding(call: &mut Call) -> Typed<()> {
    let padding = match (call.attrs.get("pad_value"), Site(call).tensor(0)?.dtype) {
        (Some(Attr::Int(value)), Some(dtype)) => PrimExpr::dim(*value).cast(dtype),
        (Some(Attr::Float(value)), Some(dtype)) if dtype.is_float() => PrimExpr::Float(*value, dtype),
        _ => return Ok(()),
    };
    call.attrs.set("pad_value", Attr::Prim(padding));
    Ok(())
}

fn layout_transform(site: Site) -> Typed<Type> {
    let Some(Attr::Lambda(map)) = site.attr("index_map")? else { return Err(TypeError::Unknown(Why::Host)) };
    let data = site.ranked(0, map.params.len())?;
    if matches!(site.attr("pad_value")?, Some(Attr::Float(_))) && data.dtype.is_some() {
        return Err(site.error(Rule::DtypeMismatch, "cannot pad {} with a float").ty(&data));
    }
    let shape = match data.shape.known_dims() {
        Some(dims) => {
            let size = |index| Some(arith::simplify(&(last(index, &map.params, dims)? + 1)));
            map.results.iter().map(size).collect::<Option<_>>().ok_or(TypeError::Unknown(Why::Unmodelled))?
        }
        None => Shape::Rank(map.results.len()),
    };
    Ok(data.with_shape(shape).into())
}

/// The last place that an index made of splits and fusions has room for.
fn last(index: &PrimExpr, params: &[Var], dims: &[PrimExpr]) -> Option<PrimExpr> {
    let is_fixed = |part: &PrimExpr| !uses_var(part, |var| params.contains(var));
    let of = |part| last(part, params, dims);
    match index.as_binary() {
        _ if index.is_zero() => Some(PrimExpr::dim(0)),
        Some((BinOp::Add, left, right)) => Some(of(left)? + of(right)?),
        Some((BinOp::Mul, part, factor) | (BinOp::Mul, factor, part)) if is_fixed(factor) => Some(of(part)? * factor),
        Some((BinOp::FloorDiv, part, factor)) if is_fixed(factor) => Some(of(part)?.floor_div(factor)),
        Some((BinOp::FloorMod, _, factor)) if is_fixed(factor) => Some(PrimExpr::dim(-1) + factor),
        _ => Some(dims.get(params.iter().position(|param| Some(param) == index.as_var())?)?.clone() - 1),
    }
}

fn compute_layout(kernel: &mut Kernel) -> Typed<()> {
    let (site, ([data], out)) = (kernel.site, kernel.buffers()?);
    let Some(Attr::Lambda(map)) = site.attr("index_map")? else { return Err(UNCOVERED) };
    require(map.params.iter().all(|param| param.dtype() == DType::INT64))?;
    if arith::equal(&arith::product(data.dims()), &arith::product(out.dims())) != Some(true) {
        let padding = if let Some(Attr::Prim(padding)) = site.attr("pad_value")? { padding.clone() } else { 0.into() };
        kernel.fill(&out, |_| padding);
    }
    kernel.place(&out, data.dims(), |at| {
        (Substitution::of(map.params.iter().cloned().zip(at.iter().cloned())).apply(&map.results), load(&data, at))
    });
    Ok(())
}
