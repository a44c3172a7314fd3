//! Buffers whose contents matter only within one iteration of a loop.

use super::accesses::{self, Access, iterates, renaming, same_element};
use super::footprint::{Sweep, points};
use crate::arith::{self, Analyzer, Solution};
use crate::ir::tir::{LoopKind, PrimFunc, Range, Stmt, StmtKind};
use crate::ir::walk::{Walker, any_prim, uses_var};
use crate::ir::{Buffer, PrimExpr, PrimKind, Var, equal};

/// Whether every read among a buffer's accesses is of an element that an earlier one has written, in the same
/// iteration of the loops around them.
pub fn is_filled_before_read(around: &Sweep, accesses: &[&Access]) -> bool {
    let is_covered = |(position, read): (usize, &&Access)| {
        read.is_write || accesses[..position].iter().any(|write| write.is_write && covers(around, write, read))
    };
    accesses.iter().enumerate().all(is_covered)
}

fn covers(around: &Sweep, write: &Access, read: &Access) -> bool {
    let (filling, reading) = (&write.context, &read.context);
    let shared = filling.loops.iter().zip(&reading.loops).take_while(|(one, other)| one.0 == other.0).count();
    let is_own = |condition: &PrimExpr| !reading.conditions.iter().any(|other| equal::same(condition, other));
    if filling.conditions.iter().any(is_own) {
        return false;
    }
    if equal::same(&write.indices, &read.indices) && equal::same(&filling.predicates, &reading.predicates) {
        return true;
    }
    let reader = around.down_to(read);
    let mut analyzer = reader.analyzer(&Analyzer::default());
    let writer = Sweep { loops: filling.loops[shared..].to_vec(), conditions: Vec::new() };
    let Some(filled) = writer.filled(&analyzer, &points(&write.indices)) else { return false };
    let skips_wanted = |guard: &PrimExpr| {
        let mut other = renaming(writer.loops.iter().map(|(var, _)| var));
        let skipped = writer.loops.iter().flat_map(|(var, range)| iterates(var, range)).chain([!guard.clone()]);
        let mut conditions: Vec<PrimExpr> = skipped.map(|part| other.apply(&part)).collect();
        conditions.extend(reader.loops.iter().flat_map(|(var, range)| iterates(var, range)));
        conditions.extend(reader.conditions.iter().cloned());
        conditions.extend(same_element(&read.indices, &other.apply(&write.indices)));
        !matches!(arith::solve(&conditions), Solution::Impossible)
    };
    let mut wanted = filled.ranges.iter().zip(points(&read.indices));
    wanted.all(|(filled, wanted)| super::footprint::encloses(&mut analyzer, filled, &wanted))
        && !filling.predicates.iter().flat_map(PrimExpr::conjuncts).any(skips_wanted)
}

/// Whether the threads along an axis such as `threadIdx.x` all see one copy of the buffer.
pub fn is_shared_along(buffer: &Buffer, tag: &str) -> bool {
    match buffer.scope.split('.').next() {
        Some("global") => true,
        Some("shared") => !tag.starts_with("blockIdx"),
        Some("warp") => tag == "threadIdx.x",
        _ => false,
    }
}

/// Whether an iteration of the innermost loop of `around` may read what another has left in a buffer. The accesses
/// are those of the loop's body. `threads` are outer loops whose iterations share the buffer.
pub fn carries_values(around: &Sweep, threads: &[Var], accesses: &[&Access]) -> bool {
    let Some((carrier, _)) = around.loops.last() else { return false };
    let reaches = |write: &Access, read: &Access| {
        let (writer, reader) = (around.down_to(write), around.down_to(read));
        let own = writer.loops[around.loops.len() - 1..].iter().map(|(var, _)| var);
        let mut earlier = renaming(own.chain(threads));
        let runs = |sweep: &Sweep| -> Vec<PrimExpr> {
            sweep.loops.iter().flat_map(|(var, range)| iterates(var, range)).chain(sweep.conditions.clone()).collect()
        };
        let mut conditions = [runs(&reader), earlier.apply(&runs(&writer))].concat();
        conditions.push(earlier.apply(&PrimExpr::from(carrier)).less(carrier));
        conditions.extend(same_element(&read.indices, &earlier.apply(&write.indices)));
        // What is loaded may differ between the two iterations.
        conditions.retain(|condition| !any_prim(condition, |part| matches!(part.kind(), Some(PrimKind::Load(..)))));
        !matches!(arith::solve(&conditions), Solution::Impossible)
    };
    // A loop around the write alone must not be empty in some iterations only.
    let always_runs = |write: &Access, read: &Access| {
        let sweep = around.down_to(write);
        let mut own =
            write.context.loops.iter().filter(|(var, _)| !read.context.loops.iter().any(|other| other.0 == *var));
        own.all(|(var, range)| {
            uses_var(&write.indices, |used| used == var) || !uses_var(&range.extent, |used| sweep.varies(used))
        })
    };
    accesses.iter().enumerate().filter(|(_, read)| !read.is_write).any(|(position, read)| {
        !accesses[..position].iter().any(|write| {
            write.is_write && always_runs(write, read) && covers(around, &unconditional(write, read), read)
        }) && accesses.iter().any(|write| write.is_write && reaches(write, read))
    })
}

