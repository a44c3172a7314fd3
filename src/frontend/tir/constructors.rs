//! The members of `T` that build scalar and vector expressions.

use super::expr::{is_certain, lanes};
use crate::diagnostic::Rule;
use crate::frontend::args::{Arg, Args, Place};
use crate::frontend::lowerer::Lowerer;
use crate::frontend::value::{Builtin, Eval, Value};
use crate::ir::{BinOp, DType, PrimExpr, PrimKind, Why};
use crate::ops::intrinsics;
use crate::syntax::ast::UnaryOp;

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
        let dtype = dtype?;
        if dtype.lanes != value.dtype().lanes && is_certain(&value) {
            let message =
                format!("a cast keeps the number of lanes, but this one is from {} to {dtype}", value.dtype());
            return Err(lowerer.report(Rule::LaneMismatch, args.call, message));
        }
        Ok(lowerer.built(PrimExpr::new(PrimKind::Cast(value), dtype), args.call))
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
        let left = lowerer.scalar(left)?;
        let right = lowerer.scalar(right)?;
        // TVM leaves even a constant divisor and the 1 as two terms.
        let value = (left + &right - 1).floor_div(right);
        Ok(lowerer.built(value, args.call))
    }),
    Builtin::new("IntImm", literal),
    Builtin::new("FloatImm", literal),
    Builtin::new("Var", |lowerer, args| {
        let (_, [ty, dtype, _]) = lowerer.bind_args(args, ["name"], ["ty", "dtype", "span"])?;
        let dtype = ty.or(dtype).filter(|dtype| matches!(dtype.value, Value::Str(_))).ok_or(Why::Unmodelled)?;
        lowerer.dtype(dtype).map(|dtype| lowerer.declare_size(dtype))
    }),
    Builtin::new("infinity", |lowerer, args| {
        let ([dtype], _) = lowerer.bind_args(args, ["dtype"], ["span"])?;
        Ok(Value::Prim(PrimExpr::Float(f64::INFINITY, lowerer.dtype(dtype)?)))
    }),
    Builtin::new("min_value", |lowerer, args| lowerer.extreme(args, false)),
    Builtin::new("max_value", |lowerer, args| lowerer.extreme(args, true)),
    Builtin::new("var", |lowerer, args| {
        let ([dtype], _) = lowerer.bind_args(args, ["dtype"], ["name"])?;
        let dtype = lowerer.dtype(dtype)?;
        Ok(lowerer.declare_size(dtype))
    }),
];

fn literal(lowerer: &mut Lowerer, args: &Args) -> Eval<Value> {
    let ([dtype, value], _) = lowerer.bind_args(args, ["dtype", "value"], ["span"])?;
    let dtype = lowerer.dtype(dtype)?;
    lowerer.convert(value, dtype, args.call)
}

fn vector(lowerer: &mut Lowerer, name: &str, args: &[&Arg], at: Place) -> Eval<Value> {
    let mut parts = args.iter().map(|part| lowerer.scalar(part)).collect::<Eval<Vec<_>>>()?;
    let (element, last) = (parts[0].dtype().settled(), parts.len() - 1);
    let dtype = match lanes(&parts[last]) {
        Some(1) | None
            if lowerer.is_recent()
                && (parts[last].as_var().is_some() || parts[last].as_int().is_some_and(|count| count < 2)) =>
        {
            let message = "a vector has a constant length of at least 2, or a multiple of `T.vscale()`";
            return Err(lowerer.report(Rule::LaneMismatch, args[last].at, message));
        }
        Some(lanes) => {
            parts[last] = PrimExpr::lane_count(lanes);
            element.with_lanes(lanes)
        }
        None => DType::UNKNOWN,
    };
    if let [_, stride, _] = &mut parts[..] {
        *stride = stride.clone().coerce(element);
    }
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
