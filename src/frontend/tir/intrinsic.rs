//! Calls to the functions under `T`, and to the operators of its backends.

use smol_str::{SmolStr, format_smolstr};

use super::expr::is_certain;
use super::members::OPEN_GROUPS;
use crate::diagnostic::Rule;
use crate::dialect::Tables;
use crate::frontend::args::{Arg, Args, Place};
use crate::frontend::lowerer::Lowerer;
use crate::frontend::value::{Builtin, Eval, Value};
use crate::ir::tir::Region;
use crate::ir::{Attr, BinOp, DType, PrimExpr, PrimKind, Type, Why, equal};
use crate::ops::intrinsics::{self, Intrinsic, Meaning, Yields};
use crate::ops::{cuda, tile};

pub const BUILTINS: &[Builtin] = &[
    Builtin::new("Shuffle", |lowerer, args| {
        let ([vectors, indices], _) = lowerer.bind_args(args, ["vectors", "indices"], ["span"])?;
        let (first, count) = (vectors.spread().first().cloned().ok_or(Why::Unmodelled)?, indices.spread().len());
        let lanes = i16::try_from(count).ok().filter(|_| indices.value.as_items().is_some()).ok_or(Why::Host)?;
        let dtype = lowerer.scalar(&first)?.dtype().with_lanes(lanes);
        let parts = [lowerer.list_operand("", vectors)?, lowerer.list_operand("", indices)?];
        Ok(lowerer.built(PrimExpr::intrinsic("Shuffle", parts, dtype), args.call))
    }),
    Builtin::new("Let", |lowerer, args| {
        let ([body, binding], _) = lowerer.bind_args(args, ["expr", "where"], [])?;
        let Value::Dict(entries) = &binding.value else { return Err(Why::Unmodelled) };
        let [(Value::Prim(var @ PrimExpr::Var(_)), value)] = &entries[..] else { return Err(Why::Unmodelled) };
        let (body, value) = (lowerer.scalar(body)?, lowerer.scalar(&Arg::new(value.clone(), binding.at))?);
        let dtype = body.dtype();
        Ok(lowerer.built(PrimExpr::intrinsic("Let", [body, var.clone(), value], dtype), args.call))
    }),
    // TVM holds the intrinsic's number, and prints its name.
    Builtin::new("llvm_lookup_intrinsic_id", |lowerer, args| {
        let name = lowerer.one(args, "name").and_then(|name| lowerer.string(name))?;
        Ok(Value::Str(super::backend::llvm_name(&name).into()))
    }),
    Builtin::new("isinf", |lowerer, args| lowerer.float_test(args, is_infinite)),
    Builtin::new("isfinite", |lowerer, args| {
        lowerer.float_test(args, |value| (!is_infinite(value.clone())).and(!is_nan(value)))
    }),
];

fn is_nan(value: PrimExpr) -> PrimExpr {
    let truth = DType::BOOL.with_lanes(value.dtype().lanes);
    let is_half = value.dtype().element() == DType::FLOAT16;
    PrimExpr::intrinsic(
        "isnan",
        [if is_half { value.cast(DType::FLOAT32.with_lanes(truth.lanes)) } else { value }],
        truth,
    )
}

fn is_infinite(value: PrimExpr) -> PrimExpr {
    let infinity = PrimExpr::Float(f64::INFINITY, value.dtype().element());
    PrimExpr::binary(BinOp::Eq, intrinsics::abs(value.clone()), infinity).and(!is_nan(value))
}

pub(super) fn text(text: &str) -> PrimExpr {
    PrimExpr::new(PrimKind::Str(text.into()), DType::HANDLE)
}

pub(super) fn type_annotation(dtype: DType) -> PrimExpr {
    PrimExpr::intrinsic("type_annotation", [text(&dtype.to_string())], dtype)
}

/// The dotted name of `T.group.name`, as TVM prints it, if `group` is open to any name.
pub fn group_member(group: &str, name: &str) -> Option<SmolStr> {
    let canonical = |name| match name {
        "warpgroup" => "wg",
        "thread" => "tile",
        other => other,
    };
    let (group, root) = (canonical(group), canonical(group.split('.').next()?));
    OPEN_GROUPS.contains(&root).then(|| match group == "tile" && is_tile_group(canonical(name)) {
        true => canonical(name).into(),
        false => format_smolstr!("{group}.{name}"),
    })
}

