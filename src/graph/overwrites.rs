//! Which tensors of a Relax function may change after they are made.

use std::cell::OnceCell;

use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::SmolStr;

use super::{bindings, effects, uses};
use crate::ir::relax::{Call, Callee, Expr, Function};
use crate::ir::{Definition, Module, Type, Var};
use crate::ops::{self, Compute};

pub struct Overwrites<'a> {
    module: &'a Module,
    /// The functions that the module calls, if any function of it overwrites anything.
    called: OnceCell<Option<FxHashSet<SmolStr>>>,
}

/// Whether the result may share memory with an operand. Compiled code makes a view of any mere reshaping.
fn may_share(value: &Expr) -> bool {
    let Expr::Call(call) = value else { return true };
    match (call.op_name(), &call.args[..]) {
        (Some("call_tir"), [_, Expr::Tuple(inputs), ..]) => inputs.len() == 1,
        (Some("reshape" | "flatten" | "expand_dims" | "squeeze" | "nn.batch_flatten" | "permute_dims"), _) => true,
        (Some("astype" | "broadcast_to" | "strided_slice" | "tile" | "repeat" | "nn.pad"), [data, ..]) => {
            crate::ir::equal::same(&data.ty(), &call.ty)
        }
        (name, _) => {
            !matches!(name.and_then(ops::lookup).map(|op| op.compute), Some(Compute::Loops(_) | Compute::Native(_)))
        }
    }
}

impl<'a> Overwrites<'a> {
    pub fn new(module: &'a Module) -> Overwrites<'a> {
        Overwrites { module, called: OnceCell::new() }
    }

    /// Whether the call itself may overwrite an operand. A Relax function only does so through the calls in it.
    fn overwrites(&self, call: &Call) -> bool {
        effects::may_overwrite_operand(call)
            && match &call.callee {
                Callee::Op(name) => name != "print" && name != "assert_op",
                Callee::Value(Expr::Global(global)) => {
                    !matches!(self.module.get(&global.name), Some(Definition::Relax(_)))
                }
                Callee::Value(callee) => {
                    !matches!(callee.ty(), Type::Func(function) if function.params.is_some() && !function.ret.is_void())
                }
            }
    }

    fn called(&self) -> Option<&FxHashSet<SmolStr>> {
        let writes = |definition: &Definition| {
            matches!(definition, Definition::Relax(function)
                if bindings::any(&function.body, |binding| binding.value.as_call().is_some_and(|call| self.overwrites(call))))
        };
        let functions = &self.module.functions;
        self.called
            .get_or_init(|| functions.iter().any(writes).then(|| functions.iter().flat_map(uses::callees).collect()))
            .as_ref()
    }

    /// Whether computing the value may write into its operands.
    pub fn writes(&self, value: &Expr) -> bool {
        let is_writer = |call: &Call| {
            self.overwrites(call) || {
                let calls_function = matches!(call.op_name(), None | Some("invoke_pure_closure" | "make_closure"));
                calls_function && self.called().is_some()
            }
        };
        value.as_call().is_some_and(is_writer) || effects::is_opaque(value)
    }

    /// The variables that may share memory with a tensor which is overwritten, here or by a caller.
    pub fn of(&self, function: &Function) -> FxHashSet<Var> {
        let mut pending = Vec::new();
        bindings::for_each(&function.body, |binding| {
            if self.writes(&binding.value) {
                bindings::each_operand(&binding.value, |var| pending.push(var.clone()));
            }
        });
        if self.called().is_some_and(|called| called.contains(&function.name)) {
            bindings::each_operand(&function.body.result.value, |var| pending.push(var.clone()));
        }
        let mut sharing: FxHashMap<Var, Vec<Var>> = FxHashMap::default();
        bindings::for_each(&function.body, |binding| {
            if !pending.is_empty() && may_share(&binding.value) {
                bindings::each_operand(&binding.value, |operand| {
                    sharing.entry(binding.var.clone()).or_default().push(operand.clone());
                    sharing.entry(operand.clone()).or_default().push(binding.var.clone());
                });
            }
        });
        let mut found = FxHashSet::default();
        while let Some(var) = pending.pop() {
            pending.extend(sharing.remove(&var).into_iter().flatten());
            found.insert(var);
        }
        found
    }
}
