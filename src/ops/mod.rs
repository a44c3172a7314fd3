//! One record per Relax operator and TensorIR intrinsic, and the relations between types.
//!
//! To add an operator, give it a record in its family's file. A new family also needs a line in `FAMILIES`.

mod calls;
mod elementwise;
mod index;
pub mod intrinsics;
mod kernel;
mod linear;
mod manipulate;
mod nn;
mod record;
pub mod relation;
mod site;
mod unmodelled;

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

pub use kernel::{Kernel, loop_program};
pub use record::{AttrKind, Default, Op, Param, ParamKind};
pub use site::{Message, Part, Site, TypeError, Typed};
pub use unmodelled::UNMODELLED;

const FAMILIES: &[&[Op]] = &[calls::OPS, elementwise::OPS, index::OPS, linear::OPS, manipulate::OPS, nn::OPS];

pub fn all() -> impl Iterator<Item = &'static Op> {
    FAMILIES.iter().copied().flatten()
}

/// The operator of this name under `R`, such as `nn.relu`.
pub fn lookup(name: &str) -> Option<&'static Op> {
    static BY_NAME: LazyLock<FxHashMap<&str, &Op>> = LazyLock::new(|| all().map(|op| (op.name, op)).collect());
    BY_NAME.get(name).copied()
}
