//! Proves two small kernels equal by running them on hashes in place of numbers.
//!
//! Each value becomes a hash of the expression that made it from the inputs, in which sums, products and extrema may be
//! regrouped. If no index or branch depends on data and all sizes are fixed, one run takes the only path that there is.
//! Equal hashes then mean equal results for all inputs, short of a collision in 64 bits.

use std::hash::{BuildHasher, Hash};

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::interp::{self, Budget, COMMUTATIVE_HASH, Concurrency, Mode, ORDERED_HASH, Threads};
use crate::ir::tir::{Block, Branch, Clause, Loop, Param, PrimFunc, Stmt, StmtKind};
use crate::ir::walk::{Node, any_prim, uses_var};
use crate::ir::{BinOp, Buffer, BufferData, DType, Definition, Module, PrimExpr, PrimKind, Var};
use crate::kernel::effects;
use crate::tensor::{Tensor, element_count};

const BUDGET: Budget = Budget { steps: 1 << 19, turns: 1 << 19, elements: 1 << 20, ..Budget::DEFAULT };

/// Whether running can tell if another kernel equals this one. Nothing is run.
pub fn is_decidable(kernel: &PrimFunc) -> bool {
    hashed(kernel)
        .is_some_and(|hashed| interp::least_steps(&hashed, &shapes(&hashed)).is_some_and(|steps| steps <= BUDGET.steps))
}

pub fn computes_the_same(old: &PrimFunc, new: &PrimFunc) -> bool {
    let results = |kernel: &PrimFunc| {
        let hashed = hashed(kernel)?;
        let mut random = fastrand::Rng::with_seed(0);
        let input = |shape: Vec<usize>| {
            let words: Vec<u64> = (0..element_count(&shape)).map(|_| random.u64(..)).collect();
            Tensor::from_words(DType::INT64, shape, words)
        };
        let inputs = shapes(&hashed).into_iter().map(input).collect();
        let mode = Mode { concurrency: Concurrency::Strict, threads: Threads::AsLoops, ..Mode::default() };
        interp::run_as(&Module::default(), &Definition::Prim(hashed.into()), inputs, &BUDGET, mode).ok()
    };
    old.buffers().eq(new.buffers()) && results(old).is_some_and(|old| results(new) == Some(old))
}

fn shapes(kernel: &PrimFunc) -> Vec<Vec<usize>> {
    let shape = |buffer: &Buffer| buffer.dims().iter().filter_map(PrimExpr::as_int).map(|size| size as usize).collect();
    kernel.buffers().map(shape).collect()
}

/// The kernel on hashes, if it has fixed sizes and one path.
fn hashed(kernel: &PrimFunc) -> Option<PrimFunc> {
    let mut hasher = Hasher::default();
    let mut elements = 0i64;
    let mut param = |param: &Param| {
        let Param::Buffer { buffer, .. } = param else { return None };
        let count = buffer
            .dims()
            .iter()
            .try_fold(1i64, |count, size| count.checked_mul(size.as_int().filter(|size| *size >= 0)?))?;
        elements = elements.checked_add(count).filter(|all| *all <= BUDGET.elements as i64)?;
        Some(Param::Buffer { buffer: hasher.declare(buffer)?, handle: None })
    };
    let params = kernel.params.iter().map(&mut param).collect::<Option<_>>()?;
    // A Python constant may change, and the edit must stay right.
    let is_open = |part: &PrimExpr| matches!(part.kind(), Some(PrimKind::Host(..)));
    if any_prim(&kernel.body, is_open) || any_prim(&kernel.body, effects::has_effect) {
        return None;
    }
    Some(PrimFunc { params, body: hasher.body(&kernel.body)?, ..kernel.clone() })
}

#[derive(Default)]
struct Hasher {
    buffers: FxHashMap<Buffer, Buffer>,
    /// The variables that hold data, each with the one that holds its hash.
    vars: FxHashMap<Var, Var>,
}

fn salt(of: impl Hash) -> PrimExpr {
    PrimExpr::dim(FxBuildHasher.hash_one(of) as i64)
}

fn node(function: &str, salt: PrimExpr, left: PrimExpr, right: PrimExpr) -> PrimExpr {
    PrimExpr::intrinsic(function, [salt, left, right], DType::INT64)
}

impl Hasher {
    /// Only plain global memory, whose every element is one number and has one name.
    fn declare(&mut self, buffer: &Buffer) -> Option<Buffer> {
        let has_layout = !buffer.strides.is_empty() || buffer.elem_offset.as_ref().is_some_and(|own| !own.is_zero());
        if has_layout || buffer.data.is_some() || !buffer.dtype.is_scalar() || buffer.scope != "global" {
            return None;
        }
        let shape = self.control(&buffer.shape)?;
        let hashes = Buffer::from(BufferData::new(buffer.name.clone(), shape, DType::INT64));
        self.buffers.insert(buffer.clone(), hashes.clone());
        Some(hashes)
    }

    fn is_data(&self, node: &impl Node) -> bool {
        effects::has_load(node) || uses_var(node, |var| self.vars.contains_key(var))
    }

