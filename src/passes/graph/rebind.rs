//! Replaces variables and sizes in Relax, and infers again the types that follow from them.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::arith;
use crate::ir::relax::{Binding, Call, Callee, Expr, Form, Seq};
use crate::ir::walk::{Node, Walker};
use crate::ir::{Naming, Opaque, Origin, PrimExpr, PrimKind, Symbol, Type, Var};
use crate::ops::relation::{self, Fit, fit};
use crate::ops::{self, Site, TypeError, Typed};
use crate::validate::Refusal;

#[derive(Default)]
pub struct Rebinder {
    /// What each use of a variable becomes.
    values: FxHashMap<Var, Expr>,
    /// What each definition becomes.
    renamed: FxHashMap<Var, Var>,
    sizes: Vec<(Var, PrimExpr)>,
    /// If present, a `match_cast` teaches what its sizes are. One that defines any of these stays as it is.
    pub learns_sizes_but: Option<FxHashSet<Var>>,
    origin: Origin,
    refusal: Option<Refusal>,
}

pub fn infer(call: &Call) -> Typed<Type> {
    match &call.callee {
        Callee::Op(name) => ops::lookup(name).map_or(Ok(call.ty.clone()), |op| (op.infer)(Site(call))),
        Callee::Value(callee) if let Type::Func(callee) = callee.ty() => relation::call_result(&callee, &call.args),
        Callee::Value(_) => Ok(call.ty.clone()),
    }
}

fn simplified(expr: PrimExpr) -> PrimExpr {
    match expr.kind() {
        Some(PrimKind::Intrinsic(name, args))
            if matches!(name.as_str(), "if_then_else" | "Select")
                && let [PrimExpr::Int(holds, _), then, otherwise] = &args[..] =>
        {
            if *holds == 0 { otherwise } else { then }.clone()
        }
        Some(PrimKind::Binary(op, left, right)) if let Some(folded) = PrimExpr::folded(*op, left, right) => folded,
        _ if expr.dtype().is_float() => expr,
        _ => arith::simplify(&expr),
    }
}

impl Rebinder {
    pub fn replace(&mut self, var: &Var, value: Expr) {
        self.values.insert(var.clone(), value);
    }

    /// Replaces the definition as well as the uses.
    pub fn rename(&mut self, old: &Var, new: Var) {
        self.replace(old, Expr::Var(new.clone()));
        self.renamed.insert(old.clone(), new);
    }

    /// Lets the printer choose a name that is free.
    pub fn loosen(&mut self, var: &Var) {
        self.rename(var, Var::new(var.name.clone(), var.ty.clone(), Naming::Generated));
    }

    pub fn loosen_size(&mut self, size: &Var) {
        self.set_size(size, PrimExpr::Var(Var::generated(size.name.clone(), size.dtype())));
    }

    /// The first value that a size is given holds.
    pub fn set_size(&mut self, size: &Var, value: PrimExpr) {
        if self.size(size).is_none() && value.as_var() != Some(size) {
            self.sizes.push((size.clone(), value));
        }
    }

    fn size(&self, size: &Var) -> Option<&PrimExpr> {
        self.sizes.iter().find(|(known, _)| known == size).map(|(_, value)| value)
    }

    pub fn run<T: Node>(mut self, node: &T) -> Result<Option<T>, Refusal> {
        let changed = node.walk(&mut self);
        self.refusal.map_or(Ok(changed), Err)
    }

    /// The variable that a replaced one has become, which may itself have been given another type since.
    fn current(&self, var: &Var) -> Option<Expr> {
        let value = self.values.get(var)?;
        Some(value.as_var().and_then(|next| self.values.get(next)).unwrap_or(value).clone())
    }

    pub fn is_idle(&self) -> bool {
        self.values.is_empty() && self.sizes.is_empty()
    }

