//! `with pytest.raises(...)` in a test.

use super::{Cause, Stop};
use crate::frontend::args::Place;
use crate::frontend::lowerer::Lowerer;
use crate::frontend::python::{Flow, Interrupt, UNKNOWN};
use crate::frontend::value::Value;
use crate::syntax::Placed;
use crate::syntax::ast::{ArgumentKind, ExprKind, WithItem};
use crate::text::is_word;

impl Lowerer<'_> {
    /// Runs a `with` statement, if it is a `pytest.raises` of a running test.
    pub fn run_expecting_error(&mut self, head: Placed, items: &[WithItem]) -> Option<Flow> {
        let source = head.source();
        let ([item], Some(_)) = (items, &self.test) else { return None };
        let ExprKind::Call(callee, arguments) = &item.context.kind else { return None };
        let [classes, rest @ ..] = &arguments[..] else { return None };
        if source.token(callee.span.last) != "raises"
            || !self.eval(&source, callee).value.is(&Value::Path("pytest.raises".into()))
        {
            return None;
        }
        item.target
            .iter()
            .for_each(|target| target.bound_names(&mut |name| self.set_local(source.token(name), UNKNOWN)));
        let test = self.test.as_mut()?;
        let certainties = test.stage.certainties();
        test.expecting += 1;
        self.python.catching += 1;
        let flow = self.run_block(head);
        self.python.catching -= 1;
        let raised = match self.python.interrupt.take() {
            Some(Interrupt::Raised(exception)) => {
                let expected = self.eval_live(&source, &classes.value).value;
                Some(self.is_instance(&exception, &expected) == Some(true))
            }
            _ => None,
        };
        let test = self.test.as_mut()?;
        test.expecting -= 1;
        let listed = source.text(classes.value.span);
        let is_listed = |class: &&str| listed.split(|letter| !is_word(letter)).any(|word| word == *class);
        let is_expected = match test.stop.take() {
            Some(stop) if stop.cause == Cause::Unfollowed => return Some(self.end_test(stop)),
            Some(stop) => Some(stop.cause.classes().iter().any(is_listed)),
            None => raised,
        };
        let (cause, message) = match is_expected {
            Some(false) => (Cause::Unfollowed, "the class of TVM's exception is not known"),
            Some(true) if rest.iter().any(|argument| matches!(argument.kind, ArgumentKind::Keyword(_))) => {
                (Cause::Unfollowed, "the wording of TVM's exception is not known")
            }
            Some(true) => {
                test.assertions += 1;
                return Some(Flow::Next);
            }
            None if matches!(flow, Flow::Unwind) => (Cause::Unfollowed, "this block cannot be followed"),
            None if listed == "RuntimeError" => (Cause::Unfollowed, "one of TVM's internal checks may fail here"),
            None if test.stage.certainties() - certainties >= head.body().count().max(1) => {
                (Cause::Assertion, "nothing in this block raises an exception")
            }
            None => (Cause::Unfollowed, "no error is found here, but TVM may raise one"),
        };
        let range = self.main_range(Place { source: &source, span: item.context.span });
        Some(self.end_test(Stop { cause, range, message: message.into() }))
    }

    fn end_test(&mut self, stop: Stop) -> Flow {
        self.halt(stop);
        Flow::Unwind
    }
}
