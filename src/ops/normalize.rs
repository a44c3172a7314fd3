//! Normalisation layers.

use super::element::{Axes, load, math, real, widened};
use super::kernel::require;
use super::record::{AttrKind, Op, Param, attr, flag, float, ints, operand};
use super::reduce::{mean, moments};
use super::site::{tuple, undecided};
use super::{Kernel, Site, Typed, relayout};
use crate::diagnostic::Rule;
use crate::ir::{Buffer, PrimExpr, Shape, Type};

const DATA: Param = operand("data");
const GAMMA: Param = operand("gamma");
const BETA: Param = operand("beta");
const AXES: Param = attr("axes", AttrKind::Ints(1));
const CHANNEL_AXIS: Param = attr("channel_axis", AttrKind::Int);
const EPSILON: Param = float("epsilon", 1e-5);
const CENTER: Param = flag("center", true);
const SCALE: Param = flag("scale", true);

pub const OPS: &[Op] = &[
    Op::new(
        "nn.batch_norm",
        "Normalises each channel over the batch. Gives the result and the updated moving mean and variance.",
        &[
            DATA,
            GAMMA,
            BETA,
            operand("moving_mean"),
            operand("moving_var"),
            attr("axis", AttrKind::Int),
            EPSILON,
            CENTER,
            SCALE,
            float("momentum", 0.1),
            flag("training", true),
        ],
        batch_norm,
    )
    .in_any_layout(relayout::batch_norm)
    .computed(compute_batch_norm),
    Op::new(
        "nn.layer_norm",
        "Normalises to mean 0 and variance 1 over some axes, then scales by gamma and shifts by beta.",
        &[DATA, GAMMA, BETA, AXES, EPSILON, CENTER, SCALE],
        over_axes,
    )
    .in_any_precision()
    .in_any_layout(relayout::normalization)
    .computed(compute_layer_norm),
    Op::new(
        "nn.rms_norm",
        "Divides by the root mean square over some axes, then scales by a weight.",
        &[DATA, operand("weight"), ints("axes", 1, -1), EPSILON],
        over_axes,
    )
    .in_any_precision()
    .in_any_layout(relayout::rms_norm)
    .computed(compute_rms_norm),
    Op::new(
        "nn.group_norm",
        "Normalises each group of channels over some axes.",
        &[DATA, GAMMA, BETA, attr("num_groups", AttrKind::Int), CHANNEL_AXIS, AXES, EPSILON, CENTER, SCALE],
        group_norm,
    )
    .in_any_precision()
    .in_any_layout(relayout::normalization)
    .computed(compute_group_norm),
    Op::new(
        "nn.instance_norm",
        "Normalises each channel of each sample over some axes.",
        &[DATA, GAMMA, BETA, CHANNEL_AXIS, AXES, EPSILON, CENTER, SCALE],
        per_channel,
    )
    .in_any_precision()
    .in_any_layout(relayout::normalization)
    .computed(compute_instance_norm),
];

/// Checks that each operand after the data has the data's sizes at `axes`; if it has none, `otherwise`, or failing
/// that the first operand's. Returns two sizes that may or may not agree, if there are such.
fn check_weights(site: Site, axes: &[i64], otherwise: Option<Vec<PrimExpr>>) -> Typed<Option<[PrimExpr; 2]>> {
    let data = site.tensor(0)?;
    let positions = data.rank().map(|rank| site.axes(axes, rank)).transpose()?.unwrap_or_default();
    let mut wanted = data.dims().map(|dims| positions.iter().map(|axis| dims[*axis].clone()).collect()).or(otherwise);
    let mut unproved = None;
    for index in 1..site.0.args.len() {
        let weight = site.exactly_ranked(index, axes.len())?;
        site.identical_dtype(data.dtype, weight.dtype).map_err(|error| error.at(index))?;
        let Some(sizes) = weight.dims().filter(|_| unproved.is_none()) else { continue };
        for (wanted, size) in wanted.get_or_insert_with(|| sizes.to_vec()).iter().zip(sizes.iter()) {
            if !site.agree("a normalised axis and its weights", wanted, size).map_err(|error| error.at(index))? {
                unproved = Some([wanted.clone(), size.clone()]);
                break;
            }
        }
    }
    Ok(unproved)
}

