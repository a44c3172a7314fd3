//! Whether running the iterations of a loop nest in another order, or at once, changes what it computes.
//!
//! Two iterations depend on each other if they touch one element and one of them writes it. Swapping such a pair
//! changes the result, unless:
//!
//! - both are steps of one reduction;
//! - the buffer is scratch, which each iteration fills before reading; or
//! - both write the same value.

use rustc_hash::FxHashMap;

use super::accesses::{self, Access, iterates, renaming, same_element};
use super::footprint::{Sweep, points, union};
use super::repeats::{is_repeatable, names_its_instance};
use super::scratch::{self, is_filled_before_read};
use crate::arith::{self, Analyzer, IterReader, Solution};
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Loop, PrimFunc, Range, Stmt, StmtKind};
use crate::ir::walk::used_vars;
use crate::ir::{BinOp, Buffer, PrimExpr, Var, equal};

/// Why a new order cannot be allowed.
pub enum Hazard {
    /// Two iterations that touch one element would swap.
    Swapped {
        buffer: Buffer,
        element: Vec<PrimExpr>,
        /// The loop variables' values in the earlier iteration, and whether it writes. Then the same for the later.
        iterations: [(Vec<i64>, bool); 2],
        stmt: Stmt,
    },
    /// A statement whose independence nothing declares and nothing proves.
    Unproved(Stmt),
}

/// How the iterations of a loop run at once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Concurrency {
    /// On CPU threads.
    Parallel,
    /// On GPU threads that share only global memory.
    Groups,
    /// On the GPU threads of one group, which can reduce together and wait for each other's shared memory.
    Threads,
    /// As the lanes of a vector, one statement at a time.
    Lanes,
}

/// A perfect nest of loops in a function.
pub struct Nest<'a> {
    pub function: &'a PrimFunc,
    /// The loops around it.
    pub outer: Vec<&'a Loop>,
    /// Outermost first.
    pub loops: Vec<&'a Loop>,
}

/// How the loops' variables in one iteration compare with those in another, by their positions in the nest.
type Relation = Vec<(usize, BinOp)>;

