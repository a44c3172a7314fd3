//! Python functions as values: lambdas, helpers and macros, and what a call to any of them sets up.

use std::sync::{Arc, OnceLock};

use smol_str::SmolStr;

use super::args::{Args, Place};
use super::lowerer::{Lowerer, Mode};
use super::python::{Called, File, Formal, ObjectId, Passing, UNKNOWN};
use super::value::{Eval, Value};
use crate::ir::{Origin, Why};
use crate::syntax::ast::{Expr, Header, Parameter, Span};
use crate::syntax::{Placed, Source, Stmt, Tree};
use crate::text::{TextRange, TextSize, find_word};

/// How deeply calls may nest.
const DEPTH: usize = 200;

/// What one line of a called function takes from the budget.
pub const LINE_COST: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callable {
    /// Ordinary Python.
    Helper,
    /// Its statements are TVMScript of this kind. Unless it is hygienic, it sees the names of its caller.
    Macro { mode: Mode, hygienic: bool },
}

pub struct Closure {
    code: Stmt,
    lead_start: TextSize,
    pub file: Arc<File>,
    pub kind: Callable,
    /// The names of the functions and classes around it, then its own.
    pub path: Arc<[SmolStr]>,
    /// The scope in which its other names are looked up, unless the text of a definition has made it.
    pub scope: Option<ObjectId>,
    /// The names that it mentions of the definition that made it, each with whether that definition bound it.
    pub seen: Vec<(SmolStr, Value, bool)>,
    /// Of the parameters that have one.
    pub defaults: Vec<Value>,
    /// Made by the text of a definition or macro.
    is_nested: bool,
    is_generator: OnceLock<bool>,
}

/// The outermost call that a definition is making. It stands for everything inside it, in origins and in reports.
#[derive(Clone)]
pub struct Expansion {
    pub range: TextRange,
    pub origin: Origin,
    pub callee: SmolStr,
    /// How often the innermost macro has been expanded before. Absent if only helpers have been entered.
    pub repetition: Option<usize>,
}

impl Closure {
    /// Whether both do the same, wherever their text stands.
    pub fn is(&self, other: &Closure) -> bool {
        let outward = |closure: &Closure| (closure.code.hash, closure.kind, closure.scope, closure.seen.len());
        outward(self) == outward(other)
            && Value::are_all_same(&self.defaults, &other.defaults)
            && self.seen.iter().zip(&other.seen).all(|(left, right)| left.0 == right.0 && left.1.is(&right.1))
    }

    pub fn placed(&self) -> Placed<'_> {
        Placed { stmt: &self.code, lead_start: self.lead_start }
    }

    pub fn formals(&self) -> Eval<Vec<Formal>> {
        let mut formals: Vec<Formal> = Vec::new();
        let mut defaults = self.defaults.iter();
        let mut plain = Passing::Either;
        for (source, parameter) in parameters(self.placed())? {
            let passing = [plain, Passing::Rest, Passing::Keywords][usize::from(parameter.stars.min(2))];
            match parameter.name {
                None if source.token(0) == "/" => {
                    formals.iter_mut().for_each(|earlier| earlier.passing = Passing::Positional)
                }
                None => plain = Passing::Keyword,
                Some(name) => {
                    let default = parameter.default.as_ref().and_then(|_| defaults.next().cloned());
                    formals.push(Formal { name: source.token(name).into(), passing, default });
                }
            }
            if passing == Passing::Rest {
                plain = Passing::Keyword;
            }
        }
        Ok(formals)
    }

    /// The names of its parameters, if each takes one value.
    pub fn parameter_names(&self) -> Eval<Vec<SmolStr>> {
        let name =
            |formal: Formal| (!matches!(formal.passing, Passing::Rest | Passing::Keywords)).then_some(formal.name);
        self.formals()?.into_iter().map(name).collect::<Option<_>>().ok_or(Why::Unmodelled)
    }

    pub fn is_generator(&self) -> bool {
        fn yields(placed: Placed) -> bool {
            let is_here = find_word(placed.line().text(), "yield").next().is_some()
                && placed.source().words().any(|word| word == "yield");
            is_here || placed.body().any(|inner| !inner.line().starts_with("def") && yields(inner))
        }
        *self.is_generator.get_or_init(|| yields(self.placed()))
    }
}

pub fn parameters<'t>(def: Placed<'t>) -> Eval<Vec<(Source<'t>, &'t Parameter)>> {
    let Ok(Some(Header::Def(header))) = def.line().syntax().map(|syntax| &syntax.header) else {
        return Err(Why::Unmodelled);
    };
    let source = def.source();
    header.parameters.iter().map(|piece| Ok((source.piece(piece), piece.syntax.as_deref().ok_or(Why::Host)?))).collect()
}

/// Calls `each` on every name in a statement and in the lines under it.
fn for_each_name(placed: Placed, mut each: impl FnMut(&str)) {
    placed.alone().for_each_nested(&mut |line| {
        let source = line.source();
        source.names(source.span()).for_each(|(_, name)| each(name));
    });
}

