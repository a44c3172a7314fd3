//! `raise`, `try` and `with`. Only an exception that is certain is raised, but any step that is not followed may
//! raise one too, and so may reach a handler.

use super::control::header;
use super::iteration::Resume;
use super::object::Wrapper;
use super::statements::may_leave;
use super::{Flow, Interrupt, Object, UNKNOWN};
use crate::diagnostic::Rule;
use crate::frontend::args::{Arg, Place};
use crate::frontend::lowerer::{Lowerer, Mode};
use crate::frontend::value::{Eval, Value};
use crate::ir::{PrimKind, Why};
use crate::syntax::ast::{Expr, Header, WithItem};
use crate::syntax::{Placed, Suite};

/// Each built-in class of exception with its base.
const CLASSES: &[(&str, &str)] = &[
    ("ArithmeticError", "Exception"),
    ("AssertionError", "Exception"),
    ("AttributeError", "Exception"),
    ("BaseException", ""),
    ("Exception", "BaseException"),
    ("FileNotFoundError", "OSError"),
    ("ImportError", "Exception"),
    ("IndexError", "LookupError"),
    ("KeyError", "LookupError"),
    ("KeyboardInterrupt", "BaseException"),
    ("LookupError", "Exception"),
    ("ModuleNotFoundError", "ImportError"),
    ("NameError", "Exception"),
    ("NotImplementedError", "RuntimeError"),
    ("OSError", "Exception"),
    ("OverflowError", "ArithmeticError"),
    ("RuntimeError", "Exception"),
    ("StopIteration", "Exception"),
    ("SystemExit", "BaseException"),
    ("TypeError", "Exception"),
    ("ValueError", "Exception"),
    ("ZeroDivisionError", "ArithmeticError"),
];

/// The exceptions that Python raises in more places than are modelled.
const PARTLY_MODELLED: [&str; 6] =
    ["AttributeError", "NameError", "RecursionError", "RuntimeError", "TypeError", "UnboundLocalError"];

/// A built-in class of exception and its ancestors, or nothing if there is no such class.
pub fn lineage(name: &str) -> impl Iterator<Item = &'static str> + use<> {
    let find = |name: &str| CLASSES.iter().find(|(known, _)| *known == name);
    std::iter::successors(find(name), move |(_, base)| find(base)).map(|(name, _)| *name)
}

