//! Whole-module transformations, under TVM's names. To add one, write its file and list it in [`ALL`].

mod graph;
mod kernel;
mod liberties;

pub use graph::dead_code::eliminate as without_dead_code;
pub use graph::fold_constant::{constant_value, left_unfolded};
pub use graph::prune::unused_bindings;
pub use graph::selection::{LOCAL, Local, Selection};
pub use kernel::compact::ALIGNMENT;
pub use kernel::real_sizes::{gets_more_buffers, has_real_rows, has_real_size, with_real_sizes};
pub use kernel::simplify_one::{Nearness, simplify_at};

use crate::ir::invocation::{Datum, Invocation};
use crate::ir::{Definition, Module};
use crate::text::nearest;
use crate::validate::Refusal;
use crate::validate::gate::{self, Results};

pub struct Pass {
    /// The TVM namespace that it is in.
    pub namespace: &'static str,
    pub name: &'static str,
    pub doc: &'static str,
    transform: fn(&Module, &Invocation) -> Result<Module, Refusal>,
    results: Results,
    /// What it would do to this function of the module, if anything. Much cheaper than running it.
    pub offer: fn(&Module, &Definition) -> Option<String>,
}

pub const ALL: &[Pass] = &[
    graph::fold_constant::PASS,
    graph::lambda_lift::PASS,
    graph::dead_code::PASS,
    graph::canonicalize::PASS,
    graph::common_subexpr::PASS,
    graph::normalize::PASS,
    graph::inline::PASS,
    graph::unused_parameters::PASS,
    graph::unused_outputs::PASS,
    graph::expand_tuples::PASS,
    graph::decompose::PASS,
    graph::conversion::layout::PASS,
    graph::conversion::precision::PASS,
    graph::legalize::PASS,
    graph::fusion::annotate::PASS,
    graph::fusion::fuse_ops::PASS,
    graph::fusion::fuse_tir::PASS,
    graph::to_dataflow::PASS,
    graph::to_non_dataflow::PASS,
    graph::topological_sort::PASS,
    graph::remove_purity::PASS,
    graph::bind_sizes::PASS,
    kernel::simplify::PASS,
    kernel::remove_no_op::PASS,
    kernel::unroll::PASS,
    kernel::vectorize::PASS,
    kernel::lower_init::PASS,
    kernel::plan_allocations::PASS,
    kernel::to_opaque::PASS,
    kernel::compact::PASS,
    kernel::lower_opaque::PASS,
    kernel::flatten::PASS,
];

pub const PIPELINES: &[(&str, &[&str])] = &[
    ("fuse", &["LegalizeOps", "AnnotateTIROpPattern", "FuseOps", "FuseTIR"]),
    (
        "lower",
        &[
            "LowerInitBlock",
            "PlanAndUpdateBufferAllocationLocation",
            "ConvertBlocksToOpaque",
            "CompactBufferAllocation",
            "LowerOpaqueBlock",
            "FlattenBuffer",
            "StmtSimplify",
            "VectorizeLoop",
            "UnrollLoop",
            "RemoveNoOp",
        ],
    ),
    (
        "tidy",
        &[
            "CanonicalizeBindings",
            "FoldConstant",
            "EliminateCommonSubexpr",
            "CanonicalizeBindings",
            "DeadCodeElimination",
        ],
    ),
];

/// Those whose effect can be written in Relay.
pub const RELAY: &[Pass] = &[graph::fold_constant::RELAY, graph::dead_code::PASS, graph::common_subexpr::PASS];
/// After these, a graph has no aliases, nothing unused, and one order.
pub const NORMAL_FORM: &[Pass] = &[graph::canonicalize::PASS, graph::dead_code::PASS, graph::topological_sort::PASS];
pub const DEAD_CODE: Pass = graph::dead_code::PASS;

/// The version for Relay of the pass that a call names.
pub fn lookup_for_relay(path: &str) -> Result<&'static Pass, Refusal> {
    let name = lookup(path.trim_start_matches("tvm.").trim_start_matches("relay."))?.name;
    RELAY.iter().find(|pass| pass.name == name).ok_or_else(|| {
        let known: Vec<&str> = RELAY.iter().map(|pass| pass.name).collect();
        Refusal::misuse(format!("`{name}` is not implemented for Relay, which has {}", known.join(", ")))
    })
}

impl Pass {
    /// Whether it takes each kernel by itself, and leaves Relax functions alone.
    pub fn is_for_kernels(&self) -> bool {
        self.namespace != "relax"
    }

    /// Also tries the result by running it, as is done before an edit is offered.
    pub fn run_gated(&self, module: &Module, call: &Invocation) -> Result<Module, Refusal> {
        let changed = self.run(module, call)?;
        gate::pass_keeps_results(module, &changed, self.results)?;
        Ok(changed)
    }

    /// Functions that it leaves alone are returned as the same nodes.
    pub fn run(&self, module: &Module, call: &Invocation) -> Result<Module, Refusal> {
        let changed = (self.transform)(module, call)?;

        // TVM's versions of these two do not look at what a function returns.
        let keeps_returns = [graph::bind_sizes::PASS.name, graph::remove_purity::PASS.name].contains(&self.name);
        graph::finish(module, &if keeps_returns { changed } else { changed.map_relax(graph::settle::corrected_return) })
    }
}

/// An argument that is `True` or `False`, and by default the latter.
fn flag(given: Option<&Datum>, name: &str) -> Result<bool, Refusal> {
    match given {
        None => Ok(false),
        Some(Datum::Attr(value)) if let Some(value) = value.as_int() => Ok(value != 0),
        _ => Err(Refusal::misuse(format!("`{name}` is `True` or `False`"))),
    }
}

/// The pass that a call such as `relax.transform.LambdaLift()` names.
pub fn lookup(path: &str) -> Result<&'static Pass, Refusal> {
    let mut parts = path.rsplit('.').filter(|part| !matches!(*part, "tvm" | "transform"));
    let (name, namespace) = (parts.next().unwrap_or(""), parts.next());
    ALL.iter()
        .find(|pass| pass.name == name && namespace.is_none_or(|namespace| namespace == pass.namespace))
        .ok_or_else(|| {
            let hint = nearest(name, ALL.iter().map(|pass| pass.name))
                .map_or("see `tvmscript list passes`".into(), |guess| format!("did you mean `{guess}`?"));
            Refusal::misuse(format!("the pass `{path}` is unknown or not implemented; {hint}"))
        })
}
