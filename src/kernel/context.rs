//! The loops, guards, bindings and jumps that surround a place in a kernel.
//!
//! [`header`], [`suites`] and [`after`] say which frames each statement adds, in the kernel's own terms. A [`Context`]
//! holds them resolved: bindings are written out, and each value that is loaded from memory that the kernel writes is a
//! variable of its own, since the same load may give another value the next time.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::effects::{self, Effect, Jumps};
use super::footprint::Sweep;
use super::memory::Memory;
use crate::arith::Analyzer;
use crate::ir::substitute::Substitution;
use crate::ir::tir::{AxisKind, Block, Branch, Loop, LoopKind, Match, PrimFunc, Range, ScopeKind, Stmt, StmtKind};
use crate::ir::walk::{Node, Walker, any_prim, uses_var};
use crate::ir::{BinOp, Buffer, DType, PrimExpr, PrimKind, Var};

/// A larger value is not written out, since a chain of bindings can double in size at each link.
const MOST_NODES: usize = 400;

/// The name of a variable that stands for the result of a call with an effect.
pub const CALL: &str = "call";

#[derive(Clone)]
pub enum Frame {
    Loop(Var, Range, LoopKind),
    While,
    Value(Var, PrimExpr),
    /// A variable whose value is not followed.
    Unknown(Var),
    /// An `if` with two branches. The next frames pick one.
    Branches,
    /// What follows runs only where this holds.
    Guard(PrimExpr),
    /// What follows is evaluated in any case, but its value is used only where this holds.
    Selected(PrimExpr),
    /// It is asserted or assumed, so it holds in every run that goes on.
    Fact(PrimExpr),
    /// A jump, or code that is not followed, may keep what follows from running.
    MayBeSkipped,
    Block(Stmt),
    /// The `T.init` of the last block.
    Init,
}

pub type Frames = SmallVec<[Frame; 2]>;

/// The frames around everything that is inside a statement.
pub fn header(stmt: &Stmt) -> Frames {
    match &stmt.kind {
        StmtKind::For(inner) => {
            let mut frames = smallvec![Frame::Loop(inner.var.clone(), inner.range.clone(), inner.kind.clone())];
            Frames::extend(&mut frames, step_condition(inner).map(Frame::Guard));
            if Jumps::out_of(&inner.body).ending_loop().is_some() {
                frames.push(Frame::MayBeSkipped);
            }
            frames
        }
        StmtKind::Scope(scope) if let ScopeKind::Launch { var, tag, extent } = &scope.kind => {
            smallvec![Frame::Loop(var.clone(), Range::up_to(extent.clone()), LoopKind::Thread(tag.clone()))]
        }
        StmtKind::If(branch) if branch.otherwise.is_some() => smallvec![Frame::Branches],
        StmtKind::While { .. } => smallvec![Frame::While],
        StmtKind::Opaque { .. } => smallvec![Frame::MayBeSkipped],
        StmtKind::Block(block) => {
            let values = block.axes.iter().map(|axis| Frame::Value(axis.var.clone(), axis.value.clone()));
            let values = values.chain(block.matches.iter().flat_map(bound_by));
            predicate(block).map(Frame::Guard).into_iter().chain(values).chain([Frame::Block(stmt.clone())]).collect()
        }
        _ => Frames::new(),
    }
}

/// The variables that a `T.match_buffer` gives values to, which may differ from one iteration to the next.
fn bound_by(matched: &Match) -> Vec<Frame> {
    let mut frames = Vec::new();
    for (size, range) in matched.buffer.dims().iter().rev().zip(matched.source.ranges.iter().rev()) {
        if let Some(size) = size.as_var().filter(|size| !uses_var(&range.extent, |var| var == *size)) {
            frames.push(Frame::Value(size.clone(), range.extent.clone()));
        }
    }
    frames.extend(matched.buffer.elem_offset.iter().filter_map(PrimExpr::as_var).cloned().map(Frame::Unknown));
    frames
}

