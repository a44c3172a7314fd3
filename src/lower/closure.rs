//! Python functions as values.

use std::sync::Arc;

use smol_str::SmolStr;

use super::args::Place;
use super::lowerer::Lowerer;
use super::scope::ScopeKind;
use super::value::{Eval, Value};
use crate::ir::Why;
use crate::syntax::Line;
use crate::syntax::ast::{Expr, ExprKind, Parameter, Statement, StatementKind};
use crate::text::TextSize;

pub struct Closure {
    /// Its text alone, so that it outlives the line it was written on.
    code: Line,
}

impl Closure {
    pub fn is(&self, other: &Closure) -> bool {
        self.code.hash() == other.code.hash()
    }

    fn parts(&self) -> Eval<(&[Parameter], &Expr)> {
        match self.code.syntax().map(|syntax| &syntax.statements[..]) {
            Ok([Statement { kind: StatementKind::Expr(expr), .. }])
                if let ExprKind::Lambda(parameters, body) = &expr.bare().kind =>
            {
                Ok((parameters, body))
            }
            _ => Err(Why::Unmodelled),
        }
    }

    /// The names of its parameters, if each takes one value.
    pub fn parameter_names(&self) -> Eval<Vec<SmolStr>> {
        let source = self.code.source(TextSize::new(0));
        let name = |parameter: &Parameter| Some(source.token(parameter.name.filter(|_| parameter.stars == 0)?).into());
        self.parts()?.0.iter().map(name).collect::<Option<_>>().ok_or(Why::Unmodelled)
    }
}

impl Lowerer<'_> {
    pub fn close_lambda(&mut self, at: Place) -> Value {
        Value::Closure(Arc::new(Closure { code: Line::new(&format!("({})", at.text())) }))
    }

    /// Calls a function with one value for each parameter.
    pub fn apply(&mut self, closure: &Closure, values: Vec<Value>, at: Place) -> Eval<Value> {
        let (names, (_, body)) = (closure.parameter_names()?, closure.parts()?);
        let source = closure.code.source(at.range().start().checked_sub(TextSize::new(1)).unwrap_or_default());
        Ok(self.scoped(ScopeKind::Plain, |lowerer| {
            names.into_iter().zip(values).for_each(|(name, value)| lowerer.scopes.bind(name, value, at.range()));
            lowerer.eval(&source, body).value
        }))
    }
}
