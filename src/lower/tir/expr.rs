//! Scalar expressions: operators, constructors and intrinsics.

use smol_str::SmolStr;

use crate::diagnostic::Rule;
use crate::ir::relax::Expr;
use crate::ir::{BinOp, Class, DType, OperandError, PrimExpr, PrimKind, Type, Why};
use crate::lower::args::{Arg, Args, Place, given};
use crate::lower::lowerer::{Lowerer, Mode};
use crate::lower::python::scalar_operator;
use crate::lower::value::{Builtin, Eval, Value};
use crate::ops::intrinsics;
use crate::syntax::ast::{BinaryOp, UnaryOp};

/// Constructors that build the node as it is, then functions that promote and fold.
macro_rules! operators {
    ($($node:ident $name:literal)*; $($folded:ident $function:literal)*) => {
        [
            $(Builtin::new($name, |lowerer, args| lowerer.operator_call(BinOp::$node, false, args)),)*
            $(Builtin::new($function, |lowerer, args| lowerer.operator_call(BinOp::$folded, true, args)),)*
        ]
    };
}

pub const OPERATORS: &[Builtin] = &operators! {
    Add "Add"  Sub "Sub"  Mul "Mul"  Div "Div"  Mod "Mod"  FloorDiv "FloorDiv"  FloorMod "FloorMod"  Min "Min"  Max "Max"
    Eq "EQ"  Ne "NE"  Lt "LT"  Le "LE"  Gt "GT"  Ge "GE"  And "And"  Or "Or";
    Min "min"  Max "max"  FloorDiv "floordiv"  FloorMod "floormod"  Div "truncdiv"  Mod "truncmod"
};

pub const BUILTINS: &[Builtin] = &[
    Builtin::new("Not", |lowerer, args| {
        let ([value], _) = lowerer.bind_args(args, ["a"], ["span"])?;
        lowerer.scalar_unary(UnaryOp::Not, value, args.call)
    }),
    Builtin::new("Cast", |lowerer, args| {
        let ([dtype, value], _) = lowerer.bind_args(args, ["dtype", "value"], ["span"])?;
        let (dtype, value) = (lowerer.dtype(dtype), lowerer.scalar(value)?);
        Ok(lowerer.built(PrimExpr::new(PrimKind::Cast(value), dtype?), args.call))
    }),
    Builtin::new("cast", |lowerer, args| {
        let ([value, dtype], _) = lowerer.bind_args(args, ["value", "dtype"], ["span"])?;
        let value = lowerer.scalar(value)?.cast(lowerer.dtype(dtype)?);
        Ok(lowerer.built(value, args.call))
    }),
    Builtin::new("Select", |lowerer, args| {
        let ([condition, then, otherwise], _) =
            lowerer.bind_args(args, ["condition", "true_value", "false_value"], ["span"])?;
        lowerer.choice("Select", condition, then, otherwise, args.call)
    }),
    Builtin::new("if_then_else", |lowerer, args| {
        let ([condition, then, otherwise], _) = lowerer.bind_args(args, ["cond", "t", "f"], ["span", "dtype"])?;
        lowerer.choice("if_then_else", condition, then, otherwise, args.call)
    }),
    Builtin::new("Ramp", ramp),
    Builtin::new("ramp", ramp),
    Builtin::new("Broadcast", broadcast),
    Builtin::new("broadcast", broadcast),
    Builtin::new("abs", |lowerer, args| {
        let ([value], _) = lowerer.bind_args(args, ["x"], ["span", "dtype"])?;
        let value = intrinsics::abs(lowerer.scalar(value)?);
        Ok(lowerer.built(value, args.call))
    }),
    Builtin::new("ceildiv", |lowerer, args| {
        let ([left, right], _) = lowerer.bind_args(args, ["lhs", "rhs"], ["span"])?;
        let value = lowerer.scalar(left)?.ceil_div(lowerer.scalar(right)?);
        Ok(lowerer.built(value, args.call))
    }),
    Builtin::new("min_value", |lowerer, args| lowerer.extreme(args, false)),
    Builtin::new("max_value", |lowerer, args| lowerer.extreme(args, true)),
    Builtin::new("var", |lowerer, args| {
        let ([dtype], _) = lowerer.bind_args(args, ["dtype"], ["name"])?;
        let dtype = lowerer.dtype(dtype)?;
        Ok(lowerer.declare_size(dtype))
    }),
];

