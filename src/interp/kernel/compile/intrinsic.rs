//! Compiles calls to the functions under `T`, but for those by which threads work together.

use super::expr::{select, supported};
use super::{Compiled, Compiler};
use crate::interp::kernel::code::{Expr, Kind};
use crate::interp::kernel::hashes;
use crate::interp::kernel::operation::{Operation, is_wide_unsigned};
use crate::interp::{Concurrency, Fault, FaultKind};
use crate::ir::{Attr, BinOp, DType, Origin, PrimExpr, PrimKind};
use crate::ops::intrinsics::{self, Meaning};
use crate::tensor::Scalar;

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

pub fn not_implemented(name: &str) -> Fault {
    Fault::unsupported(format!("`T.{name}`"))
}

impl Compiler<'_> {
    /// `dtype` is that in which a lane of the result is held.
    pub(super) fn intrinsic(
        &mut self,
        name: &str,
        args: &[PrimExpr],
        dtype: DType,
        lane: usize,
        origin: Origin,
    ) -> Compiled<Expr> {
        let unsupported = || not_implemented(name);
        match (name, args) {
            ("if_then_else" | "Select", [condition, then, otherwise]) => {
                let condition = self.lane(condition, lane)?;
                Ok(select([condition, self.typed(then, dtype, lane)?, self.typed(otherwise, dtype, lane)?], dtype))
            }
            // Inputs that break what the author has vouched for refute nothing.
            ("assume", [condition]) if self.mode.concurrency == Concurrency::Checked => {
                let fail = vec![Kind::Fail("`T.assume` does not hold".into()).into()];
                let check = Kind::If(self.lane(condition, lane)?, Vec::new(), fail);
                Ok(Expr::After(vec![check.into()], Box::new(Expr::Word(1))))
            }
            ("likely" | "assume" | "ignore_loop_partition" | "tvm_thread_invariant" | "Broadcast", [value, ..])
            | ("vectorlow", [_, value]) => self.lane(value, lane),
            ("vectorhigh", [_, vector]) => {
                self.lane(vector, lane + usize::from(vector.dtype().lanes.unsigned_abs()) / 2)
            }
            ("vectorcombine", [_, vectors @ ..]) => {
                let (vector, lane) = lane_among(vectors, lane).ok_or_else(unsupported)?;
                self.lane(vector, lane)
            }
            ("Shuffle", [vectors, indices]) => {
                let vectors = vectors.as_list().ok_or_else(unsupported)?;
                let picked = || lane_among(&vectors, indices.as_list()?.get(lane)?.as_int()?.try_into().ok()?);
                let (vector, lane) = picked().ok_or_else(unsupported)?;
                self.lane(vector, lane)
            }
            ("Ramp", [base, stride, _]) if dtype.is_integer() => {
                let [base, stride] = [base, stride].map(|part| part.clone().cast(dtype));
                self.scalar(&(base + stride * PrimExpr::Int(lane as i64, dtype)))
            }
            ("Let", [body, PrimExpr::Var(var), value]) => {
                let mut binds = Vec::new();
                self.assign(var, value, &mut binds)?;
                let body = self.lane(body, lane)?;
                Ok(if binds.is_empty() { body } else { Expr::After(binds, Box::new(body)) })
            }
            ("elem_offset", [buffer]) if let Some(Attr::Buffer(buffer)) = buffer.as_object() => {
                self.view(buffer).map(Expr::ElemOffset)
            }
            ("address_of", [element]) if let Some(PrimKind::Load(buffer, indices)) = element.kind() => {
                self.addressable_view(buffer)?;
                Ok(Expr::AddressOf(Box::new(self.place(buffer, indices, 0, origin)?)))
            }
            ("reinterpret", [_, pointer]) if dtype == DType::HANDLE && pointer.dtype() == dtype => self.scalar(pointer),
            ("handle_add_byte_offset" | "ptr_byte_offset", [pointer, bytes, ..]) => self.advance(pointer, bytes, 1),
            ("tvm_access_ptr", [element, pointer, offset, ..]) => {
                self.advance(pointer, offset, element.dtype().bytes())
            }
            _ => match self.function_of(name, args, dtype) {
                Some((operation, operands)) => {
                    let typed = |(arg, dtype): (&PrimExpr, DType)| self.typed(arg, dtype, lane);
                    let operands = operands.into_iter().map(typed).collect::<Compiled<_>>()?;
                    Ok(self.apply(operation, operands))
                }
                None => self.collective(name, args, lane, origin),
            },
        }
    }

    /// A pointer that is some elements of `size` bytes further on.
    fn advance(&mut self, pointer: &PrimExpr, count: &PrimExpr, size: usize) -> Compiled<Expr> {
        self.require_declared_floats("with an offset in bytes")?;
        let bytes = count.clone().cast(DType::INT64) * PrimExpr::dim(size as i64);
        let operands = vec![self.scalar(pointer)?, self.scalar(&bytes)?];
        Ok(self.apply(Operation::binary(BinOp::Add, DType::INT64, Origin::none()), operands))
    }

    /// What a function of numbers computes, and its operands with the types that it takes them in.
    fn function_of<'e>(
        &self,
        name: &str,
        args: &'e [PrimExpr],
        dtype: DType,
    ) -> Option<(Operation, Vec<(&'e PrimExpr, DType)>)> {
        let as_given = |args: &'e [PrimExpr]| args.iter().map(|arg| (arg, arg.dtype())).collect();
        let as_result = || args.iter().map(|arg| (arg, dtype)).collect();
        Some(match (name, args) {
            ("reinterpret", [_, value]) if self.held(value).bits == dtype.bits => {
                let from = self.held(value);
                supported(from).and(supported(dtype)).ok()?;
                let bits = move |word| Scalar::from_word(word, from).to_bits(from);
                let operation = Operation::total(dtype, move |x, _, _| Scalar::from_bits(bits(x), dtype).to_word());
                (operation, as_given(&args[1..]))
            }
            _ if let Some(operation) = hashes::operation(name) => (operation, as_result()),
            ("isnan", [value]) if value.dtype().is_float() => {
                (Operation::total(dtype, |x, _, _| f64::from_bits(x).is_nan().into()), as_given(args))
            }
            ("popcount" | "clz", [value]) if value.dtype().is_integer() => {
                let unused = 64u32.saturating_sub(value.dtype().bits.into());
                let operation = match name {
                    "clz" => {
                        Operation::total(dtype, move |x, _, _| (x << unused).leading_zeros().min(64 - unused).into())
                    }
                    _ => Operation::total(dtype, move |x, _, _| (x << unused).count_ones().into()),
                };
                (operation, as_given(args))
            }
            ("fma", [_, _, _]) if dtype.is_float() => (Operation::on_floats(dtype, f64::mul_add), as_result()),
            ("ldexp", [x, y]) if dtype.is_float() => {
                (Operation::on_floats(dtype, |x, y, _| x * y.exp2()), vec![(x, dtype), (y, DType::FLOAT64)])
            }
            ("bitwise_not", [_]) if dtype.is_bool() => (Operation::total(dtype, |x, _, _| x ^ 1), as_given(args)),
            _ => match (intrinsics::lookup(name)?.meaning, args) {
                (Meaning::Float(apply), [_]) if dtype.is_float() => {
                    (Operation::on_floats(dtype, move |x, _, _| apply(x)), as_given(args))
                }
                (Meaning::Floats(apply), [_, _]) if dtype.is_float() => {
                    (Operation::on_floats(dtype, move |x, y, _| apply(x, y)), as_result())
                }
                (Meaning::Int(apply), [_]) if !dtype.is_float() => {
                    (Operation::total(dtype, move |x, _, _| dtype.wrap(apply(x as i64)) as u64), as_given(args))
                }
                (Meaning::Ints(apply), [_, _]) if !dtype.is_float() => {
                    let is_logical = name == "shift_right" && is_wide_unsigned(dtype);
                    let operation = Operation::partial(dtype, move |x, y, _| match apply(x as i64, y as i64, dtype) {
                        Some(_) if is_logical => Ok(x >> y),
                        Some(result) => Ok(dtype.wrap(result) as u64),
                        None => Err(FaultKind::Undefined(format!("{dtype} is shifted by {} bits", y as i64)).into()),
                    });
                    (operation, as_given(args))
                }
                _ => return None,
            },
        })
    }
}
