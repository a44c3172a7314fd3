//! Where a pass gives a program that computes what TVM's does, but may be written another way.

use super::{Pass, calls, canonicalize, legalize, unused_parameters};
use crate::analysis::bindings;
use crate::ir::relax::{Binding, Expr, Form, Function};
use crate::ir::{Module, Type};

impl Pass {
    /// How its result `after` may differ from TVM's.
    pub fn liberty(&self, before: &Module, after: &Module) -> Option<&'static str> {
        let casts_in_branch = |binding: &Binding| {
            let Expr::If(branch) = &binding.value else { return false };
            [&branch.then, &branch.otherwise.value]
                .iter()
                .any(|arm| arm.bindings().any(|own| own.form == Form::MatchCast))
        };
        let shapes = |module: &Module| -> usize {
            let count =
                |function: &Function| function.params.iter().filter(|param| matches!(param.ty, Type::Shape(_))).count();
            calls::relax_functions(module).map(count).sum()
        };
        match self.name {
            _ if before.is(after) && self.name != legalize::PASS.name => None,
            name if name == legalize::PASS.name => {
                Some("its kernels compute what TVM's do, but are written another way")
            }
            name if name == unused_parameters::PASS.name && shapes(after) > shapes(before) + 1 => {
                Some("TVM passes the sizes of a removed parameter in no fixed order")
            }
            name if name == canonicalize::PASS.name => calls::relax_functions(before)
                .any(|function| bindings::any(&function.body, casts_in_branch))
                .then_some("it may not keep the same casts in a branch as TVM"),
            _ => None,
        }
    }
}
