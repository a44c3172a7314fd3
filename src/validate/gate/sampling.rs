//! Makes a large kernel small enough to run.
//!
//! A loop that a step has left alone, over the same statements, takes only its first iteration, its last and a few
//! between, in both versions. They then run the same instances of those statements, so a step that is right still
//! gives equal results, as long as nothing that has changed reads an element which is skipped. A large input is a short pattern that repeats.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::interp::Version;
use crate::ir::tir::{AxisKind, Loop, LoopKind, Param, PrimFunc, Stmt, StmtKind};
use crate::ir::walk::{Node, Walker, any_prim, uses_var};
use crate::ir::{Buffer, Definition, PrimExpr, PrimKind, Var, equal};
use crate::kernel::Model;
use crate::tensor::{Tensor, element_count};

/// A prime, so that the rows of an input seldom repeat each other.
const PATTERN: usize = 4099;

/// How many elements of each input to draw. A graph passes its inputs on, and so needs them whole.
pub fn most_elements(versions: [Version; 2]) -> Option<usize> {
    matches!(versions[0].function, Definition::Prim(_)).then_some(PATTERN)
}

/// Writes the pattern out in the buffers that the kernel stores to, unless they take more than so many elements.
pub fn complete_outputs(function: &Definition, inputs: &mut [Tensor], mut room: usize) -> Option<()> {
    let is_short = |input: &Tensor| input.count() < element_count(&input.shape);
    let (Definition::Prim(kernel), true) = (function, inputs.iter().any(is_short)) else { return Some(()) };
    let model = Model::new(kernel.clone());
    for (param, input) in kernel.params.iter().zip(inputs).filter(|(_, input)| is_short(input)) {
        let Param::Buffer { buffer, .. } = param else { continue };
        if !model.memory().is_constant(buffer) {
            let count = element_count(&input.shape);
            room = room.checked_sub(count)?;
            input.bytes = input.bytes.repeat(count.div_ceil(input.count()));
            input.bytes.truncate(count * input.dtype.bytes());
        }
    }
    Some(())
}

/// Both kernels with fewer iterations, if any loop can do with fewer.
pub fn sampled(functions: [&Definition; 2]) -> Option<[Definition; 2]> {
    let [Definition::Prim(old), Definition::Prim(new)] = functions else { return None };
    let [before, after] = [old, new].map(|kernel| loops(kernel));
    let changed = [(old, new), (new, old)].map(|(own, other)| changed_statements(own, other));
    let is_untouched = |var: &&Var| match (&before[*var][..], after.get(*var).map(Vec::as_slice)) {
        ([old], Some([new])) => {
            is_long(old)
                && is_long(new)
                && equal::same(&old.range, &new.range)
                && same_work(old, new)
                && may_skip(old, &changed[0])
                && may_skip(new, &changed[1])
        }
        _ => false,
    };
    let mut sampler = Sampler(before.keys().copied().filter(is_untouched).cloned().collect());
    if sampler.0.is_empty() {
        return None;
    }
    Some([old, new].map(|kernel| Definition::Prim(PrimFunc::rewritten(kernel, &mut sampler).into())))
}

/// The loops of a kernel, by their variables.
fn loops(kernel: &PrimFunc) -> FxHashMap<&Var, Vec<&Loop>> {
    let mut found: FxHashMap<&Var, Vec<&Loop>> = FxHashMap::default();
    for inner in statements(&kernel.body).into_iter().filter_map(Stmt::as_loop) {
        found.entry(&inner.var).or_default().push(inner);
    }
    found
}

/// Those of a body and all inside them.
fn statements(body: &[Stmt]) -> Vec<&Stmt> {
    let mut found: Vec<&Stmt> = body.iter().collect();
    let mut next = 0;
    while let Some(stmt) = found.get(next).copied() {
        found.extend(stmt.children());
        next += 1;
    }
    found
}

