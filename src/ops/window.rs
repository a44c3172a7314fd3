//! What convolution, pooling and resizing share: axis layouts such as `NCHW4c`, and sliding windows.

use super::element::{load, ravel, unravel};
use super::kernel::UNCOVERED;
use super::nn::padded;
use super::{Kernel, Site, TypeError, Typed};
use crate::arith;
use crate::diagnostic::Rule;
use crate::ir::relax::Call;
use crate::ir::{Attr, Buffer, PrimExpr, Shape, Why};

/// The usual layout of data with this many spatial axes.
pub const fn data_layout(spatial: usize) -> &'static str {
    match spatial {
        1 => "NCW",
        2 => "NCHW",
        _ => "NCDHW",
    }
}

/// How a tensor stores the axes of a usual layout.
pub struct Layout {
    /// For each stored axis: which usual one it is part of, and its size if it is the inner part of a split one.
    axes: Vec<(usize, Option<i64>)>,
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

    fn parse(text: &str, usual: &str) -> Option<Layout> {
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

    fn usual_rank(&self) -> usize {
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

/// Gives the per-axis attributes one entry for each axis, and `padding` one for each side of it.
pub fn complete_lists<const SPATIAL: usize>(call: &mut Call) -> Typed<()> {
    default_out_layout(call)?;
    for name in ["pool_size", "pooled_size", "output_size", "strides", "dilation", "output_padding", "padding"] {
        let Some(Attr::List(given)) = call.attrs.get(name) else { continue };
        let wanted = if name == "padding" { 2 * SPATIAL } else { SPATIAL };
        if ![1, SPATIAL, wanted].contains(&given.len()) {
            let text = format!("needs {wanted} values for `{name}`, but is given {}", given.len());
            return Err(Site(call).error(Rule::InvalidArgument, text));
        }
        if given.len() != wanted {
            call.attrs.set(name, Attr::List(given.iter().cycle().take(wanted).cloned().collect()));
        }
    }
    Ok(())
}

/// The result is laid out like the data unless the call says otherwise.
pub fn default_out_layout(call: &mut Call) -> Typed<()> {
    if let (Some(Attr::None), Some(layout)) =
        (call.attrs.get("out_layout"), call.attrs.get("data_layout").or(call.attrs.get("layout")))
    {
        call.attrs.set("out_layout", layout.clone());
    }
    Ok(())
}

/// How a window slides along one axis.
pub struct Window {
    pub stride: i64,
    pub dilation: i64,
    pub before: i64,
    pub after: i64,
}

impl Window {
    /// One for each spatial axis.
    pub fn all(site: Site, spatial: usize) -> Typed<Vec<Window>> {
        let (strides, dilations, padding) = (site.ints("strides")?, site.ints("dilation")?, site.ints("padding")?);
        if strides.contains(&0) {
            return Err(site.error(Rule::InvalidArgument, "cannot take a stride of 0"));
        }
        let window = |axis: usize| {
            let (before, after) = (*padding.get(axis)?, *padding.get(spatial + axis)?);
            Some(Window { stride: *strides.get(axis)?, dilation: *dilations.get(axis)?, before, after })
        };
        (0..spatial).map(window).collect::<Option<_>>().ok_or(TypeError::Unknown(Why::Host))
    }

    /// How much longer the dilated kernel is than the padding on both sides.
    pub fn overhang(&self, kernel: &PrimExpr) -> PrimExpr {
        (kernel.clone() - 1) * self.dilation + 1 - self.before - self.after
    }

    /// Where a tap of the window lies after some steps, counted from the start of the padding.
    pub fn tap(&self, step: &PrimExpr, tap: &PrimExpr) -> PrimExpr {
        step.clone() * self.stride + tap.clone() * self.dilation
    }

    /// How many places the kernel fits in.
    pub fn steps(&self, size: &PrimExpr, kernel: &PrimExpr) -> PrimExpr {
        (size.clone() - self.overhang(kernel)).floor_div(self.stride) + 1
    }
}

/// The data, as windows that slide over it see it.
pub struct Sliding {
    /// With its padding.
    data: Buffer,
    layout: Layout,
    pub windows: Vec<Window>,
}

impl Sliding {
    /// Adds a stage that pads the first input, if windows of size `taps` reach past it at `steps` places.
    pub fn new(
        kernel: &mut Kernel,
        layout: Layout,
        taps: &[PrimExpr],
        steps: &[PrimExpr],
        padding: PrimExpr,
    ) -> Typed<Sliding> {
        let (([mut data], _), windows) = (kernel.buffers()?, Window::all(kernel.site, taps.len())?);
        let rounds_up = kernel.site.flag("ceil_mode")?;
        let (mut dims, mut shifts) = (data.dims().to_vec(), vec![None; layout.rank()]);
        for (axis, window) in
            windows.iter().enumerate().filter(|(_, window)| rounds_up || window.before != 0 || window.after != 0)
        {
            let position = layout.position(axis + 2)?;
            dims[position] = arith::simplify(&match rounds_up {
                true => window.tap(&(steps[axis].clone() - 1), &(taps[axis].clone() - 1)) + 1,
                false => dims[position].clone() + window.before + window.after,
            });
            shifts[position] = Some(window.before);
        }
        if shifts.iter().any(Option::is_some) {
            data = kernel.stage("padded", &dims, data.dtype, |at| {
                let source: Vec<_> =
                    at.iter().zip(&shifts).map(|(index, shift)| index.clone() - shift.unwrap_or(0)).collect();
                padded(&data, &source, |axis| shifts[axis].is_some(), padding)
            });
        }
        Ok(Sliding { data, layout, windows })
    }

    /// The element under one tap of the window at some usual indices.
    pub fn element(&self, at: &[PrimExpr], taps: &[PrimExpr]) -> PrimExpr {
        let spatial = self.windows.iter().zip(&at[2..]).zip(taps).map(|((window, step), tap)| window.tap(step, tap));
        load(&self.data, self.layout.stored(&at[..2].iter().cloned().chain(spatial).collect::<Vec<_>>()))
    }
}
