//! Explicit storage, views of it, and placement on devices.

use smol_str::{SmolStr, format_smolstr};

use super::elementwise::same_type;
use super::record::{AttrKind, Default, Op, Param, ParamKind, attr, operand, scalar, shape, text};
use super::{Site, TypeError, Typed};
use crate::arith::{self, Analyzer};
use crate::diagnostic::Rule;
use crate::ir::relax::{Call, Expr};
use crate::ir::{Attr, DType, PrimExpr, Shape, TensorType, Type, Why};

const DTYPE: Param = Param::new("dtype", ParamKind::DType);
const SCOPE: Param = operand("storage_scope").or(Default::Str("global"));
const DEVICE: Param = scalar("runtime_device_index");
const IN_STORAGE: &[Param] =
    &[operand("storage"), scalar("offset"), shape("shape"), DTYPE, scalar("runtime_device_ind").or(Default::Int(0))];

const fn release(name: &'static str, doc: &'static str, params: &'static [Param]) -> Op {
    Op::new(name, doc, params, |_| Ok(Type::void())).impure()
}

pub const OPS: &[Op] = &[
    Op::new(
        "builtin.alloc_tensor",
        "Allocates a tensor and leaves it unset.",
        &[shape("shape"), DTYPE, DEVICE, SCOPE],
        |site| tensor(site, site.shape(0)?, 1),
    ),
    Op::new(
        "memory.alloc_storage",
        "Allocates storage for tensors, as memory planning does.",
        &[scalar("size"), scalar("virtual_device_index"), operand("storage_scope"), DTYPE],
        |_| Ok(Type::Any),
    ),
    Op::new("memory.alloc_tensor", "Places a tensor in planned storage.", IN_STORAGE, |site| {
        tensor(site, site.shape(2)?, 3)
    }),
    release("memory.kill_storage", "Marks planned storage as no longer used.", &[operand("storage")]),
    release("memory.kill_tensor", "Marks a tensor as no longer used.", &[operand("tensor")]),
    Op::new(
        "vm.alloc_storage",
        "Allocates storage in the virtual machine.",
        &[scalar("shape"), DEVICE, DTYPE, SCOPE],
        |_| Ok(Type::Any),
    ),
    Op::new("vm.alloc_tensor", "Places a tensor in the virtual machine's storage.", IN_STORAGE, |site| {
        tensor(site, site.ty(2)?.as_shape().cloned().unwrap_or(Shape::Unranked), 3)
    }),
    release("vm.kill_object", "Drops the virtual machine's reference to a value.", &[operand("obj")]),
    Op::new(
        "memory.view",
        "The same memory with another shape, dtype or offset.",
        &[
            operand("data"),
            shape("shape").filled(|| Expr::tuple([])),
            DTYPE.filled(|| Call::op("null_value", Vec::new(), Type::Any).into()),
            scalar("relative_byte_offset").filled(|| Expr::tuple([])),
        ],
        view,
    ),
    Op::new(
        "memory.ensure_zero_offset",
        "The tensor, copied if it starts inside its storage.",
        &[operand("data")],
        |site| site.ty(0),
    )
    .identity(),
    Op::new(
        "to_vdevice",
        "Copies a tensor to one of the module's virtual devices.",
        &[operand("data"), attr("dst_vdevice", AttrKind::Str)],
        |site| {
            let vdevice = Some(site.text("dst_vdevice")?.into());
            Ok(TensorType { vdevice, ..TensorType::clone(&*site.tensor(0)?) }.into())
        },
    )
    .identity()
    .prepared(|call| {
        let device = device_name(Site(call).text("dst_vdevice")?);
        call.attrs.set("dst_vdevice", Attr::Str(device));
        Ok(())
    }),
    Op::new(
        "hint_on_device",
        "Says which device a tensor should be on, for `RealizeVDevice` to act upon.",
        &[operand("data"), attr("dst_vdevice", AttrKind::Device), text("memory_scope", "global")],
        same_type,
    )
    .identity(),
];

/// A virtual device as `kind:index:scope`, of which the text may leave out the last two.
pub fn device_name(text: &str) -> SmolStr {
    let mut parts = text.split(':');
    let [kind, index, scope] = ["", "0", "global"].map(|unwritten| parts.next().unwrap_or(unwritten));
    format_smolstr!("{kind}:{index}:{scope}")
}

fn tensor(site: Site, shape: Shape, dtype: usize) -> Typed<Type> {
    match site.arg(dtype)? {
        Expr::DType(dtype) => Ok(Type::tensor(shape, Some(*dtype))),
        other => Err(TypeError::Unknown(other.ty().unknown().unwrap_or(Why::Unmodelled))),
    }
}

fn view(site: Site) -> Typed<Type> {
    let data = site.tensor(0)?;
    let own = data.shape.known_dims();
    let shape = match site.ty(1)? {
        Type::Shape(shape) => (*shape).clone(),
        unset if unset.is_void() => own.cloned().map_or(Shape::ranked(data.rank()), Shape::Dims),
        other => return Err(site.expected(1, "a shape", &other)),
    };
    let dtype = match (site.arg(2)?, site.ty(2)?) {
        (Expr::DType(dtype), _) => Some(*dtype),
        (Expr::Call(call), _) if call.op_name() == Some("null_value") => data.dtype,
        (_, unset) if unset.is_void() => data.dtype,
        (_, Type::Any) => None,
        (_, other) => return Err(site.expected(2, "a dtype", &other)),
    };
    let offset = if site.ty(3)?.is_void() { PrimExpr::dim(0) } else { site.scalar(3)? };
    if offset.dtype().is_float() {
        return Err(site.error(Rule::DtypeMismatch, "needs an integer offset").at(3));
    }
    // What the view leaves as it is counts the same on both sides, even where it is dynamic.
    let (keeps_shape, keeps_dtype) =
        (site.ty(1)?.is_void(), data.dtype.is_none() && !matches!(site.arg(2)?, Expr::DType(_) | Expr::Var(_)));
    let bytes = |shape: Option<&[PrimExpr]>, dtype: Option<DType>| {
        let width = dtype.map(|dtype| dtype.bytes() as i64).or(keeps_dtype.then_some(1))?;
        Some(arith::product(shape.or(keeps_shape.then_some(&[]))?) * width)
    };
    if let Some((held, viewed)) =
        bytes(own.map(|dims| &dims[..]), data.dtype).zip(bytes(shape.dims().map(|dims| &dims[..]), dtype))
    {
        let is_counted = own.is_some() && !keeps_dtype || keeps_shape && dtype == data.dtype;
        let end = if is_counted { viewed + offset } else { viewed };
        if Analyzer::default().prove(&held.less(end)) == Some(true) {
            return Err(site.error(Rule::ShapeMismatch, "would reach past the end of {}").ty(&data));
        }
    }
    Ok(data.with_shape(shape).with_dtype(dtype).into())
}
