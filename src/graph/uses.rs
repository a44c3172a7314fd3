//! Which variables and functions a piece of IR needs.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use smol_str::SmolStr;

use super::bindings;
use crate::ir::relax::{Binding, Call, Callee, Expr, Form, Function};
use crate::ir::walk::{Node, Walker};
use crate::ir::{Definition, Module, Type, Var};
use crate::ops::relation::defined_sizes;

/// The variables that a function uses but does not bind, in order of first use. The sizes in its parameters'
/// types count as bound.
pub fn free_vars(function: &Function) -> Vec<Var> {
    #[derive(Default)]
    struct Free {
        used: IndexSet<Var, FxBuildHasher>,
        bound: FxHashSet<Var>,
    }

    impl Free {
        fn bind_sizes(&mut self, ty: &Type) {
            defined_sizes(ty, &mut |size| self.bound.extend([size.clone()]));
        }
    }

    impl Walker for Free {
        fn ty(&mut self, ty: &Type) -> Option<Type> {
            // A function type binds the sizes of its own parameters.
            if matches!(ty, Type::Func(_)) { None } else { ty.descend(self) }
        }

        fn var(&mut self, var: &Var) -> Option<Var> {
            self.used.insert(var.clone());
            None
        }

        fn define(&mut self, var: &Var) -> Option<Var> {
            self.bound.insert(var.clone());
            self.ty(&var.ty);
            None
        }

        fn binding(&mut self, binding: &Binding) -> Option<Binding> {
            match &binding.value {
                _ if binding.form == Form::MatchCast => self.bind_sizes(&binding.var.ty),
                Expr::Func(inner) => inner.params.iter().for_each(|param| self.bind_sizes(&param.ty)),
                _ => {}
            }
            binding.descend(self)
        }
    }

    let mut free = Free::default();
    function.params.iter().for_each(|param| free.bind_sizes(&param.ty));
    function.walk(&mut free);
    free.used.into_iter().filter(|var| !free.bound.contains(var)).collect()
}

/// The functions of the module that a definition mentions.
pub fn callees(definition: &Definition) -> Vec<SmolStr> {
    struct Callees(Vec<SmolStr>);

    impl Walker for Callees {
        fn global(&mut self, name: &SmolStr) {
            self.0.push(name.clone());
        }
    }

    let mut found = Callees(Vec::new());
    definition.walk(&mut found);
    found.0
}

/// The functions that pass the test, and all that may lead to one of them.
pub fn with_callers(module: &Module, test: impl Fn(&Definition) -> bool) -> FxHashSet<SmolStr> {
    let mut pending: Vec<&SmolStr> = module.functions.iter().filter(|own| test(own)).map(Definition::name).collect();
    let mut callers: FxHashMap<SmolStr, Vec<&SmolStr>> = FxHashMap::default();
    for caller in module.functions.iter().filter(|_| !pending.is_empty()) {
        callees(caller).into_iter().for_each(|callee| callers.entry(callee).or_default().push(caller.name()));
    }
    if !pending.is_empty() {
        pending.extend(module.functions.iter().filter(|own| calls_a_value(own)).map(Definition::name));
    }
    let mut found = FxHashSet::default();
    while let Some(name) = pending.pop() {
        if found.insert(name.clone()) {
            pending.extend(callers.get(name).into_iter().flatten());
        }
    }
    found
}

/// Whether the call is to a closure or a function in a variable, which may be any.
fn is_indirect(call: &Call) -> bool {
    match &call.callee {
        Callee::Op(name) => name == "invoke_closure" || name == "invoke_pure_closure",
        Callee::Value(callee) => !matches!(callee, Expr::Global(_)),
    }
}

fn calls_a_value(definition: &Definition) -> bool {
    let Definition::Relax(function) = definition else { return false };
    bindings::any(&function.body, |binding| binding.value.as_call().is_some_and(is_indirect))
}

/// Whether a call may run one of these functions of the module.
pub fn may_call<'a>(call: &Call, functions: impl FnOnce() -> &'a FxHashSet<SmolStr>) -> bool {
    match (&call.callee, call.args.first()) {
        _ if is_indirect(call) => !functions().is_empty(),
        (Callee::Value(Expr::Global(global)), _) | (_, Some(Expr::Global(global))) => {
            functions().contains(&global.name)
        }
        _ => false,
    }
}