/// The bodies of a statement in the order of the text, each with the frames that it adds to the header's.
pub fn suites(stmt: &Stmt) -> SmallVec<[(Frames, &[Stmt]); 2]> {
    let mut suites = SmallVec::new();
    match &stmt.kind {
        StmtKind::For(inner) => suites.push((Frames::new(), &inner.body[..])),
        StmtKind::Scope(scope) => suites.push((Frames::new(), &scope.body[..])),
        StmtKind::Opaque { body, .. } => suites.push((Frames::new(), &body[..])),
        StmtKind::While { condition, body } => suites.push((smallvec![Frame::Guard(condition.clone())], &body[..])),
        StmtKind::If(branch) => {
            suites.push((smallvec![Frame::Guard(branch.condition.clone())], &branch.then[..]));
            if let Some(otherwise) = &branch.otherwise {
                suites.push((smallvec![Frame::Guard(!branch.condition.clone())], &otherwise.value[..]));
            }
        }
        StmtKind::Block(block) => {
            if let Some(init) = &block.init {
                let guard = first_step(block).map(Frame::Guard);
                suites.push((guard.into_iter().chain([Frame::Init]).collect(), &init.value[..]));
            }
            suites.push((Frames::new(), &block.body[..]));
        }
        _ => {}
    }
    suites
}

/// The frames that a statement adds for the rest of its suite.
pub fn after(stmt: &Stmt) -> Frames {
    match &stmt.kind {
        StmtKind::Bind { var, value } => smallvec![Frame::Value(var.clone(), value.clone())],
        StmtKind::Ids { vars, .. } => vars.iter().cloned().map(Frame::Unknown).collect(),
        StmtKind::Assert { condition, .. } => smallvec![Frame::Fact(condition.clone())],
        StmtKind::Eval(value) if !effects::returns(stmt) => match value.kind() {
            // An assumption about the data says nothing of the loops.
            Some(PrimKind::Intrinsic(name, facts)) if name == "assume" && !effects::has_load(facts) => {
                facts.iter().cloned().map(Frame::Fact).collect()
            }
            _ => Frames::new(),
        },
        StmtKind::If(branch) if is_early_exit(branch) => smallvec![Frame::Guard(!branch.condition.clone())],
        _ if Jumps::out_of(std::slice::from_ref(stmt)).any().is_some() => smallvec![Frame::MayBeSkipped],
        _ => Frames::new(),
    }
}

/// Whether it has the form `if condition: ...; continue`, or the like with another jump.
fn is_early_exit(branch: &Branch) -> bool {
    let is_jump = |last: &Stmt| matches!(last.kind, StmtKind::Break | StmtKind::Continue) || effects::returns(last);
    branch.otherwise.is_none() && branch.then.last().is_some_and(is_jump)
}

/// The frames from the start of the first statement of `around` down to `stmt`. Each holds the next.
pub fn along(around: &[Stmt], stmt: &Stmt) -> Vec<Frame> {
    let mut frames = Vec::new();
    for (outer, inner) in around.iter().zip(around.iter().skip(1).chain([stmt])) {
        frames.extend(header(outer));
        for (own, body) in suites(outer) {
            if let Some(position) = body.iter().position(|sibling| sibling.is(inner)) {
                frames.extend(own);
                frames.extend(body[..position].iter().flat_map(after));
                break;
            }
        }
    }
    frames
}

/// A block's `T.where`, in terms of what is around the block.
pub fn predicate(block: &Block) -> Option<PrimExpr> {
    let written = &block.predicate.as_ref()?.value;
    if !uses_var(written, |var| block.axes.iter().any(|axis| axis.var == *var)) {
        return Some(written.clone());
    }
    Some(block.bindings().apply(written))
}

/// Where a block's `T.init` runs, unless it always does.
pub fn first_step(block: &Block) -> Option<PrimExpr> {
    let reduced = block.axes.iter().filter(|axis| axis.kind == AxisKind::Reduce);
    reduced.map(|axis| PrimExpr::binary(BinOp::Eq, &axis.var, &axis.domain.min)).reduce(PrimExpr::and)
}

