//! The index arithmetic and the scalar functions that loop programs share.

use crate::arith;
use crate::ir::{BinOp, Buffer, Class, DType, PrimExpr};

pub fn load(buffer: &Buffer, indices: impl AsRef<[PrimExpr]>) -> PrimExpr {
    PrimExpr::load(buffer, indices.as_ref())
}

/// An element that is used as an index.
pub fn load_index(buffer: &Buffer, indices: impl AsRef<[PrimExpr]>) -> PrimExpr {
    load(buffer, indices).cast(DType::INT64)
}

/// The indices in a shape of the element that broadcasting puts at `at`.
pub fn broadcast_indices(dims: &[PrimExpr], at: &[PrimExpr]) -> Vec<PrimExpr> {
    let aligned = dims.iter().zip(&at[at.len().saturating_sub(dims.len())..]);
    aligned.map(|(size, index)| if size.is_one() { PrimExpr::dim(0) } else { index.clone() }).collect()
}

pub fn broadcast(buffer: &Buffer, at: &[PrimExpr]) -> PrimExpr {
    load(buffer, broadcast_indices(buffer.dims(), at))
}

/// `at` with one index replaced.
pub fn with(at: &[PrimExpr], axis: usize, index: PrimExpr) -> Vec<PrimExpr> {
    [&at[..axis], &[index], &at[axis + 1..]].concat()
}

/// The position of an element in row-major order.
pub fn ravel(at: &[PrimExpr], dims: &[PrimExpr]) -> PrimExpr {
    at.iter().zip(dims).fold(PrimExpr::dim(0), |position, (index, size)| position * size + index)
}

/// The indices of the element at a position in row-major order.
pub fn unravel(mut position: PrimExpr, dims: &[PrimExpr]) -> Vec<PrimExpr> {
    let mut at = dims.to_vec();
    for (axis, size) in dims.iter().enumerate().rev() {
        // No element of an empty tensor is asked for, but TVM refuses a division by a literal zero.
        let size = if size.is_zero() { PrimExpr::dim(1) } else { size.clone() };
        at[axis] = if axis == 0 { position.clone() } else { position.clone().floor_mod(&size) };
        position = position.floor_div(size);
    }
    at
}

pub fn compare(left: impl Into<PrimExpr>, op: BinOp, right: impl Into<PrimExpr>) -> PrimExpr {
    PrimExpr::binary(op, left, right)
}

/// Whether an index lies in an axis of this size.
pub fn is_within(index: &PrimExpr, size: &PrimExpr) -> PrimExpr {
    compare(PrimExpr::dim(0), BinOp::Le, index).and(index.clone().less(size))
}

pub fn clamped(index: PrimExpr, size: &PrimExpr) -> PrimExpr {
    index.min(size.clone() - 1).max(0)
}

/// Counts a negative index from the end.
pub fn from_front(index: PrimExpr, size: &PrimExpr) -> PrimExpr {
    PrimExpr::select(index.clone().less(0), index.clone() + size, index)
}

pub fn real(value: f64, dtype: DType) -> PrimExpr {
    PrimExpr::Float(value, DType::FLOAT64).cast(dtype)
}

/// A float function of one argument, such as `exp`.
pub fn math(name: &str, x: PrimExpr) -> PrimExpr {
    let dtype = x.dtype();
    PrimExpr::intrinsic(name, [x], dtype)
}

/// The type in which sums of many small floats are kept.
pub fn widened(dtype: DType) -> DType {
    if dtype.is_float() && dtype.bits < 32 { DType::FLOAT32 } else { dtype }
}

/// The smallest and the largest value.
pub fn limits(dtype: DType) -> [PrimExpr; 2] {
    let unused = 64u32.saturating_sub(dtype.bits.into()).min(63);
    let largest = match (dtype.class, dtype.bits) {
        (Class::Bool, _) => return [false, true].map(PrimExpr::bool),
        (Class::UInt, _) => return [0, (u64::MAX >> unused) as i64].map(|limit| PrimExpr::Int(limit, dtype)),
        (Class::Float, 16) => half::f16::MAX.into(),
        (Class::Float, 32) => f32::MAX.into(),
        (Class::BFloat, _) => half::bf16::MAX.into(),
        // TVM cannot read a finite literal past the range of float32.
        _ if dtype.is_float() => f64::INFINITY,
        _ => return [i64::MIN, i64::MAX].map(|limit| PrimExpr::Int(limit >> unused, dtype)),
    };
    [-largest, largest].map(|limit| PrimExpr::Float(limit, dtype))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Combiner {
    Sum,
    Product,
    Min,
    Max,
}

impl Combiner {
    pub fn identity(self, dtype: DType) -> PrimExpr {
        let [lowest, highest] = limits(dtype);
        match self {
            Combiner::Sum => PrimExpr::constant(0, dtype),
            Combiner::Product => PrimExpr::constant(1, dtype),
            Combiner::Min => highest,
            Combiner::Max => lowest,
        }
    }

    pub fn apply(self, total: PrimExpr, term: PrimExpr) -> PrimExpr {
        let op = match (self, total.dtype().is_bool()) {
            (Combiner::Sum | Combiner::Max, true) => BinOp::Or,
            (Combiner::Product | Combiner::Min, true) => BinOp::And,
            (Combiner::Sum, _) => BinOp::Add,
            (Combiner::Product, _) => BinOp::Mul,
            (Combiner::Min, _) => BinOp::Min,
            (Combiner::Max, _) => BinOp::Max,
        };
        PrimExpr::binary(op, total, term)
    }
}

/// A shape, some of whose axes are reduced. Those are the inner ones, and the others the outer.
pub struct Axes {
    pub dims: Vec<PrimExpr>,
    is_reduced: Vec<bool>,
}

impl Axes {
    pub fn new(dims: &[PrimExpr], reduced: &[usize]) -> Axes {
        Axes { dims: dims.to_vec(), is_reduced: (0..dims.len()).map(|axis| reduced.contains(&axis)).collect() }
    }

    fn pick(&self, at: &[PrimExpr], wanted: bool) -> Vec<PrimExpr> {
        at.iter()
            .zip(&self.is_reduced)
            .filter(|(_, is_reduced)| **is_reduced == wanted)
            .map(|(index, _)| index.clone())
            .collect()
    }

    pub fn outer(&self, at: &[PrimExpr]) -> Vec<PrimExpr> {
        self.pick(at, false)
    }

    pub fn inner(&self, at: &[PrimExpr]) -> Vec<PrimExpr> {
        self.pick(at, true)
    }

    /// The outer indices of a result that may have kept the reduced axes, with size 1.
    pub fn of_result(&self, at: &[PrimExpr]) -> Vec<PrimExpr> {
        if at.len() == self.dims.len() { self.outer(at) } else { at.to_vec() }
    }

    pub fn join(&self, outer: &[PrimExpr], inner: &[PrimExpr]) -> Vec<PrimExpr> {
        let mut parts = [outer.iter(), inner.iter()];
        self.is_reduced.iter().filter_map(|is_reduced| parts[usize::from(*is_reduced)].next().cloned()).collect()
    }

    /// How many elements each result combines.
    pub fn count(&self) -> PrimExpr {
        arith::product(&self.inner(&self.dims))
    }
}
