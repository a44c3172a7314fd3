//! Compiles statements. The iterations of every kind of loop run one after another.

use smallvec::SmallVec;
use smol_str::SmolStr;

use super::{Code, Compiler, Order, Word};
use crate::interp::{Fault, FaultKind};
use crate::ir::tir::{AxisKind, Block, Loop, LoopKind, Param, Scope, ScopeKind, Stmt, StmtKind};
use crate::ir::{Attr, BinOp, Buffer, Definition, Origin, PrimExpr, Var};

/// Where control goes after a statement.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Next,
    Break,
    Continue,
    Return,
}

fn sequence(mut steps: Vec<Code<Flow>>) -> Code<Flow> {
    if steps.len() == 1 {
        return steps.remove(0);
    }
    Box::new(move |machine| {
        for step in &steps {
            match step(machine)? {
                Flow::Next => {}
                leaves => return Ok(leaves),
            }
        }
        Ok(Flow::Next)
    })
}

fn guarded(condition: Word, then: Code<Flow>) -> Code<Flow> {
    Box::new(move |machine| if condition.get(machine)? != 0 { then(machine) } else { Ok(Flow::Next) })
}

fn message_text(message: &Attr) -> String {
    match message {
        Attr::List(parts) => parts.last().map(message_text).unwrap_or_default(),
        other => other.as_str().unwrap_or_default().into(),
    }
}

