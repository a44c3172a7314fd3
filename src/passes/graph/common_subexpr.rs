//! Computes a repeated value once.
//!
//! ```text
//! a = R.add(x, y)            a = R.add(x, y)
//! b = R.add(x, y)     =>     b = a
//! c = R.multiply(a, b)       c = R.multiply(a, a)
//! ```
//!
//! A value stays apart if it has an effect, is random or is fresh memory, or if it or an operand may be overwritten in place.

use std::cell::LazyCell;
use std::hash::{Hash, Hasher};

use rustc_hash::{FxHashMap, FxHashSet, FxHasher};
use smallvec::SmallVec;

use super::blocks::with_bindings;
use super::{Pass, each_function, flag};
use crate::graph::effects::HiddenEffects;
use crate::graph::overwrites::Overwrites;
use crate::graph::{bindings, effects};
use crate::ir::invocation::Invocation;
use crate::ir::relax::{Binding, Expr, Form, Function, Seq};
use crate::ir::walk::{Node, Walker, each};
use crate::ir::{Definition, Module, Var, equal};
use crate::validate::Refusal;
use crate::validate::gate::Results;

pub const PASS: Pass = Pass {
    namespace: "relax",
    name: "EliminateCommonSubexpr",
    doc: "Computes a repeated value once.",
    transform,
    results: Results::Kept,
    offer,
};

fn transform(module: &Module, call: &Invocation) -> Result<Module, Refusal> {
    let [calls_only] = call.bind(["call_only"]).map_err(Refusal::misuse)?;
    let calls_only = flag(calls_only, "call_only")?;
    let overwrites = Overwrites::new(module);
    let hidden_effects = HiddenEffects::new(module);
    each_function(module, |function| {
        let overwritten = LazyCell::new(|| overwrites.of(function));
        Ok(function.walk(&mut Merger::new(calls_only, &hidden_effects, &|| &overwritten)))
    })
}

fn offer(module: &Module, function: &Definition) -> Option<String> {
    let Definition::Relax(function) = function else { return None };
    let overwritten = LazyCell::new(|| Overwrites::new(module).of(function));
    let overwritten = || &*overwritten;
    let hidden_effects = HiddenEffects::new(module);
    let mut merger = Merger { stops_early: true, ..Merger::new(false, &hidden_effects, &overwritten) };
    function.walk(&mut merger);
    merger.first.map(|var| match var.name.as_str() {
        "" => "compute the repeated calls once".into(),
        name => format!("reuse {name}, and any other repeated value"),
    })
}

/// Equal values have equal digests.
fn digest(value: &Expr, hasher: &mut FxHasher) {
    std::mem::discriminant(value).hash(hasher);
    match value {
        Expr::Var(var) => var.hash(hasher),
        Expr::Global(global) => global.name.hash(hasher),
        Expr::Const(constant) => constant.bytes[..constant.bytes.len().min(64)].hash(hasher),
        Expr::Prim(value) => value.as_int().hash(hasher),
        Expr::Shape(dims) => dims.iter().for_each(|dim| dim.as_int().hash(hasher)),
        Expr::Tuple(fields) => fields.iter().for_each(|field| digest(field, hasher)),
        Expr::Field(tuple, index) => {
            index.hash(hasher);
            digest(tuple, hasher);
        }
        Expr::Call(call) => {
            call.op_name().hash(hasher);
            call.args.iter().for_each(|arg| digest(arg, hasher));
        }
        _ => {}
    }
}

struct Merger<'a> {
    calls_only: bool,
    hidden_effects: &'a HiddenEffects<'a>,
    overwritten: &'a dyn Fn() -> &'a FxHashSet<Var>,
    /// The bindings in scope, by the digests of their values.
    seen: FxHashMap<u64, SmallVec<[Binding; 1]>>,
    replaced: FxHashMap<Var, Var>,
    /// The first variable that is reused.
    first: Option<Var>,
    stops_early: bool,
}

