//! Tensors while a program runs: they can be shared, overwritten, and not yet written.

use std::cell::RefCell;
use std::rc::Rc;

use super::budget::{Lease, Meter};
use super::{Fault, FaultKind};
use crate::ir::DType;
use crate::tensor::Tensor;

#[derive(Default)]
pub struct Memory {
    /// As [`Scalar::to_word`](crate::tensor::Scalar::to_word) gives them.
    pub words: Vec<u64>,
    pub is_written: Vec<bool>,
    _lease: Option<Lease>,
}

impl Memory {
    pub fn empty(shape: &[usize], meter: &Rc<Meter>) -> Result<Memory, Fault> {
        let lease = meter.lease(shape)?;
        Ok(Memory { words: vec![0; lease.count], is_written: vec![false; lease.count], _lease: Some(lease) })
    }
}

/// A tensor that a kernel can be given. Its clones share their elements.
#[derive(Clone)]
pub struct Array {
    pub dtype: DType,
    pub shape: Rc<[usize]>,
    pub memory: Rc<RefCell<Memory>>,
}

impl Array {
    pub fn empty(dtype: DType, shape: &[usize], meter: &Rc<Meter>) -> Result<Array, Fault> {
        if !crate::tensor::is_supported(dtype) {
            return Err(Fault::unsupported(format!("with {dtype} values")));
        }
        Ok(Array { dtype, shape: shape.into(), memory: Rc::new(Memory::empty(shape, meter)?.into()) })
    }

    pub fn filled(tensor: Tensor, meter: &Rc<Meter>) -> Result<Array, Fault> {
        let lease = meter.lease(&tensor.shape)?;
        if lease.count != tensor.words.len() {
            return Err(Fault::mismatch("a tensor holds fewer or more elements than its shape says"));
        }
        let memory = Memory { is_written: vec![true; lease.count], words: tensor.words, _lease: Some(lease) };
        Ok(Array { dtype: tensor.dtype, shape: tensor.shape.into(), memory: Rc::new(memory.into()) })
    }

    /// A copy of its elements, all of which must have been written.
    pub fn to_tensor(&self) -> Result<Tensor, Fault> {
        let memory = self.memory.borrow();
        let tensor = Tensor { dtype: self.dtype, shape: self.shape.to_vec(), words: memory.words.clone() };
        match memory.is_written.iter().position(|written| !written) {
            None => Ok(tensor),
            Some(position) => {
                let message = format!("element {:?} of a result is never written", tensor.indices(position));
                Err(FaultKind::Undefined(message).into())
            }
        }
    }
}
