//! Moves nested functions to the top of the module. What one captures becomes its last parameters.
//!
//! ```text
//! def main(x):                            def main_inner(y, x): return R.add(x, y)
//!     def inner(y): return R.add(x, y)
//!     return inner(x)               =>    def main(x):
//!                                             inner = R.make_closure(Module.main_inner, (x,))
//!                                             return R.invoke_pure_closure(inner, (x,), ty_args=...)
//! ```

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::{SmolStr, format_smolstr};

use super::blocks::operand;
use super::{Pass, listed};
use crate::graph::uses;
use crate::ir::invocation::Invocation;
use crate::ir::relax::{Binding, Block, Call, Callee, Expr, Function, Seq};
use crate::ir::walk::{Node, Walker};
use crate::ir::{Definition, Module, Opaque, Symbol, Type, Var};
use crate::ops::relation;
use crate::validate::Refusal;
use crate::validate::gate::Results;

pub const PASS: Pass = Pass {
    namespace: "relax",
    name: "LambdaLift",
    doc: "Moves nested functions to the top of the module.",
    transform,
    results: Results::Kept,
    offer,
};

fn transform(module: &Module, call: &Invocation) -> Result<Module, Refusal> {
    call.bind([]).map_err(Refusal::misuse)?;
    let mut lifter = Lifter { names: lifted_names(module), ..Lifter::default() };
    if lifter.names.is_empty() {
        return Ok(module.clone());
    }
    if module.name.is_none() {
        let origin = module.functions.first().map(Definition::origin).unwrap_or_default();
        return Err(Refusal::not_applicable(
            origin,
            "this function stands in no `@I.ir_module`, so there is nowhere to lift to",
        ));
    }
    for definition in &module.functions {
        let changed = if let Definition::Relax(function) = definition { lifter.function(function) } else { None };
        // After those lifted from it: a function sees the inferred types only of those before it.
        match changed {
            Some(function) => lifter.add(function),
            None => lifter.functions.push(definition.clone()),
        }
    }
    lifter.refusal.map_or(Ok(module.with_functions(lifter.functions)), Err)
}

fn offer(module: &Module, function: &Definition) -> Option<String> {
    let nested = nested_functions(function);
    let (first, _) = nested.first().filter(|_| module.name.is_some())?;
    Some(match nested.len() {
        1 => format!("lift {} to {}", first.name, lifted_names(module).get(first)?),
        _ => format!("lift {} to the module", listed(&nested.iter().map(|(var, _)| &var.name).collect::<Vec<_>>())),
    })
}

/// The variable of each nested function, with the names that lead to it.
fn nested_functions(definition: &Definition) -> Vec<(Var, Vec<SmolStr>)> {
    fn search(seq: &Seq, path: &[SmolStr], found: &mut Vec<(Var, Vec<SmolStr>)>) {
        for binding in seq.bindings() {
            match &binding.value {
                Expr::Func(inner) => {
                    let path = [path, std::slice::from_ref(&binding.var.name)].concat();
                    found.push((binding.var.clone(), path.clone()));
                    search(&inner.body, &path, found);
                }
                Expr::If(branch) => {
                    [&branch.then, &branch.otherwise.value].into_iter().for_each(|arm| search(arm, path, found))
                }
                _ => {}
            }
        }
    }

    let mut found = Vec::new();
    if let Definition::Relax(function) = definition {
        search(&function.body, std::slice::from_ref(&function.name), &mut found);
    }
    found
}

/// `outer_inner` where that is unique; else the whole path; else `outer_inner_0` and so on.
fn lifted_names(module: &Module) -> FxHashMap<Var, SmolStr> {
    let mut pending: Vec<_> = module.functions.iter().flat_map(nested_functions).collect();
    let mut taken: FxHashSet<SmolStr> = module.functions.iter().map(|function| function.name().clone()).collect();
    let mut names = FxHashMap::default();
    let ends = |path: &[SmolStr]| format_smolstr!("{}_{}", path[0], path[path.len() - 1]);
    for propose in [&ends as &dyn Fn(&[SmolStr]) -> SmolStr, &|path| path.join("_").into()] {
        let mut wanted: FxHashMap<SmolStr, usize> = FxHashMap::default();
        pending.iter().for_each(|(_, path)| *wanted.entry(propose(path)).or_default() += 1);
        pending.retain(|(var, path)| {
            let name = propose(path);
            let is_free = wanted[&name] == 1 && taken.insert(name.clone());
            names.extend(is_free.then(|| (var.clone(), name)));
            !is_free
        });
    }
    for (var, path) in pending {
        names.extend(
            (0..)
                .map(|number| format_smolstr!("{}_{number}", ends(&path)))
                .find(|name| taken.insert(name.clone()))
                .map(|name| (var, name)),
        );
    }
    names
}

