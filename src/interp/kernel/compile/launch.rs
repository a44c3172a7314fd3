//! Compiles the launch of a GPU kernel: a loop over its blocks, in each of which all threads run the whole body.
//!
//! A launch starts at the outermost loop that is bound to threads, or at `T.device_entry()`, whose ids have become
//! such loops. Inside it, a bound loop only gives a name to the position of the thread.

use std::sync::Arc;

use smol_str::SmolStr;

use super::index::{Atom, SlotInfo};
use super::loops::MOST_ITERATIONS;
use super::stmt::guard;
use super::{Compiled, Compiler};
use crate::interp::kernel::code::{Barrier, Expr, Kind, Slot, Stmt, StorageId, ThreadBlock, Watch};
use crate::interp::{Fault, Threads};
use crate::ir::gpu::{StorageScope, ThreadAxis};
use crate::ir::substitute::Substitution;
use crate::ir::tir::{self, StmtKind};
use crate::ir::{Buffer, DType, Lambda, PrimExpr, Var};
use crate::kernel::barriers::Barriers;
use crate::kernel::effects::is_pure;
use crate::kernel::launch::{THREAD_TAGS, starts_launch};

/// Outermost first.
const BLOCK_TAGS: [&str; 3] = ["blockIdx.z", "blockIdx.y", "blockIdx.x"];

const FEW_BLOCKS: i64 = 3;

pub struct Launch {
    /// The axes that have a position here, virtual ones included.
    axes: Vec<Position>,
    barriers: Barriers,
    /// That of the innermost `reduce_scope`.
    pub combiner: Option<Arc<Lambda>>,
    /// Whether the code at hand is written for one thread, and not for a whole block.
    is_in_thread: bool,
    /// The threads of a block, as far as constants tell.
    threads: u64,
}

struct Position {
    tag: SmolStr,
    at: Atom,
    extent: Atom,
}

/// Every extent that a statement or one inside it gives to an axis, in terms of what is known outside it.
fn add_extents(stmt: &tir::Stmt, bound: &mut Substitution, extents: &mut Vec<(SmolStr, PrimExpr)>) {
    if let Some((tag, extent)) = stmt.bound_axis() {
        extents.push((tag.clone(), bound.apply(extent).cast(DType::INT64)));
    }
    if let StmtKind::Bind { var, value } = &stmt.kind
        && is_pure(value)
    {
        let value = bound.apply(value);
        bound.set(var, value);
    }
    stmt.children().for_each(|child| add_extents(child, bound, extents));
}

