//! The functions under `T` whose result type, and for some the value, are known.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use crate::ir::{DType, PrimExpr, PrimKind};

pub struct Intrinsic {
    pub name: &'static str,
    pub result: Yields,
    pub meaning: Meaning,
}

/// How the result's dtype follows from the arguments.
#[derive(Clone, Copy)]
pub enum Yields {
    /// That of the first argument.
    First,
    /// That in which its two arguments meet.
    Promoted,
    /// The first argument names it.
    Named,
    Truth,
    Fixed(DType),
}

#[derive(Clone, Copy)]
pub enum Meaning {
    Float(fn(f64) -> f64),
    Floats(fn(f64, f64) -> f64),
    Int(fn(i64) -> i64),
    /// `None` where the result is undefined for the dtype.
    Ints(fn(i64, i64, DType) -> Option<i64>),
    /// A function of its arguments alone that the interpreter does not compute by a table.
    Pure,
    /// It may read or write memory.
    Effect,
}

impl Meaning {
    pub fn arity(self) -> Option<usize> {
        match self {
            Meaning::Float(_) | Meaning::Int(_) => Some(1),
            Meaning::Floats(_) | Meaning::Ints(_) => Some(2),
            Meaning::Pure | Meaning::Effect => None,
        }
    }
}

const fn float(name: &'static str, function: fn(f64) -> f64) -> Intrinsic {
    Intrinsic { name, result: Yields::First, meaning: Meaning::Float(function) }
}

const fn floats(name: &'static str, function: fn(f64, f64) -> f64) -> Intrinsic {
    Intrinsic { name, result: Yields::Promoted, meaning: Meaning::Floats(function) }
}

const fn bits(name: &'static str, function: fn(i64, i64, DType) -> Option<i64>) -> Intrinsic {
    Intrinsic { name, result: Yields::Promoted, meaning: Meaning::Ints(function) }
}

const fn pure(name: &'static str, result: Yields) -> Intrinsic {
    Intrinsic { name, result, meaning: Meaning::Pure }
}

const fn effect(name: &'static str, result: Yields) -> Intrinsic {
    Intrinsic { name, result, meaning: Meaning::Effect }
}

fn shift(amount: i64, dtype: DType) -> Option<u32> {
    u32::try_from(amount).ok().filter(|amount| *amount < dtype.bits.into())
}

pub const ALL: &[Intrinsic] = &[
    float("acos", libm::acos),
    float("acosh", libm::acosh),
    float("asin", libm::asin),
    float("asinh", libm::asinh),
    float("atan", libm::atan),
    float("atanh", libm::atanh),
    float("ceil", libm::ceil),
    float("cos", libm::cos),
    float("cosh", libm::cosh),
    float("erf", libm::erf),
    float("exp", libm::exp),
    float("exp10", libm::exp10),
    float("exp2", libm::exp2),
    float("fabs", libm::fabs),
    float("floor", libm::floor),
    float("log", libm::log),
    float("log10", libm::log10),
    float("log1p", libm::log1p),
    float("log2", libm::log2),
    float("nearbyint", f64::round_ties_even),
    float("round", f64::round_ties_even),
    float("rsqrt", |x| 1.0 / x.sqrt()),
    float("sigmoid", |x| 1.0 / (1.0 + libm::exp(-x))),
    float("sin", libm::sin),
    float("sinh", libm::sinh),
    float("sqrt", libm::sqrt),
    float("tan", libm::tan),
    float("tanh", libm::tanh),
    float("trunc", libm::trunc),
    floats("atan2", libm::atan2),
    floats("copysign", libm::copysign),
    floats("fmod", libm::fmod),
    floats("hypot", libm::hypot),
    floats("pow", libm::pow),
    bits("bitwise_and", |x, y, _| Some(x & y)),
    bits("bitwise_or", |x, y, _| Some(x | y)),
    bits("bitwise_xor", |x, y, _| Some(x ^ y)),
    bits("shift_left", |x, y, dtype| Some(x << shift(y, dtype)?)),
    bits("shift_right", |x, y, dtype| Some(x >> shift(y, dtype)?)),
    Intrinsic { name: "bitwise_not", result: Yields::First, meaning: Meaning::Int(|x| !x) },
    pure("fma", Yields::First),
    pure("isnan", Yields::Truth),
    pure("likely", Yields::First),
    pure("popcount", Yields::First),
    pure("q_multiply_shift", Yields::Fixed(DType::INT32)),
    pure("q_multiply_shift_per_axis", Yields::Fixed(DType::INT32)),
    pure("reinterpret", Yields::Named),
    pure("type_annotation", Yields::Named),
    pure("vscale", Yields::Fixed(DType::INT32)),
    effect("address_of", Yields::Fixed(DType::HANDLE)),
    effect("call_extern", Yields::Named),
    effect("call_pure_extern", Yields::Named),
    effect("call_intrin", Yields::Named),
    effect("call_llvm_intrin", Yields::Named),
    effect("call_llvm_pure_intrin", Yields::Named),
    effect("call_packed", Yields::Fixed(DType::INT32)),
    effect("load", Yields::Named),
    effect("tvm_access_ptr", Yields::Fixed(DType::HANDLE)),
];

