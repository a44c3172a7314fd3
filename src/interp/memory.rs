//! Memory while a program runs: it can be shared, overwritten, seen as any dtype, and not yet written.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::Fault;
use super::budget::{Lease, Meter};
use super::cells::Cells;
use super::lanes::{Grid, Lanes, Table, is_single};
use crate::ir::{Class, DType};
use crate::tensor::Scalar;

struct Memory {
    data: Cells,
    /// A flag for each grain of the data, unless all of it was written from the start.
    written: Option<Cells>,
    /// The logarithm of the bytes in a grain.
    grain: u32,
    _lease: Lease,
}

/// Consecutive lanes whose elements are evenly spaced.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    /// The position of the first lane in its table.
    pub lane: usize,
    pub count: usize,
    /// The position of the first element, counted from a base.
    pub offset: i64,
    pub stride: i64,
}

impl Run {
    pub fn start(&self, base: i64) -> usize {
        base.wrapping_add(self.offset) as usize
    }

    pub fn positions(&self, base: i64) -> impl Iterator<Item = usize> + use<> {
        let start = self.start(base);
        let stride = self.stride as usize;
        (0..self.count).map(move |step| start.wrapping_add(step.wrapping_mul(stride)))
    }
}

/// The elements that the lanes of a grid touch. A lane that is in no run touches none.
#[derive(Clone, Copy)]
pub struct Places<'a> {
    pub grid: Grid,
    pub base: i64,
    pub runs: &'a [Run],
}

impl Places<'_> {
    /// Each lane's position in a table, with its element's in memory.
    pub fn each(&self) -> impl Iterator<Item = (usize, usize)> {
        self.runs.iter().flat_map(|run| (run.lane..).zip(run.positions(self.base)))
    }

    fn read<const SIZE: usize, T: Copy + Default>(
        &self,
        cells: &[Cell<[u8; SIZE]>],
        decode: impl Fn([u8; SIZE]) -> T,
    ) -> Vec<T> {
        let mut values = Vec::with_capacity(self.grid.count());
        for run in self.runs {
            values.resize(run.lane, T::default());
            match run.stride {
                1 => values.extend(cells[run.start(self.base)..][..run.count].iter().map(|cell| decode(cell.get()))),
                _ => values.extend(run.positions(self.base).map(|position| decode(cells[position].get()))),
            }
        }
        values.resize(self.grid.count(), T::default());
        values
    }

    /// Replaces each element by what `update` makes of it and of its lane's value, in the order of the lanes.
    fn write<const SIZE: usize, T: Copy>(
        &self,
        cells: &[Cell<[u8; SIZE]>],
        values: &[T],
        update: impl Fn([u8; SIZE], T) -> [u8; SIZE],
    ) {
        let change = |(cell, value): (&Cell<[u8; SIZE]>, &T)| cell.set(update(cell.get(), *value));
        for run in self.runs {
            let values = &values[run.lane..][..run.count];
            let start = run.start(self.base);
            match run.stride {
                0 => cells[start].set(values.iter().fold(cells[start].get(), |old, value| update(old, *value))),
                1 => cells[start..][..run.count].iter().zip(values).for_each(change),
                _ => run.positions(self.base).map(|position| &cells[position]).zip(values).for_each(change),
            }
        }
    }
}

/// A range of bytes in some memory. Its clones share them. A position counts elements of the dtype that it comes with.
#[derive(Clone)]
pub struct Window {
    memory: Arc<Memory>,
    bytes: Range<usize>,
    /// Whether all of it is known to be written, so that no flag need be looked at.
    is_complete: bool,
}

impl Window {
    /// Room for `count` elements of `size` bytes. Whether it is written is kept for every `grain` bytes.
    pub fn unwritten(count: usize, size: usize, grain: usize, meter: &Arc<Meter>) -> Result<Window, Fault> {
        let lease = meter.lease(count)?;
        let bytes = count.saturating_mul(size);
        let written = Cells::new(vec![0; bytes.div_ceil(grain)]);
        let data = Cells::new(vec![0; bytes]);
        Ok(Window::whole(Memory { data, written: Some(written), grain: grain.ilog2(), _lease: lease }))
    }

    pub fn written(bytes: Vec<u8>, lease: Lease) -> Window {
        Window::whole(Memory { data: Cells::new(bytes), written: None, grain: 0, _lease: lease })
    }