/// A write without the conditions that only confine it to the first iteration of loops that it shares with a later
/// read, and that do not pick the element. That is how a reduction starts.
fn unconditional(write: &Access, read: &Access) -> Access {
    let mut write = write.clone();
    let shared: Vec<&(Var, Range)> = read
        .context
        .loops
        .iter()
        .zip(&write.context.loops)
        .take_while(|(one, other)| one.0 == other.0)
        .map(|both| both.0)
        .collect();
    let context = &write.context;
    let steers = |var: &Var| {
        let is_it = |used: &Var| used == var;
        uses_var(&write.indices, is_it) || context.loops.iter().any(|(_, range)| uses_var(range, is_it))
    };
    let idle =
        Sweep { loops: shared.into_iter().filter(|(var, _)| !steers(var)).cloned().collect(), conditions: Vec::new() };
    let holds_at_start = |condition: &PrimExpr| Analyzer::default().prove(&idle.at_start(condition)) == Some(true);
    if context.conditions.iter().any(|condition| uses_var(condition, |var| idle.varies(var)))
        && context
            .conditions
            .iter()
            .chain(&context.predicates)
            .flat_map(PrimExpr::conjuncts)
            .all(|part| !uses_var(part, |var| idle.varies(var)) || holds_at_start(part))
    {
        write.context.conditions.retain(|condition| !holds_at_start(condition));
    }
    write
}

/// Counts the reads and the writes of a buffer. Whatever may do either counts as a read.
struct Tally<'a> {
    buffer: &'a Buffer,
    reads: usize,
    writes: usize,
    is_allocated_by_block: bool,
}

impl<'a> Tally<'a> {
    fn of(buffer: &'a Buffer, body: &[Stmt]) -> Tally<'a> {
        let mut tally = Tally { buffer, reads: 0, writes: 0, is_allocated_by_block: false };
        tally.body(body);
        tally
    }
}

impl Walker for Tally<'_> {
    fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
        let is_read =
            matches!(expr.kind(), Some(PrimKind::Load(used, _) | PrimKind::Data(used)) if used == self.buffer);
        self.reads += usize::from(is_read);
        expr.descend(self)
    }

    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        match &stmt.kind {
            StmtKind::Store { buffer, .. } => self.writes += usize::from(buffer == self.buffer),
            StmtKind::Block(block) => {
                self.reads += block.matches.iter().filter(|matched| matched.source.buffer == *self.buffer).count();
                self.is_allocated_by_block |= block.allocs.contains(self.buffer);
            }
            _ => {}
        }
        stmt.descend(self)
    }
}

/// Whether anything but this body may read the buffer.
pub fn is_read_outside(function: &PrimFunc, buffer: &Buffer, body: &[Stmt]) -> bool {
    function.buffers().any(|param| param == buffer)
        || buffer.data.is_some()
        || function.body.iter().any(|stmt| stmt.any(&mut |inner| is_match(inner, buffer)))
        || Tally::of(buffer, &function.body).reads > Tally::of(buffer, body).reads
}

fn is_match(stmt: &Stmt, buffer: &Buffer) -> bool {
    stmt.as_block().is_some_and(|block| block.matches.iter().any(|matched| matched.buffer == *buffer))
}

/// Whether a block allocates the buffer and only this body touches it, so that TVM moves the allocation there.
pub fn is_confined(function: &PrimFunc, buffer: &Buffer, body: &[Stmt]) -> bool {
    let (everywhere, inside) = (Tally::of(buffer, &function.body), Tally::of(buffer, body));
    everywhere.is_allocated_by_block && (everywhere.reads, everywhere.writes) == (inside.reads, inside.writes)
}

/// A vectorised loop with a buffer that is written and read there and nowhere else. TVM allocates it once for all
/// the lanes, with room for one.
pub fn shared_by_lanes(function: &PrimFunc) -> Option<(Stmt, Buffer)> {
    let mut found = None;
    let mut check = |stmt: &Stmt| {
        let vector = stmt.as_loop().filter(|inner| inner.kind == LoopKind::Vectorized && !inner.range.extent.is_one());
        let Some(body) = vector.map(|vector| &vector.body) else { return false };
        stmt.any(&mut |inner| {
            let StmtKind::Store { buffer, .. } = &inner.kind else { return false };
            let is_own = |own: &Stmt| matches!(&own.kind, StmtKind::Alloc { buffer: own, .. } if own == buffer);
            let is_shared = !buffer.is_scalar
                && accesses::loads(stmt, buffer)
                && (is_confined(function, buffer, body) || stmt.any(&mut { is_own }));
            found = is_shared.then(|| (stmt.clone(), buffer.clone()));
            is_shared
        })
    };
    function.body.iter().any(|stmt| stmt.any(&mut check));
    found
}
