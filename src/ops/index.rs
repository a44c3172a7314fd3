//! Operators that pick elements by index.

use super::record::{AttrKind, Default, Op, attr, operand};
use super::{Site, Typed};
use crate::diagnostic::Rule;
use crate::ir::{Shape, Type};

pub const OPS: &[Op] = &[Op::new(
    "take",
    "The slices along an axis that the indices name.",
    &[
        operand("x"),
        operand("indices"),
        attr("axis", AttrKind::Int).optional(),
        attr("mode", AttrKind::Str).or(Default::Str("fast")),
    ],
    take,
)];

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
