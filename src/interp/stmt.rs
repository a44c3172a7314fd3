//! Compiles statements. Every kind of loop runs in order.

use super::Compiler;
use super::machine::{Code, Fault, FaultKind, Memory};
use crate::ir::tir::{AxisKind, Block, Loop, Stmt, StmtKind};
use crate::ir::{BinOp, Buffer, PrimExpr, Var};

fn sequence(mut steps: Vec<Code<()>>) -> Code<()> {
    match steps.len() {
        1 => steps.remove(0),
        _ => Box::new(move |machine| steps.iter().try_for_each(|step| step(machine))),
    }
}

impl Compiler {
    pub(super) fn body(&mut self, body: &[Stmt]) -> Result<Code<()>, Fault> {
        body.iter().map(|stmt| self.stmt(stmt)).collect::<Result<_, _>>().map(sequence)
    }

    fn stmt(&mut self, stmt: &Stmt) -> Result<Code<()>, Fault> {
        let origin = stmt.origin;
        self.origin = origin;
        match &stmt.kind {
            StmtKind::Store { buffer, indices, value } if value.dtype() == buffer.dtype => {
                let (value, (slot, position)) = (self.expr(value)?, self.element(buffer, indices)?);
                Ok(Box::new(move |machine| {
                    let (value, position) = (value(machine)?, position(machine)?);
                    let memory = &mut machine.buffers[slot];
                    (memory.words[position], memory.is_written[position]) = (value, true);
                    Ok(())
                }))
            }
            StmtKind::Eval(value) => {
                let value = self.expr(value)?;
                Ok(Box::new(move |machine| value(machine).map(drop)))
            }
            StmtKind::Bind { var, value } => self.assign(var, value),
            StmtKind::For(inner) => self.repeat(inner),
            StmtKind::While { condition, body } => {
                let (condition, body) = (self.expr(condition)?, self.body(body)?);
                Ok(Box::new(move |machine| {
                    while condition(machine)? != 0 {
                        machine.spend(1, origin)?;
                        body(machine)?;
                    }
                    Ok(())
                }))
            }
            StmtKind::If(branch) => {
                let (condition, then) = (self.expr(&branch.condition)?, self.body(&branch.then)?);
                let otherwise = self.body(branch.otherwise.as_ref().map_or(&[], |other| &other.value))?;
                Ok(Box::new(move |machine| if condition(machine)? != 0 { then(machine) } else { otherwise(machine) }))
            }
            StmtKind::Block(block) if block.matches.is_empty() => self.block(block),
            StmtKind::Alloc { buffer, .. } => self.allocate(buffer),
            StmtKind::Assert { condition, .. } => {
                let condition = self.expr(condition)?;
                Ok(Box::new(move |machine| {
                    if condition(machine)? != 0 { Ok(()) } else { Err(Fault::new(FaultKind::AssertionFailed, origin)) }
                }))
            }
            _ => Err(self.fault(FaultKind::Unsupported)),
        }
    }

    fn assign(&mut self, var: &Var, value: &PrimExpr) -> Result<Code<()>, Fault> {
        let (value, slot) = (self.expr(value)?, self.define(var));
        Ok(Box::new(move |machine| value(machine).map(|value| machine.vars[slot] = value)))
    }

    fn allocate(&mut self, buffer: &Buffer) -> Result<Code<()>, Fault> {
        let dims = buffer.dims().iter().map(|dim| self.expr(dim)).collect::<Result<Vec<_>, _>>()?;
        let (slot, origin) = (self.define_buffer(buffer)?, self.origin);
        Ok(Box::new(move |machine| {
            let shape = dims.iter().map(|dim| Ok(dim(machine)? as usize)).collect::<Result<_, _>>()?;
            machine.buffers[slot] =
                Memory::empty(shape, machine.budget).ok_or_else(|| Fault::new(FaultKind::OverBudget, origin))?;
            machine.spend(machine.buffers[slot].words.len() as u64 / 16, origin)
        }))
    }

    fn repeat(&mut self, inner: &Loop) -> Result<Code<()>, Fault> {
        let (min, extent) = (self.expr(&inner.range.min)?, self.expr(&inner.range.extent)?);
        let (step, origin) = (self.expr(inner.step.as_ref().unwrap_or(&PrimExpr::literal(1)))?, self.origin);
        let (slot, body) = (self.define(&inner.var), self.body(&inner.body)?);
        Ok(Box::new(move |machine| {
            let (min, extent) = (min(machine)?, (extent(machine)? as i64).max(0) as u64);
            let step = usize::try_from(step(machine)? as i64)
                .ok()
                .filter(|step| *step > 0)
                .ok_or_else(|| Fault::new(FaultKind::Unsupported, origin))?;
            machine.spend(extent / step as u64, origin)?;
            (0..extent).step_by(step).try_for_each(|offset| {
                machine.vars[slot] = min.wrapping_add(offset);
                body(machine)
            })
        }))
    }

    fn block(&mut self, block: &Block) -> Result<Code<()>, Fault> {
        let predicate = block.predicate.as_ref().map(|predicate| self.expr(&predicate.value)).transpose()?;
        let mut steps =
            block.axes.iter().map(|axis| self.assign(&axis.var, &axis.value)).collect::<Result<Vec<_>, _>>()?;
        for buffer in &block.allocs {
            steps.push(self.allocate(buffer)?);
        }
        if let Some(init) = &block.init {
            let reduced = block.axes.iter().filter(|axis| axis.kind == AxisKind::Reduce);
            let is_first = reduced.fold(PrimExpr::bool(true), |all, axis| {
                all.and(PrimExpr::binary(BinOp::Eq, &axis.var, &axis.domain.min))
            });
            let (is_first, init) = (self.expr(&is_first)?, self.body(&init.value)?);
            steps.push(Box::new(move |machine| if is_first(machine)? != 0 { init(machine) } else { Ok(()) }));
        }
        steps.push(self.body(&block.body)?);
        let run = sequence(steps);
        Ok(match predicate {
            Some(predicate) => Box::new(move |machine| if predicate(machine)? != 0 { run(machine) } else { Ok(()) }),
            None => run,
        })
    }
}
