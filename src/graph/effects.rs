//! Whether evaluating a Relax expression does anything but give a value.

use std::cell::OnceCell;

use rustc_hash::FxHashSet;
use smol_str::SmolStr;

use super::{bindings, uses};
use crate::ir::relax::{Call, Callee, Expr, Seq};
use crate::ir::{Definition, Module, Type};
use crate::{kernel, ops};

/// `None` if the analyzer cannot tell.
pub fn is_pure_call(call: &Call) -> Option<bool> {
    match &call.callee {
        Callee::Op(name) => ops::lookup(name).map(|op| op.pure),
        Callee::Value(function) => match function.ty() {
            Type::Func(function) => function.pure,
            _ => None,
        },
    }
}

/// Whether it certainly has no effect. Defining a function has none.
pub fn is_pure(expr: &Expr) -> bool {
    let all_pure = |seq: &Seq| seq.bindings().all(|binding| is_pure(&binding.value)) && is_pure(&seq.result.value);
    match expr {
        Expr::Call(call) => is_pure_call(call) == Some(true) && call.args.iter().all(is_pure),
        Expr::If(branch) => is_pure(&branch.condition) && all_pure(&branch.then) && all_pure(&branch.otherwise.value),
        Expr::Tuple(fields) => fields.iter().all(is_pure),
        Expr::Field(tuple, _) => is_pure(tuple),
        Expr::Opaque(..) => false,
        _ => true,
    }
}

/// Whether it is, or directly holds, code that the analyzer cannot follow.
pub fn is_opaque(expr: &Expr) -> bool {
    match expr {
        Expr::Call(call) => {
            matches!(&call.callee, Callee::Value(callee) if is_opaque(callee)) || call.args.iter().any(is_opaque)
        }
        Expr::Tuple(fields) => fields.iter().any(is_opaque),
        Expr::Field(tuple, _) => is_opaque(tuple),
        other => matches!(other, Expr::Opaque(..)),
    }
}

/// Finds the effects that a pure call hides: Relax takes `R.call_tir` and `relax.force_pure` at their word.
pub struct HiddenEffects<'a> {
    module: &'a Module,
    /// The functions that check an assertion or call out of the module, themselves or through others.
    holders: OnceCell<FxHashSet<SmolStr>>,
}

impl<'a> HiddenEffects<'a> {
    pub fn new(module: &'a Module) -> HiddenEffects<'a> {
        HiddenEffects { module, holders: OnceCell::new() }
    }

    pub fn are_in(&self, value: &Expr) -> bool {
        let has_own = |definition: &Definition| match definition {
            Definition::Prim(kernel) => kernel::effects::asserts_or_calls_out(kernel),
            Definition::Relax(function) => bindings::any(&function.body, |binding| !is_pure(&binding.value)),
            _ => false,
        };
        let holders = || self.holders.get_or_init(|| uses::with_callers(self.module, has_own));
        match value {
            Expr::Call(call) if call.op_name() == Some("make_closure") => false,
            Expr::Call(call) => uses::may_call(call, holders),
            Expr::If(_) => {
                bindings::inner_seqs(value).flat_map(Seq::bindings).any(|binding| self.are_in(&binding.value))
            }
            _ => false,
        }
    }
}
