//! Replaces the calls to private functions by their bodies, and removes those functions.
//!
//! ```text
//! def twice(a): return R.add(a, a)
//! def main(x):                         =>     def main(x):
//!     y = Module.twice(x)                         y = R.add(x, x)
//! ```
//!
//! A recursive function stays.

use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::SmolStr;

use super::blocks::{block, map_seqs, plain, with_bindings};
use super::calls::{self, as_private, direct};
use super::rebind::Rebinder;
use super::{Local, Pass, Selection, canonicalize, each_function, prune};
use crate::graph::overwrites::Overwrites;
use crate::graph::{bindings, effects, uses};
use crate::ir::invocation::Invocation;
use crate::ir::relax::{Binding, Block, Call, Expr, Form, Function, Seq};
use crate::ir::{Definition, Module, Naming, Type, Var};
use crate::ops::relation::{defined_sizes, matched_sizes};
use crate::validate::Refusal;
use crate::validate::gate::Results;

pub const PASS: Pass = Pass {
    namespace: "relax",
    name: "InlinePrivateFunctions",
    doc: "Replaces the calls to private functions by their bodies.",
    transform,
    results: Results::Kept,
    offer,
};

pub const ONE: Local = Local {
    name: "Inline",
    offer: |module, selection| {
        let (_, name) = direct(selection.only()?)?;
        matches!(module.get(name)?, Definition::Relax(_)).then(|| format!("replace this call by the body of {name}"))
    },
    transform: inline_one,
};

fn is_recursive(module: &Module, name: &SmolStr) -> bool {
    let (mut seen, mut pending) = (FxHashSet::default(), vec![name.clone()]);
    while let Some(next) = pending.pop().filter(|_| !seen.contains(name)) {
        pending
            .extend(module.get(&next).into_iter().flat_map(uses::callees).filter(|callee| seen.insert(callee.clone())));
    }
    seen.contains(name)
}

fn inlinable<'a>(module: &Module, function: &'a Definition) -> Option<&'a Function> {
    as_private(function).filter(|function| module.name.is_some() && !is_recursive(module, &function.name))
}

fn offer(module: &Module, function: &Definition) -> Option<String> {
    let Definition::Relax(body) = function else { return None };
    let called = || bindings::find(&body.body, &mut |binding, _| inlinable(module, module.get(direct(binding)?.1)?));
    called()
        .or_else(|| inlinable(module, function).filter(|own| calls::is_changeable(module, own)))
        .map(|first| format!("inline {}, and any other private function", first.name))
}

fn transform(module: &Module, call: &Invocation) -> Result<Module, Refusal> {
    call.bind([]).map_err(Refusal::misuse)?;
    let private: FxHashMap<&SmolStr, &Function> =
        module.functions.iter().filter_map(|function| Some((function.name(), inlinable(module, function)?))).collect();
    if private.is_empty() {
        return Ok(module.clone());
    }
    let (escaped, overwrites) = (calls::escaped(module), Overwrites::new(module));
    let stays = |name: &SmolStr| !private.contains_key(name) || escaped.contains(name);
    let kept =
        module.with_functions(module.functions.iter().filter(|function| stays(function.name())).cloned().collect());
    each_function(&kept, |function| {
        let mut inliner = Inliner::new(function, false);
        let mut inlined = None;
        while let Some(next) =
            inliner.round(inlined.as_ref().unwrap_or(function), |_, name| private.get(name).copied())?
        {
            inlined = Some(next);
        }
        let Some(inlined) = inlined else { return Ok(None) };
        let tidy = canonicalize::canonical(&inlined, &overwrites)?.unwrap_or(inlined);
        Ok(Some(prune::unused_bindings(module, &tidy).map_or(tidy, |(pruned, _)| pruned)))
    })
}

fn inline_one(module: &Module, selection: &Selection) -> Result<Module, Refusal> {
    let callee = |binding: &Binding, name: &SmolStr| match module.get(name)? {
        Definition::Relax(callee) if selection.holds(binding) => Some(&**callee),
        _ => None,
    };
    Ok(selection.with(module, Inliner::new(selection.function, true).round(selection.function, callee)?))
}

struct Inliner {
    /// The names that the caller has.
    names: FxHashSet<SmolStr>,
    /// No pass will tidy up afterwards, so the body takes the call's place as directly as it can.
    is_final: bool,
    /// How many more bindings may be copied. Calls that each make two more double it at every level.
    budget: usize,
}

impl Inliner {
    fn new(caller: &Function, is_final: bool) -> Inliner {
        let mut names: FxHashSet<SmolStr> = caller.params.iter().map(|param| param.name.clone()).collect();
        bindings::for_each(&caller.body, |binding| names.extend([binding.var.name.clone()]));
        Inliner { names, is_final, budget: 1 << 20 }
    }

