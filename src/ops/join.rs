//! Operators that take or give a tuple of tensors.

use std::sync::Arc;

use super::checks::shared_device;
use super::element::{compare, load, with};
use super::kernel::{UNCOVERED, require};
use super::record::{AttrKind, Op, attr, int, operand, tensors, text};
use super::site::{size_analyzer, tuple, undecided, with_size};
use super::{Kernel, Site, TypeError, Typed, relayout};
use crate::arith;
use crate::diagnostic::Rule;
use crate::ir::{Attr, BinOp, Dims, PrimExpr, Shape, TensorType, Type, Why};

/// More parts than any model splits into; a type this long would only cost time.
const MAX_PARTS: i64 = 1 << 16;

pub const OPS: &[Op] = &[
    Op::new("concat", "Joins tensors along an axis.", &[tensors("tensors"), int("axis", 0)], concat)
        .in_any_precision()
        .in_any_layout(relayout::concat)
        .computed(compute_concat),
    Op::new("stack", "Joins tensors of one shape along a new axis.", &[tensors("tensors"), int("axis", 0)], stack)
        .in_any_precision()
        .in_any_layout(relayout::stack)
        .computed(compute_stack),
    Op::new(
        "split",
        "Cuts along an axis, into equal sections or at the given indices.",
        &[operand("x"), attr("indices_or_sections", AttrKind::Any), int("axis", 0)],
        split,
    )
    .in_any_precision()
    .in_any_layout(relayout::split)
    .computed(compute_split),
    Op::new(
        "meshgrid",
        "One coordinate grid for each of some vectors.",
        &[tensors("tensors"), text("indexing", "ij")],
        meshgrid,
    )
    .in_any_precision()
    .computed(compute_meshgrid),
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

fn joined_axis(kernel: &Kernel) -> Typed<usize> {
    kernel.site.axis(kernel.site.optional_int("axis")?.unwrap_or(0), kernel.outputs[0].dims().len())
}

/// Picks among parts that lie end to end, each given with the index at which it starts.
fn among(index: &PrimExpr, parts: &[(PrimExpr, PrimExpr)]) -> PrimExpr {
    match parts.split_at(parts.len() / 2) {
        ([], rest) => rest[0].1.clone(),
        (low, high) => {
            PrimExpr::if_then_else(compare(&high[0].0, BinOp::Le, index), among(index, high), among(index, low))
        }
    }
}

fn compute_concat(kernel: &mut Kernel) -> Typed<()> {
    let (inputs, axis) = (kernel.inputs.clone(), joined_axis(kernel)?);
    kernel.finish(|at| {
        let (mut start, mut parts) = (PrimExpr::dim(0), Vec::new());
        for input in &inputs {
            parts.push((start.clone(), load(input, with(at, axis, at[axis].clone() - &start))));
            start = arith::simplify(&(start + &input.dims()[axis]));
        }
        among(&at[axis], &parts)
    })
}

fn compute_stack(kernel: &mut Kernel) -> Typed<()> {
    let (inputs, axis) = (kernel.inputs.clone(), joined_axis(kernel)?);
    kernel.finish(|at| {
        let rest = [&at[..axis], &at[axis + 1..]].concat();
        let parts: Vec<_> = (0..).map(PrimExpr::dim).zip(inputs.iter().map(|input| load(input, &rest))).collect();
        among(&at[axis], &parts)
    })
}

fn compute_split(kernel: &mut Kernel) -> Typed<()> {
    let (([data], _), axis) = (kernel.buffers()?, joined_axis(kernel)?);
    if let Some(Attr::List(_)) = kernel.site.attr("indices_or_sections")? {
        require(kernel.site.ints("indices_or_sections")?.is_sorted())?;
    }
    let mut start = PrimExpr::dim(0);
    for part in kernel.outputs.clone() {
        kernel.fill(&part, |at| load(&data, with(at, axis, at[axis].clone() + &start)));
        start = start + &part.dims()[axis];
    }
    Ok(())
}

fn compute_meshgrid(kernel: &mut Kernel) -> Typed<()> {
    let mut axes: Vec<usize> = (0..kernel.inputs.len()).collect();
    if let ([first, second, ..], "xy") = (&kernel.inputs[..], kernel.site.text("indexing")?) {
        // TVM's type for the call does not swap the two sizes, so only where they are equal does it run.
        require(arith::equal(&first.dims()[0], &second.dims()[0]).ok_or(UNCOVERED)?)?;
        axes.swap(0, 1);
    }
    for ((vector, grid), axis) in kernel.inputs.clone().iter().zip(kernel.outputs.clone()).zip(axes) {
        kernel.fill(&grid, |at| load(vector, &at[axis..=axis]));
    }
    Ok(())
}
