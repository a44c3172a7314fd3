//! A compiler core for TVMScript, with a language server and a command line on top.
//!
//! The modules are layered as `docs/architecture.md` describes: each imports only from earlier rows.

pub mod assertions;
pub mod diagnostic;
pub mod text;

pub mod ir;
pub mod syntax;

pub mod arith;
pub mod dialect;
mod disk;
pub mod table;
pub mod tensor;

pub mod migrate;
pub mod ops;

pub mod graph;
pub mod kernel;
pub mod print;
pub mod validate;

pub mod frontend;
pub mod interp;

pub mod passes;
pub mod schedule;

pub mod rewrite;
pub mod workspace;

pub mod ide;
pub mod warnings;

pub mod cli;
pub mod lsp;
