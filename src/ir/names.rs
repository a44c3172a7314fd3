//! Gives definitions new identities: all those of a copy, or those whose names have come to clash.
//!
//! Both fail with the unknown code, if there is any, that mentions a definition which would change.

use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::SmolStr;

use super::substitute::Substitution;
use super::tir::{Block, BlockId, Body, PrimFunc, Stmt, StmtKind};
use super::walk::{Node, Walker, each};
use super::{Buffer, BufferData, Naming, Opaque, PrimExpr, Symbol, Var};

/// A copy with its own variables, buffers and blocks, and with other variables replaced.
pub fn copied(body: &[Stmt], values: Substitution) -> Result<Body, Opaque> {
    Redefiner { values, only: None }.run(body)
}

/// Lets the printer rename each definition that repeats a name of its suite, or hides one that is still used.
/// Dissolving a scope and substituting a value can both bring that about.
pub fn disambiguated(kernel: PrimFunc) -> Result<PrimFunc, Opaque> {
    let mut scopes = Scopes::default();
    kernel.walk(&mut scopes);
    if scopes.clashing.is_empty() {
        return Ok(kernel);
    }
    let body = Redefiner { values: Substitution::default(), only: Some(scopes.clashing) }.run(&kernel.body)?;
    Ok(PrimFunc { body, ..kernel })
}

#[derive(Default)]
struct Scopes {
    /// The definitions in scope under each name, with the depths of their suites.
    visible: FxHashMap<SmolStr, Vec<(Symbol, usize)>>,
    /// Their names, oldest first.
    order: Vec<SmolStr>,
    depth: usize,
    clashing: FxHashSet<Symbol>,
}

impl Scopes {
    fn add(&mut self, symbol: Symbol, naming: Naming) {
        let homonyms = self.visible.entry(symbol.name().clone()).or_default();
        if naming == Naming::Written
            && homonyms.last().is_some_and(|(known, depth)| *depth == self.depth && *known != symbol)
        {
            self.clashing.insert(symbol);
        } else if naming == Naming::Written {
            self.order.push(symbol.name().clone());
            homonyms.push((symbol, self.depth));
        }
    }

    fn mention(&mut self, symbol: Symbol) {
        let Some(homonyms) = self.visible.get(symbol.name()) else { return };
        if let Some(position) = homonyms.iter().rposition(|(known, _)| *known == symbol) {
            self.clashing.extend(homonyms[position + 1..].iter().map(|(hiding, _)| hiding.clone()));
        }
    }

    fn scoped(&mut self, inside: impl FnOnce(&mut Self)) {
        let outer = self.order.len();
        inside(self);
        for name in self.order.split_off(outer) {
            self.visible.get_mut(&name).and_then(Vec::pop);
        }
    }
}

impl Walker for Scopes {
    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        if stmt.children().next().is_none() {
            return stmt.descend(self);
        }
        // A scope that is last in its suite may be written as a plain call.
        let nests = usize::from(!matches!(&stmt.kind, StmtKind::Scope(scope) if scope.is_open));
        self.depth += nests;
        self.scoped(|scopes| drop(stmt.descend(scopes)));
        self.depth -= nests;
        None
    }

    fn body(&mut self, body: &[Stmt]) -> Option<Body> {
        self.scoped(|scopes| drop(each(body, |stmt| scopes.stmt(stmt))));
        None
    }

    fn var(&mut self, var: &Var) -> Option<Var> {
        self.mention(Symbol::Var(var.clone()));
        None
    }

    fn buffer(&mut self, buffer: &Buffer) -> Option<Buffer> {
        self.mention(Symbol::Buffer(buffer.clone()));
        None
    }

    fn define(&mut self, var: &Var) -> Option<Var> {
        self.add(Symbol::Var(var.clone()), var.naming);
        None
    }

    fn define_buffer(&mut self, buffer: &Buffer) -> Option<Buffer> {
        buffer.descend(self);
        self.add(Symbol::Buffer(buffer.clone()), buffer.naming);
        None
    }
}

struct Redefiner {
    values: Substitution,
    /// The definitions to rename. Without it, all are copied under their names.
    only: Option<FxHashSet<Symbol>>,
}

impl Redefiner {
    fn run(mut self, body: &[Stmt]) -> Result<Body, Opaque> {
        let new = body.to_vec().rewritten(&mut self);
        self.values.blocked_by.map_or(Ok(new), Err)
    }

    fn naming(&self, symbol: Symbol, old: Naming) -> Option<Naming> {
        self.only.as_ref().map_or(Some(old), |only| only.contains(&symbol).then_some(Naming::Generated))
    }
}

impl Walker for Redefiner {
    fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
        self.values.prim(expr)
    }

    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        let new = stmt.descend(self);
        let block = new.as_ref().unwrap_or(stmt).as_block().filter(|_| self.only.is_none());
        block.map(|block| Block { id: BlockId::default(), ..block.clone() }.at(stmt.origin)).or(new)
    }

    fn define(&mut self, var: &Var) -> Option<Var> {
        let new = Var::new(var.name.clone(), var.ty.clone(), self.naming(Symbol::Var(var.clone()), var.naming)?);
        self.values.set(var, (&new).into());
        Some(new)
    }

    fn buffer(&mut self, buffer: &Buffer) -> Option<Buffer> {
        self.values.buffer(buffer)
    }

    fn define_buffer(&mut self, buffer: &Buffer) -> Option<Buffer> {
        let Some(naming) = self.naming(Symbol::Buffer(buffer.clone()), buffer.naming) else {
            return self.values.define_buffer(buffer);
        };
        let new =
            Buffer::from(BufferData { naming, ..(*buffer.descend(self).unwrap_or_else(|| buffer.clone())).clone() });
        self.values.set_buffer(buffer, new.clone());
        Some(new)
    }

    fn opaque(&mut self, code: &Opaque) {
        self.values.opaque(code);
    }
}
