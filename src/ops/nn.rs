//! Activations and normalisations.

use super::elementwise::{number, same_float_type, same_type};
use super::record::{AttrKind, Default, Op, attr, operand};
use super::{Site, Typed, intrinsics};
use crate::arith;
use crate::diagnostic::Rule;
use crate::ir::{PrimExpr, Type};

pub const OPS: &[Op] = &[
    Op::new("nn.relu", "max(x, 0).", &[operand("data")], same_type)
        .computed(|kernel| kernel.elementwise(|x| Some(x[0].clone().max(number(0, &x[0]))))),
    Op::new("nn.silu", "x * sigmoid(x).", &[operand("data")], same_float_type)
        .computed(|kernel| kernel.elementwise(|x| Some(x[0].clone() * intrinsics::call("sigmoid", [x[0].clone()])?))),
    Op::new("nn.gelu", "x times the standard normal distribution function of x.", &[operand("data")], same_float_type)
        .computed(|kernel| kernel.elementwise(|x| gelu(&x[0]))),
    Op::new(
        "nn.softmax",
        "Exponentials, scaled to sum to one along an axis.",
        &[operand("data"), attr("axis", AttrKind::Int).or(Default::Int(-1))],
        softmax,
    ),
    Op::new(
        "nn.rms_norm",
        "Divides by the root mean square over some axes, then scales by a weight.",
        &[
            operand("data"),
            operand("weight"),
            attr("axes", AttrKind::Ints(1)).or(Default::Int(-1)),
            attr("epsilon", AttrKind::Float).or(Default::Float(1e-5)),
        ],
        rms_norm,
    ),
];

fn gelu(x: &PrimExpr) -> Option<PrimExpr> {
    let float = |value| PrimExpr::Float(value, x.dtype());
    let erf = intrinsics::call("erf", [x.clone() * float(std::f64::consts::FRAC_1_SQRT_2)])?;
    Some(x.clone() * (float(0.5) + erf * float(0.5)))
}

fn softmax(site: Site) -> Typed<Type> {
    if let Some(rank) = site.tensor(0)?.rank() {
        site.float_tensor(0)?;
        site.axis(site.int("axis")?, rank)?;
    }
    same_type(site)
}

fn rms_norm(site: Site) -> Typed<Type> {
    let (data, weight) = (site.float_tensor(0)?, site.tensor(1)?);
    site.common_dtype(data.dtype, weight.dtype)?;
    let axes = site.optional_ints("axes")?.unwrap_or_default();
    if let Some(rank) = weight.rank().filter(|rank| *rank != axes.len()) {
        let text = format!("needs a weight of rank {}, one for each axis, but this one has rank {rank}", axes.len());
        return Err(site.error(Rule::ShapeMismatch, text).at(1));
    }
    let axes = data.rank().map(|rank| site.axes(&axes, rank)).transpose()?.unwrap_or_default();
    if let (Some(dims), Some(sizes)) = (data.dims(), weight.dims())
        && let Some((axis, size)) =
            axes.iter().zip(sizes.iter()).find(|(axis, size)| arith::equal(&dims[**axis], size) == Some(false))
    {
        let text = format!("normalises axis {axis} of size {{}}, but the weight has size {{}} there");
        return Err(site.error(Rule::ShapeMismatch, text).size(&dims[*axis]).size(size).at(1));
    }
    Ok(Type::Tensor(data))
}
