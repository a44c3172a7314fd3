//! Loss functions.

use super::element::{Axes, Combiner, compare, load, load_index};
use super::kernel::{require, require_averageable};
use super::record::{Op, Param, int, operand, text};
use super::{Kernel, Site, Typed};
use crate::diagnostic::Rule;
use crate::ir::{BinOp, DType, PrimExpr, Shape, TensorType, Type};

const WEIGHTS: Param = operand("weights").optional();
const REDUCTION: Param = text("reduction", "mean");
const IGNORE_INDEX: Param = int("ignore_index", -100);

pub const OPS: &[Op] = &[
    Op::new(
        "nn.cross_entropy_with_logits",
        "The negated sum of labels times log-probabilities, averaged over the batch.",
        &[operand("predictions"), operand("labels")],
        cross_entropy,
    )
    .computed(compute_cross_entropy),
    Op::new(
        "nn.nll_loss",
        "The negated log-probability of each target class, weighted and reduced.",
        &[operand("predictions"), operand("targets"), WEIGHTS, REDUCTION, IGNORE_INDEX],
        nll_loss,
    )
    .computed(compute_nll_loss),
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

fn all_axes(dims: &[PrimExpr]) -> Axes {
    Axes::new(dims, &(0..dims.len()).collect::<Vec<_>>())
}

fn compute_cross_entropy(kernel: &mut Kernel) -> Typed<()> {
    let ([predictions, labels], out) = kernel.buffers()?;
    require_averageable(out.dtype)?;
    let axes = all_axes(predictions.dims());
    let total = kernel.fold("total", &axes, out.dtype, Combiner::Sum, |at| load(&predictions, at) * load(&labels, at));
    let batch = if let [batch, _, ..] = predictions.dims() { batch.clone() } else { PrimExpr::dim(1) };
    kernel.finish(|_| load(&total, []) * PrimExpr::constant(-1, out.dtype) / batch)
}

fn compute_nll_loss(kernel: &mut Kernel) -> Typed<()> {
    let (site, ([predictions, targets], out), weights) =
        (kernel.site, kernel.buffers()?, kernel.inputs.get(2).cloned());
    require(targets.dims().len() + 1 == predictions.dims().len())?;
    let (ignored, number) = (site.int("ignore_index")?, |value| PrimExpr::constant(value, out.dtype));
    let weighted = |at: &[PrimExpr], value: PrimExpr| {
        let class = load_index(&targets, at);
        let weight = weights.as_ref().map_or(number(1), |weights| load(weights, std::slice::from_ref(&class)));
        PrimExpr::if_then_else(compare(class, BinOp::Ne, PrimExpr::dim(ignored)), value * weight, number(0))
    };
    let loss = |at: &[PrimExpr]| {
        let (batch, rest) = at.split_at(at.len().min(1));
        weighted(at, load(&predictions, [batch, &[load_index(&targets, at)], rest].concat()) * number(-1))
    };
    match site.text("reduction")? {
        "none" => kernel.fill(&out, loss),
        "sum" => kernel.reduce(&out, targets.dims(), Combiner::Sum, |_, at| loss(at)),
        _ => {
            let axes = all_axes(targets.dims());
            let total = kernel.fold("total", &axes, out.dtype, Combiner::Sum, loss);
            let weight = kernel.fold("weight", &axes, out.dtype, Combiner::Sum, |at| weighted(at, number(1)));
            kernel.fill(&out, |_| load(&total, []) / load(&weight, []));
        }
    }
    Ok(())
}
