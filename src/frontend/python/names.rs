//! Variables: which scope holds a name, and what binding it does.

use std::sync::Arc;

use smol_str::SmolStr;

use super::iteration::Resume;
use super::{Binding, Heap, Object, ObjectId, UNKNOWN, builtin};
use crate::frontend::args::{Arg, Place};
use crate::frontend::lowerer::Lowerer;
use crate::frontend::value::Value;
use crate::syntax::ast::{Expr, ExprKind};
use crate::syntax::{Holds, Placed, Source, Suite};

/// The name that marks a scope in which code that was not followed may have bound anything.
pub const ANY_NAME: &str = "*";

/// A running module, class body or function.
#[derive(Clone)]
pub struct Frame {
    pub scope: ObjectId,
    /// The scope that functions defined here see. It differs in a class.
    pub enclosing: ObjectId,
    /// The scope of the innermost comprehension that is running.
    pub comprehension: Option<ObjectId>,
    /// The names of the functions and classes around it, then its own.
    pub path: Arc<[SmolStr]>,
    /// The outline has started it, and wants every definition in it found, reachable or not.
    pub is_surveyed: bool,
    /// The names that it declares `global` or `nonlocal`, with the scopes that hold them.
    pub(super) declared: Vec<(SmolStr, ObjectId)>,
    /// Its first argument, for `super()`.
    pub(super) receiver: Option<Value>,
    /// The names that it annotates, which are the fields if it is a dataclass.
    pub(super) annotated: Vec<SmolStr>,
    /// The exception that it is handling.
    pub(super) handling: Option<Value>,
    /// The way back to the `yield` at which it stopped, outermost last.
    pub(super) resume: Vec<Resume>,
}

impl Frame {
    pub fn new(scope: ObjectId, path: Arc<[SmolStr]>) -> Frame {
        Frame {
            scope,
            enclosing: scope,
            comprehension: None,
            path,
            is_surveyed: false,
            declared: Vec::new(),
            receiver: None,
            annotated: Vec::new(),
            handling: None,
            resume: Vec::new(),
        }
    }

    pub fn surveyed(self) -> Frame {
        Frame { is_surveyed: true, ..self }
    }

    /// The scope that a function made now closes over.
    pub fn closure_scope(&self) -> ObjectId {
        self.comprehension.unwrap_or(self.enclosing)
    }

    fn declared(&self, name: &str) -> Option<ObjectId> {
        self.declared.iter().find(|(known, _)| known == name).map(|(_, scope)| *scope)
    }
}

impl Heap<'_> {
    pub fn parent_scope(&mut self, scope: ObjectId) -> Option<ObjectId> {
        if let Object::Scope { parent } = self.object(scope) { parent } else { None }
    }

    pub fn globals_of(&mut self, mut scope: ObjectId) -> ObjectId {
        while let Some(parent) = self.parent_scope(scope) {
            scope = parent;
        }
        scope
    }

    /// The innermost binding of a name from a scope outwards, with the scope that holds it.
    pub fn find_binding(&mut self, from: ObjectId, name: &str) -> Option<(ObjectId, Binding)> {
        let mut scope = from;
        loop {
            if let Some(binding) = self.binding(scope, name) {
                return Some((scope, binding));
            }
            scope = self.parent_scope(scope)?;
        }
    }

    /// What a name stands for in a scope, with an import not yet followed.
    pub fn lookup(&mut self, from: ObjectId, name: &str) -> Option<Value> {
        self.find_binding(from, name).map(|(_, binding)| binding.value).or_else(|| self.unbound(from, name))
    }

    fn unbound(&mut self, from: ObjectId, name: &str) -> Option<Value> {
        if let Some(builtin) = builtin(name) {
            return Some(builtin);
        }
        if self.find_binding(from, ANY_NAME).is_some() {
            return Some(UNKNOWN);
        }
        if self.globals_of(from) == ObjectId::MAIN { self.get(ObjectId::IMPLIED, name) } else { None }
    }
}

