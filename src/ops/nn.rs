//! Activations, and the layers that only move elements.

use super::element::{Axes, Combiner, broadcast, clamped, is_within, load, math, real};
use super::elementwise::{number, same_float_type, same_type};
use super::kernel::{UNCOVERED, require};
use super::manipulate::compute_reshape;
use super::record::{AttrKind, Op, attr, float, int, operand, text};
use super::site::{build, swap_attrs, tuple, with_size};
use super::{Kernel, Site, Typed, intrinsics, relayout};
use crate::arith;
use crate::diagnostic::Rule;
use crate::ir::relax::{Call, Expr};
use crate::ir::{Buffer, PrimExpr, Shape, TensorType, Type};

pub const OPS: &[Op] = &[
    Op::new("nn.relu", "max(x, 0).", &[operand("data")], same_type)
        .pointwise()
        .computed(|kernel| kernel.elementwise(|x| Some(x[0].clone().max(number(0, &x[0]))))),
    Op::new("nn.silu", "x * sigmoid(x).", &[operand("data")], same_float_type)
        .pointwise()
        .computed(|kernel| kernel.elementwise(|x| Some(x[0].clone() * intrinsics::call("sigmoid", [x[0].clone()])?))),
    Op::new("nn.gelu", "x times the standard normal distribution function of x.", &[operand("data")], same_float_type)
        .pointwise()
        .computed(|kernel| kernel.elementwise(|x| gelu(&x[0]))),
    Op::new("nn.gelu_tanh", "GELU, approximated with tanh.", &[operand("data")], same_float_type)
        .pointwise()
        .computed(|kernel| kernel.elementwise(|x| Some(gelu_tanh(&x[0])))),
    Op::new("nn.selu", "The scaled exponential linear unit.", &[operand("data")], same_float_type)
        .pointwise()
        .computed(|kernel| kernel.elementwise(|x| Some(selu(&x[0])))),
    Op::shorthand("nn.relu6", "Limits values to the range from 0 to 6.", &[operand("data")], relu6),
    Op::new(
        "nn.leakyrelu",
        "x where it is positive, else alpha * x.",
        &[operand("data"), float("alpha", 0.01)],
        same_float_type,
    )
    .computed(|kernel| {
        let alpha = kernel.site.float("alpha")?;
        kernel.elementwise(|x| Some(leaky(&x[0], real(alpha, x[0].dtype()))))
    }),
    Op::new(
        "nn.prelu",
        "A leaky ReLU with one slope for each index of an axis.",
        &[operand("data"), operand("alpha"), int("axis", 1)],
        |site| {
            site.tensor(1)?;
            along_axis(site)
        },
    )
    .in_any_layout(relayout::along_axis)
    .computed(compute_prelu),
    Op::new(
        "nn.softplus",
        "log(1 + exp(beta * x)) / beta, and x itself above the threshold.",
        &[operand("data"), float("beta", 1.0), float("threshold", 20.0)],
        same_float_type,
    )
    .computed(compute_softplus),
    Op::new(
        "nn.softmax",
        "Exponentials, scaled to sum to one along an axis.",
        &[operand("data"), int("axis", -1)],
        along_axis,
    )
    .in_any_layout(relayout::along_axis)
    .computed(compute_softmax),
    Op::new("nn.log_softmax", "The logarithm of the softmax.", &[operand("data"), int("axis", -1)], along_axis)
        .computed(compute_log_softmax),
    Op::new(
        "nn.dropout",
        "Zeroes elements at random. Gives the result and the mask.",
        &[operand("data"), float("rate", 0.5)],
        |site| {
            let data = TensorType::clone(&*site.tensor(0)?);
            Ok(tuple([data.clone(), data]))
        },
    )
    .pointwise()
    .computed(compute_dropout),
    Op::new(
        "nn.pad",
        "Adds elements before and after each axis.",
        &[operand("data"), attr("pad_width", AttrKind::Ints(1)), text("pad_mode", "constant"), float("pad_value", 0.0)],
        pad,
    )
    .computed(compute_pad)
    .prepared(|call| {
        swap_attrs(call, "pad_mode", "pad_value");
        Ok(())
    }),
    Op::new(
        "nn.pixel_shuffle",
        "Moves channels into the last two axes, which grow by a factor.",
        &[operand("data"), attr("upscale_factor", AttrKind::Int)],
        pixel_shuffle,
    )
    .computed(compute_pixel_shuffle),
    Op::new("nn.batch_flatten", "Merges all axes but the first.", &[operand("data")], batch_flatten)
        .in_any_precision()
        .computed(compute_reshape),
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

fn gelu_tanh(x: &PrimExpr) -> PrimExpr {
    let float = |value| real(value, x.dtype());
    let inner = float(std::f64::consts::FRAC_2_PI.sqrt()) * x * (float(1.0) + float(0.044715) * x * x);
    float(0.5) * x * (float(1.0) + math("tanh", inner))
}

fn selu(x: &PrimExpr) -> PrimExpr {
    let float = |value| real(value, x.dtype());
    let below = float(1.6732632423543772) * (math("exp", x.clone()) - float(1.0));
    float(1.0507009873554805) * (x.clone().max(float(0.0)) + float(0.0).min(below))
}

fn leaky(x: &PrimExpr, slope: PrimExpr) -> PrimExpr {
    PrimExpr::select(number(0, x).less(x), x.clone(), x.clone() * slope.cast(x.dtype()))
}

fn compute_prelu(kernel: &mut Kernel) -> Typed<()> {
    let (([data, slopes], _), axis) = (kernel.buffers()?, kernel.axis("axis")?);
    require(slopes.dims().len() == 1)?;
    kernel.finish(|at| leaky(&load(&data, at), broadcast(&slopes, &at[axis..=axis])))
}

fn compute_softplus(kernel: &mut Kernel) -> Typed<()> {
    let (beta, threshold) = (kernel.site.float("beta")?, kernel.site.float("threshold")?);
    require(beta != 0.0)?;
    kernel.elementwise(|x| {
        let float = |value| real(value, x[0].dtype());
        let scaled = float(beta) * &x[0];
        let soft = float(1.0 / beta) * math("log", float(1.0) + math("exp", scaled.clone()));
        Some(PrimExpr::select(float(threshold).less(scaled), x[0].clone(), soft))
    })
}

/// Adds the stages of a softmax but the last, and gives its element at some indices.
pub fn softmax<'a>(kernel: &mut Kernel, data: &Buffer, axes: &'a Axes) -> impl Fn(&[PrimExpr]) -> PrimExpr + use<'a> {
    let largest = kernel.fold("largest", axes, data.dtype, Combiner::Max, |at| load(data, at));
    let powers = kernel
        .stage("powers", data.dims(), data.dtype, |at| math("exp", load(data, at) - load(&largest, axes.outer(at))));
    let total = kernel.fold("total", axes, data.dtype, Combiner::Sum, |at| load(&powers, at));
    move |at| load(&powers, at) / load(&total, axes.outer(at))
}

