//! Follows the statements of a file's tests, as pytest would run them. TVM's own functions and objects are left to
//! a [`Stage`]. The first thing that cannot be followed ends a test.

mod collect;
mod statements;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smol_str::SmolStr;

pub use collect::{has_tests, run};

use super::args::{Args, Place};
use super::closure::Closure;
use super::lowerer::Lowerer;
use super::value::{Eval, Value};
use crate::ir::Why;
use crate::ir::invocation::Invocation;
use crate::syntax::Placed;
use crate::text::{TextRange, TextSize};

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
    /// The definition whose decorator starts here. `given` has the values of the Python names around it.
    fn definition(&mut self, start: TextSize, may_raise: bool, given: &dyn Fn(&str) -> Option<Value>) -> Answer;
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

#[derive(Default)]
struct Frame {
    names: FxHashMap<SmolStr, Value>,
    /// The frame in which its function was defined.
    parent: Option<usize>,
}

struct Function<'a> {
    closure: Arc<Closure>,
    def: Placed<'a>,
    frame: usize,
}

pub struct State<'a> {
    stage: &'a mut dyn Stage,
    frames: Vec<Frame>,
    current: usize,
    functions: Vec<Function<'a>>,
    /// Some names come from `import *`.
    is_open: bool,
    depth: usize,
    /// How many `pytest.raises` are open.
    catching: usize,
    assertions: usize,
    stop: Option<Stop>,
}

fn find(frames: &[Frame], from: usize, name: &str) -> Option<Value> {
    std::iter::successors(Some(from), |frame| frames[*frame].parent)
        .find_map(|frame| frames[frame].names.get(name).cloned())
}

impl State<'_> {
    pub fn get(&self, name: &str) -> Option<Value> {
        find(&self.frames, self.current, name).or_else(|| super::builtins::lookup(name))
    }

    pub fn undefined(&mut self, at: Place) -> Eval<Value> {
        if self.is_open { Err(Why::Host) } else { Ok(self.stage.undefined(at.text(), at.range())) }
    }

    /// An attribute that is no method has its value at once.
    pub fn attribute(&mut self, object: usize, name: &str) -> Value {
        self.stage.attribute(object, name).unwrap_or_else(|| Value::Bound((Value::Object(object), name.into()).into()))
    }

    fn halt(&mut self, stop: Stop) -> Why {
        self.stop.get_or_insert(stop);
        Why::Host
    }
}

impl Lowerer<'_> {
    /// Ends the test, if one is running, at code whose value is not known.
    pub fn give_up(&mut self, at: Place) -> Why {
        const LONGEST_QUOTE: usize = 60;
        let range = self.expansion.as_ref().map_or(at.range(), |call| call.range);
        let Some(test) = self.test.as_mut().filter(|test| test.stop.is_none()) else { return Why::Host };
        let head = at.text().split(['(', '\n', '\r']).next().filter(|head| !head.is_empty()).unwrap_or(at.text());
        let head = &head[..head.floor_char_boundary(LONGEST_QUOTE)];
        test.halt(Stop { cause: Cause::Unfollowed, range, message: format!("`{}` cannot be followed", head.trim()) })
    }

    /// A call that the running test, if there is one, treats in its own way.
    pub fn test_call(&mut self, function: &Value, args: &Args) -> Option<Eval<Value>> {
        if self.test.as_ref()?.stop.is_some() {
            return Some(Err(Why::Host));
        }
        match function {
            Value::Closure(closure) => self.call_in_test(closure, args),
            Value::Path(path) if path == "tvm.testing.parameter" => {
                Some(Ok(Value::Fixture(Value::tuple(args.positional().iter().map(|arg| arg.value.clone())).into())))
            }
            Value::Path(path) if path == "print" => Some(Ok(Value::None)),
            Value::Path(path) => self.ask(None, path, args),
            Value::Object(object) => self.ask(Some(*object), "__call__", args),
            Value::Bound(method) if let Value::Object(object) = method.0 => self.ask(Some(object), &method.1, args),
            _ => None,
        }
    }

    pub fn ask(&mut self, object: Option<usize>, name: &str, args: &Args) -> Option<Eval<Value>> {
        // A method of an object may be a schedule step, which takes its functions as index maps.
        let list: Vec<_> = args
            .list
            .iter()
            .map(|arg| if object.is_some() { self.with_lambda_traced(arg) } else { arg.clone() })
            .collect();
        let call = Call {
            name,
            range: self.expansion.as_ref().map_or(args.call.range(), |call| call.range),
            positional: args.positional().iter().map(|arg| arg.value.clone()).collect(),
            keywords: args
                .keywords()
                .iter()
                .filter_map(|arg| Some((arg.keyword()?.into(), arg.value.clone())))
                .collect(),
            invocation: super::script::invocation(name, &list).ok(),
        };
        let test = self.test.as_mut()?;
        let answer = match object {
            Some(object) => test.stage.method(object, &call)?,
            None => test.stage.function(&call)?,
        };
        test.assertions += usize::from(answer.is_ok() && (name.contains("assert_") || name.contains("verify_")));
        Some(answer.map_err(|stop| test.halt(stop)))
    }
}
