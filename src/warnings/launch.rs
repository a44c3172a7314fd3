//! GPU launches that cannot start, and GPU kernels that do work outside any.

use super::Fault;
use crate::diagnostic::Rule;
use crate::ir::gpu::ThreadAxis;
use crate::ir::tir::{PrimFunc, ScopeKind, Stmt, StmtKind};
use crate::ir::{Attr, Origin};
use crate::kernel::Model;
use crate::kernel::accesses::{Access, Evidence, is_among};
use crate::kernel::launch::{self, Extents, MOST_THREADS, THREAD_TAGS};
use crate::kernel::memory::Storage;

const GPU_KINDS: [&str; 6] = ["cuda", "nvptx", "rocm", "metal", "vulkan", "opencl"];

pub fn check(model: &Model) -> Vec<Fault> {
    let function = &*model.function;
    let stated = launch::target(function).and_then(|target| target.get("max_num_threads")).and_then(Attr::as_int);
    let limit = stated.unwrap_or(0).max(MOST_THREADS);
    let launches = launch::launches(function);
    let of_launch = |launch: &&Stmt| {
        let extents = Extents::of(launch);
        two_extents(&extents).or_else(|| too_many_threads(&extents, limit))
    };
    launches.iter().filter_map(of_launch).chain(outside_threads(model, &launches)).collect()
}

fn two_extents(extents: &Extents) -> Option<Fault> {
    let constants = || extents.0.iter().filter_map(|extent| Some((extent, extent.value.as_int()?)));
    constants().find_map(|(own, value)| {
        let (first, first_value) = constants().find(|(other, _)| other.tag == own.tag)?;
        if first_value == value {
            return None;
        }
        let message =
            format!("`{}` has the extent {value} here, but {first_value} earlier in the same launch", own.tag);
        Some(Fault::new(Rule::ThreadExtent, own.origin, message).beside(first.origin, "the earlier extent"))
    })
}

fn too_many_threads(extents: &Extents, limit: i64) -> Option<Fault> {
    let mut factors: Vec<(&str, i64, Origin)> = Vec::new();
    for extent in extents.0.iter().filter(|extent| THREAD_TAGS.contains(&extent.tag.as_str())) {
        if let Some(value) = extent.value.as_int().filter(|_| factors.iter().all(|(tag, ..)| *tag != extent.tag)) {
            factors.push((&extent.tag, value, extent.origin));
        }
    }
    let count = factors.iter().fold(1i64, |count, (_, extent, _)| count.saturating_mul(*extent));
    let (.., innermost) = factors.last().filter(|_| count > limit)?;
    let spelt: Vec<String> = factors.iter().map(|(_, extent, _)| extent.to_string()).collect();
    let product = if spelt.len() > 1 { format!("{} = ", spelt.join(" * ")) } else { String::new() };
    let message = format!("this launch has {product}{count} threads in a block, and at most {limit} can start");
    Some(Fault::new(Rule::TooManyThreads, *innermost, message))
}

fn names_a_gpu(function: &PrimFunc) -> bool {
    let kind = launch::target(function).and_then(|target| target.get("kind")).and_then(Attr::as_str);
    kind.is_some_and(|kind| GPU_KINDS.contains(&kind))
}

/// The first access to a parameter that the host would have to make.
fn outside_threads(model: &Model, launches: &[&Stmt]) -> Option<Fault> {
    let function = &*model.function;
    let attrs = &function.attrs.value;
    let is_real = |launch: &&Stmt| launch.bound_axis().is_some_and(|(tag, _)| ThreadAxis::named(tag).is_some());
    let is_for_gpu = names_a_gpu(function) || attrs.get("target").is_none() && launches.iter().any(is_real);
    // A device function is called from threads, and one with a calling convention is past the check in TVM.
    let is_entry =
        attrs.get("calling_conv").is_none() && !attrs.flag("tirx.is_host_func") && !attrs.flag("tir.is_host_func");
    if !is_for_gpu || !is_entry || !function.schedulable || function.private && launches.is_empty() {
        return None;
    }
    let mut may_start_threads = |stmt: &Stmt| match &stmt.kind {
        StmtKind::Opaque { .. } => true,
        StmtKind::Scope(scope)
            if let ScopeKind::Attr { key, .. } = &scope.kind
                && (key == "device_scope" || key == "target") =>
        {
            true
        }
        _ => launch::is_unfollowed_launch(stmt),
    };
    if function.body.iter().any(|stmt| stmt.any(&mut may_start_threads)) {
        return None;
    }
    // A schedule that is under way has bound some blocks and not yet others.
    let is_final = names_a_gpu(function) || attrs.flag("tirx.is_scheduled") || attrs.flag("tir.is_scheduled");
    let accesses = model.accesses();
    let is_on_host = |access: &&Access| {
        let is_parameter =
            matches!(access.storage, Storage::Buffer(_)) && model.memory().outlives_kernel(&access.storage);
        let may_yet_be_bound =
            !is_final && access.context.blocks(0).filter_map(Stmt::as_block).any(|own| !own.axes.is_empty());
        is_parameter
            && access.evidence == Evidence::Seen
            && !may_yet_be_bound
            && !access.context.conditions(0).iter().any(|holds| holds.has_unknown_part())
            && !launches.iter().any(|launch| is_among(access, accesses.of_stmt(launch)))
    };
    let access = accesses.all().iter().find(is_on_host)?;
    let verb = if access.is_write { "written" } else { "read" };
    let message = format!("`{}` is {verb} outside any thread, but it is in the memory of a GPU", access.name());
    let fault = Fault::new(Rule::OutsideThreads, access.origin, message);
    Some(match launches.first() {
        Some(launch) => fault.beside(launch.origin, "the threads start here"),
        None => fault.beside(function.attrs.origin, "the target is a GPU"),
    })
}
