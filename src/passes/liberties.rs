//! Where a pass gives a program that computes what TVM's does, but may be written another way.

use super::graph::{calls, canonicalize, legalize, unused_parameters};
use super::{Pass, kernel};
use crate::graph::{aliases, bindings};
use crate::ir::relax::{Binding, Expr, Form, Function};
use crate::ir::tir::{PrimFunc, Stmt, StmtKind};
use crate::ir::walk::any_prim;
use crate::ir::{BinOp, Definition, Module, PrimExpr, PrimKind, Type};
use crate::kernel::effects::{self, Effect};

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
        if self.is_for_kernels() {
            let kernel = |function: &Definition| match function {
                Definition::Prim(kernel) => of_kernel_pass(self.name, kernel),
                _ => None,
            };
            return before.functions.iter().find_map(kernel);
        }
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
            "ConvertLayout"
                if calls::relax_functions(after).any(|function| bindings::any(&function.body, maps_indices)) =>
            {
                Some("TVM's index maps count in 32 bits, which it does not print")
            }
            "FuseTIR" if after.functions.iter().any(has_block_that_reads_twice) => {
                Some("TVM keeps only one of the regions that a block reads of one buffer")
            }
            "FuseTIR"
                if calls::relax_functions(after)
                    .any(|function| bindings::any(&function.body, overwrites_one_of_several)) =>
            {
                Some("TVM marks a kernel `noalias` even if it overwrites one of several inputs")
            }
            _ => None,
        }
    }
}

fn maps_indices(binding: &Binding) -> bool {
    binding.value.as_call().is_some_and(|call| call.op_name() == Some("layout_transform"))
}

fn overwrites_one_of_several(binding: &Binding) -> bool {
    binding
        .value
        .as_call()
        .is_some_and(|call| aliases::declared_targets(call).is_some() && aliases::inputs(call).len() > 1)
}

fn has_block_that_reads_twice(function: &Definition) -> bool {
    matches!(function, Definition::Prim(kernel) if kernel.body.iter().any(|stmt| stmt.any(&mut reads_twice)))
}

fn reads_twice(stmt: &Stmt) -> bool {
    let reads = stmt.as_block().and_then(|block| block.reads.as_ref()).map_or(&[][..], |reads| &reads.value);
    reads.iter().enumerate().any(|(index, own)| reads[..index].iter().any(|earlier| earlier.buffer == own.buffer))
}

fn of_kernel_pass(name: &str, kernel: &PrimFunc) -> Option<&'static str> {
    let has_stmt = |test: fn(&Stmt) -> bool| kernel.body.iter().any(|stmt| stmt.any(&mut { test }));
    let takes_address = || {
        any_prim(&kernel.body, |part| match part.kind() {
            Some(PrimKind::Data(buffer)) => !kernel.buffers().any(|param| param == buffer),
            Some(PrimKind::Intrinsic(name, _)) => name == "address_of",
            _ => false,
        })
    };
    let is_nonlinear = |part: &PrimExpr| match part.kind() {
        Some(PrimKind::Binary(op, ..)) => op.divides() || matches!(op, BinOp::Min | BinOp::Max),
        kind => matches!(kind, Some(PrimKind::Intrinsic(..))),
    };
    let compares_nonlinear = |part: &PrimExpr| {
        part.as_binary().is_some_and(|(op, left, _)| op.is_comparison() && left.dtype().is_integer())
            && any_prim(part, is_nonlinear)
    };
    let has_pragma = |stmt: &Stmt| {
        stmt.as_loop().is_some_and(|inner| inner.annotations.0.iter().any(|(key, _)| key.starts_with("pragma_")))
    };
    let is_unlisted = |part: &PrimExpr| match part.kind() {
        Some(PrimKind::Load(_, indices)) => any_prim(indices, |inner| matches!(inner.kind(), Some(PrimKind::Load(..)))),
        _ => effects::of(part) == Effect::Unseen,
    };
    let has_step = |stmt: &Stmt| stmt.as_loop().is_some_and(|inner| inner.step.is_some());
    let binds = |stmt: &Stmt| matches!(stmt.kind, StmtKind::Bind { .. } | StmtKind::Alloc { .. });
    let (differs, how) = match name {
        _ if name == kernel::simplify::PASS.name => {
            (any_prim(&kernel.body, compares_nonlinear), "it may decide other conditions than TVM")
        }
        _ if name == kernel::compact::PASS.name => (takes_address(), "it leaves a buffer whole whose address is taken"),
        _ if name == kernel::plan_allocations::PASS.name => {
            (kernel::plan_allocations::holds_back(kernel), "it keeps a buffer outside a loop that may carry its values")
        }
        _ if name == kernel::lower_opaque::PASS.name => {
            (has_stmt(has_pragma), "the scope of a loop's pragma does not name the loop's variable")
        }
        _ if name == kernel::unroll::PASS.name => (has_stmt(has_step), "TVM ignores a loop's step"),
        _ if name == kernel::vectorize::PASS.name => (
            kernel.attrs.value.get("target").is_some()
                || has_stmt(has_step)
                || has_stmt(binds)
                || any_prim(&kernel.body, is_unlisted),
            "it takes no account of the target, and keeps a loop whose lanes may not be independent",
        ),
        _ => return None,
    };
    differs.then_some(how)
}