impl Lowerer<'_> {
    pub fn new_scope(&mut self, parent: Option<ObjectId>) -> ObjectId {
        self.python.heap.alloc(Object::Scope { parent })
    }

    /// The value of a name as code in a scope sees it.
    pub fn read_variable(&mut self, from: ObjectId, name: &str) -> Option<Value> {
        let Some((scope, binding)) = self.python.heap.find_binding(from, name) else {
            return self.python.heap.unbound(from, name);
        };
        let value = self.resolved(binding.value);
        if self.python.cause.is_none() && !matches!(value, Value::Path(_)) && value.has_unknown_part() {
            self.python.cause = binding.cause;
        }
        Some(if self.is_lowering() && self.python.heap.is_inherited(scope) {
            self.inherited(name, value)
        } else {
            value
        })
    }

    /// The value of a name in the running frame.
    pub fn read_local(&mut self, name: &str) -> Option<Value> {
        let frame = self.python.frame.as_ref()?;
        let scope = frame.declared(name).or(frame.comprehension).unwrap_or(frame.scope);
        self.read_variable(scope, name)
    }

    /// The scope in which the running frame binds a name.
    pub(super) fn holder(&self, name: &str) -> Option<ObjectId> {
        let frame = self.python.frame.as_ref()?;
        Some(frame.declared(name).unwrap_or(frame.scope))
    }

    pub fn set_local(&mut self, name: &str, value: Value) {
        if let Some(scope) = self.holder(name) {
            self.rebind(scope, name, value);
        }
    }

    /// Assigns to a variable or an attribute.
    pub fn rebind(&mut self, owner: ObjectId, name: &str, value: Value) {
        self.python.heap.note_change(owner);
        let old = self.python.heap.binding(owner, name);
        if old.as_ref().is_some_and(|old| old.is_volatile) {
            return self.escape(&value);
        }
        let binding = Binding {
            cause: self.python.cause.clone().filter(|_| value.has_unknown_part()),
            is_volatile: false,
            is_rebound: old.is_some_and(|old| old.is_rebound || !old.value.is(&value)),
            value,
        };
        self.python.heap.set_binding(owner, name, Some(binding));
    }

    /// A `global` holds in all of its function, even if it stands in a branch that is not taken.
    pub(super) fn declare_all_outer(&mut self, body: Suite) {
        let may_declare = |placed: &Placed| placed.stmt.holds.contains(Holds::GLOBAL);
        let opens_scope =
            |placed: &Placed| ["def", "class", "async"].iter().any(|word| placed.line().starts_with(word));
        for placed in body.filter(may_declare).filter(|placed| !opens_scope(placed)) {
            if placed.line().starts_with("global") {
                let source = placed.source();
                let names = source.words().skip(1).take_while(|word| *word != ";").filter(|word| *word != ",");
                names.for_each(|name| self.declare_outer(name, true));
            }
            self.declare_all_outer(placed.body());
        }
    }

    /// Carries out a `global` or `nonlocal` statement for one name.
    pub(super) fn declare_outer(&mut self, name: &str, is_global: bool) {
        let Some(own) = self.python.frame.as_ref().map(|frame| frame.scope) else { return };
        let parent = self.python.heap.parent_scope(own).unwrap_or(own);
        let holder = self.outer_holder(parent, name, is_global);
        if let Some(frame) = self.python.frame.as_mut().filter(|frame| frame.declared(name).is_none()) {
            frame.declared.push((name.into(), holder));
        }
    }

    /// The scope that `global name` or `nonlocal name` refers to, in a function that was defined in `scope`.
    pub(super) fn outer_holder(&mut self, scope: ObjectId, name: &str, is_global: bool) -> ObjectId {
        let heap = &mut self.python.heap;
        if is_global {
            heap.globals_of(scope)
        } else {
            heap.find_binding(scope, name).map_or(scope, |(holder, _)| holder)
        }
    }

    /// Carries out `target = value`.
    pub fn store_in<'s>(&mut self, source: &'s Source<'s>, target: &'s Expr, value: Arg<'s>) {
        self.destructure(source, target, value, &mut |lowerer, leaf, share| {
            lowerer.store_leaf(source, leaf, share.value)
        });
    }

    fn store_leaf<'s>(&mut self, source: &'s Source<'s>, target: &'s Expr, value: Value) {
        let at = Place { source, span: target.span };
        if self.python.interrupt.is_some() {
            return;
        }
        match &target.kind {
            ExprKind::Attribute(base) => {
                let base = self.eval_live(source, base).value;
                self.set_attribute(&base, source.token(target.span.last), value, at);
            }
            ExprKind::Subscript(base, index) => {
                let base = self.eval_live(source, base).value;
                let index = self.eval_live(source, index).value;
                self.set_item(&base, &index, Some(value), at);
            }
            _ => {
                self.note(at, &value);
                self.set_local(at.text(), value);
            }
        }
    }

    /// Carries out `del target`.
    pub(super) fn delete<'s>(&mut self, source: &'s Source<'s>, target: &'s Expr) {
        let at = Place { source, span: target.span };
        match &target.bare().kind {
            ExprKind::Tuple(targets) | ExprKind::List(targets) => {
                targets.iter().for_each(|target| self.delete(source, target));
            }
            ExprKind::Subscript(base, index) => {
                let base = self.eval_live(source, base).value;
                let index = self.eval_live(source, index).value;
                self.set_item(&base, &index, None, at);
            }
            ExprKind::Attribute(base) => {
                if let Value::Ref(owner) = self.eval_live(source, base).value {
                    self.unbind(owner, source.token(target.bare().span.last));
                }
            }
            _ => {
                let name = source.text(target.bare().span);
                if let Some(scope) = self.holder(name) {
                    self.unbind(scope, name);
                }
            }
        }
    }

    fn unbind(&mut self, owner: ObjectId, name: &str) {
        self.python.heap.note_change(owner);
        if self.python.heap.binding(owner, name).is_some_and(|old| !old.is_volatile) {
            self.python.heap.set_binding(owner, name, None);
        }
    }
}
