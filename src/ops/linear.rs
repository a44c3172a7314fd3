//! Linear algebra.

use super::checks::shared_device;
use super::element::{Combiner, broadcast_indices, load};
use super::record::{OUT_DTYPE, Op, operand};
use super::site::build;
use super::{Kernel, Precision, Site, Typed};
use crate::arith;
use crate::diagnostic::Rule;
use crate::ir::relax::Call;
use crate::ir::{Attr, PrimExpr, Shape, TensorType, Type};

pub const OPS: &[Op] = &[
    Op::new(
        "matmul",
        "The matrix product over the last two axes; the axes before them broadcast.",
        &[operand("x1"), operand("x2"), OUT_DTYPE],
        matmul,
    )
    .precision(Precision::Half)
    .computed(compute_matmul),
    Op::shorthand(
        "linear",
        "Multiplies by the transposed weight and adds the bias.",
        &[operand("data"), operand("weight"), operand("bias").optional(), OUT_DTYPE],
        linear,
    ),
    Op::new(
        "outer",
        "The product of every element of one vector with every element of another.",
        &[operand("x1"), operand("x2")],
        outer,
    )
    .precision(Precision::Half)
    .computed(|kernel| {
        let ([rows, columns], _) = kernel.buffers()?;
        kernel.finish(|at| load(&rows, &at[..1]) * load(&columns, &at[1..]))
    }),
];

fn linear(call: &mut Call) -> Typed<()> {
    let (site, origin) = (Site(call), call.origin);
    let weight = build("permute_dims", vec![site.arg(1)?.clone()], &[("axes", Attr::None)], origin)
        .map_err(|error| error.at(1))?;
    let dtype = site.attr("out_dtype")?.cloned().unwrap_or(Attr::None);
    let product = build("matmul", vec![site.arg(0)?.clone(), weight.into()], &[("out_dtype", dtype)], origin)?;
    *call = match call.args.get(2) {
        Some(bias) => build("add", vec![product.into(), bias.clone()], &[], origin).map_err(|error| error.at(2))?,
        None => product,
    };
    Ok(())
}

fn outer(site: Site) -> Typed<Type> {
    let (left, right) = (site.exactly_ranked(0, 1)?, site.exactly_ranked(1, 1)?);
    let shape =
        left.dims().zip(right.dims()).map(|(rows, columns)| rows.iter().chain(columns.iter()).cloned().collect());
    Ok(Type::tensor(shape.unwrap_or(Shape::Rank(2)), left.dtype))
}

fn matmul(site: Site) -> Typed<Type> {
    let (left, right) = (site.tensor(0)?, site.tensor(1)?);
    let (dtype, vdevice) = (site.out_dtype(&left, &right)?, shared_device([&left, &right]));
    let result = |shape| Ok(TensorType { shape, dtype, vdevice }.into());
    let Some(ranks) = left.rank().zip(right.rank()).map(<[usize; 2]>::from) else {
        return result(Shape::Unranked);
    };
    if let Some(scalar) = ranks.iter().position(|rank| *rank == 0) {
        return Err(site.error(Rule::ShapeMismatch, "needs at least a vector, but this tensor has rank 0").at(scalar));
    }
    let rank = Shape::Rank(ranks[0].max(ranks[1]).max(2) - ranks.iter().filter(|rank| **rank == 1).count());
    let (Some(rows), Some(columns)) = (left.dims(), right.dims()) else {
        return result(rank);
    };
    fn batch(dims: &[PrimExpr]) -> &[PrimExpr] {
        &dims[..dims.len().saturating_sub(2)]
    }
    let Some(mut dims) = site.broadcast(batch(rows), batch(columns))? else {
        return result(rank);
    };
    let (across, down) = (&rows[ranks[0] - 1], &columns[ranks[1].saturating_sub(2)]);
    if arith::equal(across, down) == Some(false) {
        let error = site.error(Rule::ShapeMismatch, "cannot multiply {} by {}: the inner sizes are {} and {}");
        return Err(error.ty(&left).ty(&right).size(across).size(down));
    }
    dims.extend(ranks[0].checked_sub(2).map(|axis| rows[axis].clone()));
    dims.extend((ranks[1] > 1).then(|| columns[ranks[1] - 1].clone()));
    result(Shape::from_iter(dims))
}

fn compute_matmul(kernel: &mut Kernel) -> Typed<()> {
    let ([left, right], out) = kernel.buffers()?;
    let [has_rows, has_columns] = [&left, &right].map(|operand| usize::from(operand.dims().len() > 1));
    kernel.reduce(&out, &left.dims()[left.dims().len() - 1..], Combiner::Sum, |at, inner| {
        let (batch, matrix) = at.split_at(at.len() - has_rows - has_columns);
        let (row, column) = matrix.split_at(has_rows);
        let element = |operand: &crate::ir::Buffer, first: &[PrimExpr], second: &[PrimExpr]| {
            let batch = broadcast_indices(&operand.dims()[..operand.dims().len().saturating_sub(2)], batch);
            load(operand, [&batch, first, second].concat()).cast(out.dtype)
        };
        element(&left, row, inner) * element(&right, inner, column)
    });
    Ok(())
}