fn is_long(inner: &Loop) -> bool {
    let is_plain = !matches!(inner.kind, LoopKind::Vectorized | LoopKind::Thread(_)) && inner.step.is_none();
    is_plain && inner.range.extent.as_int().is_some_and(|extent| extent > 4)
}

/// Whether two loops hold the very same stores and calls.
fn same_work(old: &Loop, new: &Loop) -> bool {
    let [old, new] = [old, new].map(|inner| {
        let mut work = statements(&inner.body);
        work.retain(|stmt| matches!(stmt.kind, StmtKind::Store { .. } | StmtKind::Eval(_)));
        work
    });
    old.len() == new.len() && old.iter().all(|own| new.iter().any(|other| own.is(other)))
}

/// The outermost loop nests and other statements of a kernel that the other kernel lacks.
fn changed_statements(own: &PrimFunc, other: &PrimFunc) -> Vec<Stmt> {
    let [own, other] = [own, other].map(|kernel| match &kernel.body[..] {
        [only] if let Some(root) = only.as_block() => &root.body,
        _ => &kernel.body,
    });
    own.iter().filter(|stmt| other.iter().all(|known| !known.is(stmt))).cloned().collect()
}

/// Whether both versions still read the same values. What a skipped iteration leaves behind may depend on the order
/// of the others, as where the tiles of a producer overlap, so no changed statement outside the loop may read it.
fn may_skip(inner: &Loop, changed: &Vec<Stmt>) -> bool {
    let around = statements(changed);
    if !around.iter().any(|stmt| stmt.as_loop().is_some_and(|own| own.var == inner.var)) || only_reduces(inner) {
        return true;
    }
    let is_read_outside = |stmt: &&Stmt| match &stmt.kind {
        StmtKind::Store { buffer, .. } => count_loads(changed, Some(buffer)) > count_loads(&inner.body, Some(buffer)),
        _ => false,
    };
    let has_matches = around.iter().any(|stmt| stmt.as_block().is_some_and(|block| !block.matches.is_empty()));
    !has_matches && count_loads(changed, None) == 0 && !statements(&inner.body).iter().any(is_read_outside)
}

/// Whether a loop only counts the steps of reductions, so that every element is written however few they are.
fn only_reduces(inner: &Loop) -> bool {
    let is_nest = |stmt: &Stmt| stmt.as_loop().is_some() || stmt.as_block().is_some();
    let is_step = |stmt: &Stmt| match &stmt.kind {
        StmtKind::For(nested) => nested.body.iter().all(is_nest),
        StmtKind::Block(block) => {
            let mut bound = block.axes.iter().filter(|axis| uses_var(&axis.value, |var| *var == inner.var)).peekable();
            bound.peek().is_some() && bound.all(|axis| axis.kind == AxisKind::Reduce)
        }
        _ => true,
    };
    inner.body.iter().all(is_nest) && statements(&inner.body).into_iter().all(is_step)
}

/// The loads of a buffer, or without one, those through any view.
fn count_loads(body: &Vec<Stmt>, buffer: Option<&Buffer>) -> usize {
    let mut count = 0;
    any_prim(body, |part| {
        if let Some(PrimKind::Load(own, _)) = part.kind() {
            count += usize::from(buffer.map_or(own.data.is_some(), |buffer| own == buffer));
        }
        false
    });
    count
}

struct Sampler(FxHashSet<Var>);

impl Walker for Sampler {
    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        let descended = stmt.descend(self);
        let inner = descended.as_ref().unwrap_or(stmt).as_loop().filter(|inner| self.0.contains(&inner.var));
        let Some((inner, extent)) = inner.and_then(|inner| Some((inner, inner.range.extent.as_int()?))) else {
            return descended;
        };
        // Even steps keep the indices linear, and must end at the last iteration.
        let steps = (2..=5).find(|steps| (extent - 1) % steps == 0).unwrap_or(1);
        let step = PrimExpr::Int((extent - 1) / steps, inner.var.dtype());
        Some(Loop { step: Some(step), ..inner.clone() }.at(stmt.origin))
    }
}
