//! The small edits of bindings and blocks that passes are built from.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::graph::bindings::each_use;
use crate::ir::relax::{Binding, Block, Expr, Form, Function, If, Seq};
use crate::ir::tir::Clause;
use crate::ir::walk::each;
use crate::ir::{Naming, Origin, Type, Var};

/// A binding that no text spells yet.
pub fn plain(var: Var, value: Expr) -> Binding {
    Binding { var, value, form: Form::Plain, origin: Origin::none() }
}

/// Adds a binding for a value, and gives its variable. Without a name, the printer numbers it.
pub fn emit(bindings: &mut Vec<Binding>, name: &str, value: impl Into<Expr>) -> Expr {
    let value = value.into();
    let var = Var::new(name, value.ty(), Naming::Generated);
    bindings.push(plain(var.clone(), value));
    Expr::Var(var)
}

/// A variable as lowering passes it to a call.
pub fn operand(var: &Var) -> Expr {
    if matches!(var.ty, Type::Prim(_)) { Expr::Prim(var.into()) } else { Expr::Var(var.clone()) }
}

/// A block that no text spells yet. Its outputs are filled in when the pass ends.
pub fn block(bindings: Vec<Binding>, is_dataflow: bool) -> Block {
    Block { bindings, outputs: is_dataflow.then(Clause::default), origin: Origin::none() }
}

pub fn with_bindings(block: &Block, bindings: Vec<Binding>) -> Block {
    Block { bindings, outputs: block.outputs.clone(), origin: block.origin }
}

/// Changes each sequence of a function, the innermost first. `change` is told whether it is an arm of an `if`.
pub fn map_seqs(function: &Function, change: &mut impl FnMut(&Seq, bool) -> Option<Seq>) -> Option<Function> {
    fn map(seq: &Seq, is_arm: bool, change: &mut impl FnMut(&Seq, bool) -> Option<Seq>) -> Option<Seq> {
        let mut inside = |binding: &Binding| {
            let value = match &binding.value {
                Expr::Func(function) => Expr::Func(map_seqs(function, change)?.into()),
                Expr::If(branch) => {
                    let (then, otherwise) =
                        (map(&branch.then, true, change), map(&branch.otherwise.value, true, change));
                    let mut branch = (then.is_some() || otherwise.is_some()).then(|| If::clone(branch))?;
                    branch.then = then.unwrap_or(branch.then);
                    branch.otherwise.value = otherwise.unwrap_or(branch.otherwise.value);
                    Expr::If(branch.into())
                }
                _ => return None,
            };
            Some(Binding { value, ..binding.clone() })
        };
        let blocks = each(&seq.blocks, |block| Some(with_bindings(block, each(&block.bindings, &mut inside)?)));
        let inner = blocks.map(|blocks| Seq { blocks, result: seq.result.clone() });
        change(inner.as_ref().unwrap_or(seq), is_arm).or(inner)
    }

    map(&function.body, false, change).map(|body| with_body(function, body))
}

pub fn with_body(function: &Function, body: Seq) -> Function {
    let Function { name, params, ret, annotated_ret, attrs, .. } = function;
    let (name, params, ret, annotated_ret, attrs) =
        (name.clone(), params.clone(), ret.clone(), annotated_ret.clone(), attrs.clone());
    Function { name, params, body, ret, annotated_ret, attrs, ..*function }
}

/// Replaces each binding for which `change` has an answer by the bindings that it gives.
pub fn expand(function: &Function, mut change: impl FnMut(&Binding) -> Option<Vec<Binding>>) -> Option<Function> {
    map_seqs(function, &mut |seq, _| {
        let blocks = each(&seq.blocks, |block| {
            let (first, new) =
                block.bindings.iter().enumerate().find_map(|(at, binding)| Some((at, change(binding)?)))?;
            let mut bindings = [&block.bindings[..first], &new].concat();
            for binding in &block.bindings[first + 1..] {
                match change(binding) {
                    Some(new) => bindings.extend(new),
                    None => bindings.push(binding.clone()),
                }
            }
            Some(with_bindings(block, bindings))
        });
        Some(Seq { blocks: blocks?, result: seq.result.clone() })
    })
}

/// Drops empty blocks, and joins neighbours of one kind, as TVM does.
pub fn joined(blocks: impl IntoIterator<Item = Block>) -> Vec<Block> {
    let mut joined: Vec<Block> = Vec::new();
    for block in blocks.into_iter().filter(|block| !block.bindings.is_empty()) {
        let Some(last) = joined.last_mut().filter(|last| last.is_dataflow() == block.is_dataflow()) else {
            joined.push(block);
            continue;
        };
        last.bindings.extend(block.bindings);
        last.origin = if last.origin.is_written() { last.origin } else { block.origin };
        if let Some((outputs, more)) = last.outputs.as_mut().zip(block.outputs) {
            outputs.value.extend(more.value);
            outputs.origin = if outputs.origin.is_written() { outputs.origin } else { more.origin };
        }
    }
    joined
}

/// The variables of a sequence's dataflow blocks that are used after their block, or by a nested function.
pub fn escaping(seq: &Seq) -> FxHashSet<Var> {
    let (mut homes, mut found) = (FxHashMap::<&Var, usize>::default(), FxHashSet::default());
    for (position, block) in seq.blocks.iter().enumerate() {
        for binding in &block.bindings {
            let is_function = matches!(binding.value, Expr::Func(_));
            // The first block can only use what is its own, or no block's.
            if position > 0 || is_function {
                each_use(binding, |var| {
                    found.extend(homes.get(var).filter(|home| **home != position || is_function).map(|_| var.clone()));
                });
            }
            homes.extend(block.is_dataflow().then_some((&binding.var, position)));
        }
    }
    each_use(&seq.result.value, |var| found.extend(homes.contains_key(var).then(|| var.clone())));
    found
}

/// Makes the outputs of each dataflow block those that it binds among `needed`, and among its present outputs if
/// `keeps_others`. Present outputs keep their order.
pub fn with_outputs(seq: &Seq, needed: &FxHashSet<Var>, keeps_others: bool) -> Option<Seq> {
    let blocks = each(&seq.blocks, |block| {
        let old = block.outputs.as_ref()?;
        let listed: FxHashSet<&Var> = old.value.iter().filter(|_| keeps_others).collect();
        let bound = || block.bindings.iter().map(|binding| &binding.var);
        let mut wanted: FxHashSet<&Var> = bound().filter(|var| needed.contains(var) || listed.contains(var)).collect();
        let mut value: Vec<Var> = old.value.iter().filter(|var| wanted.remove(var)).cloned().collect();
        value.extend(bound().filter(|var| !wanted.is_empty() && wanted.contains(var)).cloned());
        (value != old.value).then(|| Block { outputs: Some(Clause { value, origin: old.origin }), ..block.clone() })
    });
    Some(Seq { blocks: blocks?, result: seq.result.clone() })
}
