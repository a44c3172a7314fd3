//! Operators that pick elements by index.

use super::checks::is_signed;
use super::record::{AttrKind, Op, attr, int, operand, scalar, tensors, text};
use super::{Site, TypeError, Typed};
use crate::diagnostic::Rule;
use crate::ir::{DType, PrimExpr, Shape, Type, Why};

pub const OPS: &[Op] = &[
    Op::new(
        "take",
        "The slices along an axis that the indices name.",
        &[operand("x"), scalar("indices"), attr("axis", AttrKind::Int).optional(), text("mode", "fast")],
        take,
    ),
    Op::new(
        "gather_elements",
        "For each index, the element at its own position with one coordinate replaced by it.",
        &[operand("data"), operand("indices"), int("axis", 0)],
        gather_elements,
    ),
    Op::new(
        "gather_nd",
        "The slices at the coordinates that the last axis of the indices holds.",
        &[operand("data"), operand("indices"), int("batch_dims", 0)],
        gather_nd,
    ),
    Op::new(
        "index_tensor",
        "Indexes the first axes with one tensor each, as NumPy's `data[i, j]` does.",
        &[operand("data"), tensors("indices")],
        index_tensor,
    ),
    Op::new(
        "one_hot",
        "Adds an axis that holds one value at each index and another value elsewhere.",
        &[operand("indices"), scalar("on_value"), scalar("off_value"), attr("depth", AttrKind::Int), int("axis", -1)],
        one_hot,
    ),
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
