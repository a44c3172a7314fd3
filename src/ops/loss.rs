//! Loss functions.

use super::record::{Op, Param, int, operand, text};
use super::{Site, Typed};
use crate::diagnostic::Rule;
use crate::ir::{DType, Shape, TensorType, Type};

const WEIGHTS: Param = operand("weights").optional();
const REDUCTION: Param = text("reduction", "mean");
const IGNORE_INDEX: Param = int("ignore_index", -100);

pub const OPS: &[Op] = &[
    Op::new(
        "nn.cross_entropy_with_logits",
        "The negated sum of labels times log-probabilities, averaged over the batch.",
        &[operand("predictions"), operand("labels")],
        cross_entropy,
    ),
    Op::new(
        "nn.nll_loss",
        "The negated log-probability of each target class, weighted and reduced.",
        &[operand("predictions"), operand("targets"), WEIGHTS, REDUCTION, IGNORE_INDEX],
        nll_loss,
    ),
    Op::new(
        "grad.nll_loss_backward",
        "The gradient of `nll_loss` with respect to its predictions.",
        &[operand("output_grad"), operand("predictions"), operand("targets"), WEIGHTS, REDUCTION, IGNORE_INDEX],
        |site| site.ty(1),
    ),
];

/// A scalar in the dtype and on the device of both.
fn scalar_of(site: Site, left: &TensorType, right: &TensorType) -> Typed<TensorType> {
    let (dtype, vdevice) = (site.operand_dtype(left.dtype, right.dtype)?, site.common_device(left, right)?);
    Ok(TensorType { shape: Shape::from_iter([]), dtype, vdevice })
}

fn cross_entropy(site: Site) -> Typed<Type> {
    let tensors = [site.tensor(0)?, site.tensor(1)?];
    site.common_rank(&tensors)?;
    if let [Some(predictions), Some(labels)] = tensors.each_ref().map(|tensor| tensor.shape.known_dims()) {
        site.all_agree("the sizes of predictions and labels", predictions, labels)?;
    }
    scalar_of(site, &tensors[0], &tensors[1]).map(Type::from)
}

fn nll_loss(site: Site) -> Typed<Type> {
    let reduction = site.choice("reduction", &["none", "sum", "mean"])?;
    let (predictions, targets) = (site.at_least_ranked(0, 1)?, site.tensor_of(1, "an integer", DType::is_integer)?);
    let weights = (site.0.args.len() > 2).then(|| site.ranked(2, 1)).transpose()?;
    let loss = scalar_of(site, &predictions, weights.as_ref().unwrap_or(&predictions))?;
    let rank = predictions.rank().map(|rank| rank - 1);
    let known = predictions.shape.known_dims();
    // Without sizes, TVM does not tell one sample from a batch of them.
    let least = usize::from(known.is_none() || targets.shape.known_dims().is_none());
    if let Some((wanted, found)) =
        rank.zip(targets.rank()).filter(|(wanted, found)| least.max(*wanted) != least.max(*found))
    {
        return Err(site
            .error(Rule::ShapeMismatch, format!("needs targets of rank {wanted}, but these have {found}"))
            .at(1));
    }
    let mut samples = known.map(|dims| dims.to_vec());
    if let Some(samples) = &mut samples {
        let classes = samples.remove(usize::from(samples.len() > 1));
        let sizes = |tensor: &TensorType| tensor.shape.known_dims().cloned().unwrap_or_default();
        site.all_agree("the sizes of predictions and targets", samples, &sizes(&targets))?;
        site.all_agree(
            "the numbers of classes and of weights",
            &[classes],
            &weights.as_deref().map(sizes).unwrap_or_default(),
        )?;
    }
    let each = samples.filter(|_| predictions.dims().is_some()).map_or(Shape::ranked(rank), Shape::from_iter);
    Ok(if reduction == "none" { loss.with_shape(each) } else { loss }.into())
}
