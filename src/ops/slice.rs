//! Slices with strides.

use super::kernel::{UNCOVERED, require};
use super::record::{Op, flag, operand, scalar};
use super::site::{size_analyzer, undecided};
use super::{Kernel, Site, TypeError, Typed, relayout};
use crate::diagnostic::Rule;
use crate::ir::relax::Expr;
use crate::ir::{DType, PrimExpr, Shape, Type, Why, equal};
use crate::tensor::Tensor;

pub const OPS: &[Op] = &[
    Op::new(
        "strided_slice",
        "Takes `begin:end:stride` along each of some axes, as Python does.",
        &[
            operand("x"),
            scalar("axes"),
            scalar("begin"),
            scalar("end"),
            scalar("strides").optional(),
            flag("assume_inbound", false),
        ],
        strided_slice,
    )
    .in_any_precision()
    .in_any_layout(relayout::strided_slice)
    .computed(compute_slice),
    Op::new(
        "dynamic_strided_slice",
        "A slice whose bounds and strides are vectors, with one element for each axis.",
        &[operand("x"), operand("begin"), operand("end"), operand("strides")],
        dynamic_strided_slice,
    )
    .in_any_precision()
    .native(compute_dynamic_slice),
];

/// A tuple of integers, if the call spells it out.
fn bounds(site: Site, index: usize) -> Typed<Option<Vec<PrimExpr>>> {
    match site.ty(index)? {
        Type::Any => return Ok(None),
        Type::Tuple(fields) if fields.iter().all(|field| matches!(field, Type::Prim(dtype) if dtype.is_integer())) => {}
        other => return Err(site.expected(index, "a tuple of integers", &other)),
    }
    let Expr::Tuple(fields) = site.arg(index)? else { return Ok(None) };
    Ok(fields.iter().map(|field| if let Expr::Prim(value) = field { Some(value.clone()) } else { None }).collect())
}

fn strided_slice(site: Site) -> Typed<Type> {
    let data = site.tensor(0)?;
    let lists = (1..site.0.args.len()).map(|index| bounds(site, index)).collect::<Typed<Vec<_>>>()?;
    let mut lengths = lists.iter().flatten().map(Vec::len);
    if lengths.next().is_some_and(|first| lengths.any(|other| other != first)) {
        return Err(site.error(Rule::InvalidArgument, "needs as many `axes` as `begin`, `end` and `strides` values"));
    }
    let vague = Ok(data.with_shape(Shape::ranked(data.rank())).into());
    let Some(lists) = lists.into_iter().collect::<Option<Vec<_>>>() else { return vague };
    let [axes, begins, ends, strides @ ..] = &lists[..] else { return vague };
    let Some(dims) = data.shape.known_dims() else {
        return if axes.is_empty() { Ok(Type::Tensor(data)) } else { vague };
    };
    let axes = axes.iter().map(PrimExpr::as_int).collect::<Option<Vec<_>>>().ok_or(TypeError::Unknown(Why::Host))?;
    let (mut sizes, is_inbound) = (dims.to_vec(), site.flag("assume_inbound")?);
    for (index, axis) in site.axes(&axes, dims.len())?.into_iter().enumerate() {
        let stride = strides.first().map_or(PrimExpr::dim(1), |strides| strides[index].clone());
        if stride.is_zero() {
            return Err(site.error(Rule::InvalidArgument, "cannot take a stride of 0").at(4));
        }
        undecided(&[&begins[index], &ends[index], &stride])?;
        sizes[axis] = span(&dims[axis], [&begins[index], &ends[index]], stride, is_inbound).1;
    }
    Ok(data.with_shape(Shape::from_iter(sizes)).into())
}

