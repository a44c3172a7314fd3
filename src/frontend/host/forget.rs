//! Makes unknown the names that code which is not followed may bind or change.

use super::statements::targets;
use super::{Scope, UNKNOWN, Walk};
use crate::frontend::value::Value;
use crate::syntax::ast::{Expr, ExprKind, Header, Statement, StatementKind};
use crate::syntax::{Placed, Source};

impl Walk<'_> {
    pub(super) fn forget(&mut self, scope: &Scope, name: &str) {
        self.outline.host.bind(scope.id, name, UNKNOWN);
    }

    pub(super) fn forget_if_unbound(&mut self, scope: &Scope, name: &str) {
        let host = &self.outline.host;
        if !matches!(
            host.at(host.now(scope.id)).get(name),
            Some(Value::Namespace(_) | Value::Path(_) | Value::Builtin(_))
        ) {
            self.forget(scope, name);
        }
    }

    pub(super) fn forget_header_targets(&mut self, placed: Placed, scope: &Scope) {
        let source = placed.source();
        let mut forget = |target: &Expr| {
            target.bound_names(&mut |name| self.outline.host.bind(scope.id, source.token(name), UNKNOWN))
        };
        match placed.line().syntax().map(|syntax| &syntax.header) {
            Ok(Some(Header::For { target, .. })) => forget(target),
            Ok(Some(Header::With(items))) => items.iter().filter_map(|item| item.target.as_ref()).for_each(forget),
            Ok(Some(Header::Other)) | Err(_) => {
                source.names(source.span()).for_each(|(_, name)| self.forget_if_unbound(scope, name))
            }
            _ => self.forget_walrus_targets(&source, scope),
        }
    }

    pub(super) fn forget_walrus_targets(&mut self, source: &Source, scope: &Scope) {
        for (name, _) in source.words().zip(source.words().skip(1)).filter(|(_, next)| *next == ":=") {
            self.forget(scope, name);
        }
    }

    /// Makes unknown whatever a line assigns or may mutate, without running it.
    pub(super) fn forget_targets(&mut self, placed: Placed, scope: &Scope) {
        let source = placed.source();
        if placed.line().opens_suite() || placed.line().is_decorator() {
            return;
        }
        for statement in placed.line().syntax().iter().flat_map(|syntax| &syntax.statements) {
            for target in targets(statement) {
                target.bound_names(&mut |name| self.forget(scope, source.token(name)));
            }
            self.forget_mutated(&source, statement, scope);
        }
    }

    /// A list or dict that a statement calls a method on, stores into or hands to a bare call may change.
    pub(super) fn forget_mutated(&mut self, source: &Source, statement: &Statement, scope: &Scope) {
        let stores = targets(statement).iter().any(|target| matches!(target.kind, ExprKind::Subscript(..)));
        let is_bare =
            matches!(statement.kind, StatementKind::Expr(_) | StatementKind::Other | StatementKind::Augmented { .. });
        for (token, name) in source.names(statement.span) {
            let host = &self.outline.host;
            let has_method = token < statement.span.last && source.token(token + 1) == ".";
            if (stores || is_bare || has_method)
                && matches!(
                    host.at(host.now(scope.id)).get(name).as_ref().map(Value::bare),
                    Some(Value::List(_) | Value::Dict(_))
                )
            {
                self.forget(scope, name);
            }
        }
    }
}
