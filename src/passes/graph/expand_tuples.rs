//! Passes the fields of a tuple to a private function one by one.
//!
//! ```text
//! def f(pair): return R.exp(pair[0])     =>     def f(pair_0, pair_1): return R.exp(pair_0)
//! y = Module.f((x, w))                          y = Module.f(x, w)
//! ```
//!
//! As in TVM, `CanonicalizeBindings` and `DeadCodeElimination` follow.

use super::blocks::{block, emit, joined, plain};
use super::calls::{self, as_private};
use super::{Pass, canonicalize, dead_code, listed};
use crate::ir::invocation::Invocation;
use crate::ir::relax::{Binding, Call, Expr, Function};
use crate::ir::{Definition, Module, Naming, Type, Var};
use crate::validate::Refusal;
use crate::validate::gate::Results;

pub const PASS: Pass = Pass {
    namespace: "relax",
    name: "ExpandTupleArguments",
    doc: "Passes the fields of a tuple to a private function one by one.",
    transform,
    results: Results::Kept,
    offer,
};

fn is_tuple(param: &&Var) -> bool {
    matches!(param.ty, Type::Tuple(_))
}

fn offer(module: &Module, function: &Definition) -> Option<String> {
    let function = as_private(function)?;
    let tuples: Vec<_> = function.params.iter().filter(is_tuple).map(|param| &param.name).collect();
    (!tuples.is_empty() && calls::is_changeable(module, function))
        .then(|| format!("pass the fields of {} one by one", listed(&tuples)))
}

/// Adds the parameters that stand for one, and the bindings that put it together again.
fn expand_param(param: &Var, params: &mut Vec<Var>, bindings: &mut Vec<Binding>) {
    let Type::Tuple(types) = &param.ty else { return params.push(param.clone()) };
    let field =
        |(index, ty): (usize, &Type)| Var::new(format!("{}_{index}", param.name), ty.clone(), Naming::Generated);
    let fields: Vec<Var> = types.iter().enumerate().map(field).collect();
    fields.iter().for_each(|field| expand_param(field, params, bindings));
    bindings.push(plain(param.clone(), Expr::tuple(fields.into_iter().map(Expr::Var))));
}

fn expand_argument(arg: Expr, ty: &Type, args: &mut Vec<Expr>, bindings: &mut Vec<Binding>) {
    let Type::Tuple(types) = ty else { return args.push(arg) };
    for (index, ty) in types.iter().enumerate() {
        let field = match &arg {
            Expr::Tuple(fields) if index < fields.len() => fields[index].clone(),
            _ => emit(bindings, "", Expr::Field(arg.clone().into(), index)),
        };
        expand_argument(field, ty, args, bindings);
    }
}

fn transform(module: &Module, call: &Invocation) -> Result<Module, Refusal> {
    call.bind([]).map_err(Refusal::misuse)?;
    let new = calls::changeable(module, |function| {
        function.params.iter().find(is_tuple)?;
        let (mut params, mut packed) = (Vec::new(), Vec::new());
        function.params.iter().for_each(|param| expand_param(param, &mut params, &mut packed));
        let mut expanded = Function { params, ..function.clone() };
        expanded.body.blocks = joined([block(packed, false)].into_iter().chain(expanded.body.blocks));
        Some((expanded, function.params.clone()))
    });
    let updated = calls::replace(module, &new, |binding, call, params: &Vec<Var>| {
        let (mut args, mut bindings) = (Vec::new(), Vec::new());
        call.args
            .iter()
            .zip(params)
            .for_each(|(arg, param)| expand_argument(arg.clone(), &param.ty, &mut args, &mut bindings));
        bindings.push(Binding { value: Call { args, ..call }.into(), ..binding.clone() });
        bindings
    });
    Ok(dead_code::eliminate(&canonicalize::all(&updated)?, Vec::new()))
}