impl Nest<'_> {
    /// Checks the order in which `order[k]` is the position, in the nest, of the new `k`th loop.
    pub fn hazard(&self, order: &[usize]) -> Option<Hazard> {
        // The iterations first differ at `carrier` today, and at `reversed` in the new order.
        let mut reversals = Vec::new();
        for (rank, &reversed) in order.iter().enumerate() {
            for carrier in (0..reversed).filter(|carrier| !order[..rank].contains(carrier)) {
                let equal = (0..carrier).chain(order[..rank].iter().copied()).map(|position| (position, BinOp::Eq));
                reversals.push(equal.chain([(carrier, BinOp::Lt), (reversed, BinOp::Gt)]).collect());
            }
        }
        self.reversal(&reversals)
    }

    /// Checks that the iterations may run in any order.
    pub fn order_hazard(&self) -> Option<Hazard> {
        self.reversal(&(0..self.loops.len()).map(first_differ_at).collect::<Vec<_>>())
    }

    /// Looks for iterations that are related in one of these ways, and that must not be swapped.
    fn reversal(&self, relations: &[Relation]) -> Option<Hazard> {
        self.each_buffer(relations, &|_| true, |buffer, all, relations| {
            if self.is_filled_before_read(all)
                && (all.iter().all(|access| !access.is_write || is_repeatable(access, self.loops[0]))
                    || !scratch::is_read_outside(self.function, buffer, self.body()))
            {
                return None;
            }
            pairs(all).find_map(|(_, first, second)| {
                let is_own_element = is_same_block(first, second) && equal::same(&first.indices, &second.indices);
                let has_init =
                    first.context.block.as_ref().and_then(Stmt::as_block).is_some_and(|block| block.init.is_some());
                let is_update = first.stmt.is(&second.stmt)
                    && equal::same(&first.indices, &second.indices)
                    && is_accumulation(&first.stmt);
                if is_update && !has_init
                    || is_own_element && first.context.reduced.is_empty() && names_its_instance(first, self.loops[0])
                {
                    return None;
                }
                let reduces = |(position, op): &(usize, BinOp)| {
                    *op == BinOp::Eq || first.context.reduced.contains(&self.loops[*position].var)
                };
                let wanted = relations.iter().filter(|relation| !is_own_element || !relation.iter().all(reduces));
                self.meeting(first, second, wanted.copied(), true)
            })
        })
    }

    /// Checks that the iterations of the outermost loop may run at once.
    pub fn race(&self, how: Concurrency) -> Option<Hazard> {
        self.race_on(how, &|_| true)
    }

    /// The same, for some of the buffers.
    pub fn race_on(&self, how: Concurrency, matters: &dyn Fn(&Buffer) -> bool) -> Option<Hazard> {
        let var = &self.loops.first()?.var;
        self.each_buffer(&[first_differ_at(0)], matters, |buffer, all, relations| {
            let writes: Vec<&&Access> = all.iter().filter(|access| access.is_write).collect();
            let is_shared = how == Concurrency::Threads && buffer.scope.starts_with("shared");
            let is_private = || match how {
                Concurrency::Lanes => false,
                Concurrency::Threads | Concurrency::Groups if !is_shared && !buffer.scope.starts_with("global") => true,
                _ => !is_shared && scratch::is_confined(self.function, buffer, self.body()),
            };
            let is_constant =
                matches!(writes[..], [only] if !reads_own_buffer(&only.stmt) && is_repeatable(only, self.loops[0]));
            if how == Concurrency::Threads && writes.iter().any(|write| write.context.reduced.contains(var))
                || (is_constant || is_private()) && self.is_filled_before_read(all)
            {
                return None;
            }
            pairs(all).find_map(|(is_forward, first, second)| {
                let shares_loop = first
                    .context
                    .loops
                    .first()
                    .zip(second.context.loops.first())
                    .is_some_and(|(one, other)| one.0 == other.0);
                let stays_ordered = (how == Concurrency::Lanes || is_shared) && is_forward && !shares_loop;
                let is_harmless = stays_ordered || is_constant && first.is_write && second.is_write;
                (!is_harmless).then(|| self.meeting(first, second, relations.iter().copied(), true))?
            })
        })
    }

    /// Checks two bodies that were each run by such a nest, `earlier` first, and now share this one. Within one
    /// iteration they keep their order unless `is_swapped`.
    pub fn fusion_hazard(&self, earlier: &[Stmt], later: &[Stmt], is_swapped: bool) -> Option<Hazard> {
        let (earlier, later) = (accesses::of(earlier), accesses::of(later));
        if let Some(stmt) = earlier.opaque.or(later.opaque) {
            return Some(Hazard::Unproved(stmt));
        }
        let depth = self.loops.len();
        let overtakes =
            |carrier| (0..carrier).map(|position| (position, BinOp::Eq)).chain([(carrier, BinOp::Gt)]).collect();
        let coincides = is_swapped.then(|| (0..depth).map(|position| (position, BinOp::Eq)).collect());
        let relations: Vec<Relation> = (0..depth).map(overtakes).chain(coincides).collect();
        let mut pairs = earlier.list.iter().flat_map(|first| later.list.iter().map(move |second| (first, second)));
        pairs.find_map(|(first, second)| {
            let conflicts = first.buffer == second.buffer && (first.is_write || second.is_write);
            conflicts
                .then(|| self.meeting(first, second, self.possible(&[first, second], &relations).into_iter(), false))?
        })
    }

    fn body(&self) -> &[Stmt] {
        self.loops.last().map_or(&[], |innermost| &innermost.body)
    }

    fn sweep(&self) -> Sweep {
        Sweep::of(self.outer.iter().chain(&self.loops).copied())
    }

    fn is_filled_before_read(&self, accesses: &[&Access]) -> bool {
        // An initialiser runs only in the first iteration of its reduction.
        let reduces = |access: &&Access| {
            access.context.in_init && self.loops.iter().any(|inner| access.context.reduced.contains(&inner.var))
        };
        let certain: Vec<&Access> =
            accesses.iter().copied().filter(|access| !access.is_write || !reduces(access)).collect();
        is_filled_before_read(&self.sweep(), &certain)
    }

    /// Checks each buffer that is written, given its accesses and the relations that their indices do not rule out.
    fn each_buffer(
        &self,
        relations: &[Relation],
        matters: &dyn Fn(&Buffer) -> bool,
        check: impl Fn(&Buffer, &[&Access], &[&Relation]) -> Option<Hazard>,
    ) -> Option<Hazard> {
        let mut written = Vec::new();
        let mut note = |stmt: &Stmt| {
            match &stmt.kind {
                StmtKind::Store { buffer, .. } => written.push(buffer.clone()),
                StmtKind::Block(block) => written.extend(block.matches.iter().map(|own| own.source.buffer.clone())),
                _ => {}
            }
            false
        };
        self.body().iter().any(|stmt| stmt.any(&mut note));
        let accesses = accesses::to(self.body(), &|buffer| written.contains(buffer) && matters(buffer));
        if let Some(stmt) = accesses.opaque {
            return Some(Hazard::Unproved(stmt));
        }
        let mut by_buffer: indexmap::IndexMap<&Buffer, Vec<&Access>> = indexmap::IndexMap::new();
        for access in &accesses.list {
            let known = by_buffer.entry(&access.buffer).or_default();
            if !known.iter().any(|other| other.repeats(access)) {
                known.push(access);
            }
        }
        by_buffer.into_iter().filter(|(_, all)| all.iter().any(|access| access.is_write)).find_map(|(buffer, all)| {
            let possible = self.possible(&all, relations);
            (!possible.is_empty()).then(|| check(buffer, &all, &possible))?
        })
    }

    /// The relations that may hold between two iterations which meet at an element. Most often each iteration has
    /// a tile of its own, which spares the solver its work.
    fn possible<'r>(&self, accesses: &[&Access], relations: &'r [Relation]) -> Vec<&'r Relation> {
        let mut sweep = Sweep::of(self.loops.iter().copied());
        let mut analyzer = self.sweep().analyzer(&Analyzer::default());
        let mut tile: Vec<Option<Range>> = Vec::new();
        for (position, access) in accesses.iter().enumerate() {
            if accesses[..position].iter().any(|other| equal::same(&other.indices, &access.indices)) {
                continue;
            }
            let inner = Sweep { loops: access.context.loops.clone(), conditions: Vec::new() };
            let own = inner.span(&analyzer, &points(&access.indices));
            let joined = |(one, other): (Option<Range>, Option<Range>)| Some(union(&mut analyzer, &one?, &other?));
            tile = if position == 0 { own } else { tile.into_iter().zip(own).map(joined).collect() };
        }
        let is_fixed = |range: &Range| used_vars(&range.extent).iter().all(|var| !sweep.varies(var));
        let tile: Vec<Range> = tile.into_iter().flatten().filter(is_fixed).collect();
        let indices;
        (indices, sweep.loops) = sweep.elements(&tile);
        let untold = IterReader::new(&analyzer, &sweep.loops, &[]).map(|mut reader| reader.untold(&indices));
        let may_hold = |(position, op): &(usize, BinOp)| {
            *op == BinOp::Eq || untold.as_ref().is_none_or(|untold| untold.contains(&self.loops[*position].var))
        };
        relations.iter().filter(|relation| relation.iter().all(may_hold)).collect()
    }

    /// Looks for two iterations, related in one of these ways, that make the two accesses to one element. Where that
    /// cannot be decided, `trusts_blocks` relies on the declared kinds of the axes.
    fn meeting<'r>(
        &self,
        first: &Access,
        second: &Access,
        relations: impl Iterator<Item = &'r Relation>,
        trusts_blocks: bool,
    ) -> Option<Hazard> {
        let mut relations = relations.peekable();
        relations.peek()?;
        let vars = self.loops.iter().map(|inner| &inner.var).chain(second.context.loops.iter().map(|(var, _)| var));
        let mut later = renaming(vars);
        let happens = |access: &Access| {
            let sweep = self.sweep().down_to(access);
            sweep.loops.iter().flat_map(|(var, range)| iterates(var, range)).chain(sweep.conditions).collect::<Vec<_>>()
        };
        let mut shared = happens(first);
        shared.extend(later.apply(&happens(second)));
        shared.extend(same_element(&first.indices, &later.apply(&second.indices)));
        relations.find_map(|relation| {
            let compare = |(position, op): &(usize, BinOp)| {
                let var = PrimExpr::from(&self.loops[*position].var);
                PrimExpr::binary(*op, &var, later.apply(&var))
            };
            match arith::solve(&shared.iter().cloned().chain(relation.iter().map(compare)).collect::<Vec<_>>()) {
                Solution::Witness(values) => Some(self.witness([first, second], &mut later, values)),
                Solution::Impossible => None,
                Solution::Unknown => {
                    let untrusted =
                        [first, second].into_iter().find(|access| !trusts_blocks || access.context.block.is_none());
                    untrusted.map(|access| Hazard::Unproved(access.stmt.clone()))
                }
            }
        })
    }

    fn witness(&self, accesses: [&Access; 2], later: &mut Substitution, values: FxHashMap<Var, i64>) -> Hazard {
        let mut numbers = Substitution::of(values.into_iter().map(|(var, value)| (var, PrimExpr::literal(value))));
        let mut value = |expr: &PrimExpr| arith::simplify(&numbers.apply(expr));
        let vars: Vec<PrimExpr> = self.loops.iter().map(|inner| PrimExpr::from(&inner.var)).collect();
        let element = accesses[0].indices.iter().map(&mut value).collect();
        let mut iteration = |vars: &[PrimExpr]| vars.iter().map(|var| value(var).as_int().unwrap_or(0)).collect();
        let iterations =
            [(iteration(&vars), accesses[0].is_write), (iteration(&later.apply(&vars)), accesses[1].is_write)];
        Hazard::Swapped { buffer: accesses[0].buffer.clone(), element, iterations, stmt: accesses[1].stmt.clone() }
    }
}

