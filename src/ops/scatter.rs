//! Operators that give a copy of a tensor with some elements replaced.

use super::element::{broadcast, compare, from_front, load, load_index, ravel, unravel, with};
use super::index::coordinates;
use super::kernel::{UNCOVERED, require, store};
use super::record::{Op, Param, flag, int, operand, scalar, tensors, text};
use super::site::spelt_out;
use super::{Kernel, Site, TypeError, Typed, relayout};
use crate::arith;
use crate::diagnostic::Rule;
use crate::ir::{BinOp, DType, PrimExpr, Type, Why};

const REDUCTION: Param = text("reduction", "update");

pub const OPS: &[Op] = &[
    Op::new(
        "scatter_elements",
        "Writes each update at its own position with one coordinate replaced by its index.",
        &[operand("data"), operand("indices"), operand("updates"), int("axis", 0), REDUCTION],
        scatter_elements,
    )
    .in_any_layout(relayout::scatter_elements)
    .computed(compute_scatter_elements),
    Op::new(
        "scatter_nd",
        "Writes slices at the coordinates that the last axis of the indices holds.",
        &[operand("data"), operand("indices"), operand("updates"), REDUCTION],
        scatter_nd,
    )
    .computed(compute_scatter_nd),
    Op::new(
        "index_put",
        "Writes or adds values at the places that one index tensor for each axis names.",
        &[operand("data"), tensors("indices"), operand("values"), flag("accumulate", false)],
        index_put,
    )
    .computed(compute_index_put),
    Op::new(
        "slice_scatter",
        "Writes a tensor over a slice along one axis.",
        &[operand("input_tensor"), operand("src"), scalar("start"), scalar("end"), scalar("step"), int("axis", 0)],
        slice_scatter,
    )
    .computed(compute_slice_scatter),
];

fn copy(site: Site) -> Typed<Type> {
    let data = site.tensor(0)?;
    Ok(data.with_shape(spelt_out(&data.shape)).into())
}

fn scatter_elements(site: Site) -> Typed<Type> {
    let tensors @ [data, indices, updates] = &[site.tensor(0)?, site.tensor(1)?, site.tensor(2)?];
    if data.rank().is_some() {
        if indices.rank().and(updates.rank()).is_some() {
            site.common_rank(tensors)?;
        }
        site.common_dtype(data.dtype, updates.dtype)?;
        site.tensor_of(1, "an integer", DType::is_integer)?;
        if let Some((indices, updates)) = indices.dims().zip(updates.dims()) {
            site.all_agree("the sizes of indices and updates", indices, updates)?;
        }
    }
    copy(site)
}

fn scatter_nd(site: Site) -> Typed<Type> {
    let (data, indices, updates) =
        (site.tensor(0)?, site.tensor_of(1, "an integer", DType::is_integer)?, site.tensor(2)?);
    if site.common_dtype(data.dtype, updates.dtype)?.is_none() {
        return Err(site.error(Rule::DtypeMismatch, "needs the dtypes of the data and the updates to be known"));
    }
    if let (Some(dims), Some(indices), Some(updates)) = (data.dims(), indices.dims(), updates.dims()) {
        let (coordinates, outer) = indices.split_last().ok_or(TypeError::Unknown(Why::Unmodelled))?;
        let Some(slice) = site.count(coordinates)?.and_then(|count| dims.get(count..)) else {
            let text = format!("needs a fixed number of coordinates, at most {}, but there are {{}}", dims.len());
            return Err(site.error(Rule::ShapeMismatch, text).size(coordinates).at(1));
        };
        site.ranked(2, outer.len() + slice.len())?;
        site.must_agree("the sizes of the updates and of what is indexed", updates, &[outer, slice].concat())?;
    }
    copy(site)
}

fn index_put(site: Site) -> Typed<Type> {
    let (data, values) = (site.tensor(0)?, site.tensor(2)?);
    let indices = if let Type::Tensor(only) = site.ty(1)? { vec![only] } else { site.tensors(1)? };
    let Some(rank) = data.rank() else { return copy(site) };
    for index in &indices {
        site.check_dtype(1, index.dtype, "an integer", DType::is_integer)?;
    }
    if indices.len() != rank || indices.iter().any(|index| index.rank() == Some(0)) {
        let text = format!("needs an index tensor of rank 1 or more for each of {rank} axes");
        return Err(site.error(Rule::ShapeMismatch, text).at(1));
    }
    site.common_dtype(data.dtype, values.dtype)?;
    copy(site)
}

