//! How operators work on operands whose axes are stored in another order.
//!
//! A rule says in which layouts the call wants its operands, rewrites the attributes that name axes, and says in which
//! layout the result then is. If it answers `None`, the call stays as it is, on operands in their usual layouts.

use smol_str::SmolStr;

use super::Site;
use super::storage::Layout;
use crate::ir::nested::NestedMsg;
use crate::ir::relax::{Call, Expr};
use crate::ir::{Attr, PrimExpr, Type};

/// The layout of each tensor in a value. Null is the usual one.
pub type Layouts = NestedMsg<Layout>;

#[derive(Clone, Copy)]
pub enum LayoutRule {
    /// It needs the usual layouts.
    Fixed,
    /// It takes its operands as they come, where it can.
    Follows(fn(&mut Relayout) -> Option<()>),
    /// The user may also choose values for its attributes whose names end in `layout`.
    Chosen(fn(&mut Relayout) -> Option<()>),
}

/// The plan for one call.
pub struct Relayout<'a> {
    site: Site<'a>,
    given: &'a [Layouts],
    chosen: Option<&'a [SmolStr]>,
    /// The call with its new attributes, and its old operands.
    pub call: Call,
    pub operands: Vec<Layouts>,
    pub result: Layouts,
}

fn message(layout: &Layout) -> Layouts {
    (!layout.is_usual()).then(|| layout.clone()).into()
}

fn rank(ty: &Type) -> Option<usize> {
    ty.as_tensor()?.rank()
}

fn or_usual(given: &Layouts, ty: &Type) -> Option<Layout> {
    given.leaf().ok().cloned().or_else(|| Some(Layout::ordered(0..rank(ty)?)))
}

fn unsplit(layout: Layout) -> Layout {
    if layout.is_split() { Layout::ordered(0..layout.usual_rank()) } else { layout }
}

/// The position of the whole or the outer part of an axis, which may be counted from the end.
fn position(layout: &Layout, axis: i64) -> Option<i64> {
    let axis = usize::try_from(if axis < 0 { axis + layout.usual_rank() as i64 } else { axis }).ok()?;
    Some(layout.axes.iter().position(|stored| *stored == (axis, None))? as i64)
}

fn positions(layout: &Layout, axes: &[i64]) -> Option<Vec<i64>> {
    axes.iter().map(|axis| position(layout, *axis)).collect()
}

/// The layout with new axes, each stored at its usual place.
fn with_axes(layout: &Layout, new: &[usize]) -> Option<Layout> {
    let rank = layout.rank() + new.len();
    let kept: Vec<usize> = (0..rank).filter(|axis| !new.contains(axis)).collect();
    let mut old = layout.axes.iter().filter_map(|(axis, _)| kept.get(*axis).copied());
    let order: Option<Vec<usize>> = (0..rank).map(|at| if new.contains(&at) { Some(at) } else { old.next() }).collect();
    order.map(Layout::ordered)
}

fn with_rank(layout: &Layout, rank: usize) -> Option<Layout> {
    with_axes(layout, &(0..rank.checked_sub(layout.rank())?).collect::<Vec<_>>())
}

fn without_axes(layout: &Layout, gone: &[usize]) -> Layout {
    let kept = layout.axes.iter().filter(|(axis, _)| !gone.contains(axis));
    let renumbered = kept.map(|(axis, inner)| (axis - gone.iter().filter(|gone| *gone < axis).count(), *inner));
    Layout { axes: renumbered.collect() }
}