#[derive(Default)]
struct Lifter {
    names: FxHashMap<Var, SmolStr>,
    functions: Vec<Definition>,
    /// The functions that returned a function, and now return a closure.
    new_types: FxHashMap<SmolStr, Type>,
    /// What a variable has become: a reference to the lifted function, or a variable of a new type.
    replaced: FxHashMap<Var, Expr>,
    /// Inside a closure: how it calls itself, by its variable.
    own_calls: FxHashMap<Var, (Expr, Vec<Var>)>,
    refusal: Option<Refusal>,
    origin: crate::ir::Origin,
}

/// Whether a value that was or held a function is now a closure, which has no type but `R.Any`.
fn became_closure(old: &Type, new: &Type) -> bool {
    match (old, new) {
        (Type::Func(_), Type::Any) => true,
        (Type::Func(old), Type::Func(new)) => became_closure(&old.ret, &new.ret),
        (Type::Tuple(old), Type::Tuple(new)) => old.iter().zip(new.iter()).any(|(old, new)| became_closure(old, new)),
        _ => false,
    }
}

impl Lifter {
    fn refuse(&mut self, message: String) {
        self.refusal.get_or_insert(Refusal::not_applicable(self.origin, message));
    }

    fn add(&mut self, function: Function) {
        self.new_types.insert(function.name.clone(), function.ty());
        self.functions.push(Definition::Relax(function.into()));
    }

    fn function(&mut self, function: &Function) -> Option<Function> {
        let mut changed = Function { body: self.seq(&function.body)?, ..function.clone() };
        let result = changed.body.result.value.ty();
        if became_closure(&function.ret, &result) {
            changed.annotated_ret = changed.annotated_ret.map(|_| result);
            changed.ret = relation::return_type(&changed);
        }
        Some(changed)
    }

    /// The variables that a function needs passed to it: those it uses, less sizes that their types define.
    fn captured(&mut self, var: &Var, function: &Function) -> Vec<Var> {
        let mut captured: Vec<Var> = Vec::new();
        for free in uses::free_vars(function).into_iter().filter(|free| free != var) {
            let needed = match (self.own_calls.get(&free), self.replaced.get(&free)) {
                (Some((_, passed_on)), _) => passed_on.clone(),
                (_, Some(new)) => new.as_var().cloned().into_iter().collect(),
                _ => vec![free],
            };
            captured.extend(needed.into_iter().filter(|needed| !captured.contains(needed)).collect::<Vec<_>>());
        }
        let mut defined = FxHashSet::default();
        captured.iter().for_each(|var| relation::defined_sizes(&var.ty, &mut |size| defined.extend([size.clone()])));
        let sizes: Vec<Var> = captured.iter().flat_map(|var| crate::ir::walk::used_vars(&var.ty)).collect();
        function
            .params
            .iter()
            .for_each(|param| relation::defined_sizes(&param.ty, &mut |size| defined.extend([size.clone()])));
        let mut seen = FxHashSet::default();
        captured.into_iter().chain(sizes).filter(|var| !defined.contains(var) && seen.insert(var.clone())).collect()
    }

    /// Lifts a function. Returns the binding of its closure, if it needs one.
    fn lift(&mut self, binding: &Binding, function: &Function) -> Option<Binding> {
        let name = self.names.get(&binding.var)?.clone();
        let captured = self.captured(&binding.var, function);
        if let Some((var, why)) =
            captured.iter().find_map(|var| if let Type::Unknown(why) = var.ty { Some((var, why)) } else { None })
        {
            self.refuse(format!(
                "`{}` captures `{}`, whose type is not known: {}; annotate it",
                binding.var.name,
                var.name,
                why.describe()
            ));
        }
        let mut lifted =
            Function { name: name.clone(), params: [&function.params[..], &captured].concat(), ..function.clone() };
        let itself = Expr::global(name.clone(), lifted.ty());
        match captured.is_empty() {
            true => drop(self.replaced.insert(binding.var.clone(), itself)),
            false => drop(self.own_calls.insert(binding.var.clone(), (itself, captured.clone()))),
        }
        lifted = self.function(&lifted).unwrap_or(lifted);
        self.own_calls.remove(&binding.var);
        let global = Expr::global(name, lifted.ty());
        self.add(lifted);
        if captured.is_empty() {
            self.replaced.insert(binding.var.clone(), global);
            return None;
        }
        let closure = Call::op("make_closure", vec![global, Expr::tuple(captured.iter().map(operand))], Type::Any);
        let var = binding.var.retyped(Type::Any);
        self.replaced.insert(binding.var.clone(), Expr::Var(var.clone()));
        // The `def` line goes with the function, so this statement is a new one.
        Some(Binding { var, value: closure.into(), origin: crate::ir::Origin::none(), form: binding.form })
    }

