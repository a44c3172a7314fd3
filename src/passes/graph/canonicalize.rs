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
use crate::graph::bindings;
use crate::graph::overwrites::Overwrites;
use crate::ir::relax::{Binding, Block, Expr, Form, Function, Seq};
use crate::ir::walk::{Node, Walker};
use crate::ir::{Definition, Module, Naming, PrimExpr, Symbol, Type, Var, equal};
use crate::validate::Refusal;

pub const PASS: Pass = Pass {
    namespace: "relax",
    name: "CanonicalizeBindings",
    doc: "Removes bindings that only give a value another name.",
    transform: |module, call| call.bind([]).map_err(Refusal::misuse).and_then(|[]| all(module)),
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

    let mut plan = Plan::default();
    map_seqs(current, &mut |seq, _| {
        plan.escaping.extend(escaping(seq));
        None
    });
    plan.read(current, overwrites);
    let merged = plan.apply(current)?;
    let mut export = |seq: &Seq, is_arm| {
        let tidy = join(seq, is_arm);
        let seq = tidy.as_ref().unwrap_or(seq);
        let mut needed = escaping(seq);
        // As in TVM, a constant stays an output although its uses are gone.
        needed.extend(plan.constants.iter().map(|(var, _)| *var).filter(|var| plan.escaping.contains(var)).cloned());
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

#[derive(Default)]
struct Plan<'a> {
    escaping: FxHashSet<Var>,
    /// What each variable is bound to, seen through the tuples that it is taken from.
    known: FxHashMap<&'a Var, &'a Expr>,
    /// The bindings that go, each with the variable that it is another name for.
    aliases: Vec<(&'a Binding, &'a Var)>,
    roots: FxHashMap<&'a Var, &'a Var>,
    constants: Vec<(&'a Var, &'a Expr)>,
}

impl<'a> Plan<'a> {
    fn unwrapped(&self, mut expr: &'a Expr) -> &'a Expr {
        while let Some(value) = expr.as_var().and_then(|var| self.known.get(self.roots.get(var).unwrap_or(&var))) {
            expr = value;
        }
        expr
    }

    /// The parameter whose fields these are, all of them in order.
    fn repacked(&self, fields: &'a [Expr]) -> Option<&'a Expr> {
        let source = |(position, field): (usize, &'a Expr)| match self.unwrapped(field) {
            Expr::Field(tuple, index) if *index == position => Some(self.unwrapped(tuple)),
            _ => None,
        };
        let root = |expr: &'a Expr| expr.as_var().map(|var| *self.roots.get(var).unwrap_or(&var));
        let whole = source((0, fields.first()?))?;
        let is_whole = matches!(&root(whole)?.ty, Type::Tuple(all) if all.len() == fields.len());
        (is_whole && fields.iter().enumerate().all(|field| source(field).and_then(root) == root(whole)))
            .then_some(whole)
    }

    fn read(&mut self, function: &'a Function, overwrites: &Overwrites) {
        let overwritten = std::cell::LazyCell::new(|| overwrites.of(function));
        // Code that the analyzer cannot follow needs the names that it mentions.
        let mut pinned = FxHashSet::default();
        bindings::for_each(&function.body, |binding| {
            if crate::graph::effects::is_opaque(&binding.value) {
                crate::ir::walk::for_each_use(&binding.value, |symbol| _ = pinned.insert(symbol));
            }
        });
        bindings::for_each(&function.body, |binding| {
            let value = match &binding.value {
                Expr::Field(tuple, index) if let Expr::Tuple(fields) = self.unwrapped(tuple) => fields.get(*index),
                Expr::Tuple(fields) => self.repacked(fields),
                _ => None,
            };
            let value = value.unwrap_or(&binding.value);
            let is_pinned = !pinned.is_empty() && pinned.contains(&Symbol::Var(binding.var.clone()));
            let changes_nothing =
                !is_pinned && (binding.form != Form::MatchCast || equal::same(&binding.var.ty, &binding.value.ty()));
            match value {
                Expr::Var(source) | Expr::Prim(PrimExpr::Var(source))
                    if changes_nothing && !pinned.contains(&Symbol::Var(source.clone())) =>
                {
                    let root = *self.roots.get(source).unwrap_or(&source);
                    self.roots.insert(&binding.var, root);
                    return self.aliases.push((binding, root));
                }
                Expr::Const(_) if !is_pinned && !overwritten.contains(&binding.var) => {
                    self.constants.push((&binding.var, value))
                }
                _ => {}
            }
            self.known.insert(&binding.var, value);
        });
    }

    fn apply(&self, function: &Function) -> Result<Option<Function>, Refusal> {
        if self.aliases.is_empty() && self.constants.is_empty() {
            return Ok(None);
        }
        // A value takes the name by which the code after its block knows it, or else any that the author wrote.
        let mut heirs: FxHashMap<&Var, &Binding> = FxHashMap::default();
        for (alias, root) in self
            .aliases
            .iter()
            .filter(|(alias, root)| alias.var.naming == Naming::Written && self.known.contains_key(root))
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
