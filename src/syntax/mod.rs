//! Python text as a tree of logical lines.
//!
//! A scanner finds logical lines and recovers from open brackets and quotes. Indentation nests them into a
//! persistent [`Tree`], which an edit rescans only around itself. A line is parsed on first use, by tree-sitter,
//! once per *shape*: its tokens with names, numbers and strings reduced to their class.

pub mod ast;
mod build;
mod convert;
mod edit;
mod line;
pub mod literal;
pub mod relay;
mod relay_pieces;
mod scan;
mod shape;
mod token;
mod tree;

pub use line::{Fault, Line, Source};
pub use token::is_keyword;
pub use tree::{Holds, Placed, Stmt, Suite, Tree};
