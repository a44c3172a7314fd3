//! Looks for uses and expressions in a node.

use rustc_hash::FxHashSet;
use smol_str::SmolStr;

use super::walk::{Node, Walker};
use super::{Buffer, PrimExpr, Symbol, Type, Var};

/// Calls `found` on every use of a variable, buffer or function in a node, types included.
pub fn for_each_use(node: &impl Node, found: impl FnMut(Symbol)) {
    struct Uses<F>(F);

    impl<F: FnMut(Symbol)> Walker for Uses<F> {
        fn ty(&mut self, ty: &Type) -> Option<Type> {
            ty.descend(self)
        }

        fn var(&mut self, var: &Var) -> Option<Var> {
            self.0(Symbol::Var(var.clone()));
            None
        }

        fn buffer(&mut self, buffer: &Buffer) -> Option<Buffer> {
            self.0(Symbol::Buffer(buffer.clone()));
            None
        }

        fn global(&mut self, name: &SmolStr) {
            self.0(Symbol::Global(name.clone()));
        }
    }

    node.walk(&mut Uses(found));
}

/// The variables that a node uses, each once, in order.
pub fn used_vars(node: &impl Node) -> indexmap::IndexSet<Var, rustc_hash::FxBuildHasher> {
    let mut vars = indexmap::IndexSet::default();
    for_each_use(node, |symbol| {
        if let Symbol::Var(var) = symbol {
            vars.insert(var);
        }
    });
    vars
}

pub fn defined_vars(node: &impl Node) -> FxHashSet<Var> {
    struct Defined(FxHashSet<Var>);

    impl Walker for Defined {
        fn define(&mut self, var: &Var) -> Option<Var> {
            self.0.insert(var.clone());
            None
        }
    }

    let mut defined = Defined(FxHashSet::default());
    node.walk(&mut defined);
    defined.0
}

pub fn uses_var(node: &impl Node, mut test: impl FnMut(&Var) -> bool) -> bool {
    let mut found = false;
    for_each_use(node, |symbol| found = found || matches!(symbol, Symbol::Var(var) if test(&var)));
    found
}

/// Whether a scalar expression, or one inside it, passes the test.
pub fn any_prim(node: &impl Node, test: impl FnMut(&PrimExpr) -> bool) -> bool {
    struct Search<F>(F, bool);

    impl<F: FnMut(&PrimExpr) -> bool> Walker for Search<F> {
        fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
            self.1 = self.1 || self.0(expr);
            if self.1 { None } else { expr.descend(self) }
        }

        fn ty(&mut self, ty: &Type) -> Option<Type> {
            ty.descend(self)
        }
    }

    let mut search = Search(test, false);
    node.walk(&mut search);
    search.1
}
