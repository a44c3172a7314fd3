//! Compiles expressions. A vector is compiled one lane at a time.

use super::{Compiler, Word};
use crate::interp::{Fault, FaultKind};
use crate::ir::{BinOp, Class, DType, PrimExpr, PrimKind};
use crate::tensor::{self, Scalar};

pub fn supported(dtype: DType) -> Result<(), Fault> {
    match dtype.class {
        Class::Unknown => Err(Fault::unsupported("with a value that comes from Python")),
        _ if dtype.lanes > 0 && tensor::is_supported(dtype.settled().element()) => Ok(()),
        _ => Err(Fault::unsupported(format!("with {dtype} values"))),
    }
}

pub fn is_wide_unsigned(dtype: DType) -> bool {
    (dtype.class, dtype.bits) == (Class::UInt, 64)
}

pub fn unary(operand: Word, apply: impl Fn(u64) -> u64 + 'static) -> Word {
    Word::code(move |machine| Ok(apply(operand.get(machine)?)))
}

pub fn pair(left: Word, right: Word, apply: impl Fn(u64, u64) -> Result<u64, Fault> + 'static) -> Word {
    Word::code(move |machine| apply(left.get(machine)?, right.get(machine)?))
}

pub fn floats(left: Word, right: Word, apply: impl Fn(f64, f64) -> f64 + 'static) -> Word {
    pair(left, right, move |a, b| Ok(apply(f64::from_bits(a), f64::from_bits(b)).to_bits()))
}

