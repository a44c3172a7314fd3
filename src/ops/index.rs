//! Operators that pick elements by index.

use super::checks::is_signed;
use super::element::{broadcast, clamped, compare, is_within, load, load_index, with};
use super::kernel::{UNCOVERED, require};
use super::record::{AttrKind, Op, attr, int, operand, scalar, tensors, text};
use super::{Kernel, Site, TypeError, Typed, relayout};
use crate::diagnostic::Rule;
use crate::ir::{BinOp, DType, PrimExpr, Shape, Type, Why};

pub const OPS: &[Op] = &[
    Op::new(
        "take",
        "The slices along an axis that the indices name.",
        &[operand("x"), scalar("indices"), attr("axis", AttrKind::Int).optional(), text("mode", "fast")],
        take,
    )
    .computed(compute_take),
    Op::new(
        "gather_elements",
        "For each index, the element at its own position with one coordinate replaced by it.",
        &[operand("data"), operand("indices"), int("axis", 0)],
        gather_elements,
    )
    .in_any_layout(relayout::gather_elements)
    .computed(compute_gather_elements),
    Op::new(
        "gather_nd",
        "The slices at the coordinates that the last axis of the indices holds.",
        &[operand("data"), operand("indices"), int("batch_dims", 0)],
        gather_nd,
    )
    .computed(compute_gather_nd),
    Op::new(
        "index_tensor",
        "Indexes the first axes with one tensor each, as NumPy's `data[i, j]` does.",
        &[operand("data"), tensors("indices")],
        index_tensor,
    )
    .computed(compute_index_tensor),
    Op::new(
        "one_hot",
        "Adds an axis that holds one value at each index and another value elsewhere.",
        &[operand("indices"), scalar("on_value"), scalar("off_value"), attr("depth", AttrKind::Int), int("axis", -1)],
        one_hot,
    )
    .computed(compute_one_hot),
];

fn take(site: Site) -> Typed<Type> {
    let data = site.tensor(0)?;
    let (picked, dtype) = match site.ty(1)? {
        Type::Tensor(indices) => (indices.shape.clone(), indices.dtype),
        Type::Prim(dtype) => (Shape::from_iter([]), Some(dtype)),
        other => return Err(site.expected(1, "a tensor or a scalar", &other)),
    };
    if let Some(dtype) = dtype.filter(|dtype| !dtype.is_integer()) {
        return Err(site.error(Rule::DtypeMismatch, format!("needs integer indices, but these are {dtype}")).at(1));
    }
    let axis = site.optional_int("axis")?;
    if axis.is_none() && data.rank() != Some(1) {
        return Err(site.error(Rule::InvalidArgument, "needs an `axis` unless the tensor has rank 1"));
    }
    let Some((rank, picked_rank)) = data.rank().zip(picked.rank()) else {
        return Ok(data.with_shape(Shape::Unranked).into());
    };
    let axis = site.axis(axis.unwrap_or(0), rank)?;
    let shape = match (data.dims(), picked.dims()) {
        (Some(dims), Some(picked)) => [&dims[..axis], picked, &dims[axis + 1..]].concat().into_iter().collect(),
        _ => Shape::Rank(rank + picked_rank - 1),
    };
    Ok(data.with_shape(shape).into())
}

fn gather_elements(site: Site) -> Typed<Type> {
    let (data, indices) = (site.tensor(0)?, site.tensor_of(1, "a signed integer", is_signed)?);
    let Some(rank) = indices.rank().and(data.rank()) else {
        return Ok(data.with_shape(Shape::Unranked).into());
    };
    site.axis(site.int("axis")?, rank)?;
    site.ranked(1, rank)?;
    Ok(data.with_shape(indices.shape.clone()).into())
}

fn gather_nd(site: Site) -> Typed<Type> {
    let (data, indices) = (site.tensor(0)?, site.tensor_of(1, "an int64", |dtype| dtype == DType::INT64)?);
    let unranked = Ok(data.with_shape(Shape::Unranked).into());
    let Some((rank, index_rank)) = data.rank().zip(indices.rank()) else { return unranked };
    let batch = usize::try_from(site.int("batch_dims")?).ok().filter(|batch| *batch <= rank && *batch < index_rank);
    let batch =
        batch.ok_or_else(|| site.error(Rule::InvalidArgument, "is given `batch_dims` beyond its operands' ranks"))?;
    let Some((coordinates, outer)) = indices.dims().and_then(|dims| dims.split_last()) else { return unranked };
    let Some(count) = site.count(coordinates)? else { return unranked };
    let Some(kept) = (rank - batch).checked_sub(count) else {
        // Without the data's sizes, TVM does not notice.
        data.dims().ok_or(TypeError::Unknown(Why::Unmodelled))?;
        let text = format!("is given {count} coordinates, but there are {} axes to index", rank - batch);
        return Err(site.error(Rule::ShapeMismatch, text).at(1));
    };
    let shape = data.dims().map(|dims| outer.iter().chain(&dims[rank - kept..]).cloned().collect());
    Ok(data.with_shape(shape.unwrap_or(Shape::Rank(outer.len() + kept))).into())
}

