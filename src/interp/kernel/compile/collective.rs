//! Compiles what threads do together: barriers, shuffles, atomics, and reductions across threads.

use std::sync::Arc;

use super::index::Atom;
use super::intrinsic::not_implemented;
use super::stmt::{guard, is_first_step};
use super::{Compiled, Compiler};
use crate::interp::Fault;
use crate::interp::kernel::code::{AllReduce, Atomic, Barrier, Expr, Group, Kind, Shuffle, Stmt, WARP_SIZE};
use crate::interp::kernel::operation::Operation;
use crate::ir::gpu::StorageScope;
use crate::ir::substitute::Substitution;
use crate::ir::tir::{self, AxisKind, Block};
use crate::ir::walk::used_vars;
use crate::ir::{BinOp, DType, Lambda, Origin, PrimExpr, PrimKind};
use crate::kernel::collective::Collective;
use crate::kernel::effects::is_pure;
use crate::kernel::memory::Memory;
use crate::kernel::reduction::Reducer;

/// What an [`AllReduce`] leaves, from which to build IR.
struct Totals {
    values: Vec<PrimExpr>,
    exist: PrimExpr,
    is_leader: PrimExpr,
}

fn statement(kind: Kind) -> Expr {
    Expr::After(vec![kind.into()], Box::new(Expr::Word(0)))
}

fn cannot_run(name: &str, args: &[PrimExpr]) -> Fault {
    match (name, args) {
        ("call_packed" | "call_cpacked", [callee, ..]) | ("call_extern" | "call_pure_extern", [_, callee, ..])
            if let Some(callee) = callee.as_str() =>
        {
            Fault::unsupported(format!("`T.{name}` of `{callee}`"))
        }
        ("tvm_storage_sync", _) => Fault::unsupported("a barrier between blocks"),
        _ => not_implemented(name),
    }
}

