//! The host's names as a definition sees them: one scope, at one moment.

use std::sync::{Arc, LazyLock};

use smol_str::SmolStr;

use super::lowerer::{Context, Lowerer, Mode};
use super::python::{Binding, Excerpt, File, Heap, ObjectId, Read, Resolver, Store, Time};
use super::value::Value;
use crate::dialect::Dialect;

#[derive(Clone, Copy, Debug)]
pub struct Position {
    pub(super) scope: ObjectId,
    pub(super) time: Time,
    pub(super) varies: Varies,
}

/// Which names may hold other values the next time that Python gets here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Varies {
    Nothing,
    /// It is in a call, which may be given other arguments.
    Locals,
    /// It is in a loop.
    Everything,
}

/// What is left of a run of a file's Python.
pub struct Host {
    pub(super) store: Store,
    pub(super) file: Arc<File>,
    pub(super) resolver: Option<Arc<dyn Resolver>>,
}

impl Host {
    pub(super) fn new(file: Arc<File>, resolver: Option<Arc<dyn Resolver>>) -> Host {
        Host { store: Store::of(file.clone()), file, resolver }
    }

    /// The file's globals at a moment.
    pub(super) fn globals(&self, time: Time) -> Env<'_> {
        let position = Position { scope: ObjectId::MAIN, time, varies: Varies::Nothing };
        Env { store: &self.store, resolver: self.resolver.as_deref(), file: &self.file, position }
    }
}

#[derive(Clone, Copy)]
pub struct Env<'a> {
    pub(super) store: &'a Store,
    pub(super) resolver: Option<&'a dyn Resolver>,
    /// The file of the definition.
    pub(super) file: &'a Arc<File>,
    pub(super) position: Position,
}

impl<'a> Env<'a> {
    /// Python's builtins, and nothing else.
    pub fn empty() -> Env<'static> {
        static EMPTY: LazyLock<Host> = LazyLock::new(|| Host::new(Arc::default(), None));
        EMPTY.globals(0)
    }

    pub(super) fn heap(self) -> Heap<'a> {
        Heap::over(self.store, self.position.time)
    }

    /// What a name is bound to, with an import not yet followed.
    pub(super) fn bound(self, name: &str) -> Option<Value> {
        self.heap().lookup(self.position.scope, name)
    }

    pub fn get(self, name: &str) -> Option<Value> {
        self.bound(name).map(|value| match value {
            Value::Import(_) => Lowerer::new(Context::new(self, Dialect::default()), Mode::Host).resolved(value),
            other => other,
        })
    }

    fn find(self, name: &str) -> Option<(ObjectId, Binding)> {
        self.heap().find_binding(self.position.scope, name)
    }

    /// The scope and the moment in which a name got the value that it has here, unless it may change at any time.
    pub fn identity(self, name: &str) -> Option<(ObjectId, Time)> {
        let (scope, _) = self.find(name).filter(|(_, binding)| !binding.is_volatile)?;
        Some((scope, self.store.binding(scope, name, self.position.time)?.0))
    }

    /// The code that has kept a name's value from being known.
    pub fn cause(self, name: &str) -> Option<Arc<Excerpt>> {
        self.find(name)?.1.cause
    }

    /// Whether a name may hold another value the next time that the definition is made.
    pub(super) fn varies(self, name: &str) -> bool {
        match self.position.varies {
            Varies::Nothing => false,
            Varies::Locals => self.find(name).is_some_and(|(scope, _)| self.heap().parent_scope(scope).is_some()),
            Varies::Everything => true,
        }
    }

    /// Whether a name, or an object that it holds, changes at any time after a moment.
    pub(super) fn changes_after(self, name: &str, time: Time) -> bool {
        let Some(((scope, binding), value)) = self.find(name).zip(self.get(name)) else { return false };
        binding.is_volatile || self.store.is_written_after(scope, name, value, time)
    }

    pub fn still_gives(self, name: &str, seen: Option<&Value>) -> bool {
        Value::are_same(self.bound(name).as_ref(), seen)
    }

    pub(super) fn still_holds(self, read: &Read) -> bool {
        read.holds(self.store, self.position.time, self.resolver)
    }

    /// Every name that the host has bound here, in no particular order.
    pub fn names(self) -> impl Iterator<Item = &'a SmolStr> {
        let scopes = std::iter::successors(Some(self.position.scope), move |scope| self.heap().parent_scope(*scope));
        scopes.chain([ObjectId::IMPLIED]).flat_map(move |scope| self.store.names(scope, self.position.time))
    }
}
