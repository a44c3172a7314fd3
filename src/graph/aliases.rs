//! Which variables of a Relax function may hold the same memory.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::bindings;
use crate::ir::relax::{Call, Callee, Expr, Function};
use crate::ir::tir::{PrimFunc, Stmt, StmtKind};
use crate::ir::{Attr, Definition, Module, PrimKind, TensorType, Type, Var};
use crate::ops::{self, Compute, Site};
use crate::tensor::{Scalar, Tensor};

pub type Vars = SmallVec<[Var; 2]>;

pub fn operands(value: &Expr) -> Vars {
    let mut found = Vars::new();
    bindings::each_operand(value, |var| found.push(var.clone()));
    found
}

/// The arguments that a call passes to its kernel or packed function.
pub fn inputs(call: &Call) -> &[Expr] {
    match (call.op_name(), &call.args[..]) {
        (Some(name), [_, Expr::Tuple(inputs), ..]) if name.starts_with("call_tir") => inputs,
        (_, args) => args.get(1..).unwrap_or_default(),
    }
}

/// The operands that a call says it overwrites, if it is one that works in place.
pub fn declared_targets(call: &Call) -> Option<Vars> {
    let positions = call.attrs.get("inplace_indices")?;
    let Attr::List(positions) = positions else { return Some(call.args.iter().flat_map(operands).collect()) };
    let target = |position: &Attr| match position.as_int() {
        Some(..0) => Vars::new(),
        position => match position.and_then(|position| inputs(call).get(position as usize)) {
            Some(input) if inputs(call).len() > 1 => operands(input),
            _ => call.args.iter().flat_map(operands).collect(),
        },
    };
    Some(positions.iter().flat_map(target).collect())
}

/// The operators that always only give their operand another shape.
pub const RESHAPINGS: &[&str] = &["reshape", "flatten", "expand_dims", "squeeze", "nn.batch_flatten"];

/// Those that may do no more, if they keep the number of elements.
const REARRANGEMENTS: &[&str] = &[
    "astype",
    "broadcast_to",
    "collapse_sum_like",
    "collapse_sum_to",
    "concat",
    "dynamic_strided_slice",
    "flip",
    "layout_transform",
    "nn.pad",
    "repeat",
    "split",
    "stack",
    "strided_slice",
    "tile",
];

/// Whether the call may only give an operand another shape. TVM makes a view of such a call where its result stays
/// inside a dataflow block, and a copy elsewhere.
pub fn may_be_reshaping(call: &Call, module: &Module) -> bool {
    match (call.op_name(), &call.args[..]) {
        (Some("call_tir"), [Expr::Global(global), ..]) => {
            let copies = || !matches!(module.get(&global.name), Some(Definition::Prim(kernel)) if !only_copies(kernel));
            inputs(call).iter().any(|input| may_be_as_large(&input.ty(), &call.ty)) && copies()
        }
        (Some("add" | "subtract" | "multiply" | "divide"), operands) => operands.iter().any(is_zero_or_one),
        (Some("permute_dims"), [data, ..]) => may_keep_order(call, &data.ty()),
        (Some(name), [data, ..]) if REARRANGEMENTS.contains(&name) => may_be_as_large(&data.ty(), &call.ty),
        (name, _) => name.is_some_and(|name| RESHAPINGS.contains(&name)),
    }
}

/// TVM simplifies `x + 0` and `x * 1` to copies.
fn is_zero_or_one(operand: &Expr) -> bool {
    let Expr::Const(constant) = operand else { return false };
    let scalar = Some(constant).filter(|constant| constant.shape.is_empty()).and_then(|own| Tensor::from_constant(own));
    scalar.is_some_and(|scalar| {
        scalar.elements().all(|value| matches!(value, Scalar::Float(0.0 | 1.0) | Scalar::Int(0 | 1)))
    })
}

/// Whether both may be one tensor, alone or in a tuple, with the same dtype and as many elements.
fn may_be_as_large(one: &Type, other: &Type) -> bool {
    let size = |tensor: &TensorType| tensor.dims()?.iter().try_fold(1i64, |size, dim| size.checked_mul(dim.as_int()?));
    match (one, other) {
        (Type::Tuple(fields), other) | (other, Type::Tuple(fields)) => {
            matches!(&fields[..], [only] if may_be_as_large(only, other))
        }
        (Type::Tensor(one), Type::Tensor(other)) => {
            let has_same_dtype = one.dtype.zip(other.dtype).is_none_or(|(one, other)| one == other);
            has_same_dtype && size(one).zip(size(other)).is_none_or(|(one, other)| one == other)
        }
        (Type::Prim(_) | Type::Shape(_), _) => false,
        _ => true,
    }
}

/// Whether a `permute_dims` may move only axes of size one.
fn may_keep_order(call: &Call, data: &Type) -> bool {
    let Some(dims) = data.as_tensor().and_then(TensorType::dims) else { return true };
    let rank = dims.len() as i64;
    let Ok(axes) = Site(call).optional_ints("axes") else { return true };
    let axes = axes.unwrap_or_else(|| (0..rank).rev().collect());
    let axes = axes.iter().filter_map(|axis| axis.checked_rem_euclid(rank));
    axes.filter(|axis| !dims[*axis as usize].is_one()).is_sorted()
}

