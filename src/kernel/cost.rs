//! The arithmetic and memory traffic of one run of a kernel, as it is written.

use rustc_hash::FxHashSet;
use smol_str::SmolStr;

use super::effects;
use crate::arith::{self, Analyzer};
use crate::ir::substitute::Substitution;
use crate::ir::tir::{AxisKind, Block, Loop, LoopKind, Param, PrimFunc, Range, ScopeKind, Stmt, StmtKind};
use crate::ir::walk::{used_vars, uses_var};
use crate::ir::{BinOp, Buffer, DType, PrimExpr, PrimKind, Var, equal};
use crate::ops::intrinsics::{self, Meaning};

/// A longer sum tells a reader nothing.
const MAX_TERMS: usize = 16;

/// A sum of products. It is not a `PrimExpr`, whose arithmetic wraps at the width of an index.
#[derive(Clone, Default)]
pub struct Count(pub Vec<Term>);

#[derive(Clone)]
pub struct Term {
    pub coefficient: u128,
    pub factors: Vec<PrimExpr>,
}

impl Term {
    fn constant(coefficient: u128) -> Term {
        Term { coefficient, factors: Vec::new() }
    }

    fn times(mut self, factor: &PrimExpr) -> Option<Term> {
        match (factor.as_int(), factor.as_binary()) {
            (Some(value), _) => self.coefficient = self.coefficient.checked_mul(value.try_into().unwrap_or(0))?,
            (_, Some((BinOp::Mul, left, right))) if right.as_int().is_some_and(|value| value > 0) => {
                return self.times(left)?.times(right);
            }
            _ => self.factors.push(factor.clone()),
        }
        Some(self)
    }

    fn has_factors_of(&self, other: &Term) -> bool {
        let power = |term: &Term, of: &PrimExpr| term.factors.iter().filter(|own| equal::same(*own, of)).count();
        self.factors.len() == other.factors.len()
            && self.factors.iter().all(|factor| power(self, factor) == power(other, factor))
    }
}

impl Count {
    fn add(&mut self, term: Term) -> Option<()> {
        match self.0.iter_mut().find(|known| known.has_factors_of(&term)) {
            Some(known) => known.coefficient = known.coefficient.checked_add(term.coefficient)?,
            None if term.coefficient == 0 => {}
            None => self.0.push(term),
        }
        (self.0.len() <= MAX_TERMS).then_some(())
    }
}

#[derive(Default)]
pub struct Cost {
    pub flops: Count,
    pub bytes_loaded: Count,
    pub bytes_stored: Count,
    /// Some of what is counted may not run.
    pub is_upper_bound: bool,
}

/// `None` for a vector whose length the hardware decides.
fn lanes(dtype: DType) -> Option<u128> {
    u128::try_from(dtype.lanes).ok().filter(|lanes| *lanes > 0)
}

/// `None` also for less than whole bytes, which a target may or may not pack.
fn bytes_of(dtype: DType) -> Option<u128> {
    lanes(dtype)?;
    (!dtype.is_unknown() && dtype.bits.is_multiple_of(8)).then(|| dtype.bytes() as u128)
}

/// The bytes of all the buffers' elements.
pub fn size_in_bytes<'a>(buffers: impl IntoIterator<Item = &'a Buffer>) -> Option<Count> {
    let mut total = Count::default();
    for buffer in buffers {
        let element = Term::constant(bytes_of(buffer.dtype)?);
        let mut dims = buffer.shape.as_ref()?.iter().map(arith::simplify);
        total.add(dims.try_fold(element, |size, dim| effects::is_pure(&dim).then(|| size.times(&dim))?)?)?;
    }
    Some(total)
}

/// `None` if the kernel has a `while`, a call, unknown code, or a loop whose length depends on data.
pub fn cost(kernel: &PrimFunc) -> Option<Cost> {
    let sizes = |param: &Param| match param {
        Param::Scalar(var) => vec![var.clone()],
        Param::Buffer { buffer, .. } => buffer.dims().iter().flat_map(used_vars).collect(),
    };
    let mut counter = Counter { sizes: kernel.params.iter().flat_map(sizes).collect(), ..Counter::default() };
    counter.body(&kernel.body)?;
    Some(counter.cost)
}

/// A loop, or a launch of threads, around the current statement.
#[derive(Clone)]
struct Repeat {
    var: Var,
    starts_at_zero: bool,
    trips: PrimExpr,
    thread: Option<SmolStr>,
}

#[derive(Default)]
struct Counter {
    cost: Cost,
    /// The variables that a count may mention.
    sizes: FxHashSet<Var>,
    analyzer: Analyzer,
    bindings: Substitution,
    repeats: Vec<Repeat>,
    is_conditional: bool,
}

