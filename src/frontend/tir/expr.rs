//! Scalar and vector expressions, and the operators on them.

use crate::arith;
use crate::diagnostic::Rule;
use crate::frontend::args::{Arg, Args, Place, given};
use crate::frontend::lowerer::{Lowerer, Mode};
use crate::frontend::python::scalar_operator;
use crate::frontend::value::{Eval, Value};
use crate::ir::relax::Expr;
use crate::ir::walk::any_prim;
use crate::ir::{BinOp, Class, DType, OperandError, PrimExpr, PrimKind, Type, Why};
use crate::ops::intrinsics;
use crate::syntax::ast::{BinaryOp, UnaryOp};

/// Whether the dtype of an expression, lanes included, does not rest on anything unknown.
pub(super) fn is_certain(value: &PrimExpr) -> bool {
    !any_prim(value, |part| matches!(part.dtype().class, Class::Unknown | Class::HostInt))
}

/// TVM simplifies the extent of a loop or a slice. That is done here where it makes the extent shorter, as with the
/// sizes that a factory fills in. Otherwise the author's spelling stays.
pub(super) fn shortened(extent: PrimExpr) -> PrimExpr {
    if arith::size(&extent) < 2 || extent.has_unknown_part() {
        return extent;
    }
    let simple = arith::simplify(&extent);
    if arith::size(&simple) < arith::size(&extent) && simple.dtype() == extent.dtype() { simple } else { extent }
}

/// The lanes of a vector of this length: a constant, or a multiple of `T.vscale()`.
pub(super) fn lanes(count: &PrimExpr) -> Option<i16> {
    let is_scale = |part: &PrimExpr| matches!(part.kind(), Some(PrimKind::Intrinsic(name, _)) if name == "vscale");
    let positive = |part: &PrimExpr| i16::try_from(part.as_int()?).ok().filter(|count| *count > 0);
    match count.as_binary() {
        Some((BinOp::Mul, scale, factor) | (BinOp::Mul, factor, scale)) if is_scale(scale) => Some(-positive(factor)?),
        _ => positive(count),
    }
}

