//! Compiles calls to the functions under `T`.

use super::expr::{floats, is_wide_unsigned, pair, supported, unary};
use super::{Compiler, Word};
use crate::interp::{Fault, FaultKind};
use crate::ir::{Attr, DType, PrimExpr};
use crate::ops::intrinsics::{self, Meaning};
use crate::tensor::Scalar;

fn listed(list: &PrimExpr) -> Option<Vec<PrimExpr>> {
    let Attr::List(items) = list.as_object()? else { return None };
    items
        .iter()
        .map(|item| if let Attr::Prim(item) = item { Some(item.clone()) } else { item.as_int().map(Into::into) })
        .collect()
}

/// The vector that holds a lane of several laid end to end, and the lane in it.
fn lane_among(vectors: &[PrimExpr], mut lane: usize) -> Option<(&PrimExpr, usize)> {
    for vector in vectors {
        match lane.checked_sub(vector.dtype().lanes.try_into().ok()?) {
            Some(rest) => lane = rest,
            None => return Some((vector, lane)),
        }
    }
    None
}

impl Compiler<'_> {
    pub(super) fn intrinsic(
        &mut self,
        name: &str,
        args: &[PrimExpr],
        dtype: DType,
        lane: usize,
    ) -> Result<Word, Fault> {
        let unsupported = || Fault::unsupported(format!("`T.{name}`"));
        let (float, width) = (f64::from_bits, |value: &PrimExpr| u32::from(value.dtype().bits));
        Ok(match (name, args) {
            ("if_then_else" | "Select", [condition, then, otherwise]) => {
                let condition = self.lane(condition, lane)?;
                let (then, otherwise) = (self.typed(then, dtype, lane)?, self.typed(otherwise, dtype, lane)?);
                Word::code(move |machine| if condition.get(machine)? != 0 { &then } else { &otherwise }.get(machine))
            }
            ("likely" | "assume" | "ignore_loop_partition" | "Broadcast", [value, ..]) | ("vectorlow", [_, value]) => {
                self.lane(value, lane)?
            }
            ("vectorhigh", [_, vector]) => {
                self.lane(vector, lane + usize::from(vector.dtype().lanes.unsigned_abs()) / 2)?
            }
            ("vectorcombine", [_, vectors @ ..]) => {
                let (vector, lane) = lane_among(vectors, lane).ok_or_else(unsupported)?;
                self.lane(vector, lane)?
            }
            ("Shuffle", [vectors, indices]) => {
                let vectors = listed(vectors).ok_or_else(unsupported)?;
                let picked = || {
                    lane_among(
                        &vectors,
                        listed(indices)?.get(lane)?.as_int().and_then(|index| usize::try_from(index).ok())?,
                    )
                };
                let (vector, lane) = picked().ok_or_else(unsupported)?;
                self.lane(vector, lane)?
            }
            ("Ramp", [base, stride, _]) if dtype.is_integer() => {
                pair(self.word(base)?, self.word(stride)?, move |base, stride| {
                    Ok(dtype.wrap(base.wrapping_add(stride.wrapping_mul(lane as u64)) as i64) as u64)
                })
            }
            ("Let", [body, PrimExpr::Var(var), value]) => {
                let (bind, body) = (self.assign(var, value)?, self.lane(body, lane)?);
                Word::code(move |machine| bind(machine).and_then(|_| body.get(machine)))
            }
            ("elem_offset", [buffer]) if let Some(Attr::Buffer(buffer)) = buffer.as_object() => {
                let view = self.view(buffer)?;
                Word::code(move |machine| Ok(machine.views[view].offset as u64))
            }
            ("reinterpret", [_, value]) if width(value) == u32::from(dtype.bits) => {
                let from = value.dtype().element();
                supported(from).and(supported(dtype))?;
                unary(self.lane(value, lane)?, move |word| {
                    Scalar::from_bits(Scalar::from_word(word, from).to_bits(from), dtype).to_word()
                })
            }
            ("isnan", [value]) if value.dtype().is_float() => {
                unary(self.lane(value, lane)?, move |x| float(x).is_nan().into())
            }
            ("popcount" | "clz", [value]) if value.dtype().is_integer() => {
                let (unused, counts_ones) = (64u32.saturating_sub(width(value)), name == "popcount");
                unary(self.lane(value, lane)?, move |word| match counts_ones {
                    true => (word << unused).count_ones().into(),
                    false => (word << unused).leading_zeros().min(64 - unused).into(),
                })
            }
            ("fma", [x, y, z]) if dtype.is_float() => {
                let [x, y, z] = [self.typed(x, dtype, lane)?, self.typed(y, dtype, lane)?, self.typed(z, dtype, lane)?];
                Word::code(move |machine| {
                    let [x, y, z] = [x.get(machine)?, y.get(machine)?, z.get(machine)?].map(float);
                    Ok(dtype.round(x.mul_add(y, z)).to_bits())
                })
            }
            ("ldexp", [x, y]) if dtype.is_float() => {
                let (x, y) = (self.lane(x, lane)?, self.typed(y, DType::FLOAT64, lane)?);
                floats(x, y, move |x, y| dtype.round(x * y.exp2()))
            }
            ("bitwise_not", [value]) if dtype.is_bool() => unary(self.lane(value, lane)?, |word| word ^ 1),
            _ => match (intrinsics::lookup(name).ok_or_else(unsupported)?.meaning, args) {
                (Meaning::Float(apply), [x]) if dtype.is_float() => {
                    unary(self.lane(x, lane)?, move |x| dtype.round(apply(float(x))).to_bits())
                }
                (Meaning::Floats(apply), [x, y]) if dtype.is_float() => {
                    floats(self.typed(x, dtype, lane)?, self.typed(y, dtype, lane)?, move |x, y| {
                        dtype.round(apply(x, y))
                    })
                }
                (Meaning::Int(apply), [x]) if !dtype.is_float() => {
                    unary(self.lane(x, lane)?, move |x| dtype.wrap(apply(x as i64)) as u64)
                }
                (Meaning::Ints(apply), [x, y]) if !dtype.is_float() => {
                    let is_logical = name == "shift_right" && is_wide_unsigned(dtype);
                    pair(self.lane(x, lane)?, self.lane(y, lane)?, move |x, y| match apply(x as i64, y as i64, dtype) {
                        Some(_) if is_logical => Ok(x >> y),
                        Some(result) => Ok(dtype.wrap(result) as u64),
                        None => Err(FaultKind::Undefined(format!("{dtype} is shifted by {} bits", y as i64)).into()),
                    })
                }
                _ => return Err(unsupported()),
            },
        })
    }
}
