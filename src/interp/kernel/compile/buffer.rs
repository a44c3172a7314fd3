//! Compiles what gives a buffer its memory, and the loads and stores that go through it.

use super::expr::supported;
use super::independence::{Role, Touch};
use super::index::Atom;
use super::{Compiled, Compiler};
use crate::interp::kernel::code::{
    self, Access, Backing, Declaration, Expr, Kind, Site, Slot, Stmt, StorageId, ViewId,
};
use crate::interp::{Fault, Floats};
use crate::ir::gpu::StorageScope;
use crate::ir::tir::{Match, Range};
use crate::ir::{Buffer, DType, Origin, PrimExpr, PrimKind};

pub struct StorageInfo {
    /// The parameter or the allocation.
    pub buffer: Buffer,
    pub scope: StorageScope,
    /// The level in each of whose iterations it is new.
    pub depth: usize,
}

#[derive(Clone, Copy)]
pub struct ViewInfo {
    /// Absent if it may be any.
    pub storage: Option<StorageId>,
    /// The level in each of whose iterations it is laid out.
    pub depth: usize,
    pub element_size: usize,
    /// Whether different indices name different elements.
    pub is_injective: bool,
    /// A parameter that is declared with a layout, but given as a plain tensor. Its addresses would mislead.
    pub is_repacked: bool,
}

