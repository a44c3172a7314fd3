//! Fusion, in TVM's three steps: classify the kernels, group their calls, and make one kernel of each group.

pub mod annotate;
pub mod fuse_ops;
pub mod fuse_tir;
mod outline;
mod partition;
mod pattern;
mod splice;

use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use crate::ir::relax::{Call, Expr, Function};
use crate::ir::tir::PrimFunc;
use crate::ir::{Definition, Module};

/// The attribute that marks a Relax function as one group.
const PRIMITIVE: &str = "Primitive";

fn is_group(function: &Function) -> bool {
    function.attrs.value.flag(PRIMITIVE)
}

/// The kernels of a module, by name.
struct Kernels<'a>(FxHashMap<&'a SmolStr, &'a PrimFunc>);

impl<'a> Kernels<'a> {
    fn of(module: &'a Module) -> Kernels<'a> {
        let named = |function: &'a Definition| match function {
            Definition::Prim(kernel) => Some((&kernel.name, &**kernel)),
            _ => None,
        };
        Kernels(module.functions.iter().filter_map(named).collect())
    }

    /// The kernel that an `R.call_tir` or `R.call_tir_inplace` runs, and its inputs.
    fn called<'c>(&self, call: &'c Call) -> Option<(&'a PrimFunc, &'c [Expr])> {
        match (call.op_name()?, &call.args[..]) {
            ("call_tir" | "call_tir_inplace", [Expr::Global(kernel), Expr::Tuple(inputs)]) => {
                Some((self.0.get(&kernel.name)?, inputs))
            }
            _ => None,
        }
    }
}
