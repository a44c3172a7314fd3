//! Python's builtins: those that are followed, and the names of the rest.

use std::cmp::Ordering;

use super::exceptions::lineage;
use super::iteration::Iteration;
use super::numbers::{as_float, as_integer, integer, whole_float};
use super::object::{FROZEN_SET, Wrapper};
use super::{Object, UNKNOWN};
use crate::frontend::args::{Arg, Args};
use crate::frontend::lowerer::Lowerer;
use crate::frontend::value::{Builtin, Eval, Value};
use crate::ir::{PrimExpr, Why};
use crate::syntax::Tree;
use crate::syntax::ast::BinaryOp;

const OTHERS: &str = "aiter anext ascii bin breakpoint bytearray bytes compile complex copyright credits delattr dir \
    exit hash help id input license memoryview oct open quit Ellipsis NotImplemented GeneratorExit \
    StopAsyncIteration ExceptionGroup";

/// In the order of their names.
static FOLLOWED: &[Builtin] = &[
    Builtin::python("abs", |lowerer, args| match only(lowerer, args)? {
        Value::Float(number) => Ok(Value::Float(number.abs())),
        other => as_integer(&other).and_then(i128::checked_abs).map(integer).ok_or(Why::Host),
    }),
    Builtin::python("all", |lowerer, args| finds(lowerer, args, false).map(|found| Value::Bool(!found))),
    Builtin::python("any", |lowerer, args| finds(lowerer, args, true).map(Value::Bool)),
    Builtin::python("bool", |lowerer, args| match args.values()?[..] {
        [only] => lowerer.truth(only, args.call).map(Value::Bool).ok_or(Why::Host),
        _ => Ok(Value::Bool(false)),
    }),
    Builtin::python("callable", callable),
    Builtin::python("chr", |lowerer, args| {
        let letter = only(lowerer, args)?.as_int().and_then(|code| char::from_u32(code.try_into().ok()?));
        Ok(Value::Str(letter.ok_or(Why::Host)?.to_string().into()))
    }),
    Builtin::python("classmethod", |lowerer, args| wrap(lowerer, args, Wrapper::ClassMethod)),
    Builtin::python("dict", |lowerer, args| lowerer.given_entries(args).map(|entries| lowerer.dict(entries))),
    Builtin::python("divmod", |lowerer, args| {
        let [left, right] = &args.list[..] else { return Err(Why::Host) };
        let quotient = lowerer.binary(BinaryOp::FloorDiv, left, right, args.call)?;
        Ok(Value::tuple([quotient, lowerer.binary(BinaryOp::Mod, left, right, args.call)?]))
    }),
    Builtin::python("enumerate", |lowerer, args| {
        let start = args.get(1, "start").map_or(Some(0), Value::as_int).ok_or(Why::Host)?;
        let items = lowerer.iteration(args.get(0, "iterable").ok_or(Why::Host)?, args.call)?;
        iterator(lowerer, Iteration::Zip { columns: vec![Iteration::counting(start, 1), items], is_strict: false })
    }),
    Builtin::python("eval", reaches_variables),
    Builtin::python("exec", exposes_variables),
    Builtin::python("filter", |lowerer, args| {
        let [test, items] = args.values()?[..] else { return Err(Why::Host) };
        let items = lowerer.iteration(items, args.call)?;
        iterator(lowerer, Iteration::Filter(test.clone(), items.into()))
    }),
    Builtin::python("float", |lowerer, args| match only(lowerer, args)? {
        Value::Str(text) => text.trim().parse().map(Value::Float).map_err(|_| Why::Host),
        other => as_float(&other).map(Value::Float).ok_or(Why::Host),
    }),
    Builtin::python("format", |lowerer, args| match args.values()?[..] {
        [value, Value::Str(spec)] => Ok(Value::Str(lowerer.format(value, spec, args.call)?.into())),
        _ => Err(Why::Host),
    }),
    Builtin::python("frozenset", |lowerer, args| set(lowerer, args).map(|set| lowerer.of_variant(set, FROZEN_SET))),
    Builtin::python("getattr", |lowerer, args| match args.values()?[..] {
        [base, Value::Str(name)] => lowerer.get_attribute(base, name, args.call),
        [base, Value::Str(name), default] => {
            Ok(attribute_if_any(lowerer, base, name, args)?.unwrap_or(default.clone()))
        }
        _ => Err(Why::Host),
    }),
    Builtin::python("globals", exposes_variables),
    Builtin::python("hasattr", |lowerer, args| match args.values()?[..] {
        [base, Value::Str(name)] => match attribute_if_any(lowerer, base, name, args)? {
            // It may have been set on only one of two ways.
            Some(Value::Unknown(why)) => Err(why),
            found => Ok(Value::Bool(found.is_some())),
        },
        _ => Err(Why::Host),
    }),
    Builtin::python("hex", |lowerer, args| match as_integer(&only(lowerer, args)?) {
        Some(number @ 0..) => Ok(Value::Str(format!("{number:#x}").into())),
        _ => Err(Why::Host),
    }),
    Builtin::python("int", int),
    Builtin::python("isinstance", |lowerer, args| {
        let [value, class] = args.values()?[..] else { return Err(Why::Host) };
        Ok(lowerer.is_instance(value, class).map_or(UNKNOWN, Value::Bool))
    }),
    Builtin::python("issubclass", |lowerer, args| match args.values()?[..] {
        [class, base] if !lowerer.ancestry(class).is_empty() && !lowerer.ancestry(base).is_empty() => {
            Ok(Value::Bool(lowerer.ancestry(class).iter().any(|ancestor| ancestor.is(base))))
        }
        _ => Err(Why::Host),
    }),
    Builtin::python("iter", |lowerer, args| match args.values()?[..] {
        [only] => match lowerer.iteration(only, args.call)? {
            Iteration::Shared(id) => Ok(Value::Ref(id)),
            iteration => iterator(lowerer, iteration),
        },
        _ => Err(Why::Host),
    }),
    Builtin::python("len", |lowerer, args| match args.values()?[..] {
        [only] => lowerer.length(only, args.call).map(Value::Int),
        _ => Err(Why::Host),
    }),
    Builtin::python("list", |lowerer, args| items(lowerer, args).map(|items| lowerer.list(items))),
    Builtin::python("locals", reaches_variables),
    Builtin::python("map", |lowerer, args| {
        let [function, columns @ ..] = &args.values()?[..] else { return Err(Why::Host) };
        let columns = columns.iter().map(|column| lowerer.iteration(column, args.call)).collect::<Eval<_>>()?;
        iterator(lowerer, Iteration::Map((*function).clone(), Iteration::Zip { columns, is_strict: false }.into()))
    }),
    Builtin::python("max", |lowerer, args| extreme(lowerer, args, Ordering::Greater)),
    Builtin::python("min", |lowerer, args| extreme(lowerer, args, Ordering::Less)),
    Builtin::python("next", |lowerer, args| {
        let [iterator, default @ ..] = &args.values()?[..] else { return Err(Why::Host) };
        let item = lowerer.next(iterator, args.call)?.or(default.first().copied().cloned());
        item.ok_or_else(|| lowerer.raise("StopIteration", "there is no next item", args.call))
    }),
    Builtin::python("object", |lowerer, _| {
        let class = super::builtin("object").ok_or(Why::Host)?;
        Ok(lowerer.alloc(Object::Instance { class, base: None }))
    }),
    Builtin::python("ord", |lowerer, args| {
        let text = only(lowerer, args)?.as_str().filter(|text| text.chars().count() == 1);
        text.and_then(|text| text.chars().next()).map(|letter| Value::Int(u32::from(letter).into())).ok_or(Why::Host)
    }),
    Builtin::python("pow", |lowerer, args| match &args.list[..] {
        [base, exponent] => lowerer.binary(BinaryOp::Pow, base, exponent, args.call),
        _ => Err(Why::Host),
    }),
    Builtin::python("print", |lowerer, args| {
        for arg in args.positional() {
            if ["__str__", "__repr__"].iter().any(|method| lowerer.special(&arg.value, method, arg.at).is_some()) {
                let _ = lowerer.text_of(&arg.value, arg.at);
            }
        }
        Ok(Value::None)
    }),
    Builtin::python("property", |lowerer, args| wrap(lowerer, args, Wrapper::Property)),
    Builtin::python("range", range),
    Builtin::python("repr", |lowerer, args| match args.values()?[..] {
        [only] => Ok(lowerer.repr(only, args.call).map(|text| Value::Str(text.into())).into()),
        _ => Err(Why::Host),
    }),
    Builtin::python("reversed", |lowerer, args| {
        if let [list] = args.values()?[..]
            && let Some(Object::List(items)) = lowerer.object(list)
        {
            return iterator(lowerer, Iteration::Reversed(list.clone(), items.len()));
        }
        let items = items(lowerer, args)?;
        iterator(lowerer, Iteration::of(items.into_iter().rev()))
    }),
    Builtin::python("round", round),
    Builtin::python("set", set),
    Builtin::python("setattr", |lowerer, args| {
        match args.values()?[..] {
            [base, Value::Str(name), value] => lowerer.set_attribute(base, name, value.clone(), args.call),
            [base, _, value] => {
                lowerer.set_any_attribute(base);
                lowerer.escape(value);
            }
            _ => return Err(Why::Host),
        }
        Ok(Value::None)
    }),
    Builtin::python("slice", |_, args| {
        let bounds = match args.values()?[..] {
            [stop] => [&Value::None, stop, &Value::None],
            [start, stop] => [start, stop, &Value::None],
            [start, stop, step] => [start, stop, step],
            _ => return Err(Why::Host),
        };
        Ok(Value::Slice(bounds.map(Value::clone).into()))
    }),
    Builtin::python("sorted", |lowerer, args| match args.positional() {
        [only] => lowerer.sorted(&only.value, args).map(|items| lowerer.list(items)),
        _ => Err(Why::Host),
    }),
    Builtin::python("staticmethod", |lowerer, args| wrap(lowerer, args, Wrapper::StaticMethod)),
    Builtin::python("str", |lowerer, args| match args.values()?[..] {
        [] => Ok(Value::Str("".into())),
        [only] => Ok(lowerer.text_of(only, args.call).map(|text| Value::Str(text.into())).into()),
        _ => Err(Why::Host),
    }),
    Builtin::python("sum", |lowerer, args| fold(lowerer, args, BinaryOp::Add, Value::Int(0))),
    Builtin::python("super", |lowerer, args| lowerer.call_super(args)),
    Builtin::python("tuple", |lowerer, args| items(lowerer, args).map(Value::tuple)),
    Builtin::python("type", |lowerer, args| match args.values()?[..] {
        [only] => Ok(lowerer.type_of(only)),
        _ => Err(Why::Host),
    }),
    Builtin::python("vars", |lowerer, args| match args.get(0, "") {
        Some(object) => {
            lowerer.set_any_attribute(object);
            Err(Why::Host)
        }
        None => reaches_variables(lowerer, args),
    }),
    Builtin::python("zip", |lowerer, args| {
        let is_strict = args.keyword("strict").map_or(Some(false), Value::truth).ok_or(Why::Host)?;
        let columns =
            args.positional().iter().map(|column| lowerer.iteration(&column.value, column.at)).collect::<Eval<_>>()?;
        iterator(lowerer, Iteration::Zip { columns, is_strict })
    }),
];

