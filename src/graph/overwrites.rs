//! Which tensors of a Relax function may change after they are made.

use std::cell::OnceCell;

use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::SmolStr;

use super::aliases::{self, Aliases, Vars};
use super::{bindings, effects, uses};
use crate::ir::relax::{Call, Callee, Expr, Function};
use crate::ir::tir::{Param, PrimFunc, Stmt, StmtKind};
use crate::ir::{Definition, Module, Type, Var};
use crate::kernel::memory::Memory;

pub struct Overwrites<'a> {
    module: &'a Module,
    /// Whether a call with an effect is taken to write into whatever it is given.
    suspects_impure_calls: bool,
    /// For each kernel, the positions of the parameters that it stores into.
    outputs: OnceCell<FxHashMap<SmolStr, Vec<usize>>>,
    /// The Relax functions that may overwrite a tensor, themselves or through others.
    writers: OnceCell<FxHashSet<SmolStr>>,
    /// The functions whose results may reach a writer.
    called: OnceCell<FxHashSet<SmolStr>>,
}

fn outputs(kernel: &PrimFunc) -> Vec<usize> {
    let memory = Memory::of(kernel);
    let mut stored = Vec::new();
    let mut note = |stmt: &Stmt| {
        if let StmtKind::Store { buffer, .. } = &stmt.kind {
            stored.push(memory.storage(buffer));
        }
        false
    };
    kernel.body.iter().for_each(|stmt| _ = stmt.any(&mut note));
    let is_stored =
        |param: &Param| matches!(param, Param::Buffer { buffer, .. } if stored.contains(&memory.storage(buffer)));
    (0..kernel.params.len()).filter(|position| is_stored(&kernel.params[*position])).collect()
}

impl<'a> Overwrites<'a> {
    /// All the writes that cannot be ruled out.
    pub fn new(module: &'a Module) -> Overwrites<'a> {
        Overwrites { suspects_impure_calls: true, ..Overwrites::in_place(module) }
    }

    /// Only the writes that a call declares, or that are seen in its kernel.
    pub fn in_place(module: &'a Module) -> Overwrites<'a> {
        Overwrites {
            module,
            suspects_impure_calls: false,
            outputs: OnceCell::new(),
            writers: OnceCell::new(),
            called: OnceCell::new(),
        }
    }

    /// The inputs that a call's kernel stores into. Relax wants them declared, but nothing checks that.
    fn stored_inputs<'c>(&self, call: &'c Call) -> Vec<&'c Expr> {
        let [Expr::Global(kernel), Expr::Tuple(inputs), ..] = &call.args[..] else { return Vec::new() };
        let outputs = self.outputs.get_or_init(|| {
            let of_kernel = |definition: &Definition| match definition {
                Definition::Prim(kernel) => Some((kernel.name.clone(), outputs(kernel))),
                _ => None,
            };
            self.module.functions.iter().filter_map(of_kernel).collect()
        });
        outputs.get(&kernel.name).into_iter().flatten().filter_map(|position| inputs.get(*position)).collect()
    }

    /// Whether the call itself may overwrite an operand. A Relax function only does so through the calls in it.
    fn is_write(&self, call: &Call) -> bool {
        if aliases::declared_targets(call).is_some() || !self.stored_inputs(call).is_empty() {
            return true;
        }
        let is_suspect = match &call.callee {
            Callee::Op(name) => name != "print" && name != "assert_op",
            Callee::Value(Expr::Global(global)) => !matches!(self.module.get(&global.name), Some(Definition::Relax(_))),
            Callee::Value(callee) => {
                !matches!(callee.ty(), Type::Func(function) if function.params.is_some() && !function.ret.is_void())
            }
        };
        self.suspects_impure_calls && is_suspect && effects::is_pure_call(call) != Some(true)
    }

    fn writers(&self) -> &FxHashSet<SmolStr> {
        let writes = |definition: &Definition| {
            let Definition::Relax(function) = definition else { return false };
            bindings::any(&function.body, |binding| binding.value.as_call().is_some_and(|call| self.is_write(call)))
        };
        self.writers.get_or_init(|| uses::with_callers(self.module, writes))
    }

    /// Whether any function of the module may overwrite a tensor.
    pub fn are_any(&self) -> bool {
        !self.writers().is_empty()
    }

    /// The variables into whose memory computing the value may write, if it may write at all.
    pub fn targets(&self, value: &Expr) -> Option<Vars> {
        let writes_any_operand = match value {
            _ if effects::is_opaque(value) => self.suspects_impure_calls,
            Expr::Call(call) if let Some(mut targets) = aliases::declared_targets(call) => {
                targets.extend(self.stored_inputs(call).into_iter().flat_map(aliases::operands));
                return Some(targets);
            }
            Expr::Call(call) => self.is_write(call) || uses::may_call(call, || self.writers()),
            Expr::If(_) => {
                let inner = bindings::inner_seqs(value).flat_map(|arm| arm.bindings());
                return inner.filter_map(|binding| self.targets(&binding.value)).reduce(|mut all, next| {
                    all.extend(next);
                    all
                });
            }
            _ => false,
        };
        writes_any_operand.then(|| aliases::operands(value))
    }

    pub fn writes(&self, value: &Expr) -> bool {
        self.targets(value).is_some()
    }

    /// The variables that may share memory with a tensor which is overwritten, here or by a caller.
    pub fn of(&self, function: &Function) -> FxHashSet<Var> {
        let mut targets = Vec::new();
        bindings::for_each(&function.body, |binding| {
            // The bindings of a branch are visited by themselves.
            if !matches!(binding.value, Expr::If(_)) {
                targets.extend(self.targets(&binding.value).into_iter().flatten());
            }
        });
        let called = || self.called.get_or_init(|| self.module.functions.iter().flat_map(uses::callees).collect());
        if self.are_any() && called().contains(&function.name) {
            targets.extend(aliases::operands(&function.body.result.value));
        }
        if targets.is_empty() { FxHashSet::default() } else { Aliases::of(function, self.module).closure(targets) }
    }
}