fn vector(lowerer: &mut Lowerer, name: &str, parts: &[&Arg], at: Place) -> Eval<Value> {
    let parts = parts.iter().map(|part| lowerer.scalar(part)).collect::<Eval<Vec<_>>>()?;
    let lanes = parts.last().and_then(PrimExpr::as_int).and_then(|lanes| i16::try_from(lanes).ok());
    let dtype = lanes.map_or(DType::UNKNOWN, |lanes| parts[0].dtype().settled().with_lanes(lanes));
    Ok(lowerer.built(PrimExpr::intrinsic(name, parts, dtype), at))
}

fn ramp(lowerer: &mut Lowerer, args: &Args) -> Eval<Value> {
    let (parts, _) = lowerer.bind_args(args, ["base", "stride", "lanes"], ["span"])?;
    vector(lowerer, "Ramp", &parts, args.call)
}

fn broadcast(lowerer: &mut Lowerer, args: &Args) -> Eval<Value> {
    let (parts, _) = lowerer.bind_args(args, ["value", "lanes"], ["span"])?;
    vector(lowerer, "Broadcast", &parts, args.call)
}

fn bit_intrinsic(op: BinaryOp) -> Option<&'static str> {
    match op {
        BinaryOp::BitAnd => Some("bitwise_and"),
        BinaryOp::BitOr => Some("bitwise_or"),
        BinaryOp::BitXor => Some("bitwise_xor"),
        BinaryOp::ShiftLeft => Some("shift_left"),
        BinaryOp::ShiftRight => Some("shift_right"),
        _ => None,
    }
}

