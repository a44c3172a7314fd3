//! The passes over the loops, blocks and buffers of kernels.

pub mod compact;
mod edit;
mod expression;
mod facts;
pub mod flatten;
mod lanes;
mod literals;
pub mod lower_init;
pub mod lower_opaque;
pub mod plan_allocations;
pub mod real_sizes;
pub mod remove_no_op;
pub mod simplify;
pub mod simplify_one;
pub mod to_opaque;
pub mod unroll;
pub mod vectorize;

use crate::ir::invocation::Invocation;
use crate::ir::tir::{Block, Body, PrimFunc, Stmt};
use crate::ir::walk::Node;
use crate::ir::{Definition, Module, names};
use crate::kernel::{Model, implicit, launch, regions, threads};
use crate::validate::{self, Dissolves, Refusal};

/// A kernel's new body, if it changes.
type Rewritten = Result<Option<Body>, Refusal>;

/// Rewrites every kernel, or stops at the first refusal. `rewrite` sees all the regions of all the blocks.
fn each_kernel(
    module: &Module,
    dissolves: Dissolves,
    rewrite: impl Fn(&Model) -> Rewritten,
) -> Result<Module, Refusal> {
    let changed = |definition: &Definition| {
        let Definition::Prim(written) = definition else { return Ok(definition.clone()) };
        let kernel = Model::new(regions::complete(written));
        let Some(body) = rewrite(&kernel)? else { return Ok(definition.clone()) };
        let old = &*kernel.function;
        let new = PrimFunc { body: body.rewritten(&mut literals::Folder), ..old.clone() };
        let new = names::disambiguated(new).map_err(|code| edit::unfollowed(&code, old.origin))?;
        validate::keeps_annotations(old, &new, dissolves)?;
        validate::stays_well_formed(old, &new)?;
        Ok(Definition::Prim(implicit::hide_regions(&new, implicit::states_regions(written)).into()))
    };
    Ok(module.with_functions(module.functions.iter().map(changed).collect::<Result<_, _>>()?))
}

/// Runs a step of the lowering of blocks, on the kernels that it applies to.
fn lowering(module: &Module, step: impl FnOnce(&Module) -> Result<Module, Refusal>) -> Result<Module, Refusal> {
    except(module, |kernel| own_pipeline(kernel).or_else(|| reduces_across_threads(kernel)), step)
}

/// Leaves alone the kernels that have an exemption. If all have one, it is refused.
fn except(
    module: &Module,
    exemption: impl Fn(&PrimFunc) -> Option<Refusal>,
    step: impl FnOnce(&Module) -> Result<Module, Refusal>,
) -> Result<Module, Refusal> {
    let exemption =
        |function: &Definition| if let Definition::Prim(kernel) = function { exemption(kernel) } else { None };
    let others: Vec<Definition> = module.functions.iter().filter(|own| exemption(own).is_none()).cloned().collect();
    if let Some(refusal) = module.functions.iter().find_map(exemption)
        && !others.iter().any(|function| matches!(function, Definition::Prim(_)))
    {
        return Err(refusal);
    }
    let mut lowered = step(&module.with_functions(others))?.functions.into_iter();
    let next =
        |function: &Definition| if exemption(function).is_some() { Some(function.clone()) } else { lowered.next() };
    Ok(module.with_functions(module.functions.iter().filter_map(next).collect()))
}

fn own_pipeline(kernel: &PrimFunc) -> Option<Refusal> {
    let message = "this kernel is TIRx, which has a pipeline of its own, and this pass is not part of that";
    launch::has_tirx(kernel).then(|| Refusal::not_applicable(kernel.origin, message))
}

/// TVM lowers such a block by a pass that is not here, and without its `T.init` the threads would race.
fn reduces_across_threads(kernel: &PrimFunc) -> Option<Refusal> {
    let block = threads::reduction_across_threads(&kernel.body)?;
    Some(Refusal::not_applicable(
        block.origin,
        "this block reduces across threads, and lowering that is not implemented",
    ))
}

/// The same as [`each_kernel`], for a pass that takes no arguments.
fn plain(module: &Module, call: &Invocation, rewrite: fn(&Model) -> Rewritten) -> Result<Module, Refusal> {
    call.bind([]).map_err(Refusal::misuse)?;
    each_kernel(module, Dissolves::Nothing, rewrite)
}

fn offer(function: &Definition, title: &str, applies: impl FnOnce(&Model) -> bool) -> Option<String> {
    matches!(function, Definition::Prim(kernel) if applies(&Model::new(kernel.clone()))).then(|| title.into())
}

/// Whether a rewrite changes the kernel. One that is too long to try while actions are listed is taken to change.
fn would_change(kernel: &Model, rewrite: impl FnOnce(&Model) -> Rewritten) -> bool {
    const MOST_STATEMENTS: usize = 100;
    let mut count = 0;
    let is_long = has(&kernel.function.body, |_| {
        count += 1;
        count > MOST_STATEMENTS
    });
    is_long || matches!(rewrite(kernel), Ok(Some(_)))
}

fn has(body: &[Stmt], mut test: impl FnMut(&Stmt) -> bool) -> bool {
    body.iter().any(|stmt| stmt.any(&mut test))
}

fn has_block(body: &[Stmt], test: impl Fn(&Block) -> bool) -> bool {
    has(body, |stmt| stmt.as_block().is_some_and(&test))
}

/// Refuses if some block passes the test. `problem` says what such a block has, and what must be done about it.
fn forbid_blocks(body: &[Stmt], test: impl Fn(&Block) -> bool, problem: &str) -> Result<(), Refusal> {
    let mut refusal = None;
    has(body, |stmt| {
        refusal = stmt.as_block().filter(|block| test(block)).map(|block| {
            let name = if block.name.is_empty() { "this block".into() } else { format!("block `{}`", block.name) };
            Refusal::not_applicable(stmt.origin, format!("{name} {problem}"))
        });
        refusal.is_some()
    });
    refusal.map_or(Ok(()), Err)
}

fn require_no_init(kernel: &Model) -> Result<(), Refusal> {
    forbid_blocks(
        &kernel.function.body,
        |block| block.init.is_some(),
        "has a `T.init`, so LowerInitBlock must come first",
    )
}

fn require_no_axes(kernel: &Model) -> Result<(), Refusal> {
    require_no_init(kernel)?;
    forbid_blocks(
        &kernel.function.body,
        |block| !block.axes.is_empty(),
        "has axes, so ConvertBlocksToOpaque must come first",
    )
}

fn require_no_matches(kernel: &Model) -> Result<(), Refusal> {
    let problem = "has a `T.match_buffer`, so LowerMatchBuffer must come first, and that is not implemented";
    forbid_blocks(&kernel.function.body, |block| !block.matches.is_empty(), problem)
}