pub fn lookup(name: &str) -> Option<&'static Intrinsic> {
    static BY_NAME: LazyLock<FxHashMap<&str, &Intrinsic>> =
        LazyLock::new(|| ALL.iter().map(|known| (known.name, known)).collect());
    BY_NAME.get(name).copied()
}

/// Whether a call to it depends on its arguments alone and changes nothing.
pub fn is_pure(name: &str) -> bool {
    matches!(name, "Select" | "if_then_else" | "Ramp" | "Broadcast")
        || lookup(name).is_some_and(|known| !matches!(known.meaning, Meaning::Effect))
}

impl Intrinsic {
    pub fn call(&self, mut args: Vec<PrimExpr>) -> PrimExpr {
        let first = args.first().map_or(DType::UNKNOWN, |first| first.dtype().settled());
        let dtype = match (self.result, &args[..]) {
            (Yields::Promoted, [left, right]) => match PrimExpr::matched(left.clone(), right.clone()) {
                Ok((left, right, dtype)) => {
                    args = vec![left, right];
                    dtype.settled()
                }
                Err(_) => DType::UNKNOWN,
            },
            (Yields::First | Yields::Promoted, _) => first,
            (Yields::Named, _) => match args.first().and_then(PrimExpr::kind) {
                Some(PrimKind::Str(name)) => DType::parse(name).unwrap_or(DType::UNKNOWN),
                _ => DType::UNKNOWN,
            },
            (Yields::Truth, _) => DType::BOOL.with_lanes(first.lanes),
            (Yields::Fixed(dtype), _) => dtype,
        };
        PrimExpr::intrinsic(self.name, args, dtype)
    }
}

/// A call to the intrinsic of this name, if it is defined for the arguments' kind of number.
pub fn call<const N: usize>(name: &str, args: [PrimExpr; N]) -> Option<PrimExpr> {
    let known = lookup(name)?;
    let wants_floats = matches!(known.meaning, Meaning::Float(_) | Meaning::Floats(_));
    args.iter().all(|arg| arg.dtype().is_float() == wants_floats).then(|| known.call(args.into()))
}

pub fn abs(value: PrimExpr) -> PrimExpr {
    let (dtype, zero) = (value.dtype(), PrimExpr::constant(0, value.dtype()));
    match dtype.class {
        _ if dtype.is_float() || dtype.is_unknown() => PrimExpr::intrinsic("fabs", [value], dtype),
        crate::ir::Class::UInt | crate::ir::Class::Bool => value,
        _ => PrimExpr::select(PrimExpr::binary(crate::ir::BinOp::Ge, &value, &zero), value.clone(), zero - value),
    }
}