fn slice_scatter(site: Site) -> Typed<Type> {
    let tensors @ [data, source] = &[site.tensor(0)?, site.tensor(1)?];
    let Some(axis) = site.axis_of("axis", data)? else { return copy(site) };
    site.common_rank(tensors)?;
    site.common_dtype(data.dtype, source.dtype)?;
    let (span, step) = (site.scalar(3)? - site.scalar(2)?, site.scalar(4)?);
    let is_below =
        |value: &PrimExpr, least| value.dtype().is_float() || value.as_int().is_some_and(|value| value < least);
    if is_below(&span, 0) || is_below(&step, 1) {
        return Err(site.error(Rule::InvalidArgument, "needs integers with `start` up to `end`, and a positive `step`"));
    }
    if let Some((dims, written)) = data.dims().zip(source.dims()) {
        let mut slice = dims.to_vec();
        slice[axis] = span.ceil_div(step);
        site.all_agree("the sizes of the slice and of the source", &slice, written)?;
    }
    Ok(data.into())
}

/// Copies the data, and then for each point of `extents` in order merges an update into the element at some indices.
fn scatter(
    kernel: &mut Kernel,
    reduction: &str,
    extents: &[PrimExpr],
    update: impl FnOnce(&[PrimExpr]) -> (Vec<PrimExpr>, PrimExpr),
) -> Typed<()> {
    let merge: fn(PrimExpr, PrimExpr) -> PrimExpr = match reduction {
        "update" => |_, new| new,
        "add" => |old, new| old + new,
        "mul" => |old, new| old * new,
        "mean" => |old, new| (old + new) / 2,
        "min" => |old, new| old.min(new),
        "max" => |old, new| old.max(new),
        _ => return Err(UNCOVERED),
    };
    let out = kernel.outputs[0].clone();
    kernel.gather(|_, at| at.to_vec())?;
    kernel.in_order(&out, extents, |point| {
        let (at, value) = update(point);
        store(&out, &at, merge(load(&out, &at), value))
    });
    Ok(())
}

fn compute_scatter_elements(kernel: &mut Kernel) -> Typed<()> {
    let (([data, indices, updates], _), axis) = (kernel.buffers()?, kernel.axis("axis")?);
    scatter(kernel, kernel.site.text("reduction")?, indices.dims(), |at| {
        (with(at, axis, from_front(load_index(&indices, at), &data.dims()[axis])), load(&updates, at))
    })
}

fn compute_scatter_nd(kernel: &mut Kernel) -> Typed<()> {
    let ([_, indices, updates], _) = kernel.buffers()?;
    scatter(kernel, kernel.site.text("reduction")?, updates.dims(), |at| {
        let (outer, slice) = at.split_at(indices.dims().len() - 1);
        ([&coordinates(&indices, outer), slice].concat(), load(&updates, at))
    })
}

fn compute_index_put(kernel: &mut Kernel) -> Typed<()> {
    let (site, inputs) = (kernel.site, kernel.inputs.clone());
    let [data, indices @ .., values] = &inputs[..] else { return Err(UNCOVERED) };
    let widen =
        |extents: Vec<PrimExpr>, index: &crate::ir::Buffer| site.broadcast(&extents, index.dims())?.ok_or(UNCOVERED);
    let extents = indices.iter().try_fold(Vec::new(), widen)?;
    require(arith::equal(&arith::product(&extents), &arith::product(values.dims())) == Some(true))?;
    scatter(kernel, if site.flag("accumulate")? { "add" } else { "update" }, &extents, |at| {
        let place = indices
            .iter()
            .zip(data.dims())
            .map(|(index, size)| from_front(broadcast(index, at).cast(DType::INT64), size));
        (place.collect(), load(values, unravel(ravel(at, &extents), values.dims())))
    })
}

fn compute_slice_scatter(kernel: &mut Kernel) -> Typed<()> {
    let (site, ([data, source], _), axis) = (kernel.site, kernel.buffers()?, kernel.axis("axis")?);
    let (start, end, step) = (site.scalar(2)?, site.scalar(3)?, site.scalar(4)?);
    kernel.finish(|at| {
        let offset = at[axis].clone() - &start;
        let is_inside = compare(start, BinOp::Le, &at[axis]).and(at[axis].clone().less(end));
        let is_written = is_inside.and(compare(offset.clone().floor_mod(&step), BinOp::Eq, 0));
        PrimExpr::if_then_else(is_written, load(&source, with(at, axis, offset.floor_div(step))), load(&data, at))
    })
}
