//! The passes over Relax functions, and what several of them need.

pub mod bind_sizes;
mod blocks;
pub mod calls;
pub mod canonicalize;
pub mod common_subexpr;
pub mod conversion;
pub mod dead_code;
pub mod decompose;
pub mod expand_tuples;
mod extract;
pub mod fold_constant;
pub mod fusion;
pub mod inline;
pub mod lambda_lift;
pub mod legalize;
pub mod normalize;
pub mod prune;
mod rebind;
pub mod remove_purity;
pub mod selection;
pub mod settle;
pub mod to_dataflow;
pub mod to_non_dataflow;
pub mod topological_sort;
pub mod unused_outputs;
pub mod unused_parameters;

use rustc_hash::FxHashMap;
use selection::{Local, Selection};

use super::{Pass, flag};
use crate::ir::invocation::Datum;
use crate::ir::relax::Function;
use crate::ir::{Attr, Module, Origin};
use crate::validate::{self, Refusal};

/// Validates what a transformation has made, and settles the Relax functions that it has changed.
pub fn finish(old: &Module, new: &Module) -> Result<Module, Refusal> {
    if old.is(new) {
        return Ok(new.clone());
    }
    validate::keeps_unknown_code(&old.functions, &new.functions)?;
    let before: FxHashMap<_, &Function> =
        calls::relax_functions(old).map(|function| (&function.name, function)).collect();
    let settled = each_function(new, |function| match before.get(&function.name) {
        Some(old) if std::ptr::eq(*old, function) => Ok(None),
        old => settle::settle(function, old.copied()),
    })?;
    validate::keeps_views(old, &settled)?;
    Ok(settled)
}

/// Replaces the Relax functions for which `change` has a result, or stops at the first refusal.
fn each_function(
    module: &Module,
    mut change: impl FnMut(&Function) -> Result<Option<Function>, Refusal>,
) -> Result<Module, Refusal> {
    let mut refusal = None;
    let changed = module.map_relax(|function| {
        refusal.is_none().then(|| change(function))?.map_err(|refused| refusal = Some(refused)).ok()?
    });
    refusal.map_or(Ok(changed), Err)
}

/// An argument that names a function of the module.
fn function_name<'a>(module: &Module, given: Option<&'a Datum>) -> Result<Option<&'a str>, Refusal> {
    match given {
        None => Ok(None),
        Some(Datum::Attr(Attr::Str(name))) if module.get(name).is_some() => Ok(Some(name)),
        Some(Datum::Attr(Attr::Str(name))) => {
            Err(Refusal::not_applicable(Origin::none(), format!("the module has no function `{name}`")))
        }
        _ => Err(Refusal::misuse("a function is named by a string")),
    }
}

/// `a`, `a and b`, or `a, b and 3 more`.
fn listed(names: &[impl AsRef<str>]) -> String {
    match names {
        [] => String::new(),
        [only] => only.as_ref().into(),
        [first, second] => format!("{} and {}", first.as_ref(), second.as_ref()),
        [first, second, rest @ ..] => format!("{}, {} and {} more", first.as_ref(), second.as_ref(), rest.len()),
    }
}