fn index_tensor(site: Site) -> Typed<Type> {
    let (data, indices) = (site.tensor(0)?, site.tensors(1)?);
    indices.iter().try_for_each(|index| site.check_dtype(1, index.dtype, "a signed integer", is_signed))?;
    if let Some(rank) = data.rank().filter(|rank| *rank < indices.len()) {
        let text = format!("is given {} indices, but the tensor has rank {rank}", indices.len());
        return Err(site.error(Rule::ShapeMismatch, text).at(1));
    }
    let mut picked = indices.iter().all(|index| index.dims().is_some()).then(Vec::new);
    for dims in indices.iter().filter_map(|index| index.dims()) {
        picked = picked.map(|picked| site.broadcast(&picked, dims)).transpose()?.flatten();
    }
    let shape = match (picked, data.dims(), data.rank()) {
        (Some(picked), Some(dims), _) => picked.iter().chain(&dims[indices.len()..]).cloned().collect(),
        (Some(picked), None, Some(rank)) => Shape::Rank(picked.len() + rank - indices.len()),
        _ => Shape::Unranked,
    };
    Ok(data.with_shape(shape).into())
}

fn one_hot(site: Site) -> Typed<Type> {
    let (indices, depth) = (site.tensor_of(0, "an integer", DType::is_integer)?, site.positive("depth")?);
    let dtype = site.common_dtype(Some(site.scalar_dtype(1)?), Some(site.scalar_dtype(2)?))?;
    let shape = match indices.dims() {
        Some(dims) => {
            let (before, after) = dims.split_at(site.axis(site.int("axis")?, dims.len() + 1)?);
            [before, &[PrimExpr::dim(depth)], after].concat().into_iter().collect()
        }
        None => Shape::ranked(indices.rank().map(|rank| rank + 1)),
    };
    Ok(indices.with_shape(shape).with_dtype(dtype).into())
}

fn compute_take(kernel: &mut Kernel) -> Typed<()> {
    let (site, ([data], _), indices) = (kernel.site, kernel.buffers()?, kernel.inputs.get(1).cloned());
    let axis = site.axis(site.optional_int("axis")?.unwrap_or(0), data.dims().len())?;
    let (mode, size) = (site.choice("mode", &["fast", "clip", "wrap", "nan"])?, &data.dims()[axis]);
    require(mode != "nan" || data.dtype.is_float())?;
    let only = if indices.is_none() { site.scalar(1)?.cast(DType::INT64) } else { PrimExpr::dim(0) };
    kernel.finish(|at| {
        let (picked, after) = at[axis..].split_at(indices.as_ref().map_or(0, |indices| indices.dims().len()));
        let index = indices.as_ref().map_or(only, |indices| load_index(indices, picked));
        let element = |index| load(&data, [&at[..axis], &[index], after].concat());
        match mode {
            "clip" => element(clamped(index, size)),
            "wrap" => element(index.floor_mod(size)),
            "nan" => {
                PrimExpr::if_then_else(is_within(&index, size), element(index), PrimExpr::Float(f64::NAN, data.dtype))
            }
            _ => element(index),
        }
    })
}

fn compute_gather_elements(kernel: &mut Kernel) -> Typed<()> {
    let (([_, indices], _), axis) = (kernel.buffers()?, kernel.axis("axis")?);
    kernel.gather(|_, at| with(at, axis, load_index(&indices, at)))
}

/// The coordinates that the last axis of `indices` holds at `outer`.
pub fn coordinates(indices: &crate::ir::Buffer, outer: &[PrimExpr]) -> Vec<PrimExpr> {
    let count = indices.dims().last().and_then(PrimExpr::as_int).unwrap_or(0);
    (0..count).map(|axis| load_index(indices, [outer, &[PrimExpr::dim(axis)]].concat())).collect()
}

fn compute_gather_nd(kernel: &mut Kernel) -> Typed<()> {
    let (([_, indices], _), batch) = (kernel.buffers()?, kernel.site.int("batch_dims")? as usize);
    kernel.gather(|_, at| {
        let (outer, slice) = at.split_at(indices.dims().len() - 1);
        [&outer[..batch], &coordinates(&indices, outer), slice].concat()
    })
}

fn compute_index_tensor(kernel: &mut Kernel) -> Typed<()> {
    let indices = kernel.inputs.get(1..).ok_or(UNCOVERED)?.to_vec();
    kernel.gather(|dims, at| {
        let (picked, slice) = at.split_at(at.len() + indices.len() - dims.len());
        indices.iter().map(|index| broadcast(index, picked).cast(DType::INT64)).chain(slice.iter().cloned()).collect()
    })
}

fn compute_one_hot(kernel: &mut Kernel) -> Typed<()> {
    let (site, ([indices], out)) = (kernel.site, kernel.buffers()?);
    let (axis, on, off) = (site.axis(site.int("axis")?, out.dims().len())?, site.scalar(1)?, site.scalar(2)?);
    kernel.finish(|at| {
        let index = load_index(&indices, [&at[..axis], &at[axis + 1..]].concat());
        PrimExpr::select(compare(index, BinOp::Eq, &at[axis]), on, off)
    })
}
