//! How far apart the elements are that a loop touches one after another, and how many it touches in all.

use indexmap::IndexMap;

use super::Model;
use super::accesses::{Access, Evidence};
use super::context::{Context, Frame};
use super::cost::{self, Count};
use super::effects;
use super::footprint::{self, points};
use super::memory::{Storage, element_bits};
use crate::arith::Analyzer;
use crate::ir::gpu::StorageScope;
use crate::ir::substitute::Substitution;
use crate::ir::tir::{LoopKind, Range, Region, Stmt};
use crate::ir::walk::uses_var;
use crate::ir::{Buffer, BufferData, PrimExpr, Var, equal};

/// Where an access starts in its storage, and how many bits the unit of that position has.
pub fn position(model: &Model, access: &Access) -> Option<(PrimExpr, i64)> {
    let buffer = access.buffer.as_ref().filter(|_| access.evidence == Evidence::Seen)?;
    let memory = model.memory();
    if memory.is_told_by_indices(&access.storage) {
        return Some((memory.offset(buffer, &access.element)?, element_bits(buffer)));
    }
    Some((access.element.first()?.clone(), memory.unit(&access.storage)))
}

pub struct Stride {
    /// The variable of the innermost loop that has several iterations, and is not bound to threads.
    pub along: Var,
    pub elements: PrimExpr,
}

/// Absent if it is not the same in every iteration.
pub fn stride(model: &Model, access: &Access) -> Option<Stride> {
    let (position, unit) = position(model, access)?;
    let bits = element_bits(access.buffer.as_ref()?);
    let frames = access.context.frames(0);
    let is_repeated = |frame: &&Frame| match frame {
        Frame::Loop(var, range, kind) => {
            !range.extent.is_one() && !matches!(kind, LoopKind::Thread(_)) && !access.is_lane(var)
        }
        _ => false,
    };
    let depth = frames.iter().rposition(is_repeated)?;
    let Frame::Loop(var, ..) = frames[depth] else { return None };
    if access.context.unknowns(depth).any(|unknown| uses_var(&position, |used| used == unknown)) {
        return None;
    }
    let next = Substitution::of([(var.clone(), PrimExpr::from(var) + step_of(model, var))]).apply(&position);
    let mut analyzer = access.context.sweep(0).without_conditions().analyzer(&Default::default());
    let elements = analyzer.simplify(&(next - &position).floor_div(bits / unit.max(1)));
    let varies = uses_var(&elements, |used| access.context.variables(0).any(|own| own == used));
    if varies || !effects::is_pure(&elements) {
        return None;
    }
    Some(Stride { along: var.clone(), elements })
}

fn step_of(model: &Model, var: &Var) -> PrimExpr {
    let mut step = None;
    let mut is_its_loop = |stmt: &Stmt| {
        let own = stmt.as_loop().filter(|inner| inner.var == *var);
        step = own.and_then(|inner| inner.step.clone());
        own.is_some()
    };
    model.function.body.iter().any(|stmt| stmt.any(&mut is_its_loop));
    step.unwrap_or(PrimExpr::literal(1))
}

/// The bytes of global memory that one run of a loop touches, each counted once.
pub struct WorkingSet {
    pub bytes: Count,
    /// It counts the boxes around the elements, which may have gaps.
    pub is_upper_bound: bool,
}

/// A box around the elements that one access touches in one run of a loop.
struct Part {
    region: Region,
    is_filled: bool,
}

pub fn working_set(model: &Model, stmt: &Stmt) -> Option<WorkingSet> {
    let accesses = model.accesses();
    let outside = accesses.outside(stmt);
    let mut analyzer = outside.analyzer();
    let mut parts: IndexMap<&Storage, Vec<Part>> = IndexMap::new();
    for access in accesses.under(stmt) {
        let Some(buffer) = &access.buffer else { continue };
        if buffer.storage_scope()? != StorageScope::Global {
            continue;
        }
        if access.evidence == Evidence::Possible || !model.memory().is_told_by_indices(&access.storage) {
            return None;
        }
        parts.entry(&access.storage).or_default().push(part(access, buffer, outside, &analyzer));
    }
    if parts.is_empty() {
        return None;
    }

    let mut boxes: Vec<Buffer> = Vec::new();
    let mut is_upper_bound = false;
    for parts in parts.values() {
        let mut all = footprint::joined(&mut analyzer, parts.iter().map(|part| part.region.clone()))?;
        is_upper_bound |= !parts.iter().any(|part| part.is_filled && equal::same(&part.region.ranges, &all.ranges));
        for (range, size) in all.ranges.iter_mut().zip(all.buffer.dims()) {
            let differs_by_run = uses_var(&range.extent, |used| outside.variables(0).any(|var| var == used));
            let overhangs = analyzer.at_most(&(size.clone() + 1), &range.extent);
            if differs_by_run || overhangs || !effects::is_pure(&range.extent) {
                range.extent = size.clone();
                is_upper_bound = true;
            }
        }
        let shape = all.ranges.into_iter().map(|range| range.extent).collect();
        boxes.push(BufferData::new("", Some(shape), all.buffer.dtype).into());
    }
    Some(WorkingSet { bytes: cost::size_in_bytes(&boxes)?, is_upper_bound })
}

fn part(access: &Access, buffer: &Buffer, outside: &Context, analyzer: &Analyzer) -> Part {
    let sweep = access.context.sweep(outside.depth());
    let element = Region { buffer: buffer.clone(), ranges: points(&access.element) };
    let mut region = sweep.region(analyzer, &element);
    let mut is_filled = sweep.filled(analyzer, &element.ranges).is_some_and(|filled| filled.conditions.is_empty());
    for ((range, index), size) in region.ranges.iter_mut().zip(&access.element).zip(buffer.dims()) {
        let is_picked_by_data = access.context.unknowns(outside.depth()).any(|var| uses_var(index, |used| used == var));
        if is_picked_by_data {
            *range = Range::up_to(size.clone());
            is_filled = false;
        }
    }
    Part { region, is_filled }
}
