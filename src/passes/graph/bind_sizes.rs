//! Gives symbolic sizes fixed values.
//!
//! ```text
//! def main(x: R.Tensor(("n", 4))):     {"n": 16}     def main(x: R.Tensor((16, 4))):
//!     y = R.reshape(x, (n * 4,))          =>             y = R.reshape(x, (64,))
//! ```

use rustc_hash::FxHashSet;

use super::rebind::Rebinder;
use super::{Pass, each_function, function_name};
use crate::graph::bindings;
use crate::ir::invocation::{Datum, Invocation};
use crate::ir::relax::{Form, Function};
use crate::ir::{Attr, Module, Origin, PrimExpr, Var};
use crate::ops::relation::defined_sizes;
use crate::validate::Refusal;
use crate::validate::gate::Results;

pub const PASS: Pass = Pass {
    namespace: "relax",
    name: "BindSymbolicVars",
    doc: "Gives symbolic sizes fixed values, as in `BindSymbolicVars({\"n\": 16})`.",
    transform,
    // It needs values, which a list of actions cannot guess.
    results: Results::Kept,
    offer: |_, _| None,
};

fn sizes_of(function: &Function) -> Vec<Var> {
    let mut sizes = Vec::new();
    let mut add =
        |var: &Var| defined_sizes(&var.ty, &mut |size| sizes.extend((!sizes.contains(size)).then(|| size.clone())));
    function.params.iter().for_each(&mut add);
    bindings::for_each(&function.body, |binding| {
        if binding.form == Form::MatchCast {
            add(&binding.var);
        }
    });
    sizes
}

fn transform(module: &Module, call: &Invocation) -> Result<Module, Refusal> {
    let [values, only] = call.bind(["binding_map", "func_name"]).map_err(Refusal::misuse)?;
    let misuse = || Refusal::misuse("`BindSymbolicVars` takes sizes by name, as in `BindSymbolicVars({\"n\": 16})`");
    let Some(Datum::Attr(Attr::Map(values))) = values else { return Err(misuse()) };
    let (only, mut bound) = (function_name(module, only)?, FxHashSet::default());
    let changed = each_function(module, |function| {
        let (mut rebinder, before) = (Rebinder::default(), sizes_of(function));
        let mut is_touched = false;
        for (name, value) in values.0.iter().filter(|_| only.is_none_or(|only| only == function.name)) {
            let value = value.as_int().filter(|value| *value >= 0).ok_or_else(misuse)?;
            match before.iter().filter(|size| size.name == *name).collect::<Vec<_>>()[..] {
                [] => continue,
                [size] => rebinder.set_size(size, PrimExpr::dim(value)),
                _ => {
                    return Err(Refusal::not_applicable(
                        function.origin,
                        format!("`{}` has several sizes named `{name}`", function.name),
                    ));
                }
            }
            bound.insert(name);
            is_touched = true;
        }
        if is_touched { rebinder.run(function) } else { Ok(None) }
    })?;
    match values.0.iter().find(|(name, _)| !bound.contains(name)) {
        Some((name, _)) => {
            Err(Refusal::not_applicable(Origin::none(), format!("no function has a symbolic size `{name}`")))
        }
        None => Ok(changed),
    }
}
