//! Follows the statements of a file's tests, as pytest would run them. TVM's own functions and objects are left to
//! a [`Stage`]. The first thing that cannot be followed ends a test.

mod collect;
mod marks;
mod raises;

pub use collect::{has_tests, run};
use smol_str::SmolStr;

use super::args::{Arg, Args, Place};
use super::env::Env;
use super::lowerer::Lowerer;
use super::outline::Made;
use super::python::Interrupt;
use super::value::{Eval, Value};
use crate::ir::Why;
use crate::ir::invocation::Invocation;
use crate::text::TextRange;

/// Why a test does not run to its end.
#[derive(Clone, Debug)]
pub struct Stop {
    pub cause: Cause,
    pub range: TextRange,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Unfollowed,
    /// A plain `assert`, or a `pytest.raises` whose body does not raise.
    Assertion,
    Mismatch,
    InvalidDefinition,
    RefusedStep,
}

impl Cause {
    /// The classes of exception that it is known to be an instance of.
    fn classes(self) -> &'static [&'static str] {
        match self {
            Cause::Unfollowed => &[],
            Cause::Assertion => &["Exception", "AssertionError"],
            Cause::Mismatch => &["Exception", "ValueError"],
            Cause::InvalidDefinition => &["Exception", "DiagnosticError"],
            Cause::RefusedStep => &["Exception", "RuntimeError", "TVMError", "ScheduleError"],
        }
    }
}

/// One run of a test function.
#[derive(Clone, Debug)]
pub struct Case {
    /// As pytest names it, with the position of its parameters if it has any.
    pub name: String,
    /// Of the function's name.
    pub range: TextRange,
    /// How many assertions held.
    pub assertions: usize,
}

/// A call to something of TVM's.
pub struct Call<'c> {
    pub name: &'c str,
    pub range: TextRange,
    pub positional: Vec<Value>,
    pub keywords: Vec<(SmolStr, Value)>,
    /// The same, if a pass or a schedule can take these arguments.
    pub invocation: Option<Invocation>,
}

impl Call<'_> {
    pub fn get(&self, position: usize, keyword: &str) -> Option<&Value> {
        let named = || self.keywords.iter().find(|(known, _)| known == keyword).map(|(_, value)| value);
        self.positional.get(position).or_else(named)
    }

    pub fn stop(&self, cause: Cause, message: impl Into<String>) -> Stop {
        Stop { cause, range: self.range, message: message.into() }
    }
}

/// Absent if the stage does not know the thing asked for.
pub type Answer = Option<Result<Value, Stop>>;

/// TVM, as far as tests use it. Its objects are [`Value::Object`]s.
pub trait Stage {
    /// A definition, with the values that the Python names around it have in this run.
    fn definition(&mut self, made: &Made, env: Env, may_raise: bool) -> Result<Value, Stop>;
    /// Whether an object is a context manager that makes no difference to what runs in it.
    fn is_context(&self, object: usize) -> bool;
    /// What stands for a name that nothing binds.
    fn undefined(&mut self, name: &str, at: TextRange) -> Value;
    /// A call to an imported function, whose name is its whole path.
    fn function(&mut self, call: &Call) -> Answer;
    fn method(&mut self, object: usize, call: &Call) -> Answer;
    fn attribute(&mut self, object: usize, name: &str) -> Option<Value>;
    /// Counts the calls so far of which it is known whether TVM raises an exception: comparisons and schedule steps.
    fn certainties(&self) -> usize;
    /// Takes a test's outcome, and says whether to go on with the next.
    fn finish(&mut self, case: Case, stop: Option<Stop>) -> bool;
}

pub struct State<'a> {
    stage: &'a mut dyn Stage,
    /// How many `pytest.raises` are open.
    expecting: usize,
    assertions: usize,
    stop: Option<Stop>,
}

impl State<'_> {
    pub fn undefined(&mut self, at: Place) -> Value {
        self.stage.undefined(at.text(), at.range())
    }

    /// An attribute that is no method has its value at once.
    pub fn attribute(&mut self, object: usize, name: &str) -> Value {
        self.stage.attribute(object, name).unwrap_or_else(|| Value::Bound((Value::Object(object), name.into()).into()))
    }
}

