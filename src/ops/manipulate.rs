//! Operators that rearrange elements.

use std::sync::Arc;

use super::record::{AttrKind, Default, Op, Param, ParamKind, attr, operand};
use super::site::undecided;
use super::{Kernel, Site, TypeError, Typed};
use crate::arith;
use crate::diagnostic::Rule;
use crate::ir::relax::{Call, Expr};
use crate::ir::{Attr, PrimExpr, Shape, TensorType, Type, Why};

/// More parts than any model splits into; a type this long would only cost time.
const MAX_PARTS: i64 = 1 << 16;

pub const OPS: &[Op] = &[
    Op::new(
        "concat",
        "Joins tensors along an axis.",
        &[Param::new("tensors", ParamKind::Tuple), attr("axis", AttrKind::Int).or(Default::Int(0))],
        concat,
    )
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
        &[operand("x"), Param::new("shape", ParamKind::Shape)],
        reshape,
    )
    .prepared(complete_shape),
    Op::new(
        "split",
        "Cuts along an axis, into equal sections or at the given indices.",
        &[operand("x"), attr("indices_or_sections", AttrKind::Any), attr("axis", AttrKind::Int).or(Default::Int(0))],
        split,
    ),
];

/// `dims` with one size replaced.
fn with_size(dims: &[PrimExpr], axis: usize, size: &PrimExpr) -> Shape {
    dims.iter()
        .enumerate()
        .map(|(index, dim)| if index == axis { arith::simplify(size) } else { dim.clone() })
        .collect()
}

fn concat(site: Site) -> Typed<Type> {
    let tensors = site.tensors(0)?;
    let first = tensors.first().ok_or_else(|| site.error(Rule::InvalidArgument, "needs at least one tensor").at(0))?;
    let (mut dtype, mut rank) = (None, None);
    for tensor in &tensors {
        site.common_dtype(dtype, tensor.dtype)?;
        dtype = dtype.or(tensor.dtype);
        if let Some((one, other)) = rank.zip(tensor.rank()).filter(|(one, other)| one != other) {
            return Err(
                site.error(Rule::ShapeMismatch, format!("needs tensors of one rank, but they have {one} and {other}"))
            );
        }
        rank = rank.or(tensor.rank());
    }
    let dtype = dtype.filter(|_| tensors.iter().all(|tensor| tensor.dtype.is_some()));
    let result = |shape| Ok(first.with_shape(shape).with_dtype(dtype).into());
    let Some(rank) = rank else {
        return if tensors.len() == 1 { Ok(first.into()) } else { result(Shape::Unranked) };
    };
    let axis = site.axis(site.optional_int("axis")?.unwrap_or(0), rank)?;
    let shapes: Vec<_> = tensors.iter().filter_map(|tensor| tensor.shape.known_dims()).collect();
    let mut is_exact = shapes.len() == tensors.len();
    for dims in shapes.iter().skip(1) {
        for (index, (one, other)) in shapes[0].iter().zip(dims.iter()).enumerate().filter(|(index, _)| *index != axis) {
            match arith::equal(one, other) {
                Some(true) => {}
                Some(false) => {
                    let text = format!("joins along axis {axis}, but at axis {index} the sizes are {{}} and {{}}");
                    return Err(site.error(Rule::ShapeMismatch, text).size(one).size(other));
                }
                None => is_exact = undecided(&[one, other]).map(|()| false)?,
            }
        }
    }
    match tensors.len() {
        1 => Ok(first.into()),
        _ if is_exact => {
            result(with_size(shapes[0], axis, &shapes.iter().fold(PrimExpr::dim(0), |sum, dims| sum + &dims[axis])))
        }
        _ => result(Shape::Rank(rank)),
    }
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
            edges.windows(2).map(|pair| (pair[1].clone() - &pair[0]).max(0)).collect()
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
