//! Relax values other than calls: constants, shapes, tuples and their fields.

use std::sync::Arc;

use crate::diagnostic::Rule;
use crate::ir::relax::Expr;
use crate::ir::{DType, Origin, PrimExpr, Type, Why};
use crate::lower::args::{Arg, Args, Place, given};
use crate::lower::lowerer::{Lowerer, Mode};
use crate::lower::value::{Builtin, Eval, Value};
use crate::ops;
use crate::syntax::ast::{BinaryOp, UnaryOp};
use crate::tensor::{self, Scalar, Tensor};
use crate::text::counted;

pub const BUILTINS: &[Builtin] = &[
    Builtin::new("const", |lowerer, args| {
        let ([value], [dtype]) = lowerer.bind_args(args, ["value"], ["dtype"])?;
        let dtype = given(dtype).map(|dtype| lowerer.dtype(dtype)).transpose()?;
        lowerer.constant(value, dtype).map(Value::Relax)
    }),
    Builtin::new("shape", shape),
    Builtin::new("ShapeExpr", shape),
    Builtin::new("prim_value", |lowerer, args| {
        let ([value], [dtype]) = lowerer.bind_args(args, ["value"], ["dtype"])?;
        match (lowerer.relax_value(value)?, given(dtype)) {
            (Expr::Prim(scalar), Some(dtype)) => Ok(Value::Relax(Expr::Prim(scalar.cast(lowerer.dtype(dtype)?)))),
            (scalar @ Expr::Prim(_), None) => Ok(Value::Relax(scalar)),
            _ => Err(Why::Host),
        }
    }),
    Builtin::new("str", |lowerer, args| {
        lowerer.one(args, "value").and_then(|value| lowerer.string(value)).map(Expr::Str).map(Value::Relax)
    }),
    Builtin::new("dtype", |lowerer, args| {
        lowerer.one(args, "value").and_then(|value| lowerer.dtype(value)).map(Expr::DType).map(Value::Relax)
    }),
    Builtin::new("ExternFunc", |lowerer, args| match args.list.len() {
        1 => lowerer.string(&args.list[0]).map(Expr::Extern).map(Value::Relax),
        _ => Err(Why::Unmodelled),
    }),
    Builtin::new("tuple", |lowerer, args| {
        let fields = lowerer.variadic(args)?.iter().map(|field| lowerer.relax_value(field));
        Ok(Value::Relax(Expr::Tuple(fields.collect::<Eval<_>>()?)))
    }),
    Builtin::new("TupleGetItem", |lowerer, args| {
        let ([tuple, index], _) = lowerer.bind_args(args, ["tuple_value", "index"], ["span"])?;
        let tuple = lowerer.relax_value(tuple)?;
        lowerer.field(&tuple, index, args.call)
    }),
    Builtin::new("match_cast", |lowerer, args| {
        let ([value], [ty, old_name]) = lowerer.bind_args(args, ["value"], ["ty", "struct_info"])?;
        let ty = ty.or(old_name).ok_or_else(|| lowerer.missing(args, "ty"))?;
        let (value, ty) = (lowerer.relax_value(value), lowerer.annotation(ty));
        Ok(Value::MatchCast(Arc::new((value.unwrap_or_else(super::function::placeholder), ty))))
    }),
];

fn shape(lowerer: &mut Lowerer, args: &Args) -> Eval<Value> {
    let sizes = lowerer.one(args, "value")?;
    Ok(Value::Relax(Expr::Shape(lowerer.dims(sizes)?)))
}

/// Flattens nested lists of numbers, checking that they form a box of this shape.
fn flatten(value: &Value, shape: &[usize], elements: &mut Vec<Scalar>) -> Option<()> {
    match (value, shape) {
        (Value::Float(value), []) => elements.push(Scalar::Float(*value)),
        (Value::Int(_) | Value::Bool(_), []) => elements.push(Scalar::Int(value.as_int()?)),
        (_, [count, inner @ ..]) => value
            .as_items()
            .filter(|items| items.len() == *count)?
            .iter()
            .try_for_each(|item| flatten(item, inner, elements))?,
        _ => return None,
    }
    Some(())
}