/// Whether its operators are tile primitives, which work on whole regions.
fn is_tile_group(group: &str) -> bool {
    tile::GROUPS.contains(&group)
}

impl Lowerer<'_> {
    /// An argument of an intrinsic, which may also be a string or something that only the callee understands.
    pub(super) fn operand(&mut self, arg: &Arg) -> Eval<PrimExpr> {
        match &arg.value {
            Value::Str(value) => Ok(text(value)),
            Value::Prim(_) | Value::Int(_) | Value::Float(_) | Value::Bool(_) | Value::Unknown(_) => self.scalar(arg),
            Value::Buffer(buffer) => Ok(PrimExpr::object("", Attr::Buffer(buffer.clone()))),
            Value::Region(region, written) if *written == region.ranges.len() => self
                .load_region(region, *written, arg.at)
                .or_else(|_| Ok(PrimExpr::object("", Attr::Region(region.clone())))),
            _ => Ok(PrimExpr::new(PrimKind::Opaque(self.opaque(arg.at)), DType::UNKNOWN)),
        }
    }

    pub(super) fn list_operand(&mut self, keyword: &str, list: &Arg) -> Eval<PrimExpr> {
        let items = list.items().ok_or(Why::Host)?.map(|item| {
            self.scalar(&item).map(|item| match item {
                PrimExpr::Int(value, DType::INT32) => Attr::Int(value),
                other => Attr::Prim(other),
            })
        });
        Ok(PrimExpr::object(keyword, Attr::List(items.collect::<Eval<_>>()?)))
    }

    /// The argument that names the type of a call's result.
    fn type_operand(&mut self, arg: &Arg) -> Eval<PrimExpr> {
        match &arg.value {
            Value::Type(Type::Pointer(pointer)) if pointer.0 == DType::VOID && pointer.1 == "global" => {
                Ok(text("handle"))
            }
            Value::Type(ty @ Type::Pointer(_)) => Ok(PrimExpr::object("", Attr::Type(ty.clone()))),
            Value::Str(name) if let Some(dtype) = DType::parse(name) => Ok(text(&dtype.to_string())),
            Value::DType(dtype) => Ok(text(&dtype.to_string())),
            _ => self.operand(arg),
        }
    }

    fn float_test(&mut self, args: &Args, test: fn(PrimExpr) -> PrimExpr) -> Eval<Value> {
        let ([value], _) = self.bind_args(args, ["x"], ["span", "dtype"])?;
        let value = Some(self.scalar(value)?).filter(|value| value.dtype().is_float()).ok_or(Why::Unmodelled)?;
        Ok(self.built(test(value), args.call))
    }

    pub fn intrinsic_call(&mut self, name: &str, args: &Args) -> Eval<Value> {
        let name = name.strip_prefix("tvm_").filter(|rest| rest.starts_with("call_")).unwrap_or(name);
        if self.cx.dialect.tables != Tables::Absent {
            if let Some(member) = cuda::lookup(name) {
                return self.cuda_call(member, args);
            }
            if let Some(primitive) = tile::lookup(name) {
                return self.tile_call(name, primitive, args);
            }
            if name.starts_with("ptx.") {
                return self.ptx_call(name, args);
            }
        }
        let ordered = super::backend::in_order(name, args);
        let args = ordered.as_ref().unwrap_or(args);
        let Some(known) = intrinsics::lookup(name) else { return self.foreign_call(name, args) };
        let dtype = match args.keywords() {
            [] => None,
            [dtype] if dtype.keyword() == Some("dtype") => Some(dtype),
            _ if name.starts_with("cuda.") => return self.foreign_call(name, args),
            _ => return Err(Why::Unmodelled),
        };
        let mut written: Vec<&Arg> = args.positional().iter().collect();
        let typed = match known.result {
            Yields::Named
                if name == "dp4a" && !matches!(written.first().map(|first| &first.value), Some(Value::Str(_))) =>
            {
                None
            }
            Yields::Named => {
                written.splice(..0, dtype);
                Some(0)
            }
            Yields::NamedLast => {
                written.extend(dtype);
                written.len().checked_sub(1)
            }
            _ => None,
        };
        let operand = |(index, arg): (usize, &&Arg)| match &arg.value {
            _ if Some(index) == typed => self.type_operand(arg),
            Value::Buffer(buffer) if name.contains("packed") && buffer.shape.is_some() => {
                Ok(super::view::packed(buffer))
            }
            Value::Buffer(buffer) if name == "address_of" && buffer.shape.is_some() => {
                Ok(PrimExpr::load(buffer, vec![0.into(); buffer.dims().len()]))
            }
            Value::Str(element) if matches!((name, index), ("tvm_access_ptr", 0) | ("ptr_byte_offset", 2)) => {
                DType::parse(element).map(type_annotation).ok_or(Why::Unmodelled)
            }
            Value::Str(element) if (name, index) == ("tvm_stack_make_array", 4) => {
                DType::parse(element).map(|dtype| PrimExpr::constant(0, dtype)).ok_or(Why::Unmodelled)
            }
            Value::Region(..) if known.meaning.arity().is_some() => self.scalar(arg),
            _ => self.operand(arg),
        };
        let operands: Vec<Eval<PrimExpr>> = written.iter().enumerate().map(operand).collect();
        let mut operands = operands.into_iter().collect::<Eval<Vec<_>>>()?;
        match (name, operands.len(), known.meaning.arity()) {
            (_, count, Some(arity)) if count < arity => return Err(self.missing(args, ["x", "y"][count])),
            (_, count, Some(arity)) if count > arity + 1 => return Err(self.too_many(args, &args.list[arity], arity)),
            ("tvm_storage_sync", 1, _) if self.is_recent() => operands.extend(intrinsics::storage_sync_defaults()),
            ("dp4a", count @ (2 | 3), _) if typed.is_none() => {
                operands.extend((count == 2).then(|| 0.into()));
                operands.insert(0, text("int32"));
            }
            _ => {}
        }
        self.known_call(known, operands, &written, args.call)
    }

    /// Checks the operands of an intrinsic, and folds the calls that TVM folds.
    pub(super) fn known_call(
        &mut self,
        known: &Intrinsic,
        mut operands: Vec<PrimExpr>,
        written: &[&Arg],
        at: Place,
    ) -> Eval<Value> {
        // In a bit operation a Python integer takes the type of the other operand, however narrow.
        let is_python =
            |index: usize| matches!(written[index].value, Value::Int(_)) || operands[index].dtype() == DType::HOST_INT;
        let adapted = (matches!(known.meaning, Meaning::Ints(_)) && written.len() == 2 && operands.len() == 2)
            .then(|| {
                (0..2).find(|index| {
                    is_python(*index) && !is_python(1 - index) && operands[1 - index].dtype().is_integer()
                })
            })
            .flatten();
        let call = match adapted.map(|index| (index, operands[1 - index].dtype())) {
            Some((index, dtype)) => {
                operands[index] = operands[index].clone().coerce(dtype);
                PrimExpr::intrinsic(known.name, operands, dtype)
            }
            None => known.call(operands),
        };
        let Some(PrimKind::Intrinsic(_, operands)) = call.kind() else { return Err(Why::Unmodelled) };
        if let Some((rule, message)) = fault(known, operands).filter(|_| self.is_recent() && is_certain(&call)) {
            return Err(self.report(rule, at, message));
        }
        let rounds = matches!(known.name, "floor" | "ceil" | "round" | "nearbyint" | "trunc");
        let folded = match (known.meaning, &operands[..]) {
            (Meaning::Float(_), [value]) if rounds && value.dtype().is_integer() => Some(value.clone()),
            (Meaning::Float(round), [PrimExpr::Float(value, dtype)]) if rounds => {
                Some(PrimExpr::Float(round(*value), *dtype))
            }
            (Meaning::Ints(apply), [PrimExpr::Int(left, dtype), PrimExpr::Int(right, _)]) if is_index(*dtype) => {
                apply(*left, *right, *dtype).map(|value| PrimExpr::Int(dtype.wrap(value), *dtype))
            }
            (Meaning::Ints(_), [value, amount])
                if known.name.starts_with("shift") && amount.is_zero() && is_index(amount.dtype()) =>
            {
                Some(value.clone())
            }
            (_, [value]) if known.name == "fabs" => Some(intrinsics::abs(value.clone())),
            (_, [value]) if known.name == "isnan" && value.dtype().is_float() => Some(is_nan(value.clone())),
            (_, [value]) if known.name == "isnan" && value.dtype().is_integer() && value.dtype().is_scalar() => {
                Some(PrimExpr::bool(false))
            }
            (_, [value @ PrimExpr::Int(..)]) if known.name == "likely" => Some(value.clone()),
            (_, [_, value])
                if known.name == "reinterpret" && is_certain(&call) && equal::same(&value.ty(), &call.ty()) =>
            {
                Some(value.clone())
            }
            _ => None,
        };
        Ok(self.built(folded.unwrap_or(call), at))
    }

    /// A call whose meaning is not known. It keeps its operands, so that what it touches is.
    pub(super) fn foreign_call(&mut self, name: &str, args: &Args) -> Eval<Value> {
        // The other members are statements, scopes and classes, which may do more than give a value.
        let is_expression =
            ["tvm_", "call_", "mma_", "simdgroup_", "cooperative_"].iter().any(|prefix| name.starts_with(prefix));
        let group = name.split_once('.').map(|(group, _)| group);
        if !is_expression && group.is_none() && name != "store" {
            return Err(Why::Unmodelled);
        }
        let is_tile = group.is_some_and(is_tile_group);
        let operand = |arg: &Arg| match (arg.keyword(), &arg.value) {
            (Some(keyword), _) => Ok(PrimExpr::object(keyword, self.attr(arg))),
            (None, Value::Buffer(buffer)) if is_tile && buffer.shape.is_some() => {
                Ok(PrimExpr::object("", Attr::Region(Region::whole(buffer).into())))
            }
            (None, Value::Region(..)) if is_tile => Ok(PrimExpr::object("", self.attr(arg))),
            _ => self.operand(arg),
        };
        let operands: Vec<Eval<PrimExpr>> = args.list.iter().map(operand).collect();
        let operands = operands.into_iter().collect::<Eval<Vec<_>>>()?;
        Ok(self.built(PrimExpr::intrinsic(name, operands, DType::UNKNOWN), args.call))
    }
}

