//! Compiles what gives a buffer its memory, and the loads and stores that go through it.

use smallvec::SmallVec;

use super::expr::supported;
use super::stmt::Flow;
use super::{Code, Compiler, Machine, Word};
use crate::interp::fault::shape_text;
use crate::interp::memory::{Array, Memory};
use crate::interp::{Element, Fault, FaultKind};
use crate::ir::tir::Match;
use crate::ir::{Buffer, Origin, PrimExpr};

#[derive(Clone, Copy)]
struct Dimension {
    size: i64,
    stride: i64,
}

/// Where a buffer's elements are. The offset and strides count elements, which may be vectors.
#[derive(Clone, Default)]
pub struct View {
    pub memory: usize,
    pub offset: i64,
    dims: SmallVec<[Dimension; 6]>,
}

impl View {
    fn compact(memory: usize, sizes: impl Iterator<Item = i64>) -> View {
        let mut dims: SmallVec<[Dimension; 6]> = sizes.map(|size| Dimension { size, stride: 1 }).collect();
        for axis in (1..dims.len()).rev() {
            dims[axis - 1].stride = dims[axis].stride.saturating_mul(dims[axis].size);
        }
        View { memory, offset: 0, dims }
    }

    /// How many elements it takes to reach the last one.
    fn span(&self) -> usize {
        let reach = |dim: &Dimension| (dim.size - 1).saturating_mul(dim.stride.max(0));
        match self.dims.iter().any(|dim| dim.size == 0) {
            true => 0,
            false => self.dims.iter().map(reach).fold(self.offset.max(0), i64::saturating_add) as usize + 1,
        }
    }
}

/// The slots of the variables that a buffer's declaration defines.
struct Unknowns {
    sizes: Vec<Option<usize>>,
    strides: Vec<Option<usize>>,
    offset: Option<usize>,
}

impl Unknowns {
    fn bind(&self, view: &View, slots: &mut [u64]) {
        let sizes = self.sizes.iter().zip(view.dims.iter().map(|dim| dim.size));
        let strides = self.strides.iter().zip(view.dims.iter().map(|dim| dim.stride));
        for (slot, value) in sizes.chain(strides).chain([(&self.offset, view.offset)]) {
            if let Some(slot) = slot {
                slots[*slot] = value as u64;
            }
        }
    }
}

pub struct Parameter {
    pub buffer: Buffer,
    view: usize,
    unknowns: Unknowns,
}

impl Parameter {
    /// A buffer of vectors takes a tensor with one more dimension.
    pub fn bind(&self, array: &Array, memory: usize, machine: &mut Machine, function: &str) -> Result<(), Fault> {
        let (name, dtype, rank) = (&self.buffer.name, self.buffer.dtype, self.buffer.dims().len());
        if array.dtype != dtype.element() {
            let given = array.dtype;
            return Err(Fault::mismatch(format!("`{name}` of `{function}` holds {dtype}, but is given {given}")));
        }
        let lanes = (!dtype.is_scalar()).then_some(dtype.lanes as usize);
        if array.shape.get(rank..) != Some(lanes.as_slice()) {
            let (rank, shape) = (rank + lanes.iter().len(), shape_text(&array.shape));
            return Err(Fault::mismatch(format!(
                "`{name}` of `{function}` has rank {rank}, but is given shape {shape}"
            )));
        }
        machine.views[self.view] = View::compact(memory, array.shape[..rank].iter().map(|size| *size as i64));
        self.unknowns.bind(&machine.views[self.view], &mut machine.slots);
        Ok(())
    }
}

/// One lane of a load or a store.
pub struct Access {
    buffer: Buffer,
    view: usize,
    indices: Box<[Word]>,
    /// Of the buffer's element type.
    lanes: i64,
    lane: i64,
    origin: Origin,
}

