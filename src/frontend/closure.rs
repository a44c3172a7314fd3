//! Python functions as values: lambdas, helpers and macros, and what a call to any of them sets up.

use std::sync::Arc;

use smol_str::SmolStr;

use super::args::{Args, Place};
use super::lowerer::{Lowerer, Mode, can_be_held};
use super::scope::ScopeKind;
use super::value::{Eval, Value};
use crate::ir::{Origin, Why};
use crate::syntax::ast::{Def, Expr, Header, Parameter};
use crate::syntax::{Placed, Source, Stmt, Tree};
use crate::text::{TextRange, TextSize};

/// How deeply calls may nest.
const DEPTH: u32 = 24;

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
    /// Its `def`, apart from the file, so that it stays the same when text above it moves.
    code: Stmt,
    pub kind: Callable,
    /// The scope of the host in which its other names are looked up, unless that is the definition's own.
    home: Option<usize>,
    /// The names that it mentions of the function that made it, each with whether that function bound it.
    pub seen: Vec<(SmolStr, Value, bool)>,
    /// Made in the body of an IR function, and not by the host.
    is_nested: bool,
}

/// The outermost call that is being followed. It stands for everything inside it, in origins and in reports.
#[derive(Clone)]
pub struct Expansion {
    pub range: TextRange,
    pub origin: Origin,
    pub callee: SmolStr,
    /// How often the innermost macro has been expanded before. Absent if only helpers have been entered.
    pub repetition: Option<usize>,
    depth: u32,
}

impl Closure {
    /// A function that the host defines in `scope`.
    pub fn of_host(def: Placed, kind: Callable, scope: usize) -> Value {
        let closure = Closure { code: def.stmt.clone(), kind, home: Some(scope), seen: Vec::new(), is_nested: false };
        Value::Closure(Arc::new(closure))
    }

    pub fn is(&self, other: &Closure) -> bool {
        (self.code.hash, self.kind, self.home, self.seen.len())
            == (other.code.hash, other.kind, other.home, other.seen.len())
            && self.seen.iter().zip(&other.seen).all(|(left, right)| left.0 == right.0 && left.1.is(&right.1))
    }

    pub fn placed(&self) -> Placed<'_> {
        Placed { stmt: &self.code, lead_start: TextSize::new(0) }
    }

    fn parameters(&self) -> Eval<Vec<(Source<'_>, &Parameter)>> {
        let def: &Def = match self.code.line.syntax().map(|syntax| &syntax.header) {
            Ok(Some(Header::Def(def))) => def,
            _ => return Err(Why::Unmodelled),
        };
        let source = self.placed().source();
        def.parameters
            .iter()
            .map(|piece| Ok((source.piece(piece), piece.syntax.as_deref().ok_or(Why::Host)?)))
            .collect()
    }

    /// The names of its parameters, if each takes one value.
    pub fn parameter_names(&self) -> Eval<Vec<SmolStr>> {
        let name = |(source, parameter): (Source, &Parameter)| {
            Some(source.token(parameter.name.filter(|_| parameter.stars == 0)?).into())
        };
        self.parameters()?.into_iter().map(name).collect::<Option<_>>().ok_or(Why::Unmodelled)
    }
}

/// Calls `each` on every name in a statement and in the lines under it.
fn for_each_name(placed: Placed, mut each: impl FnMut(&str)) {
    let mut visit = |line: Placed| {
        let source = line.source();
        source.names(source.span()).for_each(|(_, name)| each(name));
    };
    visit(placed);
    placed.body().for_each_nested(&mut visit);
}