    /// Something that steers the run, which must not depend on data.
    fn control<T: Node>(&self, node: &T) -> Option<T> {
        (!self.is_data(node)).then(|| node.clone())
    }

    fn body(&mut self, body: &[Stmt]) -> Option<Vec<Stmt>> {
        body.iter().map(|stmt| Some(Stmt::new(self.stmt(stmt)?, stmt.origin))).collect()
    }

    fn clause(&mut self, clause: &Option<Clause<Vec<Stmt>>>) -> Option<Option<Clause<Vec<Stmt>>>> {
        clause.as_ref().map_or(Some(None), |own| Some(Some(Clause::unwritten(self.body(&own.value)?))))
    }

    fn stmt(&mut self, stmt: &Stmt) -> Option<StmtKind> {
        Some(match &stmt.kind {
            StmtKind::Store { buffer, indices, value } if value.dtype().settled() == buffer.dtype => {
                let buffer = self.buffers.get(buffer)?.clone();
                let indices = self.control(indices)?;
                StmtKind::Store { buffer, indices, value: self.value(value)? }
            }
            StmtKind::Bind { var, value } if self.is_data(value) => {
                let hash = Var::generated(var.name.clone(), DType::INT64);
                let value = self.value(value)?;
                self.vars.insert(var.clone(), hash.clone());
                StmtKind::Bind { var: hash, value }
            }
            StmtKind::Bind { .. } | StmtKind::Continue => stmt.kind.clone(),
            StmtKind::For(inner) => {
                self.control(&inner.range).and(self.control(&inner.step))?;
                StmtKind::For(Box::new(Loop { body: self.body(&inner.body)?, ..Loop::clone(inner) }))
            }
            StmtKind::If(branch) => StmtKind::If(Box::new(Branch {
                condition: self.control(&branch.condition)?,
                then: self.body(&branch.then)?,
                otherwise: self.clause(&branch.otherwise)?,
            })),
            StmtKind::Alloc { buffer, annotations } => {
                StmtKind::Alloc { buffer: self.declare(buffer)?, annotations: annotations.clone() }
            }
            StmtKind::Block(block) if block.matches.is_empty() => StmtKind::Block(Box::new(Block {
                axes: self.control(&block.axes)?,
                predicate: self.control(&block.predicate)?,
                allocs: block.allocs.iter().map(|buffer| self.declare(buffer)).collect::<Option<_>>()?,
                init: self.clause(&block.init)?,
                body: self.body(&block.body)?,
                ..Block::default()
            })),
            // A `break`, among the rest, orders the iterations of its loop without touching memory.
            _ => return None,
        })
    }

    fn value(&self, expr: &PrimExpr) -> Option<PrimExpr> {
        let dtype = Some(expr.dtype().settled()).filter(|dtype| dtype.is_scalar())?;
        let ordered = |tag: PrimExpr, operands: &[PrimExpr]| {
            let link = |hash, operand| Some(node(ORDERED_HASH, tag.clone(), hash, self.value(operand)?));
            operands.iter().try_fold(PrimExpr::dim(0), link)
        };
        // A number that the indices give is hashed by its value, however it is spelt.
        if !self.is_data(expr) {
            let bits = match dtype.is_float() {
                true => {
                    let operands =
                        [PrimExpr::new(PrimKind::Str("int64".into()), DType::VOID), expr.clone().cast(DType::FLOAT64)];
                    PrimExpr::intrinsic("reinterpret", operands, DType::INT64)
                }
                false => expr.clone().cast(DType::INT64),
            };
            return Some(node(ORDERED_HASH, salt(dtype), PrimExpr::dim(0), bits));
        }
        match expr.kind() {
            None => Some(self.vars.get(expr.as_var()?)?.into()),
            Some(PrimKind::Load(buffer, indices)) => {
                Some(PrimExpr::load(self.buffers.get(buffer)?, self.control(indices)?))
            }
            Some(PrimKind::Binary(op @ (BinOp::Add | BinOp::Mul | BinOp::Min | BinOp::Max), left, right)) => {
                Some(node(COMMUTATIVE_HASH, salt((op, dtype)), self.value(left)?, self.value(right)?))
            }
            Some(PrimKind::Binary(op, left, right)) => {
                ordered(salt((op, left.dtype())), &[left.clone(), right.clone()])
            }
            Some(PrimKind::Cast(inner)) => ordered(salt(("cast", inner.dtype(), dtype)), std::slice::from_ref(inner)),
            Some(PrimKind::Not(inner)) => ordered(salt("not"), std::slice::from_ref(inner)),
            Some(PrimKind::Intrinsic(name, args)) => match (name.as_str(), &args[..]) {
                ("if_then_else" | "Select", [condition, then, otherwise]) if !self.is_data(condition) => {
                    Some(PrimExpr::if_then_else(condition.clone(), self.value(then)?, self.value(otherwise)?))
                }
                ("Let", _) => None,
                _ => ordered(salt((name, dtype)), args),
            },
            _ => None,
        }
    }
}
