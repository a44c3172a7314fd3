//! The pieces that primitives build their results from.

use smol_str::SmolStr;

use super::{Outcome, Path};
use crate::arith::{self, Analyzer};
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Axis, AxisKind, Block, Body, Clause, Loop, Match, Range, Region, Stmt, StmtKind};
use crate::ir::walk::{Node, Walker, any_prim, each};
use crate::ir::{BinOp, Buffer, BufferData, Naming, Opaque, Origin, PrimExpr, PrimKind, Symbol, Var};
use crate::kernel::regions;
use crate::validate::{Code, Refusal};

pub fn axis(name: impl Into<SmolStr>, kind: AxisKind, domain: Range, value: PrimExpr) -> Axis {
    let var = Var::generated(name, domain.extent.dtype().as_counter());
    Axis { var, kind, domain, value, remapped: true, origin: Origin::none() }
}

/// A copy of an axis for another block.
pub fn twin_axis(old: &Axis, renamed: &mut Substitution) -> Axis {
    Axis { var: renamed.twin(&old.var), origin: Origin::none(), ..old.clone() }
}

pub fn vars_of(axes: &[Axis]) -> Vec<PrimExpr> {
    axes.iter().map(|axis| PrimExpr::from(&axis.var)).collect()
}

pub fn serial(name: impl Into<SmolStr>, range: Range) -> Loop {
    let var = Var::generated(name, range.extent.dtype().as_counter());
    Loop { range, ..Loop::serial(var, 0.into(), Vec::new()) }
}

/// Loops `{prefix}0`, `{prefix}1`, ... over these ranges, and spatial axes `v0`, `v1`, ... bound to them.
pub fn grid(prefix: &str, ranges: impl IntoIterator<Item = Range>) -> (Vec<Loop>, Vec<Axis>) {
    let pair = |(index, range): (usize, Range)| {
        let inner = serial(format!("{prefix}{index}"), range.clone());
        let axis = axis(format!("v{index}"), AxisKind::Spatial, range, (&inner.var).into());
        (inner, axis)
    };
    ranges.into_iter().enumerate().map(pair).unzip()
}

/// The statement under new loops, given outermost first.
pub fn nested(loops: Vec<Loop>, stmt: Stmt) -> Stmt {
    loops.into_iter().rev().fold(stmt, |stmt, outer| Loop { body: vec![stmt], ..outer }.at(Origin::none()))
}

pub fn store(buffer: &Buffer, indices: &[PrimExpr], value: PrimExpr) -> Stmt {
    Stmt::new(StmtKind::Store { buffer: buffer.clone(), indices: indices.into(), value }, Origin::none())
}

/// A new block, with its regions inferred.
pub fn block(name: impl Into<SmolStr>, axes: Vec<Axis>, body: Body) -> Block {
    let block = Block { name: name.into(), axes, body, ..Block::default() };
    let (reads, writes) = regions::infer(&block);
    with_regions(block, reads, writes)
}

/// Sets a block's regions. Those that the text has stay on their lines.
pub fn with_regions(mut block: Block, reads: Vec<Region>, writes: Vec<Region>) -> Block {
    block.reads.get_or_insert_default().value = reads;
    block.writes.get_or_insert_default().value = writes;
    block
}

/// A predicate that holds where all the conditions do, on the line of the old one.
pub fn predicate(
    old: Option<&Clause<PrimExpr>>,
    conditions: impl IntoIterator<Item = PrimExpr>,
) -> Option<Clause<PrimExpr>> {
    let value = conditions.into_iter().reduce(PrimExpr::and).filter(|value| !value.is_one())?;
    Some(Clause { value, origin: old.map_or(Origin::none(), |old| old.origin) })
}

/// A new buffer of the same kind as another, with memory of its own.
pub fn buffer_like(old: &Buffer, name: String, shape: Vec<PrimExpr>) -> BufferData {
    let (shape, origin) = (Some(shape.into()), Origin::none());
    BufferData { name: name.into(), naming: Naming::Generated, shape, data: None, origin, ..(**old).clone() }
}

/// Replaces variables, and folds the integer arithmetic that this leaves on literals. It refuses, about the path's
/// statement, if unknown code mentions one.
pub fn substituted<T: Node>(path: &Path, node: &T, values: &mut Substitution) -> Outcome<T> {
    struct Folding<'a>(&'a mut Substitution);

    impl Walker for Folding<'_> {
        fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
            if let Some(var) = expr.as_var() {
                return self.0.get(var).map(|value| value.clone().coerce(var.dtype()));
            }
            let new = expr.descend(self)?;
            Some(match (new.as_binary(), new.kind()) {
                (Some((op, left, right)), _) if new.dtype().is_integer() => PrimExpr::binary(op, left, right),
                (_, Some(PrimKind::Cast(inner))) if inner.as_int().is_some() => inner.clone().cast(new.dtype()),
                _ => new,
            })
        }

        fn buffer(&mut self, buffer: &Buffer) -> Option<Buffer> {
            self.0.buffer(buffer)
        }

        fn define_buffer(&mut self, buffer: &Buffer) -> Option<Buffer> {
            self.0.define_buffer(buffer)
        }

        fn opaque(&mut self, code: &Opaque) {
            self.0.opaque(code);
        }
    }

    let new = node.rewritten(&mut Folding(values));
    values.blocked_by.take().map_or(Ok(new), |code| Err(unfollowed(path, &code)))
}

