//! Sorting, searching and sampling.

use super::checks::is_signed;
use super::element::{Combiner, compare, load};
use super::elementwise::same_type;
use super::record::{Default, Op, Param, dtype, flag, int, operand, scalar, text};
use super::site::{spelt_out, tuple, undecided, with_size};
use super::{Kernel, Site, TypeError, Typed, sort};
use crate::ir::{BinOp, DType, PrimExpr, Shape, Type, Why};

const LAST_AXIS: Param = int("axis", -1);
const DESCENDING: Param = flag("descending", false);
const INDEX_DTYPE: Param = dtype("dtype", "int32");

pub const OPS: &[Op] = &[
    Op::new("sort", "Sorts along an axis.", &[operand("x"), LAST_AXIS, DESCENDING], same_type).native(sort::sort),
    Op::new(
        "argsort",
        "The indices that would sort along an axis.",
        &[operand("data"), LAST_AXIS, DESCENDING, INDEX_DTYPE],
        |site| {
            let data = site.tensor(0)?;
            Ok(data.with_shape(data.shape.clone()).with_dtype(site.dtype("dtype")?.or(data.dtype)).into())
        },
    )
    .native(sort::argsort),
    Op::new(
        "topk",
        "The k largest or smallest elements along an axis, their indices, or both.",
        &[operand("data"), int("k", 1), LAST_AXIS, text("ret_type", "both"), flag("largest", true), INDEX_DTYPE],
        topk,
    )
    .native(sort::topk),
    Op::new(
        "unique",
        "The distinct elements, and if asked, their first indices, each element's place among them, and their counts.",
        &[
            operand("x"),
            scalar("sorted").or(Default::Bool(true)),
            scalar("return_index").or(Default::Bool(false)),
            scalar("return_inverse").or(Default::Bool(false)),
            scalar("return_counts").or(Default::Bool(false)),
            scalar("axis").optional(),
        ],
        unique,
    )
    .native(sort::unique),
    Op::new(
        "nonzero",
        "The coordinates of the elements that are not zero, one row for each axis.",
        &[operand("x")],
        |site| Ok(site.tensor(0)?.with_shape(Shape::Rank(2)).with_dtype(Some(DType::INT64)).into()),
    )
    .native(sort::nonzero),
    Op::new(
        "bucketize",
        "For each element, its place among sorted boundaries.",
        &[operand("input_tensor"), operand("boundaries"), flag("out_int32", false), flag("right", false)],
        |site| {
            let (data, _) = (site.tensor(0)?, site.ranked(1, 1)?);
            let dtype = if site.flag("out_int32")? { DType::INT32 } else { DType::INT64 };
            Ok(data.with_shape(spelt_out(&data.shape)).with_dtype(Some(dtype)).into())
        },
    )
    .computed(compute_bucketize),
    Op::new(
        "multinomial_from_uniform",
        "Draws an index from each chosen row of probabilities, using uniform samples.",
        &[operand("prob"), operand("uniform_sample"), operand("sample_indices"), dtype("dtype", "int64")],
        multinomial,
    ),
];

fn topk(site: Site) -> Typed<Type> {
    let (data, wanted) = (site.tensor(0)?, site.choice("ret_type", &["both", "values", "indices"])?);
    let mut shape = spelt_out(&data.shape);
    if let Some(dims) = data.dims() {
        let (axis, count) = (site.axis(site.int("axis")?, dims.len())?, site.int("k")?);
        undecided(&[&dims[axis]])?;
        if count > 0 && dims[axis].as_int().is_none_or(|size| count < size) {
            shape = with_size(dims, axis, &PrimExpr::dim(count));
        }
    }
    let values = data.with_shape(shape);
    let indices = values.clone().with_dtype(site.dtype("dtype")?.or(data.dtype));
    Ok(match wanted {
        "values" => values.into(),
        "indices" => indices.into(),
        _ => tuple([values, indices]),
    })
}

fn unique(site: Site) -> Typed<Type> {
    let data = site.tensor(0)?;
    let axis = (site.0.args.len() > 5).then(|| site.scalar(5)).transpose()?;
    if let Some((axis, rank)) = axis.as_ref().and_then(PrimExpr::as_int).zip(data.rank()) {
        site.axis(axis, rank)?;
    }
    let vector = if data.rank() == Some(0) { Shape::from_iter([PrimExpr::dim(1)]) } else { Shape::Rank(1) };
    let keeps_rank = axis.is_some() && data.rank() != Some(0);
    let mut results = vec![data.with_shape(if keeps_rank { Shape::ranked(data.rank()) } else { vector.clone() })];
    for index in 2..5 {
        if site.scalar(index)?.as_int().ok_or(TypeError::Unknown(Why::Host))? != 0 {
            results.push(data.with_shape(vector.clone()).with_dtype(Some(DType::INT64)));
        }
    }
    Ok(if results.len() == 1 { results.remove(0).into() } else { tuple(results) })
}

fn multinomial(site: Site) -> Typed<Type> {
    let tensors = [site.float_tensor(0)?, site.float_tensor(1)?, site.tensor_of(2, "a signed integer", is_signed)?];
    let mut shape = Shape::Unranked;
    if tensors.iter().all(|tensor| tensor.rank().is_some()) {
        shape = Shape::Rank(2);
        if let (Some(_), Some(samples), Some(rows)) = (site.sizes::<2>(0)?, site.sizes::<2>(1)?, site.sizes::<2>(2)?) {
            let column = [samples[0].clone(), PrimExpr::dim(1)];
            site.must_agree("the samples' sizes and those of a column", &samples, &column)?;
            site.must_agree("the sizes of the samples and of their indices", &samples, &rows)?;
            shape = Shape::from_iter(column);
        }
    }
    Ok(tensors[0].with_shape(shape).with_dtype(site.dtype("dtype")?).into())
}

fn compute_bucketize(kernel: &mut Kernel) -> Typed<()> {
    let ([data, boundaries], out) = kernel.buffers()?;
    let is_passed = if kernel.site.flag("right")? { BinOp::Le } else { BinOp::Lt };
    kernel.reduce(&out, boundaries.dims(), Combiner::Sum, |at, inner| {
        compare(load(&boundaries, inner), is_passed, load(&data, at))
    });
    Ok(())
}
