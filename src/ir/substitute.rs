//! Replaces variables by expressions.

use rustc_hash::FxHashMap;

use super::relax::Expr;
use super::walk::{Node, Walker};
use super::{Buffer, Opaque, PrimExpr, Symbol, Type, Var};

/// Variables and buffers whose types mention a replaced variable are redefined, and their uses follow.
#[derive(Clone, Default)]
pub struct Substitution {
    scalars: FxHashMap<Var, PrimExpr>,
    values: FxHashMap<Var, Expr>,
    buffers: FxHashMap<Buffer, Buffer>,
    /// Unknown code that mentions a replaced variable, and so could not be updated.
    pub blocked_by: Option<Opaque>,
}

impl Substitution {
    pub fn of(pairs: impl IntoIterator<Item = (Var, PrimExpr)>) -> Substitution {
        Substitution { scalars: pairs.into_iter().collect(), ..Substitution::default() }
    }

    pub fn set(&mut self, var: &Var, value: PrimExpr) {
        self.scalars.insert(var.clone(), value);
    }

    /// A new variable of the same name and type, which takes the old one's place.
    pub fn twin(&mut self, old: &Var) -> Var {
        let new = old.retyped(old.ty.clone());
        self.set(old, (&new).into());
        new
    }

    pub fn set_value(&mut self, var: &Var, value: Expr) {
        self.values.insert(var.clone(), value);
    }

    pub fn set_buffer(&mut self, old: &Buffer, new: Buffer) {
        self.buffers.insert(old.clone(), new);
    }

    pub fn get(&self, var: &Var) -> Option<&PrimExpr> {
        self.scalars.get(var)
    }

    pub fn apply<T: Node>(&mut self, node: &T) -> T {
        node.rewritten(self)
    }
}

impl Walker for Substitution {
    fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
        expr.as_var().and_then(|var| self.scalars.get(var).cloned()).or_else(|| expr.descend(self))
    }

    fn expr(&mut self, expr: &Expr) -> Option<Expr> {
        expr.as_var().and_then(|var| self.values.get(var).cloned()).or_else(|| expr.descend(self))
    }

    fn ty(&mut self, ty: &Type) -> Option<Type> {
        ty.descend(self)
    }

    fn var(&mut self, var: &Var) -> Option<Var> {
        self.values.get(var)?.as_var().cloned()
    }

    fn define(&mut self, var: &Var) -> Option<Var> {
        let new = var.retyped(self.ty(&var.ty)?);
        self.set_value(var, Expr::Var(new.clone()));
        Some(new)
    }

    fn buffer(&mut self, buffer: &Buffer) -> Option<Buffer> {
        self.buffers.get(buffer).cloned()
    }

    fn define_buffer(&mut self, buffer: &Buffer) -> Option<Buffer> {
        self.buffer(buffer).or_else(|| {
            let new = buffer.descend(self)?;
            self.set_buffer(buffer, new.clone());
            Some(new)
        })
    }

    fn opaque(&mut self, code: &Opaque) {
        let replaced = |symbol: &Symbol| match symbol {
            Symbol::Var(var) => self.scalars.contains_key(var) || self.values.contains_key(var),
            Symbol::Buffer(buffer) => self.buffers.contains_key(buffer),
            Symbol::Global(_) => false,
        };
        if code.uses.iter().any(replaced) {
            self.blocked_by.get_or_insert_with(|| code.clone());
        }
    }
}
