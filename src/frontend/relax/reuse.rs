//! Reuses the statements of a long function whose text and inputs have not changed.
//!
//! A statement's result depends only on its text and on the values of the names that it reads, and a variable
//! matters only by its identity and type. So a statement that must be lowered again takes over the old variable of
//! the same name and type, and the change stops there.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use smol_str::SmolStr;

use crate::dialect::Evidence;
use crate::frontend::lowerer::{Lowerer, Mode};
use crate::frontend::unit::same_global;
use crate::frontend::value::Value;
use crate::ir::relax::{Binding, Expr};
use crate::ir::{LineId, Naming, PrimExpr, Type, Var, equal};
use crate::syntax::Placed;
use crate::text::TextRange;

/// What lowering one line read and did.
struct Record {
    line: LineId,
    reads: SmallVec<[(SmolStr, Value); 4]>,
    globals: Vec<(SmolStr, Option<Type>)>,
    /// With their ranges in the line.
    names: SmallVec<[(SmolStr, Value, TextRange); 1]>,
    bindings: SmallVec<[Binding; 1]>,
    vars: SmallVec<[Var; 1]>,
    result: Vec<Value>,
    evidence: Evidence,
}

#[derive(Default)]
pub struct Memo {
    /// By the hash of the line's text.
    records: FxHashMap<u64, Arc<Record>>,
    /// Every variable, in order of definition.
    vars: Vec<Var>,
}

struct Recording {
    /// How many names were bound before the line.
    first_name: usize,
    reads: SmallVec<[(SmolStr, Value); 4]>,
    bindings: SmallVec<[Binding; 1]>,
}

#[derive(Default)]
pub struct Reuse<'a> {
    previous: Option<&'a Memo>,
    /// The old variables by name, gathered once a line misses often enough to be worth it.
    by_name: Option<FxHashMap<&'a str, SmallVec<[&'a Var; 1]>>>,
    searches: usize,
    taken: FxHashSet<&'a Var>,
    recording: Option<Recording>,
    next: Memo,
}

impl<'a> Reuse<'a> {
    pub fn start_from(&mut self, previous: &'a Memo) {
        self.previous = Some(previous).filter(|previous| !previous.records.is_empty());
        self.taken.reserve(previous.vars.len());
        self.next.vars.reserve(previous.vars.len());
        self.next.records.reserve(previous.records.len());
    }

    pub fn finish(self) -> Memo {
        self.next
    }

    pub fn note_read(&mut self, name: &str, position: usize, value: &Value) {
        if let Some(recording) = &mut self.recording
            && (position < recording.first_name || position == 0)
            && !recording.reads.iter().rev().take(8).any(|(known, _)| known == name)
        {
            recording.reads.push((name.into(), value.clone()));
        }
    }

    pub fn note_binding(&mut self, binding: &Binding) {
        self.recording.iter_mut().for_each(|recording| recording.bindings.push(binding.clone()));
    }

    /// The current line depends on more than is recorded.
    pub fn forbid(&mut self) {
        self.recording = None;
    }

    fn recycle(&mut self, name: &str, ty: &Type, naming: Naming) -> Option<Var> {
        const LINEAR_SEARCHES: usize = 4;
        let previous = self.previous?;
        let fits = |var: &&'a Var| {
            var.name == name && var.naming == naming && !self.taken.contains(var) && equal::same(&var.ty, ty)
        };
        self.searches += 1;
        let found = match &self.by_name {
            None if self.searches > LINEAR_SEARCHES => {
                let mut by_name: FxHashMap<&str, SmallVec<[&Var; 1]>> = FxHashMap::default();
                previous
                    .vars
                    .iter()
                    .rev()
                    .filter(|var| !self.taken.contains(var))
                    .for_each(|var| by_name.entry(&var.name).or_default().push(var));
                self.by_name = Some(by_name);
                return self.recycle(name, ty, naming);
            }
            None => previous.vars.iter().find(fits),
            // A name that is rebound thousands of times is searched only near its first free use.
            Some(by_name) => by_name.get(name)?.iter().rev().take(8).copied().find(fits),
        }?;
        self.taken.insert(found);
        if let Some(same_name) = self.by_name.as_mut().and_then(|by_name| by_name.get_mut(name)) {
            while same_name.last().is_some_and(|var| self.taken.contains(var)) {
                same_name.pop();
            }
        }
        Some(found.clone())
    }
}

