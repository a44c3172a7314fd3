//! The host's constants as an edit sees them: by the text that names them, so that the edit keeps that text.

use smol_str::{SmolStr, format_smolstr};

use super::args::Place;
use super::lowerer::Lowerer;
use super::python::UNKNOWN;
use super::value::{Eval, Value};
use crate::ir::relax::Expr;
use crate::ir::{DType, PrimExpr, PrimKind, Why};
use crate::syntax::ast::{self, ExprKind};

/// A value with each number in it replaced by the text that names it. The number stays beside the text, unless the
/// value `varies` from one call of a factory to the next.
fn held(text: SmolStr, value: Value, varies: bool) -> Value {
    let items = |items: &[Value]| {
        let item = |(index, item): (usize, &Value)| held(format_smolstr!("{text}[{index}]"), item.clone(), false);
        items.iter().enumerate().map(item).collect()
    };
    match &value {
        Value::Int(number) => {
            Value::Prim(PrimExpr::new(PrimKind::Host(text, (!varies).then_some(*number)), DType::HOST_INT))
        }
        _ if varies && !value.is_import() => UNKNOWN,
        Value::Bool(_) | Value::Float(_) | Value::Large(_) | Value::Range(_) | Value::Prim(_) | Value::Ref(_) => {
            UNKNOWN
        }
        Value::Dict(entries) if entries.iter().any(|(_, item)| can_be_held(item)) => UNKNOWN,
        Value::Relax(Expr::Const(constant)) if constant.reference.is_none() => UNKNOWN,
        Value::Tuple(inner) => Value::Tuple(items(inner)),
        Value::List(inner) => Value::List(items(inner)),
        _ => value,
    }
}

/// Whether holding a captured value symbolic changes it.
pub fn can_be_held(value: &Value) -> bool {
    !held(SmolStr::default(), value.clone(), false).is(value)
}

fn is_constant(value: &Value) -> bool {
    match value {
        Value::Prim(scalar) => scalar.kind().is_none() && scalar.as_var().is_none(),
        Value::Tuple(items) | Value::List(items) => items.iter().any(is_constant),
        other => can_be_held(other),
    }
}

impl Lowerer<'_> {
    /// A value that the definition's own text takes from the host.
    pub fn captured_value(&mut self, name: &str, value: Value) -> Value {
        let varies = self.cx.env.varies(name) && value.unknown().is_none() && !value.is_import();
        self.reads_constants |= varies || can_be_held(&value);
        if self.cx.holds_constants { held(name.into(), self.frozen(value), varies) } else { value }
    }

    /// A value that a helper or a macro takes from the host.
    pub fn inherited(&mut self, name: &str, value: Value) -> Value {
        if !self.is_lowering() {
            return value;
        }
        if value.unknown().is_some() && !value.is_import() {
            self.unknown_elsewhere.push(name.into());
        }
        if self.cx.env.still_gives(name, Some(&value)) {
            return self.captured_value(name, value);
        }
        // Its name means something else where the definition stands.
        let is_lost = can_be_held(&value);
        self.reads_constants |= is_lost;
        if is_lost && self.cx.holds_constants { UNKNOWN } else { value }
    }

    /// What a helper gives to the text that has called it.
    pub fn returned(&mut self, value: Value) -> Eval<Value> {
        if self.in_python() || !self.is_lowering() {
            return Ok(value);
        }
        self.weigh(&value)?;
        // An edit must not write the number in place of the call.
        let is_lost = self.expansion.is_none() && is_constant(&self.frozen(value.clone()));
        self.reads_constants |= is_lost;
        if is_lost && self.cx.holds_constants { Err(Why::Host) } else { Ok(value) }
    }

    /// A part of a host's object, such as `config.heads` or `SHAPE[0]`, held by its whole text.
    pub fn held_path<'s>(&mut self, expr: &'s ast::Expr, at: Place<'s>) -> Option<Value> {
        let is_path = matches!(expr.kind, ExprKind::Attribute(_) | ExprKind::Subscript(..));
        let root = at.source.token(expr.root().filter(|_| is_path && self.expansion.is_none())?);
        let names = || at.source.names(at.span).map(|(_, name)| name);
        if names().any(|name| self.scopes.local(name).is_some()) || !matches!(self.cx.env.get(root)?, Value::Ref(_)) {
            return None;
        }
        let varies = names().any(|name| self.cx.env.varies(name));
        let held_names = std::mem::take(&mut self.scopes);
        self.cx.holds_constants = false;
        let value = self.eval(at.source, expr).value;
        self.cx.holds_constants = true;
        self.scopes = held_names;
        Some(held(at.text().into(), value, varies))
    }
}
