//! Run-time tensors, as the interpreter and constant folding hold them.

use crate::ir::relax::Constant;
use crate::ir::{Class, DType};

/// One element. Floats are held rounded to their type; `uint64` keeps its bit pattern.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    Int(i64),
    Float(f64),
}

impl Scalar {
    /// Converts as a C cast does.
    #[inline]
    pub fn to(self, dtype: DType) -> Scalar {
        match self {
            // Going through a double would round twice.
            Scalar::Int(value) if dtype == DType::FLOAT32 => Scalar::Float((value as f32).into()),
            Scalar::Int(value) if dtype.is_float() => Scalar::Float(dtype.round(value as f64)),
            Scalar::Int(value) => Scalar::Int(dtype.wrap(value)),
            Scalar::Float(value) if dtype.is_float() => Scalar::Float(dtype.round(value)),
            Scalar::Float(value) if dtype.is_bool() => Scalar::Int((value != 0.0).into()),
            Scalar::Float(value) => Scalar::Int(dtype.wrap(value as i64)),
        }
    }

    /// The value as one machine word, to be read back by its type.
    pub fn to_word(self) -> u64 {
        match self {
            Scalar::Int(value) => value as u64,
            Scalar::Float(value) => value.to_bits(),
        }
    }

    pub fn from_word(word: u64, dtype: DType) -> Scalar {
        if dtype.is_float() { Scalar::Float(f64::from_bits(word)) } else { Scalar::Int(word as i64) }
    }

    /// The bits that memory holds for it, in the low end of a word.
    #[inline]
    pub fn to_bits(self, dtype: DType) -> u64 {
        match (self, dtype.class, dtype.bits) {
            (Scalar::Float(value), Class::Float, 32) => (value as f32).to_bits().into(),
            (Scalar::Float(value), Class::Float, 16) => half::f16::from_f64(value).to_bits().into(),
            (Scalar::Float(value), Class::BFloat, _) => half::bf16::from_f64(value).to_bits().into(),
            _ => self.to_word(),
        }
    }

    #[inline]
    pub fn from_bits(bits: u64, dtype: DType) -> Scalar {
        match (dtype.class, dtype.bits) {
            (Class::Float, 64) => Scalar::Float(f64::from_bits(bits)),
            (Class::Float, 32) => Scalar::Float(f32::from_bits(bits as u32).into()),
            (Class::Float, _) => Scalar::Float(half::f16::from_bits(bits as u16).into()),
            (Class::BFloat, _) => Scalar::Float(half::bf16::from_bits(bits as u16).into()),
            _ => Scalar::Int(dtype.wrap(bits as i64)),
        }
    }

    /// An integer is rounded if it is large.
    pub fn as_float(self) -> f64 {
        match self {
            Scalar::Int(value) => value as f64,
            Scalar::Float(value) => value,
        }
    }

    /// A float is truncated.
    pub fn as_int(self) -> i64 {
        match self {
            Scalar::Int(value) => value,
            Scalar::Float(value) => value as i64,
        }
    }

    /// The shortest text that tells it from the other values of its type.
    pub fn text(self, dtype: DType) -> String {
        match self {
            Scalar::Int(value) if dtype.is_bool() => if value == 0 { "False" } else { "True" }.into(),
            Scalar::Int(value) if dtype.class == Class::UInt => (value as u64).to_string(),
            Scalar::Int(value) => value.to_string(),
            Scalar::Float(value) if dtype.bits < 64 => format!("{:?}", value as f32),
            Scalar::Float(value) => format!("{value:?}"),
        }
    }
}

/// Whether values of this type can be held and computed with.
pub fn is_supported(dtype: DType) -> bool {
    dtype.is_scalar()
        && matches!(
            (dtype.class, dtype.bits),
            (Class::Int | Class::UInt, 8 | 16 | 32 | 64)
                | (Class::Float, 16 | 32 | 64)
                | (Class::BFloat, 16)
                | (Class::Bool, 8)
        )
}

/// How many elements a shape holds, or `usize::MAX` if that is more.
pub fn element_count(shape: &[usize]) -> usize {
    shape.iter().fold(1, |count, size| count.saturating_mul(*size))
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    /// One that [is supported](is_supported).
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// The elements in row-major order, little-endian.
    pub bytes: Vec<u8>,
}