impl Compiler<'_> {
    pub(super) fn body(&mut self, body: &[Stmt]) -> Result<Code<Flow>, Fault> {
        let placed = |stmt: &Stmt| -> Result<Code<Flow>, Fault> {
            let origin = stmt.origin;
            let code = self.stmt(stmt).map_err(|fault| fault.at(origin))?;
            Ok(Box::new(move |machine| code(machine).map_err(|fault| fault.at(origin))))
        };
        body.iter().map(placed).collect::<Result<_, _>>().map(sequence)
    }

    fn stmt(&mut self, stmt: &Stmt) -> Result<Code<Flow>, Fault> {
        Ok(match &stmt.kind {
            StmtKind::Store { buffer, indices, value } => self.store(buffer, indices, value)?,
            StmtKind::Eval(value) => {
                let value = self.word(value)?;
                Box::new(move |machine| value.get(machine).map(|_| Flow::Next))
            }
            StmtKind::Bind { var, value } => self.assign(var, value)?,
            StmtKind::For(inner) => self.repeat(inner)?,
            StmtKind::While { condition, body } => {
                let (condition, body) = (self.word(condition)?, self.body(body)?);
                Box::new(move |machine| {
                    while condition.get(machine)? != 0 {
                        machine.meter.step()?;
                        match body(machine)? {
                            Flow::Break => break,
                            Flow::Return => return Ok(Flow::Return),
                            Flow::Next | Flow::Continue => {}
                        }
                    }
                    Ok(Flow::Next)
                })
            }
            StmtKind::If(branch) => {
                let (condition, then) = (self.word(&branch.condition)?, self.body(&branch.then)?);
                let otherwise = self.body(branch.otherwise.as_ref().map_or(&[], |other| &other.value))?;
                Box::new(move |machine| if condition.get(machine)? != 0 { then(machine) } else { otherwise(machine) })
            }
            StmtKind::Block(block) => self.block(block)?,
            StmtKind::Alloc { buffer, .. } | StmtKind::Decl(buffer) => self.declare(buffer, buffer.data.as_ref())?,
            StmtKind::Scope(scope) => self.scope(scope)?,
            StmtKind::Assert { condition, message } => {
                let message = message_text(message);
                let fail = Box::new(move |_: &mut _| Err(FaultKind::AssertionFailed(message.clone()).into()));
                guarded(self.word(&!condition.clone())?, fail)
            }
            StmtKind::Return(value) => {
                let value = self.word(value)?;
                Box::new(move |machine| {
                    machine.returned = value.get(machine)?;
                    Ok(Flow::Return)
                })
            }
            StmtKind::Break => Box::new(|_| Ok(Flow::Break)),
            StmtKind::Continue => Box::new(|_| Ok(Flow::Continue)),
            StmtKind::Ids { .. } => return Err(Fault::unsupported("code that asks for its thread's position")),
            StmtKind::Opaque { code, .. } => return Err(Fault::unsupported(format!("`{}`", code.text))),
        })
    }

    fn store(&mut self, buffer: &Buffer, indices: &[PrimExpr], value: &PrimExpr) -> Result<Code<Flow>, Fault> {
        let width = PrimExpr::load(buffer, indices).dtype();
        super::expr::supported(width)?;
        let lane = |lane| Ok((self.typed(value, width, lane)?, self.access(buffer, indices, lane, Origin::none())?));
        let mut lanes = (0..width.lanes as usize).map(lane).collect::<Result<Vec<_>, Fault>>()?;
        if lanes.len() == 1 {
            let (value, access) = lanes.remove(0);
            return Ok(Box::new(move |machine| {
                let (value, place) = (value.get(machine)?, access.locate(machine, FaultKind::WriteOutOfBounds)?);
                machine.store(place, value);
                Ok(Flow::Next)
            }));
        }
        // Every lane is read before any is written.
        Ok(Box::new(move |machine| {
            let mut writes = SmallVec::<[_; 16]>::new();
            for (value, access) in &lanes {
                writes.push((value.get(machine)?, access.locate(machine, FaultKind::WriteOutOfBounds)?));
            }
            writes.into_iter().for_each(|(value, place)| machine.store(place, value));
            Ok(Flow::Next)
        }))
    }

    pub(super) fn assign(&mut self, var: &Var, value: &PrimExpr) -> Result<Code<Flow>, Fault> {
        let lanes = (0..var.dtype().lanes.unsigned_abs()).map(|lane| self.typed(value, var.dtype(), lane.into()));
        let lanes = lanes.collect::<Result<Vec<_>, _>>()?;
        let first = self.define(var);
        Ok(Box::new(move |machine| {
            for (lane, value) in lanes.iter().enumerate() {
                machine.slots[first + lane] = value.get(machine)?;
            }
            Ok(Flow::Next)
        }))
    }

    fn repeat(&mut self, inner: &Loop) -> Result<Code<Flow>, Fault> {
        let (min, extent) = (self.word(&inner.range.min)?, self.word(&inner.range.extent)?);
        let step = self.word(inner.step.as_ref().unwrap_or(&PrimExpr::literal(1)))?;
        let is_reversed =
            self.order == Order::Backwards && matches!(inner.kind, LoopKind::Parallel | LoopKind::Vectorized);
        let (var, slot, body) = (inner.var.clone(), self.define(&inner.var), self.body(&inner.body)?);
        Ok(Box::new(move |machine| {
            let (min, extent, step) = (min.int(machine)?, extent.int(machine)?, step.int(machine)?);
            if step <= 0 {
                return Err(Fault::unsupported(format!("a loop whose step is {step}")));
            }
            let count = (extent.max(0) as u64).div_ceil(step as u64) as i64;
            for turn in 0..count {
                let value = min.wrapping_add(if is_reversed { count - 1 - turn } else { turn } * step);
                machine.slots[slot] = value as u64;
                machine.meter.step()?;
                match body(machine).map_err(|fault| fault.in_loop(&var, value))? {
                    Flow::Break => break,
                    Flow::Return => return Ok(Flow::Return),
                    Flow::Next | Flow::Continue => {}
                }
            }
            Ok(Flow::Next)
        }))
    }

    fn scope(&mut self, scope: &Scope) -> Result<Code<Flow>, Fault> {
        match &scope.kind {
            ScopeKind::Attr { key, .. } if matches!(key.as_str(), "thread_extent" | "virtual_thread") => {
                Err(Fault::unsupported(format!("the attribute `{key}`")))
            }
            ScopeKind::Attr { .. } => self.body(&scope.body),
            ScopeKind::Launch { var, extent, .. } => {
                // A thread that is launched again inside its own scope keeps its position.
                if self.vars.contains_key(var) {
                    return self.body(&scope.body);
                }
                let threads = self.repeat(&Loop::serial(var.clone(), extent.clone(), scope.body.clone()));
                self.vars.remove(var);
                threads
            }
        }
    }

    fn block(&mut self, block: &Block) -> Result<Code<Flow>, Fault> {
        let predicate = block.predicate.as_ref().map(|predicate| self.word(&predicate.value)).transpose()?;
        let mut steps = Vec::new();
        for axis in &block.axes {
            match axis.value.as_var().and_then(|var| self.vars.get(var)) {
                Some(&slot) => drop(self.vars.insert(axis.var.clone(), slot)),
                None => steps.push(self.assign(&axis.var, &axis.value)?),
            }
        }
        for buffer in &block.allocs {
            steps.push(self.declare(buffer, None)?);
        }
        for matched in &block.matches {
            steps.push(self.match_region(matched)?);
        }
        if let Some(init) = &block.init {
            let reduced = block.axes.iter().filter(|axis| axis.kind == AxisKind::Reduce);
            let is_first = reduced.fold(PrimExpr::bool(true), |all, axis| {
                all.and(PrimExpr::binary(BinOp::Eq, &axis.var, &axis.domain.min))
            });
            steps.push(guarded(self.word(&is_first)?, self.body(&init.value)?));
        }
        steps.push(self.body(&block.body)?);
        let run = sequence(steps);
        Ok(match predicate {
            Some(predicate) => guarded(predicate, run),
            None => run,
        })
    }

    /// A call to another kernel, which is compiled in its place.
    pub(super) fn call(&mut self, name: &SmolStr, args: &[PrimExpr]) -> Result<Word, Fault> {
        /// Bounds the copies that a deep tree of calls makes.
        const MAX_SLOTS: usize = 1 << 20;
        let callee = match self.module.get(name) {
            Some(Definition::Prim(callee)) if callee.params.len() == args.len() && self.slots.len() < MAX_SLOTS => {
                callee
            }
            _ => return Err(Fault::unsupported(format!("this call to `{name}`"))),
        };
        if self.callers.contains(name) {
            return Err(Fault::unsupported(format!("the recursive kernel `{name}`")));
        }
        let mut steps = Vec::new();
        for (param, arg) in callee.params.iter().zip(args) {
            if let Param::Scalar(var) = param {
                steps.push(self.assign(var, arg)?);
            }
        }
        for (param, arg) in callee.params.iter().zip(args) {
            if let Param::Buffer { buffer, .. } = param {
                steps.push(self.declare(buffer, Some(arg))?);
            }
        }
        self.callers.push(name.clone());
        let origin = callee.origin;
        let (bind, body) = (sequence(steps), self.body(&callee.body).map_err(|fault| fault.at(origin))?);
        self.callers.pop();
        Ok(Word::code(move |machine| {
            bind(machine)?;
            body(machine).map_err(|fault| fault.at(origin))?;
            Ok(machine.returned)
        }))
    }
}