/// Where a slice starts on an axis of this size, and how many elements it takes.
fn span(size: &PrimExpr, bounds: [&PrimExpr; 2], stride: PrimExpr, is_inbound: bool) -> (PrimExpr, PrimExpr) {
    let mut analyzer = size_analyzer(size);
    let mut is_negative = |value: &PrimExpr| {
        let condition = value.clone().less(0);
        analyzer.prove(&condition).map_or(condition, PrimExpr::bool)
    };
    let goes_back = is_negative(&stride);
    let by_direction = |backwards, forwards| PrimExpr::if_then_else(goes_back.clone(), backwards, forwards);
    let clamped = |index: &PrimExpr| {
        if equal::same(index, size) && index.as_var().is_some() {
            return index.clone();
        }
        let from_front = PrimExpr::if_then_else(is_negative(index), index.clone() + size, index.clone());
        from_front
            .max(by_direction(PrimExpr::dim(-1), PrimExpr::dim(0)))
            .min(by_direction(size.clone() - 1, size.clone()))
    };
    let (start, count) = if is_inbound {
        (bounds[0].clone(), (bounds[1].clone() - bounds[0]).ceil_div(stride))
    } else {
        let [begin, end] = bounds.map(clamped);
        let backwards = (begin.clone() - &end).ceil_div(PrimExpr::dim(0) - &stride);
        (begin.clone(), by_direction(backwards, (end - begin).ceil_div(&stride)))
    };
    (start, analyzer.simplify(&count.cast(DType::INT64)))
}

fn dynamic_strided_slice(site: Site) -> Typed<Type> {
    let data = site.tensor(0)?;
    if let Some(rank) = data.rank() {
        for index in 1..4 {
            site.tensor_of(index, "an int64", |dtype| dtype == DType::INT64)?;
            site.must_agree(
                "this vector's length and the rank",
                &site.known_sizes::<1>(index)?,
                &[PrimExpr::dim(rank as i64)],
            )
            .map_err(|error| error.at(index))?;
        }
    }
    Ok(data.with_shape(Shape::ranked(data.rank())).into())
}

fn compute_slice(kernel: &mut Kernel) -> Typed<()> {
    let (site, ([data], _)) = (kernel.site, kernel.buffers()?);
    let lists = (1..site.0.args.len()).map(|index| bounds(site, index)?.ok_or(UNCOVERED)).collect::<Typed<Vec<_>>>()?;
    let [axes, begins, ends, strides @ ..] = &lists[..] else { return Err(UNCOVERED) };
    let mut steps = vec![(PrimExpr::dim(0), PrimExpr::dim(1)); data.dims().len()];
    for (index, axis) in axes.iter().enumerate() {
        let axis = site.axis(axis.as_int().ok_or(UNCOVERED)?, steps.len())?;
        let stride = strides.first().map_or(PrimExpr::dim(1), |strides| strides[index].clone());
        let limits = [&begins[index], &ends[index]];
        steps[axis] = (span(&data.dims()[axis], limits, stride.clone(), site.flag("assume_inbound")?).0, stride);
    }
    kernel.gather(|_, at| at.iter().zip(steps).map(|(index, (start, stride))| index.clone() * stride + start).collect())
}

fn compute_dynamic_slice(_: Site, operands: &[Tensor]) -> Typed<Vec<Tensor>> {
    let [data, begins, ends, strides] = operands else { return Err(UNCOVERED) };
    let (mut positions, mut shape) = (vec![0], Vec::new());
    for (axis, size) in data.shape.iter().map(|size| *size as i64).enumerate() {
        let [begin, end, stride] = [begins, ends, strides].map(|vector| vector.element(axis).as_int());
        require(stride != 0)?;
        let stride = stride.clamp(-size - 1, size + 1);
        let (start, count) =
            span(&PrimExpr::dim(size), [begin, end].map(PrimExpr::dim).each_ref(), PrimExpr::dim(stride), false);
        let (start, count) = start.as_int().zip(count.as_int()).ok_or(UNCOVERED)?;
        positions = positions
            .iter()
            .flat_map(|outer| (0..count).map(move |step| outer * size + start + step * stride))
            .collect();
        shape.push(count.max(0) as usize);
    }
    Ok(vec![Tensor::new(data.dtype, shape, positions.iter().map(|at| data.element(*at as usize)))])
}