pub fn lookup(name: &str) -> Option<Value> {
    if let Ok(index) = FOLLOWED.binary_search_by_key(&name, |builtin| builtin.name) {
        return Some(Value::Builtin(&FOLLOWED[index]));
    }
    let is_other = || {
        name.starts_with("__")
            || name.ends_with("Error")
            || name.ends_with("Warning")
            || OTHERS.split(' ').any(|known| known == name)
    };
    lineage(name).next().map(Value::ErrorClass).or_else(|| is_other().then_some(UNKNOWN))
}

/// The only argument, as a number or a string if it stands for one.
fn only(lowerer: &mut Lowerer, args: &Args) -> Eval<Value> {
    let [only] = args.values()?[..] else { return Err(Why::Unmodelled) };
    Ok(number(lowerer, only))
}

pub(super) fn number(lowerer: &mut Lowerer, value: &Value) -> Value {
    match lowerer.plain(value) {
        Value::Prim(PrimExpr::Int(number, _)) => Value::Int(number),
        Value::Prim(PrimExpr::Float(number, _)) => Value::Float(number),
        other => other,
    }
}

/// The items of the only argument, if there is one.
fn items(lowerer: &mut Lowerer, args: &Args) -> Eval<Vec<Value>> {
    match args.values()?[..] {
        [] => Ok(Vec::new()),
        [only] => lowerer.iterate(only, args.call),
        _ => Err(Why::Host),
    }
}