impl<'a> Relayout<'a> {
    /// `given` has the present layouts of each operand. `None` if the call needs the usual ones.
    pub fn plan(call: &'a Call, given: &'a [Layouts], chosen: Option<&'a [SmolStr]>) -> Option<Relayout<'a>> {
        let (LayoutRule::Follows(rule) | LayoutRule::Chosen(rule)) = super::lookup(call.op_name()?)?.layout else {
            return None;
        };
        let (operands, result) = (vec![Layouts::Null; given.len()], Layouts::Null);
        let mut plan = Relayout { site: Site(call), given, chosen, call: call.clone(), operands, result };
        rule(&mut plan).map(|()| plan)
    }

    fn given(&self, index: usize) -> Option<Layout> {
        or_usual(self.given.get(index)?, &self.site.ty(index).ok()?)
    }

    /// The layout and the type of each tensor in the first operand, a tuple.
    fn given_fields(&self) -> Option<Vec<(Layout, Type)>> {
        let Type::Tuple(types) = self.site.ty(0).ok()? else { return None };
        let field = |(index, ty): (usize, &Type)| Some((or_usual(self.given[0].field(index).ok()?, ty)?, ty.clone()));
        types.iter().enumerate().map(field).collect()
    }

    /// Takes the first few operands, and gives every result, in this layout.
    fn keep(&mut self, count: usize, layout: &Layout) -> Option<()> {
        for (wanted, arg) in self.operands.iter_mut().zip(&self.call.args).take(count) {
            *wanted = Layouts::from_type(&arg.ty(), |_| message(layout));
        }
        self.give(layout)
    }

    fn give(&mut self, layout: &Layout) -> Option<()> {
        self.result = Layouts::from_type(&self.call.ty, |_| message(layout));
        Some(())
    }

    fn move_axis(&mut self, name: &str, layout: &Layout) -> Option<()> {
        let axis = position(layout, self.site.int(name).ok()?)?;
        self.call.attrs.set(name, Attr::Int(axis));
        Some(())
    }

    fn respell(&mut self, name: &str, layout: &Layout) -> Option<()> {
        let text = layout.spell(self.site.text(name).ok()?)?;
        self.call.attrs.set(name, Attr::Str(text.into()));
        Some(())
    }

    /// The layout that turns this attribute into the user's choice.
    fn chosen(&self, name: &str, index: usize) -> Option<Layout> {
        let chosen = self.chosen?;
        Layout::parse(chosen.get(index).or(chosen.first())?, self.site.text(name).ok()?)
    }

    fn axes(&self, name: &str, rank: usize) -> Option<Vec<usize>> {
        self.site.axes(&self.site.ints(name).ok()?, rank).ok()
    }

    /// Names the stored axes that make up these usual ones.
    fn name_all_parts(&mut self, layout: &Layout, axes: &[usize]) {
        let parts = layout.axes.iter().zip(0..).filter(|((axis, _), _)| axes.contains(axis));
        self.call.attrs.set("axis", Attr::ints(parts.map(|(_, position)| position)));
    }
}

pub fn unary(plan: &mut Relayout) -> Option<()> {
    plan.keep(1, &plan.given(0)?)
}

pub fn broadcast(plan: &mut Relayout) -> Option<()> {
    let (left, right) = (plan.given(0)?, plan.given(1)?);
    let types = [plan.site.ty(0).ok()?, plan.site.ty(1).ok()?];
    let longer = if left.rank() >= right.rank() { &left } else { &right };
    if longer.is_split() && types.iter().all(|ty| longer.fits(ty)) {
        return plan.keep(2, longer);
    }
    // Broadcasting aligns the last axes, so the operand with fewer of them leads.
    let (leader, other) = if left.usual_rank() <= right.usual_rank() { (0, right) } else { (1, left) };
    let own = unsplit(plan.given(leader)?);
    let shared = if own.rank() == 0 { other } else { with_rank(&own, other.usual_rank())? };
    (plan.operands[leader], plan.operands[1 - leader]) = (message(&own), message(&shared));
    plan.give(&shared)
}

/// Of three operands of one rank, the layout of the last two if they agree, or else of the first.
fn majority(plan: &Relayout) -> Option<Layout> {
    plan.given(if plan.given(1)? == plan.given(2)? { 1 } else { 0 })
}

pub fn ternary(plan: &mut Relayout) -> Option<()> {
    plan.keep(3, &majority(plan)?)
}

pub fn along_axis(plan: &mut Relayout) -> Option<()> {
    let layout = unsplit(plan.given(0)?);
    plan.move_axis("axis", &layout)?;
    plan.keep(1, &layout)
}

pub fn batch_norm(plan: &mut Relayout) -> Option<()> {
    along_axis(plan)?;
    plan.result = [plan.operands[0].clone(), Layouts::Null, Layouts::Null].into();
    Some(())
}

/// For a normalisation over `axes`, whose weights run along those or along `channel_axis`.
pub fn normalization(plan: &mut Relayout) -> Option<()> {
    let (given, has_channel) = (plan.given(0)?, plan.call.attrs.get("channel_axis").is_some());
    let axes = plan.axes("axes", given.usual_rank())?;
    let moved: Option<Vec<usize>> = axes.iter().map(|axis| given.position(*axis).ok()).collect();
    // Weights that span several axes are not transposed with the data.
    let is_kept =
        if has_channel { !given.is_split() } else { moved.is_some_and(|moved| moved.is_sorted()) && axes.is_sorted() };
    let layout = if is_kept { given } else { Layout::ordered(0..given.usual_rank()) };
    plan.call.attrs.set("axes", Attr::ints(positions(&layout, &plan.site.ints("axes").ok()?)?));
    if has_channel {
        plan.move_axis("channel_axis", &layout)?;
    }
    plan.keep(1, &layout)
}

/// TVM can only compile `rms_norm` over the last axes.
pub fn rms_norm(plan: &mut Relayout) -> Option<()> {
    normalization(plan)?;
    let (axes, rank) = (Site(&plan.call).ints("axes").ok()?, plan.given(0)?.rank());
    (plan.operands[0].is_null() || axes.iter().all(|axis| *axis as usize + axes.len() >= rank)).then_some(())
}

pub fn reduction(plan: &mut Relayout) -> Option<()> {
    let layout = plan.given(0)?;
    let rank = layout.usual_rank();
    let axes = if plan.site.attr("axis").ok()?.is_some() { plan.axes("axis", rank)? } else { (0..rank).collect() };
    plan.name_all_parts(&layout, &axes);
    plan.keep(1, &layout)?;
    if plan.site.flag("keepdims").ok()? { Some(()) } else { plan.give(&without_axes(&layout, &axes)) }
}

pub fn squeeze(plan: &mut Relayout) -> Option<()> {
    let (layout, data) = (unsplit(plan.given(0)?), plan.site.tensor(0).ok()?);
    let axes = match plan.site.attr("axis").ok()? {
        Some(_) => plan.axes("axis", layout.rank())?,
        None => data.dims()?.iter().zip(0..).filter(|(size, _)| size.is_one()).map(|(_, axis)| axis).collect(),
    };
    plan.name_all_parts(&layout, &axes);
    plan.keep(1, &layout)?;
    plan.give(&without_axes(&layout, &axes))
}

pub fn expand_dims(plan: &mut Relayout) -> Option<()> {
    let layout = unsplit(plan.given(0)?);
    plan.keep(1, &layout)?;
    plan.give(&with_axes(&layout, &plan.axes("axis", rank(&plan.call.ty)?)?)?)
}

pub fn permute_dims(plan: &mut Relayout) -> Option<()> {
    let layout = unsplit(plan.given(0)?);
    let order = plan.site.optional_ints("axes").ok()?.unwrap_or_else(|| (0..layout.rank() as i64).rev().collect());
    plan.call.attrs.set("axes", Attr::ints(positions(&layout, &order)?));
    plan.operands[0] = message(&layout);
    Some(())
}

pub fn tile(plan: &mut Relayout) -> Option<()> {
    let (layout, repeats) = (unsplit(plan.given(0)?), plan.site.ints("repeats").ok()?);
    let result = with_rank(&layout, layout.rank().max(repeats.len()))?;
    let count = |(axis, _): &(usize, _)| (axis + repeats.len()).checked_sub(result.rank()).map_or(1, |at| repeats[at]);
    plan.call.attrs.set("repeats", Attr::ints(result.axes.iter().map(count)));
    plan.keep(1, &layout)?;
    plan.give(&result)
}

pub fn strided_slice(plan: &mut Relayout) -> Option<()> {
    let (layout, Expr::Tuple(axes)) = (unsplit(plan.given(0)?), plan.site.arg(1).ok()?) else { return None };
    let moved = |axis: &Expr| match axis {
        Expr::Prim(axis) => Some(Expr::Prim(PrimExpr::dim(position(&layout, axis.as_int()?)?))),
        _ => None,
    };
    plan.call.args[1] = Expr::Tuple(axes.iter().map(moved).collect::<Option<_>>()?);
    plan.keep(1, &layout)
}

pub fn concat(plan: &mut Relayout) -> Option<()> {
    let fields = plan.given_fields()?;
    let layouts = || fields.iter().map(|(layout, _)| layout);
    let split = layouts().find(|layout| layout.is_split()).filter(|split| fields.iter().all(|(_, ty)| split.fits(ty)));
    let layout = split.or_else(|| layouts().find(|layout| !layout.is_split()))?;
    plan.move_axis("axis", layout)?;
    plan.keep(1, layout)
}

pub fn stack(plan: &mut Relayout) -> Option<()> {
    let layout = unsplit(plan.given_fields()?.into_iter().next()?.0);
    let axis = plan.site.axis(plan.site.int("axis").ok()?, layout.rank() + 1).ok()?;
    plan.keep(1, &layout)?;
    plan.give(&with_axes(&layout, &[axis])?)
}

pub fn split(plan: &mut Relayout) -> Option<()> {
    let layout = plan.given(0)?;
    plan.move_axis("axis", &layout)?;
    plan.keep(1, &layout)
}

pub fn gather_elements(plan: &mut Relayout) -> Option<()> {
    let layout = unsplit(plan.given(usize::from(plan.given(0)?.is_usual()))?);
    plan.move_axis("axis", &layout)?;
    plan.keep(2, &layout)
}

pub fn scatter_elements(plan: &mut Relayout) -> Option<()> {
    let layout = unsplit(majority(plan)?);
    plan.move_axis("axis", &layout)?;
    plan.keep(3, &layout)
}

pub fn convolution(plan: &mut Relayout) -> Option<()> {
    const NAMES: [&str; 3] = ["data_layout", "kernel_layout", "out_layout"];
    let layouts = match plan.chosen {
        Some(_) => [plan.chosen(NAMES[0], 0)?, plan.chosen(NAMES[1], 1)?, plan.chosen(NAMES[2], 2)?],
        None => [plan.given(0)?, plan.given(1)?, plan.given(0)?].map(unsplit),
    };
    let types = [plan.site.ty(0).ok()?, plan.site.ty(1).ok()?];
    let fits = layouts.iter().zip(&types).all(|(layout, ty)| layout.fits(ty));
    let layouts = if fits { layouts } else { layouts.map(|layout| Layout::ordered(0..layout.usual_rank())) };
    NAMES.iter().zip(&layouts).try_for_each(|(name, layout)| plan.respell(name, layout))?;
    plan.operands = layouts[..2].iter().map(message).collect();
    plan.give(&layouts[2])
}

pub fn pool(plan: &mut Relayout) -> Option<()> {
    let (layout, usual) = (plan.given(0)?, plan.site.text("layout").ok()?);
    // A window cannot slide along a split axis.
    let mut split = layout.axes.iter().filter(|(_, inner)| inner.is_some());
    split.all(|(axis, _)| usual.chars().nth(*axis) == Some('C')).then_some(())?;
    plan.respell("layout", &layout)?;
    plan.respell("out_layout", &layout)?;
    plan.keep(1, &layout)
}

pub fn resize(plan: &mut Relayout) -> Option<()> {
    let layout = unsplit(if plan.chosen.is_some() { plan.chosen("layout", 0)? } else { plan.given(0)? });
    plan.respell("layout", &layout)?;
    plan.keep(1, &layout)
}
