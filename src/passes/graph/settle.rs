//! What every changed Relax function goes through, so that passes need not think of how it is written:
//!
//! - whatever is used after its dataflow block is an output of it;
//! - a nested call that can no longer be written where it is used gets a binding of its own;
//! - a name that would hide a variable which is still needed is changed;
//! - its return type describes its value.

use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::SmolStr;

use super::blocks::{escaping, map_seqs, with_outputs};
use super::rebind::Rebinder;
use crate::graph::bindings::{self, each_operand, each_use, inner_seqs};
use crate::graph::well_formed;
use crate::ir::relax::{Binding, Block, Expr, Form, Function, Seq};
use crate::ir::{Naming, Var};
use crate::ops::relation::{self, Fit, fit};
use crate::validate::Refusal;

pub fn settle(function: &Function, old: Option<&Function>) -> Result<Option<Function>, Refusal> {
    let mut export =
        |seq: &Seq, _| seq.blocks.iter().any(Block::is_dataflow).then(|| with_outputs(seq, &escaping(seq), true))?;
    let mut settled = map_seqs(function, &mut export);
    let mut loose = unnestable(settled.as_ref().unwrap_or(function));
    loose.extend(hiding(settled.as_ref().unwrap_or(function)));
    settled = loosened(settled.as_ref().unwrap_or(function), &loose)?.or(settled);
    settled = with_distinct_sizes(settled.as_ref().unwrap_or(function))?.or(settled);
    let current = settled.as_ref().unwrap_or(function);
    let rules = well_formed::Rules { declared_sizes: &[], in_module: false, types_exclude_dataflow: false };
    if let Some(violation) = rules.check(current).first().filter(|_| old.is_none_or(|old| rules.check(old).is_empty()))
    {
        return Err(Refusal::not_applicable(violation.origin, format!("afterwards, {}", violation.message)));
    }
    let ret = relation::return_type(current);
    Ok((!crate::ir::equal::same(&ret, &current.ret)).then(|| Function { ret, ..current.clone() }).or(settled))
}

/// Like TVM's passes, ours replace a return annotation that does not describe the value.
pub fn corrected_return(function: &Function) -> Option<Function> {
    let (annotated, actual) = (function.annotated_ret.as_ref()?, function.body.result.value.ty());
    if function.body.blocks.is_empty() || fit(annotated, &actual).max(fit(&actual, annotated)) >= Fit::Unknown {
        return None;
    }
    let ret = relation::return_type(&Function { annotated_ret: None, ..function.clone() });
    Some(Function { annotated_ret: Some(ret.clone()), ret, ..function.clone() })
}

/// Gives each of these variables a binding of its own, under a name that is free.
pub fn loosened(function: &Function, vars: &FxHashSet<Var>) -> Result<Option<Function>, Refusal> {
    if vars.is_empty() {
        return Ok(None);
    }
    let detach = |binding: &Binding| {
        let form = if binding.form == Form::Statement { Form::Plain } else { binding.form };
        // The comments of the line stay with the statement that it was nested in.
        let origin = if binding.form == Form::Plain && binding.var.name.is_empty() {
            Default::default()
        } else {
            binding.origin
        };
        (binding.var.naming == Naming::Temporary && vars.contains(&binding.var))
            .then(|| vec![Binding { form, origin, ..binding.clone() }])
    };
    let detached = super::blocks::expand(function, detach);
    let mut rebinder = Rebinder::default();
    vars.iter().for_each(|var| rebinder.loosen(var));
    rebinder.run(detached.as_ref().unwrap_or(function))
}

/// In one signature, a name stands for one size. A lifted function may have brought two together.
fn with_distinct_sizes(function: &Function) -> Result<Option<Function>, Refusal> {
    let (mut sizes, mut rebinder) = (Vec::<Var>::new(), Rebinder::default());
    // What it captured comes last, and keeps the names that it has in the enclosing function.
    for param in function.params.iter().rev() {
        relation::defined_sizes(&param.ty, &mut |size| match sizes.iter().find(|known| known.name == size.name) {
            Some(known) if known != size && size.naming != Naming::Generated => rebinder.loosen_size(size),
            Some(_) => {}
            None => sizes.push(size.clone()),
        });
    }
    if rebinder.is_idle() { Ok(None) } else { rebinder.run(function) }
}

/// The temporaries that reading the text back would not put in their present places.
fn unnestable(function: &Function) -> FxHashSet<Var> {
    let mut uses: FxHashMap<Var, usize> = FxHashMap::default();
    bindings::for_each(&function.body, |binding| {
        uses.extend((binding.var.naming == Naming::Temporary).then(|| (binding.var.clone(), 0)));
    });
    let mut found = FxHashSet::default();
    if !uses.is_empty() {
        each_operand(&function.body, |var| uses.get_mut(var).into_iter().for_each(|count| *count += 1));
        map_seqs(function, &mut |seq, is_arm| {
            check_nesting(seq, is_arm, &uses, &mut found);
            None
        });
    }
    found
}

