//! Gives each nested call a binding of its own in the text. The program stays the same.
//!
//! ```text
//! y = R.add(R.exp(x), x)     =>     lv = R.exp(x)
//!                                   y = R.add(lv, x)
//! ```

use rustc_hash::FxHashSet;

use super::settle::loosened;
use super::{Pass, each_function};
use crate::graph::bindings;
use crate::ir::relax::{Binding, Form};
use crate::ir::{Definition, Naming};
use crate::validate::Refusal;
use crate::validate::gate::Results;

pub const PASS: Pass = Pass {
    namespace: "relax",
    name: "Normalize",
    doc: "Gives each nested call a binding of its own.",
    transform: |module, call| {
        call.bind([]).map_err(Refusal::misuse)?;
        each_function(module, |function| {
            let mut nested = FxHashSet::default();
            bindings::for_each(&function.body, |binding| {
                nested.extend(is_nested(binding).then(|| binding.var.clone()))
            });
            loosened(function, &nested)
        })
    },
    results: Results::Kept,
    offer: |_, function| {
        let Definition::Relax(function) = function else { return None };
        bindings::any(&function.body, is_nested).then(|| "give the nested calls names".into())
    },
};

/// The last binding of an arm is a temporary too, but has the name of its `if`.
fn is_nested(binding: &Binding) -> bool {
    binding.var.naming == Naming::Temporary && binding.var.name.is_empty() && binding.form != Form::Statement
}