impl Access {
    /// The memory, and the position in it.
    #[inline(always)]
    pub fn locate(&self, machine: &mut Machine, outside: fn(Element) -> FaultKind) -> Result<(usize, usize), Fault> {
        let mut position = 0i64;
        for (axis, index) in self.indices.iter().enumerate() {
            let index = index.int(machine)?;
            let dim = machine.views[self.view].dims[axis];
            if index as u64 >= dim.size as u64 {
                return Err(self.fault(machine, outside));
            }
            position = position.wrapping_add(index.wrapping_mul(dim.stride));
        }
        let view = &machine.views[self.view];
        let position = position.wrapping_add(view.offset).wrapping_mul(self.lanes).wrapping_add(self.lane) as usize;
        if position < machine.memories[view.memory].1.words.len() {
            Ok((view.memory, position))
        } else {
            Err(self.fault(machine, outside))
        }
    }

    #[cold]
    fn fault(&self, machine: &mut Machine, kind: fn(Element) -> FaultKind) -> Fault {
        let indices: Result<Vec<i64>, Fault> = self.indices.iter().map(|index| index.int(machine)).collect();
        let shape = machine.views[self.view].dims.iter().map(|dim| dim.size).collect();
        indices
            .map_or_else(|fault| fault, |indices| kind(Element { buffer: self.buffer.clone(), indices, shape }).into())
            .at(self.origin)
    }

    #[inline(always)]
    pub fn load(&self, machine: &mut Machine) -> Result<u64, Fault> {
        let (memory, position) = self.locate(machine, FaultKind::ReadOutOfBounds)?;
        let memory = &machine.memories[memory].1;
        if memory.is_written[position] {
            Ok(memory.words[position])
        } else {
            Err(self.fault(machine, FaultKind::Uninitialised))
        }
    }
}

impl Machine {
    #[inline(always)]
    pub(super) fn store(&mut self, (memory, position): (usize, usize), word: u64) {
        let memory = &mut self.memories[memory].1;
        (memory.words[position], memory.is_written[position]) = (word, true);
    }
}