impl Lowerer<'_> {
    fn built(&self, value: PrimExpr, at: Place) -> Value {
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

    /// An argument of an intrinsic, which may also be a string or something that only the callee understands.
    pub(super) fn operand(&mut self, arg: &Arg) -> Eval<PrimExpr> {
        match &arg.value {
            Value::Str(text) => Ok(PrimExpr::new(PrimKind::Str(text.clone()), DType::HANDLE)),
            Value::Prim(_) | Value::Int(_) | Value::Float(_) | Value::Bool(_) | Value::Unknown(_) => self.scalar(arg),
            _ => Ok(PrimExpr::new(PrimKind::Opaque(self.opaque(arg.at)), DType::UNKNOWN)),
        }
    }

    /// `n = T.int64()`, which names a size again if a signature has introduced it.
    fn declare_size(&mut self, dtype: DType) -> Value {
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
        let (_, [value, _]) = self.bind_args(args, [], ["expr", "is_size_var"])?;
        let Some(value) = given(value) else {
            return Ok(self.declare_size(dtype));
        };
        let scalar = match &value.value {
            Value::Int(number) if dtype.class == Class::Int && dtype.is_scalar() => PrimExpr::Int(*number, dtype),
            Value::Float(number) => PrimExpr::Float(*number, DType::FLOAT64).cast(dtype),
            Value::Str(text) => PrimExpr::Float(text.parse().map_err(|_| Why::Unmodelled)?, DType::FLOAT64).cast(dtype),
            _ => self.scalar(value)?.cast(dtype),
        };
        Ok(self.built(scalar, args.call))
    }

    fn extreme(&mut self, args: &Args, largest: bool) -> Eval<Value> {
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
                Rule::DtypeMismatch,
                at,
                format!("vectors of {} and {} differ in length", dtypes[0], dtypes[1]),
            ),
            OperandError::NotNumbers => Why::Unmodelled,
        }
    }

    fn combine(&mut self, op: BinOp, left: PrimExpr, right: PrimExpr, at: Place) -> Eval<Value> {
        let dtypes = [left.dtype(), right.dtype()];
        let value = PrimExpr::checked(op, left, right).map_err(|error| self.operand_error(error, dtypes, at))?;
        Ok(self.built(value, at))
    }

    fn operator_call(&mut self, op: BinOp, folds: bool, args: &Args) -> Eval<Value> {
        let ([left, right], _) = self.bind_args(args, ["a", "b"], ["span", "dtype"])?;
        let (left, right) = (self.scalar(left), self.scalar(right)?);
        if folds {
            self.combine(op, left?, right, args.call)
        } else {
            Ok(self.built(PrimExpr::raw(op, left?, right), args.call))
        }
    }

    pub fn scalar_unary(&mut self, op: UnaryOp, operand: &Arg, at: Place) -> Eval<Value> {
        let value = self.scalar(operand)?;
        let dtype = value.dtype();
        let result = match op {
            UnaryOp::Plus => value,
            UnaryOp::Minus => value * PrimExpr::constant(-1, dtype),
            UnaryOp::Not => !value,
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
            Some(logical @ (BinOp::And | BinOp::Or)) => Ok(self.built(PrimExpr::raw(logical, a, b), at)),
            // A Python number takes the type of what it is compared with, and nothing is folded.
            Some(compare) if compare.is_comparison() => {
                let adapt = |value: PrimExpr, arg: &Arg, other: DType| {
                    if is_literal(arg) && (other.is_float() || !value.dtype().is_float()) {
                        value.coerce(other)
                    } else {
                        value
                    }
                };
                let (a, b, _) = PrimExpr::matched(adapt(a, left, dtypes[1]), adapt(b, right, dtypes[0]))
                    .map_err(|error| self.operand_error(error, dtypes, at))?;
                Ok(self.built(PrimExpr::raw(compare, a, b), at))
            }
            Some(arithmetic) => self.combine(arithmetic, a, b, at),
            None => {
                let known = bit_intrinsic(op).and_then(intrinsics::lookup).ok_or(Why::Unmodelled)?;
                Ok(self.built(known.call(vec![a, b]), at))
            }
        }
    }

    /// `T.Select`, `T.if_then_else`, or Python's conditional on an IR condition.
    pub fn choice(&mut self, name: &str, condition: &Arg, then: &Arg, otherwise: &Arg, at: Place) -> Eval<Value> {
        let [condition, then, otherwise] = [condition, then, otherwise].map(|part| self.operand(part));
        let (condition, then, otherwise) = (condition?, then?, otherwise?);
        let dtypes = [then.dtype(), otherwise.dtype()];
        let (then, otherwise, dtype) =
            PrimExpr::matched(then, otherwise).map_err(|error| self.operand_error(error, dtypes, at))?;
        Ok(match condition.as_int() {
            Some(_) if name == "if_then_else" => Value::Prim(PrimExpr::if_then_else(condition, then, otherwise)),
            _ => self.built(PrimExpr::intrinsic(name, [condition, then, otherwise], dtype.settled()), at),
        })
    }

    pub fn intrinsic_call(&mut self, name: &SmolStr, args: &Args) -> Eval<Value> {
        // The other members are statements, scopes and classes, which may do more than give a value.
        let is_expression = ["tvm_", "call_", "mma_", "simdgroup_"].iter().any(|prefix| name.starts_with(prefix))
            || matches!(name.as_str(), "store" | "assume");
        let known = intrinsics::lookup(name);
        if known.is_none() && !is_expression || args.keywords().iter().any(|arg| arg.keyword() != Some("dtype")) {
            return Err(Why::Unmodelled);
        }
        let operands: Vec<Eval<PrimExpr>> = args.positional().iter().map(|arg| self.operand(arg)).collect();
        let mut operands = operands.into_iter().collect::<Eval<Vec<_>>>()?;
        let Some(known) = known else {
            return Ok(self.built(PrimExpr::intrinsic(name, operands, DType::UNKNOWN), args.call));
        };
        if let (intrinsics::Yields::Named, [dtype]) = (known.result, args.keywords()) {
            operands.insert(0, self.operand(dtype)?);
        }
        match known.meaning.arity() {
            Some(arity) if operands.len() < arity => Err(self.missing(args, ["x", "y"][operands.len()])),
            Some(arity) if operands.len() > arity + 1 => Err(self.too_many(args, &args.list[arity], arity)),
            _ => Ok(self.built(known.call(operands), args.call)),
        }
    }

    /// A call from one kernel to another.
    pub fn kernel_call(&mut self, callee: &Expr, args: &Args) -> Eval<Value> {
        let Expr::Global(global) = callee else { return Err(Why::Unmodelled) };
        let operands = self.variadic(args)?.iter().map(|arg| self.operand(arg)).collect::<Eval<_>>()?;
        let dtype = match &global.ty {
            Type::Func(function) if let Type::Prim(dtype) = function.ret => dtype,
            _ => DType::UNKNOWN,
        };
        Ok(self.built(PrimExpr::new(PrimKind::Call(global.name.clone(), operands), dtype), args.call))
    }
}