/// Reading binds the nested calls of a statement from left to right, directly before it.
fn check_nesting(seq: &Seq, is_arm: bool, uses: &FxHashMap<Var, usize>, found: &mut FxHashSet<Var>) {
    let mut waiting: Vec<Var> = Vec::new();
    let take = |value: &Expr, waiting: &mut Vec<Var>, found: &mut FxHashSet<Var>| {
        let mut nested = Vec::new();
        let head = if let Expr::If(branch) = value { &branch.condition } else { value };
        if !waiting.is_empty() && !matches!(head, Expr::Func(_)) {
            each_operand(head, |var| nested.extend(waiting.contains(var).then(|| var.clone())));
        }
        match waiting.ends_with(&nested) {
            true => waiting.truncate(waiting.len() - nested.len()),
            false => found.extend(waiting.drain(..)),
        }
    };
    let last = seq.bindings().next_back().filter(|last| is_arm && seq.result.value.as_var() == Some(&last.var));
    for (position, block) in seq.blocks.iter().enumerate() {
        for binding @ Binding { var, value, form, .. } in &block.bindings {
            take(value, &mut waiting, found);
            let ends_arm = last.is_some_and(|last| last.var == *var) && (*form == Form::MatchCast || !value.is_leaf());
            let is_nestable = *form == Form::Plain && matches!(value, Expr::Call(_) | Expr::Field(..));
            match uses.get(var) {
                Some(1) if is_nestable || ends_arm => {
                    waiting.push(var.clone());
                    continue;
                }
                Some(0) if binding.form == Form::Statement && (var.ty.is_void() || var.ty.unknown().is_some()) => {}
                Some(_) => found.extend([var.clone()]),
                None => {}
            }
            found.extend(waiting.drain(..));
        }
        if block.is_dataflow() || seq.blocks.get(position + 1).is_some_and(|next| next.is_dataflow()) {
            found.extend(waiting.drain(..));
        }
    }
    take(&seq.result.value, &mut waiting, found);
    found.extend(waiting);
}

/// The variables whose names hide another that is used while they are in scope.
fn hiding(function: &Function) -> FxHashSet<Var> {
    let mut names: FxHashSet<&SmolStr> = function.params.iter().map(|param| &param.name).collect();
    let mut scopes = Scopes::default();
    let repeats = bindings::any(&function.body, |binding| {
        matches!(binding.value, Expr::Func(_))
            || binding.var.naming == Naming::Written && !names.insert(&binding.var.name)
    });
    if repeats {
        scopes.seq(&function.params, &function.body);
    }
    scopes.hiding
}

#[derive(Default)]
struct Scopes {
    by_name: FxHashMap<SmolStr, Vec<Var>>,
    bound: Vec<Var>,
    hiding: FxHashSet<Var>,
}

impl Scopes {
    fn bind(&mut self, var: &Var) {
        if var.naming == Naming::Written {
            self.by_name.entry(var.name.clone()).or_default().push(var.clone());
            self.bound.push(var.clone());
        }
    }

    fn leave(&mut self, count: usize) {
        for var in self.bound.split_off(count) {
            self.by_name.get_mut(&var.name).and_then(Vec::pop);
        }
    }

    fn read(&mut self, var: &Var) {
        let namesakes = self.by_name.get(&var.name).map_or(&[][..], Vec::as_slice);
        if let Some(own) = namesakes.iter().rposition(|namesake| namesake == var) {
            self.hiding.extend(namesakes[own + 1..].iter().cloned());
        }
    }

    fn seq(&mut self, params: &[Var], seq: &Seq) {
        let outer = self.bound.len();
        params.iter().for_each(|param| self.bind(param));
        for block in &seq.blocks {
            let before = self.bound.len();
            for Binding { var, value, .. } in &block.bindings {
                match value {
                    Expr::If(branch) => each_use(&branch.condition, |var| self.read(var)),
                    Expr::Func(_) => {}
                    _ => each_use(value, |var| self.read(var)),
                }
                let params = if let Expr::Func(function) = value { &function.params[..] } else { &[] };
                inner_seqs(value).for_each(|inner| self.seq(params, inner));
                self.bind(var);
            }
            if let Some(outputs) = &block.outputs {
                outputs.value.iter().for_each(|output| self.read(output));
                self.leave(before);
                outputs.value.iter().for_each(|output| self.bind(output));
            }
        }
        each_use(&seq.result.value, |var| self.read(var));
        self.leave(outer);
    }
}
