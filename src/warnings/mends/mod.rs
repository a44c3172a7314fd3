//! The function without one of its faults, where it is clear what was meant.

mod barrier;
mod padding;

use super::Fault;
use crate::diagnostic::Rule;
use crate::dialect::Dialect;
use crate::ir::gpu::StorageScope;
use crate::ir::relax::Function;
use crate::ir::tir::{AxisKind, Block, Branch, Clause, Loop, LoopKind, Region, Stmt, StmtKind};
use crate::ir::walk::{Node, Walker, used_vars};
use crate::ir::{BinOp, Buffer, Definition, Origin, PrimExpr};
use crate::kernel::{effects, regions};
use crate::print;

/// The title of the mend, and its result.
pub fn mended(function: &Definition, fault: &Fault, dialect: Dialect) -> Option<(String, Definition)> {
    match function {
        Definition::Relax(graph) if fault.rule == Rule::ReturnMismatch && graph.origin == fault.origin => {
            let (ret, known) = (graph.body.result.value.ty(), graph.params.iter().map(|param| param.ty.clone()));
            let known = used_vars(&known.collect::<Vec<_>>());
            (ret.unknown().is_none() && used_vars(&ret).iter().all(|size| known.contains(size))).then_some(())?;
            let graph = Function { annotated_ret: Some(ret.clone()), ret, ..Function::clone(graph) };
            Some(("Annotate the type of the result".into(), Definition::Relax(graph.into())))
        }
        Definition::Prim(kernel) if fault.rule == Rule::BankConflict => padding::padded(kernel, fault),
        Definition::Prim(kernel) if let Some(mended) = barrier::with_barrier(kernel, fault, dialect) => Some(mended),
        Definition::Prim(_) => {
            let mut mender = Mender { fault, titles: Vec::new() };
            let mended = function.rewritten(&mut mender);
            // A macro puts one line in several places, which may need different mends.
            (mender.titles.len() == 1).then(|| (mender.titles.remove(0), mended))
        }
        _ => None,
    }
}

struct Mender<'a> {
    fault: &'a Fault,
    titles: Vec<String>,
}

impl Mender<'_> {
    fn mend(&self, stmt: &Stmt) -> Option<(String, Stmt)> {
        let (title, block) = match (self.fault.rule, &stmt.kind) {
            (Rule::Race, StmtKind::For(inner)) if stmt.origin == self.fault.origin => {
                matches!(inner.kind, LoopKind::Parallel | LoopKind::Vectorized).then_some(())?;
                let serial = Loop { kind: LoopKind::Serial, ..Loop::clone(inner) };
                return Some((format!("Make the loop `{}` serial", inner.var.name), serial.at(stmt.origin)));
            }
            (Rule::OutOfBounds, StmtKind::Store { buffer, .. }) if stmt.origin == self.fault.origin => {
                return self.guarded(stmt, buffer);
            }
            (Rule::AxisOutOfDomain, StmtKind::Block(block)) => self.with_predicate(block)?,
            (Rule::MissingRegion, StmtKind::Block(block)) => self.regions(block)?,
            (Rule::AxisKind, StmtKind::Block(block)) => self.axis_kind(block)?,
            (Rule::Uninitialised, StmtKind::Block(block)) => self.start_at_zero(block)?,
            _ => return None,
        };
        Some((title, block.at(stmt.origin)))
    }

    /// A thread past the end has nothing to store in global memory. In other memory it may owe the rest a value.
    fn guarded(&self, store: &Stmt, buffer: &Buffer) -> Option<(String, Stmt)> {
        let condition = self.fault.guard.clone().filter(|_| buffer.storage_scope() == Some(StorageScope::Global))?;
        let title = format!("Guard it with `if {}`", print::prim(&condition));
        let branch = Branch { condition, then: vec![store.clone()], otherwise: None };
        Some((title, Stmt::new(StmtKind::If(Box::new(branch)), Origin::none()))).filter(|_| !effects::has_effect(store))
    }

    fn with_predicate(&self, block: &Block) -> Option<(String, Block)> {
        let guard =
            self.fault.guard.clone().filter(|_| block.axes.iter().any(|axis| axis.origin == self.fault.origin))?;
        let title = format!("Guard the block with `T.where({})`", print::prim(&guard));
        let predicate = match &block.predicate {
            Some(old) => Clause { value: old.value.clone().and(guard), origin: old.origin },
            None => Clause::unwritten(guard),
        };
        Some((title, Block { predicate: Some(predicate), ..block.clone() }))
    }

    fn regions(&self, block: &Block) -> Option<(String, Block)> {
        let is_meant = |clause: &Option<Clause<Vec<Region>>>| clause.iter().any(|own| own.origin == self.fault.origin);
        let is_reads = is_meant(&block.reads);
        (is_reads || is_meant(&block.writes)).then_some(())?;
        let (reads, writes) = regions::infer_afresh(block);
        let mut block = block.clone();
        let (stated, mut needed, name) =
            if is_reads { (block.reads.as_mut()?, reads, "reads") } else { (block.writes.as_mut()?, writes, "writes") };
        // A region that no access needs may be there for an intrinsic.
        let mut all = Vec::new();
        for old in &stated.value {
            match needed.iter().position(|new| new.buffer == old.buffer) {
                Some(index) => all.push(needed.remove(index)),
                None if all.iter().any(|new: &Region| new.buffer == old.buffer) => {}
                None => all.push(old.clone()),
            }
        }
        stated.value = [all, needed].concat();
        Some((format!("Write the regions that the block {name}"), block))
    }

    fn axis_kind(&self, block: &Block) -> Option<(String, Block)> {
        let index = block.axes.iter().position(|axis| Some(&axis.var) == self.fault.subject.as_ref())?;
        let mut block = block.clone();
        let axis = &mut block.axes[index];
        let (kind, what) = if axis.kind == AxisKind::Spatial {
            (AxisKind::Reduce, "a reduction")
        } else {
            (AxisKind::Spatial, "a spatial")
        };
        axis.kind = kind;
        Some((format!("Declare `{}` {what} axis", axis.var.name), block))
    }

    /// Only a sum shows what it starts from.
    fn start_at_zero(&self, block: &Block) -> Option<(String, Block)> {
        let [only] = &block.body[..] else { return None };
        let StmtKind::Store { buffer, indices, value } = &only.kind else { return None };
        let (BinOp::Add, left, right) = value.as_binary()? else { return None };
        let is_running_value = |part: &PrimExpr| {
            part.origin() == self.fault.origin && crate::kernel::accesses::is_load_of(part, buffer, indices)
        };
        let is_reduction = block.init.is_none() && block.axes.iter().any(|axis| axis.kind == AxisKind::Reduce);
        (is_reduction && (is_running_value(left) || is_running_value(right))).then_some(())?;
        let zero = PrimExpr::constant(0, buffer.dtype);
        let store = Stmt::new(
            StmtKind::Store { buffer: buffer.clone(), indices: indices.clone(), value: zero },
            Default::default(),
        );
        let init = Some(Clause::unwritten(vec![store]));
        Some(("Start the sum at zero with `T.init`".into(), Block { init, ..block.clone() }))
    }
}

impl Walker for Mender<'_> {
    fn prim(&mut self, _: &PrimExpr) -> Option<PrimExpr> {
        None
    }

    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        let Some((title, mended)) = self.mend(stmt) else { return stmt.descend(self) };
        self.titles.push(title);
        Some(mended)
    }
}
