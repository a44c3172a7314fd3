//! `@T.macro`, `@T.inline` and `@R.macro`: functions whose statements are lowered where they are called.

use super::args::Args;
use super::closure::{Callable, Closure};
use super::lowerer::{Lowerer, Mode};
use super::namespace::Root;
use super::value::{Eval, Value};
use crate::diagnostic::Rule;
use crate::ir::Why;
use crate::syntax::ast::{ArgumentKind, ExprKind, Header, Statement, StatementKind};
use crate::syntax::{Placed, Suite};

impl Lowerer<'_> {
    /// The kind of macro that a decorator line makes, if it makes one.
    pub fn read_macro_decorator(&mut self, placed: Placed) -> Option<Callable> {
        let Some(Header::Decorator(expr)) = &placed.line().syntax().ok()?.header else { return None };
        let source = placed.source();
        let (callee, arguments) = match &expr.kind {
            ExprKind::Call(callee, arguments) => (&**callee, &arguments[..]),
            _ => (expr, &[][..]),
        };
        let Value::Member(namespace, name) = self.eval(&source, callee).value else { return None };
        let hygienic = match arguments {
            [] => true,
            [only] if matches!(only.kind, ArgumentKind::Keyword(word) if source.token(word) == "hygienic") => {
                self.eval(&source, &only.value).value.truth()?
            }
            _ => return None,
        };
        let mode = if namespace.root() == Root::Relax { Mode::Relax } else { Mode::Tir };
        matches!(name.as_str(), "macro" | "inline").then_some(Callable::Macro { mode, hygienic })
    }

    pub fn expand_macro(&mut self, closure: &Closure, args: &Args) -> Eval<Value> {
        let count = self.expanded.entry(closure.placed().stmt.hash).or_default();
        let repetition = std::mem::replace(count, *count + 1);
        let assignment = (std::mem::take(&mut self.targets), std::mem::take(&mut self.declared));
        let result = self.enter(closure, args, |lowerer| {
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