impl<'a> Lowerer<'a> {
    pub fn new_var(&mut self, name: SmolStr, ty: Type, naming: Naming) -> Var {
        if self.mode != Mode::Relax || !self.cx.remembers {
            return Var::new(name, ty, naming);
        }
        let var = self.relax.reuse.recycle(&name, &ty, naming).unwrap_or_else(|| Var::new(name, ty, naming));
        self.relax.reuse.next.vars.push(var.clone());
        var
    }

    /// Does again what a line did last time, if nothing that it read has changed. Returns its result.
    pub(super) fn replay(&mut self, placed: Placed) -> Option<&'a [Value]> {
        let record = self.relax.reuse.previous?.records.get(&placed.line().hash())?;
        let globals = self.cx.globals;
        let is_valid = self.cx.probe.is_none_or(|probe| !placed.line_range().contains(probe))
            && self.cx.watch.is_none_or(|watch| !watch.covers(placed))
            && record.reads.iter().all(|(name, seen)| match self.scopes.get(name) {
                Some((_, entry)) => entry.value.is(seen),
                None => self.lookup(name).is_some_and(|now| now.is(seen)),
            })
            && record
                .globals
                .iter()
                .all(|(name, seen)| same_global(seen.as_ref(), globals.and_then(|globals| globals.ty(name)).as_ref()))
            && !record.vars.iter().any(|var| self.relax.reuse.taken.contains(var));
        if !is_valid {
            return None;
        }
        self.enter_line(record.line, placed);
        self.globals.extend(record.globals.iter().cloned());
        self.evidence |= record.evidence;
        record.bindings.iter().for_each(|binding| self.relax.push(binding.clone()));
        for (name, value, range) in &record.names {
            self.scopes.bind(name.clone(), value.clone(), *range + placed.start());
        }
        let reuse = &mut self.relax.reuse;
        reuse.taken.extend(&record.vars);
        reuse.next.vars.extend(record.vars.iter().cloned());
        reuse.next.records.insert(placed.line().hash(), record.clone());
        Some(&record.result)
    }

    /// Lowers the current line, and remembers it if it made variables and had no other effect.
    pub(super) fn record(&mut self, placed: Placed, lower: impl FnOnce(&mut Self) -> Vec<Value>) -> Vec<Value> {
        if !self.cx.remembers || self.speculative > 0 {
            return lower(self);
        }
        let first_name = self.scopes.count();
        let (globals, vars) = (self.globals.len(), self.relax.reuse.next.vars.len());
        let effects = |lowerer: &Self| (lowerer.diagnostics.len(), lowerer.relax.declared_sizes.len());
        let (before, evidence) = (effects(self), std::mem::take(&mut self.evidence));
        self.relax.reuse.recording = Some(Recording { first_name, reads: SmallVec::new(), bindings: SmallVec::new() });
        let result = lower(self);
        if let (Some(Recording { reads, bindings, .. }), Some((line, _))) =
            (self.relax.reuse.recording.take(), self.line)
            && effects(self) == before
        {
            // A size that the host declares belongs to the whole function, not to the first line that reads it.
            let is_read = |var: &Var| {
                reads.iter().any(|(_, value)| matches!(value, Value::Prim(PrimExpr::Var(read)) | Value::Relax(Expr::Var(read)) if read == var))
            };
            let vars: SmallVec<[Var; 1]> = self.relax.reuse.next.vars[vars..]
                .iter()
                .filter(|var| var.naming != Naming::Generic || !is_read(var))
                .cloned()
                .collect();
            let names = self.scopes.since(first_name).filter(|entry| self.scopes.is_open(entry));
            let names =
                names.map(|entry| (entry.name.clone(), entry.value.clone(), entry.range - placed.start())).collect();
            if !vars.is_empty() {
                let globals = self.globals[globals..].to_vec();
                let record = Record {
                    line,
                    reads,
                    globals,
                    names,
                    bindings,
                    vars,
                    result: result.clone(),
                    evidence: self.evidence,
                };
                self.relax.reuse.next.records.insert(placed.line().hash(), Arc::new(record));
            }
        }
        self.evidence |= evidence;
        result
    }
}
