//! Removes the bindings that only give a value another name, and the outputs that nothing needs.
//!
//! ```text
//! y = x
//! pair = (y, w)           =>     pair = (x, w)
//! first = pair[0]                z = R.exp(x)
//! z = R.exp(first)
//! ```
//!
//! A size that a `match_cast` takes from a known shape is replaced by that shape's, and a constant is put where it is used.

use rustc_hash::{FxHashMap, FxHashSet};

use super::blocks::{escaping, expand, joined, map_seqs, operand, with_outputs};
use super::rebind::Rebinder;
use super::{Pass, each_function};
use crate::graph::overwrites::Overwrites;
use crate::graph::{bindings, effects};
use crate::ir::relax::{Binding, Block, Expr, Form, Function, Seq};
use crate::ir::walk::{Node, Walker, used_vars};
use crate::ir::{Definition, Module, Naming, PrimExpr, Type, Var, equal};
use crate::validate::Refusal;
use crate::validate::gate::Results;

pub const PASS: Pass = Pass {
    namespace: "relax",
    name: "CanonicalizeBindings",
    doc: "Removes bindings that only give a value another name.",
    transform: |module, call| call.bind([]).map_err(Refusal::misuse).and_then(|[]| all(module)),
    results: Results::Kept,
    offer,
};

pub fn all(module: &Module) -> Result<Module, Refusal> {
    let overwrites = Overwrites::new(module);
    each_function(module, |function| canonical(function, &overwrites))
}

fn offer(module: &Module, function: &Definition) -> Option<String> {
    let Definition::Relax(function) = function else { return None };
    let mut may_change = false;
    let alias = bindings::find(&function.body, &mut |binding, _| {
        may_change |= binding.form == Form::MatchCast || matches!(binding.value, Expr::Const(_) | Expr::Tuple(_));
        binding
            .value
            .as_var()
            .filter(|_| binding.form != Form::MatchCast)
            .map(|source| (&binding.var.name, &source.name))
    });
    if let Some((alias, source)) = alias {
        return Some(format!("merge {alias} with {source}, and any other such names"));
    }
    let is_returned = |var: &Var| function.body.result.value.as_var() == Some(var);
    may_change |= function
        .body
        .blocks
        .iter()
        .flat_map(|block| &block.outputs)
        .any(|outputs| !outputs.value.iter().all(is_returned));
    may_change.then(|| canonical(function, &Overwrites::new(module)).ok()?)?.map(|_| "simplify the bindings".into())
}

pub fn canonical(function: &Function, overwrites: &Overwrites) -> Result<Option<Function>, Refusal> {
    let sized = with_known_sizes(function)?;
    let has_neighbours = |seq: &Seq| seq.blocks.windows(2).any(|pair| pair[0].is_dataflow() == pair[1].is_dataflow());
    let mut join = |seq: &Seq, _| {
        let is_untidy = has_neighbours(seq) || seq.blocks.iter().any(|block: &Block| block.bindings.is_empty());
        is_untidy.then(|| Seq { blocks: joined(seq.blocks.iter().cloned()), result: seq.result.clone() })
    };
    let tidied = map_seqs(sized.as_ref().unwrap_or(function), &mut join).or(sized);
    let current = tidied.as_ref().unwrap_or(function);

    let redundant = Redundant::find(current, overwrites);
    let merged = redundant.remove(current)?;
    let mut export = |seq: &Seq, is_arm| {
        let tidy = join(seq, is_arm);
        let seq = tidy.as_ref().unwrap_or(seq);
        let mut needed = escaping(seq);
        // As in TVM, a constant stays an output although its uses are gone.
        let constants = redundant.constants.iter().map(|(var, _)| *var);
        needed.extend(constants.filter(|var| redundant.escaping.contains(var)).cloned());
        with_outputs(seq, &needed, false).or(tidy)
    };
    let exported = map_seqs(merged.as_ref().unwrap_or(current), &mut export);
    Ok(exported.or(merged).or(tidied))
}

fn with_known_sizes(function: &Function) -> Result<Option<Function>, Refusal> {
    /// The sizes that are operands themselves, and so need the `match_cast` that defines them.
    struct Operands(FxHashSet<Var>);

    impl Walker for Operands {
        fn expr(&mut self, expr: &Expr) -> Option<Expr> {
            if matches!(expr, Expr::Shape(_)) { None } else { expr.descend(self) }
        }

        fn var(&mut self, var: &Var) -> Option<Var> {
            self.0.extend(matches!(var.ty, Type::Prim(_)).then(|| var.clone()));
            None
        }
    }

    if !bindings::any(&function.body, |binding| binding.form == Form::MatchCast) {
        return Ok(None);
    }
    let (mut operands, mut rebinder) = (Operands(FxHashSet::default()), Rebinder::default());
    function.body.walk(&mut operands);
    rebinder.learns_sizes_but = Some(operands.0);
    Ok(rebinder.run(&function.body)?.map(|body| super::blocks::with_body(function, body)))
}

/// For each bound variable, the expression that first gave its value, however often it has been passed on since.
#[derive(Default)]
struct Sources<'a>(FxHashMap<&'a Var, &'a Expr>);

