//! The rules that TVM checks on a finished Relax function, unless told `check_well_formed=False`:
//!
//! - a pure function, and any dataflow block, holds no impure call;
//! - every symbolic size is defined by a parameter or a `match_cast` before it is used;
//! - a variable that is local to a dataflow block is in no type and no nested function;
//! - its attributes agree with its name and its purity.

use rustc_hash::{FxHashMap, FxHashSet};

use super::effects::is_pure_call;
use crate::diagnostic::Rule;
use crate::ir::relax::{Block, Callee, Expr, Form, Function, Seq};
use crate::ir::walk::{Node, used_vars};
use crate::ir::{Attr, Origin, Type, Var};
use crate::ops::relation::defined_sizes;

pub const FORCE_PURE: &str = "relax.force_pure";

pub struct Violation {
    pub rule: Rule,
    pub origin: Origin,
    pub message: String,
    pub related: Option<(Origin, &'static str)>,
}

/// What the rules need to know besides the function.
pub struct Rules<'a> {
    /// The sizes that its body declares with `T.int64()`.
    pub declared_sizes: &'a [Var],
    pub in_module: bool,
    /// Whether types are kept free of dataflow variables, as they are from TVM 0.26 on.
    pub types_exclude_dataflow: bool,
}

impl Rules<'_> {
    pub fn check(&self, function: &Function) -> Vec<Violation> {
        let mut found = Vec::new();
        if let Some(symbol) = function.attrs.value.get("global_symbol").and_then(Attr::as_str)
            && self.in_module
            && !function.private
            && symbol != function.name
        {
            let message =
                format!("`global_symbol` is \"{symbol}\", but the module calls this function `{}`", function.name);
            let related = Some((function.origin, "it is named here"));
            found.push(Violation { rule: Rule::InvalidSymbol, origin: function.attrs.origin, message, related });
        }
        self.function(function, &mut found);
        let mut unbound: FxHashSet<Var> = self.declared_sizes.iter().cloned().collect();
        let compound =
            function.params.iter().filter_map(|param| param.ty.as_tensor()?.dims()).flat_map(|dims| dims.iter());
        unbound.extend(compound.filter(|size| size.kind().is_some()).flat_map(used_vars));
        if !unbound.is_empty() {
            Sizes { found: &mut found }.function(function, unbound);
        }
        found
    }

    fn function(&self, function: &Function, found: &mut Vec<Violation>) {
        if !function.pure && function.attrs.value.flag(FORCE_PURE) {
            let message = format!("`{FORCE_PURE}` vouches that `{}` is pure, but it is declared impure", function.name);
            let related = Some((function.decorator, "`pure=False` is here"));
            found.push(Violation { rule: Rule::ForcedPurity, origin: function.attrs.origin, message, related });
        }
        self.seq(&function.body, function, found);
    }

    fn captures(&self, block: &Block, found: &mut Vec<Violation>) {
        let Some(outputs) = block.outputs.as_ref().filter(|outputs| outputs.origin.is_written()) else { return };
        let defines_function = block.bindings.iter().any(|binding| matches!(binding.value, Expr::Func(_)));
        let may_be_in_type =
            |var: &Var| self.types_exclude_dataflow && matches!(var.ty, Type::Prim(_) | Type::Shape(_));
        let suspects = block.bindings.iter().filter(|binding| defines_function || may_be_in_type(&binding.var));
        let mut locals: FxHashMap<&Var, Origin> = suspects.map(|binding| (&binding.var, binding.origin)).collect();
        for output in &outputs.value {
            locals.remove(output);
        }
        for binding in block.bindings.iter().filter(|_| !locals.is_empty()) {
            let (used, place) = match &binding.value {
                // TVM lets a dataflow block in the nested function see them.
                Expr::Func(inner) if !inner.body.blocks.iter().any(Block::is_dataflow) => {
                    (used_vars(&binding.value), "be captured by a nested function")
                }
                _ if self.types_exclude_dataflow => (used_vars(&binding.var.ty), "be part of a type"),
                _ => continue,
            };
            if let Some((local, origin)) =
                used.iter().filter(|var| **var != binding.var).find_map(|var| locals.get_key_value(var))
            {
                let name = if local.name.is_empty() { "a nested value".into() } else { format!("`{}`", local.name) };
                let message = format!("{name} is local to this dataflow block, so it cannot {place}");
                let related = Some((*origin, "it is bound here"));
                return found.push(Violation { rule: Rule::DataflowCapture, origin: binding.origin, message, related });
            }
        }
    }

    fn seq(&self, seq: &Seq, function: &Function, found: &mut Vec<Violation>) {
        let must_be_pure = function.pure
            && matches!(function.attrs.value.get(FORCE_PURE), None | Some(Attr::Bool(false) | Attr::Int(0)));
        for block in &seq.blocks {
            self.captures(block, found);
            for binding in &block.bindings {
                match &binding.value {
                    Expr::Func(inner) => self.function(inner, found),
                    Expr::If(branch) => {
                        self.seq(&branch.then, function, found);
                        self.seq(&branch.otherwise.value, function, found);
                    }
                    Expr::Call(call) if (must_be_pure || block.is_dataflow()) && is_pure_call(call) == Some(false) => {
                        let callee = match &call.callee {
                            Callee::Op(name) => format!("`R.{name}`"),
                            Callee::Value(Expr::Var(var)) => format!("`{}`", var.name),
                            Callee::Value(Expr::Global(global)) => format!("`{}`", global.name),
                            Callee::Value(_) => "this call".into(),
                        };
                        let (place, related) = match block.is_dataflow() {
                            true => ("a dataflow block allows none".into(), (block.origin, "the block starts here")),
                            false => (
                                format!("`{}` is pure", function.name),
                                (function.decorator, "write `pure=False` here to allow it"),
                            ),
                        };
                        let message = format!("{callee} may have side effects, but {place}");
                        found.push(Violation {
                            rule: Rule::ImpureCall,
                            origin: call.origin,
                            message,
                            related: Some(related),
                        });
                    }
                    _ => {}
                }
            }
        }
    }
}

