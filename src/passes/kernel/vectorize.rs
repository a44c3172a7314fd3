//! Turns the bodies of `T.vectorized` loops into vector operations. A statement that has none keeps a serial loop.
//!
//! ```text
//! for i in T.vectorized(4):    =>    B[0:4] = A[T.Ramp(0, 1, 4)] + T.Broadcast(1, 4)
//!     B[i] = A[i] + 1
//! ```

use rustc_hash::FxHashMap;

use super::edit::{iterations, splice, substituted};
use super::lanes::{on_ramp, ramp, widened};
use super::{Rewritten, each_kernel, forbid_blocks, has, offer, would_change};
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Body, Branch, Clause, Loop, LoopKind, Stmt, StmtKind};
use crate::ir::walk::{Node, Walker, uses_var};
use crate::ir::{Origin, PrimExpr, PrimKind, Type, Var};
use crate::kernel::dependence::{Concurrency, Nest};
use crate::kernel::effects::{Jumps, has_effect, is_pure};
use crate::kernel::{Model, Verdict};
use crate::passes::{Pass, flag};
use crate::validate::Dissolves;
use crate::validate::gate::Results;
use crate::validate::{Code, Refusal};

pub const PASS: Pass = Pass {
    namespace: "tirx",
    name: "VectorizeLoop",
    doc: "Turns the bodies of vectorized loops into vector operations.",
    transform: |module, call| {
        let [enabled] = call.bind(["enable_vectorize"]).map_err(Refusal::misuse)?;
        let is_enabled = enabled.is_none() || flag(enabled, "enable_vectorize")?;
        each_kernel(module, Dissolves::Nothing, |kernel| vectorized(kernel, is_enabled))
    },
    results: Results::Kept,
    offer: |_, function| {
        offer(function, "write the vectorized loops as vector operations", |kernel| {
            has(&kernel.function.body, |stmt| stmt.as_loop().is_some_and(|inner| inner.kind == LoopKind::Vectorized))
                && would_change(kernel, |kernel| vectorized(kernel, true))
        })
    },
};

fn vectorized(model: &Model, is_enabled: bool) -> Rewritten {
    let mut finder = Finder { model, is_enabled, refusal: None };
    let body = finder.body(&model.function.body);
    finder.refusal.map_or(Ok(body), Err)
}

/// The functions that also take vectors.
const LANEWISE: &str = "Select bitwise_and bitwise_not bitwise_or bitwise_xor ceil cos cosh erf exp exp10 exp2 fabs \
    floor fma likely log log10 log1p log2 nearbyint popcount pow q_multiply_shift q_multiply_shift_per_axis \
    round rsqrt shift_left shift_right sigmoid sin sinh sqrt tan tanh trunc";

fn lane_count(inner: &Loop) -> Option<i16> {
    i16::try_from(iterations(inner)?.0).ok().filter(|lanes| *lanes > 0)
}

struct Finder<'a> {
    model: &'a Model,
    is_enabled: bool,
    refusal: Option<Refusal>,
}

impl Walker for Finder<'_> {
    fn prim(&mut self, _: &PrimExpr) -> Option<PrimExpr> {
        None
    }

    fn body(&mut self, body: &[Stmt]) -> Option<Body> {
        splice(body, |stmt| {
            let new = stmt.descend(self);
            match new.as_ref().unwrap_or(stmt).as_loop() {
                Some(inner) if inner.kind == LoopKind::Vectorized => {
                    self.replacement(stmt, inner).map_err(|refusal| self.refusal.get_or_insert(refusal)).ok()?
                }
                _ => new.map(|new| vec![new]),
            }
        })
    }
}

