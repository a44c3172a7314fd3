//! Infers the regions that a block reads and writes, where the author leaves them out.

use rustc_hash::FxHashSet;

use super::footprint::union;
use super::memory::through;
use crate::arith::Analyzer;
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Block, Clause, Match, PrimFunc, Range, Region, Stmt, StmtKind};
use crate::ir::walk::{Node, Walker, used_vars, uses_var};
use crate::ir::{Buffer, Definition, Module, PrimExpr, PrimKind, Var, equal};

pub fn complete_module(module: &Module) -> Module {
    let completed = |function: &Definition| match function {
        Definition::Prim(kernel) => Definition::Prim(complete(kernel).into()),
        other => other.clone(),
    };
    module.with_functions(module.functions.iter().map(completed).collect())
}

/// The function with every block's regions filled in. An outermost block has none.
pub fn complete(function: &PrimFunc) -> PrimFunc {
    function.rewritten(&mut Completer { depth: 0 })
}

struct Completer {
    depth: usize,
}

impl Walker for Completer {
    fn prim(&mut self, _: &PrimExpr) -> Option<PrimExpr> {
        None
    }

    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        let is_block = usize::from(stmt.as_block().is_some());
        self.depth += is_block;
        let inner = stmt.descend(self);
        self.depth -= is_block;
        match inner.as_ref().unwrap_or(stmt).as_block() {
            Some(block) if block.reads.is_none() || block.writes.is_none() => {
                let (reads, writes) = if self.depth == 0 { Default::default() } else { infer(block) };
                let mut block = block.clone();
                block.reads.get_or_insert(Clause::unwritten(reads));
                block.writes.get_or_insert(Clause::unwritten(writes));
                Some(block.at(stmt.origin))
            }
            _ => inner,
        }
    }
}

/// The same as `infer`, whatever the block itself states, and whether or not the blocks inside it state theirs.
pub fn infer_afresh(block: &Block) -> (Vec<Region>, Vec<Region>) {
    let body = block.body.rewritten(&mut Completer { depth: 1 });
    infer(&Block { reads: None, writes: None, body, ..block.clone() })
}

/// What a block reads and writes of the buffers around it. The blocks inside it must have their regions.
pub fn infer(block: &Block) -> (Vec<Region>, Vec<Region>) {
    let mut finder = Finder { matches: block.matches.clone(), ..Finder::default() };
    finder.own.extend(block.allocs.iter().cloned());
    // What the block's own header reads counts too.
    block.axes.iter().for_each(|axis| drop(axis.domain.walk(&mut finder)));
    [&block.reads, &block.writes].into_iter().for_each(|regions| drop(regions.walk(&mut finder)));
    for stmt in block.init.iter().flat_map(|init| &init.value).chain(&block.body) {
        finder.stmt(stmt);
    }
    let Finder { mut reads, writes, .. } = finder;
    if block.init.is_some() {
        // A reduction's own running value is not an input.
        reads.retain(|read| !writes.iter().any(|write| write.buffer == read.buffer));
    }
    (reads, writes)
}

#[derive(Default)]
struct Finder {
    analyzer: Analyzer,
    loops: FxHashSet<Var>,
    bindings: Substitution,
    matches: Vec<Match>,
    /// Buffers that live inside the block.
    own: FxHashSet<Buffer>,
    reads: Vec<Region>,
    writes: Vec<Region>,
}

impl Finder {
    fn record(&mut self, region: Region, is_write: bool) {
        let mut region = self.bindings.apply(&region);
        if let Some(matched) = self.matches.iter().find(|matched| matched.buffer == region.buffer) {
            region = through(matched, &region);
        }
        if self.own.contains(&region.buffer) {
            return;
        }
        let whole = Region::whole(&region.buffer).ranges;
        let widened: Vec<Range> =
            region.ranges.iter().zip(&whole).map(|(range, all)| self.widen(range).unwrap_or(all.clone())).collect();
        let found = if is_write { &mut self.writes } else { &mut self.reads };
        match found.iter_mut().find(|known| known.buffer == region.buffer) {
            Some(known) => {
                for ((known, new), all) in known.ranges.iter_mut().zip(widened).zip(whole) {
                    let is_all = equal::same(known, &all) || equal::same(&new, &all);
                    *known = if is_all { all } else { union(&mut self.analyzer, known, &new) };
                }
            }
            None => found.push(Region { buffer: region.buffer, ranges: widened }),
        }
    }

