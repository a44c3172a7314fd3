//! Tensors while a program runs.

use std::rc::Rc;

use super::budget::Lease;
use super::memory::Window;
use super::mode::Engine;
use super::{Fault, FaultKind, Floats};
use crate::ir::DType;
use crate::tensor::{self, Tensor, element_count};

/// A tensor that a kernel can be given. Its clones share their elements.
#[derive(Clone)]
pub struct Array {
    pub dtype: DType,
    pub shape: Rc<[usize]>,
    elements: Elements,
}

#[derive(Clone)]
enum Elements {
    Held(Window),
    /// In a rehearsal they only count against the budget.
    Counted(Rc<Lease>),
}

impl Array {
    pub fn unwritten(dtype: DType, shape: &[usize], engine: &Engine) -> Result<Array, Fault> {
        let dtype = held(dtype, engine)?;
        let window = Window::unwritten(element_count(shape), dtype.bytes(), dtype.bytes(), &engine.meter)?;
        Ok(Array::in_window(dtype, shape, window))
    }

    /// A tensor whose elements cannot be looked at.
    pub fn stand_in(dtype: DType, shape: &[usize], engine: &Engine) -> Result<Array, Fault> {
        let elements = Elements::Counted(Rc::new(engine.meter.lease(element_count(shape))?));
        Ok(Array { dtype: held(dtype, engine)?, shape: shape.into(), elements })
    }

    pub fn filled(tensor: Tensor, engine: &Engine) -> Result<Array, Fault> {
        let dtype = held(tensor.dtype, engine)?;
        let lease = engine.meter.lease(tensor.count())?;
        let wanted = element_count(&tensor.shape).checked_mul(tensor.dtype.bytes());
        let repeats = engine.mode.repeats_inputs && wanted.is_some_and(|wanted| (1..wanted).contains(&tensor.count()));
        if wanted != Some(tensor.bytes.len()) && !repeats {
            return Err(Fault::mismatch("a tensor holds fewer or more elements than its shape says"));
        }
        let Tensor { shape, bytes, .. } = if dtype == tensor.dtype { tensor } else { tensor.cast(dtype) };
        Ok(Array::in_window(dtype, &shape, Window::written(bytes, lease)))
    }

    pub fn in_window(dtype: DType, shape: &[usize], window: Window) -> Array {
        Array { dtype, shape: shape.into(), elements: Elements::Held(window) }
    }

    /// Another tensor in the same memory, which starts some bytes further on.
    pub fn view(&self, dtype: DType, shape: &[usize], offset: usize, engine: &Engine) -> Result<Array, Fault> {
        let dtype = held(dtype, engine)?;
        if engine.mode.floats == Floats::Wide && (dtype != self.dtype || offset != 0) {
            return Err(Fault::unsupported("a view of another dtype with wider floats"));
        }
        let Elements::Held(window) = &self.elements else {
            return Ok(Array { dtype, shape: shape.into(), elements: self.elements.clone() });
        };
        let size = element_count(shape).saturating_mul(dtype.bytes());
        let part = window.part(offset, size).ok_or_else(|| {
            let whole = window.size();
            FaultKind::Undefined(format!("a tensor of {size} bytes is placed at byte {offset} of {whole}"))
        })?;
        Ok(Array::in_window(dtype, shape, part))
    }

    /// Tells its memory from all other that is alive, in a rehearsal.
    pub fn identity(&self) -> usize {
        if let Elements::Counted(lease) = &self.elements { Rc::as_ptr(lease).addr() } else { 0 }
    }

    pub fn window(&self) -> Result<&Window, Fault> {
        match &self.elements {
            Elements::Held(window) => Ok(window),
            Elements::Counted(_) => Err(Fault::unsupported("ahead with the elements of a tensor")),
        }
    }

    /// Its elements, all of which must have been written.
    pub fn into_tensor(self) -> Result<Tensor, Fault> {
        let window = self.window()?.clone();
        let mut tensor = Tensor { dtype: self.dtype, shape: self.shape.to_vec(), bytes: Vec::new() };
        let size = self.dtype.bytes();
        let count = element_count(&self.shape);
        if !window.is_written(size, 0, count) {
            let position = (0..count).find(|position| !window.is_written(size, *position, 1)).unwrap_or(0);
            let message = format!("element {:?} of a result is never written", tensor.indices(position));
            return Err(FaultKind::Undefined(message).into());
        }
        // With no other reference left, the bytes move.
        drop(self);
        tensor.bytes = window.into_bytes();
        Ok(tensor)
    }
}

fn held(dtype: DType, engine: &Engine) -> Result<DType, Fault> {
    match tensor::is_supported(dtype) {
        true => Ok(engine.mode.held(dtype)),
        false => Err(Fault::unsupported(format!("with {dtype} values"))),
    }
}