impl Finder<'_> {
    /// `inner` is the loop once those inside it are vectorized.
    fn replacement(&self, written: &Stmt, inner: &Loop) -> Rewritten {
        let origin = written.origin;
        let serial = || Ok(Some(vec![Loop { kind: LoopKind::Serial, ..inner.clone() }.at(origin)]));
        if !self.is_enabled {
            return serial();
        }
        forbid_blocks(&inner.body, |_| true, "is in a vectorized loop, so LowerOpaqueBlock must come first")?;
        let refuse =
            |problem: String| Err(Refusal::not_applicable(origin, format!("loop `{}` {problem}", inner.var.name)));
        let Some(lanes) = lane_count(inner) else {
            return refuse(format!("cannot be vectorized, since its extent is not a constant from 1 to {}", i16::MAX));
        };
        let independence = Nest::new(self.model, &[written]).may_run_at_once(Concurrency::Lanes, &|_| true);
        if let Verdict::Refuted(conflict) = &independence {
            let name = &inner.var.name;
            let buffer = &conflict.buffer.name;
            let message = format!(
                "loop `{name}` cannot be vectorized, since its iterations depend on each other through `{buffer}`"
            );
            return Err(Refusal::new(Code::ChangesResults, origin, message));
        }
        let needs_order = |stmt: &Stmt| {
            use StmtKind::*;
            matches!(stmt.kind, Alloc { .. } | Decl(_) | While { .. } | Return(_) | Opaque { .. } | Ids { .. })
        };
        if !independence.is_proved()
            || Jumps::out_of(&inner.body).steering_loop().is_some()
            || has(&inner.body, needs_order)
            || !is_pure(&inner.range.min)
        {
            return serial();
        }
        let first = inner.range.min.clone().coerce(inner.var.dtype());
        if lanes == 1 {
            return substituted(&inner.body, &mut Substitution::of([(inner.var.clone(), first)]), origin).map(Some);
        }
        let values = [(inner.var.clone(), ramp(first, inner.step.clone().unwrap_or(1.into()), lanes))];
        let body = Widener { inner, values: values.into_iter().collect() }.body(&inner.body);
        body.map_or_else(serial, |body| Ok(Some(body)))
    }
}

/// Its methods answer `None` where there is no vector form.
struct Widener<'a> {
    inner: &'a Loop,
    /// The variables that differ between the lanes.
    values: FxHashMap<Var, PrimExpr>,
}