impl Lowerer<'_> {
    /// A lambda, as the `def` of the same meaning.
    pub fn close_lambda(&mut self, at: Place, body: &Expr) -> Eval<Value> {
        let head = at.to(Span { first: at.span.first, last: body.span.first - 1 }).text();
        let parameters = head.strip_prefix("lambda").and_then(|rest| rest.strip_suffix(':')).ok_or(Why::Unmodelled)?;
        self.close_copy(&format!("def _({parameters}): return ({})\n", at.to(body.span).text()))
    }

    /// The function that some text defines, which is in no file.
    pub fn close_copy(&mut self, text: &str) -> Eval<Value> {
        self.spend(text.len())?;
        let tree = Tree::parse(text);
        let file = std::mem::replace(&mut self.python.file, File::copy());
        let function = tree.top().next().map(|def| self.close(def, Callable::Helper, ["<lambda>".into()].into()));
        self.python.file = file;
        function.unwrap_or(Err(Why::Unmodelled))
    }

    /// A function that the running code defines.
    pub fn close(&mut self, def: Placed, kind: Callable, path: Arc<[SmolStr]>) -> Eval<Value> {
        self.relax.reuse.forbid();
        let mut defaults = Vec::new();
        // Most functions of a module are never called, and need not be parsed.
        if def.line().text().contains('=') {
            for (source, parameter) in parameters(def)? {
                let default = parameter.default.as_ref().map(|default| self.eval_live(&source, default).value);
                defaults.extend(default.map(|default| self.adopted(default)));
            }
        }
        let (scope, seen) = match self.python.frame.as_ref().map(|frame| frame.closure_scope()) {
            Some(scope) if kind == Callable::Helper => (Some(scope), Vec::new()),
            Some(scope) => (Some(self.snapshot_for(def, scope)), Vec::new()),
            None => (self.home, self.names_seen_by(def)),
        };
        Ok(Value::Closure(Arc::new(Closure {
            code: def.stmt.clone(),
            lead_start: def.lead_start,
            file: self.python.file.clone(),
            kind,
            path,
            scope,
            seen,
            defaults,
            is_nested: !self.in_python(),
            is_generator: OnceLock::new(),
        })))
    }

    /// TVM gives a macro the values that its names have where it is defined.
    fn snapshot_for(&mut self, def: Placed, outer: ObjectId) -> ObjectId {
        let scope = self.new_scope(Some(outer));
        for_each_name(def, |name| {
            if let Some((holder, binding)) = self.python.heap.find_binding(scope, name)
                && holder != scope
            {
                self.python.heap.set_binding(scope, name, Some(binding));
            }
        });
        scope
    }

    fn names_seen_by(&mut self, def: Placed) -> Vec<(SmolStr, Value, bool)> {
        let mut seen: Vec<(SmolStr, Value, bool)> = Vec::new();
        for_each_name(def, |name| {
            if !seen.iter().any(|(known, ..)| known == name)
                && let Some(value) = self.lookup(name)
            {
                seen.push((name.into(), value, self.scopes.local(name).is_some()));
            }
        });
        seen
    }

    /// The names that a nested function takes from the definition around it, with those bound since it was made.
    pub fn enclosing_names(&mut self, closure: &Closure) -> Vec<(SmolStr, Value, bool)> {
        let mut names = closure.seen.clone();
        if closure.is_nested {
            for_each_name(closure.placed(), |name| match self.scopes.local(name) {
                _ if names.iter().any(|(known, ..)| known == name) => {}
                Some(entry) => names.push((name.into(), entry.value.clone(), true)),
                // Inside another call, the names of the function around it are out of sight.
                None if self.expansion.is_some() => names.push((name.into(), UNKNOWN, false)),
                None => {}
            });
        }
        names
    }

    /// The scope around the variables of a call to a helper.
    pub fn closed_scope(&mut self, closure: &Closure) -> Option<ObjectId> {
        if !closure.is_nested {
            return closure.scope;
        }
        let scope = self.new_scope(closure.scope);
        self.enclosing_names(closure)
            .into_iter()
            .for_each(|(name, value, _)| self.python.heap.set(scope, &name, value));
        Some(scope)
    }

    /// Runs `body` as the code of a function that has been called.
    pub fn within_call<T>(
        &mut self,
        closure: &Arc<Closure>,
        args: &Args,
        arguments: Vec<(SmolStr, Value)>,
        body: impl FnOnce(&mut Self) -> Eval<T>,
    ) -> Eval<T> {
        self.relax.reuse.forbid();
        self.spend(LINE_COST)?;
        if self.python.calls.len() >= DEPTH {
            // Recursion that has not ended by now would take whatever is left, one branch after another.
            self.budget = 0;
            return Err(Why::Budget);
        }
        let outer = self.expansion.clone();
        if outer.is_none() && self.is_lowering() {
            let callee = args.callee.text().into();
            self.expansion =
                Some(Expansion { range: args.call.range(), origin: self.origin(args.call), callee, repetition: None });
        }
        let file = std::mem::replace(&mut self.python.file, closure.file.clone());
        let is_literal =
            self.python.catching == 0 && args.list.iter().all(|arg| arg.at.source.names(arg.at.span).next().is_none());
        let doubts = self.python.doubts();
        self.python.calls.push(Called {
            callee: closure.clone(),
            file,
            range: args.call.range(),
            arguments,
            is_literal,
            doubts,
        });
        let result = body(self);
        if let Some(call) = self.python.calls.pop() {
            self.python.file = call.file;
        }
        self.expansion = outer;
        result
    }
}
