//! The methods of Python's own values, and the imported functions that host code commonly computes with.

use super::args::Args;
use super::lowerer::Lowerer;
use super::namespace::Namespace;
use super::python::{as_float, subscript, to_text};
use super::value::{Eval, Value};
use crate::ir::{DType, PrimExpr, Why};

/// What `math.name` is, if it is a constant.
pub fn math_constant(path: &str) -> Option<Value> {
    Some(Value::Float(match path {
        "math.e" => std::f64::consts::E,
        "math.pi" => std::f64::consts::PI,
        "math.inf" => f64::INFINITY,
        _ => return None,
    }))
}

fn math(name: &str, args: &Args) -> Option<Value> {
    let ([only], []) = (args.positional(), args.keywords()) else { return None };
    let whole = |value: f64| (value.abs() < 9e15).then_some(Value::Int(value as i64));
    match name {
        "prod" => {
            let factor = |item: &Value| if let Value::Int(factor) = item { Some(*factor) } else { None };
            only.value.as_items()?.iter().try_fold(1i64, |all, item| all.checked_mul(factor(item)?)).map(Value::Int)
        }
        "ceil" => whole(as_float(&only.value)?.ceil()),
        "floor" => whole(as_float(&only.value)?.floor()),
        _ => match crate::ops::intrinsics::lookup(name)?.meaning {
            crate::ops::intrinsics::Meaning::Float(function) if name != "trunc" => {
                Some(function(as_float(&only.value)?)).filter(|value| value.is_finite()).map(Value::Float)
            }
            _ => None,
        },
    }
}

/// Fills each `{}` of a format string.
fn format(template: &str, args: &Args) -> Eval<Value> {
    let pieces: Vec<&str> = template.split("{}").collect();
    if pieces.len() != args.list.len() + 1 || pieces.iter().any(|piece| piece.contains(['{', '}'])) {
        return Err(Why::Unmodelled);
    }
    let mut text = pieces[0].to_string();
    for (arg, piece) in args.list.iter().zip(&pieces[1..]) {
        text += &(to_text(&arg.value)? + piece);
    }
    Ok(Value::Str(text.into()))
}

impl Lowerer<'_> {
    /// A call to something imported.
    pub fn path_call(&mut self, path: &str, args: &Args) -> Eval<Value> {
        match (path.rsplit_once('.'), args.positional()) {
            (Some(("typing" | "typing_extensions", "TypeVar")), [name]) => self.string(name).map(Value::TypeVar),
            (Some(("math", name)), _) => math(name, args).ok_or(Why::Host),
            (Some(("tvm.target", "Target")), _) => self.maybe(true, |lowerer| lowerer.target(args)),
            // These differ a little from their namesakes under `T`, so nothing is held against them.
            (Some(("tvm.tir" | "tvm.tirx", name)), _) => self.maybe(true, |lowerer| lowerer.node_call(name, args)),
            (Some(("tvm.testing", "parameter")), [first, ..]) => Ok(Value::Fixture(first.value.clone().into())),
            _ => self.relax_library_call(path, args),
        }
    }

    /// A function of `tvm.tirx` that builds an expression.
    fn node_call(&mut self, name: &str, args: &Args) -> Eval<Value> {
        const SAME_UNDER_T: &str = "Broadcast Cast FloatImm IntImm Ramp Select abs ceildiv floordiv floormod \
            if_then_else max max_value min min_value truncdiv truncmod";
        match name {
            "const" => {
                let ([value], [dtype]) = self.bind_args(args, ["value"], ["dtype"])?;
                let value = as_float(&value.value).ok_or(Why::Host).and_then(|_| self.scalar(value))?;
                let dtype = dtype.map_or(Ok(DType::UNKNOWN), |dtype| self.dtype(dtype))?;
                Ok(Value::Prim(value.cast(dtype)))
            }
            "all" | "any" => {
                let op = if name == "all" { crate::ir::BinOp::And } else { crate::ir::BinOp::Or };
                let parts = args.list.iter().map(|arg| self.scalar(arg)).collect::<Eval<Vec<_>>>()?;
                parts
                    .into_iter()
                    .reduce(|left, right| PrimExpr::binary(op, left, right))
                    .map(Value::Prim)
                    .ok_or(Why::Host)
            }
            _ if SAME_UNDER_T.split(' ').any(|known| known == name)
                || crate::ops::intrinsics::lookup(name).is_some() =>
            {
                self.call(&Namespace::TIR.member(name).ok_or(Why::Host)?, args)
            }
            _ => Err(Why::Host),
        }
    }

    /// `receiver.name(arguments)`
    pub fn call_method(&mut self, receiver: &Value, name: &str, args: &Args) -> Eval<Value> {
        let values: Vec<&Value> = args.positional().iter().map(|arg| &arg.value).collect();
        match (receiver, name, &values[..]) {
            (Value::Buffer(buffer), ..) => self.buffer_method(buffer, name, args),
            _ if !args.keywords().is_empty() => Err(Why::Unmodelled),
            (Value::Prim(value), "astype", [_]) => Ok(Value::Prim(value.clone().cast(self.dtype(&args.list[0])?))),
            (Value::Str(text), "format", _) => format(text, args),
            (Value::Str(text), "startswith", [Value::Str(part)]) => Ok(Value::Bool(text.starts_with(part.as_str()))),
            (Value::Str(text), "endswith", [Value::Str(part)]) => Ok(Value::Bool(text.ends_with(part.as_str()))),
            (Value::Str(text), "split", [Value::Str(mark)]) if !mark.is_empty() => {
                Ok(Value::List(text.split(mark.as_str()).map(|part| Value::Str(part.into())).collect()))
            }
            (Value::Dict(_), "get", [key, ..]) => subscript(receiver, key),
            (Value::Dict(_), "keys", []) => Ok(Value::List(self.iterate(receiver)?.into())),
            (Value::Dict(entries), "values", []) => {
                Ok(Value::List(entries.iter().map(|entry| entry.1.clone()).collect()))
            }
            (Value::Dict(entries), "items", []) => {
                Ok(Value::List(entries.iter().cloned().map(|(key, value)| Value::tuple([key, value])).collect()))
            }
            _ => Err(Why::Unmodelled),
        }
    }
}
