//! Operators that rearrange elements.

use super::checks::is_signed;
use super::element::{broadcast_indices, load_index, ravel, unravel, with};
use super::record::{AttrKind, Op, attr, int, operand, shape};
use super::site::{undecided, with_size};
use super::{Kernel, Site, Typed, relayout};
use crate::arith;
use crate::diagnostic::Rule;
use crate::ir::relax::{Call, Expr};
use crate::ir::{PrimExpr, Shape, Type};

pub const OPS: &[Op] = &[
    Op::new(
        "permute_dims",
        "Reorders the axes; by default, reverses them.",
        &[operand("x"), attr("axes", AttrKind::Ints(1)).optional()],
        permute_dims,
    )
    .in_any_precision()
    .in_any_layout(relayout::permute_dims)
    .computed(compute_permute_dims),
    Op::new(
        "repeat",
        "Repeats each element along an axis, or of the flattened tensor.",
        &[operand("data"), attr("repeats", AttrKind::Int), attr("axis", AttrKind::Int).optional()],
        repeat,
    )
    .in_any_layout(relayout::along_axis)
    .computed(compute_repeat),
    Op::new(
        "reshape",
        "The same elements in another shape. One size may be -1, and 0 keeps a size.",
        &[operand("x"), shape("shape")],
        reshape,
    )
    .in_any_precision()
    .computed(compute_reshape)
    .prepared(complete_shape),
    Op::new(
        "broadcast_to",
        "Repeats a tensor to fill a shape, as broadcasting does.",
        &[operand("x"), shape("shape")],
        broadcast_to,
    )
    .in_any_precision()
    .computed(|kernel| kernel.gather(broadcast_indices)),
    Op::new("expand_dims", "Inserts axes of size 1.", &[operand("x"), attr("axis", AttrKind::Ints(1))], expand_dims)
        .in_any_precision()
        .in_any_layout(relayout::expand_dims)
        .computed(compute_same_axes),
    Op::new(
        "squeeze",
        "Removes axes of size 1; by default, all of them.",
        &[operand("x"), attr("axis", AttrKind::Ints(1)).optional()],
        squeeze,
    )
    .in_any_precision()
    .in_any_layout(relayout::squeeze)
    .computed(compute_same_axes),
    Op::new("flatten", "All elements along one axis.", &[operand("x")], flatten)
        .in_any_precision()
        .computed(compute_reshape),
    Op::new(
        "tile",
        "Repeats the whole tensor along each axis.",
        &[operand("data"), attr("repeats", AttrKind::Ints(1))],
        tile,
    )
    .in_any_layout(relayout::tile)
    .computed(compute_tile),
    Op::new("flip", "Reverses one axis.", &[operand("data"), attr("axis", AttrKind::Int)], |site| {
        let data = site.tensor(0)?;
        site.axis_of("axis", &data)?;
        Ok(Type::Tensor(data))
    })
    .in_any_layout(relayout::along_axis)
    .computed(compute_flip),
    Op::new(
        "reverse_sequence",
        "Reverses the start of each sequence in a batch, up to its own length.",
        &[operand("data"), operand("seq_lengths"), int("seq_axis", 1), int("batch_axis", 0)],
        reverse_sequence,
    )
    .computed(compute_reverse_sequence),
];

fn permute_dims(site: Site) -> Typed<Type> {
    let (data, axes) = (site.tensor(0)?, site.optional_ints("axes")?);
    let Some(rank) = data.rank() else {
        return match axes {
            None => Ok(data.with_shape(Shape::Unranked).into()),
            Some(_) => Err(site.error(Rule::InvalidArgument, "cannot take `axes` for a tensor of unknown rank")),
        };
    };
    let order = match axes {
        None => (0..rank).rev().collect(),
        Some(axes) if axes.len() == rank => site.axes(&axes, rank)?,
        Some(axes) => {
            return Err(site.error(
                Rule::InvalidArgument,
                format!("is given {} axes, but the tensor has rank {rank}", axes.len()),
            ));
        }
    };
    Ok(match data.dims() {
        _ if order.iter().copied().eq(0..rank) => Type::Tensor(data),
        Some(dims) => data.with_shape(order.iter().map(|axis| dims[*axis].clone()).collect()).into(),
        None => data.with_shape(Shape::Rank(rank)).into(),
    })
}

fn repeat(site: Site) -> Typed<Type> {
    let (data, repeats, axis) = (site.tensor(0)?, site.int("repeats")?, site.optional_int("axis")?);
    let position = axis.zip(data.rank()).map(|(axis, rank)| site.axis(axis, rank)).transpose()?;
    let shape = match (data.dims(), position) {
        (Some(dims), Some(axis)) => with_size(dims, axis, &(dims[axis].clone() * repeats)),
        (Some(dims), None) => Shape::from_iter([arith::simplify(&(arith::product(dims.iter()) * repeats))]),
        (None, _) if axis.is_none() => Shape::Rank(1),
        (None, _) if repeats == 1 => data.shape.clone(),
        (None, _) => Shape::ranked(data.rank()),
    };
    Ok(data.with_shape(shape).into())
}