/// Whether the result keeps its sizes, which it does if the weights provably fit.
fn keeps_sizes(site: Site, axes: &[i64]) -> Typed<bool> {
    site.float_tensor(0)?;
    check_weights(site, axes, None)?.map_or(Ok(true), |sizes| undecided(&sizes.each_ref()).map(|()| false))
}

fn over_axes(site: Site) -> Typed<Type> {
    let data = site.tensor(0)?;
    Ok(match keeps_sizes(site, &site.ints("axes")?)? {
        true => Type::Tensor(data),
        false => data.with_shape(Shape::ranked(data.rank())).into(),
    })
}

fn batch_norm(site: Site) -> Typed<Type> {
    let data = site.tensor(0)?;
    Ok(match keeps_sizes(site, &[site.int("axis")?])? {
        true => Type::Tuple([site.ty(0)?, site.ty(3)?, site.ty(4)?].into()),
        false => tuple([data.rank(), Some(1), Some(1)].map(|rank| data.with_shape(Shape::ranked(rank)))),
    })
}

fn per_channel(site: Site) -> Typed<Type> {
    let data = site.tensor(0)?;
    if let Some((channel, rank)) = site.axis_of("channel_axis", &data)?.zip(data.rank())
        && site.axes(&site.ints("axes")?, rank)?.contains(&channel)
    {
        return Err(site.error(Rule::InvalidArgument, format!("cannot have the channel axis {channel} among `axes`")));
    }
    check_weights(site, &[site.int("channel_axis")?], Some(Vec::new()))?;
    Ok(Type::Tensor(data))
}

fn group_norm(site: Site) -> Typed<Type> {
    let data = site.float_tensor(0)?;
    if let Some((channel, dims)) = site.axis_of("channel_axis", &data)?.zip(data.dims()) {
        site.divisible("the channels", &dims[channel], &PrimExpr::dim(site.int("num_groups")?))?;
    }
    per_channel(site)
}

type IndexMap<'a> = &'a dyn Fn(&[PrimExpr]) -> Vec<PrimExpr>;

/// Normalises over `axes` of a view of the data, and then scales and shifts. TVM's compiled code does both whatever
/// `scale` and `center` say. `to_view` and `from_view` convert indices, and `weights` gives those of gamma and beta.
fn normalise(kernel: &mut Kernel, axes: &Axes, [to_view, from_view, weights]: [IndexMap; 3]) -> Typed<()> {
    let ([data, gamma, beta], _) = kernel.buffers()?;
    require(data.dtype.is_float())?;
    let dtype = widened(data.dtype);
    let epsilon = real(kernel.site.float("epsilon")?, dtype);
    let [mean, variance] = moments(kernel, axes, dtype, |at| load(&data, from_view(at)).cast(dtype));
    kernel.finish(|at| {
        let outer = axes.outer(&to_view(at));
        let normal =
            (load(&data, at).cast(dtype) - load(&mean, &outer)) * math("rsqrt", load(&variance, &outer) + epsilon);
        normal.cast(data.dtype) * load(&gamma, weights(at)) + load(&beta, weights(at))
    })
}

/// The axes that the weights run along. TVM sorts them when it compiles, but not when it checks the call.
fn weighted_axes(kernel: &Kernel) -> Typed<Axes> {
    let (([data], _), axes) = (kernel.buffers()?, kernel.axes("axes")?);
    require(axes.is_sorted()).map(|()| Axes::new(data.dims(), &axes))
}

fn compute_layer_norm(kernel: &mut Kernel) -> Typed<()> {
    let axes = weighted_axes(kernel)?;
    normalise(kernel, &axes, [&<[_]>::to_vec, &<[_]>::to_vec, &|at| axes.inner(at)])
}