impl<'a> Merger<'a> {
    fn new(
        calls_only: bool,
        hidden_effects: &'a HiddenEffects<'a>,
        overwritten: &'a dyn Fn() -> &'a FxHashSet<Var>,
    ) -> Merger<'a> {
        Merger {
            calls_only,
            hidden_effects,
            overwritten,
            seen: FxHashMap::default(),
            replaced: FxHashMap::default(),
            first: None,
            stops_early: false,
        }
    }

    fn may_merge(&self, earlier: &Binding, later: &Binding) -> bool {
        let is_cast = |binding: &Binding| binding.form == Form::MatchCast;
        let differs_each_time = |name: &str| name.contains(".alloc_") || name == "nn.dropout";
        let is_stable = || {
            let mut is_stable = [earlier, later].iter().all(|binding| !(self.overwritten)().contains(&binding.var));
            bindings::each_operand(&later.value, |var| is_stable &= !(self.overwritten)().contains(var));
            is_stable
        };
        equal::same(&earlier.value, &later.value)
            && is_cast(earlier) == is_cast(later)
            && (!is_cast(later) || equal::same(&earlier.var.ty, &later.var.ty))
            && effects::is_pure(&later.value)
            && !later.value.as_call().and_then(|call| call.op_name()).is_some_and(differs_each_time)
            && !self.hidden_effects.are_in(&later.value)
            && is_stable()
    }

    /// Forgets the variables that have gone out of scope.
    fn forget(&mut self, is_gone: impl Fn(&Var) -> bool) {
        self.seen.values_mut().for_each(|bindings| bindings.retain(|binding| !is_gone(&binding.var)));
    }
}

impl Walker for Merger<'_> {
    fn var(&mut self, var: &Var) -> Option<Var> {
        self.replaced.get(var).cloned()
    }

    fn expr(&mut self, expr: &Expr) -> Option<Expr> {
        let Expr::Func(function) = expr else { return expr.descend(self) };
        // A nested function captures nothing new.
        let mut inner = Merger {
            stops_early: self.stops_early,
            ..Merger::new(self.calls_only, self.hidden_effects, self.overwritten)
        };
        let changed = Function::walk(function, &mut inner);
        self.first = self.first.take().or(inner.first);
        changed.map(|function| Expr::Func(function.into()))
    }

    fn binding(&mut self, binding: &Binding) -> Option<Binding> {
        if self.stops_early && self.first.is_some() {
            return None;
        }
        let needs_walk = !self.replaced.is_empty() || matches!(binding.value, Expr::If(_) | Expr::Func(_));
        let changed =
            needs_walk.then(|| self.expr(&binding.value)).flatten().map(|value| Binding { value, ..binding.clone() });
        let current = changed.as_ref().unwrap_or(binding);
        if self.calls_only && current.value.as_call().is_none() {
            return changed;
        }
        let mut hasher = FxHasher::default();
        digest(&current.value, &mut hasher);
        let earlier = self
            .seen
            .get(&hasher.finish())
            .and_then(|seen| seen.iter().find(|earlier| self.may_merge(earlier, current)));
        let earlier = earlier.map(|earlier| earlier.var.clone());
        self.seen.entry(hasher.finish()).or_default().push(current.clone());
        let Some(earlier) = earlier else { return changed };
        self.first.get_or_insert_with(|| earlier.clone());
        self.replaced.insert(binding.var.clone(), earlier.clone());
        let form = if binding.form == Form::MatchCast { Form::Plain } else { binding.form };
        Some(Binding { value: Expr::Var(earlier), form, ..binding.clone() })
    }

    fn seq(&mut self, seq: &Seq) -> Option<Seq> {
        let outer = (self.seen.clone(), self.replaced.clone());
        let mut remaining = seq.blocks.len();
        let blocks = each(&seq.blocks, |block| {
            let before = block.is_dataflow().then(|| self.replaced.clone());
            let changed = block.bindings.walk(self).map(|bindings| with_bindings(block, bindings));
            remaining -= 1;
            if let Some((outputs, before)) = block.outputs.as_ref().zip(before) {
                self.replaced = before;
                if remaining > 0 {
                    let mut locals: FxHashSet<&Var> = block.bindings.iter().map(|binding| &binding.var).collect();
                    outputs.value.iter().for_each(|output| _ = locals.remove(output));
                    self.forget(|var| locals.contains(var));
                }
            }
            changed
        });
        let result = seq.result.walk(self);
        (self.seen, self.replaced) = outer;
        (blocks.is_some() || result.is_some()).then(|| Seq {
            blocks: blocks.unwrap_or_else(|| seq.blocks.clone()),
            result: result.unwrap_or_else(|| seq.result.clone()),
        })
    }
}
