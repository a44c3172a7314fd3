//! Schedule primitives, under TVM's names. To add one, write its file and list it in [`PRIMITIVES`].

mod args;
mod blocks;
mod build;
mod handles;
mod index_map;
mod legality;
mod loops;
pub mod menu;
mod patch;
mod path;
mod queries;
mod sampling;
mod scope;
mod trace;
mod trace_json;
mod tvm_rules;

use std::sync::Arc;

use args::Args;
use handles::Handle;
use legality::Open;
pub use legality::{Assume, Checks, Note};
use menu::{Cursor, Offer};
pub use path::Path;
use rustc_hash::FxHashMap;
pub use trace::Trace;
pub use trace_json::script_of_json;

use crate::arith::present_value;
use crate::ir::invocation::{Datum, Invocation};
use crate::ir::tir::{AxisKind, PrimFunc, Stmt};
use crate::ir::{Definition, Module};
use crate::kernel::{Model, flow, implicit, regions};
use crate::text::nearest;
use crate::validate::{self, Code, Dissolves, Refusal};

type Outcome<T = Datum> = Result<T, Refusal>;

pub struct Primitive {
    pub name: &'static str,
    pub doc: &'static str,
    /// Those of TVM's method. One that starts with `*` takes all positional arguments.
    pub params: &'static [&'static str],
    apply: fn(&mut Schedule, &Args) -> Outcome,
    /// The steps worth suggesting at a cursor. They may still be illegal.
    offers: fn(&Cursor) -> Vec<Offer>,
}

/// In the order of the menu.
pub const PRIMITIVES: &[Primitive] = &[
    loops::reorder::PRIMITIVE,
    loops::split::PRIMITIVE,
    loops::tile::PRIMITIVE,
    loops::fuse::PRIMITIVE,
    loops::parallel::PRIMITIVE,
    loops::vectorize::PRIMITIVE,
    loops::unroll::PRIMITIVE,
    loops::bind::PRIMITIVE,
    blocks::compute_inline::PRIMITIVE,
    blocks::reverse_compute_inline::PRIMITIVE,
    blocks::compute_at::PRIMITIVE,
    blocks::reverse_compute_at::PRIMITIVE,
    blocks::cache_read::PRIMITIVE,
    blocks::cache_write::PRIMITIVE,
    blocks::decompose_reduction::PRIMITIVE,
    blocks::rfactor::PRIMITIVE,
    loops::merge::PRIMITIVE,
    blocks::blockize::PRIMITIVE,
    blocks::set_scope::PRIMITIVE,
    blocks::reindex::PRIMITIVE,
    blocks::storage_align::PRIMITIVE,
    blocks::transform_layout::PRIMITIVE,
    blocks::pad_einsum::PRIMITIVE,
    blocks::transform_block_layout::PRIMITIVE,
    blocks::reorder_block_iter_var::PRIMITIVE,
    loops::loop_partition::PRIMITIVE,
    loops::add_unit_loop::PRIMITIVE,
    loops::unannotate::PRIMITIVE,
    loops::annotate::PRIMITIVE,
];

/// The calls of a script that change nothing.
pub fn queries() -> impl Iterator<Item = &'static Primitive> {
    queries::ALL.iter().chain(sampling::ALL)
}

fn lookup(name: &str) -> Outcome<&'static Primitive> {
    let all = || PRIMITIVES.iter().chain(queries());
    all().find(|known| known.name == name).ok_or_else(|| {
        let hint = nearest(name, all().map(|known| known.name))
            .map_or("see `tvmscript list primitives`".into(), |guess| format!("did you mean `{guess}`?"));
        Refusal::misuse(format!("the primitive `{name}` is unknown or not implemented; {hint}"))
    })
}

/// A function that steps have looked at, with the regions of all its blocks filled in.
#[derive(Clone)]
struct Kernel {
    current: Arc<Model>,
    initial: Arc<Model>,
    /// Whether its author writes out every block's regions.
    states_regions: bool,
}

/// A module, as a series of steps changes it.
#[derive(Clone)]
pub struct Schedule {
    module: Module,
    /// By their positions in the module.
    kernels: FxHashMap<usize, Kernel>,
    working_on: Option<usize>,
    handles: Vec<Handle>,
    trace: Trace,
    random: sampling::Random,
    assumed: Assume,
    notes: Vec<Note>,
    checks: Checks,
    /// What the model has left open of the step at hand.
    open: Open,
}

impl Schedule {
    pub fn new(module: Module) -> Schedule {
        Schedule {
            module,
            kernels: FxHashMap::default(),
            working_on: None,
            handles: Vec::new(),
            trace: Trace::default(),
            random: sampling::Random::default(),
            assumed: Assume::Nothing,
            notes: Vec::new(),
            checks: Checks::Model,
            open: Open::default(),
        }
    }

    /// A schedule that also takes the steps whose legality depends on what the model cannot tell.
    pub fn assuming(self, assumed: Assume) -> Schedule {
        Schedule { assumed, ..self }
    }

    pub fn checking(self, checks: Checks) -> Schedule {
        Schedule { checks, ..self }
    }

    /// What the steps so far have assumed or trusted.
    pub fn notes(&self) -> &[Note] {
        &self.notes
    }

    pub fn module(&self) -> &Module {
        &self.module
    }

