//! Convolutions and their transposes, over one to three spatial axes.

use super::element::{Combiner, compare, is_within, load};
use super::kernel::require;
use super::record::{AttrKind, OUT_DTYPE, Op, attr, int, ints, operand, text};
use super::storage::Layout;
use super::window::{Sliding, Window, complete_lists, data_layout};
use super::{Kernel, Precision, Site, Typed, relayout};
use crate::arith;
use crate::diagnostic::Rule;
use crate::ir::{BinOp, PrimExpr, TensorType, Type};

macro_rules! convolution {
    ($name:literal, $doc:literal, $spatial:literal, $kernel:literal, $sizes:ident $(, $extra:expr)?) => {
        Op::new(
            $name,
            $doc,
            &[
                operand("data"),
                operand("weight"),
                ints("strides", $spatial, 1),
                ints("padding", 2 * $spatial, 0),
                $($extra,)?
                ints("dilation", $spatial, 1),
                int("groups", 1),
                text("data_layout", data_layout($spatial)),
                text("kernel_layout", $kernel),
                attr("out_layout", AttrKind::Str).optional(),
                OUT_DTYPE,
            ],
            |site| convolve(site, $spatial, $kernel, $sizes),
        ).precision(Precision::Half).in_chosen_layout(relayout::convolution)
        .prepared(complete_lists::<$spatial>)
        .computed(|kernel| compute(kernel, $spatial, $kernel))
    };
}

pub const OPS: &[Op] = &[
    convolution!("nn.conv1d", "Slides filters along one axis.", 1, "OIW", forward),
    convolution!("nn.conv2d", "Slides filters over height and width.", 2, "OIHW", forward),
    convolution!("nn.conv3d", "Slides filters over depth, height and width.", 3, "OIDHW", forward),
    convolution!(
        "nn.conv1d_transpose",
        "The transpose of `conv1d`.",
        1,
        "IOW",
        transposed,
        ints("output_padding", 1, 0)
    ),
    convolution!(
        "nn.conv2d_transpose",
        "The transpose of `conv2d`.",
        2,
        "IOHW",
        transposed,
        ints("output_padding", 2, 0)
    ),
    convolution!(
        "nn.conv3d_transpose",
        "The transpose of `conv3d`.",
        3,
        "IODHW",
        transposed,
        ints("output_padding", 3, 0)
    ),
];

/// The result's sizes from those of the data and the weight, all in the usual order.
type Sizes = fn(Site, &[PrimExpr], &[PrimExpr], &PrimExpr) -> Typed<Vec<PrimExpr>>;

fn convolve(site: Site, spatial: usize, kernel_layout: &str, sizes: Sizes) -> Typed<Type> {
    let (data, weight, groups) = (site.tensor(0)?, site.tensor(1)?, PrimExpr::dim(site.positive("groups")?));
    let input = Layout::of(site, "data_layout", data_layout(spatial))?.read(site, 0)?;
    let kernel = Layout::of(site, "kernel_layout", kernel_layout)?.read(site, 1)?;
    let layout = Layout::of(site, "out_layout", data_layout(spatial))?;
    let (dtype, vdevice) = (site.out_dtype(&data, &weight)?, site.common_device(&data, &weight)?);
    let output = input.zip(kernel).map(|(input, kernel)| sizes(site, &input, &kernel, &groups)).transpose()?;
    Ok(TensorType { shape: layout.write(output.as_deref()), dtype, vdevice }.into())
}

fn forward(site: Site, input: &[PrimExpr], kernel: &[PrimExpr], groups: &PrimExpr) -> Typed<Vec<PrimExpr>> {
    site.agree("the data's channels and those that the weight takes", &input[1], &(kernel[1].clone() * groups))?;
    site.divisible("the output channels", &kernel[0], groups)?;
    let mut output = vec![input[0].clone(), kernel[0].clone()];
    let windows = Window::all(site, input.len() - 2)?;
    output.extend(windows.iter().zip(2..).map(|(window, axis)| window.steps(&input[axis], &kernel[axis])));
    Ok(output)
}