impl Widener<'_> {
    fn body(&mut self, body: &[Stmt]) -> Option<Body> {
        body.iter().map(|stmt| self.stmt(stmt).or_else(|| self.lane_by_lane(stmt))).collect()
    }

    fn lane_by_lane(&self, stmt: &Stmt) -> Option<Stmt> {
        let old = &self.inner.var;
        let is_local =
            |var: &Var| stmt.any(&mut |inner| matches!(&inner.kind, StmtKind::Bind { var: own, .. } if own == var));
        if matches!(stmt.kind, StmtKind::Bind { .. })
            || uses_var(stmt, |var| var != old && self.values.contains_key(var) && !is_local(var))
        {
            return None;
        }
        let var = Var::generated(format!("{}_s", old.name), old.dtype());
        let body = vec![substituted(stmt, &mut Substitution::of([(old.clone(), (&var).into())]), stmt.origin).ok()?];
        let Loop { range, step, .. } = self.inner.clone();
        Some(Loop { range, step, ..Loop::serial(var, 0.into(), body) }.at(Origin::none()))
    }

    fn varies(&self, node: &impl Node) -> bool {
        uses_var(node, |var| self.values.contains_key(var)) || has_effect(node)
    }

    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        let kind = match &stmt.kind {
            StmtKind::Store { buffer, indices, value } => {
                let (mut indices, value) = (self.indices(indices)?, self.expr(value)?);
                let last = indices.last_mut()?;
                let lanes = last.dtype().lanes.checked_mul(buffer.dtype.lanes)?.max(value.dtype().lanes);
                *last = widened(last, lanes.checked_div(buffer.dtype.lanes)?)?;
                StmtKind::Store { buffer: buffer.clone(), indices: indices.into(), value: widened(&value, lanes)? }
            }
            StmtKind::Bind { var, value } if self.varies(value) => {
                let value = self.expr(value)?;
                let wide = var.retyped(Type::Prim(value.dtype()));
                self.values.insert(var.clone(), (&wide).into());
                StmtKind::Bind { var: wide, value }
            }
            StmtKind::For(inner)
                if !self.varies(&inner.range)
                    && !self.varies(&inner.step)
                    && Jumps::out_of(&inner.body).steering_loop().is_none() =>
            {
                StmtKind::For(Loop { body: self.body(&inner.body)?, ..(**inner).clone() }.into())
            }
            StmtKind::If(branch) if !self.varies(&branch.condition) => {
                let otherwise = match &branch.otherwise {
                    Some(other) => Some(Clause { value: self.body(&other.value)?, origin: other.origin }),
                    None => None,
                };
                StmtKind::If(
                    Branch { condition: branch.condition.clone(), then: self.body(&branch.then)?, otherwise }.into(),
                )
            }
            _ => return (!self.varies(stmt)).then(|| stmt.clone()),
        };
        Some(Stmt::new(kind, stmt.origin))
    }

    /// Only the last index may be a vector.
    fn indices(&self, indices: &[PrimExpr]) -> Option<Vec<PrimExpr>> {
        let is_scalar = indices.iter().rev().skip(1).all(|index| !self.varies(index));
        is_scalar.then(|| indices.iter().map(|index| self.expr(index)).collect())?
    }

    /// The operands, each with as many lanes as the widest.
    fn operands(&self, operands: &[PrimExpr]) -> Option<(Vec<PrimExpr>, i16)> {
        let operands: Vec<PrimExpr> = operands.iter().map(|operand| self.expr(operand)).collect::<Option<_>>()?;
        let lanes = operands.iter().map(|operand| operand.dtype().lanes).max()?;
        Some((operands.iter().map(|operand| widened(operand, lanes)).collect::<Option<_>>()?, lanes))
    }

    fn expr(&self, expr: &PrimExpr) -> Option<PrimExpr> {
        if !self.varies(expr) {
            return Some(expr.clone());
        }
        let (kind, lanes) = match expr.kind() {
            None => return self.values.get(expr.as_var()?).cloned(),
            Some(PrimKind::Load(buffer, indices)) if indices.iter().all(|index| index.dtype().is_scalar()) => {
                return Some(PrimExpr::load(buffer, self.indices(indices)?));
            }
            Some(PrimKind::Binary(op, left, right)) => {
                let (left, right) = (self.expr(left)?, self.expr(right)?);
                let lanes = left.dtype().lanes.max(right.dtype().lanes);
                return on_ramp(*op, &left, &right)
                    .or_else(|| Some(PrimExpr::raw(*op, widened(&left, lanes)?, widened(&right, lanes)?)));
            }
            Some(PrimKind::Not(inner)) => return Some(!self.expr(inner)?),
            Some(PrimKind::Cast(inner)) => {
                let inner = self.expr(inner)?;
                let lanes = inner.dtype().lanes;
                (PrimKind::Cast(inner), lanes)
            }
            Some(PrimKind::Intrinsic(name, args)) if expr.dtype().is_scalar() => {
                let (scalars, names_dtype) = match name.as_str() {
                    "if_then_else" => (1, false),
                    "reinterpret" => (1, true),
                    "call_llvm_pure_intrin" => (2, true),
                    _ if LANEWISE.split(' ').any(|known| known == name) => (0, false),
                    _ => return None,
                };
                let (kept, rest) = args.split_at_checked(scalars)?;
                let mut kept = kept.to_vec();
                let (rest, lanes) = self.operands(rest).filter(|_| !self.varies(&kept))?;
                if names_dtype {
                    let dtype = expr.dtype().with_lanes(lanes).to_string();
                    kept[0] = PrimExpr::new(PrimKind::Str(dtype.into()), kept[0].dtype());
                }
                (PrimKind::Intrinsic(name.clone(), [kept, rest].concat().into()), lanes)
            }
            _ => return None,
        };
        Some(PrimExpr::new(kind, expr.dtype().with_lanes(lanes)))
    }
}
