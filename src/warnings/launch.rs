//! GPU launches that cannot start.

use smol_str::SmolStr;

use super::Fault;
use crate::diagnostic::Rule;
use crate::ir::gpu::ThreadAxis;
use crate::ir::tir::{LoopKind, PrimFunc, ScopeKind, Stmt, StmtKind};
use crate::ir::{Attr, Origin, PrimExpr};

/// Of one block, on every current GPU.
const MOST_THREADS: i64 = 1024;

fn thread(stmt: &Stmt) -> Option<(&SmolStr, &PrimExpr)> {
    match &stmt.kind {
        StmtKind::For(inner) if let LoopKind::Thread(tag) = &inner.kind => Some((tag, &inner.range.extent)),
        StmtKind::Scope(scope) if let ScopeKind::Launch { tag, extent, .. } = &scope.kind => Some((tag, extent)),
        _ => None,
    }
}

/// Each outermost thread loop starts a launch of its own.
pub fn check(function: &PrimFunc) -> Vec<Fault> {
    let stated = match function.attrs.value.get("target") {
        Some(Attr::Call(_, parts)) if let [Attr::Map(target)] = &parts[..] => {
            target.get("max_num_threads").and_then(Attr::as_int)
        }
        _ => None,
    };
    let (mut found, mut pending): (_, Vec<&Stmt>) = (Vec::new(), function.body.iter().rev().collect());
    while let Some(stmt) = pending.pop() {
        match thread(stmt) {
            Some(_) => found.extend(check_launch(stmt, stated.unwrap_or(0).max(MOST_THREADS))),
            None => pending.extend(stmt.children()),
        }
    }
    found
}

fn check_launch(launch: &Stmt, limit: i64) -> Option<Fault> {
    let mut extents: Vec<(&SmolStr, i64, Origin)> = Vec::new();
    let mut pending = vec![launch];
    while let Some(stmt) = pending.pop() {
        // Python may take only one of the branches.
        if !matches!(&stmt.kind, StmtKind::If(branch) if branch.condition.has_unknown_part()) {
            pending.extend(stmt.children().collect::<Vec<_>>().into_iter().rev());
        }
        let Some((tag, extent)) = thread(stmt).and_then(|(tag, extent)| Some((tag, extent.as_int()?))) else {
            continue;
        };
        match extents.iter().find(|(known, ..)| *known == tag) {
            _ if ThreadAxis::named(tag).is_none_or(|axis| axis == ThreadAxis::Virtual) => {}
            Some((_, first, _)) if *first != extent => {
                let message = format!("`{tag}` has the extent {extent} here, but {first} earlier in the same launch");
                return Some(Fault::new(Rule::ThreadExtent, stmt.origin, message));
            }
            Some(_) => {}
            None => extents.push((tag, extent, stmt.origin)),
        }
    }
    extents.retain(|(tag, ..)| ThreadAxis::named(tag).is_some_and(ThreadAxis::is_thread_idx));
    let count = extents.iter().fold(1i64, |count, (_, extent, _)| count.saturating_mul(*extent));
    let factors: Vec<String> = extents.iter().map(|(_, extent, _)| extent.to_string()).collect();
    let product = if factors.len() > 1 { format!("{} = ", factors.join(" * ")) } else { String::new() };
    let message = format!("this launch has {product}{count} threads in a block, and at most {limit} can start");
    extents.last().filter(|_| count > limit).map(|(.., origin)| Fault::new(Rule::TooManyThreads, *origin, message))
}
