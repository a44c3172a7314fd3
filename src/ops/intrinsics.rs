//! The functions under `T` whose result type, and for some the value, are known.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::ptx;
use crate::ir::{Attr, Class, DType, PrimExpr, PrimKind, Type};
use crate::syntax::ast::BinaryOp;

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
    Second,
    /// That in which its two arguments meet.
    Promoted,
    /// The first argument names it.
    Named,
    NamedLast,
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
    /// An external function that its caller declares to change nothing.
    External,
    /// It gives a pointer, and touches no element.
    Address,
    /// It tells the compiler something, and changes no memory.
    Hint,
    /// It may read or write memory.
    Effect,
}

impl Meaning {
    pub fn arity(self) -> Option<usize> {
        match self {
            Meaning::Float(_) | Meaning::Int(_) => Some(1),
            Meaning::Floats(_) | Meaning::Ints(_) => Some(2),
            _ => None,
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
    pure("clz", Yields::Fixed(DType::INT32)),
    pure("dp4a", Yields::Named),
    pure("get_active_lane_mask", Yields::Named),
    pure("handle_add_byte_offset", Yields::Fixed(DType::HANDLE)),
    pure("ignore_loop_partition", Yields::Fixed(DType::BOOL)),
    pure("isnullptr", Yields::Fixed(DType::BOOL)),
    pure("ldexp", Yields::First),
    pure("nextafter", Yields::First),
    pure("ptr_byte_offset", Yields::Fixed(DType::HANDLE)),
    pure("vectorcombine", Yields::Named),
    pure("vectorhigh", Yields::Named),
    pure("vectorlow", Yields::Named),
    pure("fma", Yields::First),
    pure("isnan", Yields::Truth),
    pure("likely", Yields::First),
    pure("popcount", Yields::First),
    pure("q_multiply_shift", Yields::Fixed(DType::INT32)),
    pure("q_multiply_shift_per_axis", Yields::Fixed(DType::INT32)),
    pure("reinterpret", Yields::Named),
    pure("type_annotation", Yields::Named),
    pure("vscale", Yields::Fixed(DType::INT32)),
    Intrinsic { name: "address_of", result: Yields::Fixed(DType::HANDLE), meaning: Meaning::Address },
    effect("call_extern", Yields::Named),
    Intrinsic { name: "call_pure_extern", result: Yields::Named, meaning: Meaning::External },
    effect("call_intrin", Yields::Named),
    effect("call_llvm_intrin", Yields::Named),
    Intrinsic { name: "call_llvm_pure_intrin", result: Yields::Named, meaning: Meaning::External },
    effect("call_packed", Yields::Fixed(DType::INT32)),
    effect("cooperative_tensor_fill", Yields::Fixed(DType::VOID)),
    effect("end_profile_intrinsic", Yields::Fixed(DType::VOID)),
    effect("masked_store", Yields::Fixed(DType::VOID)),
    effect("start_profile_intrinsic", Yields::Fixed(DType::VOID)),
    effect("thread_return", Yields::Fixed(DType::VOID)),
    effect("tvm_bmma_sync", Yields::Fixed(DType::VOID)),
    effect("tvm_fill_fragment", Yields::Fixed(DType::VOID)),
    effect("tvm_global_barrier_kinit", Yields::Fixed(DType::VOID)),
    effect("tvm_kernel_replace_point", Yields::Fixed(DType::VOID)),
    effect("tvm_load_matrix_sync", Yields::Fixed(DType::VOID)),
    effect("tvm_mma_sync", Yields::Fixed(DType::VOID)),
    effect("tvm_storage_sync", Yields::Fixed(DType::VOID)),
    effect("tvm_store_matrix_sync", Yields::Fixed(DType::VOID)),
    effect("tvm_thread_allreduce", Yields::Fixed(DType::VOID)),
    effect("tvm_throw_last_error", Yields::Fixed(DType::VOID)),
    effect("tvm_tuple", Yields::Fixed(DType::VOID)),
    effect("TVMBackendFreeWorkspace", Yields::Fixed(DType::INT32)),
    effect("anylist_resetitem", Yields::Fixed(DType::INT32)),
    effect("anylist_setitem_call_cpacked", Yields::Fixed(DType::INT32)),
    effect("anylist_setitem_call_packed", Yields::Fixed(DType::INT32)),
    effect("call_cpacked", Yields::Fixed(DType::INT32)),
    effect("call_cpacked_lowered", Yields::Fixed(DType::INT32)),
    effect("call_packed_lowered", Yields::Fixed(DType::INT32)),
    effect("tvm_struct_set", Yields::Fixed(DType::INT32)),
    Intrinsic { name: "undef", result: Yields::Fixed(DType::INT32), meaning: Meaning::Hint },
    effect("TVMBackendAllocWorkspace", Yields::Fixed(DType::HANDLE)),
    effect("anylist_getitem", Yields::Fixed(DType::HANDLE)),
    effect("lookup_param", Yields::Fixed(DType::HANDLE)),
    effect("tvm_stack_alloca", Yields::Fixed(DType::HANDLE)),
    effect("tvm_stack_make_array", Yields::Fixed(DType::HANDLE)),
    effect("tvm_stack_make_shape", Yields::Fixed(DType::HANDLE)),
    Intrinsic { name: "assume", result: Yields::Fixed(DType::BOOL), meaning: Meaning::Hint },
    effect("filter", Yields::Fixed(DType::BOOL)),
    effect("selector", Yields::First),
    effect("tvm_thread_invariant", Yields::First),
    effect("tvm_warp_shuffle", Yields::Second),
    effect("tvm_warp_shuffle_down", Yields::Second),
    effect("tvm_warp_shuffle_up", Yields::Second),
    effect("tvm_warp_shuffle_xor", Yields::Second),
    effect("masked_load", Yields::Named),
    effect("tvm_struct_get", Yields::NamedLast),
    effect("tvm_warp_activemask", Yields::Fixed(DType::new(Class::UInt, 32))),
    effect("load", Yields::Named),
    Intrinsic { name: "tvm_access_ptr", result: Yields::Fixed(DType::HANDLE), meaning: Meaning::Address },
];

/// The intrinsics that Python's bit operators stand for.
pub const BIT_OPERATORS: [(BinaryOp, &str); 5] = [
    (BinaryOp::BitAnd, "bitwise_and"),
    (BinaryOp::BitOr, "bitwise_or"),
    (BinaryOp::BitXor, "bitwise_xor"),
    (BinaryOp::ShiftLeft, "shift_left"),
    (BinaryOp::ShiftRight, "shift_right"),
];

pub fn lookup(name: &str) -> Option<&'static Intrinsic> {
    static BY_NAME: LazyLock<FxHashMap<&str, &Intrinsic>> = LazyLock::new(|| {
        let cuda = super::cuda::MEMBERS.iter().map(|member| &member.intrinsic);
        ALL.iter().chain(cuda).map(|known| (known.name, known)).collect()
    });
    BY_NAME.get(name).copied()
}

/// What a call under `T` does. One that is not known may do anything.
pub fn meaning(name: &str) -> Meaning {
    match name {
        "Select" | "if_then_else" | "Ramp" | "Broadcast" | "Shuffle" | "Let" | "elem_offset" => Meaning::Pure,
        crate::ir::PYTHON_CALL | ptx::ADDRESS | ptx::PREDICATE | ptx::SINK => Meaning::Pure,
        _ => lookup(name).map_or(Meaning::Effect, |known| known.meaning),
    }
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
            (Yields::Second, _) => args.get(1).map_or(DType::UNKNOWN, |second| second.dtype().settled()),
            (Yields::Named, _) => named_dtype(args.first()),
            (Yields::NamedLast, _) => named_dtype(args.last()),
            (Yields::Truth, _) => DType::BOOL.with_lanes(first.lanes),
            // The address of a tensor map is a number.
            (_, [PrimExpr::Var(map)]) if self.name == "address_of" && is_tensor_map(&map.ty) => {
                DType::new(Class::UInt, 64)
            }
            (Yields::Fixed(dtype), _) => dtype,
        };
        PrimExpr::intrinsic(self.name, args, dtype)
    }
}

