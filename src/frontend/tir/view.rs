//! The attributes and methods of a buffer.

use std::sync::Arc;

use super::layout::{LAYOUT_MODULE, as_layout, layout_value};
use crate::arith;
use crate::diagnostic::Rule;
use crate::frontend::args::{Arg, Args, given};
use crate::frontend::lowerer::Lowerer;
use crate::frontend::value::{Builtin, Eval, Value};
use crate::ir::tir::StmtKind;
use crate::ir::{Attr, Buffer, BufferData, DType, PrimExpr, PrimKind, Why};
use crate::ops::tile_layout::{Iter, LAYOUT, MEMORY, TileLayout};

const WARPGROUP_SIZE: i64 = 128;

pub const BUILTINS: &[Builtin] = &[
    Builtin::new("alloc_tcgen05_ldst_frag", |lowerer, args| {
        let ([_, shape, dtype], _) = lowerer.bind_args(args, ["instr_shape", "tensor_shape", "dtype"], [])?;
        let layout = lowerer.call_library(LAYOUT_MODULE, "tcgen05_atom_layout", args)?;
        let shape = shape.spread().iter().map(|size| lowerer.scalar(size)).collect::<Eval<Vec<_>>>()?;
        lowerer.fragment(&shape, dtype, &layout, args)
    }),
    Builtin::new("alloc_cast_frag", |lowerer, args| {
        let ([source, dtype], _) = lowerer.bind_args(args, ["src", "dtype"], [])?;
        let Value::Buffer(source) = &source.value else { return Err(Why::Unmodelled) };
        lowerer.fragment(source.dims(), dtype, &buffer_attribute(source, "layout")?, args)
    }),
    Builtin::new("wg_reg_tile", |lowerer, args| {
        let ([columns], [dtype]) = lowerer.bind_args(args, ["elem_per_thread"], ["dtype"])?;
        let columns = lowerer.scalar(columns)?;
        let dtype = dtype.map_or(Ok(DType::FLOAT32), |dtype| lowerer.dtype(dtype))?;
        let shard = vec![Iter::new(WARPGROUP_SIZE, 1, "tid_in_wg"), Iter::new(&columns, 1, MEMORY)];
        let (name, _) = lowerer.next_target("buffer");
        let mut tile = BufferData::new(name, Some([WARPGROUP_SIZE.into(), columns].into()), dtype);
        set_layout(&mut tile, TileLayout { shard, ..TileLayout::default() }.to_attr(LAYOUT));
        Ok(Value::Buffer(lowerer.allocate_plain(tile, "local", args.call)))
    }),
];

pub fn buffer_attribute(buffer: &Buffer, name: &str) -> Eval<Value> {
    let scalars = |values: &[PrimExpr]| Value::tuple(values.iter().cloned().map(Value::Prim));
    match name {
        "data" => Ok(Value::Prim(data(buffer))),
        "shape" => buffer.shape.as_deref().map(scalars).ok_or(Why::Host),
        "strides" => Ok(scalars(&buffer.strides)),
        "dtype" if buffer.dtype.is_unknown() => Err(Why::Host),
        "dtype" => Ok(Value::Str(buffer.dtype.to_string().into())),
        "elem_offset" => Ok(Value::Prim(offset(buffer))),
        "layout" if let Some(layout) = TileLayout::of(buffer) => Ok(layout_value(&layout)),
        _ => Ok(Value::Bound(Arc::new((Value::Buffer(buffer.clone()), name.into())))),
    }
}

fn data(buffer: &Buffer) -> PrimExpr {
    PrimExpr::new(PrimKind::Data(buffer.clone()), DType::HANDLE)
}

fn offset(buffer: &Buffer) -> PrimExpr {
    let dtype = buffer.dims().first().map_or(DType::INT32, |first| first.dtype().settled());
    buffer.elem_offset.clone().unwrap_or_else(|| match buffer.offset_factor {
        Some(_) => PrimExpr::intrinsic("elem_offset", [PrimExpr::object("", Attr::Buffer(buffer.clone()))], dtype),
        None => PrimExpr::constant(0, dtype),
    })
}

fn size(dims: &[PrimExpr]) -> PrimExpr {
    dims.iter().fold(PrimExpr::literal(1), |size, dim| size * dim)
}

fn set_layout(buffer: &mut BufferData, layout: Attr) {
    buffer.extras.retain(|(keyword, _)| keyword != "layout");
    buffer.extras.insert(0, ("layout".into(), layout));
}

