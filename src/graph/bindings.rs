//! Searches the bindings of a Relax function, those of its branches and nested functions included.

use crate::ir::relax::{Binding, Expr, Seq};
use crate::ir::walk::{Node, Walker};
use crate::ir::{Type, Var};

/// The sequences directly inside a value.
pub fn inner_seqs(value: &Expr) -> impl Iterator<Item = &Seq> {
    let seqs = match value {
        Expr::If(branch) => [Some(&branch.then), Some(&branch.otherwise.value)],
        Expr::Func(function) => [Some(&function.body), None],
        _ => [None, None],
    };
    seqs.into_iter().flatten()
}

/// The first answer of `test`, which is also told whether the binding is in a dataflow block. What is inside a
/// binding comes before the binding.
pub fn find<'a, T>(seq: &'a Seq, test: &mut impl FnMut(&'a Binding, bool) -> Option<T>) -> Option<T> {
    seq.blocks.iter().find_map(|block| {
        block.bindings.iter().find_map(|binding| {
            inner_seqs(&binding.value)
                .find_map(|inner| find(inner, test))
                .or_else(|| test(binding, block.is_dataflow()))
        })
    })
}

pub fn any<'a>(seq: &'a Seq, mut test: impl FnMut(&'a Binding) -> bool) -> bool {
    find(seq, &mut |binding, _| test(binding).then_some(())).is_some()
}

pub fn for_each<'a>(seq: &'a Seq, mut visit: impl FnMut(&'a Binding)) {
    any(seq, |binding| {
        visit(binding);
        false
    });
}

struct Uses<F, const IN_TYPES: bool>(F);

impl<F: FnMut(&Var), const IN_TYPES: bool> Walker for Uses<F, IN_TYPES> {
    fn var(&mut self, var: &Var) -> Option<Var> {
        self.0(var);
        None
    }

    fn ty(&mut self, ty: &Type) -> Option<Type> {
        if IN_TYPES { ty.descend(self) } else { None }
    }

    fn seq(&mut self, seq: &Seq) -> Option<Seq> {
        // Being an output is no use.
        seq.bindings().for_each(|binding| drop(self.binding(binding)));
        seq.result.walk(self);
        None
    }
}

/// Calls `found` on each use of a variable, in order.
pub fn each_use(node: &impl Node, found: impl FnMut(&Var)) {
    node.walk(&mut Uses::<_, true>(found));
}

/// The same, without the uses in types.
pub fn each_operand(node: &impl Node, found: impl FnMut(&Var)) {
    node.walk(&mut Uses::<_, false>(found));
}
