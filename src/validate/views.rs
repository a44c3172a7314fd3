//! No transformation turns a copy into a view, or a view into a copy, where the tensor is overwritten in place.

use super::{Code, Refusal};
use crate::graph::aliases::RESHAPINGS;
use crate::graph::overwrites::Overwrites;
use crate::graph::views::{self, Reshaping};
use crate::ir::relax::Function;
use crate::ir::{Definition, Module, Origin};

fn reshapings(module: &Module) -> Vec<(&Function, Reshaping<'_>)> {
    let overwrites = Overwrites::new(module);
    let mut found = Vec::new();
    for definition in module.functions.iter().filter(|_| overwrites.are_any()) {
        if let Definition::Relax(function) = definition {
            found.extend(views::that_matter(function, module, &overwrites).into_iter().map(|own| (&**function, own)));
        }
    }
    found
}

/// A pass may move a call to another binding, or give a binding another call.
fn is_same(old: &Reshaping, new: &Reshaping) -> bool {
    let is_at = |old: Origin, new: Origin| old.is_written() && old == new;
    is_at(old.call.origin, new.call.origin) || is_at(old.binding.origin, new.binding.origin)
}

fn refusal(old: &Reshaping) -> Refusal {
    let change = if old.is_view { "a copy in place of a view" } else { "a view in place of a copy" };
    let message = format!("TVM may then make {change} here, and the tensor is overwritten in place");
    Refusal::new(Code::ChangesResults, old.binding.origin, message)
}

pub fn keeps_views(old: &Module, new: &Module) -> Result<(), Refusal> {
    let before = reshapings(old);
    if before.is_empty() {
        return Ok(());
    }
    let after = reshapings(new);
    for (function, old) in &before {
        // Whether TVM sees a reshaping in any other operator depends on how its kernel is written.
        let is_certain = old.call.op_name().is_some_and(|name| RESHAPINGS.contains(&name));
        let differs = |new: &Reshaping| {
            new.is_view != old.is_view || old.is_view && !is_certain && new.call.op_name() != old.call.op_name()
        };
        let is_in_a_kernel = old.is_view && matches!(new.get(&function.name), Some(Definition::Prim(_)));
        if is_in_a_kernel || after.iter().any(|(_, new)| is_same(old, new) && differs(new)) {
            return Err(refusal(old));
        }
    }
    Ok(())
}
