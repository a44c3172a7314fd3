//! Elements of a scratch buffer that are read before anything is written to them.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::proof::{Facts, Parameters, about};
use super::{Fault, Witness};
use crate::arith::{Bounds, Intervals};
use crate::diagnostic::Rule;
use crate::ir::gpu::StorageScope;
use crate::ir::tir::{LoopKind, Stmt, StmtKind};
use crate::ir::walk::used_vars;
use crate::ir::{BinOp, Buffer, Origin, PrimExpr, equal};
use crate::kernel::accesses::Access;
use crate::kernel::context::Frame;
use crate::kernel::visit::Touch;
use crate::kernel::{Model, flow};

/// A buffer with more accesses is only checked at the first iteration of each read.
const FEW: usize = 8;
/// The pairs of a read and a write that are looked at for one buffer.
const MOST_PAIRS: usize = 1 << 10;

/// What a glance at an access shows.
struct Glance {
    indices: Vec<PrimExpr>,
    is_write: bool,
    origin: Origin,
    bounds: Option<Vec<Bounds>>,
    frames: usize,
    loops: usize,
    is_guarded: bool,
    /// How often it runs, at most.
    count: i64,
}

/// The accesses to each allocated buffer, in the order of the text. They clear most reads before the model is asked.
#[derive(Default)]
pub struct Scratch(IndexMap<Buffer, Vec<Glance>, FxBuildHasher>);

impl Scratch {
    pub fn allocate(&mut self, buffer: &Buffer) {
        self.0.entry(buffer.clone()).or_default();
    }

    pub fn note(&mut self, access: &Touch, frames: &[Frame], intervals: &Intervals) {
        let Some(glances) = self.0.get_mut(access.buffer).filter(|glances| glances.len() <= MOST_PAIRS) else { return };
        let extents = || {
            frames
                .iter()
                .filter_map(|frame| if let Frame::Loop(_, range, _) = frame { Some(&range.extent) } else { None })
        };
        let most = |extent| intervals.of(extent).map_or(i64::MAX, |(_, most)| most);
        glances.push(Glance {
            indices: access.indices.to_vec(),
            is_write: access.is_write,
            origin: access.origin,
            bounds: access.indices.iter().map(|index| intervals.of(index)).collect(),
            frames: frames.len(),
            loops: extents().count(),
            is_guarded: frames
                .iter()
                .any(|frame| matches!(frame, Frame::Guard(_) | Frame::While | Frame::MayBeSkipped)),
            count: extents().map(most).fold(1, i64::saturating_mul),
        });
    }

    pub fn check(&self, model: &Model, parameters: &Parameters) -> Vec<Fault> {
        self.0
            .iter()
            .filter_map(|(buffer, glances)| first_fault(model, parameters, buffer, &suspects(glances)))
            .collect()
    }
}

/// Where the reads are that no earlier write seems to cover.
fn suspects(glances: &[Glance]) -> Vec<Origin> {
    let writes = glances.iter().filter(|glance| glance.is_write).count();
    if writes * (glances.len() - writes) > MOST_PAIRS || glances.len() > MOST_PAIRS {
        return Vec::new();
    }
    let is_suspect = |(position, read): &(usize, &Glance)| {
        let seems_filled = |write: &Glance| write.is_write && seems_to_fill(write, read, glances.len() <= FEW);
        !read.is_write && !glances[..*position].iter().any(seems_filled)
    };
    glances.iter().enumerate().filter(is_suspect).map(|(_, read)| read.origin).collect()
}

/// A quick guess that an earlier write covers a read. It errs only towards silence.
fn seems_to_fill(write: &Glance, read: &Glance, is_few: bool) -> bool {
    // Small loops are cheap to decide exactly, and tiled ones are not.
    const SMALL: i64 = 1 << 10;
    const SHALLOW: usize = 6;
    let is_same_iteration =
        !write.is_guarded && write.frames == read.frames && equal::same(&write.indices, &read.indices);
    let is_inside = write.bounds.as_ref().zip(read.bounds.as_ref()).is_some_and(|(written, wanted)| {
        written.iter().zip(wanted).all(|(own, wanted)| own.0 <= wanted.0 && wanted.1 <= own.1)
    });
    write.loops.max(read.loops) > SHALLOW
        || is_same_iteration && !is_few
        || is_inside && (write.count > SMALL || !is_few)
}

