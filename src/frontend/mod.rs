//! Syntax to IR. One abstract evaluator runs the Python around the IR and the bodies of IR functions alike; user
//! code is never executed. It reports only what is disproved: what it cannot follow becomes unknown, and spreads
//! quietly.
//!
//! [`outline`] walks a file's host code and finds its definitions. [`lower`] then turns one function into a
//! [`Unit`], which records everything that it read, so that the caller can tell when it is still valid.

mod args;
mod builtins;
mod closure;
mod env;
mod eval;
mod helper;
mod host;
mod lambda;
mod library;
mod lowerer;
mod macros;
mod namespace;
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
pub use env::{Env, Host, Position};
pub use host::{Outline, Site, outline};
pub use lowerer::{Context, Globals, Mode, Probed};
pub use namespace::Namespace;
pub use unit::{Item, Unit, declared_type, lower, member_name};
pub use value::Value;