impl Compiler<'_> {
    pub(super) fn collective(&mut self, name: &str, args: &[PrimExpr], lane: usize, origin: Origin) -> Compiled<Expr> {
        self.contents().is_ordered = true;
        match Collective::named(name, args).ok_or_else(|| cannot_run(name, args))? {
            Collective::Atomic { pointer, operands } => self.atomic(name, pointer, operands, origin),
            _ if self.launch.is_none() => Err(not_implemented(name)),
            Collective::BlockBarrier => Ok(statement(Kind::Barrier(Barrier::Block))),
            Collective::WarpBarrier => Ok(statement(Kind::Barrier(Barrier::Warp))),
            Collective::NamedBarrier { id, count } => self.named_barrier(id, &count),
            Collective::Exit => self.leave(&PrimExpr::literal(0)).map(statement),
            Collective::ActiveMask => Ok(Expr::ActiveMask),
            Collective::AllReduce(args) => self.thread_allreduce(args, origin),
            Collective::Shuffle { source, value, operand, width } => {
                let width = width.map_or(Ok(Expr::Word(WARP_SIZE as u64)), |width| self.scalar(width))?;
                let dtype = self.held(value);
                let value = self.lane(value, lane)?;
                let operand = self.scalar(operand)?;
                Ok(Expr::Shuffle(Box::new(Shuffle { value, dtype, source, operand, width, origin })))
            }
            Collective::WarpReduce { op, value, width } => {
                let width = width.map_or(Some(WARP_SIZE as i64), PrimExpr::as_int).filter(|width| *width > 0);
                let group = Group::Consecutive(width.ok_or_else(|| not_implemented(name))? as usize);
                let combine = |old: &[PrimExpr], new: &[PrimExpr]| vec![PrimExpr::binary(op, &old[0], &new[0])];
                let mut steps = Vec::new();
                let values = std::slice::from_ref(value);
                let totals = self.all_reduce(group, (&PrimExpr::bool(true), &[]), values, combine, &mut steps)?;
                Ok(Expr::After(steps, Box::new(self.scalar(&totals.values[0])?)))
            }
        }
    }

    fn named_barrier(&mut self, id: &PrimExpr, count: &PrimExpr) -> Compiled<Expr> {
        Ok(statement(Kind::Barrier(Barrier::Named { id: self.scalar(id)?, count: self.scalar(count)? })))
    }

    fn atomic(&mut self, name: &str, pointer: &PrimExpr, operands: &[PrimExpr], origin: Origin) -> Compiled<Expr> {
        let element = match pointer.kind() {
            Some(PrimKind::Intrinsic(name, args)) if name == "address_of" => args.first().and_then(PrimExpr::kind),
            _ => None,
        };
        let (buffer, indices) = match (element, pointer.kind()) {
            (Some(PrimKind::Load(buffer, indices)), _) => (buffer, indices.to_vec()),
            (_, Some(PrimKind::Data(buffer))) if buffer.elem_offset.as_ref().is_none_or(PrimExpr::is_zero) => {
                (buffer, vec![PrimExpr::literal(0); buffer.dims().len()])
            }
            _ => return Err(Fault::unsupported(format!("`T.{name}` through this pointer"))),
        };
        if !buffer.dtype.is_scalar() || operands.iter().any(|operand| !operand.dtype().is_scalar()) {
            return Err(Fault::unsupported(format!("`T.{name}` on vectors")));
        }
        let access = self.write(buffer, &indices, 0, origin)?;
        let dtype = access.dtype;
        // The order of the updates may show, so it must not depend on the cores.
        self.contents().has_atomic |= self.views[access.view].storage.is_none_or(|own| self.storages[own].depth == 0);
        let first = self.typed(&operands[0], dtype, 0)?;
        let (update, second) = match operands.get(1) {
            None => (Operation::binary(BinOp::Add, dtype, origin), Expr::Word(0)),
            Some(new) => {
                let swap = Operation::total(dtype, |old, expected, new| if old == expected { new } else { old });
                (swap, self.typed(new, dtype, 0)?)
            }
        };
        Ok(Expr::Atomic(Box::new(Atomic { access, update, operands: [first, second] })))
    }

    /// The threads in which the condition holds give values, for the element whose indices are the target.
    fn all_reduce(
        &mut self,
        group: Group,
        (condition, target): (&PrimExpr, &[PrimExpr]),
        values: &[PrimExpr],
        combine: impl Fn(&[PrimExpr], &[PrimExpr]) -> Vec<PrimExpr>,
        out: &mut Vec<Stmt>,
    ) -> Compiled<Totals> {
        self.contents().is_ordered = true;
        let mut fresh = |dtype: DType| {
            let slot = self.pinned_slot();
            (slot, self.named(Atom::Slot(slot), dtype))
        };
        let mut list = || values.iter().map(|value| fresh(value.dtype())).unzip::<_, _, Vec<_>, Vec<_>>();
        let [(old_slots, old), (new_slots, new), (totals, named_totals)] = [list(), list(), list()];
        let (has_totals, exist) = fresh(DType::BOOL);
        let (is_leader, named_leader) = fresh(DType::BOOL);
        let reduction = AllReduce {
            group,
            condition: self.scalar(condition)?,
            values: values.iter().map(|value| Ok((self.scalar(value)?, self.held(value)))).collect::<Compiled<_>>()?,
            operands: [old_slots, new_slots],
            combined: self.scalars(&combine(&old, &new))?,
            totals,
            has_totals,
            target: self.scalars(target)?,
            is_leader,
        };
        out.push(Kind::AllReduce(Box::new(reduction)).into());
        Ok(Totals { values: named_totals, exist, is_leader: named_leader })
    }

    /// Which of `threadIdx.x`, `.y` and `.z` some expressions are computed from.
    fn thread_axes<'e>(&self, exprs: impl Iterator<Item = &'e PrimExpr>) -> [bool; 3] {
        let slot = |var| if let Expr::Slot(slot) = self.value_of(&var) { Some(slot) } else { None };
        let slots: Vec<_> = exprs.flat_map(used_vars).filter_map(slot).collect();
        std::array::from_fn(|axis| slots.iter().any(|slot| self.slots[*slot].threads[axis]))
    }

    pub(super) fn with_combiner(&mut self, own: &Arc<Lambda>, body: &[tir::Stmt], out: &mut Vec<Stmt>) -> Compiled<()> {
        let outer = self.launch.as_mut().and_then(|launch| launch.combiner.replace(own.clone()));
        self.body(body, out)?;
        if let Some(launch) = &mut self.launch {
            launch.combiner = outer;
        }
        Ok(())
    }

    fn thread_allreduce(&mut self, args: &[PrimExpr], origin: Origin) -> Compiled<Expr> {
        let unsupported = || Fault::unsupported("this `T.tvm_thread_allreduce`");
        let combiner = self.launch.as_ref().and_then(|launch| launch.combiner.clone()).ok_or_else(unsupported)?;
        let count = combiner.identity.len();
        let Some((values, [condition, rest @ ..])) = args.split_at_checked(count) else { return Err(unsupported()) };
        let (targets, threads) = rest.split_at_checked(count).ok_or_else(unsupported)?;
        if combiner.results.len() != count || values.iter().any(|value| !value.dtype().is_scalar()) {
            return Err(unsupported());
        }

        let or_identity = |(value, identity): (&PrimExpr, &PrimExpr)| {
            PrimExpr::if_then_else(condition.clone(), value.clone(), identity.clone())
        };
        let values: Vec<PrimExpr> = values.iter().zip(&combiner.identity).map(or_identity).collect();
        let combine = |old: &[PrimExpr], new: &[PrimExpr]| {
            let operands = combiner.params.iter().cloned().zip(old.iter().chain(new).cloned());
            Substitution::of(operands).apply(&combiner.results)
        };
        let group = Group::Along(self.thread_axes(threads.iter()));
        let mut steps = Vec::new();
        let totals = self.all_reduce(group, (&PrimExpr::bool(true), &[]), &values, combine, &mut steps)?;
        for (target, total) in targets.iter().zip(&totals.values) {
            let Some(PrimKind::Load(buffer, indices)) = target.kind() else { return Err(unsupported()) };
            self.store(buffer, indices, total, origin, &mut steps)?;
        }
        Ok(Expr::After(steps, Box::new(Expr::Word(0))))
    }

    /// Compiles a block if it is a reduction over threads, and says whether it is. Their terms are combined, and the
    /// total is added once to each copy of the result.
    pub(super) fn reduce_across_threads(&mut self, block: &Block, out: &mut Vec<Stmt>) -> Compiled<bool> {
        let (Some(init), Some(_)) = (&block.init, &self.launch) else { return Ok(false) };
        let [reduced, spatial] = [true, false].map(|is_reduced| {
            let axes = block.axes.iter().filter(|axis| (axis.kind == AxisKind::Reduce) == is_reduced);
            self.thread_axes(axes.map(|axis| &axis.value))
        });
        let is_plain = block.allocs.is_empty() && block.axes.iter().all(|axis| is_pure(&axis.value));
        if !reduced.contains(&true) || (0..3).any(|axis| reduced[axis] && spatial[axis]) || !is_plain {
            return Ok(false);
        }
        let Some(reducer) = Reducer::of(&Memory::of(self.function), &block.body) else { return Ok(false) };

        for axis in &block.axes {
            self.assign(&axis.var, &axis.value, out)?;
        }
        for matched in &block.matches {
            out.push(self.match_region(matched)?);
        }
        let count = reducer.terms.len();
        let values = [&reducer.terms[..], &[is_first_step(block)]].concat();
        let combine = |old: &[PrimExpr], new: &[PrimExpr]| {
            let is_first = PrimExpr::binary(BinOp::Or, &old[count], &new[count]);
            [reducer.combiner.combine(&old[..count], &new[..count]), vec![is_first]].concat()
        };
        let predicate = block.predicate.as_ref().map_or(PrimExpr::bool(true), |own| own.value.clone());
        let mut steps = Vec::new();
        let totals =
            self.all_reduce(Group::Along(reduced), (&predicate, &reducer.indices), &values, combine, &mut steps)?;

        let mut update = Vec::new();
        guard(self.scalar(&totals.values[count])?, self.suite(&init.value)?, &mut update);
        let old: Vec<PrimExpr> = reducer.buffers.iter().map(|own| PrimExpr::load(own, &reducer.indices[..])).collect();
        let mut stores = Vec::new();
        for (buffer, new) in reducer.buffers.iter().zip(reducer.combiner.combine(&old, &totals.values[..count])) {
            let new = self.scalar(&new)?;
            let new = self.keep(new, &mut update);
            let new = self.named(new, buffer.dtype);
            self.store(buffer, &reducer.indices, &new, Origin::none(), &mut stores)?;
        }
        update.extend(stores);
        let is_local = reducer.buffers.iter().all(|buffer| buffer.storage_scope() == Some(StorageScope::Local));
        let updates = if is_local { totals.exist } else { totals.is_leader };
        guard(self.scalar(&updates)?, update, &mut steps);
        let origin = block.body.last().map_or(Origin::none(), |stmt| stmt.origin);
        out.extend(steps.into_iter().map(|step| Stmt { origin, ..step }));
        Ok(true)
    }
}
