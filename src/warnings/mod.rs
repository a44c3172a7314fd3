//! Faults that TVM accepts in silence. Each comes with a witness; what cannot be decided is not reported.

mod axes;
mod barriers;
mod bounds;
mod launch;
mod mends;
mod names;
mod proof;
mod races;
mod regions;
mod returns;
mod shared_memory;
mod simulation;
mod spellings;
mod tiles;
mod traffic;
mod uninitialised;
mod unused;
mod walk;

use std::sync::Arc;

pub use mends::mended;
pub use proof::Witness;
use smol_str::SmolStr;
use walk::Checks;

use crate::diagnostic::Rule;
use crate::dialect::Dialect;
use crate::ir::tir::PrimFunc;
use crate::ir::{Definition, Origin, PrimExpr, Var};
use crate::kernel::Model;

#[derive(Clone, Debug)]
pub struct Fault {
    pub rule: Rule,
    pub origin: Origin,
    /// The part of the origin's line that is meant, where that has no origin of its own.
    pub focus: Focus,
    pub message: String,
    pub witness: Witness,
    /// The axis that is meant, where one line binds several.
    pub subject: Option<Var>,
    /// Other places that take part, each with what happens there.
    pub related: Vec<(Origin, String)>,
    /// A condition under which the access is in bounds, where that is what a thread in the last tile lacks.
    pub guard: Option<PrimExpr>,
}

#[derive(Clone, Debug)]
pub enum Focus {
    Origin,
    /// The first token that holds this text.
    Token(SmolStr),
    /// The string with this text, unless a constant gives it.
    String(SmolStr),
    /// A name that is bound here. The fault holds only if the function mentions it nowhere else, not even in a
    /// branch that Python does not take.
    OnlyMention(SmolStr),
    ReturnAnnotation,
}

impl Fault {
    fn new(rule: Rule, origin: Origin, message: impl Into<String>) -> Fault {
        Fault {
            rule,
            origin,
            focus: Focus::Origin,
            message: message.into(),
            witness: Witness::default(),
            subject: None,
            related: Vec::new(),
            guard: None,
        }
    }

    fn beside(mut self, other: Origin, note: impl Into<String>) -> Fault {
        if other.is_written() && other != self.origin {
            self.related.push((other, note.into()));
        }
        self
    }

    /// The message starts with the witness.
    fn witnessed(rule: Rule, origin: Origin, witness: Witness, message: String) -> Fault {
        Fault { message: witness.introduction() + &message, witness, ..Fault::new(rule, origin, "") }
    }
}

/// The faults of a function that has no error.
pub fn of(function: &Definition, dialect: Dialect) -> Vec<Fault> {
    let mut found = Vec::new();
    match function {
        Definition::Prim(kernel) => {
            let model = Model::with_thread_loops(kernel);
            found = walk::check(&model, Checks::All);
            found.extend(launch::check(&model));
            found.extend(barriers::check(&model));
            found.extend(names::check(kernel));
            found.extend(unused::in_kernel(kernel));
        }
        Definition::Relax(graph) => {
            returns::check(graph, dialect, &mut found);
            unused::in_graph(graph, &mut found);
        }
        Definition::Opaque(..) => {}
    }
    found.extend(spellings::check(function, dialect));
    found
}

/// Only its accesses that are out of bounds.
pub fn out_of_bounds(function: &Definition) -> Vec<Fault> {
    let Definition::Prim(kernel) = function else { return Vec::new() };
    let mut found = walk::check(&Model::with_thread_loops(kernel), Checks::Bounds);
    found.retain(|fault| fault.rule == Rule::OutOfBounds);
    found
}

/// The faults of a GPU kernel that take a simulation or a lowering to find, which no keystroke should wait for.
pub fn slow_to_find(kernel: &Arc<PrimFunc>) -> Vec<Fault> {
    let mut found = simulation::check(kernel);
    if let Some(compiled) = crate::passes::with_real_sizes(kernel) {
        found.extend(shared_memory::check(&compiled));
        found.extend(traffic::check(kernel, &compiled));
    }
    found
}
