//! Resizing and resampling images.

use super::element::{clamped, compare, is_within, load, math, real};
use super::intrinsics::{self, Meaning};
use super::kernel::{UNCOVERED, require};
use super::nn::padded;
use super::record::{AttrKind, Default, OUT_DTYPE, Op, Param, ParamKind, attr, flag, float, int, operand, text};
use super::site::float_of;
use super::storage::Layout;
use super::window::data_layout;
use super::{Kernel, Site, Typed, relayout};
use crate::diagnostic::Rule;
use crate::ir::relax::Call;
use crate::ir::{Attr, BinOp, DType, PrimExpr, Shape, Type};

macro_rules! resize {
    ($name:literal, $doc:literal, $spatial:literal, $rounding:literal) => {
        Op::new(
            $name,
            $doc,
            &[
                operand("data"),
                Param::new("size", ParamKind::Sizes($spatial)),
                attr("roi", AttrKind::Floats(2 * $spatial)).or(Default::Float(0.0)),
                text("layout", data_layout($spatial)),
                text("method", "linear"),
                text("coordinate_transformation_mode", "half_pixel"),
                text("rounding_method", $rounding),
                float("cubic_alpha", -0.75),
                int("cubic_exclude", 0),
                float("extrapolation_value", 0.0),
                OUT_DTYPE,
            ],
            |site| resize(site, $spatial),
        )
        .in_any_precision()
        .in_chosen_layout(relayout::resize)
        .prepared(type_region::<$spatial>)
        .computed(|kernel| compute_resize(kernel, $spatial))
    };
}

pub const OPS: &[Op] = &[
    resize!("image.resize2d", "Interpolates to another height and width.", 2, "round"),
    resize!("image.resize3d", "Interpolates to another depth, height and width.", 3, ""),
    Op::new(
        "image.grid_sample",
        "Interpolates the data at the coordinates that a grid holds.",
        &[
            operand("data"),
            operand("grid"),
            text("method", "bilinear"),
            text("layout", "NCHW"),
            text("padding_mode", "zeros"),
            flag("align_corners", false),
        ],
        grid_sample,
    )
    .in_any_precision()
    .computed(compute_grid_sample),
    Op::new(
        "image.affine_grid",
        "The sampling grid for each of a batch of affine matrices.",
        &[operand("data"), Param::new("size", ParamKind::Sizes(2)), flag("align_corners", true)],
        affine_grid,
    )
    .in_any_precision()
    .computed(compute_affine_grid),
];

/// The region of interest is held as typed scalars.
fn type_region<const SPATIAL: usize>(call: &mut Call) -> Typed<()> {
    let typed = |edge: &Attr| match edge {
        Attr::Float(edge) => Attr::Prim(PrimExpr::Float(*edge, DType::FLOAT32)),
        other => other.clone(),
    };
    match call.attrs.get("roi") {
        Some(Attr::List(edges)) => call.attrs.set("roi", Attr::List(edges.iter().map(typed).collect())),
        Some(Attr::None) => call.attrs.set("roi", Attr::List(vec![typed(&Attr::Float(0.0)); 2 * SPATIAL].into())),
        _ => {}
    }
    Ok(())
}

/// The data's shape with other spatial sizes.
fn resampled(site: Site, spatial: usize, sizes: Option<&[PrimExpr]>) -> Typed<Shape> {
    let layout = Layout::of(site, "layout", data_layout(spatial))?;
    let output = layout.read(site, 0)?.zip(sizes).map(|(input, sizes)| [&input[..2], sizes].concat());
    Ok(layout.write(output.as_deref()))
}

fn resize(site: Site, spatial: usize) -> Typed<Type> {
    let (data, size) = (site.tensor(0)?, site.shape(1)?);
    if size.rank() != Some(spatial) {
        return Err(site.error(Rule::ShapeMismatch, format!("needs a `size` of {spatial} values")).at(1));
    }
    let shape = resampled(site, spatial, size.dims().map(|dims| &dims[..]))?;
    Ok(data.with_shape(shape).with_dtype(site.dtype("out_dtype")?.or(data.dtype)).into())
}

fn grid_sample(site: Site) -> Typed<Type> {
    let (data, grid) = (site.tensor(0)?, site.tensor(1)?);
    let spatial = if site.text("layout")? == data_layout(3) { 3 } else { 2 };
    if grid.dims().is_some() {
        site.at_least_ranked(1, spatial + 2)?;
    }
    Ok(data.with_shape(resampled(site, spatial, grid.dims().and_then(|dims| dims.get(2..spatial + 2)))?).into())
}

fn affine_grid(site: Site) -> Typed<Type> {
    let (data, size) = (site.tensor(0)?, site.shape(1)?);
    let Some(spatial @ (2 | 3)) = size.rank() else {
        return Err(site.error(Rule::ShapeMismatch, "needs a `size` of 2 or 3 values").at(1));
    };
    let (matrices, coordinates) = (site.sizes::<3>(0)?, PrimExpr::dim(spatial as i64));
    if let Some([_, matrix @ ..]) = &matrices {
        site.all_agree(
            "the matrix's sizes and those that `size` calls for",
            matrix,
            &[coordinates.clone(), coordinates.clone() + 1],
        )?;
    }
    let shape = matrices
        .zip(size.dims())
        .map(|([batch, ..], size)| [batch, coordinates].into_iter().chain(size.iter().cloned()).collect());
    Ok(data.with_shape(shape.unwrap_or(Shape::Rank(spatial + 2))).into())
}

