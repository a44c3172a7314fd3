//! How the elements that a kernel writes follow from those that it reads.
//!
//! The class only steers which calls are grouped. A wrong one costs speed and never changes results.

use crate::ir::tir::{AxisKind, Block, PrimFunc, Stmt, StmtKind};
use crate::ir::walk::{Node, Walker, any_prim, used_vars, uses_var};
use crate::ir::{BinOp, Buffer, Opaque, PrimExpr, PrimKind, Var};

/// The function attribute that holds a [`Pattern`].
pub const KEY: &str = "op_pattern";

/// From the easiest to fuse to the hardest, under TVM's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pattern {
    Elementwise = 0,
    Broadcast = 1,
    /// Each element is read from a place that follows from its own, as in a transpose.
    Injective = 2,
    Reduction = 3,
    /// A matrix product or the like, which takes in only the elementwise work after it.
    Anchor = 4,
    Opaque = 8,
}

impl Pattern {
    /// What the kernel's attribute says, if it has one.
    pub fn recorded(kernel: &PrimFunc) -> Option<Pattern> {
        use Pattern::*;
        let number = kernel.attrs.value.get(KEY)?.as_int();
        let known = [Elementwise, Broadcast, Injective, Reduction, Anchor];
        Some(known.into_iter().find(|pattern| number == Some(*pattern as i64)).unwrap_or(Opaque))
    }

    pub fn inferred(kernel: &PrimFunc) -> Pattern {
        let mut classifier = Classifier { kernel, store: None, loads: Vec::new(), pattern: Pattern::Elementwise };
        classifier.body(&kernel.body);
        classifier.pattern
    }
}

#[derive(Clone, Copy)]
struct Access<'a> {
    buffer: &'a Buffer,
    indices: &'a [PrimExpr],
}

impl<'a> Access<'a> {
    fn loaded(expr: &'a PrimExpr) -> Option<Access<'a>> {
        if let PrimKind::Load(buffer, indices) = expr.kind()? { Some(Access { buffer, indices }) } else { None }
    }

    fn stored(stmt: &'a Stmt) -> Option<(Access<'a>, &'a PrimExpr)> {
        let StmtKind::Store { buffer, indices, value } = &stmt.kind else { return None };
        Some((Access { buffer, indices }, value))
    }

    /// Its indices, if each is a plain variable.
    fn axes(self) -> Option<Vec<&'a Var>> {
        self.indices.iter().map(PrimExpr::as_var).collect()
    }

    fn has_axes_of(self, other: Access) -> bool {
        self.axes().is_some_and(|axes| Some(axes) == other.axes())
    }

    /// How this load stands to the store that it feeds.
    fn feeding(self, store: Access) -> Pattern {
        let mut rest = store.indices;
        let is_in_order = |(index, size): (&PrimExpr, &PrimExpr)| {
            let found = index.as_var().and_then(|var| rest.iter().position(|axis| axis.as_var() == Some(var)));
            rest = &rest[found.unwrap_or(0)..];
            found.is_some() || size.is_one() && index.is_zero()
        };
        let follows_from = |axes: Vec<&Var>| {
            !self.indices.iter().any(|at| {
                uses_var(at, |var| !axes.contains(&var)) || any_prim(at, |part| Access::loaded(part).is_some())
            })
        };
        if self.has_axes_of(store) {
            Pattern::Elementwise
        } else if self.indices.iter().zip(self.buffer.dims()).all(is_in_order) {
            Pattern::Broadcast
        } else if store.axes().is_some_and(follows_from) {
            Pattern::Injective
        } else {
            Pattern::Opaque
        }
    }

    /// Whether one element of this load serves several of the store.
    fn is_reused_by(self, store: Access) -> bool {
        let used = used_vars(&self.indices.to_vec());
        store.axes().is_some_and(|axes| axes.iter().any(|axis| !used.contains(*axis)))
    }
}

fn uncast(expr: &PrimExpr) -> &PrimExpr {
    if let Some(PrimKind::Cast(inner)) = expr.kind() { uncast(inner) } else { expr }
}

/// Whether the body is `C[i, j] += A[i, k] * B[k, j]` or the like.
fn is_contraction(body: &[Stmt]) -> Option<bool> {
    let [only] = body else { return None };
    let (store, value) = Access::stored(only)?;
    let (BinOp::Add, sum, product) = uncast(value).as_binary()? else { return None };
    let (BinOp::Mul, left, right) = uncast(product).as_binary()? else { return None };
    let [sum, left, right] = [sum, left, right].map(|operand| Access::loaded(uncast(operand)));
    Some(
        sum?.buffer == store.buffer
            && sum?.has_axes_of(store)
            && left?.is_reused_by(store)
            && right?.is_reused_by(store),
    )
}

struct Classifier<'a> {
    kernel: &'a PrimFunc,
    /// The last store and all the loads since a block was last entered.
    store: Option<Stmt>,
    loads: Vec<PrimExpr>,
    pattern: Pattern,
}

impl Classifier<'_> {
    /// The kernel's pattern, now that this block has been read.
    fn after(&self, block: &Block) -> Pattern {
        let Some((store, _)) = self.store.as_ref().and_then(Access::stored) else { return Pattern::Opaque };
        let loads = || self.loads.iter().filter_map(Access::loaded);
        let relations: Vec<Pattern> = loads().map(|load| load.feeding(store)).collect();
        let own = match relations.iter().copied().max().unwrap_or(Pattern::Elementwise) {
            Pattern::Broadcast if relations.contains(&Pattern::Elementwise) => Pattern::Elementwise,
            hardest => hardest,
        };
        if own != Pattern::Opaque {
            let is_output = self.kernel.buffers().any(|param| param == store.buffer);
            let ends_reduction = is_output && self.pattern == Pattern::Reduction;
            return self.pattern.max(if ends_reduction { Pattern::Anchor } else { own });
        }
        let reduced: Vec<&Var> =
            block.axes.iter().filter(|axis| axis.kind == AxisKind::Reduce).map(|axis| &axis.var).collect();
        let slides = |index: &PrimExpr| index.as_var().is_none() && uses_var(index, |var| reduced.contains(&var));
        self.pattern.max(if reduced.is_empty() {
            Pattern::Opaque
        } else if is_contraction(&block.body) == Some(true) || loads().any(|load| load.indices.iter().any(slides)) {
            Pattern::Anchor
        } else {
            Pattern::Reduction
        })
    }
}

impl Walker for Classifier<'_> {
    fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
        self.loads.extend(Access::loaded(expr).map(|_| expr.clone()));
        expr.descend(self)
    }

    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        match (stmt.as_block(), Access::stored(stmt)) {
            (Some(block), _) if block.name == "root" => drop(self.body(&block.body)),
            (Some(block), _) => {
                (self.store, self.loads) = (None, Vec::new());
                self.body(&block.body);
                self.pattern = self.after(block);
            }
            (_, Some((store, value))) => {
                let earlier = self.store.as_ref().and_then(Access::stored);
                if earlier.is_some_and(|(earlier, _)| !earlier.has_axes_of(store)) {
                    self.pattern = Pattern::Opaque;
                }
                self.store = Some(stmt.clone());
                [value].into_iter().chain(store.indices).for_each(|expr| drop(expr.walk(self)));
            }
            _ => drop(stmt.descend(self)),
        }
        None
    }

    fn opaque(&mut self, _: &Opaque) {
        self.pattern = Pattern::Opaque;
    }
}
