//! The functions of the standard library that code around kernels computes with.

use rustc_hash::FxHashMap;

use super::builtins::{fold, iterator, number, wrap};
use super::iteration::Iteration;
use super::object::{ORDERED_DICT, Partial, Wrapper};
use super::records::{AUTO, DATACLASS};
use super::{Object, ObjectId, UNKNOWN, math};
use crate::frontend::args::{Arg, Args};
use crate::frontend::lowerer::Lowerer;
use crate::frontend::value::{Builtin, Eval, Value};
use crate::ir::Why;
use crate::syntax::ast::BinaryOp;

const OPERATORS: &[(&str, BinaryOp)] = &[
    ("add", BinaryOp::Add),
    ("and_", BinaryOp::BitAnd),
    ("eq", BinaryOp::Eq),
    ("floordiv", BinaryOp::FloorDiv),
    ("ge", BinaryOp::Ge),
    ("gt", BinaryOp::Gt),
    ("le", BinaryOp::Le),
    ("lshift", BinaryOp::ShiftLeft),
    ("lt", BinaryOp::Lt),
    ("mod", BinaryOp::Mod),
    ("mul", BinaryOp::Mul),
    ("ne", BinaryOp::Ne),
    ("or_", BinaryOp::BitOr),
    ("pow", BinaryOp::Pow),
    ("rshift", BinaryOp::ShiftRight),
    ("sub", BinaryOp::Sub),
    ("truediv", BinaryOp::Div),
    ("xor", BinaryOp::BitXor),
];

/// `functools.wraps`, as a decorator. Of what it copies, only the name can be seen.
static WRAPS: Builtin = Builtin::python("wraps", |lowerer, args| {
    let wrapper = args.get(0, "").ok_or(Why::Host)?;
    if matches!(wrapper, Value::Closure(function) if function.scope.is_some()) {
        lowerer.set_attribute(wrapper, "__name__", UNKNOWN, args.call);
    }
    Ok(wrapper.clone())
});

/// `functools.lru_cache`, as a decorator. Its first argument is how many results it keeps.
static CACHE: Builtin = Builtin::python("lru_cache", |lowerer, args| {
    let [size, function] = args.values()?[..] else { return Err(Why::Host) };
    let results = lowerer.alloc(Object::Dict(Default::default()));
    let cached = lowerer.partial(Value::Builtin(&CACHED_CALL), vec![function.clone(), results, size.clone()]);
    Ok(lowerer.alloc(Object::Wrapper(Wrapper::Method, cached)))
});

/// Its first arguments are the function, its results so far, and how many it keeps.
static CACHED_CALL: Builtin = Builtin::python("cached", |lowerer, args| {
    let [function, results, size, given @ ..] = &args.list[..] else { return Err(Why::Host) };
    let part = |arg: &Arg| Value::tuple([Value::Str(arg.keyword().unwrap_or("").into()), arg.value.clone()]);
    let key = Value::tuple(given.iter().map(part));
    let known = lowerer.entry(&results.value, &key);
    if let Ok(Some(result)) = known {
        return Ok(result);
    }
    let result = lowerer.call(&function.value, &Args { list: given.into(), ..*args })?;
    let is_full = size
        .value
        .as_int()
        .is_some_and(|size| lowerer.length(&results.value, args.call).is_ok_and(|count| count >= size));
    if known.is_err() || is_full {
        lowerer.escape(&result);
    }
    if is_full {
        lowerer.escape(&results.value);
    } else if known.is_ok() && (result.holds_object() || !lowerer.is_lowering()) {
        // A definition that stored a plain result would count as changing the host.
        lowerer.set_item(&results.value, &key, Some(result.clone()), args.call);
    }
    Ok(result)
});

/// A function under `contextlib.contextmanager`, which is its first argument.
static CONTEXT: Builtin = Builtin::python("contextmanager", |lowerer, args| {
    let [function, given @ ..] = &args.list[..] else { return Err(Why::Host) };
    let generator = lowerer.call(&function.value, &Args { list: given.into(), ..*args })?;
    Ok(lowerer.alloc(Object::Wrapper(Wrapper::Context, generator)))
});

