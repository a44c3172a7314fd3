//! What evaluating an expression or running a statement does, besides giving a value.

use super::collective::Collective;
use crate::ir::tir::{PrimFunc, Stmt, StmtKind};
use crate::ir::walk::{Node, any_prim};
use crate::ir::{Attr, Buffer, PrimExpr, PrimKind};
use crate::ops::intrinsics::{self, Meaning};

/// What one node of an expression does, leaving its operands aside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    None,
    Load,
    /// It gives a pointer into a buffer, or the buffer itself, and touches no element.
    Address,
    /// It tells the compiler something, so it must stay, but it changes no memory.
    Hint,
    /// An external call, a barrier, or an intrinsic that may read or write whatever it is given.
    Unseen,
    /// Python that the analyzer cannot follow.
    Unknown,
}

pub fn of(expr: &PrimExpr) -> Effect {
    match expr.kind() {
        Some(PrimKind::Load(..)) => Effect::Load,
        Some(PrimKind::Data(_)) => Effect::Address,
        Some(PrimKind::Call(..)) => Effect::Unseen,
        Some(PrimKind::Opaque(_)) => Effect::Unknown,
        Some(PrimKind::Object(object)) => match object.1 {
            Attr::Buffer(_) | Attr::Region(_) => Effect::Address,
            Attr::Opaque(_) => Effect::Unknown,
            _ => Effect::None,
        },
        Some(PrimKind::Intrinsic(name, args)) => match intrinsics::meaning(name) {
            Meaning::Address => Effect::Address,
            Meaning::Hint => Effect::Hint,
            Meaning::Effect => Effect::Unseen,
            // It changes nothing, but there is no telling what it reads through a pointer.
            Meaning::External if args.iter().any(is_pointer) => Effect::Unseen,
            _ => Effect::None,
        },
        _ => Effect::None,
    }
}

fn is_pointer(argument: &PrimExpr) -> bool {
    argument.dtype() == crate::ir::DType::HANDLE && !matches!(argument.kind(), Some(PrimKind::Str(_)))
}

/// Whether one of its expressions must not be dropped, repeated or moved freely.
pub fn has_effect(node: &impl Node) -> bool {
    any_prim(node, |part| matches!(of(part), Effect::Hint | Effect::Unseen | Effect::Unknown))
}

pub fn has_load(node: &impl Node) -> bool {
    any_prim(node, |part| of(part) == Effect::Load)
}

/// Whether its value follows from its variables alone.
pub fn is_pure(node: &impl Node) -> bool {
    !any_prim(node, |part| !matches!(of(part), Effect::None | Effect::Address))
}

/// Whether this one node may fault: a load may be out of bounds, and an integer divisor may be zero.
pub fn may_fault(expr: &PrimExpr) -> bool {
    let Some((op, _, divisor)) = expr.as_binary() else { return !matches!(of(expr), Effect::None | Effect::Address) };
    let is_nonzero = divisor.at_present_values().as_int().is_some_and(|value| value != 0);
    op.divides() && !expr.dtype().is_float() && !is_nonzero
}

/// Whether it may be evaluated where the program did not evaluate it before.
pub fn is_speculatable(node: &impl Node) -> bool {
    !any_prim(node, may_fault)
}

/// Whether it leaves the kernel, as `return` and `T.thread_return()` do.
pub fn returns(stmt: &Stmt) -> bool {
    match &stmt.kind {
        StmtKind::Eval(call) => matches!(Collective::of(call), Some(Collective::Exit)),
        kind => matches!(kind, StmtKind::Return(_)),
    }
}

/// The first statement of each kind by which control may leave a body early.
#[derive(Default)]
pub struct Jumps {
    pub breaks: Option<Stmt>,
    pub continues: Option<Stmt>,
    pub returns: Option<Stmt>,
}

impl Jumps {
    /// A `break` or `continue` of a loop inside the body does not leave it.
    pub fn out_of(body: &[Stmt]) -> Jumps {
        let mut jumps = Jumps::default();
        body.iter().for_each(|stmt| jumps.add(stmt, false));
        jumps
    }

    fn add(&mut self, stmt: &Stmt, is_in_inner_loop: bool) {
        let first = match stmt.kind {
            StmtKind::Break if !is_in_inner_loop => &mut self.breaks,
            StmtKind::Continue if !is_in_inner_loop => &mut self.continues,
            _ if returns(stmt) => &mut self.returns,
            _ => {
                let is_loop = matches!(stmt.kind, StmtKind::For(_) | StmtKind::While { .. });
                return stmt.children().for_each(|child| self.add(child, is_in_inner_loop || is_loop));
            }
        };
        first.get_or_insert_with(|| stmt.clone());
    }

    /// One that keeps the later iterations of the loop around the body from running.
    pub fn ending_loop(self) -> Option<Stmt> {
        self.breaks.or(self.returns)
    }

    /// One that acts on the loop around the body.
    pub fn steering_loop(self) -> Option<Stmt> {
        self.breaks.or(self.continues)
    }

    pub fn any(self) -> Option<Stmt> {
        self.breaks.or(self.continues).or(self.returns)
    }
}

fn calls_out(expr: &PrimExpr) -> bool {
    let Some(PrimKind::Intrinsic(name, _)) = expr.kind() else { return false };
    matches!(name.as_str(), "call_extern" | "call_packed" | "call_cpacked")
}

/// Whether running the kernel may do more than fill its buffers, or fill them differently the next time.
pub fn asserts_or_calls_out(function: &PrimFunc) -> bool {
    let mut asserts = |stmt: &Stmt| matches!(stmt.kind, StmtKind::Assert { .. });
    any_prim(&function.body, calls_out) || function.body.iter().any(|stmt| stmt.any(&mut asserts))
}

/// Whether Relax takes a call to the kernel as pure: it stores only into what its own statements allocate, and calls
/// nothing with an effect. `None` if the analyzer cannot tell.
pub fn is_pure_kernel(function: &PrimFunc) -> Option<bool> {
    let mut allocated: Vec<Buffer> = Vec::new();
    let mut is_known = true;
    let mut stores_outside = |stmt: &Stmt| {
        match &stmt.kind {
            StmtKind::Alloc { buffer, .. } => allocated.push(buffer.clone()),
            StmtKind::Store { buffer, .. } => return is_known && !allocated.contains(buffer),
            StmtKind::If(branch) if branch.condition.has_unknown_part() => is_known = false,
            StmtKind::Opaque { .. } => is_known = false,
            _ => {}
        }
        false
    };
    if function.body.iter().any(|stmt| stmt.any(&mut stores_outside)) {
        return Some(false);
    }
    if !is_known {
        return None;
    }
    // TVM's opinion of the other intrinsics varies from one to the next.
    let calls = |part: &PrimExpr| calls_out(part) || matches!(part.kind(), Some(PrimKind::Call(..)));
    if any_prim(&function.body, calls) {
        return Some(false);
    }
    let is_doubtful = |part: &PrimExpr| part.as_object().is_none() && !matches!(of(part), Effect::None | Effect::Load);
    if any_prim(&function.body, is_doubtful) { None } else { Some(true) }
}
