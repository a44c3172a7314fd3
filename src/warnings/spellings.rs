//! Old spellings that the file's TVM version still parses, but ignores or reads another way.

use super::{Fault, Focus};
use crate::diagnostic::Rule;
use crate::dialect::Dialect;
use crate::ir::relax::{Binding, Expr};
use crate::ir::tir::{Clause, Stmt, StmtKind};
use crate::ir::walk::{Node, Walker};
use crate::ir::{Attr, Attrs, DType, Definition, Origin, PrimExpr, Type};

struct Finder {
    dialect: Dialect,
    found: Vec<Fault>,
    /// The function has blocks, and how deep in them the walk is.
    blocks: usize,
}

pub fn check(function: &Definition, dialect: Dialect) -> Vec<Fault> {
    let mut finder = Finder { dialect, found: Vec::new(), blocks: 0 };
    match function {
        Definition::Prim(kernel) => finder.keys(&kernel.attrs),
        Definition::Relax(graph) => graph.params.iter().for_each(|param| finder.void(&param.ty, graph.origin)),
        Definition::Opaque(..) => {}
    }
    function.walk(&mut finder);
    finder.found
}

impl Finder {
    fn report(&mut self, rule: Rule, origin: Origin, token: &str, message: String) {
        self.found.push(Fault { focus: Focus::Token(token.into()), ..Fault::new(rule, origin, message) });
    }

    fn keys(&mut self, attrs: &Clause<Attrs>) {
        for (key, _) in attrs.value.0.iter().filter(|_| self.dialect.tirx).collect::<Vec<_>>() {
            if let Some(name) = key.strip_prefix("tir.").filter(|name| name.chars().all(crate::text::is_word)) {
                let message = format!("this TVM version ignores `{key}`; it looks for `tirx.{name}`");
                self.report(Rule::IgnoredSpelling, attrs.origin, key, message);
            }
        }
    }

    fn void(&mut self, ty: &Type, origin: Origin) {
        if self.dialect.ty && ty.as_tensor().is_some_and(|tensor| tensor.dtype == Some(DType::VOID)) {
            let message =
                "from TVM 0.26 on, `\"void\"` is a dtype of its own; write `None` to leave the dtype open".into();
            self.report(Rule::IgnoredSpelling, origin, "void", message);
        }
    }
}

impl Walker for Finder {
    fn prim(&mut self, _: &PrimExpr) -> Option<PrimExpr> {
        None
    }

    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        match &stmt.kind {
            StmtKind::Block(block) => self.keys(&block.annotations),
            StmtKind::Alloc { buffer, .. } if self.blocks > 0 && !buffer.is_scalar && self.dialect.alloc_statement => {
                let message = "from TVM 0.24 on this is a statement, which schedules cannot move; a block's own buffer is `T.sblock_alloc_buffer`";
                self.report(Rule::UnschedulableBuffer, stmt.origin, "alloc_buffer", message.into());
            }
            _ => {}
        }
        let is_block = usize::from(stmt.as_block().is_some());
        self.blocks += is_block;
        stmt.descend(self);
        self.blocks -= is_block;
        None
    }

    fn binding(&mut self, binding: &Binding) -> Option<Binding> {
        match &binding.value {
            Expr::Call(call) if self.dialect.ty && call.attrs.get("sinfo_args").is_some() => {
                let message = "from TVM 0.26 on, `sinfo_args` is only an attribute here, and the result is `R.Any`; write `ty_args`";
                self.report(Rule::IgnoredSpelling, binding.origin, "sinfo_args", message.into());
            }
            Expr::Call(call) if call.attrs.0.iter().any(|(_, value)| matches!(value, Attr::DType(DType::VOID))) => {
                self.void(&call.ty, binding.origin)
            }
            Expr::If(_) | Expr::Func(_) => drop(binding.descend(self)),
            _ => {}
        }
        None
    }
}
