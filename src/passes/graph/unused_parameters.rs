//! Removes the parameters of private functions that their bodies do not use.
//!
//! ```text
//! def f(a, b): return R.exp(a)     =>     def f(a): return R.exp(a)
//! y = Module.f(x, w)                      y = Module.f(x)
//! ```
//!
//! A size that only a removed parameter defined is passed as a shape.

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::calls::{self, as_private};
use super::{Pass, listed, prune};
use crate::graph::bindings;
use crate::ir::invocation::Invocation;
use crate::ir::relax::{Binding, Call, Expr, Function};
use crate::ir::{Attr, Definition, Module, Naming, PrimExpr, Shape, Type, Var};
use crate::ops::relation::{defined_sizes, matched_sizes};
use crate::validate::Refusal;
use crate::validate::gate::Results;

pub const PASS: Pass = Pass {
    namespace: "relax",
    name: "RemoveUnusedParameters",
    doc: "Removes the parameters that private functions do not use.",
    transform,
    results: Results::Kept,
    offer,
};

struct Change {
    old: Vec<Var>,
    is_kept: Vec<bool>,
    sizes: Vec<Var>,
}

/// A parameter that gives a function one size.
pub fn size_parameter(size: &Var) -> Var {
    Var::new(format!("param_{}", size.name), Type::Shape(Shape::from_iter([size.into()]).into()), Naming::Generated)
}

fn narrowed(function: &Function) -> Option<(Function, Change)> {
    let mut used: IndexSet<Var, FxBuildHasher> = IndexSet::default();
    bindings::each_use(&function.body, |var| _ = used.insert(var.clone()));
    bindings::each_use(&function.annotated_ret, |var| _ = used.insert(var.clone()));
    let (mut params, gone): (Vec<Var>, Vec<Var>) =
        function.params.iter().cloned().partition(|param| used.contains(param));
    params.iter().for_each(|param| bindings::each_use(&param.ty, |var| _ = used.insert(var.clone())));
    let defines = |params: &[Var], size: &Var| {
        let mut is_defined = false;
        params.iter().for_each(|param| defined_sizes(&param.ty, &mut |defined| is_defined |= defined == size));
        is_defined
    };
    let sizes: Vec<Var> = used.iter().filter(|size| defines(&gone, size) && !defines(&params, size)).cloned().collect();
    // A parameter that is only there to give a size would be replaced by its like.
    let gives_size = |param: &Var| param.ty.as_shape().is_some_and(|shape| shape.rank() == Some(1));
    if gone.len() <= sizes.len() && gone.iter().all(gives_size) || gone.iter().any(|param| used.contains(param)) {
        return None;
    }
    let is_kept: Vec<bool> = function.params.iter().map(|param| !gone.contains(param)).collect();
    params.extend(sizes.iter().map(size_parameter));
    let mut attrs = function.attrs.clone();
    // The parameters from this position on are weights.
    if let Some(inputs @ 0..) = attrs.value.get("num_input").and_then(Attr::as_int) {
        let left = is_kept.iter().take(inputs as usize).filter(|is_kept| **is_kept).count();
        attrs.value.set("num_input", Attr::Int(left as i64));
    }
    Some((Function { params, attrs, ..function.clone() }, Change { old: function.params.clone(), is_kept, sizes }))
}

fn offer(module: &Module, function: &Definition) -> Option<String> {
    let function = as_private(function)?;
    let (_, change) = narrowed(function).filter(|_| calls::is_changeable(module, function))?;
    let gone: Vec<_> =
        change.old.iter().zip(change.is_kept).filter(|(_, is_kept)| !is_kept).map(|(param, _)| &param.name).collect();
    Some(format!("remove {} from {}", listed(&gone), function.name))
}

fn transform(module: &Module, call: &Invocation) -> Result<Module, Refusal> {
    call.bind([]).map_err(Refusal::misuse)?;
    let mut refusal = None;
    let updated = calls::replace(module, &calls::changeable(module, narrowed), |binding, call, change: &Change| {
        let known: Vec<_> =
            change.old.iter().zip(&call.args).flat_map(|(param, arg)| matched_sizes(&param.ty, &arg.ty())).collect();
        let mut args: Vec<Expr> = call
            .args
            .iter()
            .zip(&change.is_kept)
            .filter(|(_, is_kept)| **is_kept)
            .map(|(arg, _)| arg.clone())
            .collect();
        for size in &change.sizes {
            let value: Option<&PrimExpr> = known.iter().find(|(known, _)| known == size).map(|(_, value)| value);
            args.extend(value.map(|value| Expr::Shape([value.clone()].into())));
            if value.is_none() {
                let message =
                    format!("the callee needs `{}`, which the types of these arguments do not give", size.name);
                refusal.get_or_insert(Refusal::not_applicable(binding.origin, message));
            }
        }
        vec![Binding { value: Call { args, ..call }.into(), ..binding.clone() }]
    });
    // What was computed only to be passed goes too.
    let pruned = |(new, old): (&Definition, &Definition)| match new {
        Definition::Relax(function)
            if !new.is(old) && bindings::any(&function.body, |binding| calls::direct(binding).is_some()) =>
        {
            prune::unused_bindings(module, function).map_or(new.clone(), |(pruned, _)| Definition::Relax(pruned.into()))
        }
        _ => new.clone(),
    };
    refusal.map_or_else(
        || Ok(module.with_functions(updated.functions.iter().zip(&module.functions).map(pruned).collect())),
        Err,
    )
}
