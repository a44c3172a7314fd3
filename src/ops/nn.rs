//! Activations, and the layers that only move elements.

use super::elementwise::{number, same_float_type, same_type};
use super::record::{AttrKind, Op, attr, float, int, operand, text};
use super::site::{build, swap_attrs, tuple, with_size};
use super::{Site, Typed, intrinsics};
use crate::arith;
use crate::diagnostic::Rule;
use crate::ir::relax::{Call, Expr};
use crate::ir::{PrimExpr, Shape, TensorType, Type};

pub const OPS: &[Op] = &[
    Op::new("nn.relu", "max(x, 0).", &[operand("data")], same_type)
        .computed(|kernel| kernel.elementwise(|x| Some(x[0].clone().max(number(0, &x[0]))))),
    Op::new("nn.silu", "x * sigmoid(x).", &[operand("data")], same_float_type)
        .computed(|kernel| kernel.elementwise(|x| Some(x[0].clone() * intrinsics::call("sigmoid", [x[0].clone()])?))),
    Op::new("nn.gelu", "x times the standard normal distribution function of x.", &[operand("data")], same_float_type)
        .computed(|kernel| kernel.elementwise(|x| gelu(&x[0]))),
    Op::new("nn.gelu_tanh", "GELU, approximated with tanh.", &[operand("data")], same_float_type),
    Op::new("nn.selu", "The scaled exponential linear unit.", &[operand("data")], same_float_type),
    Op::shorthand("nn.relu6", "Limits values to the range from 0 to 6.", &[operand("data")], relu6),
    Op::new(
        "nn.leakyrelu",
        "x where it is positive, else alpha * x.",
        &[operand("data"), float("alpha", 0.01)],
        same_float_type,
    ),
    Op::new(
        "nn.prelu",
        "A leaky ReLU with one slope for each index of an axis.",
        &[operand("data"), operand("alpha"), int("axis", 1)],
        |site| {
            site.tensor(1)?;
            along_axis(site)
        },
    ),
    Op::new(
        "nn.softplus",
        "log(1 + exp(beta * x)) / beta, and x itself above the threshold.",
        &[operand("data"), float("beta", 1.0), float("threshold", 20.0)],
        same_float_type,
    ),
    Op::new(
        "nn.softmax",
        "Exponentials, scaled to sum to one along an axis.",
        &[operand("data"), int("axis", -1)],
        along_axis,
    ),
    Op::new("nn.log_softmax", "The logarithm of the softmax.", &[operand("data"), int("axis", -1)], along_axis),
    Op::new(
        "nn.dropout",
        "Zeroes elements at random. Gives the result and the mask.",
        &[operand("data"), float("rate", 0.5)],
        |site| {
            let data = TensorType::clone(&*site.tensor(0)?);
            Ok(tuple([data.clone(), data]))
        },
    ),
    Op::new(
        "nn.pad",
        "Adds elements before and after each axis.",
        &[operand("data"), attr("pad_width", AttrKind::Ints(1)), text("pad_mode", "constant"), float("pad_value", 0.0)],
        pad,
    )
    .prepared(|call| {
        swap_attrs(call, "pad_mode", "pad_value");
        Ok(())
    }),
    Op::new(
        "nn.pixel_shuffle",
        "Moves channels into the last two axes, which grow by a factor.",
        &[operand("data"), attr("upscale_factor", AttrKind::Int)],
        pixel_shuffle,
    ),
    Op::new("nn.batch_flatten", "Merges all axes but the first.", &[operand("data")], batch_flatten),
];

fn relu6(call: &mut Call) -> Typed<()> {
    let limits = [0, 6].map(|limit| Expr::Prim(PrimExpr::dim(limit)));
    *call = build("clip", call.args.iter().cloned().chain(limits).collect(), &[], call.origin)?;
    Ok(())
}

fn gelu(x: &PrimExpr) -> Option<PrimExpr> {
    let float = |value| PrimExpr::Float(value, x.dtype());
    let erf = intrinsics::call("erf", [x.clone() * float(std::f64::consts::FRAC_1_SQRT_2)])?;
    Some(x.clone() * (float(0.5) + erf * float(0.5)))
}

fn along_axis(site: Site) -> Typed<Type> {
    if let Some(rank) = site.tensor(0)?.rank() {
        site.float_tensor(0)?;
        site.axis(site.int("axis")?, rank)?;
    }
    same_type(site)
}

fn pad(site: Site) -> Typed<Type> {
    let (data, widths) = (site.tensor(0)?, site.ints("pad_width")?);
    if data.rank().map(|rank| rank * 2) != Some(widths.len()) {
        let text = format!("needs two widths for each axis of {{}}, but is given {}", widths.len());
        return Err(site.error(Rule::InvalidArgument, text).ty(&data));
    }
    let padded = |(size, widths): (&PrimExpr, &[i64])| size.clone() + (PrimExpr::dim(widths[0]) + widths[1]);
    let shape = data.dims().map(|dims| dims.iter().zip(widths.chunks_exact(2)).map(padded).collect());
    Ok(Type::tensor(shape.unwrap_or(Shape::ranked(data.rank())), data.dtype))
}

fn pixel_shuffle(site: Site) -> Typed<Type> {
    let (data, factor) = (site.tensor(0)?, PrimExpr::dim(site.positive("upscale_factor")?));
    let Some(rank @ 3..) = data.rank() else {
        return Err(site
            .error(Rule::ShapeMismatch, "needs a tensor of rank 3 or more, but this is {}")
            .ty(&data)
            .at(0));
    };
    let Some([outer @ .., channels, height, width]) = data.dims().map(|dims| &dims[..]) else {
        return Ok(Type::tensor(Shape::Rank(rank), data.dtype));
    };
    let area = factor.clone() * &factor;
    site.divisible("the channels", channels, &area)?;
    let dims = [outer, &[channels.clone(), height.clone() * &factor, width.clone() * &factor]].concat();
    Ok(Type::tensor(with_size(&dims, outer.len(), &channels.clone().floor_div(area)), data.dtype))
}

fn batch_flatten(site: Site) -> Typed<Type> {
    let data = site.at_least_ranked(0, 2)?;
    let shape = match data.dims().and_then(|dims| dims.split_first()) {
        _ if data.rank() == Some(2) => data.shape.clone(),
        Some((batch, rest)) => Shape::from_iter([batch.clone(), arith::product(rest)]),
        None => Shape::Rank(2),
    };
    Ok(data.with_shape(shape).into())
}