    /// The range over all iterations of the loops inside the block.
    fn widen(&mut self, range: &Range) -> Option<Range> {
        if let Some(PrimKind::Intrinsic(name, args)) = range.min.kind()
            && let ("Select", [_, then, otherwise], true) = (name.as_str(), &args[..], range.extent.is_one())
        {
            let [then, otherwise] = [then, otherwise].map(|index| self.widen(&Range::point(index.clone())));
            return Some(union(&mut self.analyzer, &then?, &otherwise?));
        }
        if !is_arithmetic(&range.min) {
            return None;
        }
        let varies = |var: &Var| self.loops.contains(var);
        if !uses_var(range, varies) {
            return Some(range.clone());
        }
        let (first, last) =
            (self.analyzer.span(&range.min, &varies)?, self.analyzer.span(&(range.end() - 1), &varies)?);
        Some(Range { extent: self.analyzer.simplify(&(last.end() - &first.min)), min: first.min })
    }

    /// Walks what runs only if a condition holds, with the loops narrowed to the iterations where it can.
    fn guarded(&mut self, condition: &PrimExpr, node: &impl Node) {
        let condition = self.bindings.apply(condition);
        let bounded: Vec<Var> = used_vars(&condition).into_iter().filter(|var| self.loops.contains(var)).collect();
        let outer = (!bounded.is_empty()).then(|| self.analyzer.clone());
        for var in &bounded {
            let mut inside = self.analyzer.clone();
            inside.assume(&condition);
            let (all, some) = (self.analyzer.bounds(&var.into()), inside.bounds(&var.into()));
            if some.is_finite() && some.min <= some.max && (some.min, some.max) != (all.min, all.max) {
                let [min, extent] = [some.min, some.max.saturating_sub(some.min).saturating_add(1)]
                    .map(|value| PrimExpr::Int(value, var.dtype()));
                self.analyzer.bind(var, &Range { min, extent });
            }
        }
        node.walk(self);
        if let Some(outer) = outer {
            self.analyzer = outer;
        }
    }
}

/// Whether TVM follows an index. It takes one that passes through a float or a function as any index at all.
fn is_arithmetic(index: &PrimExpr) -> bool {
    !index.dtype().is_float()
        && match index.kind() {
            Some(PrimKind::Binary(_, left, right)) => is_arithmetic(left) && is_arithmetic(right),
            Some(PrimKind::Cast(inner)) => is_arithmetic(inner),
            Some(PrimKind::Intrinsic(name, _)) => matches!(name.as_str(), "Select" | "vscale"),
            _ => true,
        }
}

impl Walker for Finder {
    fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
        match expr.kind() {
            Some(PrimKind::Load(buffer, indices)) => self.record(Region::of_element(buffer, indices), false),
            Some(PrimKind::Intrinsic(name, args))
                if name == "if_then_else"
                    && let [condition, then, otherwise] = &args[..] =>
            {
                self.prim(condition);
                self.guarded(condition, then);
                self.guarded(&!condition.clone(), otherwise);
                return None;
            }
            Some(PrimKind::Intrinsic(name, args))
                if name == "Let"
                    && let [body, _, value] = &args[..] =>
            {
                self.prim(value);
                self.prim(body);
                return None;
            }
            Some(PrimKind::Intrinsic(name, args)) if name == "tvm_access_ptr" => {
                if let [_, data, _, _, mask] = &args[..]
                    && let (Some(PrimKind::Data(buffer)), Some(mask @ (1 | 2))) = (data.kind(), mask.as_int())
                {
                    self.record(Region::whole(buffer), mask == 2);
                }
            }
            _ => {}
        }
        expr.descend(self)
    }

    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        match &stmt.kind {
            StmtKind::Store { buffer, indices, .. } => self.record(Region::of_element(buffer, indices), true),
            StmtKind::Bind { var, value } => {
                let value = self.bindings.apply(value);
                self.bindings.set(var, value);
            }
            StmtKind::Alloc { buffer, .. } | StmtKind::Decl(buffer) => drop(self.own.insert(buffer.clone())),
            StmtKind::For(inner) => {
                self.analyzer.bind(&inner.var, &self.bindings.apply(&inner.range));
                self.loops.insert(inner.var.clone());
            }
            StmtKind::If(branch) => {
                self.prim(&branch.condition);
                self.guarded(&branch.condition, &branch.then);
                self.guarded(&!branch.condition.clone(), &branch.otherwise);
                return None;
            }
            StmtKind::Block(inner) => {
                let mut axes = Substitution::of(inner.axes.iter().map(|axis| (axis.var.clone(), axis.value.clone())));
                for (regions, is_write) in [(&inner.reads, false), (&inner.writes, true)] {
                    regions
                        .iter()
                        .flat_map(|regions| &regions.value)
                        .for_each(|region| self.record(axes.apply(region), is_write));
                }
                return None;
            }
            _ => {}
        }
        stmt.descend(self)
    }
}
