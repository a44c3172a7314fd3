//! Moves the selected bindings to a new private function, and calls it in their place.
//!
//! ```text
//! a = R.exp(x)                 def main_part(x): a = R.exp(x); b = R.add(a, x); return b
//! b = R.add(a, x)       =>
//! c = R.log(b)                 b = Module.main_part(x)
//!                              c = R.log(b)
//! ```

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashSet};
use smol_str::format_smolstr;

use super::blocks::{block, emit, expand, operand, plain};
use super::rebind::Rebinder;
use super::unused_parameters::size_parameter;
use super::{Local, Selection};
use crate::graph::{bindings, effects, uses};
use crate::ir::relax::{Binding, Call, Callee, Expr, Form, Function, Seq};
use crate::ir::tir::Clause;
use crate::ir::{Definition, Module, Naming, Origin, Type, Var};
use crate::ops::relation::{self, defined_sizes};
use crate::validate::Refusal;

pub const SELECTED: Local = Local {
    name: "Extract",
    offer: |module, selection| {
        (selection.is_range && module.name.is_some())
            .then(|| format!("move these bindings to {}", free_name(module, selection)))
    },
    transform,
};

fn free_name(module: &Module, selection: &Selection) -> smol_str::SmolStr {
    let stem = format_smolstr!("{}_part", selection.function.name);
    let numbered = (1..).map(|number| format_smolstr!("{stem}{number}"));
    [stem.clone()].into_iter().chain(numbered).find(|name| module.get(name).is_none()).unwrap_or_default()
}

fn sizes_defined_by<'a>(vars: impl IntoIterator<Item = &'a Var>) -> FxHashSet<Var> {
    let mut sizes = FxHashSet::default();
    vars.into_iter().for_each(|var| defined_sizes(&var.ty, &mut |size| sizes.extend([size.clone()])));
    sizes
}

fn transform(module: &Module, selection: &Selection) -> Result<Module, Refusal> {
    let (caller, selected) = (selection.function, selection.bindings);
    let refuse = |message: String| Err(Refusal::not_applicable(selected[0].origin, message));
    let rest = expand(caller, |binding| selection.holds(binding).then(Vec::new)).unwrap_or_else(|| caller.clone());
    let mut used_later = FxHashSet::default();
    bindings::each_use(&rest, |var| used_later.extend([var.clone()]));
    let results: Vec<&Var> =
        selected.iter().map(|binding| &binding.var).filter(|var| used_later.contains(var)).collect();

    // The sizes that have a value before the selection, and those that it gives one.
    let mut known = sizes_defined_by(&caller.params);
    bindings::any(&caller.body, |binding| {
        known.extend(sizes_defined_by(
            Some(&binding.var).filter(|_| binding.form == Form::MatchCast && !selection.holds(binding)),
        ));
        selection.holds(binding)
    });
    let casts = selected.iter().filter(|binding| binding.form == Form::MatchCast).map(|binding| &binding.var);
    let own: FxHashSet<Var> = &sizes_defined_by(casts) - &known;
    if let Some(size) = own.iter().filter(|size| used_later.contains(size)).min_by_key(|size| &size.name) {
        return refuse(format!("the size `{}` is defined in the selection and used after it", size.name));
    }

    let result =
        if let [only] = results[..] { operand(only) } else { Expr::tuple(results.iter().copied().map(operand)) };
    let mut function = Function {
        name: free_name(module, selection),
        params: Vec::new(),
        body: Seq { blocks: vec![block(selected.to_vec(), selection.in_dataflow)], result: Clause::unwritten(result) },
        ret: Type::Any,
        annotated_ret: None,
        pure: selection.in_dataflow || selected.iter().all(|binding| effects::is_pure(&binding.value)),
        private: true,
        attrs: Clause::default(),
        origin: Origin::none(),
        decorator: Origin::none(),
    };
    let mut needed: IndexSet<Var, FxBuildHasher> = uses::free_vars(&function).into_iter().collect();
    bindings::each_use(&function.body, |var| needed.extend(known.contains(var).then(|| var.clone())));
    for var in needed.clone() {
        bindings::each_use(&var.ty, |size| needed.extend([size.clone()]));
    }
    let (sizes, values): (Vec<Var>, Vec<Var>) =
        needed.into_iter().partition(|var| known.contains(var) && !caller.params.contains(var));
    if let Some((var, why)) =
        values.iter().chain(results.iter().copied()).find_map(|var| Some((var, var.ty.unknown()?)))
    {
        return refuse(format!("the type of `{}` is not known: {}", var.name, why.describe()));
    }
    let given = sizes_defined_by(&values);
    let sizes: Vec<&Var> = sizes.iter().filter(|size| !given.contains(size)).collect();
    let args = values.iter().map(operand).chain(sizes.iter().map(|&size| Expr::Shape([size.into()].into()))).collect();
    function.params = values.iter().cloned().chain(sizes.into_iter().map(size_parameter)).collect();
    function.ret = relation::return_type(&function);

    let ty = function.body.result.value.ty();
    let callee = Callee::Value(Expr::global(function.name.clone(), function.ty()));
    let call = Expr::from(Call { callee, ..Call::op("", args, ty.clone()) });
    let mut in_place = Vec::new();
    match results[..] {
        [] => in_place.push(Binding { form: Form::Statement, ..plain(Var::new("", ty, Naming::Temporary), call) }),
        [only] => in_place.push(plain(only.clone(), call)),
        _ => {
            let tuple = emit(&mut in_place, "results", call);
            in_place.extend(
                results
                    .iter()
                    .zip(0..)
                    .map(|(&var, index)| plain(var.clone(), Expr::Field(tuple.clone().into(), index))),
            );
        }
    }
    let mut rebinder = Rebinder::default();
    own.iter().for_each(|size| rebinder.loosen_size(size));
    let function = rebinder.run(&function)?.unwrap_or(function);
    let mut module = selection
        .with(module, expand(caller, |binding| selection.holds(binding).then(|| std::mem::take(&mut in_place))));
    let position = module.functions.iter().position(|known| *known.name() == caller.name).unwrap_or(0);
    module.functions.insert(position, Definition::Relax(function.into()));
    Ok(module)
}