/// The indices that interpolation reads along one axis, each with its weight.
type Taps = Vec<(PrimExpr, PrimExpr)>;

fn whole(rounding: &str, coordinate: PrimExpr) -> PrimExpr {
    match (&coordinate, intrinsics::lookup(rounding).map(|known| known.meaning)) {
        (PrimExpr::Float(value, _), Some(Meaning::Float(round))) => PrimExpr::dim(round(*value) as i64),
        _ => math(rounding, coordinate).cast(DType::INT64),
    }
}

fn linear_taps(coordinate: PrimExpr) -> Taps {
    let (low, dtype) = (whole("floor", coordinate.clone()), coordinate.dtype());
    let fraction = coordinate - &low;
    vec![(low.clone(), real(1.0, dtype) - &fraction), (low + 1, fraction)]
}

/// Keys' cubic convolution. With a `size`, taps outside the axis are left out, and the rest scaled up.
fn cubic_taps(coordinate: PrimExpr, alpha: f64, size: Option<&PrimExpr>) -> Taps {
    let (low, dtype) = (whole("floor", coordinate.clone()), coordinate.dtype());
    let (fraction, float) = (coordinate - &low, |value| real(value, dtype));
    let near = |d: PrimExpr| (float(alpha + 2.0) * &d - float(alpha + 3.0)) * &d * &d + float(1.0);
    let far = |d: PrimExpr| (((d.clone() - float(5.0)) * &d + float(8.0)) * &d - float(4.0)) * float(alpha);
    let weights = [
        far(fraction.clone() + float(1.0)),
        near(fraction.clone()),
        near(float(1.0) - &fraction),
        far(float(2.0) - fraction),
    ];
    let taps = (-1..).map(|offset| low.clone() + offset).zip(weights);
    let Some(size) = size else { return taps.collect() };
    let kept: Taps = taps
        .map(|(index, weight)| (index.clone(), PrimExpr::select(is_within(&index, size), weight, float(0.0))))
        .collect();
    let total = kept.iter().fold(float(0.0), |total, (_, weight)| total + weight);
    kept.into_iter().map(|(index, weight)| (index, weight / &total)).collect()
}

/// The weighted sum over all combinations of taps, whose indices follow those in `at`.
fn interpolated(at: &[PrimExpr], taps: &[Taps], element: &impl Fn(&[PrimExpr]) -> PrimExpr) -> PrimExpr {
    let Some((first, rest)) = taps.split_first() else { return element(at) };
    let term = |(index, weight): &(PrimExpr, PrimExpr)| {
        interpolated(&[at, std::slice::from_ref(index)].concat(), rest, element) * weight
    };
    first.iter().map(term).reduce(|total, term| total + term).unwrap_or_else(|| element(at))
}