impl Tensor {
    pub fn new(dtype: DType, shape: Vec<usize>, elements: impl IntoIterator<Item = Scalar>) -> Tensor {
        let elements = elements.into_iter();
        if dtype == DType::FLOAT32 {
            let single = |element: Scalar| (element.to(DType::FLOAT32).as_float() as f32).to_le_bytes();
            return Tensor { dtype, shape, bytes: elements.map(single).collect::<Vec<_>>().into_flattened() };
        }
        let mut bytes = Vec::with_capacity(elements.size_hint().0 * dtype.bytes() + size_of::<u64>());
        for element in elements {
            // A copy of a fixed length is much quicker than one of the element's own.
            let end = bytes.len() + dtype.bytes();
            bytes.extend_from_slice(&element.to(dtype).to_bits(dtype).to_le_bytes());
            bytes.truncate(end);
        }
        Tensor { dtype, shape, bytes }
    }

    /// The elements are as [`Scalar::to_word`] gives them.
    pub fn from_words(dtype: DType, shape: Vec<usize>, words: impl IntoIterator<Item = u64>) -> Tensor {
        Tensor::new(dtype, shape, words.into_iter().map(|word| Scalar::from_word(word, dtype)))
    }

    /// A shape as a vector.
    pub fn of_sizes(sizes: &[usize]) -> Tensor {
        Tensor::from_words(DType::INT64, vec![sizes.len()], sizes.iter().map(|size| *size as u64))
    }

    /// How many elements it holds.
    pub fn count(&self) -> usize {
        self.bytes.len() / self.dtype.bytes()
    }

    /// The element at a position in row-major order.
    #[inline]
    pub fn element(&self, position: usize) -> Scalar {
        fn bits<const SIZE: usize>(bytes: &[u8], position: usize) -> u64 {
            let mut word = [0; 8];
            word[..SIZE].copy_from_slice(&bytes.as_chunks::<SIZE>().0[position]);
            u64::from_le_bytes(word)
        }

        let bits = match self.dtype.bits {
            8 => bits::<1>(&self.bytes, position),
            16 => bits::<2>(&self.bytes, position),
            32 => bits::<4>(&self.bytes, position),
            _ => bits::<8>(&self.bytes, position),
        };
        Scalar::from_bits(bits, self.dtype)
    }

    /// The one element of a tensor that has no other.
    pub fn only_element(&self) -> Option<Scalar> {
        (self.count() == 1).then(|| self.element(0))
    }

    /// The same values in another type, converted as a C cast does.
    pub fn cast(&self, dtype: DType) -> Tensor {
        Tensor::new(dtype, self.shape.clone(), self.elements())
    }

    /// The indices of the element at a position.
    pub fn indices(&self, mut position: usize) -> Vec<usize> {
        let mut indices = self.shape.clone();
        for index in indices.iter_mut().rev() {
            (*index, position) = (position % *index, position / *index);
        }
        indices
    }

    /// Nested lists, in which the middle of a long axis is left out.
    pub fn text(&self) -> String {
        const ENDS: usize = 3;
        fn nested(tensor: &Tensor, shape: &[usize], start: usize, ends: usize) -> String {
            let Some((&count, inner)) = shape.split_first() else {
                return tensor.element(start).text(tensor.dtype);
            };
            let item = |index: usize| nested(tensor, inner, start * count + index, ends);
            let items: Vec<String> = match count > ends.saturating_mul(2) {
                true => (0..ends).map(item).chain(["...".into()]).chain((count - ends..count).map(item)).collect(),
                false => (0..count).map(item).collect(),
            };
            format!("[{}]", items.join(", "))
        }

        let ends = match self.count() {
            // The axes before an empty one may be many and long.
            0 => return "[]".into(),
            1..=64 => usize::MAX,
            _ if self.shape.len() <= 2 => ENDS,
            _ => 1,
        };
        nested(self, &self.shape, 0, ends)
    }

    pub fn elements(&self) -> impl Iterator<Item = Scalar> {
        (0..self.count()).map(|position| self.element(position))
    }

    /// `None` for an element type that is not supported.
    pub fn from_constant(constant: &Constant) -> Option<Tensor> {
        let Constant { dtype, shape, bytes, .. } = constant;
        is_supported(*dtype).then(|| Tensor { dtype: *dtype, shape: shape.clone(), bytes: bytes.clone() })
    }

    pub fn to_constant(&self) -> Constant {
        Constant { dtype: self.dtype, shape: self.shape.clone(), bytes: self.bytes.clone(), reference: None }
    }
}
