//! Follows a call into an ordinary Python function of the same file, as long as every branch is decided and nothing
//! outside the function is changed.

use super::args::{Arg, Args, Place};
use super::closure::{Callable, Closure, LINE_COST};
use super::lowerer::{Lowerer, can_be_held};
use super::value::{Eval, Value};
use crate::ir::Why;
use crate::syntax::ast::{Expr, ExprKind, Header, Statement, StatementKind};
use crate::syntax::{Placed, Source, Suite};

/// The value that a `return` gave, if one was reached.
type Returned = Eval<Option<Value>>;

impl Lowerer<'_> {
    pub fn call_helper(&mut self, closure: &Closure, args: &Args) -> Eval<Value> {
        let run = |lowerer: &mut Self| lowerer.maybe(true, |lowerer| lowerer.run_under(closure.placed()));
        let value = self.enter(closure, args, run)?.unwrap_or(Value::None);
        self.weigh(&value)?;
        // An edit must not write the number in place of the call.
        let is_lost = self.cx.holds_constants && self.expansion.is_none() && is_constant(&value);
        if is_lost { Err(Why::Host) } else { Ok(value) }
    }

    /// Runs the statements of a line, and those indented under it.
    fn run_under(&mut self, placed: Placed) -> Returned {
        let source = placed.source();
        self.spend(LINE_COST)?;
        for statement in &placed.line().syntax().map_err(|_| Why::Host)?.statements {
            if let Some(value) = self.run_statement(&source, statement)? {
                return Ok(Some(value));
            }
        }
        self.run_suite(placed.body())
    }

    fn run_suite(&mut self, suite: Suite) -> Returned {
        let mut has_branched = false;
        for placed in suite {
            let source = placed.source();
            let returned = match &placed.line().syntax().map_err(|_| Why::Host)?.header {
                Some(Header::Elif(_) | Header::Else) if has_branched => None,
                None | Some(Header::Else) => self.run_under(placed)?,
                Some(Header::If(condition) | Header::Elif(condition)) => {
                    has_branched = self.eval(&source, condition).value.truth().ok_or(Why::Host)?;
                    if has_branched { self.run_under(placed)? } else { None }
                }
                Some(Header::For { target, iterable }) => {
                    has_branched = false;
                    self.run_loop(placed, &source, target, iterable)?
                }
                Some(Header::Def(def)) => {
                    let function = self.close(placed, Callable::Helper);
                    self.bind(Place { source: &source, span: source.span() }.token(def.name), function);
                    None
                }
                Some(_) => return Err(Why::Host),
            };
            if returned.is_some() {
                return Ok(returned);
            }
        }
        Ok(None)
    }

    fn run_loop(&mut self, placed: Placed, source: &Source, target: &Expr, iterable: &Expr) -> Returned {
        let iterable = self.eval(source, iterable);
        for item in self.iterate(&iterable.value)? {
            self.store_name(source, target, Arg::new(item, iterable.at))?;
            if let Some(value) = self.run_under(placed)? {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    fn run_statement(&mut self, source: &Source, statement: &Statement) -> Returned {
        let at = Place { source, span: statement.span };
        match &statement.kind {
            StatementKind::Return(value) => {
                return Ok(Some(value.as_ref().map_or(Value::None, |value| self.eval(source, value).value)));
            }
            StatementKind::Assign { targets, value } => {
                let value = self.eval(source, value);
                targets.iter().try_for_each(|target| self.store_name(source, target, value.clone()))?;
            }
            StatementKind::Annotated { target, value: Some(value), .. } => {
                let value = self.eval(source, value);
                self.store_name(source, target, value)?;
            }
            StatementKind::Augmented { target, operator, value } => {
                let (old, value) = (self.eval(source, target), self.eval(source, value));
                let new = self.binary(*operator, &old, &value, at)?;
                self.store_name(source, target, Arg::new(new, at))?;
            }
            StatementKind::Expr(Expr { kind: ExprKind::Call(callee, arguments), .. })
                if let (ExprKind::Attribute(list), [item]) = (&callee.kind, &arguments[..])
                    && source.token(callee.span.last) == "append"
                    && self.scopes.local(source.text(list.span)).is_some() =>
            {
                let mut items = self.eval(source, list).value.as_items().ok_or(Why::Host)?.to_vec();
                items.push(self.eval(source, &item.value).value);
                self.store_name(source, list, Arg::new(Value::List(items.into()), at))?;
            }
            StatementKind::Assert { test, .. } if self.eval(source, test).value.truth() != Some(false) => {}
            StatementKind::Expr(Expr { kind: ExprKind::Str, .. }) | StatementKind::Pass => {}
            _ => return Err(Why::Host),
        }
        Ok(None)
    }

    fn store_name<'s>(&mut self, source: &'s Source<'s>, target: &'s Expr, value: Arg<'s>) -> Eval<()> {
        // Code that was not followed may have changed a list that it mentions.
        let is_mutable = |(_, name)| {
            self.scopes.get(name).is_some_and(|(_, entry)| matches!(entry.value, Value::List(_) | Value::Dict(_)))
        };
        if source.text(target.span).contains(['.', '['])
            || value.value.unknown().is_some() && source.names(value.at.span).any(is_mutable)
        {
            return Err(Why::Host);
        }
        self.weigh(&value.value)?;
        self.unpack(source, target, value, &mut |lowerer, name, share| lowerer.bind(name, share.value));
        Ok(())
    }
}

fn is_constant(value: &Value) -> bool {
    match value {
        Value::Prim(scalar) => scalar.kind().is_none() && scalar.as_var().is_none(),
        Value::Tuple(items) | Value::List(items) => items.iter().any(is_constant),
        other => can_be_held(other),
    }
}
