//! The state of a run.

use super::Budget;
use crate::ir::{DType, Origin};
use crate::tensor::Tensor;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    OutOfBounds,
    Uninitialised,
    /// An integer division by zero, or a shift or conversion past the range of its type.
    Undefined,
    AssertionFailed,
    BadArguments,
    OverBudget,
    Unsupported,
}

/// Boxed, so that a result fits in two registers.
#[derive(Clone, Debug)]
pub struct Fault(Box<(FaultKind, Origin)>);

impl Fault {
    #[cold]
    pub(super) fn new(kind: FaultKind, origin: Origin) -> Fault {
        Fault(Box::new((kind, origin)))
    }

    pub fn kind(&self) -> FaultKind {
        self.0.0
    }

    /// The statement that it happened in.
    pub fn origin(&self) -> Origin {
        self.0.1
    }
}

/// Compiled code. Values are words, as [`Scalar::to_word`](crate::tensor::Scalar::to_word) gives them.
pub type Code<T> = Box<dyn Fn(&mut Machine) -> Result<T, Fault>>;

#[derive(Default)]
pub struct Memory {
    pub shape: Vec<usize>,
    pub words: Vec<u64>,
    pub is_written: Vec<bool>,
}

impl Memory {
    pub fn filled(tensor: Tensor) -> Memory {
        Memory { is_written: vec![true; tensor.words.len()], shape: tensor.shape, words: tensor.words }
    }

    pub fn empty(shape: Vec<usize>, budget: Budget) -> Option<Memory> {
        let count = shape
            .iter()
            .try_fold(1usize, |count, size| count.checked_mul(*size))
            .filter(|count| *count <= budget.elements)?;
        Some(Memory { shape, words: vec![0; count], is_written: vec![false; count] })
    }

    pub fn into_tensor(self, dtype: DType) -> Option<Tensor> {
        self.is_written.iter().all(|written| *written).then_some(Tensor { dtype, shape: self.shape, words: self.words })
    }
}

pub struct Machine {
    pub vars: Vec<u64>,
    pub buffers: Vec<Memory>,
    /// What is left of it.
    pub budget: Budget,
}

impl Machine {
    pub fn new(budget: Budget) -> Machine {
        Machine { vars: Vec::new(), buffers: Vec::new(), budget }
    }

    pub fn spend(&mut self, iterations: u64, origin: Origin) -> Result<(), Fault> {
        self.budget.iterations =
            self.budget.iterations.checked_sub(iterations).ok_or_else(|| Fault::new(FaultKind::OverBudget, origin))?;
        Ok(())
    }
}
