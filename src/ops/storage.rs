//! The order in which a tensor stores its axes, some of them perhaps split, as in `NCHW4c`.

use super::element::{ravel, unravel};
use super::kernel::UNCOVERED;
use super::{Site, TypeError, Typed};
use crate::arith;
use crate::diagnostic::Rule;
use crate::ir::{PrimExpr, Shape, Type, Why};

/// How a tensor stores the axes of a usual layout.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    /// For each stored axis: which usual one it is part of, and its size if it is the inner part of a split one.
    pub axes: Vec<(usize, Option<i64>)>,
}

impl Layout {
    /// Reads an attribute as a rearrangement of `usual`.
    pub fn of(site: Site, name: &str, usual: &str) -> Typed<Layout> {
        let text = site.text(name)?;
        if text.contains('[') {
            return Err(TypeError::Unknown(Why::Unmodelled));
        }
        Layout::parse(text, usual).ok_or_else(|| {
            site.error(Rule::InvalidArgument, format!("needs a `{name}` made of the axes {usual}, but it is {text:?}"))
        })
    }

    pub fn parse(text: &str, usual: &str) -> Option<Layout> {
        let mut axes = Vec::new();
        for part in text.split_inclusive(|letter: char| !letter.is_ascii_digit()) {
            let letter = part.chars().next_back()?;
            let (axis, digits) = (usual.find(letter.to_ascii_uppercase())?, part.strip_suffix(letter)?);
            axes.push(match letter.is_ascii_uppercase() {
                true => digits.is_empty().then_some((axis, None))?,
                false => (axis, Some(digits.parse().ok().filter(|size| *size > 0)?)),
            });
        }
        let is_stored_once = |axis| axes.iter().filter(|stored| **stored == (axis, None)).count() == 1;
        (0..usual.len()).all(is_stored_once).then_some(Layout { axes })
    }

    /// The axes of `usual` in this order: the reverse of [`Layout::parse`].
    pub fn spell(&self, usual: &str) -> Option<String> {
        let part = |(axis, inner): &(usize, Option<i64>)| {
            let letter = usual.chars().nth(*axis).filter(|_| usual.len() == self.usual_rank())?;
            Some(inner.map_or(letter.to_string(), |inner| format!("{inner}{}", letter.to_ascii_lowercase())))
        };
        self.axes.iter().map(part).collect()
    }

    /// Whole axes in this order.
    pub fn ordered(axes: impl IntoIterator<Item = usize>) -> Layout {
        Layout { axes: axes.into_iter().map(|axis| (axis, None)).collect() }
    }

    pub fn is_usual(&self) -> bool {
        self.axes.iter().enumerate().all(|(position, stored)| *stored == (position, None))
    }

    pub fn is_split(&self) -> bool {
        self.usual_rank() != self.rank()
    }

    /// Whether a tensor of this type can be stored so without padding.
    pub fn fits(&self, ty: &Type) -> bool {
        let Some(tensor) = ty.as_tensor().filter(|tensor| tensor.rank() == Some(self.usual_rank())) else {
            return false;
        };
        let is_whole = |(axis, size): (usize, &PrimExpr)| {
            arith::simplify(&size.clone().floor_mod(self.inner_size(axis))).is_zero()
        };
        !self.is_split() || tensor.dims().is_some_and(|dims| dims.iter().enumerate().all(is_whole))
    }

    pub fn rank(&self) -> usize {
        self.axes.len()
    }

    fn inner_size(&self, axis: usize) -> PrimExpr {
        let inner = self.axes.iter().filter(|(of, _)| *of == axis).filter_map(|(_, size)| *size);
        inner.fold(PrimExpr::dim(1), |product, size| product * size)
    }

    /// The sizes of an operand in the usual order, if they are spelt out.
    pub fn read(&self, site: Site, index: usize) -> Typed<Option<Vec<PrimExpr>>> {
        let tensor = site.ranked(index, self.rank())?;
        let Some(dims) = tensor.dims() else { return Ok(None) };
        for (inner, size) in self.axes.iter().zip(dims.iter()).filter_map(|((_, inner), size)| Some(((*inner)?, size)))
        {
            site.agree("a split axis and its layout", size, &PrimExpr::dim(inner))?;
        }
        Ok(Some(self.sizes(dims)))
    }

    /// The extents of the stored axes that a usual one is split into, and their positions.
    fn parts(&self, axis: usize) -> (Vec<PrimExpr>, Vec<usize>) {
        let mut parts: Vec<_> = self.axes.iter().zip(0..).filter(|((of, _), _)| *of == axis).collect();
        parts.sort_by_key(|((_, inner), _)| inner.is_some());
        parts.into_iter().map(|((_, inner), position)| (PrimExpr::dim(inner.unwrap_or(1)), position)).unzip()
    }

    pub fn usual_rank(&self) -> usize {
        self.axes.iter().filter(|(_, inner)| inner.is_none()).count()
    }

    /// The position of the stored axis that holds a usual one, unless that is split.
    pub fn position(&self, axis: usize) -> Typed<usize> {
        if let [only] = self.parts(axis).1[..] { Ok(only) } else { Err(UNCOVERED) }
    }

    /// The usual indices of a stored element.
    pub fn usual(&self, stored: &[PrimExpr]) -> Vec<PrimExpr> {
        let index = |(extents, positions): (Vec<PrimExpr>, Vec<usize>)| {
            ravel(&positions.iter().map(|position| stored[*position].clone()).collect::<Vec<_>>(), &extents)
        };
        (0..self.usual_rank()).map(|axis| index(self.parts(axis))).collect()
    }

    /// Where the element with these usual indices is stored.
    pub fn stored(&self, usual: &[PrimExpr]) -> Vec<PrimExpr> {
        let mut stored = vec![PrimExpr::dim(0); self.rank()];
        for (axis, index) in usual.iter().enumerate() {
            let (extents, positions) = self.parts(axis);
            positions
                .into_iter()
                .zip(unravel(index.clone(), &extents))
                .for_each(|(position, part)| stored[position] = part);
        }
        stored
    }

    /// The usual sizes of a stored shape.
    pub fn sizes(&self, dims: &[PrimExpr]) -> Vec<PrimExpr> {
        let mut usual = vec![PrimExpr::dim(1); self.usual_rank()];
        for ((axis, _), size) in self.axes.iter().zip(dims).filter(|((_, inner), _)| inner.is_none()) {
            usual[*axis] = size.clone() * self.inner_size(*axis);
        }
        usual
    }

    /// The stored shape for sizes in the usual order, or only its rank without them.
    pub fn write(&self, usual: Option<&[PrimExpr]>) -> Shape {
        let size = |(axis, inner): &(usize, Option<i64>)| match inner {
            Some(inner) => Some(PrimExpr::dim(*inner)),
            None => Some(arith::simplify(&usual?.get(*axis)?.clone().ceil_div(self.inner_size(*axis)))),
        };
        self.axes.iter().map(size).collect::<Option<Shape>>().unwrap_or(Shape::Rank(self.rank()))
    }
}
