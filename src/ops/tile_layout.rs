//! TIRx's layouts, which say where each element of a buffer lives: at which address, in which thread, or in which
//! lane of tensor memory. The IR holds one as an attribute.

use smol_str::SmolStr;

use crate::ir::{Attr, Buffer, PrimExpr};

/// The axis of plain addresses.
pub const MEMORY: &str = "m";
pub const THREAD_AXES: &str = "bx by bz cbx cby cbz laneid tid_in_wg tx warpid wgid wid_in_wg";
pub const MEMORY_AXES: &str = "Bank F P TCol TLane m";

/// The names of the attribute for a layout, and for what is written between the brackets of `TileLayout(...)`.
pub const LAYOUT: &str = "TileLayout";
pub const SPEC: &str = "S";

/// One digit of an element's number, and how far a step of it moves along an axis.
#[derive(Clone)]
pub struct Iter {
    pub extent: PrimExpr,
    pub stride: PrimExpr,
    pub axis: SmolStr,
}

#[derive(Clone, Default)]
pub struct TileLayout {
    /// The digits, from the most significant on.
    pub shard: Vec<Iter>,
    /// The copies of each element.
    pub replica: Vec<Iter>,
    /// Each is one step of its stride.
    pub offset: Vec<Iter>,
    /// For a `ComposeLayout`, its three numbers and its `swizzle_inner`.
    pub swizzle: Option<[i64; 4]>,
}

impl Iter {
    pub fn new(extent: impl Into<PrimExpr>, stride: impl Into<PrimExpr>, axis: &str) -> Iter {
        Iter { extent: extent.into(), stride: stride.into(), axis: axis.into() }
    }

    pub fn to_attr(&self) -> Attr {
        let parts =
            vec![Attr::Prim(self.extent.clone()), Attr::Prim(self.stride.clone()), Attr::Str(self.axis.clone())];
        Attr::Call("Iter".into(), parts.into())
    }

    pub fn from_attr(attr: &Attr) -> Option<Iter> {
        let Attr::Call(name, parts) = attr else { return None };
        match (name.as_str(), &parts[..]) {
            ("Iter", [Attr::Prim(extent), Attr::Prim(stride), Attr::Str(axis)]) => {
                Some(Iter::new(extent, stride, axis))
            }
            _ => None,
        }
    }

    fn is_thread(&self) -> bool {
        THREAD_AXES.split(' ').any(|axis| axis == self.axis)
    }
}

impl TileLayout {
    /// Consecutive addresses, with the last dimension varying fastest.
    pub fn row_major(shape: &[PrimExpr]) -> TileLayout {
        let mut shard = Vec::new();
        let mut stride =
            PrimExpr::constant(1, shape.first().map_or(crate::ir::DType::INT32, |first| first.dtype().settled()));
        for extent in shape.iter().rev() {
            shard.insert(0, Iter::new(extent, &stride, MEMORY));
            stride = stride * extent;
        }
        TileLayout { shard, ..TileLayout::default() }
    }

    /// The layout that a buffer has been given, if it is known.
    pub fn of(buffer: &Buffer) -> Option<TileLayout> {
        let (_, layout) = buffer.extras.iter().find(|(keyword, _)| keyword == "layout")?;
        TileLayout::from_attr(layout, LAYOUT)
    }

    pub fn to_attr(&self, name: &str) -> Attr {
        let list = |iters: &[Iter]| Attr::List(iters.iter().map(Iter::to_attr).collect());
        let swizzle = self.swizzle.map_or(Attr::None, Attr::ints);
        Attr::Call(name.into(), vec![list(&self.shard), list(&self.replica), list(&self.offset), swizzle].into())
    }

    pub fn from_attr(attr: &Attr, name: &str) -> Option<TileLayout> {
        let Attr::Call(own, parts) = attr else { return None };
        let [Attr::List(shard), Attr::List(replica), Attr::List(offset), swizzle] = &parts[..] else { return None };
        if own != name {
            return None;
        }
        let iters = |list: &[Attr]| list.iter().map(Iter::from_attr).collect::<Option<Vec<_>>>();
        let swizzle = match swizzle {
            Attr::List(numbers) => Some(numbers.iter().filter_map(Attr::as_int).collect::<Vec<_>>().try_into().ok()?),
            _ => None,
        };
        Some(TileLayout { shard: iters(shard)?, replica: iters(replica)?, offset: iters(offset)?, swizzle })
    }

