//! Host code that runs only under a condition.

use smol_str::SmolStr;

use super::{Scope, UNKNOWN, Walk, reads_assumption};
use crate::frontend::value::Value;
use crate::syntax::ast::Header;
use crate::syntax::{Holds, Placed, Suite};

impl<'t> Walk<'t> {
    /// An `if` with the `elif` and `else` lines that follow it in `rest`.
    pub(super) fn conditional(&mut self, first: Placed<'t>, rest: &mut Suite<'t>, scope: &Scope) {
        // Whether an earlier branch has been taken, if that is known.
        let (mut is_taken, mut is_assumed) = (Some(false), scope.is_assumed);
        let mut next = Some(first);
        while let Some(placed) = next {
            let (source, mut lowerer) = (placed.source(), self.lowerer(scope));
            let holds = match placed.line().syntax().map(|syntax| &syntax.header) {
                _ if is_taken == Some(true) => Some(false),
                Ok(Some(Header::If(test) | Header::Elif(test))) => lowerer.eval(&source, test).value.truth(),
                Ok(Some(Header::Else)) => Some(true),
                _ => None,
            };
            is_assumed |= reads_assumption(&lowerer);
            drop(lowerer);
            match (is_taken, holds) {
                (_, Some(false)) => self.skipped(placed, scope),
                (Some(false), Some(true)) => {
                    self.under(placed, &Scope { is_assumed, ..scope.clone() });
                    is_taken = Some(true);
                }
                _ => {
                    // The assumed values may be ones for which it does not run.
                    if is_assumed && placed.stmt.holds.contains(Holds::DECORATOR) {
                        self.drop_assumptions(scope);
                    }
                    self.perhaps(placed, scope);
                    is_taken = None;
                }
            }
            if is_assumed && holds != Some(false) && may_leave(placed) {
                self.drop_assumptions(scope);
            }
            let continues = |next: &Placed| next.line().starts_with("elif") || next.line().starts_with("else");
            next = rest.peek().filter(continues).and_then(|_| rest.next());
        }
    }

    /// A branch that is not taken. It would be with other values, so its definitions are still checked.
    fn skipped(&mut self, placed: Placed<'t>, scope: &Scope) {
        let (assumptions, inner) = (self.assumptions(scope), self.nested(scope));
        assumptions.iter().for_each(|name| self.forget(&inner, name));
        let before = self.outline.host.now(inner.id);
        self.under(placed, &inner);
        for name in self.outline.host.bound_since(before) {
            let host = &self.outline.host;
            if host.at(host.now(scope.id)).get(&name).is_none() {
                let import = host.at(host.now(inner.id)).get(&name).filter(is_import);
                self.outline.host.bind(scope.id, &name, import.unwrap_or(UNKNOWN));
            }
        }
    }

    /// Code that may run once, never or many times.
    pub(super) fn perhaps(&mut self, placed: Placed<'t>, scope: &Scope) {
        self.forget_header_targets(placed, scope);
        if placed.line().starts_with("for") || placed.line().starts_with("while") {
            placed.body().for_each_nested(&mut |inner| self.forget_targets(inner, scope));
        }
        let before = self.outline.host.now(scope.id);
        self.under(placed, scope);
        for name in self.outline.host.bound_since(before) {
            let host = &self.outline.host;
            let (old, new) = (host.at(before).get(&name), host.at(host.now(scope.id)).get(&name));
            // An import holds even if it is guarded: without it, the code that needs it does not run.
            if new.filter(is_import).is_none() {
                self.outline.host.bind(scope.id, &name, old.filter(is_import).unwrap_or(UNKNOWN));
            }
        }
    }

    /// The names whose values are assumed here.
    pub(super) fn assumptions(&self, scope: &Scope) -> Vec<SmolStr> {
        let host = &self.outline.host;
        let env = host.at(host.now(scope.id));
        env.assumed_names().filter(|name| matches!(env.get(name), Some(Value::Assumed(_)))).cloned().collect()
    }

    /// Takes the rest of a function as reached with other values than the assumed ones.
    pub(super) fn drop_assumptions(&mut self, scope: &Scope) {
        self.assumptions(scope).iter().for_each(|name| self.forget(scope, name));
    }
}

fn is_import(value: &Value) -> bool {
    matches!(value, Value::Namespace(_) | Value::Path(_))
}

/// Whether a branch may end the function, or the test.
fn may_leave(branch: Placed) -> bool {
    let leaves =
        |placed: Placed| placed.source().words().any(|word| matches!(word, "return" | "raise" | "skip" | "xfail"));
    leaves(branch) || branch.body().any(|inner| !inner.line().starts_with("def") && may_leave(inner))
}