pub(super) fn iterator(lowerer: &mut Lowerer, iteration: Iteration) -> Eval<Value> {
    Ok(lowerer.alloc(Object::Iterator(iteration)))
}

pub(super) fn wrap(lowerer: &mut Lowerer, args: &Args, wrapper: Wrapper) -> Eval<Value> {
    let [only] = args.values()?[..] else { return Err(Why::Unmodelled) };
    Ok(lowerer.alloc(Object::Wrapper(wrapper, only.clone())))
}

fn set(lowerer: &mut Lowerer, args: &Args) -> Eval<Value> {
    let items = args.values()?.first().map_or(Ok(Vec::new()), |items| lowerer.unordered(items, args.call))?;
    Ok(lowerer.set(items))
}

/// `globals()` and the like, through which any variable in sight can be changed.
fn exposes_variables(lowerer: &mut Lowerer, _: &Args) -> Eval<Value> {
    lowerer.expose_globals();
    Err(Why::Host)
}

/// `locals()` and `eval`, through which the objects in sight can be changed, and at the top level the variables too.
fn reaches_variables(lowerer: &mut Lowerer, args: &Args) -> Eval<Value> {
    let scope = lowerer.python.frame.as_ref().ok_or(Why::Host)?.scope;
    match args.get(0, "").and_then(Value::as_str) {
        Some(code) => lowerer.escape_mentions(Tree::parse(&code).top(), scope),
        None if lowerer.python.heap.globals_of(scope) == scope => lowerer.expose(scope),
        None => lowerer.escape(&Value::Ref(scope)),
    }
    Err(Why::Host)
}

