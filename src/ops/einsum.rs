//! Einstein summation.

use std::collections::BTreeMap;

use super::checks::shared_device;
use super::record::{AttrKind, Op, attr, tensors};
use super::{Site, TypeError, Typed};
use crate::diagnostic::Rule;
use crate::ir::{Dims, PrimExpr, Shape, TensorType, Type, Why};

pub const OPS: &[Op] = &[Op::new(
    "einsum",
    "Sums products of elements as an equation such as `ij,jk->ik` says.",
    &[tensors("operands"), attr("subscripts", AttrKind::Str)],
    einsum,
)];

/// Stands for `...` once the equation is read.
const REST: char = '*';

fn einsum(site: Site) -> Typed<Type> {
    let operands = site.tensors(0)?;
    let (dtype, vdevice) = (operands[0].dtype, shared_device(&operands));
    let mut shapes = Vec::new();
    for operand in &operands {
        site.identical_dtype(dtype, operand.dtype)?;
        match operand.dims() {
            Some(dims) => shapes.push(dims),
            // TVM gives the result this operand's rank, whatever the equation says.
            None => return Ok(TensorType { shape: Shape::ranked(operand.rank()), dtype, vdevice }.into()),
        }
    }
    Ok(TensorType { shape: result_shape(site, &shapes)?, dtype, vdevice }.into())
}

fn result_shape(site: Site, shapes: &[&Dims]) -> Typed<Shape> {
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
        let mut remaining = &dims[..];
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
    let mut result = Vec::new();
    for label in
        output.map_or_else(implied, String::from).chars().filter(|label| *label != REST || sizes.contains_key(label))
    {
        result.extend_from_slice(
            sizes.get(&label).ok_or_else(|| invalid(format!("has no operand with the subscript `{label}`")))?,
        );
    }
    Ok(Shape::from_iter(result))
}
