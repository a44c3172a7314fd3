//! No transformation turns a copy into a view, or a view into a copy, where the tensor is overwritten in place.

use super::{Code, Refusal};
use crate::graph::aliases::may_be_reshaping;
use crate::graph::bindings;
use crate::graph::overwrites::Overwrites;
use crate::ir::relax::{Binding, Seq};
use crate::ir::{Definition, Module};

/// A reshaping whose operand or result may be overwritten.
struct Reshaping<'a> {
    binding: &'a Binding,
    is_view: bool,
}

fn reshapings(module: &Module) -> Vec<Reshaping<'_>> {
    fn collect<'a>(seq: &'a Seq, is_wanted: &impl Fn(&Binding) -> bool, found: &mut Vec<Reshaping<'a>>) {
        for block in &seq.blocks {
            for binding in &block.bindings {
                bindings::inner_seqs(&binding.value).for_each(|inner| collect(inner, is_wanted, found));
                if is_wanted(binding) {
                    let is_view = block.outputs.as_ref().is_some_and(|outputs| !outputs.value.contains(&binding.var));
                    found.push(Reshaping { binding, is_view });
                }
            }
        }
    }

    let overwrites = Overwrites::in_place(module);
    let mut found = Vec::new();
    for definition in module.functions.iter().filter(|_| overwrites.are_any()) {
        let Definition::Relax(function) = definition else { continue };
        let overwritten = overwrites.of(function);
        let is_wanted = |binding: &Binding| {
            overwritten.contains(&binding.var)
                && binding.value.as_call().is_some_and(|call| may_be_reshaping(call, module))
        };
        collect(&function.body, &is_wanted, &mut found);
    }
    found
}

pub fn keeps_views(old: &Module, new: &Module) -> Result<(), Refusal> {
    let before = reshapings(old);
    if before.is_empty() {
        return Ok(());
    }
    for Reshaping { binding, is_view } in reshapings(new) {
        let was_otherwise = |old: &Reshaping| old.binding.origin == binding.origin && old.is_view != is_view;
        if binding.origin.is_written() && before.iter().any(was_otherwise) {
            let change = if is_view { "a view in place of a copy" } else { "a copy in place of a view" };
            let message = format!("TVM would make {change} here, and the tensor is overwritten in place");
            return Err(Refusal::new(Code::ChangesResults, binding.origin, message));
        }
    }
    Ok(())
}
