//! Iterators, and generators. A generator stops by unwinding to its caller, and each statement on the way notes
//! where it was, so that the next run can walk back in.

use std::sync::Arc;

use super::object::Wrapper;
use super::{Flow, Frame, Object, ObjectId, UNKNOWN, python_lines};
use crate::frontend::args::{Arg, Args, Place};
use crate::frontend::closure::Closure;
use crate::frontend::lowerer::Lowerer;
use crate::frontend::value::{Eval, Value};
use crate::ir::Why;
use crate::syntax::Source;
use crate::syntax::ast::{Expr, ExprKind};

/// Where a statement was when a `yield` left it.
#[derive(Clone)]
pub enum Resume {
    /// In the statement or clause of this number.
    Position(usize),
    Loop(Iteration),
    /// In a round of `while`, or at the `yield` itself.
    Round,
    With(Value),
}

#[derive(Clone)]
pub enum Iteration {
    Items(Arc<[Value]>, usize),
    /// A list, a dict or a view of one, which may change on the way.
    Live(Value, usize),
    Count {
        next: i64,
        step: i64,
        left: u64,
    },
    /// An iterator on the heap, which others may advance too.
    Shared(ObjectId),
    /// An object with `__next__`.
    Instance(Value),
    Zip {
        columns: Vec<Iteration>,
        is_strict: bool,
    },
    /// Calls a function with the items of each tuple.
    Map(Value, Box<Iteration>),
    Filter(Value, Box<Iteration>),
    /// The iterables that are still to come, and the one at hand.
    Flatten(Box<[Iteration; 2]>),
    /// A list from its end, with how many items are left.
    Reversed(Value, usize),
    Take(Box<Iteration>, usize),
    Generator(Box<Generator>),
}

#[derive(Clone)]
pub struct Generator {
    pub closure: Arc<Closure>,
    /// Absent once it has ended.
    pub frame: Option<Frame>,
}

impl Iteration {
    pub fn of(items: impl IntoIterator<Item = Value>) -> Iteration {
        Iteration::Items(items.into_iter().collect(), 0)
    }

    pub fn counting(next: i64, step: i64) -> Iteration {
        Iteration::Count { next, step, left: u64::MAX }
    }

    pub(super) fn parts(&self) -> Vec<Value> {
        match self {
            Iteration::Items(items, _) => items.to_vec(),
            Iteration::Live(value, _) | Iteration::Reversed(value, _) | Iteration::Instance(value) => {
                vec![value.clone()]
            }
            Iteration::Count { .. } => Vec::new(),
            Iteration::Shared(id) => vec![Value::Ref(*id)],
            Iteration::Zip { columns: inner, .. } => inner.iter().flat_map(Iteration::parts).collect(),
            Iteration::Map(function, inner) | Iteration::Filter(function, inner) => {
                [vec![function.clone()], inner.parts()].concat()
            }
            Iteration::Flatten(inner) => inner.iter().flat_map(Iteration::parts).collect(),
            Iteration::Take(inner, _) => inner.parts(),
            Iteration::Generator(generator) => {
                let scope = generator.frame.iter().map(|frame| Value::Ref(frame.scope));
                let resume = generator.frame.iter().flat_map(|frame| &frame.resume).flat_map(|point| match point {
                    Resume::Loop(inner) => inner.parts(),
                    _ => Vec::new(),
                });
                scope.chain(resume).chain([Value::Closure(generator.closure.clone())]).collect()
            }
        }
    }
}

/// How many numbers `range(start, stop, step)` has.
pub fn range_length([start, stop, step]: [i64; 3]) -> u64 {
    if (stop > start) == (step > 0) { stop.abs_diff(start).div_ceil(step.unsigned_abs()) } else { 0 }
}

