//! Fused attention, on tensors laid out as (batch, sequence, heads, head size).

use super::element::{Axes, Combiner, broadcast, compare, load, math, real};
use super::intrinsics;
use super::kernel::{UNCOVERED, require};
use super::nn::softmax;
use super::record::{AttrKind, Op, Param, attr, operand};
use super::{Kernel, Precision, Site, Typed};
use crate::ir::relax::{Call, Callee};
use crate::ir::{Attr, BinOp, DType, PrimExpr, Shape, Type};

const SCALE: Param = attr("scale", AttrKind::Any).optional();
const MASK: Param = attr("causal_mask", AttrKind::Str).optional();
const WINDOW: Param = attr("window_size", AttrKind::Int).optional();
const PARAMS: &[Param] =
    &[operand("query"), operand("key"), operand("value"), operand("bias").optional(), SCALE, MASK, WINDOW];

pub const OPS: &[Op] = &[
    Op::new("nn.attention", "softmax(query @ key * scale) @ value, for each head.", PARAMS, biased)
        .precision(Precision::Half)
        .computed(compute_attention)
        .prepared(name_by_bias),
    Op::new("nn.attention_bias", "Attention with a bias added before the softmax.", PARAMS, biased)
        .precision(Precision::Half)
        .computed(compute_attention)
        .prepared(name_by_bias),
    Op::new(
        "nn.attention_var_len",
        "Attention over sequences of different lengths, packed along one axis.",
        &[
            operand("queries"),
            operand("keys"),
            operand("values"),
            operand("seqstart_q"),
            operand("max_seqlen_q"),
            operand("seqstart_k").optional(),
            operand("max_seqlen_k").optional(),
            SCALE,
            MASK,
            WINDOW,
        ],
        attention,
    )
    .precision(Precision::Half)
    .prepared(|call| {
        // The keys are packed like the queries unless the call says otherwise.
        if (5..7).contains(&call.args.len()) {
            call.args.extend_from_within(call.args.len() - 2..5);
        }
        type_scale(call);
        Ok(())
    }),
];

fn type_scale(call: &mut Call) {
    if let Some(Attr::Float(scale)) = call.attrs.get("scale") {
        call.attrs.set("scale", Attr::Prim(PrimExpr::Float(*scale, DType::FLOAT32)));
    }
}

/// Either Python function gives either operator.
fn name_by_bias(call: &mut Call) -> Typed<()> {
    call.callee = Callee::Op(if call.args.len() > 3 { "nn.attention_bias" } else { "nn.attention" }.into());
    type_scale(call);
    Ok(())
}

fn attention(site: Site) -> Typed<Type> {
    let [batch, queries, heads, size] = site.known_sizes(0)?;
    let ([key_batch, keys, key_heads, key_size], [value_batch, values, value_heads, value_size]) =
        (site.known_sizes(1)?, site.known_sizes(2)?);
    (3..site.0.args.len()).try_for_each(|index| site.tensor(index).map(drop))?;
    for (other_batch, other_heads) in [(key_batch, key_heads), (value_batch, value_heads)] {
        site.agree("the batch sizes", &batch, &other_batch)?;
        site.divisible("the query's heads", &heads, &other_heads)?;
    }
    site.agree("the numbers of keys and of values", &keys, &values)?;
    site.agree("the head sizes of query and key", &size, &key_size)?;
    Ok(site.tensor(0)?.with_shape(Shape::from_iter([batch, queries, heads, value_size])).into())
}

fn biased(site: Site) -> Typed<Type> {
    let result = attention(site)?;
    if site.0.args.len() > 3 {
        let ([batch, queries, heads, _], [_, keys, _, _]) = (site.known_sizes(0)?, site.known_sizes(1)?);
        for (axis, (bias, scores)) in site.known_sizes::<4>(3)?.iter().zip([batch, heads, queries, keys]).enumerate() {
            if axis == 3 || !bias.is_one() {
                site.agree(format_args!("the sizes of bias and scores at axis {axis}"), bias, &scores)
                    .map_err(|error| error.at(3))?;
            }
        }
    }
    Ok(result)
}

fn compute_attention(kernel: &mut Kernel) -> Typed<()> {
    let (site, ([query, key, value], out), bias) = (kernel.site, kernel.buffers()?, kernel.inputs.get(3).cloned());
    let (dtype, [batch, queries, heads, size], [_, keys, ..]) =
        (out.dtype, site.known_sizes(0)?, site.known_sizes::<4>(1)?);
    require(dtype.is_float() && site.attr("window_size")?.is_none())?;
    let lead = match site.attr("causal_mask")?.map(|_| site.text("causal_mask")).transpose()? {
        None => None,
        Some("TopLeft") => Some(PrimExpr::dim(0)),
        Some("BottomRight") => Some(intrinsics::abs(queries.clone() - &keys)),
        Some(_) => return Err(UNCOVERED),
    };
    // Several heads of the query may share one of the keys or values.
    let shared = |head: &PrimExpr, of: &crate::ir::Buffer| match crate::arith::equal(&heads, &of.dims()[2]) {
        Some(true) => head.clone(),
        _ => head.clone().floor_div(heads.clone().floor_div(&of.dims()[2])),
    };
    let shape = [batch, heads.clone(), queries, keys.clone()];
    let products = kernel.scratch("products", &shape, dtype);
    kernel.reduce(&products, std::slice::from_ref(&size), Combiner::Sum, |at, inner| {
        let [batch, head, row, column] = [0, 1, 2, 3].map(|axis| at[axis].clone());
        let other = load(&key, [batch.clone(), column, shared(&head, &key), inner[0].clone()]);
        load(&query, [batch, row, head, inner[0].clone()]) * other
    });
    let scale = site.optional_float("scale")?;
    let scores = kernel.stage("scores", &shape, dtype, |at| {
        let mut score = match scale {
            Some(scale) => load(&products, at) * real(scale, dtype),
            None => load(&products, at) / math("sqrt", size.cast(dtype)),
        };
        score = bias.iter().fold(score, |score, bias| (score + broadcast(bias, at)).cast(dtype));
        lead.into_iter().fold(score, |score, lead| {
            PrimExpr::select(compare(&at[3], BinOp::Le, at[2].clone() + lead), score, Combiner::Max.identity(dtype))
        })
    });
    let axes = Axes::new(&shape, &[3]);
    let weight = softmax(kernel, &scores, &axes);
    let weights = kernel.stage("weights", &shape, dtype, weight);
    kernel.reduce(&out, &[keys], Combiner::Sum, |at, inner| {
        let [batch, row, head, column] = [0, 1, 2, 3].map(|axis| at[axis].clone());
        let other = load(&value, [batch.clone(), inner[0].clone(), shared(&head, &value), column]);
        load(&weights, [batch, head, row, inner[0].clone()]) * other
    });
    Ok(())
}
