//! Moves each group of kernel calls that can be fused to a private function of its own.
//!
//! ```text
//! a = R.call_tir(cls.add, (x, y), ...)            def fused_add_exp(x, y): a = ...; b = ...; return b
//! b = R.call_tir(cls.exp, (a,), ...)       =>
//!                                                 b = cls.fused_add_exp(x, y)
//! ```

use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::SmolStr;

use super::outline::Outline;
use super::partition::{Node, partition};
use super::pattern::Pattern;
use super::{Kernels, is_group};
use crate::graph::effects::HiddenEffects;
use crate::graph::overwrites::Overwrites;
use crate::graph::views;
use crate::graph::{bindings, effects};
use crate::ir::invocation::{Datum, Invocation};
use crate::ir::relax::{Binding, Block, Call, Callee, Expr, Form, Function, Seq};
use crate::ir::walk::{each, uses_var};
use crate::ir::{Attr, Definition, Module, Var, equal};
use crate::ops;
use crate::ops::relation::defined_sizes;
use crate::passes::graph::blocks::{with_bindings, with_body};
use crate::passes::graph::{Pass, calls, legalize};
use crate::validate::Refusal;
use crate::validate::gate::Results;

pub const PASS: Pass = Pass {
    namespace: "relax",
    name: "FuseOps",
    doc: "Moves each group of kernel calls that can be fused to a function of its own.",
    transform,
    results: Results::Kept,
    offer: |module, function| {
        let Definition::Relax(function) = function else { return None };
        let kernels = Kernels::of(module);
        let has_group = |block: &Block| {
            let groups = Graph::of(block, function, &kernels).groups();
            groups.iter().any(|group| group.len() > 1 && kernel_calls(block, group, &kernels).count() > 1)
        };
        let is_annotated = kernels.0.values().any(|kernel| Pattern::recorded(kernel).is_some());
        (is_annotated
            && is_open(function)
            && function.body.blocks.iter().filter(|block| block.is_dataflow()).any(has_group))
        .then(|| "group the kernel calls that can be fused".into())
    },
};

/// Whether it is neither a group already nor meant for another compiler.
fn is_open(function: &Function) -> bool {
    !is_group(function) && function.attrs.value.get("Codegen").is_none()
}

fn transform(module: &Module, call: &Invocation) -> Result<Module, Refusal> {
    let level = match call.bind(["fuse_opt_level"]).map_err(Refusal::misuse)? {
        [None] => -1,
        [Some(Datum::Attr(level))] if let Some(level) = level.as_int() => level,
        _ => return Err(Refusal::misuse("`fuse_opt_level` is an integer")),
    };
    if level == 0 || module.name.is_none() {
        return Ok(module.clone());
    }
    let mut fuser = Fuser {
        kernels: Kernels::of(module),
        module,
        overwrites: Overwrites::new(module),
        hidden_effects: HiddenEffects::new(module),
        names: module.functions.iter().map(|function| function.name().clone()).collect(),
        made: FxHashMap::default(),
        fresh: Vec::new(),
    };
    // Groups are numbered as TVM meets them, by the names of their callers.
    let mut callers: Vec<&Function> = calls::relax_functions(module).filter(|function| is_open(function)).collect();
    callers.sort_by_key(|function| &function.name);
    let mut changed = FxHashMap::default();
    for function in &callers {
        if let Some(fused) = fuser.function(function) {
            changed.insert(&function.name, [std::mem::take(&mut fuser.fresh), vec![Definition::Relax(fused.into())]]);
        }
    }
    if changed.is_empty() {
        callers.iter().try_for_each(|function| check_ready(function, &fuser.kernels))?;
    }
    let in_place = |old: &Definition| changed.remove(old.name()).map_or(vec![old.clone()], |new| new.concat());
    Ok(module.with_functions(module.functions.iter().flat_map(in_place).collect()))
}

