//! Checks the operands of an instruction, and converts them as TVM does.

use super::{Instruction, Misfit, Role};
use crate::ir::{Class, DType, PrimExpr, PrimKind, Type};

/// The intrinsics that stand for `T.ptx.SINK`, `T.ptx.addr(base, offset)` and `T.ptx.pred(value)`.
pub const SINK: &str = "ptx.SINK";
pub const ADDRESS: &str = "ptx.addr";
pub const PREDICATE: &str = "ptx.pred";

const UINT32: DType = DType::new(Class::UInt, 32);
const UINT64: DType = DType::new(Class::UInt, 64);

pub struct Given {
    pub value: PrimExpr,
    /// It is a Python number, which takes the dtype that its place needs.
    pub is_literal: bool,
}

/// The arguments of a call to this intrinsic, if that is what the value is.
pub fn arguments_of<'v>(value: &'v PrimExpr, intrinsic: &str) -> Option<&'v [PrimExpr]> {
    match value.kind()? {
        PrimKind::Intrinsic(name, args) if name == intrinsic => Some(args),
        _ => None,
    }
}

impl Instruction {
    pub(super) fn convert(&self, given: &[Given]) -> Result<Vec<PrimExpr>, Misfit> {
        if given.len() != self.operands().map(|(_, _, count)| count).sum::<usize>() {
            return Err(Misfit::Count(self.parameters()));
        }
        let mut converted = Vec::new();
        for (name, role, count) in self.operands() {
            let group = &given[converted.len()..][..count];
            for argument in group {
                let value = convert(argument, role, group).ok_or_else(|| {
                    let message = format!("needs {} for `{name}`", wanted(role, count));
                    Misfit::Operand { index: converted.len(), message }
                })?;
                converted.push(value);
            }
        }
        Ok(converted)
    }
}

/// One argument of an operand, unless TVM rejects it. `group` is all of them.
fn convert(argument: &Given, role: &Role, group: &[Given]) -> Option<PrimExpr> {
    let value = &argument.value;
    if value.dtype().is_unknown() {
        return Some(value.clone());
    }
    let is_sink = arguments_of(value, SINK).is_some();
    let is_marked = arguments_of(value, PREDICATE).is_some();
    match role {
        Role::Input(_) | Role::Output(_) if is_sink && group.len() > 1 => Some(value.clone()),
        Role::Predicate => predicate(argument),
        _ if is_marked => None,
        Role::Output(_) if !matches!(value.kind(), Some(PrimKind::Load(..))) => None,
        Role::Input(dtypes) | Role::Output(dtypes) => register(argument, dtypes, group),
        Role::Constant(choices) => constant(argument, choices),
        Role::Pointer | Role::SharedAddress | Role::TensorMemoryAddress | Role::GenericAddress => {
            let Some([base, offset]) = arguments_of(value, ADDRESS) else { return address(value, role) };
            let base = address(base, role)?;
            let dtype = base.dtype();
            Some(PrimExpr::intrinsic(ADDRESS, [base, offset.clone()], dtype))
        }
    }
}

/// The registers of one operand all have the dtype of the first that has any.
fn register(argument: &Given, dtypes: &[DType], group: &[Given]) -> Option<PrimExpr> {
    let mut typed = group.iter().filter(|other| !other.is_literal).map(|other| other.value.dtype());
    let dtype = typed.find(|dtype| dtypes.contains(dtype)).or(dtypes.first().copied())?;
    let value = &argument.value;
    if !argument.is_literal {
        return Some(value.clone()).filter(|value| value.dtype() == dtype && arguments_of(value, ADDRESS).is_none());
    }
    if value.dtype().is_float() && dtype.class != Class::Float {
        return None;
    }
    Some(value.clone().cast(dtype))
}

/// Only an integer keeps its `T.ptx.pred`, which TVM does not need around a bool.
fn predicate(argument: &Given) -> Option<PrimExpr> {
    let marked = |value: PrimExpr| PrimExpr::intrinsic(PREDICATE, [value], UINT32);
    match arguments_of(&argument.value, PREDICATE) {
        Some([inner]) if inner.dtype() == DType::BOOL => Some(inner.clone()),
        Some([inner]) if [UINT32, DType::INT32].iter().any(|dtype| dtype.may_equal(inner.dtype())) => {
            Some(argument.value.clone())
        }
        _ if argument.value.dtype() != DType::BOOL => None,
        _ if argument.is_literal => Some(marked(argument.value.clone().cast(UINT32))),
        _ => Some(argument.value.clone()),
    }
}

fn constant(argument: &Given, choices: &[i64]) -> Option<PrimExpr> {
    let value = &argument.value;
    let is_python_bool = argument.is_literal && value.dtype() == DType::BOOL;
    match value.as_int() {
        _ if is_python_bool => None,
        Some(number) if choices.is_empty() || choices.contains(&number) => Some(PrimExpr::literal(number)),
        Some(_) => None,
        // Unrolling may yet make a constant of it.
        None if value.dtype().is_integer() && (choices.is_empty() || argument.is_literal) => Some(value.clone()),
        None => None,
    }
}

fn address(value: &PrimExpr, role: &Role) -> Option<PrimExpr> {
    match (role, value.ty()) {
        _ if value.dtype().is_unknown() => Some(value.clone()),
        _ if matches!(value.kind(), Some(PrimKind::Str(_))) => None,
        (Role::SharedAddress, Type::Pointer(_)) => {
            Some(PrimExpr::intrinsic("cuda.cvta_generic_to_shared", [value.clone()], UINT32))
        }
        (Role::SharedAddress | Role::TensorMemoryAddress, Type::Prim(UINT32)) => Some(value.clone()),
        (Role::GenericAddress, Type::Pointer(pointer)) if pointer.1.starts_with("shared") => None,
        (Role::GenericAddress | Role::Pointer, Type::Pointer(_)) => Some(value.clone()),
        (Role::GenericAddress, Type::Prim(UINT64)) => {
            let handle = PrimExpr::new(PrimKind::Str("handle".into()), DType::HANDLE);
            Some(PrimExpr::intrinsic("reinterpret", [handle, value.clone()], DType::HANDLE))
        }
        _ => None,
    }
}

/// What a message calls the arguments that a role takes.
fn wanted(role: &Role, count: usize) -> String {
    let any_of = |choices: Vec<String>| choices.join(" or ");
    let registers = |dtypes: &[DType]| {
        let alike = if count > 1 && dtypes.len() > 1 { ", all alike," } else { "" };
        any_of(dtypes.iter().map(DType::to_string).collect()) + alike
    };
    match role {
        Role::Input(dtypes) => registers(dtypes),
        Role::Output(dtypes) => format!("a variable or element of {}", registers(dtypes)),
        Role::Predicate => "a bool, or an integer in `T.ptx.pred`,".into(),
        Role::Constant(choices) if choices.is_empty() => "an integer".into(),
        Role::Constant(choices) => format!("the constant {}", any_of(choices.iter().map(i64::to_string).collect())),
        Role::Pointer => "a pointer".into(),
        Role::SharedAddress => "a pointer or a uint32 address".into(),
        Role::TensorMemoryAddress => "a uint32 address in tensor memory".into(),
        Role::GenericAddress => "a uint64, or a pointer that is not into shared memory,".into(),
    }
}
