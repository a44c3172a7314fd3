//! Communication between workers.

use super::elementwise::same_type;
use super::record::{AttrKind, Op, Param, attr, flag, int, operand, text};
use super::site::with_size;
use super::{Site, Typed, relayout};
use crate::ir::{BinOp, PrimExpr, Type};

const WORKERS: Param = attr("num_workers", AttrKind::Int);
const IN_GROUP: Param = flag("in_group", true);

pub const OPS: &[Op] = &[
    Op::new(
        "ccl.allreduce",
        "Combines the tensors of all workers, and gives each the result.",
        &[operand("x"), text("op_type", "sum"), IN_GROUP],
        |site| site.choice("op_type", &["sum", "prod", "min", "max", "avg"]).and_then(|_| same_type(site)),
    )
    .in_any_layout(relayout::unary),
    Op::new(
        "ccl.allgather",
        "Joins the tensors of all workers along the first axis.",
        &[operand("x"), WORKERS, IN_GROUP],
        allgather,
    ),
    Op::new("ccl.broadcast_from_worker0", "Gives every worker the tensor of the first.", &[operand("x")], same_type)
        .in_any_layout(relayout::unary),
    Op::new(
        "ccl.scatter_from_worker0",
        "Cuts the first worker's tensor along an axis, and gives each worker one part.",
        &[operand("x"), WORKERS, int("axis", 0)],
        scatter,
    ),
];

fn allgather(site: Site) -> Typed<Type> {
    let data = site.at_least_ranked(0, 1)?;
    let Some(dims) = data.shape.known_dims() else { return Ok(Type::Tensor(data)) };
    Ok(data.with_shape(with_size(dims, 0, &(dims[0].clone() * site.int("num_workers")?))).into())
}

fn scatter(site: Site) -> Typed<Type> {
    let (mut dims, workers) = (site.known_dims(0)?.to_vec(), PrimExpr::dim(site.positive("num_workers")?));
    let axis = site.axis(site.int("axis")?, dims.len())?;
    site.divisible("the elements along the axis", &dims[axis], &workers)?;
    dims[axis] = PrimExpr::binary(BinOp::Div, &dims[axis], workers);
    Ok(site.tensor(0)?.with_shape(dims.into_iter().collect()).into())
}
