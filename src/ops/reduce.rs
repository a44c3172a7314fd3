//! Reductions and running totals.

use super::element::{Axes, Combiner, compare, load, math, ravel, unravel, with};
use super::kernel::{require, require_averageable, store};
use super::record::{AttrKind, DTYPE, Op, Param, attr, flag, operand};
use super::site::tuple;
use super::{Kernel, Site, Typed, relayout};
use crate::arith;
use crate::ir::{BinOp, Buffer, DType, PrimExpr, Shape, TensorType, Type};

const KEEPDIMS: Param = flag("keepdims", false);
const AXIS: Param = attr("axis", AttrKind::Int).optional();
const OVER_AXES: &[Param] = &[operand("x"), attr("axis", AttrKind::Ints(1)).optional(), KEEPDIMS];
const OVER_AXIS: &[Param] = &[operand("x"), AXIS, KEEPDIMS];
const SCAN: &[Param] = &[operand("data"), AXIS, DTYPE.optional(), flag("exclusive", false)];

const fn reduction(name: &'static str, doc: &'static str) -> Op {
    Op::new(name, doc, OVER_AXES, |site| reduced(site, site.optional_ints("axis")?.as_deref()).map(Type::from))
        .in_any_layout(relayout::reduction)
}

pub const OPS: &[Op] = &[
    reduction("sum", "The sum over some axes; by default, over all.").computed(|kernel| combine(kernel, Combiner::Sum)),
    reduction("prod", "The product over some axes; by default, over all.")
        .computed(|kernel| combine(kernel, Combiner::Product)),
    reduction("max", "The largest element over some axes; by default, over all.")
        .computed(|kernel| combine(kernel, Combiner::Max)),
    reduction("min", "The smallest element over some axes; by default, over all.")
        .computed(|kernel| combine(kernel, Combiner::Min)),
    reduction("mean", "The mean over some axes; by default, over all.").computed(compute_mean),
    reduction("std", "The standard deviation over some axes; by default, over all.")
        .computed(|kernel| compute_spread(kernel, true)),
    reduction("variance", "The variance over some axes; by default, over all.")
        .computed(|kernel| compute_spread(kernel, false)),
    Op::new("median", "The median over some axes. Over exactly one, also its index.", OVER_AXES, median)
        .computed(compute_median),
    Op::new(
        "argmax",
        "The index of the largest element along an axis, or of the flattened tensor.",
        OVER_AXIS,
        position,
    )
    .computed(|kernel| compute_position(kernel, Combiner::Max)),
    Op::new(
        "argmin",
        "The index of the smallest element along an axis, or of the flattened tensor.",
        OVER_AXIS,
        position,
    )
    .computed(|kernel| compute_position(kernel, Combiner::Min)),
    Op::new("cumsum", "Running sums along an axis, or of the flattened tensor.", SCAN, scan)
        .computed(|kernel| compute_scan(kernel, Combiner::Sum)),
    Op::new("cumprod", "Running products along an axis, or of the flattened tensor.", SCAN, scan)
        .computed(|kernel| compute_scan(kernel, Combiner::Product)),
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

fn operand_axes(kernel: &Kernel) -> Typed<(Buffer, Axes)> {
    let (([data], _), mut reduced) = (kernel.buffers()?, kernel.axes("axis")?);
    // TVM's type for an empty list of axes is not that of what it computes.
    require(!reduced.is_empty() || data.dims().is_empty())?;
    reduced.sort_unstable();
    let axes = Axes::new(data.dims(), &reduced);
    Ok((data, axes))
}

fn combine(kernel: &mut Kernel, combiner: Combiner) -> Typed<()> {
    let ((data, axes), out) = (operand_axes(kernel)?, kernel.outputs[0].clone());
    kernel.reduce(&out, &axes.inner(data.dims()), combiner, |at, inner| {
        load(&data, axes.join(&axes.of_result(at), inner))
    });
    Ok(())
}

/// Adds a stage that sums a term over the reduced axes. Gives the mean at some outer indices.
pub fn mean<'a>(
    kernel: &mut Kernel,
    name: &str,
    axes: &'a Axes,
    dtype: DType,
    term: impl FnOnce(&[PrimExpr]) -> PrimExpr,
) -> impl Fn(&[PrimExpr]) -> PrimExpr + 'a {
    let total = kernel.fold(name, axes, dtype, Combiner::Sum, term);
    move |outer| (load(&total, outer) / axes.count()).cast(dtype)
}

fn compute_mean(kernel: &mut Kernel) -> Typed<()> {
    let (data, axes) = operand_axes(kernel)?;
    require_averageable(data.dtype)?;
    let mean = mean(kernel, "total", &axes, data.dtype, |at| load(&data, at));
    kernel.finish(|at| mean(&axes.of_result(at)))
}

