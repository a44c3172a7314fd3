//! Runs the statements of a test, and of the functions of its file that it calls.

use std::sync::Arc;

use smol_str::SmolStr;

use super::{Cause, Frame, Function, State, Stop, find};
use crate::frontend::args::{Arg, Args, Place};
use crate::frontend::closure::{Callable, Closure, LINE_COST};
use crate::frontend::host::{is_capturable, resolve_import};
use crate::frontend::lowerer::Lowerer;
use crate::frontend::unit::member_name;
use crate::frontend::value::{Eval, Value};
use crate::ir::Why;
use crate::syntax::ast::{ArgumentKind, Expr, ExprKind, Header, Statement, StatementKind, WithItem};
use crate::syntax::{Placed, Source, Suite};

/// How deeply calls may nest.
const DEPTH: usize = 48;

/// The value that a `return` gave, if one was reached. After an error, the state says why the test stopped.
type Returned = Eval<Option<Value>>;

/// Whether a definition can capture it.
fn is_data(value: &Value) -> bool {
    match value {
        Value::Tuple(items) | Value::List(items) => items.iter().all(is_data),
        Value::Dict(entries) => entries.iter().all(|(_, item)| is_data(item)),
        Value::Closure(_) | Value::Object(_) | Value::Handle(_) | Value::Fixture(_) => false,
        _ => is_capturable(value),
    }
}

