//! Operators that make tensors and shapes from scratch.

use std::sync::Arc;

use super::element::{compare, load, math, real};
use super::kernel::{UNCOVERED, require};
use super::record::{DTYPE, Default, Op, Param, dtype, operand, scalar, shape};
use super::site::spelt_out;
use super::{Kernel, Site, Typed, intrinsics};
use crate::arith;
use crate::diagnostic::Rule;
use crate::ir::relax::{Call, Expr};
use crate::ir::{Attr, BinOp, DType, PrimExpr, Shape, TensorType, Type};

const LIKE: &[Param] = &[operand("x"), DTYPE.optional()];
const DIAGONAL: Param = scalar("k").or(Default::Int(0));

pub const OPS: &[Op] = &[
    Op::new("zeros", "A tensor of zeros.", &[shape("shape"), DTYPE], |site| of_shape(site, site.shape(0)?))
        .in_any_precision()
        .computed(|kernel| kernel.finish(|_| 0.into())),
    Op::new("ones", "A tensor of ones.", &[shape("shape"), DTYPE], |site| of_shape(site, site.shape(0)?))
        .in_any_precision()
        .computed(|kernel| kernel.finish(|_| 1.into())),
    Op::new("zeros_like", "Zeros in the shape of a tensor.", LIKE, like).computed(|kernel| kernel.finish(|_| 0.into())),
    Op::new("ones_like", "Ones in the shape of a tensor.", LIKE, like).computed(|kernel| kernel.finish(|_| 1.into())),
    Op::new(
        "full",
        "A tensor that holds one value everywhere.",
        &[shape("shape"), operand("fill_value"), DTYPE.optional()],
        |site| {
            let (shape, value) = (site.shape(0)?, site.exactly_ranked(1, 0)?);
            Ok(value.with_shape(shape).with_dtype(site.dtype("dtype")?.or(value.dtype)).into())
        },
    )
    .in_any_precision()
    .computed(compute_full),
    Op::new(
        "full_like",
        "One value in the shape of a tensor.",
        &[operand("x"), operand("fill_value"), DTYPE.optional()],
        |site| site.exactly_ranked(1, 0).and_then(|_| like(site)),
    )
    .in_any_precision()
    .computed(compute_full),
    Op::new(
        "eye",
        "A matrix with ones on the k-th diagonal and zeros elsewhere.",
        &[scalar("n"), scalar("m").optional(), DIAGONAL, dtype("dtype", "float32")],
        |site| of_shape(site, Shape::from_iter([size(site, 0)?, size(site, 1)?])),
    )
    .in_any_precision()
    .computed(|kernel| compute_eye(kernel, 2))
    .prepared(|call| {
        if let [rows, _] = &call.args[..] {
            call.args.insert(1, rows.clone());
        }
        Ok(())
    }),
    Op::new("eye_like", "`eye` in the shape of a matrix.", &[operand("x"), DIAGONAL, DTYPE.optional()], |site| {
        site.ranked(0, 2).and_then(|_| like(site))
    })
    .computed(|kernel| {
        // TVM's compiled code ignores `dtype`, and so contradicts the call's type.
        let ([data], out) = kernel.buffers()?;
        require(data.dtype == out.dtype).and_then(|()| compute_eye(kernel, 1))
    }),
    Op::new(
        "arange",
        "Evenly spaced values from `start` up to `end`, or from 0 up to the only bound.",
        &[scalar("start"), scalar("end").optional(), scalar("step").or(Default::Int(1)), DTYPE.optional()],
        arange,
    )
    .in_any_precision()
    .computed(compute_arange)
    .prepared(complete_range),
    Op::new(
        "hamming_window",
        "The window alpha - beta * cos(2 pi i / n).",
        &[scalar("window_size"), scalar("periodic"), scalar("alpha"), scalar("beta"), DTYPE],
        hamming_window,
    )
    .in_any_precision()
    .computed(compute_hamming_window),
    Op::new("tril", "Zeroes the elements above the k-th diagonal.", &[operand("x"), DIAGONAL], triangle)
        .computed(|kernel| compute_triangle(kernel, BinOp::Le)),
    Op::new("triu", "Zeroes the elements below the k-th diagonal.", &[operand("x"), DIAGONAL], triangle)
        .computed(|kernel| compute_triangle(kernel, BinOp::Ge)),
    Op::new("shape_of", "The shape of a tensor.", &[operand("expr")], |site| {
        Ok(Type::Shape(Arc::new(spelt_out(&site.tensor(0)?.shape))))
    }),
    Op::new("size", "The number of elements in a tensor.", &[operand("expr")], |site| {
        site.tensor(0).map(|_| Type::tensor(Shape::from_iter([]), Some(DType::INT64)))
    })
    .computed(|kernel| {
        let ([data], _) = kernel.buffers()?;
        kernel.finish(|_| arith::product(data.dims()))
    }),
    Op::new("shape_to_tensor", "The sizes of a shape, as a vector.", &[operand("expr")], |site| match site.ty(0)? {
        Type::Shape(shape) => {
            let length = PrimExpr::dim(shape.rank().map_or(-1, |rank| rank as i64));
            Ok(Type::tensor(Shape::from_iter([length]), Some(DType::INT64)))
        }
        other => Err(site.expected(0, "a shape", &other)),
    })
    .computed(compute_sizes),
    Op::new("tensor_to_shape", "The elements of a vector, as a shape.", &[operand("expr")], |site| {
        let rank = site.exactly_ranked(0, 1)?.dims().map(|dims| site.count(&dims[0])).transpose()?;
        Ok(Type::Shape(Arc::new(Shape::ranked(rank.flatten()))))
    }),
];

