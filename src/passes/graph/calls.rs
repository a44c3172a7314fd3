//! What the passes that change a function's signature share.

use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::{SmolStr, format_smolstr};

use super::blocks::expand;
use crate::graph::{bindings, uses};
use crate::ir::relax::{Binding, Call, Callee, Expr, Function};
use crate::ir::{Definition, Module};

/// A binding's call to a function of the module, and that function's name.
pub fn direct(binding: &Binding) -> Option<(&Call, &SmolStr)> {
    let call = binding.value.as_call()?;
    if let Callee::Value(Expr::Global(global)) = &call.callee { Some((call, &global.name)) } else { None }
}

pub fn relax_functions(module: &Module) -> impl Iterator<Item = &Function> {
    module
        .functions
        .iter()
        .filter_map(|function| if let Definition::Relax(function) = function { Some(&**function) } else { None })
}

/// Takes the first of `stem`, `stem1`, `stem2` and so on that is free, trying from `first` on.
pub fn numbered_name(stem: &SmolStr, first: usize, taken: &mut FxHashSet<SmolStr>) -> SmolStr {
    let mut names = (first..).map(|number| if number == 0 { stem.clone() } else { format_smolstr!("{stem}{number}") });
    names.find(|name| taken.insert(name.clone())).unwrap_or_default()
}

pub fn as_private(function: &Definition) -> Option<&Function> {
    match function {
        Definition::Relax(private) if !function.is_public() => Some(private),
        _ => None,
    }
}

/// The functions that are mentioned other than by being called, as by `R.make_closure`.
pub fn escaped(module: &Module) -> FxHashSet<SmolStr> {
    let mut mentions: FxHashMap<SmolStr, isize> = FxHashMap::default();
    module.functions.iter().flat_map(uses::callees).for_each(|name| *mentions.entry(name).or_default() += 1);
    for function in relax_functions(module) {
        bindings::for_each(&function.body, |binding| {
            direct(binding).into_iter().for_each(|(_, name)| *mentions.entry(name.clone()).or_default() -= 1);
        });
    }
    mentions.into_iter().filter(|(_, count)| *count > 0).map(|(name, _)| name).collect()
}

/// The functions whose every call is in sight, each with what `change` makes of it.
pub fn changeable<T>(module: &Module, mut change: impl FnMut(&Function) -> Option<T>) -> FxHashMap<SmolStr, T> {
    let escaped = std::cell::LazyCell::new(|| escaped(module));
    let privates = module.functions.iter().filter(|_| module.name.is_some()).filter_map(as_private);
    privates
        .filter_map(|function| {
            Some((function.name.clone(), change(function).filter(|_| !escaped.contains(&function.name))?))
        })
        .collect()
}

/// Whether [`changeable`] would take this function.
pub fn is_changeable(module: &Module, function: &Function) -> bool {
    module.name.is_some() && !escaped(module).contains(&function.name)
}

/// Puts new versions of functions in the module. `update` is given each call to one, already with its new callee,
/// and gives the bindings that take its place.
pub fn replace<T>(
    module: &Module,
    new: &FxHashMap<SmolStr, (Function, T)>,
    mut update: impl FnMut(&Binding, Call, &T) -> Vec<Binding>,
) -> Module {
    if new.is_empty() {
        return module.clone();
    }
    module.map_relax(|function| {
        let own = new.get(&function.name).map(|(own, _)| own);
        let updated = expand(own.unwrap_or(function), |binding| {
            let (call, name) = direct(binding)?;
            let (callee, detail) = new.get(name)?;
            Some(update(
                binding,
                Call { callee: Callee::Value(Expr::global(name.clone(), callee.ty())), ..call.clone() },
                detail,
            ))
        });
        updated.or_else(|| own.cloned())
    })
}
