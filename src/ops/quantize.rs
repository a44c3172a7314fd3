//! Conversion between floats and scaled integers.

use super::element::{limits, load, math};
use super::kernel::require;
use super::record::{Op, Param, dtype, int, operand};
use super::site::swap_attrs;
use super::{Kernel, Site, Typed};
use crate::diagnostic::Rule;
use crate::ir::relax::Call;
use crate::ir::{DType, PrimExpr, TensorType, Type};

const fn params(out_dtype: &'static str) -> [Param; 5] {
    [operand("data"), operand("scale"), operand("zero_point"), int("axis", -1), dtype("out_dtype", out_dtype)]
}

pub const OPS: &[Op] = &[
    Op::new("quantize", "round(data / scale) + zero_point, limited to the output's range.", &params("int8"), |site| {
        convert(site, is_real, is_quantized)
    })
    .computed(|kernel| {
        compute(kernel, |x, scale, zero, dtype| {
            let scaled = x / scale;
            saturated(if dtype.is_float() { scaled } else { math("round", scaled) } + zero, dtype)
        })
    })
    .prepared(in_printed_order),
    Op::new("dequantize", "(data - zero_point) * scale.", &params("float32"), |site| {
        convert(site, |dtype| is_quantized(dtype) || is_real(dtype) || dtype == DType::INT32, is_real)
    })
    .computed(|kernel| {
        compute(kernel, |x, scale, zero, dtype| {
            let wide = if x.dtype().is_float() { DType::FLOAT32 } else { DType::INT32 };
            let value = (x.cast(wide) - zero) * scale.cast(DType::FLOAT32);
            if dtype == DType::FLOAT32 { value } else { saturated(value, dtype) }
        })
    })
    .prepared(in_printed_order),
];

fn in_printed_order(call: &mut Call) -> Typed<()> {
    swap_attrs(call, "axis", "out_dtype");
    Ok(())
}

fn is_real(dtype: DType) -> bool {
    matches!(dtype, DType::FLOAT16 | DType::FLOAT32)
}

fn is_quantized(dtype: DType) -> bool {
    dtype.is_integer() && matches!(dtype.bits, 8 | 16) || dtype.is_float() && dtype.bits == 8
}

fn convert(site: Site, takes: fn(DType) -> bool, gives: fn(DType) -> bool) -> Typed<Type> {
    let dtype = site.dtype("out_dtype")?;
    if let Some(dtype) = dtype.filter(|dtype| !gives(*dtype)) {
        return Err(site.error(Rule::DtypeMismatch, format!("cannot give {dtype}")));
    }
    let tensors @ [data, ..] = &[site.tensor(0)?, site.tensor(1)?, site.tensor(2)?];
    let result = |dtype| Ok(TensorType::clone(data).with_dtype(dtype).into());
    if tensors.iter().any(|tensor| tensor.dtype.is_none()) {
        return result(None);
    }
    if let Some(dtype) = data.dtype.filter(|dtype| !takes(*dtype)) {
        return Err(site.error(Rule::DtypeMismatch, format!("cannot take {dtype}")).at(0));
    }
    site.tensor_of(1, "a float16 or float32", is_real)?;
    site.tensor_of(2, "a float16 or 8 to 32 bit integer", |dtype| {
        dtype == DType::FLOAT16 || dtype.is_integer() && matches!(dtype.bits, 8 | 16 | 32)
    })?;
    let axis = if data.rank() == Some(0) { None } else { site.axis_of("axis", data)? };
    for (index, tensor) in tensors.iter().enumerate().skip(1) {
        if let Some(sizes) = tensor.dims().filter(|sizes| !sizes.iter().all(PrimExpr::is_one))
            && let Some(dims) = data.dims()
        {
            let channels = axis.map_or(PrimExpr::dim(1), |axis| dims[axis].clone());
            site.must_agree("this operand's length and the size at `axis`", sizes, &[channels])
                .map_err(|error| error.at(index))?;
        }
    }
    result(dtype)
}

fn saturated(value: PrimExpr, dtype: DType) -> PrimExpr {
    let [lowest, highest] = limits(dtype);
    // A 16-bit limit is not exact in float16.
    let value = if dtype.is_integer() && dtype.bits > 8 { value.cast(DType::FLOAT32) } else { value };
    value.min(highest).max(lowest)
}

/// `element` is given the data, its scale, its zero point and the result's dtype.
fn compute(kernel: &mut Kernel, element: fn(PrimExpr, PrimExpr, PrimExpr, DType) -> PrimExpr) -> Typed<()> {
    let ([data, scale, zero], out) = kernel.buffers()?;
    require(crate::tensor::is_supported(out.dtype))?;
    let axis = if data.dims().is_empty() { 0 } else { kernel.axis("axis")? };
    kernel.finish(|at| {
        let [scale, zero] = [scale, zero].map(|parameter| match parameter.dims().iter().all(PrimExpr::is_one) {
            true => load(&parameter, vec![PrimExpr::dim(0); parameter.dims().len()]),
            false => load(&parameter, &at[axis..=axis]),
        });
        element(load(&data, at), scale, zero, out.dtype)
    })
}
