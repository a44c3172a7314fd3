//! The rules that TVM checks on a finished Relax function, unless told `check_well_formed=False`:
//!
//! - a pure function, and any dataflow block, holds no impure call;
//! - every symbolic size is defined by a parameter or a `match_cast` before it is used.

use rustc_hash::FxHashSet;

use super::effects::is_pure_call;
use crate::diagnostic::Rule;
use crate::ir::relax::{Callee, Expr, Form, Function, Seq};
use crate::ir::walk::{Node, used_vars};
use crate::ir::{Origin, Type, Var};
use crate::ops::relation::defined_sizes;

pub struct Violation {
    pub rule: Rule,
    pub origin: Origin,
    pub message: String,
    pub related: Option<(Origin, &'static str)>,
}

pub fn impure_calls(function: &Function, found: &mut Vec<Violation>) {
    impure_calls_in(&function.body, function, found);
}

fn impure_calls_in(seq: &Seq, function: &Function, found: &mut Vec<Violation>) {
    let must_be_pure = function.pure && function.attrs.value.get("relax.force_pure").is_none();
    for block in &seq.blocks {
        for binding in &block.bindings {
            match &binding.value {
                Expr::Func(inner) => impure_calls(inner, found),
                Expr::If(branch) => {
                    impure_calls_in(&branch.then, function, found);
                    impure_calls_in(&branch.otherwise.value, function, found);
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

/// Reports the first use of each of `declared` that comes before anything defines it.
pub fn unbound_sizes(function: &Function, declared: &[Var], found: &mut Vec<Violation>) {
    Sizes { found }.function(function, declared.iter().cloned().collect());
}

struct Sizes<'a> {
    found: &'a mut Vec<Violation>,
}

impl Sizes<'_> {
    fn function(&mut self, function: &Function, mut unbound: FxHashSet<Var>) {
        function.params.iter().for_each(|param| define(&param.ty, &mut unbound));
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
