//! Runs a few blocks of each launch, to meet the faults that the static model cannot decide.
//!
//! Nobody has given inputs, and a kernel may count on what its callers promise of theirs. So only a [slice] runs, in
//! which nothing that such a promise could decide has a say. A fault of the slice is then one of the kernel.

mod slice;
mod trust;

use std::sync::Arc;

use self::slice::Slice;
use super::Fault;
use super::proof::is_ceiling;
use crate::diagnostic::Rule;
use crate::interp::{self, Budget, Draw, FaultKind, Mode, Threads, Values};
use crate::ir::tir::{Param, PrimFunc, Stmt, StmtKind};
use crate::ir::walk::any_prim;
use crate::ir::{Definition, Module, Origin, PrimExpr};
use crate::kernel::Model;
use crate::kernel::launch::{self, Extents, WARP_SIZE};
use crate::tensor::{Scalar, Tensor, element_count};

/// Of one kernel. Any later one is not simulated.
const MOST_LAUNCHES: usize = 8;
/// The statements of a slice, times the iterations of all its threads.
const WORK: u64 = 2_000_000;
/// Of all the buffers. Memory that is never touched costs nothing.
const MOST_ELEMENTS: usize = 1 << 26;
/// How many elements of an input are drawn. A prime, so that its rows seldom repeat each other.
const PATTERN: usize = 4099;

/// Of the floats among the inputs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Signs {
    Mixed,
    Positive,
}

pub fn check(kernel: &Arc<PrimFunc>) -> Vec<Fault> {
    let model = Model::with_thread_loops(kernel);
    let launches = launch::launches(&model.function).into_iter().filter(|launch| is_written_by_hand(launch));
    launches.take(MOST_LAUNCHES).filter_map(|launch| first_fault(&model, launch)).collect()
}

/// What schedules make stands in blocks, and the static model judges those.
fn is_written_by_hand(stmt: &Stmt) -> bool {
    match &stmt.kind {
        StmtKind::Store { .. } | StmtKind::Eval(_) => true,
        StmtKind::Block(block) if !block.axes.is_empty() => false,
        _ => stmt.children().any(is_written_by_hand),
    }
}

fn first_fault(model: &Model, launch: &Stmt) -> Option<Fault> {
    let slice = Slice::of(model, launch)?;
    let function = Definition::Prim(slice.function.clone());
    let names = interp::symbolic_sizes(&function).ok()?;
    let extents = Extents::of(launch);
    // Whoever rounds a size up does not count on its being a multiple of the tile.
    let is_rounded_up = |name: &str| {
        let mut sizes = slice.sizes.iter().filter(|size| size.name == name);
        sizes.any(|size| extents.0.iter().any(|extent| is_ceiling(&extent.value, size)))
    };
    let with_sizes = |size: i64| {
        let sizes = names.iter().map(|name| (name.clone(), if is_rounded_up(name) { size - 7 } else { size }));
        let draw = Draw { sizes: sizes.collect(), values: Values::Varied, most_elements: Some(PATTERN), seed: 0 };
        // Tests of a sign go one way in some threads with mixed inputs, and the other way in all with positive ones.
        let signs = if slice.tests_floats { &[Signs::Mixed, Signs::Positive][..] } else { &[Signs::Mixed] };
        signs.iter().find_map(|signs| as_warning(&slice, &run(&slice, &draw, *signs)?))
    };
    let found = with_sizes(256)?;
    if slice.sizes.is_empty() {
        return Some(found);
    }
    // A kernel may be meant for some sizes only.
    with_sizes(2048).filter(|again| again.origin == found.origin)?;
    let sizes: Vec<String> = slice.sizes.iter().map(|size| size.name.to_string()).collect();
    Some(Fault {
        message: format!("{}, at both sizes of {} that were tried", found.message, sizes.join(", ")),
        ..found
    })
}

/// The fault in the program that ends a run, if one does.
fn run(slice: &Slice, draw: &Draw, signs: Signs) -> Option<interp::Fault> {
    let module = Module::default();
    let function = Definition::Prim(slice.function.clone());
    let mut budget = Budget { elements: MOST_ELEMENTS, ..Budget::DEFAULT };
    let mut inputs = interp::draw_inputs(&module, &function, draw, &budget).ok()?.tensors;
    let mut elements = 0usize;
    for (param, input) in slice.function.params.iter().zip(&mut inputs) {
        if signs == Signs::Positive && input.dtype.is_float() {
            let words = input.elements().map(|value| Scalar::Float(value.as_float().abs()));
            *input = Tensor::new(input.dtype, input.shape.clone(), words.collect::<Vec<_>>());
        }
        if matches!(param, Param::Buffer { buffer, .. } if slice.written.contains(buffer)) {
            elements =
                Some(elements.saturating_add(element_count(&input.shape))).filter(|all| *all <= MOST_ELEMENTS)?;
            pad_with_zeros(input);
        }
    }
    let steps = WORK / slice.statements.max(1);
    // Setting elements aside takes steps too.
    budget.steps = steps + elements as u64 / 16;
    budget.turns = steps;
    let mode = Mode { threads: Threads::FewBlocks, repeats_inputs: true, ..Mode::default() };
    interp::run_as(&module, &function, inputs, &budget, mode).err().filter(interp::Fault::is_in_program)
}

/// An input that is written cannot repeat.
fn pad_with_zeros(input: &mut Tensor) {
    let mut bytes = vec![0; element_count(&input.shape) * input.dtype.bytes()];
    bytes[..input.bytes.len()].copy_from_slice(&input.bytes);
    input.bytes = bytes;
}

fn as_warning(slice: &Slice, stopped: &interp::Fault) -> Option<Fault> {
    let other = stopped.other_place().map_or(Origin::none(), |(origin, _)| origin);
    let warning = |rule, origin| Fault::new(rule, origin, stopped.to_string());
    match &stopped.kind {
        FaultKind::Race(_) => Some(warning(Rule::Race, stopped.origin).beside(other, "the other access")),
        FaultKind::Unset(_) if other.is_written() => {
            Some(warning(Rule::Uninitialised, other).beside(stopped.origin, "the value is used here"))
        }
        FaultKind::DivergentBarrier { waiting, missing } => {
            let splits_a_warp = *waiting as i64 / WARP_SIZE == *missing as i64 / WARP_SIZE;
            let is_written = slice.written_barriers.contains(&stopped.origin);
            if !is_written || !splits_a_warp && slice.waits_either_way.contains(&other) {
                return None;
            }
            Some(warning(Rule::DivergentBarrier, stopped.origin).beside(other, "the threads part here"))
        }
        FaultKind::ReadOutOfBounds(element) | FaultKind::WriteOutOfBounds(element) => {
            // A view often states less than the memory behind it holds, and a vector may run on into the next row.
            let is_vector = |part: &PrimExpr| part.as_ramp().is_some();
            let is_judged = element.buffer.data.is_none() && !any_prim(&slice.function.body, is_vector);
            Some(warning(Rule::OutOfBounds, stopped.origin)).filter(|_| is_judged && slice.sizes.is_empty())
        }
        _ => None,
    }
}