    /// How a primitive's result here may differ from TVM's, although it computes the same.
    pub fn liberty(&self, primitive: &str) -> Option<&'static str> {
        let is_guarded = |stmt: &Stmt| stmt.as_block().is_some_and(|block| block.predicate.is_some());
        let mut holds_guarded = |stmt: &Stmt| {
            stmt.as_block().is_some_and(|block| {
                !block.axes.is_empty() && block.body.iter().any(|inner| inner.any(&mut |own| is_guarded(own)))
            })
        };
        let mut may_reduce_nothing = |stmt: &Stmt| {
            let mut axes = stmt.as_block().into_iter().flat_map(|block| &block.axes);
            axes.any(|axis| axis.kind == AxisKind::Reduce && present_value(&axis.domain.extent).is_none())
        };
        let bodies = self.module.functions.iter().flat_map(|function| match function {
            Definition::Prim(kernel) => &kernel.body[..],
            _ => &[],
        });
        if primitive.starts_with("cache_") && bodies.clone().any(|stmt| stmt.any(&mut holds_guarded)) {
            return Some("the `T.where` of an inner block does not narrow the cache");
        }
        let adds_guard = matches!(primitive, "cache_write" | "decompose_reduction" | "rfactor");
        (adds_guard && bodies.clone().any(|stmt| stmt.any(&mut may_reduce_nothing)))
            .then_some("it guards a reduction that may have no steps")
    }

    pub fn into_module(self) -> Module {
        self.module
    }

    /// The calls so far, with the decisions that sampling took.
    pub fn trace(&self) -> &Trace {
        &self.trace
    }

    /// Carries out a primitive or a query. After a refusal the schedule is as it was.
    pub fn call(&mut self, call: &Invocation) -> Outcome {
        let kernels = self.kernels.clone();
        let handles = self.handles.len();
        let steps = self.trace.0.len();
        let notes = self.notes.len();
        let result = self.perform(call);
        let result = self.settle(result, &kernels);
        if result.is_err() {
            self.kernels = kernels;
            self.handles.truncate(handles);
            self.trace.0.truncate(steps);
            self.notes.truncate(notes);
            return result;
        }
        for (position, kernel) in &self.kernels {
            let before = kernels.get(position).map_or(&kernel.initial, |old| &old.current);
            if !Arc::ptr_eq(before, &kernel.current) {
                let shown = implicit::hide_regions(&kernel.current.function, kernel.states_regions);
                self.module.functions[*position] = Definition::Prim(shown.into());
            }
        }
        result
    }

    /// Like [`call`](Self::call), but it neither updates the module nor undoes half a step.
    fn perform(&mut self, call: &Invocation) -> Outcome {
        let primitive = lookup(&call.name)?;
        let args = self.with_names_resolved(Args::bind(primitive, call)?)?;
        let (steps, resolved) = (self.trace.0.len(), self.with_samples_resolved(&args));
        let result = (primitive.apply)(self, &resolved)?;
        // A step that is made of others, or that takes a decision, has recorded itself.
        if self.trace.0.len() == steps && !queries::UNRECORDED.contains(&primitive.name) {
            self.record(args, &result);
        }
        Ok(result)
    }

    /// Performs a call with positional arguments.
    fn step<const N: usize>(&mut self, name: &str, arguments: [Datum; N]) -> Outcome {
        self.perform(&Invocation { name: name.into(), positional: arguments.into(), keywords: Vec::new() })
    }

    /// The function at a position in the module, as steps see it.
    pub fn kernel(&mut self, position: usize) -> Option<Arc<Model>> {
        let Definition::Prim(written) = self.module.functions.get(position)? else { return None };
        let kernel = self.kernels.entry(position).or_insert_with(|| {
            let initial = Arc::new(Model::new(regions::complete(written)));
            let states_regions = implicit::states_regions(written);
            Kernel { current: initial.clone(), initial, states_regions }
        });
        Some(kernel.current.clone())
    }

    /// Makes `new` the function that the path was found in, if it passes the checks that hold for every step.
    fn commit(&mut self, path: &Path, new: PrimFunc) -> Outcome<()> {
        self.commit_dissolving(path, new, Dissolves::Nothing)
    }

    fn commit_dissolving(&mut self, path: &Path, new: PrimFunc, dissolves: Dissolves) -> Outcome<()> {
        let at_step = |refusal: Refusal| match refusal.origin.is_written() {
            true => refusal,
            false => Refusal { origin: path.origin(), ..refusal },
        };
        validate::keeps_annotations(&path.model.function, &new, dissolves).map_err(at_step)?;
        validate::stays_well_formed(&path.model.function, &new).map_err(at_step)?;
        validate::keeps_unknown_code(&*path.model.function, &new).map_err(at_step)?;
        validate::keeps_thread_reductions(&path.model.function, &new).map_err(at_step)?;
        let new = Model::new(new);
        if let Some((vector, buffer)) = flow::scratch_shared_by_lanes(&new)
            && flow::scratch_shared_by_lanes(&path.model).is_none()
        {
            let message = format!(
                "`{}` would be used only inside vectorized {}, where TVM gives all the lanes one copy of it",
                buffer.name,
                path::describe(&vector)
            );
            return Err(at_step(Refusal::new(Code::ChangesResults, vector.origin, message)));
        }
        self.kernels.entry(path.position).and_modify(|kernel| kernel.current = new.into());
        Ok(())
    }
}
