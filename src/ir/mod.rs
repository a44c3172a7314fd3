//! Relax and TensorIR as immutable shared trees.
//!
//! Nothing here derives `PartialEq` over structure: variables and buffers compare by identity, and programs by
//! [`equal`].

mod attr;
mod dtype;
pub mod equal;
pub mod gpu;
pub mod invocation;
pub mod json;
mod module;
pub mod names;
pub mod nested;
mod operator;
mod origin;
mod prim;
pub mod relax;
mod search;
pub mod substitute;
pub mod tir;
mod ty;
mod var;
pub mod walk;

pub use attr::{Attr, Attrs, Lambda};
pub use dtype::{Class, DType};
pub use module::{Definition, GLOBAL_SYMBOL, Module};
pub use operator::{BinOp, OperandError};
pub use origin::{LineId, Origin};
pub use prim::{Asserted, PYTHON_CALL, PrimExpr, PrimKind, PrimNode};
pub use ty::{Dims, FuncType, Shape, TensorType, Type, Why};
pub use var::{Buffer, BufferData, Naming, Opaque, Symbol, Var};
