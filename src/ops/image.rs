//! Resizing and resampling images.

use super::record::{AttrKind, Default, OUT_DTYPE, Op, Param, ParamKind, attr, flag, float, int, operand, text};
use super::window::{Layout, data_layout};
use super::{Site, Typed};
use crate::diagnostic::Rule;
use crate::ir::relax::Call;
use crate::ir::{Attr, DType, PrimExpr, Shape, Type};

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
        .prepared(type_region::<$spatial>)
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
    ),
    Op::new(
        "image.affine_grid",
        "The sampling grid for each of a batch of affine matrices.",
        &[operand("data"), Param::new("size", ParamKind::Sizes(2)), flag("align_corners", true)],
        affine_grid,
    ),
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
