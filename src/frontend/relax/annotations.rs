//! Reads each annotation once. A model repeats a few dozen tensor types on thousands of lines.

use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use crate::dialect::Evidence;
use crate::frontend::lowerer::Lowerer;
use crate::frontend::value::Value;
use crate::ir::{PrimExpr, Type};
use crate::syntax::Source;
use crate::syntax::ast::{Expr, ExprKind};

#[derive(Default)]
pub struct Annotations(FxHashMap<Box<str>, Known>);

struct Known {
    ty: Type,
    evidence: Evidence,
    /// It holds for as long as these names keep their values.
    reads: Vec<(SmolStr, Value)>,
}

/// Whether it is one call on names, literals and tuples, with no string that could name a size.
fn is_plain(expr: &Expr, names: &mut Vec<u32>) -> bool {
    let ExprKind::Call(callee, arguments) = &expr.kind else { return false };
    let ExprKind::Attribute(namespace) = &callee.kind else { return false };
    let mut is_leaf = |leaf: &Expr| {
        names.extend(matches!(leaf.kind, ExprKind::Name).then_some(leaf.span.first));
        matches!(leaf.kind, ExprKind::Name | ExprKind::Number)
    };
    is_leaf(namespace)
        && arguments.iter().all(|argument| match &argument.value.kind {
            ExprKind::Tuple(sizes) => sizes.iter().all(&mut is_leaf),
            kind => matches!(kind, ExprKind::Str | ExprKind::Number),
        })
}

impl Lowerer<'_> {
    /// The type that the annotation of a binding names.
    pub(super) fn binding_annotation(&mut self, source: &Source, expr: &Expr) -> Type {
        let (text, is_observed) = (source.text(expr.span), self.cx.probe.is_some() || self.cx.watch.is_some());
        // It is set aside, since looking a name up takes the whole lowerer.
        let all = std::mem::take(&mut self.relax.annotations);
        let known = all.0.get(text).filter(|known| {
            !is_observed && known.reads.iter().all(|(name, seen)| self.lookup(name).is_some_and(|now| now.is(seen)))
        });
        let known = known.map(|known| (known.ty.clone(), known.evidence));
        self.relax.annotations = all;
        if let Some((ty, evidence)) = known {
            self.evidence |= evidence;
            return ty;
        }
        let (reported, outer) = (self.diagnostics.len(), std::mem::take(&mut self.evidence));
        let value = self.eval(source, expr);
        let (ty, evidence, mut names) = (self.annotation(&value), self.evidence, Vec::new());
        self.evidence |= outer;
        // A device is looked up in the module, and a computed size knows the line that it is written on.
        let is_shareable = ty.as_tensor().is_some_and(|tensor| {
            tensor.vdevice.is_none() && tensor.dims().is_some_and(|dims| dims.iter().all(|size| size.kind().is_none()))
        });
        let is_sound = !is_observed && self.speculative == 0 && self.diagnostics.len() == reported;
        // Braces in a string may hold names.
        if is_shareable && is_sound && !text.contains('{') && is_plain(expr, &mut names) {
            let read = |name: &str| match self.lookup(name)? {
                value @ (Value::Namespace(_) | Value::Int(_) | Value::Prim(PrimExpr::Var(_))) => {
                    Some((name.into(), value))
                }
                _ => None,
            };
            if let Some(reads) = names.into_iter().map(|name| source.token(name)).map(read).collect() {
                self.relax.annotations.0.insert(text.into(), Known { ty: ty.clone(), evidence, reads });
            }
        }
        ty
    }
}