fn compute_instance_norm(kernel: &mut Kernel) -> Typed<()> {
    let (([data], _), channel) = (kernel.buffers()?, kernel.axis("channel_axis")?);
    let axes = Axes::new(data.dims(), &kernel.axes("axes")?);
    normalise(kernel, &axes, [&<[_]>::to_vec, &<[_]>::to_vec, &|at| vec![at[channel].clone()]])
}

/// The view splits the channels into groups and the members of a group.
fn compute_group_norm(kernel: &mut Kernel) -> Typed<()> {
    let (([data], _), channel) = (kernel.buffers()?, kernel.axis("channel_axis")?);
    let groups = PrimExpr::dim(kernel.site.positive("num_groups")?);
    let members = crate::arith::simplify(&data.dims()[channel].clone().floor_div(&groups));
    let split = |at: &[PrimExpr], parts: [PrimExpr; 2]| [&at[..channel], &parts, &at[channel + 1..]].concat();
    let shifted = kernel.axes("axes")?.into_iter().map(|axis| axis + usize::from(axis > channel));
    let axes =
        Axes::new(&split(data.dims(), [groups, members.clone()]), &shifted.chain([channel + 1]).collect::<Vec<_>>());
    let to_view =
        |at: &[PrimExpr]| split(at, [at[channel].clone().floor_div(&members), at[channel].clone().floor_mod(&members)]);
    let from_view = |at: &[PrimExpr]| {
        [&at[..channel], &[at[channel].clone() * &members + &at[channel + 1]], &at[channel + 2..]].concat()
    };
    normalise(kernel, &axes, [&to_view, &from_view, &|at| vec![at[channel].clone()]])
}

fn compute_rms_norm(kernel: &mut Kernel) -> Typed<()> {
    let (([data, weight], _), axes) = (kernel.buffers()?, weighted_axes(kernel)?);
    let dtype = widened(data.dtype);
    let (epsilon, element) =
        (real(kernel.site.float("epsilon")?, dtype), |at: &[PrimExpr]| load(&data, at).cast(dtype));
    let square = mean(kernel, "squares", &axes, dtype, |at| element(at) * element(at));
    let scale = kernel.stage("scale", &axes.outer(data.dims()), dtype, |outer| math("rsqrt", square(outer) + epsilon));
    kernel.finish(|at| load(&scale, axes.outer(at)) * element(at) * load(&weight, axes.inner(at)).cast(dtype))
}

fn compute_batch_norm(kernel: &mut Kernel) -> Typed<()> {
    let (site, channel) = (kernel.site, kernel.axis("axis")?);
    let ([data, gamma, beta, moving @ ..], _) = kernel.buffers::<5>()?;
    let others: Vec<usize> = (0..data.dims().len()).filter(|axis| *axis != channel).collect();
    let (is_training, float) = (site.flag("training")?, |value| real(value, data.dtype));
    let used: [Buffer; 2] = match is_training {
        true => moments(kernel, &Axes::new(data.dims(), &others), data.dtype, |at| load(&data, at)),
        false => moving.clone(),
    };
    let (epsilon, momentum, scales, centres) =
        (site.float("epsilon")?, site.float("momentum")?, site.flag("scale")?, site.flag("center")?);
    kernel.finish(|at| {
        let of = |vector: &Buffer| load(vector, &at[channel..=channel]);
        let normal = (load(&data, at) - of(&used[0])) / math("sqrt", of(&used[1]) + float(epsilon));
        let scaled = if scales { normal * of(&gamma) } else { normal };
        if centres { scaled + of(&beta) } else { scaled }
    })?;
    for ((old, new), out) in moving.iter().zip(&used).zip(kernel.outputs.clone().iter().skip(1)) {
        kernel.fill(out, |at| match is_training {
            true => float(1.0 - momentum) * load(old, at) + float(momentum) * load(new, at),
            false => load(old, at),
        });
    }
    Ok(())
}