/// Reports the first use of each size that comes before anything defines it.
struct Sizes<'a> {
    found: &'a mut Vec<Violation>,
}

impl Sizes<'_> {
    fn function(&mut self, function: &Function, mut unbound: FxHashSet<Var>) {
        for param in &function.params {
            unbound.remove(param);
            define(&param.ty, &mut unbound);
        }
        function.params.iter().for_each(|param| self.check(&param.ty, function.origin, &mut unbound));
        self.seq(&function.body, unbound);
    }

    fn seq(&mut self, seq: &Seq, mut unbound: FxHashSet<Var>) {
        for binding in seq.bindings() {
            match &binding.value {
                Expr::Func(inner) => self.function(inner, unbound.clone()),
                Expr::If(branch) => {
                    self.seq(&branch.then, unbound.clone());
                    self.seq(&branch.otherwise.value, unbound.clone());
                }
                Expr::Opaque(..) => unbound.clear(),
                value => {
                    self.check(value, binding.origin, &mut unbound);
                    if binding.form == Form::MatchCast {
                        define(&binding.var.ty, &mut unbound);
                        self.check(&binding.var.ty, binding.origin, &mut unbound);
                    }
                }
            }
        }
        self.check(&seq.result.value, seq.result.origin, &mut unbound);
    }

    fn check(&mut self, node: &impl Node, origin: Origin, unbound: &mut FxHashSet<Var>) {
        for var in used_vars(node).into_iter().filter(|var| unbound.remove(var)) {
            let message =
                format!("`{}` has no value here: no parameter's shape and no `R.match_cast` defines it", var.name);
            self.found.push(Violation { rule: Rule::UnboundSize, origin, message, related: None });
        }
    }
}

fn define(ty: &Type, unbound: &mut FxHashSet<Var>) {
    if ty.unknown().is_some() {
        unbound.clear();
    }
    if let Type::Func(function) = ty {
        function.params.iter().flatten().for_each(|param| define(param, unbound));
    }
    defined_sizes(ty, &mut |size| {
        unbound.remove(size);
    });
}