impl Compiler<'_> {
    fn define_view(&mut self, buffer: &Buffer) -> Result<usize, Fault> {
        if buffer.shape.is_none() {
            return Err(Fault::unsupported(format!("with `{}`, whose shape comes from Python", buffer.name)));
        }
        supported(buffer.dtype)?;
        self.views.insert(buffer.clone(), self.view_count);
        self.view_count += 1;
        Ok(self.view_count - 1)
    }

    pub(super) fn view(&self, buffer: &Buffer) -> Result<usize, Fault> {
        let missing = || Fault::unsupported(format!("with `{}`, which has no memory", buffer.name));
        self.views.get(buffer).copied().ok_or_else(missing)
    }

    fn unknowns(&mut self, buffer: &Buffer) -> Unknowns {
        Unknowns {
            sizes: buffer.dims().iter().map(|size| self.define_size(size)).collect(),
            strides: buffer.strides.iter().map(|stride| self.define_size(stride)).collect(),
            offset: buffer.elem_offset.as_ref().and_then(|offset| self.define_size(offset)),
        }
    }

    pub(super) fn parameter(&mut self, buffer: &Buffer) -> Result<Parameter, Fault> {
        let unknowns = self.unknowns(buffer);
        let has_offset = unknowns.offset.is_none() && buffer.elem_offset.as_ref().is_some_and(|at| !at.is_zero());
        if has_offset || unknowns.strides.contains(&None) {
            self.repacked.insert(buffer.clone());
        }
        Ok(Parameter { buffer: buffer.clone(), view: self.define_view(buffer)?, unknowns })
    }

    /// Lays a buffer out as it is declared: in the memory that `data` points to, or else in its own.
    pub(super) fn declare(&mut self, buffer: &Buffer, data: Option<&PrimExpr>) -> Result<Code<Flow>, Fault> {
        let (sizes, strides) = (self.words(buffer.dims())?, self.words(&buffer.strides)?);
        let offset = self.word(buffer.elem_offset.as_ref().unwrap_or(&PrimExpr::literal(0)))?;
        let data = data.map(|data| self.word(data)).transpose()?;
        let (slot, own, buffer) = (self.define_view(buffer)?, self.memory_count, buffer.clone());
        self.memory_count += usize::from(data.is_none());
        Ok(Box::new(move |machine| {
            let sizes = sizes.iter().map(|size| size.int(machine)).collect::<Result<SmallVec<[i64; 6]>, _>>()?;
            if sizes.iter().any(|size| *size < 0) {
                let message = format!("`{}` is given the shape {}", buffer.name, shape_text(&sizes));
                return Err(Fault::from(FaultKind::Undefined(message)).at(buffer.origin));
            }
            let mut view = View { offset: offset.int(machine)?, ..View::compact(own, sizes.into_iter()) };
            for (dim, stride) in view.dims.iter_mut().zip(&strides) {
                dim.stride = stride.int(machine)?;
            }
            let dtype = buffer.dtype.element();
            if let Some(data) = &data {
                view.memory = data.get(machine)? as usize;
                if machine.memories.get(view.memory).is_none_or(|(held, _)| *held != dtype) {
                    return Err(Fault::unsupported(format!("with `{}`, a view of another dtype", buffer.name)));
                }
            } else {
                // What the last iteration allocated no longer counts.
                machine.memories[own].1 = Memory::default();
                let memory = Memory::empty(&[view.span(), buffer.dtype.lanes as usize], &machine.meter);
                machine.memories[own] = (dtype, memory.map_err(|fault| fault.at(buffer.origin))?);
            }
            machine.views[slot] = view;
            Ok(Flow::Next)
        }))
    }

    pub(super) fn match_region(&mut self, Match { buffer, source }: &Match) -> Result<Code<Flow>, Fault> {
        let whole = self.view(&source.buffer)?;
        let dropped = source.ranges.len().checked_sub(buffer.dims().len());
        let dropped = dropped
            .filter(|_| buffer.dtype == source.buffer.dtype && source.ranges.len() == source.buffer.dims().len())
            .ok_or_else(|| Fault::unsupported(format!("with `{}`, which does not fit its region", buffer.name)))?;
        let range = |range: &crate::ir::tir::Range| Ok((self.word(&range.min)?, self.word(&range.extent)?));
        let ranges = source.ranges.iter().map(range).collect::<Result<Vec<_>, Fault>>()?;
        if self.repacked.contains(&source.buffer) {
            self.repacked.insert(buffer.clone());
        }
        let (unknowns, slot) = (self.unknowns(buffer), self.define_view(buffer)?);
        Ok(Box::new(move |machine| {
            let mut view = machine.views[whole].clone();
            for (dim, (min, extent)) in view.dims.iter_mut().zip(&ranges) {
                view.offset = view.offset.wrapping_add(min.int(machine)?.wrapping_mul(dim.stride));
                dim.size = extent.int(machine)?.max(0);
            }
            view.dims.drain(..dropped);
            unknowns.bind(&view, &mut machine.slots);
            machine.views[slot] = view;
            Ok(Flow::Next)
        }))
    }

    pub(super) fn access(
        &mut self,
        buffer: &Buffer,
        indices: &[PrimExpr],
        lane: usize,
        origin: Origin,
    ) -> Result<Access, Fault> {
        let view = self.view(buffer)?;
        if indices.len() != buffer.dims().len() || indices.iter().any(|index| index.dtype().is_float()) {
            return Err(Fault::unsupported(format!("an access to `{}` with these indices", buffer.name)));
        }
        let lanes = buffer.dtype.lanes as usize;
        let indices = indices.iter().map(|index| self.lane(index, lane / lanes)).collect::<Result<_, _>>()?;
        Ok(Access { buffer: buffer.clone(), view, indices, lanes: lanes as i64, lane: (lane % lanes) as i64, origin })
    }
}
