//! Bindings, buffers and parameters that nothing uses.

use rustc_hash::FxHashSet;

use super::{Fault, Focus};
use crate::diagnostic::Rule;
use crate::graph::effects;
use crate::ir::relax::{Expr, Form, Function, Seq};
use crate::ir::tir::{Param, PrimFunc, Stmt, StmtKind};
use crate::ir::walk::{Node, for_each_use, uses_var};
use crate::ir::{Buffer, Naming, Origin, Symbol, Var};
use crate::kernel::effects::has_effect;

struct Unused<'a> {
    used: FxHashSet<Symbol>,
    found: &'a mut Vec<Fault>,
}

impl<'a> Unused<'a> {
    fn new(function: &impl Node, found: &'a mut Vec<Fault>) -> Unused<'a> {
        let mut used = FxHashSet::default();
        for_each_use(function, |symbol| used.extend([symbol]));
        Unused { used, found }
    }

    /// A name that starts with an underscore is unused on purpose.
    fn check(&mut self, symbol: Symbol, naming: Naming, what: &str, origin: Origin) {
        let name = symbol.name();
        if naming == Naming::Written && !name.starts_with('_') && !self.used.contains(&symbol) {
            let fault = Fault::new(Rule::Unused, origin, format!("the {what} `{name}` is never used"));
            self.found.push(Fault { focus: Focus::OnlyMention(name.clone()), ..fault });
        }
    }

    fn var(&mut self, var: &Var, what: &str, origin: Origin) {
        self.check(Symbol::Var(var.clone()), var.naming, what, origin);
    }

    fn buffer(&mut self, buffer: &Buffer, what: &str) {
        self.check(Symbol::Buffer(buffer.clone()), buffer.naming, what, buffer.origin);
    }

    fn function(&mut self, function: &Function) {
        // A parameter with a symbolic size may be there to give it.
        for param in function.params.iter().filter(|param| !uses_var(&param.ty, |_| true)) {
            self.var(param, "parameter", function.origin);
        }
        self.seq(&function.body);
    }

    fn seq(&mut self, seq: &Seq) {
        for binding in seq.bindings() {
            match &binding.value {
                Expr::Func(inner) => self.function(inner),
                Expr::If(branch) => [&branch.then, &branch.otherwise.value].into_iter().for_each(|arm| self.seq(arm)),
                _ => {}
            }
            if binding.form != Form::MatchCast
                && !self.used.contains(&Symbol::Var(binding.var.clone()))
                && effects::is_pure(&binding.value)
            {
                self.var(&binding.var, "binding", binding.origin);
            }
        }
    }

    fn stmt(&mut self, stmt: &Stmt) {
        match &stmt.kind {
            StmtKind::Block(block) => block.allocs.iter().for_each(|buffer| self.buffer(buffer, "buffer")),
            StmtKind::Alloc { buffer, .. } | StmtKind::Decl(buffer) => self.buffer(buffer, "buffer"),
            StmtKind::Bind { var, value } if !has_effect(value) => self.var(var, "binding", stmt.origin),
            _ => {}
        }
        stmt.children().for_each(|child| self.stmt(child));
    }
}

pub fn in_graph(function: &Function, found: &mut Vec<Fault>) {
    Unused::new(function, found).function(function);
}

pub fn in_kernel(function: &PrimFunc) -> Vec<Fault> {
    let mut found = Vec::new();
    let mut unused = Unused::new(function, &mut found);
    for param in &function.params {
        match param {
            Param::Scalar(var) => unused.var(var, "parameter", function.origin),
            Param::Buffer { buffer, handle } => {
                let is_needed =
                    handle.as_ref().is_some_and(|handle| unused.used.contains(&Symbol::Var(handle.clone())));
                if !is_needed && !buffer.dims().iter().any(|size| uses_var(size, |_| true)) {
                    unused.buffer(buffer, "parameter");
                }
            }
        }
    }
    function.body.iter().for_each(|stmt| unused.stmt(stmt));
    found
}
