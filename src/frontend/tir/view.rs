//! The attributes and methods of a buffer.

use std::sync::Arc;

use crate::arith;
use crate::frontend::args::{Arg, Args, given};
use crate::frontend::lowerer::Lowerer;
use crate::frontend::value::{Eval, Value};
use crate::ir::tir::StmtKind;
use crate::ir::{Attr, Buffer, BufferData, DType, PrimExpr, PrimKind, Why};

pub fn buffer_attribute(buffer: &Buffer, name: &str) -> Eval<Value> {
    let scalars = |values: &[PrimExpr]| Value::tuple(values.iter().cloned().map(Value::Prim));
    match name {
        "data" => Ok(Value::Prim(data(buffer))),
        "shape" => buffer.shape.as_deref().map(scalars).ok_or(Why::Host),
        "strides" => Ok(scalars(&buffer.strides)),
        "dtype" if buffer.dtype.is_unknown() => Err(Why::Host),
        "dtype" => Ok(Value::Str(buffer.dtype.to_string().into())),
        "elem_offset" => Ok(Value::Prim(offset(buffer))),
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
            ("ptr_to", [indices], []) => {
                let element = self.index_buffer(buffer, indices, args.call)?;
                let element = self.scalar(&Arg::new(element, args.call))?;
                Ok(self.built(PrimExpr::intrinsic("address_of", [element], DType::HANDLE), args.call))
            }
            ("vload", [begin, dtype], []) => self.vector_at(buffer, begin, dtype),
            ("vload", [begin], [dtype]) if dtype.keyword() == Some("dtype") => self.vector_at(buffer, begin, dtype),
            ("view", [dtype @ Arg { value: Value::Str(_), .. }], []) => self.view_as(buffer, dtype, args),
            ("view", sizes, [] | [_]) => self.reshape(buffer, sizes, args),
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
        Ok(self.declare_view(buffer, BufferData { dtype, shape, elem_offset, ..(**buffer).clone() }, args))
    }

    fn reshape(&mut self, buffer: &Buffer, sizes: &[Arg], args: &Args) -> Eval<Value> {
        let mut shape = sizes.iter().map(|size| self.scalar(size)).collect::<Eval<Vec<_>>>()?;
        if let Some(open) = shape.iter().position(|size| size.as_int() == Some(-1)) {
            shape[open] = 1.into();
            shape[open] = arith::simplify(&size(buffer.dims()).floor_div(size(&shape)));
        }
        let mut view = BufferData { shape: Some(shape.into()), ..(**buffer).clone() };
        for layout in args.keywords().iter().filter(|layout| !matches!(layout.value, Value::None)) {
            view.extras.retain(|(keyword, _)| keyword != "layout");
            view.extras.push(("layout".into(), self.attr(layout)));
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