/// Whether some item has this truth value.
fn finds(lowerer: &mut Lowerer, args: &Args, wanted: bool) -> Eval<bool> {
    let [items] = args.values()?[..] else { return Err(Why::Host) };
    let mut items = lowerer.iteration(items, args.call)?;
    while let Some(item) = lowerer.advance(&mut items, args.call)? {
        if lowerer.truth(&item, args.call).ok_or(Why::Host)? == wanted {
            return Ok(true);
        }
    }
    Ok(false)
}

fn callable(lowerer: &mut Lowerer, args: &Args) -> Eval<Value> {
    let [value] = args.values()?[..] else { return Err(Why::Host) };
    Ok(Value::Bool(match (value, lowerer.object(value)) {
        (Value::Closure(_) | Value::Builtin(_) | Value::Op(_) | Value::DType(_), _) => true,
        (_, Some(Object::Class(_) | Object::Partial(_))) => true,
        (_, Some(Object::Instance { .. })) => lowerer.special(value, "__call__", args.call).is_some(),
        _ => lowerer.type_name(value).map(|_| false).ok_or(Why::Host)?,
    }))
}

fn attribute_if_any(lowerer: &mut Lowerer, base: &Value, name: &str, args: &Args) -> Eval<Option<Value>> {
    // No built-in class has these, by which code tells one of TVM's values from a plain one.
    const OF_TVM: [&str; 6] = ["dtype", "name", "ndim", "shape", "ty", "value"];
    if base.is_scalar() && OF_TVM.contains(&name) {
        return Ok(None);
    }
    match lowerer.catching("AttributeError", args.call, |lowerer| lowerer.get_attribute(base, name, args.call))? {
        // Any name is taken for a method until it is called.
        Some(Value::Bound(_) | Value::Path(_)) => Err(Why::Host),
        found => Ok(found),
    }
}

