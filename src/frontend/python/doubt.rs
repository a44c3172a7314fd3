//! Code that Python may or may not run.
//!
//! Each way is run from the same state and then undone. One is kept, and whatever another leaves different becomes
//! unknown. A way that leaves by `return`, `break` or an exception is joined only where it arrives.

use super::heap::{Change, Mark};
use super::{Binding, Flow, Interrupt, Object, UNKNOWN};
use crate::frontend::args::Place;
use crate::frontend::lowerer::Lowerer;
use crate::frontend::value::Value;
use crate::ir::Why;

/// A way that has left the code that is running, with the heap as it left it.
pub struct Exit {
    pub flow: Flow,
    pub exception: Option<Value>,
    state: Mark,
}

impl Lowerer<'_> {
    /// Runs `count` pieces of code, of which Python runs one.
    pub fn alternatives(&mut self, count: usize, at: Place, mut run: impl FnMut(&mut Self, usize) -> Flow) -> Flow {
        if !self.python.follows_doubt {
            self.abandon(Why::Host, at);
            return Flow::Unwind;
        }
        let cause = self.python.cause.clone().unwrap_or_else(|| self.excerpt(at).into());
        let mut ways: Vec<(Exit, Vec<Change>)> = Vec::new();
        for index in 0..count {
            let start = self.python.heap.mark();
            self.python.doubt += 1;
            let flow = run(self, index);
            self.python.doubt -= 1;
            let exception = self.take_exception();
            if matches!(flow, Flow::Yield(_)) {
                self.abandon(Why::Host, at);
            }
            if self.spend(self.python.heap.writes_since(start)).is_err() {
                self.abandon(Why::Budget, at);
            }
            if self.python.interrupt.is_some() {
                return Flow::Unwind;
            }
            let flow = if exception.is_some() { Flow::Unwind } else { flow };
            let exit = Exit { flow, exception, state: self.python.heap.mark() };
            ways.push((exit, self.python.heap.undo(start)));
        }
        let rank = |exit: &Exit| match exit.flow {
            Flow::Next => 0,
            Flow::Continue => 1,
            Flow::Break => 2,
            Flow::Unwind => 4,
            _ => 3,
        };
        let kept = (0..ways.len()).min_by_key(|index| rank(&ways[*index].0)).unwrap_or(0);
        let (kept, changes) = ways.remove(kept);
        self.python.heap.redo(changes);
        self.python.cause = Some(cause);
        for (exit, _) in ways {
            match exit.flow {
                Flow::Next => self.rejoin(exit.state),
                _ => self.python.exits.push(exit),
            }
        }
        self.python.interrupt = kept.exception.map(Interrupt::Raised);
        kept.flow
    }

    /// Evaluates two expressions, of which Python evaluates one.
    pub fn either(&mut self, at: Place, mut eval: impl FnMut(&mut Self, bool) -> Value) -> Value {
        let mut values = Vec::new();
        self.alternatives(2, at, |lowerer, index| {
            let value = eval(lowerer, index == 0);
            if lowerer.python.interrupt.is_none() {
                values.push(value);
            }
            lowerer.next_or_unwind()
        });
        values.into_iter().reduce(|left, right| self.join(&left, &right)).unwrap_or(UNKNOWN)
    }

    /// Runs the body of a loop whose length is not known, until another round changes nothing.
    pub(super) fn repeat(&mut self, at: Place, mut round: impl FnMut(&mut Self) -> Flow) -> Flow {
        loop {
            let start = self.python.heap.mark();
            let exits = self.python.exits.len();
            let flow = self.alternatives(2, at, |lowerer, index| if index == 0 { Flow::Next } else { round(lowerer) });
            if !matches!(flow, Flow::Next) {
                return flow;
            }
            self.arrive(exits, |flow| matches!(flow, Flow::Continue | Flow::Break));
            let is_stable = |change: &Change| match change {
                Change::Object { new: Object::Unknown, old, .. } => matches!(old, Object::Unknown),
                Change::Object { old, new, .. } => old.is(new),
                Change::Name { old, new, .. } => Value::are_same(value_of(old), value_of(new)),
            };
            if self.python.heap.changes(start).iter().all(is_stable) {
                return Flow::Next;
            }
        }
    }

    /// Puts the way that is running aside as an exit.
    pub(super) fn leave(&mut self, flow: Flow) {
        let exit = Exit { flow, exception: self.take_exception(), state: self.python.heap.mark() };
        self.python.exits.push(exit);
    }

    /// Joins the exits from the `first` on that arrive here, and returns them.
    pub(super) fn arrive(&mut self, first: usize, arrives: impl Fn(&Flow) -> bool) -> Vec<Exit> {
        let first = first.min(self.python.exits.len());
        let arrived: Vec<Exit> = self.python.exits.extract_if(first.., |exit| arrives(&exit.flow)).collect();
        arrived.iter().for_each(|exit| self.rejoin(exit.state));
        arrived
    }

    /// Makes unknown whatever differs between now and another state that Python may be in here.
    fn rejoin(&mut self, other: Mark) {
        self.budget = self.budget.saturating_sub(self.python.heap.writes_since(other));
        for change in self.python.heap.changes(other) {
            match change {
                Change::Object { old, new, .. } if old.is(&new) => {}
                Change::Object { id, old, .. } => {
                    self.escape(&Value::Ref(id));
                    self.escape_all(&old.parts());
                }
                Change::Name { owner, name, old: Some(old), new: Some(new) } => {
                    if !old.value.is(&new.value) || old.is_volatile != new.is_volatile {
                        let value = self.join(&old.value, &new.value);
                        let is_volatile = old.is_volatile || new.is_volatile;
                        let cause = self.python.cause.clone();
                        self.python.heap.set_binding(
                            owner,
                            &name,
                            Some(Binding { value, cause, is_volatile, is_rebound: true }),
                        );
                    }
                }
                Change::Name { owner, name, old: Some(mut only), new: None }
                | Change::Name { owner, name, old: None, new: Some(mut only) } => {
                    // A variable that only one way binds is of use only after that way. But an attribute can be
                    // asked for, a global may hide a builtin, and a name in a class may hide a global.
                    let is_variable =
                        matches!(self.python.heap.object(owner), Object::Scope { .. } | Object::Module(_));
                    let is_in_class =
                        self.python.frame.as_ref().is_some_and(|own| own.scope == owner && own.enclosing != owner);
                    if !is_variable || is_in_class || super::builtin(&name).is_some() {
                        self.escape(&std::mem::replace(&mut only.value, UNKNOWN));
                    }
                    self.python.heap.set_binding(owner, &name, Some(only));
                }
                Change::Name { .. } => {}
            }
        }
    }

    /// What is known of a value that is one of two.
    pub(super) fn join(&mut self, left: &Value, right: &Value) -> Value {
        match (left, right) {
            _ if left.is(right) => left.clone(),
            (Value::Tuple(left), Value::Tuple(right)) if left.len() == right.len() => {
                Value::tuple(left.iter().zip(right.iter()).map(|(left, right)| self.join(left, right)))
            }
            // An import holds even if it is guarded: without it, the code that needs it does not run.
            (import @ (Value::Namespace(_) | Value::Path(_)), Value::None | Value::Unknown(_))
            | (Value::None | Value::Unknown(_), import @ (Value::Namespace(_) | Value::Path(_)))
                if is_script_import(import) =>
            {
                import.clone()
            }
            (import @ Value::Namespace(_), Value::Path(_)) | (Value::Path(_), import @ Value::Namespace(_)) => {
                import.clone()
            }
            _ => {
                self.escape(left);
                self.escape(right);
                UNKNOWN
            }
        }
    }

    /// Takes the code since a mark as stopped at any point: whatever it has written is unknown.
    pub(super) fn blur(&mut self, written: &[Change]) {
        for change in written {
            match change {
                Change::Object { id, old, .. } => {
                    self.escape(&Value::Ref(*id));
                    self.escape_all(&old.parts());
                }
                Change::Name { old: None, new: Some(new), .. } if new.value.is_import() => {}
                Change::Name { owner, name, old, new } => {
                    value_of(old).into_iter().chain(value_of(new)).for_each(|value| self.escape(value));
                    self.rebind(*owner, name, UNKNOWN);
                }
            }
        }
    }

    /// Runs `body` and undoes all that it does to the heap, however it ends.
    pub fn sandboxed(&mut self, body: impl FnOnce(&mut Self)) {
        let start = self.python.heap.mark();
        let interrupt = self.python.interrupt.take();
        let exits = std::mem::take(&mut self.python.exits);
        self.forget_yield();
        body(self);
        self.forget_yield();
        self.python.heap.undo(start);
        self.python.interrupt = interrupt;
        self.python.exits = exits;
    }
}

fn value_of(binding: &Option<Binding>) -> Option<&Value> {
    binding.as_ref().map(|binding| &binding.value)
}

fn is_script_import(value: &Value) -> bool {
    matches!(value, Value::Namespace(_))
        || matches!(value, Value::Path(path) if path == "tvm" || path.starts_with("tvm.script"))
}
