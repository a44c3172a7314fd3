//! What convolution, pooling and resizing share: the usual layouts, and sliding windows.

use super::element::load;
use super::nn::padded;
use super::storage::Layout;
use super::{Kernel, Site, TypeError, Typed};
use crate::arith;
use crate::diagnostic::Rule;
use crate::ir::relax::Call;
use crate::ir::{Attr, Buffer, PrimExpr, Why};

/// The usual layout of data with this many spatial axes.
pub const fn data_layout(spatial: usize) -> &'static str {
    match spatial {
        1 => "NCW",
        2 => "NCHW",
        _ => "NCDHW",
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