fn first_differ_at(carrier: usize) -> Relation {
    (0..carrier).map(|position| (position, BinOp::Eq)).chain([(carrier, BinOp::Lt)]).collect()
}

/// The ordered pairs of which one is a write, each with whether one iteration makes them in that order.
fn pairs<'a>(all: &'a [&'a Access]) -> impl Iterator<Item = (bool, &'a Access, &'a Access)> {
    let positions = (0..all.len()).flat_map(|first| (0..all.len()).map(move |second| (first, second)));
    positions
        .map(|(first, second)| (first < second, all[first], all[second]))
        .filter(|(_, one, other)| one.is_write || other.is_write)
}

fn is_same_block(one: &Access, other: &Access) -> bool {
    one.context.block.as_ref().zip(other.context.block.as_ref()).is_some_and(|(one, other)| one.is(other))
}

fn reads_own_buffer(stmt: &Stmt) -> bool {
    matches!(&stmt.kind, StmtKind::Store { buffer, value, .. } if accesses::loads(value, buffer))
}

/// `X[i] = X[i] + e`, or the like with another operator that commutes, where `e` does not read `X`.
fn is_accumulation(stmt: &Stmt) -> bool {
    let StmtKind::Store { buffer, indices, value } = &stmt.kind else { return false };
    let Some((op, left, right)) = value.as_binary() else { return false };
    let is_target = |operand: &PrimExpr| accesses::is_load_of(operand, buffer, indices);
    let reads_target = |operand: &PrimExpr| accesses::loads(operand, buffer);
    match op {
        BinOp::Add | BinOp::Mul | BinOp::Min | BinOp::Max if is_target(right) => !reads_target(left),
        BinOp::Add | BinOp::Sub | BinOp::Mul | BinOp::Min | BinOp::Max => is_target(left) && !reads_target(right),
        _ => false,
    }
}
