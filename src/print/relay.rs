//! Prints types and scalars as Relay spells them.

use crate::ir::relax::Constant;
use crate::ir::{Class, DType, PrimExpr, Type};
use crate::ops::{Message, Part};
use crate::tensor::{Scalar, Tensor};

fn size(size: &PrimExpr) -> String {
    size.as_int().map_or("?".into(), |size| size.to_string())
}

fn listed(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

pub fn ty(own: &Type) -> String {
    match own {
        Type::Tensor(tensor) if let (Some(rank), Some(dtype)) = (tensor.rank(), tensor.dtype) => {
            let sizes = listed((0..rank).map(|axis| tensor.dims().map_or("?".into(), |dims| size(&dims[axis]))));
            if rank == 0 { dtype.to_string() } else { format!("Tensor[({sizes}), {dtype}]") }
        }
        Type::Tuple(fields) => {
            format!("({}{})", listed(fields.iter().map(ty)), if fields.len() == 1 { "," } else { "" })
        }
        Type::Func(function) => {
            format!("fn ({}) -> {}", listed(function.params.iter().flatten().map(ty)), ty(&function.ret))
        }
        _ => "?".into(),
    }
}

pub fn message(message: &Message) -> String {
    super::filled(message, |part| match part {
        Part::Sizes(dims) => format!("({})", listed(dims.iter().map(size))),
        Part::Type(part) => ty(part),
        Part::Size(part) => size(part),
    })
}

/// A literal that reads back as the same constant, if there is one.
pub fn scalar(constant: &Constant) -> Option<String> {
    let (dtype, tensor) = (constant.dtype, constant.shape.is_empty().then(|| Tensor::from_constant(constant))??);
    Some(match (tensor.elements().next()?, dtype.class) {
        (Scalar::Int(value), Class::Bool) => if value == 0 { "False" } else { "True" }.into(),
        (Scalar::Int(value), _) if dtype == DType::INT32 => value.to_string(),
        (Scalar::Int(value), Class::Int) if dtype.bits > 8 => format!("{value}i{}", dtype.bits),
        (Scalar::Float(value), Class::Float) if value.is_finite() => {
            let digits = if dtype.bits == 64 { format!("{value:?}") } else { format!("{:?}", value as f32) };
            format!(
                "{}f{}",
                digits.trim_end_matches(".0"),
                if dtype.bits == 32 { String::new() } else { dtype.bits.to_string() }
            )
        }
        _ => return None,
    })
}
