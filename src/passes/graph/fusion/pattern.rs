//! How the elements that a kernel writes follow from those that it reads.
//!
//! Each block is a *stage*, whose class follows from its accesses alone. A kernel is as hard to fuse
//! as its hardest stage.
//!
//! The class only steers which calls are grouped. A wrong one costs speed and never changes results.

use crate::ir::tir::{AxisKind, Block, Body, PrimFunc, Stmt, StmtKind};
use crate::ir::walk::{Walker, any_prim, uses_var};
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
        let outline = statements(&kernel.body);
        let is_classifiable = |run: &[&Stmt]| Accesses::of(run).is_classifiable();
        if !outline.split(|stmt| as_stage(stmt).is_some()).all(is_classifiable) {
            return Pattern::Opaque;
        }
        let mut pattern = Pattern::Elementwise;
        for block in stages(&kernel.body) {
            pattern = pattern.followed_by(Stage::of(block, kernel));
        }
        pattern
    }

    fn followed_by(self, stage: Stage) -> Pattern {
        match (self, stage) {
            // A softmax or the like: its result is computed element by element, so more such work can follow.
            (Pattern::Reduction, Stage::Map { writes_result: true, .. }) => Pattern::Anchor,
            (_, Stage::Map { pattern, .. }) => self.max(pattern),
            (_, Stage::Reduction) => self.max(Pattern::Reduction),
            (_, Stage::Stencil | Stage::Contraction) => self.max(Pattern::Anchor),
            (_, Stage::Irregular) => Pattern::Opaque,
        }
    }
}

/// What one block computes.
#[derive(Clone, Copy)]
enum Stage {
    /// Each element from a fixed number of others.
    Map {
        pattern: Pattern,
        writes_result: bool,
    },
    /// Each element from whole axes, as in a sum.
    Reduction,
    /// Each element from a sliding window, as in pooling.
    Stencil,
    /// `C[i, j] += A[i, k] * B[k, j]` or the like.
    Contraction,
    Irregular,
}

impl Stage {
    fn of(block: &Block, kernel: &PrimFunc) -> Stage {
        // To agree with TVM, a block that holds others is judged by what it does from the last of them on.
        let outline = statements(&block.body);
        let last_run = outline.rsplit(|stmt| as_stage(stmt).is_some()).next().unwrap_or_default();
        let accesses = Accesses::of(last_run);
        let Some(&store) = accesses.stores.last() else { return Stage::Irregular };

        if let Some(pattern) = map_pattern(store, accesses.loads()) {
            let writes_result = kernel.buffers().any(|param| param == store.buffer);
            return Stage::Map { pattern, writes_result };
        }
        let reduction_axes = || block.axes.iter().filter(|axis| axis.kind == AxisKind::Reduce);
        if reduction_axes().next().is_none() {
            return Stage::Irregular;
        }
        if is_contraction(&block.body) {
            return Stage::Contraction;
        }
        let is_reduced = |var: &Var| reduction_axes().any(|axis| axis.var == *var);
        let slides = |index: &PrimExpr| index.as_var().is_none() && uses_var(index, is_reduced);
        if accesses.loads().flat_map(|load| load.indices).any(slides) { Stage::Stencil } else { Stage::Reduction }
    }
}

/// The pattern of a store whose place decides the places of all its loads.
fn map_pattern<'a>(store: Access, loads: impl Iterator<Item = Access<'a>>) -> Option<Pattern> {
    let relations: Vec<Pattern> = loads.map(|load| load.relation_to(store)).collect::<Option<_>>()?;
    if relations.contains(&Pattern::Injective) {
        return Some(Pattern::Injective);
    }
    // One operand of the full shape is enough: adding a bias is elementwise in the data.
    Some(relations.into_iter().min().unwrap_or(Pattern::Elementwise))
}

fn is_contraction(body: &[Stmt]) -> bool {
    let [only] = body else { return false };
    let Some((store, factors)) = accumulated_product(only) else { return false };
    let is_shared = |factor: &PrimExpr| Access::loaded(factor).is_some_and(|load| load.ignores_an_axis_of(store));
    factors.into_iter().all(is_shared)
}

/// The target and the factors of `C[i, j] = C[i, j] + a * b`.
fn accumulated_product(stmt: &Stmt) -> Option<(Access<'_>, [&PrimExpr; 2])> {
    let (store, value) = Access::stored(stmt)?;
    let [sum, product] = operands(BinOp::Add, without_casts(value))?;
    let sum = Access::loaded(sum)?;
    if sum.buffer != store.buffer || !sum.has_axes_of(store) {
        return None;
    }
    Some((store, operands(BinOp::Mul, product)?))
}

/// The operands of this operator, without the casts that mixed precision puts around them.
fn operands(wanted: BinOp, expr: &PrimExpr) -> Option<[&PrimExpr; 2]> {
    let (op, left, right) = expr.as_binary()?;
    (op == wanted).then(|| [left, right].map(without_casts))
}

