//! Why a run stops.

use std::fmt;

use super::lanes::Lane;
use crate::ir::{Buffer, Origin, Var};

/// One element of a buffer, as the program named it.
#[derive(Clone, Debug)]
pub struct Element {
    pub buffer: Buffer,
    pub indices: Vec<i64>,
    /// The buffer's shape in this run.
    pub shape: Vec<i64>,
}

#[derive(Clone, Debug)]
pub enum FaultKind {
    ReadOutOfBounds(Element),
    WriteOutOfBounds(Element),
    Uninitialised(Element),
    /// A GPU thread uses a value that stems from memory which nothing has written.
    Unset(String),
    Race(String),
    /// The numbers of a thread that waits, and of one that does not come.
    DivergentBarrier {
        waiting: usize,
        missing: usize,
    },
    DivisionByZero,
    /// Compiled code may do anything here, as for a shift or a conversion past the range of its type.
    Undefined(String),
    AssertionFailed(String),
    /// A value has the wrong shape or dtype, or there is a wrong number of them.
    Mismatch(String),
    /// The limit that was reached.
    OverSteps(u64),
    /// The run has not been started, or not been finished, since it would take at least so many steps.
    NeedsSteps {
        least: u64,
        limit: u64,
    },
    OverMemory(usize),
    OverDepth(usize),
    Cancelled,
    /// What the interpreter cannot run.
    Unsupported(String),
}

#[derive(Clone, Debug)]
pub struct Report {
    pub kind: FaultKind,
    /// The innermost statement around it that has a place in the text.
    pub origin: Origin,
    /// The enclosing loops' variables and their values, outermost first.
    pub loops: Vec<(Var, i64)>,
    /// A second place that takes part in it. See [`Fault::other_place`].
    other: Origin,
    /// Which of the iterations that run in lock step has it.
    lane: Option<Lane>,
}

/// Boxed, so that a result fits in two registers.
#[derive(Clone, Debug)]
pub struct Fault(Box<Report>);

impl std::ops::Deref for Fault {
    type Target = Report;
    fn deref(&self) -> &Report {
        &self.0
    }
}

impl From<FaultKind> for Fault {
    #[cold]
    fn from(kind: FaultKind) -> Fault {
        Fault(Box::new(Report { kind, origin: Origin::none(), loops: Vec::new(), other: Origin::none(), lane: None }))
    }
}

impl Fault {
    pub(super) fn unsupported(what: impl Into<String>) -> Fault {
        FaultKind::Unsupported(what.into()).into()
    }

    pub(super) fn mismatch(message: impl Into<String>) -> Fault {
        FaultKind::Mismatch(message.into()).into()
    }

    pub(super) fn no_value(var: &Var) -> Fault {
        Fault::unsupported(format!("with `{}`, which has no value", var.name))
    }

    /// Gives it a lane, unless it has one.
    #[cold]
    pub(super) fn in_lane(mut self, lane: Lane) -> Fault {
        self.0.lane.get_or_insert(lane);
        self
    }

    pub(super) fn lane(&self) -> Option<Lane> {
        self.0.lane
    }

    pub(super) fn beside(mut self, other: Origin) -> Fault {
        self.0.other = other;
        self
    }

    /// A second place that takes part in it, and the words that "at line 12" completes.
    pub fn other_place(&self) -> Option<(Origin, &'static str)> {
        let words = match self.kind {
            FaultKind::Race(_) => "the other access is",
            FaultKind::Unset(_) => "it is read",
            FaultKind::DivergentBarrier { .. } => "they part",
            _ => return None,
        };
        self.other.is_written().then_some((self.other, words))
    }

    pub fn is_over_budget(&self) -> bool {
        matches!(self.kind, FaultKind::OverSteps(_) | FaultKind::NeedsSteps { .. } | FaultKind::OverMemory(_))
    }

    /// Gives it a place, unless it has one.
    #[cold]
    pub(super) fn at(mut self, origin: Origin) -> Fault {
        if !self.origin.is_written() {
            self.0.origin = origin;
        }
        self
    }

    #[cold]
    pub(super) fn in_loop(mut self, var: &Var, value: i64) -> Fault {
        self.0.loops.insert(0, (var.clone(), value));
        self
    }

    /// Whether the program is at fault, as opposed to its inputs, a budget or the interpreter.
    pub fn is_in_program(&self) -> bool {
        use FaultKind::*;
        !self.is_over_budget() && !matches!(self.kind, Mismatch(_) | OverDepth(_) | Cancelled | Unsupported(_))
    }
}

/// `1, 2, 3`
pub(super) fn joined(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// As Python writes a tuple.
pub(super) fn shape_text(shape: &[impl fmt::Display]) -> String {
    format!("({}{})", joined(shape), if shape.len() == 1 { "," } else { "" })
}

impl fmt::Display for Element {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let indices = if self.indices.is_empty() { "()".into() } else { joined(&self.indices) };
        write!(out, "{}[{indices}]", self.buffer.name)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let outside = |out: &mut fmt::Formatter, verb: &str, element: &Element| {
            let name = &element.buffer.name;
            let shape = shape_text(&element.shape);
            match element.indices.iter().zip(&element.shape).all(|(index, size)| (0..*size).contains(index)) {
                true => write!(out, "{element} is {verb}, but lies outside the memory that {name} views"),
                false => write!(out, "{element} is {verb}, but {name} has shape {shape}"),
            }
        };
        if !self.loops.is_empty() && self.is_in_program() {
            write!(out, "when {}, ", joined(self.loops.iter().map(|(var, value)| format!("{} = {value}", var.name))))?;
        }
        match &self.kind {
            FaultKind::ReadOutOfBounds(element) => outside(out, "read", element),
            FaultKind::WriteOutOfBounds(element) => outside(out, "written", element),
            FaultKind::Uninitialised(element) => write!(out, "{element} is read before anything is written to it"),
            FaultKind::DivisionByZero => out.write_str("an integer is divided by zero"),
            FaultKind::Undefined(message)
            | FaultKind::Mismatch(message)
            | FaultKind::Unset(message)
            | FaultKind::Race(message) => out.write_str(message),
            FaultKind::DivergentBarrier { waiting, missing } => {
                write!(out, "thread {waiting} waits at a barrier that thread {missing} does not reach")
            }
            FaultKind::AssertionFailed(message) if message.is_empty() => out.write_str("an assertion fails"),
            FaultKind::AssertionFailed(message) => write!(out, "an assertion fails: {message}"),
            FaultKind::OverSteps(limit) => write!(out, "the run was stopped at its budget of {limit} steps"),
            FaultKind::NeedsSteps { least, limit } => {
                write!(out, "the run needs at least {least} steps, and its budget is {limit}")
            }
            FaultKind::OverMemory(limit) => write!(out, "the run needs more than its budget of {limit} elements"),
            FaultKind::OverDepth(limit) => write!(out, "the run was stopped at its budget of {limit} nested calls"),
            FaultKind::Cancelled => out.write_str("the run was cancelled"),
            FaultKind::Unsupported(what) => write!(out, "the interpreter cannot run {what}"),
        }
    }
}