/// Whether TVM folds and checks bit operations on constants of this type.
fn is_index(dtype: DType) -> bool {
    dtype == DType::INT32 || dtype == DType::INT64
}

/// Why TVM would refuse to build this call.
fn fault(known: &Intrinsic, operands: &[PrimExpr]) -> Option<(Rule, String)> {
    let (name, dtype) = (known.name, operands.last()?.dtype());
    let width = |dtype: DType| i32::from(dtype.bits) * i32::from(dtype.lanes);
    match (known.meaning, operands) {
        (Meaning::Int(_) | Meaning::Ints(_), _) if dtype.is_float() => {
            Some((Rule::DtypeMismatch, format!("bit operations need integers, but this is {dtype}")))
        }
        (Meaning::Ints(apply), [_, PrimExpr::Int(amount, _)])
            if is_index(dtype) && apply(0, *amount, dtype).is_none() =>
        {
            Some((Rule::LiteralRange, format!("{dtype} cannot be shifted by {amount} bits")))
        }
        _ if matches!(name, "sin" | "cos" | "tan" | "pow") && dtype.is_integer() => {
            Some((Rule::DtypeMismatch, format!("`{name}` needs floats, but this is {dtype}")))
        }
        (_, [target, _]) if name == "reinterpret" => {
            let target = intrinsics::named_dtype(Some(target));
            let is_plain =
                |dtype: DType| dtype.bits >= 8 && dtype.lanes > 0 && (dtype.is_integer() || dtype.is_float());
            (is_plain(target) && is_plain(dtype) && width(target) != width(dtype))
                .then(|| (Rule::DtypeMismatch, format!("{dtype} cannot be read as {target}, since their sizes differ")))
        }
        _ => None,
    }
}