    fn call(&mut self, old: &Call, callee: &Expr) -> Option<Call> {
        if let Some((itself, captured)) = callee.as_var().and_then(|var| self.own_calls.get(var)).cloned() {
            let args = old.args.rewritten(self).into_iter().chain(captured.iter().map(operand)).collect();
            return Some(Call { callee: Callee::Value(itself), args, ..old.clone() });
        }
        let mut call = old.walk(self)?;
        let (Callee::Value(new), Type::Func(function)) = (&call.callee, callee.ty()) else { return Some(call) };
        match new.ty() {
            Type::Any => {
                let invoke = if function.pure == Some(true) { "invoke_pure_closure" } else { "invoke_closure" };
                let ty = if matches!(old.ty, Type::Func(_)) { Type::Any } else { old.ty.clone() };
                call = Call {
                    ty_args: vec![ty.clone()],
                    origin: old.origin,
                    ..Call::op(invoke, vec![new.clone(), Expr::tuple(call.args)], ty)
                };
            }
            Type::Func(new) if became_closure(&function.ret, &new.ret) => call.ty = new.ret.clone(),
            _ => {}
        }
        Some(call)
    }
}

impl Walker for Lifter {
    fn expr(&mut self, expr: &Expr) -> Option<Expr> {
        match expr {
            Expr::Var(var) if self.own_calls.contains_key(var) => {
                self.refuse(format!("the closure `{}` uses itself other than by calling itself", var.name));
                None
            }
            Expr::Var(var) => self.replaced.get(var).cloned(),
            Expr::Global(global) => {
                let new = self.new_types.get(&global.name).filter(|new| became_closure(&global.ty, new))?;
                Some(Expr::global(global.name.clone(), new.clone()))
            }
            Expr::Call(call) if let Callee::Value(callee) = &call.callee => self.call(call, callee).map(Expr::from),
            Expr::If(_) => expr.descend(self).map(|changed| match changed {
                Expr::If(mut branch) => {
                    let ty = relation::join(&branch.then.result.value.ty(), &branch.otherwise.value.result.value.ty());
                    if became_closure(&branch.ty, &ty) {
                        Arc::make_mut(&mut branch).ty = ty;
                    }
                    Expr::If(branch)
                }
                other => other,
            }),
            _ => expr.descend(self),
        }
    }

    fn binding(&mut self, binding: &Binding) -> Option<Binding> {
        let value = self.expr(&binding.value)?;
        let mut var = binding.var.clone();
        if became_closure(&var.ty, &value.ty()) {
            var = var.retyped(value.ty());
            self.replaced.insert(binding.var.clone(), Expr::Var(var.clone()));
        }
        Some(Binding { var, value, ..binding.clone() })
    }

    fn seq(&mut self, seq: &Seq) -> Option<Seq> {
        let mut is_changed = false;
        let mut blocks = Vec::new();
        for block in &seq.blocks {
            let mut bindings = Vec::new();
            for binding in &block.bindings {
                self.origin = binding.origin;
                let changed = match &binding.value {
                    Expr::Func(function) => Some(self.lift(binding, function)),
                    _ => self.binding(binding).map(Some),
                };
                is_changed |= changed.is_some();
                bindings.extend(changed.unwrap_or_else(|| Some(binding.clone())));
            }
            let mut outputs = block.outputs.clone();
            let current = |var: &Var| self.replaced.get(var).map_or(Some(var), Expr::as_var).cloned();
            outputs.iter_mut().for_each(|outputs| outputs.value = outputs.value.iter().filter_map(current).collect());
            blocks.extend((!bindings.is_empty()).then_some(Block { bindings, outputs, origin: block.origin }));
        }
        let result = seq.result.walk(self);
        (is_changed || result.is_some()).then(|| Seq { blocks, result: result.unwrap_or_else(|| seq.result.clone()) })
    }

    fn opaque(&mut self, code: &Opaque) {
        let is_lifted = |symbol: &&Symbol| matches!(symbol, Symbol::Var(var) if self.replaced.contains_key(var) || self.own_calls.contains_key(var));
        if let Some(symbol) = code.uses.iter().find(is_lifted) {
            self.refuse(format!("`{}` is used by code that the analyzer cannot follow", symbol.name()));
        }
    }
}