/// Works out the sizes written as -1 and 0.
fn complete_shape(call: &mut Call) -> Typed<()> {
    let site = Site(call);
    let Expr::Shape(written) = site.arg(1)? else {
        return Ok(());
    };
    if !written.iter().any(|size| size.as_int().is_some_and(|size| size <= 0)) {
        return Ok(());
    }
    let invalid = |text: &str| site.error(Rule::InvalidArgument, text).at(1);
    let data = site.tensor(0)?;
    let old = data
        .shape
        .known_dims()
        .ok_or_else(|| invalid("cannot work out a size, since the tensor's shape is not known"))?;
    let mut sizes = written.to_vec();
    let mut open = None;
    for (index, size) in sizes.iter_mut().enumerate() {
        match size.as_int() {
            Some(0) => {
                *size =
                    old.get(index).ok_or_else(|| invalid("cannot keep a size that the tensor does not have"))?.clone()
            }
            Some(-1) if open.replace(index).is_none() => *size = PrimExpr::dim(1),
            Some(..0) => return Err(invalid("takes no negative size, apart from a single -1")),
            _ => {}
        }
    }
    if let Some(open) = open {
        sizes[open] = arith::simplify(&arith::product(old.iter()).floor_div(arith::product(&sizes)));
    }
    call.args[1] = Expr::Shape(sizes.into());
    Ok(())
}

fn reshape(site: Site) -> Typed<Type> {
    let (data, shape) = (site.tensor(0)?, site.shape(1)?);
    if let (Some(old), Some(new)) = (data.shape.known_dims(), shape.known_dims()) {
        undecided(&new.iter().filter(|size| size.dtype().is_unknown()).collect::<Vec<_>>())?;
        let (before, after) = (arith::product(old.iter()), arith::product(new.iter()));
        if arith::equal(&before, &after) == Some(false) {
            let error = site.error(Rule::ShapeMismatch, "cannot turn {} elements into {}");
            return Err(error.size(&arith::simplify(&before)).size(&arith::simplify(&after)));
        }
    }
    Ok(data.with_shape(shape.known_dims().cloned().map_or(shape, Shape::Dims)).into())
}

fn broadcast_to(site: Site) -> Typed<Type> {
    let (data, target) = (site.tensor(0)?, site.shape(1)?);
    if let Some((rank, wanted)) = data.rank().zip(target.rank()).filter(|(rank, wanted)| wanted < rank) {
        return Err(site.error(Rule::ShapeMismatch, format!("cannot lower rank {rank} to {wanted}")));
    }
    if let Some((old, new)) = data.shape.known_dims().zip(target.known_dims()) {
        for (old, new) in old.iter().rev().zip(new.iter().rev()).filter(|(old, _)| !old.is_one()) {
            site.agree("a size other than 1 and its target", old, new)?;
        }
    }
    Ok(data.with_shape(target).into())
}

fn expand_dims(site: Site) -> Typed<Type> {
    let (data, added) = (site.tensor(0)?, site.ints("axis")?);
    let Some(rank) = data.rank().filter(|_| !added.is_empty()).map(|rank| rank + added.len()) else {
        return Ok(Type::Tensor(data));
    };
    let added = site.axes(&added, rank)?;
    let shape = data.dims().map_or(Shape::Rank(rank), |dims| {
        let mut old = dims.iter().cloned();
        (0..rank).filter_map(|axis| if added.contains(&axis) { Some(PrimExpr::dim(1)) } else { old.next() }).collect()
    });
    Ok(data.with_shape(shape).into())
}

fn squeeze(site: Site) -> Typed<Type> {
    let (data, listed) = (site.tensor(0)?, site.optional_ints("axis")?);
    let Some(rank) = data.rank().filter(|_| listed.as_ref().is_none_or(|listed| !listed.is_empty())) else {
        return Ok(Type::Tensor(data));
    };
    let listed = listed.map(|listed| site.axes(&listed, rank)).transpose()?;
    let Some(dims) = data.shape.known_dims() else {
        return Ok(data.with_shape(Shape::ranked(listed.map(|listed| rank - listed.len()))).into());
    };
    let is_candidate = |axis: usize| listed.as_ref().is_none_or(|listed| listed.contains(&axis));
    let mut kept = Vec::new();
    for (axis, size) in dims.iter().enumerate() {
        if !is_candidate(axis) || size.as_int().is_some_and(|size| size != 1) {
            kept.push(size.clone());
        } else if !size.is_one() {
            undecided(&[size])?;
            // A symbolic size is taken to be 1 only if it is listed.
            if listed.is_none() {
                return Ok(data.with_shape(Shape::Unranked).into());
            }
        }
    }
    let shape = match &data.shape {
        Shape::Dims(_) => Shape::from_iter(kept),
        variable if kept.len() == rank => variable.clone(),
        _ => Shape::ranked(listed.map(|_| kept.len())),
    };
    Ok(data.with_shape(shape).into())
}

