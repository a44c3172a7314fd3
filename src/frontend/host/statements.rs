//! Runs the plain statements of the Python around the IR.

use super::{Scope, Walk, reads_assumption, resolve_import};
use crate::frontend::args::Place;
use crate::frontend::lowerer::Lowerer;
use crate::frontend::value::Value;
use crate::syntax::ast::{Expr, Header, Statement, StatementKind};
use crate::syntax::{Placed, Source};

impl<'t> Walk<'t> {
    pub(super) fn line(&mut self, placed: Placed<'t>, scope: &Scope) {
        match placed.line().syntax() {
            Ok(syntax) if syntax.header.is_none() => self.under(placed, scope),
            Ok(syntax) if matches!(syntax.header, Some(Header::With(_))) => {
                self.forget_header_targets(placed, scope);
                let expects_error = scope.expects_error || expects_error(placed);
                self.under(placed, &Scope { expects_error, ..scope.clone() });
            }
            _ => self.perhaps(placed, scope),
        }
    }

    /// Runs the statements of a line, and those indented under it.
    pub(super) fn under(&mut self, placed: Placed<'t>, scope: &Scope) {
        let source = placed.source();
        for statement in placed.line().syntax().iter().flat_map(|syntax| &syntax.statements) {
            self.statement(&source, statement, scope);
        }
        self.suite(placed.body(), scope);
    }

    fn statement(&mut self, source: &Source, statement: &Statement, scope: &Scope) {
        let mut bound: Vec<(&str, Value)> = Vec::new();
        let mut lowerer = self.lowerer(scope);
        let mut assign = |lowerer: &mut Lowerer, target, value| {
            lowerer.unpack(source, target, value, &mut |_, name, share| bound.push((name.text(), share.value)));
        };
        match &statement.kind {
            StatementKind::Assign { value, .. } | StatementKind::Annotated { value: Some(value), .. } => {
                let value = lowerer.eval(source, value);
                targets(statement).iter().for_each(|target| assign(&mut lowerer, target, value.clone()));
            }
            StatementKind::Augmented { target, operator, value } => {
                let (mut old, value) = (lowerer.eval(source, target), lowerer.eval(source, value));
                old.value = lowerer.binary(*operator, &old, &value, Place { source, span: statement.span }).into();
                assign(&mut lowerer, target, old);
            }
            _ => {}
        }
        let fails = matches!(&statement.kind, StatementKind::Assert { test, .. }
            if !self.assumptions(scope).is_empty() && lowerer.eval(source, test).value.truth() == Some(false));
        let is_assumed = reads_assumption(&lowerer);
        drop(lowerer);
        if fails {
            self.drop_assumptions(scope);
        }
        if let StatementKind::Import(imports) = &statement.kind {
            for import in imports {
                match resolve_import(source, import) {
                    Some((name, value, evidence)) => {
                        self.outline.evidence |= evidence;
                        bound.push((name, value));
                    }
                    None => self.outline.host.open(scope.id),
                }
            }
        }
        self.forget_mutated(source, statement, scope);
        self.forget_walrus_targets(source, scope);
        for (name, value) in bound {
            self.bind(scope, name, value, is_assumed);
        }
    }
}

pub(super) fn expects_error(placed: Placed) -> bool {
    placed.line().starts_with("with") && placed.source().words().any(|word| word == "raises")
}

pub(super) fn targets(statement: &Statement) -> &[Expr] {
    match &statement.kind {
        StatementKind::Assign { targets, .. } => targets,
        StatementKind::Annotated { target, .. } | StatementKind::Augmented { target, .. } => {
            std::slice::from_ref(target)
        }
        _ => &[],
    }
}