/// Refuses if an earlier pass has been left out, without which one call cannot be fused with the next.
fn check_ready(function: &Function, kernels: &Kernels) -> Result<(), Refusal> {
    let missing_pass = |call: &Call| match kernels.called(call) {
        Some((kernel, _)) => Pattern::recorded(kernel)
            .is_none()
            .then(|| format!("`{}` has no `op_pattern`; run AnnotateTIROpPattern first", kernel.name)),
        None => ops::loop_program(call)
            .ok()
            .and(call.op_name().filter(|_| legalize::is_legalized_by_tvm(call)))
            .map(|name| format!("`{name}` is not a kernel yet; run LegalizeOps first")),
    };
    for block in function.body.blocks.iter().filter(|block| block.is_dataflow()) {
        let mut waiting = FxHashSet::default();
        for binding in &block.bindings {
            let Some(message) = binding.value.as_call().and_then(missing_pass) else { continue };
            if uses_var(&binding.value, |var| waiting.contains(var)) {
                return Err(Refusal::not_applicable(binding.origin, message));
            }
            waiting.insert(&binding.var);
        }
    }
    Ok(())
}

/// The names of the kernels that these bindings of a block call.
fn kernel_calls<'a>(block: &'a Block, group: &'a [usize], kernels: &'a Kernels) -> impl Iterator<Item = &'a str> {
    group.iter().filter_map(|at| Some(kernels.called(block.bindings[*at].value.as_call()?)?.0.name.as_str()))
}

/// The bindings of one dataflow block, by position.
struct Graph {
    nodes: Vec<Node>,
    /// For each, those that give it an operand or a size.
    needs: Vec<Vec<usize>>,
}

impl Graph {
    fn of(block: &Block, function: &Function, kernels: &Kernels) -> Graph {
        // Packed weights are unpacked in the caller, where `LiftTransformParams` looks for them.
        let first_weight = function.attrs.value.get("num_input").and_then(Attr::as_int);
        let weights = first_weight.and_then(|first| function.params.get(usize::try_from(first).ok()?..)).unwrap_or(&[]);
        let outputs: FxHashSet<&Var> = block.outputs.iter().flat_map(|outputs| &outputs.value).collect();
        let mut graph = Graph { nodes: Vec::new(), needs: Vec::new() };
        let (mut values, mut sizes) = (FxHashMap::<&Var, usize>::default(), FxHashMap::<Var, usize>::default());
        for (position, binding) in block.bindings.iter().enumerate() {
            let pattern = match &binding.value {
                value if binding.form == Form::MatchCast || effects::is_opaque(value) => None,
                _ if binding.var.ty.unknown().is_some() => None,
                Expr::Call(call) => kernels.called(call).and_then(|(kernel, _)| Pattern::recorded(kernel)),
                Expr::Field(tuple, _) => {
                    tuple.as_var().filter(|var| !weights.contains(var)).map(|_| Pattern::Injective)
                }
                _ => None,
            };
            let mut needs = Vec::new();
            bindings::each_operand(&binding.value, |var| needs.extend(values.get(var)));
            needs.iter().for_each(|at: &usize| graph.nodes[*at].users.push(position));
            bindings::each_use(binding, |var| needs.extend(sizes.get(var).or(values.get(var))));
            if binding.form == Form::MatchCast {
                defined_sizes(&binding.var.ty, &mut |size| _ = sizes.entry(size.clone()).or_insert(position));
            }
            values.insert(&binding.var, position);
            let (pattern, is_output) = (pattern.unwrap_or(Pattern::Opaque), outputs.contains(&binding.var));
            graph.nodes.push(Node { pattern, users: Vec::new(), is_output });
            graph.needs.push(needs);
        }
        graph
    }

    /// The groups in the order of their first bindings, except that each comes after what it needs.
    fn groups(&self) -> Vec<Vec<usize>> {
        let lasts = partition(&self.nodes);
        let mut members = vec![Vec::new(); lasts.len()];
        lasts.iter().enumerate().for_each(|(at, last)| members[*last].push(at));
        let (mut ordered, mut is_seen) = (Vec::new(), vec![false; lasts.len()]);
        let mut pending: Vec<(usize, bool)> = lasts.iter().rev().map(|last| (*last, false)).collect();
        while let Some((last, is_ready)) = pending.pop() {
            if is_ready {
                ordered.push(std::mem::take(&mut members[last]));
            } else if !std::mem::replace(&mut is_seen[last], true) {
                pending.push((last, true));
                pending
                    .extend(members[last].iter().flat_map(|at| &self.needs[*at]).rev().map(|at| (lasts[*at], false)));
            }
        }
        ordered
    }

