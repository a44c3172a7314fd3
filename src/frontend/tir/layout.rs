//! The native objects of `tvm.tirx.layout`: axes, `S[...]`, `R[...]` and layouts. The module's plain functions are
//! run from its source, with these in place of its classes.
//!
//! What is not understood is unknown and never reported, since the classes take many more forms.

use smol_str::SmolStr;

use crate::frontend::args::{Arg, Args};
use crate::frontend::lowerer::Lowerer;
use crate::frontend::namespace::Namespace;
use crate::frontend::value::{Builtin, Eval, Value};
use crate::ir::{Attr, PrimExpr, Why};
use crate::ops::tile_layout::{Iter, LAYOUT, MEMORY, MEMORY_AXES, SPEC, THREAD_AXES, TileLayout};
use crate::syntax::ast::BinaryOp;

pub const LAYOUT_MODULE: &str = "tvm.tirx.layout";

const AXIS: &str = "Axis";

pub const BUILTINS: &[Builtin] = &[
    Builtin::new("TileLayout", |_, args| {
        let spec = args.get(0, "spec").and_then(|spec| read(spec, SPEC));
        Ok(layout_value(&spec.filter(|spec| !spec.shard.is_empty()).ok_or(Why::Unmodelled)?))
    }),
    Builtin::new("ComposeLayout", |_, args| composed(args).map(|layout| layout_value(&layout)).ok_or(Why::Unmodelled)),
    Builtin::new("Iter", |_, args| {
        let [extent, stride, axis] = args.values()?[..] else { return Err(Why::Unmodelled) };
        let iter = Iter::new(number(extent)?, number(stride)?, &axis_name(axis).ok_or(Why::Unmodelled)?);
        Ok(Value::of_attr(iter.to_attr()))
    }),
];

fn axes() -> impl Iterator<Item = &'static str> {
    THREAD_AXES.split(' ').chain(MEMORY_AXES.split(' '))
}

/// The names of the module that are modelled.
pub fn layout_names() -> impl Iterator<Item = &'static str> {
    [AXIS, "ComposeLayout", "Iter", "Layout", "R", "S", "TileLayout"].into_iter().chain(axes())
}

/// What a path within the module stands for, such as `S` or `Axis.laneid`.
pub fn layout_member(path: &str) -> Option<Value> {
    match path {
        "ComposeLayout" | "Iter" | "R" | "S" | "TileLayout" => Namespace::TIR.member(path),
        _ => axis_value(path.strip_prefix("Axis.").unwrap_or(path)),
    }
}

pub fn axis_value(name: &str) -> Option<Value> {
    let name = axes().find(|axis| *axis == name)?;
    Some(Value::of_attr(Attr::Call(AXIS.into(), vec![Attr::Str(name.into())].into())))
}

/// The name of an axis object.
pub fn as_axis(value: &Value) -> Option<&str> {
    let Value::Attr(attr) = value else { return None };
    match &**attr {
        Attr::Call(name, parts) if name == AXIS => parts.first()?.as_str(),
        _ => None,
    }
}

/// An axis may also be given by its name.
fn axis_name(value: &Value) -> Option<SmolStr> {
    as_axis(value).map(SmolStr::from).or_else(|| value.as_str())
}

pub fn as_layout(value: &Value) -> Option<TileLayout> {
    read(value, LAYOUT)
}

fn read(value: &Value, name: &str) -> Option<TileLayout> {
    if let Value::Attr(attr) = value { TileLayout::from_attr(attr, name) } else { None }
}

pub fn layout_value(layout: &TileLayout) -> Value {
    Value::of_attr(layout.to_attr(LAYOUT))
}

fn number(value: &Value) -> Eval<PrimExpr> {
    match value {
        Value::Int(number) => Ok(PrimExpr::literal(*number)),
        Value::Prim(scalar) if scalar.dtype().is_integer() => Ok(scalar.clone()),
        other => Err(other.unknown().unwrap_or(Why::Unmodelled)),
    }
}

fn items(value: &Value) -> &[Value] {
    value.as_items().unwrap_or(std::slice::from_ref(value))
}

fn constants(shape: &Value) -> Option<Vec<i64>> {
    shape.as_items()?.iter().map(Value::as_int).collect()
}

fn composed(args: &Args) -> Option<TileLayout> {
    let int = |position, name| args.get(position, name)?.as_int();
    let inner = args.get(4, "swizzle_inner").map_or(Some(1), Value::as_int)?;
    let swizzle = [int(0, "per_element")?, int(1, "swizzle_len")?, int(2, "atom_len")?, inner];
    let tile = as_layout(args.get(3, "tile_layout")?).filter(|tile| tile.swizzle.is_none())?;
    Some(TileLayout { swizzle: Some(swizzle), ..tile })
}

