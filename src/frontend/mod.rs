//! Syntax to IR. One abstract evaluator runs the Python around the IR and the bodies of IR functions alike; user
//! code is never executed. It reports only what is disproved: what it cannot follow becomes unknown, and spreads
//! quietly.
//!
//! [`outline`] walks a file's host code and finds its definitions. [`lower`] then turns one function into a
//! [`Unit`], which records everything that it read, so that the caller can tell when it is still valid.

mod args;
mod closure;
mod constants;
mod decorator;
mod env;
mod eval;
mod lambda;
mod library;
mod lowerer;
mod macros;
mod namespace;
mod outline;
pub mod pytest;
mod python;
mod relax;
pub mod relay;
mod scope;
pub mod script;
mod statement;
#[cfg(test)]
mod tests;
mod tir;
pub mod trace;
mod unit;
mod value;

pub use args::plain_attr;
pub use constants::{Assumption, Assumptions, Constant, Symbolic};
pub use env::Env;
pub use lowerer::{Context, Globals, Mode, Probed};
pub use namespace::Namespace;
pub use outline::{Choices, Input, Instance, MOST_INSTANCES, Made, Outline, Site, outline};
pub use python::{
    Excerpt, File, Import, ObjectId, Origin as FileOrigin, RUN_AS_SCRIPT, Resolver, Time, absolute_module, bound_names,
    import_path, is_followed, names_bound_by_line,
};
pub use tir::{backend_members, group_member, has_table};
pub use unit::{Item, Unit, declared_type, lower, member_name};
pub use value::Value;
