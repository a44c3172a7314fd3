//! The expressions of a slice, each with how far it can be trusted.

use super::{End, Sliced, Slicer, Trust, must_run};
use crate::ir::gpu::StorageScope;
use crate::ir::walk::{Node, Walker, any_prim};
use crate::ir::{BinOp, Buffer, PrimExpr, PrimKind};
use crate::kernel::collective::Collective;
use crate::ops::intrinsics::{self, Meaning};
use crate::tensor;

type Judged = (PrimExpr, Trust);

/// Slices the operands of one node.
struct Operands<'s, 'a> {
    slicer: &'s mut Slicer<'a>,
    trusts: Sliced<Vec<Trust>>,
}

impl Walker for Operands<'_, '_> {
    fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
        let trusts = self.trusts.as_mut().ok()?;
        match self.slicer.expr(expr) {
            Ok((sliced, trust)) => {
                trusts.push(trust);
                Some(sliced)
            }
            Err(End) => {
                self.trusts = Err(End);
                None
            }
        }
    }
}

impl Slicer<'_> {
    /// Whether all its expressions may be indices. Those stay as they are.
    pub(super) fn is_exact(&mut self, node: &impl Node) -> bool {
        let mut operands = Operands { slicer: self, trusts: Ok(Vec::new()) };
        node.walk(&mut operands);
        operands.trusts.is_ok_and(|trusts| trusts.iter().all(|trust| *trust == Trust::Exact))
    }

    pub(super) fn expr(&mut self, expr: &PrimExpr) -> Sliced<Judged> {
        let kind = match expr {
            PrimExpr::Var(var) if !tensor::is_supported(var.dtype().element()) => return Err(End),
            PrimExpr::Var(var) => return Ok((expr.clone(), self.ledger.of_var(var))),
            PrimExpr::Node(node) => &node.kind,
            PrimExpr::Int(..) | PrimExpr::Float(..) => return Ok((expr.clone(), Trust::Exact)),
        };
        match kind {
            PrimKind::Str(_) | PrimKind::Host(_, Some(_), _) => Ok((expr.clone(), Trust::Exact)),
            PrimKind::Host(..) => self.made_up(expr),
            PrimKind::Load(buffer, indices) => self.load(expr, buffer, indices),
            PrimKind::Intrinsic(name, _) => self.intrinsic(expr, name),
            PrimKind::Binary(op, left, _) => {
                let (sliced, trusts) = self.operands(expr)?;
                let trust = least(&trusts);
                match op {
                    // Two tests may find the one place where a sorted input crosses a threshold.
                    BinOp::And if trusts == [Trust::Free, Trust::Free] => self.made_up(expr),
                    BinOp::And | BinOp::Or => self.chosen(expr, sliced, &trusts),
                    // Sorted or summed inputs keep an order that drawn ones do not.
                    _ if expr.dtype().is_bool() && left.dtype().is_float() && !trusts.contains(&Trust::Exact) => {
                        Ok((sliced, trust.max(Trust::Promised)))
                    }
                    _ => Ok((sliced, trust)),
                }
            }
            PrimKind::Not(_) | PrimKind::Cast(_) => {
                self.operands(expr).map(|(sliced, trusts)| (sliced, least(&trusts)))
            }
            PrimKind::Call(..) | PrimKind::Object(_) | PrimKind::Data(_) | PrimKind::Opaque(_) => Err(End),
        }
    }

    fn operands(&mut self, expr: &PrimExpr) -> Sliced<(PrimExpr, Vec<Trust>)> {
        let mut operands = Operands { slicer: self, trusts: Ok(Vec::new()) };
        let sliced = expr.descend(&mut operands).unwrap_or_else(|| expr.clone());
        Ok((sliced, operands.trusts?))
    }

    /// A constant in place of an expression that does not run.
    fn made_up(&mut self, expr: &PrimExpr) -> Sliced<Judged> {
        let dtype = expr.dtype().settled();
        if !tensor::is_supported(dtype.element()) || any_prim(expr, must_run) {
            return Err(End);
        }
        self.skip_calls(expr);
        Ok((PrimExpr::constant(1, dtype), Trust::MadeUp))
    }

    /// An expression whose first operand decides whether the others are evaluated.
    fn chosen(&mut self, expr: &PrimExpr, sliced: PrimExpr, trusts: &[Trust]) -> Sliced<Judged> {
        match trusts.first() {
            Some(Trust::Promised | Trust::MadeUp) => self.made_up(expr),
            _ => Ok((sliced, least(trusts))),
        }
    }

    /// The indices of an element that may be touched. Those that are not exact are wrapped around into the buffer.
    pub(super) fn element(
        &mut self,
        buffer: &Buffer,
        indices: &[PrimExpr],
        wanted: Trust,
    ) -> Sliced<Option<(Vec<PrimExpr>, Trust)>> {
        let judged = indices.iter().map(|index| self.expr(index)).collect::<Sliced<Vec<Judged>>>()?;
        let trust = judged.iter().map(|(_, trust)| *trust).max().unwrap_or_default();
        if trust > wanted || !self.present.contains(buffer) || indices.len() != buffer.dims().len() {
            return Ok(None);
        }
        let wrapped = |((index, trust), size): (Judged, &PrimExpr)| match trust {
            Trust::Exact => index,
            _ => index.clone().floor_mod(size.clone().cast(index.dtype())),
        };
        Ok(Some((judged.into_iter().zip(buffer.dims()).map(wrapped).collect(), trust)))
    }

    fn load(&mut self, load: &PrimExpr, buffer: &Buffer, indices: &[PrimExpr]) -> Sliced<Judged> {
        let place = self.element(buffer, indices, Trust::Exact)?;
        match (place, self.ledger.of_contents(&self.memory.storage(buffer))) {
            (Some(_), Some(trust)) => Ok((load.clone(), trust)),
            _ => self.made_up(load),
        }
    }

    fn intrinsic(&mut self, call: &PrimExpr, name: &str) -> Sliced<Judged> {
        if let Some(collective) = Collective::of(call) {
            return self.collective(call, &collective);
        }
        let is_computed = match intrinsics::meaning(name) {
            Meaning::Float(_) | Meaning::Floats(_) | Meaning::Int(_) | Meaning::Ints(_) => true,
            _ => COMPUTED.contains(&name),
        };
        if !is_computed {
            return self.made_up(call);
        }
        let (sliced, trusts) = self.operands(call)?;
        match name {
            "if_then_else" | "Select" => self.chosen(call, sliced, &trusts),
            _ => Ok((sliced, least(&trusts))),
        }
    }

    fn collective(&mut self, call: &PrimExpr, collective: &Collective) -> Sliced<Judged> {
        match collective {
            Collective::Atomic { pointer, operands } => self.atomic(call, pointer, operands),
            Collective::AllReduce(args) => self.all_reduce(call, args),
            Collective::NamedBarrier { id, count } if !self.is_exact(*id) || !self.is_exact(count) => Err(End),
            Collective::Shuffle { operand, .. } if !self.is_exact(*operand) => self.made_up(call),
            _ => self.operands(call).map(|(sliced, trusts)| (sliced, least(&trusts))),
        }
    }

    /// Atomics do not race with each other, so any element will do where the data picks one.
    fn atomic(&mut self, call: &PrimExpr, pointer: &PrimExpr, operands: &[PrimExpr]) -> Sliced<Judged> {
        let Some(PrimKind::Intrinsic(_, element)) = pointer.kind() else { return self.made_up(call) };
        let Some(PrimKind::Load(buffer, indices)) = element.first().and_then(PrimExpr::kind) else {
            return self.made_up(call);
        };
        // A lock that is taken by compare-and-swap orders the threads.
        let [term] = operands else { return Err(End) };
        let is_shared = buffer.storage_scope() == Some(StorageScope::Shared);
        let place = self.element(buffer, indices, if is_shared { Trust::Promised } else { Trust::Exact })?;
        let Some((indices, _)) = place.filter(|_| self.ledger.of_contents(&self.memory.storage(buffer)).is_some())
        else {
            return self.made_up(call);
        };
        self.note_write(buffer, Trust::MadeUp);
        let pointer = PrimExpr::intrinsic("address_of", [PrimExpr::load(buffer, indices)], pointer.dtype());
        let term = self.expr(term)?.0;
        Ok((PrimExpr::intrinsic("atomic_add", [pointer, term], buffer.dtype).at(call.origin()), Trust::MadeUp))
    }

    fn all_reduce(&mut self, call: &PrimExpr, args: &[PrimExpr]) -> Sliced<Judged> {
        let Some(count) = args.iter().position(|arg| arg.dtype().is_bool()) else { return Err(End) };
        let (values, rest) = args.split_at(count + 1);
        let judged = values.iter().map(|value| self.expr(value)).collect::<Sliced<Vec<Judged>>>()?;
        let trust = judged.iter().map(|(_, trust)| *trust).fold(self.control, Trust::max);
        for target in rest.iter().take(count) {
            let Some(PrimKind::Load(buffer, indices)) = target.kind() else { return Err(End) };
            self.element(buffer, indices, Trust::Exact)?.ok_or(End)?;
            self.note_write(buffer, trust);
        }
        let values = judged.into_iter().map(|(value, _)| value);
        let args: Vec<PrimExpr> =
            [PrimExpr::literal(count as i64)].into_iter().chain(values).chain(rest.iter().cloned()).collect();
        Ok((PrimExpr::intrinsic("tvm_thread_allreduce", args, call.dtype()).at(call.origin()), Trust::Exact))
    }
}

/// The intrinsics that run here besides the functions of numbers.
const COMPUTED: [&str; 11] = [
    "Broadcast",
    "Ramp",
    "Select",
    "clz",
    "fma",
    "if_then_else",
    "isnan",
    "likely",
    "popcount",
    "reinterpret",
    "tvm_thread_invariant",
];

fn least(trusts: &[Trust]) -> Trust {
    trusts.iter().copied().max().unwrap_or_default()
}
