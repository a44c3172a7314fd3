//! Compiles expressions. A vector is compiled one lane at a time.

use super::index::{fits, is_index};
use super::{Compiled, Compiler};
use crate::interp::Fault;
use crate::interp::kernel::code::Expr;
use crate::interp::kernel::compile::index::Atom;
use crate::interp::kernel::operation::Operation;
use crate::ir::{BinOp, Class, DType, Origin, PrimExpr, PrimKind};
use crate::tensor::{self, Scalar};

pub fn supported(dtype: DType) -> Compiled<()> {
    match dtype.class {
        Class::Unknown => Err(Fault::unsupported("with a value that comes from Python")),
        _ if dtype.lanes > 0 && tensor::is_supported(dtype.settled().element()) => Ok(()),
        _ => Err(Fault::unsupported(format!("with {dtype} values"))),
    }
}

impl Compiler<'_> {
    pub(super) fn scalar(&mut self, expr: &PrimExpr) -> Compiled<Expr> {
        self.lane(expr, 0)
    }

    pub(super) fn scalars(&mut self, exprs: &[PrimExpr]) -> Compiled<Vec<Expr>> {
        exprs.iter().map(|expr| self.scalar(expr)).collect()
    }

    /// The type in which one lane of an expression is held.
    pub(super) fn held(&self, expr: &PrimExpr) -> DType {
        self.mode.held(expr.dtype().element())
    }

    /// One lane of an expression, converted to the element type of `dtype`.
    pub(super) fn typed(&mut self, expr: &PrimExpr, dtype: DType, lane: usize) -> Compiled<Expr> {
        let value = self.lane(expr, lane)?;
        let from = self.held(expr);
        let to = self.mode.held(dtype.element());
        let is_widened = from.class == Class::Int && from.bits <= to.bits;
        let keeps_value = is_widened || (is_index(from) && self.bounds(&value).is_some_and(|own| fits(own, to)));
        if from == to || (is_index(to) && keeps_value) {
            return Ok(value);
        }
        supported(from).and(supported(to))?;
        Ok(self.apply(Operation::conversion(from, to), vec![value]))
    }

    /// A scalar is the same in every lane.
    pub(super) fn lane(&mut self, expr: &PrimExpr, lane: usize) -> Compiled<Expr> {
        let dtype = self.held(expr);
        let lane = if expr.dtype().is_scalar() { 0 } else { lane };
        let is_call = matches!(expr.kind(), Some(PrimKind::Call(..) | PrimKind::Intrinsic(..) | PrimKind::Opaque(_)));
        if dtype != DType::HANDLE && !is_call {
            supported(expr.dtype())?;
        }
        let constant = |value: Scalar| Ok(Expr::Word(value.to(expr.dtype().element()).to_word()));
        let node = match expr {
            PrimExpr::Int(value, _) => return constant(Scalar::Int(*value)),
            PrimExpr::Float(value, _) => return constant(Scalar::Float(*value)),
            PrimExpr::Var(var) => {
                let atom = self.vars.get(var).and_then(|lanes| lanes.get(lane));
                return atom.map(|atom| Expr::from(*atom)).ok_or_else(|| Fault::no_value(var));
            }
            PrimExpr::Node(node) => node,
        };
        match &node.kind {
            PrimKind::Host(_, Some(value), _) => constant(Scalar::Int(*value)),
            PrimKind::Binary(BinOp::Add | BinOp::Sub | BinOp::Mul, ..) if is_index(dtype) => {
                self.sum(expr, dtype, lane)
            }
            PrimKind::Binary(op, left, right) => self.binary(*op, [left, right], lane, node.origin),
            PrimKind::Not(inner) => {
                let operands = vec![self.lane(inner, lane)?, Expr::Word(0)];
                Ok(self.apply(Operation::binary(BinOp::Eq, DType::INT64, node.origin), operands))
            }
            PrimKind::Cast(inner) => self.typed(inner, dtype, lane),
            PrimKind::Load(buffer, indices) => {
                Ok(Expr::Load(Box::new(self.read(buffer, indices, lane, node.origin)?)))
            }
            PrimKind::Intrinsic(name, args) => self.intrinsic(name, args, dtype, lane, node.origin),
            PrimKind::Call(name, args) => self.call(name, args),
            PrimKind::Data(buffer) => self.addressable_view(buffer).map(Expr::Data),
            PrimKind::Host(text, None, _) => {
                Err(Fault::unsupported(format!("with `{text}`, whose value is not known")))
            }
            PrimKind::Opaque(code) => Err(Fault::unsupported(format!("`{}`", code.text))),
            PrimKind::Str(_) | PrimKind::Object(_) => Err(Fault::unsupported("with a value that is no number")),
        }
    }

    fn binary(&mut self, op: BinOp, [left, right]: [&PrimExpr; 2], lane: usize, origin: Origin) -> Compiled<Expr> {
        let dtype = self.held(if left.dtype() == DType::HOST_INT || right.dtype().is_float() { right } else { left });
        let left = self.typed(left, dtype, lane)?;
        let right = self.typed(right, dtype, lane)?;
        let needs_no_work = self.is_ready(&right);
        Ok(match op {
            BinOp::And if !needs_no_work || left.as_int().is_some() => select([left, right, Expr::Word(0)], dtype),
            BinOp::Or if !needs_no_work || left.as_int().is_some() => select([left, Expr::Word(1), right], dtype),
            _ => self.apply(Operation::binary(op, dtype, origin), vec![left, right]),
        })
    }

    /// Whether a value is a constant, or is worked out ahead.
    fn is_ready(&self, value: &Expr) -> bool {
        match Atom::of(value) {
            Some(Atom::Slot(slot)) => !self.slots[slot].is_pinned,
            other => other.is_some(),
        }
    }
}

pub fn select([condition, then, otherwise]: [Expr; 3], dtype: DType) -> Expr {
    match condition.as_int() {
        Some(0) => otherwise,
        Some(_) => then,
        None => Expr::Select(Box::new([condition, then, otherwise]), dtype),
    }
}