impl Lowerer<'_> {
    /// A value as a Relax expression. One that is unknown is carried along as its text.
    pub fn relax_value(&mut self, arg: &Arg) -> Eval<Expr> {
        Ok(match &arg.value {
            Value::Relax(value) => value.clone(),
            Value::Unknown(Why::Reported) => return Err(Why::Reported),
            other if let Some(why) = other.unknown() => Expr::Opaque(self.opaque(arg.at), why),
            Value::Prim(value) => Expr::Prim(value.clone()),
            Value::Int(value) => Expr::Prim(PrimExpr::dim(*value)),
            Value::Float(value) => {
                Expr::Prim(PrimExpr::Float(*value, if self.cx.dialect.ty { DType::FLOAT64 } else { DType::FLOAT32 }))
            }
            Value::Bool(value) => Expr::Prim(PrimExpr::bool(*value)),
            Value::Str(text) => Expr::Str(text.clone()),
            Value::Tuple(_) | Value::List(_) => {
                let fields: Vec<Eval<Expr>> = arg.spread().iter().map(|field| self.relax_value(field)).collect();
                Expr::Tuple(fields.into_iter().collect::<Eval<_>>()?)
            }
            Value::Meta(inner) => self.relax_value(&Arg::new((**inner).clone(), arg.at))?,
            Value::None | Value::Type(_) | Value::Module | Value::Op(_) | Value::Namespace(_) => {
                return Err(self.expected("a Relax value", &arg.value, arg.at));
            }
            _ => Expr::Opaque(self.opaque(arg.at), Why::Unmodelled),
        })
    }

    /// `R.const`: a number or nested lists of numbers.
    pub(super) fn constant(&mut self, value: &Arg, dtype: Option<DType>) -> Eval<Expr> {
        let layers = std::iter::successors(Some(&value.value), |layer| layer.as_items()?.first());
        let shape: Vec<usize> = layers.clone().filter_map(|layer| layer.as_items().map(<[Value]>::len)).collect();
        let mut elements = Vec::new();
        self.spend(shape.iter().try_fold(1usize, |count, size| count.checked_mul(*size)).ok_or(Why::Budget)?)?;
        flatten(&value.value, &shape, &mut elements).ok_or(value.value.unknown().unwrap_or(Why::Host))?;
        let dtype = dtype.unwrap_or(match layers.last() {
            _ if elements.is_empty() || elements.iter().any(|element| matches!(element, Scalar::Float(_))) => {
                DType::FLOAT32
            }
            Some(Value::Bool(_)) => DType::BOOL,
            _ => DType::INT32,
        });
        if !tensor::is_supported(dtype) {
            return Err(Why::Unmodelled);
        }
        Ok(Expr::Const(Arc::new(Tensor::new(dtype, shape, elements).to_constant())))
    }

    /// A call to an imported function that makes a Relax value.
    pub fn relax_library_call(&mut self, path: &str, args: &Args) -> Eval<Value> {
        match path {
            "tvm.relax.const" => (BUILTINS[0].call)(self, args),
            _ => Err(Why::Host),
        }
    }

    /// `value.name`
    pub fn relax_attribute(&mut self, value: &Expr, _name: Place) -> Eval<Value> {
        Err(value.ty().unknown().unwrap_or(Why::Unmodelled))
    }

    /// `tuple[index]`
    pub fn field(&mut self, tuple: &Expr, index: &Arg, at: Place) -> Eval<Value> {
        let position = index.value.as_int().ok_or(index.value.unknown().unwrap_or(Why::Unmodelled))?;
        match (tuple, tuple.ty(), usize::try_from(position)) {
            (Expr::Shape(dims), ..) => {
                crate::lower::python::subscript(&Value::tuple(dims.iter().cloned().map(Value::Prim)), &index.value)
            }
            (Expr::Tuple(fields), _, Ok(position)) if position < fields.len() && at.text().ends_with(']') => {
                Ok(Value::Relax(fields[position].clone()))
            }
            (_, Type::Tuple(fields), Ok(position)) if position >= fields.len() => Err(self.report(
                Rule::IndexOutOfRange,
                at,
                format!("index {position} is out of range for a tuple of {}", counted(fields.len(), "field", "fields")),
            )),
            (_, Type::Tuple(_) | Type::Unknown(_) | Type::Opaque(_), Ok(position)) => {
                Ok(Value::Relax(Expr::Field(tuple.clone().into(), position)))
            }
            (_, ty @ Type::Tensor(_), _) => Err(self.report(
                Rule::TypeMismatch,
                at,
                format!("only a tuple can be indexed, but this is {}", ty.noun()),
            )),
            _ => Err(Why::Unmodelled),
        }
    }

    /// The fields of a tuple that is being unpacked.
    pub fn fields(&mut self, tuple: &Expr) -> Eval<Vec<Value>> {
        match (tuple, tuple.ty()) {
            (Expr::Tuple(fields), _) => Ok(fields.iter().cloned().map(Value::Relax).collect()),
            (_, Type::Tuple(fields)) if self.mode == Mode::Relax => {
                let origin = Origin { line: self.line.map(|(line, _)| line), ..Origin::none() };
                let tuple = Arc::new(self.leaf(tuple.clone(), origin));
                Ok((0..fields.len()).map(|index| Value::Relax(Expr::Field(tuple.clone(), index))).collect())
            }
            (_, other) => Err(other.unknown().unwrap_or(Why::Unmodelled)),
        }
    }

    fn overloaded(&mut self, name: &str, operands: &[&Arg], at: Place) -> Eval<Value> {
        let op = ops::lookup(name).ok_or(Why::Unmodelled)?;
        if let Some(other) = operands.iter().find(|operand| !matches!(operand.value, Value::Relax(_))) {
            return Err(other.value.unknown().unwrap_or(Why::Unmodelled));
        }
        self.op_call(op, &Args { call: at, callee: at, list: operands.iter().copied().cloned().collect() })
    }

    pub fn relax_unary(&mut self, op: UnaryOp, operand: &Arg, at: Place) -> Eval<Value> {
        self.overloaded(if op == UnaryOp::Minus { "negative" } else { "" }, &[operand], at)
    }

    pub fn relax_binary(&mut self, op: BinaryOp, left: &Arg, right: &Arg, at: Place) -> Eval<Value> {
        let name = match op {
            BinaryOp::Add => "add",
            BinaryOp::Sub => "subtract",
            BinaryOp::Mul => "multiply",
            BinaryOp::Div => "divide",
            BinaryOp::FloorDiv => "floor_divide",
            BinaryOp::Mod => "mod",
            BinaryOp::Pow => "power",
            BinaryOp::Lt => "less",
            BinaryOp::Le => "less_equal",
            BinaryOp::Gt => "greater",
            BinaryOp::Ge => "greater_equal",
            _ => "",
        };
        // Python joins tuples with `+`.
        let is_tuple = matches!(&left.value, Value::Relax(value) if matches!(value.ty(), Type::Tuple(_)));
        self.overloaded(if is_tuple { "" } else { name }, &[left, right], at)
    }
}
