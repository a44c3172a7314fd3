//! Transformations of the bindings under the cursor or in a selection, and not of a whole module.

use super::{extract, finish, fold_constant, inline, legalize};
use crate::ir::relax::{Binding, Function};
use crate::ir::walk::uses_var;
use crate::ir::{Module, Naming};
use crate::validate::Refusal;
use crate::validate::gate::{self, Results};

/// Consecutive bindings of one block.
pub struct Selection<'a> {
    pub function: &'a Function,
    /// At least one. The calls that are nested in a statement come before it.
    pub bindings: &'a [Binding],
    pub in_dataflow: bool,
    /// Whether the user selected text, and did not only place the cursor.
    pub is_range: bool,
}

impl Selection<'_> {
    /// The outermost binding, if one statement is selected.
    pub fn only(&self) -> Option<&Binding> {
        let (last, nested) = self.bindings.split_last()?;
        // The calls in `return (f(x), g(x))` share a line too, but neither is nested in the other.
        let is_used =
            |inner: &Binding| self.bindings.iter().any(|outer| uses_var(&outer.value, |var| *var == inner.var));
        let is_nested = |inner: &Binding| {
            inner.var.naming == Naming::Temporary && inner.origin.shares_line(last.origin) && is_used(inner)
        };
        nested.iter().all(is_nested).then_some(last)
    }

    pub fn holds(&self, binding: &Binding) -> bool {
        self.bindings.iter().any(|own| own.var == binding.var)
    }

    /// The module with another version of the selection's function.
    pub(super) fn with(&self, module: &Module, mut changed: Option<Function>) -> Module {
        module.map_relax(|function| changed.take_if(|_| function.name == self.function.name))
    }
}

pub struct Local {
    /// The pass that it is a part of, if there is one.
    pub name: &'static str,
    /// What it would do here, if anything.
    pub offer: fn(&Module, &Selection) -> Option<String>,
    pub(super) transform: fn(&Module, &Selection) -> Result<Module, Refusal>,
}

pub const LOCAL: &[Local] = &[extract::SELECTED, fold_constant::ONE, inline::ONE, legalize::ONE];

impl Local {
    pub fn run(&self, module: &Module, selection: &Selection) -> Result<Module, Refusal> {
        let changed = finish(module, &(self.transform)(module, selection)?)?;
        gate::pass_keeps_results(module, &changed, Results::Kept)?;
        Ok(changed)
    }
}