fn unfollowed(path: &Path, code: &Opaque) -> Refusal {
    path.refuse_as(
        Code::UnknownCode,
        format!("is used by `{}`, which the analyzer cannot follow", code.text.lines().next().unwrap_or("")),
    )
}

/// Moves every use of a buffer in a node to another, at the indices that `map` makes of the old ones.
pub fn redirected<T: Node>(
    path: &Path,
    node: &T,
    [from, to]: [&Buffer; 2],
    map: impl FnMut(&[PrimExpr]) -> Vec<PrimExpr>,
) -> Outcome<T> {
    let mut redirection = Redirection { from, to, map, blocked_by: None };
    let new = node.rewritten(&mut redirection);
    redirection.blocked_by.map_or(Ok(new), |code| {
        let line = code.text.lines().next().unwrap_or("");
        Err(path.refuse_as(
            Code::UnknownCode,
            format!("shares `{}` with `{line}`, which the analyzer cannot follow", from.name),
        ))
    })
}

struct Redirection<'a, F> {
    from: &'a Buffer,
    to: &'a Buffer,
    map: F,
    blocked_by: Option<Opaque>,
}

impl<F: FnMut(&[PrimExpr]) -> Vec<PrimExpr>> Redirection<'_, F> {
    fn moved(&mut self, region: &Region) -> Option<Region> {
        if region.buffer != *self.to {
            return None;
        }
        let starts: Vec<PrimExpr> = region.ranges.iter().map(|range| range.min.clone()).collect();
        let mut ranges: Vec<Range> = (self.map)(&starts).into_iter().map(Range::point).collect();
        for (new, old) in ranges.iter_mut().zip(&region.ranges).filter(|(_, old)| !old.extent.is_one()) {
            new.extent = old.extent.clone();
        }
        Some(Region { buffer: region.buffer.clone(), ranges })
    }
}

impl<F: FnMut(&[PrimExpr]) -> Vec<PrimExpr>> Walker for Redirection<'_, F> {
    fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
        let new = expr.descend(self)?;
        match new.kind() {
            Some(PrimKind::Load(buffer, indices)) if buffer == self.to => {
                Some(PrimExpr::load(buffer, (self.map)(indices)))
            }
            _ => Some(new),
        }
    }

    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        let new = stmt.descend(self)?;
        let kind = match &new.kind {
            StmtKind::Store { buffer, indices, value } if buffer == self.to => {
                StmtKind::Store { buffer: buffer.clone(), indices: (self.map)(indices).into(), value: value.clone() }
            }
            StmtKind::Block(block) => {
                let mut block = block.clone();
                for regions in [&mut block.reads, &mut block.writes].into_iter().flatten() {
                    regions.value = each(&regions.value, |region| self.moved(region)).unwrap_or(regions.value.clone());
                }
                let moved = |matched: &Match| Some(Match { source: self.moved(&matched.source)?, ..matched.clone() });
                block.matches = each(&block.matches, moved).unwrap_or(block.matches.clone());
                StmtKind::Block(block)
            }
            _ => return Some(new),
        };
        Some(Stmt::new(kind, stmt.origin))
    }

    fn buffer(&mut self, buffer: &Buffer) -> Option<Buffer> {
        (buffer == self.from).then(|| self.to.clone())
    }

    fn define_buffer(&mut self, buffer: &Buffer) -> Option<Buffer> {
        self.buffer(buffer)
    }

    fn opaque(&mut self, code: &Opaque) {
        if code.uses.contains(&Symbol::Buffer(self.from.clone())) {
            self.blocked_by = Some(code.clone());
        }
    }
}

/// Simplifies the integer expressions in a node that get shorter by it, and that pass the test.
pub fn shortened<T: Node>(analyzer: &mut Analyzer, node: &T, test: impl Fn(&PrimExpr) -> bool) -> T {
    struct Shorten<'a, F>(&'a mut Analyzer, F);

    impl<F: Fn(&PrimExpr) -> bool> Walker for Shorten<'_, F> {
        fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
            let is_index = expr.dtype().is_integer() && expr.as_binary().is_some_and(|(op, ..)| op != BinOp::Div);
            if !is_index || !self.1(expr) || any_prim(expr, |part| matches!(part.kind(), Some(PrimKind::Load(..)))) {
                return expr.descend(self);
            }
            Some(self.0.simplify(expr)).filter(|short| arith::size(short) < arith::size(expr))
        }
    }

    node.rewritten(&mut Shorten(analyzer, test))
}
