//! Einstein summation.

use std::collections::BTreeMap;

use super::checks::shared_device;
use super::element::{Combiner, broadcast_indices, load};
use super::record::{AttrKind, Op, attr, tensors};
use super::{Kernel, Site, TypeError, Typed};
use crate::diagnostic::Rule;
use crate::ir::{PrimExpr, Shape, TensorType, Type, Why};

pub const OPS: &[Op] = &[Op::new(
    "einsum",
    "Sums products of elements as an equation such as `ij,jk->ik` says.",
    &[tensors("operands"), attr("subscripts", AttrKind::Str)],
    einsum,
)
.computed(compute_einsum)];

/// Stands for `...` once the equation is read.
const REST: char = '*';

fn einsum(site: Site) -> Typed<Type> {
    let operands = site.tensors(0)?;
    let (dtype, vdevice) = (operands[0].dtype, shared_device(&operands));
    let mut shapes = Vec::new();
    for operand in &operands {
        site.identical_dtype(dtype, operand.dtype)?;
        match operand.dims() {
            Some(dims) => shapes.push(&dims[..]),
            // TVM gives the result this operand's rank, whatever the equation says.
            None => return Ok(TensorType { shape: Shape::ranked(operand.rank()), dtype, vdevice }.into()),
        }
    }
    let equation = read_equation(site, &shapes)?;
    Ok(TensorType { shape: Shape::from_iter(equation.dims(&equation.output)), dtype, vdevice }.into())
}

struct Equation {
    inputs: Vec<String>,
    output: String,
    /// One size for each letter, and any number for `...`.
    sizes: BTreeMap<char, Vec<PrimExpr>>,
}

impl Equation {
    fn dims(&self, labels: &str) -> Vec<PrimExpr> {
        labels.chars().filter_map(|label| self.sizes.get(&label)).flatten().cloned().collect()
    }
}

fn read_equation(site: Site, shapes: &[&[PrimExpr]]) -> Typed<Equation> {
    let invalid = |text: String| site.error(Rule::InvalidArgument, text);
    let equation = site.text("subscripts")?.replace(' ', "").replace("...", &REST.to_string());
    let (inputs, output) =
        equation.split_once("->").map_or((&equation[..], None), |(inputs, output)| (inputs, Some(output)));
    if inputs.split(',').count() != shapes.len() {
        return Err(invalid(format!(
            "has subscripts for {} operands, but is given {}",
            inputs.split(',').count(),
            shapes.len()
        )));
    }
    let mut sizes: BTreeMap<char, Vec<PrimExpr>> = BTreeMap::new();
    for (labels, dims) in inputs.split(',').zip(shapes) {
        let named = labels.chars().filter(|label| *label != REST).count();
        let spare = dims.len().checked_sub(named).filter(|spare| *spare == 0 || labels.contains(REST));
        let spare =
            spare.ok_or_else(|| invalid(format!("has {named} subscripts for a tensor of rank {}", dims.len())))?;
        let mut remaining = *dims;
        for label in labels.chars() {
            let split = remaining.split_at_checked(if label == REST { spare } else { 1 });
            let (own, rest) = split
                .filter(|_| label == REST || label.is_ascii_alphabetic())
                .ok_or_else(|| invalid(format!("cannot read the subscripts `{labels}`")))?;
            let known = sizes.entry(label).or_default();
            *known = site.broadcast(known, own)?.ok_or(TypeError::Unknown(Why::Unmodelled))?;
            remaining = rest;
        }
    }
    let implied = || sizes.keys().filter(|label| **label == REST || inputs.matches(**label).count() == 1).collect();
    let output: String = output.map_or_else(implied, String::from);
    if let Some(label) = output.chars().find(|label| *label != REST && !sizes.contains_key(label)) {
        return Err(invalid(format!("has no operand with the subscript `{label}`")));
    }
    Ok(Equation { inputs: inputs.split(',').map(String::from).collect(), output, sizes })
}

fn compute_einsum(kernel: &mut Kernel) -> Typed<()> {
    let (inputs, out) = (kernel.inputs.clone(), kernel.outputs[0].clone());
    let equation = read_equation(kernel.site, &inputs.iter().map(|input| input.dims()).collect::<Vec<_>>())?;
    let summed: String = equation.sizes.keys().filter(|label| !equation.output.contains(**label)).collect();
    kernel.reduce(&out, &equation.dims(&summed), Combiner::Sum, |at, inner| {
        let mut indices = at.iter().chain(inner).cloned();
        let count = |label: char| equation.sizes.get(&label).map_or(0, Vec::len);
        let by_label: BTreeMap<char, Vec<PrimExpr>> = (equation.output.chars().chain(summed.chars()))
            .map(|label| (label, indices.by_ref().take(count(label)).collect()))
            .collect();
        let element = |(input, labels): (&crate::ir::Buffer, &String)| {
            let spare = (input.dims().len() + 1).saturating_sub(labels.len());
            let own = labels.chars().flat_map(|label| {
                let all = &by_label[&label];
                &all[if label == REST { all.len() - spare } else { 0 }..]
            });
            load(input, broadcast_indices(input.dims(), &own.cloned().collect::<Vec<_>>()))
        };
        inputs
            .iter()
            .zip(&equation.inputs)
            .map(element)
            .fold(PrimExpr::constant(1, out.dtype), |product, factor| product * factor)
    });
    Ok(())
}