/// Which values of its range a loop with a step takes.
pub fn step_condition(inner: &Loop) -> Option<PrimExpr> {
    let step = inner.step.as_ref()?;
    let offset = PrimExpr::from(&inner.var) - &inner.range.min;
    Some(PrimExpr::binary(BinOp::Eq, offset.floor_mod(step), 0))
}

/// What holds throughout a kernel: no size of a parameter is negative.
pub fn of_function(function: &PrimFunc) -> Vec<Frame> {
    let sizes = function.buffers().flat_map(|buffer| buffer.dims()).filter(|size| size.as_int().is_none());
    sizes.map(|size| Frame::Fact(PrimExpr::binary(BinOp::Le, 0, size))).collect()
}

/// Resolved frames, none of which is a [`Frame::Value`]. A frame's *depth* is the number of frames around it.
#[derive(Clone, Default)]
pub struct Context(Option<Arc<Link>>);

struct Link {
    frame: Frame,
    outer: Context,
    depth: usize,
}

impl Context {
    pub fn depth(&self) -> usize {
        self.0.as_ref().map_or(0, |link| link.depth + 1)
    }

    pub fn with(&self, frame: Frame) -> Context {
        Context(Some(Arc::new(Link { frame, outer: self.clone(), depth: self.depth() })))
    }

    /// The frames above this depth.
    pub fn up_to(&self, depth: usize) -> &Context {
        let mut context = self;
        while let Some(link) = context.0.as_ref().filter(|link| link.depth >= depth) {
            context = &link.outer;
        }
        context
    }

    /// The number of frames that surround both places.
    pub fn shared_depth(&self, other: &Context) -> usize {
        let mut pair = (self.up_to(other.depth()), other.up_to(self.depth()));
        while let (Some(one), Some(other)) = (&pair.0.0, &pair.1.0)
            && !Arc::ptr_eq(one, other)
        {
            pair = (&one.outer, &other.outer);
        }
        pair.0.depth()
    }

    /// The frames from this depth down, outermost first.
    pub fn frames(&self, depth: usize) -> Vec<&Frame> {
        let links = std::iter::successors(self.0.as_deref(), |link| link.outer.0.as_deref());
        let mut frames: Vec<&Frame> = links.take_while(|link| link.depth >= depth).map(|link| &link.frame).collect();
        frames.reverse();
        frames
    }

    /// The blocks from this depth down, outermost first.
    pub fn blocks(&self, depth: usize) -> impl DoubleEndedIterator<Item = &Stmt> {
        self.frames(depth)
            .into_iter()
            .filter_map(|frame| if let Frame::Block(stmt) = frame { Some(stmt) } else { None })
    }

    /// The variables that get their values from this depth down.
    pub fn variables(&self, depth: usize) -> impl Iterator<Item = &Var> {
        self.frames(depth).into_iter().filter_map(|frame| match frame {
            Frame::Loop(var, ..) | Frame::Unknown(var) => Some(var),
            _ => None,
        })
    }

    /// Those of them whose values are not followed.
    pub fn unknowns(&self, depth: usize) -> impl Iterator<Item = &Var> {
        self.frames(depth)
            .into_iter()
            .filter_map(|frame| if let Frame::Unknown(var) = frame { Some(var) } else { None })
    }

    /// Whether, from this depth down, the place is reached exactly when the guards hold.
    pub fn is_exact(&self, depth: usize) -> bool {
        !self.frames(depth).iter().any(|frame| matches!(frame, Frame::While | Frame::MayBeSkipped))
    }

    /// What holds whenever the place is reached and its value is used, by the frames from this depth down.
    pub fn conditions(&self, depth: usize) -> Vec<PrimExpr> {
        let mut conditions = Vec::new();
        for frame in self.frames(depth) {
            match frame {
                Frame::Loop(var, range, _) => conditions.extend(range.contains(&var.into())),
                Frame::Guard(holds) | Frame::Selected(holds) | Frame::Fact(holds) => conditions.push(holds.clone()),
                _ => {}
            }
        }
        conditions
    }

    pub fn sweep(&self, depth: usize) -> Sweep {
        Sweep::of_frames(self.frames(depth))
    }