impl Lowerer<'_> {
    /// Python's `iter`.
    pub(super) fn iteration(&mut self, value: &Value, at: Place) -> Eval<Iteration> {
        if let Some(iterator) = self.call_special(value, "__iter__", Vec::new(), at) {
            let iterator = iterator?;
            let is_instance = matches!(self.object(&iterator), Some(Object::Instance { .. }));
            return if is_instance { Ok(Iteration::Instance(iterator)) } else { self.iteration(&iterator, at) };
        }
        let value = self.plain(value);
        Ok(match (&value, self.object(&value)) {
            (Value::Tuple(items) | Value::List(items), _) => Iteration::Items(items.clone(), 0),
            (Value::Dict(entries), _) => Iteration::of(entries.iter().map(|(key, _)| key.clone())),
            (Value::Str(text), _) => {
                self.spend(text.len())?;
                Iteration::of(text.chars().map(|letter| Value::Str(letter.to_string().into())))
            }
            (Value::Range(range), _) => {
                Iteration::Count { next: range[0], step: range[2], left: range_length(**range) }
            }
            (
                _,
                Some(
                    Object::List(_)
                    | Object::Dict(_)
                    | Object::Wrapper(Wrapper::Keys | Wrapper::Values | Wrapper::Items, _),
                ),
            ) => Iteration::Live(value, 0),
            // The order of a larger set follows from hashes, which differ from run to run.
            (_, Some(Object::Set(set))) if set.len() <= 1 => Iteration::of(set.values().map(|(item, _)| item.clone())),
            (Value::Ref(id), Some(Object::Iterator(_))) => Iteration::Shared(*id),
            (Value::Ref(id), Some(Object::Class(class))) if class.is_enum() => Iteration::of(self.enum_members(*id)),
            _ => {
                self.escape_contents(&value);
                return Err(value.unknown().unwrap_or(Why::Unmodelled));
            }
        })
    }

    /// All the items of something iterable.
    pub fn iterate(&mut self, value: &Value, at: Place) -> Eval<Vec<Value>> {
        let mut iteration = self.iteration(value, at)?;
        let mut items = Vec::new();
        while let Some(item) = self.advance(&mut iteration, at).inspect_err(|_| self.escape_all(&items))? {
            items.push(item);
        }
        Ok(items)
    }

    /// The same, for a use to which their order makes no difference.
    pub(super) fn unordered(&mut self, value: &Value, at: Place) -> Eval<Vec<Value>> {
        match self.object(value) {
            Some(Object::Set(set)) => {
                self.spend(set.len()).map(|()| set.values().map(|(item, _)| item.clone()).collect())
            }
            _ => self.iterate(value, at),
        }
    }

    /// Python's `next`, with `None` at the end.
    pub(super) fn next(&mut self, iterator: &Value, at: Place) -> Eval<Option<Value>> {
        match (iterator, self.object(iterator)) {
            (Value::Ref(id), Some(Object::Iterator(_))) => self.advance(&mut Iteration::Shared(*id), at),
            (_, Some(Object::Instance { .. })) => self.advance(&mut Iteration::Instance(iterator.clone()), at),
            _ => Err(Why::Host),
        }
    }

    pub(super) fn advance(&mut self, iteration: &mut Iteration, at: Place) -> Eval<Option<Value>> {
        let item = self.spend(4).and_then(|()| self.step(iteration, at));
        match item {
            _ if self.python.interrupt.is_some() => Err(Why::Host),
            Err(why) => {
                iteration.parts().iter().for_each(|part| self.escape_contents(part));
                Err(why)
            }
            // An iterator over a list does not go on when that grows.
            Ok(None) if matches!(iteration, Iteration::Live(..) | Iteration::Reversed(..)) => {
                *iteration = Iteration::of([]);
                Ok(None)
            }
            item => item,
        }
    }

    fn step(&mut self, iteration: &mut Iteration, at: Place) -> Eval<Option<Value>> {
        let take = |position: &mut usize| std::mem::replace(position, *position + 1);
        match iteration {
            Iteration::Items(items, position) => Ok(items.get(take(position)).cloned()),
            Iteration::Live(container, position) => self.item_at(container, take(position)),
            Iteration::Count { left: 0, .. } | Iteration::Reversed(_, 0) | Iteration::Take(_, 0) => Ok(None),
            Iteration::Count { next, step, left } => {
                *left -= 1;
                let after = next.checked_add(*step).or((*left == 0).then_some(0)).ok_or(Why::Unmodelled)?;
                Ok(Some(Value::Int(std::mem::replace(next, after))))
            }
            Iteration::Reversed(list, left) => {
                *left -= 1;
                self.item_at(list, *left)
            }
            Iteration::Flatten(parts) => loop {
                let [outer, inner] = &mut **parts;
                if let Some(item) = self.advance(inner, at)? {
                    return Ok(Some(item));
                }
                let Some(next) = self.advance(outer, at)? else { return Ok(None) };
                *inner = self.iteration(&next, at)?;
            },
            Iteration::Shared(id) => {
                self.python.heap.note_change(*id);
                let Object::Iterator(mut shared) = self.python.heap.take_object(*id) else { return Err(Why::Host) };
                let item = self.advance(&mut shared, at)?;
                self.python.heap.set_object(*id, Object::Iterator(shared));
                Ok(item)
            }
            Iteration::Instance(iterator) => self.catching("StopIteration", at, |lowerer| {
                lowerer.call_special(iterator, "__next__", Vec::new(), at).ok_or(Why::Host)?
            }),
            Iteration::Zip { columns, is_strict } => self.zipped(columns, *is_strict, at),
            Iteration::Map(function, rows) => {
                let Some(row) = self.advance(rows, at)? else { return Ok(None) };
                let arguments = self.iterate(&row, at)?;
                Ok(Some(self.call_with(function, arguments, at).into()))
            }
            Iteration::Filter(test, items) => {
                while let Some(item) = self.advance(items, at)? {
                    let is_plain = matches!(test, Value::None);
                    let verdict = if is_plain { item.clone() } else { self.call_with(test, vec![item.clone()], at)? };
                    if self.truth(&verdict, at).ok_or(Why::Host)? {
                        return Ok(Some(item));
                    }
                }
                Ok(None)
            }
            Iteration::Take(items, left) => {
                *left -= 1;
                self.advance(items, at)
            }
            Iteration::Generator(generator) => self.resume(generator, at),
        }
    }

    fn item_at(&mut self, container: &Value, position: usize) -> Eval<Option<Value>> {
        let (view, dict) = match self.object(container) {
            Some(Object::List(items)) => return Ok(items.get(position).cloned()),
            Some(Object::Wrapper(view, dict)) => (view, dict),
            _ => (Wrapper::Keys, container.clone()),
        };
        let entries = self.entries(&dict).ok_or(Why::Host)?;
        Ok(entries.get_index(position).map(|(_, (key, value))| match view {
            Wrapper::Values => value.clone(),
            Wrapper::Items => Value::tuple([key.clone(), value.clone()]),
            _ => key.clone(),
        }))
    }

    fn zipped(&mut self, columns: &mut [Iteration], is_strict: bool, at: Place) -> Eval<Option<Value>> {
        let mut row = Vec::new();
        for column in columns.iter_mut() {
            match self.advance(column, at)? {
                Some(item) => row.push(item),
                None if is_strict => {}
                None => return Ok(None),
            }
        }
        match row.len() {
            0 => Ok(None),
            count if count < columns.len() => {
                Err(self.raise("ValueError", "the arguments of `zip` differ in length", at))
            }
            _ => Ok(Some(Value::tuple(row))),
        }
    }

    fn resume(&mut self, generator: &mut Generator, at: Place) -> Eval<Option<Value>> {
        let Some(frame) = generator.frame.take() else { return Ok(None) };
        let args = Args { call: at, callee: at, list: Default::default() };
        let (Flow::Yield(item), frame) = self.run_function(&generator.closure, frame, Vec::new(), &args)? else {
            return Ok(None);
        };
        generator.frame = frame;
        Ok(Some(item))
    }

    /// Whether a value is a generator with a line that starts with a keyword.
    pub(super) fn generator_has(&mut self, value: &Value, keyword: &str) -> bool {
        let Some(Object::Iterator(Iteration::Generator(generator))) = self.object(value) else { return false };
        python_lines(generator.closure.placed()).iter().any(|line| line.line().starts_with(keyword))
    }

    /// Takes an iterator as left before its end. A generator is then closed once nothing refers to it.
    pub(super) fn leave_unfinished(&mut self, iteration: &Iteration) {
        if let Iteration::Shared(id) = iteration
            && ["finally", "with"].iter().any(|keyword| self.generator_has(&Value::Ref(*id), keyword))
        {
            self.escape(&Value::Ref(*id));
        }
    }

    /// A statement whose value is a `yield` or a `yield from`.
    pub(super) fn run_yield<'s>(&mut self, source: &'s Source<'s>, expr: &'s Expr, targets: &'s [Expr]) -> Flow {
        let at = Place { source, span: expr.span };
        let result = match (&expr.kind, self.resumed()) {
            (ExprKind::Yield(item), None) => {
                let item = item.as_ref().map_or(Value::None, |item| self.eval_live(source, item).value);
                return self.suspend(Resume::Round, Flow::Yield(item));
            }
            (ExprKind::YieldFrom(items), resumed) => {
                let inner = match resumed {
                    Some(Resume::Loop(inner)) => Ok(inner),
                    _ => {
                        let items = self.eval_live(source, items).value;
                        self.iteration(&items, at)
                    }
                };
                match inner.and_then(|mut inner| Ok((self.advance(&mut inner, at)?, inner))) {
                    Ok((Some(item), inner)) => return self.suspend(Resume::Loop(inner), Flow::Yield(item)),
                    Ok((None, _)) => UNKNOWN,
                    Err(why) => Value::Unknown(self.abandon(why, at)),
                }
            }
            _ => Value::None,
        };
        targets.iter().for_each(|target| self.store_in(source, target, Arg::new(result.clone(), at)));
        Flow::Next
    }

    /// Passes a flow on. If it is a `yield`, notes how to get back.
    pub(super) fn suspend(&mut self, point: Resume, flow: Flow) -> Flow {
        if let (Flow::Yield(_), Some(frame)) = (&flow, &mut self.python.frame) {
            frame.resume.push(point);
        }
        flow
    }

    /// Where the statement that is being entered was, if a generator is on its way back in.
    pub(super) fn resumed(&mut self) -> Option<Resume> {
        self.python.frame.as_mut()?.resume.pop()
    }

    pub(super) fn resumed_position(&mut self) -> usize {
        if let Some(Resume::Position(position)) = self.resumed() { position } else { 0 }
    }

    pub(super) fn forget_yield(&mut self) {
        self.python.frame.iter_mut().for_each(|frame| frame.resume.clear());
    }
}
