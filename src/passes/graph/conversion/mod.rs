//! The passes that change how the tensors inside a dataflow block are stored. What leaves a block keeps its type.

pub mod layout;
pub mod precision;

use rustc_hash::{FxHashMap, FxHashSet};

use super::blocks::{emit, map_seqs, with_bindings};
use crate::graph::overwrites::Overwrites;
use crate::graph::{bindings, effects};
use crate::ir::nested::{Mismatch, NestedMsg};
use crate::ir::relax::{Binding, Block, Call, Expr, Form, Function, Seq};
use crate::ir::walk::{Node, Walker, each};
use crate::ir::{Naming, Origin, Type, Var, equal};
use crate::ops::TypeError;
use crate::validate::Refusal;

/// Why a binding cannot be converted.
struct Obstacle(String);

impl From<Mismatch> for Obstacle {
    fn from(mismatch: Mismatch) -> Obstacle {
        Obstacle(mismatch.to_string())
    }
}

impl From<TypeError> for Obstacle {
    fn from(_: TypeError) -> Obstacle {
        Obstacle("the type of an operand is not known well enough".into())
    }
}

impl Obstacle {
    fn at(self, origin: Origin) -> Refusal {
        Refusal::not_applicable(origin, format!("this statement cannot be converted: {}", self.0))
    }
}

/// A dataflow block as it is being written again.
struct Rewrite<'a> {
    bindings: Vec<Binding>,
    /// What stands for each old variable that is now stored in another way.
    current: FxHashMap<Var, Var>,
    /// The variables that must stay as they are: outputs, and what is used by code that is not converted.
    pinned: FxHashSet<Var>,
    /// Tensors that may change in place, so that a converted copy could go stale.
    overwritten: &'a FxHashSet<Var>,
}

/// Whether what it uses is out of a conversion's reach.
fn is_sealed(binding: &Binding) -> bool {
    effects::is_opaque(&binding.value) || bindings::inner_seqs(&binding.value).next().is_some()
}

/// Writes each dataflow block of the function again.
fn convert_blocks(
    function: &Function,
    overwrites: &Overwrites,
    mut convert: impl FnMut(&Block, &mut Rewrite) -> Result<(), Refusal>,
) -> Result<Option<Function>, Refusal> {
    let (overwritten, mut refusal) = (overwrites.of(function), None);
    let mut convert_block = |block: &Block| {
        let mut pinned: FxHashSet<Var> = block.outputs.as_ref()?.value.iter().chain(&overwritten).cloned().collect();
        for binding in block.bindings.iter().filter(|binding| is_sealed(binding)) {
            bindings::each_use(binding, |var| _ = pinned.insert(var.clone()));
        }
        let mut rewrite =
            Rewrite { bindings: Vec::new(), current: FxHashMap::default(), pinned, overwritten: &overwritten };
        convert(block, &mut rewrite).map_err(|refused| refusal = Some(refused)).ok()?;
        let is_same = |(old, new): (&Binding, &Binding)| {
            old.var == new.var && (is_sealed(old) || equal::same(&old.value, &new.value))
        };
        let is_unchanged =
            block.bindings.len() == rewrite.bindings.len() && block.bindings.iter().zip(&rewrite.bindings).all(is_same);
        (!is_unchanged).then(|| with_bindings(block, rewrite.bindings))
    };
    let converted = map_seqs(function, &mut |seq, _| {
        Some(Seq { blocks: each(&seq.blocks, &mut convert_block)?, result: seq.result.clone() })
    });
    refusal.map_or(Ok(converted), Err)
}

impl Walker for Rewrite<'_> {
    fn var(&mut self, var: &Var) -> Option<Var> {
        self.current.get(var).cloned()
    }
}

impl Rewrite<'_> {
    /// An old expression in terms of the present variables.
    fn present(&mut self, old: &Expr) -> Expr {
        old.rewritten(self)
    }

    /// The operator call of a binding, if it may be given other operands.
    fn open_call<'b>(&self, binding: &'b Binding) -> Option<&'b Call> {
        let is_open = binding.form != Form::MatchCast && !self.overwritten.contains(&binding.var);
        binding.value.as_call().filter(|call| is_open && call.op_name().is_some() && call.ty.unknown().is_none())
    }

    /// Gives each call and projection that is nested in the value a binding of its own.
    fn flattened(&mut self, value: &Expr) -> Expr {
        match value {
            Expr::Tuple(fields) => Expr::tuple(fields.iter().map(|field| self.leaf(field))),
            Expr::Field(tuple, index) => Expr::Field(self.leaf(tuple).into(), *index),
            Expr::Call(call) => {
                Call { args: call.args.iter().map(|arg| self.leaf(arg)).collect(), ..Call::clone(call) }.into()
            }
            other => other.clone(),
        }
    }

    fn leaf(&mut self, value: &Expr) -> Expr {
        let value = self.flattened(value);
        if value.is_leaf() { value } else { emit(&mut self.bindings, "", value) }
    }

    /// Writes a binding with a new value. If its type is to change, `retyped` has the new one.
    fn bind(&mut self, old: &Binding, value: &Expr, retyped: Option<Type>) {
        let value = if old.form == Form::MatchCast { self.leaf(value) } else { self.flattened(value) };
        let var = retyped.filter(|ty| !equal::same(ty, &old.var.ty)).map(|ty| old.var.retyped(ty));
        self.current.extend(var.clone().map(|var| (old.var.clone(), var)));
        let mut origin = old.origin;
        // Where a conversion now follows the call, the line stays with the call.
        let written = old
            .value
            .as_call()
            .map(|call| call.origin)
            .filter(|at| at.is_written() && old.var.naming != Naming::Temporary);
        let holds_call = |value: &Expr| written.is_some() && value.as_call().map(|call| call.origin) == written;
        if written.is_some() && !holds_call(&value) && old.form != Form::MatchCast {
            let mut new = self.bindings.iter_mut().rev().take_while(|binding| binding.var.name.is_empty());
            new.find(|binding| holds_call(&binding.value))
                .into_iter()
                .for_each(|call| call.origin = std::mem::take(&mut origin));
        }
        self.bindings.push(Binding { var: var.unwrap_or_else(|| old.var.clone()), value, origin, form: old.form });
    }
}

/// The value with each operand changed, or itself changed if it is no call.
fn map_operands(value: &Expr, mut change: impl FnMut(&Expr) -> Result<Expr, Obstacle>) -> Result<Expr, Obstacle> {
    let Expr::Call(call) = value else { return change(value) };
    Ok(Call { args: call.args.iter().map(change).collect::<Result<_, _>>()?, ..Call::clone(call) }.into())
}

/// [`NestedMsg::transform_leaves`] with a change that may fail.
fn convert_leaves<T, const N: usize>(
    value: &Expr,
    messages: [&NestedMsg<T>; N],
    mut convert: impl FnMut(&Expr, [Option<&T>; N]) -> Option<Result<Call, TypeError>>,
) -> Result<Expr, Obstacle> {
    let mut failure = None;
    let converted = NestedMsg::transform_leaves(value, messages, |leaf, messages| {
        let call = convert(leaf, messages.map(|message| message.leaf().ok()))?;
        call.map_err(|error| failure = Some(error)).ok().map(Expr::from)
    })?;
    failure.map_or(Ok(converted), |error| Err(error.into()))
}