impl Counter {
    fn record(&mut self, amount: u128, total: fn(&mut Cost) -> &mut Count) -> Option<()> {
        let term = self.repeats.iter().try_fold(Term::constant(amount), |term, repeat| term.times(&repeat.trips))?;
        self.cost.is_upper_bound |= self.is_conditional;
        total(&mut self.cost).add(term)
    }

    fn flops(&mut self, per_lane: u128, dtype: DType) -> Option<()> {
        if dtype.is_float() { self.record(per_lane * lanes(dtype)?, |cost| &mut cost.flops) } else { Some(()) }
    }

    fn access(&mut self, buffer: &Buffer, indices: &[PrimExpr], total: fn(&mut Cost) -> &mut Count) -> Option<()> {
        self.exprs(indices)?;
        if buffer.is_scalar {
            return Some(());
        }
        self.record(bytes_of(PrimExpr::load(buffer, indices).dtype())?, total)
    }

    fn conditional_if(&mut self, may_skip: bool, count: impl FnOnce(&mut Counter) -> Option<()>) -> Option<()> {
        let outer = self.is_conditional;
        self.is_conditional |= may_skip;
        count(self)?;
        self.is_conditional = outer;
        Some(())
    }

    fn exprs<'a>(&mut self, exprs: impl IntoIterator<Item = &'a PrimExpr>) -> Option<()> {
        exprs.into_iter().try_for_each(|expr| self.expr(expr))
    }

    fn expr(&mut self, expr: &PrimExpr) -> Option<()> {
        let (Some(kind), dtype) = (expr.kind(), expr.dtype()) else { return Some(()) };
        match kind {
            PrimKind::Str(_) | PrimKind::Data(_) | PrimKind::Host(..) => Some(()),
            PrimKind::Call(..) | PrimKind::Object(_) | PrimKind::Opaque(_) => None,
            _ if dtype.is_unknown() => None,
            PrimKind::Not(inner) | PrimKind::Cast(inner) => self.expr(inner),
            PrimKind::Load(buffer, indices) => self.access(buffer, indices, |cost| &mut cost.bytes_loaded),
            PrimKind::Binary(op, left, right) => {
                self.expr(left)?;
                self.conditional_if(matches!(op, BinOp::And | BinOp::Or), |counter| counter.expr(right))?;
                self.flops(1, dtype)
            }
            PrimKind::Intrinsic(name, args) => self.intrinsic(name, args, dtype),
        }
    }

    fn intrinsic(&mut self, name: &str, args: &[PrimExpr], dtype: DType) -> Option<()> {
        match (name, intrinsics::meaning(name)) {
            ("if_then_else", _) => {
                let (condition, arms) = args.split_first()?;
                self.expr(condition)?;
                return self.conditional_if(true, |counter| counter.exprs(arms));
            }
            ("fma", _) => self.flops(2, dtype)?,
            ("ldexp" | "nextafter", _) | (_, Meaning::Float(_) | Meaning::Floats(_)) => self.flops(1, dtype)?,
            ("tvm_storage_sync", _) | (_, Meaning::Int(_) | Meaning::Ints(_) | Meaning::Pure) => {}
            _ => return None,
        }
        self.exprs(args)
    }

    fn body(&mut self, body: &[Stmt]) -> Option<()> {
        body.iter().try_for_each(|stmt| self.stmt(stmt))
    }

    fn bind(&mut self, var: &Var, value: &PrimExpr) -> Option<()> {
        if var.dtype().is_integer() {
            let value = self.bindings.apply(value);
            self.bindings.set(var, self.analyzer.simplify(&value));
        }
        self.expr(value)
    }

    fn stmt(&mut self, stmt: &Stmt) -> Option<()> {
        match &stmt.kind {
            StmtKind::Store { buffer, indices, value } => {
                self.expr(value)?;
                self.access(buffer, indices, |cost| &mut cost.bytes_stored)
            }
            StmtKind::Eval(value) | StmtKind::Assert { condition: value, .. } => self.expr(value),
            StmtKind::Bind { var, value } => self.bind(var, value),
            StmtKind::For(inner) => self.repeat(inner),
            StmtKind::If(branch) => {
                self.expr(&branch.condition)?;
                self.conditional_if(true, |counter| stmt.children().try_for_each(|child| counter.stmt(child)))
            }
            StmtKind::Block(block) => self.block(block),
            StmtKind::Scope(scope) => match &scope.kind {
                ScopeKind::Launch { var, tag, extent } => self.repeat(&Loop {
                    kind: LoopKind::Thread(tag.clone()),
                    ..Loop::serial(var.clone(), extent.clone(), scope.body.clone())
                }),
                // These launch threads too, by an iteration variable that is not followed.
                ScopeKind::Attr { key, .. } if matches!(key.as_str(), "thread_extent" | "virtual_thread") => None,
                ScopeKind::Attr { .. } => self.body(&scope.body),
            },
            StmtKind::Return(value) => {
                self.cost.is_upper_bound = true;
                self.expr(value)
            }
            StmtKind::Break | StmtKind::Continue => {
                self.cost.is_upper_bound = true;
                Some(())
            }
            StmtKind::Alloc { .. } | StmtKind::Decl(_) => Some(()),
            StmtKind::Ids { .. } | StmtKind::While { .. } | StmtKind::Opaque { .. } => None,
        }
    }

    fn repeat(&mut self, inner: &Loop) -> Option<()> {
        let thread = if let LoopKind::Thread(tag) = &inner.kind { Some(tag.clone()) } else { None };
        // An inner loop over the same threads shares out its work instead of repeating it.
        if thread.is_some() && self.repeats.iter().any(|outer| outer.thread == thread) {
            return None;
        }
        let range: Range = self.bindings.apply(&inner.range);
        if !effects::is_pure(&range.min) {
            return None;
        }
        let extent = self.longest(&range.extent)?;
        let trips = match &inner.step {
            Some(step) => {
                let step = step.as_int().filter(|step| *step > 0)?;
                arith::simplify(&extent.cast(DType::INT64).ceil_div(PrimExpr::dim(step)))
            }
            None => extent,
        };
        self.analyzer.bind(&inner.var, &range);
        self.repeats.push(Repeat { var: inner.var.clone(), starts_at_zero: range.min.is_zero(), trips, thread });
        self.body(&inner.body)?;
        self.repeats.pop().map(drop)
    }

    /// The greatest value of an extent over the loops around it, in terms of the kernel's sizes.
    fn longest(&mut self, extent: &PrimExpr) -> Option<PrimExpr> {
        let varies = |var: &Var| !self.sizes.contains(var);
        let mut extent = effects::is_pure(extent).then(|| arith::simplify(extent))?;
        if uses_var(&extent, varies) {
            self.cost.is_upper_bound = true;
            extent = arith::simplify(&(self.analyzer.span(&extent, &varies)?.end() - 1));
        }
        (!uses_var(&extent, varies)).then_some(extent)
    }

    fn block(&mut self, block: &Block) -> Option<()> {
        block.axes.iter().try_for_each(|axis| self.bind(&axis.var, &axis.value))?;
        self.exprs(block.predicate.iter().map(|predicate| &predicate.value))?;
        self.conditional_if(block.predicate.is_some(), |counter| {
            block.init.iter().try_for_each(|init| counter.init(block, &init.value))?;
            counter.body(&block.body)
        })
    }

    /// An initialiser runs only in the first iteration of the loops that the block reduces over.
    fn init(&mut self, block: &Block, body: &[Stmt]) -> Option<()> {
        let mut reduced = Vec::new();
        let is_exact = block.axes.iter().filter(|axis| axis.kind == AxisKind::Reduce).all(|axis| {
            let value = self.bindings.apply(&axis.value);
            axis.domain.min.is_zero() && self.is_zero_only_at_start(&value, &mut reduced)
        });
        let all = self.repeats.clone();
        let is_empty = |repeat: &Repeat| repeat.trips.as_int().is_some_and(|trips| trips <= 0);
        self.repeats.retain(|repeat| !is_exact || is_empty(repeat) || !reduced.contains(&repeat.var));
        self.conditional_if(!is_exact, |counter| counter.body(body))?;
        self.repeats = all;
        Some(())
    }

    /// Whether an index is a sum of positive multiples of loop variables that start at zero. Collects those.
    fn is_zero_only_at_start(&self, index: &PrimExpr, loops: &mut Vec<Var>) -> bool {
        match (index.as_var(), index.as_binary()) {
            (Some(var), _) => {
                loops.push(var.clone());
                self.repeats.iter().any(|repeat| repeat.var == *var && repeat.starts_at_zero)
            }
            (_, Some((BinOp::Add, left, right))) => {
                self.is_zero_only_at_start(left, loops) && self.is_zero_only_at_start(right, loops)
            }
            (_, Some((BinOp::Mul, left, right))) => {
                right.as_int().is_some_and(|scale| scale > 0) && self.is_zero_only_at_start(left, loops)
            }
            _ => index.is_zero(),
        }
    }
}
