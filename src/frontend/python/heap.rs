//! Objects and the names in them, with their history.
//!
//! A definition is lowered long after the code around it has run, and must see the heap as it was then. So a write
//! never destroys what an earlier moment can see. The same history lets a branch be undone.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::imports::{File, Resolver};
use super::{Excerpt, Object};
use crate::frontend::value::Value;
use crate::syntax::literal::identifier;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ObjectId(u32);

impl ObjectId {
    /// What a name of the analysed file means if nothing binds it: commented-out imports, or the usual aliases.
    pub const IMPLIED: ObjectId = ObjectId(0);
    /// The globals of the analysed file.
    pub const MAIN: ObjectId = ObjectId(1);
    /// The ids of an overlay start here, so that they do not depend on how many objects lie under it.
    const OVERLAY: u32 = 1 << 31;
}

pub type Time = u32;

/// A variable, or an attribute.
#[derive(Clone)]
pub struct Binding {
    pub value: Value,
    /// Why the value is not known.
    pub cause: Option<Arc<Excerpt>>,
    /// Code that is not followed may assign to it at any time.
    pub is_volatile: bool,
    /// It has held another value before.
    pub is_rebound: bool,
}

impl From<Value> for Binding {
    fn from(value: Value) -> Binding {
        Binding { value, cause: None, is_volatile: false, is_rebound: false }
    }
}

struct History<T>(SmallVec<[(Time, T); 1]>);

impl<T> Default for History<T> {
    fn default() -> Self {
        History(SmallVec::new())
    }
}

impl<T> History<T> {
    fn at(&self, time: Time) -> Option<&(Time, T)> {
        self.0[..self.0.partition_point(|(written, _)| *written <= time)].last()
    }

    fn goes_past(&self, time: Time) -> bool {
        self.0.last().is_some_and(|(written, _)| *written > time)
    }