/// A buffer as the `DLTensor` that a packed function receives for it.
pub(super) fn packed(buffer: &Buffer) -> PrimExpr {
    let array = |sizes: &[PrimExpr]| PrimExpr::intrinsic("tvm_stack_make_shape", sizes, DType::HANDLE);
    let strides = if buffer.strides.is_empty() { 0.into() } else { array(&buffer.strides) };
    let rank = PrimExpr::literal(buffer.dims().len() as i64);
    let parts =
        [data(buffer), array(buffer.dims()), strides, rank, PrimExpr::constant(0, buffer.dtype), offset(buffer)];
    PrimExpr::intrinsic("tvm_stack_make_array", parts, DType::HANDLE)
}

impl Lowerer<'_> {
    pub fn buffer_method(&mut self, buffer: &Buffer, name: &str, args: &Args) -> Eval<Value> {
        if buffer.shape.is_none() || buffer.dtype.is_unknown() {
            return Err(Why::Host);
        }
        match (name, args.positional(), args.keywords()) {
            ("access_ptr", ..) => self.access_ptr(buffer, args),
            ("ptr_to", ..) => {
                let indices = self.one(args, "indices")?;
                let element = self.index_buffer(buffer, indices, args.call)?;
                let element = self.scalar(&Arg::new(element, args.call))?;
                Ok(self.built(PrimExpr::intrinsic("address_of", [element], DType::HANDLE), args.call))
            }
            ("vload", [begin, dtype], []) => self.vector_at(buffer, begin, dtype),
            ("vload", [begin], [dtype]) if dtype.keyword() == Some("dtype") => self.vector_at(buffer, begin, dtype),
            ("view", [dtype @ Arg { value: Value::Str(_), .. }], []) => self.view_as(buffer, dtype, args),
            ("view" | "local", _, keywords)
                if let Some(stray) = keywords.iter().find(|arg| arg.keyword() != Some("layout")) =>
            {
                Err(self.unknown_keyword(args, stray, ["layout"]))
            }
            ("view", sizes, _) => self.reshape(buffer, sizes, args),
            ("local", sizes, []) => self.local_view(buffer, sizes, args),
            _ => Err(Why::Unmodelled),
        }
    }

    fn access_ptr(&mut self, buffer: &Buffer, args: &Args) -> Eval<Value> {
        // The type of the pointer does not show in the call.
        let ([mask], [_, None, start, extent]) =
            self.bind_args(args, ["access_mask"], ["ptr_type", "content_lanes", "offset", "extent"])?
        else {
            return Err(Why::Unmodelled);
        };
        let mask = match &mask.value {
            Value::Str(letters) => i64::from(letters.contains('r')) + 2 * i64::from(letters.contains('w')),
            _ => self.int(mask)?,
        };
        let start = start.map_or(Ok(0.into()), |start| self.scalar(start))?;
        let extent = match (given(extent), buffer.strides.first().zip(buffer.dims().first())) {
            (Some(extent), _) => self.scalar(extent)?,
            (None, Some((stride, rows))) => stride.clone() * rows - &start,
            (None, None) => size(buffer.dims()) - &start,
        };
        let parts = [
            super::intrinsic::type_annotation(buffer.dtype),
            data(buffer),
            offset(buffer) + start,
            extent,
            mask.into(),
        ];
        Ok(self.built(PrimExpr::intrinsic("tvm_access_ptr", parts, DType::HANDLE), args.call))
    }

    /// As many elements from `begin` on as make one value of `dtype`.
    fn vector_at(&mut self, buffer: &Buffer, begin: &Arg, dtype: &Arg) -> Eval<Value> {
        let lanes = self.dtype(dtype)?.lanes.checked_div(buffer.dtype.lanes).ok_or(Why::Unmodelled)?;
        let mut indices = begin.spread().iter().map(|index| self.scalar(index)).collect::<Eval<Vec<_>>>()?;
        if indices.len() != buffer.dims().len() {
            return Err(Why::Unmodelled);
        }
        if let Some(last) = indices.last_mut().filter(|last| lanes != 1 && last.dtype().is_scalar()) {
            let dtype = last.dtype().settled();
            let parts = [last.clone(), PrimExpr::constant(1, dtype), PrimExpr::lane_count(lanes)];
            *last = PrimExpr::intrinsic("Ramp", parts, dtype.with_lanes(lanes));
        }
        Ok(Value::Prim(PrimExpr::load(buffer, indices)))
    }

    /// The same bytes as another dtype, which scales the last dimension.
    fn view_as(&mut self, buffer: &Buffer, dtype: &Arg, args: &Args) -> Eval<Value> {
        let dtype = self.dtype(dtype)?;
        let (old, new) = (i64::from(buffer.dtype.bits), i64::from(dtype.bits));
        let (last, rows) = buffer.dims().split_last().filter(|_| old > 0 && new > 0).ok_or(Why::Unmodelled)?;
        let scale =
            |count: &PrimExpr| if new > old { count.clone().floor_div(new / old) } else { count.clone() * (old / new) };
        let shape = Some(rows.iter().cloned().chain([scale(last)]).collect());
        let elem_offset = buffer.elem_offset.as_ref().map(scale);
        let mut view = BufferData { dtype, shape, elem_offset, ..(**buffer).clone() };
        if let Some(layout) = TileLayout::of(buffer) {
            set_layout(&mut view, layout.with_width(old, new).ok_or(Why::Unmodelled)?.to_attr(LAYOUT));
        }
        Ok(self.declare_view(buffer, view, args))
    }

    /// The elements that the current thread holds of a buffer that is spread over threads.
    fn local_view(&mut self, buffer: &Buffer, sizes: &[Arg], args: &Args) -> Eval<Value> {
        let layout = TileLayout::of(buffer).filter(|layout| layout.swizzle.is_none()).ok_or(Why::Unmodelled)?;
        let held = layout.span(MEMORY);
        let mut shape = sizes.iter().map(|size| self.scalar(size)).collect::<Eval<Vec<_>>>()?;
        if shape.is_empty() {
            shape.push(held.clone());
        }
        if let Some((held, viewed)) = held.as_int().zip(size(&shape).as_int()).filter(|(held, viewed)| held != viewed) {
            let message =
                format!("each thread holds {held} elements of `{}`, but this shape has {viewed}", buffer.name);
            return Err(self.report(Rule::ShapeMismatch, args.call, message));
        }
        let mut view = BufferData { shape: Some(shape.into()), ..(**buffer).clone() };
        view.extras.retain(|(keyword, _)| keyword != "layout");
        Ok(self.declare_view(buffer, view, args))
    }

    /// Registers for a tile that is spread over a warpgroup, viewed at the shape of the whole tile.
    fn fragment(&mut self, shape: &[PrimExpr], dtype: &Arg, layout: &Value, args: &Args) -> Eval<Value> {
        let layout = as_layout(layout).ok_or(Why::Unmodelled)?;
        let held = Value::Prim(size(shape).floor_div(WARPGROUP_SIZE));
        let list = [Arg::new(held, args.call), Arg::new(dtype.value.clone(), dtype.at)].into_iter().collect();
        // The names on the left are for the view.
        let targets = std::mem::take(&mut self.targets);
        let registers = self.allocate(&Args { list, ..*args }, "local");
        self.targets = targets;
        let Value::Buffer(registers) = registers? else { return Err(Why::Unmodelled) };
        let mut view = BufferData { shape: Some(shape.into()), ..(*registers).clone() };
        set_layout(&mut view, layout.to_attr(LAYOUT));
        Ok(self.declare_view(&registers, view, args))
    }

    fn reshape(&mut self, buffer: &Buffer, sizes: &[Arg], args: &Args) -> Eval<Value> {
        let mut shape = sizes.iter().map(|size| self.scalar(size)).collect::<Eval<Vec<_>>>()?;
        if let Some(open) = shape.iter().position(|size| size.as_int() == Some(-1)) {
            shape[open] = 1.into();
            shape[open] = arith::simplify(&size(buffer.dims()).floor_div(size(&shape)));
        }
        let mut view = BufferData { shape: Some(shape.into()), ..(**buffer).clone() };
        for layout in args.keywords().iter().filter(|layout| !matches!(layout.value, Value::None)) {
            set_layout(&mut view, self.attr(layout));
        }
        Ok(self.declare_view(buffer, view, args))
    }

    fn declare_view(&mut self, parent: &Buffer, view: BufferData, args: &Args) -> Value {
        let (name, naming) = self.next_target("buffer");
        let origin = self.origin(args.call);
        let view =
            Buffer::from(BufferData { name, naming, origin, data: Some(data(parent)), is_scalar: false, ..view });
        self.add_stmt(StmtKind::Decl(view.clone()), args.call);
        Value::Buffer(view)
    }
}