impl Lowerer<'_> {
    /// The result of a call, if the function is one of those that are modelled.
    pub(super) fn call_stdlib(&mut self, path: &str, args: &Args) -> Option<Eval<Value>> {
        let first = args.get(0, "").cloned();
        Some(match path.rsplit_once('.')? {
            ("math", "prod") => fold(self, args, BinaryOp::Mul, Value::Int(1)),
            ("math", name) => args.values().and_then(|values| {
                let numbers: Vec<Value> = values.into_iter().map(|value| number(self, value)).collect();
                math::call(name, &numbers).ok_or(Why::Host)
            }),
            ("operator", name) => {
                let [left, right] = &args.list[..] else { return None };
                self.binary(OPERATORS.iter().find(|(known, _)| *known == name)?.1, left, right, args.call)
            }
            ("itertools" | "itertools.chain", name) => {
                self.itertools(name, args).and_then(|iteration| iterator(self, iteration))
            }
            ("functools", "partial") => {
                let positional = args.positional().iter().skip(1).map(|arg| self.adopted(arg.value.clone())).collect();
                let keywords =
                    args.keywords().iter().filter_map(|arg| Some((arg.keyword()?.into(), arg.value.clone()))).collect();
                Ok(self.alloc(Object::Partial(Partial { function: first?, positional, keywords }.into())))
            }
            ("functools", "reduce") => self.reduce(args),
            ("functools", "wraps") => Ok(Value::Builtin(&WRAPS)),
            ("functools", "cache") => self.call_with(&Value::Builtin(&CACHE), vec![Value::None, first?], args.call),
            ("functools", "lru_cache") => {
                const USUAL_SIZE: Value = Value::Int(128);
                match args.get(0, "maxsize").cloned().unwrap_or(USUAL_SIZE) {
                    size @ (Value::None | Value::Int(_)) => Ok(self.partial(Value::Builtin(&CACHE), vec![size])),
                    function => self.call_with(&Value::Builtin(&CACHE), vec![USUAL_SIZE, function], args.call),
                }
            }
            ("functools", "cached_property") => wrap(self, args, Wrapper::CachedProperty),
            ("abc", "abstractmethod") | ("enum", "unique") => Ok(first?),
            ("typing" | "typing_extensions", "final" | "no_type_check" | "override" | "overload") => Ok(first?),
            ("typing" | "typing_extensions", "cast") => Ok(args.get(1, "val")?.clone()),
            ("typing" | "typing_extensions", "TypeVar") => Ok(Value::TypeVar(first?.as_str()?)),
            ("dataclasses", "dataclass") => (DATACLASS.call)(self, args),
            ("dataclasses", "field") => self.dataclass_field(args),
            ("dataclasses", "replace") => self.replaced(&first?, args),
            ("dataclasses", "asdict") => {
                let is_flat = self.record_fields(first.as_ref()?)?.iter().all(|(_, field)| !field.holds_object());
                if is_flat && args.list.len() == 1 { self.fields_as_dict(&first?) } else { Err(Why::Unmodelled) }
            }
            ("collections", "namedtuple") => self.named_tuple(args),
            ("collections", "OrderedDict") => self
                .given_entries(args)
                .map(|entries| self.dict(entries))
                .map(|dict| self.of_variant(dict, ORDERED_DICT)),
            ("types", "SimpleNamespace") => {
                let id = self.python.heap.alloc(Object::Instance { class: Value::Path(path.into()), base: None });
                args.keywords().iter().for_each(|arg| self.rebind(id, arg.keyword().unwrap_or(""), arg.value.clone()));
                self.meet_objects();
                Ok(Value::Ref(id))
            }
            ("enum", "auto") => Ok(Value::Path(AUTO.into())),
            ("copy", "copy") => self.shallow_copy(&first?),
            ("copy", "deepcopy") => self.deep_copy(&first?, &mut FxHashMap::default()),
            ("contextlib", "suppress") => {
                let classes = Value::tuple(args.list.iter().map(|arg| arg.value.clone()));
                Ok(self.alloc(Object::Wrapper(Wrapper::Suppress, classes)))
            }
            ("contextlib", "contextmanager") => {
                let function = self.partial(Value::Builtin(&CONTEXT), vec![first?]);
                Ok(self.alloc(Object::Wrapper(Wrapper::Method, function)))
            }
            ("pytest", "raises") if self.python.follows_doubt => {
                Ok(self.alloc(Object::Wrapper(Wrapper::Suppress, UNKNOWN)))
            }
            ("sys", "exit") | ("pytest", "skip" | "xfail") if self.python.follows_doubt => {
                Err(self.raise("SystemExit", "the program ends here", args.call))
            }
            _ => return None,
        })
    }

    fn reduce(&mut self, args: &Args) -> Eval<Value> {
        let [function, items, start @ ..] = &args.values()?[..] else { return Err(Why::Host) };
        let mut items = self.iteration(items, args.call)?;
        let mut all = match start.first() {
            Some(start) => Value::clone(start),
            None => self.advance(&mut items, args.call)?.ok_or(Why::Host)?,
        };
        while let Some(item) = self.advance(&mut items, args.call)? {
            all = self.call_with(function, vec![all, item], args.call)?;
        }
        Ok(all)
    }

    fn itertools(&mut self, name: &str, args: &Args) -> Eval<Iteration> {
        let values: Vec<Value> = args.positional().iter().map(|arg| arg.value.clone()).collect();
        let at = args.call;
        Ok(match (name, &values[..]) {
            ("product", _) => {
                let times = args.keyword("repeat").map_or(Some(1), Value::as_int).ok_or(Why::Host)?;
                let factors = values.iter().map(|factor| self.iterate(factor, at)).collect::<Eval<Vec<_>>>()?;
                let mut rows = vec![Vec::new()];
                for factor in std::iter::repeat_n(&factors, times.try_into().map_err(|_| Why::Host)?).take(64).flatten()
                {
                    self.spend(1 + rows.len().saturating_mul(factor.len()) * (rows.first().map_or(0, Vec::len) + 1))?;
                    rows = rows
                        .iter()
                        .flat_map(|row| factor.iter().map(|item| [&row[..], std::slice::from_ref(item)].concat()))
                        .collect();
                }
                if times > 64 { return Err(Why::Budget) } else { Iteration::of(rows.into_iter().map(Value::tuple)) }
            }
            _ if !args.keywords().is_empty() => return Err(Why::Unmodelled),
            ("chain", links) => Iteration::Flatten([Iteration::of(links.to_vec()), Iteration::of([])].into()),
            ("from_iterable", [links]) => Iteration::Flatten([self.iteration(links, at)?, Iteration::of([])].into()),
            ("count", []) => Iteration::counting(0, 1),
            ("count", [Value::Int(start)]) => Iteration::counting(*start, 1),
            ("count", [Value::Int(start), Value::Int(step)]) => Iteration::counting(*start, *step),
            ("islice", [items, Value::Int(count @ 0..)]) => {
                Iteration::Take(self.iteration(items, at)?.into(), *count as usize)
            }
            ("starmap", [function, rows]) => Iteration::Map(function.clone(), self.iteration(rows, at)?.into()),
            ("repeat", [item, Value::Int(times @ 0..)]) => {
                self.spend(*times as usize)?;
                Iteration::of(vec![item.clone(); *times as usize])
            }
            _ => return Err(Why::Unmodelled),
        })
    }

    /// `copies` has what each object met so far has become, so that what was shared stays shared.
    fn deep_copy(&mut self, value: &Value, copies: &mut FxHashMap<ObjectId, Value>) -> Eval<Value> {
        self.spend(16)?;
        let id = match value {
            Value::Tuple(items) => {
                return items.iter().map(|item| self.deep_copy(item, copies)).collect::<Eval<_>>().map(Value::Tuple);
            }
            Value::Ref(id) => *id,
            _ => return Ok(self.adopted(value.clone())),
        };
        if let Some(copy) = copies.get(&id) {
            return Ok(copy.clone());
        }
        let copy = self.shallow_copy(value)?;
        copies.insert(id, copy.clone());
        match (self.object(&copy), &copy) {
            (Some(Object::List(items)), _) => {
                let items = items.iter().map(|item| self.deep_copy(item, copies)).collect::<Eval<_>>()?;
                self.change_list(&copy, |old| *old = items)?;
            }
            (Some(Object::Dict(entries)), _) => {
                let items: Vec<Value> =
                    entries.values().map(|(_, item)| self.deep_copy(item, copies)).collect::<Eval<_>>()?;
                self.change_dict(&copy, |old| old.values_mut().zip(items).for_each(|(entry, item)| entry.1 = item))?;
            }
            (Some(Object::Instance { base: None, .. }), Value::Ref(new)) if *new != id => {
                for (name, member) in self.python.heap.members(id) {
                    let member = self.deep_copy(&member, copies)?;
                    self.python.heap.set(*new, &name, member);
                }
            }
            (Some(Object::Instance { base: Some(base), .. }), _) if base.holds_object() => return Err(Why::Unmodelled),
            _ => {}
        }
        Ok(copy)
    }
}