impl Compiler<'_> {
    /// The type in which a buffer's elements are held.
    pub(super) fn held_by(&self, buffer: &Buffer) -> Compiled<DType> {
        if buffer.shape.is_none() {
            return Err(Fault::unsupported(format!("with `{}`, whose shape comes from Python", buffer.name)));
        }
        supported(buffer.dtype)?;
        Ok(self.mode.held(buffer.dtype))
    }

    /// Fails if floats are held in other types than the program says, so that its bytes mean nothing.
    pub(super) fn require_declared_floats(&self, what: &str) -> Compiled<()> {
        match self.mode.floats {
            Floats::Rounded => Ok(()),
            Floats::Wide => Err(Fault::unsupported(format!("{what} and wider floats"))),
        }
    }

    pub(super) fn plain_view(&self, dtype: DType, storage: Option<StorageId>) -> ViewInfo {
        let element_size = dtype.element().bytes();
        ViewInfo { storage, depth: self.depth(), element_size, is_injective: true, is_repacked: false }
    }

    pub(super) fn add_view(&mut self, buffer: &Buffer, info: ViewInfo) -> ViewId {
        self.buffers.insert(buffer.clone(), self.views.len());
        self.views.push(info);
        self.views.len() - 1
    }

    pub(super) fn view(&mut self, buffer: &Buffer) -> Compiled<ViewId> {
        if let (None, Some(data)) = (self.buffers.get(buffer), &buffer.data) {
            let declaration = self.declare(buffer, Some(data))?;
            self.implicit_views.push((buffer.clone(), declaration));
        }
        let missing = || Fault::unsupported(format!("with `{}`, which has no memory", buffer.name));
        self.buffers.get(buffer).copied().ok_or_else(missing)
    }

    pub(super) fn addressable_view(&mut self, buffer: &Buffer) -> Compiled<ViewId> {
        let view = self.view(buffer)?;
        match self.views[view].is_repacked {
            true => Err(Fault::unsupported(format!("with the address of the strided `{}`", buffer.name))),
            false => Ok(view),
        }
    }

    /// What a pointer points into, if that can be told.
    pub(super) fn target(&self, pointer: &PrimExpr) -> Option<StorageId> {
        let of = |buffer: &Buffer| self.views[*self.buffers.get(buffer)?].storage;
        let Some(kind) = pointer.kind() else { return self.pointers.get(pointer.as_var()?).copied() };
        match kind {
            PrimKind::Data(buffer) => of(buffer),
            PrimKind::Intrinsic(name, args) => match (name.as_str(), &args[..]) {
                ("address_of", [element]) if let Some(PrimKind::Load(buffer, _)) = element.kind() => of(buffer),
                ("tvm_access_ptr" | "reinterpret", [_, base, ..]) => self.target(base),
                ("ptr_byte_offset" | "handle_add_byte_offset", [base, ..]) => self.target(base),
                _ => None,
            },
            _ => None,
        }
    }

    /// Lays a buffer out as it is declared: in the memory that `data` points to, or else in its own.
    pub(super) fn declare(&mut self, buffer: &Buffer, data: Option<&PrimExpr>) -> Compiled<Stmt> {
        let dtype = self.held_by(buffer)?;
        let sizes = self.scalars(buffer.dims())?;
        let strides = self.scalars(&buffer.strides)?;
        let offset = self.scalar(buffer.elem_offset.as_ref().unwrap_or(&PrimExpr::literal(0)))?;
        self.require_fixed(sizes.iter().chain(&strides));
        let (memory, storage) = match data {
            Some(data) => self.borrow(buffer, data)?,
            None => {
                self.require_fixed([&offset]);
                let storage = self.allocate(buffer, &sizes);
                (Backing::Own(storage, self.storages[storage].scope), Some(storage))
            }
        };
        let is_injective = strides.is_empty() || leave_room(&sizes, &strides).unwrap_or(false);
        let view = self.add_view(buffer, ViewInfo { is_injective, ..self.plain_view(dtype, storage) });
        let declaration = Declaration { buffer: buffer.clone(), dtype, view, sizes, strides, offset, memory };
        Ok(Stmt { kind: Kind::Declare(Box::new(declaration)), origin: buffer.origin })
    }

    /// Lanes share one layout, so the loops around a size that may vary cannot become lanes.
    fn require_fixed<'e>(&mut self, sizes: impl IntoIterator<Item = &'e Expr>) {
        self.contents().is_ordered |= sizes.into_iter().any(|size| size.as_int().is_none());
    }

    fn borrow(&mut self, buffer: &Buffer, data: &PrimExpr) -> Compiled<(Backing, Option<StorageId>)> {
        let pointer = self.scalar(data)?;
        let storage = self.target(data);
        self.contents().is_ordered |= storage.is_none();
        let held = storage.map(|storage| self.storages[storage].buffer.dtype.element());
        if held != Some(buffer.dtype.element()) {
            self.require_declared_floats("with a view of another dtype")?;
            self.has_mixed_views = true;
        }
        Ok((Backing::Pointer(pointer), storage))
    }

    fn allocate(&mut self, buffer: &Buffer, sizes: &[Expr]) -> StorageId {
        /// So many elements of scratch take the room of one lane.
        const ELEMENTS_PER_LANE: u64 = 8;
        let count = sizes.iter().filter_map(Expr::as_int).fold(1u64, |count, size| count.saturating_mul(size as u64));
        let contents = self.contents();
        contents.scratch = contents.scratch.max(count / ELEMENTS_PER_LANE);
        let scope = self.sharing(buffer);
        self.storages.push(StorageInfo { buffer: buffer.clone(), scope, depth: self.depth() });
        self.storages.len() - 1
    }

    pub(super) fn match_region(&mut self, Match { buffer, source }: &Match) -> Compiled<Stmt> {
        self.held_by(buffer)?;
        let whole = self.view(&source.buffer)?;
        let rank = source.ranges.len();
        if rank < buffer.dims().len() || rank != source.buffer.dims().len() || buffer.dtype != source.buffer.dtype {
            return Err(Fault::unsupported(format!("with `{}`, which does not fit its region", buffer.name)));
        }
        let range = |range: &Range| Ok((self.scalar(&range.min)?, self.scalar(&range.extent)?));
        let ranges = source.ranges.iter().map(range).collect::<Compiled<Vec<_>>>()?;
        self.require_fixed(ranges.iter().map(|(_, extent)| extent));
        let matched = code::Match {
            buffer: buffer.clone(),
            source: whole,
            ranges,
            sizes: buffer.dims().iter().map(|size| self.slot_if_new(size)).collect(),
            strides: buffer.strides.iter().map(|stride| self.slot_if_new(stride)).collect(),
            offset: buffer.elem_offset.as_ref().and_then(|offset| self.slot_if_new(offset)),
            view: self.add_view(buffer, ViewInfo { depth: self.depth(), ..self.views[whole] }),
        };
        Ok(Kind::Match(Box::new(matched)).into())
    }

    fn slot_if_new(&mut self, size: &PrimExpr) -> Option<Slot> {
        let var = self.new_var(size)?;
        let slot = self.pinned_slot();
        self.define(var, Atom::Slot(slot));
        Some(slot)
    }

    /// One lane of an element, which this does not touch.
    pub(super) fn place(
        &mut self,
        buffer: &Buffer,
        indices: &[PrimExpr],
        lane: usize,
        origin: Origin,
    ) -> Compiled<Access> {
        let view = self.view(buffer)?;
        if indices.len() != buffer.dims().len() || indices.iter().any(|index| index.dtype().is_float()) {
            return Err(Fault::unsupported(format!("an access to `{}` with these indices", buffer.name)));
        }
        let lanes = buffer.dtype.lanes as usize;
        let indices = indices.iter().map(|index| self.lane(index, lane / lanes)).collect::<Compiled<_>>()?;
        self.sites.push(Site { buffer: buffer.clone(), origin, is_write: false });
        Ok(Access {
            site: self.sites.len() - 1,
            view,
            indices,
            dtype: self.mode.held(buffer.dtype.element()),
            lanes: lanes as i64,
            lane: (lane % lanes) as i64,
        })
    }

    pub(super) fn read(
        &mut self,
        buffer: &Buffer,
        indices: &[PrimExpr],
        lane: usize,
        origin: Origin,
    ) -> Compiled<Access> {
        let access = self.place(buffer, indices, lane, origin)?;
        self.touch(&access, false);
        Ok(access)
    }

    pub(super) fn write(
        &mut self,
        buffer: &Buffer,
        indices: &[PrimExpr],
        lane: usize,
        origin: Origin,
    ) -> Compiled<Access> {
        let access = self.place(buffer, indices, lane, origin)?;
        self.sites[access.site].is_write = true;
        self.touch(&access, true);
        Ok(access)
    }

    fn touch(&mut self, access: &Access, is_write: bool) {
        let indices = access.indices.iter().map(|index| self.linear(index)).collect();
        let storage = self.views[access.view].storage;
        self.touches.push(Touch { storage, view: access.view, is_write, indices, role: Role::Plain });
    }
}

/// Whether each stride reaches past all that the later dimensions span. `None` if one is no constant.
fn leave_room(sizes: &[Expr], strides: &[Expr]) -> Option<bool> {
    let mut span = 1i64;
    for (size, stride) in sizes.iter().zip(strides).rev() {
        if stride.as_int()? < span {
            return Some(false);
        }
        span = stride.as_int()?.checked_mul(size.as_int()?)?;
    }
    Some(sizes.len() == strides.len())
}