impl Compiler<'_> {
    pub(super) fn starts_launch(&self, stmt: &tir::Stmt) -> bool {
        let is_simulated = self.mode.threads != Threads::AsLoops;
        self.launch.is_none() && is_simulated && starts_launch(stmt)
    }

    pub(super) fn threads_per_block(&self) -> u64 {
        self.launch.as_ref().map_or(1, |launch| launch.threads)
    }

    /// Which threads share a buffer that is allocated here.
    pub(super) fn sharing(&self, buffer: &Buffer) -> StorageScope {
        match (buffer.storage_scope().unwrap_or(StorageScope::Global), &self.launch) {
            (StorageScope::Global, Some(launch)) if launch.is_in_thread => StorageScope::Local,
            (StorageScope::Global, Some(_)) => StorageScope::Shared,
            (scope, _) => scope,
        }
    }

    pub(super) fn launch(&mut self, root: &tir::Stmt, out: &mut Vec<Stmt>) -> Compiled<()> {
        let mut written = Vec::new();
        add_extents(root, &mut Substitution::default(), &mut written);
        let mut extent_of = |tag: &str| {
            let extents = written.iter().filter(|(own, _)| own == tag).map(|(_, extent)| extent.clone());
            let largest = self.scalar(&extents.reduce(PrimExpr::max).unwrap_or(PrimExpr::dim(1)).max(0))?;
            Ok(self.keep(largest, out))
        };
        let extents = BLOCK_TAGS.iter().chain(&THREAD_TAGS).map(|tag| extent_of(tag)).collect::<Compiled<Vec<_>>>()?;
        let constant = |extent: &Atom| if let Atom::Word(extent) = extent { (*extent).max(1) } else { 1 };
        self.launch = Some(Launch {
            axes: Vec::new(),
            barriers: Barriers::inserted(self.function, root),
            combiner: None,
            is_in_thread: false,
            threads: extents[BLOCK_TAGS.len()..].iter().map(constant).fold(1, u64::saturating_mul),
        });
        self.blocks(root, &BLOCK_TAGS, &extents, out)?;
        self.launch = None;
        self.contents().is_ordered = true;
        Ok(())
    }

    fn add_position(&mut self, tag: &str, at: Atom, extent: Atom) {
        let at = if extent == Atom::Word(1) { Atom::Word(0) } else { at };
        self.launch.iter_mut().for_each(|launch| launch.axes.push(Position { tag: tag.into(), at, extent }));
    }

    /// The position on an axis, and its extent.
    fn position(&self, tag: &str) -> Option<(Atom, Atom)> {
        self.launch.as_ref()?.axes.iter().find(|axis| axis.tag == tag).map(|axis| (axis.at, axis.extent))
    }

    /// The loops over these axes of the grid. The extents of the threads follow theirs.
    fn blocks(&mut self, root: &tir::Stmt, tags: &[&str], extents: &[Atom], out: &mut Vec<Stmt>) -> Compiled<()> {
        let [tag, inner_tags @ ..] = tags else { return self.threads(root, extents).map(|code| out.extend(code)) };
        let first_touch = self.touches.len();
        let count = self.blocks_to_run(extents[0], out)?;
        let unplanned = self.counted(count, |compiler, counter, _| {
            let mut body = Vec::new();
            let at = compiler.block_position(counter, [count, extents[0]], &mut body)?;
            compiler.add_position(tag, at, extents[0]);
            compiler.blocks(root, inner_tags, &extents[1..], &mut body)?;
            Ok(body)
        })?;
        let mut code = self.planned(unplanned);
        if !code.plan.is_independent && extents[0] != Atom::Word(1) {
            let storages = self.written(&self.touches[first_touch..], self.depth() + 1);
            code.watch = Some(Watch { name: (*tag).into(), first: 0, storages });
        }
        out.push(Kind::Loop(Box::new(code)).into());
        Ok(())
    }

    fn blocks_to_run(&mut self, extent: Atom, out: &mut Vec<Stmt>) -> Compiled<Atom> {
        if self.mode.threads != Threads::FewBlocks {
            return Ok(extent);
        }
        let extent = self.named(extent, DType::INT64);
        let count = self.scalar(&extent.min(FEW_BLOCKS))?;
        Ok(self.keep(count, out))
    }

    /// Where only some blocks run, the last of them is the last of the grid.
    fn block_position(&mut self, counter: Slot, [count, extent]: [Atom; 2], out: &mut Vec<Stmt>) -> Compiled<Atom> {
        if count == extent {
            return Ok(Atom::Slot(counter));
        }
        let [counter, extent] = [Atom::Slot(counter), extent].map(|atom| self.named(atom, DType::INT64));
        let at = self.scalar(&PrimExpr::select(counter.clone().less(FEW_BLOCKS - 1), counter, extent - 1))?;
        Ok(self.keep(at, out))
    }

    fn threads(&mut self, root: &tir::Stmt, extents: &[Atom]) -> Compiled<Vec<Stmt>> {
        let depth = self.depth() + 1;
        let first_storage = self.storages.len();
        let axes = std::array::from_fn(|axis| {
            let extent = Expr::from(extents[axis]);
            let bounds = Some((0, extent.as_int().unwrap_or(MOST_ITERATIONS).max(1) - 1));
            let threads = std::array::from_fn(|other| other == axis);
            let slot = self.slot(SlotInfo { depth, bounds, threads, ..SlotInfo::default() });
            self.add_position(THREAD_TAGS[axis], Atom::Slot(slot), extents[axis]);
            (extent, slot)
        });
        let first_touch = self.touches.len();
        let (body, inner) = self.level(|compiler| {
            let mut body = Vec::new();
            compiler.stmt(root, &mut body)?;
            Ok(body)
        })?;

        let mut watched = self.written(&self.touches[first_touch..], usize::MAX);
        watched.retain(|storage| matches!(self.storages[*storage].scope, StorageScope::Global | StorageScope::Shared));
        let renewed = self.renewed(first_touch, |compiler, storage| {
            storage < first_storage && compiler.storages[storage].scope != StorageScope::Global
        });
        // No other block sees those.
        let touches = self.touches.split_off(first_touch);
        self.touches.extend(touches.into_iter().filter(|own| renewed.iter().all(|new| own.storage != Some(*new))));

        let work = inner.work.saturating_add(1).saturating_mul(self.threads_per_block());
        let outer = self.contents();
        outer.is_ordered = true;
        outer.has_atomic = inner.has_atomic;
        outer.work = work;
        let block = ThreadBlock { axes, watched, body: vec![Kind::Renew(renewed, body).into()] };
        Ok(vec![Kind::Threads(Box::new(block)).into()])
    }

    /// The storages that are touched from some point on, and pass a test.
    fn renewed(&self, first_touch: usize, test: impl Fn(&Self, StorageId) -> bool) -> Vec<StorageId> {
        let mut storages: Vec<StorageId> = self.touches[first_touch..].iter().filter_map(|own| own.storage).collect();
        storages.sort_unstable();
        storages.dedup();
        storages.retain(|storage| test(self, *storage));
        storages
    }

    pub(super) fn insert_barrier(&mut self, stmt: &tir::Stmt, out: &mut Vec<Stmt>) {
        if self.launch.as_ref().is_some_and(|launch| launch.barriers.is_before(stmt)) {
            self.contents().is_ordered = true;
            out.push(Kind::Barrier(Barrier::Inserted).into());
        }
    }

    pub(super) fn bound_loop(&mut self, inner: &tir::Loop, tag: &str, out: &mut Vec<Stmt>) -> Compiled<()> {
        let header = self.header(inner, out)?;
        let axis = ThreadAxis::named(tag);
        // Each loop that is bound to plain `vthread` has threads of its own.
        let known = self.position(tag).filter(|_| tag != "vthread" && tag != "cthread");
        let (at, extent) = match (known, axis) {
            (Some(known), _) => known,
            (None, Some(ThreadAxis::Virtual)) => return self.virtual_threads(inner, tag, &header, out),
            (None, _) => return Err(Fault::unsupported(format!("a loop that is bound to `{tag}` here"))),
        };
        let takes_part = match header.count == extent {
            true => Expr::Word(1),
            false => {
                let [at, count] = [at, header.count].map(|atom| self.named(atom, DType::INT64));
                self.scalar(&at.less(count))?
            }
        };
        let is_thread = axis != Some(ThreadAxis::Block);
        let named = self.naming(is_thread, |compiler, shown| compiler.loop_body(inner, &header, at, shown))?;
        guard(takes_part, vec![named], out);
        Ok(())
    }

    /// A body that gives names to the position of its thread or block.
    fn naming(
        &mut self,
        is_thread: bool,
        body: impl FnOnce(&mut Self, &mut Vec<(Var, Expr)>) -> Compiled<Vec<Stmt>>,
    ) -> Compiled<Stmt> {
        let was_in_thread = self.launch.as_ref().is_some_and(|launch| launch.is_in_thread);
        self.launch.iter_mut().for_each(|launch| launch.is_in_thread |= is_thread);
        let mut shown = Vec::new();
        let body = body(self, &mut shown)?;
        self.launch.iter_mut().for_each(|launch| launch.is_in_thread = was_in_thread);
        Ok(Kind::Named(shown, body).into())
    }

    fn virtual_threads(
        &mut self,
        inner: &tir::Loop,
        tag: &str,
        header: &super::loops::Header,
        out: &mut Vec<Stmt>,
    ) -> Compiled<()> {
        let count = Expr::from(header.count).as_int().unwrap_or(1).max(1) as u64;
        let outer_threads = self.threads_per_block();
        self.launch.iter_mut().for_each(|launch| launch.threads = outer_threads.saturating_mul(count));
        self.reserved_axes += usize::from(count > 1);
        let first_storage = self.storages.len();
        let unplanned = self.counted(header.count, |compiler, counter, shown| {
            compiler.add_position(tag, Atom::Slot(counter), header.count);
            let first_touch = compiler.touches.len();
            let body = compiler.loop_body(inner, header, Atom::Slot(counter), shown)?;
            let renewed = compiler.renewed(first_touch, |compiler, storage| {
                let info = &compiler.storages[storage];
                let is_outer_local = storage < first_storage && info.scope == StorageScope::Local;
                count > 1 && is_outer_local && compiler.moves_into(&info.buffer, &inner.body)
            });
            Ok(vec![Kind::Renew(renewed, body).into()])
        })?;
        self.reserved_axes -= usize::from(count > 1);
        if let Some(launch) = &mut self.launch {
            launch.axes.pop();
            launch.threads = outer_threads;
        }
        out.push(Kind::Loop(Box::new(self.in_lock_step(unplanned))).into());
        Ok(())
    }
}
