//! Pooling over one to three spatial axes.

use super::record::{AttrKind, Op, Param, attr, flag, ints, operand, text};
use super::site::swap_attrs;
use super::window::{Layout, Window, complete_lists, data_layout, default_out_layout};
use super::{Site, Typed};
use crate::ir::relax::Call;
use crate::ir::{BinOp, PrimExpr, Shape, Type};

const OUT_LAYOUT: Param = attr("out_layout", AttrKind::Str).optional();

macro_rules! params {
    ($spatial:literal, $counts_padding:literal $(, $gradient:expr)?) => {
        &[
            $($gradient,)?
            operand("data"),
            ints("pool_size", $spatial, 1),
            ints("strides", $spatial, 1),
            ints("padding", 2 * $spatial, 0),
            ints("dilation", $spatial, 1),
            flag("ceil_mode", false),
            flag("count_include_pad", $counts_padding),
            text("layout", data_layout($spatial)),
            OUT_LAYOUT,
        ]
    };
}

macro_rules! pool {
    ($name:literal, $doc:literal, $spatial:literal, $counts_padding:literal) => {
        Op::new($name, $doc, params!($spatial, $counts_padding), |site| pool(site, $spatial, sliding))
            .prepared(|call| in_printed_order(call).and_then(|()| complete_lists::<$spatial>(call)))
    };
}

macro_rules! adaptive {
    ($name:literal, $spatial:literal) => {
        Op::new(
            $name,
            "Averages over windows that are chosen to give the output size.",
            &[
                operand("data"),
                attr("output_size", AttrKind::Ints($spatial)).optional(),
                text("layout", data_layout($spatial)),
                OUT_LAYOUT,
            ],
            |site| adaptive(site, $spatial),
        )
        .prepared(complete_lists::<$spatial>)
    };
}

const fn backward(name: &'static str, doc: &'static str) -> Op {
    Op::new(name, doc, const { params!(2, false, operand("output_grad")) }, |site| site.ty(1))
        .prepared(in_printed_order)
}

pub const OPS: &[Op] = &[
    pool!("nn.max_pool1d", "The maximum of each window along one axis.", 1, false),
    pool!("nn.max_pool2d", "The maximum of each window over height and width.", 2, false),
    pool!("nn.max_pool3d", "The maximum of each window over depth, height and width.", 3, false),
    pool!("nn.avg_pool1d", "The mean of each window along one axis.", 1, true),
    pool!("nn.avg_pool2d", "The mean of each window over height and width.", 2, false),
    pool!("nn.avg_pool3d", "The mean of each window over depth, height and width.", 3, true),
    adaptive!("nn.adaptive_avg_pool1d", 1),
    adaptive!("nn.adaptive_avg_pool2d", 2),
    adaptive!("nn.adaptive_avg_pool3d", 3),
    backward("grad.max_pool2d_backward", "The gradient of `max_pool2d` with respect to its data."),
    backward("grad.avg_pool2d_backward", "The gradient of `avg_pool2d` with respect to its data."),
];

fn in_printed_order(call: &mut Call) -> Typed<()> {
    swap_attrs(call, "padding", "dilation");
    default_out_layout(call)
}

/// `shrink` turns the data's spatial sizes into the result's.
fn pool(site: Site, spatial: usize, shrink: fn(Site, &mut [PrimExpr]) -> Typed<()>) -> Typed<Type> {
    let mut sizes = Layout::of(site, "layout", data_layout(spatial))?.read(site, 0)?;
    let layout = Layout::of(site, "out_layout", data_layout(spatial))?;
    sizes.iter_mut().try_for_each(|sizes| shrink(site, &mut sizes[2..]))?;
    Ok(site.tensor(0)?.with_shape(layout.write(sizes.as_deref())).into())
}

fn sliding(site: Site, sizes: &mut [PrimExpr]) -> Typed<()> {
    let (windows, rounds_up) = (Window::all(site, sizes.len())?, site.flag("ceil_mode")?);
    for ((size, window), kernel) in sizes.iter_mut().zip(windows).zip(site.ints("pool_size")?) {
        let kernel = PrimExpr::dim(kernel);
        *size = if rounds_up {
            // A last window that would start in the padding is dropped.
            let steps = window.steps(&(size.clone() + window.stride - 1), &kernel);
            let last = steps.clone() - 1;
            let is_outside = PrimExpr::binary(BinOp::Ge, last.clone() * window.stride, size.clone() + window.before);
            let latest_start = PrimExpr::dim(window.stride) - 1 - window.overhang(&kernel);
            PrimExpr::if_then_else(
                PrimExpr::binary(BinOp::Ge, latest_start, window.before).and(is_outside),
                last,
                steps,
            )
        } else {
            window.steps(size, &kernel)
        };
    }
    Ok(())
}

fn adaptive(site: Site, spatial: usize) -> Typed<Type> {
    let pooled = pool(site, spatial, |site, sizes| {
        let wanted = site.optional_ints("output_size")?.into_iter().flatten();
        sizes.iter_mut().zip(wanted).for_each(|(size, wanted)| *size = PrimExpr::dim(wanted));
        Ok(())
    })?;
    let data = site.tensor(0)?;
    let changes_nothing = site.attr("output_size")?.is_none() && site.text("layout")? == site.text("out_layout")?;
    Ok(if changes_nothing && matches!(data.shape, Shape::Of(_)) { Type::Tensor(data) } else { pooled })
}
