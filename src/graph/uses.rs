//! Which variables and functions a piece of IR needs.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use smol_str::SmolStr;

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

/// The functions that pass the test, and all that lead to one of them.
pub fn with_callers(module: &Module, test: impl Fn(&Definition) -> bool) -> FxHashSet<SmolStr> {
    let mut pending: Vec<&SmolStr> = module.functions.iter().filter(|own| test(own)).map(Definition::name).collect();
    let mut callers: FxHashMap<SmolStr, Vec<&SmolStr>> = FxHashMap::default();
    for caller in module.functions.iter().filter(|_| !pending.is_empty()) {
        callees(caller).into_iter().for_each(|callee| callers.entry(callee).or_default().push(caller.name()));
    }
    let mut found = FxHashSet::default();
    while let Some(name) = pending.pop() {
        if found.insert(name.clone()) {
            pending.extend(callers.get(name).into_iter().flatten());
        }
    }
    found
}

/// Whether a call may run one of these functions of the module. A closure or a local function may be any.
pub fn may_call<'a>(call: &Call, functions: impl FnOnce() -> &'a FxHashSet<SmolStr>) -> bool {
    let invokes_closure = matches!(call.op_name(), Some("invoke_closure" | "invoke_pure_closure"));
    match (&call.callee, call.args.first()) {
        (Callee::Value(Expr::Global(global)), _) => functions().contains(&global.name),
        (Callee::Op(_), Some(Expr::Global(global))) => functions().contains(&global.name),
        (Callee::Op(_), _) if !invokes_closure => false,
        _ => !functions().is_empty(),
    }
}