    /// Inlines the calls that are there now, but not those that their bodies bring.
    fn round<'m>(
        &mut self,
        caller: &Function,
        callee: impl Fn(&Binding, &SmolStr) -> Option<&'m Function>,
    ) -> Result<Option<Function>, Refusal> {
        let target =
            |binding: &Binding| callee(binding, direct(binding)?.1).filter(|_| binding.form != Form::MatchCast);
        let mut refusal = None;
        let changed = map_seqs(caller, &mut |seq, _| {
            seq.bindings().find_map(target)?;
            let mut blocks = Vec::new();
            for old in &seq.blocks {
                blocks.push(with_bindings(old, Vec::new()));
                for binding in &old.bindings {
                    match target(binding).zip(binding.value.as_call()) {
                        Some((callee, call)) => match self.body(callee, call, binding, old.is_dataflow()) {
                            Ok(body) => blocks.extend(body),
                            Err(refused) => refusal = refusal.take().or(Some(refused)),
                        },
                        None => blocks.push(block(vec![binding.clone()], old.is_dataflow())),
                    }
                }
            }
            Some(Seq { blocks: rejoined(blocks), result: seq.result.clone() })
        });
        refusal.map_or(Ok(changed), Err)
    }

    fn fresh(&mut self, var: &Var, ty: Type) -> Var {
        let is_free = var.naming != Naming::Written || self.names.insert(var.name.clone());
        Var::new(var.name.clone(), ty, if is_free { var.naming } else { Naming::Generated })
    }

    /// The blocks that stand for one call.
    fn body(
        &mut self,
        callee: &Function,
        call: &Call,
        binding: &Binding,
        in_dataflow: bool,
    ) -> Result<Vec<Block>, Refusal> {
        let (mut rebinder, mut sizes) = (Rebinder::default(), FxHashSet::default());
        for (size, value) in
            callee.params.iter().zip(&call.args).flat_map(|(param, arg)| matched_sizes(&param.ty, &arg.ty()))
        {
            sizes.insert(size.clone());
            rebinder.set_size(&size, value);
        }
        // Whether the type defines a size that no argument's type gives.
        let mut defines = |ty: &Type, rebinder: &mut Rebinder| {
            let known = sizes.len();
            defined_sizes(ty, &mut |size| {
                if sizes.insert(size.clone()) {
                    rebinder.loosen_size(size);
                }
            });
            sizes.len() > known
        };
        let (mut arguments, mut casts) = (Vec::new(), Vec::new());
        for (param, arg) in callee.params.iter().zip(&call.args) {
            let is_cast = defines(&param.ty, &mut rebinder);
            let value = match arg {
                Expr::Var(_) => arg.clone(),
                Expr::Prim(_) if !is_cast => arg.clone(),
                _ => {
                    let var = self.fresh(param, arg.ty());
                    arguments.push(plain(var.clone(), arg.clone()));
                    Expr::Var(var)
                }
            };
            if is_cast {
                rebinder.rename(param, self.fresh(param, param.ty.clone()));
                casts.push(Binding { form: Form::MatchCast, ..plain(param.clone(), value) });
            } else {
                rebinder.replace(param, value);
            }
        }
        bindings::for_each(&callee.body, |inner| {
            self.budget = self.budget.saturating_sub(1);
            if inner.form == Form::MatchCast {
                defines(&inner.var.ty, &mut rebinder);
            }
            if let Expr::Func(nested) = &inner.value {
                nested.params.iter().for_each(|param| rebinder.rename(param, param.retyped(param.ty.clone())));
            }
            // The result is to go by the name that the caller gives it.
            match callee.body.result.value.as_var() {
                Some(result)
                    if *result == inner.var
                        && result.naming == Naming::Written
                        && binding.var.naming == Naming::Written =>
                {
                    rebinder.loosen(result)
                }
                _ => rebinder.rename(&inner.var, self.fresh(&inner.var, inner.var.ty.clone())),
            }
        });
        if self.budget == 0 {
            return Err(Refusal::not_applicable(binding.origin, "inlining would make more than a million bindings"));
        }
        let flows = in_dataflow || !self.is_final && !call.args.iter().any(effects::is_opaque);
        let blocks = [block(casts, flows)].into_iter().chain(callee.body.blocks.iter().cloned()).collect();
        let body = Seq { blocks, result: callee.body.result.clone() };
        let Seq { mut blocks, result } = rebinder.run(&body)?.unwrap_or(body);
        blocks.insert(0, block(arguments, flows));
        let mut last = Binding { value: result.value, ..binding.clone() };
        if self.is_final {
            let is_flat =
                !blocks.iter().flat_map(|block| &block.bindings).any(|inner| matches!(inner.value, Expr::If(_)));
            if in_dataflow && is_flat {
                blocks = vec![block(blocks.into_iter().flat_map(|block| block.bindings).collect(), true)];
            }
            let is_result = |inner: &mut Binding| {
                last.value.as_var() == Some(&inner.var)
                    && inner.value.as_call().is_some()
                    && inner.form != Form::MatchCast
            };
            let tail = blocks.last_mut().filter(|tail| tail.is_dataflow() == in_dataflow);
            last.value = tail.and_then(|tail| tail.bindings.pop_if(is_result)).map_or(last.value, |inner| inner.value);
        }
        for inner in &mut blocks {
            inner.origin = Default::default();
            inner.outputs.iter_mut().for_each(|outputs| *outputs = Default::default());
        }
        blocks.push(block(vec![last], in_dataflow));
        Ok(blocks)
    }
}

/// Joins the pieces of the caller's blocks, whose headers come as empty blocks, with those that were inlined.
fn rejoined(pieces: Vec<Block>) -> Vec<Block> {
    let (mut header, mut blocks): (Option<Block>, _) = (None, Vec::new());
    for piece in pieces {
        match (piece.bindings.is_empty(), piece.origin.is_written(), piece.is_dataflow()) {
            (true, true, true) => header = Some(piece),
            (false, _, true) if let Some(header) = header.take() => blocks.push(with_bindings(&header, piece.bindings)),
            _ => blocks.push(piece),
        }
    }
    super::blocks::joined(blocks)
}