fn without_casts(expr: &PrimExpr) -> &PrimExpr {
    if let Some(PrimKind::Cast(inner)) = expr.kind() { without_casts(inner) } else { expr }
}

#[derive(Clone, Copy)]
struct Access<'a> {
    buffer: &'a Buffer,
    indices: &'a [PrimExpr],
}

impl<'a> Access<'a> {
    fn loaded(expr: &'a PrimExpr) -> Option<Access<'a>> {
        let PrimKind::Load(buffer, indices) = expr.kind()? else { return None };
        Some(Access { buffer, indices })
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

    /// How the place of this load follows from that of the store, if it does.
    fn relation_to(self, store: Access) -> Option<Pattern> {
        if self.has_axes_of(store) {
            return Some(Pattern::Elementwise);
        }
        if self.is_projection_of(store) {
            return Some(Pattern::Broadcast);
        }
        let axes = store.axes()?;
        let is_free = |index: &PrimExpr| uses_var(index, |var| !axes.contains(&var));
        let is_indirect = |index: &PrimExpr| any_prim(index, |part| Access::loaded(part).is_some());
        if self.indices.iter().any(|index| is_free(index) || is_indirect(index)) {
            return None;
        }
        Some(Pattern::Injective)
    }

    /// Whether its indices are some of the store's axes in their order, dimensions of size one aside.
    fn is_projection_of(self, store: Access) -> bool {
        let is_padding = |(index, size): &(&PrimExpr, &PrimExpr)| index.is_zero() && size.is_one();
        let significant = self.indices.iter().zip(self.buffer.dims()).filter(|dim| !is_padding(dim));
        let Some(mut axes) = significant.map(|(index, _)| index.as_var()).collect::<Option<Vec<&Var>>>() else {
            return false;
        };
        // A diagonal such as `A[i, i]` follows one axis.
        axes.dedup();
        let mut store_axes = store.indices.iter().filter_map(PrimExpr::as_var);
        axes.into_iter().all(|axis| store_axes.any(|other| other == axis))
    }

    /// Whether one element of this load serves several of the store.
    fn ignores_an_axis_of(self, store: Access) -> bool {
        let uses = |axis: &Var| self.indices.iter().any(|index| uses_var(index, |var| var == axis));
        store.axes().is_some_and(|axes| !axes.into_iter().all(uses))
    }
}

/// What a run of statements reads and writes, apart from the statements inside them.
#[derive(Default)]
struct Accesses<'a> {
    stores: Vec<Access<'a>>,
    loads: Vec<PrimExpr>,
    has_unknown_code: bool,
}

impl<'a> Accesses<'a> {
    fn of(run: &[&'a Stmt]) -> Accesses<'a> {
        let mut accesses = Accesses::default();
        // A block's header only declares regions; it touches nothing.
        for stmt in run.iter().filter(|stmt| stmt.as_block().is_none()) {
            if let Some((store, _)) = Access::stored(stmt) {
                accesses.stores.push(store);
            }
            stmt.descend(&mut accesses);
        }
        accesses
    }

    fn loads(&self) -> impl Iterator<Item = Access<'_>> {
        self.loads.iter().filter_map(Access::loaded)
    }

    /// A class relates loads to one place, so all the stores must go to the same.
    fn is_classifiable(&self) -> bool {
        !self.has_unknown_code && self.stores.windows(2).all(|pair| pair[0].has_axes_of(pair[1]))
    }
}

impl Walker for Accesses<'_> {
    fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
        if Access::loaded(expr).is_some() {
            self.loads.push(expr.clone());
        }
        expr.descend(self)
    }

    fn body(&mut self, _: &[Stmt]) -> Option<Body> {
        None
    }

    fn opaque(&mut self, _: &Opaque) {
        self.has_unknown_code = true;
    }
}

/// The root block only holds the others.
fn as_stage(stmt: &Stmt) -> Option<&Block> {
    stmt.as_block().filter(|block| block.name != "root")
}

/// The statements directly inside, without a `T.init`, which has no bearing on the class.
fn children(stmt: &Stmt) -> Vec<&Stmt> {
    match stmt.as_block() {
        Some(block) => block.body.iter().collect(),
        None => stmt.children().collect(),
    }
}

/// All the statements, nested ones too, in the order of their lines.
fn statements<'a>(body: impl IntoIterator<Item = &'a Stmt>) -> Vec<&'a Stmt> {
    let mut found = Vec::new();
    for stmt in body {
        found.push(stmt);
        found.extend(statements(children(stmt)));
    }
    found
}

/// The stages in the order in which they finish.
fn stages<'a>(body: impl IntoIterator<Item = &'a Stmt>) -> Vec<&'a Block> {
    let mut found = Vec::new();
    for stmt in body {
        found.extend(stages(children(stmt)));
        found.extend(as_stage(stmt));
    }
    found
}
