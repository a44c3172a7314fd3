//! Operators that rearrange elements.

use std::sync::Arc;

use super::checks::{is_signed, shared_device};
use super::record::{AttrKind, Op, attr, int, operand, shape, tensors, text};
use super::site::{size_analyzer, tuple, undecided, with_size};
use super::{Kernel, Site, TypeError, Typed};
use crate::arith;
use crate::diagnostic::Rule;
use crate::ir::relax::{Call, Expr};
use crate::ir::{Attr, Dims, PrimExpr, Shape, TensorType, Type, Why};

/// More parts than any model splits into; a type this long would only cost time.
const MAX_PARTS: i64 = 1 << 16;

pub const OPS: &[Op] = &[
    Op::new("concat", "Joins tensors along an axis.", &[tensors("tensors"), int("axis", 0)], concat)
        .computed(compute_concat),
    Op::new(
        "permute_dims",
        "Reorders the axes; by default, reverses them.",
        &[operand("x"), attr("axes", AttrKind::Ints(1)).optional()],
        permute_dims,
    ),
    Op::new(
        "repeat",
        "Repeats each element along an axis, or of the flattened tensor.",
        &[operand("data"), attr("repeats", AttrKind::Int), attr("axis", AttrKind::Int).optional()],
        repeat,
    ),
    Op::new(
        "reshape",
        "The same elements in another shape. One size may be -1, and 0 keeps a size.",
        &[operand("x"), shape("shape")],
        reshape,
    )
    .prepared(complete_shape),
    Op::new(
        "split",
        "Cuts along an axis, into equal sections or at the given indices.",
        &[operand("x"), attr("indices_or_sections", AttrKind::Any), int("axis", 0)],
        split,
    ),
    Op::new("stack", "Joins tensors of one shape along a new axis.", &[tensors("tensors"), int("axis", 0)], stack),
    Op::new(
        "broadcast_to",
        "Repeats a tensor to fill a shape, as broadcasting does.",
        &[operand("x"), shape("shape")],
        broadcast_to,
    ),
    Op::new("expand_dims", "Inserts axes of size 1.", &[operand("x"), attr("axis", AttrKind::Ints(1))], expand_dims),
    Op::new(
        "squeeze",
        "Removes axes of size 1; by default, all of them.",
        &[operand("x"), attr("axis", AttrKind::Ints(1)).optional()],
        squeeze,
    ),
    Op::new("flatten", "All elements along one axis.", &[operand("x")], flatten),
    Op::new(
        "tile",
        "Repeats the whole tensor along each axis.",
        &[operand("data"), attr("repeats", AttrKind::Ints(1))],
        tile,
    ),
    Op::new("flip", "Reverses one axis.", &[operand("data"), attr("axis", AttrKind::Int)], |site| {
        let data = site.tensor(0)?;
        site.axis_of("axis", &data)?;
        Ok(Type::Tensor(data))
    }),
    Op::new(
        "reverse_sequence",
        "Reverses the start of each sequence in a batch, up to its own length.",
        &[operand("data"), operand("seq_lengths"), int("seq_axis", 1), int("batch_axis", 0)],
        reverse_sequence,
    ),
    Op::new(
        "meshgrid",
        "One coordinate grid for each of some vectors.",
        &[tensors("tensors"), text("indexing", "ij")],
        meshgrid,
    ),
];

/// The sizes of tensors that are joined, if all are spelt out and agree at every axis but `free`.
fn joined<'t>(site: Site, tensors: &'t [Arc<TensorType>], free: Option<usize>) -> Typed<Option<Vec<&'t Dims>>> {
    let shapes: Vec<_> = tensors.iter().filter_map(|tensor| tensor.shape.known_dims()).collect();
    let mut is_exact = tensors.iter().all(|tensor| tensor.dims().is_some());
    for dims in shapes.iter().skip(1) {
        for (axis, (one, other)) in shapes[0].iter().zip(dims.iter()).enumerate() {
            if Some(axis) != free && !site.agree(format_args!("the sizes at axis {axis}"), one, other)? {
                undecided(&[one, other])?;
                is_exact = false;
            }
        }
    }
    Ok(is_exact.then_some(shapes))
}

fn concat(site: Site) -> Typed<Type> {
    let tensors = site.tensors(0)?;
    let (dtype, rank) = (site.shared_dtype(&tensors)?, site.common_rank(&tensors)?);
    let axis = site.optional_int("axis")?;
    if axis.is_none() && rank.is_some_and(|rank| rank != 1) {
        return Err(site.error(Rule::InvalidArgument, "needs an `axis` unless the tensors have rank 1"));
    }
    let rank = rank.or(axis.is_none().then_some(1));
    let axis = rank.map(|rank| site.axis(axis.unwrap_or(0), rank)).transpose()?;
    let shape = match (&tensors[..], joined(site, &tensors, axis)?, axis) {
        ([only], ..) => return Ok(only.into()),
        (_, Some(shapes), Some(axis)) => {
            with_size(shapes[0], axis, &shapes.iter().fold(PrimExpr::dim(0), |sum, dims| sum + &dims[axis]))
        }
        _ => Shape::ranked(rank),
    };
    Ok(TensorType { shape, dtype, vdevice: shared_device(&tensors) }.into())
}

