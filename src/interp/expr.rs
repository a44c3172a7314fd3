//! Compiles scalar expressions.

use super::Compiler;
use super::machine::{Code, Fault, FaultKind, Machine};
use crate::ir::{BinOp, Buffer, Class, DType, PrimExpr, PrimKind};
use crate::ops::intrinsics::{self, Meaning};
use crate::tensor::{self, Scalar};

impl Compiler {
    pub(super) fn expr(&mut self, expr: &PrimExpr) -> Result<Code<u64>, Fault> {
        let (dtype, origin) = (expr.dtype(), self.origin);
        let unsupported = self.fault(FaultKind::Unsupported);
        if !tensor::is_supported(dtype) {
            return Err(unsupported);
        }
        let constant = |value: Scalar| -> Code<u64> {
            let word = value.to(dtype).to_word();
            Box::new(move |_| Ok(word))
        };
        let node = match expr {
            PrimExpr::Int(value, _) => return Ok(constant(Scalar::Int(*value))),
            PrimExpr::Float(value, _) => return Ok(constant(Scalar::Float(*value))),
            PrimExpr::Var(var) => {
                let slot = *self.vars.get(var).ok_or(unsupported)?;
                return Ok(Box::new(move |machine| Ok(machine.vars[slot])));
            }
            PrimExpr::Node(node) => node,
        };
        match &node.kind {
            PrimKind::Binary(op, left, right) => self.binary(*op, left, right),
            PrimKind::Not(inner) => self.unary(inner, |word| Some(u64::from(word == 0))),
            PrimKind::Cast(inner) => {
                let from = inner.dtype();
                self.unary(inner, move |word| convert(word, from, dtype))
            }
            PrimKind::Load(buffer, indices) => {
                let (slot, position) = self.element(buffer, indices)?;
                Ok(Box::new(move |machine| {
                    let position = position(machine)?;
                    let memory = &machine.buffers[slot];
                    if memory.is_written[position] {
                        Ok(memory.words[position])
                    } else {
                        Err(Fault::new(FaultKind::Uninitialised, origin))
                    }
                }))
            }
            PrimKind::Intrinsic(name, args) => self.intrinsic(name, args, dtype),
            _ => Err(unsupported),
        }
    }

    /// The buffer's slot, and the code that gives the element's position in it.
    #[allow(clippy::type_complexity, reason = "an alias cannot name the closure, and boxing it slows every access")]
    pub(super) fn element(
        &mut self,
        buffer: &Buffer,
        indices: &[PrimExpr],
    ) -> Result<(usize, impl Fn(&mut Machine) -> Result<usize, Fault> + use<>), Fault> {
        let slot = *self
            .buffers
            .get(buffer)
            .filter(|_| indices.len() == buffer.dims().len())
            .ok_or(self.fault(FaultKind::Unsupported))?;
        let (indices, origin) =
            (indices.iter().map(|index| self.expr(index)).collect::<Result<Vec<_>, _>>()?, self.origin);
        Ok((slot, move |machine: &mut Machine| {
            indices.iter().enumerate().try_fold(0, |position, (axis, index)| {
                let (index, size) = (index(machine)?, machine.buffers[slot].shape[axis]);
                if index < size as u64 {
                    Ok(position * size + index as usize)
                } else {
                    Err(Fault::new(FaultKind::OutOfBounds, origin))
                }
            })
        }))
    }

    fn unary(&mut self, operand: &PrimExpr, apply: impl Fn(u64) -> Option<u64> + 'static) -> Result<Code<u64>, Fault> {
        let (operand, origin) = (self.expr(operand)?, self.origin);
        Ok(Box::new(move |machine| apply(operand(machine)?).ok_or_else(|| Fault::new(FaultKind::Undefined, origin))))
    }

    fn pair(
        &mut self,
        left: &PrimExpr,
        right: &PrimExpr,
        apply: impl Fn(u64, u64) -> Option<u64> + 'static,
    ) -> Result<Code<u64>, Fault> {
        if left.dtype().is_float() != right.dtype().is_float() {
            return Err(self.fault(FaultKind::Unsupported));
        }
        let (left, right, origin) = (self.expr(left)?, self.expr(right)?, self.origin);
        Ok(Box::new(move |machine| {
            apply(left(machine)?, right(machine)?).ok_or_else(|| Fault::new(FaultKind::Undefined, origin))
        }))
    }