fn compute_softmax(kernel: &mut Kernel) -> Typed<()> {
    let ([data], _) = kernel.buffers()?;
    let axes = Axes::new(data.dims(), &[kernel.axis("axis")?]);
    let element = softmax(kernel, &data, &axes);
    kernel.finish(element)
}

fn compute_log_softmax(kernel: &mut Kernel) -> Typed<()> {
    let ([data], _) = kernel.buffers()?;
    let axes = Axes::new(data.dims(), &[kernel.axis("axis")?]);
    let largest = kernel.fold("largest", &axes, data.dtype, Combiner::Max, |at| load(&data, at));
    let shifted = |at: &[PrimExpr]| load(&data, at) - load(&largest, axes.outer(at));
    let total = kernel.fold("total", &axes, data.dtype, Combiner::Sum, |at| math("exp", shifted(at)));
    kernel.finish(|at| shifted(at) - math("log", load(&total, axes.outer(at))))
}

/// As in inference: nothing is dropped.
fn compute_dropout(kernel: &mut Kernel) -> Typed<()> {
    kernel.gather(|_, at| at.to_vec())?;
    kernel.fill(&kernel.outputs[1].clone(), |_| 1.into());
    Ok(())
}

fn compute_pad(kernel: &mut Kernel) -> Typed<()> {
    let (site, ([data], _)) = (kernel.site, kernel.buffers()?);
    let (widths, value) = (site.ints("pad_width")?, real(site.float("pad_value")?, data.dtype));
    let shifted = |at: &[PrimExpr]| -> Vec<_> {
        at.iter().zip(widths.iter().step_by(2)).map(|(index, before)| index.clone() - *before).collect()
    };
    let source: fn(PrimExpr, &PrimExpr) -> PrimExpr = match site.text("pad_mode")? {
        "reflect" => |index, size| size.clone() - 1 - intrinsics::abs(size.clone() - 1 - intrinsics::abs(index)),
        "replicate" => clamped,
        "circular" => |index, size| index.floor_mod(size),
        "constant" => {
            let is_padded = |axis: usize| widths[2 * axis] > 0 || widths[2 * axis + 1] > 0;
            return kernel.finish(|at| padded(&data, &shifted(at), is_padded, value));
        }
        _ => return Err(UNCOVERED),
    };
    kernel.gather(|dims, at| shifted(at).into_iter().zip(dims).map(|(index, size)| source(index, size)).collect())
}

/// An element, or `value` where the index of a padded axis lies outside the data.
pub fn padded(data: &Buffer, at: &[PrimExpr], is_padded: impl Fn(usize) -> bool, value: PrimExpr) -> PrimExpr {
    let tests = (0..at.len()).filter(|axis| is_padded(*axis)).map(|axis| is_within(&at[axis], &data.dims()[axis]));
    PrimExpr::if_then_else(tests.fold(PrimExpr::bool(true), PrimExpr::and), load(data, at), value)
}

fn compute_pixel_shuffle(kernel: &mut Kernel) -> Typed<()> {
    let factor = kernel.site.positive("upscale_factor")?;
    kernel.gather(|_, at| {
        let (outer, inner) = at.split_at(at.len() - 3);
        let [channel, row, column] = [0, 1, 2].map(|axis| inner[axis].clone());
        let channel = (channel * factor + row.clone().floor_mod(factor)) * factor + column.clone().floor_mod(factor);
        [outer, &[channel, row.floor_div(factor), column.floor_div(factor)]].concat()
    })
}
