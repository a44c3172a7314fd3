//! Lowers `@R.function`.

mod annotations;
mod branch;
mod call;
mod constant;
mod dataflow;
mod expr;
mod function;
mod library;
mod numpy;
mod reuse;
mod stmt;
mod table;
mod types;

pub use reuse::Memo;

use super::value::Builtin;
use crate::ir::relax::{Binding, Block, Expr};
use crate::ir::tir::Clause;
use crate::ir::{Attrs, Var};
use crate::text::TextRange;

pub const BUILTINS: &[&[Builtin]] = &[expr::BUILTINS, function::BUILTINS, types::BUILTINS];

/// Members of `R`, of any TVM version, that are not modelled.
pub const OTHERS: &[&str] =
    &["DTensor Else If SeqExpr Then arg builder cpu cuda device device_mesh dist emit_match_cast \
    emit_te emit_var_binding emit_with_sinfo emit_with_ty emit_with_type ext_dev func_name func_ret_struct_info \
    func_ret_ty func_ret_type func_ret_value hexagon macro metal opencl parser rewriter rocm vpi vulkan webgpu"];

/// A function body or a branch that is being filled.
#[derive(Default)]
struct Open {
    blocks: Vec<Block>,
    result: Option<Clause<Expr>>,
    in_dataflow: bool,
    /// It holds code that cannot be followed, which may have been its `return` or its last binding.
    is_uncertain: bool,
}

impl Open {
    fn current(&mut self) -> &mut Block {
        if self.blocks.last().is_none_or(|last| last.is_dataflow() != self.in_dataflow) {
            self.blocks.push(Block::default());
        }
        let last = self.blocks.len() - 1;
        &mut self.blocks[last]
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Signature {
    #[default]
    Outside,
    /// A string names a new size, unless one was bound at or after this position among the names.
    Parameters(usize),
    Result,
}

#[derive(Default)]
pub struct State<'a> {
    open: Vec<Open>,
    attrs: Clause<Attrs>,
    signature: Signature,
    /// The call that the current statement annotates, if nothing will compare the two.
    trusted: Option<TextRange>,
    /// The sizes that bodies declare with `T.int64()`, which a `match_cast` must then define.
    pub declared_sizes: Vec<Var>,
    pub reuse: reuse::Reuse<'a>,
    annotations: annotations::Annotations,
}

impl State<'_> {
    /// What a variable was bound to, if that is in sight.
    fn bound_value(&self, var: &Var) -> Option<&Expr> {
        let mut bindings = self.open.iter().flat_map(|open| &open.blocks).flat_map(|block| &block.bindings);
        bindings.rfind(|binding| binding.var == *var).map(|binding| &binding.value)
    }

    fn push(&mut self, binding: Binding) {
        self.reuse.note_binding(&binding);
        if let Some(open) = self.open.last_mut() {
            open.current().bindings.push(binding);
        }
    }
}
