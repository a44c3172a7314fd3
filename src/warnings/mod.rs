//! Faults that TVM accepts in silence. Each comes with a witness; what cannot be decided is not reported.

mod axes;
mod bounds;
mod launch;
mod mends;
mod proof;
mod races;
mod regions;
mod returns;
mod spellings;
mod uninitialised;
mod unused;
mod walk;

pub use mends::mended;
pub use proof::Witness;
use smol_str::SmolStr;

use crate::diagnostic::Rule;
use crate::dialect::Dialect;
use crate::ir::{Definition, Origin, Var};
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
}

#[derive(Clone, Debug)]
pub enum Focus {
    Origin,
    /// The first token that holds this text.
    Token(SmolStr),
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
        }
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
            found = walk::check(&Model::new(kernel.clone()));
            found.extend(launch::check(kernel));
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