    /// What holds whenever the place is reached.
    pub fn analyzer(&self) -> Analyzer {
        let mut analyzer = Analyzer::default();
        for frame in self.frames(0) {
            match frame {
                Frame::Loop(var, range, _) => analyzer.bind(var, range),
                Frame::Guard(holds) | Frame::Fact(holds) => analyzer.assume(holds),
                _ => {}
            }
        }
        analyzer
    }
}

/// The resolved value of each bound variable. A variable is defined once, so one table serves a whole kernel.
#[derive(Clone, Default)]
pub struct Values(FxHashMap<Var, PrimExpr>);

impl Values {
    pub fn apply<T: Node>(&self, node: &T) -> T {
        struct Reader<'a>(&'a Values);
        impl Walker for Reader<'_> {
            fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
                expr.as_var().and_then(|var| self.0.0.get(var).cloned()).or_else(|| expr.descend(self))
            }
        }
        node.rewritten(&mut Reader(self))
    }
}

/// Builds a context from frames in the kernel's own terms.
pub struct Resolver<'a> {
    memory: &'a Memory,
    pub context: Context,
    pub values: Values,
    /// What the mutable scalars that are assigned only once hold.
    scalars: FxHashMap<Buffer, PrimExpr>,
}

impl<'a> Resolver<'a> {
    pub fn new(memory: &'a Memory) -> Resolver<'a> {
        Resolver { memory, context: Context::default(), values: Values::default(), scalars: FxHashMap::default() }
    }

    pub fn enter(&mut self, frame: Frame) {
        let resolved = match frame {
            Frame::Value(var, value) => {
                let value = self.resolve(&value);
                if is_small(&value) {
                    self.values.0.insert(var, value);
                    return;
                }
                Frame::Unknown(var)
            }
            Frame::Loop(var, range, kind) => Frame::Loop(var, self.resolve(&range), kind),
            Frame::Guard(holds) => Frame::Guard(self.resolve(&holds)),
            Frame::Selected(holds) => Frame::Selected(self.resolve(&holds)),
            Frame::Fact(holds) => Frame::Fact(self.resolve(&holds)),
            other => other,
        };
        self.context = self.context.with(resolved);
    }

    /// Says that a scalar holds this value wherever it is read.
    pub fn assign(&mut self, scalar: &Buffer, value: &PrimExpr) {
        let value = self.resolve(value);
        if is_small(&value) {
            self.scalars.insert(scalar.clone(), value);
        }
    }

    /// A node in terms of the context, which gains a variable for each value that is not followed.
    pub fn resolve<T: Node>(&mut self, node: &T) -> T {
        node.rewritten(self)
    }

    /// A new variable of the context, of which nothing is known.
    pub fn unknown(&mut self, name: &str, dtype: DType) -> PrimExpr {
        let var = Var::generated(name, dtype);
        self.context = self.context.with(Frame::Unknown(var.clone()));
        PrimExpr::Var(var)
    }
}

impl Walker for Resolver<'_> {
    fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
        match expr.kind() {
            None => self.values.0.get(expr.as_var()?).cloned(),
            Some(PrimKind::Load(buffer, _)) if let Some(value) = self.scalars.get(buffer) => Some(value.clone()),
            Some(PrimKind::Load(buffer, _)) if self.memory.is_constant(buffer) => expr.descend(self),
            Some(PrimKind::Load(buffer, _)) => Some(self.unknown(&buffer.name, expr.dtype())),
            _ if matches!(effects::of(expr), Effect::None | Effect::Address) => expr.descend(self),
            _ => Some(self.unknown(CALL, expr.dtype())),
        }
    }
}

/// Whether a value may be written out in place of its variable.
pub fn is_small(value: &PrimExpr) -> bool {
    let mut nodes = 0;
    !any_prim(value, |_| {
        nodes += 1;
        nodes > MOST_NODES
    })
}

/// Gives each variable a twin, to stand for it in another iteration.
pub fn twins<'v>(vars: impl IntoIterator<Item = &'v Var>) -> Substitution {
    let mut twins = Substitution::default();
    for var in vars {
        twins.twin(var);
    }
    twins
}
