//! Removes the fields of a private function's result that no caller uses.
//!
//! ```text
//! def f(a): return (R.exp(a), R.log(a))     =>     def f(a): return R.exp(a)
//! y = Module.f(x)[0]                               y = Module.f(x)
//! ```
//!
//! As in TVM, `CanonicalizeBindings` and `DeadCodeElimination` follow.

use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use super::blocks::{block, emit, joined, plain};
use super::calls::{self, as_private};
use super::rebind::infer;
use super::{Pass, canonicalize, dead_code};
use crate::graph::bindings;
use crate::ir::invocation::Invocation;
use crate::ir::relax::{Binding, Call, Expr, Function};
use crate::ir::{Definition, Module, Naming, Type, Var};
use crate::validate::Refusal;
use crate::validate::gate::Results;

pub const PASS: Pass = Pass {
    namespace: "relax",
    name: "RemoveUnusedOutputs",
    doc: "Removes the fields of a private function's result that no caller uses.",
    transform,
    results: Results::Kept,
    offer,
};

/// For each function that is called, the fields of its result that are used; `None` for all of it.
fn used_fields(module: &Module) -> FxHashMap<SmolStr, Option<Vec<usize>>> {
    let mut used: FxHashMap<SmolStr, Option<Vec<usize>>> = FxHashMap::default();
    for function in calls::relax_functions(module) {
        // The callee, the fields that are taken, and how many other uses there are.
        let mut results: FxHashMap<&Var, (&SmolStr, Vec<usize>, isize)> = FxHashMap::default();
        bindings::for_each(&function.body, |binding| match (&binding.value, calls::direct(binding)) {
            (_, Some((_, name))) => drop(results.insert(&binding.var, (name, Vec::new(), 0))),
            (Expr::Field(tuple, index), _)
                if let Some(result) = tuple.as_var().and_then(|var| results.get_mut(var)) =>
            {
                result.1.push(*index);
                result.2 -= 1;
            }
            _ => {}
        });
        if !results.is_empty() {
            bindings::each_operand(&function.body, |var| {
                results.get_mut(var).into_iter().for_each(|result| result.2 += 1)
            });
        }
        for (var, (name, fields, others)) in results {
            let all = used.entry(name.clone()).or_insert(Some(Vec::new()));
            *all = all
                .take()
                .filter(|_| others == 0 && matches!(var.ty, Type::Tuple(_)))
                .map(|all| [all, fields].concat());
        }
    }
    used
}

/// The fields that stay, if some go.
fn kept_fields(function: &Function, used: &FxHashMap<SmolStr, Option<Vec<usize>>>) -> Option<Vec<usize>> {
    let (Type::Tuple(fields), Type::Tuple(_)) = (&function.ret, function.body.result.value.ty()) else { return None };
    let used = used.get(&function.name)?.as_ref()?;
    Some((0..fields.len()).filter(|index| used.contains(index)).collect::<Vec<_>>())
        .filter(|kept| kept.len() < fields.len())
}

fn offer(module: &Module, function: &Definition) -> Option<String> {
    let function = as_private(function).filter(|function| matches!(function.ret, Type::Tuple(_)))?;
    kept_fields(function, &used_fields(module)).filter(|_| calls::is_changeable(module, function))?;
    Some(format!("return from {} only what is used", function.name))
}

/// One field alone, or a tuple of any other number.
fn picked<T: Clone>(fields: Vec<T>, tuple: impl FnOnce(Vec<T>) -> T) -> T {
    if let [only] = &fields[..] { only.clone() } else { tuple(fields) }
}

fn picked_type(ty: &Type, kept: &[usize]) -> Type {
    let Type::Tuple(fields) = ty else { return ty.clone() };
    picked(kept.iter().filter_map(|index| fields.get(*index).cloned()).collect(), |fields| Type::Tuple(fields.into()))
}

fn narrowed(function: &Function, kept: &[usize]) -> Function {
    let (mut narrowed, mut taken) = (function.clone(), Vec::new());
    let field = |index: &usize| match &function.body.result.value {
        Expr::Tuple(fields) => fields[*index].clone(),
        whole => emit(&mut taken, "", Expr::Field(whole.clone().into(), *index)),
    };
    narrowed.body.result.value = picked(kept.iter().map(field).collect(), Expr::tuple);
    narrowed.body.blocks = joined(narrowed.body.blocks.into_iter().chain([block(taken, false)]));
    narrowed.ret = picked_type(&function.ret, kept);
    narrowed.annotated_ret = function.annotated_ret.as_ref().map(|ty| picked_type(ty, kept));
    narrowed
}

fn transform(module: &Module, call: &Invocation) -> Result<Module, Refusal> {
    call.bind([]).map_err(Refusal::misuse)?;
    let used = used_fields(module);
    let new = calls::changeable(module, |function| {
        kept_fields(function, &used).map(|kept| (narrowed(function, &kept), kept))
    });
    // The old tuple is built again from the new result, with nothing in the gaps, for the passes that follow to see through.
    let updated = calls::replace(module, &new, |binding, call, kept: &Vec<usize>| {
        let ty = infer(&call).unwrap_or_else(|_| picked_type(&binding.var.ty, kept));
        let var = Var::new(
            binding.var.name.clone(),
            ty.clone(),
            if kept.len() == 1 { Naming::Generated } else { binding.var.naming },
        );
        let mut bindings = vec![Binding { var: var.clone(), value: Call { ty, ..call }.into(), ..*binding }];
        let field = |index: usize| match kept.iter().position(|kept| *kept == index) {
            None => Expr::tuple([]),
            Some(_) if kept.len() == 1 => Expr::Var(var.clone()),
            Some(position) => emit(&mut bindings, "", Expr::Field(Expr::Var(var.clone()).into(), position)),
        };
        let fields = Expr::tuple((0..kept.last().map_or(0, |last| last + 1)).map(field));
        bindings.push(plain(binding.var.clone(), fields));
        bindings
    });
    Ok(dead_code::eliminate(&canonicalize::all(&updated)?, Vec::new()))
}