impl Lowerer<'_> {
    /// A lambda, as the `def` of the same meaning.
    pub fn close_lambda(&mut self, at: Place, body: &Expr) -> Eval<Value> {
        let head = at.to(crate::syntax::ast::Span { first: at.span.first, last: body.span.first - 1 }).text();
        let parameters = head.strip_prefix("lambda").and_then(|rest| rest.strip_suffix(':')).ok_or(Why::Unmodelled)?;
        let tree = Tree::parse(&format!("def _({parameters}): return ({})\n", at.to(body.span).text()));
        Ok(self.close(tree.top().next().ok_or(Why::Unmodelled)?, Callable::Helper))
    }

    /// A function that the code being evaluated defines.
    pub fn close(&mut self, def: Placed, kind: Callable) -> Value {
        self.relax.reuse.forbid();
        let is_nested = self.mode != Mode::Host;
        let mut seen: Vec<(SmolStr, Value, bool)> = Vec::new();
        for_each_name(def, |name| {
            if is_nested {
                // A `TypeVar` becomes a variable of this function when it is first read.
                self.lookup(name);
            }
            let is_local = self.scopes.local(name).is_some();
            let bound = self.scopes.get(name).filter(|_| is_local || is_nested).map(|(_, entry)| entry.value.clone());
            if let Some(value) = bound.or_else(|| self.test.as_ref()?.get(name))
                && !seen.iter().any(|(known, ..)| known == name)
            {
                seen.push((name.into(), value, is_local));
            }
        });
        let home = self.home.or((!is_nested).then(|| self.cx.env.scope()));
        Value::Closure(Arc::new(Closure { code: def.stmt.clone(), kind, home, seen, is_nested }))
    }

    pub fn call_closure(&mut self, closure: &Closure, args: &Args) -> Eval<Value> {
        match closure.kind {
            Callable::Helper => self.call_helper(closure, args),
            Callable::Macro { mode, .. } if mode == self.mode => self.expand_macro(closure, args),
            Callable::Macro { .. } => Err(Why::Unmodelled),
        }
    }

    /// Runs `body` with the function's names in place of the caller's, and its parameters bound.
    pub fn enter<T>(&mut self, closure: &Closure, args: &Args, body: impl FnOnce(&mut Self) -> Eval<T>) -> Eval<T> {
        self.relax.reuse.forbid();
        self.spend(LINE_COST)?;
        let late = self.bound_later(closure);
        let inner = match &self.expansion {
            Some(outer) if outer.depth >= DEPTH => {
                // Recursion that has not ended by now would take whatever is left, one branch after another.
                self.budget = 0;
                return Err(Why::Budget);
            }
            Some(outer) => Expansion { depth: outer.depth + 1, ..outer.clone() },
            None => Expansion {
                range: args.call.range(),
                origin: self.origin(args.call),
                callee: args.callee.text().into(),
                repetition: None,
                depth: 0,
            },
        };
        let (range, outer) = (inner.range, self.expansion.replace(inner));
        let is_hygienic = !matches!(closure.kind, Callable::Macro { hygienic: false, .. });
        let caller =
            is_hygienic.then(|| (std::mem::take(&mut self.scopes), std::mem::replace(&mut self.home, closure.home)));
        let result = self.scoped(ScopeKind::Plain, |lowerer| {
            for (name, value, is_local) in closure.seen.iter().chain(&late).filter(|_| is_hygienic) {
                // No text at the call names a number that the host has closed over.
                let is_lost = lowerer.cx.holds_constants && !closure.is_nested && can_be_held(value);
                let value = if is_lost { Value::Unknown(Why::Host) } else { value.clone() };
                lowerer.scopes.bind(name.clone(), value, if *is_local { range } else { TextRange::default() });
            }
            let parameters = lowerer.match_parameters(closure, args)?;
            lowerer.scoped(ScopeKind::Plain, |lowerer| {
                for (name, value) in parameters {
                    lowerer.weigh(&value)?;
                    lowerer.scopes.bind(name, value, range);
                }
                body(lowerer)
            })
        });
        if let Some((scopes, home)) = caller {
            (self.scopes, self.home) = (scopes, home);
        }
        self.expansion = outer;
        result
    }

    /// The names of a nested function that the function around it has bound since making it.
    fn bound_later(&mut self, closure: &Closure) -> Vec<(SmolStr, Value, bool)> {
        let mut late = Vec::new();
        if closure.is_nested {
            for_each_name(closure.placed(), |name| match self.scopes.local(name) {
                _ if closure.seen.iter().any(|(known, ..)| known == name) => {}
                Some(entry) => late.push((name.into(), entry.value.clone(), true)),
                // Inside another call, the names of the function around it are out of sight.
                None if self.expansion.is_some() => late.push((name.into(), Value::Unknown(Why::Host), false)),
                None => {}
            });
        }
        late
    }

    /// The value of each parameter, as Python matches them to arguments.
    pub fn match_parameters(&mut self, closure: &Closure, args: &Args) -> Eval<Vec<(SmolStr, Value)>> {
        let (mut positional, mut keywords) = (args.positional(), args.keywords().iter().collect::<Vec<_>>());
        let (mut bound, mut takes_positional) = (Vec::new(), true);
        for (source, parameter) in closure.parameters()? {
            takes_positional &= parameter.name.is_some() || source.token(0) == "/";
            let Some(name) = parameter.name.map(|name| source.token(name)) else { continue };
            let named = keywords.iter().position(|arg| arg.keyword() == Some(name));
            let value = match (parameter.stars, positional, named, &parameter.default) {
                (1, ..) => Value::tuple(std::mem::take(&mut positional).iter().map(|arg| arg.value.clone())),
                (2, ..) => {
                    let entry =
                        |arg: &super::args::Arg| (Value::Str(arg.keyword().unwrap_or("").into()), arg.value.clone());
                    Value::Dict(keywords.drain(..).map(entry).collect())
                }
                (_, [first, rest @ ..], ..) if takes_positional => {
                    positional = rest;
                    first.value.clone()
                }
                (_, _, Some(index), _) => keywords.remove(index).value.clone(),
                (.., Some(default)) => {
                    let value = self.eval(&source, default).value;
                    if self.cx.holds_constants && can_be_held(&value) { Value::Unknown(Why::Host) } else { value }
                }
                _ => return Err(self.missing(args, name)),
            };
            bound.push((SmolStr::from(name), value));
        }
        match (positional.first(), keywords.first()) {
            (Some(extra), _) => Err(self.too_many(args, extra, args.positional().len() - positional.len())),
            (_, Some(extra)) if bound.iter().any(|(name, _)| extra.keyword() == Some(name)) => {
                Err(self.repeated(args, extra))
            }
            (_, Some(extra)) => Err(self.unknown_keyword(args, extra, bound.iter().map(|(name, _)| name.as_str()))),
            (None, None) => Ok(bound),
        }
    }
}