impl Lowerer<'_> {
    /// Raises a built-in exception. The message is for the user; Python's own wording is not known.
    pub fn raise(&mut self, class: &'static str, message: impl Into<String>, at: Place) -> Why {
        let exception = self.python.heap.alloc(Object::Instance { class: Value::ErrorClass(class), base: None });
        self.python.heap.set(exception, "args", UNKNOWN);
        self.throw(Value::Ref(exception), &format!("{} ({class})", message.into()), at)
    }

    fn throw(&mut self, exception: Value, message: &str, at: Place) -> Why {
        if self.python.interrupt.is_some() {
            return Why::Host;
        }
        if self.python.catching > 0 || self.python.follows_doubt {
            self.python.interrupt = Some(Interrupt::Raised(exception));
            return Why::Host;
        }
        // Nothing will catch it, so it ends the definition, the script or the test.
        let is_ours = self.mode != Mode::Host || self.driver.is_some();
        let why = if is_ours { self.report(Rule::InvalidArgument, at, message) } else { Why::Host };
        self.stop_test(message, at);
        if self.in_python() {
            self.python.interrupt = Some(Interrupt::Abandoned(why));
        }
        why
    }

    pub(super) fn run_raise<'s>(&mut self, at: Place<'s>, written: Option<&'s Expr>) {
        let mut exception = match written {
            Some(written) => self.eval_live(at.source, written).value,
            None => self.python.frame.as_ref().and_then(|frame| frame.handling.clone()).unwrap_or(UNKNOWN),
        };
        if matches!(exception, Value::ErrorClass(_)) || matches!(self.object(&exception), Some(Object::Class(_))) {
            exception = self.call_with(&exception, Vec::new(), at).into();
        }
        let message = format!("`{}` is reached", self.excerpt(at).text);
        self.throw(exception, &message, at);
    }

    /// Runs `body`. Gives `None` if it raises an exception of this class.
    pub(super) fn catching<T>(
        &mut self,
        class: &'static str,
        at: Place,
        body: impl FnOnce(&mut Self) -> Eval<T>,
    ) -> Eval<Option<T>> {
        self.python.catching += 1;
        let result = body(self);
        self.python.catching -= 1;
        let Some(exception) = self.take_exception() else { return result.map(Some) };
        match self.is_instance(&exception, &Value::ErrorClass(class)) {
            Some(true) => Ok(None),
            Some(false) => Err(self.throw(exception, "this raises an exception", at)),
            None => Err(Why::Host),
        }
    }

    pub(super) fn run_try(&mut self, statement: Suite) -> Flow {
        let is_modelled =
            |clause| matches!(header(clause), Some(Header::Except { .. } | Header::Else | Header::Finally));
        if !statement.clone().skip(1).all(is_modelled) {
            return self.unfollowed(statement);
        }
        let Some(finally) = statement.clone().last().filter(|clause| matches!(header(*clause), Some(Header::Finally)))
        else {
            return self.run_handled(statement);
        };
        let start = self.python.heap.mark();
        let gaps = self.python.gaps;
        let exits = self.python.exits.len();
        let flow = self.run_handled(statement);
        let exception = self.take_exception();
        match flow {
            Flow::Yield(_) => return flow,
            _ if self.python.interrupt.is_some() => return Flow::Unwind,
            _ => {}
        }
        // The clause is run once, but stands for its runs on the other ways out too.
        let has_other_ways = self.python.exits.len() > exits || self.python.gaps > gaps && may_leave(finally.alone());
        if has_other_ways {
            let written = self.python.heap.changes(start);
            self.blur(&written);
        }
        match self.run_unsuspended(finally) {
            Flow::Next => {
                self.python.interrupt = exception.map(Interrupt::Raised);
                flow
            }
            overriding => overriding,
        }
    }

    /// Runs a clause that a `yield` cannot return to.
    fn run_unsuspended(&mut self, clause: Placed) -> Flow {
        match self.run_block(clause) {
            Flow::Yield(_) => self.abandon_at(Why::Unmodelled, clause),
            flow => flow,
        }
    }

    /// All of a `try` statement but its `finally`.
    fn run_handled(&mut self, statement: Suite) -> Flow {
        let Some(head) = statement.peek() else { return Flow::Next };
        let handlers: Vec<Placed> =
            statement.clone().filter(|clause| matches!(header(*clause), Some(Header::Except { .. }))).collect();
        if handlers.is_empty() {
            return self.run_block(head);
        }
        let otherwise = statement.clone().find(|clause| matches!(header(*clause), Some(Header::Else)));
        self.run_guarded(
            head,
            handlers.len(),
            |lowerer| {
                let flow = lowerer.run_block(head);
                let is_unsure = |handler: &Placed| handler.source().words().any(|word| PARTLY_MODELLED.contains(&word));
                // Only a buffer gives an element, and it raises nothing.
                let gives_element = head.body().count() == 1
                    && matches!(&flow, Flow::Return(Value::Prim(value)) if matches!(value.kind(), Some(PrimKind::Load(..))));
                if lowerer.python.interrupt.is_none() && !gives_element && handlers.iter().any(is_unsure) {
                    lowerer.python.gaps += 1;
                }
                flow
            },
            |lowerer, flow, exception| match (exception, otherwise) {
                (Some(exception), _) => lowerer.handle(&handlers, &exception),
                (None, Some(clause)) if matches!(flow, Flow::Next) => lowerer.run_unsuspended(clause),
                (None, _) => flow,
            },
            |lowerer, index| lowerer.run_handler(handlers[index], &UNKNOWN),
        )
    }

    /// Runs a body whose exceptions may be caught. `finish` goes on from where it ends. If it may also have been cut
    /// short, each of `handlers` ways goes on from there with `recover`.
    fn run_guarded(
        &mut self,
        head: Placed,
        handlers: usize,
        body: impl FnOnce(&mut Self) -> Flow,
        mut finish: impl FnMut(&mut Self, Flow, Option<Value>) -> Flow,
        mut recover: impl FnMut(&mut Self, usize) -> Flow,
    ) -> Flow {
        let start = self.python.heap.mark();
        let gaps = self.python.gaps;
        let exits = self.python.exits.len();
        self.python.catching += 1;
        // A mistake in here may be one that the author expects.
        self.python.doubt += 1;
        let flow = self.maybe(true, body);
        self.python.doubt -= 1;
        self.python.catching -= 1;
        let exception = self.take_exception();
        if self.python.interrupt.is_some() {
            return Flow::Unwind;
        }
        let has_raised_elsewhere = !self.arrive(exits, |flow| matches!(flow, Flow::Unwind)).is_empty();
        if self.python.gaps == gaps && !has_raised_elsewhere {
            return finish(self, flow, exception);
        }
        let written = self.python.heap.changes(start);
        let source = head.source();
        self.alternatives(1 + handlers, Place { source: &source, span: source.span() }, |lowerer, way| {
            let Some(handler) = way.checked_sub(1) else { return finish(lowerer, flow.clone(), exception.clone()) };
            lowerer.blur(&written);
            recover(lowerer, handler)
        })
    }

    /// Runs the first handler that catches an exception, or raises it again.
    fn handle(&mut self, handlers: &[Placed], exception: &Value) -> Flow {
        let Some((&first, rest)) = handlers.split_first() else {
            self.python.interrupt = Some(Interrupt::Raised(exception.clone()));
            return Flow::Unwind;
        };
        let source = first.source();
        let catches = match header(first) {
            Some(Header::Except { classes: Some(classes), .. }) => {
                let classes = self.eval_live(&source, classes).value;
                self.is_instance(exception, &classes)
            }
            _ => Some(true),
        };
        let run = |lowerer: &mut Self, catches| match catches {
            true => lowerer.run_handler(first, exception),
            false => lowerer.handle(rest, exception),
        };
        match catches {
            Some(catches) => run(self, catches),
            None => self
                .alternatives(2, Place { source: &source, span: source.span() }, |lowerer, way| run(lowerer, way == 0)),
        }
    }

    fn run_handler(&mut self, clause: Placed, exception: &Value) -> Flow {
        if let Some(Header::Except { name: Some(name), .. }) = header(clause) {
            self.set_local(clause.source().token(*name), exception.clone());
        }
        let outer = self.python.frame.as_mut().and_then(|frame| frame.handling.replace(exception.clone()));
        let flow = self.run_unsuspended(clause);
        if let Some(frame) = &mut self.python.frame {
            frame.handling = outer;
        }
        flow
    }

    pub(super) fn run_with(&mut self, head: Placed, items: &[WithItem]) -> Flow {
        let Some((item, inner)) = items.split_first() else { return self.run_block(head) };
        let source = head.source();
        let at = Place { source: &source, span: item.context.span };
        let manager = match self.resumed() {
            Some(Resume::With(manager)) => manager,
            _ => {
                if let Some(flow) = self.run_expecting_error(head, items) {
                    return flow;
                }
                let manager = self.eval_live(&source, &item.context).value;
                if let Value::Frame(frame) = &manager
                    && self.can_branch(frame)
                {
                    let mut flow = Flow::Next;
                    self.branch_frame(frame, at, |lowerer| flow = lowerer.run_with(head, inner));
                    // A generator would have to leave the branch open.
                    return if matches!(flow, Flow::Yield(_)) { self.abandon_at(Why::Unmodelled, head) } else { flow };
                }
                let entered = self.enter_context(&manager, at).into();
                item.target
                    .iter()
                    .for_each(|target| self.store_in(&source, target, Arg::new(Value::clone(&entered), at)));
                manager
            }
        };
        if self.python.interrupt.is_some() {
            return Flow::Unwind;
        }
        // A manager that is not known is taken to let exceptions through, as nearly all do.
        let may_swallow = match self.object(&manager) {
            Some(Object::Wrapper(Wrapper::Context, generator)) => self.generator_has(&generator, "except"),
            other => matches!(other, Some(Object::Instance { .. } | Object::Wrapper(Wrapper::Suppress, _))),
        };
        if !may_swallow {
            let flow = self.run_with(head, inner);
            if let Some(Object::Wrapper(Wrapper::Context, generator)) = self.object(&manager) {
                match flow {
                    Flow::Unwind | Flow::Yield(_) => self.escape(&generator),
                    _ => drop(self.next(&generator, at)),
                }
            }
            return if self.python.interrupt.is_some() {
                Flow::Unwind
            } else {
                self.suspend(Resume::With(manager), flow)
            };
        }
        let mut exit = |lowerer: &mut Self, flow: Flow, exception: Option<Value>| {
            if matches!(flow, Flow::Yield(_)) {
                return lowerer.suspend(Resume::With(manager.clone()), flow);
            }
            lowerer.exit_context(&manager, flow, exception, at)
        };
        self.run_guarded(
            head,
            1,
            |lowerer| lowerer.run_with(head, inner),
            &mut exit,
            |lowerer, _| lowerer.exit_context(&manager, Flow::Unwind, Some(UNKNOWN), at),
        )
    }

    fn enter_context(&mut self, manager: &Value, at: Place) -> Eval<Value> {
        match self.object(manager) {
            Some(Object::Instance { .. }) => {
                self.call_special(manager, "__enter__", Vec::new(), at).ok_or(Why::Host)?
            }
            Some(Object::Wrapper(Wrapper::Context, generator)) => self.next(&generator, at)?.ok_or(Why::Host),
            Some(Object::Wrapper(Wrapper::Suppress, _)) => Err(Why::Host),
            _ if self.python.follows_doubt => {
                self.python.gaps += 1;
                Err(Why::Host)
            }
            _ => self.enter_in_test(manager).ok_or_else(|| self.abandon(Why::Host, at)),
        }
    }

    fn exit_context(&mut self, manager: &Value, flow: Flow, exception: Option<Value>, at: Place) -> Flow {
        let details = match &exception {
            Some(exception) => vec![self.type_of(exception), exception.clone(), UNKNOWN],
            None => vec![Value::None; 3],
        };
        let result = match (self.object(manager), &exception) {
            (Some(Object::Wrapper(Wrapper::Context, generator)), Some(_)) => {
                self.escape(&generator);
                UNKNOWN
            }
            (Some(Object::Wrapper(Wrapper::Context, generator)), None) => {
                self.next(&generator, at).map(|_| Value::None).into()
            }
            (Some(Object::Wrapper(_, classes)), Some(raised)) => {
                self.is_instance(raised, &classes).map_or(UNKNOWN, Value::Bool)
            }
            (Some(Object::Wrapper(..)), None) => Value::None,
            _ => self.call_special(manager, "__exit__", details, at).unwrap_or(Err(Why::Host)).into(),
        };
        let (Some(exception), None) = (exception, &self.python.interrupt) else {
            return if self.python.interrupt.is_some() { Flow::Unwind } else { flow };
        };
        let go_on = |lowerer: &mut Self, is_swallowed: bool| {
            lowerer.python.interrupt = (!is_swallowed).then(|| Interrupt::Raised(exception.clone()));
            lowerer.next_or_unwind()
        };
        match self.truth(&result, at) {
            Some(is_swallowed) => go_on(self, is_swallowed),
            None => self.alternatives(2, at, |lowerer, way| go_on(lowerer, way == 0)),
        }
    }
}
