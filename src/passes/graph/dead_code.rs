//! Removes bindings whose values are not used, and private functions that nothing calls.
//!
//! ```text
//! y = R.exp(x)
//! z = R.add(x, x)     =>     z = R.add(x, x)
//! return z                   return z
//! ```

use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::SmolStr;

use super::{Pass, function_name, listed, prune};
use crate::graph::uses;
use crate::ir::invocation::{Datum, Invocation};
use crate::ir::{Definition, Module, Naming};
use crate::validate::Refusal;
use crate::validate::gate::Results;

pub const PASS: Pass = Pass {
    namespace: "relax",
    name: "DeadCodeElimination",
    doc: "Removes unused bindings, and private functions that nothing calls.",
    transform,
    results: Results::Kept,
    offer,
};

fn transform(module: &Module, call: &Invocation) -> Result<Module, Refusal> {
    let [entries] = call.bind(["entry_functions"]).map_err(Refusal::misuse)?;
    let names =
        entries.map_or(&[][..], Datum::items).iter().filter_map(|entry| function_name(module, Some(entry)).transpose());
    Ok(eliminate(module, names.map(|name| name.map(SmolStr::from)).collect::<Result<_, _>>()?))
}

/// `entries` are kept as if they were public.
pub fn eliminate(module: &Module, entries: Vec<SmolStr>) -> Module {
    let pruned = module.map_relax(|function| Some(prune::unused_bindings(module, function)?.0));
    if module.name.is_none() || module.functions.iter().all(Definition::is_public) {
        return pruned;
    }
    let called = reachable(&pruned, entries, None);
    module
        .with_functions(pruned.functions.iter().filter(|function| called.contains(function.name())).cloned().collect())
}

/// The functions that the public ones and `entries` lead to. The search ends early once it meets `goal`.
fn reachable(module: &Module, mut pending: Vec<SmolStr>, goal: Option<&SmolStr>) -> FxHashSet<SmolStr> {
    let by_name: FxHashMap<&SmolStr, &Definition> =
        module.functions.iter().map(|function| (function.name(), function)).collect();
    pending.extend(
        module.functions.iter().filter(|function| function.is_public()).map(|function| function.name().clone()),
    );
    let mut found: FxHashSet<SmolStr> = pending.iter().cloned().collect();
    let mut next = 0;
    while let Some(name) = pending.get(next).filter(|_| goal.is_none_or(|goal| !found.contains(goal))) {
        let callees = by_name.get(name).map(|function| uses::callees(function)).unwrap_or_default();
        pending.extend(callees.into_iter().filter(|callee| found.insert(callee.clone())));
        next += 1;
    }
    found
}

fn offer(module: &Module, function: &Definition) -> Option<String> {
    let name = function.name();
    let unused = if module.name.is_some()
        && !function.is_public()
        && !reachable(module, Vec::new(), Some(name)).contains(name)
    {
        name.to_string()
    } else {
        let Definition::Relax(function) = function else { return None };
        let (_, removed) = prune::unused_bindings(module, function)?;
        listed(&removed.iter().filter(|var| var.naming != Naming::Temporary).map(|var| &var.name).collect::<Vec<_>>())
    };
    Some(match (unused.is_empty(), module.functions.len()) {
        (true, _) => "remove unused code".into(),
        (false, 1) => format!("remove {unused}"),
        (false, _) => format!("remove {unused}, and any other unused code"),
    })
}
