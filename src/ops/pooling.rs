//! Pooling over one to three spatial axes.

use super::element::{Combiner, load};
use super::kernel::{require, require_averageable};
use super::record::{AttrKind, Op, Param, attr, flag, ints, operand, text};
use super::site::swap_attrs;
use super::storage::Layout;
use super::window::{Sliding, Window, complete_lists, data_layout, default_out_layout};
use super::{Kernel, Site, Typed, relayout};
use crate::arith;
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
    ($name:literal, $doc:literal, $spatial:literal, $counts_padding:literal, $combiner:ident) => {
        Op::new($name, $doc, params!($spatial, $counts_padding), |site| pool(site, $spatial, sliding))
            .in_any_precision()
            .in_any_layout(relayout::pool)
            .prepared(|call| in_printed_order(call).and_then(|()| complete_lists::<$spatial>(call)))
            .computed(|kernel| compute_pool(kernel, $spatial, Combiner::$combiner))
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
        .in_any_precision()
        .in_any_layout(relayout::pool)
        .prepared(complete_lists::<$spatial>)
        .computed(|kernel| compute_adaptive(kernel, $spatial))
    };
}

const fn backward(name: &'static str, doc: &'static str) -> Op {
    Op::new(name, doc, const { params!(2, false, operand("output_grad")) }, |site| site.ty(1))
        .prepared(in_printed_order)
}

pub const OPS: &[Op] = &[
    pool!("nn.max_pool1d", "The maximum of each window along one axis.", 1, false, Max),
    pool!("nn.max_pool2d", "The maximum of each window over height and width.", 2, false, Max),
    pool!("nn.max_pool3d", "The maximum of each window over depth, height and width.", 3, false, Max),
    pool!("nn.avg_pool1d", "The mean of each window along one axis.", 1, true, Sum),
    pool!("nn.avg_pool2d", "The mean of each window over height and width.", 2, false, Sum),
    pool!("nn.avg_pool3d", "The mean of each window over depth, height and width.", 3, true, Sum),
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

/// The layouts of the data and of the result, which must hold the same batch and channels.
fn layouts(kernel: &Kernel, spatial: usize) -> Typed<[Layout; 2]> {
    let (site, ([data], out)) = (kernel.site, kernel.buffers()?);
    let layouts =
        [Layout::of(site, "layout", data_layout(spatial))?, Layout::of(site, "out_layout", data_layout(spatial))?];
    let (before, after) = (layouts[0].sizes(data.dims()), layouts[1].sizes(out.dims()));
    (2..spatial + 2).try_for_each(|axis| layouts[1].position(axis).map(drop))?;
    require((0..2).all(|axis| arith::equal(&before[axis], &after[axis]) == Some(true))).map(|()| layouts)
}

fn compute_pool(kernel: &mut Kernel, spatial: usize, combiner: Combiner) -> Typed<()> {
    let (site, ([data], out), [layout, out_layout]) = (kernel.site, kernel.buffers()?, layouts(kernel, spatial)?);
    let taps: Vec<PrimExpr> = site.ints("pool_size")?.into_iter().map(PrimExpr::dim).collect();
    let (sizes, counts_padding) = (layout.sizes(data.dims()), site.flag("count_include_pad")?);
    let sliding =
        Sliding::new(kernel, layout, &taps, &out_layout.sizes(out.dims())[2..], combiner.identity(data.dtype))?;
    let total = if combiner == Combiner::Sum { kernel.scratch("total", out.dims(), out.dtype) } else { out.clone() };
    kernel.reduce(&total, &taps, combiner, |at, tap| sliding.element(&out_layout.usual(at), tap));
    if total == out {
        return Ok(());
    }
    require_averageable(out.dtype)?;
    let rounds_up = site.flag("ceil_mode")?;
    kernel.finish(|at| {
        let steps = out_layout.usual(at);
        // How many taps of the window lie between two places, counted from the start of the padding.
        let counted = |(axis, window): (usize, &Window)| {
            let (start, size) = (steps[axis + 2].clone() * window.stride, sizes[axis + 2].clone());
            let (low, high) =
                if counts_padding { (0, window.before + window.after) } else { (window.before, window.before) };
            let first = if low == 0 {
                PrimExpr::dim(0)
            } else {
                (PrimExpr::dim(low) - &start).ceil_div(window.dilation).max(0)
            };
            let may_overhang = rounds_up || !counts_padding && window.after != 0;
            let last = (size + high - start).ceil_div(window.dilation).min(&taps[axis]);
            (if may_overhang { last } else { taps[axis].clone() }) - first
        };
        let count = sliding.windows.iter().enumerate().map(counted).fold(PrimExpr::dim(1), |count, taps| count * taps);
        load(&total, at) / count.max(1)
    })
}

fn compute_adaptive(kernel: &mut Kernel, spatial: usize) -> Typed<()> {
    let (([data], out), [layout, out_layout]) = (kernel.buffers()?, layouts(kernel, spatial)?);
    let (sizes, parts) = (layout.sizes(data.dims()).split_off(2), out_layout.sizes(out.dims()).split_off(2));
    let even = |axis: usize| {
        let width = arith::simplify(&sizes[axis].clone().floor_div(&parts[axis]));
        (arith::equal(&(width.clone() * &parts[axis]), &sizes[axis]) == Some(true)).then_some(width)
    };
    // The start and the width of a window.
    let window = |axis: usize, step: &PrimExpr| match even(axis) {
        Some(width) => (step.clone() * &width, width),
        None => {
            let start = (step.clone() * &sizes[axis]).floor_div(&parts[axis]);
            (start.clone(), ((step.clone() + 1) * &sizes[axis]).ceil_div(&parts[axis]) - start)
        }
    };
    let widest =
        |axis| even(axis).unwrap_or_else(|| arith::simplify(&(sizes[axis].clone().ceil_div(&parts[axis]) + 1)));
    let total = kernel.scratch("total", out.dims(), out.dtype);
    kernel.reduce(&total, &(0..spatial).map(widest).collect::<Vec<_>>(), Combiner::Sum, |at, taps| {
        let (mut source, mut is_inside) = (out_layout.usual(at), PrimExpr::bool(true));
        for (axis, tap) in taps.iter().enumerate() {
            let (start, width) = window(axis, &source[axis + 2]);
            is_inside =
                is_inside.and(if even(axis).is_some() { PrimExpr::bool(true) } else { tap.clone().less(width) });
            source[axis + 2] = start + tap;
        }
        PrimExpr::if_then_else(is_inside, load(&data, layout.stored(&source)), PrimExpr::constant(0, data.dtype))
    });
    kernel.finish(|at| {
        let steps = out_layout.usual(at);
        load(&total, at) / (0..spatial).fold(PrimExpr::dim(1), |count, axis| count * window(axis, &steps[axis + 2]).1)
    })
}
