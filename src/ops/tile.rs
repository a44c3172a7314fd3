//! The tile primitives of TVM 0.27, such as `Tx.copy` and `Tx.cta.sum`. They work on whole regions.

use self::Family::{Elementwise, Other, Reduction};
use super::parameters::{self, Parameter};
use crate::ir::tir::Region;

/// The groups that hold them, one for each set of threads that can run a primitive together.
pub const GROUPS: [&str; 5] = ["cluster", "cta", "tile", "warp", "wg"];

pub struct Primitive {
    pub name: &'static str,
    /// Beyond these, it takes any keyword as a setting for its lowering.
    parameters: &'static str,
    /// How many of the first parameters must be buffers or regions.
    pub regions: usize,
    pub family: Family,
    pub doc: &'static str,
}

/// Primitives of one family ask the same of their operands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Copy,
    Elementwise,
    Reduction,
    Other,
}

const fn primitive(
    family: Family,
    name: &'static str,
    parameters: &'static str,
    regions: usize,
    doc: &'static str,
) -> Primitive {
    Primitive { name, parameters, regions, family, doc }
}

const BINARY: &str = "dst, src1, src2";
const SCALED: &str = "dst, src=None, bias=None, scale=None";
const REDUCTION: &str = "dst, src, axes=-1, accum=False";

pub const PRIMITIVES: &[Primitive] = &[
    primitive(Elementwise, "add", BINARY, 1, "Adds, element by element."),
    primitive(Other, "binary_chain", "*args", 0, "Two elementwise operations in a row."),
    primitive(
        Other,
        "binary_reduce",
        "*args",
        0,
        "An elementwise operation on two tiles, and a reduction of its result.",
    ),
    primitive(Elementwise, "cast", "dst, src", 2, "Converts each element to the dtype of `dst`."),
    primitive(Family::Copy, "copy", "dst, src", 2, "Copies a region to one of the same shape."),
    primitive(Other, "copy_async", "dst, src", 2, "Starts a copy that must be waited for."),
    primitive(Elementwise, "exp", SCALED, 2, "e to the power of each element, after scale and bias."),
    primitive(Elementwise, "exp2", SCALED, 2, "2 to the power of each element, after scale and bias."),
    primitive(Elementwise, "fdiv", BINARY, 2, "Divides floats, element by element."),
    primitive(Elementwise, "fill", "dst, value", 1, "Sets every element to a value."),
    primitive(Elementwise, "fma", "dst, src, scale, bias", 2, "Each element times `scale`, plus `bias`."),
    primitive(
        Other,
        "gemm",
        "D, A, B, C, transpose_A=False, transpose_B=False, alpha=1.0, beta=0.0",
        4,
        "Sets D to `alpha` times the matrix product of A and B, plus `beta` times C.",
    ),
    primitive(
        Other,
        "gemm_async",
        "C, A, B, SFA=None, SFB=None, transA=False, transB=False, accum=False",
        5,
        "Starts a matrix product into C, with scale factors if they are given.",
    ),
    primitive(Elementwise, "log2", SCALED, 2, "The logarithm to base 2 of each element, after scale and bias."),
    primitive(Reduction, "max", REDUCTION, 2, "The largest element along some axes."),
    primitive(Elementwise, "maximum", BINARY, 1, "The larger of each pair of elements."),
    primitive(Other, "memset", "dst, value", 1, "Sets every element to a value."),
    primitive(Reduction, "min", REDUCTION, 2, "The smallest element along some axes."),
    primitive(Elementwise, "minimum", BINARY, 1, "The smaller of each pair of elements."),
    primitive(Elementwise, "mul", BINARY, 1, "Multiplies, element by element."),
    primitive(Other, "permute_layout", "dst, src", 2, "Moves a tile into a buffer of another layout."),
    primitive(Elementwise, "reciprocal", "dst, src=None", 2, "1 over each element."),
    primitive(Other, "reduce_negate", "*args", 0, "A reduction with the sign of its result changed."),
    primitive(Other, "select", "*args", 0, "Picks each element from one of two tiles, by a function of its indices."),
    primitive(Elementwise, "silu", "dst, src", 2, "Each element times its sigmoid."),
    primitive(Elementwise, "sqrt", SCALED, 2, "The square root of each element, after scale and bias."),
    primitive(Elementwise, "sub", BINARY, 1, "Subtracts, element by element."),
    primitive(Reduction, "sum", REDUCTION, 2, "The sum along some axes."),
    primitive(
        Other,
        "unary_reduce",
        "*args",
        0,
        "An elementwise operation on one tile, and a reduction of its result.",
    ),
    primitive(Elementwise, "zero", "dst, src=None", 2, "Sets every element to zero."),
];

/// The primitive of a name such as `cta.copy`.
pub fn lookup(name: &str) -> Option<&'static Primitive> {
    let (_, own) = name.split_once('.').filter(|(group, _)| GROUPS.contains(group))?;
    PRIMITIVES.iter().find(|primitive| primitive.name == own)
}

/// The extents of a region other than 1, if all are constants.
pub fn squeezed_shape(region: &Region) -> Option<Vec<i64>> {
    let mut shape = region.ranges.iter().map(|range| range.extent.as_int()).collect::<Option<Vec<_>>>()?;
    shape.retain(|extent| *extent != 1);
    Some(shape)
}

impl Primitive {
    pub fn parameters(&self) -> Vec<Parameter> {
        parameters::parse(self.parameters)
    }
}
