//! Normalisation layers.

use super::record::{AttrKind, Op, Param, attr, flag, float, ints, operand};
use super::site::{tuple, undecided};
use super::{Site, Typed};
use crate::diagnostic::Rule;
use crate::ir::{PrimExpr, Shape, Type};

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
    ),
    Op::new(
        "nn.layer_norm",
        "Normalises to mean 0 and variance 1 over some axes, then scales by gamma and shifts by beta.",
        &[DATA, GAMMA, BETA, AXES, EPSILON, CENTER, SCALE],
        over_axes,
    ),
    Op::new(
        "nn.rms_norm",
        "Divides by the root mean square over some axes, then scales by a weight.",
        &[DATA, operand("weight"), ints("axes", 1, -1), EPSILON],
        over_axes,
    ),
    Op::new(
        "nn.group_norm",
        "Normalises each group of channels over some axes.",
        &[DATA, GAMMA, BETA, attr("num_groups", AttrKind::Int), CHANNEL_AXIS, AXES, EPSILON, CENTER, SCALE],
        group_norm,
    ),
    Op::new(
        "nn.instance_norm",
        "Normalises each channel of each sample over some axes.",
        &[DATA, GAMMA, BETA, CHANNEL_AXIS, AXES, EPSILON, CENTER, SCALE],
        per_channel,
    ),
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