fn first_fault(model: &Model, parameters: &Parameters, buffer: &Buffer, suspects: &[Origin]) -> Option<Fault> {
    if suspects.is_empty() || model.memory().is_aliased(buffer) {
        return None;
    }
    let accesses = model.accesses();
    let all: Vec<&Access> = accesses.to(&model.memory().storage(buffer)).collect();
    let writes: Vec<&Access> = all.iter().copied().filter(|access| access.is_write).collect();
    let mut reads = all.iter().filter(|access| !access.is_write && suspects.contains(&access.origin));
    reads.find_map(|read| {
        if may_be_discarded(read, &writes) || flow::coverage(accesses, read, 0).is_proved() {
            return None;
        }
        let witness = unwritten_iteration(read, &writes, parameters, all.len() <= FEW)?;
        let name = match &read.element[..] {
            _ if buffer.is_scalar => buffer.name.to_string(),
            [] => format!("{}[()]", buffer.name),
            indices => format!("{}[{}]", buffer.name, witness.spelt(indices)),
        };
        let message = format!("`{name}` is read before anything is written to it");
        let fault = Fault::witnessed(Rule::Uninitialised, read.origin, about(&witness, &read.element), message);
        Some(Fault { witness, ..fault })
    })
}

/// GPU threads past the end of the data often compute with whatever they find, and then drop the result. The
/// simulation follows such a value to its use.
fn may_be_discarded(read: &Access, writes: &[&Access]) -> bool {
    let frames = read.context.frames(0);
    let is_in_threads = frames.iter().any(|frame| matches!(frame, Frame::Loop(_, _, LoopKind::Thread(_))));
    let is_scheduled = read.context.blocks(0).filter_map(Stmt::as_block).any(|block| !block.axes.is_empty());
    let is_result = matches!(&read.stmt.kind, StmtKind::Store { buffer, .. } if buffer.storage_scope() == Some(StorageScope::Global));
    let is_unstarted_sum = writes.first().is_some_and(|first| first.stmt.is(&read.stmt));
    is_in_threads && !is_scheduled && !is_result && !is_unstarted_sum
}

/// An iteration in which no write has reached what is read, if there is one for every choice of the sizes.
fn unwritten_iteration(read: &Access, writes: &[&Access], parameters: &Parameters, is_few: bool) -> Option<Witness> {
    let facts = Facts::of_context(&read.context, parameters)?;
    let mut sizes = facts.parameters(&read.element)?;
    for write in writes {
        // What the data decides of a write only makes it the likelier to precede.
        let terms = [write.element.clone(), write.context.conditions(0)].concat();
        if terms.iter().any(PrimExpr::has_unknown_part) {
            return None;
        }
        let own = used_vars(&terms).into_iter().filter(|var| parameters.declared.contains(var) && !sizes.contains(var));
        sizes.extend(own.collect::<Vec<_>>());
    }
    let is_unwritten = |witness: &Witness| {
        read.element.iter().all(|index| witness.value(index).is_some())
            && !writes.iter().any(|write| flow::may_precede(write, read, &witness.substitution()))
    };
    let found = |sample: &Witness| candidates(&facts, &read.element, sample, is_few).find(is_unwritten);
    let samples = Facts::samples(&sizes);
    let witness = found(&samples[0])?;
    Some(witness).filter(|_| samples[1..].iter().all(|sample| found(sample).is_some() || facts.is_unreachable(sample)))
}

/// Iterations at which a read is likely to go wrong: the first, and for few accesses those near the ends of each
/// loop and index.
fn candidates<'a>(
    facts: &'a Facts,
    indices: &'a [PrimExpr],
    sample: &'a Witness,
    is_few: bool,
) -> impl Iterator<Item = Witness> + 'a {
    const STEPS: i64 = 3;
    let first = facts.find(&[], sample);
    let ends = facts.sweep.loops.iter().flat_map(|(var, range)| {
        (0..STEPS)
            .flat_map(move |step| [range.min.clone() + (step + 1), range.end() - (step + 1)])
            .map(move |value| vec![PrimExpr::binary(BinOp::Eq, var, value)])
    });
    let last = facts.sweep.loops.iter().map(|(var, range)| PrimExpr::binary(BinOp::Eq, var, range.end() - 1)).collect();
    let start = first.clone();
    let further = indices.iter().flat_map(move |index| {
        let from = start.as_ref().and_then(|first| first.value(index));
        from.into_iter().flat_map(move |from| {
            (1..=2 * STEPS).map(move |step| vec![PrimExpr::binary(BinOp::Eq, index, from + step)])
        })
    });
    let others = [last].into_iter().chain(ends.filter(move |_| is_few)).chain(further.filter(move |_| is_few));
    first.into_iter().chain(others.filter_map(|wanted: Vec<PrimExpr>| facts.find(&wanted, sample)))
}