/// A term of a sum such as `S[...] + R[...] + 2 @ laneid + 4`. The last two are offsets.
fn term(value: &Value) -> Eval<TileLayout> {
    read(value, SPEC).map_or_else(|| Ok(step(number(value)?, MEMORY)), Ok)
}

fn step(stride: PrimExpr, axis: &str) -> TileLayout {
    TileLayout { offset: vec![Iter::new(1, stride, axis)], ..TileLayout::default() }
}

/// `S[shape]` or `S[shape:strides]`, and the same with `R`.
pub fn layout_spec(builder: &str, index: &Value) -> Eval<Value> {
    let digit = |(extent, stride): (&Value, &Value)| match term(stride)? {
        TileLayout { shard, offset, .. } if shard.is_empty() && offset.len() == 1 => {
            Ok(Iter { extent: number(extent)?, ..offset[0].clone() })
        }
        _ => Err(Why::Unmodelled),
    };
    let iters = match index {
        Value::Slice(parts) => items(&parts[0]).iter().zip(items(&parts[1])).map(digit).collect::<Eval<_>>()?,
        shape => TileLayout::row_major(&items(shape).iter().map(number).collect::<Eval<Vec<_>>>()?).shard,
    };
    let spec = match builder {
        "S" => TileLayout { shard: iters, ..TileLayout::default() },
        _ => TileLayout { replica: iters, ..TileLayout::default() },
    };
    Ok(Value::of_attr(spec.to_attr(SPEC)))
}

/// `stride @ axis`, or a sum of terms. `None` if the operands are nothing of the kind.
pub fn layout_operator(op: BinaryOp, left: &Value, right: &Value) -> Option<Value> {
    let spec = match op {
        BinaryOp::MatMul => step(number(left).ok()?, as_axis(right)?),
        BinaryOp::Add if read(left, SPEC).or(read(right, SPEC)).is_some() => {
            let mut sum = term(left).ok()?;
            let added = term(right).ok()?;
            if sum.shard.is_empty() {
                sum.shard = added.shard;
            }
            if !added.replica.is_empty() {
                sum.replica = added.replica;
            }
            added.offset.into_iter().for_each(|step| sum.add_offset(step));
            sum
        }
        _ => return None,
    };
    Some(Value::of_attr(spec.to_attr(SPEC)))
}

/// `TileLayout.from_iters(shard, replica, offset)`
pub fn layout_from_iters(args: &Args) -> Option<Value> {
    let iter = |value: &Value| if let Value::Attr(attr) = value { Iter::from_attr(attr) } else { None };
    let iters = |list: &Value| list.as_items()?.iter().map(iter).collect::<Option<Vec<_>>>();
    let mut layout = TileLayout {
        shard: iters(args.get(0, "shard")?)?,
        replica: args.get(1, "replica").map_or(Some(Vec::new()), iters)?,
        ..TileLayout::default()
    };
    match args.get(2, "offset") {
        None | Some(Value::None) => {}
        Some(Value::Dict(entries)) => {
            for (axis, stride) in entries.iter() {
                layout.add_offset(Iter::new(1, number(stride).ok()?, &axis_name(axis)?));
            }
        }
        Some(_) => return None,
    }
    Some(layout_value(&layout))
}

/// `layout.name(arguments)`
pub fn layout_method(layout: &TileLayout, name: &str, args: &Args) -> Option<Value> {
    let result = match (name, &args.values().ok()?[..]) {
        ("canonicalize", []) => layout.canonical()?,
        ("span", []) if layout.swizzle.is_none() => return Some(Value::Prim(layout.span(MEMORY))),
        ("span", [axis]) if layout.swizzle.is_none() => return Some(Value::Prim(layout.span(&axis_name(axis)?))),
        ("tile", [outer, grid, tile]) => layout.tiled(&as_layout(outer)?, &constants(grid)?, &constants(tile)?)?,
        ("tile_to", [whole, tile]) => {
            let tile = constants(tile)?;
            let counts = constants(whole)?.into_iter().zip(&tile).map(|(whole, part)| whole.checked_div(*part));
            let grid = counts.collect::<Option<Vec<_>>>()?;
            let shape: Vec<PrimExpr> = grid.iter().copied().map(PrimExpr::literal).collect();
            layout.tiled(&TileLayout::row_major(&shape), &grid, &tile)?
        }
        _ => return None,
    };
    Some(layout_value(&result))
}

impl Lowerer<'_> {
    /// Whether a `layout` argument only says what a TIRx function gives a buffer of this shape anyway.
    pub(super) fn is_default_layout(&self, layout: &Arg, shape: &[PrimExpr]) -> bool {
        match &layout.value {
            Value::Str(name) => name == "default",
            Value::Attr(given) if self.tir.unflagged.is_some() => {
                crate::ir::equal::same(&**given, &TileLayout::row_major(shape).to_attr(LAYOUT))
            }
            _ => false,
        }
    }
}