    fn whole(memory: Memory) -> Window {
        Window { bytes: 0..memory.data.size(), is_complete: memory.written.is_none(), memory: Arc::new(memory) }
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// A range of its bytes, if it has them all.
    pub fn part(&self, start: usize, size: usize) -> Option<Window> {
        let end = start.checked_add(size).filter(|end| *end <= self.size())?;
        Some(Window { bytes: self.bytes.start + start..self.bytes.start + end, ..self.clone() })
    }

    /// Whether no two elements of this size share the flag that says whether they are written.
    pub fn has_own_flags(&self, size: usize) -> bool {
        let grain = 1 << self.memory.grain;
        size.is_multiple_of(grain) && self.bytes.start.is_multiple_of(grain)
    }

    pub fn overlaps(&self, other: &Window) -> bool {
        let own = &self.bytes;
        let its = &other.bytes;
        Arc::ptr_eq(&self.memory, &other.memory) && own.start < its.end && its.start < own.end
    }

    /// Its bytes, which are copied only if something else still refers to them.
    pub fn into_bytes(self) -> Vec<u8> {
        let is_whole = self.size() == self.memory.data.size();
        let memory = match if is_whole { Arc::try_unwrap(self.memory) } else { Err(self.memory) } {
            Ok(memory) => return memory.data.into_bytes(),
            Err(shared) => shared,
        };
        memory.data.elements::<1>(self.bytes).iter().map(|byte| byte.get()[0]).collect()
    }

    /// Copies the bytes and the flags of a smaller memory with the same grain.
    pub fn copy_from(&self, other: &Window) {
        let copy = |to: &Cells, from: &Cells| {
            let [to, from] = [to, from].map(|cells| cells.elements::<1>(0..from.size()));
            to.iter().zip(from).for_each(|(to, from)| to.set(from.get()));
        };
        copy(&self.memory.data, &other.memory.data);
        if let Some((to, from)) = self.memory.written.as_ref().zip(other.memory.written.as_ref()) {
            copy(to, from);
        }
    }

    #[inline]
    fn cells<const SIZE: usize>(&self) -> &[Cell<[u8; SIZE]>] {
        self.memory.data.elements(self.bytes.clone())
    }

    /// The flags of some consecutive elements, or none if the whole is known to be written.
    #[inline]
    fn flags(&self, size: usize, position: usize, count: usize) -> &[Cell<[u8; 1]>] {
        match &self.memory.written {
            Some(flags) if !self.is_complete && count > 0 => {
                let start = self.bytes.start + position * size;
                flags.elements(start >> self.memory.grain..((start + count * size - 1) >> self.memory.grain) + 1)
            }
            _ => &[],
        }
    }

    #[inline]
    pub fn is_written(&self, size: usize, position: usize, count: usize) -> bool {
        // With no early exit, this compiles to vector code.
        self.flags(size, position, count).iter().fold(1, |all, flag| all & flag.get()[0]) == 1
    }

    #[inline]
    pub fn is_element_written(&self, dtype: DType, position: usize) -> bool {
        self.is_complete || self.is_written(usize::from(dtype.bits / 8), position, 1)
    }

    #[inline]
    pub fn mark(&self, size: usize, position: usize, count: usize, is_written: bool) {
        self.flags(size, position, count).iter().for_each(|flag| flag.set([is_written.into()]));
    }

    pub fn are_written(&self, size: usize, places: Places) -> bool {
        let is_run_written = |run: &Run| match run.stride {
            0 => self.is_written(size, run.start(places.base), 1),
            1 => self.is_written(size, run.start(places.base), run.count),
            _ => run.positions(places.base).all(|position| self.is_written(size, position, 1)),
        };
        self.is_complete || places.runs.iter().all(is_run_written)
    }

    /// Spares later reads their checks if all of it is written by now. It must not be marked as unwritten afterwards.
    pub fn settle(&mut self) {
        const CHUNK: usize = 4096;
        let mut starts = (0..self.size()).step_by(CHUNK);
        self.is_complete =
            self.is_complete || starts.all(|start| self.is_written(1, start, CHUNK.min(self.size() - start)));
    }

    #[inline(always)]
    pub fn get(&self, dtype: DType, position: usize) -> u64 {
        match dtype {
            DType::FLOAT32 => f64::from(f32::from_le_bytes(self.cells()[position].get())).to_bits(),
            _ => self.get_any(dtype, position),
        }
    }

    fn get_any(&self, dtype: DType, position: usize) -> u64 {
        let bits = match dtype.bits {
            8 => u8::from_le_bytes(self.cells()[position].get()).into(),
            16 => u16::from_le_bytes(self.cells()[position].get()).into(),
            32 => u32::from_le_bytes(self.cells()[position].get()).into(),
            _ => u64::from_le_bytes(self.cells()[position].get()),
        };
        Scalar::from_bits(bits, dtype).to_word()
    }

    #[inline]
    pub fn set(&self, dtype: DType, position: usize, word: u64) {
        let bits = match dtype {
            DType::FLOAT32 => (f64::from_bits(word) as f32).to_bits().into(),
            _ => Scalar::from_word(word, dtype).to_bits(dtype),
        };
        match dtype.bits {
            8 => self.cells()[position].set((bits as u8).to_le_bytes()),
            16 => self.cells()[position].set((bits as u16).to_le_bytes()),
            32 => self.cells()[position].set((bits as u32).to_le_bytes()),
            _ => self.cells()[position].set(bits.to_le_bytes()),
        }
        if !self.is_complete {
            self.mark(usize::from(dtype.bits / 8), position, 1, true);
        }
    }

    /// A lane that touches no element gets zero.
    pub fn gather(&self, dtype: DType, places: Places) -> Lanes {
        let singles = |values| Lanes::of_singles(Table::new(places.grid, values));
        let words = |values| Lanes::of_ints(Table::new(places.grid, values));
        match (dtype.class, dtype.bits) {
            (Class::Float, 32) => singles(places.read(self.cells(), f32::from_le_bytes)),
            (Class::Float, 16) => singles(places.read(self.cells(), f16::from_le_bytes).to_f32_vec()),
            (Class::BFloat, _) => singles(places.read(self.cells(), bf16::from_le_bytes).to_f32_vec()),
            (_, 8) => words(places.read(self.cells(), |bytes| dtype.wrap(i8::from_le_bytes(bytes).into()))),
            (_, 16) => words(places.read(self.cells(), |bytes| dtype.wrap(i16::from_le_bytes(bytes).into()))),
            (_, 32) => words(places.read(self.cells(), |bytes| dtype.wrap(i32::from_le_bytes(bytes).into()))),
            _ => words(places.read(self.cells(), i64::from_le_bytes)),
        }
    }

    /// The grid of the places must hold that of the values.
    pub fn scatter(&self, dtype: DType, places: Places, values: &Lanes) {
        if is_single(dtype) {
            self.scatter_singles(dtype, places, &values.singles().spread(places.grid).values);
        } else {
            let words = &values.words().spread(places.grid).values;
            match dtype.bits {
                8 => places.write(self.cells(), words, |_, word| (word as u8).to_le_bytes()),
                16 => places.write(self.cells(), words, |_, word| (word as u16).to_le_bytes()),
                32 => places.write(self.cells(), words, |_, word| (word as u32).to_le_bytes()),
                _ => places.write(self.cells(), words, |_, word| word.to_le_bytes()),
            }
        }
        for run in places.runs.iter().filter(|_| !self.is_complete) {
            match run.stride {
                1 => self.mark(dtype.bytes(), run.start(places.base), run.count, true),
                _ => run.positions(places.base).for_each(|position| self.mark(dtype.bytes(), position, 1, true)),
            }
        }
    }

    fn scatter_singles(&self, dtype: DType, places: Places, values: &[f32]) {
        match (dtype.class, dtype.bits) {
            (Class::Float, 32) => places.write(self.cells(), values, |_, value| value.to_le_bytes()),
            (Class::Float, _) => {
                let mut halves = vec![f16::ZERO; values.len()];
                halves.convert_from_f32_slice(values);
                places.write(self.cells(), &halves, |_, value| value.to_le_bytes());
            }
            _ => places.write(self.cells(), values, |_, value| bf16::from_f32(value).to_le_bytes()),
        }
    }

    /// Combines written `float32` elements with their lanes' terms. Lanes that share an element take turns in order.
    pub fn accumulate(&self, places: Places, terms: &[f32], combine: impl Fn(f32, f32) -> f32) {
        places.write(self.cells(), terms, |old, term| combine(f32::from_le_bytes(old), term).to_le_bytes());
    }
}
