//! Python's builtins: the pure ones that are evaluated, and the names of the rest.

use super::args::Args;
use super::lowerer::Lowerer;
use super::python::{as_float, to_text};
use super::value::{Builtin, Eval, Value};
use crate::ir::Why;

const OTHERS: &str = "aiter anext ascii bin breakpoint bytearray bytes callable chr classmethod compile complex \
    copyright credits delattr dict dir divmod eval exec exit filter format frozenset getattr globals hasattr hash help \
    hex id input isinstance issubclass iter license locals map memoryview next object oct open ord pow print property \
    quit repr round set setattr slice sorted staticmethod super type vars Ellipsis NotImplemented Exception \
    StopIteration";

static EVALUATED: &[Builtin] = &[
    Builtin::new("all", |lowerer, args| Ok(Value::Bool(!truths(lowerer, args)?.contains(&false)))),
    Builtin::new("any", |lowerer, args| Ok(Value::Bool(truths(lowerer, args)?.contains(&true)))),
    Builtin::new("abs", |_, args| match only(args)? {
        Value::Int(value) => value.checked_abs().map(Value::Int).ok_or(Why::Budget),
        Value::Float(value) => Ok(Value::Float(value.abs())),
        _ => Err(Why::Host),
    }),
    Builtin::new("bool", |_, args| only(args)?.truth().map(Value::Bool).ok_or(Why::Host)),
    Builtin::new("enumerate", |lowerer, args| {
        let items = lowerer.iterate(only(args)?)?.into_iter().zip(0..);
        Ok(Value::List(items.map(|(item, index)| Value::tuple([Value::Int(index), item])).collect()))
    }),
    Builtin::new("float", |_, args| match only(args)? {
        Value::Str(text) => text.parse().map(Value::Float).map_err(|_| Why::Host),
        other => as_float(other).map(Value::Float).ok_or(Why::Host),
    }),
    Builtin::new("int", |_, args| match only(args)? {
        Value::Float(value) if value.abs() < 9e18 => Ok(Value::Int(*value as i64)),
        other => other.as_int().map(Value::Int).ok_or(Why::Host),
    }),
    Builtin::new("len", |_, args| only(args)?.as_items().map(|items| Value::Int(items.len() as i64)).ok_or(Why::Host)),
    Builtin::new("list", |lowerer, args| Ok(Value::List(lowerer.iterate(only(args)?)?.into()))),
    Builtin::new("max", |lowerer, args| integers(lowerer, args)?.into_iter().max().map(Value::Int).ok_or(Why::Host)),
    Builtin::new("min", |lowerer, args| integers(lowerer, args)?.into_iter().min().map(Value::Int).ok_or(Why::Host)),
    Builtin::new("range", range),
    Builtin::new("reversed", |lowerer, args| {
        Ok(Value::List(lowerer.iterate(only(args)?)?.into_iter().rev().collect()))
    }),
    Builtin::new("str", |_, args| Ok(Value::Str(to_text(only(args)?)?.into()))),
    Builtin::new("sum", |lowerer, args| {
        integers(lowerer, args)?.into_iter().try_fold(0, i64::checked_add).map(Value::Int).ok_or(Why::Budget)
    }),
    Builtin::new("tuple", |lowerer, args| Ok(Value::tuple(lowerer.iterate(only(args)?)?))),
    Builtin::new("zip", |lowerer, args| {
        let columns = args.positional().iter().map(|arg| lowerer.iterate(&arg.value)).collect::<Eval<Vec<_>>>()?;
        let rows = 0..columns.iter().map(Vec::len).min().unwrap_or(0);
        Ok(Value::List(rows.map(|row| Value::tuple(columns.iter().map(|column| column[row].clone()))).collect()))
    }),
];

pub fn lookup(name: &str) -> Option<Value> {
    let is_other = || OTHERS.split(' ').any(|known| known == name) || name.ends_with("Error") || name.starts_with("__");
    EVALUATED
        .iter()
        .find(|builtin| builtin.name == name)
        .map(Value::Builtin)
        .or_else(|| is_other().then_some(Value::Unknown(Why::Host)))
}

fn only<'a>(args: &'a Args) -> Eval<&'a Value> {
    if let ([only], []) = (args.positional(), args.keywords()) { Ok(&only.value) } else { Err(Why::Unmodelled) }
}

fn truths(lowerer: &mut Lowerer, args: &Args) -> Eval<Vec<bool>> {
    lowerer.iterate(only(args)?)?.iter().map(|item| item.truth().ok_or(Why::Host)).collect()
}

/// The arguments, or the items of the only one, as Python integers.
fn integers(lowerer: &mut Lowerer, args: &Args) -> Eval<Vec<i64>> {
    let values = match only(args) {
        Ok(items) if items.as_items().is_some() => lowerer.iterate(items)?,
        _ if args.keywords().is_empty() => args.list.iter().map(|arg| arg.value.clone()).collect(),
        _ => return Err(Why::Unmodelled),
    };
    values.iter().map(|value| if let Value::Int(value) = value { Ok(*value) } else { Err(Why::Host) }).collect()
}

fn range(lowerer: &mut Lowerer, args: &Args) -> Eval<Value> {
    let (start, stop, step) = match integers(lowerer, args)?[..] {
        [stop] => (0, stop, 1),
        [start, stop] => (start, stop, 1),
        [start, stop, step] if step != 0 => (start, stop, step),
        _ => return Err(Why::Host),
    };
    let count = if (stop > start) == (step > 0) { stop.abs_diff(start).div_ceil(step.unsigned_abs()) } else { 0 };
    lowerer.spend(count.try_into().map_err(|_| Why::Budget)?)?;
    Ok(Value::List((0..count as i64).map(|index| Value::Int(start.wrapping_add(index.wrapping_mul(step)))).collect()))
}
