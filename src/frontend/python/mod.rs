//! The one executor of Python. It runs modules, factories, the helpers that a definition calls, tests and schedule
//! scripts, on a heap of its own and within a budget. It does no I/O.
//!
//! Its values may be unknown, but never stale. Where it cannot tell which way the code goes, it runs every way and
//! keeps what they agree on (`doubt`). Whatever code that it does not follow can reach becomes unknown (`escape`).

mod attributes;
mod builtins;
mod calls;
mod classes;
mod containers;
mod control;
mod doubt;
mod escape;
mod exceptions;
mod expressions;
mod format;
mod functions;
mod heap;
mod imports;
mod iteration;
mod math;
mod methods;
mod names;
mod numbers;
mod object;
mod operators;
mod patterns;
mod records;
mod statements;
mod stdlib;
mod strings;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use builtins::lookup as builtin;
pub use calls::{Called, Formal, Passing};
pub use escape::{changed_names, python_lines, words};
pub use heap::{Binding, Heap, ObjectId, Read, Store, Time};
pub use imports::{File, Import, Origin, RUN_AS_SCRIPT, Resolver, absolute_module, import_path, is_followed};
pub use math::{math_constant, math_members};
pub use names::{ANY_NAME, Frame};
pub use numbers::{as_float, scalar_operator};
pub use object::Object;
use smol_str::SmolStr;
pub use statements::{Flow, bound_names, names_bound_by_line};

use super::args::Place;
use super::lowerer::Lowerer;
use super::value::Value;
use crate::ir::Why;
use crate::text::TextRange;

pub const UNKNOWN: Value = Value::Unknown(Why::Host);

/// Some text of a file.
#[derive(Clone)]
pub struct Excerpt {
    pub file: Arc<File>,
    pub range: TextRange,
    /// Its start, short enough for a message.
    pub text: SmolStr,
}

/// Why the code stops before its end.
#[derive(Clone)]
pub enum Interrupt {
    Raised(Value),
    /// Python would go on, but the executor cannot.
    Abandoned(Why),
}

pub struct State<'a> {
    pub heap: Heap<'a>,
    /// Absent in the text of a definition, whose statements are TVMScript.
    pub frame: Option<Frame>,
    /// The file of the code that is running.
    pub file: Arc<File>,
    /// Outermost first.
    pub calls: Vec<Called>,
    pub interrupt: Option<Interrupt>,
    /// Whether code that may or may not run is followed. That is not possible where it has effects beyond the heap:
    /// statements that it adds to a definition, or steps that it takes on a schedule.
    pub follows_doubt: bool,
    /// How many pieces of code around this one may not run.
    pub doubt: u32,
    /// The ways in which the running code may have been left already.
    exits: Vec<doubt::Exit>,
    /// How many loops are running.
    pub loops: u32,
    /// How many handlers may catch an exception.
    pub catching: u32,
    /// Counts the steps that were not followed, any of which may raise an exception.
    pub gaps: usize,
    /// The first thing in the current statement whose value is not known.
    pub cause: Option<Arc<Excerpt>>,
    /// What is left for all the statements of modules, each of which also has a limit of its own.
    total_budget: usize,
    resolver: Option<&'a dyn Resolver>,
    /// The imports that are being resolved.
    importing: Vec<Arc<Import>>,
    /// How many imported modules are running.
    pub loading: u32,
}

impl<'a> State<'a> {
    pub fn new(heap: Heap<'a>, file: Arc<File>, resolver: Option<&'a dyn Resolver>) -> State<'a> {
        State {
            heap,
            frame: None,
            file,
            calls: Vec::new(),
            interrupt: None,
            follows_doubt: false,
            doubt: 0,
            exits: Vec::new(),
            loops: 0,
            catching: 0,
            gaps: 0,
            cause: None,
            total_budget: statements::TOTAL_BUDGET,
            resolver,
            importing: Vec::new(),
            loading: 0,
        }
    }

    /// Whether Python gets here whenever it runs the code around.
    pub fn is_surely_reached(&self) -> bool {
        self.doubts() == 0
    }

    /// How many reasons there are to doubt that.
    pub fn doubts(&self) -> usize {
        self.doubt as usize + self.exits.len()
    }
}

impl Lowerer<'_> {
    /// Whether the running code is Python's own, and not the text of a definition or macro.
    pub fn in_python(&self) -> bool {
        self.python.frame.is_some()
    }

    /// Stops following the running function.
    pub fn abandon(&mut self, why: Why, at: Place) -> Why {
        self.give_up(at);
        self.python.interrupt.get_or_insert(Interrupt::Abandoned(why));
        why
    }

    pub fn excerpt(&self, at: Place) -> Excerpt {
        const LONGEST: usize = 60;
        let line = at.text().split(['\n', '\r']).next().unwrap_or("");
        let start = &line[..line.floor_char_boundary(LONGEST)];
        let text = if start.len() < at.text().len() { smol_str::format_smolstr!("{start}...") } else { start.into() };
        let (file, range) = self.written_place(at);
        Excerpt { file, range, text }
    }

    /// The file and range of the running code. A lambda runs from a copy of its text, so its call stands for it.
    fn written_place(&self, at: Place) -> (Arc<File>, TextRange) {
        let calls = self.python.calls.iter().rev().map(|call| (&call.file, call.range));
        let mut places = std::iter::once((&self.python.file, at.range())).chain(calls);
        let (file, range) = places.find(|(file, _)| !file.is_copy()).unwrap_or((&self.python.file, at.range()));
        (file.clone(), range)
    }

    /// The innermost place in the analysed file that has led to the running code.
    pub fn main_range(&self, at: Place) -> TextRange {
        if self.python.file.is_main() {
            return at.range();
        }
        self.python.calls.iter().rev().find(|call| call.file.is_main()).map_or(at.range(), |call| call.range)
    }
}