/// Adds the stages that give the mean and the variance over the reduced axes.
pub fn moments(
    kernel: &mut Kernel,
    axes: &Axes,
    dtype: DType,
    element: impl Fn(&[PrimExpr]) -> PrimExpr,
) -> [Buffer; 2] {
    let shape = axes.outer(&axes.dims);
    let centre = mean(kernel, "total", axes, dtype, &element);
    let centre = kernel.stage("mean", &shape, dtype, centre);
    let spread = mean(kernel, "squares", axes, dtype, |at| {
        let deviation = element(at) - load(&centre, axes.outer(at));
        deviation.clone() * deviation
    });
    let spread = kernel.stage("spread", &shape, dtype, spread);
    [centre, spread]
}

fn compute_spread(kernel: &mut Kernel, takes_root: bool) -> Typed<()> {
    let (data, axes) = operand_axes(kernel)?;
    require_averageable(data.dtype).and(require(data.dtype.is_float() || !takes_root))?;
    let [_, variance] = moments(kernel, &axes, data.dtype, |at| load(&data, at));
    kernel.finish(|at| {
        let variance = load(&variance, axes.of_result(at));
        if takes_root { math("sqrt", variance) } else { variance }
    })
}

/// The first position along the reduced axes at which a test holds, or else the last.
fn first_where(kernel: &mut Kernel, target: &Buffer, axes: &Axes, test: impl FnOnce(&[PrimExpr]) -> PrimExpr) {
    let extents = axes.inner(&axes.dims);
    kernel.reduce(target, &extents, Combiner::Min, |at, inner| {
        PrimExpr::select(test(&axes.join(&axes.of_result(at), inner)), ravel(inner, &extents), axes.count() - 1)
    });
}

fn compute_position(kernel: &mut Kernel, combiner: Combiner) -> Typed<()> {
    let ((data, axes), out) = (operand_axes(kernel)?, kernel.outputs[0].clone());
    let best = kernel.fold("best", &axes, data.dtype, combiner, |at| load(&data, at));
    first_where(kernel, &out, &axes, |at| compare(load(&data, at), BinOp::Eq, load(&best, axes.outer(at))));
    Ok(())
}

/// Ranks each element by counting those that a stable sort puts before it. Of two middle ones, takes the lower.
fn compute_median(kernel: &mut Kernel) -> Typed<()> {
    let ((data, axes), outputs) = (operand_axes(kernel)?, kernel.outputs.clone());
    // For any other call, what TVM computes does not have the call's type.
    require(kernel.site.optional_ints("axis")?.map_or(outputs[0].dims().len() <= 1, |listed| listed.len() == 1))?;
    let (extents, rank) = (axes.inner(data.dims()), kernel.scratch("rank", data.dims(), DType::INT64));
    kernel.reduce(&rank, &extents, Combiner::Sum, |at, inner| {
        let (own, other) = (load(&data, at), load(&data, axes.join(&axes.outer(at), inner)));
        let is_earlier = ravel(inner, &extents).less(ravel(&axes.inner(at), &extents));
        PrimExpr::select(is_earlier, compare(&other, BinOp::Le, &own), other.less(own))
    });
    let index = outputs.get(1).cloned().unwrap_or_else(|| kernel.scratch("middle", outputs[0].dims(), DType::INT64));
    first_where(kernel, &index, &axes, |at| compare(load(&rank, at), BinOp::Eq, (axes.count() - 1).floor_div(2)));
    kernel.finish(|at| load(&data, axes.join(&axes.of_result(at), &unravel(load(&index, at), &extents))))
}

fn compute_scan(kernel: &mut Kernel, combiner: Combiner) -> Typed<()> {
    let (([data], out), is_exclusive) = (kernel.buffers()?, kernel.site.flag("exclusive")?);
    let along = kernel.site.attr("axis")?.map(|_| kernel.axis("axis")).transpose()?;
    let element = |at: &[PrimExpr]| match along {
        Some(_) => load(&data, at).cast(out.dtype),
        None => load(&data, unravel(at[0].clone(), data.dims())).cast(out.dtype),
    };
    let axis = along.unwrap_or(0);
    kernel.in_order(&out, out.dims(), |at| {
        let previous = with(at, axis, at[axis].clone() - 1);
        let (first, term) = match is_exclusive {
            true => (combiner.identity(out.dtype), element(&previous)),
            false => (element(at), element(at)),
        };
        let is_first = compare(&at[axis], BinOp::Eq, 0);
        store(&out, at, PrimExpr::if_then_else(is_first, first, combiner.apply(load(&out, previous), term)))
    });
    Ok(())
}