fn of_shape(site: Site, shape: Shape) -> Typed<Type> {
    let dtype = site.dtype("dtype")?.ok_or_else(|| site.error(Rule::InvalidArgument, "needs a `dtype`"))?;
    Ok(Type::tensor(shape, Some(dtype)))
}

fn like(site: Site) -> Typed<Type> {
    let data = TensorType::clone(&*site.tensor(0)?);
    let dtype = site.dtype("dtype")?.or(data.dtype);
    Ok(data.with_dtype(dtype).into())
}

fn size(site: Site, index: usize) -> Typed<PrimExpr> {
    let value = site.scalar(index)?;
    if value.dtype().is_float() {
        return Err(site
            .error(Rule::DtypeMismatch, format!("needs an integer size, but this is {}", value.dtype()))
            .at(index));
    }
    Ok(value.as_int().map_or(value, PrimExpr::dim))
}

fn is_integer_range(site: Site) -> Typed<bool> {
    (0..3).try_fold(true, |all, index| Ok(site.scalar_dtype(index)?.is_integer() && all))
}

fn complete_range(call: &mut Call) -> Typed<()> {
    if call.args.len() == 2 {
        call.args.insert(0, Expr::Prim(PrimExpr::dim(0)));
    }
    if Site(call).dtype("dtype")?.is_none() {
        call.attrs.set("dtype", Attr::DType(if is_integer_range(Site(call))? { DType::INT64 } else { DType::FLOAT32 }));
    }
    Ok(())
}

fn arange(site: Site) -> Typed<Type> {
    let (span, step) = (site.scalar(1)? - site.scalar(0)?, site.scalar(2)?);
    if step.is_zero() {
        return Err(site.error(Rule::InvalidArgument, "cannot take a step of 0").at(2));
    }
    let count = if is_integer_range(site)? {
        arith::simplify(&span.ceil_div(step))
    } else {
        match span.cast(DType::FLOAT32) / step {
            PrimExpr::Float(count, _) => PrimExpr::dim(count.ceil() as i64),
            count => intrinsics::call("ceil", [count.clone()]).unwrap_or(count),
        }
    };
    of_shape(site, Shape::from_iter([count.cast(DType::INT64)]))
}

fn hamming_window(site: Site) -> Typed<Type> {
    let length = arith::simplify(&size(site, 0)?);
    if length.as_int().is_some_and(|length| length < 1) {
        return Err(site.error(Rule::InvalidArgument, "needs a positive `window_size`").at(0));
    }
    if let Some(dtype) = site.dtype("dtype")?.filter(|dtype| dtype.is_integer()) {
        return Err(site.error(Rule::DtypeMismatch, format!("needs a floating-point `dtype`, not {dtype}")));
    }
    of_shape(site, Shape::from_iter([length]))
}

fn triangle(site: Site) -> Typed<Type> {
    let data = site.at_least_ranked(0, 2)?;
    site.scalar_dtype(1).map(|_| Type::Tensor(data))
}

fn compute_full(kernel: &mut Kernel) -> Typed<()> {
    let value = kernel.inputs.last().ok_or(UNCOVERED)?.clone();
    kernel.finish(|_| load(&value, []))
}

/// How the column of an element relates to that of the `k`-th diagonal in its row.
fn against_diagonal(at: &[PrimExpr], op: BinOp, k: PrimExpr) -> PrimExpr {
    compare(&at[at.len() - 1], op, at[at.len() - 2].clone() + k)
}

fn compute_eye(kernel: &mut Kernel, diagonal: usize) -> Typed<()> {
    let k = kernel.site.scalar(diagonal)?;
    kernel.finish(|at| against_diagonal(at, BinOp::Eq, k))
}

fn compute_triangle(kernel: &mut Kernel, keeps: BinOp) -> Typed<()> {
    let (([data], _), k) = (kernel.buffers()?, kernel.site.scalar(1)?);
    kernel.finish(|at| {
        PrimExpr::select(against_diagonal(at, keeps, k), load(&data, at), PrimExpr::constant(0, data.dtype))
    })
}

fn compute_arange(kernel: &mut Kernel) -> Typed<()> {
    let (start, step) = (kernel.site.scalar(0)?, kernel.site.scalar(2)?);
    kernel.finish(|at| start + step * &at[0])
}

fn compute_hamming_window(kernel: &mut Kernel) -> Typed<()> {
    let (site, dtype) = (kernel.site, kernel.outputs[0].dtype);
    let (size, is_periodic) = (site.scalar(0)?, site.scalar(1)?.cast(DType::BOOL));
    let (alpha, beta) = (site.scalar(2)?.cast(dtype), site.scalar(3)?.cast(dtype));
    if size.is_one() {
        return kernel.finish(|_| 1.into());
    }
    require(size.as_int().is_some())?;
    let period = (size - 1 + is_periodic.cast(DType::INT64)).cast(dtype);
    kernel.finish(|at| alpha - beta * math("cos", real(std::f64::consts::TAU, dtype) * &at[0] / period))
}

fn compute_sizes(kernel: &mut Kernel) -> Typed<()> {
    let sizes = kernel.site.shape(0)?.known_dims().ok_or(UNCOVERED)?.clone();
    kernel.finish(|at| {
        let pick = |later, (axis, size): (usize, &PrimExpr)| {
            PrimExpr::if_then_else(compare(&at[0], BinOp::Eq, axis as i64), size.clone().cast(DType::INT64), later)
        };
        sizes.iter().enumerate().rev().fold(PrimExpr::dim(0), pick)
    })
}
