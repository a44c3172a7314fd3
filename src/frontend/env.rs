//! The names that host code binds, kept with their history, so that each definition sees them as they were.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::value::Value;
use crate::ir::Why;

/// A moment in the run of one scope.
#[derive(Clone, Copy, Debug, Default)]
pub struct Position {
    scope: usize,
    time: u32,
}

/// The time of a function that may be called at any moment of the scope.
const ANY_TIME: u32 = u32::MAX;

#[derive(Default)]
struct Scope {
    parent: Option<usize>,
    names: FxHashMap<SmolStr, SmallVec<[(u32, Value); 1]>>,
    /// The names that have held an assumed value.
    assumed: Vec<SmolStr>,
    time: u32,
    /// Code that was not followed may have bound any name, as `from x import *` does.
    is_open: bool,
}

pub struct Host {
    scopes: Vec<Scope>,
    /// Names that some function declares `global` or `nonlocal`, and so may change at any time.
    volatile: FxHashSet<SmolStr>,
    /// What a name means if nothing binds it: commented-out imports, or the usual aliases.
    implied: FxHashMap<SmolStr, Value>,
}

impl Default for Host {
    fn default() -> Host {
        Host { scopes: vec![Scope::default()], volatile: FxHashSet::default(), implied: FxHashMap::default() }
    }
}

impl Host {
    pub(super) fn add_scope(&mut self, parent: usize) -> usize {
        self.scopes.push(Scope { parent: Some(parent), ..Scope::default() });
        self.scopes.len() - 1
    }

    pub(super) fn bind(&mut self, scope: usize, name: &str, value: Value) {
        let scope = &mut self.scopes[scope];
        scope.time += 1;
        scope.assumed.extend(matches!(value, Value::Assumed(_)).then(|| name.into()));
        scope.names.entry(name.into()).or_default().push((scope.time, value));
    }

    pub(super) fn imply(&mut self, name: &str, value: Value) {
        self.implied.insert(name.into(), value);
    }

    pub(super) fn open(&mut self, scope: usize) {
        self.scopes[scope].is_open = true;
    }

    pub(super) fn mark_volatile(&mut self, name: &str) {
        self.volatile.insert(name.into());
    }

    pub(super) fn now(&self, scope: usize) -> Position {
        Position { scope, time: self.scopes[scope].time }
    }

    /// The names that the scope has bound since then.
    pub(super) fn bound_since(&self, since: Position) -> Vec<SmolStr> {
        let names = self.scopes[since.scope].names.iter();
        names
            .filter(|(_, history)| history.last().is_some_and(|(time, _)| *time > since.time))
            .map(|(name, _)| name.clone())
            .collect()
    }

    pub fn at(&self, position: Position) -> Env<'_> {
        Env { host: self, position, given: &[] }
    }
}

/// The host's names as one definition sees them.
#[derive(Clone, Copy)]
pub struct Env<'a> {
    host: &'a Host,
    position: Position,
    /// What some names, or [keys](Self::key), hold in one run of the code.
    pub given: &'a [(SmolStr, Value)],
}

impl<'a> Env<'a> {
    /// The scope and the moment in which a name got the value that it has here, if there is only one such moment.
    pub fn binding(self, name: &str) -> Option<(usize, u32)> {
        let (depth, scope) = self.scopes().enumerate().find(|(_, scope)| scope.names.contains_key(name))?;
        let earlier = scope.names[name].iter().filter(|(time, _)| depth > 0 || *time <= self.position.time);
        let times: Vec<u32> = earlier.map(|(time, _)| *time).collect();
        let is_settled = (depth == 0 || times.len() == 1) && !self.host.volatile.contains(name);
        Some((self.host.scopes.element_offset(scope)?, *times.last().filter(|_| is_settled)?))
    }

    fn scopes(self) -> impl Iterator<Item = &'a Scope> {
        let scopes = &self.host.scopes;
        std::iter::successors(scopes.get(self.position.scope), |scope| Some(&scopes[scope.parent?]))
    }

    pub(super) fn scope(self) -> usize {
        self.position.scope
    }

    /// Stands for a name as the functions defined in another scope see it.
    pub(super) fn key(name: &str, scope: usize) -> SmolStr {
        smol_str::format_smolstr!("{name}@{scope}")
    }

    /// Looks up a name or a [`key`](Self::key).
    pub(super) fn get_by_key(self, key: &str) -> Option<Value> {
        if let Some((_, value)) = self.given.iter().find(|(known, _)| known == key) {
            return Some(value.clone());
        }
        match key.split_once('@') {
            Some((name, scope)) => self.host.at(Position { scope: scope.parse().ok()?, time: ANY_TIME }).get(name),
            None => self.get(key),
        }
    }

    pub fn get(self, name: &str) -> Option<Value> {
        const UNKNOWN: Value = Value::Unknown(Why::Host);
        if self.host.volatile.contains(name) {
            return Some(UNKNOWN);
        }
        for (depth, scope) in self.scopes().enumerate() {
            let history = scope.names.get(name).map_or(&[][..], |history| history);
            let found = match history {
                _ if depth == 0 && self.position.time != ANY_TIME => history
                    [..history.partition_point(|(time, _)| *time <= self.position.time)]
                    .last()
                    .map(|(_, value)| value.clone()),
                // A function may be called at any moment of the scopes around it.
                [(_, first), rest @ ..] => {
                    Some(if rest.iter().all(|(_, value)| value.is(first)) { first.clone() } else { UNKNOWN })
                }
                [] => None,
            };
            if found.is_some() {
                return found;
            }
        }
        let is_open = self.scopes().any(|scope| scope.is_open);
        let builtin = || super::builtins::lookup(name);
        builtin().or_else(|| if is_open { Some(UNKNOWN) } else { self.host.implied.get(name).cloned() })
    }

    pub(super) fn assumed_names(self) -> impl Iterator<Item = &'a SmolStr> {
        self.scopes().flat_map(|scope| &scope.assumed)
    }

    /// Every name that the host binds around this position, at any time, in no particular order.
    pub fn names(self) -> impl Iterator<Item = &'a SmolStr> {
        self.scopes().flat_map(|scope| scope.names.keys()).chain(self.host.implied.keys())
    }
}