fn only_copies(kernel: &PrimFunc) -> bool {
    let mut computes = |stmt: &Stmt| matches!(&stmt.kind, StmtKind::Store { value, .. } if !matches!(value.kind(), Some(PrimKind::Load(..))));
    !kernel.body.iter().any(|stmt| stmt.any(&mut computes))
}

/// The operands whose memory the value may hold. Tuples, branches, closures and functions may hand on any of theirs.
fn handed_on(value: &Expr, module: &Module) -> Vars {
    match value.as_call().and_then(declared_targets) {
        Some(targets) => targets,
        None if is_fresh(value, module) => Vars::new(),
        None => operands(value),
    }
}

fn may_hold_constant(value: &Expr) -> bool {
    match value {
        Expr::Const(_) | Expr::If(_) => true,
        Expr::Tuple(fields) => fields.iter().any(may_hold_constant),
        Expr::Call(call) if declared_targets(call).is_some() => call.args.iter().any(may_hold_constant),
        Expr::Call(call) => call.op_name().is_none(),
        _ => false,
    }
}

fn calls_function_without_constants(value: &Expr, module: &Module) -> bool {
    let Some(Call { callee: Callee::Value(Expr::Global(global)), args, .. }) = value.as_call() else { return false };
    let Some(Definition::Relax(callee)) = module.get(&global.name) else { return false };
    !args.iter().chain([&callee.body.result.value]).any(may_hold_constant)
        && !bindings::any(&callee.body, |binding| may_hold_constant(&binding.value))
}

/// Whether a binding of this value has memory of its own.
pub fn is_fresh(value: &Expr, module: &Module) -> bool {
    let Expr::Call(call) = value else { return false };
    let compute = call.op_name().and_then(ops::lookup).map(|op| op.compute);
    let allocates =
        call.op_name() == Some("call_tir") || matches!(compute, Some(Compute::Loops(_) | Compute::Native(_)));
    allocates && !may_be_reshaping(call, module)
}

fn may_hold_tensor(var: &Var) -> bool {
    !matches!(var.ty, Type::Prim(_) | Type::Shape(_))
}

/// The sets of variables that may share memory.
pub struct Aliases {
    /// The position of each variable's set. A variable that is not listed shares with none.
    sets: FxHashMap<Var, usize>,
    members: Vec<Vec<Var>>,
    /// The variables that may be given memory which outlives the call: parameters, constants and what callees return.
    lasting: FxHashSet<Var>,
}

impl Aliases {
    pub fn of(function: &Function, module: &Module) -> Aliases {
        let mut neighbours: FxHashMap<Var, Vars> = FxHashMap::default();
        let mut link = |one: &Var, other: &Var| {
            if may_hold_tensor(one) && may_hold_tensor(other) {
                neighbours.entry(one.clone()).or_default().push(other.clone());
                neighbours.entry(other.clone()).or_default().push(one.clone());
            }
        };
        // A caller may pass one tensor twice.
        let tensors = function.params.iter().filter(|var| may_hold_tensor(var));
        tensors.clone().zip(tensors.skip(1)).for_each(|(one, next)| link(one, next));
        let mut lasting: FxHashSet<Var> = function.params.iter().cloned().collect();
        let mut results: FxHashMap<&str, &Var> = FxHashMap::default();
        bindings::for_each(&function.body, |binding| {
            handed_on(&binding.value, module).iter().for_each(|operand| link(&binding.var, operand));
            if may_hold_constant(&binding.value) && !calls_function_without_constants(&binding.value, module) {
                lasting.insert(binding.var.clone());
            }
            // Two calls of one function may return the same constant.
            if let Some(Call { callee: Callee::Value(Expr::Global(global)), .. }) = binding.value.as_call()
                && let Some(earlier) = results.insert(&global.name, &binding.var)
            {
                link(&binding.var, earlier);
            }
        });

        let mut aliases = Aliases { sets: FxHashMap::default(), members: Vec::new(), lasting };
        for first in neighbours.keys() {
            if aliases.sets.contains_key(first) {
                continue;
            }
            let mut members = Vec::new();
            let mut pending = vec![first];
            while let Some(var) = pending.pop() {
                if aliases.sets.insert(var.clone(), aliases.members.len()).is_none() {
                    members.push(var.clone());
                    pending.extend(&neighbours[var]);
                }
            }
            aliases.members.push(members);
        }
        aliases
    }

    pub fn is_lasting(&self, var: &Var) -> bool {
        self.lasting.contains(var)
    }

    /// These variables, and all that may share memory with one of them.
    pub fn closure(&self, vars: impl IntoIterator<Item = Var>) -> FxHashSet<Var> {
        let mut found = FxHashSet::default();
        for var in vars {
            if !found.contains(&var) {
                found.extend(self.sets.get(&var).into_iter().flat_map(|set| self.members[*set].iter().cloned()));
                found.insert(var);
            }
        }
        found
    }
}
