//! `@T.macro`, `@T.inline` and `@R.macro`: functions whose statements are lowered where they are called.

use std::sync::Arc;

use smol_str::SmolStr;

use super::args::Args;
use super::closure::{Callable, Closure};
use super::lowerer::{Lowerer, Mode};
use super::scope::ScopeKind;
use super::value::{Eval, Value};
use crate::diagnostic::Rule;
use crate::ir::Why;
use crate::syntax::Suite;
use crate::syntax::ast::{Statement, StatementKind};
use crate::text::TextRange;

/// How deeply macros may nest.
const DEPTH: usize = 24;

impl Lowerer<'_> {
    pub fn expand_macro(&mut self, closure: &Arc<Closure>, args: &Args) -> Eval<Value> {
        if !matches!(closure.kind, Callable::Macro { mode, .. } if mode == self.mode) {
            return Err(Why::Unmodelled);
        }
        if self.python.calls.iter().filter(|call| call.callee.kind != Callable::Helper).count() > DEPTH {
            // Recursion that has not ended by now would take whatever is left, one branch after another.
            self.budget = 0;
            return Err(Why::Budget);
        }
        let arguments = self.match_arguments(&closure.formals()?, args)?;
        let count = self.expanded.entry(closure.placed().stmt.hash).or_default();
        let repetition = std::mem::replace(count, *count + 1);
        let assignment = (std::mem::take(&mut self.targets), std::mem::take(&mut self.declared));
        let result = self.enter_macro(closure, args, arguments, |lowerer| {
            lowerer.expansion.iter_mut().for_each(|expansion| expansion.repetition = Some(repetition));
            let line = lowerer.begin(closure.placed()).map_err(|_| Why::Reported)?;
            match lowerer.mode {
                Mode::Relax => lowerer.relax_macro(closure.placed().body(), args),
                _ => {
                    lowerer.body(&line);
                    lowerer.spend(1).map(|()| Value::None)
                }
            }
        });
        (self.targets, self.declared) = assignment;
        if self.expansion.is_none() && matches!(result, Err(Why::Budget)) {
            self.report(Rule::TooComplex, args.call, "this macro expands to more than the analyzer follows");
        }
        result
    }

    /// Runs `body` with the macro's names in place of the caller's, and its parameters bound.
    fn enter_macro(
        &mut self,
        closure: &Arc<Closure>,
        args: &Args,
        arguments: Vec<(SmolStr, Value)>,
        body: impl FnOnce(&mut Self) -> Eval<Value>,
    ) -> Eval<Value> {
        let is_hygienic = !matches!(closure.kind, Callable::Macro { hygienic: false, .. });
        // A helper that stands in between has put the names of the definition aside.
        if !is_hygienic && self.in_python() {
            return Err(Why::Unmodelled);
        }
        let enclosing = if is_hygienic { self.enclosing_names(closure) } else { Vec::new() };
        let frame = self.python.frame.take();
        let result = self.within_call(closure, args, arguments.clone(), |lowerer| {
            let call = lowerer.expansion.as_ref().map_or(args.call.range(), |expansion| expansion.range);
            let caller = is_hygienic
                .then(|| (std::mem::take(&mut lowerer.scopes), std::mem::replace(&mut lowerer.home, closure.scope)));
            let result = lowerer.scoped(ScopeKind::Plain, |lowerer| {
                for (name, value, is_local) in enclosing {
                    lowerer.scopes.bind(name, value, if is_local { call } else { TextRange::default() });
                }
                lowerer.scoped(ScopeKind::Plain, |lowerer| {
                    for (name, value) in arguments {
                        lowerer.weigh(&value)?;
                        lowerer.scopes.bind(name, value, call);
                    }
                    body(lowerer)
                })
            });
            if let Some(caller) = caller {
                (lowerer.scopes, lowerer.home) = caller;
            }
            result
        });
        self.python.frame = frame;
        result
    }

    /// Adds the bindings of a Relax macro to the caller's, and gives what it returns.
    fn relax_macro(&mut self, body: Suite, args: &Args) -> Eval<Value> {
        let ((lines, offset), last) = (body.parts(), body.clone().last().ok_or(Why::Unmodelled)?);
        let result = match last.line().syntax().map(|syntax| (&syntax.header, &syntax.statements[..])) {
            Ok((None, [Statement { kind: StatementKind::Return(Some(result)), .. }])) => result,
            Ok(_) => return Err(self.report(Rule::MissingReturn, args.call, "a Relax macro must end with `return`")),
            Err(_) => return Err(Why::Unmodelled),
        };
        // Lines are remembered by their text, which says nothing of the call that they are expanded for.
        let remembered = (std::mem::take(&mut self.relax.reuse), std::mem::take(&mut self.cx.remembers));
        self.suite(Suite::new(&lines[..lines.len() - 1], offset));
        let value = self.eval(&last.source(), result).value;
        (self.relax.reuse, self.cx.remembers) = remembered;
        self.spend(1).map(|()| value)
    }
}