fn stack(site: Site) -> Typed<Type> {
    let tensors = site.tensors(0)?;
    let dtype = site.shared_dtype(&tensors)?;
    // TVM takes the rank from the first tensor, and miscounts if that has none.
    let rank = site.common_rank(&tensors)?.filter(|_| tensors[0].rank().is_some());
    let rank = rank.ok_or(TypeError::Unknown(Why::Unmodelled))? + 1;
    let axis = site.axis(site.optional_int("axis")?.unwrap_or(0), rank)?;
    let shape = joined(site, &tensors, None)?.map_or(Shape::Rank(rank), |shapes| {
        let (before, after) = shapes[0].split_at(axis);
        [before, &[PrimExpr::dim(tensors.len() as i64)], after].concat().into_iter().collect()
    });
    Ok(TensorType { shape, dtype, vdevice: shared_device(&tensors) }.into())
}

fn compute_concat(kernel: &mut Kernel) -> Option<()> {
    let (inputs, output) = (kernel.inputs.clone(), kernel.outputs.first()?.clone());
    let axis = kernel.site.axis(kernel.site.optional_int("axis").ok()??, output.dims().len()).ok()?;
    kernel.fill(&output, |indices| {
        let mut start = PrimExpr::dim(0);
        let mut element = None;
        for input in &inputs {
            let mut at = indices.to_vec();
            at[axis] = indices[axis].clone() - &start;
            let own = PrimExpr::load(input, at);
            element = Some(match element {
                None => own,
                Some(earlier) => PrimExpr::if_then_else(indices[axis].clone().less(&start), earlier, own),
            });
            start = start + &input.dims()[axis];
        }
        element
    })
}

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

fn split(site: Site) -> Typed<Type> {
    let data = site.tensor(0)?;
    let axis = data.rank().map(|rank| site.axis(site.int("axis")?, rank)).transpose()?;
    let along = data.dims().zip(axis);
    let total = along.map_or(PrimExpr::dim(0), |(dims, axis)| dims[axis].clone());
    let sizes: Vec<PrimExpr> = match site.attr("indices_or_sections")? {
        Some(Attr::List(_)) => {
            let cuts = site.optional_ints("indices_or_sections")?.unwrap_or_default();
            let cuts = cuts.into_iter().map(|cut| PrimExpr::dim(cut.max(0)).min(&total));
            let edges: Vec<_> = [PrimExpr::dim(0)].into_iter().chain(cuts).chain([total.clone()]).collect();
            let mut analyzer = size_analyzer(&total);
            edges.windows(2).map(|pair| analyzer.simplify(&(pair[1].clone() - &pair[0]).max(0))).collect()
        }
        _ => match site.int("indices_or_sections")? {
            ..=0 => return Err(site.error(Rule::InvalidArgument, "needs a positive number of sections")),
            MAX_PARTS.. => return Err(TypeError::Unknown(Why::Budget)),
            sections => {
                let each = total.clone().ceil_div(sections);
                let last = total - each.clone() * (sections - 1);
                std::iter::repeat_n(each, sections as usize - 1).chain([last]).collect()
            }
        },
    };
    if sizes.len() == 1 {
        return Ok(Type::Tensor(data));
    }
    let part = |size: &PrimExpr| -> TensorType {
        data.with_shape(along.map_or(Shape::ranked(data.rank()), |(dims, axis)| with_size(dims, axis, size)))
    };
    Ok(Type::Tuple(sizes.iter().map(|size| part(size).into()).collect::<Arc<_>>()))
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

fn meshgrid(site: Site) -> Typed<Type> {
    let vectors = site.tensors(0)?;
    if let Some(other) = vectors.iter().find(|vector| vector.rank() != Some(1)) {
        return Err(site.error(Rule::ShapeMismatch, "needs tensors of rank 1, but one is {}").ty(other).at(0));
    }
    site.shared_dtype(&vectors)?;
    let length = |vector: &Arc<TensorType>| vector.dtype.and(vector.dims()?.first().cloned());
    let grid = TensorType {
        shape: vectors.iter().map(length).collect::<Option<Shape>>().unwrap_or(Shape::Rank(vectors.len())),
        dtype: vectors.iter().find_map(|vector| vector.dtype),
        vdevice: shared_device(&vectors),
    };
    Ok(tuple(vec![grid; vectors.len()]))
}
