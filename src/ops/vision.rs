//! Object detection: boxes, their suppression, and pooling over regions.

use super::record::{AttrKind, Default, Op, Param, attr, flag, float, int, operand, text};
use super::site::tuple;
use super::window::complete_lists;
use super::{Site, TypeError, Typed};
use crate::diagnostic::Rule;
use crate::ir::{Attr, DType, PrimExpr, Shape, TensorType, Type, Why};

const POOLED_SIZE: Param = attr("pooled_size", AttrKind::Ints(2));
const SPATIAL_SCALE: Param = attr("spatial_scale", AttrKind::Float);

pub const OPS: &[Op] = &[
    Op::new(
        "vision.all_class_non_max_suppression",
        "For each class, keeps the best boxes and drops those that overlap them.",
        &[
            operand("boxes"),
            operand("scores"),
            operand("max_output_boxes_per_class"),
            operand("iou_threshold"),
            operand("score_threshold"),
            text("output_format", "onnx"),
        ],
        all_class_suppression,
    ),
    Op::new(
        "vision.get_valid_counts",
        "Moves the boxes that score above a threshold to the front. Gives their number, the boxes and their indices.",
        &[operand("data"), float("score_threshold", 0.0), int("id_index", 0), int("score_index", 1)],
        valid_counts,
    ),
    Op::new(
        "vision.non_max_suppression",
        "Keeps the best boxes and drops, or with `soft_nms_sigma` weakens, those that overlap them.",
        &[
            operand("data"),
            operand("valid_count"),
            operand("indices"),
            int("max_output_size", -1),
            float("iou_threshold", 0.5),
            flag("force_suppress", false),
            int("top_k", -1),
            int("coord_start", 2),
            int("score_index", 1),
            int("id_index", 0),
            flag("return_indices", true),
            flag("invalid_to_bottom", false),
            float("soft_nms_sigma", 0.0),
            float("score_threshold", 0.0),
        ],
        suppression,
    ),
    Op::new(
        "vision.multibox_transform_loc",
        "Applies predicted offsets to anchors. Gives the boxes and the class scores.",
        &[
            operand("cls_pred"),
            operand("loc_pred"),
            operand("anchor"),
            flag("clip", false),
            float("threshold", 0.0),
            attr("variances", AttrKind::Floats(4)).or(Default::Float(1.0)),
            flag("keep_background", true),
            flag("apply_softmax", true),
        ],
        multibox,
    ),
    Op::new(
        "vision.roi_align",
        "Samples each region of interest to one size, by interpolation.",
        &[
            operand("data"),
            operand("rois"),
            POOLED_SIZE,
            SPATIAL_SCALE,
            int("sample_ratio", -1),
            flag("aligned", false),
            text("layout", "NCHW"),
            text("mode", "avg"),
        ],
        |site| site.choice("mode", &["avg", "max"]).and_then(|_| regions(site, &["NCHW", "NHWC"])),
    )
    .in_any_precision()
    .prepared(complete_lists::<2>),
    Op::new(
        "vision.roi_pool",
        "Max-pools each region of interest to one size.",
        &[operand("data"), operand("rois"), POOLED_SIZE, SPATIAL_SCALE, text("layout", "NCHW")],
        |site| regions(site, &["NCHW"]),
    )
    .in_any_precision()
    .prepared(complete_lists::<2>),
];

/// A result on the device of `like`, with these sizes or else their number.
fn output<const RANK: usize>(like: &TensorType, sizes: Option<[PrimExpr; RANK]>, dtype: Option<DType>) -> TensorType {
    like.with_shape(sizes.map_or(Shape::Rank(RANK), Shape::from_iter)).with_dtype(dtype)
}

fn all_class_suppression(site: Site) -> Typed<Type> {
    let ([batch, boxes, _], [_, classes, _]) = (site.known_sizes(0)?, site.known_sizes(1)?);
    (2..5).try_for_each(|index| site.tensor(index).map(drop))?;
    let (data, index) = (site.tensor(0)?, Some(DType::INT64));
    Ok(if site.text("output_format")? == "onnx" {
        tuple([
            output(&data, Some([batch * classes * boxes, PrimExpr::dim(3)]), index),
            output(&data, Some([PrimExpr::dim(1)]), index),
        ])
    } else {
        let each = classes * boxes;
        tuple([
            output(&data, Some([batch.clone(), each.clone(), PrimExpr::dim(2)]), index),
            output(&data, Some([batch.clone(), each]), Some(DType::FLOAT32)),
            output(&data, Some([batch]), index),
        ])
    })
}