impl Compiler<'_> {
    pub(super) fn word(&mut self, expr: &PrimExpr) -> Result<Word, Fault> {
        self.lane(expr, 0)
    }

    pub(super) fn words(&mut self, exprs: &[PrimExpr]) -> Result<Vec<Word>, Fault> {
        exprs.iter().map(|expr| self.word(expr)).collect()
    }

    /// One lane of an expression, converted to the element type of `dtype`.
    pub(super) fn typed(&mut self, expr: &PrimExpr, dtype: DType, lane: usize) -> Result<Word, Fault> {
        let (word, from, to) = (self.lane(expr, lane)?, expr.dtype().element(), dtype.element());
        if from == to {
            return Ok(word);
        }
        supported(from).and(supported(to))?;
        Ok(Word::code(move |machine| convert(word.get(machine)?, from, to)))
    }

    /// A scalar is the same in every lane.
    pub(super) fn lane(&mut self, expr: &PrimExpr, lane: usize) -> Result<Word, Fault> {
        let (dtype, lane) = (expr.dtype().element(), if expr.dtype().is_scalar() { 0 } else { lane });
        let is_call = matches!(expr.kind(), Some(PrimKind::Call(..) | PrimKind::Intrinsic(..) | PrimKind::Opaque(_)));
        if dtype != DType::HANDLE && !is_call {
            supported(expr.dtype())?;
        }
        let mut constant = |value: Scalar| Ok(Word::Slot(self.slot(value.to(dtype).to_word())));
        let node = match expr {
            PrimExpr::Int(value, _) => return constant(Scalar::Int(*value)),
            PrimExpr::Float(value, _) => return constant(Scalar::Float(*value)),
            PrimExpr::Var(var) => {
                let first = self.vars.get(var).filter(|_| lane < var.dtype().lanes as usize);
                let missing = || Fault::unsupported(format!("with `{}`, which has no value", var.name));
                return first.map(|first| Word::Slot(first + lane)).ok_or_else(missing);
            }
            PrimExpr::Node(node) => node,
        };
        match &node.kind {
            PrimKind::Host(_, Some(value)) => constant(Scalar::Int(*value)),
            PrimKind::Binary(op, left, right) => self.binary(*op, left, right, lane, node.origin),
            PrimKind::Not(inner) => Ok(unary(self.lane(inner, lane)?, |word| u64::from(word == 0))),
            PrimKind::Cast(inner) => self.typed(inner, dtype, lane),
            PrimKind::Load(buffer, indices) => {
                let access = self.access(buffer, indices, lane, node.origin)?;
                Ok(Word::code(move |machine| access.load(machine)))
            }
            PrimKind::Intrinsic(name, args) => self.intrinsic(name, args, dtype, lane),
            PrimKind::Call(name, args) => self.call(name, args),
            PrimKind::Data(buffer) if !self.repacked.contains(buffer) => {
                let view = self.view(buffer)?;
                Ok(Word::code(move |machine| Ok(machine.views[view].memory as u64)))
            }
            PrimKind::Data(buffer) => {
                Err(Fault::unsupported(format!("with the address of the strided `{}`", buffer.name)))
            }
            PrimKind::Host(text, None) => Err(Fault::unsupported(format!("with `{text}`, whose value is not known"))),
            PrimKind::Opaque(code) => Err(Fault::unsupported(format!("`{}`", code.text))),
            PrimKind::Str(_) | PrimKind::Object(_) => Err(Fault::unsupported("with a value that is no number")),
        }
    }

    fn binary(
        &mut self,
        op: BinOp,
        left: &PrimExpr,
        right: &PrimExpr,
        lane: usize,
        origin: crate::ir::Origin,
    ) -> Result<Word, Fault> {
        let dtype =
            if left.dtype() == DType::HOST_INT || right.dtype().is_float() { right } else { left }.dtype().element();
        let (left, right) = (self.typed(left, dtype, lane)?, self.typed(right, dtype, lane)?);
        let single = |value: f64| f64::from(value as f32);
        let by_zero = move || Fault::from(FaultKind::DivisionByZero).at(origin);
        Ok(match (op, dtype) {
            (BinOp::And | BinOp::Or, _) => {
                let decisive = u64::from(op == BinOp::Or);
                Word::code(
                    move |machine| if left.get(machine)? == decisive { Ok(decisive) } else { right.get(machine) },
                )
            }
            // The commonest cases get code of their own.
            (BinOp::Add, DType::FLOAT32) => floats(left, right, move |a, b| single(a + b)),
            (BinOp::Mul, DType::FLOAT32) => floats(left, right, move |a, b| single(a * b)),
            (BinOp::Add, DType::INT64) => pair(left, right, |a, b| Ok(a.wrapping_add(b))),
            (BinOp::Mul, DType::INT64) => pair(left, right, |a, b| Ok(a.wrapping_mul(b))),
            (BinOp::Eq, _) if !dtype.is_float() => pair(left, right, |a, b| Ok((a == b).into())),
            _ if dtype.is_float() && op.is_comparison() => {
                pair(left, right, move |a, b| Ok(op.compare(f64::from_bits(a), f64::from_bits(b)).into()))
            }
            (BinOp::FloorDiv | BinOp::FloorMod, _) if dtype.is_float() => floats(left, right, move |a, b| {
                let quotient = dtype.round(a / b).floor();
                if op == BinOp::FloorDiv { quotient } else { dtype.round(a - dtype.round(quotient * b)) }
            }),
            _ if dtype.is_float() => floats(left, right, move |a, b| dtype.round(op.on_floats(a, b))),
            _ if is_wide_unsigned(dtype) && !matches!(op, BinOp::Add | BinOp::Sub | BinOp::Mul) => {
                pair(left, right, move |a, b| match op {
                    BinOp::Div | BinOp::FloorDiv => a.checked_div(b).ok_or_else(by_zero),
                    BinOp::Mod | BinOp::FloorMod => a.checked_rem(b).ok_or_else(by_zero),
                    BinOp::Min => Ok(a.min(b)),
                    BinOp::Max => Ok(a.max(b)),
                    _ => Ok(op.compare(a, b).into()),
                })
            }
            _ => {
                pair(
                    left,
                    right,
                    move |a, b| Ok(dtype.wrap(op.on_ints(a as i64, b as i64).ok_or_else(by_zero)?) as u64),
                )
            }
        })
    }
}

fn convert(word: u64, from: DType, to: DType) -> Result<u64, Fault> {
    match Scalar::from_word(word, from) {
        Scalar::Int(_) if is_wide_unsigned(from) && to == DType::FLOAT32 => Ok(f64::from(word as f32).to_bits()),
        Scalar::Int(_) if is_wide_unsigned(from) && to.is_float() => Ok(to.round(word as f64).to_bits()),
        Scalar::Float(value) if to.is_integer() => {
            let size = 2f64.powi(to.bits.into());
            let range = if to.class == Class::UInt { 0.0..size } else { -size / 2.0..size / 2.0 };
            match range.contains(&value.trunc()) {
                true => Ok(value as i128 as u64),
                false => {
                    Err(FaultKind::Undefined(format!("{value} is converted to {to}, which cannot hold it")).into())
                }
            }
        }
        value => Ok(value.to(to).to_word()),
    }
}
