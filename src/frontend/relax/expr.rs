//! Relax values other than calls and constants: shapes, tuples, their fields, and operators written as symbols.

use std::sync::Arc;

use crate::diagnostic::Rule;
use crate::frontend::args::{Arg, Args, Place, given};
use crate::frontend::lowerer::{Lowerer, Mode};
use crate::frontend::value::{Builtin, Eval, Value};
use crate::ir::relax::{Call, Expr};
use crate::ir::{DType, Origin, PrimExpr, Shape, Type, Why};
use crate::ops::relation::{self, Fit};
use crate::ops::{self, Op};
use crate::print;
use crate::syntax::ast::{BinaryOp, UnaryOp};
use crate::text::counted;

pub const BUILTINS: &[Builtin] = &[
    Builtin::new("const", super::constant::call),
    Builtin::new("emit", |lowerer, args| {
        let ([value], [None, None]) = lowerer.bind_args(args, ["value"], ["annotate_ty", "annotate_struct_info"])?
        else {
            return Err(Why::Unmodelled);
        };
        let (value, origin) = (lowerer.relax_value(value)?, lowerer.origin(args.call));
        Ok(Value::Relax(lowerer.leaf(value, origin)))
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
        let fields = lowerer.variadic(args, "*fields")?.iter().map(|field| lowerer.relax_value(field));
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
        let (value, wanted) =
            (lowerer.relax_value(value).unwrap_or_else(super::function::placeholder), lowerer.annotation(ty));
        let actual = value.ty();
        if relation::fit(&actual, &wanted) == Fit::Never {
            let shown = [&actual, &wanted].map(|ty| print::ty(ty, lowerer.cx.dialect));
            let message = format!("this cast always fails: no {} is a {}", shown[0], shown[1]);
            lowerer.report(relation::mismatch_rule(&wanted, &actual), ty.at, message);
        }
        Ok(Value::MatchCast(Arc::new((value, wanted))))
    }),
];

fn shape(lowerer: &mut Lowerer, args: &Args) -> Eval<Value> {
    let sizes = lowerer.one(args, "value")?;
    Ok(Value::Relax(Expr::Shape(lowerer.dims(sizes)?)))
}

/// The operator and the receiver, if this is a method that has not been called yet.
pub(super) fn bound_method(callee: &Expr) -> Option<(&'static Op, &Expr)> {
    let call = callee.as_call().filter(|call| call.op_name() == Some("astype") && call.attrs.is_empty())?;
    ops::lookup("astype").zip(call.args.first())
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
                let fields: Vec<Eval<Expr>> = arg.spread().iter().map(|field| self.relax_item(field)).collect();
                Expr::Tuple(fields.into_iter().collect::<Eval<_>>()?)
            }
            Value::Meta(inner) => self.relax_value(&Arg::new((**inner).clone(), arg.at))?,
            Value::None | Value::Type(_) | Value::Module | Value::Op(_) | Value::Namespace(_) => {
                return Err(self.expected("a Relax value", &arg.value, arg.at));
            }
            _ => Expr::Opaque(self.opaque(arg.at), Why::Unmodelled),
        })
    }

    /// One of several values, among which TVM takes a Python bool for an integer.
    pub(super) fn relax_item(&mut self, arg: &Arg) -> Eval<Expr> {
        if let Value::Bool(value) = arg.value {
            Ok(Expr::Prim(PrimExpr::dim(value.into())))
        } else {
            self.relax_value(arg)
        }
    }

    /// `value.name`
    pub fn relax_attribute(&mut self, value: &Expr, name: Place) -> Eval<Value> {
        let ty = value.ty();
        let (token, last) = (name.span.last, name.source.span().last);
        let next = (token < last).then(|| name.source.token(token + 1));
        let is_type = |word: &str| matches!(word, "ty" | "struct_info");
        let is_of_type = token >= 2 && is_type(name.source.token(token - 2));
        match (name.text(), &ty) {
            (_, ty) if let Some(why) = ty.unknown() => Err(why),
            ("astype", _) if next == Some("(") => {
                Ok(Value::Relax(Call::op("astype", vec![value.clone()], Type::Unknown(Why::Unmodelled)).into()))
            }
            // A type has no attributes of its own here, so the value stands in for it until the next name.
            (word, _) if is_type(word) => {
                Ok(if next == Some(".") { Value::Relax(value.clone()) } else { Value::Type(ty) })
            }
            ("shape", Type::Tensor(tensor)) if is_of_type => match &tensor.shape {
                Shape::Dims(dims) => Ok(Value::Relax(Expr::Shape(dims.clone()))),
                Shape::Of(var) => Ok(Value::of_var(var)),
                Shape::Rank(_) | Shape::Unranked => Ok(Value::None),
            },
            ("dtype", Type::Tensor(tensor)) if is_of_type => {
                tensor.dtype.map(|dtype| Value::Str(dtype.to_string().into())).ok_or(Why::Unmodelled)
            }
            ("ndim", Type::Tensor(tensor)) if is_of_type => {
                Ok(Value::Int(tensor.rank().map_or(-1, |rank| rank as i64)))
            }
            _ => Err(Why::Unmodelled),
        }
    }

    /// `tuple[index]`
    pub fn field(&mut self, tuple: &Expr, index: &Arg, at: Place) -> Eval<Value> {
        let position = index.value.as_int().ok_or(index.value.unknown().unwrap_or(Why::Unmodelled))?;
        match (tuple, tuple.ty(), usize::try_from(position)) {
            (Expr::Shape(dims), ..) => self.maybe(true, |lowerer| {
                lowerer.get_item(&Value::tuple(dims.iter().cloned().map(Value::Prim)), &index.value, at)
            }),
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
            (Expr::Var(_), Type::Tuple(_), Err(_)) => {
                Err(self.report(Rule::IndexOutOfRange, at, "a Relax tuple takes no negative index"))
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
        let is_tensor =
            |operand: &&Arg| matches!(&operand.value, Value::Relax(value) if value.ty().as_tensor().is_some());
        for (index, operand) in operands.iter().enumerate() {
            match &operand.value {
                Value::Relax(_) => {}
                Value::Prim(_) if index > 0 && operand.value.unknown().is_none() => {}
                Value::Int(_) | Value::Float(_) if operands.iter().any(is_tensor) => {
                    let message = "a Python number cannot meet a tensor; wrap it in `R.const`";
                    return Err(self.report(Rule::TypeMismatch, operand.at, message));
                }
                other => return Err(other.unknown().unwrap_or(Why::Unmodelled)),
            }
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
