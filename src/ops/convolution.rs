//! Convolutions and their transposes, over one to three spatial axes.

use super::record::{AttrKind, OUT_DTYPE, Op, attr, int, ints, operand, text};
use super::window::{Layout, Window, complete_lists, data_layout};
use super::{Site, Typed};
use crate::diagnostic::Rule;
use crate::ir::{PrimExpr, TensorType, Type};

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
        )
        .prepared(complete_lists::<$spatial>)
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
