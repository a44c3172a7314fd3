//! The reshapings for which it matters whether they are views or copies, since one side is overwritten.

use rustc_hash::FxHashMap;

use super::overwrites::Overwrites;
use super::{aliases, bindings};
use crate::ir::relax::{Binding, Call, Function, Seq};
use crate::ir::{Module, Var};

pub struct Reshaping<'a> {
    pub binding: &'a Binding,
    pub call: &'a Call,
    /// TVM makes a view where the result stays inside its dataflow block.
    pub is_view: bool,
}

fn collect<'a>(seq: &'a Seq, found: &mut Vec<Reshaping<'a>>) {
    for block in &seq.blocks {
        for binding in &block.bindings {
            bindings::inner_seqs(&binding.value).for_each(|inner| collect(inner, found));
            if let Some(call) = binding.value.as_call() {
                let is_view = block.outputs.as_ref().is_some_and(|outputs| !outputs.value.contains(&binding.var));
                found.push(Reshaping { binding, call, is_view });
            }
        }
    }
}

pub fn that_matter<'a>(function: &'a Function, module: &Module, overwrites: &Overwrites) -> Vec<Reshaping<'a>> {
    let mut found = Vec::new();
    let overwritten = overwrites.of(function);
    if overwritten.is_empty() {
        return found;
    }
    collect(&function.body, &mut found);
    found.retain(|own| overwritten.contains(&own.binding.var) && aliases::may_be_reshaping(own.call, module));

    // A tensor that is made only to be reshaped is seen by nothing else.
    let mut uses: FxHashMap<&Var, usize> = FxHashMap::default();
    bindings::for_each(&function.body, |binding| {
        if overwritten.contains(&binding.var) && aliases::is_fresh(&binding.value, module) {
            uses.insert(&binding.var, 0);
        }
    });
    bindings::each_operand(&function.body, |var| {
        if let Some(count) = uses.get_mut(var) {
            *count += 1;
        }
    });
    found.retain(|own| !matches!(&aliases::operands(&own.binding.value)[..], [only] if uses.get(only) == Some(&1)));
    found
}