/// The sizes of a batch of box records, after checking that the attributes point into a record.
fn records(site: Site) -> Typed<Option<[PrimExpr; 3]>> {
    let sizes = site.sizes::<3>(0)?;
    let Some(length) = sizes.as_ref().and_then(|[.., length]| length.as_int()) else { return Ok(sizes) };
    for (name, lowest, width) in [("score_index", 0, 1), ("id_index", -1, 1), ("coord_start", 0, 4)] {
        if let Some(index) =
            site.optional_int(name)?.filter(|index| *index < lowest || index.saturating_add(width) > length)
        {
            return Err(
                site.error(Rule::InvalidArgument, format!("is given `{name}` {index}, but a box has {length} values"))
            );
        }
    }
    Ok(sizes)
}

fn valid_counts(site: Site) -> Typed<Type> {
    let (data, sizes) = (site.tensor(0)?, records(site)?);
    Ok(tuple([
        output(&data, sizes.clone().map(|[batch, ..]| [batch]), Some(DType::INT32)),
        output(&data, sizes.clone(), data.dtype),
        output(&data, sizes.map(|[batch, boxes, _]| [batch, boxes]), Some(DType::INT32)),
    ]))
}

fn suppression(site: Site) -> Typed<Type> {
    let (data, sizes) = (site.tensor(0)?, records(site)?);
    for index in [1, 2] {
        site.tensor_of(index, "an int32", |dtype| dtype == DType::INT32)?;
        if let Some((sizes, own)) = sizes.as_ref().zip(site.ranked(index, index)?.dims()) {
            site.must_agree("the sizes of the boxes and of this operand", sizes, own)
                .map_err(|error| error.at(index))?;
        }
    }
    let boxes = output(&data, sizes.clone(), data.dtype);
    if !site.flag("return_indices")? {
        return Ok(boxes.into());
    }
    let Some(Attr::Float(sigma)) = site.attr("soft_nms_sigma")? else { return Err(TypeError::Unknown(Why::Host)) };
    let kept = output(&data, sizes.clone().map(|[batch, boxes, _]| [batch, boxes]), Some(DType::INT32));
    let counts = output(&data, sizes.map(|[batch, ..]| [batch, PrimExpr::dim(1)]), Some(DType::INT32));
    Ok(tuple((*sigma > 0.0).then_some(boxes).into_iter().chain([kept, counts])))
}

fn multibox(site: Site) -> Typed<Type> {
    let (scores, four) = (site.tensor(0)?, PrimExpr::dim(4));
    let (classes, offsets, anchors) = (site.sizes::<3>(0)?, site.sizes::<2>(1)?, site.sizes::<3>(2)?);
    site.common_dtype(scores.dtype, site.tensor(1)?.dtype)?;
    site.common_dtype(scores.dtype, site.tensor(2)?.dtype)?;
    if matches!(site.attr("variances")?, Some(Attr::List(variances)) if variances.len() != 4) {
        return Err(site.error(Rule::InvalidArgument, "needs four `variances`"));
    }
    if let Some([batch, values]) = &offsets {
        site.divisible("the offsets", values, &four)?;
        if let Some([wanted, _, count]) = &classes {
            site.agree("the batch sizes", wanted, batch)?;
            site.agree("the offsets and four for each anchor", values, &(count.clone() * 4))?;
        }
    }
    if let Some(anchors) = &anchors {
        let count = classes.as_ref().map_or(&anchors[1], |[.., count]| count);
        site.all_agree(
            "the anchors' sizes and (1, anchors, 4)",
            anchors,
            &[PrimExpr::dim(1), count.clone(), four.clone()],
        )?;
    }
    let boxes = classes.clone().map(|[batch, _, count]| [batch, count, four]);
    Ok(tuple([output(&scores, boxes, scores.dtype), output(&scores, classes, scores.dtype)]))
}

fn regions(site: Site, layouts: &[&str]) -> Typed<Type> {
    let (data, regions) = (site.ranked(0, 4)?, site.sizes::<2>(1)?);
    let (layout, pooled) = (site.choice("layout", layouts)?, site.ints("pooled_size")?);
    if let Some([_, values]) = &regions {
        site.agree("a region's length and that of an image index with four corners", values, &PrimExpr::dim(5))?;
    }
    let shape = match (data.dims(), regions, &pooled[..]) {
        (Some(dims), Some([count, _]), &[height, width]) => {
            let mut sizes = vec![count, PrimExpr::dim(height), PrimExpr::dim(width)];
            let channels = if layout == "NCHW" { 1 } else { 3 };
            sizes.insert(channels, dims[channels].clone());
            Shape::from_iter(sizes)
        }
        _ => Shape::Rank(4),
    };
    Ok(data.with_shape(shape).into())
}