    /// Says whether this is the first write at that time.
    fn write(&mut self, time: Time, value: T) -> bool {
        let is_first = self.0.last().is_none_or(|(last, _)| *last != time);
        if !is_first {
            self.0.pop();
        }
        self.0.push((time, value));
        is_first
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Slot {
    Object(ObjectId),
    Name(ObjectId, SmolStr),
}

/// A slot that was written, with what it held before and after.
#[derive(Clone)]
pub enum Change {
    Object { id: ObjectId, old: Object, new: Object },
    Name { owner: ObjectId, name: SmolStr, old: Option<Binding>, new: Option<Binding> },
}

/// An imported module.
#[derive(Clone)]
pub struct Module {
    pub globals: ObjectId,
    /// Its globals as they were when it had run, which is what `from` imports give.
    pub exports: ObjectId,
    /// What was allocated while it ran.
    objects: Range<u32>,
    loaded: Time,
}

type Names = IndexMap<SmolStr, History<Option<Binding>>, FxBuildHasher>;

#[derive(Default)]
pub struct Store {
    objects: FxHashMap<ObjectId, History<Object>>,
    names: FxHashMap<ObjectId, Names>,
    modules: FxHashMap<PathBuf, Module>,
    /// Each slot, once for each time at which it was written.
    journal: Vec<Slot>,
    time: Time,
    next_id: u32,
}

impl Store {
    /// A store with the empty globals of a file.
    pub fn of(file: Arc<File>) -> Store {
        let mut heap = Heap::new(Store::default());
        heap.alloc(Object::Scope { parent: None });
        heap.alloc(Object::Module(file));
        heap.own
    }

    pub fn object(&self, id: ObjectId, time: Time) -> Option<&Object> {
        Some(&self.objects.get(&id)?.at(time)?.1)
    }

    /// A binding, with the time at which it was made. The inner `None` is a name that was deleted.
    fn entry(&self, owner: ObjectId, name: &str, time: Time) -> Option<&(Time, Option<Binding>)> {
        self.names.get(&owner)?.get(name)?.at(time)
    }

    pub fn binding(&self, owner: ObjectId, name: &str, time: Time) -> Option<(Time, &Binding)> {
        let (written, binding) = self.entry(owner, &identifier(name), time)?;
        Some((*written, binding.as_ref()?))
    }

    /// In the order in which they were first bound.
    pub fn names(&self, owner: ObjectId, time: Time) -> impl Iterator<Item = &SmolStr> {
        let all = self.names.get(&owner).into_iter().flatten();
        all.filter(move |(_, history)| matches!(history.at(time), Some((_, Some(_))))).map(|(name, _)| name)
    }

    /// Whether a name, or anything that it holds, is written after a moment.
    pub fn is_written_after(&self, owner: ObjectId, name: &str, value: Value, time: Time) -> bool {
        let own = self.names.get(&owner).and_then(|names| names.get(&*identifier(name)));
        let mut is_written = own.is_some_and(|history| history.goes_past(time));
        let mut seen = FxHashSet::default();
        let mut pending = vec![value];
        while let Some(value) = pending.pop().filter(|_| !is_written) {
            pending.extend(value.as_items().into_iter().flatten().cloned());
            let Value::Ref(id) = value else { continue };
            let Some(object) = self.objects.get(&id).filter(|_| seen.insert(id)) else { continue };
            is_written |= object.goes_past(time);
            pending.extend(object.at(time).into_iter().flat_map(|(_, object)| object.parts()));
            for member in self.names.get(&id).into_iter().flat_map(Names::values) {
                is_written |= member.goes_past(time);
                pending.extend(member.at(time).and_then(|(_, binding)| Some(binding.as_ref()?.value.clone())));
            }
        }
        is_written
    }

    fn module(&self, path: &Path, time: Time) -> Option<&Module> {
        self.modules.get(path).filter(|module| module.loaded <= time)
    }
}

/// Something that an overlay took from outside itself. While all give the same answers, its run would be the same.
#[derive(Clone)]
pub enum Read {
    Object(ObjectId, Object),
    Name(ObjectId, SmolStr, Option<Value>),
    Names(ObjectId, Vec<SmolStr>),
    Module(PathBuf, Option<[ObjectId; 2]>),
    /// An importer, a module's name, and the hash of the file that was found.
    Source(Arc<File>, SmolStr, Option<u64>),
    /// The result holds ranges outside its own text, which any edit may move.
    Position,
}

impl Read {
    pub fn holds(&self, store: &Store, time: Time, resolver: Option<&dyn Resolver>) -> bool {
        match self {
            Read::Object(id, seen) => store.object(*id, time).is_some_and(|now| now.is(seen)),
            Read::Name(owner, name, seen) => {
                Value::are_same(store.binding(*owner, name, time).map(|(_, now)| &now.value), seen.as_ref())
            }
            Read::Names(owner, seen) => store.names(*owner, time).eq(seen),
            Read::Module(path, seen) => store.module(path, time).map(|now| [now.globals, now.exports]) == *seen,
            Read::Source(importer, module, seen) => {
                resolver.and_then(|resolver| resolver.find(importer, module)).map(|file| file.hash) == *seen
            }
            Read::Position => false,
        }
    }
}

/// A moment that the heap can be compared with, or taken back to.
#[derive(Clone, Copy)]
pub struct Mark {
    time: Time,
    journal: usize,
    next_id: u32,
}

/// A store that is being written. As an overlay, it starts from one moment of another store and leaves that alone.
pub struct Heap<'a> {
    pub own: Store,
    base: Option<(&'a Store, Time)>,
    pub reads: Vec<Read>,
    already_read: FxHashSet<Slot>,
    /// Followed code has changed something of the store underneath.
    pub changes_base: bool,
}

impl<'a> Heap<'a> {
    pub fn new(own: Store) -> Heap<'a> {
        Heap { own, base: None, reads: Vec::new(), already_read: FxHashSet::default(), changes_base: false }
    }

    pub fn over(base: &'a Store, time: Time) -> Heap<'a> {
        Heap { base: Some((base, time)), ..Heap::new(Store { next_id: ObjectId::OVERLAY, ..Store::default() }) }
    }

    pub fn is_overlay(&self) -> bool {
        self.base.is_some()
    }

    fn base_of(&self, id: ObjectId) -> Option<(&'a Store, Time)> {
        self.base.filter(|_| id.0 < ObjectId::OVERLAY)
    }

    /// Whether an object was made before the overlay, or by a module that it imported.
    pub fn is_inherited(&self, id: ObjectId) -> bool {
        self.base_of(id).is_some() || self.own.modules.values().any(|module| module.objects.contains(&id.0))
    }

    /// Notes that followed code is about to change an object.
    pub fn note_change(&mut self, id: ObjectId) {
        self.changes_base |= self.base_of(id).is_some();
    }

    pub fn alloc(&mut self, object: Object) -> ObjectId {
        let id = ObjectId(self.own.next_id);
        self.own.next_id += 1;
        self.own.objects.entry(id).or_default().write(self.own.time, object);
        id
    }

    pub fn object(&mut self, id: ObjectId) -> Object {
        self.object_at(id, Time::MAX)
    }

    fn object_at(&mut self, id: ObjectId, time: Time) -> Object {
        if let Some(own) = self.own.object(id, time) {
            return own.clone();
        }
        let found =
            self.base_of(id).and_then(|(base, time)| base.object(id, time)).map_or(Object::Unknown, Object::clone);
        if self.already_read.insert(Slot::Object(id)) {
            self.reads.push(Read::Object(id, found.clone()));
        }
        found
    }

    pub fn set_object(&mut self, id: ObjectId, object: Object) {
        if self.own.objects.entry(id).or_default().write(self.own.time, object) {
            self.own.journal.push(Slot::Object(id));
        }
    }

    /// Takes an object out to be changed and set again. Unless an earlier moment shares it, that copies nothing.
    pub fn take_object(&mut self, id: ObjectId) -> Object {
        let object = self.object(id);
        self.set_object(id, Object::Unknown);
        object
    }

    pub fn binding(&mut self, owner: ObjectId, name: &str) -> Option<Binding> {
        self.binding_at(owner, &identifier(name), Time::MAX)
    }

    fn binding_at(&mut self, owner: ObjectId, name: &str, time: Time) -> Option<Binding> {
        if let Some((_, own)) = self.own.entry(owner, name, time) {
            return own.clone();
        }
        let (base, time) = self.base_of(owner)?;
        let found = base.binding(owner, name, time).map(|(_, binding)| binding.clone());
        if self.already_read.insert(Slot::Name(owner, name.into())) {
            self.reads.push(Read::Name(owner, name.into(), found.as_ref().map(|binding| binding.value.clone())));
        }
        found
    }

    pub fn get(&mut self, owner: ObjectId, name: &str) -> Option<Value> {
        self.binding(owner, name).map(|binding| binding.value)
    }

    /// `None` deletes the name.
    pub fn set_binding(&mut self, owner: ObjectId, name: &str, binding: Option<Binding>) {
        let name = SmolStr::from(identifier(name));
        let history = self.own.names.entry(owner).or_default().entry(name.clone()).or_default();
        if history.write(self.own.time, binding) {
            self.own.journal.push(Slot::Name(owner, name));
        }
    }

    pub fn set(&mut self, owner: ObjectId, name: &str, value: Value) {
        self.set_binding(owner, name, Some(value.into()));
    }

    /// The names in an object, with their values.
    pub fn members(&mut self, owner: ObjectId) -> Vec<(SmolStr, Value)> {
        let mut names = Vec::new();
        if let Some((base, time)) = self.base_of(owner) {
            names.extend(base.names(owner, time).cloned());
            self.reads.push(Read::Names(owner, names.clone()));
        }
        let inherited = names.len();
        for name in self.own.names(owner, Time::MAX) {
            if !names[..inherited].contains(name) {
                names.push(name.clone());
            }
        }
        names.into_iter().filter_map(|name| self.get(owner, &name).map(|value| (name, value))).collect()
    }

    /// The values in an object, its attributes among them.
    pub fn contents(&mut self, id: ObjectId) -> Vec<Value> {
        let mut parts = self.object(id).parts();
        parts.extend(self.members(id).into_iter().map(|(_, member)| member));
        parts
    }

    /// The present moment. What is written from now on does not change it.
    pub fn moment(&mut self) -> Time {
        self.own.time += 1;
        self.own.time - 1
    }

    pub fn mark(&mut self) -> Mark {
        Mark { time: self.moment(), journal: self.own.journal.len(), next_id: self.own.next_id }
    }

    /// The time from which changes of an object count. A module runs once, whichever branch first imports it, so
    /// what it has made counts as older than any mark.
    fn baseline(&self, id: ObjectId, mark: Mark) -> Option<Time> {
        if id.0 < mark.next_id {
            return Some(mark.time);
        }
        self.own.modules.values().filter(|module| module.objects.contains(&id.0)).map(|module| module.loaded).max()
    }

    /// What has been written since a mark, in the objects that existed then.
    pub fn changes(&mut self, mark: Mark) -> Vec<Change> {
        let mut seen = FxHashSet::default();
        let slots: Vec<Slot> =
            self.own.journal[mark.journal..].iter().filter(|slot| seen.insert(*slot)).cloned().collect();
        let change = |slot: Slot| match slot {
            Slot::Object(id) => {
                let old = self.object_at(id, self.baseline(id, mark)?);
                Some(Change::Object { id, old, new: self.object(id) })
            }
            Slot::Name(owner, name) => {
                let since = self.baseline(owner, mark)?;
                self.own.entry(owner, &name, Time::MAX).filter(|(written, _)| *written > since)?;
                let old = self.binding_at(owner, &name, since);
                Some(Change::Name { owner, old, new: self.binding(owner, &name), name })
            }
        };
        slots.into_iter().filter_map(change).collect()
    }

    /// How many writes there have been since a mark.
    pub fn writes_since(&self, mark: Mark) -> usize {
        self.own.journal.len() - mark.journal
    }

    /// Takes the heap back to a mark, and returns what that undoes.
    pub fn undo(&mut self, mark: Mark) -> Vec<Change> {
        let changes = self.changes(mark);
        for change in changes.iter().cloned() {
            match change {
                Change::Object { id, old, .. } => self.set_object(id, old),
                Change::Name { owner, name, old, .. } => self.set_binding(owner, &name, old),
            }
        }
        changes
    }

    pub fn redo(&mut self, changes: Vec<Change>) {
        for change in changes {
            match change {
                Change::Object { id, new, .. } => self.set_object(id, new),
                Change::Name { owner, name, new, .. } => self.set_binding(owner, &name, new),
            }
        }
    }

    pub fn module(&mut self, path: &Path) -> Option<Module> {
        if let Some(own) = self.own.modules.get(path) {
            return Some(own.clone());
        }
        let (base, time) = self.base?;
        let found = base.module(path, time).cloned();
        self.reads.push(Read::Module(path.into(), found.as_ref().map(|module| [module.globals, module.exports])));
        found
    }

    /// Registers a module that is about to run. An import cycle sees its globals as far as they have got.
    pub fn begin_module(&mut self, file: &Arc<File>) -> ObjectId {
        let globals = self.alloc(Object::Module(file.clone()));
        let module = Module { globals, exports: globals, objects: globals.0..globals.0, loaded: self.own.time };
        self.own.modules.insert(file.path.clone(), module);
        globals
    }

    pub fn finish_module(&mut self, file: &File, globals: ObjectId) -> Module {
        let exports = self.alloc(Object::Scope { parent: None });
        for (name, _) in self.members(globals) {
            let binding = self.binding(globals, &name);
            self.set_binding(exports, &name, binding);
        }
        let module = Module { globals, exports, objects: globals.0..self.own.next_id, loaded: self.moment() };
        self.own.modules.insert(file.path.clone(), module.clone());
        module
    }
}
