//! Which variables of a Relax function may hold the same memory.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::bindings;
use crate::ir::relax::{Call, Expr, Function};
use crate::ir::tir::{PrimFunc, Stmt, StmtKind};
use crate::ir::{Attr, Definition, Module, PrimKind, Type, Var, equal};
use crate::ops::{self, Compute};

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

/// Whether the call may only give its operand another shape. TVM makes a view of such a call where its result stays
/// inside a dataflow block, and a copy elsewhere.
pub fn may_be_reshaping(call: &Call, module: &Module) -> bool {
    match (call.op_name(), &call.args[..]) {
        (Some("call_tir"), [Expr::Global(global), ..]) if inputs(call).len() == 1 => match module.get(&global.name) {
            Some(Definition::Prim(kernel)) => only_copies(kernel),
            _ => true,
        },
        (Some("reshape" | "flatten" | "expand_dims" | "squeeze" | "nn.batch_flatten" | "permute_dims"), _) => true,
        (Some("astype" | "broadcast_to" | "strided_slice" | "tile" | "repeat" | "nn.pad"), [data, ..]) => {
            equal::same(&data.ty(), &call.ty)
        }
        _ => false,
    }
}

fn only_copies(kernel: &PrimFunc) -> bool {
    let mut computes = |stmt: &Stmt| matches!(&stmt.kind, StmtKind::Store { value, .. } if !matches!(value.kind(), Some(PrimKind::Load(..))));
    !kernel.body.iter().any(|stmt| stmt.any(&mut computes))
}

/// The operands whose memory the value may hold. Tuples, branches, closures and functions may hand on any of theirs.
fn handed_on(value: &Expr, module: &Module) -> Vars {
    let Expr::Call(call) = value else { return operands(value) };
    if let Some(targets) = declared_targets(call) {
        return targets;
    }
    let compute = call.op_name().and_then(ops::lookup).map(|op| op.compute);
    let allocates =
        call.op_name() == Some("call_tir") || matches!(compute, Some(Compute::Loops(_) | Compute::Native(_)));
    if allocates && !may_be_reshaping(call, module) { Vars::new() } else { operands(value) }
}

fn may_hold_tensor(var: &Var) -> bool {
    !matches!(var.ty, Type::Prim(_) | Type::Shape(_))
}

/// The sets of variables that may share memory.
pub struct Aliases {
    /// The position of each variable's set. A variable that is not listed shares with none.
    sets: FxHashMap<Var, usize>,
    members: Vec<Vec<Var>>,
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
        bindings::for_each(&function.body, |binding| {
            handed_on(&binding.value, module).iter().for_each(|operand| link(&binding.var, operand));
        });

        let mut aliases = Aliases { sets: FxHashMap::default(), members: Vec::new() };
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