impl Lowerer<'_> {
    pub(super) fn built(&self, value: PrimExpr, at: Place) -> Value {
        Value::Prim(if value.kind().is_some() { value.at(self.origin(at)) } else { value })
    }

    /// A value as a scalar expression. One that is unknown is carried along as its text.
    pub fn scalar(&mut self, arg: &Arg) -> Eval<PrimExpr> {
        match &arg.value {
            Value::Prim(value) => Ok(value.clone()),
            Value::Int(value) => Ok(PrimExpr::literal(*value)),
            Value::Float(value) if value.is_finite() && value.abs() > f32::MAX.into() => {
                Ok(PrimExpr::Float(*value, DType::FLOAT64))
            }
            Value::Float(value) => Ok(PrimExpr::Float(*value, DType::FLOAT32)),
            Value::Bool(value) => Ok(PrimExpr::bool(*value)),
            Value::Buffer(buffer) if buffer.is_scalar => Ok(PrimExpr::load(buffer, [0.into()])),
            Value::Region(region, written) => self.load_region(region, *written, arg.at),
            Value::Meta(inner) => self.scalar(&Arg::new((**inner).clone(), arg.at)),
            Value::Unknown(Why::Reported) => Err(Why::Reported),
            Value::Unknown(why) if self.mode == Mode::Host => Err(*why),
            Value::Relax(value) if value.ty().unknown().is_some() || matches!(value.ty(), Type::Prim(_)) => {
                Ok(self.unknown_scalar(arg.at))
            }
            other if other.unknown().is_some() => Ok(self.unknown_scalar(arg.at)),
            other => Err(self.expected("a scalar", other, arg.at)),
        }
    }

    /// A scalar in any case, for a condition whose body must still be lowered.
    pub fn lenient_scalar(&mut self, arg: &Arg) -> PrimExpr {
        self.scalar(arg).unwrap_or_else(|_| self.unknown_scalar(arg.at))
    }

    /// Reports a condition that is a number.
    pub(super) fn require_bool(&mut self, condition: &PrimExpr, at: Place) -> Eval<()> {
        if condition.dtype().is_bool() || !self.is_recent() || !is_certain(condition) {
            return Ok(());
        }
        Err(self.report(Rule::DtypeMismatch, at, format!("expected a bool, but this is {}", condition.dtype())))
    }

    /// Reports operands of a node that promotes nothing, if they differ.
    fn require_same(&mut self, left: &PrimExpr, right: &PrimExpr, at: Place) -> Eval<()> {
        if left.dtype() == right.dtype() || !self.is_recent() || !is_certain(left) || !is_certain(right) {
            return Ok(());
        }
        let message =
            format!("this needs two values of one dtype, but is given {} and {}", left.dtype(), right.dtype());
        Err(self.report(Rule::DtypeMismatch, at, message))
    }

    /// `n = T.int64()`, which names a size again if a signature has introduced it.
    pub fn declare_size(&mut self, dtype: DType) -> Value {
        let known = self.targets.front().and_then(|name| self.scopes.get(name)).map(|(_, entry)| entry.value.clone());
        let var = match known {
            Some(Value::Prim(PrimExpr::Var(var))) if self.is_signature_size(&var) => {
                self.targets.pop_front();
                self.declared.push(var.clone());
                var
            }
            _ => {
                let var = self.declare(Type::Prim(dtype));
                self.relax.declared_sizes.push(var.clone());
                var
            }
        };
        Value::of_var(&var)
    }

    fn is_signature_size(&self, var: &crate::ir::Var) -> bool {
        let mentions = |param: &crate::ir::tir::Param| matches!(param, crate::ir::tir::Param::Buffer { buffer, handle: None } if buffer.dims().iter().any(|dim| crate::ir::walk::uses_var(dim, |used| used == var)));
        self.mode == Mode::Relax || self.tir.params.iter().any(mentions)
    }

    /// `T.int64(8)`, `T.float32(x)` or `T.int32()`.
    pub fn construct_scalar(&mut self, dtype: DType, args: &Args) -> Eval<Value> {
        let (_, [value, is_size]) = self.bind_args(args, [], ["expr", "is_size_var"])?;
        is_size.into_iter().for_each(|removed| self.removed_keyword(removed));
        match given(value) {
            Some(value) => self.convert(value, dtype, args.call),
            None => Ok(self.declare_size(dtype)),
        }
    }

    pub fn convert(&mut self, value: &Arg, dtype: DType, at: Place) -> Eval<Value> {
        let fits = match value.value {
            Value::Int(number) if dtype.is_integer() && dtype.bits > 1 => {
                dtype.wrap(number) == number && (number >= 0 || dtype.class == Class::Int)
            }
            Value::Float(number) if dtype == DType::FLOAT16 => {
                !number.is_finite() || number.abs() <= half::f16::MAX.into()
            }
            _ => true,
        };
        if !fits && self.is_recent() {
            return Err(self.report(Rule::LiteralRange, value.at, format!("this value does not fit in {dtype}")));
        }
        let scalar = match &value.value {
            Value::Int(number) if dtype.class == Class::Int && dtype.is_scalar() => PrimExpr::Int(*number, dtype),
            Value::Float(number) => PrimExpr::Float(*number, DType::FLOAT64).cast(dtype),
            Value::Str(text) => PrimExpr::Float(text.parse().map_err(|_| Why::Unmodelled)?, DType::FLOAT64).cast(dtype),
            _ => self.scalar(value)?.cast(dtype),
        };
        Ok(self.built(scalar, at))
    }

    pub(super) fn extreme(&mut self, args: &Args, largest: bool) -> Eval<Value> {
        let ([dtype], _) = self.bind_args(args, ["dtype"], ["span"])?;
        let dtype = self.dtype(dtype)?;
        let float = |max: f64| PrimExpr::Float(if largest { max } else { -max }, dtype);
        let int = |max: i64, min: i64| PrimExpr::Int(if largest { max } else { min }, dtype);
        Ok(Value::Prim(match (dtype.class, dtype.bits) {
            (Class::Float, 16) => float(half::f16::MAX.into()),
            (Class::Float, 32) | (Class::BFloat, _) => float(f32::MAX.into()),
            (Class::Float, 64) => float(f64::MAX),
            (Class::Int, bits @ ..=64) => int(i64::MAX >> (64 - bits), i64::MIN >> (64 - bits)),
            (Class::UInt, bits @ ..64) => int(i64::MAX >> (63 - bits), 0),
            _ => return Err(Why::Unmodelled),
        }))
    }

    fn operand_error(&mut self, error: OperandError, dtypes: [DType; 2], at: Place) -> Why {
        match error {
            OperandError::DivisionByZero => self.report(Rule::InvalidArgument, at, "this divides by zero"),
            OperandError::Lanes => self.report(
                Rule::LaneMismatch,
                at,
                format!("vectors of {} and {} differ in length", dtypes[0], dtypes[1]),
            ),
            OperandError::NotNumbers => Why::Unmodelled,
        }
    }

    pub fn combine(&mut self, op: BinOp, left: PrimExpr, right: PrimExpr, at: Place) -> Eval<Value> {
        let dtypes = [left.dtype(), right.dtype()];
        if matches!(op, BinOp::FloorDiv | BinOp::FloorMod)
            && self.is_recent()
            && dtypes.iter().any(|dtype| dtype.is_float())
        {
            return Err(self.report(Rule::DtypeMismatch, at, "floor division and its remainder need integers"));
        }
        let value = PrimExpr::checked(op, left, right).map_err(|error| self.operand_error(error, dtypes, at))?;
        Ok(self.built(value, at))
    }

    pub(super) fn operator_call(&mut self, op: BinOp, folds: bool, args: &Args) -> Eval<Value> {
        let ([left, right], _) = self.bind_args(args, ["a", "b"], ["span", "dtype"])?;
        let (left, right) = (self.scalar(left), self.scalar(right)?);
        if folds {
            self.combine(op, left?, right, args.call)
        } else {
            let left = left?;
            if !op.is_comparison() {
                self.require_same(&left, &right, args.call)?;
            }
            Ok(self.built(PrimExpr::raw(op, left, right), args.call))
        }
    }

    pub fn scalar_unary(&mut self, op: UnaryOp, operand: &Arg, at: Place) -> Eval<Value> {
        let value = self.scalar(operand)?;
        let dtype = value.dtype();
        let result = match op {
            UnaryOp::Plus => value,
            UnaryOp::Minus => value * PrimExpr::constant(-1, dtype),
            UnaryOp::Not => self.require_bool(&value, operand.at).map(|()| !value)?,
            UnaryOp::Invert => PrimExpr::intrinsic("bitwise_not", [value], dtype),
        };
        Ok(self.built(result, at))
    }

    pub fn scalar_binary(&mut self, op: BinaryOp, left: &Arg, right: &Arg, at: Place) -> Eval<Value> {
        if op == BinaryOp::MatMul {
            return Err(Why::Unmodelled);
        }
        let (a, b) = (self.scalar(left), self.scalar(right)?);
        let a = a?;
        let dtypes = [a.dtype(), b.dtype()];
        let is_python = |dtype: &DType| *dtype == DType::HOST_INT || dtype.is_unknown();
        let is_literal = |arg: &Arg| matches!(arg.value, Value::Int(_) | Value::Float(_) | Value::Bool(_));
        let in_python = (is_literal(left) || is_python(&dtypes[0])) && (is_literal(right) || is_python(&dtypes[1]));
        match scalar_operator(op) {
            // Python's own division and truth values are not the IR's.
            Some(BinOp::Div | BinOp::And | BinOp::Or) | None if in_python => Err(Why::Host),
            Some(BinOp::Div) if dtypes.iter().all(|dtype| dtype.is_integer()) => Err(self.report(
                Rule::DtypeMismatch,
                at,
                "`/` on integers is ambiguous; write `//`, or `T.truncdiv` to round towards zero",
            )),
            Some(logical @ (BinOp::And | BinOp::Or)) if dtypes.iter().all(|dtype| dtype.is_scalar()) => {
                self.require_bool(&a, left.at).and(self.require_bool(&b, right.at))?;
                Ok(self.built(PrimExpr::raw(logical, a, b), at))
            }
            Some(BinOp::And) => self.scalar_binary(BinaryOp::BitAnd, left, right, at),
            Some(BinOp::Or) => self.scalar_binary(BinaryOp::BitOr, left, right, at),
            // A Python number takes the type of what it is compared with, and nothing is folded.
            Some(compare) if compare.is_comparison() => {
                let is_equality =
                    matches!(compare, BinOp::Eq | BinOp::Ne) && !self.in_python() && self.cx.dialect.strict;
                if is_equality
                    && !is_literal(left)
                    && !is_literal(right)
                    && dtypes[0].is_float() != dtypes[1].is_float()
                {
                    self.require_same(&a, &b, at)?;
                }
                let adapt = |value: PrimExpr, arg: &Arg, other: DType| {
                    if is_literal(arg) && (other.is_float() || !value.dtype().is_float()) {
                        value.coerce(other)
                    } else {
                        value
                    }
                };
                let (a, b, _) = PrimExpr::matched(adapt(a, left, dtypes[1]), adapt(b, right, dtypes[0]))
                    .map_err(|error| self.operand_error(error, dtypes, at))?;
                // Python's own operator folds constants, which TVM's parser does not.
                let folded = PrimExpr::folded(compare, &a, &b).filter(|_| self.in_python());
                Ok(self.built(folded.unwrap_or_else(|| PrimExpr::raw(compare, a, b)), at))
            }
            None if op == BinaryOp::Pow && self.is_recent() && is_certain(&a) && is_certain(&b) => {
                Err(self.report(Rule::TypeMismatch, at, "`**` does not work on IR values; use `T.pow`"))
            }
            Some(arithmetic) => self.combine(arithmetic, a, b, at),
            None => {
                let known = intrinsics::BIT_OPERATORS
                    .iter()
                    .find(|(known, _)| *known == op)
                    .and_then(|(_, name)| intrinsics::lookup(name))
                    .ok_or(Why::Unmodelled)?;
                self.known_call(known, vec![a, b], &[left, right], at)
            }
        }
    }

    /// `T.Select`, `T.if_then_else`, or Python's conditional on an IR condition.
    pub fn choice(&mut self, name: &str, condition: &Arg, then: &Arg, otherwise: &Arg, at: Place) -> Eval<Value> {
        let place = condition.at;
        let [condition, then, otherwise] = [condition, then, otherwise].map(|part| match part.value {
            Value::Region(..) => self.scalar(part),
            _ => self.operand(part),
        });
        let (condition, then, otherwise) = (condition?, then?, otherwise?);
        self.require_bool(&condition, place)?;
        if name == "Select" {
            self.require_same(&then, &otherwise, at)?;
        }
        let dtypes = [then.dtype(), otherwise.dtype()];
        let (then, otherwise, dtype) =
            PrimExpr::matched(then, otherwise).map_err(|error| self.operand_error(error, dtypes, at))?;
        Ok(match condition.as_int() {
            Some(_) if name == "if_then_else" => Value::Prim(PrimExpr::if_then_else(condition, then, otherwise)),
            _ => self.built(PrimExpr::intrinsic(name, [condition, then, otherwise], dtype.settled()), at),
        })
    }

    /// A call from one kernel to another.
    pub fn kernel_call(&mut self, callee: &Expr, args: &Args) -> Eval<Value> {
        let Expr::Global(global) = callee else { return Err(Why::Unmodelled) };
        let operands = self.variadic(args, "*values")?.iter().map(|arg| self.operand(arg)).collect::<Eval<_>>()?;
        let dtype = match &global.ty {
            Type::Func(function) if let Type::Prim(dtype) = function.ret => dtype,
            Type::Func(function) if function.ret.is_void() => DType::VOID,
            _ => DType::UNKNOWN,
        };
        Ok(self.built(PrimExpr::new(PrimKind::Call(global.name.clone(), operands), dtype), args.call))
    }
}
