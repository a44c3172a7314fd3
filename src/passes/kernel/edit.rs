//! Small questions about statements and changes to them, which several passes share.

use crate::arith;
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Body, Branch, Loop, Stmt, StmtKind};
use crate::ir::walk::{Node, Walker};
use crate::ir::{BufferData, DType, Opaque, Origin, PrimExpr};
use crate::validate::{Code, Refusal};

/// Replaces each statement for which `change` has a result by any number of others.
pub fn splice(body: &[Stmt], mut change: impl FnMut(&Stmt) -> Option<Body>) -> Option<Body> {
    let (index, first) = body.iter().enumerate().find_map(|(index, stmt)| Some((index, change(stmt)?)))?;
    let rest = body[index + 1..].iter().flat_map(|stmt| change(stmt).unwrap_or_else(|| vec![stmt.clone()]));
    Some(suite(body[..index].iter().cloned().chain(first).chain(rest)))
}

/// Statements as a body: `T.evaluate(0)` stands there only if nothing else does.
pub fn suite(stmts: impl IntoIterator<Item = Stmt>) -> Body {
    let (idle, mut body): (Body, Body) = stmts.into_iter().partition(is_idle);
    if body.is_empty() {
        body.push(idle.into_iter().next().unwrap_or_else(|| Stmt::new(StmtKind::Eval(0.into()), Origin::none())));
    }
    body
}

pub fn is_idle(stmt: &Stmt) -> bool {
    matches!(&stmt.kind, StmtKind::Eval(value) if value.is_zero())
}

pub fn walked(walker: &mut dyn Walker, body: &[Stmt]) -> Body {
    walker.body(body).unwrap_or_else(|| body.to_vec())
}

pub fn guarded(condition: PrimExpr, then: Body, origin: Origin) -> Stmt {
    Stmt::new(StmtKind::If(Box::new(Branch { condition, then, otherwise: None })), origin)
}

/// A buffer with another shape. Its offset keeps its type, which is otherwise that of the first size.
pub fn reshaped(buffer: &BufferData, shape: Vec<PrimExpr>, strides: Vec<PrimExpr>) -> BufferData {
    let [old, new] =
        [buffer.dims(), &shape].map(|dims| dims.first().map_or(DType::INT64, |first| first.dtype().settled()));
    let zero = (old != new && buffer.offset_factor.is_none()).then(|| PrimExpr::constant(0, old));
    let is_usual = |offset: &PrimExpr| offset.is_zero() && offset.dtype() == new && buffer.offset_factor.is_none();
    let elem_offset = buffer.elem_offset.clone().or(zero).filter(|offset| !is_usual(offset));
    BufferData { shape: Some(shape.into()), strides, elem_offset, ..buffer.clone() }
}

/// How often a loop runs, and its step.
pub fn iterations(inner: &Loop) -> Option<(i64, i64)> {
    let step = inner.step.as_ref().map_or(Some(1), PrimExpr::as_int).filter(|step| *step > 0)?;
    let extent = arith::simplify(&inner.range.extent).as_int()?.max(0);
    Some((extent.checked_add(step - 1)? / step, step))
}

/// Refuses if unknown code mentions something that is replaced.
pub fn substituted<T: Node>(node: &T, values: &mut Substitution, origin: Origin) -> Result<T, Refusal> {
    let new = values.apply(node);
    values.blocked_by.take().map_or(Ok(new), |code| Err(unfollowed(&code, origin)))
}

pub fn unfollowed(code: &Opaque, origin: Origin) -> Refusal {
    let line = code.text.lines().next().unwrap_or("");
    Refusal::new(Code::UnknownCode, origin, format!("`{line}` would have to change, but the analyzer cannot follow it"))
}

/// Replaces statements from the outside in. `change` returns a statement's replacement, which is then searched in turn.
pub fn replace_all(
    body: &[Stmt],
    change: impl FnMut(&Stmt) -> Result<Option<Body>, Refusal>,
) -> Result<Option<Body>, Refusal> {
    struct Replacer<F>(F, Option<Refusal>);

    impl<F: FnMut(&Stmt) -> Result<Option<Body>, Refusal>> Walker for Replacer<F> {
        fn prim(&mut self, _: &PrimExpr) -> Option<PrimExpr> {
            None
        }

        fn body(&mut self, body: &[Stmt]) -> Option<Body> {
            splice(body, |stmt| match self.0(stmt) {
                Ok(Some(new)) => Some(walked(self, &new)),
                Ok(None) => stmt.descend(self).map(|new| vec![new]),
                Err(refusal) => {
                    self.1.get_or_insert(refusal);
                    None
                }
            })
        }
    }

    let mut replacer = Replacer(change, None);
    let new = replacer.body(body);
    replacer.1.map_or(Ok(new), Err)
}
