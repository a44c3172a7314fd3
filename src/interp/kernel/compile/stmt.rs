//! Compiles statements other than loops.

use smol_str::SmolStr;

use super::expr::supported;
use super::independence::Role;
use super::index::Atom;
use super::{Compiled, Compiler};
use crate::interp::Fault;
use crate::interp::kernel::code::{Accumulation, Expr, Jump, Kind, Stmt};
use crate::interp::kernel::operation::Operation;
use crate::ir::tir::{self, AxisKind, Block, Param, Scope, ScopeKind, StmtKind};
use crate::ir::{Attr, BinOp, Buffer, DType, Definition, Origin, PrimExpr, Var};
use crate::kernel::accesses::is_load_of;
use crate::kernel::effects::has_effect;

fn message_text(message: &Attr) -> String {
    match message {
        Attr::List(parts) => parts.last().map(message_text).unwrap_or_default(),
        other => other.as_str().unwrap_or_default().into(),
    }
}

/// Runs a body where a condition holds.
pub fn guard(condition: Expr, body: Vec<Stmt>, out: &mut Vec<Stmt>) {
    match condition.as_int() {
        Some(0) => {}
        Some(_) => out.extend(body),
        None => out.push(Kind::If(condition, body, Vec::new()).into()),
    }
}

/// The condition under which a block's `T.init` runs.
pub fn is_first_step(block: &Block) -> PrimExpr {
    let reduced = block.axes.iter().filter(|axis| axis.kind == AxisKind::Reduce);
    reduced.fold(PrimExpr::bool(true), |all, axis| all.and(PrimExpr::binary(BinOp::Eq, &axis.var, &axis.domain.min)))
}

