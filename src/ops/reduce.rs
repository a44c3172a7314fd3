//! Reductions and running totals.

use super::record::{AttrKind, DTYPE, Op, Param, attr, flag, operand};
use super::site::tuple;
use super::{Site, Typed};
use crate::arith;
use crate::ir::{DType, PrimExpr, Shape, TensorType, Type};

const KEEPDIMS: Param = flag("keepdims", false);
const AXIS: Param = attr("axis", AttrKind::Int).optional();
const OVER_AXES: &[Param] = &[operand("x"), attr("axis", AttrKind::Ints(1)).optional(), KEEPDIMS];
const OVER_AXIS: &[Param] = &[operand("x"), AXIS, KEEPDIMS];
const SCAN: &[Param] = &[operand("data"), AXIS, DTYPE.optional(), flag("exclusive", false)];

const fn reduction(name: &'static str, doc: &'static str) -> Op {
    Op::new(name, doc, OVER_AXES, |site| reduced(site, site.optional_ints("axis")?.as_deref()).map(Type::from))
}

pub const OPS: &[Op] = &[
    reduction("sum", "The sum over some axes; by default, over all."),
    reduction("prod", "The product over some axes; by default, over all."),
    reduction("max", "The largest element over some axes; by default, over all."),
    reduction("min", "The smallest element over some axes; by default, over all."),
    reduction("mean", "The mean over some axes; by default, over all."),
    reduction("std", "The standard deviation over some axes; by default, over all."),
    reduction("variance", "The variance over some axes; by default, over all."),
    Op::new("median", "The median over some axes. Over exactly one, also its index.", OVER_AXES, median),
    Op::new(
        "argmax",
        "The index of the largest element along an axis, or of the flattened tensor.",
        OVER_AXIS,
        position,
    ),
    Op::new(
        "argmin",
        "The index of the smallest element along an axis, or of the flattened tensor.",
        OVER_AXIS,
        position,
    ),
    Op::new("cumsum", "Running sums along an axis, or of the flattened tensor.", SCAN, scan),
    Op::new("cumprod", "Running products along an axis, or of the flattened tensor.", SCAN, scan),
];

fn reduced(site: Site, axes: Option<&[i64]>) -> Typed<TensorType> {
    let (data, keeps) = (site.tensor(0)?, site.flag("keepdims")?);
    let shape = match (axes, data.rank()) {
        (None, _) if !keeps => Shape::from_iter([]),
        (_, None) => Shape::Unranked,
        (None, Some(rank)) => std::iter::repeat_n(PrimExpr::dim(1), rank).collect(),
        (Some(axes), Some(rank)) => {
            let axes = site.axes(axes, rank)?;
            let size = |(axis, size): (usize, &PrimExpr)| {
                if axes.contains(&axis) { keeps.then(|| PrimExpr::dim(1)) } else { Some(size.clone()) }
            };
            match (data.dims(), if keeps { rank } else { rank - axes.len() }) {
                (Some(dims), _) => dims.iter().enumerate().filter_map(size).collect(),
                (None, 0) => Shape::from_iter([]),
                (None, rank) => Shape::Rank(rank),
            }
        }
    };
    Ok(data.with_shape(shape))
}

fn median(site: Site) -> Typed<Type> {
    let axes = site.optional_ints("axis")?;
    let values = reduced(site, axes.as_deref())?;
    let has_indices = match site.tensor(0)?.dims() {
        Some(_) => axes.is_some_and(|axes| axes.len() <= 1),
        None => values.dims().is_none(),
    };
    Ok(if has_indices { tuple([values.clone(), values.with_dtype(Some(DType::INT64))]) } else { values.into() })
}

fn position(site: Site) -> Typed<Type> {
    let axis = site.optional_int("axis")?;
    Ok(reduced(site, axis.as_ref().map(std::slice::from_ref))?.with_dtype(Some(DType::INT64)).into())
}

fn scan(site: Site) -> Typed<Type> {
    let data = site.tensor(0)?;
    let shape = match (site.attr("axis")?, data.dims()) {
        (Some(_), _) => data.shape.clone(),
        (None, Some(dims)) => Shape::from_iter([arith::product(dims.iter())]),
        (None, None) => Shape::ranked(data.rank()),
    };
    Ok(data.with_shape(shape).with_dtype(site.dtype("dtype")?.or(data.dtype)).into())
}
