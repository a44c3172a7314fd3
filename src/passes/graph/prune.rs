//! Removes the bindings of a Relax function whose values nothing needs.

use std::borrow::Cow;
use std::cell::OnceCell;

use rustc_hash::FxHashSet;

use crate::graph::aliases::Aliases;
use crate::graph::effects::HiddenEffects;
use crate::graph::overwrites::Overwrites;
use crate::graph::{bindings, effects};
use crate::ir::relax::{Binding, Block, Expr, Form, Function, If, Seq};
use crate::ir::tir::Clause;
use crate::ir::walk::{Node, Walker};
use crate::ir::{Module, Naming, Shape, Type, Var};

/// The function without its unused bindings, if it has any, and their variables in order.
pub fn unused_bindings(module: &Module, function: &Function) -> Option<(Function, Vec<Var>)> {
    let mut pruner = Pruner {
        module,
        function,
        overwrites: Overwrites::in_place(module),
        hidden_effects: HiddenEffects::new(module),
        aliases: OnceCell::new(),
        live: FxHashSet::default(),
        removed: Vec::new(),
    };
    let body = pruner.seq_backwards(&function.body)?;
    pruner.removed.reverse();
    Some((Function { body, ..function.clone() }, pruner.removed))
}

struct Pruner<'a> {
    module: &'a Module,
    function: &'a Function,
    overwrites: Overwrites<'a>,
    hidden_effects: HiddenEffects<'a>,
    aliases: OnceCell<Aliases>,
    live: FxHashSet<Var>,
    removed: Vec<Var>,
}

/// Marks what a node uses as live.
impl Walker for Pruner<'_> {
    fn var(&mut self, var: &Var) -> Option<Var> {
        self.live.insert(var.clone());
        None
    }

    fn ty(&mut self, ty: &Type) -> Option<Type> {
        match ty.as_tensor().map(|tensor| &tensor.shape) {
            // The common case, in which there is nothing to find.
            Some(Shape::Dims(dims)) if dims.iter().all(|dim| dim.as_int().is_some()) => None,
            _ => ty.descend(self),
        }
    }
}

impl Pruner<'_> {
    fn seq_backwards(&mut self, seq: &Seq) -> Option<Seq> {
        let before = self.removed.len();
        seq.result.walk(self);
        let mut kept: Vec<Vec<Cow<Binding>>> = Vec::new();
        for block in seq.blocks.iter().rev() {
            kept.push(
                block.bindings.iter().rev().filter_map(|binding| self.keep(binding, block.is_dataflow())).collect(),
            );
        }
        let rebuild = |(block, bindings): (&Block, Vec<Cow<Binding>>)| {
            let bindings: Vec<Binding> = bindings.into_iter().rev().map(Cow::into_owned).collect();
            let bound: FxHashSet<&Var> = bindings.iter().map(|binding| &binding.var).collect();
            let outputs = block.outputs.as_ref().map(|outputs| Clause {
                value: outputs.value.iter().filter(|var| bound.contains(var)).cloned().collect(),
                origin: outputs.origin,
            });
            (!bindings.is_empty()).then_some(Block { bindings, outputs, origin: block.origin })
        };
        (self.removed.len() > before).then(|| Seq {
            blocks: seq.blocks.iter().zip(kept.into_iter().rev()).filter_map(rebuild).collect(),
            result: seq.result.clone(),
        })
    }

    /// Whether the binding may overwrite a tensor that is used later, here or after the function has returned.
    fn overwrites_live(&self, binding: &Binding) -> bool {
        let Some(targets) = self.overwrites.targets(&binding.value) else { return false };
        let aliases = self.aliases.get_or_init(|| Aliases::of(self.function, self.module));
        let shared = aliases.closure(targets.into_iter().chain([binding.var.clone()]));
        shared.iter().any(|var| self.live.contains(var) || aliases.is_lasting(var))
    }

    fn is_needed(&self, binding: &Binding, in_dataflow: bool) -> bool {
        let has_effect = |held: &Binding| !effects::is_pure(&held.value);
        self.live.contains(&binding.var)
            // It checks a shape, and may define sizes.
            || binding.form == Form::MatchCast
            || if in_dataflow { effects::is_opaque(&binding.value) } else { !effects::is_pure(&binding.value) }
            || self.hidden_effects.are_in(&binding.value)
            || self.overwrites_live(binding)
            // As in TVM, a function that holds an effect stays even if nothing calls it.
            || matches!(&binding.value, Expr::Func(inner) if bindings::any(&inner.body, has_effect))
    }

    fn keep<'b>(&mut self, binding: &'b Binding, in_dataflow: bool) -> Option<Cow<'b, Binding>> {
        if !self.is_needed(binding, in_dataflow) {
            self.removed.push(binding.var.clone());
            return None;
        }
        let mut kept = Cow::Borrowed(binding);
        if binding.var.naming == Naming::Temporary
            && binding.form != Form::Statement
            && !self.live.contains(&binding.var)
        {
            // It was nested in an expression that is gone, so it needs a name of its own.
            kept.to_mut().var = Var::new("_", binding.var.ty.clone(), Naming::Generated);
        }
        self.ty(&binding.var.ty);
        match &binding.value {
            Expr::Func(inner) => {
                inner.params.iter().for_each(|param| drop(self.ty(&param.ty)));
                if let Some(body) = self.seq_backwards(&inner.body) {
                    kept.to_mut().value = Expr::Func(Function { body, ..(**inner).clone() }.into());
                }
            }
            Expr::If(branch) => {
                let (otherwise, then) = (self.seq_backwards(&branch.otherwise.value), self.seq_backwards(&branch.then));
                branch.condition.walk(self);
                if then.is_some() || otherwise.is_some() {
                    let mut branch = If::clone(branch);
                    branch.then = then.unwrap_or(branch.then);
                    branch.otherwise.value = otherwise.unwrap_or(branch.otherwise.value);
                    kept.to_mut().value = Expr::If(branch.into());
                }
            }
            value => drop(value.walk(self)),
        }
        Some(kept)
    }
}
