//! Marks for automatic differentiation and other passes, and the sums that undo broadcasting.

use super::Kernel;
use super::element::{Axes, Combiner, load};
use super::elementwise::same_type;
use super::kernel::UNCOVERED;
use super::record::{AttrKind, Op, attr, operand, shape};
use super::site::build;
use super::{Site, Typed};
use crate::diagnostic::Rule;
use crate::ir::relax::Expr;
use crate::ir::{Shape, Type};

const STOP_LIFTING: &str = "Keeps `LiftTransformParams` from lifting what is computed from this value.";

pub const OPS: &[Op] = &[
    Op::new("grad.no_grad", "The value itself; no gradient flows through it.", &[operand("input")], |site| site.ty(0))
        .identity(),
    Op::new(
        "grad.start_checkpoint",
        "Starts a stretch that the backward pass computes again.",
        &[operand("input")],
        checkpoint,
    )
    .identity(),
    Op::new(
        "grad.end_checkpoint",
        "Ends a stretch that the backward pass computes again.",
        &[operand("input")],
        checkpoint,
    )
    .identity(),
    Op::new(
        "grad.take_backward",
        "The gradient of `take` with respect to its data.",
        &[operand("output_grad"), operand("x"), operand("indices"), attr("axis", AttrKind::Int).optional()],
        |site| site.ty(1),
    ),
    Op::new("builtin.stop_lift_params", STOP_LIFTING, &[operand("x")], same_type).identity(),
    Op::shorthand("stop_lift_params", STOP_LIFTING, &[operand("x")], |call| {
        *call = build("builtin.stop_lift_params", call.args.clone(), &[], call.origin)?;
        Ok(())
    }),
    Op::new(
        "collapse_sum_to",
        "Sums over the axes that broadcasting a shape would add.",
        &[operand("data"), shape("shape")],
        |site| {
            let data = site.tensor(0)?;
            Ok(data.with_shape(collapsed(site, &data.shape, site.shape(1)?)?).into())
        },
    )
    .computed(compute_collapse),
    Op::new(
        "collapse_sum_like",
        "Sums over the axes that broadcasting another tensor would add.",
        &[operand("data"), operand("collapse_target")],
        |site| {
            let (data, target) = (site.tensor(0)?, site.tensor(1)?);
            Ok(target.with_shape(collapsed(site, &data.shape, target.shape.clone())?).with_dtype(data.dtype).into())
        },
    )
    .computed(compute_collapse),
];

fn checkpoint(site: Site) -> Typed<Type> {
    let ty = site.ty(0)?;
    match site.arg(0)? {
        Expr::Const(_) | Expr::Tuple(_) | Expr::Shape(_) => {
            Err(site.error(Rule::TypeMismatch, "needs a variable").at(0))
        }
        _ => Ok(ty),
    }
}

fn collapsed(site: Site, data: &Shape, target: Shape) -> Typed<Shape> {
    if let Some((data, target)) = data.known_dims().zip(target.known_dims()) {
        let kept = data.iter().rev().zip(target.iter().rev()).filter(|(_, target)| !target.is_one());
        let (data, target): (Vec<_>, Vec<_>) = kept.map(|(data, target)| (data.clone(), target.clone())).unzip();
        site.must_agree("a size and its target, unless that is 1,", &data, &target)?;
    }
    Ok(target)
}

fn compute_collapse(kernel: &mut Kernel) -> Typed<()> {
    let ([data], out) = kernel.buffers()?;
    let added = data.dims().len().checked_sub(out.dims().len()).ok_or(UNCOVERED)?;
    let summed: Vec<usize> =
        (0..data.dims().len()).filter(|axis| *axis < added || out.dims()[axis - added].is_one()).collect();
    let axes = Axes::new(data.dims(), &summed);
    kernel.reduce(&out, &axes.inner(data.dims()), Combiner::Sum, |at, inner| {
        // The added axes are all summed, so what stands for them here is not read.
        load(&data, axes.join(&axes.outer(&[&data.dims()[..added], at].concat()), inner))
    });
    Ok(())
}