impl Compiler<'_> {
    pub(super) fn suite(&mut self, body: &[tir::Stmt]) -> Compiled<Vec<Stmt>> {
        let mut out = Vec::new();
        self.body(body, &mut out)?;
        Ok(out)
    }

    pub(super) fn body(&mut self, body: &[tir::Stmt], out: &mut Vec<Stmt>) -> Compiled<()> {
        for stmt in body {
            let start = out.len();
            let outer_views = std::mem::take(&mut self.implicit_views);
            self.insert_barrier(stmt, out);
            self.stmt(stmt, out).map_err(|fault| fault.at(stmt.origin))?;
            for (buffer, declaration) in std::mem::replace(&mut self.implicit_views, outer_views).into_iter().rev() {
                self.buffers.remove(&buffer);
                out.insert(start, declaration);
            }
            for unplaced in out[start..].iter_mut().filter(|own| !own.origin.is_written()) {
                unplaced.origin = stmt.origin;
            }
        }
        Ok(())
    }

    pub(super) fn stmt(&mut self, stmt: &tir::Stmt, out: &mut Vec<Stmt>) -> Compiled<()> {
        if self.starts_launch(stmt) {
            return self.launch(stmt, out);
        }
        let kind = match &stmt.kind {
            StmtKind::Store { buffer, indices, value } => return self.store(buffer, indices, value, stmt.origin, out),
            StmtKind::Bind { var, value } => return self.assign(var, value, out),
            StmtKind::For(inner) => return self.any_loop(inner, out),
            StmtKind::Block(block) => return self.block(block, out),
            StmtKind::Scope(scope) => return self.scope(scope, out),
            StmtKind::Alloc { buffer, .. } | StmtKind::Decl(buffer) => self.declare(buffer, buffer.data.as_ref())?.kind,
            StmtKind::Eval(value) => Kind::Eval(self.scalar(value)?),
            StmtKind::While { condition, body } => {
                let outer = *self.contents();
                let kind = Kind::While(self.scalar(condition)?, self.suite(body)?);
                self.contents().breaks = outer.breaks;
                self.contents().has_loop = true;
                self.may_idle(true);
                kind
            }
            StmtKind::If(branch) => {
                let otherwise = branch.otherwise.as_ref().map_or(&[][..], |other| &other.value);
                Kind::If(self.scalar(&branch.condition)?, self.suite(&branch.then)?, self.suite(otherwise)?)
            }
            StmtKind::Assert { condition, message } => {
                Kind::If(self.scalar(condition)?, Vec::new(), vec![Kind::Fail(message_text(message)).into()])
            }
            StmtKind::Return(value) => self.leave(value)?,
            StmtKind::Break => {
                self.contents().breaks = true;
                Kind::Jump(Jump::Break)
            }
            StmtKind::Continue => Kind::Jump(Jump::Continue),
            StmtKind::Ids { .. } => {
                return Err(Fault::unsupported("a scope id whose range does not follow from its `T.device_entry()`"));
            }
            StmtKind::Opaque { code, .. } => return Err(Fault::unsupported(format!("`{}`", code.text))),
        };
        out.push(kind.into());
        Ok(())
    }

    pub(super) fn leave(&mut self, value: &PrimExpr) -> Compiled<Kind> {
        self.contents().returns = true;
        let result = self.callers.last().map_or(0, |(_, result)| *result);
        Ok(Kind::Return(result, self.scalar(value)?, self.held(value)))
    }

    pub(super) fn store(
        &mut self,
        buffer: &Buffer,
        indices: &[PrimExpr],
        value: &PrimExpr,
        origin: Origin,
        out: &mut Vec<Stmt>,
    ) -> Compiled<()> {
        let width = PrimExpr::load(buffer, indices).dtype();
        supported(width)?;
        if let Some(accumulation) = self.accumulation(buffer, indices, value, origin)? {
            out.push(Kind::Accumulate(Box::new(accumulation)).into());
            return Ok(());
        }
        // Every lane is read before any is written.
        let mut stores = Vec::new();
        for lane in 0..width.lanes as usize {
            let mut value = self.typed(value, width, lane)?;
            let mut access = self.write(buffer, indices, lane, origin)?;
            if !width.is_scalar() {
                value = self.keep(value, out).into();
                access.indices = access.indices.into_iter().map(|index| self.keep(index, out).into()).collect();
            }
            stores.push(Kind::Store(Box::new(access), value).into());
        }
        out.extend(stores);
        Ok(())
    }

    /// A step of a `float32` sum or extremum, which can be taken in place.
    fn accumulation(
        &mut self,
        buffer: &Buffer,
        indices: &[PrimExpr],
        value: &PrimExpr,
        origin: Origin,
    ) -> Compiled<Option<Accumulation>> {
        let Some((op @ (BinOp::Add | BinOp::Min | BinOp::Max), old, term)) = value.as_binary() else { return Ok(None) };
        let is_single = [value, old].iter().all(|own| self.mode.held(own.dtype()) == DType::FLOAT32);
        if !is_single || !is_load_of(old, buffer, indices) || has_effect(value) {
            return Ok(None);
        }
        let load = self.read(buffer, indices, 0, old.origin())?;
        self.set_role(self.touches.len() - 1, Role::Accumulator);
        let term = self.typed(term, DType::FLOAT32, 0)?;
        let store = self.write(buffer, indices, 0, origin)?;
        self.set_role(self.touches.len() - 1, Role::Accumulator);
        Ok(Some(Accumulation { load, store, operation: Operation::binary(op, DType::FLOAT32, origin), term }))
    }

    /// Of the touches from this one on.
    fn set_role(&mut self, first: usize, role: Role) {
        self.touches[first..].iter_mut().for_each(|touch| touch.role = role);
    }

    pub(super) fn assign(&mut self, var: &Var, value: &PrimExpr, out: &mut Vec<Stmt>) -> Compiled<()> {
        let lane = |lane: u16| {
            let value = self.typed(value, var.dtype(), lane.into())?;
            Ok(self.keep(value, out))
        };
        let lanes = (0..var.dtype().lanes.unsigned_abs()).map(lane).collect::<Compiled<_>>()?;
        self.vars.insert(var.clone(), lanes);
        match self.target(value) {
            Some(storage) => self.pointers.insert(var.clone(), storage),
            None => self.pointers.remove(var),
        };
        Ok(())
    }

    fn scope(&mut self, scope: &Scope, out: &mut Vec<Stmt>) -> Compiled<()> {
        match &scope.kind {
            ScopeKind::Attr { key, .. } if matches!(key.as_str(), "thread_extent" | "virtual_thread") => {
                Err(Fault::unsupported(format!("the attribute `{key}`")))
            }
            ScopeKind::Attr { node: Attr::Lambda(combiner), .. } => self.with_combiner(combiner, &scope.body, out),
            ScopeKind::Attr { .. } => self.body(&scope.body, out),
            // A thread that is launched again inside its own scope keeps its position.
            ScopeKind::Launch { var, .. } if self.vars.contains_key(var) => self.body(&scope.body, out),
            ScopeKind::Launch { var, tag, extent } => {
                let serial = tir::Loop::serial(var.clone(), extent.clone(), scope.body.clone());
                let bound = tir::Loop { kind: tir::LoopKind::Thread(tag.clone()), ..serial };
                match self.launch {
                    Some(_) => self.bound_loop(&bound, tag, out)?,
                    None => self.any_loop(&bound, out)?,
                }
                self.vars.remove(var);
                Ok(())
            }
        }
    }

    fn block(&mut self, block: &Block, out: &mut Vec<Stmt>) -> Compiled<()> {
        if self.reduce_across_threads(block, out)? {
            return Ok(());
        }
        let predicate = block.predicate.as_ref().map_or(Ok(Expr::Word(1)), |own| self.scalar(&own.value))?;
        let mut steps = Vec::new();
        for axis in &block.axes {
            self.assign(&axis.var, &axis.value, &mut steps)?;
        }
        for buffer in &block.allocs {
            steps.push(self.declare(buffer, None)?);
        }
        for matched in &block.matches {
            steps.push(self.match_region(matched)?);
        }
        if let Some(init) = &block.init {
            let is_first = self.scalar(&is_first_step(block))?;
            let first_touch = self.touches.len();
            guard(is_first, self.suite(&init.value)?, &mut steps);
            if self.starts_with_innermost_loop(block)? {
                self.set_role(first_touch, Role::Init);
            }
        }
        self.body(&block.body, &mut steps)?;
        guard(predicate, steps, out);
        Ok(())
    }

    /// Whether a reduction can take its first step only in the first iteration of the innermost loop.
    fn starts_with_innermost_loop(&mut self, block: &Block) -> Compiled<bool> {
        let Some(counter) = self.levels[self.depth()].counter else { return Ok(false) };
        for axis in block.axes.iter().filter(|axis| axis.kind == AxisKind::Reduce) {
            let value = self.scalar(&PrimExpr::from(&axis.var))?;
            let rises = self.linear(&value).and_then(|sum| sum.factor(counter)).is_some_and(|factor| factor > 0);
            if rises && self.bounds(&value).zip(axis.domain.min.as_int()).is_some_and(|((low, _), min)| low >= min) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A call to another kernel, which is compiled in its place.
    pub(super) fn call(&mut self, name: &SmolStr, args: &[PrimExpr]) -> Compiled<Expr> {
        /// Bounds the copies that a deep tree of calls makes.
        const MAX_SLOTS: usize = 1 << 18;
        let callee = match self.module.get(name) {
            Some(Definition::Prim(callee)) if callee.params.len() == args.len() && self.slots.len() < MAX_SLOTS => {
                callee
            }
            _ => return Err(Fault::unsupported(format!("this call to `{name}`"))),
        };
        if self.callers.iter().any(|(caller, _)| caller == name) {
            return Err(Fault::unsupported(format!("the recursive kernel `{name}`")));
        }
        let mut steps = self.pass(&callee.params, args)?;
        let result = self.pinned_slot();
        steps.push(Kind::Bind(result, Expr::Word(0)).into());
        self.callers.push((name.clone(), result));
        let outer = *self.contents();
        let body = self.suite(&callee.body).map_err(|fault| fault.at(callee.origin))?;
        self.contents().returns = outer.returns;
        self.callers.pop();
        steps.push(Stmt { kind: Kind::Call(body), origin: callee.origin });
        Ok(Expr::After(steps, Box::new(Expr::Slot(result))))
    }

    /// Binds the parameters of a callee. An argument may call the same kernel, so all are evaluated first.
    fn pass(&mut self, params: &[Param], args: &[PrimExpr]) -> Compiled<Vec<Stmt>> {
        let mut steps = Vec::new();
        let mut held = Vec::new();
        for arg in args {
            let var = Var::generated("", arg.dtype());
            self.assign(&var, arg, &mut steps)?;
            held.push(PrimExpr::Var(var));
        }
        for (param, arg) in params.iter().zip(&held) {
            if let Param::Scalar(var) = param {
                self.assign(var, arg, &mut steps)?;
            }
        }
        for (param, arg) in params.iter().zip(&held) {
            if let Param::Buffer { buffer, .. } = param {
                steps.push(self.declare(buffer, Some(arg))?);
            }
        }
        Ok(steps)
    }

    /// The value of a variable that has been defined.
    pub(super) fn value_of(&self, var: &Var) -> Expr {
        self.vars.get(var).and_then(|lanes| lanes.first().copied()).unwrap_or(Atom::Word(0)).into()
    }
}
