//! The tile primitives of TVM 0.27, such as `Tx.copy` and `Tx.cta.sum`. They work on whole regions.

use super::parameters::{self, Parameter};

/// The groups that hold them, one for each set of threads that can run a primitive together.
pub const GROUPS: [&str; 5] = ["cluster", "cta", "tile", "warp", "wg"];

pub struct Primitive {
    pub name: &'static str,
    /// Beyond these, it takes any keyword as a setting for its lowering.
    parameters: &'static str,
    /// How many of the first parameters must be buffers or regions.
    pub regions: usize,
    pub doc: &'static str,
}

const fn primitive(name: &'static str, parameters: &'static str, regions: usize, doc: &'static str) -> Primitive {
    Primitive { name, parameters, regions, doc }
}

const BINARY: &str = "dst, src1, src2";
const SCALED: &str = "dst, src=None, bias=None, scale=None";
const REDUCTION: &str = "dst, src, axes=-1, accum=False";

pub const PRIMITIVES: &[Primitive] = &[
    primitive("add", BINARY, 1, "Adds, element by element."),
    primitive("binary_chain", "*args", 0, "Two elementwise operations in a row."),
    primitive("binary_reduce", "*args", 0, "An elementwise operation on two tiles, and a reduction of its result."),
    primitive("cast", "dst, src", 2, "Converts each element to the dtype of `dst`."),
    primitive("copy", "dst, src", 2, "Copies a region to one of the same shape."),
    primitive("copy_async", "dst, src", 2, "Starts a copy that must be waited for."),
    primitive("exp", SCALED, 2, "e to the power of each element, after scale and bias."),
    primitive("exp2", SCALED, 2, "2 to the power of each element, after scale and bias."),
    primitive("fdiv", BINARY, 2, "Divides floats, element by element."),
    primitive("fill", "dst, value", 1, "Sets every element to a value."),
    primitive("fma", "dst, src, scale, bias", 2, "Each element times `scale`, plus `bias`."),
    primitive(
        "gemm",
        "D, A, B, C, transpose_A=False, transpose_B=False, alpha=1.0, beta=0.0",
        4,
        "Sets D to `alpha` times the matrix product of A and B, plus `beta` times C.",
    ),
    primitive(
        "gemm_async",
        "C, A, B, SFA=None, SFB=None, transA=False, transB=False, accum=False",
        5,
        "Starts a matrix product into C, with scale factors if they are given.",
    ),
    primitive("log2", SCALED, 2, "The logarithm to base 2 of each element, after scale and bias."),
    primitive("max", REDUCTION, 2, "The largest element along some axes."),
    primitive("maximum", BINARY, 1, "The larger of each pair of elements."),
    primitive("memset", "dst, value", 1, "Sets every element to a value."),
    primitive("min", REDUCTION, 2, "The smallest element along some axes."),
    primitive("minimum", BINARY, 1, "The smaller of each pair of elements."),
    primitive("mul", BINARY, 1, "Multiplies, element by element."),
    primitive("permute_layout", "dst, src", 2, "Moves a tile into a buffer of another layout."),
    primitive("reciprocal", "dst, src=None", 2, "1 over each element."),
    primitive("reduce_negate", "*args", 0, "A reduction with the sign of its result changed."),
    primitive("select", "*args", 0, "Picks each element from one of two tiles, by a function of its indices."),
    primitive("silu", "dst, src", 2, "Each element times its sigmoid."),
    primitive("sqrt", SCALED, 2, "The square root of each element, after scale and bias."),
    primitive("sub", BINARY, 1, "Subtracts, element by element."),
    primitive("sum", REDUCTION, 2, "The sum along some axes."),
    primitive("unary_reduce", "*args", 0, "An elementwise operation on one tile, and a reduction of its result."),
    primitive("zero", "dst, src=None", 2, "Sets every element to zero."),
];

/// The primitive of a name such as `cta.copy`.
pub fn lookup(name: &str) -> Option<&'static Primitive> {
    let (_, own) = name.split_once('.').filter(|(group, _)| GROUPS.contains(group))?;
    PRIMITIVES.iter().find(|primitive| primitive.name == own)
}

impl Primitive {
    pub fn parameters(&self) -> Vec<Parameter> {
        parameters::parse(self.parameters)
    }
}