impl<'a> Sources<'a> {
    fn of(&self, expr: &'a Expr) -> &'a Expr {
        expr.as_var().and_then(|var| self.0.get(var)).unwrap_or(&expr)
    }

    /// Notes the binding, and gives the shortest way to write its value.
    fn record(&mut self, binding: &'a Binding) -> &'a Expr {
        let value = self.cancelled(&binding.value).unwrap_or(&binding.value);
        self.0.insert(&binding.var, self.of(value));
        value
    }

    /// Packing and projecting undo each other: `(a, b)[0]` is `a`, and `(t[0], t[1])` is the pair `t`.
    fn cancelled(&self, value: &'a Expr) -> Option<&'a Expr> {
        match value {
            Expr::Field(tuple, index) if let Expr::Tuple(fields) = self.of(tuple) => fields.get(*index),
            Expr::Tuple(fields) => {
                let whole = self.tuple_of(fields.first()?, 0)?;
                let var = whole.as_var()?;
                let has_all = matches!(&var.ty, Type::Tuple(all) if all.len() == fields.len());
                let is_in_place = |(index, field)| self.tuple_of(field, index).and_then(Expr::as_var) == Some(var);
                (has_all && fields.iter().enumerate().all(is_in_place)).then_some(whole)
            }
            _ => None,
        }
    }

    /// The tuple that has this value at this index.
    fn tuple_of(&self, value: &'a Expr, index: usize) -> Option<&'a Expr> {
        match self.of(value) {
            Expr::Field(tuple, taken) if *taken == index => Some(self.of(tuple)),
            _ => None,
        }
    }
}

/// What the code that the analyzer cannot follow mentions. It needs those names as they are.
fn pinned_names(function: &Function) -> FxHashSet<Var> {
    let mut pinned = FxHashSet::default();
    bindings::for_each(&function.body, |binding| {
        if effects::is_opaque(&binding.value) {
            pinned.extend(used_vars(&binding.value));
        }
    });
    pinned
}

/// The bindings of a function that compute nothing.
#[derive(Default)]
struct Redundant<'a> {
    /// The bindings that go, each with the variable that it is another name for.
    aliases: Vec<(&'a Binding, &'a Var)>,
    /// The same, by variable.
    roots: FxHashMap<&'a Var, &'a Var>,
    constants: Vec<(&'a Var, &'a Expr)>,
    sources: Sources<'a>,
    /// The variables that are used after their blocks.
    escaping: FxHashSet<Var>,
}

impl<'a> Redundant<'a> {
    fn find(function: &'a Function, overwrites: &Overwrites) -> Redundant<'a> {
        let mut found = Redundant::default();
        map_seqs(function, &mut |seq, _| {
            found.escaping.extend(escaping(seq));
            None
        });
        let overwritten = std::cell::LazyCell::new(|| overwrites.of(function));
        let pinned = pinned_names(function);
        bindings::for_each(&function.body, |binding| {
            let value = found.sources.record(binding);
            if pinned.contains(&binding.var) {
                return;
            }
            let checks_type = binding.form == Form::MatchCast && !equal::same(&binding.var.ty, &binding.value.ty());
            match value {
                Expr::Var(source) | Expr::Prim(PrimExpr::Var(source)) if !checks_type && !pinned.contains(source) => {
                    let root = *found.roots.get(source).unwrap_or(&source);
                    found.roots.insert(&binding.var, root);
                    found.aliases.push((binding, root));
                }
                Expr::Const(_) if !overwritten.contains(&binding.var) => found.constants.push((&binding.var, value)),
                _ => {}
            }
        });
        found
    }

    fn remove(&self, function: &Function) -> Result<Option<Function>, Refusal> {
        if self.aliases.is_empty() && self.constants.is_empty() {
            return Ok(None);
        }
        // A value takes the name by which the code after its block knows it, or else any that the author wrote.
        let mut heirs: FxHashMap<&Var, &Binding> = FxHashMap::default();
        for (alias, root) in self
            .aliases
            .iter()
            .filter(|(alias, root)| alias.var.naming == Naming::Written && self.sources.0.contains_key(root))
        {
            if root.naming != Naming::Written || self.escaping.contains(&alias.var) && !self.escaping.contains(root) {
                heirs.entry(root).or_insert(alias);
            }
        }
        let mut rebinder = Rebinder::default();
        heirs.iter().for_each(|(root, heir)| rebinder.rename(root, heir.var.retyped(root.ty.clone())));
        for (var, constant) in self.constants.iter().filter(|(var, _)| !heirs.contains_key(var)) {
            rebinder.replace(var, (*constant).clone());
        }
        self.aliases.iter().for_each(|(alias, root)| {
            let value = operand(root).rewritten(&mut rebinder);
            rebinder.replace(&alias.var, value);
        });
        let kept = expand(function, |binding| match heirs.get(&binding.var) {
            _ if self.roots.contains_key(&binding.var) => Some(Vec::new()),
            Some(heir)
                if !binding.origin.is_written() && binding.form == Form::Plain && heir.form != Form::MatchCast =>
            {
                Some(vec![Binding { form: heir.form, origin: heir.origin, ..binding.clone() }])
            }
            _ => None,
        });
        Ok(rebinder.run(kept.as_ref().unwrap_or(function))?.or(kept))
    }
}