fn compute_resize(kernel: &mut Kernel, spatial: usize) -> Typed<()> {
    const MODES: &[&str] = &[
        "half_pixel",
        "pytorch_half_pixel",
        "tf_half_pixel_for_nn",
        "asymmetric",
        "align_corners",
        "tf_crop_and_resize",
    ];
    let (site, ([data], out)) = (kernel.site, kernel.buffers()?);
    let layout = Layout::of(site, "layout", data_layout(spatial))?;
    let (sizes, targets) = (layout.sizes(data.dims()).split_off(2), layout.sizes(out.dims()).split_off(2));
    let (mode, method) = (
        site.choice("coordinate_transformation_mode", MODES)?,
        site.choice("method", &["nearest_neighbor", "linear", "cubic"])?,
    );
    let Some(Attr::List(region)) = site.attr("roi")? else { return Err(UNCOVERED) };
    let region = region
        .iter()
        .map(float_of)
        .collect::<Option<Vec<_>>>()
        .filter(|edges| edges.len() == 2 * spatial)
        .ok_or(UNCOVERED)?;
    let (rounding, nudge) = match (site.text("rounding_method")?, mode) {
        ("round", _) | ("", "align_corners") => ("round", 0.0),
        ("round_prefer_floor", _) => ("ceil", -0.5),
        ("round_prefer_ceil", _) => ("floor", 0.5),
        ("floor" | "", _) => ("floor", 1e-5),
        ("ceil", _) => ("ceil", -1e-5),
        _ => return Err(UNCOVERED),
    };
    let (alpha, excludes, outside) =
        (site.float("cubic_alpha")?, site.flag("cubic_exclude")?, site.float("extrapolation_value")?);
    let (float, single) = (|value| real(value, DType::FLOAT32), |size: PrimExpr| size.cast(DType::FLOAT32));
    let coordinate = |axis: usize, index: &PrimExpr| {
        let (size, target, index) = (&sizes[axis], &targets[axis], single(index.clone()));
        let (scale, last) = (single(size.clone()) / single(target.clone()), single(size.clone() - 1));
        let corner_scale = last.clone() / single((target.clone() - 1).max(1));
        let (centre, is_long) = ((index.clone() + float(0.5)) * &scale, PrimExpr::dim(1).less(target));
        let (start, end) = (region[axis], region[axis + spatial]);
        match mode {
            "half_pixel" => centre - float(0.5),
            "pytorch_half_pixel" => PrimExpr::if_then_else(is_long, centre - float(0.5), float(0.0)),
            "tf_half_pixel_for_nn" => centre,
            "asymmetric" => scale * index,
            "align_corners" => corner_scale * index,
            _ => {
                let along = float(start) * &last + index * float(end - start) * corner_scale;
                PrimExpr::if_then_else(is_long, along, float(0.5 * (start + end)) * last)
            }
        }
    };
    kernel.finish(|at| {
        let at = layout.usual(at);
        let coordinates: Vec<PrimExpr> =
            at[2..].iter().enumerate().map(|(axis, index)| coordinate(axis, index)).collect();
        let taps = |(coordinate, size): (&PrimExpr, &PrimExpr)| -> Taps {
            let taps = match method {
                "linear" => linear_taps(coordinate.clone()),
                "cubic" => cubic_taps(coordinate.clone(), alpha, excludes.then_some(size)),
                _ => vec![(whole(rounding, coordinate.clone() + float(nudge)), float(1.0))],
            };
            taps.into_iter().map(|(index, weight)| (clamped(index, size), weight)).collect()
        };
        let taps: Vec<Taps> = coordinates.iter().zip(&sizes).map(taps).collect();
        let value = interpolated(&at[..2], &taps, &|at| single(load(&data, layout.stored(at))));
        let is_inside = |all: PrimExpr, (coordinate, size): (&PrimExpr, &PrimExpr)| {
            all.and(compare(float(0.0), BinOp::Le, coordinate)).and(compare(
                coordinate,
                BinOp::Le,
                single(size.clone() - 1),
            ))
        };
        let cropped = coordinates.iter().zip(&sizes).filter(|_| mode == "tf_crop_and_resize");
        PrimExpr::if_then_else(cropped.fold(PrimExpr::bool(true), is_inside), value, float(outside))
    })
}

fn compute_grid_sample(kernel: &mut Kernel) -> Typed<()> {
    let (site, ([data, grid], out)) = (kernel.site, kernel.buffers()?);
    let (spatial, dtype) = (out.dims().len() - 2, grid.dtype);
    let (method, padding) =
        (site.choice("method", &["bilinear", "nearest"])?, site.choice("padding_mode", &["zeros", "border"])?);
    let holds_coordinates = grid.dims().len() == spatial + 2 && grid.dims()[1].as_int() == Some(spatial as i64);
    require(site.text("layout")? == data_layout(spatial) && dtype.is_float() && holds_coordinates)?;
    let (aligns_corners, float) = (site.flag("align_corners")?, |value| real(value, dtype));
    kernel.finish(|at| {
        let taps = |axis: usize| {
            let place = [&[at[0].clone(), PrimExpr::dim((spatial - 1 - axis) as i64)], &at[2..]].concat();
            let (unit, size) = (load(&grid, place) + float(1.0), data.dims()[axis + 2].clone());
            let last = (size.clone() - 1).cast(dtype);
            let mut coordinate =
                if aligns_corners { unit * &last / float(2.0) } else { unit * size / float(2.0) - float(0.5) };
            if padding == "border" {
                coordinate = coordinate.max(float(0.0)).min(last);
            }
            if method == "nearest" {
                vec![(whole("nearbyint", coordinate), float(1.0))]
            } else {
                linear_taps(coordinate)
            }
        };
        let element = |at: &[PrimExpr]| padded(&data, at, |axis| axis >= 2, PrimExpr::constant(0, data.dtype));
        interpolated(&at[..2], &(0..spatial).map(taps).collect::<Vec<_>>(), &element)
    })
}

fn compute_affine_grid(kernel: &mut Kernel) -> Typed<()> {
    let (([matrices], out), aligns_corners) = (kernel.buffers()?, kernel.site.flag("align_corners")?);
    require(out.dtype.is_float())?;
    let (sizes, float) = (&out.dims()[2..], |value| real(value, out.dtype));
    kernel.finish(|at| {
        let entry = |column: usize| load(&matrices, [at[0].clone(), at[1].clone(), PrimExpr::dim(column as i64)]);
        sizes.iter().zip(&at[2..]).enumerate().fold(entry(sizes.len()), |total, (axis, (size, index))| {
            let (index, size) = (index.clone().cast(out.dtype), size.clone());
            let share = if aligns_corners { index / (size - 1).max(1) } else { (index + float(0.5)) / size };
            total + entry(sizes.len() - 1 - axis) * (share * float(2.0) - float(1.0))
        })
    })
}
