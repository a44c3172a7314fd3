//! Whole-module transformations, under TVM's names. To add one, write its file and list it in [`ALL`].

mod bind_sizes;
mod blocks;
mod calls;
mod canonicalize;
mod common_subexpr;
mod conversion;
mod dead_code;
mod decompose;
mod expand_tuples;
mod extract;
mod fold_constant;
mod fusion;
mod inline;
mod lambda_lift;
mod legalize;
mod liberties;
mod loops;
mod normalize;
mod prune;
mod rebind;
mod remove_purity;
mod selection;
mod settle;
mod to_dataflow;
mod to_non_dataflow;
mod topological_sort;
mod unused_outputs;
mod unused_parameters;

pub use dead_code::eliminate as without_dead_code;
pub use fold_constant::{constant_value, left_unfolded};
pub use loops::simplify_one::{Nearness, simplify_at};
use rustc_hash::FxHashMap;
pub use selection::{LOCAL, Local, Selection};

use crate::ir::invocation::{Datum, Invocation};
use crate::ir::relax::Function;
use crate::ir::{Attr, Definition, Module, Origin};
use crate::text::nearest;
use crate::validate::Refusal;

pub struct Pass {
    /// The TVM namespace that it is in.
    pub namespace: &'static str,
    pub name: &'static str,
    pub doc: &'static str,
    transform: fn(&Module, &Invocation) -> Result<Module, Refusal>,
    /// What it would do to this function of the module, if anything. Much cheaper than running it.
    pub offer: fn(&Module, &Definition) -> Option<String>,
}

pub const ALL: &[Pass] = &[
    fold_constant::PASS,
    lambda_lift::PASS,
    dead_code::PASS,
    canonicalize::PASS,
    common_subexpr::PASS,
    normalize::PASS,
    inline::PASS,
    unused_parameters::PASS,
    unused_outputs::PASS,
    expand_tuples::PASS,
    decompose::PASS,
    conversion::layout::PASS,
    conversion::precision::PASS,
    legalize::PASS,
    fusion::annotate::PASS,
    fusion::fuse_ops::PASS,
    fusion::fuse_tir::PASS,
    to_dataflow::PASS,
    to_non_dataflow::PASS,
    topological_sort::PASS,
    remove_purity::PASS,
    bind_sizes::PASS,
    loops::simplify::PASS,
    loops::remove_no_op::PASS,
    loops::unroll::PASS,
    loops::vectorize::PASS,
    loops::lower_init::PASS,
    loops::plan_allocations::PASS,
    loops::to_opaque::PASS,
    loops::compact::PASS,
    loops::lower_opaque::PASS,
    loops::flatten::PASS,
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
pub const RELAY: &[Pass] = &[fold_constant::RELAY, dead_code::PASS, common_subexpr::PASS];
/// After these, a graph has no aliases, nothing unused, and one order.
pub const NORMAL_FORM: &[Pass] = &[canonicalize::PASS, dead_code::PASS, topological_sort::PASS];
pub const DEAD_CODE: Pass = dead_code::PASS;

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

    /// Functions that it leaves alone are returned as the same nodes.
    pub fn run(&self, module: &Module, call: &Invocation) -> Result<Module, Refusal> {
        let changed = (self.transform)(module, call)?;
        // TVM's versions of these two do not look at what a function returns.
        let keeps_returns = [bind_sizes::PASS.name, remove_purity::PASS.name].contains(&self.name);
        finish(module, &if keeps_returns { changed } else { changed.map_relax(settle::corrected_return) })
    }
}

/// Settles the Relax functions that a transformation has changed.
fn finish(old: &Module, new: &Module) -> Result<Module, Refusal> {
    let before: FxHashMap<_, &Function> =
        calls::relax_functions(old).map(|function| (&function.name, function)).collect();
    each_function(new, |function| match before.get(&function.name) {
        Some(old) if std::ptr::eq(*old, function) => Ok(None),
        old => settle::settle(function, old.copied()),
    })
}

/// Replaces the Relax functions for which `change` has a result, or stops at the first refusal.
fn each_function(
    module: &Module,
    mut change: impl FnMut(&Function) -> Result<Option<Function>, Refusal>,
) -> Result<Module, Refusal> {
    let mut refusal = None;
    let changed = module.map_relax(|function| {
        refusal.is_none().then(|| change(function))?.map_err(|refused| refusal = Some(refused)).ok()?
    });
    refusal.map_or(Ok(changed), Err)
}

/// An argument that is `True` or `False`, and by default the latter.
fn flag(given: Option<&Datum>, name: &str) -> Result<bool, Refusal> {
    match given {
        None => Ok(false),
        Some(Datum::Attr(value)) if let Some(value) = value.as_int() => Ok(value != 0),
        _ => Err(Refusal::misuse(format!("`{name}` is `True` or `False`"))),
    }
}

/// An argument that names a function of the module.
fn function_name<'a>(module: &Module, given: Option<&'a Datum>) -> Result<Option<&'a str>, Refusal> {
    match given {
        None => Ok(None),
        Some(Datum::Attr(Attr::Str(name))) if module.get(name).is_some() => Ok(Some(name)),
        Some(Datum::Attr(Attr::Str(name))) => {
            Err(Refusal::illegal(Origin::none(), format!("the module has no function `{name}`")))
        }
        _ => Err(Refusal::misuse("a function is named by a string")),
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

/// `a`, `a and b`, or `a, b and 3 more`.
fn listed(names: &[impl AsRef<str>]) -> String {
    match names {
        [] => String::new(),
        [only] => only.as_ref().into(),
        [first, second] => format!("{} and {}", first.as_ref(), second.as_ref()),
        [first, second, rest @ ..] => format!("{}, {} and {} more", first.as_ref(), second.as_ref(), rest.len()),
    }
}