    fn binary(&mut self, op: BinOp, left: &PrimExpr, right: &PrimExpr) -> Result<Code<u64>, Fault> {
        let (dtype, float) = (left.dtype(), f64::from_bits);
        match op {
            BinOp::And | BinOp::Or => {
                let (left, right, decisive) = (self.expr(left)?, self.expr(right)?, u64::from(op == BinOp::Or));
                Ok(Box::new(move |machine| if left(machine)? == decisive { Ok(decisive) } else { right(machine) }))
            }
            _ if dtype.is_float() && op.is_comparison() => {
                self.pair(left, right, move |a, b| Some(op.compare(float(a), float(b)).into()))
            }
            BinOp::FloorDiv | BinOp::FloorMod if dtype.is_float() => self.pair(left, right, move |a, b| {
                let quotient = dtype.round(float(a) / float(b)).floor();
                Some(
                    dtype
                        .round(if op == BinOp::FloorDiv {
                            quotient
                        } else {
                            float(a) - dtype.round(quotient * float(b))
                        })
                        .to_bits(),
                )
            }),
            _ if dtype.is_float() => {
                self.pair(left, right, move |a, b| Some(dtype.round(op.on_floats(float(a), float(b))).to_bits()))
            }
            _ if is_wide_unsigned(dtype) && !matches!(op, BinOp::Add | BinOp::Sub | BinOp::Mul) => {
                self.pair(left, right, move |a, b| match op {
                    BinOp::Div | BinOp::FloorDiv => a.checked_div(b),
                    BinOp::Mod | BinOp::FloorMod => a.checked_rem(b),
                    BinOp::Min => Some(a.min(b)),
                    BinOp::Max => Some(a.max(b)),
                    _ => Some(op.compare(a, b).into()),
                })
            }
            _ => self.pair(left, right, move |a, b| Some(dtype.wrap(op.on_ints(a as i64, b as i64)?) as u64)),
        }
    }

    fn intrinsic(&mut self, name: &str, args: &[PrimExpr], dtype: DType) -> Result<Code<u64>, Fault> {
        let float = f64::from_bits;
        match (name, intrinsics::lookup(name).map(|known| known.meaning), args) {
            ("if_then_else" | "Select", _, [condition, then, otherwise]) => {
                let [condition, then, otherwise] = [self.expr(condition)?, self.expr(then)?, self.expr(otherwise)?];
                Ok(Box::new(move |machine| if condition(machine)? != 0 { then(machine) } else { otherwise(machine) }))
            }
            ("likely", _, [inner]) => self.expr(inner),
            ("bitwise_not", _, [inner]) if dtype.is_bool() => self.unary(inner, |word| Some(word ^ 1)),
            ("shift_right", _, [value, amount]) if is_wide_unsigned(dtype) => {
                self.pair(value, amount, |a, b| a.checked_shr(b.try_into().ok()?))
            }
            (_, Some(Meaning::Float(apply)), [x]) if dtype.is_float() => {
                self.unary(x, move |x| Some(dtype.round(apply(float(x))).to_bits()))
            }
            (_, Some(Meaning::Floats(apply)), [x, y]) if dtype.is_float() => {
                self.pair(x, y, move |x, y| Some(dtype.round(apply(float(x), float(y))).to_bits()))
            }
            (_, Some(Meaning::Int(apply)), [x]) if !dtype.is_float() => {
                self.unary(x, move |x| Some(dtype.wrap(apply(x as i64)) as u64))
            }
            (_, Some(Meaning::Ints(apply)), [x, y]) if !dtype.is_float() => {
                self.pair(x, y, move |x, y| Some(dtype.wrap(apply(x as i64, y as i64, dtype)?) as u64))
            }
            _ => Err(self.fault(FaultKind::Unsupported)),
        }
    }
}

fn is_wide_unsigned(dtype: DType) -> bool {
    (dtype.class, dtype.bits) == (Class::UInt, 64)
}

/// `None` for a float that the integer type cannot hold, which compiled code may turn into anything.
fn convert(word: u64, from: DType, to: DType) -> Option<u64> {
    match Scalar::from_word(word, from) {
        Scalar::Int(_) if is_wide_unsigned(from) && to.is_float() => Some(to.round(word as f64).to_bits()),
        Scalar::Float(value) if to.is_integer() => {
            let whole = value as i64;
            (whole as f64 == value.trunc() && to.wrap(whole) == whole && (whole >= 0 || to.class == Class::Int))
                .then_some(whole as u64)
        }
        value => Some(value.to(to).to_word()),
    }
}
