//! Linear algebra.

use super::record::{AttrKind, Op, attr, operand};
use super::{Site, Typed};
use crate::arith;
use crate::diagnostic::Rule;
use crate::ir::{PrimExpr, Shape, TensorType, Type};

pub const OPS: &[Op] = &[Op::new(
    "matmul",
    "The matrix product over the last two axes; the axes before them broadcast.",
    &[operand("x1"), operand("x2"), attr("out_dtype", AttrKind::DType).optional()],
    matmul,
)];

fn matmul(site: Site) -> Typed<Type> {
    let (left, right) = (site.tensor(0)?, site.tensor(1)?);
    let dtype = match site.dtype("out_dtype")? {
        None => site.common_dtype(left.dtype, right.dtype)?,
        chosen => chosen,
    };
    let result = |shape| Ok(TensorType { shape, dtype, vdevice: site.common_device(&left, &right) }.into());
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