fn int(lowerer: &mut Lowerer, args: &Args) -> Eval<Value> {
    let values: Vec<Value> = args.values()?.into_iter().map(|value| number(lowerer, value)).collect();
    let number = match &values[..] {
        [] => Some(0),
        [Value::Float(number)] => whole_float(number.trunc()),
        [Value::Str(text)]
            if text.is_ascii() && !text.contains(|letter: char| letter.is_ascii_digit() || letter == '_') =>
        {
            return Err(lowerer.raise("ValueError", "this string is no integer", args.call));
        }
        [Value::Str(text)] => text.trim().parse().ok(),
        [Value::Str(text), Value::Int(base @ 2..=36)] => i128::from_str_radix(text.trim(), *base as u32).ok(),
        [other] => as_integer(other),
        _ => None,
    };
    number.map(integer).ok_or(Why::Host)
}

fn round(lowerer: &mut Lowerer, args: &Args) -> Eval<Value> {
    let values: Vec<Value> = args.values()?.into_iter().map(|value| number(lowerer, value)).collect();
    let rounded = match &values[..] {
        [Value::Float(number)] => whole_float(number.round_ties_even()).map(integer),
        [Value::Float(number), Value::Int(digits @ 0..20)] => {
            format!("{number:.*}", *digits as usize).parse().ok().map(Value::Float)
        }
        [other] => as_integer(other).map(integer),
        _ => None,
    };
    rounded.ok_or(Why::Host)
}

fn range(lowerer: &mut Lowerer, args: &Args) -> Eval<Value> {
    let bounds: Option<Vec<i64>> = args.values()?.into_iter().map(|bound| lowerer.plain(bound).as_int()).collect();
    let range = match bounds.ok_or(Why::Host)?[..] {
        [stop] => [0, stop, 1],
        [start, stop] => [start, stop, 1],
        [start, stop, step] if step != 0 => [start, stop, step],
        _ => return Err(Why::Host),
    };
    Ok(Value::Range(range.into()))
}

/// `sum` and `math.prod`.
pub(super) fn fold(lowerer: &mut Lowerer, args: &Args, op: BinaryOp, start: Value) -> Eval<Value> {
    let items = args.get(0, "iterable").ok_or(Why::Host)?;
    let is_set = matches!(lowerer.object(items), Some(Object::Set(_)));
    let items = lowerer.unordered(items, args.call)?;
    // A sum of floats depends on their order, and from Python 3.12 on it is compensated.
    let is_inexact =
        |item: &&Value| matches!(item, Value::Float(number) if (number * 1024.0).fract() != 0.0 || number.abs() > 1e9);
    if items.iter().filter(is_inexact).count() > 0 && items.len() > 2 && (is_set || op == BinaryOp::Add) {
        return Err(Why::Unmodelled);
    }
    items.into_iter().try_fold(args.get(1, "start").cloned().unwrap_or(start), |all, item| {
        let all = lowerer.binary(op, &Arg::new(all, args.call), &Arg::new(item, args.call), args.call)?;
        lowerer.weigh_built(&all).map(|()| all)
    })
}

fn extreme(lowerer: &mut Lowerer, args: &Args, wanted: Ordering) -> Eval<Value> {
    let key = args.keyword("key").filter(|key| !matches!(key, Value::None));
    let items = match args.positional() {
        [only] if key.is_some() => lowerer.iterate(&only.value, only.at)?,
        [only] => lowerer.unordered(&only.value, only.at)?,
        several => several.iter().map(|arg| arg.value.clone()).collect(),
    };
    let mut best: Option<(Value, Value)> = None;
    for item in &items {
        let rank = key.map_or(Ok(item.clone()), |key| lowerer.call_with(key, vec![item.clone()], args.call))?;
        let order = best.as_ref().map_or(Some(Some(wanted)), |(best, _)| lowerer.order(&rank, best, args.call));
        let Some(order) = order else {
            lowerer.escape_all(&items);
            return Err(Why::Host);
        };
        if order == Some(wanted) {
            best = Some((rank, item.clone()));
        }
    }
    let found = best.map(|(_, item)| item).or(args.keyword("default").cloned());
    found.ok_or_else(|| lowerer.raise("ValueError", "there is no item to choose from", args.call))
}