impl<'a> Lowerer<'a> {
    pub(super) fn running(&mut self) -> Eval<&mut State<'a>> {
        self.test.as_deref_mut().filter(|test| test.stop.is_none()).ok_or(Why::Host)
    }

    pub(super) fn set_name(&mut self, name: &str, value: Value) {
        if let Some(test) = &mut self.test {
            test.frames[test.current].names.insert(name.into(), value);
        }
    }

    pub(super) fn known<'s>(&mut self, source: &'s Source<'s>, expr: &'s Expr) -> Eval<Arg<'s>> {
        let value = self.eval(source, expr);
        self.running().map(|_| value)
    }

    pub(super) fn call_in_test(&mut self, closure: &Arc<Closure>, args: &Args) -> Option<Eval<Value>> {
        let function = self.test.as_ref()?.functions.iter().rfind(|known| Arc::ptr_eq(&known.closure, closure))?;
        let (def, frame) = (function.def, function.frame);
        Some(self.match_parameters(closure, args).and_then(|parameters| self.run_function(def, frame, parameters)))
    }

    pub(super) fn run_function(&mut self, def: Placed<'a>, parent: usize, names: Vec<(SmolStr, Value)>) -> Eval<Value> {
        let test = self.running()?;
        if test.depth >= DEPTH {
            return Err(Why::Budget);
        }
        test.frames.push(Frame { names: names.into_iter().collect(), parent: Some(parent) });
        let caller = std::mem::replace(&mut test.current, test.frames.len() - 1);
        test.depth += 1;
        let outer = (std::mem::take(&mut self.scopes), self.expansion.take());
        let returned = self.test_under(def);
        (self.scopes, self.expansion) = outer;
        let test = self.test.as_mut().ok_or(Why::Host)?;
        (test.current, test.depth) = (caller, test.depth - 1);
        Ok(returned?.unwrap_or(Value::None))
    }

    /// Runs the statements of a line, and those indented under it.
    fn test_under(&mut self, placed: Placed<'a>) -> Returned {
        let source = placed.source();
        for statement in placed.line().syntax().iter().flat_map(|syntax| &syntax.statements) {
            let at = Place { source: &source, span: statement.span };
            let returned = self.test_statement(&source, statement).map_err(|_| self.give_up(at))?;
            // The statement at a probe shows its effect.
            if self.probed.as_ref().is_some_and(|probed| at.range().contains_range(probed.range)) {
                return Err(self.give_up(at));
            }
            if returned.is_some() {
                return Ok(returned);
            }
        }
        let (mut suite, mut has_branched) = (placed.body(), false);
        while !suite.is_empty() {
            if let Some(value) = self.test_group(suite.next_decorated(), &mut has_branched)? {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    /// Runs one statement, which is given with its decorators.
    pub(super) fn test_group(&mut self, group: Suite<'a>, has_branched: &mut bool) -> Returned {
        let Some(placed) = group.clone().last() else { return Ok(None) };
        let source = placed.source();
        let mut run = |lowerer: &mut Self| {
            lowerer.spend(LINE_COST)?;
            if let Some(name) =
                member_name(&group).filter(|_| placed.line().starts_with("def") || placed.line().starts_with("class"))
            {
                return lowerer.test_definition(group.clone(), placed, &name).map(|()| None);
            }
            match &placed.line().syntax().map_err(|_| Why::Host)?.header {
                Some(Header::Elif(_) | Header::Else) if *has_branched => Ok(None),
                None | Some(Header::Else) => lowerer.test_under(placed),
                Some(Header::If(condition) | Header::Elif(condition)) => {
                    *has_branched = lowerer.known(&source, condition)?.value.truth().ok_or(Why::Host)?;
                    if *has_branched { lowerer.test_under(placed) } else { Ok(None) }
                }
                Some(Header::For { target, iterable }) => {
                    *has_branched = false;
                    let iterable = lowerer.known(&source, iterable)?;
                    for item in lowerer.iterate(&iterable.value)? {
                        lowerer.spend(LINE_COST)?;
                        lowerer.test_assign(&source, target, Arg::new(item, iterable.at))?;
                        if let Some(value) = lowerer.test_under(placed)? {
                            return Ok(Some(value));
                        }
                    }
                    Ok(None)
                }
                Some(Header::With(items)) if let [only] = &items[..] => lowerer.raises(placed, &source, only),
                Some(_) => Err(Why::Host),
            }
        };
        run(self).map_err(|_| self.give_up(Place { source: &source, span: source.span() }))
    }

    fn test_definition(&mut self, group: Suite<'a>, placed: Placed<'a>, name: &str) -> Eval<()> {
        let (test, count) = (self.running()?, group.parts().0.len());
        let value = match group.clone().next() {
            Some(decorator) if count == 2 => {
                let (frames, current) = (&test.frames, test.current);
                let given = |name: &str| find(frames, current, name).filter(is_data);
                let answer = test.stage.definition(decorator.start(), test.catching > 0, &given);
                answer.transpose().map_err(|stop| test.halt(stop))?
            }
            _ if count == 1 && placed.line().starts_with("def") => {
                let value = Closure::of_host(placed, Callable::Helper, 0);
                if let Value::Closure(closure) = &value {
                    test.functions.push(Function { closure: closure.clone(), def: placed, frame: test.current });
                }
                Some(value)
            }
            _ => None,
        };
        // A macro is only read by the definitions that use it. Any other decorator may do anything.
        let is_macro = |line: Placed| line.source().words().any(|word| matches!(word, "macro" | "inline"));
        let is_followed = value.is_some() || count == 2 && group.clone().next().is_some_and(is_macro);
        self.set_name(name, value.unwrap_or(Value::Unknown(Why::Host)));
        if is_followed { Ok(()) } else { Err(Why::Host) }
    }

    fn raises(&mut self, placed: Placed<'a>, source: &Source, item: &WithItem) -> Returned {
        let ExprKind::Call(callee, arguments) = &item.context.kind else { return Err(Why::Host) };
        let at = Place { source, span: item.context.span };
        let (Value::Path(path), [classes, rest @ ..]) = (self.known(source, callee)?.value, &arguments[..]) else {
            return Err(self.give_up(at));
        };
        if path != "pytest.raises" {
            return Err(self.give_up(at));
        }
        if let Some(target) = &item.target {
            target.bound_names(&mut |name| self.set_name(source.token(name), Value::Unknown(Why::Host)));
        }
        let test = self.running()?;
        let certainties = test.stage.certainties();
        test.catching += 1;
        let returned = self.test_under(placed);
        let test = self.test.as_mut().ok_or(Why::Host)?;
        test.catching -= 1;
        let is_listed = |class: &&str| {
            source.text(classes.value.span).split(|letter| !crate::text::is_word(letter)).any(|word| word == *class)
        };
        let (cause, message) = match test.stop.take() {
            Some(stop) if stop.cause == Cause::Unfollowed => return Err(test.halt(stop)),
            Some(stop) if !stop.cause.classes().iter().any(is_listed) => {
                (Cause::Unfollowed, "the class of TVM's exception is not known")
            }
            Some(_) if rest.iter().any(|argument| matches!(argument.kind, ArgumentKind::Keyword(_))) => {
                (Cause::Unfollowed, "the wording of TVM's exception is not known")
            }
            Some(_) => {
                test.assertions += 1;
                return Ok(None);
            }
            None if returned.is_err() => return returned,
            None if source.text(classes.value.span) == "RuntimeError" => {
                (Cause::Unfollowed, "one of TVM's internal checks may fail here")
            }
            None if test.stage.certainties() - certainties >= placed.body().count().max(1) => {
                (Cause::Assertion, "nothing in this block raises an exception")
            }
            None => (Cause::Unfollowed, "no error is found here, but TVM may raise one"),
        };
        Err(test.halt(Stop { cause, range: at.range(), message: message.into() }))
    }

    fn test_statement(&mut self, source: &Source, statement: &Statement) -> Returned {
        let at = Place { source, span: statement.span };
        match &statement.kind {
            StatementKind::Return(None) => return Ok(Some(Value::None)),
            StatementKind::Return(Some(value)) => return Ok(Some(self.known(source, value)?.value)),
            StatementKind::Expr(expr) => drop(self.known(source, expr)?),
            StatementKind::Assign { targets, value } => {
                let value = self.known(source, value)?;
                targets.iter().try_for_each(|target| self.test_assign(source, target, value.clone()))?;
            }
            StatementKind::Annotated { target, value: Some(value), .. } => {
                let value = self.known(source, value)?;
                self.test_assign(source, target, value)?;
            }
            StatementKind::Augmented { target, operator, value } => {
                let (old, value) = (self.known(source, target)?, self.known(source, value)?);
                // A list would change in place, under its other names too.
                let new = self.binary(*operator, &old, &value, at).ok().filter(|new| !matches!(new, Value::List(_)));
                self.test_assign(source, target, Arg::new(new.ok_or(Why::Host)?, at))?;
            }
            StatementKind::Assert { test, .. } => {
                let (test, state) = (self.known(source, test)?, self.running()?);
                if !test.value.truth().ok_or(Why::Host)? {
                    let message = "this assertion does not hold".into();
                    return Err(state.halt(Stop { cause: Cause::Assertion, range: test.at.range(), message }));
                }
                state.assertions += 1;
            }
            StatementKind::Import(imports) => {
                for import in imports {
                    match resolve_import(source, import) {
                        Some((name, value, _)) => self.set_name(name, value),
                        None => self.running()?.is_open = true,
                    }
                }
            }
            StatementKind::Pass => {}
            _ => return Err(Why::Host),
        }
        Ok(None)
    }

    fn test_assign<'s>(&mut self, source: &'s Source<'s>, target: &'s Expr, value: Arg<'s>) -> Eval<()> {
        let mut is_known = !source.text(target.span).contains(['.', '[']) || matches!(target.kind, ExprKind::List(_));
        self.weigh(&value.value)?;
        self.unpack(source, target, value, &mut |lowerer, name, share| {
            is_known &= !matches!(share.value, Value::Unknown(_));
            lowerer.note(name, &share.value);
            lowerer.set_name(name.text(), share.value);
        });
        if is_known { Ok(()) } else { Err(Why::Host) }
    }
}