    fn is_unused(&self, at: usize) -> bool {
        !self.nodes[at].is_output && self.nodes[at].users.is_empty()
    }
}

struct Fuser<'a> {
    kernels: Kernels<'a>,
    module: &'a Module,
    overwrites: Overwrites<'a>,
    hidden_effects: HiddenEffects<'a>,
    names: FxHashSet<SmolStr>,
    /// The functions made so far under each name before its number, each with a reference to it.
    made: FxHashMap<SmolStr, Vec<(Function, Expr)>>,
    /// Those that have no place in the module yet.
    fresh: Vec<Definition>,
}

impl Fuser<'_> {
    fn function(&mut self, function: &Function) -> Option<Function> {
        let overwritten = self.overwrites.of(function);
        let reshapings = views::that_matter(function, self.module, &self.overwrites);
        let blocks = each(&function.body.blocks, |block| {
            let graph = block.is_dataflow().then(|| Graph::of(block, function, &self.kernels))?;
            let groups = graph.groups();
            let touches = |at: &usize| {
                !overwritten.is_empty() && uses_var(&block.bindings[*at].value, |var| overwritten.contains(var))
            };
            // No use of a tensor that is overwritten may move past another.
            let keeps_order = groups.iter().flatten().copied().filter(touches).is_sorted();
            // A kernel would copy what is now a view.
            let is_view = |at: &usize| reshapings.iter().any(|own| own.binding.var == block.bindings[*at].var);
            let fuses_view = groups.iter().any(|group| group.len() > 1 && group.iter().any(is_view));
            let has_effect = |at: &usize| touches(at) || self.hidden_effects.are_in(&block.bindings[*at].value);
            let is_dead = |group: &[usize]| graph.is_unused(group[group.len() - 1]) && !group.iter().any(has_effect);
            let groups = if keeps_order && !fuses_view { groups } else { in_written_order(groups, touches) };
            if groups.len() == block.bindings.len() {
                return None;
            }
            let groups: Vec<&Vec<usize>> = groups.iter().filter(|group| group.len() == 1 || !is_dead(group)).collect();
            let mut bindings = Vec::new();
            for group in groups {
                match group[..] {
                    [only] => bindings.push(block.bindings[only].clone()),

                    _ => self.call_group(block, group, &mut bindings),
                }
            }
            Some(with_bindings(block, bindings))
        });
        blocks.map(|mut blocks| {
            blocks.retain(|block| !block.bindings.is_empty());
            with_body(function, Seq { blocks, result: function.body.result.clone() })
        })
    }

    fn call_group(&mut self, block: &Block, group: &[usize], caller: &mut Vec<Binding>) {
        let Some(last) = group.last().map(|last| &block.bindings[*last]) else { return };
        let name = kernel_calls(block, group, &self.kernels).fold("fused".to_string(), |name, next| name + "_" + next);
        let mut outline = Outline::default();
        group.iter().for_each(|at| outline.add(&block.bindings[*at], &self.kernels));
        let (function, args) = outline.finish(name.into(), caller);
        let call = Call { callee: Callee::Value(self.add(function)), ..Call::op("", args, last.var.ty.clone()) };
        caller.push(Binding { value: call.into(), ..last.clone() });
    }

    /// A reference to this function, or to an equal one that was made before.
    fn add(&mut self, function: Function) -> Expr {
        let made = self.made.entry(function.name.clone()).or_default();
        if let Some((_, global)) = made.iter().find(|(known, _)| equal::same(known, &function)) {
            return global.clone();
        }
        let name = calls::numbered_name(&function.name, made.len(), &mut self.names);
        let global = Expr::global(name.clone(), function.ty());
        self.fresh.push(Definition::Relax(Function { name, ..function.clone() }.into()));
        made.push((function, global.clone()));
        global
    }
}

/// Every group where its last binding was, with those that `touches` a changing tensor taken apart.
fn in_written_order(groups: Vec<Vec<usize>>, touches: impl Fn(&usize) -> bool) -> Vec<Vec<usize>> {
    let split = |group: Vec<usize>| match group.iter().any(&touches) {
        true => group.into_iter().map(|at| vec![at]).collect(),
        false => vec![group],
    };
    let mut groups: Vec<Vec<usize>> = groups.into_iter().flat_map(split).collect();
    groups.sort_by_key(|group| group.last().copied());
    groups
}
