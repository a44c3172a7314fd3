//! One record per Relax operator and TensorIR intrinsic, and the relations between types.
//!
//! To add an operator, give it a record in its family's file. A new family also needs a line in `FAMILIES`.

mod attention;
mod calls;
mod checks;
mod collective;
mod convolution;
mod create;
pub mod cuda;
mod einsum;
mod element;
mod elementwise;
mod gradient;
mod image;
mod index;
pub mod intrinsics;
mod join;
mod kernel;
mod layout;
mod linear;
mod loss;
mod manipulate;
mod memory;
mod nn;
mod normalize;
pub mod parameters;
mod pooling;
pub mod ptx;
mod quantize;
mod record;
mod reduce;
pub mod relation;
mod relayout;
mod scatter;
mod search;
mod site;
mod slice;
mod sort;
mod storage;
pub mod tile;
pub mod tile_layout;
mod vision;
mod window;

use std::sync::LazyLock;

pub use kernel::{Kernel, LoopProgram, loop_program};
pub use memory::device_name;
pub use record::{AttrKind, Compute, Default, Op, Param, ParamKind, Precision};
pub use relayout::{LayoutRule, Layouts, Relayout};
use rustc_hash::FxHashMap;
pub use site::{MAX_RANK, Message, Part, Site, TypeError, Typed, build};
pub use storage::Layout;

const FAMILIES: &[&[Op]] = &[
    attention::OPS,
    calls::OPS,
    collective::OPS,
    convolution::OPS,
    create::OPS,
    einsum::OPS,
    elementwise::OPS,
    gradient::OPS,
    image::OPS,
    index::OPS,
    join::OPS,
    layout::OPS,
    linear::OPS,
    loss::OPS,
    manipulate::OPS,
    memory::OPS,
    nn::OPS,
    normalize::OPS,
    pooling::OPS,
    quantize::OPS,
    reduce::OPS,
    scatter::OPS,
    search::OPS,
    slice::OPS,
    vision::OPS,
];

pub fn all() -> impl Iterator<Item = &'static Op> {
    FAMILIES.iter().copied().flatten()
}

/// The operator of this name under `R`, such as `nn.relu`.
pub fn lookup(name: &str) -> Option<&'static Op> {
    static BY_NAME: LazyLock<FxHashMap<&str, &Op>> = LazyLock::new(|| all().map(|op| (op.name, op)).collect());
    BY_NAME.get(name).copied()
}