fn flatten(site: Site) -> Typed<Type> {
    let data = site.tensor(0)?;
    let shape = match (data.rank(), data.dims()) {
        (Some(0), _) => Shape::from_iter([PrimExpr::dim(1)]),
        (Some(1), _) => data.shape.clone(),
        (_, Some(dims)) => Shape::from_iter([arith::product(dims.iter())]),
        (_, None) => Shape::Rank(1),
    };
    Ok(data.with_shape(shape).into())
}

fn tile(site: Site) -> Typed<Type> {
    let (data, repeats) = (site.tensor(0)?, site.ints("repeats")?);
    let Some(rank) = data.rank() else { return Ok(Type::Tensor(data)) };
    let tiled = rank.max(repeats.len());
    let shape = match data.dims() {
        Some(dims) => {
            let sizes = std::iter::repeat_n(PrimExpr::dim(1), tiled - rank).chain(dims.iter().cloned());
            let factors = std::iter::repeat_n(1, tiled - repeats.len()).chain(repeats);
            sizes.zip(factors).map(|(size, factor)| arith::simplify(&(size * factor))).collect()
        }
        None if tiled == rank && repeats.iter().all(|factor| *factor == 1) => data.shape.clone(),
        None => Shape::Rank(tiled),
    };
    Ok(data.with_shape(shape).into())
}

fn reverse_sequence(site: Site) -> Typed<Type> {
    let (data, lengths) = (site.tensor(0)?, site.ranked(1, 1)?);
    site.check_dtype(1, lengths.dtype, "an int32 or int64", |dtype| is_signed(dtype) && dtype.bits >= 32)?;
    site.axis_of("seq_axis", &data)?;
    if let (Some(batch), Some(dims), Some(lengths)) =
        (site.axis_of("batch_axis", &data)?, data.shape.known_dims(), lengths.shape.known_dims())
    {
        site.agree("the batch size and the number of lengths", &dims[batch], &lengths[0])?;
    }
    Ok(Type::Tensor(data))
}

/// Copies the elements in row-major order.
pub fn compute_reshape(kernel: &mut Kernel) -> Typed<()> {
    let shape = kernel.outputs[0].dims().to_vec();
    kernel.gather(|dims, at| unravel(ravel(at, &shape), dims))
}

/// Copies between shapes that differ only in axes of size 1.
fn compute_same_axes(kernel: &mut Kernel) -> Typed<()> {
    let ([data], out) = kernel.buffers()?;
    let longer = |dims: &[PrimExpr]| dims.iter().filter(|size| !size.is_one()).count();
    if longer(data.dims()) != longer(out.dims()) {
        return compute_reshape(kernel);
    }
    kernel.gather(|dims, at| {
        let mut moving = at.iter().zip(out.dims()).filter(|(_, size)| !size.is_one()).map(|(index, _)| index.clone());
        dims.iter().filter_map(|size| if size.is_one() { Some(PrimExpr::dim(0)) } else { moving.next() }).collect()
    })
}

fn compute_permute_dims(kernel: &mut Kernel) -> Typed<()> {
    let (site, rank) = (kernel.site, kernel.outputs[0].dims().len());
    let order = site.optional_ints("axes")?.map_or(Ok((0..rank).rev().collect()), |axes| site.axes(&axes, rank))?;
    kernel.gather(|_, at| {
        let mut source = at.to_vec();
        order.iter().zip(at).for_each(|(axis, index)| source[*axis] = index.clone());
        source
    })
}

fn compute_repeat(kernel: &mut Kernel) -> Typed<()> {
    let (site, rank) = (kernel.site, kernel.outputs[0].dims().len());
    let (repeats, axis) =
        (site.positive("repeats")?, site.optional_int("axis")?.map(|axis| site.axis(axis, rank)).transpose()?);
    kernel.gather(|dims, at| match axis {
        Some(axis) => with(at, axis, at[axis].clone().floor_div(repeats)),
        None => unravel(at[0].clone().floor_div(repeats), dims),
    })
}

fn compute_tile(kernel: &mut Kernel) -> Typed<()> {
    kernel.gather(|dims, at| {
        at[at.len() - dims.len()..].iter().zip(dims).map(|(index, size)| index.clone().floor_mod(size)).collect()
    })
}

fn compute_flip(kernel: &mut Kernel) -> Typed<()> {
    let axis = kernel.axis("axis")?;
    kernel.gather(|dims, at| with(at, axis, dims[axis].clone() - 1 - &at[axis]))
}

fn compute_reverse_sequence(kernel: &mut Kernel) -> Typed<()> {
    let (([_, lengths], _), axis, batch) = (kernel.buffers()?, kernel.axis("seq_axis")?, kernel.axis("batch_axis")?);
    kernel.gather(|dims, at| {
        let (index, length) = (&at[axis], load_index(&lengths, &at[batch..=batch]).min(&dims[axis]));
        with(at, axis, PrimExpr::select(index.clone().less(&length), length - 1 - index, index.clone()))
    })
}