impl Lowerer<'_> {
    /// Ends the test, if one is running.
    fn halt(&mut self, stop: Stop) -> Why {
        if let Some(test) = &mut self.test {
            test.stop.get_or_insert(stop);
            self.python.interrupt = Some(Interrupt::Abandoned(Why::Host));
        }
        Why::Host
    }

    pub fn stop_test(&mut self, message: &str, at: Place) -> Why {
        self.halt(Stop { cause: Cause::Unfollowed, range: self.main_range(at), message: message.into() })
    }

    /// Ends the test or the script, if one is running, at code whose value is not known.
    pub fn give_up(&mut self, at: Place) -> Why {
        const LONGEST_QUOTE: usize = 60;
        self.stop_script(at);
        if self.test.as_ref().is_none_or(|test| test.stop.is_some()) {
            return Why::Host;
        }
        let head = at.text().split(['(', '\n', '\r']).next().filter(|head| !head.is_empty()).unwrap_or(at.text());
        let head = &head[..head.floor_char_boundary(LONGEST_QUOTE)];
        self.stop_test(&format!("`{}` cannot be followed", head.trim()), at)
    }

    /// The statement at a probe shows its effect, and nothing after it is needed.
    pub fn end_at_probe(&mut self, statement: Place) {
        if self.test.is_some()
            && self.probed.as_ref().is_some_and(|probed| statement.range().contains_range(probed.range))
        {
            self.give_up(statement);
        }
    }

    /// Settles an `assert` of a test. Says whether it is one.
    pub fn assert_in_test(&mut self, holds: Option<bool>, at: Place) -> bool {
        let range = self.main_range(at);
        let Some(test) = self.test.as_mut().filter(|test| self.python.catching as usize == test.expecting) else {
            return false;
        };
        match holds {
            Some(true) => test.assertions += 1,
            Some(false) => {
                self.halt(Stop { cause: Cause::Assertion, range, message: "this assertion does not hold".into() });
            }
            None => drop(self.give_up(at)),
        }
        true
    }

    /// What `with` gives for one of TVM's context managers that changes nothing that is followed.
    pub fn enter_in_test(&mut self, manager: &Value) -> Option<Value> {
        let is_context = match manager {
            Value::Object(object) => self.test.as_ref()?.stage.is_context(*object),
            other => self.test.is_some() && self.target_kind(other).is_some(),
        };
        is_context.then(|| manager.clone())
    }

    /// A definition as the running test holds it.
    pub fn staged(&mut self, value: Value, at: Place) -> Value {
        let (Some(test), Value::Definition(made)) = (&mut self.test, &value) else { return value };
        // TVM parses a template only when it is given its arguments.
        if made.is_template() {
            return value;
        }
        let env =
            Env { store: &self.python.heap.own, file: &made.site.file, position: made.site.position, ..self.cx.env };
        match test.stage.definition(made, env, test.expecting > 0) {
            Ok(staged) => staged,
            Err(stop) => {
                Value::Unknown(self.halt(Stop {
                    range: if made.site.file.is_main() { stop.range } else { self.main_range(at) },
                    ..stop
                }))
            }
        }
    }

    /// A call that the running test leaves to its stage.
    pub fn test_call(&mut self, function: &Value, args: &Args) -> Option<Eval<Value>> {
        match function {
            Value::Path(path) => self.ask(None, path, args),
            Value::Object(object) => self.ask(Some(*object), "__call__", args),
            Value::Bound(method) if let Value::Object(object) = method.0 => self.ask(Some(object), &method.1, args),
            _ => None,
        }
    }

    pub fn ask(&mut self, object: Option<usize>, name: &str, args: &Args) -> Option<Eval<Value>> {
        let prepare = |arg: &Arg<'_>| {
            // A method of an object may be a schedule step, which takes its functions as index maps.
            let traced = if object.is_some() { self.with_lambda_traced(arg).value } else { arg.value.clone() };
            (traced, self.staged(arg.value.clone(), arg.at))
        };
        let (traced, staged): (Vec<Value>, Vec<Value>) = args.list.iter().map(prepare).unzip();
        let list: Vec<Arg> = args.list.iter().zip(traced).map(|(arg, value)| Arg { value, ..arg.clone() }).collect();
        let (positional, named) = staged.split_at(args.positional().len());
        let keywords =
            args.keywords().iter().zip(named).filter_map(|(arg, value)| Some((arg.keyword()?.into(), value.clone())));
        let call = Call {
            name,
            range: self.main_range(args.call),
            positional: positional.to_vec(),
            keywords: keywords.collect(),
            invocation: super::script::invocation(name, &list).ok(),
        };
        let test = self.test.as_mut()?;
        let answer = match object {
            Some(object) => test.stage.method(object, &call)?,
            None => test.stage.function(&call)?,
        };
        test.assertions += usize::from(answer.is_ok() && (name.contains("assert_") || name.contains("verify_")));
        // TVM may raise an exception where none is found here, which a `try` would notice.
        self.python.gaps += 1;
        Some(answer.map_err(|stop| self.halt(stop)))
    }
}
