//! Fused attention, on tensors laid out as (batch, sequence, heads, head size).

use super::record::{AttrKind, Op, Param, attr, operand};
use super::{Site, Typed};
use crate::ir::relax::{Call, Callee};
use crate::ir::{Attr, DType, PrimExpr, Shape, Type};

const SCALE: Param = attr("scale", AttrKind::Any).optional();
const MASK: Param = attr("causal_mask", AttrKind::Str).optional();
const WINDOW: Param = attr("window_size", AttrKind::Int).optional();
const PARAMS: &[Param] =
    &[operand("query"), operand("key"), operand("value"), operand("bias").optional(), SCALE, MASK, WINDOW];

pub const OPS: &[Op] = &[
    Op::new("nn.attention", "softmax(query @ key * scale) @ value, for each head.", PARAMS, biased)
        .prepared(name_by_bias),
    Op::new("nn.attention_bias", "Attention with a bias added before the softmax.", PARAMS, biased)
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