    /// A binding with another variable or value. A new value gives the variable its type.
    pub fn with_value(&mut self, binding: &Binding, var: Option<Var>, value: Option<Expr>) -> Option<Binding> {
        let Some(mut value) = value else { return var.map(|var| Binding { var, ..binding.clone() }) };
        let mut var = var.unwrap_or_else(|| binding.var.clone());
        let inferred = (binding.form != Form::MatchCast).then(|| self.inferred(&value)).flatten();
        let inferred = inferred.map(|ty| self.learns_sizes_but.is_some().then(|| self.ty(&ty)).flatten().unwrap_or(ty));
        let differs = |ty: &Type| ty.unknown().is_none() && fit(ty, &var.ty).min(fit(&var.ty, ty)) < Fit::Unknown;
        if let Some(ty) = inferred.filter(differs) {
            if let Expr::Call(call) = &mut value {
                Arc::make_mut(call).ty = ty.clone();
            }
            var = var.retyped(ty);
            let named = self.renamed.get(&binding.var).unwrap_or(&binding.var).clone();
            if self.values.get(&named).is_none_or(|value| value.as_var().is_some()) {
                self.replace(&named, Expr::Var(var.clone()));
            }
        }
        Some(Binding { var, value, ..*binding })
    }

    fn inferred(&mut self, value: &Expr) -> Option<Type> {
        match value {
            Expr::Call(call) => infer(call)
                .map_err(|error| {
                    if let TypeError::Invalid { .. } = error {
                        self.refusal.get_or_insert(Refusal::not_applicable(
                            self.origin,
                            "this call's operands would no longer fit it",
                        ));
                    }
                })
                .ok(),
            Expr::If(_) | Expr::Func(_) => None,
            other => Some(other.ty()),
        }
    }
}

impl Walker for Rebinder {
    fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
        match expr {
            PrimExpr::Var(var) => match self.current(var) {
                Some(Expr::Prim(value)) => Some(value),
                Some(Expr::Var(new)) => Some(PrimExpr::Var(new)),
                _ => self.size(var).map(|value| value.clone().cast(var.dtype())),
            },
            _ => expr.descend(self).map(simplified),
        }
    }

    fn ty(&mut self, ty: &Type) -> Option<Type> {
        ty.descend(self)
    }

    fn expr(&mut self, expr: &Expr) -> Option<Expr> {
        match expr {
            Expr::Var(var) => self.current(var).or_else(|| self.size(var).cloned().map(Expr::Prim)),
            Expr::Prim(_) if self.learns_sizes_but.is_some() => None,
            _ => expr.descend(self),
        }
    }

    fn var(&mut self, var: &Var) -> Option<Var> {
        self.current(var)?.as_var().cloned()
    }

    fn define(&mut self, var: &Var) -> Option<Var> {
        let named = self.renamed.get(var).cloned();
        let Some(ty) = self.ty(&var.ty) else { return named };
        let new = named.as_ref().unwrap_or(var).retyped(ty);
        self.replace(named.as_ref().unwrap_or(var), Expr::Var(new.clone()));
        Some(new)
    }

    fn seq(&mut self, seq: &Seq) -> Option<Seq> {
        // What a branch learns holds only in it.
        let known = self.sizes.len();
        let changed = seq.descend(self);
        self.sizes.truncate(known);
        changed
    }

    fn binding(&mut self, binding: &Binding) -> Option<Binding> {
        self.origin = binding.origin;
        // A nested function may call itself.
        let early = matches!(binding.value, Expr::Func(_)).then(|| self.define(&binding.var));
        let value = self.expr(&binding.value);
        let mut var = early.unwrap_or_else(|| self.define(&binding.var));
        if let (Form::MatchCast, Some(kept)) = (binding.form, &self.learns_sizes_but) {
            let learnt = relation::matched_sizes(&binding.var.ty, &value.as_ref().unwrap_or(&binding.value).ty());
            let stays = learnt.iter().any(|(size, _)| kept.contains(size));
            learnt.into_iter().for_each(|(size, value)| self.set_size(&size, value));
            self.values.remove(&binding.var);
            var = if stays { None } else { self.define(&binding.var) };
        }
        self.with_value(binding, var, value)
    }

    fn opaque(&mut self, code: &Opaque) {
        let is_gone = |var: &Var| match self.current(var) {
            Some(Expr::Var(new)) => new.name != var.name || new.naming != var.naming,
            other => other.is_some() || self.size(var).is_some(),
        };
        if let Some(symbol) = code.uses.iter().find(|symbol| matches!(symbol, Symbol::Var(var) if is_gone(var))) {
            let message = format!("`{}` is used by code that the analyzer cannot follow", symbol.name());
            self.refusal.get_or_insert(Refusal::not_applicable(self.origin, message));
        }
    }
}
