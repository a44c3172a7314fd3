//! The names bound inside a definition. Leaving a scope only marks it closed, so it costs nothing, and a name
//! used after its scope can be told from one that never existed.

use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use super::value::Value;
use crate::syntax::literal::identifier;
use crate::text::TextRange;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScopeKind {
    Plain,
    Dataflow,
}

pub struct Entry {
    pub name: SmolStr,
    pub value: Value,
    /// Where it is bound. Empty for a name captured from the host.
    pub range: TextRange,
    scope: u32,
    shadowed: Option<u32>,
}

#[derive(Default)]
pub struct Scopes {
    latest: FxHashMap<SmolStr, u32>,
    entries: Vec<Entry>,
    /// For every scope so far but the outermost: its kind, and whether it is open.
    scopes: Vec<(ScopeKind, bool)>,
    open: Vec<u32>,
}

impl Scopes {
    pub fn reserve(&mut self, names: usize) {
        self.latest.reserve(names);
        self.entries.reserve(names);
    }

    pub fn enter(&mut self, kind: ScopeKind) {
        self.scopes.push((kind, true));
        self.open.push(self.scopes.len() as u32);
    }

    pub fn leave(&mut self) {
        if let Some(scope) = self.open.pop() {
            self.scopes[scope as usize - 1].1 = false;
        }
    }

    pub fn is_open(&self, entry: &Entry) -> bool {
        entry.scope == 0 || self.scopes[entry.scope as usize - 1].1
    }

    /// Whether it is bound in the scope that is being filled.
    pub fn is_innermost(&self, entry: &Entry) -> bool {
        self.open.last() == Some(&entry.scope)
    }

    fn visible(&self, mut next: Option<u32>) -> Option<u32> {
        while let Some(entry) = next.map(|index| &self.entries[index as usize]).filter(|entry| !self.is_open(entry)) {
            next = entry.shadowed;
        }
        next
    }

    fn insert(&mut self, name: SmolStr, value: Value, range: TextRange, scope: u32) {
        let name = if name.is_ascii() { name } else { identifier(&name).into() };
        let previous = self.latest.insert(name.clone(), self.entries.len() as u32);
        self.entries.push(Entry { name, value, range, scope, shadowed: self.visible(previous) });
    }

    pub fn bind(&mut self, name: SmolStr, value: Value, range: TextRange) {
        self.insert(name, value, range, self.open.last().copied().unwrap_or(0));
    }

    /// Remembers a name of the host, for which no local one is visible.
    pub fn capture(&mut self, name: SmolStr, value: Value) {
        self.insert(name, value, TextRange::default(), 0);
    }

    /// The visible binding of a name, with its position among all bindings.
    pub fn get(&self, name: &str) -> Option<(usize, &Entry)> {
        let index = self.visible(self.latest.get(&*identifier(name)).copied())? as usize;
        Some((index, &self.entries[index]))
    }

    /// The visible binding of a name, unless it is the host's.
    pub fn local(&self, name: &str) -> Option<&Entry> {
        self.get(name).map(|(_, entry)| entry).filter(|entry| !entry.range.is_empty())
    }

    /// The last binding of a name whose scope has ended.
    pub fn ended(&self, name: &str) -> Option<(ScopeKind, &Entry)> {
        let entry =
            Some(&self.entries[*self.latest.get(&*identifier(name))? as usize]).filter(|entry| !self.is_open(entry))?;
        Some((self.scopes[entry.scope as usize - 1].0, entry))
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }

    /// The local bindings made since there were `count`, visible or not.
    pub fn since(&self, count: usize) -> impl Iterator<Item = &Entry> {
        self.entries[count..].iter().filter(|entry| !entry.range.is_empty())
    }

    pub fn visible_names(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().filter(|entry| self.is_open(entry)).map(|entry| entry.name.as_str())
    }
}