fn transposed(site: Site, input: &[PrimExpr], kernel: &[PrimExpr], groups: &PrimExpr) -> Typed<Vec<PrimExpr>> {
    site.agree("the data's channels and those that the weight takes", &input[1], &kernel[0])?;
    site.divisible("the input channels", &kernel[0], groups)?;
    let mut output = vec![input[0].clone(), kernel[1].clone() * groups];
    for ((window, extra), axis) in Window::all(site, input.len() - 2)?.iter().zip(site.ints("output_padding")?).zip(2..)
    {
        if extra >= window.stride {
            let text = format!("needs `output_padding` below the stride, but they are {extra} and {}", window.stride);
            return Err(site.error(Rule::InvalidArgument, text));
        }
        output.push((input[axis].clone() - 1) * window.stride + window.overhang(&kernel[axis]) + extra);
    }
    Ok(output)
}

/// A transposed convolution is one whose weights have the input channels first.
fn compute(kernel: &mut Kernel, spatial: usize, usual_weights: &str) -> Typed<()> {
    let (site, ([data, weight], out), is_transposed) = (kernel.site, kernel.buffers()?, usual_weights.starts_with('I'));
    let layout = Layout::of(site, "data_layout", data_layout(spatial))?;
    let (filter, out_layout) =
        (Layout::of(site, "kernel_layout", usual_weights)?, Layout::of(site, "out_layout", data_layout(spatial))?);
    let (input, sizes, output) = (layout.sizes(data.dims()), filter.sizes(weight.dims()), out_layout.sizes(out.dims()));
    let groups = site.positive("groups")?;
    let divided = arith::simplify(&sizes[0].clone().floor_div(groups));
    // The channels of one group.
    let (reads, writes) = if is_transposed { (divided, sizes[1].clone()) } else { (sizes[1].clone(), divided) };
    (2..spatial + 2).try_for_each(|axis| out_layout.position(axis).map(drop))?;
    require(
        arith::equal(&input[0], &output[0]) == Some(true)
            && arith::equal(&(writes.clone() * groups), &output[1]) == Some(true),
    )?;
    let (taps, zero) = (&sizes[2..], PrimExpr::constant(0, data.dtype));
    let extents = [std::slice::from_ref(&reads), taps].concat();
    let first_read =
        |channel: &PrimExpr| if groups == 1 { PrimExpr::dim(0) } else { channel.clone().floor_div(&writes) * &reads };
    let product =
        |element: PrimExpr, at: &[PrimExpr]| element.cast(out.dtype) * load(&weight, filter.stored(at)).cast(out.dtype);
    if !is_transposed {
        let sliding = Sliding::new(kernel, layout, taps, &output[2..], zero)?;
        kernel.reduce(&out, &extents, Combiner::Sum, |at, inner| {
            let mut at = out_layout.usual(at);
            let weights = [&at[1..2], inner].concat();
            at[1] = first_read(&at[1]) + &inner[0];
            product(sliding.element(&at, &inner[1..]), &weights)
        });
        return Ok(());
    }
    let windows = Window::all(site, spatial)?;
    kernel.reduce(&out, &extents, Combiner::Sum, |at, inner| {
        let (mut at, mut is_hit) = (out_layout.usual(at), PrimExpr::bool(true));
        let mut weights = vec![first_read(&at[1]) + &inner[0], at[1].clone().floor_mod(&writes)];
        at[1] = weights[0].clone();
        for (axis, window) in windows.iter().enumerate() {
            // Backwards through the filter, which is forwards through the data.
            let tap = taps[axis].clone() - 1 - &inner[axis + 1];
            let distance = at[axis + 2].clone() + window.before - tap.clone() * window.dilation;
            at[axis + 2] = distance.clone().floor_div(window.stride);
            is_hit = is_hit
                .and(compare(distance.floor_mod(window.stride), BinOp::Eq, 0))
                .and(is_within(&at[axis + 2], &input[axis + 2]));
            weights.push(tap);
        }
        product(PrimExpr::if_then_else(is_hit, load(&data, layout.stored(&at)), zero), &weights)
    });
    Ok(())
}