    pub fn add_offset(&mut self, step: Iter) {
        match self.offset.iter_mut().find(|known| known.axis == step.axis) {
            Some(known) => known.stride = known.stride.clone() + step.stride,
            None => self.offset.push(step),
        }
        self.offset.sort_by(|left, right| left.axis.cmp(&right.axis));
    }

    /// One more than the furthest position along an axis. A swizzle may reach further.
    pub fn span(&self, axis: &str) -> PrimExpr {
        let mut span = PrimExpr::literal(1);
        for iter in self.shard.iter().chain(&self.replica).filter(|iter| iter.axis == axis) {
            span = span + (iter.extent.clone() - 1) * &iter.stride;
        }
        self.offset.iter().filter(|step| step.axis == axis).fold(span, |span, step| span + &step.stride)
    }

    pub fn has_threads(&self) -> bool {
        self.shard.iter().chain(&self.replica).chain(&self.offset).any(Iter::is_thread)
    }

    /// The same mapping with the fewest digits. Only constants are compared.
    pub fn canonical(&self) -> Option<TileLayout> {
        let mut shard: Vec<Iter> = Vec::new();
        for iter in &self.shard {
            let extent = iter.extent.as_int()?;
            let reach = extent.checked_mul(iter.stride.as_int()?)?;
            match shard.last_mut() {
                _ if extent == 1 => {}
                Some(last) if last.axis == iter.axis && last.stride.as_int() == Some(reach) => {
                    *last = Iter::new(last.extent.clone() * extent, &iter.stride, &iter.axis);
                }
                _ => shard.push(iter.clone()),
            }
        }
        // How TVM orders several replicas, and which axis it keeps of a single element, is not modelled.
        if shard.is_empty() || self.replica.len() > 1 {
            return None;
        }
        let offset = self.offset.iter().filter(|step| !step.stride.is_zero()).cloned().collect();
        Some(TileLayout { shard, offset, ..self.clone() })
    }

    /// The digits of each dimension of a shape. A digit that straddles two dimensions is split.
    fn grouped(&self, shape: &[i64]) -> Option<Vec<Vec<Iter>>> {
        let mut digits: Vec<Iter> = self.shard.iter().rev().filter(|iter| !iter.extent.is_one()).cloned().collect();
        let mut groups = Vec::new();
        for size in shape {
            let mut group = Vec::new();
            let mut left = *size;
            while left > 1 {
                let digit = digits.pop()?;
                let extent = digit.extent.as_int().filter(|extent| *extent > 1)?;
                if left % extent == 0 {
                    left /= extent;
                    group.push(digit);
                } else if extent % left == 0 {
                    group.push(Iter::new(left, digit.stride.clone() * (extent / left), &digit.axis));
                    digits.push(Iter::new(extent / left, digit.stride, &digit.axis));
                    left = 1;
                } else {
                    return None;
                }
            }
            groups.push(group);
        }
        Some(groups).filter(|_| digits.is_empty())
    }

    /// This layout of a tile, repeated as `outer` lays out a grid of tiles.
    pub fn tiled(&self, outer: &TileLayout, grid: &[i64], tile: &[i64]) -> Option<TileLayout> {
        let is_plain = outer.replica.is_empty() && outer.offset.is_empty() && outer.swizzle.is_none();
        if !is_plain || grid.len() != tile.len() {
            return None;
        }
        let scaled = |iter: Iter| Iter { stride: iter.stride * self.span(&iter.axis), ..iter };
        let mut shard = Vec::new();
        for (across, within) in outer.grouped(grid)?.into_iter().zip(self.grouped(tile)?) {
            shard.extend(across.into_iter().map(scaled));
            shard.extend(within);
        }
        Some(TileLayout { shard, ..self.clone() })
    }

    /// The layout of the same bytes as elements of another width. Widths are in bits.
    pub fn with_width(&self, old: i64, new: i64) -> Option<TileLayout> {
        let mut shard = self.shard.clone();
        if new > old {
            let last = shard.pop().filter(|last| last.stride.is_one() && !last.is_thread())?;
            shard.iter_mut().for_each(|iter| iter.stride = iter.stride.clone().floor_div(new / old));
            shard.push(Iter { extent: last.extent.floor_div(new / old), ..last });
        } else {
            shard.iter_mut().for_each(|iter| iter.stride = iter.stride.clone() * (old / new));
            shard.push(Iter::new(old / new, 1, MEMORY));
        }
        let shift = i64::from(old.checked_ilog2()?) - i64::from(new.checked_ilog2()?);
        let swizzle = self.swizzle.map(|[low, length, atom, inner]| [low + shift, length, atom, inner]);
        Some(TileLayout { shard, swizzle, ..self.clone() })
    }
}