/// What `T.tvm_storage_sync` takes after its scope from TVM 0.25 on, if nothing is given.
pub fn storage_sync_defaults() -> [PrimExpr; 2] {
    [PrimExpr::bool(false), (-1).into()]
}

fn is_tensor_map(ty: &Type) -> bool {
    matches!(ty, Type::Pointer(pointer) if pointer.1 == crate::ir::tir::TENSOR_MAP)
}

/// The dtype that an argument spells, as a string or a pointer type.
pub fn named_dtype(name: Option<&PrimExpr>) -> DType {
    match name.and_then(PrimExpr::kind) {
        Some(PrimKind::Str(name)) => DType::parse(name).unwrap_or(DType::UNKNOWN),
        Some(PrimKind::Object(object)) if matches!(object.1, Attr::Type(_)) => DType::HANDLE,
        _ => DType::UNKNOWN,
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
        _ if let PrimExpr::Int(number, _) = value => PrimExpr::Int(number.saturating_abs(), dtype),
        _ if let PrimExpr::Float(number, _) = value => PrimExpr::Float(number.abs(), dtype),
        _ if dtype.is_float() || dtype.is_unknown() => PrimExpr::intrinsic("fabs", [value], dtype),
        Class::UInt | Class::Bool => value,
        _ => PrimExpr::select(PrimExpr::binary(crate::ir::BinOp::Ge, &value, &zero), value.clone(), zero - value),
    }
}
